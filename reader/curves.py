"""The curve of a run's score, or of any other value in its logs."""

import array
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..core.spaces import Array
from ..monitor.episode_stats import StartOrder
from ..storage.saved_logs import Column, Log
from .axis import Axis as Axis

SCORE = "score"


class Curve(NamedTuple):
    """A value holds until the next one is logged, or until the run's end. One that was not finite is NaN."""

    steps: Array
    seconds: Array
    values: Array
    end_steps: float
    end_seconds: float
    frames_per_step: int

    def along(self, axis: Axis) -> tuple[Array, float]:
        """Where the values lie on the axis, and where the run has got to."""
        if axis == "seconds":
            return self.seconds, self.end_seconds
        scale = self.frames_per_step if axis == "frames" else 1
        return scale * self.steps, scale * self.end_steps

    def at(self, steps: float) -> float | None:
        """The last value up to that step. None before the first."""
        index = np.searchsorted(self.steps, steps, side="right") - 1
        return float(self.values[index]) if index >= 0 else None


class Scored(NamedTuple):
    """The lines of a log from which a curve is made."""

    table: Mapping[str, Column]
    steps: Array  # where each point lies
    seconds: Array
    rows: Array  # the line whose value each point has
    first: int = 1  # so many points count together, as the first episodes of all environments do

    def trailing_means(self, name: str, window: int) -> tuple[Array, Array, Array]:
        """The steps, the seconds and the mean of the last `window` values, wherever the column has one."""
        values, logged = self._column(name)
        count = int(logged.sum())
        if not count:
            return np.zeros(0), np.zeros(0), np.zeros(0)
        window = min(window, count)
        sums = np.convolve(values[logged], np.ones(window))[:count]
        means = np.where(np.isfinite(sums), sums, np.nan) / np.minimum(np.arange(1, count + 1), window)
        start = min(self.first, count) - 1
        return self.steps[logged][start:], self.seconds[logged][start:], means[start:]

    def mean_before(self, name: str, steps: float, window: int) -> float | None:
        """The column's mean over the last `window` points up to that step. None if those have no finite value."""
        end = int(np.searchsorted(self.steps, steps, side="right"))
        values = self._column(name).values[max(0, end - window) : end]
        values = values[np.isfinite(values)]
        return float(values.mean()) if len(values) else None

    def _column(self, name: str) -> Column:
        if name not in self.table:
            return Column(np.zeros(0), np.zeros(0, bool))
        values, logged = self.table[name]
        return Column(values[self.rows].astype(float), logged[self.rows])


class EpisodeOrder:
    """Follows the episodes that make the score, in the order in which they began, as the run counted them."""

    _taken: int  # how many of them the order has been given

    def __init__(self, log: Log) -> None:
        self._log = log
        self._restart([])

    def scored(self, scored_envs: range | None) -> Scored:
        """None stands for all environments. The nth episode to begin is drawn where the nth one ended."""
        table = self._log.table()
        envs = table["env"].values
        seen = [env for env in np.unique(envs).tolist() if scored_envs is None or env in scored_envs]
        rows = np.flatnonzero(np.isin(envs, seen))
        if (self._log.restarts, seen) != (self._log_restarts, self._envs):
            self._restart(seen)
        new = rows[self._taken :]
        lengths = np.nan_to_num(table["length"].values[new], nan=1) if "length" in table else np.ones_like(new)
        for env, row, length in zip(envs[new].tolist(), new.tolist(), lengths.tolist(), strict=True):
            self._counted.extend(self._order.add(env, row, length))
        self._taken = len(rows)
        ended = rows[: len(self._counted)]
        steps = table["agent_steps"].values[ended]
        seconds = table["seconds"].values[ended]
        return Scored(table, steps, seconds, np.array(self._counted), len(seen))

    def _restart(self, envs: Sequence[int]) -> None:
        self._log_restarts = self._log.restarts
        self._envs = envs
        self._order: StartOrder[int] = StartOrder(envs)
        self._taken = 0
        self._counted: array.array[int] = array.array("q")
