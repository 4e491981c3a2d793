"""Holds a report's variants against the published curves, and says where their protocols differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..monitor.published import FRAME_SKIP, PublishedCurve, curves_for, family_of
from ..monitor.status import RunInfo, ScoreKind
from ..reader.bands import published_label
from .comparison import Comparison
from .labels import abbreviated
from .scored_runs import ScoredRun


class Point(NamedTuple):
    steps: int
    ours: float
    published: float


@dataclass(frozen=True)
class Match:
    variant: str
    curve: PublishedCurve
    label: str
    differences: list[str]
    latest: Point | None  # at the last published point that every seed has reached

    @property
    def remarks(self) -> str:
        """The differences, and what else is known of how the source's runs were made."""
        source = self.curve.source
        return " ".join(filter(None, [*self.differences, source.notes.get(self.curve.algorithm), source.note]))


def matches(comparison: Comparison, kind: ScoreKind) -> list[Match]:
    found = []
    for game in comparison.games:
        for variant in comparison.variants:
            runs = comparison.runs_of(variant, game)
            if not runs:
                continue
            infos = [run.info.as_scored(kind) for run in runs]
            for curve in curves_for(infos[0]):
                label = published_label(infos[0], curve, kind)
                differences = {each: None for info in infos for each in _differences(info, curve, kind)}
                found.append(Match(variant, curve, label, list(differences), _latest(runs, curve)))
    return found


def warnings_for(comparison: Comparison, found: Sequence[Match]) -> Iterator[str]:
    for variant, runs in comparison.variants.items():
        own = [match for match in found if match.variant == variant]
        if lacking := sorted({run.info.env.id for run in runs} - {match.curve.game for match in own}):
            yield f"No published curve matches {variant} on {abbreviated(lacking)}."
    if names := list({match.variant: None for match in found if match.differences}):
        yield f"The protocol of the published curves differs for {abbreviated(names)}: see Published scores."


def _differences(info: RunInfo, curve: PublishedCurve, kind: ScoreKind) -> Iterator[str]:
    source = curve.source
    env = info.env
    changed = info.changed or frozenset()
    family = family_of(info)
    if source.episodes != kind:
        yield f"Its scores are of {source.episodes} episodes: use --score {source.episodes}."
    if curve.sticky != env.sticky:
        yield f"Sticky actions are {curve.sticky:g} there, and {env.sticky:g} here."
    if source.life_loss not in (None, env.life_loss):
        yield f"Life loss cuts the bootstrap only {'there' if source.life_loss else 'here'}."
    if source.noop_starts not in (None, env.noop_max > 0):
        yield f"Episodes start with no-ops only {'there' if source.noop_starts else 'here'}."
    if env.frame_skip != FRAME_SKIP:
        yield f"A step is {FRAME_SKIP} frames there, and {env.frame_skip} here."
    if family and info.preset != family.standard:
        yield f"The preset {info.preset} has other settings than the published runs."
    if "steps" in changed:
        yield f"Schedules span {info.steps:,} steps here, not the preset's budget. Shorter ones give an early lead."
    if keys := sorted(key for key in changed - {"steps"} if kind == "evaluation" or not key.startswith("eval.")):
        yield f"Changed from the preset: {', '.join(keys)}."


def _latest(runs: Sequence[ScoredRun], curve: PublishedCurve) -> Point | None:
    for steps, published in zip(curve.steps[::-1], curve.mean[::-1], strict=True):
        scores = [_score_at(run, steps) for run in runs]
        if None not in scores:
            return Point(int(steps), float(np.mean(np.array(scores, float))), float(published))
    return None


def _score_at(run: ScoredRun, steps: float) -> float | None:
    """An evaluation that is due at a step comes at the end of that step's round."""
    return run.curve.at(run.info.in_whole_rounds(int(steps))) if run.agent_steps >= steps else None
