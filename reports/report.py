"""`joyride report`: a self-contained HTML page, with the same results beside it as CSV files and figures."""

import base64
import functools
import hashlib
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from ..core.errors import InputError
from ..core.files import output_file
from ..monitor.episode_stats import WINDOW
from ..monitor.status import ScoreKind
from ..reader.curves import SCORE
from ..storage.saved_logs import ACTIVITIES
from . import aggregate_figures, figures, protocol, published_comparison, tables
from .aggregates import RESAMPLES
from .comparison import Comparison
from .figure_style import rendered, styles
from .labels import abbreviated
from .options import ReportOptions
from .published_comparison import Match
from .scored_runs import load_runs
from .suites import Suite

_SUITES = ("", "-other")  # ends the names of each suite's files
_OF_A_SUITE = [f"{name}{end}" for end in _SUITES for name in ("aggregates", "profiles", "improvement")]
_OPTIONAL = [*_OF_A_SUITE, "curves-frames", "published"]
_MAX_FILE_NAME = 80


def write_report(
    folders: Sequence[Path], out: Path, kind: ScoreKind, options: ReportOptions | None = None
) -> tuple[list[Path], list[str]]:
    """Returns the files written, and the warnings."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out {out} should end in .html")
    options = options or ReportOptions()
    runs, warnings = load_runs(folders, kind, options.metrics, options.smooth)
    comparison = Comparison(runs, options.labels)
    matches = published_comparison.matches(comparison, kind) if options.published else []
    metrics = {name: _file_name(name) for name in options.metrics if name != SCORE}
    warnings += [*comparison.warnings, *_unmet(comparison, options, matches)]

    images = {name: rendered(draw) for name, draw in _drawings(comparison, options, metrics, matches)}
    if any(image.lacks_glyphs for image in images.values()):
        warnings.append("The figures' font lacks some characters of a name, and shows boxes in their place.")
    svgs = {name: image.files["svg"] for name, image in images.items()}
    suites = dict(zip(_SUITES, comparison.suites, strict=False))
    files = {out: _page(comparison, suites, matches, metrics, svgs, warnings, kind, options).encode(errors="replace")}
    folder = out.with_name(f"{out.stem}-figures")
    csv_files = {
        out.with_suffix(".csv"): tables.runs(comparison),
        out.with_name(f"{out.stem}-curves.csv"): tables.curves(comparison, options.axes),
        out.with_name(f"{out.stem}-aggregates.csv"): tables.aggregates(suites.get("")),
        **{folder / f"{name}.csv": rows for name, rows in _figure_tables(comparison, options, metrics, matches)},
    }
    files |= {path: tables.as_csv(rows) for path, rows in csv_files.items()}
    files |= {folder / f"{name}.{end}": image.files[end] for name, image in images.items() for end in ("pdf", "png")}
    for path in csv_files:
        _refuse_another_table(path, files[path])
    for path, content in files.items():
        with output_file(path) as partial:
            partial.write_bytes(content)
    # An earlier report's files would pass for this one's.
    for path in {folder / f"{name}.{end}" for name in _OPTIONAL for end in ("pdf", "png", "csv")} - files.keys():
        path.unlink(missing_ok=True)
    return list(files), warnings


def _refuse_another_table(path: Path, table: bytes) -> None:
    """The command names only the page, so a table beside it is replaced only if it begins as a report's does."""
    first_columns = b",".join(table.partition(b"\r\n")[0].split(b",")[:2])
    if path.is_file() and not path.read_bytes().startswith(first_columns):
        raise InputError(f"the report would replace {path}, which is no report's. Move it, or choose another --out")


