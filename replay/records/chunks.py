"""The unit in which experience is shipped, stored and saved: a few compressed transitions that stand alone.

A chunk's data is one Zstandard frame that declares its size. It holds, little-endian and without padding:

    uint32      the number of transitions, from 1 to 8
    records     one for each: its action (uint32, or a float32 for each dimension of a Box), its steps (uint32, from 1
                to n), its return (float32) and its discount (float32: γ^steps, or 0 after a termination)
    frames      oldest first, as uint8 images or float32 vectors

A chunk lies within one episode of one environment, and repeats the frames that it shares with its neighbours.
Transition i sees frames [i, i + stack), and its next observation is the same window moved on by its `steps`.
Checkpoints hold these bytes, so the layout must never change.
"""

import functools
import math
import struct
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Protocol

import numpy as np
import zstandard

from ...core.errors import InputError, RunError
from ...core.experience import Rollout, State
from ...core.spaces import Array, Spaces, frame_bytes
from .transitions import Transitions

# The most transitions in a chunk. Longer chunks compress better, but a whole one is decompressed for each sample.
# Checkpoints hold chunks of this length, so it must never shrink.
CHUNK_STEPS = 8
_LEVEL = -1  # no entropy coding of literals: a little larger than level 1, and faster to decompress
_BYTES_IN_A_CALL = 4 << 20  # decompressed; 32 chunks of Atari fit
_KERNEL_STACK_BYTES = 16 << 10  # smaller observations are copied too quickly to be worth loading numba
LENGTH = struct.Struct("<I")
# For one record at a time, struct is faster than NumPy.
_DISCRETE_RECORD = struct.Struct("<IIff")
_STEPS = struct.Struct("<I8x")  # the end of any record


class _Compressors(threading.local):
    """One for each thread, since making one takes longer than compressing a small chunk."""

    def __init__(self) -> None:
        self.own = zstandard.ZstdCompressor(level=_LEVEL)


_compressors = _Compressors()


class MalformedChunk(RunError):
    """The bytes are not a chunk of this run's spaces."""


@dataclass(frozen=True)
class Chunk:
    """Consecutive n-step transitions of one environment, inside one episode. Or one sequence."""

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


def action_field(spaces: Spaces) -> tuple[str, tuple[int, ...]]:
    """The type and shape of a stored action."""
    return ("<f4", (spaces.action_count,)) if spaces.continuous else ("<u4", ())


def transition_dtype(spaces: Spaces) -> np.dtype[np.void]:
    return np.dtype([("action", *action_field(spaces)), ("steps", "<u4"), ("return", "<f4"), ("discount", "<f4")])


def empty_transitions(spaces: Spaces, count: int) -> Transitions:
    before, after = (np.empty((count, spaces.stack, *spaces.frame_shape), spaces.frame_dtype) for _ in range(2))
    returns, discounts = (np.empty(count, np.float32) for _ in range(2))
    return Transitions(before, spaces.zero_actions(count), returns, discounts, after)


def compressed_chunk(env: int, sequence: int, length: int, parts: Sequence[bytes]) -> Chunk:
    return Chunk(env, sequence, length, _compressors.own.compress(b"".join(parts)))


def encode_chunk(env: int, sequence: int, records: Array, frames: Sequence[bytes]) -> Chunk:
    """`records` has the `transition_dtype`."""
    return compressed_chunk(env, sequence, len(records), [LENGTH.pack(len(records)), records.tobytes(), *frames])


def split_frames(frames: Array) -> list[bytes]:
    return frames.reshape(len(frames), -1).view(f"V{frames[0].nbytes}").ravel().tolist()  # type: ignore[no-any-return]


def decode_chunk(chunk: Chunk, spaces: Spaces, n_step: int) -> Transitions:
    """Every transition of a chunk, in order."""
    return ChunkReader(spaces, n_step).whole(chunk)


