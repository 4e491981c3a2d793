"""Takes from each run what a report shows of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..core.errors import InputError, closest
from ..core.reference_scores import has_reference, human_normalized
from ..monitor.status import INFO, RunInfo, ScoreKind
from ..reader.curves import SCORE, Curve, Scored
from ..reader.folders import Reader
from ..reader.saved_run import SavedRun, window_of
from ..storage.saved_logs import ACTIVITIES


@dataclass(frozen=True)
class ScoredRun:
    saved: SavedRun
    info: RunInfo
    kind: ScoreKind
    scored: Scored
    curve: Curve
    seconds_spent: dict[str, float]
    plotted: dict[str, Curve]  # the score and each metric that was asked for, smoothed; none that has no value
    logged: frozenset[str]  # the metrics that could be asked for
    scored_at: float = np.inf  # the step of `score` and `episode_info`

    @property
    def path(self) -> Path:
        return self.saved.path

    @property
    def agent_steps(self) -> int:
        return int(self.curve.end_steps)

    @property
    def seconds(self) -> float:
        return self.curve.end_seconds

    @property
    def score(self) -> float | None:
        return self.curve.at(self.scored_at)

    @property
    def has_reference(self) -> bool:
        """Whether its scores are of the game that it is listed under, as the human tester played it."""
        env = self.info.as_scored(self.kind).env
        return env.id == self.info.env.id and has_reference(env)

    @property
    def normalized_score(self) -> float | None:
        if self.score is None or not self.has_reference:
            return None
        return human_normalized(self.info.as_scored(self.kind).env, self.score)

    @property
    def episode_info(self) -> dict[str, float]:
        """Means over the episodes that make the score."""
        names = [name for name in self.logged if name.startswith(INFO)]
        means = {name: self.scored.mean_before(name, self.scored_at, window_of(self.kind)) for name in names}
        return {name.removeprefix(INFO): mean for name, mean in means.items() if mean is not None}

    def at(self, steps: int | None) -> "ScoredRun":
        """With the score that it had at that step. None is its last."""
        return self if steps is None else replace(self, scored_at=steps)


def load_runs(
    folders: Sequence[Path],
    kind: ScoreKind,
    metrics: Sequence[str] = (),
    smooth: int | None = None,
) -> tuple[list[ScoredRun], list[str]]:
    """All runs in or under the folders, and a warning for each run, or log, that is missing or damaged."""
    reader = Reader(folders)
    reader.require_runs()
    reader.refresh()
    runs: list[ScoredRun] = []
    warnings: list[str] = []
    for saved in reader.runs:
        if not saved.settings:
            if saved.state == "damaged":
                warnings.append(f"{saved.path} cannot be read ({saved.problem}).")
            else:
                warnings.append(f"{saved.path} is missing: {saved.problem or 'it has not started'}.")
            continue
        try:
            runs += [_scored(task, kind, metrics, smooth) for task in saved.by_task()]
        except (InputError, OSError) as error:  # such as a wrong setting
            warnings.append(f"{saved.path} cannot be read ({error}).")
        warnings += filter(None, (log.damage for log in saved.logs.values()))
        saved.forget_logs()
    if not runs:
        raise InputError(f"no run can be read yet: {warnings[0]}")
    _require_logged(metrics, runs)
    return runs, warnings


def _scored(saved: SavedRun, kind: ScoreKind, names: Sequence[str], smooth: int | None) -> ScoredRun:
    saved.description = saved.description.exact()
    smoothed = {name: saved.curve(name, kind, smooth) for name in (SCORE, *names)}
    scored = saved.scored(kind)
    terms = {name for name in saved.metric_names() if not name.startswith(INFO)}
    info_names = {name for name in scored.table if name.startswith(INFO)}
    metrics = saved.logs["metrics"].columns()
    intervals = saved.share * np.diff(metrics["seconds"], prepend=0)
    return ScoredRun(
        saved=saved,
        info=saved.info,
        kind=kind,
        scored=scored,
        curve=saved.curve(SCORE, kind),
        seconds_spent={name: float(np.nansum(intervals * metrics.get(name, 0))) for name in ACTIVITIES},
        plotted={name: curve for name, curve in smoothed.items() if len(curve.values)},
        logged=frozenset(terms | info_names),
    )


def _require_logged(metrics: Sequence[str], runs: Sequence[ScoredRun]) -> None:
    for name in metrics:
        if name != SCORE and not any(name in run.plotted for run in runs):
            logged = sorted({each for run in runs for each in run.logged})
            near = closest(name, logged)
            hint = f"Did you mean {near!r}? " if near else ""
            raise InputError(f"--metric: no run has logged {name!r}. {hint}They have: {', '.join(logged) or 'nothing'}")
