"""Finds the runs and the sweeps under some folders."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from ..core.errors import InputError
from ..storage import liveness
from ..storage.sweep_folder import planned_folders
from .saved_run import SavedRun


class SavedSweep(NamedTuple):
    path: Path
    runs: list[SavedRun]  # those that it has planned
    state: Literal["running", "finished", "interrupted", "failed"]


class Reader:
    """The runs in or under some folders, which need not exist yet. It is not safe to share between threads."""

    def __init__(self, folders: Sequence[Path], admits: Callable[[Path], bool] = lambda folder: True) -> None:
        """A folder that `admits` refuses is left out, with all that lies under it."""
        self.folders = folders
        self._admits = admits
        self.runs: list[SavedRun] = []  # by path, and with those that a sweep has only planned
        self.sweeps: list[SavedSweep] = []

    def require_runs(self) -> None:
        """Refuses a folder that holds no run, for a command that reads only once."""
        for folder in self.folders:
            if not folder.is_dir():
                raise InputError(f"{folder}: no such folder")
            if not any(_run_folders(folder, set(), self._admits)):
                raise InputError(f"{folder} holds no run")

    def refresh(self) -> None:
        """Finds the runs again, and refreshes each. A run stays the same object, so it keeps what it has read."""
        known = {run.path: run for run in self.runs}
        found: dict[object, tuple[Path, Path | None]] = {}
        seen: set[object] = set()
        for folder in self.folders:
            for path, sweep in _run_folders(folder, seen, self._admits):
                if not self._admits(path):
                    continue
                if (identity := _identity(path)) not in found or (sweep and not found[identity][1]):
                    found[identity] = path, sweep
        self.runs = []
        for path, sweep in sorted(found.values(), key=lambda each: each[0].parts):
            if run := known.get(path):
                run.sweep = sweep
                run.refresh()
            self.runs.append(run or SavedRun(path, sweep))
        sweeps = sorted({run.sweep for run in self.runs if run.sweep})
        self.sweeps = [_sweep(path, [run for run in self.runs if run.sweep == path]) for path in sweeps]


def _run_folders(top: Path, seen: set[object], admits: Callable[[Path], bool]) -> Iterator[tuple[Path, Path | None]]:
    """Each with the sweep that has planned it. Links are followed, and hidden folders are left out."""
    if _holds_run(top):
        yield top, None
        return
    for name, children, _ in os.walk(top, followlinks=True):
        folder = Path(name)
        if (identity := _identity(folder)) in seen or not admits(folder):
            children.clear()
            continue
        seen.add(identity)
        planned = planned_folders(folder)
        yield from ((path, folder) for path in planned)
        names = {path.name for path in planned}
        others = sorted(child for child in children if not child.startswith(".") and child not in names)
        runs = {child for child in others if _holds_run(folder / child)}
        yield from ((folder / child, None) for child in runs)
        children[:] = [child for child in others if child not in runs]


def _holds_run(folder: Path) -> bool:
    """Other tools write a run.json too. Ours is empty for a moment, and may be damaged."""
    marker = folder / liveness.RUN_FILE
    if not os.access(marker, os.F_OK):
        return False
    with contextlib.suppress(OSError):
        if not (folder / "config.toml").exists() and (text := marker.read_bytes()):
            return b"joyride_format" in text
    return True


def _identity(folder: Path) -> object:
    """The same for all paths to a folder."""
    try:
        stat = folder.stat()
    except (OSError, ValueError):
        return folder
    return stat.st_dev, stat.st_ino


def _sweep(path: Path, runs: list[SavedRun]) -> SavedSweep:
    if liveness.is_live(path):
        return SavedSweep(path, runs, "running")
    states = {run.state for run in runs}
    if states == {"finished"}:
        return SavedSweep(path, runs, "finished")
    return SavedSweep(path, runs, "failed" if states <= {"finished", "failed", "damaged"} else "interrupted")
