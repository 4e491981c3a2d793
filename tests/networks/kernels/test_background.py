"""The oracle is torch's own convolution on whole images, in float64."""

import copy

import numpy as np
import pytest
import torch

from joyride import InputError
from joyride.core.spaces import Spaces
from joyride.networks.kernels.background import encode_against_background
from joyride.networks.torch_state import torch_threads
from joyride.networks.torso import update_input_statistics
from joyride.runtime.roles import build_network
from tests.making import always, config_for, group_of


def convolutions(*layers):
    names = ("channels", "kernel", "stride", "padding", "pool")
    layers = [dict(zip(names, layer, strict=False)) for layer in layers]
    return {"net.encoder": "convolutions", "net.convolutions": layers}


def sprites(rng, shape, count, size=2):
    """A still image, with a few squares strewn over each copy. Two corners are always among them."""
    images = np.repeat(rng.integers(256, size=(1, *shape[1:]), dtype=np.uint8), shape[0], 0)
    for image in images:
        for channel, row, column in rng.integers(shape[1:], size=(count, 3)):
            image[channel, row : row + size, column : column + size] = rng.integers(256)
    images[1, 0, 0, 0] ^= 1
    images[2, -1, -1, -1] ^= 255
    return torch.from_numpy(images)


def network_for(images, settings=None):
    stack, *sides = images.shape[1:]
    network = build_network(config_for("pong", "ppo", settings), Spaces((1, *sides), stack, 6))
    update_input_statistics(network, images[:, :1])
    return network


def assert_same_as_plain(network, images):
    exact = copy.deepcopy(network).double()
    actual = encode_against_background(network.encoder, network.inputs, images)
    plain = exact.encoder(exact.inputs(images.double()))
    grad_output = torch.tensor(np.random.default_rng(0).normal(size=plain.shape))
    ours = torch.autograd.grad(actual, list(network.encoder.parameters()), grad_output.float())
    theirs = torch.autograd.grad(plain, list(exact.encoder.parameters()), grad_output)
    for got, expected in zip((actual, *ours), (plain, *theirs), strict=True):
        torch.testing.assert_close(got.double(), expected, rtol=0, atol=1e-5 * expected.abs().max().item())


