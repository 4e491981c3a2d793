"""Reads run folders for a report, also while they are being written."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from ..core.errors import InputError
from ..core.spaces import Array
from .episode_stats import WINDOW
from .status import RunInfo

SWEEP_FILE = "sweep.json"
ACTIVITIES = ("acting", "learning", "waiting")
ScoreKind = Literal["training", "evaluation"]
InfoReader = Callable[[Path], RunInfo]  # takes a run folder


class Curve(NamedTuple):
    steps: Array
    seconds: Array
    scores: Array


@dataclass(frozen=True)
class SavedRun:
    path: Path
    info: RunInfo
    state: str
    agent_steps: int
    seconds: float
    curve: Curve
    seconds_spent: dict[str, float]

    @property
    def score(self) -> float | None:
        return float(self.curve.scores[-1]) if len(self.curve.scores) else None


def load_runs(folders: Sequence[Path], kind: ScoreKind, read_info: InfoReader) -> tuple[list[SavedRun], list[str]]:
    """All runs in or under the folders, and a warning for each that was planned but cannot be read."""
    paths: dict[Path, Path] = {}
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"{folder}: no such folder")
        if not (found := list(_run_folders(folder))):
            raise InputError(f"{folder} holds no run")
        paths |= {path.resolve(): path for path in found}
    runs, warnings = [], []
    for path in sorted(paths.values()):
        try:
            runs.append(_load(path, kind, read_info(path)))
        except (InputError, OSError, KeyError, TypeError, ValueError) as error:
            reason = (
                f"cannot be read ({error})" if (path / "config.toml").exists() else "is missing: it has not started"
            )
            warnings.append(f"{path} {reason}.")
    if not runs:
        raise InputError(f"no run can be read yet: {warnings[0]}")
    return runs, warnings


def read_status(folder: Path) -> dict[str, Any]:
    """The content of status.json, or an empty dict if it cannot be read."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / "status.json").read_bytes()))
    return {}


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


def _load(path: Path, kind: ScoreKind, info: RunInfo) -> SavedRun:
    status = read_status(path)
    metrics = _rows(path / "metrics.jsonl")
    steps, seconds = (np.array([0, *(row[key] for row in metrics)], float) for key in ("agent_steps", "seconds"))
    if kind == "evaluation":
        at, scores = (
            np.array([[row["agent_steps"], row["mean"]] for row in _rows(path / "evaluations.jsonl")]).reshape(-1, 2).T
        )
        curve = Curve(at, np.interp(at, steps, seconds), scores)
    else:
        curve = _training_curve(_rows(path / "episodes.jsonl"), info.scored_envs)
    spent = {name: float(np.diff(seconds) @ [row.get(name, 0) for row in metrics]) for name in ACTIVITIES}
    agent_steps = int(max(status.get("agent_steps", 0), steps[-1], *curve.steps[-1:]))
    elapsed = float(max(status.get("seconds", 0), seconds[-1], *curve.seconds[-1:]))
    return SavedRun(path, info, str(status.get("state", "starting")), agent_steps, elapsed, curve, spent)


def _training_curve(episodes: Sequence[dict[str, Any]], envs: range) -> Curve:
    """The mean of the last 20 episodes, as each ended."""
    table = [
        [episode["agent_steps"], episode["seconds"], episode["score"]] for episode in episodes if episode["env"] in envs
    ]
    steps, seconds, scores = np.array(table, float).reshape(-1, 3).T
    if not len(scores):
        return Curve(steps, seconds, scores)
    sums = np.convolve(scores, np.ones(WINDOW))[: len(scores)]
    return Curve(steps, seconds, sums / np.minimum(np.arange(1, len(scores) + 1), WINDOW))


def _rows(path: Path) -> list[dict[str, Any]]:
    """The rows of a JSON lines file, whose last line may be half written."""
    *complete, last = path.read_bytes().split(b"\n") if path.exists() else [b""]
    rows = [json.loads(line) for line in complete if line.strip()]
    with contextlib.suppress(ValueError):
        rows.append(json.loads(last))
    return rows
