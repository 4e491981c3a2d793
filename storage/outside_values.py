"""Finds what the user's files read from environment variables and from the command line."""

import ast
import os
import re
from collections.abc import Collection, Iterable, Iterator

from . import variable_use

IGNORED = "JOYRIDE_IGNORED_VARIABLES"
_OF_THE_MACHINE = re.compile(
    r"HOME|USER|PATH|PWD|PYTHONPATH|TMPDIR|HOSTNAME|DISPLAY|MUJOCO_GL|(CUDA|OMP|MKL|SDL|RAY|WANDB|SLURM_JOB)_\w+"
)
_ENVIRONMENT = {"environ", "getenv"}
_COMMAND_LINE = {"argv", "parse_args", "parse_known_args"}


def ignored() -> set[str]:
    """The variables that the user has said make no difference, as in `task.PORT` or `environ.TOKEN`."""
    return {name.strip() for name in os.environ.get(IGNORED, "").split(",")}


def environment_variables(trees: Iterable[ast.AST]) -> set[str]:
    """Those that the code reads by name, as in `os.getenv("LEVEL")`, less those that only describe the machine."""
    names = {_variable_read_by(node) for tree in trees for node in ast.walk(tree)}
    return {name for name in names if name and not _OF_THE_MACHINE.fullmatch(name)}


def dependent_names(statements: Iterable[ast.stmt]) -> set[str]:
    """The variables and functions that follow from the command line, or from an environment variable whose name is
    computed, as by a helper function."""
    left = {statement: variable_use.read_names(statement) for statement in _outside_classes(statements)}
    names: set[str] = set()
    found = [each for each, read in left.items() if read & _COMMAND_LINE or _reads_computed_variable(each)]
    while found:
        for statement in found:
            names |= _set_by(statement)
            del left[statement]
        found = [statement for statement, read in left.items() if read & names]
    return names


def _outside_classes(statements: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in statements:
        yield from _outside_classes(statement.body) if isinstance(statement, ast.ClassDef) else [statement]


def _set_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef):
        return {statement.name}
    names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
    return {name.id for name in names if isinstance(name.ctx, ast.Store)} | variable_use.changed_names([statement])


def _reads_computed_variable(statement: ast.stmt) -> bool:
    nodes = list(ast.walk(statement))
    return sum(_is_one_of(node, _ENVIRONMENT) for node in nodes) > sum(bool(_variable_read_by(node)) for node in nodes)


def _variable_read_by(node: ast.AST) -> str | None:
    match node:
        case (
            ast.Call(ast.Attribute(source, "get" | "setdefault") | source, [ast.Constant(str(name)), *_])
            | ast.Subscript(source, ast.Constant(str(name)), ast.Load())
            | ast.Compare(ast.Constant(str(name)), [ast.In() | ast.NotIn()], [source])
        ) if _is_one_of(source, _ENVIRONMENT):
            return name
    return None


def _is_one_of(node: ast.AST, names: Collection[str]) -> bool:
    return (isinstance(node, ast.Name) and node.id in names) or (isinstance(node, ast.Attribute) and node.attr in names)
