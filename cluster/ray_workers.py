"""Workers as Ray actors."""

import contextlib
import gc
import re
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import ray
import ray.cloudpickle
from ray.exceptions import RayError, RayTaskError

from ..core import user_code
from ..core.errors import InputError, RunError
from ..core.machine import keep_freed_memory, no_garbage_collection
from ..storage.code.code_capture import UserCode
from .ray_compat import free_resources_by_node
from .resources import has_autoscaler
from .same_joyride import Digests, own_digests, require_same
from .workers import Call, RayDied, Worker, WorkerLost, this_process

_CLOSE_SECONDS = 0.5
_EXIT_SECONDS = 0.2  # a killed process closes its sockets a moment before it can be seen to have ended
_KILLED_SECONDS = 10.0
_LOW_MEMORY = re.compile(r"low on memory|memory usage threshold|memory pressure", re.IGNORECASE)


class RayWatch:
    """Notices that the run's own raylet or GCS server has died, before Ray's client does and ends the process."""

    def __init__(self, processes: Mapping[str, subprocess.Popen[bytes]], disconnect: Callable[[], None]) -> None:
        """`processes` is empty for a Ray that the run did not start."""
        self._processes = processes
        self._disconnect = disconnect
        self._raylet = processes.get("raylet")
        self._death: str | None = None

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        """Wraps a call to Ray."""
        self._check()
        try:
            yield
        except Exception:
            self._wait_for_raylet(_EXIT_SECONDS)
            self._check()
            raise

    def wait_for_killed_raylet(self) -> None:
        """A killed raylet has not ended until its memory is freed, and a write to its store would wait for that."""
        if self._raylet and _is_killed(self._raylet.pid):
            self._wait_for_raylet(_KILLED_SECONDS)

    def _wait_for_raylet(self, seconds: float) -> None:
        if self._raylet:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._raylet.wait(seconds)

    def _check(self) -> None:
        if self._death:
            raise RayDied(self._death)
        for name, process in self._processes.items():
            if (status := process.poll()) is not None:
                how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
                self._death = f"Ray's {name} {how}; if nobody ended it, check that the machine has memory to spare"
                if name == "raylet":
                    self._disconnect()  # even freeing an array in its object store would now end this process
                raise RayDied(self._death)


def _is_killed(pid: int) -> bool:
    """Only Linux shows the signals that are pending for a process."""
    with contextlib.suppress(OSError):
        if pending := re.search(r"ShdPnd:\s*(\w+)", Path(f"/proc/{pid}/status").read_text()):
            return bool(int(pending[1], 16) & 1 << (signal.SIGKILL - 1))
    return False


