"""The runs and sweeps that the page may show: those that lie wholly within the given folders.

The page names them by id, so no request holds a path.
"""

import contextlib
import hashlib
import os
import time
from collections.abc import Sequence
from pathlib import Path

from ..core.errors import InputError, collected_warnings
from ..reader.folders import Reader, SavedSweep
from ..reader.saved_run import SavedRun
from ..storage import liveness, stopping

_KEEP_SECONDS = 600  # the logs of a run that nobody looks at
_READ_FILES = (".json", ".jsonl", ".toml", ".gif", "state.safetensors")


def id_of(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:10]


class ServedRuns:
    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = folders
        self.runs: dict[str, SavedRun] = {}
        self.sweeps: dict[str, SavedSweep] = {}
        self.has_links_out = False
        self._roots: list[Path] = []
        self._reader = Reader(folders, self._admits)
        self._asked_to_stop: dict[Path, str | None] = {}  # the id of each one's heartbeat at that time
        self._used_at: dict[SavedRun, float] = {}

    def refresh(self) -> None:
        self._roots = [Path(os.path.realpath(folder)) for folder in self.folders]
        self.has_links_out = False
        self._reader.refresh()
        self.runs = {id_of(run.path): run for run in self._reader.runs if self._has_own_settings(run)}
        self.sweeps = {id_of(sweep.path): sweep for sweep in self._reader.sweeps}
        for run, used_at in list(self._used_at.items()):
            if time.monotonic() - used_at > _KEEP_SECONDS:
                run.forget_logs()
                del self._used_at[run]

    def find(self, ids: Sequence[str]) -> list[SavedRun]:
        """Those of the runs that are still there, as they are now."""
        if any(each not in self.runs for each in ids):
            self.refresh()
        found = [run for each in dict.fromkeys(ids) if (run := self.runs.get(each)) and self._admits(run.path)]
        for run in found:
            run.refresh()
            self._used_at[run] = time.monotonic()
            with contextlib.suppress(InputError, OSError), collected_warnings():  # such as a wrong setting
                run.description = run.description.exact()
        return list(filter(self._has_own_settings, found))

    def holds(self, path: Path) -> bool:
        """Whether the path, with its links followed, lies within the given folders."""
        real = Path(os.path.realpath(path))
        return any(real.is_relative_to(root) for root in self._roots)

    def ask_to_stop(self, target: str) -> None:
        self.refresh()
        if sweep := self.sweeps.get(target):
            path = sweep.path
            runs = sweep.runs
        elif run := self.runs.get(target):
            path = run.path
            runs = [run]
        else:
            raise InputError("It is no longer there.")
        heartbeats = {run.path: _heartbeat_id(run.path) for run in runs}
        if not stopping.ask_to_stop(path):
            raise InputError("It is not running.")
        self._asked_to_stop |= heartbeats

    def state_of(self, run: SavedRun) -> str:
        """The reader's, or `stopping` between the page's request and the run's end."""
        if run.state not in ("starting", "running"):
            self._asked_to_stop.pop(run.path, None)
            return run.state
        if (asked := self._asked_to_stop.get(run.path)) and asked == _heartbeat_id(run.path):
            return "stopping"
        return run.shown_state

    def _admits(self, folder: Path) -> bool:
        paths = [folder]
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            paths += [Path(each) for each in entries if each.name.endswith(_READ_FILES) and each.is_symlink()]
        is_within = all(map(self.holds, paths))
        self.has_links_out |= not is_within
        return is_within

    def _has_own_settings(self, run: SavedRun) -> bool:
        """Where config.toml is damaged they come from a checkpoint, which may lie elsewhere."""
        checkpoint = run.description.checkpoint
        return checkpoint is None or self._admits(checkpoint)


def _heartbeat_id(folder: Path) -> str | None:
    return heartbeat.id if (heartbeat := liveness.read_heartbeat(folder)) else None
