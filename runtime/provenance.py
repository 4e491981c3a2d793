"""What a run was trained with beside its settings: the user's code, and the versions of Joyride and its libraries."""

import contextlib
import importlib.metadata
import json
import platform
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import gymnasium

from ..config.schema import Config
from ..core import user_code
from ..core.files import write_atomically
from .named_code import NamedCode, Source

_LIBRARIES = ("joyride", "torch", "numpy", "gymnasium", "ale-py", "opencv-python-headless", "numba", "ray")
_FILE = "provenance.json"


@dataclass(frozen=True)
class Provenance:
    code: dict[str, str]  # each module's digest
    versions: dict[str, str]
    sources: dict[str, Source] = field(default_factory=dict)  # empty once stored

    @property
    def stale_modules(self) -> list[str]:
        return [name for name, source in self.sources.items() if source.is_stale]

    @staticmethod
    def of(config: Config, import_paths: Iterable[str] | None = None) -> "Provenance":
        """Of all the code that the config names, or of its environment and `import_paths`."""
        code = NamedCode()
        for path in config.import_paths if import_paths is None else import_paths:
            code.add(path)
        spec = gymnasium.registry.get(config.env.id.rpartition(":")[2])
        if isinstance(creator := spec and spec.entry_point, str):
            code.add(creator)
        elif hasattr(creator, "__qualname__"):
            code.add_object(user_code.module_name(creator), creator)
        packages = code.packages - {"joyride", "gymnasium"}
        owners = importlib.metadata.packages_distributions() if packages else {}
        versions = {"python": platform.python_version()}
        for name in [*_LIBRARIES, *(owner for package in sorted(packages) for owner in owners.get(package, []))]:
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                versions[name] = importlib.metadata.version(name)
        return Provenance({name: code.sources[name].digest for name in sorted(code.sources)}, versions, code.sources)

    @staticmethod
    def stored_in(folder: Path) -> "Provenance | None":
        """The latest. None in a folder that has no readable record, as those of the first release have not."""
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            latest = json.loads((folder / _FILE).read_bytes())[-1]
            return Provenance(dict(latest["code"]), dict(latest["versions"]))
        return None

    def store(self, folder: Path, agent_steps: int) -> None:
        """Adds a record from that step on, unless the latest one still holds."""
        latest = Provenance.stored_in(folder)
        if latest and (latest.code, latest.versions) == (self.code, self.versions):
            return
        for name, source in self.sources.items():
            (folder / "code").mkdir(exist_ok=True)
            write_atomically(folder / "code" / f"{name}.{self.code[name][:8]}.py", source.text)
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
