"""An episode's true return, which wrappers that scale rewards, or end an episode with each life, hide."""

import math
import time
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import RecordEpisodeStatistics

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class EpisodeRecord:
    """What an environment's own statistics say of its current episode."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self._env = env
        self._wrapper: RecordEpisodeStatistics[Any, Any] | None = None
        while isinstance(env, gymnasium.Wrapper):  # the innermost one sees the rawest rewards
            self._wrapper = env if isinstance(env, RecordEpisodeStatistics) else self._wrapper
            env = env.env
        self.begin()

    def begin(self) -> None:
        """Call it after each reset."""
        self._started = self._wrapper and self._wrapper.episode_start_time

    def score(self, info: Any, is_over: bool) -> float | None:
        """The return so far, or None if the environment does not say."""
        statistics = info.get("episode") if is_over and isinstance(info, Mapping) else None
        if isinstance(statistics, Mapping) and "r" in statistics:
            return as_reward(statistics["r"], 'info["episode"]["r"]')
        # An episode that is cut from outside, as by a cap or a resume, gets no such info.
        return None if self._wrapper is None else as_reward(self._wrapper.episode_returns, "an episode's return")

    def next_life(self) -> tuple[Any, Any] | None:
        """After a termination: the next observation and info if only a life has ended, and None if the episode has.

        A wrapper that ends an episode with each life passes on neither that end nor the reset after it.
        """
        if not self._goes_on():
            return None
        start = self._env.reset()
        return start if self._goes_on() else None

    def _goes_on(self) -> bool:
        return self._wrapper is not None and self._wrapper.episode_start_time == self._started


class RawReturns(RecordEpisodeStatistics[Any, Any]):
    """Sums the rewards inside `env.wrappers`, unseen by them: it adds nothing to `info`, and hides no attribute."""

    _is_new = True

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        # The sum stays until the next step, since a wrapper may reset as part of an episode's last one.
        self._is_new, self.episode_start_time = True, time.perf_counter()
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        _, reward, terminated, truncated, _ = result = self.env.step(action)
        self.episode_returns = (0.0 if self._is_new else self.episode_returns) + as_reward(reward)
        self._is_new = False
        if terminated or truncated:
            self.episode_start_time = time.perf_counter()
        return result

    def set_wrapper_attr(self, name: str, value: Any, **options: Any) -> bool:
        return self.env.set_wrapper_attr(name, value, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "env"), name)


def as_reward(value: Any, what: str = "a reward") -> float:
    number = value if type(value) is float else float(np.asarray(value).item())
    if not abs(number) <= _LARGEST_FLOAT32:
        raise ValueError(f"{what} is {number}" + ", which float32 cannot hold" * math.isfinite(number))
    return number
