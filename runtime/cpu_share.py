"""Notices when the training loop spends most of its time waiting for a core. Only Linux tells."""

import time
from pathlib import Path

_STATISTICS = Path("/proc/thread-self/schedstat")
_WINDOW_SECONDS = 60.0
_LOW_SHARE = 0.4  # a run's own processes, evaluators included, leave it more


class CpuShare:
    def __init__(self, window_seconds: float = _WINDOW_SECONDS) -> None:
        self._window_seconds = window_seconds
        self._since, self._seconds = time.monotonic(), _running_and_waiting()

    def shortage(self) -> str | None:
        """A warning, if a window has just ended in which this thread got too little of the CPU that it asked for."""
        if (elapsed := time.monotonic() - self._since) < self._window_seconds:
            return None
        before, self._since, self._seconds = self._seconds, time.monotonic(), _running_and_waiting()
        running, waiting = (now - then for now, then in zip(self._seconds, before, strict=True))
        # A loop that mostly sleeps until its actors answer loses little by waiting.
        if waiting < elapsed / 4 or (share := running / (running + waiting)) >= _LOW_SHARE:
            return None
        return (
            f"the learner gets {share:.0%} of the CPU time that it asks for, so the run is slower than it could be; "
            "other processes share its cores, or it has more actors and learner.threads than cores"
        )


def _running_and_waiting() -> tuple[float, float]:
    running, waiting, *_ = _STATISTICS.read_text().split() if _STATISTICS.exists() else ("0", "0")
    return int(running) / 1e9, int(waiting) / 1e9
