"""A run's folder: its files, its run id, and the lock that keeps other runs out."""

import contextlib
import json
import os
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from ..config import layers
from ..config.files import UnreadableFile, read_file
from ..config.schema import Config
from ..core import user_code
from ..core.errors import InputError, collected_warnings, warn
from ..core.experience import State
from ..core.files import followed, write_atomically
from . import known_folders, liveness, migrate
from .checkpoints import Checkpoints, Owner

_IGNORED_NAMES = {"lost+found", ".DS_Store"}
_MARKER = liveness.RUN_FILE
_LOCK_TRIES = 20
_LOCK_TRY_SECONDS = 0.01
# What a run writes beside its marker and its checkpoints, as patterns. Its heartbeat outlasts an overwrite.
_CONTENTS = (
    *("final.safetensors", "best.safetensors", "latest.safetensors", "clip.gif", "profile.json"),
    *("metrics.jsonl", "episodes.jsonl", "evaluations.jsonl"),
    *("tensorboard/events.out.tfevents.*.joyride", f"code/*.{'[0-9a-f]' * 8}.py"),
    *("status.json", "provenance.json", "command.json", "imports.json", "info.json", "config.toml"),
)

_locked_descriptors: set[int] = set()


class FolderTaken(InputError):
    """Another run has the folder."""


def new_run_id() -> str:
    return uuid.uuid4().hex


def resolve_paths(error: BaseException) -> None:
    """Makes an error give a claimed folder's files by names that mean something to the user."""
    for attribute in ("filename", "filename2"):
        if str(path := getattr(error, attribute, None)).startswith("/proc/self/fd/"):
            setattr(error, attribute, os.path.realpath(str(path)))


def _lock(descriptor: int) -> bool:
    """Tries for a moment, since whoever looks whether the run is alive holds the lock while they look."""
    for _ in range(_LOCK_TRIES):
        if filelock.lock_descriptor(descriptor, blocking=False):
            return True
        time.sleep(_LOCK_TRY_SECONDS)
    return False


def _drop_inherited_locks() -> None:
    """A forked child, such as an environment's simulator, may outlive a killed run, and keep its folder locked."""
    while _locked_descriptors:
        with Path(os.devnull).open() as null:  # the descriptor stays valid, for the file object that will close it
            os.dup2(null.fileno(), _locked_descriptors.pop(), inheritable=False)


if hasattr(os, "register_at_fork"):  # not on Windows, where a model still loads
    os.register_at_fork(after_in_child=_drop_inherited_locks)


