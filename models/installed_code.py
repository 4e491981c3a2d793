"""Reads from an installed module's source what a name in it stands for, since an import would run the module."""

import ast
import contextlib
import importlib.util
import re
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType

import gymnasium

from ..core import user_code

_CALL_OF_REGISTER = re.compile(rb"(?<![\w.])(gym\w*\.[\w.]*)?register\(")
_LONGEST_NAME = 8  # in attributes
_Name = tuple[str, tuple[str, ...]]  # a module, and the attributes that lead on from it


def is_subclass(module: str, name: str, base: type) -> bool:
    """Follows imports and base classes until it comes to a module that is imported already."""
    names: list[_Name] = [(module, tuple(name.split(".")))]
    for module, attributes in names:  # which grows
        if not attributes:
            continue
        first, rest = attributes[0], attributes[1:]
        held = getattr(sys.modules.get(module), "__dict__", {}).get(first)
        if held is None:
            meanings = [(f"{module}.{first}", ()), *_meanings(module, first)]
        elif isinstance(held, ModuleType):
            meanings = [(held.__name__, ())]
        elif isinstance(held, type) and issubclass(held, base) and not rest:
            return True
        else:
            continue
        # `a = a.b` would lead on for ever.
        found = [(home, path + rest) for home, path in meanings if len(path + rest) <= _LONGEST_NAME]
        names += [each for each in found if each not in names]
    return False


def may_be_an_id(module: str, name: str) -> bool:
    """Whether the name is nothing else in the module, and the module registers ids or holds that id's environment."""
    if any(_binds(node, name.partition(".")[0]) for node in _nodes(module)):
        return False
    if module in sys.modules or _calls_register(module):
        return True
    package = module.rpartition(".")[0]
    if not (package and may_be_an_id(package, name)):
        return False
    user_code.import_module(package)
    return name in gymnasium.registry and str(gymnasium.registry[name].entry_point).startswith(module)


def _calls_register(module: str) -> bool:
    """A package may leave that to any of its files."""
    if (file := user_code.file_of(module)) is None:
        return False
    files = file.parent.rglob("*.py") if file.stem == "__init__" else [file]
    return any(b"gymnasium" in (text := each.read_bytes()) and _CALL_OF_REGISTER.search(text) for each in files)


def _binds(node: ast.AST, name: str) -> bool:
    match node:
        case ast.FunctionDef(bound) | ast.ClassDef(bound) | ast.Name(bound, ast.Store()):
            return bound == name
        case ast.alias(imported, renamed):
            return (renamed or imported) == name
    return False


def _meanings(module: str, name: str) -> Iterator[_Name]:
    """What the module may bind the name to. A class stands for its bases."""
    for node in _nodes(module):
        match node:
            case ast.ClassDef(bound, bases) if bound == name:
                yield from ((module, _attributes(base)) for base in bases)
            case ast.Assign([ast.Name(bound)], value) if bound == name:
                yield module, _attributes(value)
            case ast.Import(aliases):
                bound_modules = {each.asname or each.name.partition(".")[0]: each for each in aliases}
                if alias := bound_modules.get(name):
                    yield (alias.name if alias.asname else name), ()
            case ast.ImportFrom(origin, aliases, level):
                for alias in aliases:
                    if alias.name == "*" or _binds(alias, name):
                        yield _absolute(module, origin or "", level), (name if alias.name == "*" else alias.name,)


def _attributes(expression: ast.expr) -> tuple[str, ...]:
    """`gym.Env[int, int]` gives `gym` and `Env`."""
    return tuple(ast.unparse(expression).partition("[")[0].split("."))


def _absolute(importer: str, name: str, level: int) -> str:
    file = user_code.file_of(importer)
    package = importer if file and file.stem == "__init__" else importer.rpartition(".")[0]
    with contextlib.suppress(ImportError):  # it leads out of the package
        return importlib.util.resolve_name("." * level + name, package)
    return importer


def _nodes(module: str) -> Sequence[ast.AST]:
    with contextlib.suppress(OSError, SyntaxError, ValueError):  # as of a compiled module
        if file := user_code.file_of(module):
            return list(ast.walk(ast.parse(file.read_bytes())))
    return []
