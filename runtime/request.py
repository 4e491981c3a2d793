"""Resolves the user's arguments into a validated config and a run folder, before anything heavy is started."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypedDict

from ..config import layers, presets
from ..config.files import read_file
from ..config.layers import Layer
from ..config.schema import Config
from ..core import user_code
from ..core.errors import InputError
from ..core.fields import listed
from ..envs.catalog import EnvironmentMaker, look_up
from ..envs.config import EnvConfig, about_evaluation
from ..envs.simulators.base import Simulator
from ..storage.code.code_capture import UserCode
from ..storage.code.own_code import OwnCode
from ..storage.initial_weights import InitialWeights
from ..storage.provenance import Provenance
from ..storage.run_folder import RunFolder
from .default_folder import Choice, DefaultFolder, command_of
from .initial_weights import takes_statistics


@dataclass(frozen=True)
class RunRequest:
    config: Config
    stored: Config | None  # the folder's config, if the run is resumed
    simulator: Simulator
    folder: RunFolder
    provenance: Provenance
    code: UserCode
    initial_weights: InitialWeights | None  # read once, so that a rollback to step 0 gets the same weights
    warnings: tuple[str, ...] = ()
    overwrite: bool = False
    profile: bool = False
    command: Mapping[str, Any] | None = None  # by which a repeated command finds a new run again
    spare_folders: Sequence[RunFolder] = ()  # for when another process takes the default folder first


_IDENTITY = ("env.id", "env.kind", "env.actions")
_SHAPING = ("env.kwargs", "env.wrappers", "env.vectorized")


class Layout(TypedDict, total=False):
    """The flags that set `layout.*` keys. None is as if one were not given."""

    actors: int | None
    env_workers: int | None
    shards: int | None
    learners: int | None
    device: str | None
    actor_device: str | None
    address: str | None
    metrics_port: int | None


def to_train(
    env: str,
    run_dir: Path | None,
    config_files: Sequence[Path],
    assignments: Mapping[str, Any],
    flags: Mapping[str, Any],
    overwrite: bool = False,
    from_python: bool = False,
) -> RunRequest:
    # Before any of the user's code runs, which may change the working folder.
    within = Path.cwd()
    chosen = user_layers(config_files, assignments, flags)
    code = OwnCode()
    folder = None if run_dir is None else RunFolder(run_dir, within)
    if folder:
        user_code.look_in(folder.import_folders())
    stored = folder.stored_config() if folder and not overwrite else None
    inherited = [Layer(str(run_dir), layers.to_values(stored))] if stored and stored.env.id == env else []
    hold_environments(code, env, [*inherited, *chosen])
    simulator = environment_of(env, [*inherited, *chosen])
    initial_weights = _initial_weights(chosen, within)
    given = _layers(simulator, env, chosen, initial_weights)
    if folder and stored:
        config = continued_config(stored, folder.name, simulator, env, chosen)
        refuse_other_initial_weights(folder, config, initial_weights)
        _add_run(code, config, from_python)
        notes = _inherited(config, given, folder)
        return _continuing(config, stored, simulator, folder, code, within, notes, initial_weights)

    config = _new_config(simulator, given)
    _add_run(code, config, from_python)
    provenance = Provenance.of_code(code)
    command = command_of(config, given, initial_weights, is_own_program=from_python and bool(provenance.code))
    choice = Choice(folder) if folder else DefaultFolder(config, command, provenance, within).choose(overwrite)
    folder = choice.folder
    if not overwrite and (stored := folder.stored_config()):
        config = presets.repeated_config(stored, config, given, str(folder.name))
        return _continuing(config, stored, simulator, folder, code, within, [], initial_weights)
    if config.init_from:
        initial_weights = initial_weights or InitialWeights.load(within / config.init_from)  # which says why it cannot
        if overwrite and (within / config.init_from).resolve().is_relative_to(folder.path.resolve()):
            raise InputError(
                f"--overwrite would delete {config.init_from}, which the run starts from; copy it out first"
            )
    warnings = (*choice.warnings, *code.edit_warnings())
    request = RunRequest(config, None, simulator, folder, provenance, code.captured(), initial_weights, warnings)
    return replace(request, overwrite=overwrite, command=command, spare_folders=() if overwrite else choice.spares)


def to_resume(
    run_dir: Path, assignments: Mapping[str, Any], flags: Mapping[str, Any], from_python: bool = False
) -> RunRequest:
    folder = RunFolder(run_dir)
    within = Path.cwd()
    code = OwnCode()
    user_code.look_in(folder.import_folders())
    if (stored := folder.stored_config()) is None:
        raise InputError(f"{run_dir} holds no run to resume")
    config = presets.continued_config(stored, _command_line_layers(assignments, flags), str(run_dir))
    hold_environments(code, stored.env.id, [Layer(str(run_dir), layers.to_values(config))])
    simulator = look_up(stored.env.id, stored.env)
    config = _with_checked_evaluation(config, simulator)
    _add_run(code, config, from_python)
    return _continuing(config, stored, simulator, folder, code, within, [])


def hold_environments(code: OwnCode, env: str, chosen: Sequence[Layer]) -> None:
    for name in (env, str(layers.merged(chosen).get("eval.env.id", env))):
        code.hold_environment(name)


def environment_of(env: str, chosen: Sequence[Layer]) -> Simulator:
    """The environment as `env.kwargs` and `env.wrappers` make it. All other settings wait for its spaces."""
    bare = {"preset": "", "env.id": env, "env.kind": "vector", "net.encoder": "mlp", "algo.name": "not:known"}
    return look_up(env, layers.build([Layer(env, bare, False), *shaping(chosen)], import_algorithm=False).env)


def shaping(chosen: Sequence[Layer]) -> list[Layer]:
    """The part of the layers that decides which environment is made."""
    return [
        Layer(layer.origin, {key: value for key, value in layer.values.items() if key.startswith(_SHAPING)})
        for layer in chosen
    ]


def new_config(
    simulator: Simulator, env: str, chosen: list[Layer], initial_weights: InitialWeights | None = None
) -> Config:
    return _new_config(simulator, _layers(simulator, env, chosen, initial_weights))


def continued_config(stored: Config, run_dir: Path, simulator: Simulator, env: str, chosen: list[Layer]) -> Config:
    given = _layers(simulator, env, chosen, kept=stored.env.observation)
    return _with_checked_evaluation(presets.continued_config(stored, given, str(run_dir)), simulator)


def user_layers(config_files: Sequence[Path], assignments: Mapping[str, Any], flags: Mapping[str, Any]) -> list[Layer]:
    """A run's own config.toml stands for all the settings that the run had, whichever release wrote it."""
    runs = [RunFolder(path.parent) for path in config_files if path.name == "config.toml"]
    unstated = [layer for run in runs if run.holds_run and (layer := run.unstated_settings()).values]
    return [*unstated, *map(read_file, config_files), *_command_line_layers(assignments, flags)]


