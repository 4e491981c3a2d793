"""How a machine's cores are shared between actors, their stepping processes and learners."""

from collections.abc import Callable, Sequence

from ..config.schema import Config
from ..core.machine import GPU_LEARNER_CORES, usable_cpus, usable_memory

ENV_WORKER_BYTES = 250 * 10**6
# What a step costs beyond the environments' own time, on the high side.
_HANDOVER_SECONDS = 25e-6  # for each process
_WAKING_SECONDS = 100e-6
_CHEAPEST_STEP_SECONDS = 50e-6  # that is worth handing over
_START_SECONDS = 2.0


def learner_cores(config: Config, cuda: bool) -> int:
    """The cores that learners keep busy while actors step."""
    per_learner = min(config.learner.threads, GPU_LEARNER_CORES) if cuda else config.learner.threads
    return per_learner * config.layout.learners if config.acts_while_learning else 0


def actor_count(config: Config, free_cpus: int) -> int:
    """The number of actors to start: at most one per group, since more would be idle."""
    return min(config.layout.actors or max(1, free_cpus), len(config.env.groups))


def local_actor_count(config: Config, cpus: int, cuda: bool) -> int:
    if config.acts_on_gpu:  # processes take turns with a card, so one drives all the cores
        return actor_count(config, 1)
    # A round waits for its slowest actor. A second group doubles an actor's time, which costs more than sharing a
    # core with a GPU learner does.
    if cuda and not (config.algo.is_asynchronous or config.layout.env_workers) and len(config.env.groups) <= cpus:
        return actor_count(config, cpus)
    return actor_count(config, (cpus - learner_cores(config, cuda)) // (config.layout.env_workers or 1))


def local_cores_of_each(config: Config, actors: int, cuda: bool) -> int:
    """An actor's share of this machine. A core counts only if there is memory for a stepping process on it."""
    cores = usable_cpus() - learner_cores(config, cuda)
    return min(cores, usable_memory() // 2 // ENV_WORKER_BYTES) // actors


def cpus_of_each(actors: int, nodes: Sequence[int]) -> int:
    """The most CPUs that each actor can have on one node, given each node's free CPUs."""
    sizes = range(max(nodes, default=0), 0, -1)
    return next((size for size in sizes if sum(free // size for free in nodes) >= actors), 0)


def env_worker_count(config: Config, actors: int, cores: int, step_seconds: Callable[[], float]) -> int:
    """The stepping processes of an actor that has `cores` to itself. By default, the number that is fastest.

    `step_seconds` is called only if the answer depends on it.
    """
    layout = config.layout
    env = config.env
    groups = -(-len(env.groups) // actors)
    if layout.env_workers is not None:
        return min(layout.env_workers, groups * env.group_size, env.count)
    takes_turns = groups > 1 and not (config.algo.is_asynchronous or config.has_custom_algorithm)
    in_flight = min(env.count, env.group_size * (groups if takes_turns else 1))
    # An actor that waits for its one group lends its core to a stepping process. A cluster reserves one all the same.
    most = min(in_flight, cores - (takes_turns or layout.address != "local"))
    if layout.actors == 0 or env.vectorized or most < 2 or (step := step_seconds()) < _CHEAPEST_STEP_SECONDS:
        return 0

    def seconds(count: int) -> float:
        return -(-in_flight // count) * step + count * _HANDOVER_SECONDS + _WAKING_SECONDS

    best = min(range(2, most + 1), key=seconds)
    saved_seconds = (in_flight * step - seconds(best)) * config.steps / (actors * in_flight)
    return best if saved_seconds > _START_SECONDS else 0
