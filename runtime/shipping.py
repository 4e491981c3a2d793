"""Ships the user's code to workers, which may be on machines that do not have it."""

import importlib.abc
import importlib.util
import pickle
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from ..core import user_code

_MAX_FILE_BYTES = 2**20


@dataclass(frozen=True)
class UserCode:
    import_path: list[str]
    sources: dict[str, tuple[str, bytes]]  # module name to file name and content
    from_main: bytes  # pickled separately, since unpickling needs the sources installed

    @staticmethod
    def of_this_process(from_main: bytes) -> "UserCode":
        """Every loaded Python file that is not part of an installed package, and any that was shipped here."""
        import_path = [str(Path(folder).resolve()) for folder in sys.path]
        sources: dict[str, tuple[str, bytes]] = {}
        for name, module in list(sys.modules.items()):
            file = user_code.source_file(module)
            if file and name != "__main__" and not user_code.is_installed(module) and _is_small(file):
                for package in _packages_above(name):  # folders without an __init__.py have no file
                    sources.setdefault(package, (f"{package}/__init__.py", b""))
                sources[name] = str(file), user_code.source_as_imported(module)
        for finder in sys.meta_path:
            if isinstance(finder, _Sources):
                sources |= finder.sources
        return UserCode(import_path, sources, from_main)

    def install(self) -> None:
        """Makes the code importable. Local files take precedence, since they may read data stored beside them."""
        sys.path += [folder for folder in self.import_path if folder not in sys.path]
        sys.meta_path.append(_Sources(self.sources))
        from_main: dict[str, Callable[..., Any]] = pickle.loads(self.from_main)
        user_code.FROM_MAIN.update(from_main)


def _is_small(path: Path) -> bool:
    return path.stat().st_size <= _MAX_FILE_BYTES


def _packages_above(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:depth]) for depth in range(1, len(parts))]


class _Sources(importlib.abc.MetaPathFinder, importlib.abc.SourceLoader):  # type: ignore[misc]
    def __init__(self, sources: dict[str, tuple[str, bytes]]) -> None:
        self.sources = sources

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return importlib.util.spec_from_loader(name, self) if name in self.sources else None

    def get_filename(self, fullname: str) -> str:
        return self.sources[fullname][0]

    def get_data(self, path: str) -> bytes:
        for file, content in self.sources.values():
            if file == path:
                return content
        raise FileNotFoundError(path)
