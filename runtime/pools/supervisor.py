"""Worker timeouts, and limits on how often a worker is restarted or a run is rolled back."""

import math
import time
from collections import Counter, defaultdict
from pathlib import Path

from ... import envs
from ...cluster.workers import Host
from ...core.errors import RunError, warn
from ...core.sections import LayoutConfig
from ...envs.environment import EnvironmentFailure

CLOSE_SECONDS = 20  # for one environment
CRASHES_TO_BLAME_THE_EPISODE = 3  # in a row; fewer may well be the machine's doing
_MAX_LOSSES_IN_A_ROW = 5
_MAX_ROLLBACKS_TO_ONE_CHECKPOINT = 3
MAX_TIMEOUT_SECONDS = 1e6
START_UP_FACTOR = 4  # a new worker first imports torch and builds its environments
_ENV_FAILURE_WINDOW_SECONDS = 3600
_ENVS_FOLDER = f"{Path(envs.__file__).parent}/"


class Faults:
    """Outlasts a rollback, so that no fault is forgotten."""

    def __init__(self, layout: LayoutConfig) -> None:
        self._layout = layout
        self._losses_in_a_row: Counter[str] = Counter()
        self._env_failure_times: dict[str, list[float]] = defaultdict(list)
        self._shown: set[str] = set()
        self.restarts: Counter[str] = Counter()  # of "actors" and "shards" across resumes, and of each in this process
        self.rollbacks: Counter[int] = Counter()  # by the step that the run went back to
        self.early_checkpoint_steps: float = math.inf

    def count_saved_restarts(self, who: str, count: int) -> None:
        self.restarts[who] = max(self.restarts[who], count)

    def rolls_back(self, from_steps: int, to_steps: int) -> bool:
        """Counts a rollback, unless there have been too many."""
        if self.rollbacks[to_steps] == _MAX_ROLLBACKS_TO_ONE_CHECKPOINT:
            return False
        self.rollbacks[to_steps] += 1
        # With a checkpoint halfway, a run gets on even if faults come more often than checkpoints are due.
        self.early_checkpoint_steps = (from_steps + to_steps) / 2 if from_steps > to_steps else math.inf
        return True

    def timeout(self, who: str, usual_seconds: float | None) -> float:
        """A worker's timeout.

        It doubles with each consecutive loss, so a worker that is only slow eventually succeeds.
        """
        floor = min(self._layout.actor_timeout_seconds, MAX_TIMEOUT_SECONDS)
        seconds = START_UP_FACTOR * floor if usual_seconds is None else max(floor, 10 * usual_seconds)
        return seconds * 2.0 ** self._losses_in_a_row[who]

    def env_worker_timeout(self, owner: str, host: Host) -> float | None:
        """A pool cannot watch a worker in its own process, so that one watches its stepping processes itself."""
        return None if host.is_remote else self.timeout(owner, usual_seconds=0)

    def answered(self, who: str) -> None:
        del self._losses_in_a_row[who]

    def lost(self, who: str, how: str) -> None:
        """Warns that a worker is about to be replaced, or raises if it has been replaced too many times in a row."""
        self._losses_in_a_row[who] += 1
        if self._losses_in_a_row[who] > _MAX_LOSSES_IN_A_ROW:
            raise RunError(f"{who} was lost {self._losses_in_a_row[who]} times in a row; last it {how}")
        warn(f"{who} {how}; restarting it")

    def environment_failed(self, who: str, failure: EnvironmentFailure) -> None:
        """Like `lost`, for an error in the user's environment."""
        self.show_once(failure)
        now = time.monotonic()
        times = [then for then in self._env_failure_times[who] if now - then < _ENV_FAILURE_WINDOW_SECONDS] + [now]
        self._env_failure_times[who] = times
        if len(times) > self._layout.max_env_failures:
            raise RunError(
                f"the environments of {who} failed {len(times)} times, over layout.max_env_failures; "
                f"last with {str(failure).splitlines()[-1]}"
            ) from failure
        warn(f"an environment of {who} failed; restarting it")

    def not_repeatable(self, env_id: str) -> None:
        self.warn_once(
            env_id,
            f"{env_id} does not repeat itself for one seed, so a seed does not fix the weights, and a resume cuts "
            "episodes short. It should draw only from self.np_random, and carry nothing from one episode to the next",
        )

    def show_once(self, failure: EnvironmentFailure) -> None:
        """Shows each distinct traceback once. Tracebacks are compared by their source lines, not their messages."""
        locations = [line for line in str(failure).splitlines() if line.startswith("  File ")]
        # A step and a restore reach the environment by different ways.
        outside_envs = [line for line in locations[:-1] if _ENVS_FOLDER not in line]
        self.warn_once("".join(outside_envs + locations[-1:]), str(failure))

    def warn_once(self, key: str, message: str) -> None:
        if key not in self._shown:
            self._shown.add(key)
            warn(message)
