"""A sweep's folder: its lock, and its list of runs."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock

from ..core.errors import InputError
from ..core.files import write_atomically
from . import liveness

SWEEP_FILE = "sweep.json"
_LOCK_WAIT_SECONDS = 0.2  # whoever looks whether the sweep is alive holds the lock while they look


def holds_sweep(folder: Path) -> bool:
    return (folder / SWEEP_FILE).is_file() and not (folder / liveness.RUN_FILE).exists()


def planned_folders(sweep: Path) -> list[Path]:
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        return [sweep / Path(name).name for name in json.loads((sweep / SWEEP_FILE).read_bytes())["runs"]]
    return []


def sweep_of(run: Path) -> Path | None:
    """The sweep that has planned a run in this folder, which may not exist yet."""
    folder = run.resolve()
    return folder.parent if folder in planned_folders(folder.parent) else None


def log_of(run: Path) -> Path:
    """The output of a sweep's run."""
    return run.parent / "logs" / f"{run.name}.log"


@contextlib.contextmanager
def claimed(out: Path, runs: Iterable[Path]) -> Iterator[None]:
    """Locks the folder and records the planned runs, so that a report can tell which are missing."""
    if (out / liveness.RUN_FILE).exists():
        raise InputError(f"{out} is a run folder; choose another --out")
    in_use = InputError(f"{out} is in use by another sweep")
    with contextlib.ExitStack() as stack:
        try:
            (out / "logs").mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(out / liveness.SWEEP_LOCK, timeout=_LOCK_WAIT_SECONDS))
            if liveness.beats_elsewhere(out):
                raise in_use
            names = sorted({path.name for path in [*planned_folders(out), *runs]})
            write_atomically(out / SWEEP_FILE, json.dumps({"runs": names}, indent=2).encode())
        except filelock.Timeout:
            raise in_use from None
        except OSError as error:
            raise InputError(f"cannot write to {out}: {error.strerror}") from None
        yield
