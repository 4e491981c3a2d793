import copy

import numba
import numpy as np
import pytest
import torch

from joyride.core.spaces import Spaces
from joyride.networks.kernels import loops as sparse_kernels
from joyride.networks.kernels.sparse_linear import SparseLinear
from joyride.networks.torch_state import torch_seeded, torch_threads
from joyride.runtime.roles import build_network
from tests.making import config_for


def drawn(rows, size, width, share):
    """A layer, inputs with this share of their columns in use, and grad_output with this share of their numbers."""
    with torch_seeded(np.random.default_rng(rows)):
        inputs = torch.randn(rows, size).relu() * (torch.rand(size) < share)
        return (
            SparseLinear(size, width),
            inputs.requires_grad_(),
            torch.randn(rows, width) * (torch.rand(rows, width) < share),
        )


def results(forward, layer, inputs, grad_output):
    outputs = forward(layer, inputs)
    return [outputs, *torch.autograd.grad(outputs, [inputs, *layer.parameters()], grad_output)]


def is_torchs_own(outputs):
    return outputs.grad_fn.name() == "AddmmBackward0"


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("share", [0, 0.3, 1])
@pytest.mark.parametrize("rows", [2, 8, 9, 32, 41, 129])
@pytest.mark.parametrize(("size", "width"), [(1031, 260), (64, 4100), (4100, 64)])
def test_outputs_and_gradients_are_a_linear_layers(size, width, rows, share, threads):
    layer, inputs, grad_output = drawn(rows, size, width, share)
    with torch_threads(threads):
        actual = results(SparseLinear.forward, layer, inputs, grad_output)
    assert not is_torchs_own(actual[0])
    exact = results(torch.nn.Linear.forward, copy.deepcopy(layer).double(), inputs.double(), grad_output.double())
    torch.testing.assert_close(actual, exact, check_dtype=False, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize(("rows", "size", "width"), [(0, 1031, 260), (1, 1031, 260), (8, 1031, 258), (8, 60, 4400)])
def test_shapes_that_the_kernels_cannot_take_are_left_to_torch(rows, size, width):
    layer, inputs, _ = drawn(rows, size, width, 0.3)
    assert is_torchs_own(layer(inputs))


def test_the_vector_width_for_avx512_changes_no_bit_on_any_cpu():
    @numba.njit
    def wide(inputs, weight, product):
        sparse_kernels._times_transposed(inputs, weight, product, 0, len(weight), 32)

    layer, inputs, _ = drawn(64, 1031, 260, 0.3)
    inputs, weight, product = inputs.detach().numpy(), layer.weight.detach().numpy(), np.zeros((64, 260), np.float32)
    wide(inputs, weight, product)
    narrow = np.zeros((63, 260), np.float32)  # not a multiple of 32 rows
    sparse_kernels.times_transposed(inputs[:63], weight, narrow, 0, 260)
    np.testing.assert_array_equal(product[:63], narrow)
    np.testing.assert_allclose(product, inputs @ weight.T, atol=1e-4)


@pytest.mark.parametrize(("share", "expected"), [(0.3, ["times_transposed", "sparse_times", "sparse_times"]), (1, [])])
def test_zeros_are_skipped_only_where_there_are_many(monkeypatch, share, expected):
    calls = []
    for name in ("times_transposed", "sparse_times"):
        kernel = getattr(sparse_kernels, name)
        monkeypatch.setattr(sparse_kernels, name, lambda *each, f=kernel: (calls.append(f.__name__), f(*each)))
    with torch_threads(1):
        results(SparseLinear.forward, *drawn(32, 1024, 256, share))
    assert calls == expected


def test_second_derivatives_are_a_linear_layers():
    layer, inputs, _ = drawn(8, 1024, 256, 0.3)

    def second(forward):
        (first,) = torch.autograd.grad((forward(layer, inputs) - 0.1).relu().square().sum(), inputs, create_graph=True)
        return torch.autograd.grad(first.square().sum(), [inputs, *layer.parameters()])

    torch.testing.assert_close(second(SparseLinear.forward), second(torch.nn.Linear.forward), atol=1e-4, rtol=1e-4)


def test_nan_in_the_inputs_shows_in_the_outputs():
    layer, inputs, _ = drawn(32, 1024, 256, 0.3)
    inputs.data[20, 7] = torch.nan
    assert layer(inputs).isnan().all(1).nonzero().tolist() == [[20]]


def test_a_custom_loss_may_use_torch_func():
    config = config_for("pong", "dqn", {"algo.custom_loss": "builtins:dict"})
    layers = build_network(config, Spaces((1, 84, 84), 4, 6)).hidden
    features = torch.rand(4, 3136, requires_grad=True)
    (expected,) = torch.autograd.grad(layers(features).sum(), features)
    torch.testing.assert_close(torch.func.grad(lambda each: layers(each).sum())(features), expected)
