"""Whatever stops a run, it saves if it can, sets its state, and says the cause and the remedy in one message."""

import errno
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

import joyride
from joyride.runtime import limits
from joyride.storage.checkpoints import Checkpoint
from joyride.storage.run_folder import RunFolder
from tests.making import QUIET, SMALL_Q, as_flags, resume, status_of, train
from tests.processes import FREQUENT_STATUS, ROOT, wait_until

TINY = QUIET | {"env.count": 2, "algo.rollout_steps": 25, "net.hidden": 8}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and prlimit")


@pytest.fixture
def start(launcher, tmp_path):
    def start(actors, preset="a2c", given=TINY, steps="100M", **options):
        flags = "--preset", preset, "--steps", steps, "--actors", actors, "--run-dir", tmp_path / "run"
        return launcher.start("train", "CartPole-v1", *flags, *as_flags(given), module=FREQUENT_STATUS, **options)

    return start


def one_message(run, *words):
    run.finish(1)
    assert run.stderr.count("joyride: ") == 1, run.stderr
    assert "Traceback" not in run.stderr
    assert [word for word in words if word not in run.stderr] == []


@pytest.mark.parametrize(
    ("name", "preset", "given"),
    [("raylet", "a2c", TINY), pytest.param("gcs_server", "dqn", TINY | SMALL_Q, marks=pytest.mark.slow)],
)
def test_the_death_of_rays_own_process_leaves_a_checkpoint_and_ray_needs_no_home(start, tmp_path, name, preset, given):
    (home := tmp_path / "home").touch()  # a file, in which no folder can be made
    given = given | {"algo.custom_loss": "tests.plugins:killing"}
    run = start(1, preset, given, env={"HOME": str(home), "VICTIM": name})
    one_message(run, f"Ray's {name} was killed", "joyride resume")
    status = run.status()
    assert (status["state"], status["checkpoint_steps"]) == ("failed", status["agent_steps"])
    assert "token" not in (run.stdout + run.stderr).lower()
    assert run.leaves_no_process()
    steps = status["agent_steps"] + 100
    undisturbed = train(tmp_path / "undisturbed", "CartPole-v1", preset, given, steps=steps)
    assert resume(tmp_path / "run", steps=steps).weights_sha256 == undisturbed.weights_sha256


@pytest.mark.slow
def test_rays_memory_monitor_is_named_as_the_cause(start):
    run = start(1, env={"RAY_memory_usage_threshold": "0.001", "RAY_min_memory_free_bytes": "-1"})
    run.finish(1)
    assert "killed by Ray's memory monitor" in run.status()["error"]
    assert "Traceback" not in run.stderr


@on_linux
def test_a_renamed_folder_is_followed_and_its_old_name_is_free(start, tmp_path):
    run = start(0, "dqn", TINY | SMALL_Q)
    steps = run.wait_for(lambda status: status["updates"])["agent_steps"]
    run.run_dir = run.run_dir.rename(tmp_path / "renamed")
    other = train(tmp_path / "run", "CartPole-v1", "a2c", TINY, steps=50)
    run.wait_for(lambda status: status["agent_steps"] > steps)
    run.process.terminate()
    status = run.finish(143).status()
    assert f"joyride resume {tmp_path / 'renamed'}" in run.stderr
    assert (tmp_path / f"renamed/checkpoints/000001-step-{status['agent_steps']}").exists()
    assert status_of(other.run_dir)["agent_steps"] == 50


@on_linux
@pytest.mark.parametrize(("preset", "given"), [("a2c", TINY), ("dqn", TINY | SMALL_Q)])
def test_a_rename_in_the_middle_of_any_write_is_followed(tmp_path, monkeypatch, preset, given):
    given = given | {"checkpoint.every_steps": 100, "eval.every_steps": 100, "eval.episodes": 1}
    undisturbed = train(tmp_path / "undisturbed", "CartPole-v1", preset, given, steps=400)
    names, lock, real_open = [tmp_path / "run"], threading.Lock(), Path.open

    def rename_and_open(path, mode="r", *args, **kwargs):
        with lock:
            if mode in ("ab", "wb") and (names[-1] / "config.toml").exists():
                names.append(names[-1].rename(tmp_path / f"run-{len(names)}"))
        return real_open(path, mode, *args, **kwargs)

    monkeypatch.setattr(Path, "open", rename_and_open)
    result = train(names[0], "CartPole-v1", preset, given, steps=400)
    assert len(names) > 30
    assert sorted(tmp_path.iterdir()) == [names[-1], undisturbed.run_dir]
    assert (result.run_dir, result.weights_sha256) == (names[-1], undisturbed.weights_sha256)
    assert Checkpoint.open(names[-1] / "checkpoints/000004-step-400").agent_steps == 400


def test_a_file_that_cannot_be_written_is_named_by_its_real_path(tmp_path):
    def block(event):
        (tmp_path / "final.safetensors").mkdir(exist_ok=True)

    with pytest.raises(joyride.RunError, match=f"cannot write to {tmp_path} .*'{tmp_path}/final.safetensors'"):
        train(tmp_path, "CartPole-v1", "a2c", TINY, steps=50, callback=block)


