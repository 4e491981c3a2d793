"""`make bench`, with made-up times."""

import json
import sys

import pytest

from benchmarks.peers import sides, versus, versus_gpu
from benchmarks.peers.sides import Rates, Side


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """Runs the GPU's table, in which each side has the given rates, or fails without them."""
    monkeypatch.setenv("OUT", str(tmp_path))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("benchmarks.speed.ceiling.ceiling", lambda *_: {"cores": 2, "steps": 1000, "bare_steps": 2000})

    def bench(rates, *flags, installed=("rl_games", "envpool", "stable_baselines3")):
        def run(task, side):
            if side.name not in rates:
                raise RuntimeError("it crashed")
            return rates[side.name]

        monkeypatch.setattr(versus_gpu, "run", run)
        monkeypatch.setattr(sides, "find_spec", lambda package: package in installed)
        status = versus.main(["--device", "cuda", "--presets", "a2c", *flags])
        return status, json.loads((tmp_path / "bench.json").read_text())["games"]["pong"]["presets"]["a2c"]

    return bench


def test_a_ratio_is_to_the_fastest_peer_and_a_failure_stops_nothing(bench, capsys):
    status, figures = bench({"gpu-actor": Rates(600, 6), "AtariVectorEnv": Rates(100, 1), "EnvPool": Rates(200, 2)})
    assert status == 1
    assert figures["cpu-actors"] == {"error": "it crashed"}
    assert figures["gpu-actor"] == {"steps_per_second": 600, "ratio": 3, "share_of_ceiling": 0.6, "runs": [600]}
    assert "| `a2c` | pong | Joyride, gpu-actor | 600 | 3.00 | 60% |" in capsys.readouterr().out


def test_a_peer_that_is_not_installed_is_named_and_is_no_failure(bench, capsys):
    status, figures = bench({"gpu-actor": Rates(600, 6)}, "--layouts", "gpu-actor", installed=["envpool"])
    assert (status, figures["gpu-actor"]["ratio"]) == (0, None)
    assert "not run: stable_baselines3 not installed" in capsys.readouterr().out


def test_a_peer_that_makes_other_updates_gives_no_ratio(bench):
    rates = {"gpu-actor": Rates(600, 6), "EnvPool": Rates(200, 4)}
    status, figures = bench(rates, "--layouts", "gpu-actor", "--arrangements", "EnvPool")
    assert (status, figures["gpu-actor"]["ratio"]) == (1, None)
    assert "different numbers of updates" in figures["EnvPool"]["error"]


@pytest.mark.parametrize(("seconds", "expected"), [(100, Rates(10, 5)), (2, Rates(2, 1))])
def test_the_clock_runs_from_the_first_mark_to_the_last_or_until_time_is_up(seconds, expected, monkeypatch):
    clock = [0]
    monkeypatch.setattr(sides.time, "perf_counter", lambda: clock[0])

    def rows():
        for clock[0], steps in [(0, 0), (50, 10), (51, 12), (52, 14), (53, 40), (99, 42)]:
            yield {"agent_steps": steps, "updates": steps // 2}

    assert sides.timed(rows(), range(10, 41, 10), seconds) == expected


def test_a_side_that_hangs_is_given_up_and_ended(tmp_path, monkeypatch):
    monkeypatch.setattr(sides, "PATIENCE_SECONDS", 0)
    hangs = sides.running(sys.executable, "-c", "import time; time.sleep(600)")
    with pytest.raises(RuntimeError, match="no progress"), hangs as process:
        next(sides.progress(tmp_path / "metrics.jsonl", process))
    assert process.returncode < 0


def test_sides_take_turns_to_go_first():
    assert [side.name for side in sides.in_turns([Side("a"), Side("b")], 3)] == list("abbaab")


@pytest.mark.parametrize("preset", versus_gpu.TRIALS)
def test_on_a_gpu_every_layout_is_valid_and_the_clock_starts_after_several_rounds_of_updates(preset):
    task = versus_gpu.task_of("pong", preset, 10, rehearse=False)
    layouts = versus_gpu.sides_of(task, versus_gpu.LAYOUTS, [], {})
    assert len(layouts) == (2 if preset in ("ppo", "a2c") else 3)
    for side in layouts:
        config = sides.config_of("pong", preset, {**task.settings, **side.settings}, "cuda")
        assert task.marks[0] >= 4 * config.round_steps + task.settings.get("replay.warmup_steps", 0)
