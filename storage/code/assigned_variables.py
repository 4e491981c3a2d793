"""Finds the variables that a program's source assigns to, as in `task.REWARD = 5`, however their file defines them."""

import functools
import inspect
import sys
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

import gymnasium

from ...core import user_code
from . import code_capture, variable_use


def installed_environment_modules() -> dict[str, ModuleType]:
    """Those that are imported, since programs patch them too, as in `AcrobotEnv.LINK_MASS_1 = 2`."""
    kinds: list[type] = gymnasium.Env.__subclasses__()
    for kind in kinds:  # which grows
        kinds += kind.__subclasses__()
    names = {kind.__module__ for kind in kinds if not issubclass(kind, gymnasium.Wrapper)}
    modules = {name: sys.modules[name] for name in sorted(names & sys.modules.keys())}
    return {name: module for name, module in modules.items() if user_code.is_installed(module)}


def by_other_files(modules: Mapping[str, ModuleType]) -> Iterator[str]:
    """The variables of `modules` that the script, the notebook or another file of the user's assigns to."""
    words = {word.encode() for name in modules for word in (name.partition(".")[0], name.rpartition(".")[2])}
    for program in {*user_code.own_modules().values(), sys.modules["__main__"]} - set(modules.values()):
        texts = _texts_of(program)
        if any(word in text for word in words for text in texts):
            yield from named([path for text in texts for path in _changed_paths(text)], program, modules)


def named(paths: Sequence[Sequence[str]], program: ModuleType, modules: Mapping[str, ModuleType]) -> Iterator[str]:
    """The variables that `paths` lead to from the program, with names as `task:Config.scale`."""
    # A function may import a module, or one of its members, for itself.
    by_last_name = {name.rpartition(".")[2]: module for name, module in modules.items()}
    scope = ChainMap[str, Any](vars(program), by_last_name, *map(vars, modules.values()))
    for root, *attributes in paths:
        if root not in scope:
            continue
        held = scope[root]
        name = _as_member(root, held, modules)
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
    holders = (key for key, module in modules.items() if name in vars(module) and vars(module)[name] is value)
    return next((f"{key}:{name}" for key in holders), None)


def _texts_of(program: ModuleType) -> list[bytes]:
    if user_code.is_installed(program):
        return []
    if user_code.source_file(program):
        return [code_capture.source_of(program).text]
    return [cell.encode() for cell in vars(program).get("_ih", [])]  # IPython's history


@functools.cache
def _changed_paths(text: bytes) -> list[list[str]]:
    return variable_use.changed_paths(variable_use.statements(text))
