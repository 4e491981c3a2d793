import threading

import numpy as np
import pytest
import torch

from joyride.algorithms.q_network import QNetwork
from joyride.config.schema import Config
from joyride.core.spaces import Spaces
from joyride.replay.records.transitions import Sample, Transitions
from joyride.runtime.roles import build_learner
from tests.learner.target_refreshes import schedule_of, target_refreshes
from tests.making import SMALL_IMAGES, config_for, train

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
    schedule = schedule_of(config)
    updates = [update for index in range(config.rounds) for update in schedule.due_in(index)]
    assert updates == list(range(int(1436 * 10 // (steps_per_update * 10))))


def test_a_target_period_that_the_update_period_does_not_divide_stays_what_it_says():
    given = {"algo.steps_per_update": 7, "algo.target_every_steps": 100, "replay.warmup_steps": 50}
    steps = [at.agent_steps for at in target_refreshes(config_for("CartPole-v1", "dqn", given), 10_000)]
    assert len(steps) == 700
    assert all(0 <= step - 100 * (count + 1) < 7 for count, step in enumerate(steps))


@pytest.mark.parametrize(
    "period", [{"algo.target_every_updates": 3}, {"algo.target_every_steps": 12, "replay.warmup_steps": 120}]
)
def test_the_target_network_follows_only_when_its_period_ends(period):
    learner, same = build_learner(config_for("CartPole-v1", "dqn", period), SPACES), []
    for update in range(6):
        learner.learn(OneBatch(), range(update, update + 1))
        state = learner.state_dict()
        same.append(all(np.array_equal(array, state["target"][name]) for name, array in state["network"].items()))
    assert same == [False, False, True, False, False, True]
    assert all(parameter.grad is None for parameter in learner.context.target.parameters())


def test_importance_weights_apply_per_sample_and_priorities_are_unweighted():
    given = {"replay.prioritized": True, "replay.warmup_steps": 496, "steps": 1000, "layout.device": "cpu"}
    learner, source = build_learner(config_for("CartPole-v1", "dqn", given), SPACES), OneBatch(weights=(1, 0.25))
    learner.learn(source, range(1))
    first, second = source.priorities[0]
    assert learner.context.take_metrics()["loss"] == pytest.approx((first**2 + 0.25 * second**2) / 2)
    assert source.beta == pytest.approx(0.7)


@pytest.mark.parametrize("clip", [1, 100])
def test_chainerrls_priority_is_the_clipped_cross_entropy_plus_an_offset(clip):
    given = {"layout.device": "cpu"} | ({} if clip == 1 else {"algo.priority_clip": clip})
    learner = build_learner(config_for("CartPole-v1", "rainbow-chainerrl", given), SPACES)
    learner.learn(source := OneBatch(), range(1))
    cross_entropy = learner.context.take_metrics()["loss"]
    assert cross_entropy > 2
    assert source.priorities[0].mean() == pytest.approx(min(cross_entropy, clip) + 0.01)


def test_online_and_target_networks_get_noise_of_their_own_at_each_update():
    given = {"algo.lr": 0, "layout.device": "cpu"}
    learner, outputs = build_learner(config_for("CartPole-v1", "rainbow", given), SPACES), []
    for update in range(2):
        learner.learn(OneBatch(), range(update, update + 1))
        for network in (learner.context.network, learner.context.target):
            outputs.append(network(torch.ones(1, 1, 4)).detach().numpy().tobytes())
    assert len(set(outputs)) == 4


@pytest.mark.parametrize("given", [{}, {"algo.double": True, "algo.target_tau": 0.5, "net.normalize_pixels": True}])
def test_looking_ahead_changes_no_bit_also_across_target_updates(tmp_path, monkeypatch, given):
    given |= SMALL_IMAGES | {"replay.capacity": 500, "replay.warmup_steps": 64, "algo.target_every_steps": 20}
    threads, forward = set(), QNetwork.forward

    def watched(network, observation):
        threads.add(threading.current_thread().name.partition("_")[0])
        return forward(network, observation)

    monkeypatch.setattr(QNetwork, "forward", watched)
    ahead = train(tmp_path / "ahead", "tests.toys:Catch", "dqn", given, steps=256)
    assert "lookahead" in threads
    threads.clear()
    monkeypatch.setattr(Config, "can_look_ahead", False)
    assert train(tmp_path / "plain", "tests.toys:Catch", "dqn", given, steps=256).weights_sha256 == ahead.weights_sha256
    assert "lookahead" not in threads
