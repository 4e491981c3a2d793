"""Runs an actor's groups in turns, so that one is stepped while another waits for the GPU."""

import time
from collections import deque
from collections.abc import Generator, Sequence
from typing import TypeVar

from ..networks.torch_state import TorchStream

_Result = TypeVar("_Result")


def in_turns(
    tasks: Sequence[tuple[Generator[None, None, _Result], TorchStream]], interleaves: bool
) -> list[tuple[_Result, float]]:
    """Each task's result and seconds. A task yields when it waits, and draws from its own stream."""
    results, seconds, waiting = {}, [0.0] * len(tasks), deque(range(len(tasks)))
    while waiting:
        task, stream = tasks[number := waiting.popleft()]
        started = time.perf_counter()
        try:
            with stream.drawing():
                next(task)
            (waiting.append if interleaves else waiting.appendleft)(number)
        except StopIteration as end:
            results[number] = end.value
        seconds[number] += time.perf_counter() - started
    return [(results[number], each) for number, each in enumerate(seconds)]
