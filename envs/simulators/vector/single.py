"""A batch of one, as a plain Gymnasium environment."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from ..gym.scores import Env, ReturnMeter
from .environments import Environments, row_of


class Single(gymnasium.Env[Any, Any]):
    """Gives the rewards that a score counts."""

    def __init__(self, make: Callable[[int | None], Environments]) -> None:
        """`make` takes a seed."""
        self._make = make
        self._environments = environments = make(None)
        self.observation_space = environments.env.single_observation_space
        self.action_space = environments.env.single_action_space
        self.metadata = dict(environments.simulator.metadata)
        self.render_mode = environments.env.render_mode
        self.carries_state = any(getattr(layer, "carries_state", False) is True for layer in environments.layers)
        self.agents_reward = 0.0  # of the last step

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        if seed is not None and self._environments.is_seeded_once:
            self._environments.close()
            self._environments = self._make(seed)
        observations, info = self._environments.reset(seed)
        return row_of(observations, 0), row_of(info, 0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Any]:
        environments = self._environments
        outcome = environments.step(np.array([action], self.action_space.dtype))
        self.agents_reward = outcome.rewards.item()
        terminated = outcome.terminated.item()
        truncated = outcome.truncated.item()
        if terminated or truncated:
            observation = environments.final_observation(outcome, 0)
            info = environments.final_info(outcome.info, 0)
            info["episode"] = environments.final_info(outcome.raw_info, 0).get("episode")
        else:
            observation = row_of(outcome.observations, 0)
            info = row_of(outcome.info, 0)
        return observation, outcome.raw_rewards.item(), terminated, truncated, info

    def render(self) -> Any:
        screens: Any = self._environments.env.render()
        return screens[0]

    def close(self) -> None:
        self._environments.close()


def single_environment(make: Callable[[int | None], Environments]) -> Env:
    """As with any wrappers, the agent gets their rewards, and the score is counted inside them."""
    single = Single(make)
    return gymnasium.wrappers.TransformReward(ReturnMeter(single), lambda _: single.agents_reward)
