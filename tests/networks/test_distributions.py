import math

import numpy as np
import pytest
import torch
from torch import distributions

from joyride.core.spaces import Spaces
from joyride.networks.distributions import Categorical, Gaussian
from joyride.runtime.roles import build_network
from tests.making import config_for, first_inputs, inference_of

BOX = Spaces((3,), 1, 2, continuous=True)


def with_oracle(kind, seed):
    first, second = torch.randn(2, 5, 3, generator=torch.Generator().manual_seed(seed))
    if kind == "categorical":
        return Categorical(first.log_softmax(-1)), distributions.Categorical(logits=first)
    return Gaussian(first, second), distributions.Independent(distributions.Normal(first, second.exp()), 1)


@pytest.mark.parametrize("kind", ["categorical", "gaussian"])
def test_they_agree_with_torchs_own(kind):
    (ours, oracle), (other, other_oracle) = with_oracle(kind, 0), with_oracle(kind, 1)
    actions = torch.from_numpy(ours.sample(np.random.default_rng(0)))
    torch.testing.assert_close(ours.log_prob(actions), oracle.log_prob(actions))
    torch.testing.assert_close(ours.entropy(), oracle.entropy())
    torch.testing.assert_close(ours.kl_from(other), distributions.kl_divergence(other_oracle, oracle))
    torch.testing.assert_close(ours.mode(), oracle.mode)


def test_gaussian_draws_have_its_mean_and_std():
    policy = Gaussian(torch.tensor([1.0, -2]).expand(20_000, 2), torch.tensor([0.5, 3]).log().expand(20_000, 2))
    draws = policy.sample(np.random.default_rng(0))
    np.testing.assert_allclose([draws.mean(0), draws.std(0)], [[1, -2], [0.5, 3]], rtol=0.03)


@pytest.mark.parametrize(("kind", "trained", "varies"), [("fixed", 0, 0), ("learned", 1, 0), ("state", 1, 1)])
def test_each_kind_of_std_starts_at_its_start(kind, trained, varies):
    config = config_for("Pendulum-v1", "a2c", {"net.std": kind, "net.std_start": 0.3})
    std = build_network(config, BOX, True)(torch.arange(6.0).view(2, 1, 3) / 6)[0].log_std.exp()
    assert std.detach().numpy() == pytest.approx(0.3, rel=0.05)
    assert (std.requires_grad, not torch.equal(*std)) == (trained, varies)


@pytest.mark.parametrize("kind", ["learned", "state"])
@pytest.mark.parametrize(("sign", "gradient"), [(-1, -1), (1, 0)], ids=["upwards", "further down"])
def test_below_its_floor_the_std_is_the_floor_and_gets_only_a_gradient_that_raises_it(kind, sign, gradient):
    network = build_network(config_for("Pendulum-v1", "a2c-yarlp", {"net.std": kind}), BOX)
    parameter = network.deviation.log_deviation if kind == "learned" else network.deviation.head.bias
    torch.nn.init.constant_(parameter, -100)
    policy, _ = network(torch.zeros(1, 1, 3))
    (sign * policy.entropy()).backward()
    assert policy.log_std.detach().numpy() == pytest.approx(math.log(1e-6))
    assert parameter.grad.numpy() == pytest.approx(gradient)


@torch.no_grad()
def test_actions_are_uniform_for_each_environments_first_steps():
    config = config_for("CartPole-v1", "a2c-rlpyt", {"net.hidden": 2})
    network = build_network(config, Spaces((4,), 1, 2))
    network.policy_head.bias[0] = 100
    policy = inference_of(config, network, 999)
    observations = np.zeros((999, 1, 4), np.float32)
    early, late = (policy(first_inputs(observations, step * config.env.count)) for step in (999, 1000))
    assert (early.actions.mean(), late.actions.mean()) == pytest.approx((0.5, 0), abs=0.05)
    assert early.extras["log_probs"] == pytest.approx(math.log(0.5))
