"""Opens a saved model. Code that it names is imported only with the user's consent."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ..config import layers
from ..config.layers import Layer
from ..config.schema import Config
from ..core import user_code
from ..core.errors import InputError, warn
from ..envs.catalog import look_up
from ..envs.config import EnvConfig
from ..storage.checkpoints import steps_of
from ..storage.code.own_code import OwnCode
from ..storage.model_file import Model
from ..storage.provenance import Provenance
from ..storage.run_folder import RunFolder
from . import trust

_CONSENT = "pass --allow-import, or in Python allow_import=True, to agree"


def open_model(path: Path, allow_import: bool, to_play: bool, in_other_env: bool = False) -> Model:
    """Loads a model. Without consent, a file may name no code, and a run folder only what `trust` allows.

    Wrappers are needed only `to_play`, and the environment only if it plays in its own. A loss or bonus never is.
    """
    model = Model.load(path)
    if path.is_file():
        _warn_if_outdated(model, path)
    # A checkpoint's run is two folders up.
    run = next((each for each in map(RunFolder, [path, *path.absolute().parents[:2]]) if each.holds_run), None)
    code = _named_code(model.config, to_play, in_other_env)
    if code and run and allow_import:
        user_code.look_in(run.import_folders())
    elif code and run and path.is_dir():
        _refuse_untrusted(run, code)
    elif code and not allow_import:
        needs = " and ".join(f"the {what} {name!r}" for what, name in code)
        raise InputError(f"{path} needs {needs}, and importing runs that code; {_CONSENT}")
    envs = [model.config.env, model.config.eval_env] if to_play and not in_other_env else []
    _check_code(path, _record_of(model, run), [name for _, name in code], envs)
    return replace(model, config=layers.build([Layer(str(path), layers.to_values(model.config), from_user=False)]))


def _warn_if_outdated(model: Model, file: Path) -> None:
    folder = RunFolder(file.parent)
    if (owner := folder.owner()) and not owner.has_id(model.run_id):
        warn(f"{file} is the model of another run than the one in its folder")
    elif file.name == folder.final_model.name:
        newest = max(map(steps_of, folder.checkpoints().paths()), default=0)
        if newest > model.agent_steps:
            warn(f"{file} is the model of step {model.agent_steps:,}, and its run has since gone on to step {newest:,}")


def _named_code(config: Config, to_play: bool, in_other_env: bool) -> list[tuple[str, str]]:
    """Each import path, after what it is for."""
    named = [("algorithm", config.algo.name), ("encoder", config.net.encoder)]
    for env in (config.env, config.eval_env) if to_play else ():
        named += [] if in_other_env else [("environment", task) for task in env.tasks]
        named += [("wrapper", wrapper.name) for wrapper in env.wrappers]
    return [(what, name) for what, name in dict.fromkeys(named) if ":" in name]


def _refuse_untrusted(run: RunFolder, code: Sequence[tuple[str, str]]) -> None:
    user_code.look_in(trust.import_folders(run))
    for what, name in code:
        if reason := trust.objection(run, what, name):
            raise InputError(f"{run.name} needs the {what} {name!r}, which is not trusted: {reason}; {_CONSENT}")


def _record_of(model: Model, run: RunFolder | None) -> Provenance:
    """A model file has its own record of the variables, since it may have left its folder."""
    stored = (run and Provenance.stored_in(run.path)) or Provenance({}, {})
    return stored if model.variables is None else replace(stored, variables=model.variables)


def _check_code(path: Path, stored: Provenance, import_paths: Iterable[str], envs: Sequence[EnvConfig]) -> None:
    """An edit is the user's choice, so the new code plays. A variable that nobody has set again is no choice."""
    if not (stored.code or stored.variables):
        return
    code = OwnCode()
    for env in envs:
        code.add_environment(env.id)
    for import_path in import_paths:
        code.add(import_path)
    if envs and code.imports_by_name and stored.modules_with_variables:
        for env in envs:
            look_up(env.id, env)  # which imports what the environment needs
        for name in stored.modules_with_variables:
            code.add_if_own(name)
    provenance = Provenance.of_code(code)
    provenance.require_values_of(stored, f"{path} was trained")
    if changed := provenance.changes(stored):
        warn(f"the code of {', '.join(changed)} has changed since {path} was trained")
