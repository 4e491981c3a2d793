"""What an agent sees and can do, in terms that need no Gymnasium."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Spaces:
    """A frame is a `uint8` picture [channels, height, width] or a `float32` vector [size].

    An observation is the last `stack` frames, oldest first: [stack, *frame_shape]. At the start of an episode the
    first frame is repeated to fill it.
    """

    frame_shape: tuple[int, ...]
    stack: int
    action_count: int

    @property
    def is_picture(self) -> bool:
        return len(self.frame_shape) == 3

    @property
    def frame_dtype(self) -> Literal["uint8", "float32"]:
        return "uint8" if self.is_picture else "float32"
