"""Running measurements of a run."""

import time
from collections.abc import Mapping

from ..core.experience import State


class Means:
    """Averages named values over a logging interval."""

    def __init__(self) -> None:
        self._sums: dict[str, tuple[float, int]] = {}

    def add(self, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            total, count = self._sums.get(name, (0.0, 0))
            self._sums[name] = total + value, count + 1

    def take(self) -> dict[str, float]:
        sums, self._sums = self._sums, {}
        return {name: total / count for name, (total, count) in sums.items()}

    def state_dict(self) -> State:
        return dict(self._sums)

    def load_state_dict(self, state: State) -> None:
        self._sums = {name: (total, count) for name, (total, count) in state.items()}


class Throughput:
    """The run's elapsed time, its speed, and how the learner's wall time divides into acting, learning and waiting."""

    _HALF_LIFE_SECONDS = 20.0  # of the time shares

    def __init__(self) -> None:
        self._started_at = time.monotonic()
        self._last_round: float | None = None
        self._warming_up = True
        self._steps, self._busy_seconds = 0, 0.0
        self._spent = {"acting": 0.0, "learning": 0.0, "waiting": 0.0}
        self.seconds_spent = dict(self._spent)  # totals in this process, without decay

    @property
    def seconds(self) -> float:
        return round(time.monotonic() - self._started_at, 3)

    @property
    def steps_per_second(self) -> float:
        return self._steps / self._busy_seconds if self._steps else 0.0

    @property
    def shares(self) -> dict[str, float]:
        spent = self._spent
        total = sum(spent.values())
        return {name: seconds / total for name, seconds in spent.items()} if total else {}

    def round_done(self, steps: int, acting: float, learning: float, warming_up: bool) -> None:
        """Records a round. A process's first round follows start-up, so only its acting and learning are counted."""
        now = time.monotonic()
        elapsed = acting + learning if self._last_round is None else now - self._last_round
        if self._warming_up and not warming_up:
            self._steps, self._busy_seconds = 0, 0.0
        self._last_round, self._warming_up = now, warming_up
        self._steps, self._busy_seconds = self._steps + steps, self._busy_seconds + elapsed
        spent = {"acting": acting, "learning": learning, "waiting": max(0.0, elapsed - acting - learning)}
        self.seconds_spent = {name: self.seconds_spent[name] + seconds for name, seconds in spent.items()}
        decay = 0.5 ** (elapsed / self._HALF_LIFE_SECONDS)
        self._spent = {name: decay * self._spent[name] + seconds for name, seconds in spent.items()}

    def state_dict(self) -> State:
        return {
            "seconds": self.seconds,
            "steps": self._steps,
            "busy_seconds": self._busy_seconds,
            "warming_up": self._warming_up,
        }

    def load_state_dict(self, state: State) -> None:
        self._started_at -= state["seconds"]
        self._steps, self._busy_seconds = state["steps"], state["busy_seconds"]
        self._warming_up = state["warming_up"]
