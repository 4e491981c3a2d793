"""Resolves the user's arguments into a validated config and a run folder, before anything heavy is started."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ..config import layers, presets
from ..config.files import read_file
from ..config.first_release import with_first_defaults
from ..config.layers import Layer
from ..config.schema import Config
from ..core import user_code
from ..core.errors import InputError
from ..envs.catalog import Entry, check_playable, look_up
from ..runtime.provenance import Provenance
from ..runtime.run_folder import RunFolder
from ..runtime.run_request import RunRequest
from .action_heads import default_heads
from .default_folder import DefaultFolder, command_of, holds_command, started_from_other_weights

_IDENTITY = ("env.id", "env.kind", "env.actions")
_SHAPING = ("env.kwargs", "env.wrappers")


class Limits(NamedTuple):
    """The flags that end a run. None where one is not given."""

    steps: int | float | str | None
    stop_at_score: float | None
    stop_after_seconds: float | None


class Layout(NamedTuple):
    """The flags that set `layout.*` keys. None where one is not given."""

    actors: int | None
    env_workers: int | None
    shards: int | None
    learners: int | None
    device: str | None
    actor_device: str | None
    address: str | None
    metrics_port: int | None

    def flags(self) -> dict[str, Any]:
        return self._asdict()


def to_train(
    env: str,
    run_dir: Path | None,
    config_files: Sequence[Path],
    assignments: Mapping[str, Any],
    flags: Mapping[str, Any],
    overwrite: bool = False,
) -> RunRequest:
    # Before any of the user's code runs, which may change the working folder.
    within, chosen = Path.cwd(), user_layers(config_files, assignments, flags)
    if run_dir is not None:
        user_code.look_in(RunFolder(run_dir).import_folders())
    folder = None if run_dir is None else RunFolder(run_dir, within)
    stored = folder.stored_config() if folder and not overwrite else None
    inherited = [Layer(str(run_dir), layers.to_values(stored))] if stored and stored.env.id == env else []
    entry = environment_of(env, [*inherited, *chosen])
    given = _layers(entry, env, chosen)
    if folder and stored:
        config = continued_config(stored, folder.name, entry, env, chosen)
        if config.init_from and "init_from" in layers.merged(chosen):
            _refuse_other_initial_weights(folder, config, within / config.init_from)
        return _request(config, stored, entry, folder, within, _inherited(config, given, folder))

    if folder is None and not overwrite:
        given = _as_released(entry, env, chosen, functools.partial(holds_command, within=within)) or given
    config = _new_config(given)
    command = command_of(config, given, within / config.init_from if config.init_from else None)
    warnings: list[str] = []
    other_folder = None
    if folder is None:
        default = DefaultFolder(config, command, Provenance.of(config), within)
        folder, warnings = default.choose(overwrite)
        if not overwrite and (stored := folder.stored_config()):
            config = presets.repeated_config(stored, config, given)
        elif not overwrite and folder is default.plain:
            other_folder = default.digested
    if overwrite and config.init_from and (within / config.init_from).resolve().is_relative_to(folder.path.resolve()):
        raise InputError(f"--overwrite would delete {config.init_from}, which the run starts from; copy it out first")
    request = _request(config, stored, entry, folder, within, warnings)
    return replace(request, overwrite=overwrite, command=command, other_folder=other_folder)


def to_resume(run_dir: Path, assignments: Mapping[str, Any], flags: Mapping[str, Any]) -> RunRequest:
    folder, within = RunFolder(run_dir), Path.cwd()
    user_code.look_in(folder.import_folders())
    if (stored := folder.stored_config()) is None:
        raise InputError(f"{run_dir} holds no run to resume")
    config = presets.continued_config(stored, _command_line_layers(assignments, flags), str(run_dir))
    return _request(config, stored, look_up(stored.env.id, stored.env), folder, within, [])


def environment_of(env: str, chosen: Sequence[Layer]) -> Entry:
    """The environment as `env.kwargs` and `env.wrappers` make it. All other settings wait for its spaces."""
    bare = {"preset": "", "env.id": env, "env.kind": "vector", "net.encoder": "mlp", "algo.name": "not:known"}
    return look_up(env, layers.build([Layer(env, bare, False), *shaping(chosen)], import_algorithm=False).env)


def shaping(chosen: Sequence[Layer]) -> list[Layer]:
    """The part of the layers that decides which environment is made."""
    return [
        Layer(layer.origin, {key: value for key, value in layer.values.items() if key.startswith(_SHAPING)})
        for layer in chosen
    ]


def new_config(entry: Entry, env: str, chosen: list[Layer]) -> Config:
    return _new_config(_layers(entry, env, chosen))


def released_config(entry: Entry, env: str, chosen: list[Layer], folder_of: Callable[[Config], Path]) -> Config | None:
    """The config that the first release made of this command, if its folder holds that run."""

    def exists(config: Config, given: Sequence[Layer]) -> bool:
        stored = RunFolder(folder_of(config)).stored_config()
        meanings = config, with_first_defaults(config, layers.merged(given).keys())
        return stored is not None and not all(layers.hyperparameter_differences(stored, each) for each in meanings)

    given = _as_released(entry, env, chosen, exists)
    return presets.new_config(given) if given else None


def continued_config(stored: Config, run_dir: Path, entry: Entry, env: str, chosen: list[Layer]) -> Config:
    return presets.continued_config(stored, _layers(entry, env, chosen, stored.env.observation), str(run_dir))


def user_layers(config_files: Sequence[Path], assignments: Mapping[str, Any], flags: Mapping[str, Any]) -> list[Layer]:
    return [*map(read_file, config_files), *_command_line_layers(assignments, flags)]


def _new_config(given: Sequence[Layer]) -> Config:
    config = presets.new_config(given)
    check_playable(config.env)
    return config


def _request(
    config: Config, stored: Config | None, entry: Entry, folder: RunFolder, within: Path, warnings: Sequence[str]
) -> RunRequest:
    provenance = Provenance.of(config)
    stale = [
        f"{name} was edited after it was imported, and its old code runs; reload it"
        for name in provenance.stale_modules
    ]
    initial_model = within / config.init_from if config.init_from else None
    return RunRequest(config, stored, entry, folder, provenance, initial_model, (*warnings, *stale))


def _refuse_other_initial_weights(folder: RunFolder, config: Config, model: Path) -> None:
    if started_from_other_weights(folder, command_of(config, [], model)):
        raise InputError(
            f"{folder.name} started from other weights than {config.init_from} holds now. Leave out --init-from to go "
            "on with it, choose another --run-dir, or pass --overwrite"
        )


def _inherited(config: Config, given: Sequence[Layer], folder: RunFolder) -> list[str]:
    """A warning that names each setting which the command takes from the folder, and would not have in a new one."""
    values, chosen = layers.to_values(config), layers.merged(given).keys() - {"env.observation"}
    try:
        new = layers.to_values(presets.new_config(given))
    except InputError:  # the command makes sense only with what it inherits
        new = {}
    named = [f"{key} = {value!r}" for key, value in values.items() if key not in chosen and value != new.get(key)]
    return [f"these settings come from {folder.name}, not from the command: {', '.join(named)}"] if named else []


def _as_released(
    entry: Entry, env: str, chosen: list[Layer], exists: Callable[[Config, Sequence[Layer]], bool]
) -> list[Layer] | None:
    """The layers of the first release, which had no grids or separate heads, if they differ and its run exists."""
    given = _layers(entry, env, chosen, kept="auto")
    with contextlib.suppress(InputError):
        if given != _layers(entry, env, chosen) and exists(presets.new_config(given), given):
            return given
    return None


def _layers(entry: Entry, env: str, chosen: list[Layer], kept: str | None = None) -> list[Layer]:
    """`kept` is the `env.observation` of a run that exists. There `auto` is a reading, and is not decided anew."""
    values = {"env.observation": kept} | layers.merged(chosen)
    reading = {"env.observation": kept} if kept == values["env.observation"] == "auto" else entry.reading_for(values)
    found = {"env.id": entry.id, "env.actions": "discrete"} | entry.implied
    defaults = [Layer("defaults", heads, False)] if kept is None and (heads := default_heads(entry, values)) else []
    return [*defaults, Layer(env, entry.implied), *chosen, Layer(env, {key: found[key] for key in _IDENTITY} | reading)]


def _command_line_layers(assignments: Mapping[str, Any], flags: Mapping[str, Any]) -> list[Layer]:
    given = [Layer.of("--set", assignments)]
    if fixed := given[0].values.keys() & _IDENTITY:
        raise InputError(f"--set: {min(fixed)} follows from the environment that is named, and cannot be set")
    for name, value in flags.items():
        if value is not None:
            key = f"layout.{name}" if name in Layout._fields else name
            given.append(Layer(f"--{name.replace('_', '-')}", {key: str(value) if isinstance(value, Path) else value}))
    return given
