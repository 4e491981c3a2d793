"""The recurrent, quantile and continuous presets keep the promises of reproducibility."""

import os
import signal

import numpy as np
import pytest

from joyride.cluster import connect
from joyride.storage.model_file import Model
from tests.making import SMALL_IMAGES, config_for, lines, resume, status_of, train

pytestmark = pytest.mark.slow

# Three environments, and batches of 5, which two learners cannot share evenly. No schedule spans the run.
ROUNDS = {"env.count": 3, "env.group_size": 1, "algo.rollout_steps": 10, "algo.pacing": "synchronous", "algo.lr": 1e-3}
ROUNDS |= {"net.hidden": 16, "log.every_steps": 1}
PONG = {"env.size": 21, "env.sticky": 0.25, "env.max_episode_frames": 150, "net.encoder": "small"}
LSTM = {"net.recurrent": "lstm", "net.recurrent_size": 8}
REPLAY = {"replay.capacity": 150, "replay.warmup_steps": 30, "algo.minibatch_size": 5, "algo.steps_per_update": 10}
REPLAY |= {"layout.shards": 2}
Q = REPLAY | {"algo.target_every_updates": 4, "algo.epsilon": 0.3}
PRIORITIZED = {"replay.prioritized": True, "replay.beta": 0.5}
R2D2 = Q | LSTM | {"algo.sequence_length": 4, "algo.burn_in": 3, "net.stream_hidden": 8}
CASES = {
    "ppo-lstm": ("pong", "ppo-lstm", PONG | LSTM | {"algo.minibatch_size": 30, "drq.enabled": True}),
    "impala-lstm": ("CartPole-v1", "impala", LSTM | {"algo.policy_lag": 1, "net.shared": False}),
    "pqn-lstm": ("CartPole-v1", "pqn", LSTM | {"algo.minibatch_size": 30, "algo.epsilon": 0.3}),
    "r2d2": ("pong", "r2d2", PONG | R2D2),
    "r2d2-vector": ("CartPole-v1", "r2d2", R2D2 | {"algo.normalize_rewards": True, "algo.policy_lag": 1}),
    "qr-dqn": ("CartPole-v1", "qr-dqn", Q | {"algo.quantiles": 8, "algo.munchausen": True}),
    "iqn": ("CartPole-v1", "iqn", Q),
    "der": ("tests.toys:Catch", "der", Q | PRIORITIZED | SMALL_IMAGES | {"algo.n_step": 3}),
    "btr": (
        "tests.toys:Catch",
        "btr",
        Q | PRIORITIZED | {"env.size": 12, "net.resnet_channels": 4, "net.resnet_pool": 2},
    ),
    "sac": ("Pendulum-v1", "sac", REPLAY | PRIORITIZED | {"algo.random_steps": 30, "net.normalize_vectors": True}),
    "rnd-lstm": ("CartPole-v1", "ppo-vector", LSTM | {"algo.name": "examples.rnd:RND", "algo.minibatch_size": 30}),
    "ppo-mujoco": ("Pendulum-v1", "ppo-mujoco", {"algo.minibatch_size": 15, "algo.epochs": 2}),
}


@pytest.fixture(scope="module", autouse=True)
def ray_running():
    with connect.connected(config_for("pong", None, {"layout.actors": 1}), 0, lambda: None):
        yield


@pytest.mark.parametrize(("env", "preset", "given"), CASES.values(), ids=CASES)
def test_two_actors_a_killed_actor_and_a_resume_change_no_bit(tmp_path, env, preset, given):
    def kill_an_actor(event):
        if event.kind == "progress" and event.agent_steps == 120:
            actor = next(each for each in status_of(tmp_path / "parts")["processes"] if each["role"] == "actor")
            os.kill(actor["pid"], signal.SIGKILL)

    whole = train(tmp_path / "whole", env, preset, ROUNDS | given, steps=390)
    first = train(tmp_path / "parts", env, preset, ROUNDS | given, steps=270, actors=2, callback=kill_an_actor)
    assert status_of(tmp_path / "parts")["actor_restarts"] == 1
    assert resume(tmp_path / "parts", steps=390).weights_sha256 == whole.weights_sha256 != first.weights_sha256
    rows, same_rows = (lines(tmp_path / name / "metrics.jsonl") for name in ("whole", "parts"))
    assert rows[-1]["dormant_ratio"] <= rows[-1]["dormant_ratio_worst"]
    assert same_rows[-1]["update_norm"] == rows[-1]["update_norm"]
    # Up to the first part's end, where a run this short gets its one probe, which adds a bonus to the reward.
    assert [row["max_reward"] for row in same_rows[:8]] == [row["max_reward"] for row in rows[:8]]


@pytest.mark.parametrize(("env", "preset", "given"), CASES.values(), ids=CASES)
def test_two_learners_take_the_steps_of_one(tmp_path, env, preset, given):
    def outcome(name, lr, **layout):
        # Unlike Adam's, these steps are in proportion to the gradient, so a wrong scale would show.
        sgd = {"algo.optimizer": "sgd", "algo.lr": lr, "algo.max_grad_norm": 0}
        train(tmp_path / name, env, preset, ROUNDS | given | sgd, steps=90, **layout)
        arrays = Model.load(tmp_path / name).weights.arrays
        return np.concatenate([arrays[key].ravel() for key in sorted(arrays) if "weight" in key or "bias" in key])

    start, alone, together = outcome("start", 0), outcome("1", 0.002), outcome("2", 0.002, actors=1, learners=2)
    assert np.linalg.norm(together - alone) < 2e-3 * np.linalg.norm(alone - start)
    row, same_row = (lines(tmp_path / name / "metrics.jsonl")[-1] for name in "12")
    assert (same_row["loss"], same_row["grad_norm"]) == pytest.approx((row["loss"], row["grad_norm"]), rel=1e-3)
