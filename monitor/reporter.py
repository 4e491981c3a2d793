"""Refreshes status.json and the display from a thread, so that both update while the loop is busy or waiting."""

import contextlib
import json
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from ..core.files import write_atomically
from .display import Display
from .status import Status

_EVERY_SECONDS = 1.0


@contextlib.contextmanager
def reporting(
    folder: Callable[[], Path], display: Display, status: Callable[[], Status]
) -> Iterator[Callable[[], None]]:
    """Yields a function that reports at once."""
    done, lock = threading.Event(), threading.Lock()

    def report() -> None:
        with lock:
            now = status()
            with contextlib.suppress(OSError):  # the training loop's writes report a full disk
                write_atomically(folder() / "status.json", json.dumps(now.to_dict(), indent=2).encode())
            display.show(now)

    def keep_reporting() -> None:
        while not done.wait(_EVERY_SECONDS):
            report()

    report()
    thread = threading.Thread(target=keep_reporting, name="joyride-reporter", daemon=True)
    thread.start()
    try:
        yield report
    finally:
        done.set()
        thread.join()
        report()
        display.close()
