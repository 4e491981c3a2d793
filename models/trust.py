"""Decides what a run folder, which may be someone else's, can have imported and called without the user's consent."""

import functools
import sys
from collections.abc import Sequence
from pathlib import Path

import gymnasium

from ..core import user_code
from ..core.algorithm import Algorithm
from ..storage import known_folders
from ..storage.run_folder import RunFolder
from . import installed_code


def import_folders(run: RunFolder) -> list[str]:
    """Those of the run's hints from which this user has trained. Any other could lead to files that came with it."""
    return [folder for folder in run.import_folders() if known_folders.has(folder) and not _lies_in(Path(folder), run)]


def objection(run: RunFolder, what: str, path: str) -> str | None:
    """Why the run's `what`, such as its encoder, needs consent. None for an installed class of that kind, and for
    what the user's own files outside the folder define."""
    if user_code.is_from_main(path):
        return None
    module_name, _, name = path.partition(":")
    if reason := _objection_to_importing(run, module_name) or _objection_to_installed(what, module_name, name):
        return reason
    if user_code.file_of(module_name) is None and module_name not in sys.modules:
        ignored = set(run.import_folders()) - set(import_folders(run))
        if ignored:
            return f"its file is to be looked for in {min(ignored)}, where you have not trained"
    module = user_code.import_module(module_name)
    if what == "environment" and (name in gymnasium.registry or not hasattr(module, name.partition(".")[0])):
        return None  # an id, which only code on this machine can register
    code = user_code.find(path)
    is_own_partial = isinstance(code, functools.partial) and name in vars(module)
    home = module if is_own_partial else sys.modules.get(getattr(code, "__module__", ""))
    if home and not user_code.is_installed(home):
        return _objection_to_importing(run, home.__name__)
    base = _base_class(what)
    if isinstance(code, type) and issubclass(code, base):
        return None
    return f"it is neither defined in a file of yours nor a subclass of {base.__name__}"


def _objection_to_importing(run: RunFolder, name: str) -> str | None:
    parts = name.split(".")
    if name not in sys.modules and "__main__" in parts:
        return "it is a program"
    user_code.look_in([])
    if any(_lies_in(file, run) for file in _files_of(name)):
        return "its file lies in that folder"
    if parts[0] in sys.stdlib_module_names:
        return "it is part of Python itself"
    if stray := _importable_file(run, [Path(folder).absolute() for folder in sys.path]):
        return f"Python could import {stray} from that folder"
    return None


def _importable_file(run: RunFolder, import_path: Sequence[Path]) -> Path | None:
    """As when the working folder is the run's. Its own copies of code have names that no import can give."""
    for folder in import_path:
        if _lies_in(folder, run):
            for file in folder.rglob("*"):
                if file.suffix in (".so", ".pyd") or (file.suffix in (".py", ".pyc") and file.stem.isidentifier()):
                    return file
    return None


def _objection_to_installed(what: str, module: str, name: str) -> str | None:
    """An import runs the module and its packages, so their sources have to show a class of the right kind first."""
    if not any(user_code.is_installed_file(module, file) for file in _files_of(module)):
        return None
    base = _base_class(what)
    if installed_code.is_subclass(module, name, base):
        return None
    if what == "environment" and installed_code.may_be_an_id(module, name):
        return None
    return f"the source of {module} does not show it to be a subclass of {base.__name__}"


def _files_of(module: str) -> list[Path]:
    """Those that importing it would run."""
    parts = module.split(".")
    files = (user_code.file_of(".".join(parts[:depth])) for depth in range(1, len(parts) + 1))
    return [file for file in files if file]


def _lies_in(path: Path, run: RunFolder) -> bool:
    return any(each.resolve() == run.path.resolve() for each in (path, *path.parents, *path.resolve().parents))


def _base_class(what: str) -> type:
    from torch import nn

    bases = {"algorithm": Algorithm, "encoder": nn.Module, "environment": gymnasium.Env, "wrapper": gymnasium.Wrapper}
    return bases[what]
