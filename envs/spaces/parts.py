"""Readers for the parts of an observation. Each refuses, with a ValueError, what it could not pass on faithfully."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from ...core.spaces import Array
from ..config import EnvConfig
from ..resizing import resized
from .raw_spaces import Leaf, as_planes, dtype_of
from .reading import channels_first

_LARGEST_VALUE = 1e19  # float32 holds its square, which normalisation and optimisers take
_ROUNDING = 1e-3  # the share of its range by which a float may pass a bound


class Part:
    def __init__(self, leaf: Leaf) -> None:
        self.leaf = leaf
        self._shape = tuple(leaf.space["shape"])

    def _found(self, observation: Any) -> Any:
        try:
            return functools.reduce(operator.getitem, self.leaf.path, observation)
        except (LookupError, TypeError):
            raise ValueError(f"there is no {self.leaf.name}, though the observation space has one") from None

    def _numbers(self, value: Any) -> Array:
        array = np.asarray(value)
        if array.dtype.kind == "O" and array.shape == self._shape:
            array = np.array(array.tolist())
        if array.shape != self._shape:
            raise self._refusal(f"has shape {array.shape}, but its space says {self._shape}")
        if array.dtype.kind not in "biuf":
            raise self._refusal(f"holds {array.dtype} values, not real numbers")
        if array.dtype.kind == "f" and not _is_in_range(array):
            too_large = f"a value of size {np.abs(array).max():g}, too large to learn from in float32"
            raise self._refusal(f"holds {too_large if np.isfinite(array).all() else 'NaN or infinity'}")
        return array

    def _check_whole(self, array: Array) -> None:
        if array.dtype.kind != "f":
            return
        fractions = array[array != array.round()]
        if fractions.size:
            raise self._refusal(f"holds {fractions[0]:g}, but its space says {dtype_of(self.leaf.space)}")

    def _refusal(self, problem: str) -> ValueError:
        return ValueError(f"{self.leaf.name if self.leaf.path else 'an observation'} {problem}")


class Vector(Part):
    """Flat floats, with discrete values one-hot. A Box's bounds are not used, so its values may pass them."""

    def __init__(self, leaf: Leaf) -> None:
        super().__init__(leaf)
        self._counts = leaf.space.get("counts")
        self.size: int = sum(self._counts) if self._counts else math.prod(self._shape)

    def __call__(self, observation: Any) -> Array:
        array = self._numbers(self._found(observation)).ravel()
        if not self._counts:
            return array.astype(np.float32)
        self._check_whole(array)
        indices = array - self.leaf.space["starts"]
        if np.any((indices < 0) | (indices >= self._counts)):
            raise self._refusal(f"is {array}, which lies outside its space")
        return np.concatenate([np.arange(n) == i for n, i in zip(self._counts, indices, strict=True)], dtype=np.float32)

    def rows(self, observations: Sequence[Array] | Array) -> Array:
        """Reads many at once, if they are sound numbers. Otherwise each is read, or refused, by itself."""
        try:
            array = np.array(observations)
        except ValueError:  # their shapes differ
            array = np.empty(0, object)
        is_plain = not self._counts and array.dtype.kind in "biuf" and array.shape[1:] == self._shape
        if is_plain and (array.dtype.kind != "f" or _is_in_range(array)):
            return array.astype(np.float32, copy=False).reshape(len(array), self.size)
        return np.array([self(observation) for observation in observations])


def _is_in_range(array: Array) -> bool:
    """False for NaN too. On a few numbers `argmax` is several times faster than `max`."""
    sizes = np.abs(array)
    return not sizes.size or sizes.item(sizes.argmax()) <= _LARGEST_VALUE


class Planes(Part):
    """An array [channels, height, width] with its values as they are: a grid."""

    def __init__(self, leaf: Leaf, config: EnvConfig) -> None:
        super().__init__(leaf)
        self.channels_first = channels_first(leaf.space, config.reading)
        self.shape = as_planes(np.empty(self._shape, bool), self.channels_first).shape
        bounds = [[0, 255]] * self.shape[0] if config.reading == "uint8_image" else leaf.space["channel_bounds"]
        self.bounds = [(float(each[0]), float(each[1])) if each else (0.0, 1.0) for each in bounds]
        self._is_whole = dtype_of(leaf.space).kind != "f"
        low, high = np.array([each or (-np.inf, np.inf) for each in bounds], np.float64).T
        self.fits_bytes = bool(self._is_whole and low.min() >= 0 and high.max() <= 255)
        slack = 0 if self._is_whole else _ROUNDING * (high - low)
        self._low = low - slack
        self._high = high + slack
        self._inside_all = self._low.max(), self._high.min()

    def __call__(self, observation: Any) -> Array:
        array = self._numbers(self._found(observation))
        if self._is_whole:
            self._check_whole(array)
        planes = as_planes(array, self.channels_first)
        # The whole array first, since that is many times faster than a channel at a time.
        if float(array.min()) < self._inside_all[0] or float(array.max()) > self._inside_all[1]:
            for plane, low, high, bounds in zip(planes, self._low, self._high, self.bounds, strict=True):
                outside = plane[(plane < low) | (plane > high)]
                if outside.size:
                    raise self._refusal(f"holds {outside[0]:g}, but its space says {bounds[0]:g} to {bounds[1]:g}")
        return planes

    def pixels(self, observation: Any) -> Array:
        """The planes as bytes, stretched so that the bounds are 0 and 255."""
        planes = Planes.__call__(self, observation)
        if set(self.bounds) != {(0, 255)}:
            low, high = np.array(self.bounds).T[:, :, None, None]
            planes = ((planes - low) * 255 / np.where(high > low, high - low, 1)).round().clip(0, 255)
        return planes.astype(np.uint8)


class Image(Planes):
    """Bytes from 0 to 255, resized."""

    def __init__(self, leaf: Leaf, config: EnvConfig) -> None:
        super().__init__(leaf, config)
        self._config = config

    def __call__(self, observation: Any) -> Array:
        return np.array([resized(plane, self._config) for plane in self.pixels(observation)])


class AtariScreen(Image):
    """A colour or grey screen, or a frame that is already resized, as one grey plane."""

    def __init__(self, leaf: Leaf, config: EnvConfig) -> None:
        super().__init__(leaf, config)
        self.shape = (1, *self.shape[1:])
        self._grey = Image(Leaf((), leaf.space | {"shape": leaf.space["shape"][:2]}), config)

    def __call__(self, observation: Any) -> Array:
        if isinstance(observation, np.ndarray) and (observation.shape, observation.dtype) == (
            self._config.size,
            np.uint8,
        ):
            return observation[None]
        if np.ndim(observation) != 2:
            observation = cv2.cvtColor(self.pixels(observation).transpose(1, 2, 0), cv2.COLOR_RGB2GRAY)
        return self._grey(observation)
