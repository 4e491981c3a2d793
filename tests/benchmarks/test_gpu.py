"""`make gpu`, without a GPU."""

import json
import math
import os
import subprocess
import sys
import threading
import time
from dataclasses import replace

import psutil
import pytest

from benchmarks.gpu.budget import EVALUATED, FAMILIES, REHEARSAL, SHORT, Budget
from benchmarks.gpu.checks import Checks, progress, require_learned_on
from benchmarks.gpu.flat_memory import growth
from benchmarks.gpu.steps import Failed, Runner, Stage, Step
from joyride.algorithms import registry
from tests.making import config_for
from tests.processes import ROOT, wait_until

DEAF_WITH_A_CHILD = """
import signal, subprocess, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print("child", subprocess.Popen(["sleep", "600"]).pid)
time.sleep(600)
"""
TWO_TESTS = """
import os, pytest
visible = os.environ["CUDA_VISIBLE_DEVICES"]
def test_other(): assert visible == ""
@pytest.mark.gpu
def test_own(): assert visible == "0"
"""


def make_gpu(out, arguments):
    command = ["make", "gpu", f"PYTHON={sys.executable}", f"ARGS={arguments}"]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"OUT": str(out)}, capture_output=True, text=True)
    assert [path.name for path in out.iterdir()] == ["gpu.json"], done.stdout + done.stderr
    return done, json.loads((out / "gpu.json").read_text())


def states(results):
    return {name: step["state"] for name, step in results["steps"].items()}


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
def test_the_rehearsal_passes_every_step(tmp_path):
    done, results = make_gpu(tmp_path, "--rehearse --minutes 30")
    assert done.returncode == 0, done.stdout + done.stderr
    steps = results["steps"]
    assert results["passed"]
    assert results["rehearsal"]
    assert {"tests", *FAMILIES, "rainbow-eager", "rainbow-3-workers", "rainbow-resumed"} < steps.keys()
    assert {"card", "driver", "cuda", "cudnn", "torch", "ray"} < steps["machine"].keys()
    assert steps["updates"]["a2c"].keys() == {"graphs", "eager"}
    assert steps["ppo-gpu-memory"]["host"]["megabytes"] > 0
    assert all(steps["pong"][key] for key in ("steps_per_second", "seconds_to_score", "curve"))
    assert steps["speed"]["presets"]["dqn"].keys() == {"gpu-actor", "cpu-actors", "AtariVectorEnv"}


def test_without_a_gpu_the_real_steps_fail_and_none_is_skipped(tmp_path):
    done, results = make_gpu(tmp_path, "--only pong")
    assert done.returncode != 0
    assert states(results) == dict.fromkeys(["machine", "pong"], "failed")
    assert results["steps"]["machine"]["error"] == "torch finds no GPU here"
    assert "cuda" in results["steps"]["pong"]["output"][-1]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_settings_that_the_rehearsal_shrinks_are_valid_and_leave_steps_to_learn_from(family):
    preset, settings, env, repeats_its_bits = FAMILIES[family]
    config = config_for(env, preset, {**SHORT, **EVALUATED, **settings})
    assert Budget().steps >= 4 * config.round_steps + bool(config.algo.replay_spec) * config.replay.warmup_steps
    assert config.algo.is_asynchronous != repeats_its_bits


def test_every_built_in_algorithm_is_in_a_family():
    names = {config_for(family.env, family.preset).algo.name for family in FAMILIES.values()}
    assert names == set(registry.BUILT_IN)


def test_a_setting_that_changes_the_weights_fails_the_comparison(tmp_path, launcher):
    class Forking(Step):
        def python(self, _flag, module, *arguments, **_options):
            launcher.run(*arguments, module=module)

    step = Forking(tmp_path / "other-seed.log", math.inf, threading.Event())
    with pytest.raises(Failed, match="ends on other weights"):
        Checks(REHEARSAL, tmp_path).same_bits("gaussian", {"seed": 1}, step)


class OnSimulatedGpu(Step):
    def python(self, *arguments, **options):
        super().python(*("tests.simulated_gpu" if each == "joyride" else each for each in arguments), **options)


