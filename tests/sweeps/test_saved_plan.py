import json
import sys

import pytest

import joyride
from joyride import InputError
from joyride.storage import sweep_folder
from joyride.storage.run_folder import read_status
from joyride.sweeps import saved_plan
from tests.making import status_of, train
from tests.processes import wait_until
from tests.sweeps.test_sweep import planned

TASK = """
import pathlib, gymnasium
SCALE = 1

def make():
    scale = SCALE * float(pathlib.Path("scale.txt").read_text())
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda reward: scale * reward)
"""


def stored(out, *arguments, **keywords):
    runs = planned(out, *arguments, **keywords)
    with sweep_folder.claimed(out, [run.folder for run in runs]):
        saved_plan.store(out, runs)
    return runs


def configs(runs):
    return {run.folder: run.config for run in runs}


@pytest.fixture
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    (folder / "swept_task.py").write_text(TASK)
    (folder / "scale.txt").write_text("2")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(folder)
    yield folder
    sys.modules.pop("swept_task", None)


def test_the_plan_comes_back_with_what_every_command_added(tmp_path):
    first = stored(tmp_path, ["CartPole-v1"], ["ppo,dqn"], ["layout.actors=1,2"], "1,2", ["learner.threads=2"])
    second = stored(tmp_path, ["ALE/Pong-v5"], seeds="0", steps="5k")
    again = saved_plan.replan(tmp_path, {}, {})
    assert configs(again) == configs(first + second)
    assert [run.config.seed for run in again] == [0, *[1] * 4, *[2] * 4]
    assert saved_plan.resume_command(tmp_path, again, None) == f"joyride resume {tmp_path}"


def test_a_resume_takes_limits_and_layout_but_no_hyperparameter(tmp_path):
    runs = stored(tmp_path, ["CartPole-v1"], ["ppo,dqn"], address="head:6379", device="cpu")
    flags = "--jobs 3 --set layout.address=head:6379 --set layout.device=cpu"
    assert saved_plan.resume_command(tmp_path, runs, 3) == f"joyride resume {tmp_path} {flags}"
    dqn, ppo = (run.config for run in saved_plan.replan(tmp_path, {}, {"steps": "7k", "shards": 2}))
    assert (dqn.layout.shards, ppo.steps, ppo.layout.address, ppo.layout.actors) == (2, 7000, "local", 0)
    with pytest.raises(InputError, match="other hyperparameters"):
        joyride.resume(tmp_path, settings={"algo.gamma": 0.5})
    with pytest.raises(InputError, match="would be ignored"):
        joyride.resume(tmp_path, settings={"layout.nodes": 2})
    with pytest.raises(InputError, match="takes no callback"):
        joyride.resume(tmp_path, callback=print)


def test_a_sweep_without_a_plan_resumes_the_runs_that_have_started(tmp_path):
    started, waiting = planned(tmp_path, ["CartPole-v1"], seeds="1,2")
    (tmp_path / "sweep.json").write_text(json.dumps({"runs": [started.folder.name, waiting.folder.name]}))
    train(started.folder, "CartPole-v1", seed=1, steps=1)
    unknown, known = saved_plan.replan(tmp_path, {}, {"steps": "1k"})
    assert (known.config.seed, known.config.steps) == (1, 1000)
    assert "repeat the `joyride sweep` command" in unknown.problem


def test_a_damaged_record_costs_only_its_run_and_a_newer_one_is_refused(tmp_path):
    runs = stored(tmp_path, ["CartPole-v1"], seeds="1-4")
    records = json.loads((tmp_path / "plan.json").read_text())
    records[runs[0].name] = None
    del records[runs[1].name]["code"]
    records[runs[2].name]["working_folder"] = 3
    (tmp_path / "plan.json").write_text(json.dumps(records))
    assert [run.name for run in saved_plan.replan(tmp_path, {}, {}) if run.config] == [runs[3].name]
    (tmp_path / "plan.json").write_text(json.dumps({runs[0].name: {"format": 99}}))
    with pytest.raises(InputError, match="upgrade Joyride"):
        joyride.resume(tmp_path)


def test_runs_that_have_yet_to_start_get_no_other_code_unawares(project):
    import_task = lambda: joyride.core.user_code.import_module("swept_task")  # noqa: E731
    import_task().SCALE = 5
    stored(project / "out", ["swept_task:make"])
    assert saved_plan.replan(project / "out", {}, {})[0].notes == ()
    del sys.modules["swept_task"]
    with pytest.raises(InputError, match=r"had set swept_task\.SCALE = 5"):
        joyride.resume(project / "out")
    del sys.modules["swept_task"]
    (project / "swept_task.py").write_text(TASK + "# edited\n")
    import_task().SCALE = 5
    assert "the code of swept_task has changed" in saved_plan.replan(project / "out", {}, {})[0].notes[0]


@pytest.mark.slow
def test_a_stopped_sweep_resumes_from_anywhere_with_its_code_and_initial_weights(tmp_path, project, launcher):
    train("start", "CartPole-v1", "a2c", steps=1)
    flags = "--preset", "a2c", "--init-from", "start/final.safetensors", "--set", "algo.lr=1e-3"
    command = "sweep", "swept_task:make", *flags, "--seeds", "1,2", "--jobs", 1, "--steps", "1B", "--out", "out"
    sweep = launcher.start(*command, prefix=["env", "-C", str(project)])
    first, second = (project / f"out/swept_task-make-a2c-seed{seed}" for seed in (1, 2))
    wait_until(lambda: read_status(first).get("agent_steps"), "the first run")
    joyride.stop(project / "out")
    sweep.finish(0)
    steps = status_of(first)["agent_steps"] + 200
    assert (
        "2 of 2 runs to do, 2 at a time" in launcher.run("resume", "project/out", "--steps", steps, "--jobs", 2).stdout
    )
    results = joyride.resume("out", quiet=True)
    for seed, result in enumerate(results, 1):
        given = {"seed": seed, "steps": steps, "init_from": "start/final.safetensors"}
        alone = train(tmp_path / str(seed), "swept_task:make", "a2c", {"algo.lr": 1e-3}, **given)
        assert result.weights_sha256 == alone.weights_sha256
    assert [result.run_dir.absolute() for result in results] == [first, second]
