"""Checkpoint folders. Each is written under a temporary name, synced and renamed, so a named checkpoint is complete.

A checkpoint may hold hard links to files of the one before the last. It never shares a file with the last, so that
damage to one file cannot reach both. Each can be copied alone.
"""

import contextlib
import errno
import hashlib
import json
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from ..core import codec
from ..core.errors import InputError, warn
from ..core.experience import State
from ..core.files import PARTIAL, sync_folder, write_synced
from . import migrate

_STATE = "state.safetensors"
_NAME = re.compile(r"(\d+)-step-\d+")
_FILES = ("manifest.json", _STATE, "segment-[0-9]*.pages", "replay-[0-9]*.pages")
_STAGING = f".checkpoint{PARTIAL}"
_WRITERS = 4
_OF_THE_PROCESS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)  # errors that say nothing about the file

# Writes some of a checkpoint's files into a folder, and returns their checksums by name.
Writer: TypeAlias = Callable[[Path], Mapping[str, str]]


class Damaged(Exception):
    pass


class NoneIntact(InputError):
    """A run has checkpoints, but all are damaged."""


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in _OF_THE_PROCESS:
            raise
        raise Damaged(f"{name}: {error.strerror}") from None


@dataclass(frozen=True)
class Owner:
    """The run whose checkpoints a folder should hold."""

    run_id: str
    takes_anonymous: bool  # whether the checkpoints and models that name no run are its own too
    folder: Path
    run_id_in: Callable[[Path], str | None]  # of whichever run a folder holds now

    def has_id(self, run_id: str | None) -> bool:
        return self.takes_anonymous if run_id is None else run_id == self.run_id

    def owns(self, checkpoint: "Checkpoint") -> bool:
        return self.has_id(checkpoint.run_id) and not self.is_copy_of_writer(checkpoint)

    def is_copy_of_writer(self, checkpoint: "Checkpoint") -> bool:
        """A copy of a run folder has the run's id, and shares the checkpoints too if a link leads to them."""
        if checkpoint.run_folder is None or checkpoint.run_id != self.run_id:
            return False
        writer = Path(checkpoint.run_folder)
        with contextlib.suppress(OSError):  # it has been moved or deleted
            is_shared = (writer / "checkpoints").samefile(checkpoint.path.parent) and not writer.samefile(self.folder)
            return is_shared and self.run_id_in(writer) == self.run_id
        return False


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    checksums: dict[str, str]
    version: int = migrate.FORMAT_VERSION
    previous: str | None = None  # the checksum of the state in the checkpoint that the run went on from
    damaged: tuple[str, ...] = ()  # the names of the checkpoints that were known to be damaged
    run_id: str | None = None
    run_folder: str | None = None  # where the run was when it wrote this

    @staticmethod
    def open(path: Path) -> "Checkpoint":
        checkpoint = Checkpoint.unchecked(path)
        for name in checkpoint.checksums:
            checkpoint.check(name)
        return checkpoint

    @staticmethod
    def unchecked(path: Path) -> "Checkpoint":
        with _reading("manifest.json"):
            text = (path / "manifest.json").read_bytes()
        try:
            manifest = json.loads(text)
            migrate.refuse_newer(manifest["format"], path)
            manifest = migrate.manifest(manifest)
            return Checkpoint(
                path,
                checksums={_STATE: manifest["sha256"][_STATE], **manifest["sha256"]},
                version=manifest["format"],
                previous=manifest["previous"],
                damaged=tuple(manifest["damaged"]),
                run_id=manifest["run_id"],
                run_folder=manifest.get("run_folder"),
            )
        except InputError:
            raise
        except (ValueError, KeyError, TypeError):
            raise Damaged("manifest.json is unreadable") from None

    def check(self, name: str) -> None:
        with _reading(name), (self.path / name).open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != self.checksums[name]:
                raise Damaged(f"{name} does not match its checksum")

    @property
    def agent_steps(self) -> int:
        return steps_of(self.path)

    def state(self) -> State:
        return migrate.state(codec.decode((self.path / _STATE).read_bytes()), self.version)


