"""The folders whose code this user has trained with. It is kept in their home, where no download can add to it."""

import contextlib
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path


def add(folders: Iterable[str]) -> None:
    for folder in folders:
        with contextlib.suppress(OSError, RuntimeError):  # without a home to write to, --allow-import still serves
            entry = _entry(folder)
            entry.parent.mkdir(parents=True, exist_ok=True)
            entry.write_bytes(os.fsencode(folder))


def has(folder: str) -> bool:
    with contextlib.suppress(OSError, RuntimeError, UnicodeError):
        return _entry(folder).exists()
    return False


def _entry(folder: str) -> Path:
    """A file for each, so that runs which start together need no lock."""
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    return Path(state, "joyride/code_folders", hashlib.sha256(os.fsencode(folder)).hexdigest())
