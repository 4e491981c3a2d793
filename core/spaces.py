"""Observation and action spaces, independent of Gymnasium."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
KEY_PREFIX = "observation/"  # keeps an environment's own keys apart from the names of the other parts
_FLOAT_BYTES = 4


class FramePart(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    bounds: tuple[tuple[float, float], ...] = ()  # of each channel, for planes that are kept by key

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * (1 if self.dtype == "uint8" else _FLOAT_BYTES)


@dataclass(frozen=True)
class Spaces:
    """The shapes of an agent's observations and actions.

    A frame is a `uint8` image [channels, height, width], a `float32` vector [size], or the bytes of an image
    followed by those of a vector [1, 1, bytes]. So rollouts and replay carry one array, whatever it holds. A grid is an
    image with bounds of its own. If its values do not fit in bytes it is `float32`, and travels in the last form. So
    do parts that are kept by key. An action mask ends the frame, as 0s and 1s, and makes an image travel in that form.

    An observation is the last `stack` frames, oldest first: [stack, *frame_shape]. At the start of an episode the
    first frame is repeated to fill it.
    """

    frame_shape: tuple[int, ...]
    stack: int
    action_count: int  # the number of discrete actions, the sum of `action_parts`, or the size of a continuous action
    continuous: bool = False
    packed_image: tuple[int, ...] = ()  # the image's shape, where a frame is packed into bytes
    grid_bounds: tuple[tuple[float, float], ...] = ()  # the values of each channel that a network sees as 0 and 1
    image_dtype: Literal["uint8", "float32"] = "uint8"
    action_parts: tuple[int, ...] = ()  # how many values each part of an action has, where each has its own head
    masked: bool = False
    keyed: tuple[FramePart, ...] = ()  # in place of an image and a vector

    def to_dict(self) -> dict[str, Any]:
        keyed = [{"name": p.name, "shape": p.shape, "dtype": p.dtype, "bounds": p.bounds} for p in self.keyed]
        return {
            "frame_shape": self.frame_shape,
            "stack": self.stack,
            "action_count": self.action_count,
            "continuous": self.continuous,
            "packed_image": self.packed_image,
            "grid_bounds": self.grid_bounds,
            "image_dtype": self.image_dtype,
            "action_parts": self.action_parts,
            "masked": self.masked,
            "keyed": keyed,
        }

    @staticmethod
    def from_dict(saved: Mapping[str, Any]) -> "Spaces":
        return Spaces(
            frame_shape=tuple(saved["frame_shape"]),
            stack=saved["stack"],
            action_count=saved["action_count"],
            continuous=saved["continuous"],
            packed_image=tuple(saved["packed_image"]),
            grid_bounds=tuple((low, high) for low, high in saved["grid_bounds"]),
            image_dtype=saved["image_dtype"],
            action_parts=tuple(saved["action_parts"]),
            masked=saved["masked"],
            keyed=tuple(
                FramePart(part["name"], tuple(part["shape"]), part["dtype"], tuple(map(tuple, part["bounds"])))
                for part in saved["keyed"]
            ),
        )

    def zero_actions(self, count: int) -> Array:
        if self.continuous:
            return np.zeros((count, self.action_count), np.float32)
        return np.zeros((count, len(self.action_parts)) if self.action_parts else count, np.int64)

    @property
    def parts(self) -> tuple[FramePart, ...]:
        """What a frame holds before any mask, in order."""
        image = [FramePart("image", self.image_shape, self.image_dtype)] if self.image_shape else []
        vector = [FramePart("vector", (self.vector_size,), "float32")] if self.vector_size else []
        return self.keyed or (*image, *vector)

    @property
    def has_planes(self) -> bool:
        return bool(self.image_shape) or any(part.bounds for part in self.keyed)

    @property
    def is_image(self) -> bool:
        return len(self.frame_shape) == 3

    @property
    def frame_dtype(self) -> Literal["uint8", "float32"]:
        return "uint8" if self.is_image else "float32"

    @property
    def image_shape(self) -> tuple[int, ...]:
        """The shape of a frame's image. Empty if there is no image."""
        return self.packed_image or (self.frame_shape if self.is_image and not self.keyed else ())

    @property
    def image_bytes(self) -> int:
        return math.prod(self.image_shape or [0]) * (1 if self.image_dtype == "uint8" else _FLOAT_BYTES)

    @property
    def vector_size(self) -> int:
        length = self.frame_shape[-1] - (self.action_count if self.masked else 0)
        if self.packed_image:
            return (length - self.image_bytes) // _FLOAT_BYTES
        return 0 if self.is_image else length


def packed_frame(*parts: Array) -> Array:
    return np.concatenate([part.ravel().view(np.uint8) for part in parts])[None, None]


def frame_bytes(spaces: Spaces) -> int:
    return math.prod(spaces.frame_shape) * np.dtype(spaces.frame_dtype).itemsize


def masks_of(frames: Array, spaces: Spaces) -> Array:
    """The masks that frames [B, *frame_shape] end with."""
    return np.asarray(frames.reshape(len(frames), -1)[:, -spaces.action_count :] != 0)


def allows(masks: Array, actions: Array, spaces: Spaces) -> Array:
    """Whether each row's action is allowed, in all its parts."""
    columns = np.reshape(actions, (len(masks), -1)) + np.cumsum([0, *spaces.action_parts[:-1]])
    return np.asarray(np.take_along_axis(masks, columns, 1).all(1))


def random_allowed(rng: np.random.Generator, masks: Array, spaces: Spaces) -> Array:
    """For each row, a uniform draw from the actions that it allows."""
    draws = np.where(masks, rng.random(masks.shape), -1)
    if not spaces.action_parts:
        return np.asarray(draws.argmax(1))
    return np.stack([part.argmax(1) for part in np.split(draws, np.cumsum(spaces.action_parts[:-1]), 1)], 1)
