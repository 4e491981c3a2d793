"""The unit in which experience is shipped, stored and saved: a few compressed transitions that stand alone.

A chunk's data is one Zstandard frame that declares its size. It holds, little-endian and without padding:

    uint32      the number of transitions
    TRANSITION  one record for each
    frames      oldest first

Transition i sees frames [i, i + stack), and its next observation is the same window moved on by its `steps`.
Checkpoints hold these bytes, so the layout must never change.
"""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import zstandard

from .errors import RunError
from .experience import Rollout, State
from .spaces import Array, Spaces
from .transitions import Transitions

# The most transitions in a chunk. Longer chunks compress better, but a whole one is decompressed for each sample.
# Checkpoints hold chunks of this length, so it must never shrink.
CHUNK_STEPS = 8
_LEVEL = -1  # no entropy coding of literals: a little larger than level 1, and faster to decompress
TRANSITION = np.dtype([("action", "<u4"), ("steps", "<u4"), ("return", "<f4"), ("discount", "<f4")])
_LENGTH = struct.Struct("<I")
_RECORD = struct.Struct("<IIff")  # TRANSITION again: for one record at a time, struct is faster than NumPy


class MalformedChunk(RunError):
    """The bytes are not a chunk of this run's spaces."""


@dataclass(frozen=True)
class Chunk:
    """Consecutive n-step transitions of one environment, inside one episode."""

    env: int  # the environment's global index
    sequence: int  # how many chunks that environment made before this one
    length: int
    data: bytes
    priorities: Array | None = None  # [length], raw: replay applies α

    def __len__(self) -> int:
        return self.length


class RecordWriter(Protocol):
    """Turns one environment's steps into chunks for replay."""

    def write(self, rollout: Rollout, column: int) -> list[Chunk]:
        """Takes the environment's column of a rollout, and returns the chunks that it completes."""

    def cut(self) -> list[Chunk]:
        """Ends the episode after the last step that was written."""

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...


class Sink(Protocol):
    def insert(self, round_index: int, chunks: Sequence[Chunk], lane: int = 0) -> None:
        """Stage chunks, to be sampled once their round is committed. Inserting one twice is harmless.

        Each lane counts its own rounds. Synchronous mode uses lane 0, and asynchronous mode one for each group.
        """


def encode_chunk(env: int, sequence: int, records: Array, frames: Sequence[bytes]) -> Chunk:
    """`records` has the dtype TRANSITION."""
    plain = b"".join([_LENGTH.pack(len(records)), records.tobytes(), *frames])
    return Chunk(env, sequence, len(records), zstandard.compress(plain, level=_LEVEL))


def decode_chunk(chunk: Chunk, spaces: Spaces, n_step: int) -> Transitions:
    """Every transition of a chunk, in order."""
    return ChunkReader(spaces, n_step).gather([chunk.data] * len(chunk), range(len(chunk)))


def frame_bytes(spaces: Spaces) -> int:
    return math.prod(spaces.frame_shape) * np.dtype(spaces.frame_dtype).itemsize


class ChunkReader:
    """Checks and decodes the data of one run's chunks. Not to be shared between threads."""

    def __init__(self, spaces: Spaces, n_step: int) -> None:
        self._spaces = spaces
        self._n_step = n_step
        self._frame_bytes = frame_bytes(spaces)
        self._decompressor = zstandard.ZstdDecompressor()
        self.max_plain_bytes = self._frame_start(CHUNK_STEPS, spaces.stack + CHUNK_STEPS - 1 + n_step)

    def gather(self, chunks: Sequence[bytes], offsets: Sequence[int]) -> Transitions:
        """Transition `offsets[i]` of `chunks[i]`, for each i."""
        shape = (len(chunks), self._spaces.stack, *self._spaces.frame_shape)
        observations, next_observations = (np.empty(shape, self._spaces.frame_dtype) for _ in range(2))
        out, next_out = observations.data.cast("B"), next_observations.data.cast("B")
        width = self._spaces.stack * self._frame_bytes
        records, previous = [], None
        for row, (data, offset) in enumerate(zip(chunks, offsets, strict=True)):
            if data is not previous:
                plain, previous = memoryview(self._decompress(data)), data
            (length,) = _LENGTH.unpack_from(plain)
            record = _RECORD.unpack_from(plain, _LENGTH.size + offset * _RECORD.size)
            start = self._frame_start(length, offset)
            next_start = start + record[1] * self._frame_bytes
            out[row * width : (row + 1) * width] = plain[start : start + width]
            next_out[row * width : (row + 1) * width] = plain[next_start : next_start + width]
            records.append(record)
        table = np.array(records, TRANSITION)
        return Transitions(
            observations=observations,
            actions=table["action"].astype(np.int64),
            returns=table["return"].copy(),
            discounts=table["discount"].copy(),
            next_observations=next_observations,
        )

    def check(self, data: bytes, length: int) -> None:
        """Raise MalformedChunk unless `gather` can read `length` sound transitions from `data`."""
        self.check_envelope(data, length)
        plain = self._decompress(data)
        if len(plain) < self._frame_start(length, 0) or _LENGTH.unpack_from(plain) != (length,):
            raise MalformedChunk(f"a chunk does not hold the {length} transitions that it claims")
        frame_count = 0
        for offset, record in enumerate(_RECORD.iter_unpack(plain[_LENGTH.size : self._frame_start(length, 0)])):
            action, steps, n_step_return, discount = record
            if action >= self._spaces.action_count or not 1 <= steps <= self._n_step:
                raise MalformedChunk(f"a chunk holds action {action} over {steps} steps, which is out of range")
            if not (math.isfinite(n_step_return) and 0 <= discount <= 1):
                raise MalformedChunk(f"a chunk holds a return of {n_step_return} with a discount of {discount}")
            frame_count = max(frame_count, offset + steps + self._spaces.stack)
        if len(plain) != self._frame_start(length, frame_count):
            raise MalformedChunk(f"a chunk does not hold {frame_count} frames of shape {self._spaces.frame_shape}")

    def check_envelope(self, data: bytes, length: int) -> None:
        """The part of `check` that needs no decompression."""
        if not 1 <= length <= CHUNK_STEPS:
            raise MalformedChunk(f"a chunk must hold 1 to {CHUNK_STEPS} transitions, not {length}")
        if len(data) > 2 * self._declared_bytes(data) + 64:
            raise MalformedChunk("a chunk is much larger than its contents")

    def _declared_bytes(self, data: bytes) -> int:
        try:
            declared = zstandard.frame_content_size(data)
        except zstandard.ZstdError as error:
            raise MalformedChunk("a chunk is not Zstandard data") from error
        if not 0 < declared <= self.max_plain_bytes:
            raise MalformedChunk(f"a chunk must declare a size of 1 to {self.max_plain_bytes} bytes, not {declared}")
        return declared

    def _decompress(self, data: bytes) -> bytes:
        self._declared_bytes(data)  # Zstandard allocates what is declared, and fails instead of writing past it.
        try:
            return self._decompressor.decompress(data, allow_extra_data=False)
        except zstandard.ZstdError as error:
            raise MalformedChunk(f"a chunk is damaged: {error}") from error

    def _frame_start(self, length: int, frame: int) -> int:
        return _LENGTH.size + length * _RECORD.size + frame * self._frame_bytes
