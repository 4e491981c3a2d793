"""Tells a run's state from its settings: the variables of its files that its own code changes, or has no use for.

Beside the run's code, the files may hold a program that sets the run up: a main block, and functions that the run
never reaches, such as `main` or a setter.
"""

import ast
import functools
from collections.abc import Iterable, Mapping

_MUTATING_METHODS = {
    *("add", "append", "clear", "discard", "extend", "fill", "insert", "pop", "popitem"),
    *("remove", "reverse", "setdefault", "sort", "update"),
}


def ignored_names(sources: Mapping[str, bytes], entry_points: Iterable[str]) -> dict[str, set[str]]:
    """By module. `entry_points` are the names that Joyride calls."""
    bodies = {module: statements(source) for module, source in sources.items()}
    reached, read = _reached([statement for body in bodies.values() for statement in body], entry_points)
    # A function may change another file's variable. What an import changes there, the next import changes too.
    changed = changed_names(each for each in reached if isinstance(each, ast.FunctionDef | ast.ClassDef))
    ignored = {}
    for module, body in bodies.items():
        program = [node for statement in body if statement not in reached for node in ast.walk(statement)]
        only_of_program = {node.id for node in program if isinstance(node, ast.Name)} - read
        ignored[module] = changed | changed_names(reached.intersection(body)) | only_of_program
    return ignored


@functools.cache
def statements(source: bytes) -> list[ast.stmt]:
    try:
        return ast.parse(source).body
    except (SyntaxError, ValueError):  # edited since its import
        return []


def is_main_block(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"


def changed_names(trees: Iterable[ast.AST]) -> set[str]:
    return {name for tree in trees for node in ast.walk(tree) for name in _changed_by(node)}


def _reached(body: Iterable[ast.stmt], entry_points: Iterable[str]) -> tuple[set[ast.stmt], set[str]]:
    """The statements that a run may execute, and the names that they read."""
    left = {statement for statement in body if not is_main_block(statement)}
    reached: set[ast.stmt] = set()
    read = set(entry_points)
    while found := {each for each in left if _may_run(each, read)}:
        reached |= found
        left -= found
        read |= {_read_by(node) for statement in found for node in ast.walk(statement)}
    return reached, read


def _may_run(statement: ast.stmt, read: set[str]) -> bool:
    return not isinstance(statement, ast.FunctionDef) or statement.name in read


def _read_by(node: ast.AST) -> str:
    match node:
        case ast.Name(name, ast.Load()) | ast.Attribute(_, name, ast.Load()) | ast.alias(name, str()):
            return name
        case ast.Constant(str(name)):  # as for `getattr`, or an entry point
            return name.rpartition(":")[2]
    return ""


def _changed_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Global(names):
            return names
        case ast.Attribute(ast.Name("self"), _, ast.Store()):  # an instance's own
            return []
        case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
            return _names_in(node)
        case ast.Call(ast.Attribute(owner, method)) if method in _MUTATING_METHODS:
            return _names_in(owner)
        case ast.Call(ast.Name("shuffle") | ast.Attribute(_, "shuffle"), [shuffled]):
            return _names_in(shuffled)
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
