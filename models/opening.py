"""Opens a saved model. Code that it names is imported only with the user's consent."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ..config import layers
from ..config.layers import Layer
from ..config.schema import Config
from ..core import user_code
from ..core.errors import InputError, warn
from ..storage.checkpoints import steps_of
from ..storage.model_file import Model
from ..storage.own_code import OwnCode
from ..storage.provenance import Provenance
from ..storage.run_folder import RunFolder
from . import trust

_CONSENT = "pass --allow-import, or in Python allow_import=True, to agree"


def open_model(path: Path, allow_import: bool, to_play: bool, in_other_env: bool = False) -> Model:
    """Loads a model. Without consent, a file may name no code, and a run folder only what `trust` allows.

    Wrappers are needed only `to_play`, and the environment only if it plays in its own. A custom loss never is.
    """
    model = Model.load(path)
    if path.is_file():
        _warn_if_outdated(model, path)
    if code := _named_code(model.config, to_play, in_other_env):
        # A checkpoint's run is two folders up.
        run = next((each for each in map(RunFolder, [path, *path.absolute().parents[:2]]) if each.holds_run), None)
        if run and allow_import:
            user_code.look_in(run.import_folders())
        elif run and path.is_dir():
            _refuse_untrusted(run, code)
        elif not allow_import:
            needs = " and ".join(f"the {what} {name!r}" for what, name in code)
            raise InputError(f"{path} needs {needs}, and importing runs that code; {_CONSENT}")
        provenance = _provenance_of(name for _, name in code)
        if run:
            _check_code(run, provenance, is_file=not path.is_dir())
        elif changed := provenance.changes(Provenance({}, {}, variables=model.variables)):
            warn(f"{path} was trained with other values of {', '.join(changed)}")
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
    if to_play and not in_other_env:
        named.append(("environment", config.env.id))
    if to_play:
        named += [("wrapper", wrapper.name) for wrapper in config.env.wrappers]
    return [(what, name) for what, name in named if ":" in name]


def _refuse_untrusted(run: RunFolder, code: Sequence[tuple[str, str]]) -> None:
    user_code.look_in(trust.import_folders(run))
    for what, name in code:
        if reason := trust.objection(run, what, name):
            raise InputError(f"{run.name} needs the {what} {name!r}, which is not trusted: {reason}; {_CONSENT}")


def _provenance_of(import_paths: Iterable[str]) -> Provenance:
    code = OwnCode()
    for path in import_paths:
        code.add(path)
    return Provenance.of_code(code)


def _check_code(run: RunFolder, provenance: Provenance, is_file: bool) -> None:
    """An edit is the user's choice, so the new code plays. A variable that nobody has set again is no choice."""
    stored = Provenance.stored_in(run.path)
    if not is_file and (unset := provenance.unset_variables(stored)):
        raise InputError(
            f"{run.name} was trained by a program that had set {unset}. Set the same in Python first, or in the "
            "file itself. To play without that, name one of the run's model files"
        )
    if changed := provenance.changes(stored):
        warn(f"the code of {', '.join(changed)} has changed since {run.name} was trained")
