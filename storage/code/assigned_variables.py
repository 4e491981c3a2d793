"""Finds the variables that a program's source assigns to, as in `task.REWARD = 5`, however their file defines them."""

import ast
import functools
import importlib
import inspect
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

import gymnasium

from ...core import user_code
from . import changed_variables, code_capture, variable_use


def patches_of_environments() -> dict[str, list[str]]:
    """What the program has changed of installed ones, as in `AcrobotEnv.LINK_MASS_1 = 2`, by module."""
    modules = _installed_environment_modules()
    patches: dict[str, list[str]] = {}
    for variable in sorted(set(by_other_files(modules))):
        name = variable.partition(":")[0]
        if not variable.endswith(".metadata") and _has_changed(variable, name, modules[name]):  # that is for rendering
            patches.setdefault(name, []).append(variable)
    return patches


def may_use(task: str, module: str) -> bool:
    """Of an id whose class is installed, only the modules of that class and its bases. A function may make any."""
    spec = gymnasium.registry.get(task.rpartition(":")[2])
    if spec is None or not isinstance(spec.entry_point, str):
        return True
    owner, _, member = spec.entry_point.partition(":")
    if not user_code.is_installed_name(owner):
        return True
    creator = getattr(sys.modules.get(owner), member, object)  # once it is imported, the question is asked again
    return not isinstance(creator, type) or any(base.__module__ == module for base in creator.__mro__)


def _has_changed(variable: str, name: str, module: ModuleType) -> bool:
    """`setattr` gives a name that ends in *."""
    source = code_capture.source_of(module).text
    known = changed_variables.of_module(name, module, source).values()
    if variable.endswith("*"):
        return any(each.origin == "program" and each.name.startswith(variable[:-1]) for each in known)
    whole = next((each for each in known if changed_variables.is_within(variable, each.name)), None)
    found = whole or changed_variables.by_name(variable, module, source, "program")
    return found is None or found.is_changed


def _installed_environment_modules() -> dict[str, ModuleType]:
    for variable in code_capture.captured_assignments():
        if user_code.is_installed_name(name := variable.partition(":")[0]):
            importlib.import_module(name)
    kinds: list[type] = gymnasium.Env.__subclasses__()
    for kind in kinds:  # which grows
        kinds += kind.__subclasses__()
    names = {kind.__module__ for kind in kinds if not issubclass(kind, gymnasium.Wrapper)}
    modules = {name: sys.modules[name] for name in sorted(names & sys.modules.keys())}
    return {name: module for name, module in modules.items() if user_code.is_installed(module)}


def by_other_files(modules: Mapping[str, ModuleType]) -> Iterator[str]:
    """The variables of `modules` that the script, the notebook or another file of the user's assigns to."""
    yield from (name for name in code_capture.captured_assignments() if name.partition(":")[0] in modules)
    words = {word.encode() for name in modules for word in (name.partition(".")[0], name.rpartition(".")[2])}
    for program in {*user_code.own_modules().values(), sys.modules["__main__"]} - set(modules.values()):
        texts = _texts_of(program)
        if any(word in text for word in words for text in texts):
            for text in texts:
                yield from named(variable_use.statements(text), program, modules)


def named(code: Sequence[ast.stmt], program: ModuleType, modules: Mapping[str, ModuleType]) -> Iterator[str]:
    """The variables that some of the program's code assigns to, with names as `task:Config.scale`."""
    paths, imports = _paths_and_imports(tuple(code))
    scope = {name: _imported(path) for name, path in imports.items()} | vars(program)
    for root, *attributes in paths:
        held = scope.get(root)
        name = _as_member(imports.get(root, root).rpartition(".")[2], held, modules)
        for attribute in attributes:
            if isinstance(held, Collection) and not isinstance(held, type):  # a path leaves out its subscripts
                break
            prefix = _prefix_of(held, name, modules)
            name = prefix and prefix + attribute
            held = inspect.getattr_static(held, attribute, None)
        if name:
            yield name


def _prefix_of(owner: Any, name: str | None, modules: Mapping[str, ModuleType]) -> str | None:
    """How the names of its attributes begin. None if it is no part of the modules."""
    if not isinstance(owner, ModuleType | type):
        return name and f"{name}."
    home = inspect.getmodule(owner)
    within = f"{owner.__qualname__}." if isinstance(owner, type) else ""
    return next((f"{key}:{within}" for key, module in modules.items() if module is home), None)


def _as_member(name: str, value: Any, modules: Mapping[str, ModuleType]) -> str | None:
    holders = (key for key, module in modules.items() if value is not None and vars(module).get(name) is value)
    return next((f"{key}:{name}" for key in holders), None)


def _texts_of(program: ModuleType) -> list[bytes]:
    if user_code.is_installed(program):
        return []
    if user_code.source_file(program):
        return [code_capture.source_of(program).text]
    return [cell.encode() for cell in vars(program).get("_ih", [])]  # IPython's history


@functools.cache
def _paths_and_imports(code: tuple[ast.stmt, ...]) -> tuple[list[list[str]], dict[str, str]]:
    """The imports are needed for those inside a function, whose names are no globals."""
    imports: dict[str, str] = {}
    for node in (node for statement in code for node in ast.walk(statement)):
        match node:
            case ast.Import(aliases):
                imports |= {each.asname: each.name for each in aliases if each.asname}
                packages = [each.name.partition(".")[0] for each in aliases if not each.asname]
                imports |= {package: package for package in packages}
            case ast.ImportFrom(str(module), aliases, 0):
                imports |= {each.asname or each.name: f"{module}.{each.name}" for each in aliases}
    return variable_use.changed_paths(code), imports


def _imported(path: str) -> Any:
    """None unless it has been imported."""
    module, _, member = path.rpartition(".")
    return sys.modules.get(path) or getattr(sys.modules.get(module), "__dict__", {}).get(member)
