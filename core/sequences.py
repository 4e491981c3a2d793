"""Sequences of steps in replay. Each is a chunk of length 1, which may span episodes.

A sequence is a fixed number of rows, one for each observation. The final observation at a time limit has a row too, in
which no step was taken. A chunk's data is one Zstandard frame that holds, little-endian and without padding:

    frames  the rest of the first row's stack, and then the newest frame of each row
    rows    one record for each
    state   the policy's state before the first row

Checkpoints hold these bytes, so the layout must never change.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .chunks import MalformedChunk, RecordReader, action_field
from .spaces import Array, Spaces, frame_bytes
from .transitions import Sequences


@dataclass(frozen=True)
class SequenceLayout:
    spaces: Spaces
    burn_in: int
    length: int  # the rows that are learned from, and so the distance to the next sequence
    state: np.dtype[np.void]  # a field for each part

    @property
    def rows(self) -> int:
        """The last is only there to bootstrap from."""
        return self.burn_in + self.length + 1

    @property
    def row(self) -> np.dtype[np.void]:
        action = action_field(self.spaces)
        seen: list[Any] = [("first", "?"), ("previous_action", *action), ("previous_reward", "<f4")]
        return np.dtype([*seen, ("is_step", "?"), ("action", *action), ("reward", "<f4"), ("terminated", "?")])

    def empty(self, count: int) -> Sequences:
        shape = count, self.spaces.stack - 1 + self.rows, *self.spaces.frame_shape
        frames = np.empty(shape, self.spaces.frame_dtype)
        return Sequences(frames, np.empty((count, self.rows), self.row), np.empty(count, self.state))


def state_dtype(state: Mapping[str, Array]) -> np.dtype[np.void]:
    """Of one environment's row of a policy's state."""
    return np.dtype([(name, state[name].dtype.newbyteorder("<"), state[name].shape[1:]) for name in sorted(state)])


def stack_indices(first: Array, stack: int) -> Array:
    """Which of its sequence's frames make up each row's observation, [B, rows, stack]."""
    newest = np.arange(first.shape[1]) + stack - 1
    episode_start = np.maximum.accumulate(np.where(first, newest, 0), axis=1)
    return np.maximum(newest[:, None] + np.arange(1 - stack, 1), episode_start[:, :, None])  # type: ignore[no-any-return]


class SequenceReader(RecordReader):
    def __init__(self, layout: SequenceLayout) -> None:
        self._layout = layout
        self._rows_start = (layout.spaces.stack - 1 + layout.rows) * frame_bytes(layout.spaces)
        self._state_start = self._rows_start + layout.rows * layout.row.itemsize
        super().__init__(self._state_start + layout.state.itemsize)
        state = [
            f"{name} {layout.state[name].base.name}{list(layout.state[name].shape)}"
            for name in layout.state.names or ()
        ]
        actions = "continuous" if layout.spaces.continuous else "discrete"
        self.record = "; ".join([f"sequences of {layout.burn_in} + {layout.length} {actions} steps", *state])

    def gather(self, chunks: Sequence[bytes], offsets: Sequence[int]) -> Sequences:
        batch = self.empty(len(chunks))
        self.fill(batch, chunks, offsets)
        return batch

    def empty(self, count: int) -> Sequences:
        return self._layout.empty(count)

    def fill(self, batch: Sequences, chunks: Sequence[bytes], offsets: Sequence[int]) -> None:
        """As `gather`, into arrays that are given."""
        for index, plain in enumerate(self._decompress_all(chunks)):
            if len(plain) != self.max_plain_bytes:
                raise MalformedChunk(f"a chunk has {len(plain)} bytes, which does not fit {self.record}")
            parts = np.split(np.frombuffer(plain, np.uint8), [self._rows_start, self._state_start])
            for array, part in zip(batch, parts, strict=True):
                if len(part):
                    array[index : index + 1].reshape(-1).view(np.uint8)[:] = part
