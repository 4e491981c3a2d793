"""Environments that do what they could in a plain loop, named in tests as `tests.envs.unruly:NAME`."""

import os
import signal
import sys
import time
import uuid
from pathlib import Path

import numpy as np
import torch

from tests.toys import Counter


class Differentiating(Counter):
    def step(self, action):
        point = torch.tensor(float(action), requires_grad=True)
        point.square().backward()
        observation, _, *rest = super().step(action)
        return observation, point.grad.item(), *rest


class Paying(Counter):
    """Gives the same rewards as Differentiating and Meddling."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, 2.0 * action, *rest


class Meddling(Paying):
    def __init__(self):
        self._meddle()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    def step(self, action):
        self._meddle()
        return super().step(action)

    def _meddle(self):
        os.chdir(os.environ["ELSEWHERE"])
        torch.set_default_dtype(torch.float64)
        torch.set_grad_enabled(False)
        torch.set_num_threads(2)
        torch.manual_seed(0)


class Quitting(Counter):
    steps = 0

    def step(self, action):
        Quitting.steps += 1
        if Quitting.steps > 500:
            sys.exit(3)
        return super().step(action)


class Crashing(Counter):
    """Ends its process in one episode out of 300, and again whenever that episode is repeated."""

    def step(self, action):
        if self.count == 1 and self.np_random.random() < 1 / 300:
            os._exit(139)
        return super().step(action)


class Leasing(Counter):
    """Holds a file in $LEASES until it is closed, which takes $CLOSE_SECONDS. No more than $LICENCES can be held."""

    def __init__(self):
        folder = Path(os.environ["LEASES"])
        if len(list(folder.iterdir())) >= int(os.environ.get("LICENCES", 99)):
            raise RuntimeError("no licence is left")
        self.lease = folder / uuid.uuid4().hex
        self.lease.touch()

    def close(self):
        time.sleep(float(os.environ.get("CLOSE_SECONDS", 0)))
        self.lease.unlink()


class Unseeded(Counter):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.random.default_rng().random(1, np.float32), {}


class Sticky(Counter):
    """As in MinAtar, an action is repeated now and then, and `reset` does not forget the last one."""

    last_action = 0

    def step(self, action):
        self.last_action = self.last_action if self.np_random.random() < 0.1 else action
        self.count += 1
        return np.float32([self.last_action]), 0.0, self.count == 30, False, {}
