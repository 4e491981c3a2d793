"""Normalisation makes inputs and rewards of any size visible, and leaves those of ordinary size as they were."""

import pytest
import torch

from joyride.core.sections import NetConfig
from joyride.core.spaces import FramePart, Spaces
from joyride.networks.normalization import NormalizedPixels, NormalizedVectors, RewardScaler
from joyride.networks.torso import KeyedInputs
from joyride.storage import migrate

SIGNS = torch.tensor([[-1.0], [1.0]]).repeat(50, 1)


def normalized(module, samples):
    module.update(samples)
    return module(samples.clone())


def grid(high, dtype):
    return Spaces((1, 2, 2), 1, 2, grid_bounds=((0, high),), image_dtype=dtype)


def boards(low, high):
    """One cell alternates, one is rare, and two are constant."""
    cells = torch.full((10_000, 1, 2, 2), float(low))
    cells[1::2, 0, 0, 0] = high
    cells[-1, 0, 0, 1] = high
    return cells


@pytest.mark.parametrize("size", [1e-15, 1e-7, 1, 1e15])
def test_vectors_of_any_size_come_out_near_one(size):
    assert normalized(NormalizedVectors((1,)), size * (3 + SIGNS)).numpy() == pytest.approx(SIGNS.numpy(), rel=0.3)


def test_a_tiny_element_is_magnified_but_not_a_constant_or_a_rounding_error():
    vectors = torch.cat([SIGNS, 1e-7 * SIGNS, 1e-17 * SIGNS, 0 * SIGNS, 0 * SIGNS + 1e-3], 1)
    sizes = normalized(NormalizedVectors((5,)), vectors).abs().amax(0)
    assert sizes.tolist() == pytest.approx([1, 0.707, 0, 0, 0], abs=1e-3)


@pytest.mark.parametrize("around_zero", [False, True])
@pytest.mark.parametrize("size", [0, 1e-15, 1e-8, 1e15])
def test_rewards_of_any_size_come_out_near_one(size, around_zero):
    scaler = RewardScaler(around_zero, clamps=False)
    scaler.fit(size * SIGNS, size * SIGNS)
    assert scaler(size * SIGNS).numpy() == pytest.approx(SIGNS.numpy() * bool(size), rel=0.3)


@pytest.mark.parametrize(
    ("spaces", "low", "high"),
    [
        (grid(255, "uint8"), 0, 1),
        (grid(65535, "float32"), 0, 1),
        (grid(65535, "float32"), 200, 201),
        (grid(1, "float32"), 0, 1e-7),
    ],
)
def test_a_grid_is_standardised_however_loose_its_bounds(spaces, low, high):
    cells = normalized(NormalizedPixels(spaces), boards(low, high))
    assert cells[:2].flatten().tolist() == pytest.approx([-1, 0, 0, 0, 1, 0, 0, 0], abs=0.1)


def test_a_grid_that_is_kept_by_key_is_too():
    part = FramePart("observation/board", (1, 2, 2), "float32", ((0, 65535),))
    inputs = KeyedInputs(NetConfig(normalize_pixels=True), Spaces((1, 1, 16), 1, 2, keyed=(part,)))
    assert normalized(inputs.scalings[0], boards(0, 1))[1, 0, 0, 0].item() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("kind", "shape", "samples"),
    [
        (NormalizedVectors, (3,), torch.cat([1e-3 * SIGNS, 0 * SIGNS, 5 + SIGNS], 1)),
        (NormalizedPixels, grid(1, "float32"), boards(0, 1)),
        (NormalizedPixels, grid(10, "uint8"), boards(0, 1)[:, :, :, 1:].expand(-1, -1, -1, 2)),
        (NormalizedPixels, Spaces((1, 2, 2), 1, 2), boards(0, 1)),
    ],
    ids=["vector", "board", "rare codes", "image"],
)
def test_the_relative_floor_changes_no_bit_of_ordinary_inputs(kind, shape, samples):
    assert torch.equal(normalized(kind(shape, True), samples), normalized(kind(shape, False), samples))


def test_earlier_formats_keep_the_fixed_floors():
    assert migrate.config({"env.observation": "auto"}, 2)["net.relative_floor"] is False
    assert normalized(NormalizedVectors((1,), relative_floor=False), 1e-7 * SIGNS).numpy() == pytest.approx(
        1e-3 * SIGNS.numpy(), rel=1e-4
    )
    cells = normalized(NormalizedPixels(grid(255, "uint8"), relative_floor=False), boards(0, 1))
    assert cells[1, 0, 0, 0].item() == 0.5 / 4
