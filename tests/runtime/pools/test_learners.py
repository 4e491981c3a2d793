"""`--learners N`, over gloo."""

import os
import signal
import time

import numpy as np
import psutil
import pytest
import ray
import torch.distributed

from joyride.cluster import connect
from joyride.cluster.workers import WorkerLost
from joyride.core.errors import RunError
from joyride.learner.replay_learner import ReplayLearner
from joyride.learner.shared_source import ReadFailed
from joyride.storage.model_file import Model
from tests.making import QUIET, SMALL_IMAGES, SMALL_Q, as_flags, config_for, lines, status_of, train

# Unlike Adam's, RMSProp's first steps are in proportion to the gradient, so a wrong scale would show.
SHARED = SMALL_IMAGES | {"algo.optimizer": "rmsprop", "algo.lr": 0.01, "algo.max_grad_norm": 0, "env.count": 3}
OPTIONS = {"drq.enabled": True, "algo.bonus": "icm", "algo.normalize_rewards": True, "net.normalize_pixels": True}
SETTINGS = {
    # 15 samples in a batch, which two cannot share evenly.
    "ppo": SHARED
    | OPTIONS
    | {"algo.rollout_steps": 10, "algo.minibatch_size": 15, "bonus.batch_size": 9, "bonus.steps_per_update": 30},
    # Groups of two and one, so that the first learner holds more rows than it computes.
    "ppo-drq": SHARED
    | OPTIONS
    | {"algo.bonus": None, "env.group_size": 2, "algo.rollout_steps": 10, "algo.minibatch_size": 7, "algo.lr": 1e-3},
    "a2c": SHARED | {"env.group_size": 1, "algo.vtrace": True, "algo.policy_lag": 1},
    "rainbow": SHARED | OPTIONS | SMALL_Q | {"algo.minibatch_size": 15, "replay.warmup_steps": 32},
}


@pytest.fixture(scope="module")
def ray_running():
    with connect.connected(config_for("pong", None, {"layout.actors": 1}), 0, lambda: None):
        yield


@pytest.mark.parametrize(
    "preset", ["ppo-drq", "rainbow", *(pytest.param(each, marks=pytest.mark.slow) for each in ("ppo", "a2c"))]
)
def test_two_learners_take_the_steps_that_one_takes_on_the_whole_batch(tmp_path, ray_running, preset):
    def outcome(name, given=None, **layout):
        train(tmp_path / name, "tests.toys:Catch", preset, SETTINGS[preset] | (given or {}), steps=60, **layout)
        return numbers(name, ("weight", "bias"))

    def numbers(name, endings):
        arrays = Model.load(tmp_path / name).weights.arrays
        return np.concatenate([[], *(arrays[key].ravel() for key in sorted(arrays) if key.endswith(endings))])

    start, alone, together = outcome("start", {"algo.lr": 0}), outcome("1"), outcome("2", actors=1, learners=2)
    assert np.linalg.norm(together - alone) < 1e-3 * np.linalg.norm(alone - start)
    statistics = ("count", "mean", "variance")
    np.testing.assert_allclose(numbers("2", statistics), numbers("1", statistics), rtol=1e-3, atol=1e-4)
    (row,), (same_row,) = (lines(tmp_path / name / "metrics.jsonl") for name in "12")
    assert (same_row["loss"], same_row["grad_norm"]) == pytest.approx((row["loss"], row["grad_norm"]), rel=1e-3)
    assert [process["role"] for process in status_of(tmp_path / "2")["processes"]].count("learner") == 2


