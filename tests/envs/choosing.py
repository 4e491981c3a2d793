"""Environments with action masks, actions of several parts, and Dict observations."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import nn


class Doors(gymnasium.Env):
    """Door i pays i, and some are locked. It raises at a locked one, and locks them all as an episode ends."""

    observation_space = spaces.Box(0, 1, (2,))
    action_space = spaces.Discrete(4, start=1)
    sizes = (4,)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show()

    def step(self, action):
        assert action in self.action_space
        doors = np.ravel(action - getattr(self.action_space, "start", 0))
        assert all(mask[door] for mask, door in zip(self.masks, doors, strict=True)), "locked"
        self.steps += 1
        observation, info = self.show()
        return observation, float(doors.sum()), self.steps == 5, False, info

    def show(self):
        self.masks = [self.np_random.permutation(size) < (size + 1) // 2 * (self.steps < 5) for size in self.sizes]
        return self.offer(self.np_random.random(2, np.float32), np.concatenate(self.masks).astype(np.int8))

    def offer(self, observation, mask):
        return observation, {"action_mask": mask}


class DoorsInObservation(Doors):
    observation_space = spaces.Dict({"hall": Doors.observation_space, "action_mask": spaces.MultiBinary(4)})

    def offer(self, observation, mask):
        return {"hall": observation, "action_mask": mask}, {}


class DoorsByMethod(Doors):
    def offer(self, observation, mask):
        return observation, {}

    def action_masks(self):
        assert self.steps < 5
        return self.masks[0].tolist()


def wrapped_doors():
    return gymnasium.Wrapper(DoorsByMethod())


class ImageDoors(Doors):
    observation_space = spaces.Box(0, 255, (32, 32, 1), np.uint8)

    def offer(self, observation, mask):
        return self.np_random.integers(256, size=(32, 32, 1), dtype=np.uint8), {"action_mask": mask}


class UnseededDoors(Doors):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=int(np.random.default_rng().integers(2**31)))


class DeadEnd(Doors):
    def offer(self, observation, mask):
        return observation, {"action_mask": mask * (self.steps < 2)}


class Corridors(Doors):
    """A door in each of two corridors, with a mask for each, as Gymnasium's `sample` takes them."""

    action_space = spaces.MultiDiscrete([[3], [4]], np.int16, start=[[-1], [5]])
    sizes = (3, 4)

    def offer(self, observation, mask):
        return observation, {"action_mask": tuple(self.masks)}


class Switches(Doors):
    action_space = spaces.MultiBinary(3)
    sizes = (2, 2, 2)


class House(Corridors):
    observation_space = spaces.Dict(
        {
            "image": spaces.Box(0, 255, (6, 8, 3), np.uint8),
            "map": spaces.Box(-1, 3, (5, 5), np.int8),
            "rooms": spaces.Dict({"floor": spaces.Discrete(3), "table": spaces.Box(-9, 9, (2, 3))}),
        }
    )

    def offer(self, observation, mask):
        self.observation_space.seed(int(self.np_random.integers(1000)))
        return self.observation_space.sample(), {"action_mask": mask}


class ByKey(nn.Module):
    def __init__(self, shapes):
        super().__init__()
        self.parts = nn.ModuleDict({key: nn.Linear(int(np.prod(shape)), 4) for key, shape in shapes.items()})

    def forward(self, inputs):
        return torch.cat([layer(inputs[key].flatten(1)) for key, layer in self.parts.items()], 1)
