"""The user's code as a run captured it, which every process of the run imports in place of the files on disk."""

import contextlib
import importlib.abc
import importlib.util
import pickle
import sys
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from ...core import user_code
from . import variables
from .variables import Place, Value


class Source(NamedTuple):
    file: str
    text: bytes


@dataclass(frozen=True)
class UserCode:
    """A process runs each source, for its side effects, and then gives its variables the captured values."""

    import_path: Sequence[str] = ()
    sources: Mapping[str, Source] = field(default_factory=dict)
    values: Sequence[Value] = ()
    assigned: Sequence[str] = ()  # the variables that the program assigns to, since a sweep's runs lack its source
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
        finder = _Finder(self)
        sys.meta_path.insert(0, finder)
        finder.set_values(self.sources.keys() & sys.modules.keys())  # an installed module that the program patched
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


def captured_assignments() -> list[str]:
    return [name for finder in sys.meta_path if isinstance(finder, _Finder) for name in finder.code.assigned]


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
            modules = self._waiting
            self._waiting = set()
            self.set_values(modules)

    def set_values(self, modules: Set[str]) -> None:
        for index, value in enumerate(self.code.values):
            # An object that cannot be rebuilt here is as one that cannot be pickled.
            with contextlib.suppress(Exception):
                self._set(index, [place for place in value.places if place.module in modules])

    def _set(self, index: int, places: Sequence[Place]) -> None:
        held = {}
        for place in places:
            with contextlib.suppress(LookupError, TypeError):  # it is in a container that the file does not make
                held[place] = place.get()
        if held and index not in self._objects:
            pickled = self.code.values[index].pickled
            # An equal object is kept, since a closure may hold it too.
            equal = [each for each in held.values() if variables.pickled(each) == pickled]
            self._objects[index] = equal[0] if equal else pickle.loads(pickled)
        for place in held:
            with contextlib.suppress(TypeError, AttributeError):  # its container is immutable
                place.set(self._objects[index])


class _Loader(SourceFileLoader):
    """The module keeps its file's path, so it finds the data beside it."""

    def __init__(self, name: str, source: Source, finder: _Finder) -> None:
        super().__init__(name, source.file)
        self.source = source
        self._finder = finder

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.source.text, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        with self._finder.importing(self.name):
            super().exec_module(module)
