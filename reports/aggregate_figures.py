"""A report's figures over all environments: intervals, performance profiles and the probability of improvement."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .aggregates import Estimate
from .figure_style import Style, add_legend, height_of, new_figure, text_width, wrapped
from .suites import Suite

_MIN_PANEL = 1.15  # inches
_MAX_IN_PAIRS = 4  # more variants get a matrix
_MIN_CELL_FOR_TEXT = 0.26
_LINEAR_UP_TO = 3  # a few games' scores are many times the human's, and would crowd out the others


def intervals(suite: Suite, styles: Mapping[str, Style], width: float) -> Figure:
    names = list(suite.aggregates)
    statistics = list(next(iter(suite.aggregates.values())))
    labels = [wrapped(name, 0.45 * width) for name in names]
    fitting = max(int((width - max(map(text_width, labels))) / _MIN_PANEL), 1)
    rows = math.ceil(len(statistics) / fitting)
    columns = math.ceil(len(statistics) / rows)
    figure = new_figure(width, 0.2 + rows * (0.5 + (0.08 + height_of(labels)) * len(names)))
    for index, statistic in enumerate(statistics):
        axes = figure.add_subplot(rows, columns, index + 1)
        estimates = [suite.aggregates[name][statistic] for name in names]
        _draw_intervals(axes, estimates, [styles[name].colour for name in names], labels)
        axes.tick_params(labelleft=index % columns == 0)
        axes.set_title(statistic)
        axes.locator_params("x", nbins=3)
        _format_scores(axes, suite)
    figure.supxlabel(wrapped(_score_label(suite), width - 0.2, is_title=True))
    return figure


def profiles(suite: Suite, styles: Mapping[str, Style], width: float) -> Figure:
    figure = new_figure(width, max(2.0, 0.38 * width))
    axes = figure.add_subplot()
    for name, (thresholds, fractions, low, high) in suite.profiles.items():
        axes.step(thresholds, fractions, where="post", **styles[name].line)
        alpha = 0.2 if len(suite.scores) <= 4 else 0.07
        axes.fill_between(thresholds, low, high, step="post", color=styles[name].colour, alpha=alpha, linewidth=0)
    label = f"{_score_label(suite)}, τ"
    if suite.scale == "human-normalised score" and thresholds[0] < 1 and thresholds[-1] > _LINEAR_UP_TO:
        axes.set_xscale("symlog", base=2, linthresh=1, linscale=1)
        powers = range(0, math.ceil(math.log2(thresholds[-1])), 1 if thresholds[-1] < 4 * width else 2)
        axes.set_xticks([0, *[0.5] * (width > 4), *(2**power for power in powers)])
        label += " (logarithmic above 100%)"
    axes.set(xlim=thresholds[[0, -1]], ylim=(-0.03, 1.03), ylabel="fraction of runs above τ")
    axes.set_xlabel(wrapped(label, width - 0.7, is_title=True))
    _format_scores(axes, suite)
    add_legend(figure, [(name, styles[name]) for name in suite.scores])
    return figure


def improvement(suite: Suite, styles: Mapping[str, Style], width: float) -> Figure:
    return _pairs(suite, styles, width) if len(suite.scores) <= _MAX_IN_PAIRS else _matrix(suite, width)


def _pairs(suite: Suite, styles: Mapping[str, Style], width: float) -> Figure:
    pairs = list(itertools.combinations(suite.scores, 2))
    left, right = ([wrapped(pair[side], 0.28 * width) for pair in pairs] for side in (0, 1))
    figure = new_figure(width, 0.7 + (0.08 + height_of(left + right)) * len(pairs))
    axes = figure.add_subplot()
    _draw_intervals(axes, [suite.improvements[pair] for pair in pairs], [styles[x].colour for x, _ in pairs], left)
    other = axes.secondary_yaxis("right")
    other.set_yticks(range(len(pairs)), right)
    other.tick_params(length=0)
    axes.axvline(0.5, color="grey", linewidth=0.8, zorder=0)
    axes.set(xlim=(-0.02, 1.02), xticks=np.linspace(0, 1, 5 if width > 4 else 3), xlabel="P(X > Y)")
    for name, x, align in (("X", -0.02, "right"), ("Y", 1.02, "left")):
        axes.text(x, 1.02, name, transform=axes.transAxes, ha=align, va="bottom", weight="bold")
    return figure


def _matrix(suite: Suite, width: float) -> Figure:
    names = list(suite.scores)
    labels = [f"{wrapped(name, 0.48 * width - 0.25)}  ({number})" for number, name in enumerate(names, 1)]
    values = np.array([[suite.improvements[x, y].value if x != y else np.nan for y in names] for x in names])
    cell = (width - max(map(text_width, labels)) - 0.3) / len(names)
    figure = new_figure(width, 0.7 + (0.1 + height_of(labels)) * len(names))
    axes = figure.add_subplot()
    places = np.arange(len(names))
    mesh = axes.pcolormesh(places, places, values, cmap="RdBu", vmin=-0.15, vmax=1.15, edgecolors="white", lw=0.5)
    if cell < _MIN_CELL_FOR_TEXT:
        figure.colorbar(mesh, aspect=40).ax.set_ylim(0, 1)
    else:
        for row, column in itertools.permutations(range(len(names)), 2):
            colour = "white" if abs(values[row, column] - 0.5) > 0.4 else "black"
            axes.text(column, row, f"{values[row, column]:.2f}", ha="center", va="center", size=6.5, color=colour)
    every = math.ceil(0.16 / cell)
    axes.set_xticks(places[::every], map(str, places[::every] + 1))
    axes.set_yticks(places, labels)
    axes.set(title="P(X > Y)", xlabel="Y", ylabel="X", ylim=(len(names) - 0.5, -0.5), frame_on=False)
    axes.tick_params(length=0)
    axes.grid(False)
    return figure


def _draw_intervals(axes: Axes, estimates: Sequence[Estimate], colours: Sequence[str], labels: Sequence[str]) -> None:
    for row, ((value, low, high), colour) in enumerate(zip(estimates, colours, strict=True)):
        if low is not None and high is not None:
            axes.barh(row, high - low, 0.6, low, color=colour, alpha=0.6)
        axes.vlines(value, row - 0.3, row + 0.3, "black", linewidth=1.2)
    axes.use_sticky_edges = False
    axes.margins(x=0.1)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.set_yticks(range(len(labels)), labels)
    axes.tick_params("y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(False, axis="y")


def _score_label(suite: Suite) -> str:
    return f"score on {suite.games[0]}" if suite.scale == "score" else suite.scale


def _format_scores(axes: Axes, suite: Suite) -> None:
    if suite.scale == "human-normalised score":
        axes.xaxis.set_major_formatter(lambda score, _: f"{round(100 * score, 6):g}%".replace("-", "\N{MINUS SIGN}"))
