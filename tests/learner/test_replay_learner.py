import threading

import numpy as np
import pytest
import torch

from joyride.config.schema import Config
from joyride.core.spaces import Spaces
from joyride.core.transitions import Sample, Transitions
from joyride.learner.replay_learner import QLearner, UpdateClock
from joyride.networks.weights import export_weights
from tests.making import config_for, train

SPACES = Spaces((4,), 1, 2)


class OneBatch:
    def __init__(self, weights=(1, 1)):
        observations = np.random.default_rng(0).random((2, 2, 1, 4), np.float32)
        ones = np.ones(2, np.float32)
        batch = Transitions(observations[0], np.array([0, 1]), ones, ones / 2, observations[1])
        self.sample, self.priorities = Sample(batch, np.array(weights, np.float32), None), []

    def samples(self, updates, batch_size, beta):
        self.beta = beta
        yield from (self.sample for _ in updates)

    def update_priorities(self, sample, priorities):
        self.priorities.append(priorities())


@pytest.mark.parametrize("steps_per_update", [0.1, 4, 7, 300])
@pytest.mark.parametrize("envs", [1, 3, 16])
def test_the_replay_ratio_holds_for_any_round_size(envs, steps_per_update):
    given = {"env.count": envs, "algo.steps_per_update": steps_per_update, "replay.warmup_steps": 100, "steps": 1536}
    config = config_for("CartPole-v1", "dqn", given)
    updates = [update for index in range(config.rounds) for update in UpdateClock(config).due_in(index)]
    assert updates == list(range(int(1436 * 10 // (steps_per_update * 10))))


def test_a_target_period_that_the_update_period_does_not_divide_stays_what_it_says():
    given = {"algo.steps_per_update": 7, "algo.target_every_steps": 100, "replay.warmup_steps": 50}
    clock = UpdateClock(config_for("CartPole-v1", "dqn", given))
    steps = [clock.step_of(update) for update in range(10_000) if clock.refreshes_target(update)]
    assert len(steps) == 700
    assert all(0 <= step - 100 * (count + 1) < 7 for count, step in enumerate(steps))


def test_the_target_network_follows_only_when_its_period_ends():
    learner, same = QLearner(config_for("CartPole-v1", "dqn", {"algo.target_every_updates": 3}), SPACES), []
    for update in range(6):
        learner.learn(OneBatch(), range(update, update + 1))
        same.append(export_weights(learner.online, 0).sha256() == export_weights(learner.target, 0).sha256())
    assert same == [False, False, True, False, False, True]
    assert all(parameter.grad is None for parameter in learner.target.parameters())


def test_importance_weights_apply_per_sample_and_priorities_are_unweighted():
    given = {"replay.prioritized": True, "replay.warmup_steps": 496, "steps": 1000, "layout.device": "cpu"}
    learner, source = QLearner(config_for("CartPole-v1", "dqn", given), SPACES), OneBatch(weights=(1, 0.25))
    learner.learn(source, range(1))
    first, second = source.priorities[0]
    assert learner.descent.metrics()["loss"] == pytest.approx((first**2 + 0.25 * second**2) / 2)
    assert source.beta == pytest.approx(0.7)


def test_online_and_target_networks_get_noise_of_their_own_at_each_update():
    given = {"algo.lr": 0, "layout.device": "cpu"}
    learner, outputs = QLearner(config_for("CartPole-v1", "rainbow", given), SPACES), []
    for update in range(2):
        learner.learn(OneBatch(), range(update, update + 1))
        outputs += [
            network(torch.ones(1, 1, 4)).detach().numpy().tobytes() for network in (learner.online, learner.target)
        ]
    assert len(set(outputs)) == 4


@pytest.mark.parametrize(
    "settings",
    [{}, {"replay.prioritized": True, "replay.priority_delay_updates": 1, "algo.double": True, "icm.enabled": True}],
)
def test_looking_ahead_changes_no_bit(tmp_path, monkeypatch, settings):
    small = {"env.count": 2, "algo.rollout_steps": 16, "replay.warmup_steps": 32, "algo.target_every_updates": 5}
    small |= {"algo.steps_per_update": 4, "replay.capacity": 1000, "layout.device": "cpu"}
    evaluate, threads = QLearner._target_output, []
    monkeypatch.setattr(QLearner, "_target_output", lambda *a: threads.append(threading.get_ident()) or evaluate(*a))
    ahead = train(tmp_path / "ahead", "pong", "dqn-fast", small | settings, steps=128)
    monkeypatch.setattr(Config, "can_look_ahead", False)
    in_turn = train(tmp_path / "in turn", "pong", "dqn-fast", small | settings, steps=128)
    assert ahead.weights_sha256 == in_turn.weights_sha256
    assert len(threads) == 24 - 3 - 4  # not for a round's first update, nor just after the target changed
    assert threading.get_ident() not in threads
