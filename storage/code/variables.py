"""Finds the variables of the user's modules and pickles their values, so that another process can set the same."""

import abc
import argparse
import inspect
import io
import pickle
import random
import sys
from collections.abc import Iterator, Mapping
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, Literal, NamedTuple

import cloudpickle
import numpy as np

from ...core import user_code

# Copies of a generator would all draw the same numbers, and a copy of a memory map would read its whole file.
_OF_ONE_PROCESS = (random.Random, np.random.Generator, np.random.RandomState, np.random.BitGenerator, np.memmap)


class Step(NamedTuple):
    """From an object to one that it holds."""

    kind: Literal["attribute", "item", "default", "keyword default"]
    key: Any

    def get(self, holder: Any) -> Any:
        match self.kind:
            case "attribute":
                return vars(holder).get(self.key)
            case "item":
                return holder.get(self.key) if isinstance(holder, dict) else holder[self.key]
            case "default":
                return inspect.unwrap(holder).__defaults__[self.key]
            case "keyword default":
                return inspect.unwrap(holder).__kwdefaults__[self.key]

    def set(self, holder: Any, value: Any) -> None:
        match self.kind:
            case "attribute":
                setattr(holder, self.key, value)
            case "item":
                holder[self.key] = value
            case "default":
                function = inspect.unwrap(holder)
                defaults = list(function.__defaults__)
                defaults[self.key] = value
                function.__defaults__ = tuple(defaults)
            case "keyword default":
                inspect.unwrap(holder).__kwdefaults__[self.key] = value


class Place(NamedTuple):
    module: str
    steps: tuple[Step, ...] = ()

    def then(self, step: Step) -> "Place":
        return Place(self.module, (*self.steps, step))

    def get(self) -> Any:
        value = sys.modules[self.module]
        for step in self.steps:
            value = step.get(value)
        return value

    def set(self, value: Any) -> None:
        holder = Place(self.module, self.steps[:-1]).get()
        self.steps[-1].set(holder, value)


class Value(NamedTuple):
    pickled: bytes
    places: list[Place]  # all hold the same object


def values_of(modules: Mapping[str, ModuleType]) -> list[Value]:
    """What the modules' variables, their classes' attributes and their functions' defaults hold now.

    Of a container that cannot be pickled whole, such as a dict with a lock in it, they are the parts that can.
    """
    script = next((name for name, module in modules.items() if module.__name__ == "__main__"), None)
    found: list[tuple[Place, Any]] = []
    for name in sorted(modules, key=lambda name: name != script):  # what the script holds is pickled for it
        found += _variables(modules[name], Place(name), modules[name].__name__)
    values: dict[int, Value | None] = {}  # by the object's id
    for place, held in found:  # which grows
        if id(held) not in values:
            data = pickled(held, script if place.module == script else None)
            values[id(held)] = Value(data, []) if data else None
            if data is None:
                found += [(place.then(step), part) for step, part in _contents(held)]
        if value := values[id(held)]:
            value.places.append(place)
    return [value for value in values.values() if value]


def _variables(owner: Any, place: Place, module: str) -> Iterator[tuple[Place, Any]]:
    """Of a module or a class. Its definitions come from the source, so only what they hold counts."""
    for name, value in list(vars(owner).items()):
        inner = place.then(Step("attribute", name))
        code = value.__func__ if isinstance(value, staticmethod | classmethod) else value
        is_descriptor = hasattr(type(value), "__get__") and not isinstance(value, FunctionType)
        if not _is_defined_at(inner, module, code):
            is_patch = isinstance(value, FunctionType) and not user_code.is_installed(inspect.getmodule(value) or abc)
            if is_patch or not (name.startswith("__") or is_descriptor):
                yield inner, value
        elif type(code) in (type, abc.ABCMeta):
            yield from _variables(code, inner, module)
        elif isinstance(code, FunctionType):
            yield from _defaults(inspect.unwrap(code), inner)


def _is_defined_at(place: Place, module: str, code: Any) -> bool:
    if not isinstance(code, type | FunctionType):
        return False
    return code.__module__ == module and code.__qualname__ == ".".join(step.key for step in place.steps)


def _defaults(function: Any, place: Place) -> Iterator[tuple[Place, Any]]:
    for index, value in enumerate(getattr(function, "__defaults__", None) or ()):
        yield place.then(Step("default", index)), value
    for name, value in (getattr(function, "__kwdefaults__", None) or {}).items():
        yield place.then(Step("keyword default", name)), value


def _contents(container: Any) -> list[tuple[Step, Any]]:
    """Nothing of an installed class's object, such as a logger, whose parts may fit only each other."""
    if isinstance(container, dict):
        return [(Step("item", key), value) for key, value in container.items() if type(key) in (str, int)]
    if isinstance(container, list | tuple):
        return [(Step("item", index), value) for index, value in enumerate(container)]
    home = sys.modules.get(type(container).__module__)
    if isinstance(container, SimpleNamespace | argparse.Namespace) or (home and not user_code.is_installed(home)):
        return [(Step("attribute", name), value) for name, value in getattr(container, "__dict__", {}).items()]
    return []


def pickled(value: Any, script: str | None = None) -> bytes | None:
    """None for a thing of one process, such as a lock or a socket. Each process gets its own from the source."""
    file = io.BytesIO()
    try:
        _Pickler(file, script).dump(value)
    except MemoryError:
        raise
    except Exception:
        return None
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """For a process that imports the running script as `script`, and so has its functions and classes already.

    With copies, a member of the script's enum would equal none of that process's members.
    """

    def __init__(self, file: io.BytesIO, script: str | None) -> None:
        super().__init__(file)
        self._script = script

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, (*_OF_ONE_PROCESS, getattr(sys.modules.get("torch"), "Generator", ()))):
            raise pickle.PicklingError
        is_of_script = isinstance(value, type | FunctionType) and value.__module__ == "__main__"
        name = value.__qualname__ if is_of_script else ""
        if self._script and name and vars(sys.modules["__main__"]).get(name) is value:
            return _definition, (self._script, name, pickled(value))
        return super().reducer_override(value)


def _definition(module: str, name: str, copy: bytes) -> Any:
    """The copy serves for what a script defines in its main block."""
    return vars(sys.modules[module]).get(name) or pickle.loads(copy)
