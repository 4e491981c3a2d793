"""Finds the variables that a program has changed, as in `task.REWARD = 5`, since they are part of what a run is.

A variable counts if its file sets it once, to plain data that comes out the same each time. So `time.time()` does not.
A collection that the file loads or computes, as in `CONFIG = load()`, always counts: nothing tells what it first held.
So does what it reads from a data file, and what `assigned_variables` and `outside_values` find.
"""

import argparse
import ast
import contextlib
import dataclasses
import dis
import enum
import functools
import hashlib
import inspect
import math
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Set
from pathlib import Path, PurePath
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from ...core import user_code
from . import variable_use

_PURE_FUNCTIONS = (
    *(bool, int, float, str, dict, list, tuple, set, frozenset, range, len, min, max, abs, round, sum, sorted),
    *(SimpleNamespace, Path, np.array, np.zeros, np.ones, np.full, np.eye, np.arange, np.linspace),
    *(np.float32, np.float64, *filter(callable, vars(math).values())),
)
_UNKNOWN = object()  # what a file gives a variable, where that cannot be told
_SHORT_NUMBER = re.compile(r"-?\d{1,3}(\.\d{1,3})?")  # too short for a PIN
# How much a run's record lists: 0 is plain data, 1 adds objects that stand for it, and 2 all the rest.
DETAIL = 2
_DIGEST = "a value with the digest "


class _Assignment(NamedTuple):
    classes: tuple[str, ...]  # around it, outermost first
    name: str
    value: ast.expr


class _NotPlain(Exception):
    pass


# "computed" is for a value of which it cannot be told whether the program has changed it.
# "data" is for one from a data file.
# "outside" is for one from outside the program, and "environment" for an environment variable that is set.
_Origin = Literal["file", "program", "computed", "data", "outside", "environment"]


class Variable(NamedTuple):
    name: str  # as in `task:Config.scale`
    text: str
    is_public: bool  # whether its text is sure to be no secret
    origin: _Origin
    entries: tuple["Variable", ...] = ()  # of a table: the changed ones, as in `task:CFG.seed`
    detail: int = 0  # the least that a record needs to list it; see `DETAIL`

    @property
    def is_changed(self) -> bool:
        """Whether it may hold something else than its file gives it."""
        return self.origin != "file"

    @property
    def is_from_outside(self) -> bool:
        return self.origin in ("outside", "environment")

    @property
    def identifier(self) -> str:
        return self.name.replace(":", ".").rpartition(".")[2]

    @property
    def record(self) -> str:
        """What a run folder keeps of it."""
        return self.text if self.is_public else _digest(self.name, self.text)

    def matches(self, record: str | None) -> bool:
        is_digest = record is not None and record.startswith(_DIGEST)
        return record == (_digest(self.name, self.text) if is_digest else self.text)


def is_within(variable: str, whole: str) -> bool:
    return f"{variable}.".startswith(f"{whole}.")


def of_module(name: str, module: ModuleType, source: bytes) -> dict[str, Variable]:
    variables = []
    words = _words(source.decode(errors="replace"))
    is_installed = user_code.is_installed(module)
    for assignment in _assignments(source):
        with contextlib.suppress(Exception):  # it is not plain data, or the program has removed what it needs
            owner = functools.reduce(getattr, assignment.classes, module)
            if isinstance(owner, enum.EnumType):  # its members are not what its body assigns
                continue
            scope = vars(owner)
            value = held = scope[assignment.name]
            try:
                in_file = _evaluate(assignment.value, vars(module), scope)
                value, in_file = _as_data(held, in_file)
                _as_text(in_file)  # which has to be plain data too
            except _NotPlain:
                reads_file = variable_use.read_names(assignment.value) & variable_use.FILE_READERS
                if not (_is_collection(value) or reads_file):
                    continue
                in_file = _UNKNOWN
            path = ".".join([*assignment.classes, assignment.name])
            variable = _variable(f"{name}:{path}", value, in_file, words)
            variables.append(variable._replace(detail=DETAIL if is_installed else int(value is not held)))
    return {variable.name: variable for variable in variables}


def of_notebook(code: Any, functions: Mapping[FunctionType, str], trees: list[ast.stmt]) -> dict[str, Variable]:
    """No file gives them values, so a class's attributes all count, as do the globals that the functions read."""
    changed_by_code = variable_use.changed_names(trees)
    read = {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}
    held = {f"{code.__qualname__}.{name}": value for name, value in vars(code).items() if not name.startswith("_")}
    for function in functions:
        held |= {name: value for name, value in inspect.getclosurevars(function).globals.items() if name in read}
    variables = []
    words = _words(" ".join(functions.values()))
    for path, value in held.items():
        if path.rpartition(".")[2] not in changed_by_code:
            with contextlib.suppress(_NotPlain, RecursionError):
                variables.append(_variable(f"__main__:{path}", value, _UNKNOWN, words))
    return {variable.name: variable for variable in variables}