def _new_config(simulator: Simulator, given: Sequence[Layer]) -> Config:
    config = presets.new_config(given)
    simulator.check_settings(config.env)
    return _with_checked_evaluation(config, simulator)


def _with_checked_evaluation(config: Config, simulator: Simulator) -> Config:
    """`eval.env.id` is read as `ENV` is, with the settings that the name stands for."""
    if name := config.eval.env.get("id"):
        is_given = "vectorized" in config.eval.env or config.env.passes_vectorized_to(name)
        asked = EnvConfig.model_validate(config.eval_env.model_dump(exclude=None if is_given else {"vectorized"}))
        with about_evaluation():
            other = look_up(name, asked)
            other.check_stands_in_for(config.env, name)
        found = ({"env.vectorized": False} if config.env.vectorized else {}) | other.implied
        implied = {f"eval.{key}": value for key, value in found.items() if key not in _IDENTITY}
        values = implied | layers.to_values(config) | {"eval.env.id": other.id}
        config = layers.build([Layer(name, values, from_user=False)])
    if config.eval.env:
        EnvironmentMaker(config.env, simulator).for_evaluation(config.eval.env)
    return config


def refuse_other_initial_weights(
    folder: RunFolder, config: Config, weights: InitialWeights | None, flag: str = "--run-dir"
) -> None:
    if weights and folder.started_from_other_weights(weights.sha256()):
        raise InputError(
            f"{folder.name} started from other weights than {config.init_from} holds now. Put those back, or choose "
            f"another {flag}. `joyride resume` goes on from a checkpoint without them"
        )


