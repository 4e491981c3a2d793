"""Scores the runs on one environment at the same step, so that none leads only because it has got further."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from .curves import Curve
from .saved_run import SavedRun


class EqualSteps(NamedTuple):
    steps: int | None  # None if the scores are all final
    scores: dict[SavedRun, float]  # without the runs that have no score at that step


def at_equal_steps(variants: Mapping[str, Mapping[SavedRun, Curve]]) -> EqualSteps:
    """Takes the curves of each variant's runs. A run that has finished or diverged keeps its last score from then on.

    The step is the furthest that every variant has reached with some seed. Seeds that are at least half as far hold it
    back to their own step, and the others are left out. A run that has failed holds nothing back.
    """
    curves = {run: curve for runs in variants.values() for run, curve in runs.items() if len(curve.values)}
    reached = {run: curve.end_steps for run, curve in curves.items()}
    # If all have failed, there is nothing else to go by.
    leading = {run for run in curves if run.state != "failed" or _is_final(run)} or set(curves)
    furthest = max((reached[run] for run in leading), default=0)
    front = furthest
    for runs in variants.values():
        ends = [furthest if _is_final(run) else reached[run] for run in runs if run in leading]
        front = min(front, max(ends, default=front))
    holding_back = [run for run in leading if not _is_final(run) and reached[run] >= front / 2]
    steps = min((reached[run] for run in holding_back), default=math.inf)
    scores = {run: curve.at(steps) for run, curve in curves.items() if _is_final(run) or reached[run] >= steps}
    return EqualSteps(
        None if steps == math.inf else int(steps),
        {run: score for run, score in scores.items() if score is not None},
    )


def _is_final(run: SavedRun) -> bool:
    has_diverged = run.state == "failed" and any(verdict.code == "diverged" for verdict in run.health)
    return run.state == "finished" or has_diverged