class Checkpoints:
    """One run's checkpoints. Those of other runs in the same folder are never read, counted or deleted."""

    def __init__(
        self,
        locate: Callable[[], Path],
        keep: int,
        owner: Callable[[], Owner | None] = lambda: None,
    ) -> None:
        self._owner = owner  # None where it is not known, and then every checkpoint counts
        self._locate = locate  # the path changes when the run claims its folder
        self._keep = keep
        self._damaged: set[str] = set()  # kept for the user to look at, and not counted among the newest
        self._current: Checkpoint | None = None

    @property
    def current(self) -> Checkpoint | None:
        """The last checkpoint that this run loaded or wrote."""
        return self._current and replace(self._current, path=self._folder / self._current.path.name)

    def link_source(self) -> Checkpoint | None:
        """The checkpoint whose files the next one may share, unchecked: the one that led to the current one.

        Where only one is kept, there is none to fall back on, so that one serves.
        """
        if (current := self.current) is None or self._keep == 1:
            return current
        for path in [path for path in self._intact() if _serial(path) < _serial(current.path)][-1:]:
            with contextlib.suppress(Damaged):
                if (earlier := Checkpoint.unchecked(path)).checksums[_STATE] == current.previous:
                    return earlier
        return None

    @property
    def _folder(self) -> Path:
        return self._locate()

    def newest(self) -> Checkpoint | None:
        """The newest complete checkpoint. A newer format is refused, since skipping it would discard its progress."""
        self._current = None
        own = self.paths()
        if foreign := [path.name for path in self._all_paths() if path not in own]:
            warn(f"{self._folder.resolve()} holds checkpoints of another run, not used: {', '.join(foreign)}")
        problems = []
        for path in (self._folder.resolve() / path.name for path in reversed(own)):  # as messages name it
            try:
                checkpoint = Checkpoint.open(path)
            except Damaged as damage:
                problems.append(f"{path} is damaged: {damage}")
                self._damaged.add(path.name)
                continue
            for problem in problems:
                warn(f"{problem}; using {path.name} instead")
            self._damaged.update(checkpoint.damaged)
            self._current = checkpoint
            return checkpoint
        if problems:
            raise NoneIntact(f"no complete checkpoint to resume from: {'; '.join(problems)}")
        return None

    def save(self, agent_steps: int, state: State, writers: Sequence[Writer] = ()) -> None:
        serial = max((_serial(path) for path in self._all_paths()), default=0) + 1
        owner = self._owner()
        run_id = owner.run_id if owner else None
        partial = self._folder / _STAGING  # inside, since the folder may lead to another disk
        shutil.rmtree(partial, ignore_errors=True)
        try:
            self._folder.mkdir(exist_ok=True)
            partial.mkdir()
            with ThreadPoolExecutor(_WRITERS) as threads:  # fetching, hashing and syncing overlap
                written = [threads.submit(write, partial) for write in writers]
                checksums = {_STATE: write_hashed(partial / _STATE, [codec.encode(state)])}
                checksums |= {name: checksum for files in written for name, checksum in files.result().items()}
            previous = self._current.checksums[_STATE] if self._current else None
            manifest = {
                "format": migrate.FORMAT_VERSION,
                "run_id": run_id,
                "run_folder": str(owner.folder) if owner else None,
                "sha256": checksums,
                "damaged": sorted(self._damaged),
                "previous": previous,
            }
            write_synced(partial / "manifest.json", [json.dumps(manifest, indent=2).encode()])
            sync_folder(partial)
            complete = self._folder / f"{serial:06d}-step-{agent_steps}"
            partial.rename(complete)
            self._current = Checkpoint(complete, checksums, previous=previous, run_id=run_id)
            sync_folder(self._folder)
            sync_folder(self._folder.parent)
            for old in self._intact()[: -self._keep]:
                _delete(old)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def delete_all(self) -> None:
        for path in self.paths():
            _delete(path)

    def paths(self) -> list[Path]:
        """Oldest first. One whose manifest cannot be read counts as this run's."""
        owner = self._owner()
        foreign = [each.path for each in self.described() if owner and not owner.owns(each)]
        return [path for path in self._all_paths() if path not in foreign]

    def described(self) -> list[Checkpoint]:
        """Every checkpoint in the folder that has a readable manifest, of whichever run, unchecked."""
        found = []
        for path in self._all_paths():
            with contextlib.suppress(Damaged, InputError):
                found.append(Checkpoint.unchecked(path))
        return found

    def _all_paths(self) -> list[Path]:
        return sorted((path for path in self._folder.glob("*") if _NAME.fullmatch(path.name)), key=_serial)

    def _intact(self) -> list[Path]:
        return [path for path in self.paths() if path.name not in self._damaged]


def _delete(checkpoint: Path) -> None:
    """Whatever else the user has put into it stays, in a folder that no longer has its name."""
    if checkpoint.is_symlink():  # the user has moved it elsewhere
        checkpoint.unlink()
        return
    own = {file.name for pattern in _FILES for file in checkpoint.glob(pattern)}
    # It is renamed first, so that a kill leaves no half of a checkpoint.
    if own.issuperset(file.name for file in checkpoint.iterdir()):
        staging = checkpoint.with_name(_STAGING)
        shutil.rmtree(staging, ignore_errors=True)
        shutil.rmtree(checkpoint.rename(staging))
        return
    kept = checkpoint.rename(checkpoint.with_name(f"kept-from-{checkpoint.name}-{uuid.uuid4().hex[:8]}"))
    for name in own:
        (kept / name).unlink()


def steps_of(path: Path) -> int:
    return int(path.name.rpartition("-")[2])


def _serial(path: Path) -> int:
    return int(path.name.partition("-")[0])


def write_hashed(path: Path, parts: Iterable[bytes]) -> str:
    """Returns the file's checksum."""
    digest = hashlib.sha256()

    def hashed() -> Iterator[bytes]:
        for part in parts:
            digest.update(part)
            yield part

    write_synced(path, hashed())
    return digest.hexdigest()
