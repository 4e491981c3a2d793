"""Wraps any Gymnasium environment. A snapshot is the seed and the actions of the current episode."""

import contextlib
import zlib
from collections.abc import Callable
from typing import Any, TypeAlias

import gymnasium
import numpy as np

from ..core import user_code
from ..core.experience import State
from ..core.journal import Appended
from ..core.masks import allows, masks_of
from ..core.sections import EnvConfig
from ..core.seeds import draw_seed
from ..core.spaces import Array
from .adapter import Adapter
from .environment import EnvironmentFailure, Step
from .info import logged_info
from .masks import offer
from .scores import EpisodeRecord, as_reward

Factory: TypeAlias = Callable[[], gymnasium.Env[Any, Any]]


def wrap_errors(env_id: str) -> contextlib.AbstractContextManager[None]:
    return user_code.wrap_errors(f"the environment {env_id}", EnvironmentFailure)


class GymEnvironment:
    def __init__(self, config: EnvConfig, factory: Factory, adapter: Adapter, rng: np.random.Generator) -> None:
        self._config = config
        self._adapter = adapter
        self._rng = rng
        with wrap_errors(config.id):
            self._env = factory()
        self._seed = 0
        self._actions: list[Any] = []
        self._saved = 0  # how many of the actions are already in a snapshot
        self._checksum = 0  # of the episode's frames and rewards, to verify that a restore reproduced them

    def reset(self) -> Array:
        return self._begin(draw_seed(self._rng))

    def step(self, action: Any) -> Step:
        with wrap_errors(self._config.id):
            observation, raw_reward, terminated, truncated, info = self._env.step(self._adapter.action(action))
            frame, reward = self._observe(observation, info, terminated, truncated), as_reward(raw_reward)
            score = self._record.score(info, terminated or truncated)
            next_life = self._record.next_life() if terminated and not truncated else None
            life_lost = next_life is not None
            if next_life is not None:
                frame, terminated = self._observe(*next_life), False
            self._actions.append(action)
            truncated = not terminated and (truncated or len(self._actions) >= self._config.max_episode_frames)
        self._checksum = zlib.crc32(frame.tobytes() + reward.hex().encode(), self._checksum)
        logged = logged_info(info, self._config.info_keys) if terminated or truncated else None
        return Step(frame, reward, bool(terminated), bool(truncated), life_lost, score, logged)

    def state_dict(self, complete: bool = False) -> State:
        """A snapshot. If the previous one was taken in this episode, only the actions since then are included."""
        self._saved = 0 if complete else self._saved
        new = np.array(self._actions[self._saved :], np.float32 if self._adapter.spaces.continuous else np.uint16)
        actions, self._saved = Appended(new) if self._saved else new, len(self._actions)
        return {
            "rng": self._rng.bit_generator.state,
            "seed": self._seed,
            "actions": actions,
            "checksum": self._checksum,
        }

    def restore(self, state: State) -> bool:
        self._rng.bit_generator.state = state["rng"]
        self._begin(state["seed"])
        return all(map(self._replays, state["actions"].tolist())) and self._checksum == state["checksum"]

    def close(self) -> None:
        with contextlib.suppress(Exception, SystemExit):  # it may be closed because it is broken
            self._env.close()

    def _begin(self, seed: int) -> Array:
        with wrap_errors(self._config.id):
            observation, info = self._env.reset(seed=seed)
            frame, self._record = self._observe(observation, info), EpisodeRecord(self._env)
            self.first_mask = offer(observation, info, self._env)
        self._seed, self._actions, self._saved, self._checksum = seed, [], 0, zlib.crc32(frame.tobytes())
        return frame

    def _observe(self, observation: Any, info: Any, terminated: bool = False, truncated: bool = False) -> Array:
        mask = offer(observation, info, self._env) if self._config.action_mask else None
        self._frame = self._adapter.frame(observation, mask, terminated, truncated)
        return self._frame

    def _replays(self, action: Any) -> bool:
        """Whether the episode goes on after a saved action. One that does not repeat itself may now forbid it."""
        spaces = self._adapter.spaces
        if spaces.masked and not allows(masks_of(self._frame[None], spaces), np.array(action), spaces)[0]:
            return False
        step = self.step(action)
        return not (step.terminated or step.truncated)
