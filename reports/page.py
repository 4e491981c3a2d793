"""Fills in report.html."""

import base64
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from importlib import resources

import jinja2

from ..monitor.episode_stats import WINDOW
from ..monitor.status import ScoreKind
from ..storage.saved_logs import ACTIVITIES
from . import protocol
from .aggregates import RESAMPLES
from .comparison import Comparison
from .figure_style import styles
from .options import ReportOptions
from .published_comparison import Match
from .suites import Suite


def page(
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
    return "n/a" if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:,.2f}"
