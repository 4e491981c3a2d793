"""Refreshes status.json and the display from a thread, so that both update while the loop is busy or waiting."""

import contextlib
import json
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..core.files import write_atomically
from .display import Display
from .status import Status

_EVERY_SECONDS = 1.0


def write_status(folder: Path, status: dict[str, Any]) -> None:
    """Never raises, since the training loop's own writes report a full disk."""
    path = folder / "status.json"
    try:
        write_atomically(path, json.dumps(status, indent=2).encode())
    except OSError:
        if status.get("state") == "running":
            return
        # How the run ended must get out. A full disk still has the old file's room, if the processes give up theirs.
        with contextlib.suppress(OSError), path.open("r+b") as file:
            file.write(json.dumps(status | {"processes": [], "evaluators": []}).encode())
            file.truncate()


@contextlib.contextmanager
def reporting(
    folder: Callable[[], Path], display: Display, status: Callable[[], Status]
) -> Iterator[Callable[[], None]]:
    """Yields a function that reports at once."""
    done, lock = threading.Event(), threading.Lock()

    def report() -> None:
        with lock:
            now = status()
            write_status(folder(), now.to_dict())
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
