"""Schedules for γ and n, in whole runs."""

import gymnasium
import numpy as np
import pytest

import joyride
from joyride.algorithms.r2d2 import R2D2
from tests.making import SMALL_Q, lines, train

LENGTH = 12
CYCLE = {"shape": "exponential", "over_steps": 100, "every_steps": 150}
GAMMA = {"algo.gamma": {"start": 0.5, "end": 0.95, **CYCLE}}
N_STEP = {"algo.n_step": {"start": 8, "end": 2, **CYCLE}}
SMALL = {"env.count": 2, "algo.rollout_steps": 16, "net.hidden": 8, "algo.normalize_rewards": False}
REPLAY = SMALL_Q | SMALL | {"algo.minibatch_size": 16, "algo.steps_per_update": 7, "replay.warmup_steps": 64}
SEQUENCES = {"algo.sequence_length": 6, "algo.burn_in": 0, "algo.pacing": "synchronous", "net.stream_hidden": 4}
SEQUENCES |= {"net.recurrent_size": 4}
seen = []


def annealed(step):
    """n and γ."""
    done = min(step % 150 / 100, 1)
    return round(8 * 0.25**done), 1 - 0.5 * 0.1**done


class Count(gymnasium.Env):
    """Shows its count, and pays the next one."""

    observation_space = gymnasium.spaces.Box(0, LENGTH, (1,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.count += 1
        return np.full(1, self.count, np.float32), float(self.count), self.count == LENGTH, False, {}


class Watching:
    def learner(self, network, context):
        update = super().learner(network, context)

        def watched(batch, at):
            seen.append((batch, at.agent_steps))
            return update(batch, at)

        return watched


class WatchedDQN(Watching, joyride.DQN):
    pass


class WatchedPPO(Watching, joyride.PPO):
    pass


class WatchedR2D2(Watching, R2D2):
    pass


def batches(folder, name, preset, settings):
    seen.clear()
    train(folder, f"{__name__}:Count", preset, {"algo.name": f"{__name__}:{name}"} | settings, steps=400)
    assert len(seen) > 10
    return seen


def test_each_update_gets_old_transitions_with_its_own_n_and_discount(tmp_path):
    for batch, step in batches(tmp_path, "WatchedDQN", "dqn", REPLAY | GAMMA | N_STEP):
        n, gamma = annealed(step)
        for row, count in enumerate(batch.observation["vector"].flatten().int().tolist()):
            end = min(count + n, LENGTH)
            assert batch.next_observation["vector"][row].item() == end
            assert batch.returns[row].item() == pytest.approx(
                sum(gamma**k * (count + k + 1) for k in range(end - count))
            )
            assert batch.discounts[row].item() == pytest.approx(0 if end == LENGTH else gamma**n)
    last = lines(tmp_path / "metrics.jsonl")[-1]
    assert (last["n_step"], last["gamma"]) == pytest.approx(annealed(last["agent_steps"]))


@pytest.mark.parametrize(
    ("name", "preset", "given"),
    [("WatchedPPO", "ppo", SMALL | {"algo.epochs": 1}), ("WatchedR2D2", "r2d2", REPLAY | SEQUENCES)],
)
def test_rollouts_and_sequences_have_the_present_discount(tmp_path, name, preset, given):
    for batch, step in batches(tmp_path, name, preset, given | GAMMA):
        expected = np.where(np.asarray(batch.rewards) == LENGTH, 0, annealed(step)[1])
        np.testing.assert_allclose(batch.discounts, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("env", "preset", "given"),
    [
        (
            "CartPole-v1",
            "dqn",
            REPLAY | {"algo.n_step": 3, "replay.prioritized": True, "replay.actor_priorities": True},
        ),
        ("CartPole-v1", "r2d2", REPLAY | SEQUENCES | {"algo.n_step": 3}),
        ("Pendulum-v1", "sac", REPLAY),
        ("CartPole-v1", "ppo", SMALL | {"algo.epochs": 1}),
    ],
)
def test_the_values_that_a_schedule_does_not_reach_change_no_bit(tmp_path, env, preset, given):
    constant = given | {"algo.gamma": 0.9, "algo.normalize_rewards": True}
    scheduled = constant | {"algo.gamma": [[1000, 0.9], [2000, 0.99]]}
    if "algo.n_step" in given:
        # Replay holds a chunk back for the highest n, so that has to be the same.
        scheduled["algo.n_step"] = [[1000, 3], [2000, 5 if preset == "r2d2" else 1]]
    first, second = (
        train(tmp_path / str(i), env, preset, each, steps=192) for i, each in enumerate([constant, scheduled])
    )
    assert first.weights_sha256 == second.weights_sha256
    assert first.updates