def test_a_deleted_folder_gets_one_message(start):
    run = start(0)
    run.wait_for(lambda status: status["updates"])
    driver = psutil.Process(run.process.pid)
    driver.suspend()  # or it could find the folder half deleted, and name only the file that it misses
    wait_until(lambda: all(psutil.Process(each.id).status() == "stopped" for each in driver.threads()), "it to freeze")
    shutil.rmtree(run.run_dir)
    driver.resume()
    one_message(run, "was moved or deleted")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"net.hidden": [65536] * 100}, "the layers of net.hidden need at least"),
        ({"env.count": 60_000, "algo.rollout_steps": "1M"}, "a round of env.count × algo.rollout_steps needs"),
    ],
)
def test_settings_too_large_for_memory_are_refused(tmp_path, given, message):
    with pytest.raises(joyride.InputError, match=message):
        train(tmp_path / "run", "CartPole-v1", "a2c", given)
    assert not (tmp_path / "run").exists()


def test_an_endless_round_of_updates_is_refused(tmp_path):
    with pytest.raises(joyride.InputError, match="over a million updates"):
        train(tmp_path, "CartPole-v1", "dqn", {"algo.steps_per_update": 1e-300})


def test_an_endless_timeout_is_taken(tmp_path):
    given = TINY | {"layout.actor_timeout_seconds": 1e308, "eval.every_steps": 50, "eval.episodes": 1}
    assert status_of(train(tmp_path, "CartPole-v1", "a2c", given, steps=50).run_dir)["best_eval_score"]


@pytest.mark.parametrize(
    ("loss", "message", "cause"),
    [("allocating", "out of memory.*lower env.count", RuntimeError), ("exiting", "called sys.exit", SystemExit)],
)
def test_a_failed_update_keeps_the_last_checkpoint_and_gives_its_cause(tmp_path, monkeypatch, loss, message, cause):
    train(tmp_path, "CartPole-v1", "a2c", TINY, steps=50, loss=f"{__name__}:{loss}")
    monkeypatch.setattr(sys.modules[__name__], "FAILS", True)
    with pytest.raises(joyride.RunError, match=f"(?s){message}.*joyride resume") as failure:
        resume(tmp_path, steps=100)
    assert isinstance(failure.value.__cause__, cause)
    assert (status_of(tmp_path)["state"], status_of(tmp_path)["checkpoint_steps"]) == ("failed", 50)


FAILS = False


def allocating(batch):
    batch.values.register_hook(lambda gradient: gradient.new_empty(2**50) if FAILS else None)
    return batch.default_loss()


def exiting(batch):
    batch.values.register_hook(lambda _: sys.exit() if FAILS else None)
    return batch.default_loss()


@on_linux
@pytest.mark.parametrize("actors", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_running_out_of_file_descriptors_gets_one_message(start, actors):
    run = start(actors)
    run.wait_for(lambda status: status["updates"])
    driver = psutil.Process(run.process.pid)
    driver.rlimit(psutil.RLIMIT_NOFILE, (3, driver.rlimit(psutil.RLIMIT_NOFILE)[1]))
    one_message(run, "the limit on open files", "ulimit -n")
    assert run.status()["state"] == "failed"


@on_linux
@pytest.mark.slow
def test_a_limit_too_low_for_ray_gets_one_message(start):
    one_message(start(1, steps=100, prefix=["prlimit", "--nofile=40"]), "Ray could not start", "ulimit")


@pytest.mark.parametrize(
    ("error", "remedy"),
    [(RuntimeError("can't start new thread"), "ulimit -u"), (BlockingIOError(errno.EAGAIN, "fork"), "ulimit -u")],
)
def test_running_out_of_threads_is_explained(tmp_path, error, remedy):
    with pytest.raises(joyride.RunError, match=remedy), limits.explained(RunFolder(tmp_path)):
        raise error


def test_on_windows_a_model_loads_and_training_points_to_wsl(tmp_path):
    """Simulated: without the modules and names that Windows lacks."""
    script = f"""
import os, platform, signal, sys, torch, psutil, gymnasium, filelock, ale_py
for name in ("fcntl", "resource", "pwd", "grp", "termios", "ray"):
    sys.modules[name] = None
del signal.SIGHUP, signal.SIGKILL, os.sched_getaffinity, os.fork, os.killpg
platform.system = lambda: "Windows"
import joyride
policy = joyride.load({str(ROOT / "tests/runtime/released/format-1/ppo-pong")!r})
print(policy.act(torch.zeros(210, 160, 3, dtype=torch.uint8).numpy()) in range(6))
joyride.train("CartPole-v1")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path)
    assert (done.stdout, "install Joyride in WSL" in done.stderr) == ("True\n", True), done.stderr
    assert not (tmp_path / "runs").exists()
