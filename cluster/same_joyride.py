"""Checks that a node has the driver's Joyride. Ray compares only its own version and Python's."""

import functools
import hashlib
import socket
import sys
from pathlib import Path

from ..core.errors import InputError

Digests = dict[str, str]  # by a source file's path in the package

_ROOT = Path(__file__).parents[1]


@functools.cache
def own_digests() -> Digests:
    """Of the folders that this process has imported from. A checkout also holds tests, runs and the user's files."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("joyride.")]
    folders = [Path(folder) for module in modules for folder in getattr(module, "__path__", [])]
    files = sorted(file for folder in folders for file in folder.glob("*.py"))
    return {file.relative_to(_ROOT).as_posix(): _digest(file) for file in files}


def require_same(drivers: Digests) -> None:
    for name, digest in drivers.items():
        if not (_ROOT / name).exists() or _digest(_ROOT / name) != digest:
            raise InputError(
                f"the Joyride on {socket.gethostname()}, in {_ROOT}, is not the driver's: {name} differs. "
                "Install the same Joyride on every node"
            )


def _digest(file: Path) -> str:
    """Read as text, since git on Windows changes the line endings."""
    return hashlib.sha256(file.read_text("utf-8").encode()).hexdigest()[:16]
