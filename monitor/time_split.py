"""How the learner's wall time divides into parts, and into the coarser `acting`, `learning` and `waiting`."""

from collections.abc import Mapping, Sequence

from ..core.stopwatch import PARTS, Part, Seconds, between, stopwatch

PREFIX = "time_split/"  # starts the name of each part in the logs
_HALF_LIFE_SECONDS = 20.0
_SHOWN = tuple(part for part in PARTS if part != "actors")
_ACTIVITIES: dict[Part, str] = {"simulator": "acting", "inference": "acting", "forward_backward": "learning"}


class TimeSplit:
    """It reads the stopwatch of the loop's thread. Its dicts are replaced whole, since another thread reads them."""

    def __init__(self) -> None:
        self._reading = stopwatch().read()
        self._is_first_lap = True
        self._all: Seconds = dict.fromkeys(_SHOWN, 0.0)
        self._recent = self._all
        self._counted = self._all

    @property
    def seconds(self) -> float:
        """The time that `shares` are of."""
        return sum(self._counted.values())

    @property
    def shares(self) -> dict[str, float]:
        """In this process, since the warm-up."""
        return _shares({str(part): seconds for part, seconds in self._counted.items()})

    @property
    def activity_shares(self) -> dict[str, float]:
        """Of about the last minute."""
        return _shares(_by_activity(self._recent))

    @property
    def activity_seconds(self) -> dict[str, float]:
        """In this process."""
        return _by_activity(self._all)

    @property
    def metrics(self) -> dict[str, float]:
        """Shares of about the last minute."""
        return self.activity_shares | _shares({PREFIX + part: seconds for part, seconds in self._recent.items()})

    def end_warm_up(self) -> None:
        self._counted = dict.fromkeys(_SHOWN, 0.0)

    def lap(self, of_actors: Sequence[Seconds] = ()) -> float:
        """Adds the time since the last lap, and returns it. `of_actors` is the work that the learner waited for."""
        reading = stopwatch().read()
        lap = _with_wait_explained(between(self._reading, reading), of_actors)
        self._reading = reading
        if self._is_first_lap:  # which holds the run's start-up
            lap["other"] = 0.0
            self._is_first_lap = False
        elapsed = sum(lap.values())
        decay = 0.5 ** (elapsed / _HALF_LIFE_SECONDS)
        self._all = {part: self._all[part] + lap[part] for part in lap}
        self._counted = {part: self._counted[part] + lap[part] for part in lap}
        self._recent = {part: decay * self._recent[part] + lap[part] for part in lap}
        return elapsed


def _with_wait_explained(lap: Seconds, of_actors: Sequence[Seconds]) -> dict[Part, float]:
    """The wait for actors is divided as their own time was. What it lasted beyond their work went to transfer."""
    work = {part: sum(each.get(part, 0.0) for each in of_actors) for part in _SHOWN}
    worked = sum(work.values())
    waited_for = min(1.0, lap["actors"] / worked) if worked else 0.0
    explained: dict[Part, float] = {part: lap[part] + waited_for * work[part] for part in _SHOWN}
    explained["transfer"] += max(0.0, lap["actors"] - worked)
    return explained


def _by_activity(seconds: Seconds) -> dict[str, float]:
    sums = dict.fromkeys(("acting", "learning", "waiting"), 0.0)
    for part, each in seconds.items():
        sums[_ACTIVITIES.get(part, "waiting")] += each
    return sums


def _shares(seconds: Mapping[str, float]) -> dict[str, float]:
    total = sum(seconds.values())
    return {name: each / total for name, each in seconds.items()} if total else {}