def by_name(name: str, module: ModuleType, source: bytes, origin: _Origin) -> Variable | None:
    """None unless it holds plain data, a tensor, a function or a class."""
    with contextlib.suppress(AttributeError, _NotPlain, RecursionError):
        value = value_of(name, module)
        if inspect.isroutine(value) or isinstance(value, type):
            origin = "file" if _is_defined_as(name, module, value) else origin
            value = value.__qualname__
        elif isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
            value = cast(Any, value).tolist()
        variable = _variable(name, value, _UNKNOWN, _words(source.decode(errors="replace")))
        return variable._replace(origin=origin, detail=DETAIL)
    return None


def _is_defined_as(name: str, module: ModuleType, code: Any) -> bool:
    """A wrapper may have taken the names of what it wraps."""
    has_its_name = (code.__module__, code.__qualname__) == (module.__name__, name.partition(":")[2])
    return has_its_name and not hasattr(code, "__wrapped__")


def value_of(name: str, module: ModuleType) -> Any:
    """It runs none of the user's code, such as a property."""
    value = functools.reduce(inspect.getattr_static, name.partition(":")[2].split("."), module)
    return value.__func__ if isinstance(value, staticmethod | classmethod) else value


def of_registration(env_id: str, text: str, is_stock: bool) -> Variable:
    return Variable(f"gymnasium:{env_id}", text, False, "file" if is_stock else "program", detail=DETAIL)


def of_environment(name: str, value: str | None) -> Variable:
    is_public = value is None or bool(_SHORT_NUMBER.fullmatch(value))
    origin: _Origin = "outside" if value is None else "environment"
    return Variable(f"environ:{name}", str(value) if is_public else repr(value), is_public, origin)


def from_outside(name: str, module: ModuleType, names: Set[str], read: Set[str]) -> Iterator[Variable]:
    """Of parsed arguments, each option in `read` is a variable, since most are only the program's."""
    classes = [each for each in vars(module).values() if type(each) is type and each.__module__ == module.__name__]
    for prefix, owner in [("", module), *((f"{each.__name__}.", each) for each in classes)]:
        for key in sorted(names & vars(owner).keys()):
            held = {key: (value := vars(owner)[key])}
            if isinstance(value, argparse.Namespace):
                held = {f"{key}.{option}": given for option, given in vars(value).items() if option in read}
            for path, value in held.items():
                with contextlib.suppress(_NotPlain, RecursionError):
                    variable = _variable(f"{name}:{prefix}{path}", value, _UNKNOWN, frozenset(read))
                    yield variable._replace(origin="outside")


def _variable(name: str, value: Any, in_file: Any, words: frozenset[str]) -> Variable:
    text = _as_text(value)
    may_be_secret = type(value) is int and not _SHORT_NUMBER.fullmatch(text) and _is_in_environment(text)
    is_public = isinstance(value, int | float | np.number | None) and not may_be_secret
    if in_file is not _UNKNOWN and text == _as_text(in_file):
        return Variable(name, text, is_public, "file")
    entries = tuple(_changed_entries(name, value, in_file, words))
    return Variable(name, text, is_public, "computed" if in_file is _UNKNOWN else "program", entries)


def _changed_entries(name: str, value: Any, in_file: Any, words: frozenset[str]) -> Iterator[Variable]:
    """A report needs them apart, to tell `CFG.seed` from `CFG.scale`.

    A key may be private too, so those that are not among the code's `words` stay together, as `CFG.*`.
    """
    if (table := _table(value)) is None:
        return
    before = _table(in_file) or {}
    named = [key for key in table if key in words]
    parts = [_variable(f"{name}.{key}", table[key], before.get(key, _UNKNOWN), words) for key in named]
    for part in parts:
        if part.is_changed:
            yield from part.entries or [part]
    rest, rest_before = ([item for item in each.items() if item[0] not in named] for each in (table, before))
    if (others := _variable(f"{name}.*", rest, rest_before, words)).is_changed:
        yield others


def _as_data(value: Any, in_file: Any) -> tuple[Any, Any]:
    """Functions and classes stand for their names, and holders of settings for their plain attributes."""
    if isinstance(value, FunctionType | type) and isinstance(in_file, FunctionType | type):
        return value.__qualname__, in_file.__qualname__
    return _attributes(value), _attributes(in_file)


