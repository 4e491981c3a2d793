import math

import numpy as np
import pytest
import torch

from joyride.algorithms.a2c import A2C
from joyride.algorithms.actor_critic import Minibatch
from joyride.algorithms.extensible import Learner
from joyride.algorithms.ppo import PPO
from joyride.learner.rollout_batch import standardized
from joyride.networks.distributions import Categorical

VALUE_WEIGHT, ENTROPY_WEIGHT, CLIP = 0.7, 0.05, 0.2
LEARNER = Learner(None, None, {}, {"clip": CLIP, "entropy_weight": ENTROPY_WEIGHT}, None)


def slow_loss(logits, values, samples, algorithm):
    total = 0.0
    for row, value, (action, old_log_prob, old_value, advantage, target) in zip(logits, values, samples, strict=True):
        probabilities = np.exp(row) / np.exp(row).sum()
        ratio, error = probabilities[action] / math.exp(old_log_prob), (value - target) ** 2
        if algorithm == "a2c":
            gain = advantage * math.log(probabilities[action])
        else:
            gain = advantage * (min(ratio, 1 + CLIP) if advantage > 0 else max(ratio, 1 - CLIP))
        if algorithm == "ppo with value clipping":
            error = max(error, (min(max(value, old_value - CLIP), old_value + CLIP) - target) ** 2)
        total += -gain + VALUE_WEIGHT * error + ENTROPY_WEIGHT * sum(p * math.log(p) for p in probabilities)
    return total / len(samples)


@pytest.mark.parametrize("algorithm", ["a2c", "ppo", "ppo with value clipping"])
def test_losses_and_their_gradients_agree_with_a_slow_oracle(algorithm):
    rng = np.random.default_rng(0)
    outputs = rng.normal(size=(24, 4))  # three logits and a value
    old_values = outputs[:, 3] + rng.normal(0, 0.3, 24)
    columns = rng.integers(3, size=24), np.log(rng.uniform(0.1, 0.6, 24)), old_values, *rng.normal(size=(2, 24))
    samples = list(zip(*columns, strict=True))

    tensor = torch.tensor(outputs, requires_grad=True)
    *records, advantages, returns = map(torch.tensor, columns)
    batch = Minibatch({}, Categorical(tensor[:, :3].log_softmax(-1)), tensor[:, 3], *records)
    arguments = batch, {"advantages": advantages, "returns": returns}, LEARNER
    if algorithm == "a2c":
        terms = A2C(name="a2c", value_weight=VALUE_WEIGHT).losses(*arguments)
    else:
        terms = PPO(name="ppo", value_weight=VALUE_WEIGHT, clip_value=algorithm != "ppo").losses(*arguments)
        assert 0 < terms["clip_fraction"] < 1
    terms["loss"].backward()

    def oracle(at):
        return slow_loss(at[:, :3], at[:, 3], samples, algorithm)

    assert terms["loss"].item() == pytest.approx(oracle(outputs))
    nudges = 1e-6 * np.eye(outputs.size).reshape(-1, *outputs.shape)
    gradient = [(oracle(outputs + nudge) - oracle(outputs - nudge)) / 2e-6 for nudge in nudges]
    np.testing.assert_allclose(tensor.grad.ravel(), gradient, atol=1e-7)


def test_kl_estimates_the_divergence_from_the_actor():
    actor, learner = torch.tensor([0.25, 0.75]), torch.tensor([0.6, 0.4])
    actions, zeros = torch.tensor([0, 1, 1, 1]), torch.zeros(4)
    batch = Minibatch({}, Categorical(learner.log().expand(4, 2)), zeros, actions, actor.log()[actions], zeros)
    terms = A2C(name="a2c").losses(batch, {"advantages": zeros, "returns": zeros}, LEARNER)
    assert terms["kl"].item() == pytest.approx((actor * (actor / learner).log()).sum().item())


def test_standardizing_survives_one_sample_and_equal_ones():
    assert standardized(torch.tensor([1.0, 2, 3])).tolist() == [-1, 0, 1]
    assert standardized(torch.tensor([5.0])).tolist() == [5]
    assert standardized(torch.ones(3)).tolist() == [0, 0, 0]
