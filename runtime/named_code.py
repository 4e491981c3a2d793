"""Collects the user's code that a run names, and digests it so that only a change of meaning shows."""

import ast
import contextlib
import hashlib
import importlib.util
import inspect
import struct
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import psutil

from ..core import user_code

_MAIN_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")


@dataclass(frozen=True)
class Source:
    text: bytes
    digest: str
    is_stale: bool = False  # the file was edited after it was imported


class NamedCode:
    """The named modules, and those that they import from outside installed packages."""

    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}
        self.packages: set[str] = set()  # installed ones, which have a version instead

    def add(self, path: str) -> None:
        name = path.partition(":")[0]
        if path in user_code.FROM_MAIN:
            self.add_object(name, user_code.FROM_MAIN[path])
        else:
            self._add_module(name, user_code.import_module(name))

    def add_object(self, name: str, code: Any) -> None:
        """`name` is that of its module, as another process would import it."""
        module = sys.modules[code.__module__]
        if user_code.source_file(module) or module.__name__ != "__main__":
            self._add_module(name, module)
        elif (key := f"__main__.{code.__qualname__}") not in self.sources:  # a notebook has no file
            self._add_from_notebook(key, code, vars(module))

    def _add_module(self, name: str, module: ModuleType, is_named: bool = True) -> None:
        if user_code.is_installed(module):
            self.packages |= {name.partition(".")[0]} if is_named else set()
        elif (file := user_code.source_file(module)) and name not in self.sources:
            text = user_code.source_as_imported(module)
            statements, was_edited = _statements(text), _was_edited_since_import(module, file)
            is_stale = _unparsed(statements) != _unparsed(_statements(file.read_bytes()))
            # If the edit came before we first read the file, the text is not the code that runs.
            meaning = _unparsed(statements), _values(_variables(statements), vars(module)), was_edited and not is_stale
            self.sources[name] = Source(text, _digest(meaning), is_stale or was_edited)
            for imported in _imported_names(statements, module.__package__):
                if imported in sys.modules:
                    self._add_module(imported, sys.modules[imported], is_named=False)

    def _add_from_notebook(self, key: str, code: Any, scope: Mapping[str, Any]) -> None:
        members = dict(vars(code)) if isinstance(code, type) else {"": code}
        functions = [function for function in members.values() if inspect.isfunction(function)]
        names = {name for function in functions for name in _names_in(function.__code__)}
        values = _values(names, scope), _values(members, members)
        text = "\n".join(map(_function_source, functions)).encode()
        self.sources[key] = Source(text, _digest((_unparsed(_statements(text)), values)))
        for used in [*getattr(code, "__bases__", ()), *(scope.get(name) for name in sorted(names))]:
            if isinstance(used, ModuleType):
                self._add_module(used.__name__, used, is_named=False)
            elif isinstance(used, type | FunctionType) and used.__module__ == "__main__":
                self.add_object("__main__", used)
            elif isinstance(used, type | FunctionType) and used.__module__ in sys.modules:
                self._add_module(used.__module__, sys.modules[used.__module__], is_named=False)


def _statements(text: bytes) -> list[ast.stmt]:
    """All but a script's main block and its `main()`, which start runs and are no part of one."""
    try:
        body = ast.parse(text).body
    except SyntaxError:  # edited since it was imported
        return [ast.Expr(ast.Constant(text))]
    guards = [node for node in body if isinstance(node, ast.If) and ast.unparse(node.test) in _MAIN_GUARDS]
    calls = [node for guard in guards for node in ast.walk(guard) if isinstance(node, ast.Call)]
    called = {call.func.id for call in calls if isinstance(call.func, ast.Name)}
    rest = [node for node in body if node not in guards]
    only_called = called - _variables(rest) - _variables(arg for call in calls for arg in (*call.args, *call.keywords))
    return [
        node for node in rest if not (isinstance(node, ast.FunctionDef) and node.name in only_called and _trains(node))
    ]


def _trains(function: ast.FunctionDef) -> bool:
    calls = (ast.unparse(node.func) for node in ast.walk(function) if isinstance(node, ast.Call))
    return any(call.removeprefix("joyride.") in ("train", "resume", "sweep") for call in calls)


def _variables(trees: Iterable[ast.AST]) -> set[str]:
    """The names that the code uses, less those that it changes as it runs, such as a counter."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    changed = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    return {node.id for node in nodes if isinstance(node, ast.Name)} - changed


def _values(names: Iterable[str], scope: Mapping[str, Any]) -> dict[str, object]:
    """The numbers and words among a module's variables, which a loop or the command line may have set."""
    found = {name: scope.get(name) for name in sorted(names) if not name.startswith("__")}
    return {
        name: value
        for name, value in found.items()
        if isinstance(value, int | float) or (isinstance(value, str) and "/" not in value)
    }


def _was_edited_since_import(module: ModuleType, file: Path) -> bool:
    """Importing leaves the source's time in the cached bytecode."""
    is_cached = type(module.__loader__) is SourceFileLoader and not sys.dont_write_bytecode
    if is_cached and (edited_at := file.stat().st_mtime) > psutil.Process().create_time():
        with contextlib.suppress(OSError, TypeError, struct.error):
            flags, seconds = struct.unpack_from("<4xII", Path(vars(module).get("__cached__")).read_bytes())  # type: ignore[arg-type]
            return not flags and seconds != int(edited_at)
    return False


def _imported_names(statements: Iterable[ast.stmt], package: str | None) -> Iterator[str]:
    """Only imports at the top level, since the others may or may not have run yet."""
    for node in statements:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield (parent := importlib.util.resolve_name("." * node.level + (node.module or ""), package))
            yield from (f"{parent}.{alias.name}" for alias in node.names)


def _function_source(function: FunctionType) -> str:
    try:
        return textwrap.dedent(inspect.getsource(function))
    except OSError:  # typed at Python's prompt, which keeps only the bytecode
        return f"bytecode = {_bytecode(function.__code__)!r}, {repr(function.__defaults__)!r}\n"


def _bytecode(code: CodeType) -> object:
    constants = [_bytecode(each) if isinstance(each, CodeType) else repr(each) for each in code.co_consts]
    return code.co_code, code.co_names, constants


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names_in(constant) if isinstance(constant, CodeType) else ()


def _unparsed(statements: Iterable[ast.stmt]) -> str:
    """Comments, layout and line endings do not change it."""
    return "\n".join(map(ast.unparse, statements))


def _digest(meaning: object) -> str:
    return hashlib.sha256(repr(meaning).encode()).hexdigest()