def _drawings(
    comparison: Comparison, options: ReportOptions, metrics: dict[str, str], matches: Sequence[Match]
) -> Iterator[tuple[str, Callable[[], Figure]]]:
    for axis in options.axes:
        yield f"curves-{axis}", functools.partial(figures.curves, comparison, axis, SCORE, options, matches)
    for metric, name in metrics.items():
        yield name, functools.partial(figures.curves, comparison, options.axis, metric, options)
    for end, suite in zip(_SUITES, comparison.suites, strict=False):
        arguments = suite, styles(comparison.variants), options.width
        yield f"aggregates{end}", functools.partial(aggregate_figures.intervals, *arguments)
        yield f"profiles{end}", functools.partial(aggregate_figures.profiles, *arguments)
        if suite.improvements:
            yield f"improvement{end}", functools.partial(aggregate_figures.improvement, *arguments)


def _figure_tables(
    comparison: Comparison, options: ReportOptions, metrics: dict[str, str], matches: Sequence[Match]
) -> Iterator[tuple[str, tables.Rows]]:
    for metric, name in metrics.items():
        yield name, tables.curves(comparison, [options.axis], metric)
    for end, suite in zip(_SUITES, comparison.suites, strict=False):
        if end:
            yield f"aggregates{end}", tables.aggregates(suite)
        yield f"profiles{end}", tables.profiles(suite)
        if suite.improvements:
            yield f"improvement{end}", tables.improvement(suite)
    if options.published:
        yield "published", tables.published(matches)


def _unmet(comparison: Comparison, options: ReportOptions, matches: Sequence[Match]) -> Iterator[str]:
    """What was asked for and cannot be shown."""
    if options.published:
        yield from published_comparison.warnings_for(comparison, matches)
    if options.human and (games := [g for g in comparison.games if figures.human_score(comparison, g) is None]):
        yield f"There is no human score for {abbreviated(games)}."
    for metric in dict.fromkeys(options.metrics):
        if names := [run.saved.name for run in comparison.runs if metric not in run.plotted]:
            yield f"{metric} was not logged by {abbreviated(names)}."


def _file_name(metric: str) -> str:
    """A hash separates names that differ only in case, or in characters unfit for a file name."""
    plain = re.sub(r"[^a-z0-9_]+", "-", metric.lower())[:_MAX_FILE_NAME]
    is_exact = plain == metric.replace("/", "-") and "-" not in metric
    digest = hashlib.sha256(metric.encode(errors="replace")).hexdigest()[:8]
    return f"metric-{plain}" if is_exact else f"metric-{plain}-{digest}"


def _page(
    comparison: Comparison,
    suites: Mapping[str, Suite],
    matches: Sequence[Match],
    metrics: Mapping[str, str],
    svgs: Mapping[str, bytes],
    warnings: Sequence[str],
    kind: ScoreKind,
    options: ReportOptions,
) -> str:
    """`svgs` are the figures by name. `suites` are keyed by the end of those names, and `metrics` give theirs."""
    spent = {
        variant: {name: sum(run.seconds_spent[name] for run in runs) for name in ACTIVITIES}
        for variant, runs in comparison.variants.items()
    }
    caveats = defaultdict(list)
    for match in matches:
        caveats[match.variant, match.curve.name, match.remarks].append(match.curve.game)
    rows = protocol.table(comparison.variants)
    templates = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters |= {"number": _number, "percent": "{:.1%}".format, "mean": statistics.mean}
    return templates.from_string((resources.files("joyride.reports") / "report.html").read_text("utf-8")).render(
        comparison=comparison,
        suites=suites,
        matches=matches,
        caveats=caveats,
        metrics=metrics,
        images={name: f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}" for name, svg in svgs.items()},
        warnings=warnings,
        kind=kind,
        options=options,
        window=options.smooth or (WINDOW if kind == "training" else 1),
        styles=styles(comparison.variants),
        shared_protocol={name: cells[0] for name, cells in rows.items() if len(set(cells)) == 1},
        differing_protocol={name: cells for name, cells in rows.items() if len(set(cells)) > 1},
        spent=spent,
        resamples=RESAMPLES,
    )


def _number(value: float | None) -> str:
    if value is None:
        return "n/a"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:,.2f}"
