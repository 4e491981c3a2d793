"""Stepping processes, and batches whose environments are spread over them."""

import contextlib
import itertools
import pickle
import subprocess
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from ...core import user_code
from ...core.errors import InputError, RunError
from ...core.experience import Info, State
from ...core.spaces import Array
from ...envs.batch import EnvBatch, Steps
from ...envs.catalog import EnvironmentMaker
from ...storage.code.code_capture import UserCode
from ..pools.supervisor import CLOSE_SECONDS
from .env_worker import Answer, EnvWorker
from .shared_steps import SharedSteps, shared_file

# It leads the processes' group, which keeps Ctrl-C from them. It kills the group, with whatever the environments have
# started, once its stdin closes, which happens however the owner ends. A subshell does that, since Ray kills an actor's
# children before they can.
_REAPER = ["sh", "-c", "trap '' HUP INT TERM; (read _; kill -KILL 0); exit"]


class EnvWorkers:
    """A `BatchMaker` with `count` stepping processes, which hold any number of batches. With none, they are local.

    The processes start when they are first needed. Once one has died, or has not answered within `timeout_seconds`,
    all that needs it raises `EnvWorkerLost`, until `close`. Closing never raises that.
    """

    def __init__(self, maker: EnvironmentMaker, count: int, timeout_seconds: float | None = None) -> None:
        self._maker = maker
        self._count = count
        self._timeout_seconds = timeout_seconds
        self._reaper: subprocess.Popen[bytes] | None = None
        self._workers: list[EnvWorker] = []
        self._installing: list[tuple[EnvWorker, Answer]] = []
        self._numbers = itertools.count()

    @property
    def pids(self) -> list[int]:
        return [worker.process.pid for worker in self._workers]

    def batch(self, rngs: Sequence[np.random.Generator], single_episode: bool = False, first: int = 0) -> EnvBatch:
        if not self._count:
            return self._maker.batch(rngs, single_episode, first)
        self._wait_until_started()
        number = next(self._numbers)
        size = len(rngs)
        parts = self._parts(size)
        with shared_file(self._maker.spaces, size) as file, contextlib.ExitStack() as unless_complete:
            batch = _SpreadBatch(number, parts, SharedSteps(file, self._maker.spaces, size))
            unless_complete.callback(batch.close)
            answers = [
                (
                    worker,
                    worker.request(
                        "make", number, size, rows, rngs[rows], single_episode, first + rows.start, file=file
                    ),
                )
                for worker, rows in parts
            ]
            _results(answers)
            unless_complete.pop_all()
        return batch

    def repeat_themselves(self) -> bool:
        return bool(self.ask("repeat_themselves") if self._count else self._maker.repeat_themselves())

    def ask(self, method: str) -> Any:
        """Calls a method of the maker in a stepping process, where it may crash or hang."""
        self._wait_until_started()
        worker = self._workers[0]
        return worker.result(worker.request("ask_maker", method))

    def start(self) -> None:
        """Returns without waiting for the processes."""
        if self._reaper or not self._count:
            return
        code, maker = _pickled(self._maker)
        self._reaper = subprocess.Popen(_REAPER, stdin=subprocess.PIPE, process_group=0)
        for _ in range(self._count):
            self._workers.append(EnvWorker(self._reaper.pid, self._timeout_seconds))
        self._installing = [(worker, worker.request("install", code, maker)) for worker in self._workers]

    def close(self) -> None:
        """Close the batches first, if their environments may take long to close."""
        workers, self._workers = self._workers, []
        reaper, self._reaper = self._reaper, None
        deadline = time.monotonic() + CLOSE_SECONDS * self._maker.traits.runs_user_code
        try:
            for worker in workers:
                worker.hang_up()
            for worker in workers:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    worker.process.wait(max(0, deadline - time.monotonic()))
        finally:
            if reaper:
                reaper.communicate()
            for worker in workers:
                worker.process.kill()  # in case somebody has killed the reaper
                worker.process.wait()

    def _wait_until_started(self) -> None:
        self.start()
        _results(self._installing)

    def _parts(self, size: int) -> list["_Part"]:
        """Even shares. The rows that are left over go to the processes with the fewest environments."""
        share, left_over = divmod(size, self._count)
        parts = []
        start = 0
        for rank, worker in enumerate(sorted(self._workers, key=lambda worker: worker.load)):
            if count := share + (rank < left_over):
                parts.append(_Part(worker, slice(start, start + count)))
                worker.load += count
                start += count
        return parts


class _Part(NamedTuple):
    worker: EnvWorker
    rows: slice


class _SpreadBatch:
    """An `EnvBatch`. Steps pass through shared memory, and all else through the processes' sockets."""

    steps_in_background = True

    def __init__(self, number: int, parts: list[_Part], shared: SharedSteps) -> None:
        self._number = number
        self._parts = parts
        self._shared = shared
        self._step_request = pickle.dumps(("step", number))

    def reset(self, rows: Sequence[int]) -> Array:
        return np.concatenate(
            [frames for frames in self._ask("reset", lambda own: [_within(own, rows)]) if len(frames)]
        )

    def start_step(self, actions: Array) -> None:
        self._shared.actions[:] = actions
        self._answers = [worker.request_step(self._step_request) for worker, _ in self._parts]

    def finish_step(self) -> Steps:
        infos: dict[int, Info] = {}
        for (worker, rows), answer in zip(self._parts, self._answers, strict=True):
            if logged := worker.result(answer):
                infos.update((rows.start + row, info) for row, info in logged.items())
        return self._shared.read(infos)

    def snapshots(self) -> list[State]:
        return list(itertools.chain(*self._ask("snapshots", lambda own: [])))

    def restore(self, snapshots: Sequence[State]) -> list[bool]:
        return list(itertools.chain(*self._ask("restore", lambda own: [snapshots[own]])))

    def close_one(self) -> bool:
        answers = [worker.request("close_one", self._number, is_slow=False) for worker, _ in self._parts]
        for part, answer in zip(list(self._parts), answers, strict=True):
            with contextlib.suppress(RunError):
                if part.worker.result(answer):
                    continue
            self._parts.remove(part)
            part.worker.load -= part.rows.stop - part.rows.start
        return bool(self._parts)

    def close(self) -> None:
        while self.close_one():
            pass

    def _ask(self, method: str, arguments: Callable[[slice], list[Any]]) -> list[Any]:
        """Calls a method of each process's batch, with the `arguments` for its rows."""
        return _results(
            [
                (worker, worker.request("ask_batch", self._number, method, *arguments(own)))
                for worker, own in self._parts
            ]
        )


def _results(answers: Sequence[tuple[EnvWorker, Answer]]) -> list[Any]:
    return [worker.result(answer) for worker, answer in answers]


def _within(own: slice, rows: Sequence[int]) -> list[int]:
    return [row - own.start for row in rows if own.start <= row < own.stop]


def _pickled(maker: EnvironmentMaker) -> tuple[UserCode, bytes]:
    """Of what the running script has defined it takes only the environment's part, since the rest may need torch."""
    names = [wrapper.name for wrapper in maker.config.wrappers]
    from_main = {name: user_code.FROM_MAIN[name] for name in names if name in user_code.FROM_MAIN}
    try:
        return UserCode.of_this_process(cloudpickle.dumps(from_main)), cloudpickle.dumps(maker)
    except Exception as error:
        raise InputError(
            f"{maker.config.id} cannot be sent to stepping processes ({error}); define it in an importable file, "
            "or use --env-workers 0"
        ) from None
