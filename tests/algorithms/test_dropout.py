"""Dropout regularises the gradient, and is no part of the ratio between the learner's policy and the actors'."""

import pytest
from torch import nn

from joyride.core.spaces import Spaces
from joyride.networks.torch_state import has_training_mode
from joyride.runtime.roles import build_network
from tests.making import config_for, lines, train


class FunctionalDropout(nn.Module):
    def __init__(self, share):
        super().__init__()
        self.share = share

    def forward(self, features):
        return nn.functional.dropout(features, self.share, self.training)


def encoder(shape, functional=False, share=0.5):
    return nn.Sequential(nn.Linear(shape[0], 16), (FunctionalDropout if functional else nn.Dropout)(share))


def last_metrics(folder, preset, given):
    """Of a round at a learning rate of 0, after rounds that made the policy depend on its features."""
    settings = {"net.encoder": f"{__name__}:encoder", "net.hidden": 16, "algo.rollout_steps": 8, "env.count": 4}
    settings |= {"algo.lr": [[0, 0.02], [64, 0.02], [65, 0]], "algo.optimizer": "adam", "log.every_steps": 32}
    train(folder, "CartPole-v1", preset, settings | given, steps=160)
    return lines(folder / "metrics.jsonl")[-1]


@pytest.mark.parametrize(
    ("preset", "given"),
    [
        ("ppo", {"algo.target_kl": 1e-6}),
        ("ppo", {"net.encoder_kwargs.functional": True}),
        ("a2c", {"algo.vtrace": True}),
    ],
)
def test_weights_that_stand_still_have_a_ratio_of_1(tmp_path, preset, given):
    metrics = last_metrics(tmp_path, preset, given)
    assert metrics["kl"] < 1e-6
    assert metrics.get("clip_fraction", 0) == 0


def test_the_gradient_still_passes_through_dropout(tmp_path):
    dropped, kept = (last_metrics(tmp_path / str(p), "ppo", {"net.encoder_kwargs.share": p}) for p in (0.5, 0))
    assert dropped["grad_norm"] != kept["grad_norm"]


@pytest.mark.parametrize("given", [{}, {"net.encoder": "resnet", "net.spectral_norm": True, "net.recurrent": "lstm"}])
def test_built_in_networks_need_no_second_pass(given):
    config = config_for("pong", "ppo-fast", given | {"net.layer_norm": True})
    assert not has_training_mode(build_network(config, Spaces((1, 20, 20), 4, 3)))
