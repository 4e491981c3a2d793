"""The user's code as a run captured it, which every process of the run imports in place of the files on disk."""

import abc
import contextlib
import importlib.abc
import importlib.util
import io
import pickle
import random
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from ..core import user_code
from ..core.errors import warn
from ..core.machine import format_bytes

# Copies of a generator would all draw the same numbers, and a copy of a memory map would read its whole file.
_OF_ONE_PROCESS = (random.Random, np.random.Generator, np.random.RandomState, np.random.BitGenerator, np.memmap)
_LARGEST_VALUE_BYTES = 100 * 10**6


class Source(NamedTuple):
    file: str
    text: bytes


class Place(NamedTuple):
    module: str
    owner: str  # a class of the module, or empty for a global variable
    name: str

    def find_owner(self) -> Any:
        module = sys.modules[self.module]
        return getattr(module, self.owner) if self.owner else module


class Value(NamedTuple):
    pickled: bytes
    places: list[Place]  # all hold the same object


@dataclass(frozen=True)
class UserCode:
    """A process runs each source, for its side effects, and then gives its variables the captured values."""

    import_path: Sequence[str] = ()
    sources: Mapping[str, Source] = field(default_factory=dict)
    values: Sequence[Value] = ()
    from_main: bytes = pickle.dumps({})  # pickled separately, since unpickling needs the sources installed

    @staticmethod
    def of_this_process(from_main: bytes) -> "UserCode":
        """The code of the run that this process is part of."""
        finders = [finder for finder in sys.meta_path if isinstance(finder, _Finder)]
        code = finders[0].code if finders else UserCode(absolute_import_path(), imported_sources())
        return replace(code, from_main=from_main)

    def install(self) -> None:
        """In a worker, for good."""
        sys.path += [folder for folder in self.import_path if folder not in sys.path]
        sys.meta_path.insert(0, _Finder(self))
        user_code.FROM_MAIN.update(pickle.loads(self.from_main))

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """In the process that captured it: for its workers, and for the modules that it has yet to import."""
        finder = _Finder(self)
        sys.meta_path.insert(0, finder)
        try:
            yield
        finally:
            sys.meta_path.remove(finder)


def absolute_import_path() -> list[str]:
    return [str(Path(folder).resolve()) for folder in sys.path]


def imported_sources() -> dict[str, Source]:
    return {name: source_of(module) for name, module in user_code.own_modules().items()}


def source_of(module: ModuleType) -> Source:
    if isinstance(module.__loader__, _Loader):
        return module.__loader__.source
    return Source(str(module.__file__), user_code.source_as_imported(module))


def captured_source(name: str) -> Source | None:
    finders = (finder for finder in sys.meta_path if isinstance(finder, _Finder))
    return next((finder.code.sources[name] for finder in finders if name in finder.code.sources), None)


def values_of(modules: Mapping[str, ModuleType]) -> list[Value]:
    """What the modules' variables and their classes' attributes hold now."""
    objects: dict[int, Any] = {}
    places: dict[int, list[Place]] = defaultdict(list)
    for name, module in modules.items():
        for owner, key, value in _variables(module):
            objects[id(value)] = value
            places[id(value)].append(Place(name, owner, key))
    values = []
    for identity, value in objects.items():
        scripts = [place.module for place in places[identity] if modules[place.module].__name__ == "__main__"]
        try:
            if pickled := _pickled(value, script=min(scripts, default=None)):
                values.append(Value(pickled, places[identity]))
        except _TooLarge:
            name = ".".join(filter(None, places[identity][0]))
            warn(f"{name} holds over {format_bytes(_LARGEST_VALUE_BYTES)}, so other processes get what its file makes")
    return values


def _variables(module: ModuleType) -> Iterator[tuple[str, str, Any]]:
    """All but the definitions, which come from the source."""
    owners: dict[str, Any] = {"": module}
    for name, value in vars(module).items():
        if type(value) in (type, abc.ABCMeta) and _is_definition(value, module, name):
            owners[name] = value
    for owner_name, owner in owners.items():
        for name, value in list(vars(owner).items()):
            qualified_name = f"{owner_name}.{name}".removeprefix(".")
            is_descriptor = hasattr(type(value), "__get__") and not isinstance(value, FunctionType)
            if not (name.startswith("__") or is_descriptor or _is_definition(value, module, qualified_name)):
                yield owner_name, name, value


def _is_definition(value: Any, module: ModuleType, qualified_name: str) -> bool:
    if not isinstance(value, type | FunctionType):
        return False
    return value.__module__ == module.__name__ and value.__qualname__ == qualified_name


def _pickled(value: Any, script: str | None = None) -> bytes | None:
    """None for a thing of one process, such as a lock or a socket. Each process gets its own from the source."""
    file = _BoundedFile()
    try:
        _Pickler(file, script).dump(value)
    except _TooLarge:
        raise
    except Exception:
        return None
    return file.getvalue()


class _TooLarge(Exception):
    pass


class _BoundedFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _LARGEST_VALUE_BYTES:
            raise _TooLarge
        return super().write(data)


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
            return _definition, (self._script, name, _pickled(value))
        return super().reducer_override(value)


def _definition(module: str, name: str, copy: bytes) -> Any:
    """The copy serves for what a script defines in its main block."""
    return vars(sys.modules[module]).get(name) or pickle.loads(copy)


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self, code: UserCode) -> None:
        self.code = code
        self._depth = 0  # of the imports under way
        self._waiting: set[str] = set()  # modules that have yet to get their values
        self._objects: dict[int, Any] = {}  # by index in `code.values`

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if source := self.code.sources.get(name):
            return importlib.util.spec_from_file_location(name, source.file, loader=_Loader(name, source, self))
        is_package = any(each.startswith(f"{name}.") for each in self.code.sources)
        if is_package and PathFinder.find_spec(name, path) is None:  # a folder without an __init__.py, on another node
            return ModuleSpec(name, None, is_package=True)
        return None

    @contextlib.contextmanager
    def importing(self, name: str) -> Iterator[None]:
        """Values are set once the outermost import has ended, which is when the user's program could set them."""
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
        self._waiting.add(name)
        if not self._depth:
            modules, self._waiting = self._waiting, set()
            for index, value in enumerate(self.code.values):
                # An object that cannot be rebuilt here is as one that cannot be pickled.
                with contextlib.suppress(Exception):
                    self._set(index, [place for place in value.places if place.module in modules])

    def _set(self, index: int, places: Sequence[Place]) -> None:
        if not places:
            return
        owners = [place.find_owner() for place in places]
        if index not in self._objects:
            pickled = self.code.values[index].pickled
            # An equal object is kept, since a default argument or a closure may hold it too.
            held = (vars(owner).get(place.name) for owner, place in zip(owners, places, strict=True))
            equal = [each for each in held if _pickled(each) == pickled]
            self._objects[index] = equal[0] if equal else pickle.loads(pickled)
        for owner, place in zip(owners, places, strict=True):
            setattr(owner, place.name, self._objects[index])


class _Loader(SourceFileLoader):
    """The module keeps its file's path, so it finds the data beside it."""

    def __init__(self, name: str, source: Source, finder: _Finder) -> None:
        super().__init__(name, source.file)
        self.source, self._finder = source, finder

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.source.text, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        with self._finder.importing(self.name):
            super().exec_module(module)
