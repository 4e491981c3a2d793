"""Turns the steps of one environment into chunks of n-step transitions."""

from typing import Any, NamedTuple

import numpy as np
import zstandard

from ...core.experience import Rollout
from ...core.spaces import Array, Spaces, frame_bytes
from .chunks import CHUNK_STEPS, Chunk, encode_chunk, split_frames, transition_dtype


class _Step(NamedTuple):
    action: int | list[float]
    reward: float
    terminated: bool


class ChunkWriter:
    def __init__(self, env: int, spaces: Spaces, n_step: int, gamma: float) -> None:
        self._env = env
        self._spaces, self._dtype = spaces, transition_dtype(spaces)
        self._n_step = n_step
        self._gamma = gamma
        self._sequence = 0
        self._steps: list[_Step] = []  # the steps that are in no chunk yet
        self._frames: list[bytes] = []  # the first step's frame stack, then the frame after each step

    def write(self, rollout: Rollout, column: int) -> list[Chunk]:
        """Takes the column an episode at a time."""
        fields = rollout.actions, rollout.rewards, rollout.terminated
        steps = list(map(_Step._make, zip(*(field[:, column].tolist() for field in fields), strict=True)))
        next_frames = split_frames(rollout.frames[rollout.next_index[:, column, -1]])
        chunks, start = [], 0
        for t, is_over in enumerate(rollout.episode_over[:, column].tolist()):
            if is_over or t == len(steps) - 1:
                frame = rollout.frames[rollout.index[start, column, -1]]
                chunks += self._extend(frame, steps[start : t + 1], next_frames[start : t + 1], is_over)
                start = t + 1
        return chunks

    def add(
        self,
        frame: Array,
        action: int | list[float],
        reward: float,
        next_frame: Array,
        terminated: bool,
        episode_over: bool,
    ) -> list[Chunk]:
        """Record a step, and return the chunks that it completes.

        `frame` and `next_frame` are the newest frames before and after the action; `next_frame` is never a reset
        frame. `terminated` alone is a lost life: the return and the bootstrap are cut, and the stack goes on.
        `episode_over` alone is a time limit.
        """
        step = _Step(action, float(reward), bool(terminated))
        return self._extend(frame, [step], [self._copy(next_frame)], episode_over)

    def cut(self) -> list[Chunk]:
        """End the episode after the last step added, as a time limit unless that step terminated."""
        chunks = []
        while self._steps:
            chunks.append(self._take_chunk())
        self._frames = []
        return chunks

    def state_dict(self) -> dict[str, Any]:
        return {
            "sequence": self._sequence,
            "steps": [[step.action, step.reward, step.terminated] for step in self._steps],
            # Uncompressed, these frames would be most of a group's snapshot.
            "frames": zstandard.compress(b"".join(self._frames), level=1),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        frames, size = zstandard.decompress(state["frames"]), frame_bytes(self._spaces)
        self._sequence = state["sequence"]
        self._steps = [_Step(*step) for step in state["steps"]]
        self._frames = [frames[start : start + size] for start in range(0, len(frames), size)]

    def _extend(self, frame: Array, steps: list[_Step], next_frames: list[bytes], is_over: bool) -> list[Chunk]:
        """Adds consecutive steps of one episode."""
        if not self._frames:
            self._frames = [self._copy(frame)] * self._spaces.stack
        self._frames += next_frames
        self._steps += steps
        if is_over:
            return self.cut()
        chunks = []
        while len(self._steps) >= CHUNK_STEPS + self._n_step - 1:
            chunks.append(self._take_chunk())
        return chunks

    def _copy(self, frame: Array) -> bytes:
        return np.asarray(frame, self._spaces.frame_dtype).tobytes()

    def _take_chunk(self) -> Chunk:
        length = min(CHUNK_STEPS, len(self._steps))
        transitions = [self._transition(start) for start in range(length)]
        records = np.array(transitions, self._dtype)
        frame_count = self._spaces.stack + length - 1 + transitions[-1][1]
        chunk = encode_chunk(self._env, self._sequence, records, self._frames[:frame_count])
        self._sequence += 1
        del self._steps[:length], self._frames[:length]
        return chunk

    def _transition(self, start: int) -> tuple[int | list[float], int, float, Any]:
        """The action, steps, return and discount of up to n steps from `start`."""
        steps, n_step_return, discount = 0, 0.0, 1.0
        for step in self._steps[start : start + self._n_step]:
            steps += 1
            n_step_return += discount * step.reward
            discount *= self._gamma
            if step.terminated:
                discount = 0.0
                break
        return self._steps[start].action, steps, n_step_return, discount