def test_learners_reduce_logged_terms_once_a_round_and_leave_their_group_together(tmp_path, ray_running, monkeypatch):
    calls, all_reduce, destroy = [], torch.distributed.all_reduce, torch.distributed.destroy_process_group

    def leave():
        other = status_of(tmp_path)["processes"][-1]
        calls.append((other["role"], psutil.Process(other["pid"]).status() != psutil.STATUS_ZOMBIE))
        destroy()

    def reduce(tensor, **options):
        calls.append("reduce")
        return all_reduce(tensor, **options)

    monkeypatch.setattr(torch.distributed, "all_reduce", reduce)
    monkeypatch.setattr(torch.distributed, "destroy_process_group", leave)
    given = {"algo.normalize_advantages": False, "env.count": 8, "env.group_size": 8}
    result = train(tmp_path, "CartPole-v1", None, given, steps=512, actors=1, learners=2)
    assert calls == ["reduce"] * (result.updates + 3) + [("learner", True)]
    assert not torch.distributed.is_initialized()


@pytest.mark.slow
def test_a_learner_without_a_route_to_a_shard_stops_an_asynchronous_run(tmp_path, ray_running, monkeypatch):
    def failing(self, source, updates):
        raise ReadFailed("the driver reaches replay shard 0, but learner 1 does not")

    monkeypatch.setattr(ReplayLearner, "learn", failing)
    given = SMALL_Q | {"algo.pacing": "asynchronous"}
    with pytest.raises(RunError, match="but learner 1 does not"):
        train(tmp_path, "CartPole-v1", "dqn", given, steps=5000, actors=1, learners=2)


@pytest.mark.slow
def test_two_asynchronous_learners_go_on_without_a_rollback_after_a_lost_shard(launcher, tmp_path):
    given = QUIET | SMALL_Q | {"algo.pacing": "asynchronous", "checkpoint.every_seconds": 2}
    flags = "--preset", "rainbow", "--actors", 1, "--learners", 2, "--shards", 2, "--run-dir", tmp_path / "run"
    run = launcher.start("train", "CartPole-v1", *flags, *as_flags(given))
    run.wait_for(lambda status: status["updates"] and status["checkpoint_steps"])
    os.kill(run.pids("shard")[1], signal.SIGKILL)
    updates = run.wait_for(lambda status: status["shard_restarts"])["updates"]
    assert run.wait_for(lambda status: status["updates"] > updates + 200)["rollbacks"] == 0


def test_a_call_whose_argument_was_lost_counts_as_a_lost_worker(ray_running):
    with connect.connected(config_for("pong", None, {"layout.actors": 1}), 0, lambda: None) as host:
        holder, taker = host.spawn(dict), host.spawn(dict)
        ray.kill(holder.actor)
        with pytest.raises(WorkerLost):
            taker.call("get", holder.call("copy")).result()
        ray.kill(taker.actor)


@pytest.mark.slow
def test_learners_stay_on_loopback_and_neither_a_lost_learner_nor_a_lost_shard_ends_the_run(launcher, tmp_path):
    given = QUIET | SMALL_Q | {"checkpoint.every_seconds": 2}
    flags = "--preset", "rainbow", "--actors", 1, "--learners", 2, "--run-dir", tmp_path / "run"
    run = launcher.start("train", "CartPole-v1", *flags, *as_flags(given))
    run.wait_for(lambda status: status["updates"] and any((tmp_path / "run").glob("checkpoints/*-step-*")))
    sockets = [each for process in run.family() for each in process.net_connections()]
    assert {each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == psutil.CONN_LISTEN} == {
        "127.0.0.1"
    }
    os.kill(run.pids("shard")[0], signal.SIGKILL)
    steps = run.wait_for(lambda status: status["shard_restarts"] and status["resumed_at_steps"])["agent_steps"]
    run.wait_for(lambda status: status["agent_steps"] > steps + 1000)
    os.kill(run.pids("learner")[1], signal.SIGKILL)
    run.wait_for(lambda status: status["rollbacks"] == 2 and status["phase"] == "training")
    os.kill(run.pids("learner")[1], signal.SIGSTOP)
    time.sleep(3)  # for the driver to be waiting on it, in the middle of a round
    run.process.terminate()
    os.kill(run.pids("learner")[1], signal.SIGKILL)
    assert "lost touch with another learner" in run.finish(143).stderr
    assert run.leaves_no_process()
