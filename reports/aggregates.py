"""Aggregate scores over several games, with stratified bootstrap intervals (Agarwal et al. 2021).

Each statistic takes scores [..., seeds, games], so it applies to the runs and to all their resamples alike.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..core.reference_scores import ATARI5, atari5_estimate
from ..core.spaces import Array

RESAMPLES = 10_000


class Estimate(NamedTuple):
    value: float
    low: float | None  # the 95% interval; None with one seed, where resampling shows nothing
    high: float | None


class Profile(NamedTuple):
    thresholds: Array
    fractions: Array  # of all runs, whose score is above the threshold
    low: Array  # the 95% interval at each threshold; NaN with one seed
    high: Array


def interquartile_mean(scores: Array) -> Array:
    """The mean of the middle half of all runs."""
    ordered = np.sort(scores.reshape(*scores.shape[:-2], -1))
    cut = ordered.shape[-1] // 4
    return np.asarray(ordered[..., cut : ordered.shape[-1] - cut].mean(-1))


def estimates(scores: Array, games: Sequence[str]) -> dict[str, Estimate]:
    """Each statistic and its interval, from `scores` [seeds, games]. Seeds are resampled per game."""
    statistics: dict[str, Callable[[Array], Array]] = {
        "IQM": interquartile_mean,
        "Median": lambda sample: np.median(sample.mean(-2), -1),
        "Mean": lambda sample: sample.mean((-2, -1)),
    }
    if ATARI5.keys() <= set(games):
        statistics["Atari-5"] = lambda sample: atari5_estimate(
            {game: sample[..., i].mean(-1) for i, game in enumerate(games)}
        )
    picks = np.random.default_rng(0).integers(len(scores), size=(RESAMPLES, *scores.shape))
    resampled = scores[picks, np.arange(len(games))]
    return {
        name: Estimate(
            float(statistic(scores)),
            *(np.percentile(statistic(resampled), [2.5, 97.5]).tolist() if len(scores) > 1 else [None] * 2),
        )
        for name, statistic in statistics.items()
    }


def performance_profile(scores: Array, thresholds: Array) -> Profile:
    """The fraction of all runs [seeds, games] whose score is above each threshold."""
    above = (scores.T.reshape(-1, 1) > thresholds).astype(np.float32)  # [runs, thresholds]
    resampled = _draws(*scores.shape, stream=0).reshape(RESAMPLES, -1) @ above / np.float64(scores.size)
    low, high = np.percentile(resampled, [2.5, 97.5], 0) if len(scores) > 1 else np.full((2, len(thresholds)), np.nan)
    return Profile(thresholds, above.mean(0, dtype=float), low, high)


def probability_of_improvement(x: Array, y: Array) -> Estimate:
    """The chance that a run of `x` beats a run of `y` on a random game, with a tie as half (Mann-Whitney's U).

    Both are [seeds, games], and their seeds are resampled independently.
    """
    wins = (np.sign(x.T[:, :, None] - y.T[:, None, :]) + 1) / 2  # [games, seeds of x, seeds of y]
    if min(len(x), len(y)) == 1:
        return Estimate(float(wins.mean()), None, None)
    of_x = _draws(*x.shape, stream=0)
    of_y = _draws(*y.shape, stream=1)
    resampled = np.einsum("rgi,gij,rgj->r", of_x, wins, of_y, optimize=True) / wins.size
    return Estimate(float(wins.mean()), *np.percentile(resampled, [2.5, 97.5]).tolist())


@functools.lru_cache(4)
def _draws(seeds: int, games: int, stream: int) -> Array:
    """How often each run is drawn in each resample: [resamples, games, seeds]."""
    counts = np.random.default_rng(stream).multinomial(seeds, np.full(seeds, 1 / seeds), (RESAMPLES, games))
    return counts.astype(np.float32)
