"""Runs an actor's groups in turns, so that one works while another waits for the GPU or for its environments."""

import time
from collections import deque
from collections.abc import Generator, Sequence
from typing import Generic, TypeVar

from ..networks.torch_state import TorchStream

_Result = TypeVar("_Result")


class Turns(Generic[_Result]):
    """A task yields when it waits, and draws from its own stream."""

    def __init__(self, tasks: Sequence[tuple[Generator[None, None, _Result], TorchStream]], interleaves: bool) -> None:
        self._tasks = tasks
        self._interleaves = interleaves
        self._waiting = deque(range(len(tasks)))
        self._results: dict[int, _Result] = {}
        self._seconds = [0.0] * len(tasks)
        self._failure: Exception | None = None

    def advance(self) -> None:
        """One turn for each task. An error is kept for `finish`."""
        try:
            for _ in range(len(self._waiting)):
                self._take_turn()
        except Exception as failure:
            self._failure = failure
            self._waiting.clear()

    def finish(self) -> list[tuple[_Result, float]]:
        """Each task's result and seconds."""
        if self._failure is not None:
            raise self._failure
        while self._waiting:
            self._take_turn()
        return [(self._results[number], seconds) for number, seconds in enumerate(self._seconds)]

    def _take_turn(self) -> None:
        number = self._waiting.popleft()
        task, stream = self._tasks[number]
        started = time.perf_counter()
        try:
            with stream.drawing():
                next(task)
            (self._waiting.append if self._interleaves else self._waiting.appendleft)(number)
        except StopIteration as end:
            self._results[number] = end.value
        self._seconds[number] += time.perf_counter() - started
