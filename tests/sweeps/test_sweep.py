import subprocess
import sys
from pathlib import Path

import pytest

import joyride
from joyride import InputError
from joyride.config.files import read_assignments
from joyride.storage.sweep_folder import claimed, log_of
from joyride.sweeps import queue, saved_plan
from joyride.sweeps.plan import PlannedRun, plan, read_grid, read_seeds, split
from tests.making import status_of, train
from tests.processes import wait_until

FLAGS = dict.fromkeys(["steps", "address", "learners", "actors"])


def planned(out, envs, presets=(), grid=(), seeds="0", assignments=(), **flags):
    return plan(
        envs, split(presets), read_grid(grid), read_seeds(seeds), out, [], read_assignments(assignments), FLAGS | flags
    )


def test_a_plan_has_every_combination_once(tmp_path):
    runs = planned(tmp_path, ["atari5", "Qbert", "ALE/Qbert-v5"], ["ppo,a2c"], ["net.hidden=8,[8,8]"], "1-2,7,2")
    assert len({run.folder for run in runs}) == len(runs) == 6 * 2 * 2 * 3
    assert runs[0].folder == tmp_path / "battle_zone-ppo-net.hidden=8-seed1"
    assert [run.folder.name for run in planned(tmp_path, ["pong"], grid=["algo.lr=4e-4,0.0004"])] == [
        "pong-ppo-fast-algo.lr=0.0004-seed0"
    ]
    assert [run.config.layout.actors for run in planned(tmp_path, ["pong"], grid=["layout.learners=1,2"])] == [0, 1]
    assert {run.config.net.hidden for run in runs} == {(8,), (8, 8)}
    assert {(run.config.layout.actors, run.config.learner.threads) for run in runs} == {(0, 1)}
    assert planned(tmp_path, ["pong"], assignments=["learner.threads=2"], actors=3)[0].config.layout.actors == 3


