"""Stepping processes change no bit, are recovered like actors, and end with their run."""

import collections
import contextlib
import dataclasses
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import joyride
from joyride.actors.group import Group
from joyride.cluster import cores
from joyride.core import machine
from joyride.core.protocols import PolicyOutput
from joyride.envs.catalog import EnvironmentMaker
from joyride.envs.environment import EnvironmentFailure
from joyride.runtime import limits
from joyride.runtime.stepping import step_timing
from joyride.runtime.stepping.env_workers import EnvWorkers
from tests.making import QUIET, SMALL_Q, always, as_flags, config_for, lines, resume, status_of, train
from tests.processes import wait_until

SMALL = QUIET | {"env.count": 5, "env.group_size": 3, "algo.rollout_steps": 20, "net.hidden": 16}
SMALL |= {"log.every_steps": 100}
TELLING = "tests.runtime.stepping.stepped:Telling"
slow = pytest.mark.slow


@pytest.fixture
def marks(tmp_path, monkeypatch):
    (folder := tmp_path / "marks").mkdir()
    monkeypatch.setenv("MARKS", str(folder))
    return folder


@contextlib.contextmanager
def workers_of(env, count, settings=None):
    maker = EnvironmentMaker(config_for(env, "ppo", settings).env)
    with contextlib.closing(EnvWorkers(maker, count, timeout_seconds=60)) as workers:

        def group(size, batches=workers, **options):
            batch = batches.batch(np.random.default_rng(size).spawn(size), **options)
            return Group(maker.config, maker.spaces, range(size), batch)

        yield maker, workers, group


def collected(group, steps=40):
    rng = np.random.default_rng(0)
    rollout, episodes = group.collect(lambda inputs: PolicyOutput(rng.integers(2, size=len(inputs.first))), steps)
    return dataclasses.asdict(rollout), episodes


def stepping_processes():
    children = [each for each in psutil.process_iter(["ppid", "cmdline"]) if each.info["ppid"] == os.getpid()]
    return [each for each in children if "env_worker_main" in " ".join(each.info["cmdline"] or [])]


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("breakout", {"env.sticky": 0.25, "env.max_episode_frames": 100, "env.info_keys": "episode_frame_number"}),
        ("CartPole-v1", {"env.wrappers": "gymnasium.wrappers:NormalizeReward"}),
    ],
)
def test_rollouts_episodes_and_snapshots_are_those_of_one_process(env, settings):
    with workers_of(env, 2, settings) as (maker, workers, group):
        here, spread, restored = group(3, maker), group(3), group(3)
        np.testing.assert_equal(collected(spread), expected := collected(here))
        assert expected[1]
        np.testing.assert_equal(spread.state_dict(), state := here.state_dict())
        if maker.traits.exact_snapshots:
            assert restored.load_state_dict(state) == []
            np.testing.assert_equal(collected(restored, 5), collected(here, 5))
        cut = [each.load_state_dict(state, restore_environments=False) for each in (group(3, maker), group(3))]
        assert cut[0] == cut[1] != []
        np.testing.assert_equal(*(collected(group(1, each, single_episode=True)) for each in (maker, workers)))


def test_batches_are_spread_evenly_over_light_processes_and_closed(marks):
    with workers_of(TELLING, 3, {"env.info_keys": "pid,heavy"}) as (_, workers, group):

        def counts():
            return sorted(collections.Counter(mark.name.split("-")[0] for mark in marks.iterdir()).values())

        first, second, third = group(4), group(1), group(1)
        assert counts() == [2, 2, 2]
        episodes = first.collect(always(1), 12)[1]
        assert {each.info["pid"] for each in episodes} == set(workers.pids)
        assert not any(each.info["heavy"] for each in episodes)
        second.close()
        third.close()
        group(2)
        assert counts() == [2, 2, 2]
    assert (counts(), stepping_processes()) == ([], [])


def test_hundreds_of_groups_can_have_a_step_in_flight_on_one_process():
    with workers_of("tests.toys:Counter", 1) as (_, _, group):
        collecting = [group(1).collecting(always(0), 2, begin=lambda _: True) for _ in range(700)]
        for _ in range(2):  # a pause for each step, and no more
            for each in collecting:
                next(each)
        assert {next(each, "ended") for each in collecting} == {"ended"}


