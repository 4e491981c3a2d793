import copy

import numpy as np
import pytest
import torch
from torch import nn

from joyride.networks.kernels import accelerate, patch_loops
from joyride.networks.kernels.sparse_convolution import SparseConv2d
from joyride.networks.torch_state import torch_seeded, torch_threads

# Input channels, output channels, kernel, stride, and the input's sides.
LAYERS = {
    "the first of Nature's": (4, 32, 8, 4, (84, 84)),
    "its second": (32, 64, 4, 2, (20, 20)),
    "an unfilled line of pieces": (16, 5, 3, 1, (9, 7)),
    "more channels than a mask has bits": (8, 131, (3, 2), (1, 3), (6, 13)),
    "one patch": (16, 16, 1, 1, (1, 1)),
}


@pytest.fixture
def kernel_calls(monkeypatch):
    calls, kernel = [], patch_loops.add_weight_gradient
    monkeypatch.setattr(patch_loops, "add_weight_gradient", lambda *each: calls.append(kernel(*each)))
    return calls


def drawn(name, count, share, layout=torch.channels_last):
    *arguments, sides = LAYERS[name]
    with torch_seeded(np.random.default_rng(count)):
        layer = SparseConv2d(*arguments).to(memory_format=layout)
        inputs = torch.randn(count, arguments[0], *sides).to(memory_format=layout).requires_grad_()
        shape = layer(inputs).shape
        return layer, inputs, torch.randn(shape) * (torch.rand(shape) < share)


def exact(layer):
    plain = copy.deepcopy(layer).double()
    plain.__class__ = nn.Conv2d
    return plain


def results(layer, inputs, grad_output):
    outputs = layer(inputs)
    return [outputs, *torch.autograd.grad(outputs, [inputs, *layer.parameters()], grad_output)]


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize(("count", "threads", "share"), [(1, 1, 0.4), (13, 3, 0.4), (3, 2, 0), (3, 1, 1)])
@pytest.mark.parametrize("name", LAYERS)
def test_outputs_and_gradients_are_a_convolutions(kernel_calls, name, count, threads, share, layout):
    layer, inputs, grad_output = drawn(name, count, share, layout)
    with torch_threads(threads):
        actual = results(layer, inputs, grad_output)
    expected = results(exact(layer), inputs.double(), grad_output.double())
    for got, right in zip(actual, expected, strict=True):
        torch.testing.assert_close(got.double(), right, atol=1e-5 * float(right.detach().abs().max()), rtol=0)
    assert len(kernel_calls) == (0 if share == 1 else threads if count > 8 else 1)


def test_it_has_a_second_derivative():
    layer, inputs, grad_output = drawn("an unfilled line of pieces", 2, 0.4)

    def penalty_gradient(layer, inputs):
        (slope,) = torch.autograd.grad((layer(inputs).square() * grad_output).sum(), inputs, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), layer.weight)[0]

    actual, expected = penalty_gradient(layer, inputs), penalty_gradient(exact(layer), inputs.double())
    torch.testing.assert_close(actual.double(), expected, atol=1e-3, rtol=1e-4)


def test_a_nan_in_the_gradient_is_not_skipped():
    layer, inputs, grad_output = drawn("its second", 2, 0.4)
    grad_output[1, 3, 4, 5] = torch.nan
    assert all(each.isnan().any() for each in results(layer, inputs, grad_output)[1:])


@pytest.mark.parametrize("options", [{"padding": 1}, {"padding": "same"}, {"dilation": 2}, {"groups": 2}])
def test_layers_that_the_kernel_would_misread_stay_plain(options):
    network = nn.Sequential(nn.Conv2d(16, 16, 3, **options), nn.Conv2d(3, 16, 3), nn.Conv2d(16, 16, 3))
    accelerate(network)
    assert list(map(type, network)) == [nn.Conv2d, nn.Conv2d, SparseConv2d]
