"""Convolutions and ReLUs on a background and the differences from it, with their gradients. All in NumPy.

A layer's features are a table. It has a row of channels for each position of the background, and then a row of
differences wherever an image has any. `places` gives each row's image and position, in order of images, with the
background as image 0. A convolution is linear, so it takes differences to differences, and skips every zero.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...core.spaces import Array
from ..normalization import Terms
from . import loops as kernels

Pair: TypeAlias = tuple[Any, ...]  # for rows and for columns
_CACHE_LINE_FLOATS = 16


class Layer:
    """A convolution and any ReLU. `weight` is [out, in, height, width], and `sides` is the input's height and width."""

    def __init__(self, weight: Array, bias: Array, sides: Pair, stride: Pair, padding: Pair, has_relu: bool) -> None:
        self.weight = weight
        self.bias = bias
        self.has_relu = has_relu
        self.reach, self.sides = _reach(sides, weight.shape[2:], stride, padding)
        self.size = math.prod(self.sides)
        self.taps = _matrices(weight.transpose(2, 3, 1, 0))

    @functools.cached_property
    def transposed_taps(self) -> Array:
        return _matrices(self.weight.transpose(2, 3, 0, 1))


class _Step(NamedTuple):
    layer: Layer
    inputs: Array
    links: Array
    sums: Array  # before the ReLU
    places: Array


class Pass:
    """One forward pass: takes images [B, C, H, W] through the layers, and writes their `features` [B, H, W, C]."""

    def __init__(
        self, layers: Sequence[Layer], scaling: Terms, background: Array, images: Array, features: Array
    ) -> None:
        images = images.reshape(*images.shape[:2], -1)
        background = background.reshape(len(background), -1)
        features = features.reshape(len(features), layers[-1].size, -1)
        places = kernels.moving_places(images, background)
        rows = kernels.scaled_pixels(images, background, places, *scaling)
        self._steps = []
        for layer in layers:
            places, links = kernels.connect(places, layer.reach, layer.size)
            sums = _zeros(len(places), len(layer.bias))
            sums[: layer.size] = layer.bias
            kernels.add_products(sums, rows, layer.taps, links, 0)
            self._steps.append(_Step(layer, rows, links, sums, places))
            rows = kernels.rectify(sums, places) if layer.has_relu else sums
        features[:] = rows[: features.shape[1]]
        kernels.add_differences(features, rows, places)

    def gradients(self, grad_features: Array) -> list[Array]:
        """The gradients of each layer's weight and bias."""
        size = self._steps[-1].layer.size
        channels = grad_features.shape[-1]
        image, position = self._steps[-1].places[size:].T
        grad_differences = grad_features.reshape(-1, channels).take((image - 1) * size + position, 0)
        grad_output = np.concatenate([grad_features.sum(0).reshape(size, channels), grad_differences])
        gradients: list[Array] = []
        for layer, inputs, links, sums, places in reversed(self._steps):
            if layer.has_relu:
                kernels.rectify_backward(grad_output, sums, places)
            grad_taps = _zeros(*layer.taps.shape)
            kernels.add_outer_products(grad_taps, inputs, grad_output, links)
            gradients[:0] = grad_taps.T.reshape(layer.weight.shape), grad_output[: layer.size].sum(0)
            if layer is not self._steps[0].layer:
                grad_inputs = _zeros(*inputs.shape)
                kernels.add_products(grad_inputs, grad_output, layer.transposed_taps, links, 1)
                grad_output = grad_inputs
        return gradients


@functools.cache
def _reach(sides: Pair, kernel: Pair, stride: Pair, padding: Pair) -> tuple[Array, Pair]:
    """For each input position, the (output position, tap) pairs that read it, padded with -1.

    Also the output's sides.
    """
    size = math.prod(sides)
    positions = np.pad(np.arange(size).reshape(sides), padding, constant_values=-1)
    windows = sliding_window_view(positions, kernel)[:: stride[0], :: stride[1]]
    seen = windows.reshape(-1, math.prod(kernel))
    counts = np.bincount(seen[seen >= 0], minlength=size)
    reach = np.full((size, counts.max(), 2), -1, np.int32)
    reach[np.arange(counts.max()) < counts[:, None]] = np.argwhere(seen >= 0)[seen[seen >= 0].argsort(stable=True)]
    return reach, windows.shape[:2]


def _matrices(weight: Array) -> Array:
    """An aligned copy of the weight, as one matrix for each tap (kernel position)."""
    copy = _zeros(*weight.shape)
    copy[:] = weight
    return copy.reshape(-1, *weight.shape[2:])


def _zeros(*shape: int) -> Array:
    """Zeros aligned to a cache line, since a vector that straddles two lines takes twice as long to load."""
    size = math.prod(shape)
    buffer = np.zeros(size + _CACHE_LINE_FLOATS, np.float32)
    return buffer[-buffer.ctypes.data // buffer.itemsize % _CACHE_LINE_FLOATS :][:size].reshape(shape)
