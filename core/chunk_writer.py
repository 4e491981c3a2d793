"""Turns the steps of one environment into chunks of n-step transitions."""

from typing import Any, NamedTuple

import numpy as np
import zstandard

from .chunks import CHUNK_STEPS, Chunk, encode_chunk, frame_bytes, transition_dtype
from .experience import Rollout
from .spaces import Array, Spaces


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
        chunks = []
        for t in range(len(rollout.actions)):
            chunks += self.add(
                rollout.frames[rollout.index[t, column, -1]],
                rollout.actions[t, column].tolist(),
                float(rollout.rewards[t, column]),
                rollout.frames[rollout.next_index[t, column, -1]],
                terminated=bool(rollout.terminated[t, column]),
                episode_over=bool(rollout.episode_over[t, column]),
            )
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
        if not self._frames:
            self._frames = [self._copy(frame)] * self._spaces.stack
        self._frames.append(self._copy(next_frame))
        self._steps.append(_Step(action, float(reward), bool(terminated)))
        if episode_over:
            return self.cut()
        return [self._take_chunk()] if len(self._steps) >= CHUNK_STEPS + self._n_step - 1 else []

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

    def _copy(self, frame: Array) -> bytes:
        return np.asarray(frame, self._spaces.frame_dtype).tobytes()

    def _take_chunk(self) -> Chunk:
        length = min(CHUNK_STEPS, len(self._steps))
        records = np.array([self._transition(start) for start in range(length)], self._dtype)
        frame_count = self._spaces.stack + length - 1 + int(records["steps"][-1])
        chunk = encode_chunk(self._env, self._sequence, records, self._frames[:frame_count])
        self._sequence += 1
        del self._steps[:length], self._frames[:length]
        return chunk

    def _transition(self, start: int) -> tuple[int | list[float], int, float, float]:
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
