"""The curve of a run's score, or of any other value in its logs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.spaces import Array
from ..monitor.episode_stats import StartOrder
from ..monitor.status import INFO

SCORE = "score"
_TENSORBOARD_GROUPS = ("episode", "train", "curiosity", "replay", "time")
Row = Mapping[str, Any]


class Curve(NamedTuple):
    steps: Array
    seconds: Array
    scores: Array


class RunCurves:
    def __init__(self, scored: Sequence[Row], metrics: Sequence[Row], window: int) -> None:
        """`scored` are the episodes or the evaluations, of which `window` make a score."""
        self._scored = scored
        self._metrics = metrics
        self._window = window
        self._terms = {key for row in metrics for key in row if not key.startswith(INFO)} - {"agent_steps", "seconds"}
        self._info_keys = {key for row in scored for key, value in row.get("info", {}).items() if _is_number(value)}

    @property
    def names(self) -> frozenset[str]:
        return frozenset({*self._terms, *(INFO + key for key in self._info_keys)})

    @property
    def last_rows(self) -> list[Row]:
        """Those that make the last score."""
        return [self._scored[index] for index in _start_order(self._scored)[-self._window :]]

    def of(self, name: str, smooth: int | None = None) -> Curve:
        """By its name in metrics.jsonl or in TensorBoard. A key of `info` may go without its prefix."""
        group, _, rest = name.partition("/")
        term = rest if group in _TENSORBOARD_GROUPS and name not in self._terms else name
        if term == SCORE:
            return _trailing_means(self._scored, [row[SCORE] for row in self._scored], smooth or self._window)
        if term in self._terms:
            times = [{key: row[key] for key in ("agent_steps", "seconds")} for row in self._metrics]
            return _trailing_means(times, [row.get(term) for row in self._metrics], smooth or 1)
        values = [row.get("info", {}).get(name.removeprefix(INFO)) for row in self._scored]
        return _trailing_means(self._scored, values, smooth or self._window)


def _trailing_means(rows: Sequence[Row], values: Sequence[Any], window: int) -> Curve:
    """The mean of the last `window` values. The nth episode to begin is drawn where the nth one ended."""
    table = [
        [row["agent_steps"], row["seconds"], values[index]]
        for row, index in zip(rows, _start_order(rows), strict=False)
        if _is_number(values[index])
    ]
    steps, seconds, numbers = np.array(table, float).reshape(-1, 3).T
    if not len(numbers):
        return Curve(steps, seconds, numbers)
    window = min(window, len(numbers))
    means = np.convolve(numbers, np.ones(window))[: len(numbers)] / np.minimum(np.arange(1, len(numbers) + 1), window)
    first_episodes = len({row.get("env", 0) for row in rows})  # which count together
    start = min(first_episodes, len(numbers)) - 1
    return Curve(steps[start:], seconds[start:], means[start:])


def _start_order(rows: Sequence[Row]) -> list[int]:
    """The indices of the rows that count, as the run counted them. Rows without an `env` stay as they are."""
    envs = [row.get("env", 0) for row in rows]
    order: StartOrder[int] = StartOrder(sorted(set(envs)))
    counted = []
    for index, row in enumerate(rows):
        length = row["length"] if _is_number(row.get("length")) else 1
        counted += order.add(envs[index], index, length)
    return counted


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
