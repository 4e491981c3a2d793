"""A report's CSV files."""

import csv
import io
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ..monitor.status import INFO
from ..reader.curves import SCORE
from .comparison import Comparison
from .options import Axis
from .published_comparison import Match
from .suites import Suite

Rows = Iterator[list[Any]]
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def runs(comparison: Comparison) -> Rows:
    info = [INFO + key for key in comparison.info_keys]
    own = ["variant", "env", "seed", "state", "agent_steps", "seconds", "score", "human_normalized", "run"]
    yield [*own, *info, "health", "compared_steps", "compared_score"]
    for variant, members in comparison.variants.items():
        compared = {run.saved: run.score for run in comparison.compared[variant]}
        for run in members:
            steps = min(run.agent_steps, comparison.steps[run.info.env.id] or run.agent_steps)
            yield [
                variant,
                run.info.env.id,
                run.info.seed,
                run.saved.state,
                run.agent_steps,
                run.seconds,
                run.score,
                run.normalized_score,
                str(run.path),
                *map(run.episode_info.get, comparison.info_keys),
                " ".join(verdict.code for verdict in run.saved.health),
                steps if run.saved in compared else None,
                compared.get(run.saved),
            ]


def curves(comparison: Comparison, axes: Sequence[Axis], metric: str = SCORE) -> Rows:
    yield ["variant", "env", "axis", "at", "mean", "lowest", "highest", "seeds", "low", "high"]
    for variant in comparison.variants:
        for env_id in comparison.games:
            for axis in axes:
                at, seeds, mean, *spread = comparison.band(variant, env_id, axis, metric)
                for *point, low, high in np.stack([at, mean, *spread], 1)[np.isfinite(mean)].tolist():
                    yield [variant, env_id, axis, *point, len(seeds), low, high]


def aggregates(suite: Suite | None) -> Rows:
    yield ["variant", "statistic", "value", "low", "high", "games", "scale"]
    if suite:
        for variant, estimates in suite.aggregates.items():
            yield from ([variant, name, *each, len(suite.games), suite.scale] for name, each in estimates.items())


def profiles(suite: Suite) -> Rows:
    yield ["variant", "threshold", "fraction", "low", "high"]
    for variant, profile in suite.profiles.items():
        yield from ([variant, *point] for point in np.stack(profile, 1).tolist())


def improvement(suite: Suite) -> Rows:
    yield ["variant", "other", "probability", "low", "high"]
    yield from ([*pair, *estimate] for pair, estimate in suite.improvements.items())


def published(matches: Sequence[Match]) -> Rows:
    yield ["variant", "env", "curve", "agent_steps", "mean", "lowest", "highest", "seeds", "differences", "credit"]
    for match in matches:
        curve = match.curve
        about = [match.curve.seeds, match.remarks]
        for steps, *scores in np.stack([curve.steps, curve.mean, curve.lowest, curve.highest], 1).tolist():
            yield [match.variant, curve.game, curve.name, int(steps), *scores, *about, curve.source.credit]


def as_csv(rows: Iterable[Sequence[Any]]) -> bytes:
    file = io.StringIO()
    csv.writer(file).writerows(map(_cell, row) for row in rows)
    return file.getvalue().encode(errors="replace")


def _cell(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{value}"
    return None if isinstance(value, float) and math.isnan(value) else value
