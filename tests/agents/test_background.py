"""The oracle is torch's own convolution on whole pictures."""

import numpy as np
import pytest
import torch

from joyride.agents.background import encode_against_background
from joyride.agents.networks import build_network
from joyride.core.spaces import Spaces
from tests.making import always, config_for, group_of


def convolutions(*layers):
    names = ("channels", "kernel", "stride", "padding", "pool")
    layers = [dict(zip(names, layer, strict=False)) for layer in layers]
    return {"net.encoder": "convolutions", "net.convolutions": layers}


def sprites(rng, shape, count, size=2):
    """A still picture, with a few squares strewn over each copy. Two corners are always among them."""
    pictures = np.repeat(rng.integers(256, size=(1, *shape[1:]), dtype=np.uint8), shape[0], 0)
    for picture in pictures:
        for channel, row, column in rng.integers(shape[1:], size=(count, 3)):
            picture[channel, row : row + size, column : column + size] = rng.integers(256)
    pictures[1, 0, 0, 0] ^= 1
    pictures[2, -1, -1, -1] ^= 255
    return torch.from_numpy(pictures)


def network_for(pictures, settings=None):
    stack, *sides = pictures.shape[1:]
    network = build_network(config_for("pong", "ppo", settings), Spaces((1, *sides), stack, 6))
    network.observe(pictures[:, :1])
    return network.double()  # so that rounding flips no ReLU, and any error stands out


def assert_same_as_plain(network, pictures):
    def scaling(pixels, *cut):
        return network.inputs(pixels.double(), *cut)

    tabled = encode_against_background(network.encoder, scaling, pictures)
    plain = network.encoder(scaling(pictures))
    torch.testing.assert_close(tabled, plain, rtol=0, atol=1e-11)
    slopes = torch.tensor(np.random.default_rng(0).normal(size=plain.shape))
    gradients = (torch.autograd.grad(each, list(network.encoder.parameters()), slopes) for each in (tabled, plain))
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-9)


@pytest.mark.parametrize("count", [0, 1, 6])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((16, 4, 84, 84), {}),
        ((17, 3, 47, 60), {"net.encoder": "small", "net.activation": "tanh"}),
        ((16, 1, 40, 33), convolutions((4, 1, 1), (4, 2, 3), (4, 3, 1))),
        ((16, 2, 50, 41), convolutions((4, 3, 2), (4, 3, 1, 1), (4, 2, 2, "same"))),
        ((16, 2, 50, 50), convolutions((4, 5, 3, 0, 2), (4, 2, 1))),
    ],
)
def test_features_and_gradients_are_those_of_plain_convolutions(monkeypatch, shape, settings, normalize, count):
    monkeypatch.setattr("joyride.agents.background._pays", lambda *_: True)
    pictures = sprites(np.random.default_rng(count), shape, count)
    assert_same_as_plain(network_for(pictures, settings | {"net.normalize_pixels": normalize}), pictures)


@pytest.mark.parametrize("game", ["pong", "breakout"])
def test_real_games_have_a_background(game):
    rollout, _ = group_of(config_for(game, "ppo", {"env.group_size": 2})).play(always(3), 80)
    pictures = torch.from_numpy(rollout.frames[rollout.index[20::5]]).flatten(0, 1)[:, :, 0]
    assert_same_as_plain(network_for(pictures), pictures)


def test_pictures_need_not_be_contiguous():
    pictures = sprites(np.random.default_rng(0), (32, 4, 84, 90), 2)[::2, :, :, 3:-3]
    assert_same_as_plain(network_for(pictures), pictures)


@pytest.mark.parametrize(
    ("batch", "count", "settings"),
    [(8, 1, {}), (16, 500, {}), (16, 1, convolutions((64, 4, 2, 1))), (16, 2, convolutions((64, 12, 1)))],
)
def test_small_batches_busy_screens_padding_and_much_overlap_go_the_plain_way(batch, count, settings):
    pictures = sprites(np.random.default_rng(0), (batch, 4, 84, 84), count)
    network = network_for(pictures, settings)
    assert encode_against_background(network.encoder, network.inputs, pictures) is None


def test_pictures_on_another_device_are_not_read():
    pictures = sprites(np.random.default_rng(0), (16, 4, 84, 84), 1)
    network = network_for(pictures)
    assert encode_against_background(network.encoder, network.inputs, pictures.to("meta")) is None


def test_a_custom_loss_may_pass_pictures_that_are_not_bytes():
    pictures = sprites(np.random.default_rng(0), (16, 4, 84, 84), 1)[:, :, None]
    network = network_for(pictures[:, :, 0]).float()
    for other in (pictures.long(), pictures.float().requires_grad_()):
        torch.testing.assert_close(network(other)[1], network(pictures)[1])


def test_a_network_skips_the_background_and_gives_what_it_gives_one_picture_at_a_time():
    pictures = sprites(np.random.default_rng(0), (16, 4, 84, 84), 2)
    network, whole_batches = network_for(pictures).float(), []
    network.encoder[0].register_forward_hook(lambda _, inputs, output: whole_batches.append(len(output)))
    singly = torch.cat([network(picture[None, :, None])[1] for picture in pictures])
    torch.testing.assert_close(network(pictures[:, :, None])[1], singly)
    assert whole_batches == [1] * 16
