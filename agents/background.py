"""Convolutions that compute a batch's still background only once.

Most of a game's screen is the same in all pictures of a batch, and equal patches give equal features. So a layer's
output is kept as a table, with a row for each position of the background and one for each patch that differs from it.
Results and gradients are the plain layers', up to rounding. Sizes follow the data, which suits only the CPU.
"""

import functools
from typing import NamedTuple, TypeGuard

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided
from torch import Tensor, nn

from joyride.agents.scaling import PixelScaling
from joyride.core.spaces import Array

_MIN_BATCH = 16
# Gathering a patch takes about as long as computing this many channels from it.
_PIXEL_PATCH_COST = 64
_FEATURE_PATCH_COST = 32
_MAX_GATHERED_PER_PICTURE = 40_000  # numbers; overlapping patches of a large picture would outgrow the cache


class _Table(NamedTuple):
    rows: Tensor  # [N, channels]
    is_own: Array  # [1 + B, height, width]: the positions that have a row. The background comes first, and has all.

    def row_numbers(self) -> Array:
        numbers = np.empty(self.is_own.shape, np.int64)
        numbers[:] = np.arange(numbers[0].size).reshape(numbers.shape[1:])
        numbers[self.is_own] = np.arange(len(self.rows))
        return numbers

    def take(self, numbers: Array) -> Tensor:
        return self.rows.index_select(0, torch.from_numpy(numbers.ravel())).view(*numbers.shape, -1)


def encode_against_background(layers: nn.Sequential, scaling: PixelScaling, pictures: Tensor) -> Tensor | None:
    """`layers(scaling(pictures))` for [B, C, H, W], or None where this way does not apply or is no faster."""
    if torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu") or not pictures.is_cpu:
        return None
    first, *rest = layers
    if pictures.dtype != torch.uint8 or len(pictures) < _MIN_BATCH or not _is_unpadded_convolution(first):
        return None
    if (table := _from_pixels(first, scaling, np.ascontiguousarray(pictures.numpy()))) is None:
        return None
    while rest and (following := _through(rest[0], table)):
        table, rest = following, rest[1:]
    features: Tensor = table.take(table.row_numbers()[1:]).permute(0, 3, 1, 2)
    for layer in rest:
        features = layer(features)
    return features


def _from_pixels(layer: nn.Conv2d, scaling: PixelScaling, pictures: Array) -> _Table | None:
    a, b, c = pictures[0], pictures[len(pictures) // 2], pictures[-1]
    background = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))[None]  # their median
    moving = _any_in_window((pictures != background).any(1), layer)
    if not _pays(moving, layer, _PIXEL_PATCH_COST):
        return None
    is_own = np.concatenate([np.ones_like(moving[:1]), moving])
    patches = np.concatenate([_patches(background, is_own[:1], layer), _patches(pictures, moving, layer)])

    def same_patches_of(picture: Tensor) -> Tensor:
        everywhere = nn.functional.unfold(picture, layer.kernel_size, stride=layer.stride)[0].T.contiguous()
        return everywhere.index_select(0, torch.from_numpy(np.flatnonzero(is_own) % len(everywhere)))

    pixels = scaling(torch.from_numpy(patches).float(), same_patches_of)
    return _Table(nn.functional.linear(pixels, layer.weight.flatten(1), layer.bias), is_own)


def _through(layer: nn.Module, table: _Table) -> _Table | None:
    if isinstance(layer, nn.ReLU | nn.Tanh):
        return table._replace(rows=layer(table.rows))
    if not _is_unpadded_convolution(layer):
        return None
    is_own = _any_in_window(table.is_own, layer)
    if not _pays(is_own, layer, _FEATURE_PATCH_COST):
        return None
    numbers, kernel, stride = table.row_numbers(), layer.kernel_size[0], layer.stride[0]
    picture, row, column = numbers.strides
    windows = as_strided(
        numbers, (*is_own.shape, kernel, kernel), (picture, stride * row, stride * column, row, column)
    )
    weight = layer.weight.permute(0, 2, 3, 1).flatten(1)
    return _Table(nn.functional.linear(table.take(windows[is_own]).flatten(1), weight, layer.bias), is_own)


def _pays(wanted: Array, layer: nn.Conv2d, patch_cost: int) -> bool:
    count, channels = int(np.count_nonzero(wanted)), layer.out_channels
    fits = count * layer.weight[0].numel() <= _MAX_GATHERED_PER_PICTURE * len(wanted)
    return fits and count * (channels + patch_cost) <= wanted.size * channels


def _patches(pictures: Array, wanted: Array, layer: nn.Conv2d) -> Array:
    """[N, C * kernel * kernel]. Each line of a patch is copied as one item, which is several times faster."""
    kernel, stride = layer.kernel_size[0], layer.stride[0]
    _, channels, height, width = pictures.shape
    strides = channels * height * width, stride * width, stride, height * width, width
    lines: Array = np.ndarray((*wanted.shape, channels, kernel), f"V{kernel}", pictures, strides=strides)
    return np.ascontiguousarray(lines[wanted]).view(np.uint8).reshape(-1, channels * kernel * kernel)


def _any_in_window(marks: Array, layer: nn.Conv2d) -> Array:
    """For each output of the layer, whether it sees a mark of [B, H, W]."""
    kernel, stride = layer.kernel_size[0], layer.stride[0]
    height, width = (side - kernel + 1 for side in marks.shape[1:])
    marks = functools.reduce(np.bitwise_or, (marks[:, i : i + height : stride] for i in range(kernel)))
    return functools.reduce(np.bitwise_or, (marks[:, :, i : i + width : stride] for i in range(kernel)))


def _is_unpadded_convolution(layer: nn.Module) -> TypeGuard[nn.Conv2d]:
    return isinstance(layer, nn.Conv2d) and layer.padding == (0, 0)
