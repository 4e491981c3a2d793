"""Observation and action spaces, independent of Gymnasium."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
_FLOAT_BYTES = 4


@dataclass(frozen=True)
class Spaces:
    """The shapes of an agent's observations and actions.

    A frame is a `uint8` image [channels, height, width], a `float32` vector [size], or the bytes of an image
    followed by those of a vector [1, 1, bytes]. So rollouts and replay carry one array, whatever it holds. A grid is an
    image with bounds of its own. If its values do not fit in bytes it is `float32`, and travels in the last form.

    An observation is the last `stack` frames, oldest first: [stack, *frame_shape]. At the start of an episode the
    first frame is repeated to fill it.
    """

    frame_shape: tuple[int, ...]
    stack: int
    action_count: int  # the number of discrete actions, or the size of a continuous action
    continuous: bool = False
    packed_image: tuple[int, ...] = ()  # the image's shape, where a frame is packed into bytes
    grid_bounds: tuple[tuple[float, float], ...] = ()  # the values of each channel that a network sees as 0 and 1
    image_dtype: Literal["uint8", "float32"] = "uint8"

    def to_dict(self) -> dict[str, Any]:
        grid = {"grid_bounds": self.grid_bounds, "image_dtype": self.image_dtype} if self.grid_bounds else {}
        return {
            "frame_shape": self.frame_shape,
            "stack": self.stack,
            "action_count": self.action_count,
            "continuous": self.continuous,
            "packed_picture": self.packed_image,
            **grid,
        }

    @staticmethod
    def from_dict(saved: Mapping[str, Any]) -> "Spaces":
        return Spaces(
            frame_shape=tuple(saved["frame_shape"]),
            stack=saved["stack"],
            action_count=saved["action_count"],
            continuous=saved.get("continuous", False),  # the earliest files of format 1 lack this key and the next
            packed_image=tuple(saved.get("packed_picture", ())),
            grid_bounds=tuple((low, high) for low, high in saved.get("grid_bounds", ())),
            image_dtype=saved.get("image_dtype", "uint8"),
        )

    def zero_actions(self, count: int) -> Array:
        return np.zeros((count, self.action_count), np.float32) if self.continuous else np.zeros(count, np.int64)

    @property
    def is_image(self) -> bool:
        return len(self.frame_shape) == 3

    @property
    def frame_dtype(self) -> Literal["uint8", "float32"]:
        return "uint8" if self.is_image else "float32"

    @property
    def image_shape(self) -> tuple[int, ...]:
        """The shape of a frame's image. Empty if there is no image."""
        return self.packed_image or (self.frame_shape if self.is_image else ())

    @property
    def image_bytes(self) -> int:
        return math.prod(self.image_shape or [0]) * np.dtype(self.image_dtype).itemsize

    @property
    def vector_size(self) -> int:
        if self.packed_image:
            return (self.frame_shape[-1] - self.image_bytes) // _FLOAT_BYTES
        return 0 if self.is_image else self.frame_shape[0]


def packed_frame(image: Array, vector: Array) -> Array:
    return np.concatenate([image.ravel().view(np.uint8), vector.view(np.uint8)])[None, None]
