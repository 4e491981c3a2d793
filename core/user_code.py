"""Finds a user's environment, encoder, loss, bonus, optimiser or algorithm by its import path, `module:name`."""

import contextlib
import functools
import importlib
import importlib.util
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from .errors import InputError, RunError, unknown

# Code that the running script or notebook defined and passed in. Importing that script would run it again.
FROM_MAIN: dict[str, Callable[..., Any]] = {}
_being_imported: list[str] = []
_sources: dict[Path, tuple[object, bytes]] = {}  # with the module's spec, which a reload replaces


def path_of(code: str | Callable[..., Any], what: str) -> str:
    """The import path under which a later `resume` or `eval` can find a function or class."""
    if isinstance(code, str):
        return code
    module = sys.modules.get(getattr(code, "__module__", ""))
    name = getattr(code, "__qualname__", "")
    if module is None or not callable(code) or _member(module, name) is not code:
        raise InputError(
            f"{what} should be a name, or a function or class at the top level of a file, "
            f"where a resume can find it again; {code!r:.80} is not"
        )
    path = f"{module_name(code)}:{name}"
    if module.__name__ == "__main__":
        FROM_MAIN[path] = code
    return path


def module_name(code: Any) -> str:
    """The name under which another process imports the code's module. For a notebook it stays `__main__`."""
    module = sys.modules[code.__module__]
    if module.__name__ != "__main__":
        return module.__name__
    script = module.__spec__.name if module.__spec__ else Path(getattr(module, "__file__", "")).stem
    return script if _is_module_name(script) else "__main__"


def path_and_keywords(code: str | Callable[..., Any], what: str) -> tuple[str, dict[str, Any]]:
    """As `path_of`, but it also takes a `functools.partial`, whose keywords can be stored beside the path."""
    if not isinstance(code, functools.partial):
        return path_of(code, what), {}
    if code.args:
        raise InputError(f"{what} is a partial with the positional argument {code.args[0]!r:.80}; give it by keyword")
    return path_of(code.func, what), dict(code.keywords)


def is_from_main(path: str) -> bool:
    """Whether the running script or notebook defines it. If so, `FROM_MAIN` then holds its latest definition."""
    owner, _, name = path.partition(":")
    main = sys.modules["__main__"]
    code = _member(main, name)
    is_imported_too = sys.modules.get(owner, main) is not main  # then the program may have set that copy up
    is_defined_here = callable(code) and getattr(code, "__module__", None) == "__main__" and not is_installed(main)
    if is_defined_here and module_name(code) == owner and not is_imported_too:
        FROM_MAIN[path] = code
    return path in FROM_MAIN


def find(path: str) -> Callable[..., Any]:
    if is_from_main(path):
        return FROM_MAIN[path]
    owner, _, name = path.partition(":")
    module = import_module(owner)
    if not callable(code := _member(module, name)):
        raise InputError(unknown(f"function or class in {owner}:", name, defined_in(module)))
    return code  # type: ignore[no-any-return]


def defined_in(module: ModuleType) -> list[str]:
    return [name for name, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]


def import_module(name: str) -> ModuleType:
    if not _is_module_name(name):
        raise InputError(f"{name!r} is not a module name; write my_env:make for the function make in my_env.py")
    if name.endswith(".py"):
        raise InputError(f"leave out the .py: write {name[:-3]} before the colon")
    look_in([])
    _being_imported.append(name)
    try:
        with wrap_errors(f"importing {name}"):
            try:
                return importlib.import_module(name)
            except ModuleNotFoundError as error:
                missing = error.name
    finally:
        _being_imported.pop()
    raise InputError(f"cannot import {name}: no module {missing!r} is installed or lies in {Path.cwd()}")


def refuse_during_import() -> None:
    if _being_imported:
        raise InputError(
            f"importing {_being_imported[-1]} starts a run; put that call under `if __name__ == '__main__':`"
        )


def look_in(folders: Iterable[str]) -> None:
    """Appends the working folder, which a console script leaves out, and then `folders` to the import path."""
    sys.path += [folder for folder in dict.fromkeys([str(Path.cwd()), *folders]) if folder not in sys.path]


