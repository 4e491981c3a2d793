"""What a run was trained with beside its settings: the user's code, and the versions of Joyride and its libraries."""

import contextlib
import functools
import hashlib
import importlib.metadata
import json
import platform
from dataclasses import dataclass, field
from pathlib import Path

from ..config.schema import Config
from ..core.files import write_atomically
from . import migrate
from .own_code import OwnCode

_LIBRARIES = ("joyride", "torch", "numpy", "gymnasium", "ale-py", "opencv-python-headless", "numba", "ray")
_FILE = "provenance.json"


@dataclass(frozen=True)
class Provenance:
    code: dict[str, str]  # the SHA-256 of each of the user's modules
    versions: dict[str, str]
    texts: dict[str, bytes] = field(default_factory=dict)  # empty once stored
    is_complete: bool = True  # whether `code` lists all of the run's modules

    @staticmethod
    def of(config: Config) -> "Provenance":
        code = OwnCode()
        code.add_run(config)
        return Provenance.of_code(code)

    @staticmethod
    def of_code(code: OwnCode) -> "Provenance":
        packages = code.packages - {"joyride", "gymnasium"}
        owners = importlib.metadata.packages_distributions() if packages else {}
        versions = {"python": platform.python_version()}
        for name in [*_LIBRARIES, *(owner for package in sorted(packages) for owner in owners.get(package, []))]:
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                versions[name] = importlib.metadata.version(name)
        digests = {name: hashlib.sha256(text).hexdigest() for name, text in sorted(code.texts.items())}
        return Provenance(digests, versions, dict(code.texts))

    @staticmethod
    def stored_in(folder: Path) -> "Provenance | None":
        """The latest. None in a folder that has no readable record."""
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            stored = json.loads((folder / _FILE).read_bytes())[-1]
            latest = migrate.provenance(stored, functools.partial(_read_copy, folder))
            return Provenance(dict(latest["code"]), dict(latest["versions"]), is_complete=latest["complete"])
        return None

    def store(self, folder: Path, agent_steps: int) -> None:
        """Adds a record from that step on, unless the latest one still holds."""
        latest = Provenance.stored_in(folder)
        if latest and (latest.code, latest.versions) == (self.code, self.versions):
            return
        for name, text in self.texts.items():
            (folder / "code").mkdir(exist_ok=True)
            write_atomically(_copy(folder, name, self.code[name]), text)
        records = json.loads((folder / _FILE).read_bytes()) if latest else []
        record = {"agent_steps": agent_steps, "code": self.code, "complete": True, "versions": self.versions}
        records.append({"format": migrate.FORMAT_VERSION, **record})
        write_atomically(folder / _FILE, json.dumps(records, indent=2).encode())

    def changed_modules(self, stored: "Provenance | None") -> list[str]:
        """Of the modules that both have."""
        before = stored.code if stored else {}
        return [name for name, digest in self.code.items() if before.get(name, digest) != digest]

    def other_modules(self, stored: "Provenance | None") -> list[str]:
        """The changed modules, and those that only one of the two has."""
        if stored and not stored.is_complete:
            return self.changed_modules(stored)
        before = stored.code if stored else {}
        return sorted({*self.changed_modules(stored), *(before.keys() ^ self.code.keys())})

    def changed_versions(self, stored: "Provenance | None") -> list[str]:
        before = stored.versions if stored else {}
        return [
            f"{name} {before[name]} to {now}" for name, now in self.versions.items() if before.get(name, now) != now
        ]


def _copy(folder: Path, module: str, digest: str) -> Path:
    return folder / "code" / f"{module}.{digest[:8]}.py"


def _read_copy(folder: Path, module: str, digest: str) -> bytes | None:
    with contextlib.suppress(OSError):
        return _copy(folder, module, digest).read_bytes()
    return None
