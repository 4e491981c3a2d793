"""The Python API for what training leaves behind. docs/reference.md describes it."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.errors import InputError, warn
from ..core.spaces import Array
from ..models.evaluate import Evaluation
from ..models.opening import open_model
from ..monitor.status import ScoreKind
from ..reader.saved_run import SavedRun
from ..reports.options import FULL_WIDTH, Axis, BandKind, Labels, ReportOptions
from ..storage.run_folder import RunFolder
from ..storage.saved_logs import Log
from .api import as_list, with_environment

if TYPE_CHECKING:
    from ..models.policy import Policy


def load(path: str | Path, *, allow_import: bool = False) -> "Policy":
    """The policy in a model file, a run folder or a checkpoint. Needs no Ray and no GPU."""
    model = open_model(Path(path), allow_import, to_play=False)

    from ..models.policy import Policy

    return Policy(model)


def evaluate(
    path: str | Path,
    *,
    episodes: int | None = None,
    seed: int = 0,
    env: str | Callable[[], Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    greedy: bool = False,
    allow_import: bool = False,
) -> dict[str, Any]:
    """Runs complete episodes, and returns what `joyride eval --json` prints."""
    return _evaluation(path, allow_import, seed, episodes, env, settings, greedy).summary()


def play(
    path: str | Path,
    out: str | Path = "game.mp4",
    *,
    seed: int = 0,
    env: str | Callable[[], Any] | None = None,
    explain: bool = False,
    max_steps: int | None = None,
    settings: Mapping[str, Any] | None = None,
    allow_import: bool = False,
) -> Path:
    """Records an episode as a video, and returns the file."""
    from ..models.evaluate import record_video

    if max_steps is not None and max_steps < 1:
        raise InputError(f"max_steps should be at least 1, not {max_steps}")
    record_video(_evaluation(path, allow_import, seed, None, env, settings, False), Path(out), explain, max_steps)
    return Path(out)


def record(
    path: str | Path,
    out: str | Path,
    *,
    episodes: int | None = None,
    seed: int = 0,
    env: str | Callable[[], Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    greedy: bool = False,
    allow_import: bool = False,
) -> dict[str, Any]:
    """Writes the episodes that `evaluate` runs as a Minari dataset, and returns what `evaluate` does."""
    from ..models.dataset import record_dataset

    return record_dataset(_evaluation(path, allow_import, seed, episodes, env, settings, greedy), Path(out))


def export(
    path: str | Path, *, onnx: str | Path | None = None, torch: str | Path | None = None, allow_import: bool = False
) -> list[Path]:
    """Writes a model as an ONNX graph, as a `torch.export` program, or as both, and returns the files."""
    if onnx is None and torch is None:
        raise InputError("export needs a file to write: --onnx FILE.onnx or --torch FILE.pt2")
    if torch is not None and Path(torch).suffix != ".pt2":
        raise InputError(f"--torch {torch} should end in .pt2, as torch.export.load expects")
    model = open_model(Path(path), allow_import, to_play=False)

    from ..models.export import export_onnx, export_torch

    files = []
    for file, write in ((onnx, export_onnx), (torch, export_torch)):
        if file is not None:
            files.append(Path(file))
            write(model, Path(file))
    return files


def report(
    folders: str | Path | Sequence[str | Path],
    out: str | Path = "report.html",
    *,
    score: ScoreKind = "training",
    metric: str | Sequence[str] | None = None,
    label: str | Labels | None = None,
    published: bool = False,
    human: bool = False,
    band: BandKind = "ci",
    smooth: int | None = None,
    axis: Axis = "steps",
    width: float = FULL_WIDTH,
) -> list[Path]:
    """Compares runs on one page, and returns the files written."""
    from ..reports.report import write_report

    if score not in ("training", "evaluation"):
        raise InputError(f"score should be 'training' or 'evaluation', not {score!r}")
    paths = [Path(folder) for folder in as_list(folders)]
    labels = label if isinstance(label, Mapping) else as_list(label)
    options = ReportOptions(as_list(metric), labels, published, human, band, smooth, axis, width)
    files, warnings = write_report(paths, Path(out), score, options)
    for warning in warnings:
        warn(warning)
    return files


def curves(run_dir: str | Path) -> dict[str, dict[str, Array]]:
    """The columns of a run's `episodes`, `metrics` and `evaluations`, also while it is going."""
    if not RunFolder(Path(run_dir)).holds_run:
        raise InputError(f"{run_dir} holds no run")
    logs = {name: Log(Path(run_dir) / f"{name}.jsonl") for name in ("episodes", "metrics", "evaluations")}
    columns = {name: log.columns() for name, log in logs.items()}
    if (tasks := list(SavedRun(Path(run_dir)).description.tasks)) and "env" in (episodes := columns["episodes"]):
        episodes["task"] = np.array(tasks)[episodes["env"].astype(int) % len(tasks)]
    for damage in filter(None, (log.damage for log in logs.values())):
        warn(damage)
    return columns


def _evaluation(
    path: str | Path,
    allow_import: bool,
    seed: int,
    episodes: int | None,
    env: str | Callable[[], Any] | None,
    settings: Mapping[str, Any] | None,
    greedy: bool,
) -> Evaluation:
    name, settings = (None, settings) if env is None else with_environment(settings, env)
    return Evaluation.of(Path(path), allow_import, seed, episodes, name, settings, greedy)
