"""A worker hosts one role object, here or in a Ray actor, and runs the calls to it in order."""

import functools
import os
import socket
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from ..core.errors import RunError


class WorkerLost(RunError):
    """Its process died, or did not answer in time."""

    @staticmethod
    def unresponsive(seconds: float) -> "WorkerLost":
        return WorkerLost(f"gave no answer in {seconds:.0f} s (layout.actor_timeout_seconds)")


class Call(Protocol):
    def ready(self, wait_seconds: float) -> bool: ...

    def result(self) -> Any: ...


class Worker(Protocol):
    started: Call  # gives (host, pid) once the role object is built

    def call(self, method: str, *arguments: Any) -> Call: ...


class Host(Protocol):
    is_remote: bool
    actors: int  # how many to start

    def spawn(self, role: Callable[..., object], *arguments: Any, cpus: int = 0, gpus: int = 0) -> Worker: ...

    def free_cpus(self) -> int:
        """Of a cluster, which can gain nodes. 0 anywhere else."""

    def ready(self, calls: Sequence[Call], count: int, wait_seconds: float) -> list[bool]:
        """Which calls are answered. Waits that long for `count` of them."""

    def share(self, value: Any) -> Any:
        """Stands in for `value` as an argument of many calls."""

    def stop(self, *workers: Worker) -> None:
        """Lets each role `close`, since environments may own processes or files, and ends it."""


def wait_for(call: Call, seconds: float, poll: Callable[[], None] = lambda: None) -> Any:
    """Counts short waits instead of reading the clock, so that suspending the machine is not taken for a hang."""
    tick = 0.2
    for _ in range(max(1, round(seconds / tick))):
        poll()
        if call.ready(tick):
            return call.result()
    raise WorkerLost.unresponsive(seconds)


def this_process() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


class InProcess:
    """`--actors 0`. A call runs when its result is first asked for, so callers ask in the order they called."""

    is_remote = False
    actors = 1

    def spawn(self, role: Callable[..., object], *arguments: Any, cpus: int = 0, gpus: int = 0) -> Worker:
        return _InProcessWorker(role(*arguments))

    def free_cpus(self) -> int:
        return 0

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


class _DeferredCall:
    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = function

    def ready(self, wait_seconds: float) -> bool:
        return True

    def result(self) -> Any:
        return self._function()
