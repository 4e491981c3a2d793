"""Environments whose observation says where they are: [row, episode, step]. All else follows from that."""

import functools

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

OBSERVATIONS = gymnasium.spaces.Box(0, 1000, (3,))
ACTIONS = gymnasium.spaces.Discrete(1)


def length(row, episode):
    """Row 0 has many resets, some after one step, and the later rows have fewer."""
    return 1 + 2 * row + episode % 3


def outcome(row, episode, step):
    """The reward, `terminated` and `truncated` of the step that leads to that observation."""
    is_over = step == length(row, episode)
    return 10 * episode + step, is_over & (episode % 2 == 0), is_over & (episode % 2 == 1)


class Counter(gymnasium.Env):
    observation_space = OBSERVATIONS
    action_space = ACTIONS

    def __init__(self, row):
        self.place = [row, -1, 0]

    def reset(self, *, seed=None, options=None):
        self.place[1:] = self.place[1] + 1, 0
        return np.float32(self.place), {"step": 0}

    def step(self, action):
        self.place[2] += 1
        return np.float32(self.place), *outcome(*self.place), {"step": self.place[2]}


class Counters(VectorEnv):
    """It reuses its arrays, and pays for a reset. Only with autoreset disabled does it obey `reset_mask`."""

    single_observation_space = OBSERVATIONS
    single_action_space = ACTIONS

    def __init__(self, num_envs, mode="NextStep"):
        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": AutoresetMode(mode)}
        self.mode = mode
        self.places = np.zeros((num_envs, 3), np.float32)

    def reset(self, *, seed=None, options=None):
        if self.mode == "Disabled" and options:
            self.begin(options["reset_mask"])
        else:
            self.places[:] = np.arange(self.num_envs)[:, None] * [1, 0, 0]
        self.is_over = np.zeros(self.num_envs, bool)
        return self.places, {}

    def step(self, actions):
        self.places[:, 2] += 1
        if self.mode == "NextStep":
            self.begin(self.is_over)
        rewards, terminated, truncated = outcome(*self.places.T)
        rewards[self.places[:, 2] == 0] = 999
        self.is_over = terminated | truncated
        info = {"step": self.places[:, 2].copy()}
        if self.mode == "SameStep":
            info = {"final_obs": self.places.copy(), "final_info": info}
            self.begin(self.is_over)
        return self.places, rewards, terminated, truncated, info

    def begin(self, mask):
        self.places[mask, 1] += 1
        self.places[mask, 2] = 0


def listed(num_envs, mode, kind="sync"):
    makers = [functools.partial(Counter, row) for row in range(num_envs)]
    env = (AsyncVectorEnv if kind == "async" else SyncVectorEnv)(makers, autoreset_mode=mode, copy=False)
    return VectorWrapper(env) if kind == "wrapped" else env
