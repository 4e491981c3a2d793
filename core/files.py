"""Atomic file writes, of which a crash leaves the old content or the new, and a look at a file's lock and stamp."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from .errors import InputError

PARTIAL = ".partial"


def write_synced(path: Path, parts: Iterable[bytes]) -> None:
    with path.open("wb") as file:
        file.writelines(parts)
        file.flush()
        os.fsync(file.fileno())


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name}{PARTIAL}")
    try:
        write_synced(partial, [data])
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(path.parent)


def stamp_of(path: Path | str) -> tuple[int, int, int, int] | None:
    """Changes whenever the file does. None if there is no such file."""
    try:
        stat = os.stat(path)  # noqa: PTH116 (making a Path takes longer than the call)
    except (OSError, ValueError):
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


@contextlib.contextmanager
def probed_lock(path: Path) -> Iterator[bool | None]:
    """Yields whether a process holds the file's lock, or None if that cannot be told. A free lock stays free within."""
    with contextlib.ExitStack() as stack:
        try:
            import fcntl  # Windows, where a model still loads, has none

            fcntl.flock(stack.enter_context(path.open("rb")), fcntl.LOCK_SH | fcntl.LOCK_NB)  # shared with other probes
            is_held: bool | None = False
        except BlockingIOError:
            is_held = True
        except (OSError, ImportError):
            is_held = None
        yield is_held


@contextlib.contextmanager
def followed(folder: Path) -> Iterator[Path | None]:
    """Yields a path that leads to the folder even during a rename, since it holds no name. Only Linux has one."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        handle = Path(f"/proc/self/fd/{descriptor}")
        yield handle if handle.is_dir() else None
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def output_file(path: Path) -> Iterator[Path]:
    """Yields a temporary path for a file that the user named, and renames it to `path` once it is complete."""
    partial = path.with_name(f".{path.name}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        yield partial
        partial.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
