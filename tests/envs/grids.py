"""Environments whose observations are boards."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Piece(gymnasium.Env):
    """Name the half of the board in which the one piece stands. A random policy averages 0.5."""

    observation_space = spaces.Box(0, 1, (12, 12), np.uint8)
    action_space = spaces.Discrete(2)
    values = 0, 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.half, space = int(self.np_random.integers(2)), self.observation_space
        self.board = np.full(space.shape, self.values[0], space.dtype)
        self.board[self.np_random.integers(3), -self.half] = self.values[1]
        return self.board, {}

    def step(self, action):
        return self.board, float(action == self.half), True, False, {}


class Codes(Piece):
    """As MiniGrid's: small codes in a space that claims all of a byte."""

    observation_space = spaces.Box(0, 255, (7, 7, 3), np.uint8)
    values = 1, 2


class Flags(Piece):
    observation_space = spaces.Box(0, 1, (5, 5, 2), bool)


class Heights(Piece):
    observation_space = spaces.Box(-3000, 5000, (6, 6, 1), np.float64)
    values = -3000, 4000.5


class HeightsWithDials(Heights):
    action_space = spaces.MultiDiscrete([[2], [3]], np.int16, start=[[-1], [300]])

    def step(self, action):
        assert action in self.action_space
        return super().step(action[0, 0] + 1)


class FlagsWithSlider(Flags):
    action_space = spaces.Box(0.1, 0.3, (1,), np.float64)

    def step(self, action):
        assert action in self.action_space
        return super().step(action[0] > 0.2)
