"""Finds what the user's files read from environment variables and from the command line."""

import ast
import os
import re
from collections.abc import Collection, Iterable, Iterator

from . import variable_use

IGNORED = "JOYRIDE_IGNORED_VARIABLES"
_NO_PART_OF_A_TASK = re.compile(
    r"""PATH | PWD | PYTHONPATH | HOSTNAME | DISPLAY | MUJOCO_GL
    | (CUDA | OMP | MKL | SDL | RAY | WANDB | XDG | SLURM(?!_ARRAY_TASK_ID))_\w+  # an array's index may choose the task
    | (\w+_)?(HOME | USER | HOST | PORT | RANK | SCRATCH | TMPDIR | CACHE_DIR | LOG_?DIR | LOG_?LEVEL | VERBOSE)
    | (\w+_)?(TOKEN | SECRET | PASSWORD | API_KEY | ACCESS_KEY)""",
    re.VERBOSE | re.IGNORECASE,
)
_ENVIRONMENT = {"environ", "getenv"}
_COMMAND_LINE = {"argv", "parse_args", "parse_known_args"}


def ignored() -> set[str]:
    """The variables that the user has said make no difference, as in `task.PORT` or `environ.TOKEN`."""
    return {name.strip() for name in os.environ.get(IGNORED, "").split(",")}


def may_set_the_task(name: str) -> bool:
    """Of an environment variable or an argument. Others describe the machine or the logs, or hold a secret."""
    return not _NO_PART_OF_A_TASK.fullmatch(name)


def environment_variables(trees: Iterable[ast.AST]) -> set[str]:
    """Those that the code reads by name, as in `os.getenv("LEVEL")`."""
    names = {_variable_read_by(node) for tree in trees for node in ast.walk(tree)}
    return {name for name in names if name and may_set_the_task(name)}


def dependent_names(statements: Iterable[ast.stmt]) -> set[str]:
    """The variables and functions that follow from the command line, or from an environment variable whose name is
    computed, as by a helper function."""
    left = {statement: variable_use.read_names(statement) for statement in _outside_classes(statements)}
    names: set[str] = set()
    found = [each for each in left if _reads_arguments(each) or any(map(_reads_computed_variable, ast.walk(each)))]
    while found:
        for statement in found:
            names |= variable_use.set_names(statement)
            del left[statement]
        found = [statement for statement, read in left.items() if read & names]
    return names


def option_names(statements: Collection[ast.stmt]) -> set[str]:
    """Those that the code may read of parsed arguments: the `level` of `args.level`, but not every `seed`."""
    nodes = [node for statement in statements for node in ast.walk(statement)]
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    read = [node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load)]
    names = {node.attr for node in read if node not in called}
    if any(_is_one_of(node, {"vars", "__dict__", "getattr"}) for node in nodes):
        names = names.union(*map(variable_use.read_names, statements))
    return set(filter(may_set_the_task, names))


def _outside_classes(statements: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in statements:
        yield from _outside_classes(statement.body) if isinstance(statement, ast.ClassDef) else [statement]


def _reads_arguments(statement: ast.stmt) -> bool:
    """`sys.argv[0]` is the program's own name."""
    nodes = list(ast.walk(statement))
    indexed_by_0 = {node.value for node in nodes if isinstance(node, ast.Subscript) and ast.unparse(node.slice) == "0"}
    return any(_is_one_of(node, _COMMAND_LINE) for node in nodes if node not in indexed_by_0)


def _reads_computed_variable(node: ast.AST) -> bool:
    return not isinstance(_environment_key(node), ast.Constant | None)


def _variable_read_by(node: ast.AST) -> str | None:
    key = _environment_key(node)
    return str(key.value) if isinstance(key, ast.Constant) else None


def _environment_key(node: ast.AST) -> ast.expr | None:
    match node:
        case (
            ast.Call(ast.Attribute(source, "get" | "setdefault") | source, [key, *_])
            | ast.Subscript(source, key, ast.Load())
            | ast.Compare(key, [ast.In() | ast.NotIn()], [source])
        ) if _is_one_of(source, _ENVIRONMENT):
            return key
    return None


def _is_one_of(node: ast.AST, names: Collection[str]) -> bool:
    return (isinstance(node, ast.Name) and node.id in names) or (isinstance(node, ast.Attribute) and node.attr in names)
