"""The curves of a variant's seeds on a common grid, with their mean and spread."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.spaces import Array
from .options import Axis
from .run_curves import SCORE
from .saved_runs import SavedRun

_POINTS = 200


class Band(NamedTuple):
    """All but `seeds` are NaN where any seed has no value: the rest would be biased."""

    at: Array
    seeds: Array  # [seeds, points]
    mean: Array
    lowest: Array
    highest: Array
    low: Array  # the mean's 95% confidence interval; NaN with one seed
    high: Array


def band(runs: Sequence[SavedRun], axis: Axis, metric: str = SCORE) -> Band:
    """A value holds until the next one is logged, or until the run's end."""
    runs = [run for run in runs if metric in run.plotted]
    scales = [run.info.env.frames_per_step if axis == "frames" else 1 for run in runs]
    ends = [(r.seconds if axis == "seconds" else r.agent_steps) * k for r, k in zip(runs, scales, strict=True)]
    at = np.unique([*np.linspace(0, max(ends, default=0), _POINTS + 1), *ends])
    seeds = np.full((max(len(runs), 1), len(at)), np.nan)
    for row, run, scale, end in zip(seeds, runs, scales, ends, strict=False):
        curve = run.plotted[metric]
        latest = np.searchsorted(scale * (curve.seconds if axis == "seconds" else curve.steps), at, side="right") - 1
        row[:] = np.where((latest >= 0) & (at <= end), curve.scores[latest], np.nan)
    mean = seeds.mean(0)
    count = len(seeds)
    margin = student_t(count - 1) * seeds.std(0, ddof=1) / np.sqrt(count) if count > 1 else np.nan
    return Band(at, seeds, mean, seeds.min(0), seeds.max(0), mean - margin, mean + margin)


@functools.cache
def student_t(degrees: int) -> float:
    """The 97.5% quantile. With t = √degrees tan θ, the density of θ is proportional to cos^(degrees - 1) θ."""
    edges = np.linspace(0, np.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (degrees - 1))
    return float(np.sqrt(degrees) * np.tan(np.interp(0.95, mass / mass[-1], edges[1:])))
