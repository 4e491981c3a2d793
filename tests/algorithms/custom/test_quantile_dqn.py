import ast

import numpy as np
import pytest
import torch

import joyride
from joyride.core.spaces import Spaces
from joyride.replay.records.transitions import Sample, Transitions
from joyride.runtime.roles import build_learner
from tests.making import config_for
from tests.processes import ROOT


class OneBatch:
    def __init__(self, rng):
        before, after = rng.normal(size=(2, 5, 1, 4)).astype(np.float32)
        returns, weights = np.float32([-3, 0.2, 0.5, 1, 4]), rng.random(5, np.float32)
        transitions = Transitions(before, rng.integers(2, size=5), returns, np.float32([0.9, 0, 0.81, 0.9, 0.9]), after)
        self.sample = Sample(transitions, weights, None)

    def samples(self, updates, batch_size, beta):
        yield self.sample

    def update_priorities(self, sample, priorities):
        self.priorities = priorities()


def slow_loss(predicted, targets):
    """Equation 10 of Dabney et al. 2018 with κ = 1, one pair of quantiles at a time."""
    total = 0.0
    for i, prediction in enumerate(predicted):
        for target in targets:
            error = target - prediction
            huber = error**2 / 2 if abs(error) <= 1 else abs(error) - 0.5
            total += abs((i + 0.5) / len(predicted) - (error < 0)) * huber / len(targets)
    return total


def test_the_loss_and_the_priorities_match_a_slow_oracle():
    given = {"algo.name": "examples.quantile_dqn:QuantileDQN", "algo.quantiles": 7, "replay.prioritized": True}
    given |= {"net.normalize_vectors": False, "algo.normalize_rewards": False}
    learner = build_learner(config_for("CartPole-v1", None, given | {"algo.lr": 0.3}), Spaces((4,), 1, 2))
    source = OneBatch(np.random.default_rng(0))
    before, actions, returns, discounts, after = source.sample.records
    with torch.no_grad():
        next_quantiles = learner.context.network({"vector": torch.tensor(after)}).numpy()
    learner.learn(source, range(1))  # after which the online network differs from the target network
    learner.context.take_metrics()

    with torch.no_grad():
        quantiles = learner.context.network({"vector": torch.tensor(before)}).numpy()
    expected = [
        slow_loss(quantiles[b, actions[b]], returns[b] + discounts[b] * max(next_quantiles[b], key=np.mean))
        for b in range(5)
    ]
    learner.learn(source, range(1, 2))
    assert source.priorities == pytest.approx(expected, rel=1e-5)
    assert learner.context.take_metrics()["loss"] == pytest.approx(np.mean(source.sample.weights * expected), rel=1e-5)


def test_the_example_uses_only_public_names():
    nodes = list(ast.walk(ast.parse((ROOT / "examples/quantile_dqn.py").read_text())))
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "joyride"}
    assert set() < used <= set(joyride.__all__)
    assert not [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("joyride")]
