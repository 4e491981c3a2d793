"""An environment and an encoder whose costs are known exactly, since they alone move the stopwatch's clock."""

import os
import time
import types

import gymnasium
import numpy as np
import torch
from torch import nn

from joyride.core import stopwatch

STEP = 3000.0  # seconds, for each environment
ACTING_PASS = 1000.0
FORWARD = 7000.0
BACKWARD = 11000.0
ENV = f"{__name__}:Costly"
ENCODER = f"{__name__}:CostlyEncoder"


class Clock(types.SimpleNamespace):
    """Stands in for the module `time`."""

    now = 0.0

    def perf_counter(self):
        return self.now


def spend(seconds):
    if isinstance(stopwatch.time, Clock):
        stopwatch.time.now += seconds


class Costly(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, driver=None):
        """With the `driver`'s pid, the clock is replaced in every other process."""
        if driver not in (None, os.getpid()) and stopwatch.time is time:
            stopwatch.time = Clock()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        spend(STEP)
        self.steps += 1
        return np.zeros(2, np.float32), 1.0, self.steps == 5, False, {}


class CostlyEncoder(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.layer = nn.Linear(shape[0], 4)

    def forward(self, inputs):
        features = self.layer(inputs)
        if torch.is_grad_enabled() and features.requires_grad:
            spend(FORWARD)
            features.register_hook(lambda _: spend(BACKWARD))
        elif len(inputs) == 3:  # a group, and no batch of the learner's
            spend(ACTING_PASS)
        return features
