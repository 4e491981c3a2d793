"""Toy environments, named in tests as `tests.toys:NAME`."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Catch(gymnasium.Env):
    """Move the paddle under the falling ball: +1 or -1. A random policy averages -0.6."""

    observation_space = spaces.Box(0, 255, (5, 5), np.uint8)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.column, self.paddle = 0, int(self.np_random.integers(5)), 2
        return self._picture(), {}

    def step(self, action):
        self.paddle = min(max(self.paddle + action - 1, 0), 4)
        self.row += 1
        over = self.row == 4
        return self._picture(), (1.0 if self.paddle == self.column else -1.0) * over, over, False, {}

    def _picture(self):
        picture = np.zeros((5, 5), np.uint8)
        picture[4, self.paddle] = 128
        picture[self.row, self.column] = 255
        return picture


class QuickCatch(gymnasium.Env):
    """Catch in colour, on three columns and in two steps. A random policy averages -1/3."""

    observation_space = spaces.Box(0, 255, (6, 6, 3), np.uint8)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, (self.column, self.paddle) = 0, self.np_random.integers(3, size=2).tolist()
        return self._picture(), {}

    def step(self, action):
        self.paddle = min(max(self.paddle + action - 1, 0), 2)
        self.row += 1
        over = self.row == 2
        return self._picture(), (1.0 if self.paddle == self.column else -1.0) * over, over, False, {}

    def _picture(self):
        picture = np.zeros((3, 3, 3), np.uint8)
        picture[2, self.paddle, 0] = picture[self.row, self.column, 1] = 255
        return picture.repeat(2, 0).repeat(2, 1)


class SlidingCatch(QuickCatch):
    """QuickCatch with a joystick, whose range is far from -1 to 1."""

    action_space = spaces.Box(10, 16, (1,), np.float32)

    def step(self, action):
        assert action in self.action_space
        return super().step(int(action[0] > 12) + int(action[0] > 14))


class Mirror(QuickCatch):
    """QuickCatch whose controls are swapped in half of the episodes. Only the vector tells in which."""

    observation_space = spaces.Dict({"camera": QuickCatch.observation_space, "swapped": spaces.Box(0, 100, (1,))})

    def reset(self, *, seed=None, options=None):
        picture, _ = super().reset(seed=seed)
        self.swapped = self.np_random.random() < 0.5
        return self._with_vector(picture), {}

    def step(self, action):
        picture, *rest = super().step(2 - action if self.swapped else action)
        return self._with_vector(picture), *rest

    def _with_vector(self, picture):
        return {"camera": picture, "swapped": np.float32([100 * self.swapped])}


class MirrorWithoutVector(Mirror):
    def _with_vector(self, picture):
        return super()._with_vector(picture) | {"swapped": np.float32([0])}


class MirrorWithoutPicture(Mirror):
    def _with_vector(self, picture):
        return super()._with_vector(np.full_like(picture, 128))


class TwoHands(QuickCatch):
    action_space = spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (1,))])


class Counter(gymnasium.Env):
    """Shows 0, 1, 2 and is done."""

    observation_space = spaces.Box(0, 9, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.count += 1
        return np.full(1, self.count, np.float32), 1.0, self.count == 2, False, {}


class Keyboard(Counter):
    """Has several keys to press at once."""

    observation_space = spaces.Box(-9, 9, (1,), np.float32)
    action_space = spaces.MultiDiscrete([2, 3], start=[5, -1])


class Endless(Counter):
    """Pays 1 for ever, so that only a time limit ends it."""

    def step(self, action):
        return np.ones(1, np.float32), 1.0, False, False, {}

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}


class LimitAsDeath(Endless):
    """Endless, with the classic mistake: its time limit is reported as a termination."""

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return super().reset()

    def step(self, action):
        self.count += 1
        return np.ones(1, np.float32), 1.0, self.count == 3, False, {}


class Unrepeatable(Counter):
    """Ignores its seed, as a real robot would."""

    def step(self, action):
        self.count += 1
        return np.random.default_rng().random(1, np.float32), 1.0, self.count == 1000, False, {}


class Snow(Catch):
    """Images that do not compress."""

    observation_space = spaces.Box(0, 255, (84, 84), np.uint8)

    def _picture(self):
        return self.np_random.integers(256, size=(84, 84), dtype=np.uint8)


class RareBug(Counter):
    """Raises in one episode out of 300, and again whenever that episode is repeated."""

    def step(self, action):
        if self.count == 1 and self.np_random.random() < 1 / 300:
            raise KeyError("a rare state")
        return super().step(action)


class Faulty(gymnasium.Wrapper):
    """CartPole that goes wrong, in the way that the file named by $FAULT_FILE says, while that file exists."""

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        path = Path(os.environ["FAULT_FILE"])
        fault = path.read_text() if path.exists() else ""
        if fault.endswith(" once"):
            path.unlink(missing_ok=True)
        if fault.startswith("raise"):
            raise ZeroDivisionError("the simulator broke")
        if fault.startswith("hang"):
            time.sleep(3600)
        if fault == "crash":
            os.abort()
        observation = {"nan": observation * np.nan, "shape": observation[:3]}.get(fault, observation)
        return observation, {"nan reward": np.nan, "huge reward": 1e38}.get(fault, reward), *rest


class SlowPole(gymnasium.Wrapper):
    """CartPole that mostly sleeps, so that a run can go on beside a test."""

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action):
        time.sleep(0.005)
        return self.env.step(action)


gymnasium.register("TestCounter-v0", Counter)
gymnasium.register("MadePole-v0", lambda render_mode=None: gymnasium.make("CartPole-v1", render_mode=render_mode))