def test_an_environments_error_keeps_its_traceback(tmp_path, monkeypatch):
    monkeypatch.setenv("FAULT_FILE", str(tmp_path / "fault"))
    (tmp_path / "fault").write_text("raise")
    failure = pytest.raises(EnvironmentFailure, match=r"(?s)toys.py.*in step.*ZeroDivisionError: the simulator broke")
    with workers_of("tests.toys:Faulty", 1) as (_, _, group), failure:
        group(2).collect(always(0), 1)


@pytest.mark.parametrize(
    ("env", "preset", "given"),
    [
        ("CartPole-v1", "dqn", SMALL_Q),
        pytest.param("pong", "ppo", {"env.size": 42, "net.encoder": "small", "env.sticky": 0.25}, marks=slow),
        pytest.param("Pendulum-v1", "ppo-continuous", {"net.recurrent": "lstm"}, marks=slow),
    ],
)
def test_their_number_changes_no_bit(tmp_path, env, preset, given):
    runs = [train(tmp_path / str(n), env, preset, SMALL | given, steps=600, env_workers=n) for n in (0, 2, 3)]
    assert len({run.weights_sha256 for run in runs}) == 1
    roles = [each["role"] for each in status_of(tmp_path / "3")["processes"]]
    assert (roles.count("env_worker"), stepping_processes()) == (3, [])
    resume(tmp_path / "3", steps=700)
    assert "env_worker" not in [each["role"] for each in status_of(tmp_path / "3")["processes"]]


@pytest.mark.parametrize(
    ("how", "timeout", "said"), [(signal.SIGKILL, 600, "died"), (signal.SIGSTOP, 3, "gave no answer")]
)
def test_a_lost_one_changes_nothing_without_actors(tmp_path, marks, capsys, how, timeout, said):
    victims = []

    def strike(event):
        if event.agent_steps == 300 and not victims:
            victims.append(stepping_processes()[0])
            victims[0].send_signal(how)

    given = SMALL | {"layout.actor_timeout_seconds": timeout}
    run = train(tmp_path / "run", TELLING, "a2c", given, steps=600, env_workers=2, callback=strike)
    assert f"actor 0 lost a stepping process, which {said}" in capsys.readouterr().err
    assert (status_of(run.run_dir)["actor_restarts"], stepping_processes()) == (1, [])
    assert {int(mark.name.split("-")[0]) for mark in marks.iterdir()} == {victims[0].pid}  # the others were closed
    expected = train(tmp_path / "undisturbed", TELLING, "a2c", given, steps=600)
    assert run.weights_sha256 == expected.weights_sha256
    assert [each["score"] for each in lines(run.run_dir / "episodes.jsonl")] == [
        each["score"] for each in lines(expected.run_dir / "episodes.jsonl")
    ]


def test_too_little_shared_memory_is_refused_at_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "free_shared_memory", lambda: 1000)
    with pytest.raises(joyride.InputError, match=r"/dev/shm.*--env-workers 0.*--shm-size"):
        train(tmp_path / "run", "pong", "ppo", steps=1, env_workers=2)
    assert not (tmp_path / "run").exists()


@pytest.fixture
def start(launcher, tmp_path):
    def start(actors, env="CartPole-v1", given=None):
        flags = "--preset", "a2c", "--steps", "100M", "--actors", actors, "--env-workers", 2
        flags += "--run-dir", tmp_path / "run", *as_flags(SMALL | (given or {}))
        run = launcher.start("train", env, *flags, env={"FAULT_FILE": str(tmp_path / "fault")})
        run.wait_for(lambda status: status["agent_steps"])
        return run

    return start


@slow
@pytest.mark.parametrize("actors", [0, 2])
def test_ctrl_c_to_the_process_group_saves_the_run(start, actors):
    run = start(actors)
    assert len(run.pids("env_worker")) == 2 * max(1, actors)
    os.killpg(run.process.pid, signal.SIGINT)
    status = run.finish(128 + signal.SIGINT).status()
    assert (status["checkpoint_steps"], status["actor_restarts"]) == (status["agent_steps"], 0)
    assert "Traceback" not in run.stderr
    assert run.leaves_no_process()


