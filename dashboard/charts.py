"""One chart's curves, reduced to what a screen can show."""

import contextlib
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pydantic

from ..core.errors import InputError
from ..core.spaces import Array
from ..monitor.published import PublishedCurve
from ..monitor.status import TASK, ScoreKind
from ..reader.bands import band_at, published_curves
from ..reader.curves import SCORE, Axis, Curve
from ..reader.equal_steps import EqualSteps, at_equal_steps
from ..reader.redaction import Redaction
from ..reader.saved_run import SavedRun
from ..reader.variants import grouped
from ..storage.saved_logs import finite
from .served_runs import ServedRuns, id_of

_EVALUATION_SCORE = "eval/score"
_LOGGED_SCORE = "score_last20"
_POINTS = 800  # of a line
_CHART_POINTS = 20_000
_FEW_RUNS = 12
_FEW_POINTS = 100


class Query(pydantic.BaseModel):
    runs: str  # their ids, with commas between
    env: str = ""  # picks one of a run's several tasks
    metric: str = SCORE
    axis: Literal["steps", "seconds"] = "steps"
    lines: Literal["variants", "runs"] = "variants"
    smooth: Annotated[int, pydantic.Field(ge=1, le=1000)] | None = None
    hidden: str = ""  # the names of lines that are left out of the comparison, one a line
    start: pydantic.FiniteFloat = 0
    end: pydantic.FiniteFloat | None = None


class _Window(NamedTuple):
    """The part of the horizontal axis that is shown, and how many points a line may have there."""

    axis: Axis
    start: float
    end: float
    points: int

    def around(self, places: Array) -> slice:
        """With a point beyond each edge, so that a line reaches the edges."""
        first, last = np.searchsorted(places, [self.start, self.end])
        return slice(max(first - 1, 0), last + 1)


def metric_names(run: SavedRun, logged: Iterable[str] | None = None) -> list[str]:
    """What can be drawn beside the score. Without `logged` it goes by the lines that the sparkline has read."""
    names = set(run.sampled_metric_names() if logged is None else logged) - {SCORE, _LOGGED_SCORE}
    if run.description.tasks:  # which have the rest
        return sorted(name for name in names if not name.startswith(TASK))
    with contextlib.suppress(OSError):
        if run.logs["evaluations"].path.stat().st_size:
            names.add(_EVALUATION_SCORE)
    return sorted(names)


def rounded(values: Array) -> list[float | None]:
    """Fit for JSON, in which None is a gap."""
    return [finite(float(f"{value:.5g}")) for value in values.tolist()]