class RecordReader:
    """Checks chunks without knowing their layout, as a shard does for all but transitions with discrete actions.

    No reader may be shared between threads.
    """

    record = ""  # names the layout, unless it is of those transitions

    def __init__(self, max_plain_bytes: int) -> None:
        self.max_plain_bytes = max_plain_bytes
        self._decompressor = zstandard.ZstdDecompressor()

    def check(self, data: bytes, length: int) -> None:
        self.check_envelope(data, length)
        self._decompress(data)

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

    def _decompress_all(self, chunks: Sequence[bytes]) -> Iterator[memoryview]:
        """Many in a call, as threads that give up the interpreter lock for each chunk mostly wait for each other."""
        if "multi_decompress_to_buffer" not in zstandard.backend_features:  # as in conda-forge's build
            yield from (memoryview(self._decompress(data)) for data in chunks)
            return
        count = max(1, _BYTES_IN_A_CALL // self.max_plain_bytes)
        for start in range(0, len(chunks), count):
            part = list(chunks[start : start + count])
            for data in part:
                self._declared_bytes(data)
            try:
                yield from map(memoryview, self._decompressor.multi_decompress_to_buffer(part))  # type: ignore[call-overload,arg-type]
            except zstandard.ZstdError as error:
                raise MalformedChunk(f"a chunk is damaged: {error}") from error


class ChunkReader(RecordReader):
    """Checks and decodes chunks of transitions."""

    def __init__(self, spaces: Spaces, n_step: int) -> None:
        self._spaces, self._n_step = spaces, n_step
        self._frame_bytes, self._dtype = frame_bytes(spaces), transition_dtype(spaces)
        self.record = "transitions with continuous actions" if spaces.continuous else ""
        super().__init__(self._frame_start(CHUNK_STEPS, spaces.stack + CHUNK_STEPS - 1 + n_step))

    def gather(self, chunks: Sequence[bytes], offsets: Sequence[int]) -> Transitions:
        """Transition `offsets[i]` of `chunks[i]`, for each i."""
        batch = self.empty(len(chunks))
        self.fill(batch, chunks, offsets)
        return batch

    def empty(self, count: int) -> Transitions:
        return empty_transitions(self._spaces, count)

    def fill(self, batch: Transitions, chunks: Sequence[bytes], offsets: Sequence[int]) -> None:
        """As `gather`, into arrays that are given."""
        kernel = _kernel() if self._spaces.stack * self._frame_bytes >= _KERNEL_STACK_BYTES else None
        if kernel:
            self._copy_compiled(kernel, batch, chunks, offsets)
        else:
            self._copy(batch, self._decompress_all(chunks), offsets)

    def whole(self, chunk: Chunk) -> Transitions:
        batch = self.empty(len(chunk))
        self._copy(batch, [memoryview(self._decompress(chunk.data))] * len(chunk), range(len(chunk)))
        return batch

    def _copy(self, batch: Transitions, plain_chunks: Iterable[memoryview], offsets: Sequence[int]) -> None:
        out, next_out = batch.observations.data.cast("B"), batch.next_observations.data.cast("B")
        width, size = self._spaces.stack * self._frame_bytes, self._dtype.itemsize
        records = bytearray()
        for row, (plain, offset) in enumerate(zip(plain_chunks, offsets, strict=True)):
            (length,), end = LENGTH.unpack_from(plain), LENGTH.size + (offset + 1) * size
            start = self._frame_start(length, offset)
            next_start = start + _STEPS.unpack_from(plain, end - _STEPS.size)[0] * self._frame_bytes
            out[row * width : (row + 1) * width] = plain[start : start + width]
            next_out[row * width : (row + 1) * width] = plain[next_start : next_start + width]
            records += plain[end - size : end]
        _unpack_records(np.frombuffer(records, self._dtype), batch)

    def _copy_compiled(
        self, kernel: ModuleType, batch: Transitions, chunks: Sequence[bytes], offsets: Sequence[int]
    ) -> None:
        table, all_offsets = np.empty(len(chunks), self._dtype), np.array(offsets, np.int64)
        arrays = table, batch.observations, batch.next_observations
        for start in range(0, len(chunks), kernel.ROWS):
            rows = slice(start, start + kernel.ROWS)
            plain = [np.frombuffer(each, np.uint8) for each in self._decompress_all(chunks[rows])]
            padded = (*plain, *plain[:1] * (kernel.ROWS - len(plain)))
            targets = (array[rows].reshape(len(plain), -1).view(np.uint8) for array in arrays)
            if not kernel.copy_transitions(padded, all_offsets[rows], self._frame_bytes, *targets):
                raise MalformedChunk("a chunk is too short for the transition that was drawn from it")
            del plain, padded  # so that the next ones get the same memory, which is in the cache
        _unpack_records(table, batch)

    def check(self, data: bytes, length: int) -> None:
        """Raise MalformedChunk unless `gather` can read `length` sound transitions of discrete actions from `data`."""
        self.check_envelope(data, length)
        plain = self._decompress(data)
        if len(plain) < self._frame_start(length, 0) or LENGTH.unpack_from(plain) != (length,):
            raise MalformedChunk(f"a chunk does not hold the {length} transitions that it claims")
        frame_count = 0
        for offset, record in enumerate(
            _DISCRETE_RECORD.iter_unpack(plain[LENGTH.size : self._frame_start(length, 0)])
        ):
            action, steps, n_step_return, discount = record
            if action >= self._spaces.action_count or not 1 <= steps <= self._n_step:
                raise MalformedChunk(f"a chunk holds action {action} over {steps} steps, which is out of range")
            if not (math.isfinite(n_step_return) and 0 <= discount <= 1):
                raise MalformedChunk(f"a chunk holds a return of {n_step_return} with a discount of {discount}")
            frame_count = max(frame_count, offset + steps + self._spaces.stack)
        if len(plain) != self._frame_start(length, frame_count):
            raise MalformedChunk(f"a chunk does not hold {frame_count} frames of shape {self._spaces.frame_shape}")

    def _frame_start(self, length: int, frame: int) -> int:
        return LENGTH.size + length * self._dtype.itemsize + frame * self._frame_bytes


def _unpack_records(table: Array, batch: Transitions) -> None:
    batch.actions[:], batch.returns[:], batch.discounts[:] = table["action"], table["return"], table["discount"]


@functools.cache
def _kernel() -> ModuleType | None:
    try:
        from . import chunk_kernel
    except InputError:  # numba is switched off
        return None
    return chunk_kernel
