"""The Python API for training. docs/usage.md describes it."""

import os
import platform
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from ..core import user_code
from ..core.errors import InputError
from ..core.machine import no_garbage_collection
from ..envs.catalog import EnvironmentMaker
from ..envs.spaces.actions import BoxActions
from ..runtime import request
from ..runtime.request import RunRequest
from ..runtime.signals import Callback, Interrupted
from ..storage.run_folder import FolderTaken
from .passed_code import with_custom_code, with_environment

# Runs in one process take turns: they share torch's settings, Ray, and the choice of a default folder.
_TURN = threading.RLock()


@dataclass(frozen=True)
class Result:
    run_dir: Path
    agent_steps: int
    updates: int
    seconds: float
    score_last20: float | None
    weights_sha256: str
    best_eval_score: float | None = None

    @staticmethod
    def of(run_dir: Path, status: Mapping[str, Any]) -> "Result":
        return Result(run_dir, *(status[field.name] for field in fields(Result)[1:]))


def train(
    env: str | Callable[[], Any],
    preset: str | None = None,
    *,
    encoder: str | Callable[..., Any] | None = None,
    loss: str | Callable[..., Any] | None = None,
    config: str | Path | Sequence[str | Path] | None = None,
    settings: Mapping[str, Any] | None = None,
    steps: int | float | str | None = None,
    seed: int | None = None,
    stop_at_score: float | None = None,
    stop_after_seconds: float | None = None,
    init_from: str | Path | None = None,
    run_dir: str | Path | None = None,
    overwrite: bool = False,
    actors: int | None = None,
    env_workers: int | None = None,
    shards: int | None = None,
    learners: int | None = None,
    device: str | None = None,
    actor_device: str | None = None,
    address: str | None = None,
    metrics_port: int | None = None,
    callback: Callback | None = None,
    quiet: bool = False,
) -> Result:
    """Trains as `joyride train` does, and resumes if `run_dir` holds the run. `settings` is its `--set`."""
    flags = {"preset": preset, "seed": seed, "init_from": init_from}
    flags |= request.Limits(steps, stop_at_score, stop_after_seconds)._asdict()
    layout = request.Layout(actors, env_workers, shards, learners, device, actor_device, address, metrics_port)
    folder = None if run_dir is None else Path(run_dir)
    files = as_files(config)
    name, assignments = with_environment(with_custom_code(settings, encoder, loss), env)
    with _TURN:
        run = request.to_train(name, folder, files, assignments, flags | layout.flags(), overwrite, from_python=True)
        return run_request(run, quiet, callback)


def resume(
    run_dir: str | Path,
    *,
    settings: Mapping[str, Any] | None = None,
    steps: int | float | str | None = None,
    stop_at_score: float | None = None,
    stop_after_seconds: float | None = None,
    actors: int | None = None,
    env_workers: int | None = None,
    shards: int | None = None,
    learners: int | None = None,
    device: str | None = None,
    actor_device: str | None = None,
    address: str | None = None,
    metrics_port: int | None = None,
    callback: Callback | None = None,
    quiet: bool = False,
) -> Result:
    """Continues a run from its newest complete checkpoint."""
    flags = request.Limits(steps, stop_at_score, stop_after_seconds)._asdict()
    layout = request.Layout(actors, env_workers, shards, learners, device, actor_device, address, metrics_port)
    with _TURN:
        run = request.to_resume(Path(run_dir), settings or {}, flags | layout.flags(), from_python=True)
        return run_request(run, quiet, callback)


def as_files(config: str | Path | Sequence[str | Path] | None) -> list[Path]:
    return [Path(file) for file in ([config] if isinstance(config, str | os.PathLike) else config or [])]


def run_request(run: RunRequest, quiet: bool, callback: Callback | None = None) -> Result:
    if platform.system() == "Windows":
        raise InputError("training needs Linux or macOS; on Windows, install Joyride in WSL (`wsl --install`)")
    if not (callback is None or callable(callback)):
        raise InputError(f"callback should be a function of one event, not {callback!r:.80}")
    user_code.refuse_during_import()
    environments = EnvironmentMaker(run.config.env, run.entry)
    action, algo = environments.adapter.action, run.config.algo
    if algo.squashes_actions and isinstance(action, BoxActions) and not action.has_range:
        raise InputError(
            f"{type(algo).__name__} acts within a range, but an action of {run.config.env.id} lacks a bound. Give the "
            "space both bounds, or say which actions to try, as in --set env.action_range=0,10"
        )

    with no_garbage_collection():
        from ..runtime.launch import launch

    try:
        with run.code.in_use():
            status = launch(run, environments, quiet, callback)
    except FolderTaken:
        if not run.spare_folders:
            raise
        folder, *spares = run.spare_folders
        return run_request(replace(run, folder=folder, spare_folders=spares), quiet, callback)
    except Interrupted as stop:
        raise stop.as_exit() from None
    return Result.of(run.folder.name, status.to_dict())
