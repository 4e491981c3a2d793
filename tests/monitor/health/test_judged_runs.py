"""Verdicts of real runs: in status.json, in the terminal and in Python."""

import io
from dataclasses import replace

import pytest
from rich.console import Console

import joyride
from benchmarks.learning import health
from joyride.monitor import display
from joyride.monitor.status import Status, Verdict
from joyride.storage.run_info import run_info
from tests.making import config_for, resume, status_of, train
from tests.processes import wait_until

TINY = {"env.count": 4, "algo.rollout_steps": 32, "algo.epochs": 2, "net.hidden": 16, "log.every_steps": 128}
RUNNING = Status("running", "training", 512, 512, 4, 1, 0, None, None, None, 0, 0, "cpu")
DORMANT = Verdict("dormant", "99% of [bold] units")


def codes(verdicts):
    return [verdict["code"] for verdict in verdicts]


def test_a_verdict_is_shown_stays_on_the_finished_run_and_survives_a_resume(tmp_path, capsys):
    given = TINY | {"algo.lr": 1, "net.activation": "relu", "algo.entropy_weight": 0}
    given |= {"env.max_episode_frames": 10}  # too few to reach the goal
    result = train(tmp_path, "MountainCar-v0", settings=given, steps=2560, quiet=False)
    out, err = capsys.readouterr()
    assert result.health == status_of(tmp_path)["health"]
    assert "entropy_collapsed" in codes(result.health)
    assert "joyride: entropy_collapsed: The policy no longer explores" in err
    assert "\nhealth: entropy_collapsed: The policy no longer explores" in out

    assert resume(tmp_path).health == result.health
    # One more line could bring no verdict without the earlier ones.
    assert "entropy_collapsed" in codes(resume(tmp_path, steps=2688).health)


def test_a_run_that_fails_on_nan_has_diverged_and_says_so_once(tmp_path, capsys):
    with pytest.raises(joyride.RunError, match="training diverged"):
        train(tmp_path, "CartPole-v1", settings=TINY | {"algo.lr": 1e30}, steps=1024)
    status = status_of(tmp_path)
    assert status["health"] == [{"code": "diverged", "message": status["error"]}]
    assert capsys.readouterr().err == ""


def test_a_stuck_loop_is_judged_while_it_is_stuck(tmp_path, capsys):
    """A slow machine may stall at an earlier step too."""

    def hang(event):
        if event.kind == "progress" and event.agent_steps == 256:
            wait_until(lambda: "stuck at step 256" in str(status_of(tmp_path)["health"]), "the verdict")

    given = TINY | {"layout.actor_timeout_seconds": 0.2}
    assert train(tmp_path, "CartPole-v1", settings=given, steps=384, callback=hang).health == []
    err = capsys.readouterr().err
    assert "stalled: The run has been stuck at step" in err
    assert "stalled has cleared" in err


def test_the_display_announces_each_change_once(capsys):
    shown = display.Display(run_info(config_for("CartPole-v1")), quiet=False)
    for verdicts in ([DORMANT], [replace(DORMANT, message="98%")], [], []):
        shown.show(replace(RUNNING, health=verdicts))
    out, err = capsys.readouterr()
    assert err == "joyride: dormant: 99% of [bold] units\njoyride: dormant has cleared, at 512 steps\n"
    assert out.endswith("| health dormant\n")


def test_the_live_display_has_the_message(monkeypatch):
    screen = io.StringIO()
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setattr(
        display, "Console", lambda: Console(file=screen, force_terminal=True, force_interactive=True, _environ={})
    )
    shown = display.Display(run_info(config_for("CartPole-v1")), quiet=False)
    shown.show(replace(RUNNING, health=[DORMANT]))
    drawn = screen.getvalue()
    shown.close()
    assert "dormant\x1b[0m: 99% of [bold] units" in drawn


@pytest.mark.slow
@pytest.mark.parametrize("name", ["huge-gradients", "one-action", "tiny-rate", "quick-target", "dead-units"])
def test_a_run_made_sick_gets_its_verdict(tmp_path, name):
    """On another processor a seed takes another path, on which the verdict may clear again."""
    case = health.SICK[name]
    health.train(case, 1, tmp_path)
    appeared, at_end = health.judged_run(tmp_path)
    assert case.verdict in appeared
    assert at_end == set(codes(status_of(tmp_path)["health"]))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo-low-entropy", "ppo-negative", "ppo-solved-early", "dqn-fast", "qr-dqn"])
def test_a_healthy_run_never_gets_one(tmp_path, name):
    health.train(health.HEALTHY[name], 1, tmp_path)
    assert health.judged_run(tmp_path) == ({}, set())
