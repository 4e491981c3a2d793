"""How long to wait for a worker, and how often to replace one."""

from collections import Counter
from collections.abc import Callable

from joyride.actors.environment import EnvironmentFailure
from joyride.core.config import LayoutConfig
from joyride.core.errors import RunError

_MAX_LOSSES_IN_A_ROW = 5
_START_UP_FACTOR = 4  # a new worker first imports torch and builds its environments


class Faults:
    def __init__(self, layout: LayoutConfig, warn: Callable[[str], None]) -> None:
        self._layout = layout
        self._warn = warn
        self._losses_in_a_row: Counter[str] = Counter()
        self._env_failures: list[str] = []

    def patience(self, who: str, usual_seconds: float | None) -> float:
        """Doubles with each loss in a row, so that a worker that is only slow gets through in the end."""
        floor = self._layout.actor_timeout_seconds
        seconds = _START_UP_FACTOR * floor if usual_seconds is None else max(floor, 10 * usual_seconds)
        return seconds * 2.0 ** self._losses_in_a_row[who]

    def answered(self, who: str) -> None:
        del self._losses_in_a_row[who]

    def tolerate(self, who: str, error: RunError | str) -> None:
        """Tells the user of a failed worker that is about to be replaced, or raises where that has not helped."""
        if isinstance(error, EnvironmentFailure):
            cause = str(error).splitlines()[-1]
            if cause not in self._env_failures:
                self._warn(str(error))
            self._env_failures.append(cause)
            if (count := len(self._env_failures)) > self._layout.max_env_failures:
                raise RunError(f"the environment failed {count} times, over layout.max_env_failures; see above")
            self._warn(f"restarting {who}")
            return
        self._losses_in_a_row[who] += 1
        if self._losses_in_a_row[who] > _MAX_LOSSES_IN_A_ROW:
            raise RunError(f"{who} was lost {self._losses_in_a_row[who]} times in a row; last it {error}")
        self._warn(f"{who} {error}; restarting it")
