"""Measures where a thread's time goes. Each moment counts for exactly one part, so the parts sum to the wall time."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Literal, TypeAlias, get_args

Part: TypeAlias = Literal[
    "simulator",
    "inference",
    "transfer",
    "forward_backward",
    "replay",
    "evaluation",
    "checkpoints",
    "clips",
    "other",
    "actors",  # waiting for actors in other processes, whose own stopwatches say what for
]
Seconds: TypeAlias = Mapping[Part, float]
PARTS: tuple[Part, ...] = get_args(Part)

_of_thread = threading.local()


class Stopwatch:
    def __init__(self) -> None:
        self.part: Part = "other"
        self.on_switch: Callable[[Part], None] | None = None
        self._seconds = dict.fromkeys(PARTS, 0.0)
        self._switched_at = time.perf_counter()

    def switch(self, part: Part) -> None:
        now = time.perf_counter()
        self._seconds[self.part] += now - self._switched_at
        self._switched_at = now
        if self.on_switch and part != self.part:
            self.on_switch(part)
        self.part = part

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """The body counts for nothing. It must not time anything itself."""
        self.switch(self.part)
        try:
            yield
        finally:
            self._switched_at = time.perf_counter()

    def read(self) -> Seconds:
        self.switch(self.part)
        return dict(self._seconds)


def stopwatch() -> Stopwatch:
    """This thread's. An actor that shares the learner's thread so shares its stopwatch."""
    try:
        watch: Stopwatch = _of_thread.watch
    except AttributeError:
        watch = _of_thread.watch = Stopwatch()
    return watch


@contextlib.contextmanager
def timing(part: Part) -> Iterator[None]:
    """The body counts for `part`, but for what it times itself."""
    watch = stopwatch()
    outer = watch.part
    watch.switch(part)
    try:
        yield
    finally:
        watch.switch(outer)


def between(earlier: Seconds, later: Seconds) -> Seconds:
    """Takes two readings of one stopwatch."""
    return {part: seconds - earlier[part] for part, seconds in later.items()}
