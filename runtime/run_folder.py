"""A run's folder: its files, its run id, and the lock that keeps other runs out."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from ..config import layers
from ..config.files import read_file
from ..config.schema import Config
from ..core import user_code
from ..core.errors import InputError
from ..core.files import write_atomically

FORMAT_VERSION = 1
_IGNORED_NAMES = {"lost+found", ".DS_Store"}


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.best_model = path / "best.safetensors"
        self.final_model = path / "final.safetensors"
        self.checkpoints = path / "checkpoints"
        self.status = path / "status.json"
        self._config = path / "config.toml"
        self._marker = path / "run.json"
        self._imports = path / "imports.json"

    def stored_config(self) -> Config | None:
        """The folder's config, or None if the folder is free for a new run. Writes nothing."""
        if self._run_id() is None or not self._config.exists():
            return None
        return self.read_config()

    def read_config(self, import_algorithm: bool = True) -> Config:
        return layers.build([read_file(self._config, from_user=False)], import_algorithm)

    def store_config(self, config: Config) -> None:
        write_atomically(self._config, layers.to_toml(config).encode())
        if folders := user_code.folders_of(config.import_paths):
            write_atomically(self._imports, json.dumps({"folders": folders}).encode())

    def import_folders(self) -> list[str]:
        """The folders where custom code was last found. Only a hint, so an unreadable file gives an empty list."""
        try:
            return [str(folder) for folder in json.loads(self._imports.read_bytes())["folders"]]
        except (OSError, ValueError, KeyError, TypeError):
            return []

    @property
    def holds_run(self) -> bool:
        return self._marker.exists()

    @contextlib.contextmanager
    def claimed(self) -> Iterator[str]:
        """Locks the folder and yields the run's id. The kernel drops the lock however the process ends."""
        self._run_id()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            marker = self._marker.open("ab", buffering=0)
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror}") from None
        with marker:
            if not filelock.lock_descriptor(marker.fileno(), blocking=False):
                raise InputError(f"{self.path} is in use by another run; choose another --run-dir")
            if (run_id := self._run_id()) is None:
                run_id = uuid.uuid4().hex
                marker.write(json.dumps({"joyride_format": FORMAT_VERSION, "id": run_id}).encode())
                os.fsync(marker.fileno())
            yield run_id

    def _run_id(self) -> str | None:
        try:
            names = {entry.name for entry in self.path.iterdir()} - _IGNORED_NAMES if self.path.exists() else set()
            text = self._marker.read_bytes() if self._marker.name in names else b""
        except OSError as error:
            raise InputError(f"cannot use {self.path} as a run folder: {error.strerror}") from None
        if not text and names <= {self._marker.name}:
            return None
        try:
            marker = json.loads(text)
            version, run_id = int(marker["joyride_format"]), str(marker["id"])
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{self.path} holds files that are not a Joyride run, such as {min(names)}; choose another --run-dir"
            ) from None
        if version > FORMAT_VERSION:
            raise InputError(f"{self.path} has format {version}, newer than this Joyride reads; upgrade Joyride")
        return run_id