class RunFolder:
    def __init__(self, path: Path, within: Path | None = None) -> None:
        self._given = path
        self._absolute = (within or Path.cwd()) / path  # an environment may change the working folder
        self._descriptor: int | None = None  # of the marker
        self._handle: Path | None = None
        self.was_cleared = False

    @property
    def path(self) -> Path:
        """For this process's reads and writes. On Linux it leads to a claimed folder even during a rename."""
        return self._handle or self._absolute

    @property
    def location(self) -> Path:
        """Where the folder is now, for messages and other processes."""
        return Path(str(self._handle.readlink()).removesuffix(" (deleted)")) if self._handle else self._absolute

    @property
    def name(self) -> Path:
        """The path as the user gave it, for as long as that leads to the folder."""
        return self._given if self._given.resolve() == self.location.resolve() else self.location

    @property
    def best_model(self) -> Path:
        return self.path / "best.safetensors"

    @property
    def final_model(self) -> Path:
        return self.path / "final.safetensors"

    @property
    def clip(self) -> Path:
        return self.path / "clip.gif"

    @property
    def profile(self) -> Path:
        return self.path / "profile.json"

    @property
    def latest_model(self) -> Path:
        """Of a run in progress, which may have no checkpoint yet."""
        return self.path / "latest.safetensors"

    @property
    def holds_run(self) -> bool:
        return (self.path / _MARKER).exists()

    def owns(self, path: Path) -> bool:
        """Whether that is the place of one of the run's models, or lies among its checkpoints."""
        is_model = path in (self.best_model, self.final_model, self.latest_model)
        return (is_model or path.is_relative_to(self.path / "checkpoints")) and self.holds_run

    @property
    def run_id(self) -> str | None:
        return owner.run_id if (owner := self.owner()) else None

    @property
    def is_claimed(self) -> bool:
        return liveness.is_live(self.path)

    def checkpoints(self, keep: int = 1) -> Checkpoints:
        return Checkpoints(lambda: self.path / "checkpoints", keep, self.owner)

    def owner(self) -> Owner | None:
        """None if the marker is missing or damaged."""
        if marker := self._marker():
            takes_anonymous = bool(marker.get("anonymous_checkpoints"))
            return Owner(str(marker["id"]), takes_anonymous, self.location, lambda path: RunFolder(path).run_id)
        return None

    def stored_config(self, import_algorithm: bool = True) -> Config | None:
        """The folder's config, or None if the folder is free for a new run. Writes nothing."""
        if self._checked_run_id() is None and not self.checkpoints().paths():
            return None
        if not (self.path / "config.toml").exists() and not self.checkpoints().paths():
            return None
        return self.read_config(import_algorithm)

    def read_config(self, import_algorithm: bool = True) -> Config:
        return layers.build([self.stored_settings()[0]], import_algorithm)

    def stored_settings(self) -> tuple[layers.Layer, frozenset[str]]:
        """From config.toml, or where that is damaged, from the newest checkpoint. They are migrated, but not checked.

        They come with the keys that only the migration has added.
        """
        version = self._format()
        migrate.refuse_newer(version, self._given)
        try:
            stored = self._config_file()
        except UnreadableFile as damage:
            with collected_warnings():  # given when the run loads its checkpoint
                checkpoint = self.checkpoints().newest()
            if checkpoint is None:
                raise InputError(f"{damage}, and no checkpoint holds a copy") from None
            return layers.Layer(str(checkpoint.path), checkpoint.state()["config"], from_user=False), frozenset()
        values = migrate.config(stored.values, version)
        return layers.Layer(stored.origin, values, from_user=False), frozenset(values.keys() - stored.values.keys())

    def unstated_settings(self) -> layers.Layer:
        """What the migration adds to config.toml."""
        stored = read_file(self.location / "config.toml")
        migrated = migrate.config(stored.values, self._format())
        added = {key: value for key, value in migrated.items() if key not in stored.values}
        return layers.Layer(stored.origin, added, from_user=False)

    def store_config(self, config: Config) -> None:
        if self.checkpoints().paths() and (damage := self._config_damage()):
            with contextlib.suppress(FileNotFoundError):
                (self.path / "config.toml").replace(self.path / "config.toml.damaged")
            warn(f"{damage}; restored it from the newest checkpoint")
        write_atomically(self.path / "config.toml", layers.to_toml(config).encode())
        # After the config, which a second migration leaves as it is.
        if self._format() < migrate.FORMAT_VERSION and (owner := self.owner()):
            self._write_marker(owner.run_id, takes_anonymous=owner.takes_anonymous)
        if folders := user_code.folders_of(config.import_paths):
            write_atomically(self.path / "imports.json", json.dumps({"folders": folders}).encode())
            known_folders.add(folders)

    def command(self, kind: str | None = None) -> dict[str, Any]:
        """What the command that began the run chose. Empty if that cannot be read. `kind` is `env.kind`, if known."""
        with contextlib.suppress(OSError, InputError, ValueError, LookupError, TypeError, AttributeError):
            stored = json.loads((self.path / "command.json").read_bytes())
            return migrate.command(stored, kind or self._stored_kind())
        return {}

    def _stored_kind(self) -> str | None:
        with contextlib.suppress(InputError):
            return read_file(self.location / "config.toml").values.get("env.kind")
        return None

    def started_from_other_weights(self, sha256: str | None) -> bool:
        """False if either is unknown."""
        # Only the end, the network's digest, is recorded by a run that took no kept modules.
        return sha256 is not None and not sha256.endswith(str(self.command().get("initial_weights", "")))

    def import_folders(self) -> list[str]:
        """The folders where custom code was last found. Only a hint, so an unreadable file gives an empty list."""
        try:
            return [str(folder) for folder in json.loads((self.path / "imports.json").read_bytes())["folders"]]
        except (OSError, ValueError, KeyError, TypeError):
            return []

    @contextlib.contextmanager
    def claimed(self) -> Iterator[str]:
        """Locks the folder and yields the run's id. The kernel drops the lock however the process ends."""
        self._checked_run_id()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            marker = os.fdopen(os.open(self.path / _MARKER, os.O_RDWR | os.O_CREAT, 0o666), "r+b", buffering=0)
        except OSError as error:
            raise InputError(f"cannot write to {self.name}: {error.strerror}") from None
        with marker, self._followed():
            try:
                is_taken = not _lock(marker.fileno())
            except OSError as error:
                is_taken = False
                warn(f"{self.name} cannot be locked ({error.strerror}), so take care to start only one run in it")
            if is_taken or liveness.beats_elsewhere(self.path):
                raise FolderTaken(f"{self.name} is in use by another run; choose another --run-dir")
            self._descriptor = marker.fileno()
            _locked_descriptors.add(marker.fileno())
            try:
                if self._checked_run_id() is None and self.checkpoints().paths():
                    self._restore_marker()
                    warn(f"{self.name / _MARKER} was missing or damaged; wrote a new one")
                yield self._checked_run_id() or self._write_marker()
            finally:
                self._descriptor = None
                _locked_descriptors.discard(marker.fileno())

    @contextlib.contextmanager
    def _followed(self) -> Iterator[None]:
        with followed(self.path) as self._handle:
            try:
                yield
            except OSError as error:
                resolve_paths(error)
                raise
            finally:
                self._absolute = self.location
                self._handle = None

    def clear(self, run_id: str) -> None:
        """Deletes a claimed folder's run, but no file that the user put there, and gives the folder to `run_id`."""
        self.checkpoints().delete_all()  # first, so that a half-cleared folder is never resumed
        for pattern in _CONTENTS:
            for path in list(self.path.glob(pattern)):
                path.unlink()
        with contextlib.suppress(OSError):
            (self.path / "code").rmdir()
        self._write_marker(run_id)
        self.was_cleared = True

    def instance_id(self, run_id: str) -> str:
        """An id that a resume keeps, and that a copy of the folder does not share."""
        return f"{run_id}-{(self.path / _MARKER).stat().st_ino:x}"

    def _restore_marker(self) -> None:
        run_ids = {checkpoint.run_id for checkpoint in self.checkpoints().described() if checkpoint.run_id}
        if len(run_ids) > 1:
            raise InputError(
                f"{self.name / _MARKER} is missing or damaged, and {self.name / 'checkpoints'} holds checkpoints of "
                f"{len(run_ids)} runs. Move out those that you do not want; each manifest.json has its run_id"
            )
        self._write_marker(min(run_ids, default=None), self._format(), takes_anonymous=True)

    def _write_marker(
        self, run_id: str | None = None, version: int = migrate.FORMAT_VERSION, takes_anonymous: bool = False
    ) -> str:
        """In place, since the lock is on the file."""
        assert self._descriptor is not None
        run_id = run_id or new_run_id()
        text = json.dumps({"joyride_format": version, "id": run_id, "anonymous_checkpoints": takes_anonymous}).encode()
        os.pwrite(self._descriptor, text, 0)
        os.ftruncate(self._descriptor, len(text))
        os.fsync(self._descriptor)
        return run_id

    def _format(self) -> int:
        """That of config.toml. If the marker is lost, the checkpoints tell."""
        if marker := self._marker():
            return int(marker["joyride_format"])
        return max((checkpoint.version for checkpoint in self.checkpoints().described()), default=1)

    def _marker(self) -> State:
        """Empty if it is missing or damaged."""
        damage = (ValueError, KeyError, TypeError, RecursionError)
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, *damage):
            marker = json.loads((self.path / _MARKER).read_bytes())
            return migrate.marker(marker | {"joyride_format": int(marker["joyride_format"]), "id": marker["id"]})
        return {}

    def _config_file(self) -> layers.Layer:
        """Raises `UnreadableFile` if it is no config at all. A wrong key or value is refused as an edit to correct."""
        if not (file := self.location / "config.toml").exists():
            raise UnreadableFile(f"{file} is missing")
        stored = read_file(file, from_user=False)
        if not {"preset", "env.id", "algo.name"} <= stored.values.keys():
            raise UnreadableFile(f"{file} is empty or cut short")
        return stored

    def _config_damage(self) -> str | None:
        try:
            self._config_file()
        except UnreadableFile as error:
            return str(error)
        return None

    def _checked_run_id(self) -> str | None:
        """None for a free folder, and for a run that has lost its marker but not its checkpoints."""
        try:
            names = {entry.name for entry in self.path.iterdir()} - _IGNORED_NAMES if self.path.exists() else set()
            text = (self.path / _MARKER).read_bytes() if _MARKER in names else b""
        except OSError as error:
            raise InputError(f"cannot use {self.name} as a run folder: {error.strerror}") from None
        if not any((self.path / "checkpoints").glob("*")) and (self.path / "checkpoints").is_dir():
            names.remove("checkpoints")  # made in advance, perhaps as a link to a larger disk
        if not text and names <= {_MARKER}:
            return None
        try:
            marker = json.loads(text)
            version = int(marker["joyride_format"])
            run_id = str(marker["id"])
        except (ValueError, KeyError, TypeError):
            if "config.toml" in names and self.checkpoints().paths():
                return None
            if {_MARKER, "config.toml"} <= names:
                raise InputError(f"{self.name / _MARKER} is damaged, and the run has no checkpoint") from None
            raise InputError(
                f"{self.name} holds files that are not a Joyride run, such as {min(names)}; choose another --run-dir"
            ) from None
        migrate.refuse_newer(version, self.name)
        return run_id


def read_status(folder: Path) -> dict[str, Any]:
    """The content of status.json with the run's true state, or an empty dict."""
    return liveness.live_status(folder)
