"""Decides what a run folder, which may be someone else's, can have imported and called without the user's consent."""

import functools
import sys
from collections.abc import Sequence
from pathlib import Path

import gymnasium

from ..core import user_code
from ..core.algorithm import Algorithm
from ..storage.run_folder import RunFolder


def import_folders(run: RunFolder) -> list[str]:
    """Those of the run's hints that name a fixed place outside it. Any other could lead to files that came with it."""
    folders = [Path(folder) for folder in run.import_folders()]
    return [str(folder) for folder in folders if _is_fixed(folder) and not _lies_in(folder, run)]


def objection(run: RunFolder, what: str, path: str) -> str | None:
    """Why the run's `what`, such as its encoder, needs consent. None for an installed class of that kind, and for
    what the user's own files outside the folder define."""
    if path in user_code.FROM_MAIN:
        return None
    module_name, _, name = path.partition(":")
    if reason := _objection_to_importing(run, module_name):
        return reason
    if user_code.file_of(module_name) is None and module_name not in sys.modules:
        ignored = set(run.import_folders()) - set(import_folders(run))
        if ignored:
            return f"its file is to be looked for in {min(ignored)}"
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


def _is_fixed(folder: Path) -> bool:
    """Links such as /proc/self/cwd lead to wherever the user is."""
    is_link_of_process = any(folder.is_relative_to(each) for each in ("/proc", "/dev/fd"))
    return folder.anchor == "/" and ".." not in folder.parts and not is_link_of_process


def _lies_in(path: Path, run: RunFolder) -> bool:
    return any(each.resolve() == run.path.resolve() for each in (path, *path.parents, *path.resolve().parents))


def _base_class(what: str) -> type:
    from torch import nn

    bases = {"algorithm": Algorithm, "encoder": nn.Module, "environment": gymnasium.Env, "wrapper": gymnasium.Wrapper}
    return bases[what]
