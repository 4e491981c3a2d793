"""The oracle is torch's own layer norm."""

import copy

import pytest
import torch
from torch import nn

from joyride.networks.kernels import accelerate


def pair(**options):
    torch.manual_seed(0)
    plain = nn.LayerNorm([3, 4, 5], eps=0.1, **options)
    for parameter in plain.parameters():
        nn.init.normal_(parameter)
    accelerate(holder := torch.nn.Sequential(copy.deepcopy(plain)))
    fast = holder[0]
    return plain, fast


@pytest.mark.parametrize("options", [{}, {"bias": False}, {"elementwise_affine": False}])
@pytest.mark.parametrize("batch", [(), (6,), (2, 3)])
def test_outputs_and_gradients_are_those_of_the_plain_layer(options, batch):
    layers, results = pair(**options), []
    features, grad_output = torch.randn(*batch, 3, 4, 5, requires_grad=True), torch.randn(*batch, 3, 4, 5)
    for layer in layers:
        output = layer(features).relu_()
        results.append((output, *torch.autograd.grad(output, [features, *layer.parameters()], grad_output)))
    torch.testing.assert_close(*results)


def test_features_stay_channels_last():
    features = torch.randn(6, 3, 4, 5).to(memory_format=torch.channels_last)
    assert [layer(features).is_contiguous(memory_format=torch.channels_last) for layer in pair()] == [False, True]
