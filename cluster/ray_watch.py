"""Notices that the run's own raylet or GCS server has died, before Ray's client does and ends the process."""

import contextlib
import re
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from .workers import RayDied

_EXIT_SECONDS = 0.2  # a killed process closes its sockets a moment before it can be seen to have ended
_KILLED_SECONDS = 10.0


class RayWatch:
    def __init__(self, processes: Mapping[str, subprocess.Popen[bytes]], disconnect: Callable[[], None]) -> None:
        """`processes` is empty for a Ray that the run did not start."""
        self._processes, self._disconnect = processes, disconnect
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
        for name, process in self._processes.items() if self._death is None else ():
            if (status := process.poll()) is not None:
                how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
                self._death = f"Ray's {name} {how}; if nobody ended it, check that the machine has memory to spare"
                if name == "raylet":
                    self._disconnect()  # even freeing an array in its object store would now end this process
                break
        if self._death:
            raise RayDied(self._death)


def _is_killed(pid: int) -> bool:
    """Only Linux shows the signals that are pending for a process."""
    with contextlib.suppress(OSError):
        if pending := re.search(r"ShdPnd:\s*(\w+)", Path(f"/proc/{pid}/status").read_text()):
            return bool(int(pending[1], 16) & 1 << (signal.SIGKILL - 1))
    return False
