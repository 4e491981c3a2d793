import os

import pytest

from benchmarks.learning import baselines
from benchmarks.learning.baselines import Baseline
from joyride.config import files as config_files
from tests.making import config_for


def test_a_point_is_the_mean_of_the_last_tenth_or_of_the_last_ten_episodes():
    few = [{"agent_steps": 5000 * i, "score": i} for i in range(1, 21)]
    many = [{"agent_steps": 100_000 + 1000 * i, "score": 100 + i} for i in range(1, 151)]
    assert baselines.reduced(few + many, 399_000) == {
        100_000: (15.5, 10),
        200_000: (190.5, 20),
        250_000: (238, 25),
    }


def test_with_a_window_a_point_is_the_mean_since_the_point_before():
    episodes = [{"agent_steps": 10 * i, "score": i} for i in range(1, 13)]
    assert baselines.reduced(episodes, 120, window=50) == {50: (3, 5), 100: (8, 5)}


@pytest.mark.slow
def test_a_run_stops_short_of_its_budget_and_goes_on_from_there(tmp_path, monkeypatch):
    monkeypatch.setattr(baselines, "_POLL_SECONDS", 0.1)
    first, further = (Baseline("ppo-vector", "CartPole-v1", until, ("steps=10M",)) for until in (1, 10**9))
    assert not baselines.is_done(first, tmp_path)
    assert baselines.train(first, tmp_path, os.environ)
    stopped_at = baselines.status_of(tmp_path / first.name)["agent_steps"]
    assert not baselines.is_done(further, tmp_path)

    assert baselines.train(Baseline(first.preset, first.env, stopped_at + 1, first.settings), tmp_path, os.environ)
    assert baselines.status_of(tmp_path / first.name)["resumed_at_steps"] == stopped_at


def test_every_queued_run_is_valid_and_within_its_budget():
    for baseline in baselines.QUEUE:
        config = config_for(baseline.env, baseline.preset, config_files.read_assignments(baseline.settings))
        assert baseline.until <= config.steps


def test_the_queue_says_how_to_repeat_a_run_that_it_skips(tmp_path, monkeypatch, capsys):
    baseline = baselines.QUEUE[0]
    monkeypatch.setattr(baselines, "RUNS", tmp_path / "runs")
    monkeypatch.setattr(baselines, "CURVES", tmp_path)
    monkeypatch.setattr("os.nice", lambda increment: 0)  # these two would outlast the test
    monkeypatch.setattr("signal.signal", lambda number, handler: None)
    baseline.curve_file.parent.mkdir(exist_ok=True)
    baseline.curve_file.write_text(f"agent_steps,score,episodes\n{baseline.until},1.0,10\n")
    assert baselines.run_queue([baseline]) == 0
    assert f"{baseline.name} is done; to repeat it, delete its files from {tmp_path}" in capsys.readouterr().out
