import errno
import json
import os
import socket
import time
import types

import pytest

from joyride import InputError
from joyride.storage import liveness, sweep_folder
from joyride.storage.run_folder import RunFolder, read_status


def left_running(folder, host, seconds_ago, file):
    """A folder whose lock is free here, and whose run last wrote `file` that long ago."""
    with RunFolder(folder).claimed():
        pass
    process = {"host": host, "pid": 1}
    (folder / "status.json").write_text(json.dumps({"state": "running", "processes": [process]}))
    if file == "heartbeat.json":
        (folder / file).write_text(json.dumps(process | {"id": "a"}))
    os.utime(folder / file, (time.time() - seconds_ago,) * 2)


@pytest.mark.parametrize("file", ["heartbeat.json", "status.json"])
@pytest.mark.parametrize(
    ("host", "has_locks", "seconds_ago", "state"),
    [
        ("here", True, 0, "killed"),
        ("here", False, 0, "running"),
        ("here", False, 61, "killed"),
        ("there", True, 0, "running"),
        ("there", True, 61, "killed"),
    ],
)
def test_where_the_lock_cannot_be_seen_the_heartbeat_tells(
    tmp_path, monkeypatch, file, host, has_locks, seconds_ago, state
):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("socket.gethostname", lambda: "here")
    left_running(tmp_path, host, seconds_ago, file)
    if not has_locks:
        monkeypatch.setattr("fcntl.flock", no_locks)
    assert read_status(tmp_path)["state"] == state


def test_a_resume_is_starting_until_it_has_written_a_status(tmp_path):
    with RunFolder(tmp_path).claimed():
        (tmp_path / "status.json").write_text(json.dumps({"state": "failed", "error": "old", "agent_steps": 8}))
        os.utime(tmp_path / "status.json", (0, 0))
        with liveness.beating(tmp_path, lambda _: None):
            assert read_status(tmp_path) == {"state": "running", "phase": "starting", "error": None, "agent_steps": 8}
            (tmp_path / "status.json").write_text(json.dumps({"state": "finished"}))
            assert read_status(tmp_path) == {"state": "finished"}


def test_a_sweep_is_alive_while_it_has_its_folder(tmp_path):
    with sweep_folder.claimed(tmp_path, []):
        assert liveness.is_live(tmp_path)
    assert not liveness.is_live(tmp_path)


def test_a_suspended_run_is_stalled(tmp_path):
    left_running(tmp_path, socket.gethostname(), 61, "heartbeat.json")
    with RunFolder(tmp_path).claimed():
        status = read_status(tmp_path)
    assert (status["state"], status["steps_per_second"], status["health"][0]["code"]) == ("running", 0, "stalled")


@pytest.mark.parametrize("clock_behind", [1, 3600])
def test_a_host_that_shares_no_locks_cannot_take_a_live_run_but_a_killed_one(tmp_path, monkeypatch, clock_behind):
    left_running(tmp_path, "there", clock_behind, "heartbeat.json")
    clock = types.SimpleNamespace(time=time.time, sleep=lambda _: (tmp_path / "heartbeat.json").touch())
    monkeypatch.setattr(liveness, "time", clock)  # and not `time.sleep`, which any thread may call
    with pytest.raises(InputError, match="in use by another run"), RunFolder(tmp_path).claimed():
        pass
    clock.sleep = lambda _: None
    with RunFolder(tmp_path).claimed() as run_id:
        assert run_id
