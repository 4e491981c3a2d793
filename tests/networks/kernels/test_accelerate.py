"""`accelerate(network)`, and the setting `net.kernels`."""

import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from joyride.core.spaces import Spaces
from joyride.networks.kernels import accelerate, loops
from joyride.networks.noisy import draw_noise, set_noise
from joyride.networks.torch_state import torch_seeded
from joyride.runtime.roles import build_network
from tests.making import config_for, train

PONG = Spaces((1, 84, 84), 4, 6)
CONVOLUTION, LINEAR = {"add_products", "add_outer_products"}, {"times_transposed"}
OFF, CUSTOM_LOSS = {"net.kernels": False}, {"algo.custom_loss": "tests.plugins:standard"}
QUANTILE_DQN = {"algo.name": "examples.quantile_dqn:QuantileDQN", "algo.quantiles": 4}


def custom_encoder(shape):
    """Has layers that both kernels could take."""
    return nn.Sequential(nn.Conv2d(shape[0], 16, 8, 8), nn.ReLU(), nn.Flatten(), nn.Linear(1600, 512))


@pytest.fixture
def kernels_run(monkeypatch):
    names = set()
    for name in CONVOLUTION | LINEAR:
        kernel = getattr(loops, name)
        monkeypatch.setattr(loops, name, lambda *each, name=name, kernel=kernel: (names.add(name), kernel(*each))[1])
    return names


def network_for(preset, given):
    return build_network(config_for("pong", preset, given), PONG)


def output_and_gradients(network):
    """For images that differ in one small square."""
    images = np.repeat(np.random.default_rng(0).integers(256, size=(1, 4, 1, 84, 84), dtype=np.uint8), 8, 0)
    for number, image in enumerate(images):
        image[..., 40:42, 9 * number : 9 * number + 2] = 255
    if layers := getattr(network, "noisy_layers", []):
        set_noise(layers, draw_noise(layers, np.random.default_rng(0)))
    output = network({"image": torch.from_numpy(images)})
    output = output[0].log_probs + output[1][:, None] if isinstance(output, tuple) else output
    return [output, *torch.autograd.grad(output.square().mean(), list(network.parameters()))]


@pytest.mark.parametrize(
    ("preset", "given", "expected"),
    [
        ("ppo", {}, CONVOLUTION | LINEAR),
        ("rainbow", {}, CONVOLUTION | LINEAR),
        ("pqn", {}, CONVOLUTION | LINEAR),
        ("dqn", QUANTILE_DQN, CONVOLUTION | LINEAR),
    ],
    ids=["ppo", "noisy layers", "layer norm", "a network that holds a torso"],
)
def test_the_kernels_change_only_rounding(kernels_run, preset, given, expected):
    network = network_for(preset, given | OFF)
    parameters, stored_names = dict(network.named_parameters()), list(network.state_dict())
    plain = output_and_gradients(network)
    assert not kernels_run

    accelerate(network)
    for actual, exact in zip(output_and_gradients(network), plain, strict=True):
        assert (actual - exact).norm() <= 1e-4 * exact.norm()
    assert kernels_run == expected
    assert list(network.state_dict()) == stored_names
    assert all(parameter is parameters[name] for name, parameter in network.named_parameters())


@pytest.mark.parametrize("preset", ["ppo", "rainbow"])
def test_the_setting_changes_no_name_and_no_initial_weight(preset):
    on, off = (build_network(config_for("pong", preset, given), PONG, initialize=True) for given in ({}, OFF))
    torch.testing.assert_close(on.state_dict(), off.state_dict(), rtol=0, atol=0)
    assert not any("kernels" in base.__module__ for module in off.modules() for base in type(module).__mro__)


@pytest.mark.parametrize(
    ("given", "is_on"), [({}, True), (OFF, False), (CUSTOM_LOSS, False), (CUSTOM_LOSS | {"net.kernels": True}, True)]
)
def test_they_are_on_by_default_unless_the_loss_is_custom(kernels_run, given, is_on):
    output_and_gradients(network_for("ppo", given))
    assert kernels_run == (CONVOLUTION | LINEAR if is_on else set())


