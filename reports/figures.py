"""A report's learning curves."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from ..core.reference_scores import reference_scores
from ..monitor.published import FRAME_SKIP
from ..reader.bands import Band
from ..reader.curves import SCORE
from .comparison import Comparison
from .figure_style import Style, add_legend, height_of, new_figure, styles, wrapped
from .options import Axis, BandKind, ReportOptions
from .published_comparison import Match

_MIN_PANEL = 1.3  # inches
_MARKERS = "osD^vP<>Xph*"
_REFERENCE = "#444444"
_HUMAN = Style(_REFERENCE, (6, 3), 0.8)


def curves(
    comparison: Comparison, axis: Axis, metric: str, options: ReportOptions, matches: Sequence[Match] = ()
) -> Figure:
    """A plot for each environment in which the metric was logged."""
    games = [g for g in comparison.games if any(r.info.env.id == g and metric in r.plotted for r in comparison.runs)]
    games = games or comparison.games
    columns = min(len(games) if len(games) <= 3 else math.ceil(math.sqrt(len(games))), int(options.width / _MIN_PANEL))
    rows = math.ceil(len(games) / columns)
    panel = options.width / columns
    titles = [wrapped(game, panel - 0.1, is_title=True) for game in games]
    height = min(0.62 * panel + 0.3, max(2.8, 0.4 * panel)) + height_of(titles)
    figure = new_figure(options.width, rows * height + 0.2)
    unit, x_label = _unit(comparison, axis)
    matches = [match for match in matches if axis != "seconds" and metric == SCORE and match.curve.game in games]
    variants = styles(comparison.variants)
    published = _published_keys(comparison, matches)
    keys = []

    for index, (game, title) in enumerate(zip(games, titles, strict=True)):
        axes = figure.add_subplot(rows, columns, index + 1)
        bands = {name: comparison.band(name, game, axis, metric) for name in variants}
        bands = {name: each._replace(at=each.at / unit) for name, each in bands.items()}
        for name, each in bands.items():
            _draw_lines(axes, each, variants[name], options.band)
        own = [match for match in matches if match.curve.game == game]
        _draw_published(axes, own, published, max(each.at[-1] for each in bands.values()), axis)
        if options.human and metric == SCORE and (human := human_score(comparison, game)) is not None:
            axes.axhline(human, **_HUMAN.line)
            keys = [("human", _HUMAN)]
        _draw_bands(axes, bands, variants, options.band)
        axes.set_title(title)
        axes.set_xlim(left=0)
        axes.set_xlabel(x_label if index + columns >= len(games) else "")
        axes.set_ylabel(wrapped(metric, height - 0.4, is_title=True) if index % columns == 0 else "")
        axes.locator_params(nbins=3 if panel < 2 else 5)
        if axis != "seconds":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if max(map(abs, axes.get_ylim())) >= 10_000:
            axes.yaxis.set_major_formatter(EngFormatter(sep=""))

    drawn = [name for name, runs in comparison.variants.items() if any(metric in run.plotted for run in runs)]
    add_legend(figure, [*((name, variants[name]) for name in drawn or variants), *published.items(), *keys])
    return figure


def human_score(comparison: Comparison, game: str) -> float | None:
    """None unless every run on the game is in the mode that the human tester played."""
    is_comparable = all(run.has_reference for run in comparison.runs if run.info.env.id == game)
    return reference_scores()[game][1] if is_comparable else None


def _unit(comparison: Comparison, axis: Axis) -> tuple[int, str]:
    if axis != "seconds":
        return 1, "agent steps" if axis == "steps" else "frames"
    longest = max(run.seconds for run in comparison.runs)
    if longest > 3 * 3600:
        return 3600, "hours"
    return (60, "minutes") if longest > 180 else (1, "seconds")


def _draw_lines(axes: Axes, curve: Band, style: Style, kind: BandKind) -> None:
    """A seed is drawn on its own where another has no value, so that it does not vanish with the mean."""
    has_mean = np.isfinite(curve.mean)
    is_inner = has_mean & np.append(True, has_mean[:-1]) & np.append(has_mean[1:], True)
    seeds = curve.seeds if kind == "seeds" else np.where(is_inner | (kind == "none"), np.nan, curve.seeds)
    axes.plot(curve.at, seeds.T, color=style.colour, linewidth=0.4, alpha=0.6)
    axes.plot(curve.at, curve.mean, **style.line, marker="o" if has_mean.sum() == 1 else "", markersize=4)


def _draw_bands(axes: Axes, bands: Mapping[str, Band], variants: Mapping[str, Style], kind: BandKind) -> None:
    """The interval of two or three seeds can be many times their range, so it may stretch the axis only so far."""
    if kind not in ("ci", "range"):
        return
    seeds = np.concatenate([each.seeds.ravel() for each in bands.values()])
    values = [*seeds[np.isfinite(seeds)], *axes.get_ylim()]
    for name, each in bands.items():
        low, high = (each.low, each.high) if kind == "ci" else (each.lowest, each.highest)
        colour = variants[name].colour
        has_band = np.isfinite(low)
        if has_band.sum() == 1:
            axes.vlines(each.at[has_band], low[has_band], high[has_band], color=colour, linewidth=0.8)
        else:
            axes.fill_between(each.at, low, high, color=colour, alpha=0.2 if len(bands) <= 4 else 0.1, linewidth=0)
    bottom, top = axes.get_ylim()
    margin = 0.2 * (max(values) - min(values))
    axes.set_ylim(max(bottom, min(values) - margin), min(top, max(values) + margin))


def _published_keys(comparison: Comparison, matches: Sequence[Match]) -> dict[str, Line2D]:
    """Hollow markers, in the colour of the variant that the curve belongs to, if that is only one."""
    keys = {}
    variants = styles(comparison.variants)
    for label, marker in zip({match.label: None for match in matches}, itertools.cycle(_MARKERS)):
        colours = {variants[match.variant].colour for match in matches if match.label == label}
        colour = colours.pop() if len(colours) == 1 and len(variants) > 1 else _REFERENCE
        keys[label] = Line2D([], [], color=colour, linewidth=0.6, marker=marker, markersize=3.5, mfc="white", mew=0.7)
    return keys


def _draw_published(axes: Axes, matches: Sequence[Match], keys: Mapping[str, Line2D], end: float, axis: Axis) -> None:
    """As far as the runs go, and at least the first point."""
    for label, curve in {match.label: match.curve for match in matches}.items():
        at = curve.steps * (FRAME_SKIP if axis == "frames" else 1)
        key = keys[label]
        shown = at <= max(end, at[0])
        last = [end] if at[shown][-1] < end < at[-1] else []
        x = [*at[shown], *last]
        (line,) = axes.plot(x, np.interp(x, at, curve.mean), zorder=3)
        line.update_from(key)
        line.set(transform=axes.transData, markevery=list(range(shown.sum())))
        axes.vlines(at[shown], curve.lowest[shown], curve.highest[shown], color=key.get_color(), linewidth=0.6)
