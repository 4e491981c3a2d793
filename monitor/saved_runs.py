"""Reads run folders for a report, also while they are being written."""

import contextlib
import json
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import InputError, closest
from ..core.experience import info_means
from ..core.files import probed_lock
from ..core.reference_scores import human_normalized
from ..core.spaces import Array
from .episode_stats import WINDOW
from .run_curves import SCORE, Curve, RunCurves
from .status import RunInfo, ScoreKind

SWEEP_FILE = "sweep.json"
ACTIVITIES = ("acting", "learning", "waiting")
_EPISODE_KEYS = ("agent_steps", "seconds", "score", "env")
InfoReader = Callable[[Path], RunInfo]  # takes a run folder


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
    read_info: InfoReader,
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
    warnings: list[str] = []
    for path in sorted(paths.values()):
        try:
            runs.append(_load(path, kind, read_info(path), metrics, smooth, warnings.append))
        except (InputError, OSError, KeyError, TypeError, ValueError, OverflowError) as error:
            reason = (
                f"cannot be read ({error})" if (path / "config.toml").exists() else "is missing: it has not started"
            )
            warnings.append(f"{path} {reason}.")
    if not runs:
        raise InputError(f"no run can be read yet: {warnings[0]}")
    for name in metrics:
        if name != SCORE and not any(name in run.plotted for run in runs):
            logged = sorted({each for run in runs for each in run.logged})
            hint = f"Did you mean {near!r}? " if (near := closest(name, logged)) else ""
            raise InputError(f"--metric: no run has logged {name!r}. {hint}They have: {', '.join(logged) or 'nothing'}")
    return runs, warnings


def read_status(folder: Path) -> dict[str, Any]:
    """The content of status.json, or an empty dict. A run that says `running` without holding its lock is `killed`."""
    with contextlib.suppress(OSError, ValueError, TypeError), probed_lock(folder / "run.json") as is_held:
        status = dict(json.loads((folder / "status.json").read_bytes()))
        if status.get("state") == "running" and is_held is False:
            status |= {"state": "killed", "phase": "stopped"}
        return status
    return {}


def last_evaluated_steps(folder: Path) -> int | None:
    rows = _rows(folder / "evaluations.jsonl", ["agent_steps"], lambda _: None)
    return rows[-1]["agent_steps"] if rows else None


def read_curves(folder: Path, warn: Callable[[str], None]) -> dict[str, dict[str, Array]]:
    """The numbers of each log, by column. A line that lacks one has NaN there."""
    tables = {}
    for name in ("episodes", "metrics", "evaluations"):
        rows = [
            row | {f"info/{key}": value for key, value in row.get("info", {}).items()}
            for row in _rows(folder / f"{name}.jsonl", ["agent_steps"], warn)
        ]
        keys = {key: None for row in rows for key, value in row.items() if isinstance(value, int | float)}
        columns = {key: [row.get(key) for row in rows] for key in keys or ["agent_steps"]}
        tables[name] = {key: np.array(column, float if None in column else None) for key, column in columns.items()}
    return tables


def planned_folders(sweep: Path) -> list[Path]:
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        return [sweep / Path(name).name for name in json.loads((sweep / SWEEP_FILE).read_bytes())["runs"]]
    return []


def _run_folders(top: Path) -> Iterator[Path]:
    seen = set()
    for name, children, files in os.walk(top, followlinks=True):
        folder = Path(name)
        if folder.resolve() in seen or "run.json" in files:
            children.clear()
            yield from [folder] if "run.json" in files else []
        else:
            children[:] = [child for child in children if not child.startswith(".")]
            yield from planned_folders(folder)
        seen.add(folder.resolve())


def _load(
    path: Path, kind: ScoreKind, info: RunInfo, names: Sequence[str], smooth: int | None, warn: Callable[[str], None]
) -> SavedRun:
    status = read_status(path)
    metrics = _rows(path / "metrics.jsonl", ("agent_steps", "seconds"), warn)
    steps, seconds = (np.array([0, *(row[key] for row in metrics)], float) for key in ("agent_steps", "seconds"))
    if kind == "evaluation":
        evaluations = _rows(path / "evaluations.jsonl", ("agent_steps", "mean"), warn)
        times = np.interp([row["agent_steps"] for row in evaluations], steps, seconds)
        scored = [row | {SCORE: row["mean"], "seconds": time} for row, time in zip(evaluations, times, strict=True)]
    else:
        scored = [row for row in _rows(path / "episodes.jsonl", _EPISODE_KEYS, warn) if row["env"] in info.scored_envs]
    window = WINDOW if kind == "training" else 1
    curves = RunCurves(scored, metrics, window)
    curve = curves.of(SCORE)
    plotted = {name: each for name in (SCORE, *names) if len((each := curves.of(name, smooth)).scores)}
    episode_info = info_means(row.get("info", {}) for row in curves.last_rows)
    spent = {name: float(np.diff(seconds) @ [row.get(name, 0) for row in metrics]) for name in ACTIVITIES}
    agent_steps = int(max(status.get("agent_steps", 0), steps[-1], *curve.steps[-1:]))
    elapsed = float(max(status.get("seconds", 0), seconds[-1], *curve.seconds[-1:]))
    state = str(status.get("state", "starting"))
    return SavedRun(path, info, state, agent_steps, elapsed, curve, spent, episode_info, plotted, curves.names)


def _rows(path: Path, keys: Sequence[str], warn: Callable[[str], None]) -> list[dict[str, Any]]:
    """The rows of a JSON lines file that have a number under each key. Its last line may be half written."""
    lines = path.read_bytes().split(b"\n") if path.exists() else []
    rows = [_row(line, keys) for line in lines]
    if damaged := [n for n, line in enumerate(lines[:-1], 1) if rows[n - 1] is None and line.strip()]:
        others = f" and {len(damaged) - 1} more are" if len(damaged) > 1 else " is"
        warn(f"{path}: line {damaged[0]}{others} damaged, and left out.")
    return [row for row in rows if row is not None]


def _row(line: bytes, keys: Sequence[str]) -> dict[str, Any] | None:
    with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        row: dict[str, Any] = json.loads(line)
        numbers = [*(row[key] for key in keys), *(row.get(name, 0) for name in ACTIVITIES)]
        numbers += info_means([row.get("info", {})]).values()
        if all(map(math.isfinite, numbers)):
            return row
    return None
