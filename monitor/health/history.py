"""The course of each metric that verdicts rest on."""

import bisect
import math
from array import array
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from ...core.spaces import Array

_KEPT = (
    *("score", "score_last20", "length", "max_reward", "discounted_return", "q_value"),
    *("grad_norm", "entropy", "max_entropy", "kl", "epsilon", "dormant_ratio", "dormant_ratio_worst"),
)
_FEWEST_LINES = 3  # so that no single line decides
_FIRST_EPISODES = 40
_MOST_FIRST_LINES = 10


class Scores(NamedTuple):
    """Means of the training score."""

    first: float  # in the first episodes, so about that of an untrained agent
    earlier: float  # in the quarter of the lines before the last
    now: float  # in the last quarter
    noise: float  # the standard deviation there, of the mean of 20 episodes
    lowest: float  # of the lines there
    best: float  # of the whole run
    newest: float  # in the last line
    best_before: float  # of the lines before the last quarter
    noise_before: float  # their standard deviation


class History:
    def __init__(self, scored_share: float) -> None:
        """`scored_share` is the share of the environments whose episodes count towards the score."""
        self.steps = 0
        self.updates = 0
        self._scored_share = scored_share
        self._first_line_steps: list[int] = []
        self._steps: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self._values: dict[str, array[float]] = defaultdict(lambda: array("d"))

    def add(self, line: Mapping[str, float]) -> None:
        self.steps = int(line["agent_steps"])
        self.updates = int(line["updates"])
        if len(self._first_line_steps) < 2:
            self._first_line_steps.append(self.steps)
        for name in _KEPT:
            if math.isfinite(value := line.get(name, math.nan)):
                self._steps[name].append(self.steps)
                self._values[name].append(value)

    @property
    def lacks_start(self) -> bool:
        """Whether the log begins lines into the run, since it was deleted before a resume."""
        steps = self._first_line_steps
        return len(steps) == 2 and steps[0] > _FEWEST_LINES * (steps[1] - steps[0])

    def course(self, name: str) -> tuple[Array, Array]:
        """The steps and the values."""
        return np.array(self._steps[name]), np.array(self._values[name])

    def last(self, name: str) -> float | None:
        return self._values[name][-1] if self._values[name] else None

    def recent(self, name: str) -> float | None:
        """The median over the last tenth of the steps, or the last three lines. None before there are three."""
        values = self._values[name]
        if len(values) < _FEWEST_LINES:
            return None
        start = bisect.bisect(self._steps[name], 0.9 * self.steps)
        return median(values[min(start, len(values) - _FEWEST_LINES) :])

    def scores(self) -> Scores | None:
        """None until there are lines to compare with the first."""
        scores = self._values["score"]
        smoothed = self._values["score_last20"]
        if min(len(scores), len(smoothed)) <= _FEWEST_LINES:
            return None
        quarter = max(len(scores) // 4, _FEWEST_LINES)
        before = scores[:-quarter]
        return Scores(
            first=fmean(before[: self._first_line_count()]),
            earlier=fmean(before[-quarter:]),
            now=fmean(scores[-quarter:]),
            noise=float(np.std(smoothed[-max(len(smoothed) // 4, _FEWEST_LINES + 1) :], ddof=1)),
            lowest=min(scores[-quarter:]),
            best=max(smoothed),
            newest=scores[-1],
            best_before=max(before),
            noise_before=float(np.std(before)),
        )

    def _first_line_count(self) -> int:
        """As few as hold the first episodes, since an easy task is soon learned."""
        lengths = self._values["length"]
        most = min(math.ceil(len(lengths) / 3), _MOST_FIRST_LINES)
        for index, length in enumerate(lengths[:most]):
            if self._steps["length"][index] * self._scored_share >= _FIRST_EPISODES * length:
                return index + 1
        return max(most, 1)
