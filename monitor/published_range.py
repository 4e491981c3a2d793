"""The published range of scores at a run's current step, and the score below which the run is far behind it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..core.reference_scores import reference_scores
from .published import Family, PublishedCurve, curves_for, family_of
from .status import RunInfo, ScoreKind

ALERT_SECONDS = 600  # as in deploy/prometheus/alerts.yml
_MIN_ALERT_SEEDS = 3
_MIN_GAIN = 0.1
# With one of these changed, a step or a score means something else than in the published runs.
_PROTOCOL_KEYS = {"init_from", "env.frame_skip", "env.max_episode_frames", "env.full_action_set", "env.observation"}


class Range(NamedTuple):
    steps: int
    low: float
    high: float


@dataclass(frozen=True)
class PublishedRange:
    curves: Sequence[PublishedCurve]
    changed: Sequence[str]  # the settings in which the run is not its preset
    evaluation_steps: int
    family: Family

    @staticmethod
    def of(info: RunInfo) -> "PublishedRange | None":
        """None unless the run is a standard preset, under the protocol of some published curves."""
        family = family_of(info)
        curves = [curve for curve in curves_for(info) if curve.sticky == info.env.sticky]
        changed = info.changed or frozenset()
        if not (family and family.standard == info.preset and curves) or changed & _PROTOCOL_KEYS:
            return None
        of_evaluation = {key for key in changed if key.startswith("eval.")}
        if curves[0].source.episodes == "evaluation" and (of_evaluation or not info.eval.every_steps):
            return None
        return PublishedRange(curves, sorted(changed - of_evaluation), info.eval.every_steps, family)

    @property
    def episodes(self) -> ScoreKind:
        return self.curves[0].source.episodes

    @property
    def has_alert(self) -> bool:
        """One or two published runs cannot say what a sound seed may do."""
        seeds = sum(curve.seeds or 1 for curve in self.curves)
        return self.episodes == "training" and not self.changed and seeds >= _MIN_ALERT_SEEDS

    def at(self, steps: int) -> Range | None:
        """At that step, or at the evaluation before it. Until the curves start it is their first point."""
        if self.episodes == "evaluation":
            steps = max(steps // self.evaluation_steps, 1) * self.evaluation_steps
        steps = max(steps, self._first_steps)
        last = int(min(curve.steps[-1] for curve in self.curves))
        if steps > 1.01 * last:  # a run's last round ends a little past its budget
            return None
        steps = min(steps, last)
        return Range(steps, self._low(steps), max(float(np.interp(steps, c.steps, c.highest)) for c in self.curves))

    def alert_score(self, steps: int) -> float | None:
        """Halfway from a random agent's score to the range's low end at a fraction of the steps.

        Sound runs differ most in when they take off, hence the fraction. None while that is too near random play.
        """
        now, earlier = self.at(steps), steps / self.family.alert_slowdown
        if not (now and self.has_alert) or earlier < self._first_steps or steps < self.family.alert_from_steps:
            return None
        random, human = reference_scores()[self.curves[0].game]
        gain = min(self._low(earlier), now.low) - random  # some curves fall again
        best = min(human, max(float(curve.highest.max()) for curve in self.curves))
        return random + gain / 2 if gain > max(_MIN_GAIN * (best - random), 0) else None

    @property
    def _first_steps(self) -> int:
        return int(max(curve.steps[0] for curve in self.curves))

    def _low(self, steps: float) -> float:
        return min(float(np.interp(steps, curve.steps, curve.lowest)) for curve in self.curves)
