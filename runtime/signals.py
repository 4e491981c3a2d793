"""Stop requests, by a signal, through the folder or from the callback, and the events that the callback is given.

SIGINT, SIGTERM, SIGHUP and `joyride stop` ask a run to stop at the next point where it can be saved.
"""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

_DUPLICATE_SECONDS = 0.1  # `make` and `timeout` forward a signal that the whole process group already got


class Interrupted(BaseException):
    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number

    def as_exit(self) -> BaseException:
        """The signal's usual effect, for when all is saved or cleaned up."""
        return KeyboardInterrupt() if self.signal_number == signal.SIGINT else SystemExit(128 + self.signal_number)


class Stopped(BaseException):
    """By `joyride stop`. Unlike a signal it is a success, so that no scheduler starts the job again."""


class StopRequest:
    def __init__(self) -> None:
        self.at_steps: float = math.inf  # where a callback asked to stop, which holds after a rollback too
        self._signal: int | None = None
        self._is_asked = False
        self._since = 0.0
        self._numbers: list[signal.Signals] = []

    def ask(self) -> None:
        """From any thread."""
        self._is_asked = True

    def check(self) -> None:
        for number in self._numbers:  # an environment in this process may have installed a handler of its own
            if signal.getsignal(number) != self._handle:
                signal.signal(number, self._handle)
        if self._is_asked:  # first, since a signal alone would have Slurm requeue the job
            raise Stopped
        if self._signal is not None:
            raise Interrupted(self._signal)

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        on_main_thread = threading.current_thread() is threading.main_thread()
        hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]  # ignored under nohup
        self._numbers = [signal.SIGINT, signal.SIGTERM, *hangup] if on_main_thread else []
        previous = {number: signal.signal(number, self._handle) for number in self._numbers}
        try:
            yield
        finally:
            self._numbers = []
            for number, handler in previous.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def _handle(self, number: int, _frame: object) -> None:
        if self._signal is None:
            self._signal = number
            self._since = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._since > _DUPLICATE_SECONDS:
            raise KeyboardInterrupt


EventKind: TypeAlias = Literal["progress", "evaluation", "checkpoint"]


@dataclass(frozen=True)
class Event:
    """`metrics` is a line of evaluations.jsonl for an evaluation, and otherwise the latest line of metrics.jsonl."""

    kind: EventKind
    agent_steps: int
    metrics: Mapping[str, Any]
    stop: Callable[[], None] = field(repr=False)  # the run saves, and returns its result, before another round


Callback: TypeAlias = Callable[[Event], object]
