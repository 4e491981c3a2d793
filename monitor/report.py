"""`joyride report`: a self-contained HTML page, with the same results beside it as CSV files and figures."""

import base64
import csv
import functools
import io
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from ..core.errors import InputError
from ..core.files import output_file
from . import figures
from .aggregates import RESAMPLES
from .comparison import Comparison
from .logs import INFO
from .saved_runs import ACTIVITIES, InfoReader, ScoreKind, load_runs

_AXES: tuple[figures.Axis, ...] = ("steps", "seconds")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_report(
    folders: Sequence[Path], out: Path, kind: ScoreKind, read_info: InfoReader
) -> tuple[list[Path], list[str]]:
    """Returns the files written, and the warnings."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out {out} should end in .html")
    runs, warnings = load_runs(folders, kind, read_info)
    comparison = Comparison(runs)
    warnings += comparison.warnings

    files = {out: _page(comparison, warnings, kind).encode(errors="replace")}
    for suffix, rows in {"": _runs, "-curves": _curves, "-aggregates": _aggregates}.items():
        files[out.with_name(f"{out.stem}{suffix}.csv")] = _csv(rows(comparison))
    drawings = {
        f"curves-{axis}": functools.partial(figures.curves, comparison, comparison.games, axis, True) for axis in _AXES
    }
    if names := _statistics(comparison):
        drawings["aggregates"] = functools.partial(figures.intervals, comparison, names)
    for name, draw in drawings.items():
        paths = [out.with_name(f"{out.stem}-figures") / f"{name}.{suffix}" for suffix in ("pdf", "png")]
        files |= zip(paths, figures.rendered(draw, "pdf", "png"), strict=True)
    for path, content in files.items():
        with output_file(path) as partial:
            partial.write_bytes(content)
    for suffix in () if comparison.aggregates else ("pdf", "png"):  # remove an earlier report's stale figure
        (out.with_name(f"{out.stem}-figures") / f"aggregates.{suffix}").unlink(missing_ok=True)
    return list(files), warnings


def _statistics(comparison: Comparison) -> list[str]:
    return list(next(iter(comparison.aggregates.values()), {}))


def _page(comparison: Comparison, warnings: Sequence[str], kind: ScoreKind) -> str:
    def embedded(draw: Callable[..., Figure], *arguments: Any) -> str:
        (svg,) = figures.rendered(functools.partial(draw, comparison, *arguments), "svg")
        return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"

    spent = {
        variant: {name: sum(run.seconds_spent[name] for run in runs) for name in ACTIVITIES}
        for variant, runs in comparison.variants.items()
    }
    templates = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters |= {"number": _number, "percent": "{:.1%}".format, "mean": statistics.mean}
    return templates.from_string((resources.files("joyride.monitor") / "report.html").read_text("utf-8")).render(
        comparison=comparison,
        warnings=warnings,
        kind=kind,
        styles=figures.styles(comparison),
        curves={
            axis: {env_id: embedded(figures.curves, [env_id], axis, False) for env_id in comparison.games}
            for axis in _AXES
        },
        intervals={name: embedded(figures.intervals, [name]) for name in _statistics(comparison)},
        spent=spent,
        resamples=RESAMPLES,
    )


def _number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:,.2f}"


def _runs(comparison: Comparison) -> Iterator[list[Any]]:
    info = [INFO + key for key in comparison.info_keys]
    yield ["variant", "env", "seed", "state", "agent_steps", "seconds", "score", "human_normalized", "run", *info]
    for variant, runs in comparison.variants.items():
        for run in runs:
            yield [
                variant,
                run.info.env.id,
                run.info.seed,
                run.state,
                run.agent_steps,
                run.seconds,
                run.score,
                run.normalized_score,
                str(run.path),
                *map(run.episode_info.get, comparison.info_keys),
            ]


def _curves(comparison: Comparison) -> Iterator[list[Any]]:
    yield ["variant", "env", "axis", "at", "mean", "lowest", "highest", "seeds"]
    for variant in comparison.variants:
        for env_id in comparison.games:
            for axis in _AXES:
                band = figures.band(comparison.runs_of(variant, env_id), axis)
                points = np.stack([band.at, band.mean, band.lowest, band.highest], 1)[np.isfinite(band.mean)]
                yield from ([variant, env_id, axis, *point, len(band.seeds)] for point in points.tolist())


def _aggregates(comparison: Comparison) -> Iterator[list[Any]]:
    yield ["variant", "statistic", "value", "low", "high", "games"]
    for variant, estimates in comparison.aggregates.items():
        yield from ([variant, name, *estimate, len(comparison.common_games)] for name, estimate in estimates.items())


def _csv(rows: Iterable[Sequence[Any]]) -> bytes:
    """The rows as CSV. A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    file = io.StringIO()
    for row in rows:
        is_formula = [isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS) for cell in row]
        csv.writer(file).writerow(f"'{cell}" if guard else cell for cell, guard in zip(row, is_formula, strict=True))
    return file.getvalue().encode(errors="replace")
