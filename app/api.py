"""The Python API. docs/python.md describes it."""

import signal
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from joyride import request
from joyride.actors.catalog import EnvironmentMaker
from joyride.core import settings as flat
from joyride.core.errors import InputError
from joyride.core.model_file import Model
from joyride.runtime.signals import Interrupted

if TYPE_CHECKING:
    from joyride.policy import Policy


@dataclass(frozen=True)
class Result:
    run_dir: Path
    agent_steps: int
    updates: int
    seconds: float
    score_last20: float | None
    weights_sha256: str


def train(
    env: str,
    preset: str | None = None,
    *,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    steps: int | float | str | None = None,
    seed: int | None = None,
    stop_at_score: float | None = None,
    init_from: str | Path | None = None,
    run_dir: str | Path | None = None,
    actors: int | None = None,
    shards: int | None = None,
    device: str | None = None,
    address: str | None = None,
    quiet: bool = False,
) -> Result:
    """Trains as `joyride train` does, and resumes if `run_dir` holds the run. `settings` is its `--set`."""
    if not isinstance(env, str):
        raise InputError(f"env should be a name, such as 'pong', 'CartPole-v1' or 'my_env:make', not {env!r}")
    flags = {"preset": preset, "steps": steps, "seed": seed, "stop_at_score": stop_at_score, "init_from": init_from}
    layout = {"actors": actors, "shards": shards, "device": device, "address": address}
    folder, file = (None if path is None else Path(path) for path in (run_dir, config))
    return carry_out(request.to_train(env, folder, file, settings or {}, flags | layout), quiet)


def resume(
    run_dir: str | Path,
    *,
    settings: Mapping[str, Any] | None = None,
    steps: int | float | str | None = None,
    stop_at_score: float | None = None,
    actors: int | None = None,
    shards: int | None = None,
    device: str | None = None,
    address: str | None = None,
    quiet: bool = False,
) -> Result:
    """Continues a run from its newest whole checkpoint."""
    flags = {"steps": steps, "stop_at_score": stop_at_score}
    layout = {"actors": actors, "shards": shards, "device": device, "address": address}
    return carry_out(request.to_resume(Path(run_dir), settings or {}, flags | layout), quiet)


def load(path: str | Path) -> "Policy":
    """The policy in a model file or a run folder. Needs no Ray and no GPU, and imports nothing that the file names."""
    from joyride.policy import Policy

    return Policy(Model.load(Path(path)))


def evaluate(
    path: str | Path, *, episodes: int | None = None, seed: int = 0, allow_import: bool = False
) -> dict[str, Any]:
    """Plays whole games, and returns `scores`, `mean`, `human_normalized` and `truncated`."""
    model = Model.load(Path(path))
    env_id = model.config.env.id
    if ":" in env_id and not (allow_import or Path(path, "run.json").exists()):
        raise InputError(f"{path} needs the environment {env_id!r}, which runs that code; pass --allow-import to agree")
    layers = [flat.Layer(str(path), flat.to_values(model.config), False), flat.Layer("--seed", {"seed": seed})]
    config = flat.build(
        layers if episodes is None else [*layers, flat.Layer("--episodes", {"eval.episodes": episodes})]
    )
    environments = EnvironmentMaker(config.env)
    if environments.spaces != model.spaces:
        raise InputError(f"{env_id} now has {environments.spaces}, but the model was made for {model.spaces}")

    from joyride.actors.evaluation import Evaluator, summary

    evaluator = Evaluator(config, environments, final=True)
    while (games := evaluator.advance(model.weights, seconds=60)) is None:
        pass
    return summary(env_id, games)


def carry_out(asked: request.Request, quiet: bool) -> Result:
    environments = EnvironmentMaker(asked.config.env, asked.entry)

    from joyride.runtime.launch import launch  # only now, so that bad input is refused before torch is imported

    try:
        status = launch(asked.config, asked.stored, environments, asked.folder, quiet)
    except Interrupted as stop:
        # What each signal would have done, now that the checkpoint is written.
        if stop.signal_number == signal.SIGINT:
            raise KeyboardInterrupt from None
        raise SystemExit(128 + stop.signal_number) from None
    assert status.weights_sha256 is not None
    return Result(
        asked.folder.path,
        status.agent_steps,
        status.updates,
        status.seconds,
        status.score_last20,
        status.weights_sha256,
    )