def folders_of(paths: Iterable[str]) -> list[str]:
    """The folders from which these import paths were imported."""
    folders = set()
    for path in paths:
        name = path.partition(":")[0]
        if file := getattr(sys.modules.get("__main__" if path in FROM_MAIN else name), "__file__", None):
            parents = Path(file).absolute().parents
            folders.add(str(parents[name.count(".") + (Path(file).stem == "__init__")]))
    return sorted(folders)


def source_file(module: ModuleType) -> Path | None:
    file = getattr(module, "__dict__", {}).get("__file__")
    return Path(file) if isinstance(file, str) and file.endswith(".py") and Path(file).is_file() else None


def source_as_imported(module: ModuleType) -> bytes:
    """The module's file as it was first seen, since later edits take effect only when the module is reloaded."""
    file = Path(vars(module)["__file__"])
    spec = vars(module).get("__spec__")
    if file not in _sources or _sources[file][0] is not spec:
        _sources[file] = spec, file.read_bytes()
    return _sources[file][1]


def file_of(name: str) -> Path | None:
    """The file that importing a module would run. Nothing is imported, not even the packages above it."""
    folders: list[str] | None = None
    file = None
    parts = name.split(".")
    for depth, part in enumerate(parts, 1):
        if module := sys.modules.get(".".join(parts[:depth])):
            file = vars(module).get("__file__")
            inside = vars(module).get("__path__")
        elif spec := (importlib.util.find_spec(part) if folders is None else PathFinder.find_spec(part, folders)):
            file = spec.origin if spec.has_location else None
            inside = spec.submodule_search_locations
        else:
            return None
        folders = list(inside or [])
    return Path(file).absolute() if file else None


def own_modules() -> dict[str, ModuleType]:
    """The imported modules that are Python files of the user's, less the running script."""
    return {
        name: module
        for name, module in list(sys.modules.items())
        if not is_installed(module) and source_file(module) and module is not sys.modules.get("__main__")
    }


def is_installed(module: ModuleType) -> bool:
    """Whether the module is part of Python, of Joyride or of an installed package."""
    attributes = getattr(module, "__dict__", {})
    name = str(attributes.get("__name__"))
    file = attributes.get("__file__")
    if isinstance(file, str):
        return is_installed_file(name, file)
    return name != "__main__"  # one without a file holds no code of the user's, unless it is a notebook


def is_installed_name(name: str) -> bool:
    """Whether it names an installed module. Nothing is imported."""
    file = file_of(name) if _is_module_name(name) else None
    return file is not None and is_installed_file(name, file)


@functools.cache
def is_installed_file(module: str, file: str | Path) -> bool:
    path = Path(file)
    if module.partition(".")[0] == "joyride" or {"site-packages", "dist-packages"} & set(path.parts):
        return True
    if any(path.is_relative_to(sysconfig.get_path(kind)) for kind in ("stdlib", "purelib")):
        return True
    return any(each.name in _installed_in(each.parent) for each in (path, *path.parents))


@functools.cache
def _installed_in(folder: Path) -> set[str]:
    """The files and folders that pip has put directly into a folder, as with `pip install --target`."""
    records = (record.read_text("utf-8").splitlines() for record in folder.glob("*.dist-info/RECORD"))
    return {re.split("[/,]", line)[0] for record in records for line in record}


@contextlib.contextmanager
def wrap_errors(who: str, failure: type[RunError] = RunError) -> Iterator[None]:
    """Re-raises an error in user code as `failure`, with the traceback in its message."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:  # or a sys.exit() would end the run with status 0
        lines = traceback.format_exception(error.with_traceback(error.__traceback__ and error.__traceback__.tb_next))
        raise failure(f"{who} failed:\n{''.join(lines).rstrip()}") from error


def _is_module_name(name: str) -> bool:
    return all(part.isidentifier() for part in name.split("."))


def _member(module: ModuleType, name: str) -> Any:
    return functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)  # type: ignore[arg-type, return-value]