@pytest.mark.parametrize("actors", [0, pytest.param(1, marks=slow)])
def test_none_outlives_a_killed_driver_even_if_it_hangs(start, tmp_path, actors):
    run = start(actors, "tests.runtime.stepping.stepped:Owning")
    workers = list(map(psutil.Process, run.pids("env_worker")))
    shared = [each.path for each in workers[0].memory_maps() if each.path.startswith(str(machine.SHARED_MEMORY))]
    (tmp_path / "fault").touch()
    wait_until((tmp_path / "fault").read_text, "an environment to hang")
    workers[1].suspend()
    run.process.kill()
    assert run.leaves_no_process()
    assert shared
    assert not any(Path(path).exists() for path in shared)


@slow
@pytest.mark.parametrize(
    ("role", "how"), [("env_worker", signal.SIGKILL), ("env_worker", signal.SIGSTOP), ("actor", signal.SIGKILL)]
)
def test_a_loss_on_ray_changes_nothing_and_leaves_no_process(start, tmp_path, role, how):
    run = start(1, "tests.runtime.stepping.stepped:Owning", {"layout.actor_timeout_seconds": 5})
    workers = list(map(psutil.Process, run.pids("env_worker")))
    family = workers + [simulator for worker in workers for simulator in worker.children()]
    os.kill(run.pids(role)[0], how)
    steps = run.wait_for(lambda status: status["actor_restarts"])["agent_steps"]
    run.wait_for(lambda status: status["agent_steps"] > steps)
    assert not psutil.wait_procs(family, timeout=40)[1]
    run.process.terminate()
    status = run.finish(128 + signal.SIGTERM).status()
    expected = train(tmp_path / "undisturbed", "CartPole-v1", "a2c", SMALL, steps=status["agent_steps"])
    assert status["weights_sha256"] == expected.weights_sha256


@slow
def test_an_episode_that_crashes_its_process_is_left_behind_without_actors(tmp_path, capsys):
    train(tmp_path, "tests.envs.unruly:Crashing", "a2c", SMALL, steps=1500, env_workers=1)
    assert "starts new episodes" in capsys.readouterr().err


SCRIPT = """
import gymnasium, joyride
print("the script runs")
SCALE = 2
class Scaled(gymnasium.RewardWrapper):
    def reward(self, reward):
        return SCALE * reward
def make():
    return gymnasium.make("CartPole-v1")
for actors, count in (0, 0), (0, 2), (1, 2):
    flags = {"actors": actors, "env_workers": count, "run_dir": f"{actors}-{count}", "quiet": True}
    print(joyride.train(make, "a2c", settings={"env.wrappers": [Scaled]}, steps=400, **flags).weights_sha256)
"""


@slow
@pytest.mark.parametrize("arguments", [["script.py"], ["-c", SCRIPT]], ids=["script", "notebook"])
def test_they_get_the_code_of_a_script_without_running_it_again(tmp_path, arguments):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    first, *hashes = done.stdout.splitlines()
    assert (first, len(hashes), len(set(hashes))) == ("the script runs", 3, 1)


@slow
@pytest.mark.parametrize(
    ("env", "count"), [("tests.runtime.stepping.stepped:Slow", 4), ("CartPole-v1", 0), ("pong", 4)]
)
def test_by_default_spare_cores_go_to_an_environment_whose_step_is_worth_it(tmp_path, monkeypatch, env, count):
    for module in cores, step_timing:
        monkeypatch.setattr(module, "usable_cpus", lambda: 16)
    monkeypatch.setattr(cores, "usable_memory", lambda: 10**12)
    train(tmp_path, env, "ppo", {"env.count": 4}, actors=None, callback=lambda event: event.stop())
    assert [each["role"] for each in status_of(tmp_path)["processes"]].count("env_worker") == count


def test_a_stepping_process_has_one_thread_whatever_its_owner_has_and_takes_any_timeout(marks, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "32")
    settings = SMALL | {"env.info_keys": "threads", "layout.actor_timeout_seconds": 1e308}
    train(tmp_path / "run", TELLING, "ppo", settings, steps=200, env_workers=1)
    assert {episode["info"]["threads"] for episode in lines(tmp_path / "run" / "episodes.jsonl")} == {"1"}