def of(served: ServedRuns, query: Query) -> dict[str, Any]:
    runs = served.find(query.runs.split(","))
    if query.env:
        runs = [task for run in runs for task in run.by_task() if task.env == query.env]
    if len({run.env for run in runs if run.env}) > 1:
        raise InputError("Runs of different environments share no chart.")
    lines = _lines(runs, query)
    shown = {name: seeds for name, seeds in lines.items() if name not in query.hidden.split("\n")}
    furthest = max((curve.along(query.axis)[1] for seeds in shown.values() for curve in seeds.values()), default=1)
    points = min(_POINTS, max(_CHART_POINTS // max(len(runs), 1), _FEW_POINTS))
    window = _Window(query.axis, query.start, furthest if query.end is None else query.end, points)
    equal = at_equal_steps(shown, across_budgets=False)
    series = [
        {"name": name, "is_hidden": name not in shown} | _about(seeds, equal) | _line(seeds, window)
        for name, seeds in lines.items()
    ]
    return {
        "range": [window.start, window.end],
        "equal_steps": equal.steps,
        "series": series,
        "published": _published(runs, query.metric, window, equal.steps or furthest),
    }


def _lines(runs: Sequence[SavedRun], query: Query) -> dict[str, dict[SavedRun, Curve]]:
    """The curves of each line's runs, by the line's name. A run that has not logged the metric is left out."""
    curves = {run: curve for run in runs if len((curve := _curve(run, query, len(runs))).values)}
    if query.metric == SCORE:
        curves = {run: _held_to_end(curve) for run, curve in curves.items()}
    redacted = Redaction(runs)
    named = grouped(runs) if query.lines == "variants" else _singly(runs)
    lines = {redacted(name): {run: curves[run] for run in each if run in curves} for name, each in named.items()}
    return {name: seeds for name, seeds in lines.items() if seeds}


def _singly(runs: Sequence[SavedRun]) -> dict[str, list[SavedRun]]:
    are_unique = len({run.path.absolute().name for run in runs}) == len(runs)
    return {run.path.absolute().name if are_unique else str(run.path): [run] for run in runs}


def _curve(run: SavedRun, query: Query, runs: int) -> Curve:
    if query.metric == _EVALUATION_SCORE:
        return run.curve(SCORE, "evaluation", query.smooth)
    if query.metric != SCORE or query.smooth:
        return run.curve(query.metric, smooth=query.smooth)
    # The same score is in the metrics, which are far shorter. Episodes are read only for the detail that those lack.
    if _LOGGED_SCORE not in run.metric_names():
        return run.curve(SCORE)
    logged = run.curve(_LOGGED_SCORE)
    places, end = logged.along(query.axis)
    shown = np.count_nonzero((places >= query.start) & (places <= (query.end or end)))
    if runs > _FEW_RUNS or shown >= _FEW_POINTS:
        return logged
    of_episodes = run.curve(SCORE)
    return of_episodes if len(of_episodes.values) else logged


def _held_to_end(curve: Curve) -> Curve:
    """A score changes only when an episode ends, which may be long ago. Of several at one step, the last holds."""
    is_last = curve.steps < np.append(curve.steps[1:], curve.end_steps)
    return curve._replace(
        steps=np.append(curve.steps[is_last], curve.end_steps),
        seconds=np.append(curve.seconds[is_last], curve.end_seconds),
        values=np.append(curve.values[is_last], curve.values[-1]),
    )


def _about(seeds: Mapping[SavedRun, Curve], equal: EqualSteps) -> dict[str, Any]:
    verdicts = {verdict.code: Redaction([run])(verdict.message) for run in seeds for verdict in run.health}
    scores = np.array([equal.scores[run] for run in seeds if run in equal.scores])
    summary = [scores.mean(), scores.min(), scores.max()] if len(scores) else [math.nan] * 3
    return {
        "run": id_of(next(iter(seeds)).path) if len(seeds) == 1 else None,
        "health": [{"code": code, "message": message} for code, message in verdicts.items()],
        "seeds": len(seeds),
        "latest": rounded(np.mean([curve.values[-1:] for curve in seeds.values()], axis=0))[0],
        "at_equal": dict(zip(("mean", "low", "high"), rounded(np.array(summary)), strict=True), seeds=len(scores)),
    }


def _line(seeds: Mapping[SavedRun, Curve], window: _Window) -> dict[str, Any]:
    """The mean and the range where every seed has a value, and the single seeds where only some have."""
    curves = list(seeds.values())
    placed = [curve.along(window.axis)[0] for curve in curves]
    if len(curves) == 1:
        shown = window.around(placed[0])
        x, y = placed[0][shown], curves[0].values[shown]
        kept = _extremes(y, window.points // 2)
        return {"x": x[kept].tolist(), "mean": rounded(y[kept]), "ahead": []}
    at = np.unique(np.concatenate([places[window.around(places)] for places in placed]))
    at = at[np.unique(np.linspace(0, len(at) - 1, window.points).round().astype(int))]
    band = band_at(curves, window.axis, at)
    has_all = np.isfinite(band.mean)
    is_alone = np.convolve(~has_all, [1, 1, 1])[1:-1] > 0  # with a point more, where a seed leaves the mean
    alone = [np.where(is_alone, values, np.nan) for values in band.seeds if np.isfinite(values[~has_all]).any()]
    return {
        "x": at.tolist(),
        "mean": rounded(band.mean),
        "low": rounded(band.lowest),
        "high": rounded(band.highest),
        "ahead": [rounded(values) for values in alone],
    }


def _extremes(values: Array, parts: int) -> Array:
    """The indices of the ends, and of each part's lowest and highest value, so that no spike is lost.

    NumPy takes a NaN for both, so no gap is lost either.
    """
    if len(values) <= 2 * parts:
        return np.arange(len(values))
    edges = np.linspace(0, len(values), parts + 1).astype(int)
    kept = {0, len(values) - 1}
    for start, part in zip(edges.tolist(), np.split(values, edges[1:-1]), strict=False):
        kept |= {start + int(part.argmin()), start + int(part.argmax())}
    return np.array(sorted(kept))


def _published(runs: Sequence[SavedRun], metric: str, window: _Window, steps: float) -> list[dict[str, Any]]:
    kinds: dict[str, ScoreKind] = {SCORE: "training", _EVALUATION_SCORE: "evaluation"}
    if metric not in kinds or window.axis != "steps":
        return []
    curves: dict[str, PublishedCurve] = {}
    for run in runs:
        with contextlib.suppress(InputError):  # a setting that this release refuses
            curves |= published_curves(run, kinds[metric])
    x = np.linspace(window.start, window.end, 2 * _FEW_POINTS)  # for all, so that the page can draw one band
    found = []
    for name, curve in curves.items():
        line = _published_at(curve, x)
        there = {key: value for key, (value,) in _published_at(curve, np.array([steps], float)).items()}
        if any(value is not None for value in line["mean"]):
            about = {"name": name, "credit": curve.source.credit, "seeds": curve.seeds, "at_equal": there}
            found.append({**about, "x": x.tolist(), **line})
    return found


def _published_at(curve: PublishedCurve, steps: Array) -> dict[str, list[float | None]]:
    is_covered = (steps >= curve.steps[0]) & (steps <= 1.01 * curve.steps[-1])  # a run ends a little past its budget
    columns = {"mean": curve.mean, "low": curve.lowest, "high": curve.highest}
    interpolated = {key: np.interp(steps, curve.steps, values) for key, values in columns.items()}
    return {key: rounded(np.where(is_covered, values, np.nan)) for key, values in interpolated.items()}
