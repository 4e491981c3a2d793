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
    followed by those of a vector [1, 1, bytes]. So rollouts and replay carry one array, whatever it holds.

    An observation is the last `stack` frames, oldest first: [stack, *frame_shape]. At the start of an episode the
    first frame is repeated to fill it.
    """

    frame_shape: tuple[int, ...]
    stack: int
    action_count: int  # the number of discrete actions, or the size of a continuous action
    continuous: bool = False
    packed_image: tuple[int, ...] = ()  # the image's shape, where a frame holds a vector too

    def to_dict(self) -> dict[str, Any]:
        return {
            "frame_shape": self.frame_shape,
            "stack": self.stack,
            "action_count": self.action_count,
            "continuous": self.continuous,
            "packed_picture": self.packed_image,
        }

    @staticmethod
    def from_dict(saved: Mapping[str, Any]) -> "Spaces":
        # The earliest files of format 1 lack the last two keys.
        continuous, packed_image = saved.get("continuous", False), tuple(saved.get("packed_picture", ()))
        return Spaces(tuple(saved["frame_shape"]), saved["stack"], saved["action_count"], continuous, packed_image)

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
    def vector_size(self) -> int:
        if self.packed_image:
            return (self.frame_shape[-1] - math.prod(self.packed_image)) // _FLOAT_BYTES
        return 0 if self.is_image else self.frame_shape[0]


def packed_frame(image: Array, vector: Array) -> Array:
    return np.concatenate([image.ravel(), vector.view(np.uint8)])[None, None]
