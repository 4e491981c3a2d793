import copy

import pytest
import torch

from joyride.core.spaces import Spaces
from joyride.networks.kernels import dense
from joyride.networks.kernels.sparse_linear import SparseLinear
from joyride.runtime.roles import build_learner
from tests.making import config_for
from tests.networks.kernels.test_sparse_linear import drawn, is_torchs_own, results

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    monkeypatch.setattr(dense, "HAS_FAST_PRODUCTS", True)


@pytest.mark.parametrize(("rows", "size", "width"), [(256, 256, 256), (130, 113, 301), (200, 1031, 260)])
def test_outputs_and_gradients_are_a_linear_layers(rows, size, width):
    layer, inputs, grad_output = drawn(rows, size, width, 1)
    actual = results(SparseLinear.forward, layer, inputs, grad_output)
    assert not is_torchs_own(actual[0])
    exact = results(torch.nn.Linear.forward, copy.deepcopy(layer).double(), inputs.double(), grad_output.double())
    torch.testing.assert_close(actual, exact, check_dtype=False, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize(("rows", "size", "width"), [(48, 1024, 512), (256, 256, 256)])
@pytest.mark.parametrize("strides", [(7, 1), (0, 1), (1, 256), (2048, 2)], ids=["windows", "repeated", "T", "spaced"])
def test_an_input_may_be_any_view(rows, size, width, strides):
    layer, _, grad_output = drawn(rows, size, width, 1)
    numbers = torch.randn(2**19, generator=torch.Generator().manual_seed(0))
    inputs = numbers.as_strided((rows, size), strides).requires_grad_()
    actual, expected = (results(kind.forward, layer, inputs, grad_output) for kind in (SparseLinear, torch.nn.Linear))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-5)


def test_second_derivatives_and_torch_func_are_a_linear_layers():
    layer, inputs, _ = drawn(256, 256, 256, 1)

    def derivatives(forward):
        (first,) = torch.autograd.grad(forward(layer, inputs).tanh().sum(), inputs, create_graph=True)
        second = torch.autograd.grad(first.square().sum(), [inputs, *layer.parameters()])
        return second, torch.func.grad(lambda each: forward(layer, each).tanh().sum())(inputs.detach())

    expected = derivatives(torch.nn.Linear.forward)
    torch.testing.assert_close(derivatives(SparseLinear.forward), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kernels", [True, False])
def test_the_setting_reaches_the_critics_of_sac(kernels):
    config = config_for("Pendulum-v1", "sac", {"net.kernels": kernels})
    context = build_learner(config, Spaces((3,), 1, 1, continuous=True)).context
    assert any(isinstance(layer, SparseLinear) for layer in context.kept["critics"].modules()) == kernels
