import errno
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import joyride
from joyride.runtime.run import Run
from joyride.storage import liveness, stopping
from joyride.storage.run_folder import RunFolder
from tests.making import resume, status_of, train
from tests.processes import wait_until

TINY = {"env.count": 2, "algo.rollout_steps": 16, "net.hidden": 8, "log.every_steps": 32}


def tiny_run(folder, **flags):
    return train(folder, "CartPole-v1", "a2c", TINY, **flags)


def stop_at_once(monkeypatch):
    """Makes a request take effect at the run's next check, however fast the machine is."""
    seen = threading.Event()
    ask = joyride.runtime.signals.StopRequest.ask
    monkeypatch.setattr("joyride.runtime.signals.StopRequest.ask", lambda request: (ask(request), seen.set()))

    def stop(folder):
        assert joyride.stop(folder)  # which does not wait for its own thread
        wait_until(seen.is_set, "the request to be seen")

    return stop


def test_a_stopped_run_returns_and_resumes_to_the_same_weights_despite_a_stale_request(tmp_path, monkeypatch):
    folder = tmp_path / "run"
    stop = stop_at_once(monkeypatch)
    requests = []

    def stop_midway(event):
        if event.agent_steps == 64:
            stop(folder)
            requests.append((folder / "stop-request").read_text())

    stopped = tiny_run(folder, steps=256, callback=stop_midway)
    assert (stopped.state, stopped.agent_steps, status_of(folder)["checkpoint_steps"]) == ("interrupted", 64, 64)
    assert not {"stop-request", "heartbeat.json"} & {path.name for path in folder.iterdir()}

    def wait_for_two_beats(event):
        for _ in range(2 * (event.agent_steps == 96)):
            beat = liveness.read_heartbeat(folder)
            wait_until(lambda beat=beat: liveness.read_heartbeat(folder) != beat, "a heartbeat")

    (folder / "stop-request").write_text(requests[0])
    resumed = resume(folder, callback=wait_for_two_beats)
    assert (resumed.state, resumed.weights_sha256) == ("finished", tiny_run(tmp_path / "b", steps=256).weights_sha256)


def test_a_run_stops_while_it_starts(tmp_path, monkeypatch, capsys):
    stop = stop_at_once(monkeypatch)

    def wait_for_workers(run, *_):
        stop(tmp_path)
        run.supervisor.check_stop()

    monkeypatch.setattr(Run, "start", wait_for_workers)
    result = tiny_run(tmp_path, steps=256)
    assert (result.state, result.agent_steps) == ("interrupted", 0)
    assert "was stopped while it was starting" in capsys.readouterr().err


def test_stop_returns_once_the_run_is_saved_and_says_so_while_it_waits(tmp_path, monkeypatch, capsys):
    is_training = threading.Event()
    noted = threading.Event()
    monkeypatch.setattr(stopping, "_FIRST_NOTE_SECONDS", 0)
    monkeypatch.setattr(stopping, "warn", lambda note: "kill -9" in note and noted.set())

    def stop():
        wait_until(is_training.is_set, "the run")
        return joyride.stop(tmp_path), liveness.is_live(tmp_path), status_of(tmp_path)["checkpoint_steps"]

    def wait_for_the_note(_):
        is_training.set()
        wait_until(noted.is_set, "the note")

    with ThreadPoolExecutor() as pool:
        stopper = pool.submit(stop)
        result = tiny_run(tmp_path, steps="1B", callback=wait_for_the_note)
    assert stopper.result() == (True, False, result.agent_steps)
    assert f"has stopped, and is saved at step {result.agent_steps:,}; continue with" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("state", "line"),
    [("finished", "has finished"), ("running", "it was killed"), ("failed", "has failed"), ("interrupted", "was stop")],
)
def test_a_run_that_is_not_running_is_left_alone(tmp_path, capsys, state, line):
    with RunFolder(tmp_path).claimed():
        (tmp_path / "status.json").write_text(json.dumps({"state": state}))
    assert not joyride.stop(tmp_path)
    assert line in capsys.readouterr().out
    assert not (tmp_path / "stop-request").exists()


def test_what_cannot_be_stopped_is_refused(tmp_path, monkeypatch):
    def read_only(path, _):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    with pytest.raises(joyride.InputError, match="is not the folder of a run or a sweep"):
        joyride.stop(tmp_path)
    with pytest.raises(joyride.InputError, match="does not exist"):
        joyride.stop(tmp_path / "typo")
    monkeypatch.setattr(stopping, "_TICK_SECONDS", 0)
    with RunFolder(tmp_path).claimed():
        (tmp_path / "status.json").write_text(json.dumps({"state": "running", "processes": [{"host": "a", "pid": 7}]}))
        with pytest.raises(joyride.InputError, match=r"earlier release.*`kill 7` on a saves"):
            joyride.stop(tmp_path)
        with stopping.taking_requests(tmp_path):
            monkeypatch.setattr("pathlib.Path.write_text", read_only)
            with pytest.raises(joyride.InputError, match=r"cannot stop .* Read-only file system"):
                joyride.stop(tmp_path)


def test_the_command_imports_no_torch(tmp_path):
    (tmp_path / "run.json").touch()
    command = [sys.executable, "-X", "importtime", "-m", "joyride", "stop", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "is not running" in done.stdout
    assert "torch" not in done.stderr
