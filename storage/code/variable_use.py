"""Tells a run's state from its settings: the variables of its files that its own code changes, or has no use for.

Beside the run's code, the files may hold a program that sets the run up: a main block, and functions that the run
never reaches, such as `main` or a setter.
"""

import ast
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Set

FILE_READERS = {"open", "read_text", "read_bytes", "loadtxt"}
_MUTATING_METHODS = {
    *("add", "append", "clear", "discard", "extend", "fill", "insert", "pop", "popitem"),
    *("remove", "reverse", "setdefault", "sort", "update"),
}


class Reach:
    """What a run may execute of its files. `entry_points` are the names that Joyride calls."""

    def __init__(self, sources: Mapping[str, bytes], entry_points: Set[str]) -> None:
        self._bodies = {module: statements(source) for module, source in sources.items()}
        everything = [statement for body in self._bodies.values() for statement in body]
        self._statements, self._read = _reached(everything, entry_points, _may_run)
        # Fewer: `SEED = os.getenv("SEED")` runs on import, but may serve only the main block.
        functions = {node.name for each in everything for node in ast.walk(each) if isinstance(node, ast.FunctionDef)}
        self.needed, self.needed_names = _reached(everything, entry_points, functools.partial(_is_needed, functions))
        # A function may change another file's variable. What an import changes there, the next import changes too.
        self.state = changed_names(
            each for each in self._statements if isinstance(each, ast.FunctionDef | ast.ClassDef)
        )

    def ignored_names(self, module: str) -> set[str]:
        if (body := self._bodies.get(module)) is None:
            return set()
        program = [node for statement in self.program(module) for node in ast.walk(statement)]
        only_of_program = {node.id for node in program if isinstance(node, ast.Name)} - self._read
        return self.state | changed_names(self._statements.intersection(body)) | only_of_program

    def program(self, module: str) -> list[ast.stmt]:
        """The statements of the module that the run does not execute."""
        return [statement for statement in self._bodies[module] if statement not in self._statements]

    def loaded_names(self, module: str) -> set[str]:
        """Those that importing the module fills from a data file, and then leaves alone."""
        run = [each for each in self._bodies[module] if each in self._statements]
        items = [item for each in run for node in ast.walk(each) if isinstance(node, ast.With) for item in node.items]
        opened = [item.optional_vars for item in items if read_names(item) & FILE_READERS]
        readers = FILE_READERS | {each.id for each in opened if isinstance(each, ast.Name)}
        plain = list(_outside_blocks(run))
        loading = [each for each in plain if read_names(each) & readers]
        # What a loop assigns is of one line, and what it adds to is of the whole file.
        stored = [_stored_names(each) for each in loading if not isinstance(each, ast.For)]
        return changed_names(loading).union(*stored) - changed_names(set(plain) - set(loading))

    def may_be_setting(self, variable: str, is_function: bool, attributes: Set[str]) -> bool:
        """Of one that is named as `task:Config.scale`. The run reads `attributes`, and Joyride calls functions."""
        module, _, path = variable.partition(":")
        names = path.split(".")
        if (body := self._bodies.get(module)) is None:
            return True
        in_main_block = set().union(*(_stored_names(each) for each in body if is_main_block(each)))
        on_import = set().union(*(set_names(each) for each in body if not is_main_block(each)))
        is_used = is_function or (names[0] in self._read and attributes >= set(names[1:]))
        return is_used and names[0] not in in_main_block - on_import and names[-1] not in self.state


@functools.cache
def statements(source: bytes) -> list[ast.stmt]:
    try:
        return ast.parse(source).body
    except (SyntaxError, ValueError):  # edited since its import
        return []


def is_main_block(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"


def changed_names(trees: Iterable[ast.AST]) -> set[str]:
    return {name for path in changed_paths(trees) for name in path}


def changed_paths(trees: Iterable[ast.AST]) -> list[list[str]]:
    """The names along the way to each thing that the code changes in place, as ["a", "b"] for `a.b[i] = 1`."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    declared = [[name] for node in nodes if isinstance(node, ast.Global) for name in node.names]
    return declared + list(filter(None, map(_changed_by, nodes)))


def set_names(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    return _stored_names(statement) | changed_names([statement])


def _outside_blocks(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """With the statements of each `with`, `if` and `try` in its place, and without definitions."""
    for statement in body:
        if isinstance(statement, ast.With | ast.If | ast.Try):
            yield from _outside_blocks(each for each in ast.iter_child_nodes(statement) if isinstance(each, ast.stmt))
        elif not isinstance(statement, ast.FunctionDef | ast.ClassDef):
            yield statement


def _stored_names(statement: ast.stmt) -> set[str]:
    names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def read_names(tree: ast.AST) -> set[str]:
    return {_read_by(node) for node in ast.walk(tree)}


def _reached(
    body: Iterable[ast.stmt], entry_points: Set[str], counts: Callable[[ast.stmt, set[str]], bool]
) -> tuple[set[ast.stmt], set[str]]:
    """The statements that a run may execute, and the names that they read."""
    left = {statement for statement in body if not is_main_block(statement)}
    reached: set[ast.stmt] = set()
    read = set(entry_points)
    while found := {each for each in left if counts(each, read)}:
        reached |= found
        left -= found
        read = read.union(*map(read_names, found))
    return reached, read


def _may_run(statement: ast.stmt, read: set[str]) -> bool:
    return not isinstance(statement, ast.FunctionDef) or statement.name in read


def _is_needed(functions: Set[str], statement: ast.stmt, read: set[str]) -> bool:
    """Whether it sets what the run reads, or may do so by registering something or through one of `functions`."""
    if set_names(statement) & read:
        return True
    match statement:
        case ast.Import() | ast.ImportFrom():
            return True
        case ast.Assign([ast.Name()]) | ast.AnnAssign(ast.Name()):
            return False
        case ast.FunctionDef() | ast.ClassDef():
            return any("register" in ast.unparse(decorator) for decorator in statement.decorator_list)
    return any(name in functions or "register" in name for name in read_names(statement))


def _read_by(node: ast.AST) -> str:
    match node:
        case ast.Name(name, ast.Load()) | ast.Attribute(_, name, ast.Load()) | ast.alias(name, str()):
            return name
        case ast.Constant(str(name)):  # as for `getattr`, or an entry point
            return name.rpartition(":")[2]
    return ""


def _changed_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Attribute(ast.Name("self"), _, ast.Store()):  # an instance's own
            return []
        case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
            return _names_in(node)
        case ast.Call(ast.Attribute(owner, method)) if method in _MUTATING_METHODS:
            return _names_in(owner)
        case ast.Call(ast.Name("setattr"), [owner, *_]):
            return [*_names_in(owner), "*"]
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
