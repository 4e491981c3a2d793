"""Workers. Each holds one role object, such as an actor, in this process or on Ray, and runs calls to it in order."""

import functools
import math
import os
import socket
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from ..core.errors import RunError

_TICK_SECONDS = 0.2


class WorkerLost(RunError):
    """A worker's process died or timed out."""

    @staticmethod
    def unresponsive(seconds: float) -> "WorkerLost":
        return WorkerLost(f"gave no answer in {seconds:.0f} s (layout.actor_timeout_seconds)")


class RayDied(RunError):
    """The run's own raylet or GCS server died, so no worker can be started or trusted to answer."""


class Call(Protocol):
    """The future result of a call to a worker."""

    def ready(self, wait_seconds: float) -> bool: ...

    def result(self) -> Any: ...


class Worker(Protocol):
    started: Call  # gives (host, pid) once the role object is built

    def call(self, method: str, *arguments: Any) -> Call:
        """An argument that is a `Call` stands for its result, which then need not pass through this process."""

    def call_apart(self, count: int, method: str, *arguments: Any) -> list[Call]:
        """For a method that returns `count` values, which can then be fetched separately."""


class Host(Protocol):
    """Starts and stops workers: `InProcess` or `OnRay`."""

    is_remote: bool
    actors: int  # how many to start
    env_workers: int  # the stepping processes of each actor
    actors_per_gpu: int  # at most, under `--actor-device cuda`

    def spawn(self, role: Callable[..., object], *arguments: Any, cpus: int = 0, gpus: float = 0) -> Worker: ...

    def free_cpus(self) -> int:
        """The CPUs that new actors could take in a cluster, which can gain nodes. 0 on any other host."""

    def ask_for_room(self, actors: int) -> None:
        """Shows a cluster's autoscaler how many more actors the run could use."""

    def ready(self, calls: Sequence[Call], count: int, wait_seconds: float) -> list[bool]:
        """Whether each call has returned. Waits up to `wait_seconds` for `count` of them."""

    def share(self, value: Any) -> Any:
        """A reference to `value` that many calls can take as an argument, without a copy each."""

    def stop(self, *workers: Worker) -> None:
        """Stops the workers, first calling each role's `close`, since environments may own processes or files."""


def wait_for(call: Call, seconds: float, poll: Callable[[], None] = lambda: None, waited: float = 0) -> Any:
    """The call's result. The timeout counts short waits, not clock time, so a suspended machine is not a hang."""
    for _ in _ticks(seconds):
        poll()
        if call.ready(_TICK_SECONDS):
            return call.result()
    raise WorkerLost.unresponsive(waited + seconds)


def wait_for_all(host: Host, calls: Sequence[Call], seconds: float) -> list[Any]:
    """As `wait_for`, with all results fetched at once."""
    if not any(all(host.ready(calls, len(calls), _TICK_SECONDS)) for _ in _ticks(seconds)):
        raise WorkerLost.unresponsive(seconds)
    return [call.result() for call in calls]


def _ticks(seconds: float) -> range:
    return range(max(1, round(seconds / _TICK_SECONDS)))


def gpu_fraction(sharers: int, of: float = 1.0) -> float:
    """Rounded down to the steps in which Ray counts, so that all the sharers fit."""
    return math.floor(of * 1e4 / sharers) / 1e4


def this_process() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


def node_address() -> str:
    """The address at which Ray's other nodes reach this one."""
    import ray

    return str(ray.util.get_node_ip_address())


class InProcess:
    """The `Host` for `--actors 0`. A call runs when its result is read, so read results in the order of the calls."""

    is_remote = False
    actors = actors_per_gpu = 1

    def __init__(self, env_workers: int = 0) -> None:
        self.env_workers = env_workers

    def spawn(self, role: Callable[..., object], *arguments: Any, cpus: int = 0, gpus: float = 0) -> Worker:
        return _InProcessWorker(role(*arguments))

    def free_cpus(self) -> int:
        return 0

    def ask_for_room(self, actors: int) -> None:
        pass

    def ready(self, calls: Sequence[Call], count: int, wait_seconds: float) -> list[bool]:
        return [True] * len(calls)

    def share(self, value: Any) -> Any:
        return value

    def stop(self, *workers: Worker) -> None:
        for worker in workers:
            worker.call("close").result()


class _InProcessWorker:
    def __init__(self, role: Any) -> None:
        self._role = role
        self.started: Call = _DeferredCall(this_process)

    def call(self, method: str, *arguments: Any) -> Call:
        return _DeferredCall(functools.partial(getattr(self._role, method), *arguments))

    def call_apart(self, count: int, method: str, *arguments: Any) -> list[Call]:
        raise NotImplementedError("only several learners fetch values separately, and they need Ray")


class _DeferredCall:
    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = function

    def ready(self, wait_seconds: float) -> bool:
        return True

    def result(self) -> Any:
        return self._function()
