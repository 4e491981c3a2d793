"""A batch that steps its environments one after another, in this process."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from ..core.experience import State
from ..core.spaces import Array
from .batch import Steps
from .environment import Environment

_Environment = TypeVar("_Environment", bound=Environment)


class SerialBatch(Generic[_Environment]):
    """An `EnvBatch` of any environments."""

    steps_in_background = False

    def __init__(self, environments: Sequence[_Environment], single_episode: bool = False) -> None:
        self.environments = list(environments)
        self._single_episode = single_episode
        self._final_frames: dict[int, Array] = {}  # by row, of the environments that stand still

    def reset(self, rows: Sequence[int]) -> Array:
        for row in rows:
            self._final_frames.pop(row, None)
        return self._reset([self.environments[row] for row in rows])

    def start_step(self, actions: Array) -> None:
        self._actions = actions

    def finish_step(self) -> Steps:
        columns = self._step_the_rest() if self._final_frames else self._step(self.environments, self._actions)
        frames, rewards, terminated, truncated, life_lost, scores, infos = columns
        is_over = bytes(map(operator.or_, terminated, truncated))  # bytes become arrays faster than lists do
        ended = list(itertools.compress(range(len(is_over)), is_over)) if 1 in is_over else []
        return Steps(
            frames,
            np.array(rewards, np.float64),
            np.frombuffer(bytes(map(operator.or_, terminated, life_lost)), bool),
            np.frombuffer(bytes(truncated), bool),
            np.frombuffer(is_over, bool),
            None if scores.count(None) == len(scores) else np.array(scores, np.float64),  # None gives NaN
            self._after_episodes(ended, frames) if ended else frames[:0],
            {row: infos[row] for row in ended if infos[row]},
        )

    def snapshots(self) -> list[State]:
        return [environment.state_dict() for environment in self.environments]

    def restore(self, snapshots: Sequence[State]) -> list[bool]:
        return [each.restore(snapshot) for each, snapshot in zip(self.environments, snapshots, strict=True)]

    def close_one(self) -> bool:
        if self.environments:
            self.environments.pop().close()
        return bool(self.environments)

    def close(self) -> None:
        while self.close_one():
            pass

    def _reset(self, environments: Sequence[_Environment]) -> Array:
        return np.array([environment.reset() for environment in environments])

    def _step(self, environments: Sequence[_Environment], actions: Array) -> list[Any]:
        """A column for each field of `Step`. That of the frames is an array."""
        steps = [each.step(action) for each, action in zip(environments, actions.tolist(), strict=True)]
        frames, *others = zip(*steps, strict=True)
        return [np.array(frames), *others]

    def _step_the_rest(self) -> list[Any]:
        """As `_step`, where some environments stand still."""
        steps: dict[int, Sequence[Any]] = {
            row: (frame, 0.0, False, False, False, None, None) for row, frame in self._final_frames.items()
        }
        rows = [row for row in range(len(self.environments)) if row not in steps]
        if rows:
            columns = self._step([self.environments[row] for row in rows], self._actions[rows])
            steps.update(zip(rows, zip(*columns, strict=True), strict=True))
        frames, *others = zip(*(steps[row] for row in sorted(steps)), strict=True)
        return [np.array(frames), *others]

    def _after_episodes(self, rows: list[int], frames: Array) -> Array:
        if not self._single_episode:
            return self._reset([self.environments[row] for row in rows])
        self._final_frames.update((row, frames[row].copy()) for row in rows)
        return frames[rows]
