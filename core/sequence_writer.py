"""Turns the steps of one environment into overlapping sequences. `sequences.py` has their layout."""

from collections.abc import Mapping

import numpy as np
import zstandard

from .chunks import Chunk, compressed_chunk, frame_bytes
from .experience import Rollout, State
from .sequences import SequenceLayout
from .spaces import Array


class SequenceWriter:
    def __init__(self, env: int, layout: SequenceLayout) -> None:
        self._env, self._layout = env, layout
        self._sequence = 0
        self._rows = np.zeros(layout.rows, layout.row)
        self._frames: list[bytes] = []  # one for each row that is in use
        self._starts: list[list[bytes]] = []  # for each row that starts a sequence, its older frames and its state
        self._awaits_step = False  # whether the last row's observation is the one that the policy acts on next

    def write(self, rollout: Rollout, column: int) -> list[Chunk]:
        chunks = []
        for t in range(len(rollout.actions)):
            if not self._awaits_step:
                states, at = (rollout.next_states, (t - 1, column)) if t else (rollout.policy_state, (column,))
                chunks += self._add_row(rollout.frames[rollout.index[t, column]], states, at, (True, 0, 0))
            row, at = self._rows[len(self._frames) - 1], (t, column)
            row["is_step"], row["action"], row["reward"] = True, rollout.actions[at], rollout.rewards[at]
            row["terminated"], self._awaits_step = rollout.terminated[at], not rollout.episode_over[at]
            if not (rollout.terminated[at] and rollout.episode_over[at]):
                seen = False, rollout.actions[at], rollout.rewards[at]
                chunks += self._add_row(rollout.frames[rollout.next_index[at]], rollout.next_states, at, seen)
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
        self._rows = np.frombuffer(state["rows"], self._layout.row).copy()
        self._sequence, self._starts, self._awaits_step = state["sequence"], list(state["starts"]), state["awaits_step"]

    def _add_row(
        self, stack: Array, states: Mapping[str, Array], at: tuple[int, ...], seen: tuple[object, object, object]
    ) -> list[Chunk]:
        """Takes the state before the row as `states[name][at]`. Returns the sequence that the row completes."""
        layout, index = self._layout, len(self._frames)
        if index % layout.length == 0:
            state = np.array(tuple(states[name][at] for name in layout.state.names or ()), layout.state)
            self._starts.append([stack[:-1].tobytes(), state.tobytes()])
        self._rows[index] = (*seen, False, 0, 0, False)
        self._frames.append(stack[-1].tobytes())
        if len(self._frames) < layout.rows:
            return []
        older_frames, state_bytes = self._starts.pop(0)
        parts = [older_frames, *self._frames, self._rows.tobytes(), state_bytes]
        del self._frames[: layout.length]
        self._rows = np.roll(self._rows, -layout.length)
        self._sequence += 1
        return [compressed_chunk(self._env, self._sequence - 1, 1, parts)]
