"""Decides what a run folder, which may be someone else's, can have imported and called without the user's consent."""

import functools
import importlib.util
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import gymnasium

from ..core import user_code
from ..core.algorithm import Algorithm
from ..storage import known_folders
from ..storage.run_folder import RunFolder

_IMPORT_OF_A_BASE = re.compile(rb"^\s*(from|import) ([\w, ]+, *)?(gymnasium|torch|joyride)\b", re.MULTILINE)


def import_folders(run: RunFolder) -> list[str]:
    """Those of the run's hints from which this user has trained. Any other could lead to files that came with it."""
    return [folder for folder in run.import_folders() if known_folders.has(folder) and not _lies_in(Path(folder), run)]


def objection(run: RunFolder, what: str, path: str) -> str | None:
    """Why the run's `what`, such as its encoder, needs consent. None for an installed class of that kind, and for
    what the user's own files outside the folder define."""
    if user_code.is_from_main(path):
        return None
    module_name, _, name = path.partition(":")
    if reason := _objection_to_importing(run, module_name) or _objection_to_looking_into(module_name, name):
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
    files = [user_code.file_of(".".join(parts[:depth])) for depth in range(1, len(parts) + 1)]
    if any(file and _lies_in(file, run) for file in files):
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


def _objection_to_looking_into(module: str, name: str) -> str | None:
    """Only an import tells a class's bases, and it runs the module. So the sources have to suggest such a class."""
    file = user_code.file_of(module)
    if module in sys.modules or file is None or not user_code.is_installed_file(module, file):
        return None
    package = module.partition(".")[0]
    if not any(_IMPORT_OF_A_BASE.search(source.read_bytes()) for source in _sources_of(package)):
        return f"{package} uses none of Gymnasium, torch and Joyride"
    if file.suffix == ".py" and re.search(rf"^def {re.escape(name)}\(".encode(), file.read_bytes(), re.MULTILINE):
        return "it is an installed function"
    return None


def _sources_of(package: str) -> list[Path]:
    spec = importlib.util.find_spec(package)
    assert spec is not None
    if spec.submodule_search_locations is None:
        return [Path(str(spec.origin))]
    return [file for folder in spec.submodule_search_locations for file in Path(folder).rglob("*.py")]


def _lies_in(path: Path, run: RunFolder) -> bool:
    return any(each.resolve() == run.path.resolve() for each in (path, *path.parents, *path.resolve().parents))


def _base_class(what: str) -> type:
    from torch import nn

    bases = {"algorithm": Algorithm, "encoder": nn.Module, "environment": gymnasium.Env, "wrapper": gymnasium.Wrapper}
    return bases[what]
