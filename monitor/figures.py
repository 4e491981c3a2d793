"""A report's figures."""

import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, get_args

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, PercentFormatter

from ..core.spaces import Array
from .comparison import Comparison
from .saved_runs import SavedRun

Axis = Literal["steps", "seconds"]
_POINTS = 200
# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
Dashes = Literal["solid", "dashed", "dotted", "dashdot"]
_STYLE = {
    "text.parse_math": False,  # dollar signs in a name are not math
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.hashsalt": "joyride",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
}


class Band(NamedTuple):
    """A learning curve over seeds. The mean and range are NaN where any seed has no score: the rest would be biased."""

    at: Array
    seeds: Array  # [seeds, points]
    mean: Array
    lowest: Array
    highest: Array


def band(runs: Sequence[SavedRun], axis: Axis) -> Band:
    """The runs' curves on a common grid. A score holds until the next episode ends, or until the run's end."""
    runs = [run for run in runs if run.score is not None]
    ends = [run.agent_steps if axis == "steps" else run.seconds for run in runs]
    at = np.unique([*np.linspace(0, max(ends, default=0), _POINTS + 1), *ends])
    seeds = np.full((max(len(runs), 1), len(at)), np.nan)
    for row, run, end in zip(seeds, runs, ends, strict=False):
        latest = np.searchsorted(getattr(run.curve, axis), at, side="right") - 1
        row[:] = np.where((latest >= 0) & (at <= end), run.curve.scores[latest], np.nan)
    return Band(at, seeds, seeds.mean(0), seeds.min(0), seeds.max(0))


def styles(comparison: Comparison) -> dict[str, tuple[Dashes, str]]:
    """Each variant's dashes and colour."""
    return dict(zip(comparison.variants, itertools.cycle(itertools.product(get_args(Dashes), _COLOURS))))


def rendered(draw: Callable[[], Figure], *kinds: str) -> list[bytes]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):  # type: ignore[arg-type]
        figure, files = draw(), [io.BytesIO() for _ in kinds]
        for file, kind in zip(files, kinds, strict=True):
            figure.savefig(
                file, format=kind, dpi=200, metadata={"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(kind)
            )
    return [file.getvalue() for file in files]


def curves(comparison: Comparison, games: Sequence[str], axis: Axis, legend: bool) -> Figure:
    columns = min(len(games), 3 if len(games) <= 9 else 6)
    labels = [textwrap.fill(name, 45) for name in comparison.variants]
    legend_height = legend * math.ceil(len(labels) / columns) * _height_of(labels)
    rows = math.ceil(len(games) / columns)
    figure = Figure((3.3 * columns, 2.4 * rows + legend_height), layout="constrained")
    for position, env_id in enumerate(games):
        _draw_curves(figure.add_subplot(rows, columns, position + 1), comparison, env_id, axis)
    if legend:
        lines = [Line2D([], [], linestyle=dashes, color=colour) for dashes, colour in styles(comparison).values()]
        figure.legend(lines, labels, loc="outside lower center", ncols=columns, frameon=False)
    return figure


def intervals(comparison: Comparison, statistics: Sequence[str]) -> Figure:
    names = list(comparison.aggregates)
    labels = [textwrap.fill(name, 24) for name in names]
    figure = Figure((1.2 + 2.1 * len(statistics), 0.9 + (0.15 + _height_of(labels)) * len(names)), layout="constrained")
    for axes, statistic in zip(
        figure.subplots(1, len(statistics), sharey=True, squeeze=False)[0], statistics, strict=True
    ):
        for row, name in enumerate(names):
            value, low, high = comparison.aggregates[name][statistic]
            if low is not None and high is not None:
                axes.barh(row, high - low, 0.55, low, color=styles(comparison)[name][1], alpha=0.55)
            axes.vlines(value, row - 0.3, row + 0.3, "black")
        axes.use_sticky_edges = False
        axes.set(title=statistic, xlabel="human-normalised score", ylim=(len(names) - 0.5, -0.5))
        axes.set_yticks(range(len(names)), labels)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.locator_params("x", nbins=4)
        axes.grid(False, axis="y")
    return figure


def _height_of(labels: Sequence[str]) -> float:
    """The height of the tallest label, in inches."""
    return 0.08 + 0.16 * max(label.count("\n") + 1 for label in labels)


def _draw_curves(axes: Axes, comparison: Comparison, env_id: str, axis: Axis) -> None:
    unit, label = 1, "agent steps"
    if axis == "seconds":
        longest = max(run.seconds for run in comparison.runs)
        unit, label = (3600, "hours") if longest > 3 * 3600 else (60, "minutes") if longest > 180 else (1, "seconds")
    for variant, (dashes, colour) in styles(comparison).items():
        curve = band(comparison.runs_of(variant, env_id), axis)
        at, marker = curve.at / unit, "o" if np.isfinite(curve.mean).sum() == 1 else ""
        axes.plot(at, curve.seeds.T, color=colour, linewidth=0.4, alpha=0.5)
        axes.fill_between(at, curve.lowest, curve.highest, color=colour, alpha=0.18, linewidth=0)
        axes.plot(at, curve.mean, color=colour, linestyle=dashes, linewidth=1.6, marker=marker)
    axes.set(title=env_id, xlabel=label, ylabel="score")
    axes.set_xlim(left=0)
    axes.locator_params("x", nbins=5)
    if axis == "steps":
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