def test_a_grid_takes_either_spelling_of_a_key_or_a_value_and_gives_the_same_runs(tmp_path):
    usual = planned(tmp_path, ["Pendulum-v1"], grid=["net.std_start=0.5,2", "algo.pacing=synchronous,asynchronous"])
    assert [(run.config.net.std_start, run.config.algo.is_asynchronous) for run in usual] == [
        (0.5, False),
        (0.5, True),
        (2, False),
        (2, True),
    ]
    assert usual == planned(tmp_path, ["Pendulum-v1"], grid=["net.deviation_start=0.5,2", "algo.pacing=lockstep,free"])
    assert usual[1].folder.name == "Pendulum-v1-ppo-continuous-algo.pacing=asynchronous-net.std_start=0.5-seed0"
    assert len(planned(tmp_path, ["pong"], grid=["algo.pacing=free,asynchronous"])) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"envs": ["pong", "brekout"]}, "did you mean 'breakout'"),
        ({"envs": ["Pendulum-v1"], "presets": ["ppo", "dqn"]}, "DQN needs discrete actions"),
        ({"presets": ["a2c", "dqn"], "grid": ["algo.clip=0.1,0.2"]}, "algo.clip would be ignored"),
        ({"grid": ["algo.lr=1,2"], "assignments": ["bonus.weight=1"]}, "bonus.weight would be ignored"),
        ({"presets": ["ppo", "a2c"], "shards": 2}, "--shards: layout.shards would be ignored"),
        ({"assignments": ["algo.lrr=1"]}, "did you mean 'algo.lr'"),
        ({"grid": ["algo.lr"]}, "write KEY=VALUE,VALUE"),
        ({"grid": ["net.hidden=[1,2"]}, "brackets"),
        ({"grid": ["seed=1,2"]}, "set for each run by --seeds"),
        ({"grid": ["steps=1,2"], "steps": "5"}, "both as a flag and as a setting"),
        ({"init_from": "nowhere"}, "no such model file"),
        ({"seeds": "3-1"}, "rising ranges"),
        ({"seeds": "one"}, "whole numbers"),
    ],
)
def test_bad_input_is_refused_before_any_run(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        planned(tmp_path, **{"envs": ["pong"]} | arguments)


def test_a_setting_has_to_be_used_by_only_one_of_the_runs(tmp_path):
    off, on = planned(tmp_path, ["pong"], grid=["icm.enabled=false,true"], assignments=["icm.bonus_weight=3"])
    assert (on.config.bonus.weight, off.config) == (
        3,
        planned(tmp_path, ["pong"], grid=["icm.enabled=false"])[0].config,
    )
    runs = planned(tmp_path, ["pong"], ["ppo,dqn"], ["algo.clip=0.1,0.2"], shards=2)
    assert [(run.folder.name, run.config.layout.shards) for run in runs] == [
        ("pong-ppo-algo.clip=0.1-seed0", 1),
        ("pong-ppo-algo.clip=0.2-seed0", 1),
        ("pong-dqn-seed0", 2),
    ]


@pytest.mark.slow
def test_a_script_sweeps_its_own_environment_and_gets_results_means_and_a_report(tmp_path):
    (script := tmp_path / "code/study.py").parent.mkdir()
    script.write_text(
        """
import gymnasium, joyride

def make():
    return gymnasium.make("CartPole-v1")

if __name__ == "__main__":
    results = joyride.sweep(make, "out", preset="a2c", seeds=[1, 2], grid={"net.hidden": [[4, 4]]}, steps="2k", jobs=2)
    print("mean", f"{sum(result.score_last20 for result in results) / 2:.2f}", results[1].weights_sha256)
    print(joyride.report("out")[0])
"""
    )
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    *_, means, next_command, returned, page = map(str.split, done.stdout.splitlines())
    assert (means[1:3], next_command) == (["2", returned[1]], ["next:", "joyride", "report", "out"])
    alone = train(tmp_path / "alone", "CartPole-v1", "a2c", {"net.hidden": [4, 4]}, seed=2, steps="2k")
    assert (returned[2], (tmp_path / page[0]).exists()) == (alone.weights_sha256, True)


def test_a_rerun_cannot_mix_hyperparameters_unawares(tmp_path):
    given = ["CartPole-v1"], ["ppo"]
    (run,) = planned(tmp_path, *given, assignments=["algo.gamma=0.5"], steps="1")
    train(run.folder, "CartPole-v1", "ppo", {"algo.gamma": 0.5}, steps=1)
    assert "algo.gamma is 0.5, not 0.99" in planned(tmp_path, *given, steps="1")[0].notes[0]
    for steps, note in ((None, "keeps its budget"), ("5k", "stretches algo.lr")):
        assert note in planned(tmp_path, *given, assignments=["algo.gamma=0.5"], steps=steps)[0].notes[0]


def test_a_failure_ends_no_other_run_and_a_rerun_does_only_what_is_left(tmp_path, launcher):
    (tmp_path / "fault").write_text("raise")
    command = "sweep", "tests.toys:Faulty", "CartPole-v1", "--steps", 512, "--out", "out"
    env = {"FAULT_FILE": str(tmp_path / "fault")}
    first = launcher.run(*command, env=env, expected=1)
    assert "1 failed, 1 finished" in first.stdout
    assert "tests.toys-Faulty-ppo-vector-seed0 failed: the environments of actor 0 failed" in first.stderr
    done = tmp_path / "out/CartPole-v1-ppo-vector-seed0"
    written = (done / "status.json").stat().st_mtime_ns
    assert status_of(done)["weights_sha256"] == train(tmp_path / "alone", "CartPole-v1", steps=512).weights_sha256

    (tmp_path / "fault").unlink()
    assert "1 of 2 runs to do" in launcher.run(*command, env=env).stdout
    assert (done / "status.json").stat().st_mtime_ns == written
    assert "algo.lr is 0.001, not 0.5" in launcher.run(*command, "--set", "algo.lr=0.5", expected=2).stderr
    assert "2 waiting, 2 finished" in launcher.run(*command, "--seeds", "0,1", "--dry-run", env=env).stdout


@pytest.mark.slow
@pytest.mark.parametrize(("how", "status"), [("terminate", 143), ("kill", -9)])
def test_its_runs_save_and_stop_with_a_sweep(tmp_path, launcher, how, status):
    command = "sweep", "CartPole-v1", "--seeds", "1,2", "--jobs", 1, "--steps", "1B", "--out", "out"
    sweep, run = launcher.start(*command), tmp_path / "out/CartPole-v1-ppo-vector-seed1"
    wait_until(lambda: (run / "status.json").exists() and status_of(run)["agent_steps"], "the first run")
    assert "in use by another sweep" in launcher.run(*command, expected=2).stderr
    getattr(sweep.process, how)()
    assert sweep.finish(status).leaves_no_process()
    assert status_of(run)["state"] == "interrupted"
    assert not (tmp_path / "out/CartPole-v1-ppo-vector-seed2").exists()


def test_a_run_that_fails_before_it_has_a_folder_has_failed_until_the_next_command(tmp_path, monkeypatch):
    def states():
        return {Path(run["folder"]).name: run["state"] for run in joyride.status(tmp_path)}

    dies, unstarted = planned(tmp_path, ["CartPole-v1"], seeds="1,2")
    unplanned = PlannedRun(tmp_path / "broken-seed1", "broken", None, "the simulator broke")
    log_of(unstarted.folder).mkdir(parents=True)
    monkeypatch.setattr(sys, "executable", "false")
    outcome = queue.sweep([dies, unstarted, unplanned], tmp_path, 1, dry_run=False, quiet=True)
    assert (outcome.exit_status, len(outcome.problems)) == (1, 3)
    assert states() == dict.fromkeys([dies.name, unstarted.name, unplanned.name], "failed")
    error = tmp_path / "logs/broken-seed1.run-error"
    assert error.read_text() == "the simulator broke\n"
    assert str(error) in joyride.status(tmp_path)[-1]["error"]
    assert [run.name for run in saved_plan.replan(tmp_path, {}, {}) if run.problem] == [unplanned.name]
    with claimed(tmp_path, []):
        assert states() == dict.fromkeys([dies.name, unstarted.name], "waiting")
