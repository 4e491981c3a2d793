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


class Corridor(gymnasium.Env):
    """It takes `length` steps, each of which pays 1. It uses up the list that it is given."""

    action_space = spaces.Discrete(2)

    def __init__(self, length, widths=(1,)):
        self.length, self.observation_space = length, spaces.Box(0, 1, (widths[-1],))
        if isinstance(widths, list):
            widths.pop()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.np_random.random(self.observation_space.shape, np.float32), {}

    def step(self, action):
        self.count += 1
        return self.np_random.random(self.observation_space.shape, np.float32), 1, self.count == self.length, False, {}


def affine(env, times=1, plus=0):
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward * times + plus)


def per_step(env):
    return affine(env, 1 / env.length)


def with_any_keywords(**_):
    return Reporting()
