"""A batch of Gymnasium environments."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....core.experience import State
from ....core.spaces import Array, frame_bytes
from ...batch import Steps
from ...serial_batch import SerialBatch
from ...spaces.adapter import Adapter
from .environment import GymEnvironment, wrap_errors

_UNLOGGED_BYTES = 4096  # of frames, for each environment


class GymBatch(SerialBatch[GymEnvironment]):
    """Converts all actions at once, and reads all observations at once, since a step may take only microseconds."""

    def __init__(
        self, environments: Sequence[GymEnvironment], env_id: str, adapter: Adapter, single_episode: bool = False
    ) -> None:
        super().__init__(environments, single_episode)
        self._env_id = env_id
        self._adapter = adapter
        # Many episodes end before a snapshot needs their steps, so actions, frames and rewards wait here.
        self._unlogged: list[tuple[Array, Array, Array]] = []
        self._starts = np.zeros(len(environments), np.int64)  # where each row's episode starts in them
        self._most_unlogged = _UNLOGGED_BYTES // frame_bytes(adapter.spaces)

    def reset(self, rows: Sequence[int]) -> Array:
        self._starts[list(rows)] = len(self._unlogged)
        return super().reset(rows)

    def finish_step(self) -> Steps:
        standing = list(self._final_frames)
        steps = super().finish_step()
        self._unlogged.append((self._actions.copy(), steps.frames, steps.rewards))
        if standing:
            self._starts[standing] = len(self._unlogged)
        if len(steps.first_frames) and self._single_episode:
            self._log()
        elif len(steps.first_frames):
            self._starts[steps.episode_over] = len(self._unlogged)
        if len(self._unlogged) > self._most_unlogged:
            self._log()
        return steps

    def snapshots(self) -> list[State]:
        self._log()
        return super().snapshots()

    def restore(self, snapshots: Sequence[State]) -> list[bool]:
        self._log()
        return super().restore(snapshots)

    def _log(self) -> None:
        if not self._unlogged:
            return
        actions, frames, rewards = map(np.array, zip(*self._unlogged, strict=True))
        for row, start in enumerate(self._starts.tolist()):
            episode = slice(start, None), row
            self.environments[row].log(actions[episode].tolist(), frames[episode], rewards[episode].tolist())
        self._unlogged = []
        self._starts[:] = 0

    def _reset(self, environments: Sequence[GymEnvironment]) -> Array:
        with wrap_errors(self._env_id):
            return self._adapter.frames([environment.begin() for environment in environments])

    def _step(self, environments: Sequence[GymEnvironment], actions: Array) -> list[Any]:
        with wrap_errors(self._env_id):
            steps = map(GymEnvironment.advance, environments, self._adapter.action.rows(actions))
            observations, *others = zip(*steps, strict=True)
            return [self._adapter.frames(observations), *others]
