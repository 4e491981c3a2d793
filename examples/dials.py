"""An environment with 14,641 actions: joyride train examples.dials:Dials --steps 50k --set algo.gamma=0"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class Dials(gymnasium.Env[Any, Any]):
    """Set each of four dials to the number shown for it. Ten steps score at most 10, and random play 0.91."""

    observation_space = spaces.MultiDiscrete([11] * 4)
    action_space = spaces.MultiDiscrete([11] * 4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.shown, self.steps = self.np_random.integers(11, size=4), 0
        return self.shown, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward = float(np.mean(action == self.shown))
        self.shown, self.steps = self.np_random.integers(11, size=4), self.steps + 1
        return self.shown, reward, self.steps == 10, False, {}
