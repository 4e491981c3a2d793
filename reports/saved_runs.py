"""Reads run folders for a report, also while they are being written."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..core.errors import InputError, closest, collected_warnings
from ..core.experience import info_means
from ..core.reference_scores import human_normalized
from ..monitor.episode_stats import WINDOW
from ..monitor.status import RunInfo, ScoreKind
from ..storage.provenance import Provenance
from ..storage.run_folder import RunFolder, read_status
from ..storage.run_info import run_info
from ..storage.saved_logs import ACTIVITIES, read_rows
from ..storage.sweep_folder import planned_folders
from .run_curves import SCORE, Curve, RunCurves

_EPISODE_KEYS = ("agent_steps", "seconds", "score", "env")


@dataclass(frozen=True)
class SavedRun:
    path: Path
    info: RunInfo
    state: str
    agent_steps: int
    seconds: float
    curve: Curve
    seconds_spent: dict[str, float]
    episode_info: dict[str, float]  # means over the episodes that make the score
    plotted: dict[str, Curve]  # the score and each metric that was asked for, smoothed; none that has no value
    logged: frozenset[str]  # the metrics that could be asked for

    @property
    def score(self) -> float | None:
        return float(self.curve.scores[-1]) if len(self.curve.scores) else None

    @property
    def normalized_score(self) -> float | None:
        return None if self.score is None else human_normalized(self.info.env, self.score)


def load_runs(
    folders: Sequence[Path],
    kind: ScoreKind,
    metrics: Sequence[str] = (),
    smooth: int | None = None,
) -> tuple[list[SavedRun], list[str]]:
    """All runs in or under the folders, and a warning for each run, or log, that is missing or damaged."""
    paths: dict[Path, Path] = {}
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"{folder}: no such folder")
        if not (found := list(_run_folders(folder))):
            raise InputError(f"{folder} holds no run")
        paths |= {path.resolve(): path for path in found}
    runs: list[SavedRun] = []
    with collected_warnings() as warnings:
        for path in sorted(paths.values()):
            try:
                runs.append(_load(path, kind, metrics, smooth))
            except (InputError, OSError, KeyError, TypeError, ValueError, OverflowError) as error:
                has_started = (path / "config.toml").exists()
                reason = f"cannot be read ({error})" if has_started else "is missing: it has not started"
                warnings.append(f"{path} {reason}.")
    if not runs:
        raise InputError(f"no run can be read yet: {warnings[0]}")
    for name in metrics:
        if name != SCORE and not any(name in run.plotted for run in runs):
            logged = sorted({each for run in runs for each in run.logged})
            near = closest(name, logged)
            hint = f"Did you mean {near!r}? " if near else ""
            raise InputError(f"--metric: no run has logged {name!r}. {hint}They have: {', '.join(logged) or 'nothing'}")
    return runs, warnings


def _run_folders(top: Path) -> Iterator[Path]:
    seen = set()
    for name, children, files in os.walk(top, followlinks=True):
        folder = Path(name)
        if "run.json" in files:
            children.clear()
            yield folder
        elif folder.resolve() in seen:
            children.clear()
        else:
            children[:] = [child for child in children if not child.startswith(".")]
            yield from planned_folders(folder)
        seen.add(folder.resolve())


def _read_info(folder: RunFolder) -> RunInfo:
    """Custom code and initial weights count as hyperparameters, so that two versions are two variants."""
    info = run_info(folder.read_config(import_algorithm=False))
    stored = Provenance.stored_in(folder.path)
    code = {f"code of {name}": digest[:8] for name, digest in stored.code.items()} if stored else {}
    if stored and stored.variables:
        code |= stored.variables
    if weights := folder.command().get("initial_weights"):
        code["initial weights"] = str(weights)[:8]
    return replace(info, settings={**info.settings, **code}, hyperparameters=info.hyperparameters | set(code))


def _load(path: Path, kind: ScoreKind, names: Sequence[str], smooth: int | None) -> SavedRun:
    info = _read_info(RunFolder(path))
    status = read_status(path)
    metrics = read_rows(path / "metrics.jsonl", ("agent_steps", "seconds"))
    steps, seconds = (np.array([0, *(row[key] for row in metrics)], float) for key in ("agent_steps", "seconds"))
    if kind == "evaluation":
        evaluations = read_rows(path / "evaluations.jsonl", ("agent_steps", "mean"))
        times = np.interp([row["agent_steps"] for row in evaluations], steps, seconds)
        scored = [row | {SCORE: row["mean"], "seconds": time} for row, time in zip(evaluations, times, strict=True)]
    else:
        scored = [row for row in read_rows(path / "episodes.jsonl", _EPISODE_KEYS) if row["env"] in info.scored_envs]
    window = WINDOW if kind == "training" else 1
    curves = RunCurves(scored, metrics, window)
    curve = curves.of(SCORE)
    smoothed = {name: curves.of(name, smooth) for name in (SCORE, *names)}
    plotted = {name: each for name, each in smoothed.items() if len(each.scores)}
    episode_info = info_means(row.get("info", {}) for row in curves.last_rows)
    spent = {name: float(np.diff(seconds) @ [row.get(name, 0) for row in metrics]) for name in ACTIVITIES}
    agent_steps = int(max(status.get("agent_steps", 0), steps[-1], *curve.steps[-1:]))
    elapsed = float(max(status.get("seconds", 0), seconds[-1], *curve.seconds[-1:]))
    state = str(status.get("state", "starting"))
    return SavedRun(path, info, state, agent_steps, elapsed, curve, spent, episode_info, plotted, curves.names)
