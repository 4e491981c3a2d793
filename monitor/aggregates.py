"""Aggregate scores over several games, with stratified bootstrap intervals (Agarwal et al. 2021).

Each statistic takes scores [..., seeds, games], so it applies to the runs and to all their resamples alike.
"""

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


def interquartile_mean(scores: Array) -> Array:
    """The mean of the middle half of all runs."""
    ordered = np.sort(scores.reshape(*scores.shape[:-2], -1))
    cut = ordered.shape[-1] // 4
    return np.asarray(ordered[..., cut : ordered.shape[-1] - cut].mean(-1))


def estimates(scores: Array, games: Sequence[str]) -> dict[str, Estimate]:
    """Each statistic and its interval, from human-normalised `scores` [seeds, games]. Seeds are resampled per game."""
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
