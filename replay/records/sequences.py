"""Sequences of steps in replay. Each is a chunk of length 1, which may span episodes.

A sequence is a fixed number of rows, one for each observation. The final observation at a time limit has a row too, in
which no step was taken. A chunk's data is one Zstandard frame that holds, little-endian and without padding:

    frames  the rest of the first row's stack, and then the newest frame of each row
    rows    one record for each, of the type `row`
    state   the parts of the policy's state before the first row, ordered by name

The next sequence starts `length` rows later, so only the frames of the burn-in and of the first stack are stored twice.
Checkpoints hold these bytes, so the layout must never change.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import zstandard

from ...core.experience import Rollout, State
from ...core.spaces import Array, Spaces, frame_bytes
from .chunks import Chunk, MalformedChunk, RecordReader, action_field, compressed_chunk, split_frames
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


class SequenceWriter:
    def __init__(self, env: int, layout: SequenceLayout) -> None:
        self._env, self._layout = env, layout
        self._sequence = 0
        self._rows = np.zeros(layout.rows, layout.row)
        self._steps = self._rows[["is_step", "action", "reward", "terminated"]]  # a view of those fields
        self._frames: list[bytes] = []  # one for each row that is in use
        self._starts: list[list[bytes]] = []  # for each row that starts a sequence, its older frames and its state
        self._awaits_step = False  # whether the last row's observation is the one that the policy acts on next

    def write(self, rollout: Rollout, column: int) -> list[Chunk]:
        fields = rollout.actions, rollout.rewards, rollout.terminated, rollout.episode_over
        steps = zip(*(field[:, column].tolist() for field in fields), strict=True)
        frames, next_index = rollout.frames, rollout.next_index[:, column]
        newest = split_frames(frames[next_index[:, -1]])
        chunks = []
        for t, (action, reward, terminated, episode_over) in enumerate(steps):
            if not self._awaits_step:
                states, at = (rollout.next_states, (t - 1, column)) if t else (rollout.policy_state, (column,))
                stack = rollout.index[t, column]
                self._note_start(frames, stack, states, at)
                chunks += self._add_row(frames[stack[-1]].tobytes(), (True, 0, 0))
            self._steps[len(self._frames) - 1] = True, action, reward, terminated
            self._awaits_step = not episode_over
            if not (terminated and episode_over):
                self._note_start(frames, next_index[t], rollout.next_states, (t, column))
                chunks += self._add_row(newest[t], (False, action, reward))
        return chunks

    def cut(self) -> list[Chunk]:
        self._awaits_step = False
        return []

    def state_dict(self) -> State:
        return {
            "sequence": self._sequence,
            "rows": self._rows.tobytes(),
            "frames": zstandard.compress(b"".join(self._frames), level=1),
            "starts": list(self._starts),
            "awaits_step": self._awaits_step,
        }

    def load_state_dict(self, state: State) -> None:
        frames, size = zstandard.decompress(state["frames"]), frame_bytes(self._layout.spaces)
        self._frames = [frames[start : start + size] for start in range(0, len(frames), size)]
        self._rows[:] = np.frombuffer(state["rows"], self._layout.row)
        self._sequence, self._starts, self._awaits_step = state["sequence"], list(state["starts"]), state["awaits_step"]

    def _note_start(self, frames: Array, stack: Array, states: Mapping[str, Array], at: tuple[int, ...]) -> None:
        """If the next row starts a sequence, keeps its older frames, and the state before it: `states[name][at]`."""
        layout = self._layout
        if len(self._frames) % layout.length == 0:
            state = np.array(tuple(states[name][at] for name in layout.state.names or ()), layout.state)
            self._starts.append([frames[stack[:-1]].tobytes(), state.tobytes()])

    def _add_row(self, frame: bytes, seen: tuple[object, object, object]) -> list[Chunk]:
        """Returns the sequence that the row completes."""
        layout = self._layout
        self._rows[len(self._frames)] = (*seen, False, 0, 0, False)
        self._frames.append(frame)
        if len(self._frames) < layout.rows:
            return []
        older_frames, state_bytes = self._starts.pop(0)
        parts = [older_frames, *self._frames, self._rows.tobytes(), state_bytes]
        del self._frames[: layout.length]
        self._rows[:] = np.roll(self._rows, -layout.length)
        self._sequence += 1
        return [compressed_chunk(self._env, self._sequence - 1, 1, parts)]