def _add_run(code: OwnCode, config: Config, from_python: bool) -> None:
    code.add_run(config)
    if code.imports_by_name or (code.texts and not from_python):  # a program may import more than its run needs
        code.add_new_imports(config.env)


def _continuing(
    config: Config,
    stored: Config,
    simulator: Simulator,
    folder: RunFolder,
    code: OwnCode,
    within: Path,
    warnings: Sequence[str],
    already_read: InitialWeights | None = None,
) -> RunRequest:
    initial_weights = None
    if config.init_from and not (folder.checkpoints().paths() or folder.final_model.exists()):  # it starts again
        initial_weights = already_read or InitialWeights.load(within / config.init_from)
        refuse_other_initial_weights(folder, config, initial_weights)
    if code.imports_by_name and (recorded := Provenance.stored_in(folder.path)):
        for name in recorded.modules_with_variables:  # which it may import only later
            code.add_if_own(name)
    provenance = Provenance.of_code(code)
    warnings = (*warnings, *code.edit_warnings())
    return RunRequest(config, stored, simulator, folder, provenance, code.captured(), initial_weights, warnings)


def _initial_weights(chosen: Sequence[Layer], within: Path) -> InitialWeights | None:
    """None also if it is gone: a run that has a checkpoint does not need it."""
    name = layers.merged(chosen).get("init_from")
    if name and (path := within / str(name)).exists():
        return InitialWeights.load(path)
    return None


def _inherited(config: Config, given: Sequence[Layer], folder: RunFolder) -> list[str]:
    """A warning that names each setting which the command takes from the folder, and would not have in a new one."""
    values = layers.to_values(config)
    chosen = layers.merged(given).keys() - {"env.observation"}
    try:
        new = layers.to_values(presets.new_config(given))
    except InputError:  # the command makes sense only with what it inherits
        new = {}
    named = [f"{key} = {value!r}" for key, value in values.items() if key not in chosen and value != new.get(key)]
    return [f"these settings come from {folder.name}, not from the command: {', '.join(named)}"] if named else []


def _layers(
    simulator: Simulator,
    env: str,
    chosen: list[Layer],
    initial_weights: InitialWeights | None = None,
    kept: str | None = None,
) -> list[Layer]:
    """`kept` is the `env.observation` of a run that exists, which gets no new defaults."""
    values = {"env.observation": kept} | layers.merged(chosen)
    found = {"env.id": simulator.id, "env.actions": "discrete"} | simulator.implied
    fixed = {key: found[key] for key in _IDENTITY} | simulator.reading_for(values)
    defaults = [Layer("defaults", _defaults(simulator, initial_weights, values), False)] if kept is None else []
    return [*defaults, Layer(env, simulator.implied), *chosen, Layer(env, fixed)]


def _defaults(simulator: Simulator, weights: InitialWeights | None, chosen: Mapping[str, Any]) -> dict[str, object]:
    """Like a preset's settings, these are no part of the command. A model's heads and statistics bring their kind."""
    defaults = simulator.defaults()
    if weights and weights.model:
        prefixes = [str(prefix) for prefix in listed(chosen.get("init_only", ()))]
        if takes_statistics(weights, prefixes):
            defaults["net.relative_floor"] = weights.model.config.net.relative_floor
        if "env.action_heads" in defaults and not prefixes:
            defaults["env.action_heads"] = weights.model.config.env.action_heads
    return defaults


def _command_line_layers(assignments: Mapping[str, Any], flags: Mapping[str, Any]) -> list[Layer]:
    given = [Layer.of("--set", assignments)]
    if fixed := given[0].values.keys() & _IDENTITY:
        raise InputError(f"--set: {min(fixed)} follows from the environment that is named, and cannot be set")
    for name, value in flags.items():
        if value is not None:
            key = f"layout.{name}" if name in Layout.__annotations__ else name
            given.append(Layer(f"--{name.replace('_', '-')}", {key: str(value) if isinstance(value, Path) else value}))
    return given
