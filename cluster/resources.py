"""Checks that a cluster has what a run needs."""

import contextlib
import os
import time
from collections.abc import Callable

import ray
import ray.util.scheduling_strategies
from ray.exceptions import RayError

from ..config.schema import Config
from ..core.errors import InputError, warn
from .cores import actor_count, cpus_of_each, env_worker_count, learner_cores
from .ray_compat import free_resources_by_node

_GROWTH_SECONDS = 120
_PLACEMENT_SECONDS = 0.1
_RESERVE_SECONDS = 20


def require_resources(config: Config, cuda: bool, poll: Callable[[], None]) -> None:
    """Raises if the cluster lacks the run's resources, for which Ray would wait for ever.

    Waits for a while first if the cluster is starting, is busy or can grow.
    """

    def wait_until(condition: Callable[[], bool], what: str) -> bool:
        for second in range(_GROWTH_SECONDS):
            if condition():
                return True
            if second == 0:
                warn(f"waiting up to {_GROWTH_SECONDS} s for {what}")
            poll()
            time.sleep(1)
        return False

    def grow(kind: str, sizes: list[int]) -> None:
        """An autoscaler adds nodes for a pending group. Its one `request_resources` would erase other jobs'."""
        group = ray.util.placement_group([{kind: size} for size in sizes])
        try:
            wait_until(lambda: group.wait(_PLACEMENT_SECONDS), f"the cluster to grow to {sum(sizes)} free {kind}s")
        finally:
            ray.util.remove_placement_group(group)
        time.sleep(1)  # for the nodes to report that the group's resources are free again

    def require(kind: str, sizes: list[int], who: str) -> None:
        """Each of `sizes` is what one worker needs on one node."""

        def free() -> float:
            return float(ray.available_resources().get(kind, 0))

        needed = sum(sizes)
        if has_autoscaler() and not _fit(kind, sizes):
            grow(kind, sizes)
        elif ray.cluster_resources().get(kind, 0) >= needed:
            wait_until(lambda: free() >= needed, f"{needed} free {kind}s")
        if free() < needed:
            total = ray.cluster_resources().get(kind, 0)
            raise InputError(f"{who} need {needed} {kind}s, but the cluster has {free():g} available of {total:g}")

    layout = config.layout
    actors = config.layout.actors or 1
    if not wait_until(lambda: _live_nodes() >= layout.nodes, f"{layout.nodes} nodes"):
        raise InputError(f"layout.nodes asks for {layout.nodes} nodes, but the cluster has {_live_nodes()}")
    who = f"{actors} actors" + (f" and {layout.learners} learners" if layout.learners > 1 else "")
    if each := _least_cpus(config) - 1:
        who += f", with {each} stepping processes for each actor,"
    other_learners = [1] * (layout.learners - 1)  # Ray does not count the driver's CPU
    require("CPU", [_least_cpus(config)] * actors + other_learners, who)
    if each and (fitting := sum(free // (1 + each) for free in _free_cpus_by_node(config))) < actors:
        raise InputError(
            f"an actor and its {each} stepping processes need {1 + each} CPUs on one node, and the cluster has room "
            f"for {fitting} such actors, not {actors}; lower --env-workers"
        )
    learner_gpus = reserved_learner_gpus(config, cuda)
    actor_gpus = int(config.acts_on_gpu)
    if learner_gpus or actor_gpus:
        users = [f"{layout.learners} learners"] * bool(learner_gpus) + ["actors on a GPU"] * actor_gpus
        require("GPU", [1] * (learner_gpus + actor_gpus), " and ".join(users))


def _fit(kind: str, sizes: list[int]) -> bool:
    """Whether the workers fit on the nodes now. All but the largest have size 1."""
    free = [int(node.get(kind, 0)) for node in free_resources_by_node().values()]
    largest = max(sizes)
    return sum(free) >= sum(sizes) and sum(each // largest for each in free) >= sizes.count(largest)


def cpu_actor_count(config: Config) -> int:
    each = _least_cpus(config)
    fitting = sum(free // each for free in _free_cpus_by_node(config))
    left_by_learners = (int(ray.available_resources().get("CPU", 0)) - (config.layout.learners - 1)) // each
    return actor_count(config, min(fitting, left_by_learners))


def cluster_cpus_of_each(config: Config, actors: int, cuda: bool) -> int:
    """An actor's share of the cluster. Ray may put the learners on any node, so each node keeps room for them."""
    kept = max(config.layout.learners - 1, learner_cores(config, cuda))
    return cpus_of_each(actors, [max(0, free - kept) for free in _free_cpus_by_node(config)])


def _least_cpus(config: Config) -> int:
    """What an actor reserves if no stepping processes are added by default."""
    actors = min(config.layout.actors or 1, len(config.env.groups))
    return 1 + env_worker_count(config, actors, cores=0, step_seconds=lambda: 0.0)


def _free_cpus_by_node(config: Config) -> list[int]:
    """Of the nodes that can have actors."""
    nodes = free_resources_by_node().values()
    return [int(node.get("CPU", 0)) for node in nodes if not config.acts_on_gpu or node.get("GPU")]


def gpu_actor_counts(config: Config, cuda: bool, is_rollback: bool) -> tuple[int, int]:
    """How many actors to start, and how many of them share a GPU. Call it before the learners take theirs."""
    # After a rollback, Ray may still count the earlier workers as running.
    nodes = (
        [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if is_rollback
        else free_resources_by_node().values()
    )
    cpus, gpus = (int(sum(node.get(kind, 0) for node in nodes if node.get("GPU"))) for kind in ("CPU", "GPU"))
    cpus = cpus - max(0, reserved_learner_gpus(config, cuda) - 1)
    gpus = gpus - reserved_learner_gpus(config, cuda)
    if (actors := actor_count(config, min(gpus, cpus // _least_cpus(config)))) > cpus and not is_rollback:
        raise InputError(f"{actors} actors on a GPU need {actors} CPUs, but the nodes with a GPU have {cpus} free")
    return actors, -(-actors // max(1, gpus))


def reserved_learner_gpus(config: Config, cuda: bool) -> int:
    """A single learner reserves none, so actors can share its GPU."""
    return config.layout.learners if cuda and config.layout.learners > 1 else 0


def _live_nodes() -> int:
    return sum(node["Alive"] for node in ray.nodes())


def hold_own_gpu(stack: contextlib.ExitStack) -> None:
    """Reserves the GPU that the driver computes on, which Ray would otherwise give to another learner.

    Ray cannot be asked for a certain GPU, so this takes the node's free ones until it has that one.
    """
    own = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
    here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), False)
    with contextlib.ExitStack() as others:
        while True:
            holder = _GpuHolder.options(scheduling_strategy=here).remote()  # type: ignore[attr-defined]
            ready, _ = ray.wait([holder.gpu.remote()], timeout=_RESERVE_SECONDS)
            with contextlib.suppress(RayError):  # as on a node without a GPU
                if ready and ray.get(ready[0]) == own:
                    stack.callback(ray.kill, holder)
                    return
                if ready:
                    others.callback(ray.kill, holder)
                    continue
            ray.kill(holder)
            raise InputError(
                f"the first learner computes on GPU {own} of the node where the run is started, and Ray does not have "
                "that one free; CUDA_VISIBLE_DEVICES chooses another"
            )


@ray.remote(num_cpus=0, num_gpus=1)
class _GpuHolder:
    def gpu(self) -> str:
        return str(ray.get_gpu_ids()[0])


def has_autoscaler() -> bool:
    """KubeRay and `ray up` label their nodes."""
    return any(node["Labels"].get("ray.io/node-group") for node in ray.nodes())
