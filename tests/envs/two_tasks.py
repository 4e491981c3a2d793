"""Toy tasks with equal spaces, whose scores lie far apart, so that a mean over both is neither's."""

import gymnasium
import numpy as np
from gymnasium import spaces

BOTH = COPY, INVERT = "tests.envs.two_tasks:Copy", "tests.envs.two_tasks:Invert"
SCORES = {COPY: (0, 2), INVERT: (5, 10)}


class Copy(gymnasium.Env):
    """Repeat the cue, twice. The observation's second number tells the task."""

    observation_space = spaces.Box(0, 1, (2,), np.float32)
    action_space = spaces.Discrete(2)
    inverts, length = 0, 2

    def __init__(self, first_cue=None):
        self.first_cue = first_cue

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._new_cue(self.first_cue), {}

    def step(self, action):
        self.steps += 1
        reward = self.inverts + float(action == self.cue ^ self.inverts)
        return self._new_cue(), reward, self.steps == self.length, False, {"steps": self.steps}

    def _new_cue(self, cue=None):
        self.cue = int(self.np_random.integers(2)) if cue is None else cue
        return np.float32([self.cue, self.inverts])


class Invert(Copy):
    """Do the opposite, five times, for 1 more in each step."""

    inverts, length = 1, 5
