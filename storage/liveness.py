"""Whether a run or a sweep is alive, as any machine that shares its folder can tell.

It is alive while it holds its lock. Where that cannot be seen, from another host or on a file system without locks,
it is alive if it has touched its heartbeat file in the last minute.
"""

import contextlib
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..core.files import probed_lock, write_atomically

RUN_FILE = "run.json"
SWEEP_LOCK = "logs/.lock"
HEARTBEAT_FILE = "heartbeat.json"
_BEAT_SECONDS = 0.5
_SILENT_SECONDS = 60.0  # allows for a slow file server, and for clocks that differ a little
_LISTEN_SECONDS = 5.0


@dataclass(frozen=True)
class Heartbeat:
    """Of the process that has a folder, or that had it when it was killed."""

    host: str
    pid: int
    beat_at: float = 0.0
    id: str | None = None  # new at each start; None for the releases that took no stop requests
    thread: int | None = None
    earlier_status: int | None = None  # when the status.json that it found was written

    @property
    def is_here(self) -> bool:
        return self.host == socket.gethostname()

    @property
    def is_recent(self) -> bool:
        return time.time() - self.beat_at < _SILENT_SECONDS


def is_live(folder: Path) -> bool:
    """Whether a run or a sweep is at work in the folder, also one that is still starting."""
    with _probed(folder) as is_alive:
        return is_alive


def live_status(folder: Path) -> dict[str, Any]:
    """The content of status.json, but `killed` for a dead run that says `running`, and `starting` during a resume."""
    with _probed(folder) as is_alive:
        heartbeat = read_heartbeat(folder)
        is_starting = heartbeat is not None and heartbeat.earlier_status == _status_time(folder)
        status = stored_status(folder)
    if status and is_alive and is_starting:
        return status | {"state": "running", "phase": "starting", "error": None}
    if status.get("state") != "running":
        return status
    if not is_alive:
        return status | {"state": "killed", "phase": "stopped"}
    if heartbeat and heartbeat.id and heartbeat.is_here and not heartbeat.is_recent:
        return status | {"steps_per_second": 0.0, "health": [_silence(heartbeat)]}
    return status


def _silence(heartbeat: Heartbeat) -> dict[str, str]:
    """The verdict of a run that holds its lock, but cannot judge itself."""
    message = (
        "Its process has given no sign of life for over a minute. "
        f"If it is suspended, as after Ctrl-Z, `kill -CONT {heartbeat.pid}` continues it."
    )
    return {"code": "stalled", "message": message}


def stored_status(folder: Path) -> dict[str, Any]:
    """The content of status.json, or an empty dict."""
    with contextlib.suppress(OSError, ValueError, TypeError, RecursionError):
        return dict(json.loads((folder / "status.json").read_bytes()))
    return {}


def read_heartbeat(folder: Path) -> Heartbeat | None:
    """A run without a heartbeat file, such as one of an earlier release, still rewrites its status every second."""
    with contextlib.suppress(OSError, ValueError, TypeError, RecursionError):
        stored, beat_at = _read_dated(folder / HEARTBEAT_FILE)
        return Heartbeat(**stored | {"beat_at": beat_at})
    with contextlib.suppress(OSError, ValueError, TypeError, LookupError, RecursionError):
        status, beat_at = _read_dated(folder / "status.json")
        if status["state"] == "running":
            learner = status["processes"][0]
            return Heartbeat(learner["host"], learner["pid"], beat_at)
    return None


def beats_elsewhere(folder: Path) -> bool:
    """Whether another host is at work in a folder whose lock this one got, as happens if they do not share locks.

    It listens whatever the heartbeat's age, so that a wrong clock never lets two runs write to one folder.
    """
    before = read_heartbeat(folder)
    if before is None or before.is_here:
        return False
    time.sleep(_LISTEN_SECONDS)
    return read_heartbeat(folder) not in (before, None)


@contextlib.contextmanager
def beating(folder: Path, on_beat: Callable[[str], None]) -> Iterator[str]:
    """Keeps a locked folder's heartbeat, and yields its id. A thread calls `on_beat` with the id after each beat."""
    path = folder / HEARTBEAT_FILE
    own_id = uuid.uuid4().hex
    heartbeat = Heartbeat(
        socket.gethostname(), os.getpid(), id=own_id, thread=threading.get_ident(), earlier_status=_status_time(folder)
    )
    stored = {key: value for key, value in asdict(heartbeat).items() if key != "beat_at"}  # the file's own time
    done = threading.Event()

    def beat() -> None:
        while not done.wait(_BEAT_SECONDS):
            with contextlib.suppress(OSError):  # the run's own writes report a lost folder
                os.utime(path, (time.time(),) * 2)  # by this host's clock, and not the file server's
            on_beat(own_id)

    write_atomically(path, json.dumps(stored).encode())
    thread = threading.Thread(target=beat, name="joyride-heartbeat", daemon=True)
    thread.start()
    try:
        yield own_id
    finally:
        done.set()
        thread.join()
        with contextlib.suppress(OSError):
            path.unlink()


@contextlib.contextmanager
def _probed(folder: Path) -> Iterator[bool]:
    """A run that is not alive cannot start within."""
    lock = folder / RUN_FILE if os.access(folder / RUN_FILE, os.F_OK) else folder / SWEEP_LOCK
    with probed_lock(lock) as is_held:
        if is_held or (heartbeat := read_heartbeat(folder)) is None:
            yield bool(is_held)
        else:
            sees_lock = is_held is not None and heartbeat.is_here
            yield not sees_lock and heartbeat.is_recent


def _read_dated(path: Path) -> tuple[Any, float]:
    """NFS gives a file's true time only once the file is opened."""
    with path.open("rb") as file:
        return json.load(file), os.fstat(file.fileno()).st_mtime


def _status_time(folder: Path) -> int | None:
    with contextlib.suppress(OSError):
        return (folder / "status.json").stat().st_mtime_ns
    return None