@pytest.mark.slow
def test_on_the_simulated_gpu_graphs_match_eager_and_a_failed_capture_fails_its_step(tmp_path):
    checks = Checks(replace(REHEARSAL, device="cuda"), tmp_path)
    eager, waits = (
        OnSimulatedGpu(tmp_path / f"{name}.log", time.monotonic() + 300, threading.Event())
        for name in ("eager", "waits")
    )
    checks.same_bits("ppo", {"learner.graphs": False}, eager)
    with pytest.raises(Failed, match="without a CUDA graph"):
        checks.trains_with("ppo", {"algo.custom_loss": "tests.simulated_gpu.plugins:loss_that_waits"}, waits)


def test_memory_grows_by_a_leak_and_not_by_the_start_or_a_spike():
    assert growth([1e8, 2e8, 3e8] + [5e8] * 7 + [9e8, 5e8]) == {"megabytes": 500, "growth": 0}
    assert growth([5e8 + 1e7 * index for index in range(12)]) == {"megabytes": 600, "growth": 60}


def test_steps_that_fail_crash_or_hang_do_not_stop_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.gpu.steps.GRACE_SECONDS", 0.2)
    path, poll = tmp_path / "out/gpu.json", {}

    def hang(step):
        def time_is_up():
            step.deadline = 0 if "\nchild " in step.output else step.deadline

        step.figures["kept"] = 1
        step.python("-c", DEAF_WITH_A_CHILD, stop_when=time_is_up)

    first = {"exits": lambda step: step.python("-c", "raise SystemExit('why')"), "raises": lambda _: 1 / 0}
    stages = [
        Stage(200, [first, {"hangs": hang}]),
        Stage(0, [{"late": lambda step: step.python("-c", "")}]),
        Stage(400, [{"last": lambda _: poll.update(json.loads(path.read_text()))}]),
    ]
    failed = Runner(path, tmp_path, {}).run(stages, width=2)

    results = json.loads(path.read_text())
    steps = results["steps"]
    assert failed == ["exits", "raises", "hangs", "late"]
    assert states(poll) == dict.fromkeys(failed, "failed") | {"last": "unfinished"}
    assert (steps["last"]["state"], results["passed"]) == ("passed", False)
    assert steps["exits"]["output"][-1] == "why"
    assert "ZeroDivisionError" in steps["raises"]["error"]
    assert steps["hangs"]["error"] == steps["late"]["error"] == "out of time"
    assert steps["hangs"]["kept"] == 1
    wait_until(lambda: is_gone(int(steps["hangs"]["output"][-1].split()[1])), "the child's end")


def test_cancelling_ends_a_step(tmp_path):
    step = Step(tmp_path / "log", math.inf, threading.Event())
    with pytest.raises(Failed, match="cancelled"):
        step.python("-c", "import time; time.sleep(600)", stop_when=step.cancelled.set)


@pytest.mark.parametrize(
    ("device", "loss", "complaint"),
    [("cpu", 1.0, "ran on cpu"), (None, 1.0, "ran on None"), ("cuda:0 (NVIDIA H100)", float("nan"), "not finite")],
)
def test_a_run_must_name_the_gpu_and_have_finite_losses(device, loss, complaint):
    require_learned_on("cuda", {"state": "finished", "device": "cuda:0 (NVIDIA H100)"}, [{"loss": 1.0}])
    with pytest.raises(Failed, match=complaint):
        require_learned_on("cuda", {"state": "finished", "device": device}, [{"loss": loss}])


def test_the_time_to_a_score_is_when_the_mean_of_20_episodes_first_reaches_it(tmp_path):
    scores = [21] * 5 + [-21] * 5 + [19] * 30
    episodes = [{"score": score, "seconds": index, "agent_steps": 10 * index} for index, score in enumerate(scores)]
    (tmp_path / "episodes.jsonl").write_text("".join(f"{json.dumps(episode)}\n" for episode in episodes) + '{"sco')
    os.utime(tmp_path / "episodes.jsonl", (1044, 1044))  # at the run's 39th second, so its start took 5
    assert progress(tmp_path, 18, started=1000)["seconds_to_score"] == 5 + 29
    assert progress(tmp_path, 20, started=1000)["seconds_to_score"] is None


@pytest.mark.parametrize(("flags", "outcome"), [([], "1 passed, 1 skipped"), (["--gpu"], "1 passed, 1 deselected")])
def test_only_its_own_tests_see_the_gpu(tmp_path, flags, outcome):
    (tmp_path / "test_two.py").write_text(TWO_TESTS)
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", *flags]
    env = os.environ | {"CUDA_VISIBLE_DEVICES": "0", "PYTHONPATH": str(ROOT)}
    assert outcome in subprocess.check_output(command, cwd=tmp_path, env=env, text=True)
