"""Wrappers for Atari games."""

from collections import defaultdict, deque

import gymnasium
import numpy as np
from gymnasium import spaces


class Remembering(gymnasium.Wrapper):
    """Its rewards depend on every kind of state, of this episode and of earlier ones."""

    def __init__(self, env):
        super().__init__(env)
        self.last = np.uint8(0)
        self.visits = defaultdict(int)
        self.recent = deque(maxlen=3)
        self.own_rng = np.random.default_rng(0)

    def reset(self, **kwargs):
        self.counter = iter(range(1, 10**6))  # no plain data
        return self.env.reset(**kwargs)

    def step(self, action):
        frame, reward, *rest = self.env.step(action)
        ram = self.unwrapped.ale.getRAM()
        self.visits[int(action), int(ram[72])] += 1
        self.recent.append(ram[70:73] / 255)
        terms = [
            self.last / 255,
            1 / self.visits[int(action), int(ram[72])],
            np.sum(self.recent),
            1 / next(self.counter),
        ]
        self.last = ram[72]
        return frame, reward + sum(terms) + self.np_random.random() + self.own_rng.random(), *rest


def paying(env, amount):
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward + amount)


def unseeded(env):
    return gymnasium.wrappers.TransformReward(env, lambda _: np.random.default_rng().random())


class ColourAndRam(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = spaces.Dict(
            screen=spaces.Box(0, 255, (210, 160, 3), np.uint8), ram=spaces.Box(0, 1, (4,))
        )

    def observation(self, _):
        ale = self.unwrapped.ale
        return {"screen": ale.getScreenRGB(), "ram": ale.getRAM()[70:74].astype(np.float32) / 255}


class Lever(gymnasium.ActionWrapper):
    """Breakout's RIGHT and LEFT, by a number's sign."""

    def __init__(self, env):
        super().__init__(env)
        self.action_space = spaces.Box(-1, 1, (1,))

    def action(self, action):
        return 2 if action[0] > 0 else 3


class Short(gymnasium.Wrapper):
    """Ends an episode by itself."""

    def reset(self, **kwargs):
        self.left = 7
        return self.env.reset(**kwargs)

    def step(self, action):
        frame, reward, terminated, truncated, info = self.env.step(action)
        self.left -= 1
        return frame, reward, terminated or not self.left, truncated, info
