"""Notices that the run's own raylet or GCS server has died, before Ray's client does and ends the process."""

import contextlib
import subprocess
from collections.abc import Callable, Iterator, Mapping

from .workers import RayDied

_EXIT_SECONDS = 0.2  # a killed process closes its sockets a moment before it can be seen to have ended


class RayWatch:
    def __init__(self, processes: Mapping[str, subprocess.Popen[bytes]], disconnect: Callable[[], None]) -> None:
        """`processes` is empty for a Ray that the run did not start."""
        self._processes, self._disconnect = processes, disconnect
        self._death: str | None = None

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        """Wraps a call to Ray."""
        self._check()
        try:
            yield
        except Exception:
            if raylet := self._processes.get("raylet"):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    raylet.wait(_EXIT_SECONDS)
            self._check()
            raise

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
