"""A sweep's folder: its lock, its list of runs, and their logs."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock

from ..core.errors import InputError
from ..core.files import followed, write_atomically
from . import liveness

SWEEP_FILE = "sweep.json"
_ERROR = ".run-error"
_LAUNCHED = ".run-launched"
_LOCK_WAIT_SECONDS = 0.2  # whoever looks whether the sweep is alive holds the lock while they look


def holds_sweep(folder: Path) -> bool:
    return os.access(folder / SWEEP_FILE, os.F_OK) and not (folder / liveness.RUN_FILE).exists()


def planned_folders(sweep: Path) -> list[Path]:
    """Also those that the last command could not plan, which have only an error."""
    if not holds_sweep(sweep):
        return []
    names = {*_listed(sweep), *(error.stem for error in _errors(sweep))}
    return [sweep / name for name in sorted(filter(_is_name, names))]


def sweep_of(run: Path) -> Path | None:
    """The sweep that has planned a run in this folder, which may not exist yet."""
    folder = run.resolve()
    return folder.parent if folder in planned_folders(folder.parent) else None


def log_of(run: Path) -> Path:
    """The output of a sweep's run."""
    return run.parent / "logs" / f"{run.name}.log"


def error_of(run: Path) -> Path:
    """Says why a run failed in the sweep's last command, since it may have no folder to say so."""
    return log_of(run).with_suffix(_ERROR)


def launch_mark_of(run: Path) -> Path:
    """Is there while the sweep has a process for the run, which makes its folder only after its imports."""
    return log_of(run).with_suffix(_LAUNCHED)


@contextlib.contextmanager
def claimed(out: Path, runs: Iterable[Path]) -> Iterator[Path]:
    """Locks the folder and lists the planned runs. Yields a path to it, which on Linux outlasts a rename."""
    if (out / liveness.RUN_FILE).exists():
        raise InputError(f"{out} is a run folder; choose another --out")
    in_use = InputError(f"{out} is in use by another sweep")
    with contextlib.ExitStack() as stack:
        try:
            (out / "logs").mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(out / liveness.SWEEP_LOCK, timeout=_LOCK_WAIT_SECONDS))
            if liveness.beats_elsewhere(out):
                raise in_use
            for earlier in [*_errors(out), *(out / "logs").glob(f"*{_LAUNCHED}")]:
                earlier.unlink()
            names = sorted({*_listed(out), *(run.name for run in runs)})
            write_atomically(out / SWEEP_FILE, json.dumps({"runs": names}, indent=2).encode())
        except filelock.Timeout:
            raise in_use from None
        except OSError as error:
            raise InputError(f"cannot write to {out}: {error.strerror}") from None
        yield stack.enter_context(followed(out)) or out.absolute()


def _listed(sweep: Path) -> list[str]:
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
        names = json.loads((sweep / SWEEP_FILE).read_bytes())["runs"]
        if isinstance(names, list):
            return [name for name in names if isinstance(name, str)]
    return []


def _is_name(text: str) -> bool:
    """Whether it can name a folder directly within another."""
    with contextlib.suppress(UnicodeError):
        return os.fsencode(text) not in (b"", b".", b"..") and not {"/", "\0"} & set(text)
    return False


def _errors(sweep: Path) -> list[Path]:
    return list((sweep / "logs").glob(f"*{_ERROR}"))
