"""Two tasks that need memory. From this folder:

joyride train memory:Cue --config memory-ppo.toml
joyride train memory:cart_pole_without_velocities --config memory-r2d2.toml
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation


def cart_pole_without_velocities(render_mode: str | None = None) -> gymnasium.Env:
    """Shows only the cart's position and the pole's angle."""
    env = gymnasium.make("CartPole-v1", render_mode=render_mode)
    space = spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return TransformObservation(env, lambda observation: observation[::2], space)


class Cue(gymnasium.Env):
    """Shows one of two cues, and `delay` steps later asks which it was: +1 or -1. Without memory the mean is 0."""

    observation_space = spaces.Box(0, 1, (3,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, delay: int = 10) -> None:
        self._delay = delay

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._cue, self._steps = int(self.np_random.integers(2)), 0
        return np.float32([self._cue == 0, self._cue == 1, 0]), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        is_answer = self._steps == self._delay
        self._steps += 1
        reward = (1.0 if action == self._cue else -1.0) if is_answer else 0.0
        return np.float32([0, 0, self._steps == self._delay]), reward, is_answer, False, {}
