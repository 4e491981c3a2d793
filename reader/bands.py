"""The curves of a variant's seeds on a common grid, with their mean and spread, and the published ones."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.spaces import Array
from ..monitor.published import PublishedCurve, curves_for
from ..monitor.status import RunInfo, ScoreKind
from .curves import Axis, Curve
from .saved_run import SavedRun


class Band(NamedTuple):
    """All but `seeds` are NaN where any seed has no value: the rest would be biased."""

    at: Array
    seeds: Array  # [seeds, points]
    mean: Array
    lowest: Array
    highest: Array
    low: Array  # the mean's 95% confidence interval; NaN with one seed
    high: Array


def band(curves: Sequence[Curve], axis: Axis, points: int = 200) -> Band:
    """Takes the curve of each seed. Those without a value are left out, and a value that was not finite is a gap."""
    curves = [curve for curve in curves if len(curve.values)]
    ends = [curve.along(axis)[1] for curve in curves]
    return band_at(curves, axis, np.unique([*np.linspace(0, max(ends, default=0), points + 1), *ends]))


def band_at(curves: Sequence[Curve], axis: Axis, at: Array) -> Band:
    """At those places on the axis. Each curve must have a value."""
    placed = [curve.along(axis) for curve in curves]
    seeds = np.full((max(len(curves), 1), len(at)), np.nan)
    for row, curve, (places, end) in zip(seeds, curves, placed, strict=False):
        latest = np.searchsorted(places, at, side="right") - 1
        row[:] = np.where((latest >= 0) & (at <= end), curve.values[latest], np.nan)
    mean = seeds.mean(0)
    count = len(seeds)
    margin = student_t(count - 1) * seeds.std(0, ddof=1) / np.sqrt(count) if count > 1 else np.nan
    return Band(at, seeds, mean, seeds.min(0), seeds.max(0), mean - margin, mean + margin)


def published_curves(run: SavedRun, kind: ScoreKind = "training") -> dict[str, PublishedCurve]:
    """The published curves that belong beside a run, by their labels. Only Atari games have any."""
    if run.settings.get("env.kind") != "atari":
        return {}
    info = run.info.as_scored(kind)
    return {published_label(info, curve, kind): curve for curve in curves_for(info)}


def published_label(info: RunInfo, curve: PublishedCurve, kind: ScoreKind) -> str:
    """Names the gravest differences from the run, since a figure travels without its page."""
    marks: list[str] = []
    if curve.source.episodes != kind:
        marks.append(curve.source.episodes)
    if curve.sticky != info.env.sticky:
        marks.append("sticky" if curve.sticky else "not sticky")
    if kind == "evaluation" and info.eval.env.keys() - {"sticky", "max_episode_frames", "info_keys"}:
        marks.append("standard conditions")
    return f"{curve.name} ({', '.join(marks)})" if marks else curve.name


@functools.cache
def student_t(degrees: int) -> float:
    """The 97.5% quantile. With t = √degrees tan θ, the density of θ is proportional to cos^(degrees - 1) θ."""
    edges = np.linspace(0, np.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (degrees - 1))
    return float(np.sqrt(degrees) * np.tan(np.interp(0.95, mass / mass[-1], edges[1:])))
