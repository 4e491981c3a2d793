"""Stop requests, which go through the folder, so that they reach a run or a sweep on any machine that shares it.

A request holds the id of the heartbeat that it is meant for, so it never stops a later start.
"""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..core.errors import InputError, command_for, say, warn
from . import liveness
from .liveness import Heartbeat
from .sweep_folder import holds_sweep, log_of, planned_folders, sweep_of

_REQUEST_FILE = "stop-request"
_RUN_REQUEST = ".stop-request"  # to a sweep, beside the log of the run that it is to stop
_TICK_SECONDS = 0.1
_HEARTBEAT_TICKS = 20  # a process takes its lock a moment before its first heartbeat
_FIRST_NOTE_SECONDS = 15
_NOTE_SECONDS = 60


class _Request(NamedTuple):
    folder: Path  # of the run or the sweep that is asked
    heartbeat: Heartbeat
    file: Path  # which is deleted once the request is met

    @property
    def is_open(self) -> bool:
        if not liveness.is_live(self.folder):
            return False
        now = liveness.read_heartbeat(self.folder)
        if now and now.id != self.heartbeat.id:  # it has been started again
            return False
        return self.file.name == _REQUEST_FILE or self.file.exists()


def ask_to_stop(folder: str | Path) -> bool:
    """Asks a run or a sweep to save and end, and returns at once. False if neither it nor its sweep runs."""
    return bool(_ask(Path(folder)))


def stop(folder: str | Path, *, quiet: bool = False) -> bool:
    """Saves and ends a run or a sweep, and returns when it has ended. False if neither it nor its sweep ran."""
    folder = Path(folder)
    requests = _ask(folder)
    if any(_is_this_thread(request.heartbeat) for request in requests):
        return True  # called by the run's own code, so it can only end once this has returned
    note_at = time.monotonic() + _FIRST_NOTE_SECONDS
    for request in requests:
        while request.is_open:
            if time.monotonic() > note_at:
                warn(_waiting_note(request))
                note_at = time.monotonic() + _NOTE_SECONDS
            time.sleep(_TICK_SECONDS)
    if not quiet:
        describe = _sweep_outcome if holds_sweep(folder) else _run_outcome
        say(describe(folder, bool(requests)))
    return bool(requests)


@contextlib.contextmanager
def taking_requests(folder: Path, on_request: Callable[[], None] = lambda: None) -> Iterator[str]:
    """For the process that has locked the folder. Keeps its heartbeat, and yields the heartbeat's id."""

    def look(own_id: str) -> None:
        if is_asked(folder, own_id):
            on_request()

    try:
        with liveness.beating(folder, look) as own_id:
            yield own_id
    finally:
        with contextlib.suppress(OSError):
            (folder / _REQUEST_FILE).unlink()


def is_asked(folder: Path, own_id: str) -> bool:
    return _is_for(own_id, folder / _REQUEST_FILE)


def runs_to_stop(sweep: Path, own_id: str) -> list[Path]:
    """The runs that a sweep is asked to stop, or not to start."""
    requests = (sweep / "logs").glob(f"*{_RUN_REQUEST}")
    return [sweep / request.stem for request in requests if _is_for(own_id, request)]


def confirm_stop(run: Path) -> None:
    """Says that a sweep has no more to do with the run."""
    log_of(run).with_suffix(_RUN_REQUEST).unlink(missing_ok=True)


def _is_for(own_id: str, request: Path) -> bool:
    with contextlib.suppress(OSError):
        return request.read_bytes() == own_id.encode()
    return False


def _ask(folder: Path) -> list[_Request]:
    """A sweep is asked before its runs, so that it knows why they end."""
    try:
        if holds_sweep(folder):
            files = {each: each / _REQUEST_FILE for each in [folder, *planned_folders(folder)]}
        elif sweep := sweep_of(folder):
            files = {sweep: log_of(folder.resolve()).with_suffix(_RUN_REQUEST), folder: folder / _REQUEST_FILE}
        elif (folder / liveness.RUN_FILE).exists():
            files = {folder: folder / _REQUEST_FILE}
        else:
            what = "is not the folder of a run or a sweep" if folder.exists() else "does not exist"
            raise InputError(f"{folder} {what}; `joyride status` lists them")
        requests = [_Request(each, beat, file) for each, file in files.items() if (beat := _listener(each))]
        for request in requests:
            request.file.write_text(str(request.heartbeat.id))
    except OSError as error:
        raise InputError(f"cannot stop {folder}, which takes writing to {error.filename}: {error.strerror}") from None
    return requests


def _listener(folder: Path) -> Heartbeat | None:
    """None if nothing runs in the folder."""
    for _ in range(_HEARTBEAT_TICKS):
        if not liveness.is_live(folder):
            return None
        if (heartbeat := liveness.read_heartbeat(folder)) and heartbeat.id:
            return heartbeat
        time.sleep(_TICK_SECONDS)
    how = f"`kill {heartbeat.pid}` on {heartbeat.host}" if heartbeat else "Ctrl-C or `kill` on its process"
    raise InputError(
        f"{folder} was started by an earlier release of Joyride, which takes no stop requests; {how} saves and ends it"
    )


def _is_this_thread(heartbeat: Heartbeat) -> bool:
    return heartbeat.is_here and (heartbeat.pid, heartbeat.thread) == (os.getpid(), threading.get_ident())


def _waiting_note(request: _Request) -> str:
    heartbeat = request.heartbeat
    phase = liveness.live_status(request.folder).get("phase")
    return (
        f"still waiting for {request.folder}{f' ({phase})' if phase else ''}. The request holds even if you press "
        f"Ctrl-C. If it hangs, `kill -9 {heartbeat.pid}` on {heartbeat.host} ends it without saving"
    )


def _run_outcome(folder: Path, was_asked: bool) -> str:
    status = liveness.live_status(folder)
    state = status.get("state")
    if state == "finished":
        return f"{folder} has finished"
    if not status:
        return f"{folder} {'has stopped before its first step' if was_asked else 'is not running'}"
    what = {
        "killed": "is not running: it was killed",
        "failed": "is not running: it has failed",
        "running": "has stopped and was started again",
    }.get(str(state), "has stopped" if was_asked else "is not running: it was stopped")
    saved = status.get("checkpoint_steps")
    where = "" if saved is None else f", and is saved at step {saved:,}"
    return f"{folder} {what}{where}; continue with: {command_for('resume', folder)}"


def _sweep_outcome(folder: Path, was_asked: bool) -> str:
    states = [liveness.live_status(run).get("state") for run in planned_folders(folder)]
    finished = states.count("finished")
    what = "has stopped" if was_asked else "is not running"
    if not states:
        return f"{folder} {what}, and lists no runs"
    if finished == len(states):
        return f"{folder} has finished"
    command = command_for("resume", folder)
    return f"{folder} {what}, with {finished} of {len(states)} runs finished; continue with: {command}"
