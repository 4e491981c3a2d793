"""Notices that a run's loop is stuck. Other threads ask, since the loop cannot."""

import threading
from collections.abc import Hashable

from ..status import RunInfo, Status, Verdict

_TIMEOUT_FACTOR = 2  # so that a silent actor has been replaced by then
_LONGEST_WAIT_FACTOR = 3
_SLOW_PHASE_FACTOR = 5
_MAX_GAP_SECONDS = 5  # a longer gap between checks means that the whole process was paused, as by Ctrl-Z


class StallWatch:
    def __init__(self, info: RunInfo) -> None:
        self._least_seconds = _TIMEOUT_FACTOR * info.settings["layout.actor_timeout_seconds"]
        self._lock = threading.Lock()
        self._progress: Hashable = None
        self._checked_at = 0.0
        self._waited = 0.0
        self._longest_wait = 0.0
        self._first_updates: int | None = None

    def verdicts(self, status: Status, evaluation_seconds: float) -> list[Verdict]:
        """Has to be asked every few seconds. `evaluation_seconds` grows while evaluations make progress."""
        with self._lock:
            self._count((status.agent_steps, status.phase, evaluation_seconds), status.seconds)
            if self._first_updates is None:
                self._first_updates = status.updates
            if status.state != "running" or self._waited <= self._allowed_seconds(status):
                return []
            message = (
                f"The run has been stuck at step {status.agent_steps:,} for {self._waited:,.0f} seconds, in the phase "
                f"{status.phase}. Look for an environment, a callback or a disk that hangs: `py-spy dump --pid PID` "
                "shows where. With --actors 1 or more, a hung environment is restarted."
            )
            return [Verdict("stalled", message)]

    def _count(self, progress: Hashable, seconds: float) -> None:
        if progress == self._progress:
            self._waited += min(seconds - self._checked_at, _MAX_GAP_SECONDS)
        else:
            self._longest_wait = max(self._longest_wait, self._waited)
            self._waited = 0.0
        self._progress = progress
        self._checked_at = seconds

    def _allowed_seconds(self, status: Status) -> float:
        is_first_update = status.phase == "training" and status.updates == self._first_updates  # which may compile
        is_slow = is_first_update or status.phase in ("starting", "saving")
        least = self._least_seconds * (_SLOW_PHASE_FACTOR if is_slow else 1)
        return float(max(least, _LONGEST_WAIT_FACTOR * self._longest_wait))
