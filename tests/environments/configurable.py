"""Environments and wrappers that settings shape."""

import gymnasium
import numpy as np
from gymnasium import spaces

ODD_KEY = '=<script>"$\\frac$" é/{{7*7}}'


class Reporting(gymnasium.Env):
    """Three steps. It succeeds if the last action is 1."""

    observation_space = spaces.Box(0, 3, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.count += 1
        info = {"is_success": np.bool_(action), "count": np.array([self.count]), "costs": {"fuel": 2}, "$array": 4}
        info |= {ODD_KEY: 5, "outcome": "won" if action else "lost", "nan": np.nan, "path": [1, 2], "unasked": 1}
        return np.full(1, self.count, np.float32), float(action), self.count == 3, False, info