@pytest.mark.parametrize("preset", ["ppo", "rainbow"])
def test_a_copy_keeps_its_kernels_and_a_second_call_changes_nothing(kernels_run, preset):
    network = network_for(preset, {})
    expected, twin = output_and_gradients(network), copy.deepcopy(network)
    accelerate(network)
    for each in (network, twin):
        kernels_run.clear()
        torch.testing.assert_close(output_and_gradients(each), expected, rtol=0, atol=0)
        assert kernels_run == CONVOLUTION | LINEAR


class Doubling(nn.Conv2d):
    def forward(self, input):
        return 2 * super().forward(input)


def double(module, inputs, output):
    return 2 * output


CHANGES = {
    "spectral norm by a hook": lambda network: nn.utils.spectral_norm(network.encoder[0]),
    "a parametrised convolution": lambda network: nn.utils.parametrizations.spectral_norm(network.encoder[2]),
    "a parametrised linear layer": lambda network: nn.utils.parametrizations.spectral_norm(network.hidden[0]),
    "a hook on an activation": lambda network: network.encoder[1].register_forward_hook(double),
    "a hook on the encoder": lambda network: network.encoder.register_forward_hook(double),
    "a hook on the scaling": lambda network: network.inputs.register_forward_hook(double),
    "a subclass": lambda network: network.encoder.__setitem__(0, Doubling(4, 32, 8, 4)),
    "no bias": lambda network: network.encoder.__setitem__(0, nn.Conv2d(4, 32, 8, 4, bias=False)),
    "groups": lambda network: network.encoder.__setitem__(2, nn.Conv2d(32, 64, 4, 2, groups=2)),
    "dilation": lambda network: network.encoder.__setitem__(4, nn.Conv2d(64, 64, 2, dilation=2)),
    "reflection": lambda network: network.encoder.__setitem__(4, nn.Conv2d(64, 64, 5, 1, 1, padding_mode="reflect")),
    "another encoder": lambda network: setattr(network, "encoder", nn.Conv2d(4, 64, 12, 12)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_layers_that_are_not_plain_do_what_they_would_without_the_kernels(change):
    results = []
    for given in ({}, OFF):
        network = network_for("ppo", given).train()
        with torch_seeded(np.random.default_rng(0)):
            CHANGES[change](network)
        results.append([*output_and_gradients(network), *network.buffers()])
    for actual, exact in zip(*results, strict=True):
        assert (actual - exact).norm() <= 1e-4 * exact.norm()


def test_a_custom_encoder_is_left_alone(kernels_run):
    network = network_for(
        "ppo", {"net.encoder": "tests.networks.kernels.test_accelerate:custom_encoder", "net.hidden": 8}
    )
    output_and_gradients(network)
    assert not kernels_run
    assert [type(layer) for layer in network.encoder] == [nn.Conv2d, nn.ReLU, nn.Flatten, nn.Linear]
    assert type(network.hidden[0]) is not nn.Linear


@pytest.mark.parametrize("is_on", [True, False])
def test_the_setting_reaches_actors_the_learner_and_icm(tmp_path, kernels_run, is_on):
    given = {"env.count": 8, "env.group_size": 8, "algo.rollout_steps": 2, "algo.epochs": 1, "net.kernels": is_on}
    curiosity = {"algo.bonus": "icm", "bonus.batch_size": 16, "bonus.steps_per_update": 16, "eval.episodes": 1}
    train(tmp_path, "pong", "ppo", given | curiosity, steps=16)
    assert kernels_run == (CONVOLUTION | LINEAR if is_on else set())


def test_a_network_imports_numba_only_for_its_kernels():
    script = """
import sys
import torch
from joyride.core.spaces import Spaces
from joyride.runtime.roles import build_network
from tests.making import config_for

for kernels in (False, True):
    network = build_network(config_for("pong", "ppo", {"net.kernels": kernels}), Spaces((1, 84, 84), 4, 6))
    network(torch.zeros(8, 4, 1, 84, 84, dtype=torch.uint8))[1].sum().backward()
    print("numba" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[3], text=True)
    assert printed.split() == ["False", "True"]
