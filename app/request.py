"""Resolves the user's arguments into a validated config and a run folder, before anything heavy is started."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..config import presets
from ..config.files import read_file
from ..config.layers import Layer
from ..config.schema import Config
from ..core import user_code
from ..core.errors import InputError
from ..envs.catalog import Entry, look_up
from ..runtime.run_folder import RunFolder

_IDENTITY = ("env.id", "env.kind", "env.actions")


class Layout(NamedTuple):
    """The flags that set `layout.*` keys. None where one is not given."""

    actors: int | None
    shards: int | None
    learners: int | None
    device: str | None
    address: str | None
    metrics_port: int | None

    def flags(self) -> dict[str, Any]:
        return self._asdict()


@dataclass(frozen=True)
class Request:
    config: Config
    stored: Config | None  # the folder's config, if the run is resumed
    entry: Entry
    folder: RunFolder


def to_train(
    env: str, run_dir: Path | None, config_file: Path | None, assignments: Mapping[str, Any], flags: Mapping[str, Any]
) -> Request:
    if run_dir is not None:
        user_code.look_in(RunFolder(run_dir).import_folders())
    entry, arguments = look_up(env), (env, config_file, assignments, flags)
    if run_dir is None:
        new = new_config(entry, *arguments)
        run_dir = Path("runs") / re.sub(r"[^\w.-]+", "-", f"{entry.id}-{new.preset}-seed{new.seed}")
    folder = RunFolder(run_dir)
    stored = folder.stored_config()
    config = continued_config(stored, run_dir, entry, *arguments) if stored else new_config(entry, *arguments)
    return Request(config, stored, entry, folder)


def new_config(
    entry: Entry, env: str, config_file: Path | None, assignments: Mapping[str, Any], flags: Mapping[str, Any]
) -> Config:
    return presets.new_config(_layers(entry, env, config_file, _command_line_layers(assignments, flags)))


def continued_config(
    stored: Config,
    run_dir: Path,
    entry: Entry,
    env: str,
    config_file: Path | None,
    assignments: Mapping[str, Any],
    flags: Mapping[str, Any],
) -> Config:
    return presets.continued_config(
        stored, _layers(entry, env, config_file, _command_line_layers(assignments, flags)), str(run_dir)
    )


def to_resume(run_dir: Path, assignments: Mapping[str, Any], flags: Mapping[str, Any]) -> Request:
    folder = RunFolder(run_dir)
    user_code.look_in(folder.import_folders())
    if (stored := folder.stored_config()) is None:
        raise InputError(f"{run_dir} holds no run to resume")
    config = presets.continued_config(stored, _command_line_layers(assignments, flags), str(run_dir))
    return Request(config, stored, look_up(stored.env.id), folder)


def _layers(entry: Entry, env: str, config_file: Path | None, given: list[Layer]) -> list[Layer]:
    found = {"env.id": entry.id, "env.actions": "discrete"} | entry.implied
    identity = Layer(env, {key: found[key] for key in _IDENTITY})
    return [Layer(env, entry.implied), *([read_file(config_file)] if config_file else []), *given, identity]


def _command_line_layers(assignments: Mapping[str, Any], flags: Mapping[str, Any]) -> list[Layer]:
    given = [Layer.of("--set", assignments)]
    if fixed := given[0].values.keys() & _IDENTITY:
        raise InputError(f"--set: {min(fixed)} follows from the environment that is named, and cannot be set")
    for name, value in flags.items():
        if value is not None:
            key = f"layout.{name}" if name in Layout._fields else name
            given.append(Layer(f"--{name.replace('_', '-')}", {key: str(value) if isinstance(value, Path) else value}))
    return given
