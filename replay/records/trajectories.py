"""Transitions whose returns are summed only when they are sampled, so that a new γ or n applies to the old ones too.

A chunk is as in `chunks.py`, with the highest n of the run, but for its records. Each holds its action, its steps
(uint32), whether the last of them terminated (a byte), and n rewards (float32, and 0 after the last step).
Checkpoints hold these bytes, so the layout must never change.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.algorithm import Algorithm, TransitionSpec
from ...core.protocols import Progress
from ...core.schedules import Schedule, highest
from ...core.spaces import Spaces, frame_bytes
from .chunk_writer import ChunkWriter
from .chunks import CHUNK_STEPS, LENGTH, Chunk, ChunkReader, MalformedChunk, RecordReader, action_field
from .transitions import Trajectories, Transitions


def _record_dtype(spaces: Spaces, n_step: int) -> np.dtype[np.void]:
    fields: list[Any] = [("steps", "<u4"), ("terminated", "?"), ("rewards", "<f4", (n_step,))]
    return np.dtype([("action", *action_field(spaces)), *fields])


class TrajectoryWriter(ChunkWriter):
    def __init__(self, env: int, spaces: Spaces, n_step: int) -> None:
        super().__init__(env, spaces, n_step, gamma=1.0)
        self._dtype = _record_dtype(spaces, n_step)

    def _transition(self, start: int) -> tuple[Any, int, Any, Any]:
        action, steps, _, discount = super()._transition(start)
        rewards = [step.reward for step in self._steps[start : start + steps]]
        return action, steps, discount == 0, rewards + [0.0] * (self._n_step - steps)


class TrajectoryReader(RecordReader):
    def __init__(self, spaces: Spaces, n_step: int) -> None:
        self._spaces = spaces
        self._n_step = n_step
        self._dtype = _record_dtype(spaces, n_step)
        self._frame_bytes = frame_bytes(spaces)
        self.record = f"trajectories with {'continuous' if spaces.continuous else 'discrete'} actions"
        most_frames = spaces.stack + CHUNK_STEPS - 1 + n_step
        super().__init__(LENGTH.size + CHUNK_STEPS * self._dtype.itemsize + most_frames * self._frame_bytes)

    def gather(self, chunks: Sequence[bytes], offsets: Sequence[int]) -> Trajectories:
        batch = self.empty(len(chunks))
        self.fill(batch, chunks, offsets)
        return batch

    def empty(self, count: int) -> Trajectories:
        spaces = self._spaces
        frames = np.empty((count, spaces.stack + self._n_step, *spaces.frame_shape), spaces.frame_dtype)
        return Trajectories(frames, np.empty(count, self._dtype))

    def fill(self, batch: Trajectories, chunks: Sequence[bytes], offsets: Sequence[int]) -> None:
        """As `gather`, into arrays that are given."""
        self._copy(batch, self._decompress_all(chunks), offsets)

    def whole(self, chunk: Chunk) -> Trajectories:
        batch = self.empty(len(chunk))
        self._copy(batch, [memoryview(self._decompress(chunk.data))] * len(chunk), range(len(chunk)))
        return batch

    def _copy(self, batch: Trajectories, plain_chunks: Iterable[memoryview], offsets: Sequence[int]) -> None:
        frames = batch.frames.reshape(len(batch.frames), -1).view(np.uint8)
        for row, (plain, offset) in enumerate(zip(plain_chunks, offsets, strict=True)):
            (length,) = LENGTH.unpack_from(plain)
            start = LENGTH.size + length * self._dtype.itemsize + offset * self._frame_bytes
            try:
                batch.records[row] = record = np.frombuffer(plain, self._dtype, length, LENGTH.size)[offset]
                size = (self._spaces.stack + int(record["steps"])) * self._frame_bytes
                frames[row, :size] = np.frombuffer(plain, np.uint8, size, start)
            except (ValueError, IndexError):
                raise MalformedChunk("a chunk is too short for the transition that was drawn from it") from None


class ReturnSettings(NamedTuple):
    """How the returns of transitions are summed. Where both are constant, an actor does it as it writes them."""

    n_step: int | Schedule
    gamma: float | Schedule

    @staticmethod
    def of(algo: Algorithm) -> "ReturnSettings":
        spec = algo.experience()
        return ReturnSettings(spec.n_step if isinstance(spec, TransitionSpec) else 1, algo.gamma)

    @property
    def are_scheduled(self) -> bool:
        return isinstance(self.n_step, Schedule) or isinstance(self.gamma, Schedule)

    @property
    def most_steps(self) -> int:
        return round(highest(self.n_step))

    def writer(self, spaces: Spaces, env: int) -> ChunkWriter:
        if isinstance(self.n_step, Schedule) or isinstance(self.gamma, Schedule):
            return TrajectoryWriter(env, spaces, self.most_steps)
        return ChunkWriter(env, spaces, self.n_step, self.gamma)

    def reader(self, spaces: Spaces) -> ChunkReader | TrajectoryReader:
        return (TrajectoryReader if self.are_scheduled else ChunkReader)(spaces, self.most_steps)

    def transitions(self, records: Transitions | Trajectories, at: Progress) -> Transitions:
        """From what the reader gave."""
        if isinstance(records, Transitions):
            return records
        return _summed(records, round(at.value(self.n_step)), at.value(self.gamma))


def _summed(trajectories: Trajectories, n_step: int, gamma: float) -> Transitions:
    """What `ChunkWriter` would have stored, to the bit."""
    frames, records = trajectories
    stack = frames.shape[1] - records["rewards"].shape[1]
    steps = np.minimum(records["steps"], n_step).astype(np.int64)
    powers = np.cumprod([1.0] + [gamma] * n_step)
    returns = np.cumsum(records["rewards"][:, :n_step] * powers[:-1], 1)[:, -1]
    discounts = np.where(records["terminated"] & (steps == records["steps"]), 0, powers[steps])
    after = frames[np.arange(len(frames))[:, None], steps[:, None] + np.arange(stack)]
    actions = records["action"].astype(np.int64 if records["action"].ndim == 1 else np.float32)
    return Transitions(frames[:, :stack], actions, returns.astype(np.float32), discounts.astype(np.float32), after)
