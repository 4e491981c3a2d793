"""Dormant units, in networks whose dead units are set by hand."""

import numpy as np
import pytest
import torch
from torch import nn

from joyride.core.experience import Weights
from joyride.core.rollout_summary import Visits
from joyride.learner.diagnostics.dormancy import HiddenLayers, dormant_ratios
from joyride.networks.weights import export_weights
from joyride.runtime.roles import build_agent, build_diagnostics, build_learner
from tests.making import config_for, spaces_of


def constant(layer, outputs):
    with torch.no_grad():
        layer.weight.zero_()
        layer.bias.copy_(torch.as_tensor(outputs))
    return layer


def layers_of(function, *shape):
    with torch.no_grad(), HiddenLayers() as hidden:
        function(torch.randn(shape, generator=torch.Generator().manual_seed(0)))
    return hidden.layers


@pytest.mark.parametrize("relu", [nn.ReLU(inplace=True), torch.relu, nn.functional.relu, torch.Tensor.relu_])
def test_a_unit_is_dormant_up_to_a_fortieth_of_its_layers_mean(relu):
    first = constant(nn.Linear(3, 5), [-1, 24, 26, 2475, 2475])  # whose mean is 1000
    second = constant(nn.Linear(5, 3), [-1, -1, -1])
    layers = layers_of(lambda inputs: nn.Linear(3, 1)(relu(second(relu(first(inputs))))), 8, 3)
    assert layers == [(2, 5), (3, 3)]
    assert dormant_ratios(layers) == {"dormant_ratio": 5 / 8, "dormant_ratio_worst": 1}


@pytest.mark.parametrize(("convolution", "sides"), [(nn.Conv1d, [5]), (nn.Conv2d, [5, 6])])
def test_a_convolutions_units_are_its_channels(convolution, sides):
    network = nn.Sequential(constant(convolution(2, 3, 1), [1, -1, 1]), nn.ReLU(), convolution(3, 1, 1))
    assert layers_of(network, 8, 2, *sides) == [(1, 3)]


def test_units_are_measured_after_a_layer_norm():
    network = nn.Sequential(constant(nn.Linear(3, 4), [1, 2, 3, 10]), nn.LayerNorm(4), nn.ReLU(), nn.Linear(4, 1))
    assert layers_of(network, 8, 3) == [(3, 4)]


def test_a_tanh_is_dormant_at_0_and_at_either_end_but_not_as_an_output():
    layer = constant(nn.Linear(1, 5), [0, 5, -5, 1, 0])
    layer.weight.data[4] = 1000  # saturated, but at both ends
    network = nn.Sequential(layer, nn.Tanh(), constant(nn.Linear(5, 1), [9]), nn.Tanh())
    assert layers_of(network, 64, 1) == [(3, 5)]


def test_the_kernels_hide_no_layer():
    config = config_for("pong", "dqn", {"net.kernels": True})
    spaces = spaces_of(config)
    agent = build_agent(config, spaces)
    layers = [each for each in agent.network.modules() if isinstance(each, nn.Conv2d | nn.Linear)]
    for layer, dead in zip(layers, (8, 0, 48, 100, 0), strict=True):
        constant(layer, torch.arange(len(layer.bias)) - dead + 0.5).bias.data.sign_()
    zeros = np.zeros(16, np.int64)
    still = np.zeros((16, 4, *spaces.frame_shape), np.uint8)  # on which the kernels fuse all three convolutions
    probe = build_diagnostics(config, spaces, build_learner(config, spaces).context)._probe
    probed = probe(Weights(1, export_weights(agent)), Visits(still, zeros == 0, zeros, zeros, zeros, {}))
    assert probed.dormancy == {"dormant_ratio": 156 / (32 + 64 + 64 + 512), "dormant_ratio_worst": 48 / 64}
