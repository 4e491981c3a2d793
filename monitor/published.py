"""Published learning curves, and which of them belong beside a run. data/NOTICE.md has their credits and licences."""

import csv
import functools
import tomllib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from ..core.reference_scores import is_standard_game, reference_scores
from ..core.spaces import Array
from .status import RunInfo, ScoreKind

FRAME_SKIP = 4  # of every source
_STICKY = 0.25
_MIN_ALERT_SEEDS = 3
_MIN_GAIN = 0.1
# With one of these changed, a step or a score means something else than in the published runs.
_PROTOCOL_KEYS = {"init_from", "env.frame_skip", "env.max_episode_frames", "env.full_action_set", "env.observation"}


@dataclass(frozen=True)
class Source:
    name: str
    credit: str
    episodes: ScoreKind
    life_loss: bool | None = None
    noop_starts: bool | None = None
    note: str = ""
    notes: Mapping[str, str] = field(default_factory=dict)  # by algorithm


@dataclass(frozen=True)
class Family:
    """The presets for which some published algorithms speak."""

    algorithms: Sequence[str]
    standard: str | None = None
    related: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    alert_from_steps: int = 0
    alert_slowdown: int = 2


@dataclass(frozen=True, eq=False)
class PublishedCurve:
    source: Source
    algorithm: str
    game: str
    sticky: float
    seeds: int | None
    steps: Array
    mean: Array
    lowest: Array  # the worst seed, or the mean where the source has no separate seeds
    highest: Array

    @property
    def name(self) -> str:
        return f"{self.source.name} {self.algorithm}"


def family_of(info: RunInfo) -> Family | None:
    """None for another algorithm than the preset's, and for another mode of the game."""
    if info.changed is None or "algo.name" in info.changed or not is_standard_game(info.env):
        return None
    for family in (Family(**each) for each in _catalog()["families"]):
        if info.preset in (family.standard, *family.related) and all(
            info.settings.get(key) == value for key, value in family.settings.items()
        ):
            return family
    return None


def curves_for(info: RunInfo) -> list[PublishedCurve]:
    """The curves of the run's family on its game: those with its sticky actions, or all if those are no more than
    final scores."""
    if not (family := family_of(info)):
        return []
    on_game = _curves_on(info.env.id)
    curves = [curve for curve in on_game if curve.algorithm in family.algorithms]
    if info.settings.get("net.encoder") == "resnet":
        curves = [curve for curve in on_game if curve.algorithm == f"{family.algorithms[0]}-resnet"] or curves
    alike = [curve for curve in curves if curve.sticky == info.env.sticky]
    return alike if any(len(curve.steps) > 1 for curve in alike) else curves


def all_curves() -> list[PublishedCurve]:
    return [curve for game in _rows_by_game() for curve in _curves_on(game)]


@functools.cache
def _curves_on(game: str) -> list[PublishedCurve]:
    return [_curve(row) for row in _rows_by_game().get(game, [])]


def _curve(row: Mapping[str, str]) -> PublishedCurve:
    steps, mean, lowest, highest = (
        np.array((row[column] or row["mean"]).split(), float) for column in ("thousand_steps", "mean", "low", "high")
    )
    source = Source(**_catalog()["sources"][row["source"]])
    sticky = _STICKY if row["sticky"] == "true" else 0.0
    seeds = int(row["seeds"]) if row["seeds"] else None
    return PublishedCurve(source, row["algorithm"], row["game"], sticky, seeds, 1000 * steps, mean, lowest, highest)


@functools.cache
def _rows_by_game() -> dict[str, list[dict[str, str]]]:
    rows = defaultdict(list)
    for row in csv.DictReader(_read("curves.csv").splitlines()):
        rows[row["game"]].append(row)
    return rows


@functools.cache
def _catalog() -> dict[str, Any]:
    return tomllib.loads(_read("published.toml"))


def _read(name: str) -> str:
    return (resources.files("joyride.monitor") / "data" / name).read_text("utf-8")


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
        has_random_score = self.curves[0].game in reference_scores()
        return self.episodes == "training" and not self.changed and seeds >= _MIN_ALERT_SEEDS and has_random_score

    def at(self, steps: int) -> Range | None:
        """At that step, or at the evaluation before it. Until the curves start it is their first point."""
        if self.episodes == "evaluation":
            steps = max(steps // self.evaluation_steps, 1) * self.evaluation_steps
        steps = max(steps, self._first_steps)
        last = int(min(curve.steps[-1] for curve in self.curves))
        if steps > 1.01 * last:  # a run's last round ends a little past its budget
            return None
        steps = min(steps, last)
        return Range(steps, self._low(steps), self._high(steps))

    def alert_score(self, steps: int) -> float | None:
        """Halfway from a random agent's score to the range's low end at a fraction of the steps.

        Sound runs differ most in when they take off, hence the fraction. None while that is too near random play.
        """
        now = self.at(steps)
        earlier = steps / self.family.alert_slowdown
        if not (now and self.has_alert) or earlier < self._first_steps or steps < self.family.alert_from_steps:
            return None
        if now.low <= self._high(self._first_steps):  # a flat curve's lead over random play is noise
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

    def _high(self, steps: float) -> float:
        return max(float(np.interp(steps, curve.steps, curve.highest)) for curve in self.curves)