@pytest.mark.parametrize(("count", "threads"), [(0, 1), (1, 2), (6, 1), (6, 3), (3000, 2)])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((4, 4, 84, 84), {}),
        ((25, 3, 27, 30), {"net.encoder": "small"}),
        ((16, 1, 20, 13), convolutions((48, 1, 1), (96, 2, 3), (128, 3, 1))),
        ((17, 2, 20, 21), convolutions((16, 3, 2, 2), (16, 3, 1, 1), (16, 2, 2, "same"))),
        ((16, 2, 30, 30), convolutions((16, 5, 3), (16, 2, 1, 0, 2), (4, 2, 1))),
        ((5, 2, 9, 9), convolutions((16, 9, 1), (4, 1, 1))),
        ((9, 2, 21, 24), convolutions((16, 4, 2, "same"), (16, 4, 3, "same"))),
        ((9, 2, 20, 20), convolutions((16, 3, 1, 1, 2), (16, 2, 1))),
        ((9, 3, 27, 30), {"net.encoder": "small", "net.activation": "tanh"}),
    ],
)
def test_features_and_gradients_are_those_of_plain_convolutions(
    monkeypatch, shape, settings, normalize, count, threads
):
    monkeypatch.setattr("joyride.networks.kernels.background._is_faster", lambda *_: True)
    images = sprites(np.random.default_rng(count), shape, min(count, shape[-1] ** 2 // 4))
    with torch_threads(threads):
        assert_same_as_plain(network_for(images, settings | {"net.normalize_pixels": normalize}), images)


@pytest.mark.parametrize("game", ["pong", "breakout"])
def test_real_games_have_a_background(game):
    rollout, _ = group_of(config_for(game, "ppo", {"env.group_size": 2})).collect(always(3), 80)
    images = torch.from_numpy(rollout.frames[rollout.index[20::15]]).flatten(0, 1)[:, :, 0]
    assert_same_as_plain(network_for(images), images)


@pytest.mark.parametrize(("preset", "left_to_torch"), [("a2c-yarlp", 0), ("pqn", 2), ("dqn-parl", 3)])
def test_uneven_padding_layer_norm_and_pooling_leave_the_kernels_some_convolutions(monkeypatch, preset, left_to_torch):
    images, calls = sprites(np.random.default_rng(0), (16, 4, 84, 84), 2), []
    network = build_network(config_for("pong", preset), Spaces((1, 84, 84), 4, 6))
    forward = torch.nn.Conv2d.forward
    monkeypatch.setattr(torch.nn.Conv2d, "forward", lambda self, x: calls.append(self) or forward(self, x))
    network.encode(images[:, :, None])
    assert len(calls) == left_to_torch
    assert_same_as_plain(network, images)


@pytest.mark.parametrize("kernels", [False, True])
def test_unscaled_pixels_reach_the_convolutions_as_they_are(kernels):
    images = sprites(np.random.default_rng(0), (16, 4, 44, 44), 1)
    network = network_for(images, {"net.scale_pixels": False, "net.kernels": kernels})
    assert_same_as_plain(network, images)
    torch.testing.assert_close(network.encode(images[:, :, None]), network.encoder(images.float()), rtol=0, atol=0.01)


def test_pixels_cannot_be_both_unscaled_and_normalized():
    with pytest.raises(InputError, match=r"net\.scale_pixels.*net\.normalize_pixels off"):
        config_for("pong", "ppo-fast", {"net.scale_pixels": False})


def test_images_need_not_be_contiguous():
    images = sprites(np.random.default_rng(0), (16, 4, 44, 50), 2)[::2, :, :, 3:-3]
    assert_same_as_plain(network_for(images), images)


def test_threads_repeat_themselves_bit_for_bit():
    images = sprites(np.random.default_rng(0), (64, 4, 44, 44), 3)
    network = network_for(images)
    with torch_threads(3):
        losses = [network.encode(images[:, :, None]).square().sum() for _ in range(5)]
        first, *others = (torch.autograd.grad(loss, list(network.encoder.parameters())) for loss in losses)
    torch.testing.assert_close(others, [first] * 4, rtol=0, atol=0)


def test_weights_that_change_before_the_backward_pass_are_an_error():
    images = sprites(np.random.default_rng(0), (8, 4, 44, 44), 1)
    network = network_for(images)
    features = encode_against_background(network.encoder, network.inputs, images)
    network.encoder[2].weight.detach().mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        features.sum().backward()


def test_a_weight_that_is_nan_reaches_the_features():
    images = sprites(np.random.default_rng(0), (8, 4, 44, 44), 1)
    network = network_for(images)
    network.encoder[0].weight.data[0] = torch.nan
    assert encode_against_background(network.encoder, network.inputs, images).isnan().any()


@pytest.mark.parametrize(
    ("batch", "count", "settings"),
    [(3, 1, {}), (16, 1000, {}), (16, 1, convolutions((24, 4, 2)))],
)
def test_small_batches_busy_screens_and_other_layers_use_the_plain_layers(batch, count, settings):
    images = sprites(np.random.default_rng(0), (batch, 4, 84, 84), count)
    network = network_for(images, settings)
    assert encode_against_background(network.encoder, network.inputs, images) is None


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("shape", [(8, 5, 44, 44), (8, 4, 60, 60), (8, 4, 12, 12)])
def test_images_of_the_wrong_shape_are_an_error(shape, normalize):
    network = network_for(sprites(np.random.default_rng(0), (8, 4, 44, 44), 1), {"net.normalize_pixels": normalize})
    with pytest.raises((RuntimeError, ValueError)), torch.inference_mode():
        network(sprites(np.random.default_rng(0), shape, 0)[:, :, None])


def test_a_custom_loss_may_take_second_derivatives():
    images = sprites(np.random.default_rng(0), (16, 4, 44, 44), 1)
    network = network_for(images, {"algo.custom_loss": "examples.kl_penalty:loss"})
    weight = network.encoder[0].weight
    (gradient,) = torch.autograd.grad(network(images[:, :, None])[1].square().sum(), weight, create_graph=True)
    assert torch.autograd.grad(gradient.square().sum(), weight)[0].any()


def test_images_on_another_device_are_not_read():
    images = sprites(np.random.default_rng(0), (16, 4, 84, 84), 1)
    network = network_for(images)
    assert encode_against_background(network.encoder, network.inputs, images.to("meta")) is None


def test_images_need_not_be_bytes():
    images = sprites(np.random.default_rng(0), (16, 4, 84, 84), 1)[:, :, None]
    network = network_for(images[:, :, 0])
    for other in (images.long(), images.float().requires_grad_()):
        torch.testing.assert_close(network(other)[1], network(images)[1])


def test_a_network_skips_the_background_and_gives_what_it_gives_one_image_at_a_time(monkeypatch):
    images = sprites(np.random.default_rng(0), (16, 4, 84, 84), 2)
    network, whole_batches = network_for(images), []
    forward = torch.nn.Conv2d.forward
    monkeypatch.setattr(torch.nn.Conv2d, "forward", lambda self, x: whole_batches.append(len(x)) or forward(self, x))
    singly = torch.cat([network(image[None, :, None])[1] for image in images])
    torch.testing.assert_close(network(images[:, :, None])[1], singly)
    assert set(whole_batches) == {1}
