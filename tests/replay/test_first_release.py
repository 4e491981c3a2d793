"""Runs and replay servers of the first release and of today, with each other. Needs the repository's history."""

import contextlib
import subprocess
import sys

import pytest

import joyride
from benchmarks import frozen
from joyride.runtime import saved_replay
from tests.making import QUIET, SMALL_Q, as_flags, resume, status_of, train

pytestmark = pytest.mark.slow
FIRST_RELEASE = "94e5630ca0e4fa19f151ba187d263c68c5db97f9"
JOYRIDE = [sys.executable, "-u", "-P", "-m", "joyride"]


@contextlib.contextmanager
def server(environment):
    command = [*JOYRIDE, "replay-server", "--port", "0"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield {"layout.replay_servers": process.stdout.readline().split()[4]}
        finally:
            process.terminate()


def test_an_old_server_holds_todays_transitions_and_is_refused_for_other_records(tmp_path):
    with server(frozen.environment(FIRST_RELEASE)) as served:
        for env, preset, records in [("CartPole-v1", "r2d2", "sequences"), ("Pendulum-v1", "sac", "transitions with")]:
            with pytest.raises(joyride.InputError, match=f"older release, which cannot hold {records}"):
                train(tmp_path / preset, env, preset, served | {"env.count": 8, "algo.pacing": "synchronous"}, steps=64)
        runs = [
            train(tmp_path / name, "CartPole-v1", "rainbow", SMALL_Q | given, steps=700)
            for name, given in (("served", served), ("alone", {}))
        ]
    assert runs[0].weights_sha256 == runs[1].weights_sha256


def test_several_learners_use_an_old_server(tmp_path):
    flags = {"steps": 400, "actors": 1, "learners": 2}
    with server(frozen.environment(FIRST_RELEASE)) as served:
        old = train(tmp_path / "old", "CartPole-v1", "rainbow", SMALL_Q | served, **flags)
    assert old.weights_sha256 == train(tmp_path / "new", "CartPole-v1", "rainbow", SMALL_Q, **flags).weights_sha256


def test_an_old_run_uses_todays_server(tmp_path):
    with server(None) as served:
        for name, given in (("served", served), ("alone", {})):
            flags = ["--preset", "rainbow", "--steps", "700", "--actors", "0", "--run-dir", tmp_path / name]
            command = [*JOYRIDE, "train", "CartPole-v1", *flags, *as_flags(QUIET | SMALL_Q | given)]
            subprocess.run(command, env=frozen.environment(FIRST_RELEASE), check=True)
    assert status_of(tmp_path / "served")["weights_sha256"] == status_of(tmp_path / "alone")["weights_sha256"]


def test_checkpoints_link_to_earlier_ones_with_an_old_server_too(tmp_path, monkeypatch):
    monkeypatch.setattr(saved_replay, "SEGMENT_BYTES", 1)
    given = SMALL_Q | {"replay.capacity": 400, "checkpoint.every_steps": 128, "replay.beta": 0.5}
    with server(frozen.environment(FIRST_RELEASE)) as served:
        train(tmp_path / "served", "CartPole-v1", "rainbow", given | served, steps=640)
        assert any(file.stat().st_nlink > 1 for file in tmp_path.glob("served/checkpoints/*/*"))
        resumed = resume(tmp_path / "served", steps=896)
    assert (
        resumed.weights_sha256 == train(tmp_path / "alone", "CartPole-v1", "rainbow", given, steps=896).weights_sha256
    )
