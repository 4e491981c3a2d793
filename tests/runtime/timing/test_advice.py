"""The advice names a flag that applies to the run, or says that none would help."""

import json
import re

import pytest

from joyride.config.files import read_assignments
from joyride.config.keys import is_hyperparameter
from joyride.core.stopwatch import PARTS
from joyride.runtime.timing.advice import Situation, advice
from tests.making import config_for, resume, status_of, train
from tests.runtime.timing.costly import ENV, spend

NOTHING = "no setting is likely to make this run faster here"
GROUPS = {"env.count": 16, "env.group_size": 4}
ONE_GROUP = {"env.count": 8, "env.group_size": 8}
ACTING = {"simulator": 0.7, "inference": 0.2, "forward_backward": 0.1}
LEARNING = {"simulator": 0.1, "forward_backward": 0.9}
FREE = {"cpus": 8, "idle_cpus": 7}
CASES = [
    ("pong", "ppo", GROUPS, ACTING, FREE, "the simulator and inference take 90% of the time; try --actors 4, as 7"),
    ("pong", "ppo", GROUPS, ACTING, {"cpus": 2, "idle_cpus": 1}, "--actors 2, as a core is free"),
    ("pong", "ppo", GROUPS, ACTING, {"cpus": 8, "idle_cpus": 0.2}, NOTHING),  # as in a sweep
    ("pong", "ppo", ONE_GROUP, ACTING, FREE | {"actors": 1}, "--env-workers 8"),
    ("pong", "ppo", ONE_GROUP, ACTING, FREE | {"actors": 1, "env_workers": 8}, NOTHING),
    ("pong", "ppo", ONE_GROUP, ACTING, {}, NOTHING),
    ("pong", "ppo", GROUPS | {"layout.address": "auto"}, ACTING, {"actors": 2}, "--actors 4, if the cluster has"),
    # A third actor would leave one with two groups.
    ("CartPole-v1", "ppo", GROUPS, {"inference": 1}, {"actors": 2, "cpus": 3, "idle_cpus": 1}, NOTHING),
    # A round of 80 steps takes less time than Ray does to pass it on.
    ("CartPole-v1", "a2c", GROUPS, {"simulator": 1}, FREE | {"steps_per_second": 50_000}, NOTHING),
    ("CartPole-v1", "a2c", {}, {"transfer": 0.6, "simulator": 0.4}, {"actors": 1}, "--actors 0"),
    ("pong", "a2c", GROUPS, {"transfer": 0.4, "simulator": 0.6}, {"actors": 4}, NOTHING),
    ("CartPole-v1", "ppo", ONE_GROUP, {"inference": 0.5, "forward_backward": 0.5}, FREE, "--actors 1 --set algo.pol"),
    ("pong", "ppo", {}, LEARNING, FREE, "learner.threads=8"),
    ("pong", "ppo", {}, LEARNING, FREE | {"cuda": True}, "passes take 90% of the time; try a smaller network"),
    ("pong", "ppo", {"layout.learners": 2}, {"transfer": 0.6, "forward_backward": 0.4}, {"actors": 1}, "--learners 1"),
    ("pong", "rainbow", {}, {"replay": 1}, {}, f"replay takes 100% of the time, and {NOTHING}"),
    ("pong", "ppo", {"eval.every_steps": 1000}, {"evaluation": 1}, {}, "eval.every_steps=4000"),
    ("pong", "ppo", {"eval.every_steps": 2_000_000}, {"evaluation": 1}, {}, "eval.episodes=3"),
    ("pong", "ppo", {"eval.every_steps": 1000, "eval.clip_steps": 9}, {"clips": 1}, {}, "eval.clip_steps=0"),
    ("pong", "ppo", {"checkpoint.every_steps": 1000}, {"checkpoints": 1}, {}, "checkpoint.every_steps=4000"),
    ("pong", "dqn", {}, {"checkpoints": 1}, {}, "checkpoint.every_seconds=1200"),
    ("pong", "ppo", GROUPS | {"steps": 20_000}, ACTING, FREE, "too short"),
]


@pytest.mark.parametrize(("env", "preset", "settings", "shares", "machine", "expected"), CASES)
def test_advice(env, preset, settings, shares, machine, expected):
    settings = {"learner.threads": 1, "steps": 10_000_000} | settings
    usual = {"steps_per_second": 1000, "actors": 0, "env_workers": 0, "cpus": 1, "idle_cpus": 0}
    usual |= {"agent_steps": 1_000_000, "cuda": False}
    said = advice(Situation(config_for(env, preset, settings), dict.fromkeys(PARTS, 0) | shares, **usual | machine))
    assert expected in said
    changed = read_assignments(re.findall(r"--set ([^\s,]+)", said))
    config_for(env, preset, settings | changed)  # which refuses a setting that would have no effect
    changes_learning = any(map(is_hyperparameter, changed)) or "smaller network" in said
    assert said.endswith("changes what is learned") == changes_learning


def test_a_long_run_closes_with_its_advice_and_a_short_one_does_not(tmp_path, capsys, clock):
    train(tmp_path / "long", ENV, "a2c", {"env.count": 1}, steps=20, quiet=False)
    said = status_of(tmp_path / "long")["advice"]
    assert said.startswith("the simulator and inference take 100% of the time")
    assert "speed:  the simulator and inference take 100%" in capsys.readouterr().out
    train(tmp_path / "short", "CartPole-v1", "a2c", steps=200, quiet=False, callback=lambda _: spend(1))
    assert "speed: " not in capsys.readouterr().out


@pytest.mark.parametrize("steps", [20, 10])
def test_a_command_that_trains_nothing_keeps_what_the_status_says_of_the_training(tmp_path, clock, steps):
    """The run is finished already, or by the lower limit."""

    def stop(event):
        if event.agent_steps == steps:
            event.stop()

    train(tmp_path, ENV, "a2c", {"env.count": 1, "log.every_steps": 1}, steps=20, callback=stop)
    trained = status_of(tmp_path) | {"device": "cuda:0", "actor_restarts": 2}
    trained["processes"].append({"role": "actor", "host": "far", "pid": 1, "index": 0, "restarts": 2})
    (tmp_path / "status.json").write_text(json.dumps(trained))
    resume(tmp_path, steps=steps)
    status = status_of(tmp_path)
    assert all(trained[key] for key in ("time_split", "time_shares", "advice"))
    assert status == trained | {"state": "finished", "resumed_at_steps": steps, "seconds": status["seconds"]}