class OnRay:
    """A `Host` that runs each worker as a Ray actor."""

    is_remote = True

    def __init__(
        self, actors: int, is_cluster: bool, watch: RayWatch, actors_per_gpu: int | None = None, env_workers: int = 0
    ) -> None:
        self.env_workers = env_workers
        self.actors = actors
        self.actors_per_gpu = actors_per_gpu or actors
        self._watch = watch
        self._is_cluster = is_cluster  # a private Ray reserves nothing, so it takes more workers than it has cores
        self._joyride = own_digests() if is_cluster else {}
        self._can_grow = is_cluster and has_autoscaler()
        self._demands: list[Any] = []
        self._code = ray.put(UserCode.of_this_process(ray.cloudpickle.dumps(user_code.FROM_MAIN)))

    def spawn(self, role: Callable[..., object], *arguments: Any, cpus: int = 0, gpus: float = 0) -> Worker:
        # Ray's own restarts stay off: a new process must first be given the state that the old one had.
        # Ray spreads only actors that request a resource, hence the token amount of memory.
        reserved = {"num_cpus": cpus, "num_gpus": gpus, "memory": 2**20} if self._is_cluster else {"num_cpus": 0}
        with self._watch.calling():
            actor = _Process.options(scheduling_strategy="SPREAD", **reserved).remote()  # type: ignore[attr-defined]
            started = actor.build.remote(self._joyride, self._code, ray.cloudpickle.dumps((role, arguments)))
        return _RayWorker(actor, _RayCall(started, self._watch), self._watch)

    def free_cpus(self) -> int:
        each = 1 + self.env_workers
        nodes = free_resources_by_node().values() if self._is_cluster else []
        return sum(int(node.get("CPU", 0)) // each * each for node in nodes)

    def ask_for_room(self, actors: int) -> None:
        """Each is a task that waits for an actor's CPUs. It ends as soon as it has them, which leaves them free."""
        if not self._can_grow:
            return
        with contextlib.suppress(RayError):
            _, waiting = ray.wait(self._demands, num_returns=max(1, len(self._demands)), timeout=0)
            for surplus in waiting[actors:]:
                ray.cancel(surplus)
            demand = _demand.options(num_cpus=1 + self.env_workers)
            self._demands = waiting[:actors] + [demand.remote() for _ in range(actors - len(waiting))]

    def ready(self, calls: Sequence[Call], count: int, wait_seconds: float) -> list[bool]:
        references = [call.reference for call in calls if isinstance(call, _RayCall)]
        with self._watch.calling():
            done = set(ray.wait(references, num_returns=count, timeout=wait_seconds)[0])
            if done and count < len(references):  # ray.wait returns at most num_returns references
                done = set(ray.wait(references, num_returns=len(references), timeout=0)[0])
        return [reference in done for reference in references]

    def share(self, value: Any) -> Any:
        self._watch.wait_for_killed_raylet()
        return _sent(self._watch, lambda: ray.put(value))

    def stop(self, *workers: Worker) -> None:
        actors = [worker.actor for worker in workers if isinstance(worker, _RayWorker)]
        with contextlib.suppress(RayError, RayDied), self._watch.calling():
            ray.wait(
                [actor.call.remote(("close",)) for actor in actors], num_returns=len(actors), timeout=_CLOSE_SECONDS
            )
            for actor in actors:
                ray.kill(actor)


@ray.remote(max_retries=0)
def _demand() -> None:
    pass


@ray.remote
class _Process:
    def build(self, joyride: Digests, code: UserCode, role_and_arguments: bytes) -> tuple[str, int]:
        """Builds the role. It is unpickled only after the user's code is installed, since it may refer to that code."""
        require_same(joyride)
        keep_freed_memory()
        try:
            code.install()
            with no_garbage_collection():
                role, arguments = ray.cloudpickle.loads(role_and_arguments)
        except ImportError as error:
            raise InputError(f"{this_process()[0]} lacks a module that the driver has: {error}") from None
        self._role = role(*arguments)
        gc.freeze()  # or each full collection would walk all of torch's objects
        return this_process()

    def call(self, request: tuple[Any, ...], *fetched: Any) -> Any:
        if not hasattr(self, "_role"):
            raise RunError("a worker could not be built")  # `build` has raised the reason
        method, *arguments = request
        values = iter(fetched)
        return getattr(self._role, method)(*(next(values) if each is Ellipsis else each for each in arguments))


def _packed(method: str, arguments: Sequence[Any]) -> list[Any]:
    """The arguments of `_Process.call`. Ray spends as long on each small argument as on all of them in one tuple, but
    it fetches only references that stand alone."""
    given = [each.reference if isinstance(each, _RayCall) else each for each in arguments]
    request = method, *(... if isinstance(each, ray.ObjectRef) else each for each in given)
    return [request, *(each for each in given if isinstance(each, ray.ObjectRef))]


class _RayWorker:
    def __init__(self, actor: Any, started: Call, watch: RayWatch) -> None:
        self.actor = actor
        self.started = started
        self._watch = watch

    def call(self, method: str, *arguments: Any) -> Call:
        return _RayCall(_sent(self._watch, lambda: self.actor.call.remote(*_packed(method, arguments))), self._watch)

    def call_apart(self, count: int, method: str, *arguments: Any) -> list[Call]:
        send = self.actor.call.options(num_returns=count).remote
        references = _sent(self._watch, lambda: send(*_packed(method, arguments)))
        return [_RayCall(reference, self._watch) for reference in references or [None] * count]


class _RayCall:
    def __init__(self, reference: Any, watch: RayWatch) -> None:
        self.reference = reference
        self._watch = watch

    def ready(self, wait_seconds: float) -> bool:
        with self._watch.calling():
            return bool(ray.wait([self.reference], timeout=wait_seconds)[0])

    def result(self) -> Any:
        try:
            with self._watch.calling():
                return ray.get(self.reference)
        except RayTaskError as error:
            if isinstance(error.cause, RunError | InputError):
                raise error.cause from None
            if isinstance(error.cause, RayError):  # an argument was lost
                raise WorkerLost(_how_it_died(error.cause)) from error
            raise
        except RayError as error:
            raise WorkerLost(_how_it_died(error)) from error


def _sent(watch: RayWatch, send: Callable[[], Any]) -> Any:
    """Ray's death is left for the next wait to raise, which comes between rounds, where the run can be saved."""
    with contextlib.suppress(RayDied), watch.calling():
        return send()
    return None


def _how_it_died(error: RayError) -> str:
    if not _LOW_MEMORY.search(str(error)):
        return f"died ({type(error).__name__})"
    usage = re.search(r"[\d.]+ ?GB / [\d.]+ ?GB", str(error))
    return (
        f"was killed by Ray's memory monitor, as its node is low on memory{f' ({usage[0]} used)' if usage else ''}: "
        "free some, or lower --actors, env.count or replay.capacity"
    )
