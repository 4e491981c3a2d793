"""Finds the variables that a program has changed, as in `task.REWARD = 5`, since they are part of what a run is.

A variable counts if its file sets it once, to plain data that needs no function call. So neither `time.time()` nor a
counter does.
"""

import ast
import contextlib
import dataclasses
import enum
import functools
import hashlib
import inspect
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

_CONSTRUCTORS = (dict, list, tuple, set, SimpleNamespace, np.array, np.zeros, np.ones, np.full)
_MUTATING_METHODS = {"add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"}


class _Assignment(NamedTuple):
    classes: tuple[str, ...]  # around it, outermost first
    name: str
    value: ast.expr


class _NotPlain(Exception):
    pass


class Variable(NamedTuple):
    name: str  # as in `task:Config.scale`
    text: str
    is_number: bool
    is_changed: bool  # whether it holds something else than its file gives it

    @property
    def record(self) -> str:
        """What a run folder keeps of it."""
        return self.text if self.is_number else _digest(self.name, self.text)


def of_module(name: str, module: ModuleType, source: bytes) -> dict[str, Variable]:
    variables = []
    for assignment in _assignments(source):
        with contextlib.suppress(Exception):  # it is not plain data, or the program has removed what it needs
            scope = vars(functools.reduce(getattr, assignment.classes, module))
            in_file = _as_text(_evaluate(assignment.value, vars(module), scope))
            path = ".".join([*assignment.classes, assignment.name])
            variables.append(_variable(f"{name}:{path}", scope[assignment.name], in_file))
    return {variable.name: variable for variable in variables}


def of_notebook(code: Any, functions: Mapping[FunctionType, str]) -> dict[str, Variable]:
    """No file gives them values, so a class's attributes all count, as do the globals that the functions read."""
    nodes = [node for source in functions.values() for node in _nodes(source)]
    changed_by_code = {name for node in nodes for name in _changed_names(node)}
    read = {node.id for node in nodes if isinstance(node, ast.Name)}
    held = {f"{code.__qualname__}.{name}": value for name, value in vars(code).items() if not name.startswith("_")}
    for function in functions:
        held |= {name: value for name, value in inspect.getclosurevars(function).globals.items() if name in read}
    variables = []
    for path, value in held.items():
        if path.rpartition(".")[2] not in changed_by_code:
            with contextlib.suppress(_NotPlain, RecursionError):
                variables.append(_variable(f"__main__:{path}", value, in_file=None))
    return {variable.name: variable for variable in variables}


def _nodes(function_source: str) -> list[ast.AST]:
    with contextlib.suppress(SyntaxError):  # a lambda's lines may be part of a statement
        return list(ast.walk(ast.parse(textwrap.dedent(function_source))))
    return []


def _variable(name: str, value: Any, in_file: str | None) -> Variable:
    text = _as_text(value)
    return Variable(name, text, isinstance(value, int | float | np.number | None), is_changed=text != in_file)


@functools.cache
def _digest(variable: str, text: str) -> str:
    """A slow hash, since the text may be a password, and run folders get shared."""
    return (
        "a value with the digest "
        + hashlib.scrypt(text.encode(), salt=variable.encode(), n=2**14, r=8, p=1, dklen=6).hex()
    )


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
        case dict():
            return _as_text(list(value.items()))
        case _ if isinstance(value, SimpleNamespace) or dataclasses.is_dataclass(type(value)):
            return _as_text(vars(value))
    raise _NotPlain


def _evaluate(expression: ast.expr, module_scope: dict[str, Any], scope: Mapping[str, Any]) -> Any:
    """What the file gives a variable. It calls only constructors of plain data."""
    for node in ast.walk(expression):
        if isinstance(node, ast.Call):
            called = _evaluate(node.func, module_scope, scope)
            if not (called in _CONSTRUCTORS or dataclasses.is_dataclass(called)):
                raise _NotPlain
    return eval(compile(ast.Expression(expression), "<variable>", "eval"), module_scope, dict(scope))


@functools.cache
def _assignments(source: bytes) -> list[_Assignment]:
    """Those to the variables that nothing else in the file changes, but for a script's main block."""
    try:
        body = [node for node in ast.parse(source).body if not _is_main_block(node)]
    except (SyntaxError, ValueError):  # edited since its import
        return []
    changed_by_code = {name for statement in body for node in ast.walk(statement) for name in _changed_names(node)}
    return [each for each in _single_assignments(body, ()) if each.name not in changed_by_code]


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


def _changed_names(node: ast.AST) -> list[str]:
    match node:
        case ast.Global(names):
            return names
        case ast.Attribute(ast.Name("self"), _, ast.Store()):  # an instance's own
            return []
        case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
            return _names_in(node)
        case ast.Call(ast.Attribute(owner, method)) if method in _MUTATING_METHODS:
            return _names_in(owner)
    return []


def _names_in(target: ast.AST) -> list[str]:
    """Both `a` and `b` of `a.b[i]`."""
    match target:
        case ast.Name(name):
            return [name]
        case ast.Attribute(owner, name):
            return [*_names_in(owner), name]
        case ast.Subscript(owner):
            return _names_in(owner)
    return []


def _is_main_block(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"
