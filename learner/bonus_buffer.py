"""The recent transitions that a bonus trains on, where the algorithm has no replay."""

from collections import deque
from typing import NamedTuple

import numpy as np
import zstandard

from ..core.experience import Rollout, State
from ..core.spaces import Array, Spaces


class _Round(NamedTuple):
    data: bytes  # frames compressed one by one, so that a sample decompresses only those it needs
    bounds: Array  # frame i is data[bounds[i] : bounds[i + 1]]
    stacks: Array  # [transitions, 2, stack]: the frames before and after
    actions: Array


class BonusBuffer:
    """A first-in first-out buffer of complete rounds."""

    def __init__(self, spaces: Spaces, rounds: int) -> None:
        self._spaces = spaces
        self._rounds: deque[_Round] = deque(maxlen=rounds)
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._decompressor = zstandard.ZstdDecompressor()

    def add(self, rollout: Rollout, actions: Array) -> None:
        """`actions` has a row for each of the rollout's transitions."""
        frames = [self._compressor.compress(frame.tobytes()) for frame in rollout.frames]
        index = np.stack([rollout.index, rollout.next_index], 2).reshape(-1, 2, self._spaces.stack)
        bounds = np.cumsum([0, *map(len, frames)])
        self._rounds.append(_Round(b"".join(frames), bounds, index.astype(np.int32), actions.copy()))

    def sample(self, rng: np.random.Generator, count: int, rows: slice) -> tuple[Array, Array, Array]:
        """The observations, actions and next observations in `rows` of `count` uniform draws."""
        draws = rng.integers([len(self._rounds), len(self._rounds[0].actions)], size=(count, 2))[rows].tolist()
        stacks = np.empty((2, len(draws), self._spaces.stack, *self._spaces.frame_shape), self._spaces.frame_dtype)
        actions = []
        for row, (age, transition) in enumerate(draws):
            stored = self._rounds[age]
            index = stored.stacks[transition].tolist()
            frames = {number: self._frame(stored, number) for number in {*index[0], *index[1]}}
            stacks[:, row] = [[frames[number] for number in stack] for stack in index]
            actions.append(stored.actions[transition])
        return stacks[0], np.stack(actions), stacks[1]

    def state_dict(self) -> State:
        return {"rounds": [[each.data, each.bounds, each.stacks, each.actions] for each in self._rounds]}

    def load_state_dict(self, state: State) -> None:
        self._rounds = deque((_Round(*saved) for saved in state["rounds"]), self._rounds.maxlen)

    def _frame(self, stored: _Round, number: int) -> Array:
        plain = self._decompressor.decompress(stored.data[stored.bounds[number] : stored.bounds[number + 1]])
        return np.frombuffer(plain, self._spaces.frame_dtype).reshape(self._spaces.frame_shape)
