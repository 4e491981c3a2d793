"""An environment may do what it could in a plain loop."""

import signal

import pytest
import torch

import joyride
from joyride.envs.catalog import EnvironmentMaker
from tests.making import QUIET, as_flags, config_for, lines, resume, status_of, train

UNRULY = "tests.envs.unruly"
TINY = {"env.count": 4, "env.group_size": 2, "algo.rollout_steps": 8, "net.hidden": 8}


def test_it_may_take_gradients(tmp_path):
    given = TINY | {"eval.every_steps": 64, "eval.episodes": 1}
    plain, result = (
        train(tmp_path / name, f"{UNRULY}:{name}", "a2c", given, steps=128) for name in ("Paying", "Differentiating")
    )
    assert result.weights_sha256 == plain.weights_sha256
    assert len(lines(result.run_dir / "evaluations.jsonl")) == 2
    assert joyride.evaluate(result.run_dir) == joyride.evaluate(plain.run_dir)


def test_it_may_change_its_process_and_the_run_is_the_same(tmp_path, launcher):
    (tmp_path / "elsewhere").mkdir()
    flags = "--preset", "a2c", "--actors", 0, "--steps", "100M", "--run-dir", "run", *as_flags(QUIET | TINY)
    run = launcher.start("train", f"{UNRULY}:Meddling", *flags, env={"ELSEWHERE": str(tmp_path / "elsewhere")})
    run.run_dir = tmp_path / "run"
    run.wait_for(lambda status: status["agent_steps"])
    run.process.terminate()
    status = run.finish(128 + signal.SIGTERM).status()
    plain = train(tmp_path / "plain", f"{UNRULY}:Paying", "a2c", TINY, steps=status["agent_steps"])
    assert (status["state"], status["weights_sha256"]) == ("interrupted", plain.weights_sha256)
    assert list((tmp_path / "elsewhere").iterdir()) == []


def test_the_calling_program_may_have_turned_gradients_off(tmp_path):
    with torch.no_grad():
        result = train(tmp_path / "a", "CartPole-v1", "a2c", TINY, steps=64)
    assert result.weights_sha256 == train(tmp_path / "b", "CartPole-v1", "a2c", TINY, steps=64).weights_sha256


def test_one_that_exits_fails_the_run_which_is_saved(tmp_path):
    with pytest.raises(joyride.RunError, match=r"SystemExit: 3; saved at step [1-9].*joyride resume") as failure:
        train(tmp_path, f"{UNRULY}:Quitting", "a2c", TINY, steps=10_000)
    assert isinstance(failure.value.__cause__.__cause__, SystemExit)
    assert str(failure.value).endswith(f"joyride resume {tmp_path} --set layout.actors=0")
    status = status_of(tmp_path)
    assert (status["state"], status["checkpoint_steps"]) == ("failed", status["agent_steps"])


@pytest.mark.slow
def test_one_that_crashes_in_a_seeded_episode_is_got_past_in_training_and_in_evaluation(tmp_path, launcher):
    given = QUIET | TINY | {"eval.every_steps": 640, "eval.episodes": 1000}
    flags = "--preset", "a2c", "--actors", 1, "--steps", 640, "--run-dir", tmp_path / "run", *as_flags(given)
    run = launcher.run("train", f"{UNRULY}:Crashing", *flags)
    assert "actor 0 starts new episodes" in run.stderr
    assert "3 times in one evaluation; training goes on" in run.stderr
    assert run.status()["state"] == "finished"


@pytest.mark.slow
def test_each_is_closed_however_slowly(tmp_path, launcher):
    (leases := tmp_path / "leases").mkdir()
    given = QUIET | TINY | {"env.count": 2, "env.group_size": 1}
    flags = "--preset", "a2c", "--actors", 1, "--steps", 32, "--run-dir", tmp_path / "run", *as_flags(given)
    launcher.run("train", f"{UNRULY}:Leasing", *flags, env={"LEASES": str(leases), "CLOSE_SECONDS": "0.7"})
    assert list(leases.iterdir()) == []


def test_each_is_closed_when_a_later_one_cannot_be_made(tmp_path, monkeypatch):
    (leases := tmp_path / "leases").mkdir()
    monkeypatch.setenv("LEASES", str(leases))
    monkeypatch.setenv("LICENCES", "3")
    with pytest.raises(joyride.RunError, match="no licence is left"):
        train(tmp_path / "run", f"{UNRULY}:Leasing", "a2c", TINY, steps=32)
    assert list(leases.iterdir()) == []


@pytest.mark.parametrize("name", ["Unseeded", "Sticky"])
def test_one_that_does_not_repeat_itself_gets_one_warning(tmp_path, capsys, name):
    train(tmp_path, f"{UNRULY}:{name}", "a2c", TINY, steps=96)
    assert capsys.readouterr().err.count("does not repeat itself") == 1


def test_a_resume_that_cannot_restore_an_episode_says_why(tmp_path, capsys):
    train(tmp_path, "tests.toys:Unrepeatable", "a2c", TINY, steps=96)
    capsys.readouterr()
    resume(tmp_path, steps=192)
    assert capsys.readouterr().err.count("does not repeat itself") == 1


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "Blackjack-v1", "tests.toys:Mirror"])
def test_one_that_repeats_itself_is_not_accused(env):
    assert EnvironmentMaker(config_for(env).env).repeat_themselves()


def test_a_file_name_gets_the_right_hint():
    with pytest.raises(joyride.InputError, match=r"leave out the \.py: write my_task before the colon"):
        joyride.train("my_task.py:make")
