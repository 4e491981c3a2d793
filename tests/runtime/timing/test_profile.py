"""`--profile`."""

import json
import math
from collections import Counter

import pytest
from typer.testing import CliRunner

from joyride.app.cli import app
from joyride.core.stopwatch import stopwatch
from tests.making import SMALL_Q, as_flags, resume, train
from tests.simulated_gpu.simulation import simulated_gpu

SMALL = {"env.count": 2, "algo.rollout_steps": 4, "net.hidden": 8}
ROUND = 8


@pytest.fixture(autouse=True)
def whole_profiles(monkeypatch):
    monkeypatch.setattr("joyride.runtime.timing.profile._ENOUGH_SECONDS", math.inf)


def spans(folder):
    events = json.loads((folder / "profile.json").read_text())["traceEvents"]
    return Counter(event["name"] for event in events if event.get("cat") == "user_annotation")


def optimiser_steps(folder):
    return sum(count for name, count in spans(folder).items() if name.startswith("Optimizer.step"))


def test_a_profile_holds_four_rounds_after_the_warm_up_and_changes_no_bit(tmp_path, capsys):
    settings = SMALL_Q | SMALL | {"replay.warmup_steps": 40, "algo.steps_per_update": ROUND}
    plain = train(tmp_path / "plain", "CartPole-v1", "dqn", settings, steps=16 * ROUND)
    folder = tmp_path / "profiled"
    profiled = train(folder, "CartPole-v1", "dqn", settings, steps=16 * ROUND, profile=True, quiet=False)
    assert profiled.weights_sha256 == plain.weights_sha256
    assert (folder / "config.toml").read_text() == (tmp_path / "plain/config.toml").read_text()
    assert not (tmp_path / "plain/profile.json").exists()
    assert spans(folder).keys() >= {"simulator", "inference", "transfer", "forward_backward", "replay"}
    assert optimiser_steps(folder) == 4
    assert f"{folder}/profile.json holds 4 rounds of the learner's process, from step 64" in capsys.readouterr().out
    assert stopwatch().on_switch is None


def test_a_short_run_and_its_resume_get_a_profile_and_a_finished_run_is_told_why_not(tmp_path, caplog):
    flags = ["--actors", "0", "--profile", *as_flags(SMALL), "--set", "algo.lr=0.001"]
    command = ["train", "CartPole-v1", "--preset", "a2c", "--steps", str(ROUND), "--run-dir", str(tmp_path), *flags]
    assert CliRunner().invoke(app, command).exit_code == 0
    assert optimiser_steps(tmp_path) == 1
    assert CliRunner().invoke(app, ["resume", str(tmp_path), "--steps", str(3 * ROUND), *flags[:3]]).exit_code == 0
    assert optimiser_steps(tmp_path) == 2
    assert "no profile" not in caplog.text
    resume(tmp_path, profile=True)
    assert "there is no profile" in caplog.text


def test_a_run_that_fails_while_it_is_traced_still_writes_its_profile(tmp_path):
    def fail(event):
        if event.agent_steps == 5 * ROUND:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        train(tmp_path, "CartPole-v1", "a2c", SMALL | {"log.every_steps": 1}, steps=800, profile=True, callback=fail)
    assert optimiser_steps(tmp_path) == 2
    assert stopwatch().on_switch is None


def test_a_profile_changes_no_bit_on_a_gpu(tmp_path):
    with simulated_gpu():
        plain, profiled = (
            train(tmp_path / str(on), "CartPole-v1", "a2c", SMALL, steps=8 * ROUND, device="cuda", profile=on)
            for on in (False, True)
        )
    assert profiled.weights_sha256 == plain.weights_sha256
    assert spans(tmp_path / "True")["forward_backward"]