def _attributes(value: Any) -> Any:
    if not (isinstance(value, argparse.Namespace) or _holds_settings(type(value))):
        return value
    plain = {}
    for name, held in vars(value).items():
        with contextlib.suppress(_NotPlain):
            _as_text(held)
            plain[name] = held
    return plain


def _holds_settings(kind: Any) -> bool:
    """Whether it is a class of the user's whose only code, if any, is a constructor that just sets attributes."""
    if type(kind) is not type or kind.__bases__ != (object,) or dataclasses.is_dataclass(kind):
        return False
    if user_code.is_installed(inspect.getmodule(kind) or inspect):
        return False
    methods = {name for name, member in vars(kind).items() if hasattr(member, "__get__")}
    steps = dis.get_instructions(vars(kind)["__init__"]) if "__init__" in methods else ()
    does_more = any(re.search("CALL|IMPORT|GLOBAL", step.opname) for step in steps)
    return methods <= {"__init__", "__dict__", "__weakref__"} and not does_more


def _table(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, dict):
        return value
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if dataclasses.is_dataclass(type(value)):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value) if _is_given(each)}
    return None


def _words(source: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", source))


def _is_in_environment(number: str) -> bool:
    return any(value.strip().lstrip("0") == number for value in os.environ.values())


@functools.cache
def _digest(variable: str, text: str) -> str:
    """A slow hash, since the text may be a password, and run folders get shared."""
    return _DIGEST + hashlib.scrypt(text.encode(), salt=variable.encode(), n=2**14, r=8, p=1, dklen=6).hex()


def _as_text(value: Any) -> str:
    """The same for equal data in every process."""
    match value:
        case enum.Enum():
            return f"{type(value).__name__}.{value.name}"
        case np.ndarray() if value.ndim and not value.dtype.hasobject:
            return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
        case np.generic():
            return repr(value.item())
        case None | int() | float() | str() | bytes() | PurePath():
            return repr(value)
        case list() | tuple():
            return f"[{', '.join(map(_as_text, value))}]"
        case set() | frozenset():
            return f"{{{', '.join(sorted(map(_as_text, value)))}}}"
        case _ if (table := _table(value)) is not None:
            return _as_text(list(table.items()))
    raise _NotPlain


def _is_collection(value: Any) -> bool:
    """A memory map is left out, since reading all of it could take minutes."""
    return type(value) in (dict, list, tuple, set, np.ndarray, SimpleNamespace) or dataclasses.is_dataclass(type(value))


def _is_given(field: dataclasses.Field[Any]) -> bool:
    """Whether it holds what it was given, and not something computed, such as a time stamp."""
    factory = field.default_factory
    is_literal = isinstance(factory, FunctionType) and not factory.__code__.co_names
    return field.init and (factory is dataclasses.MISSING or is_literal or _is_pure(factory))


def _is_pure(function: Any) -> bool:
    only_holds_data = dataclasses.is_dataclass(function) or _holds_settings(function)
    return function in _PURE_FUNCTIONS or isinstance(function, np.ufunc) or only_holds_data


def _evaluate(expression: ast.expr, module_scope: dict[str, Any], scope: Mapping[str, Any]) -> Any:
    """What the file gives a variable. It calls only pure functions."""
    for node in ast.walk(expression):
        if isinstance(node, ast.Call) and not _is_pure(_evaluate(node.func, module_scope, scope)):
            raise _NotPlain
    return eval(compile(ast.Expression(expression), "<variable>", "eval"), module_scope, dict(scope))


@functools.cache
def _assignments(source: bytes) -> list[_Assignment]:
    body = [each for each in variable_use.statements(source) if not variable_use.is_main_block(each)]
    return list(_single_assignments(body, ()))


def _single_assignments(body: list[ast.stmt], classes: tuple[str, ...]) -> Iterator[_Assignment]:
    statements = [each for each in body if not isinstance(each, ast.FunctionDef | ast.ClassDef)]
    names = [node for each in statements for node in ast.walk(each) if isinstance(node, ast.Name)]
    times_set = Counter(name.id for name in names if isinstance(name.ctx, ast.Store))
    for statement in body:
        match statement:
            case ast.ClassDef():
                yield from _single_assignments(statement.body, (*classes, statement.name))
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                for name, part in _unpacked(target, value):
                    if times_set[name] == 1:
                        yield _Assignment(classes, name, part)


def _unpacked(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    match target, value:
        case ast.Name(name), _:
            yield name, value
        case ast.Tuple(targets), ast.Tuple(values) if len(targets) == len(values):
            for pair in zip(targets, values, strict=True):
                yield from _unpacked(*pair)
