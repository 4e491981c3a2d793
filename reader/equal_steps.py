"""Scores the runs on one environment at the same step, so that none leads only because it has got further."""

from collections.abc import Mapping
from typing import NamedTuple

from .curves import Curve
from .saved_run import SavedRun

Variants = Mapping[str, Mapping[SavedRun, Curve]]  # the score of each variant's runs


class EqualSteps(NamedTuple):
    steps: int | None  # None if the scores are all final
    scores: dict[SavedRun, float]  # without the runs that have no score at that step


def at_equal_steps(variants: Variants, *, across_budgets: bool = True) -> EqualSteps:
    """The step is the furthest that every variant has reached with some seed. A run that has failed does not count.

    Seeds that are at least half as far hold it back to their own step, and the others are left out. A run that has
    diverged, or has finished before its budget, keeps its last score from then on.
    Once all have ended, their final scores count: also those of different budgets, if `across_budgets`.
    """
    curves = {run: curve for runs in variants.values() for run, curve in runs.items() if len(curve.values)}
    reached = {run: curve.end_steps for run, curve in curves.items()}
    counted = {run: steps for run, steps in reached.items() if run.state != "failed" or _has_diverged(run)}
    counted = counted or reached  # all have failed, so there is nothing else to go by
    have_ended = all(run.state == "finished" or _has_diverged(run) for run in counted)
    if have_ended and (across_budgets or len({run.budget for run in counted}) <= 1):
        return EqualSteps(None, {run: float(curves[run].values[-1]) for run in counted})
    steps = _common_step(variants, counted)
    scores = {run: curve.at(steps) for run, curve in curves.items() if reached[run] >= steps or _has_ended_early(run)}
    return EqualSteps(steps, {run: score for run, score in scores.items() if score is not None})


def _common_step(variants: Variants, reached: Mapping[SavedRun, float]) -> int:
    """`reached` has the runs that count. One that has ended early is as good as the furthest."""
    furthest = max(reached.values())
    reached = {run: furthest if _has_ended_early(run) else steps for run, steps in reached.items()}
    fronts = [max((reached[run] for run in runs if run in reached), default=furthest) for runs in variants.values()]
    front = min(fronts)
    return int(min(steps for steps in reached.values() if steps >= front / 2))


def _has_ended_early(run: SavedRun) -> bool:
    return _has_diverged(run) or (run.state == "finished" and run.agent_steps < run.budget)


def _has_diverged(run: SavedRun) -> bool:
    return run.state == "failed" and any(verdict.code == "diverged" for verdict in run.health)
