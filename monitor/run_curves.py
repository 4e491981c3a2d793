"""The curve of a run's score, or of any other value in its logs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.spaces import Array

SCORE = "score"
INFO = "info/"  # starts the name of each metric that comes from `info`
_TENSORBOARD_GROUPS = ("episode", "train", "curiosity", "replay", "time")
Row = Mapping[str, Any]


class Curve(NamedTuple):
    steps: Array
    seconds: Array
    scores: Array


class RunCurves:
    def __init__(self, scored: Sequence[Row], metrics: Sequence[Row], window: int) -> None:
        """`scored` are the episodes or the evaluations, of which `window` make a score."""
        self._scored, self._metrics, self._window = scored, metrics, window
        self._terms = {key for row in metrics for key in row if not key.startswith(INFO)} - {"agent_steps", "seconds"}
        self._info_keys = {key for row in scored for key, value in row.get("info", {}).items() if _is_number(value)}

    @property
    def names(self) -> frozenset[str]:
        return frozenset({*self._terms, *(INFO + key for key in self._info_keys)})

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
    """The mean of the last `window` values, as each was logged.

    Environments start together, so their short episodes end first, and the mean moves as the longer ones follow, with
    no learning at all. So a curve of episodes starts with the first window that ends after the longest first episode.
    """
    table = [
        [row["agent_steps"], row["seconds"], value, row.get("env", 0)]
        for row, value in zip(rows, values, strict=True)
        if _is_number(value)
    ]
    steps, seconds, numbers, envs = np.array(table, float).reshape(-1, 4).T
    if not len(numbers):
        return Curve(steps, seconds, numbers)
    window = min(window, len(numbers))
    means = np.convolve(numbers, np.ones(window))[: len(numbers)] / np.minimum(np.arange(1, len(numbers) + 1), window)
    firsts = np.unique(envs, return_index=True)[1]
    start = min(firsts.max() + window, len(numbers) - 1) if len(firsts) > 1 else 0
    return Curve(steps[start:], seconds[start:], means[start:])


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
