import os
import signal

import numpy as np
import pytest

from joyride.core.experience import Rollout
from tests.making import QUIET, SMALL_Q, always, as_flags, config_for, group_of, lines, resume, status_of, train
from tests.processes import FREQUENT_STATUS, free_port, metric

ASYNCHRONOUS = QUIET | {"env.count": 4, "env.group_size": 2, "algo.batch_envs": 4}
ASYNCHRONOUS |= {"net.hidden": 16, "algo.rollout_steps": 10}
APEX = ASYNCHRONOUS | SMALL_Q | {"algo.minibatch_size": 16}


def test_two_ray_actors_keep_the_replay_ratio_and_lose_nothing(launcher, tmp_path):
    port, given = free_port(), APEX | {"algo.batch_envs": 2, "algo.policy_lag": 1}
    flags = "--preset", "apex", "--actors", 2, "--metrics-port", port, "--run-dir", tmp_path / "run"
    run = launcher.start("train", "tests.toys:Counter", *flags, *as_flags(given), module=FREQUENT_STATUS)
    run.wait_for(lambda status: status["updates"] and min(metric(port, "joyride_actor_steps_total")) > 500)
    run.process.terminate()
    status = run.finish(143).status()
    steps, episodes = status["agent_steps"], lines(tmp_path / "run/episodes.jsonl")
    assert (status["updates"], status["replay_lost"], status["actor_restarts"]) == ((steps - 128) // 16, 0, 0)
    assert (len(episodes), {episode["env"] for episode in episodes}) == (steps // 2, {0, 1, 2, 3})
    assert resume(tmp_path / "run", steps=steps + 160).updates == status["updates"] + 10
    assert status_of(tmp_path / "run")["replay_lost"] == 0


@pytest.mark.slow
def test_a_frozen_actor_holds_up_nobody_loses_nothing_and_is_replaced_in_the_end(launcher, tmp_path):
    port, given = free_port(), APEX | {"layout.actor_timeout_seconds": 15}
    flags = "--preset", "apex", "--actors", 2, "--metrics-port", port, "--run-dir", tmp_path / "run"
    run = launcher.start("train", "CartPole-v1", *flags, *as_flags(given))
    run.wait_for(lambda status: status["updates"] and all(metric(port, "joyride_actor_steps_total")))
    os.kill(run.pids("actor")[0], signal.SIGSTOP)
    steps = metric(port, "joyride_agent_steps_total")[0]
    assert run.wait_for(lambda status: status["agent_steps"] > steps + 400)["actor_restarts"] == 0
    frozen_at = metric(port, "joyride_actor_steps_total")[0]
    run.wait_for(lambda status: status["actor_restarts"] and metric(port, "joyride_actor_steps_total")[0] > frozen_at)
    run.process.terminate()
    status = run.finish(143).status()
    assert (status["updates"], status["replay_lost"]) == ((status["agent_steps"] - 128) // 16, 0)
    steps = [episode["agent_steps"] for episode in lines(tmp_path / "run/episodes.jsonl")]
    assert steps == sorted(steps)


@pytest.mark.parametrize("steps_per_update", [2, 1000])
@pytest.mark.parametrize("batch_envs", [2, 12])
def test_the_replay_ratio_holds_and_nothing_is_lost_across_a_resume(tmp_path, steps_per_update, batch_envs):
    given = APEX | {"algo.steps_per_update": steps_per_update, "algo.batch_envs": batch_envs, "algo.policy_lag": 1}
    train(tmp_path, "tests.toys:Counter", "apex", given, steps=240, shards=2)
    assert resume(tmp_path, steps=480).updates == (480 - 128) // steps_per_update
    assert (status_of(tmp_path)["replay_size"], status_of(tmp_path)["replay_lost"]) == (480, 0)
    assert len(lines(tmp_path / "episodes.jsonl")) == 240


def test_an_error_that_repeats_itself_in_one_group_is_got_around(tmp_path):
    given = ASYNCHRONOUS | {"layout.max_env_failures": 100}
    assert train(tmp_path, "tests.toys:RareBug", "impala", given, steps=2000).agent_steps == 2000
    assert status_of(tmp_path)["actor_restarts"] > 0


def test_rollouts_cross_a_network_compressed_and_intact():
    config = config_for("pong", "impala", {"env.group_size": 1})
    rollout = group_of(config).collect(always(2), 20)[0]
    assert len(rollout.packed().data) < rollout.frames.nbytes / 20
    arrived, expected = Rollout.concatenate([rollout.packed(), rollout]), Rollout.concatenate([rollout, rollout])
    np.testing.assert_equal(vars(arrived), vars(expected))


def test_actors_are_sent_two_versions_in_the_time_that_every_group_collects_once(tmp_path):
    train(tmp_path, "CartPole-v1", "impala", ASYNCHRONOUS | {"env.count": 32, "log.every_steps": 1}, steps=40 * 32)
    versions = [index - row["policy_lag"] for index, row in enumerate(lines(tmp_path / "metrics.jsonl"))]
    assert versions == [0] * 12 + [version for version in (4, 8, 12, 16, 20) for _ in range(4)]
