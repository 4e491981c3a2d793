"""Puts the scores of several environments on one scale, so that they can be aggregated."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..core.errors import warn
from ..core.reference_scores import reference_scores
from ..core.spaces import Array
from .aggregates import Estimate, Profile, estimates, performance_profile, probability_of_improvement
from .scored_runs import ScoredRun

Scale = Literal["human-normalised score", "min-max normalised score", "score"]
Variants = Mapping[str, Sequence[ScoredRun]]
_MAX_THRESHOLDS = 200


@dataclass(frozen=True, eq=False)
class Suite:
    """Environments on which several variants all have scores."""

    scale: Scale
    games: list[str]
    scores: dict[str, Array]  # each variant's [seeds, games]
    bounds: dict[str, tuple[float, float]]  # for min-max: the scores that count as 0 and 1

    @functools.cached_property
    def aggregates(self) -> dict[str, dict[str, Estimate]]:
        return {variant: estimates(scores, self.games) for variant, scores in self.scores.items()}

    @functools.cached_property
    def profiles(self) -> dict[str, Profile]:
        """At the scores themselves, where a profile steps down, and a little to either side."""
        scores = np.unique(np.concatenate([each.ravel() for each in self.scores.values()]))
        if len(scores) > _MAX_THRESHOLDS:
            scores = scores[np.linspace(0, len(scores) - 1, _MAX_THRESHOLDS).round().astype(int)]
        margin = 0.04 * (np.ptp(scores) or abs(scores[0]) or 1)
        thresholds = np.array([scores[0] - min(margin, 0.05 * max(abs(scores[0]), 1)), *scores, scores[-1] + margin])
        return {variant: performance_profile(each, thresholds) for variant, each in self.scores.items()}

    @functools.cached_property
    def improvements(self) -> dict[tuple[str, str], Estimate]:
        """How probable it is that the first of a pair beats the second."""
        result = {}
        for x, y in itertools.combinations(self.scores, 2):
            value, low, high = result[x, y] = probability_of_improvement(self.scores[x], self.scores[y])
            result[y, x] = Estimate(1 - value, *(None if end is None else 1 - end for end in (high, low)))
        return {pair: result[pair] for pair in itertools.permutations(self.scores, 2)}


def suites_of(variants: Variants) -> list[Suite]:
    """The Atari games that have a human score, and apart from them the environments that have none."""
    atari = _having(variants, lambda run: run.has_reference)
    others = _having(variants, lambda run: run.info.env.id not in reference_scores())
    suites = []
    for members in (atari, others):
        games = sorted({run.info.env.id for runs in members.values() for run in runs})
        common = [game for game in games if all(_scores(runs, game) for runs in members.values())]
        # Outside Atari it is usual that each preset has environments of its own.
        if (common or members is atari) and (left_out := [game for game in games if game not in common]):
            warn(f"The aggregates leave out {', '.join(left_out)}, where some variant has no score.")
        if not common:
            continue
        if members is atari:
            suites.append(_suite("human-normalised score", {g: reference_scores()[g] for g in common}, members))
        elif len(common) == 1:
            suites.append(_suite("score", {common[0]: (0, 1)}, members))
        else:
            suites.append(_suite("min-max normalised score", {g: _bounds(members, g) for g in common}, members))
    return suites


def _suite(scale: Scale, bounds: dict[str, tuple[float, float]], variants: Variants) -> Suite:
    """Every game contributes the same number of seeds, so all weigh equally."""
    low, high = np.array(list(bounds.values())).T
    scores = {}
    for variant, runs in variants.items():
        columns = [_scores(runs, game) for game in bounds]
        seeds = min(map(len, columns))
        if seeds < max(map(len, columns)):
            warn(f"The aggregates of {variant} use each game's first {seeds} seeds, as some have no more.")
        scores[variant] = (np.array([each[:seeds] for each in columns]).T - low) / np.where(high > low, high - low, 1)
    return Suite(scale, list(bounds), scores, bounds)


def _having(variants: Variants, holds: Callable[[ScoredRun], bool]) -> Variants:
    kept = {name: list(filter(holds, runs)) for name, runs in variants.items()}
    return {name: runs for name, runs in kept.items() if runs}


def _scores(runs: Sequence[ScoredRun], game: str) -> list[float]:
    return [run.score for run in runs if run.info.env.id == game and run.score is not None]


def _bounds(variants: Variants, game: str) -> tuple[float, float]:
    """Over all of training, since the final scores alone would make the smallest difference span the whole scale."""
    scores = np.concatenate([run.curve.values for runs in variants.values() for run in runs if run.info.env.id == game])
    return float(scores.min()), float(scores.max())
