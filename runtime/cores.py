"""How a machine's cores are shared between actors and learners."""

from ..config.schema import Config
from ..core.machine import GPU_LEARNER_CORES


def learner_cores(config: Config, cuda: bool) -> int:
    """The cores that learners keep busy while actors step."""
    per_learner = min(config.learner.threads, GPU_LEARNER_CORES) if cuda else config.learner.threads
    return per_learner * config.layout.learners if config.acts_while_learning else 0


def actor_count(config: Config, free_cpus: int) -> int:
    """The number of actors to start: at most one per group, since more would be idle."""
    return min(config.layout.actors or max(1, free_cpus), len(config.env.groups))


def local_actor_count(config: Config, cpus: int, cuda: bool) -> int:
    # A round waits for its slowest actor. A second group doubles an actor's time, which costs more than sharing a
    # core with a GPU learner does.
    if cuda and not config.algo.is_asynchronous and len(config.env.groups) <= cpus:
        return actor_count(config, cpus)
    return actor_count(config, cpus - learner_cores(config, cuda))
