"""Several games or ids for one agent. Of K tasks, environment i plays task i mod K."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ...core.errors import InputError
from ...core.experience import State
from ...core.spaces import Array
from ..batch import EnvBatch, Steps
from ..config import EnvConfig, Wrapper
from ..environment import Environment, Screens
from ..spaces.adapter import Adapter
from .base import Simulator

_T = TypeVar("_T")


class Tasks(Simulator):
    """Where a single environment is wanted, as for a clip, it is the first task's."""

    def __init__(self, parts: Sequence[Simulator]) -> None:
        self.parts = parts
        self._first = parts[0]
        names = [part.id for part in parts]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"{twice[0]} is named twice")
        self._shared("kind of environment", lambda part: part.description)
        implied = self._shared("settings that follow from their names and spaces", lambda part: part.implied)
        if implied["env.kind"] == "atari":  # in the games' own sets, an index means different actions
            implied = implied | {"env.full_action_set": "shared"}
        super().__init__(",".join(names), implied)
        self.traits = self._shared("way of stepping", lambda part: part.traits)  # type: ignore[misc]

    @classmethod
    def find(cls, name: str, kwargs: Mapping[str, Any], wrappers: Sequence[Wrapper]) -> None:
        """The catalog finds each part."""

    @classmethod
    def names(cls) -> list[str]:
        return []

    def raw_spaces(self, config: EnvConfig) -> State:
        def spaces_of(part: Simulator) -> State:
            return part.raw_spaces(config.of_task(part.id))

        if config.kind != "atari":  # whose screens differ in height, but whose frames do not
            self._shared("observation space", lambda part: spaces_of(part)["observation"])
        self._shared("action space", lambda part: spaces_of(part)["action"])
        return spaces_of(self._first)

    def make(self, config: EnvConfig, adapter: Adapter, rng: np.random.Generator) -> Environment:
        return self._first.make(config.of_task(self._first.id), adapter, rng)

    def make_recorded(
        self, config: EnvConfig, adapter: Adapter, rng: np.random.Generator
    ) -> tuple[Environment, Screens]:
        return self._first.make_recorded(config.of_task(self._first.id), adapter, rng)

    @property
    def renders_safely(self) -> bool:
        return self._first.renders_safely

    def reading_for(self, given: Mapping[str, Any]) -> dict[str, object]:
        return self._first.reading_for(given)

    def defaults(self) -> dict[str, object]:
        return self._shared("action masks and heads", lambda part: part.defaults())

    def check_settings(self, config: EnvConfig) -> None:
        self.raw_spaces(config)

    def problem(self, config: EnvConfig, adapter: Adapter) -> str | None:
        return next(filter(None, (part.problem(config.of_task(part.id), adapter) for part in self.parts)), None)

    def repeats_itself(self, config: EnvConfig, adapter: Adapter) -> bool:
        return all(part.repeats_itself(config.of_task(part.id), adapter) for part in self.parts)

    def check_stands_in_for(self, trained: EnvConfig, name: str) -> None:
        self._first.check_stands_in_for(trained, name)

    def _shared(self, what: str, value_of: Callable[[Simulator], _T]) -> _T:
        first = value_of(self._first)
        for part in self.parts[1:]:
            if (value := value_of(part)) != first:
                raise InputError(
                    f"one agent cannot play both {self._first.id} and {part.id}, which differ in the {what}: "
                    f"{first!s:.300} against {value!s:.300}"
                )
        return first


class TaskBatch:
    """An `EnvBatch` whose rows go round those of one batch for each task."""

    steps_in_background = False

    def __init__(self, batches: Sequence[EnvBatch], size: int) -> None:
        self._batches = list(batches)
        self._size = size

    def reset(self, rows: Sequence[int]) -> Array:
        count = len(self._batches)
        frames: dict[int, Array] = {}
        for index, batch in enumerate(self._batches):
            if own := [row for row in rows if row % count == index]:
                frames.update(zip(own, batch.reset([row // count for row in own]), strict=True))
        return np.array([frames[row] for row in rows])

    def start_step(self, actions: Array) -> None:
        for index, batch in enumerate(self._batches):
            batch.start_step(actions[index :: len(self._batches)])

    def finish_step(self) -> Steps:
        parts = [batch.finish_step() for batch in self._batches]
        count = len(parts)
        frames, rewards, terminated, truncated, episode_over = (
            self._interleaved(column) for column in list(zip(*parts, strict=True))[:5]
        )
        scores = [np.full(len(part.rewards), np.nan) if part.scores is None else part.scores for part in parts]
        starts = [iter(part.first_frames) for part in parts]
        first_frames = [next(starts[row % count]) for row in episode_over.nonzero()[0]]
        return Steps(
            frames,
            rewards,
            terminated,
            truncated,
            episode_over,
            self._interleaved(scores),
            np.array(first_frames) if first_frames else frames[:0],
            {row * count + index: info for index, part in enumerate(parts) for row, info in part.infos.items()},
        )

    def snapshots(self) -> list[State]:
        return self._in_order([batch.snapshots() for batch in self._batches])

    def restore(self, snapshots: Sequence[State]) -> list[bool]:
        count = len(self._batches)
        return self._in_order([batch.restore(snapshots[index::count]) for index, batch in enumerate(self._batches)])

    def close_one(self) -> bool:
        if self._batches and not self._batches[-1].close_one():
            self._batches.pop()
        return bool(self._batches)

    def close(self) -> None:
        while self.close_one():
            pass

    def _interleaved(self, parts: Sequence[Array]) -> Array:
        joined = np.empty((self._size, *parts[0].shape[1:]), parts[0].dtype)
        for index, part in enumerate(parts):
            joined[index :: len(parts)] = part
        return joined

    def _in_order(self, parts: Sequence[Sequence[Any]]) -> list[Any]:
        return [parts[row % len(parts)][row // len(parts)] for row in range(self._size)]
