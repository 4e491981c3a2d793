"""Checkpoint folders. Each is written under a temporary name, synced and renamed, so a named checkpoint is complete.

Checkpoints share no files: damage to one cannot affect another, and one can be copied alone.
"""

import hashlib
import json
import re
import shutil
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from ..core import codec
from ..core.errors import InputError
from ..core.experience import State
from ..core.files import PARTIAL, sync_folder, write_synced

FORMAT_VERSION = 1
_NAME = re.compile(r"(\d+)-step-\d+")
_WRITERS = 4
_PAGE_LENGTH = struct.Struct("<Q")


class Damaged(Exception):
    pass


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    checksums: dict[str, str]

    @staticmethod
    def open(path: Path) -> "Checkpoint":
        try:
            manifest = json.loads((path / "manifest.json").read_bytes())
            if manifest["format"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format {manifest['format']}, newer than this Joyride reads; upgrade Joyride"
                )
            checksums = dict(manifest["sha256"])
            for name in {"state.safetensors", *checksums}:
                with (path / name).open("rb") as file:
                    if hashlib.file_digest(file, "sha256").hexdigest() != checksums[name]:
                        raise Damaged(f"{name} does not match its checksum")
        except InputError:
            raise
        except OSError as error:
            raise Damaged(f"{Path(error.filename or path).name}: {error.strerror}") from None
        except (ValueError, KeyError, TypeError):
            raise Damaged("manifest.json is unreadable") from None
        return Checkpoint(path, checksums)

    @property
    def agent_steps(self) -> int:
        return steps_of(self.path)

    def state(self) -> State:
        return codec.decode((self.path / "state.safetensors").read_bytes())

    def shards(self) -> list[Callable[[], Iterator[bytes]]]:
        """For each saved replay shard, a function that reads its pages."""
        count = sum(name.startswith("replay-") for name in self.checksums)
        return [_page_reader(self.path / f"replay-{index}.pages") for index in range(count)]


class Checkpoints:
    def __init__(self, locate: Callable[[], Path], keep: int, warn: Callable[[str], None]) -> None:
        self._locate = locate  # the folder may be renamed while the run goes on
        self._keep = keep
        self._warn = warn
        self._damaged: set[str] = set()  # kept for the user to look at, and not counted among the newest
        self._current: Checkpoint | None = None

    @property
    def current(self) -> Checkpoint | None:
        """The last checkpoint that this run loaded or wrote."""
        return self._current and replace(self._current, path=self._folder / self._current.path.name)

    @property
    def _folder(self) -> Path:
        return self._locate()

    def newest(self) -> Checkpoint | None:
        """The newest complete checkpoint. A newer format is refused, since skipping it would discard its progress."""
        problems = []
        for path in reversed(self.paths()):
            try:
                checkpoint = Checkpoint.open(path)
            except Damaged as damage:
                problems.append(f"{path} is damaged: {damage}")
                self._damaged.add(path.name)
                continue
            for problem in problems:
                self._warn(f"{problem}; using {path.name} instead")
            self._damaged.update(json.loads((path / "manifest.json").read_bytes()).get("damaged", []))
            self._current = checkpoint
            return checkpoint
        if problems:
            raise InputError(f"no complete checkpoint to resume from: {'; '.join(problems)}")
        return None

    def save(self, agent_steps: int, state: State, shards: Sequence[Iterable[bytes]]) -> None:
        serial = max((_serial(path) for path in self.paths()), default=0) + 1
        # Outside the checkpoints folder, so that the folder only ever holds complete checkpoints.
        partial = self._folder.with_name(f".checkpoint{PARTIAL}")
        shutil.rmtree(partial, ignore_errors=True)
        try:
            partial.mkdir()
            files: dict[str, Iterable[bytes]] = {"state.safetensors": [codec.encode(state)]}
            files |= {f"replay-{index}.pages": _with_lengths(shard) for index, shard in enumerate(shards)}
            with ThreadPoolExecutor(_WRITERS) as writers:  # fetching, hashing and syncing overlap
                digests = writers.map(_write, [partial / name for name in files], files.values())
                checksums = dict(zip(files, digests, strict=True))
            manifest = {"format": FORMAT_VERSION, "sha256": checksums, "damaged": sorted(self._damaged)}
            write_synced(partial / "manifest.json", [json.dumps(manifest, indent=2).encode()])
            sync_folder(partial)
            self._folder.mkdir(exist_ok=True)
            complete = self._folder / f"{serial:06d}-step-{agent_steps}"
            shutil.move(partial, complete)
            self._current = Checkpoint(complete, checksums)
            sync_folder(self._folder)
            sync_folder(self._folder.parent)
            for old in [path for path in self.paths() if path.name not in self._damaged][: -self._keep]:
                shutil.move(old, partial)
                shutil.rmtree(partial)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def paths(self) -> list[Path]:
        return sorted((path for path in self._folder.glob("*") if _NAME.fullmatch(path.name)), key=_serial)


def steps_of(path: Path) -> int:
    return int(path.name.rpartition("-")[2])


def _serial(path: Path) -> int:
    return int(path.name.partition("-")[0])


def _write(path: Path, parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()

    def hashed() -> Iterator[bytes]:
        for part in parts:
            digest.update(part)
            yield part

    write_synced(path, hashed())
    return digest.hexdigest()


def _with_lengths(pages: Iterable[bytes]) -> Iterator[bytes]:
    for page in pages:
        yield _PAGE_LENGTH.pack(len(page))
        yield page


def _page_reader(path: Path) -> Callable[[], Iterator[bytes]]:
    def read() -> Iterator[bytes]:
        with path.open("rb") as file:
            while header := file.read(_PAGE_LENGTH.size):
                yield file.read(*_PAGE_LENGTH.unpack(header))

    return read
