"""What a run was trained with beside its settings: the user's code, and the versions of Joyride and its libraries."""

import ast
import contextlib
import hashlib
import importlib.metadata
import importlib.util
import inspect
import json
import platform
import sys
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

from ..core import user_code
from ..core.files import write_atomically

_LIBRARIES = ("joyride", "torch", "numpy", "gymnasium", "ale-py", "opencv-python-headless", "numba", "ray")
_MAIN_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")
_FILE = "provenance.json"


@dataclass(frozen=True)
class Provenance:
    code: dict[str, str]  # each module's digest
    versions: dict[str, str]
    sources: dict[str, bytes]  # empty once stored

    @property
    def stale_modules(self) -> list[str]:
        """The modules whose files have changed since this process imported them."""
        files = {name: user_code.source_file(module) for name in self.code if (module := sys.modules.get(name))}
        return [name for name, file in files.items() if file and _digest(file.read_bytes()) != self.code[name]]

    @staticmethod
    def of(import_paths: Iterable[str]) -> "Provenance":
        """Covers the named modules, and the modules that they import from outside installed packages."""
        sources: dict[str, bytes] = {}
        packages: set[str] = set()
        for path in import_paths:
            name = path.partition(":")[0]
            module = sys.modules["__main__"] if path in user_code.FROM_MAIN else user_code.import_module(name)
            if user_code.is_installed(module):
                packages.add(name.partition(".")[0])
            elif user_code.source_file(module):
                _collect(name, module, sources)
            elif path in user_code.FROM_MAIN:  # a notebook has no file
                sources[path.replace(":", ".")] = _source_of(user_code.FROM_MAIN[path]).encode()
        owners = importlib.metadata.packages_distributions() if packages else {}
        versions = {"python": platform.python_version()}
        for name in [*_LIBRARIES, *(owner for package in sorted(packages) for owner in owners.get(package, []))]:
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                versions[name] = importlib.metadata.version(name)
        return Provenance({name: _digest(source) for name, source in sorted(sources.items())}, versions, sources)

    @staticmethod
    def stored_in(folder: Path) -> "Provenance | None":
        """The latest. None in a folder that has no readable record, as those of the first release have not."""
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            latest = json.loads((folder / _FILE).read_bytes())[-1]
            return Provenance(dict(latest["code"]), dict(latest["versions"]), {})
        return None

    def store(self, folder: Path, agent_steps: int) -> None:
        """Adds a record from that step on, unless the latest one still holds."""
        latest = Provenance.stored_in(folder)
        if latest and (latest.code, latest.versions) == (self.code, self.versions):
            return
        for name, source in self.sources.items():
            (folder / "code").mkdir(exist_ok=True)
            write_atomically(folder / "code" / f"{name}.{self.code[name][:8]}.py", source)
        records = json.loads((folder / _FILE).read_bytes()) if latest else []
        records.append({"agent_steps": agent_steps, "code": self.code, "versions": self.versions})
        write_atomically(folder / _FILE, json.dumps(records, indent=2).encode())

    def changed_modules(self, stored: "Provenance | None") -> list[str]:
        before = stored.code if stored else self.code
        return sorted(name for name in before.keys() | self.code.keys() if before.get(name) != self.code.get(name))

    def changed_versions(self, stored: "Provenance | None") -> list[str]:
        before = stored.versions if stored else {}
        return [
            f"{name} {before[name]} to {now}" for name, now in self.versions.items() if before.get(name, now) != now
        ]


def _collect(name: str, module: ModuleType, sources: dict[str, bytes]) -> None:
    file = user_code.source_file(module)
    if file is None or name in sources or user_code.is_installed(module):
        return
    sources[name] = user_code.source_as_imported(module)
    for imported in _imported_names(sources[name], module.__package__):
        if imported in sys.modules:
            _collect(imported, sys.modules[imported], sources)


def _imported_names(source: bytes, package: str | None) -> Iterator[str]:
    """Only imports at the top level, since the others may or may not have run yet."""
    for node in _statements(source):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield (parent := importlib.util.resolve_name("." * node.level + (node.module or ""), package))
            yield from (f"{parent}.{alias.name}" for alias in node.names)


def _statements(source: bytes) -> list[ast.stmt]:
    """All but a script's main block, which starts runs and is no part of one."""
    try:
        body = ast.parse(source).body
    except SyntaxError:  # edited since it was imported
        return [ast.Expr(ast.Constant(source))]
    return [node for node in body if not (isinstance(node, ast.If) and ast.unparse(node.test) in _MAIN_GUARDS)]


def _digest(source: bytes) -> str:
    """Comments, layout and line endings do not change it."""
    return hashlib.sha256("\n".join(map(ast.unparse, _statements(source))).encode()).hexdigest()


def _source_of(code: object) -> str:
    functions = filter(inspect.isfunction, vars(code).values() if isinstance(code, type) else [code])
    return "\n".join(map(_function_source, functions))


def _function_source(function: FunctionType) -> str:
    try:
        return textwrap.dedent(inspect.getsource(function))
    except OSError:  # typed at Python's prompt, which keeps only the bytecode
        return f"{function.__name__} = {_bytecode(function.__code__)!r}, {function.__defaults__!r}\n"


def _bytecode(code: CodeType) -> object:
    constants = [_bytecode(each) if isinstance(each, CodeType) else repr(each) for each in code.co_consts]
    return code.co_code, code.co_names, constants
