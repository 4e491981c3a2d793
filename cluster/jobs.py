"""Starts the commands of a sweep on a cluster's nodes, each under a Ray actor that holds its share of a GPU."""

import contextlib
import os
import signal
import socket
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..core.errors import RunError
from ..core.machine import usable_cpus, usable_memory
from .command import Command, NodeLost
from .ray_compat import free_resources_by_node
from .same_joyride import Digests, own_digests, require_same

_PROBE_SECONDS = 60
_GPU_VARIABLE = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Node:
    id: str
    cpus: int  # of its machine, since a learner reserves none
    memory: int
    gpus: int  # that were free when the sweep started


def nodes_that_see(shared: Path, others: Sequence[Path]) -> tuple[list[Node], int]:
    """The nodes that share the folder `shared` with this one and have the `others`, and how many nodes do not."""
    alive = [node for node in ray.nodes() if node["Alive"]]
    with tempfile.NamedTemporaryFile(dir=shared, prefix=".probe") as probe:
        answers = [
            _look.options(scheduling_strategy=_on(node["NodeID"])).remote([Path(probe.name), *others]) for node in alive
        ]
        ready, _ = ray.wait(answers, num_returns=len(answers), timeout=_PROBE_SECONDS)
    nodes = []
    free = free_resources_by_node()
    for node, answer in zip(alive, answers, strict=True):
        with contextlib.suppress(RayError):
            if answer in ready and (size := ray.get(answer)):
                nodes.append(Node(node["NodeID"], *size, int(free.get(node["NodeID"], {}).get("GPU", 0))))
    return nodes, len(alive) - len(nodes)


def still_alive(nodes: Sequence[Node]) -> list[Node]:
    alive = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
    return [node for node in nodes if node.id in alive]


def head_address() -> str:
    """Valid on every node, unlike an address such as localhost:6379."""
    return str(ray.get_runtime_context().gcs_address)


def cpus() -> tuple[int, int]:
    """The cluster's free CPUs, and all of them."""
    return int(ray.available_resources().get("CPU", 0)), int(ray.cluster_resources().get("CPU", 0))


class RemoteProcess:
    """A `RunProcess` on a node."""

    def __init__(self, command: Command, node: Node, gpus: float) -> None:
        self.node = node
        self._actor = _Parent.options(scheduling_strategy=_on(node.id), num_gpus=gpus).remote()  # type: ignore[attr-defined]
        # The user's variables may hold secrets, or paths of this machine, so another machine gets none.
        is_here = any(
            each["NodeID"] == node.id and each["NodeManagerHostname"] == socket.gethostname() for each in ray.nodes()
        )
        variables = dict(os.environ) if is_here else None
        self._started = self._actor.start.remote(own_digests(), command, variables, gpus > 0)
        self._exit_status = self._actor.wait.remote(self._started)
        self._is_terminated = False

    def poll(self) -> int | None:
        if self._is_terminated and not ray.wait([self._started], timeout=0)[0]:  # it may be waiting for a GPU
            return -signal.SIGTERM
        try:
            return ray.get(self._exit_status) if ray.wait([self._exit_status], timeout=0)[0] else None
        except RayTaskError as error:
            raise RunError(f"a node could not start a run: {error.cause}") from None
        except RayError as error:
            raise NodeLost from error

    def terminate(self) -> None:
        self._is_terminated = True
        self._actor.terminate.remote(self._started)

    def communicate(self) -> None:
        ray.kill(self._actor)


@ray.remote(num_cpus=0, max_concurrency=2)  # type: ignore[call-overload]
class _Parent:
    def start(self, joyride: Digests, command: Command, variables: Mapping[str, str] | None, has_gpu: bool) -> None:
        require_same(joyride)
        self._raylet = os.getppid()
        gpu = {_GPU_VARIABLE: os.environ[_GPU_VARIABLE]} if has_gpu else {}
        # Ray kills an actor's children along with it. A grandchild is left to notice that its stdin closed, and save.
        self._process = command.start({**(variables or os.environ), **gpu}, ["sh", "-c", '"$@"; exit $?', "sh"])

    def wait(self, _: None) -> int:
        status = self._process.wait()
        if os.getppid() != self._raylet:  # the run failed with its node, which Ray has yet to notice
            os._exit(1)
        return status

    def terminate(self, _: None) -> None:
        assert self._process.stdin is not None
        self._process.stdin.close()


@ray.remote(num_cpus=0)
def _look(paths: Sequence[Path]) -> tuple[int, int] | None:
    return (usable_cpus(), usable_memory()) if all(map(os.path.exists, paths)) else None


def _on(node_id: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node_id, soft=False)
