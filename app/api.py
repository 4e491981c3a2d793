"""The Python API. docs/usage.md describes it."""

import os
import platform
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core import user_code
from ..core.errors import InputError
from ..core.machine import no_garbage_collection
from ..envs.catalog import EnvironmentMaker
from ..runtime.run_folder import FolderTaken
from ..runtime.run_request import RunRequest
from ..runtime.signals import Interrupted
from . import models, request

if TYPE_CHECKING:
    from .policy import Policy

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
    init_from: str | Path | None = None,
    run_dir: str | Path | None = None,
    overwrite: bool = False,
    actors: int | None = None,
    shards: int | None = None,
    learners: int | None = None,
    device: str | None = None,
    address: str | None = None,
    metrics_port: int | None = None,
    quiet: bool = False,
) -> Result:
    """Trains as `joyride train` does, and resumes if `run_dir` holds the run. `settings` is its `--set`."""
    custom = {
        key: user_code.path_of(code, what)
        for key, what, code in (("net.encoder", "encoder", encoder), ("algo.custom_loss", "loss", loss))
        if code is not None
    }
    if twice := custom.keys() & (settings or {}).keys():
        raise InputError(f"{min(twice)} is given both as an argument and in settings")
    flags = {"preset": preset, "steps": steps, "seed": seed, "stop_at_score": stop_at_score, "init_from": init_from}
    layout = request.Layout(actors, shards, learners, device, address, metrics_port)
    folder = None if run_dir is None else Path(run_dir)
    files = [Path(file) for file in ([config] if isinstance(config, str | os.PathLike) else config or [])]
    name, assignments = user_code.path_of(env, "env"), {**(settings or {}), **custom}
    with _TURN:
        return run_request(request.to_train(name, folder, files, assignments, flags | layout.flags(), overwrite), quiet)


def resume(
    run_dir: str | Path,
    *,
    settings: Mapping[str, Any] | None = None,
    steps: int | float | str | None = None,
    stop_at_score: float | None = None,
    actors: int | None = None,
    shards: int | None = None,
    learners: int | None = None,
    device: str | None = None,
    address: str | None = None,
    metrics_port: int | None = None,
    quiet: bool = False,
) -> Result:
    """Continues a run from its newest complete checkpoint."""
    flags = {"steps": steps, "stop_at_score": stop_at_score}
    layout = request.Layout(actors, shards, learners, device, address, metrics_port)
    with _TURN:
        return run_request(request.to_resume(Path(run_dir), settings or {}, flags | layout.flags()), quiet)


def load(path: str | Path, *, allow_import: bool = False) -> "Policy":
    """The policy in a model file or a run folder. Needs no Ray and no GPU."""
    model = models.open_model(Path(path), allow_import, to_play=False)

    from .policy import Policy

    return Policy(model)


def evaluate(
    path: str | Path, *, episodes: int | None = None, seed: int = 0, allow_import: bool = False
) -> dict[str, Any]:
    """Runs complete episodes, and returns `scores`, `mean`, `human_normalized` and `truncated`."""
    model = models.open_model(Path(path), allow_import, to_play=True)
    config, environments = models.evaluation_setup(model, seed, episodes)

    from ..actors.evaluation import summary
    from ..runtime.roles import build_evaluator

    evaluator = build_evaluator(config, environments, final=True)
    while (finished := evaluator.advance(model.weights, seconds=60)) is None:
        pass
    return summary(config.env.id, finished)


def run_request(run: RunRequest, quiet: bool) -> Result:
    if platform.system() == "Windows":
        raise InputError("training needs Linux or macOS; on Windows, install Joyride in WSL (`wsl --install`)")
    user_code.refuse_during_import()
    environments = EnvironmentMaker(run.config.env, run.entry)

    with no_garbage_collection():
        from ..runtime.launch import launch

    try:
        status = launch(run, environments, quiet)
    except FolderTaken:
        if run.other_folder is None:
            raise
        return run_request(replace(run, folder=run.other_folder, other_folder=None), quiet)
    except Interrupted as stop:
        # Each signal's default effect, now that the checkpoint is written.
        if stop.signal_number == signal.SIGINT:
            raise KeyboardInterrupt from None
        raise SystemExit(128 + stop.signal_number) from None
    assert status.weights_sha256 is not None
    return Result(
        run.folder.name,
        status.agent_steps,
        status.updates,
        status.seconds,
        status.score_last20,
        status.weights_sha256,
    )
