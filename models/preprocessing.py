"""What `envs/spaces` does to an observation, in torch and for a batch, so that an exported program can hold it.

It gives the same frames to the last bit, but checks no values.
"""

import functools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..core.experience import State
from ..core.protocols import Tensors
from ..core.spaces import Array
from ..envs.config import EnvConfig
from ..envs.resizing import area_taps
from ..envs.spaces.adapter import Adapter
from ..envs.spaces.frames import KeyedFrames
from ..envs.spaces.parts import AtariScreen, Image, Planes, Vector
from ..envs.spaces.raw_spaces import Leaf, choices, dtype_of, leaves, parts_of

_GREY_WEIGHTS = (9798, 19235, 3735)  # OpenCV's for red, green and blue
_GREY_ONE = 2**15
_LINEAR_ONE = 2**11  # of OpenCV's weights for linear interpolation


class Preprocessing(nn.Module):
    """Maps a batch of observations to the parts of one frame each, by name, with any `action_mask`."""

    def __init__(self, adapter: Adapter, config: EnvConfig) -> None:
        super().__init__()
        self._spaces = adapter.spaces
        self._raw_spaces = adapter.raw_spaces
        self._framing = adapter.framing
        self._config = config
        self._mask_leaves = [
            leaf for leaf in leaves(adapter.raw_spaces["observation"]) if "action_mask" in leaf.path[:1]
        ]

    def example_observation(self, rows: int) -> Any:
        return _example(self._raw_spaces["observation"], rows)

    def example_keywords(self, rows: int) -> Tensors:
        if self._mask_leaves or not self._spaces.masked:
            return {}
        return {"action_mask": torch.ones(rows, sum(choices(self._raw_spaces["action"])), dtype=torch.bool)}

    def forward(self, observation: Any, action_mask: Tensor | None) -> Tensors:
        framing = self._framing
        parts = {}
        if isinstance(framing, KeyedFrames):
            for part, reader in zip(self._spaces.keyed, framing.readers, strict=True):
                values = _planes(reader, observation) if isinstance(reader, Planes) else _vector(reader, observation)
                parts[part.name] = values.reshape(-1, *part.shape).to(getattr(torch, part.dtype))
        else:
            if framing.planes:
                parts["image"] = torch.cat([self._image(reader, observation) for reader in framing.planes], 1)
            if framing.vectors:
                parts["vector"] = torch.cat([_vector(reader, observation) for reader in framing.vectors], 1)
        if self._spaces.masked:
            given = [_rows(leaf, observation) for leaf in self._mask_leaves] if action_mask is None else [action_mask]
            parts["action_mask"] = self._head_mask(torch.cat([each != 0 for each in given], 1))
        return parts

    def _image(self, reader: Planes, observation: Any) -> Tensor:
        planes = _planes(reader, observation)
        if isinstance(reader, Image):
            pixels = _stretched(planes, reader.bounds)
            if isinstance(reader, AtariScreen) and pixels.shape[1] > 1:
                weighted = pixels.int() * torch.tensor(_GREY_WEIGHTS, dtype=torch.int32)[:, None, None]
                pixels = (weighted.sum(1, keepdim=True) + _GREY_ONE // 2) // _GREY_ONE
            return resized(pixels, self._config)
        _, height, width = self._spaces.image_shape
        padding = 0, width - planes.shape[3], 0, height - planes.shape[2]
        planes = planes.to(getattr(torch, self._spaces.image_dtype))
        if not any(padding):
            return planes
        channels = zip(planes.unbind(1), reader.bounds, strict=True)
        return torch.stack([nn.functional.pad(plane, padding, value=low) for plane, (low, _) in channels], 1)

    def _head_mask(self, mask: Tensor) -> Tensor:
        """A joint head has an entry for each combination of the parts' values."""
        if self._spaces.action_parts:
            return mask
        parts = torch.split(mask, choices(self._raw_spaces["action"]), 1)
        return functools.reduce(lambda joint, part: (joint[:, :, None] & part[:, None]).flatten(1), parts)


def resized(pixels: Tensor, config: EnvConfig) -> Tensor:
    """OpenCV's resizing of bytes [B, channels, height, width], with the rounding of each of its methods."""
    height, width = pixels.shape[2:]
    new_height, new_width = config.size
    if (height, width) == config.size:
        return pixels.to(torch.uint8)
    if (height, width) == (2 * new_height, 2 * new_width):
        return ((_block_sums(pixels, config.size) + 2) // 4).to(torch.uint8)
    if config.resize == "linear" or new_height > height or new_width > width:
        narrowed = _sum_in_order(_terms(pixels.int(), 3, *_linear_taps(width, new_width, config.resize))) // 16
        terms = _terms(narrowed, 2, *_linear_taps(height, new_height, config.resize))
        return ((_sum_in_order(term // 2**16 for term in terms) + 2) // 4).to(torch.uint8)
    if height % new_height == width % new_width == 0:
        means = _block_sums(pixels, config.size).float() * (new_height * new_width / (height * width))
    else:
        narrowed = _sum_in_order(_terms(pixels.float(), 3, *area_taps(width, new_width)))
        means = _sum_in_order(_terms(narrowed, 2, *area_taps(height, new_height)))
    return means.round().to(torch.uint8)


def _sum_in_order(terms: Iterable[Tensor]) -> Tensor:
    """Their sum, rounded after each term."""
    return functools.reduce(torch.add, terms)


def _block_sums(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    blocks = torch.unflatten(torch.unflatten(pixels, 3, (size[1], -1)), 2, (size[0], -1))
    return blocks.sum((3, 5))


def _terms(values: Tensor, axis: int, sources: Array, weights: Array) -> list[Tensor]:
    """Apart, since the order in which they are added decides the rounding."""
    shape = -1, *[1] * (values.ndim - 1 - axis)
    return [
        values.index_select(axis, torch.tensor(source.astype(np.int64))) * torch.tensor(weight.copy()).view(shape)
        for source, weight in zip(sources.T, weights.T, strict=True)
    ]


def _linear_taps(before: int, after: int, method: str) -> tuple[Array, Array]:
    """The two source pixels of each pixel in a line, and their weights. Where "area" enlarges, it interpolates too."""
    pixels = np.arange(after)
    zoom = after / before
    if method == "linear":
        left, share = np.divmod(((pixels + 0.5) * (1 / zoom) - 0.5).astype(np.float32), 1)
    else:
        left = np.floor(pixels * (1 / zoom))
        share = (pixels + 1 - (left + 1) * zoom).astype(np.float32).clip(0) % 1
    weights = np.rint(np.stack([1 - share, share], 1) * _LINEAR_ONE).astype(np.int32)
    return np.stack([left, left + 1], 1).clip(0, before - 1), weights


def _found(leaf: Leaf, observation: Any) -> Tensor:
    return functools.reduce(operator.getitem, leaf.path, observation)  # type: ignore[no-any-return]


def _rows(leaf: Leaf, observation: Any) -> Tensor:
    return _found(leaf, observation)[..., None].flatten(1)


def _vector(reader: Vector, observation: Any) -> Tensor:
    space = reader.leaf.space
    values = _rows(reader.leaf, observation)
    if space["type"] != "choice":
        return values.float()
    each = zip(values.split(1, 1), space["starts"], space["counts"], strict=True)
    return torch.cat([value.long() == torch.arange(start, start + count) for value, start, count in each], 1).float()


def _planes(reader: Planes, observation: Any) -> Tensor:
    values = _found(reader.leaf, observation)
    if values.ndim == 3:
        return values[:, None]
    return values if reader.channels_first else values.permute(0, 3, 1, 2)


def _stretched(planes: Tensor, bounds: list[tuple[float, float]]) -> Tensor:
    if set(bounds) != {(0, 255)}:
        low, high = torch.tensor(bounds, dtype=torch.float64).T[:, :, None, None]
        planes = ((planes - low) * 255 / torch.where(high > low, high - low, 1)).round().clamp(0, 255)
    return planes.to(torch.uint8)


def _example(space: State, rows: int) -> Any:
    if space["type"] != "parts":
        return torch.from_numpy(np.zeros((rows, *space["shape"]), dtype_of(space)))
    parts = {key: _example(part, rows) for key, part in parts_of(space)}
    return tuple(parts.values()) if list(parts) == list(range(len(parts))) else parts
