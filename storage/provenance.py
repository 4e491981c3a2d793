"""What a run was trained with beside its settings: the user's code, and the versions of Joyride and its libraries."""

import contextlib
import functools
import hashlib
import importlib.metadata
import json
import platform
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ..config.schema import Config
from ..core.errors import InputError
from ..core.files import write_atomically
from . import migrate
from .code import outside_values
from .code.changed_variables import DETAIL, Variable

if TYPE_CHECKING:
    from .code.own_code import OwnCode

_LIBRARIES = ("joyride", "torch", "numpy", "gymnasium", "opencv-python-headless", "numba", "ray")
_SIMULATORS = ("ale-py", "mujoco", "box2d")  # which Gymnasium's own environments use
_FILE = "provenance.json"


@dataclass(frozen=True)
class Provenance:
    code: dict[str, str]  # the SHA-256 of each of the user's modules
    versions: dict[str, str]
    texts: dict[str, bytes] = field(default_factory=dict)  # empty once stored
    is_complete: bool = True  # whether `code` lists all of the run's modules
    variables: dict[str, str] | None = None  # the records of those that the program had changed, if that is known
    held: dict[str, Variable] = field(default_factory=dict)  # every variable, changed or not; empty once stored
    entries: dict[str, str] | None = None  # once stored: `variables`, with each table as its changed entries
    detail: int = 1  # of stored `variables`; a model or a sweep's plan does not say, and may be from before 2
    unset: Callable[[str], Variable | None] = field(default=lambda _: None, compare=False)  # finds one not in `held`

    @property
    def modules_with_variables(self) -> set[str]:
        return {name.partition(":")[0] for name in self.variables or ()} - {"environ"}

    @staticmethod
    def changes_since(folder: Path, config: Config) -> list[str]:
        """The modules and variables that are no longer as the folder's run had them."""
        from .code.own_code import OwnCode  # it imports Gymnasium, which a reader of run folders does without

        if (stored := Provenance.stored_in(folder)) is None:
            return []
        code = OwnCode()
        code.add_run(config)
        for name in stored.code:  # also those that only its environment knows to import
            code.add_if_own(name)
        return Provenance.of_code(code).changes(stored)

    @staticmethod
    def of_code(code: "OwnCode") -> "Provenance":
        packages = code.packages - {"joyride", "gymnasium"}
        owners = _distributions_by_package() if packages else {}
        versions = installed_versions(owner for package in sorted(packages) for owner in owners.get(package, []))
        digests = {name: hashlib.sha256(text).hexdigest() for name, text in sorted(code.texts.items())}
        variables, settings = code.variables()
        ignored = outside_values.ignored()
        held = {name: variable for name, variable in variables.items() if _dotted(name) not in ignored}
        records = {name: variable.record for name, variable in held.items() if name in settings}
        return Provenance(digests, versions, dict(code.texts), variables=records, held=held, unset=code.unset_variable)

    @staticmethod
    def stored_in(folder: Path) -> "Provenance | None":
        """The latest. None in a folder that has no readable record."""
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            stored = json.loads((folder / _FILE).read_bytes())[-1]
            latest = migrate.provenance(stored, functools.partial(_read_copy, folder))
            return Provenance(
                dict(latest["code"]),
                dict(latest["versions"]),
                is_complete=latest["complete"],
                detail=latest["detail"],
                variables=dict(latest["variables"]) if "variables" in latest else None,
                entries=dict(latest["entries"]) if "entries" in latest else None,
            )
        return None

    def store(self, folder: Path, agent_steps: int) -> None:
        """Adds a record from that step on, unless the latest one still holds."""
        latest = Provenance.stored_in(folder)
        if latest and (latest.code, latest.variables, latest.versions) == (self.code, self.variables, self.versions):
            return
        for name, text in self.texts.items():
            (folder / "code").mkdir(exist_ok=True)
            write_atomically(_copy(folder, name, self.code[name]), text)
        records = json.loads((folder / _FILE).read_bytes()) if latest else []
        record = {
            "format": migrate.FORMAT_VERSION,
            "agent_steps": agent_steps,
            "code": self.code,
            "complete": True,
            "detail": DETAIL,
            "variables": self.variables,
            "entries": self._entries(),
            "versions": self.versions,
        }
        records.append(record)
        write_atomically(folder / _FILE, json.dumps(records, indent=2).encode())

    def _entries(self) -> dict[str, str]:
        records: dict[str, str] = {}
        for name, record in (self.variables or {}).items():
            entries = self.held[name].entries if name in self.held else ()
            records |= {entry.name: entry.record for entry in entries} or {name: record}
        return records

    def changes(self, stored: "Provenance | None") -> list[str]:
        """The changed modules and variables."""
        if stored is None or stored.variables is None:
            return self.changed_modules(stored)
        # Earlier releases did not record what comes from outside.
        set_now = {name for name in self.variables or () if not self.held[name].is_from_outside}
        set_now = {name for name in set_now if self.held[name].detail <= stored.detail}
        ever_set = [each for each in self.held.values() if each.name in set_now or each.name in stored.variables]
        changed = [_dotted(each.name) for each in ever_set if not each.matches(stored.variables.get(each.name))]
        return [*self.changed_modules(stored), *changed]

    def other_values(self, stored: "Provenance | None") -> list[str]:
        """The variables by which a command differs from the stored run's, though its files are the same."""
        records = (stored and stored.variables) or {}
        given = [each for each in self.held.values() if each.origin in ("environment", "data") and each.name in records]
        others = [_dotted(each.name) for each in given if not each.matches(records[each.name])]
        return [*self.missing_values(stored), *others]

    def missing_values(self, stored: "Provenance | None") -> dict[str, str]:
        """The run's records of the variables that differ now, though nobody can be seen to have chosen that: those
        that are as their files give them, that are not set, or that follow from the command line."""
        if stored is None or not stored.variables:
            return {}
        missing = {}
        for name, record in stored.variables.items():
            module = name.partition(":")[0]
            if variable := self.held.get(name) or self.unset(name):
                is_chosen = name in (self.variables or ()) and variable.origin != "outside"
                is_missing = not (is_chosen or variable.matches(record))
            else:  # an edit has removed it, or its module has yet to be imported
                is_missing = module in self.code and module not in self.changed_modules(stored)
            if is_missing and _dotted(name) not in outside_values.ignored():
                missing[_dotted(name)] = record
        return missing

    def require_values_of(self, stored: "Provenance | None", what: str) -> None:
        """`what` is as in "runs/a was trained"."""
        if missing := self.missing_values(stored):
            values = ", ".join(f"{name} = {record}" for name, record in missing.items())
            raise InputError(
                f"{what} by a program that had set {values}. Set the same first. To go on without that, "
                f"set the environment variable {outside_values.IGNORED}={','.join(missing)}"
            )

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


def installed_versions(others: Iterable[str]) -> dict[str, str]:
    """Of Python, Joyride, its libraries and the other distributions."""
    versions = {"python": platform.python_version()}
    for name in (*_LIBRARIES, *_SIMULATORS, *others):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = _version(name)
    return versions


@functools.cache
def _version(distribution: str) -> str:
    """Read once, since an upgrade changes nothing in a process that has imported the library."""
    return importlib.metadata.version(distribution)


@functools.cache
def _distributions_by_package() -> Mapping[str, list[str]]:
    """It reads the file list of every installed distribution, which can take a second."""
    return importlib.metadata.packages_distributions()


def _dotted(variable: str) -> str:
    return variable.replace(":", ".")


def _copy(folder: Path, module: str, digest: str) -> Path:
    return folder / "code" / f"{module}.{digest[:8]}.py"


def _read_copy(folder: Path, module: str, digest: str) -> bytes | None:
    with contextlib.suppress(OSError):
        return _copy(folder, module, digest).read_bytes()
    return None
