"""Wraps any Gymnasium environment. A snapshot is the seed and the actions of the current episode."""

import contextlib
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....core import user_code
from ....core.experience import State
from ....core.journal import Appended
from ....core.seeds import draw_seed
from ....core.spaces import Array, allows, masks_of
from ...config import EnvConfig
from ...environment import EnvironmentFailure, Step, as_reward, logged_info
from ...spaces.adapter import Adapter
from ...spaces.masks import find_mask
from .scores import Env, EpisodeRecord, Restart


def wrap_errors(env_id: str) -> contextlib.AbstractContextManager[None]:
    return user_code.wrap_errors(f"the environment {env_id}", EnvironmentFailure)


class GymEnvironment:
    def __init__(
        self, config: EnvConfig, factory: Callable[[], Env], adapter: Adapter, rng: np.random.Generator
    ) -> None:
        self._config = config
        self._adapter = adapter
        self._rng = rng
        with wrap_errors(config.id):
            self._env = factory()
        self._record = EpisodeRecord(self._env)
        self._steps_left = 0  # until the episode's cap
        self._is_plain = adapter.reads_rows and not self._record.counts_rewards
        self._seed = 0
        self._is_under_way = False  # a game, as far as the innermost wrappers know
        self._next_start: Restart | None = None  # if the next episode had to be begun to learn that the last was over
        self._actions: list[Any] = []
        self._saved = 0  # how many of the actions are already in a snapshot
        self._checksum = 0  # of the episode's frames and rewards, to verify that a restore reproduced them
        self._first: Array | None = None  # the first observation, until the checksum holds it

    def reset(self, seed: int | None = None) -> Array:
        with wrap_errors(self._config.id):
            frame: Array = self._adapter.frames([self.begin(seed)])[0]
        return frame

    def step(self, action: Any) -> Step:
        with wrap_errors(self._config.id):
            observation, reward, *rest = self.advance(self._adapter.action(action))
            frames = self._adapter.frames([observation])
        self.log([action], frames, [reward])
        return Step(frames[0], reward, *rest)

    def begin(self, seed: int | None = None) -> Array:
        """As `reset`, but the caller wraps errors, and passes the result through `Adapter.frames`."""
        self._seed = draw_seed(self._rng) if seed is None else seed
        if self._next_start and seed is None:
            kept = self._keep(self._next_start.observation, self._next_start.info)
        else:
            kept = self._keep(*self._record.begin(self._seed, is_cut=self._is_under_way))
        self._next_start = None
        self._is_under_way = True
        self._actions = []
        self._saved = 0
        self._first = kept
        self._steps_left = self._config.max_episode_frames
        return kept

    def advance(self, converted: Any) -> tuple[Any, ...]:
        """The fields of a `Step`. The caller wraps errors, gives the first to `Adapter.frames`, and calls `log`."""
        observation, reward, terminated, truncated, info = self._env.step(converted)
        self._steps_left -= 1
        if self._is_plain and self._steps_left and not (terminated or truncated):  # as most steps are
            return np.asarray(observation).copy(), as_reward(reward), False, False, False, None, None
        kept = self._keep(observation, info, terminated, truncated)
        reward = as_reward(reward)
        score = self._record.score(info, terminated or truncated)
        is_capped = self._steps_left <= 0
        logged = logged_info(info, self._config.info_keys) if terminated or truncated or is_capped else None
        life_lost = False
        if terminated and not truncated and self._record.may_go_on:
            start = self._record.restart(self._next_seed(), info)
            if not start.is_new_game:
                kept = self._keep(start.observation, start.info)
                terminated = False
                life_lost = True
            else:
                self._next_start = start
            score = start.score
        if terminated or truncated or is_capped:
            self._is_under_way = not terminated or self._record.may_go_on
            return kept, reward, bool(terminated), not terminated, life_lost, score, logged
        return kept, reward, False, False, life_lost, score, None

    def log(self, actions: Sequence[Any], frames: Array, rewards: Sequence[float]) -> None:
        """Takes steps of the current episode, in order, for the next snapshot."""
        self._sum_first_frame()
        self._actions += actions
        for frame, reward in zip(frames, rewards, strict=True):
            self._checksum = zlib.crc32(frame.tobytes() + reward.hex().encode(), self._checksum)

    def state_dict(self) -> State:
        """A snapshot. If the previous one was taken in this episode, only the actions since then are included."""
        self._sum_first_frame()
        new = np.array(self._actions[self._saved :], np.float32 if self._adapter.spaces.continuous else np.uint16)
        actions = Appended(new) if self._saved else new
        self._saved = len(self._actions)
        return {
            "rng": self._rng.bit_generator.state,
            "seed": self._seed,
            "actions": actions,
            "checksum": self._checksum,
        }

    def restore(self, state: State) -> bool:
        self._rng.bit_generator.state = state["rng"]
        spaces = self._adapter.spaces
        frame = self.reset(state["seed"])
        for action in state["actions"].tolist():
            # An environment that does not repeat itself may now forbid the action, or end early.
            if spaces.masked and not allows(masks_of(frame[None], spaces), np.array(action), spaces)[0]:
                return False
            step = self.step(action)
            if step.terminated or step.truncated:
                return False
            frame = step.frame
        self._sum_first_frame()
        return bool(self._checksum == state["checksum"])

    def close(self) -> None:
        with contextlib.suppress(Exception, SystemExit):  # it may be closed because it is broken
            self._env.close()

    def _next_seed(self) -> int:
        """The seed that the next episode will draw."""
        state = self._rng.bit_generator.state
        seed = draw_seed(self._rng)
        self._rng.bit_generator.state = state
        return seed

    def _keep(self, observation: Any, info: Any, terminated: bool = False, truncated: bool = False) -> Array:
        """A copy, since an environment may reuse its arrays."""
        if self._adapter.reads_rows:
            return np.asarray(observation).copy()
        mask = find_mask(observation, info, self._env) if self._config.action_mask else None
        return self._adapter.frame(observation, mask, terminated, truncated)

    def _sum_first_frame(self) -> None:
        if self._first is not None:
            self._checksum = zlib.crc32(self._adapter.frames([self._first]).tobytes())
            self._first = None
