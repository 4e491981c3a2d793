"""Functions that make batches with the real packages, and some that make the wrong thing."""

import gymnasium
import numpy as np
from ale_py.vector_env import AtariVectorEnv
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import SyncVectorEnv, VectorEnv, VectorWrapper

from joyride.core import user_code


def pool(num_envs, task="CartPole-v1", **options):
    """It takes no seed, so every pool has EnvPool's default."""
    import envpool

    return envpool.make_gymnasium(task, num_envs=num_envs, **options)


def wrapped_pool(num_envs):
    return VectorWrapper(pool(num_envs))


def ale(num_envs, **options):
    return AtariVectorEnv("space_invaders", num_envs, **options)


def copies(num_envs, of, mode="NextStep", wrappers=(), **options):
    def make():
        env = user_code.find(of)() if ":" in of else gymnasium.make(of, **options)
        for wrapper in wrappers:
            arguments = (0, 0.5) if wrapper == "ClipReward" else ()
            env = getattr(gymnasium.wrappers, wrapper)(env, *arguments)
        return env

    return SyncVectorEnv([make] * num_envs, autoreset_mode=mode)


def wrapped_poles(num_envs):
    """Its wrapper hides the only way to reset one of them."""
    return gymnasium.wrappers.vector.ClipReward(CartPoleVectorEnv(num_envs), 0, 0.5)


class SeededWhenMade(CartPoleVectorEnv):
    def __init__(self, num_envs, seed):
        super().__init__(num_envs)
        self.np_random = np.random.default_rng(seed)

    def reset(self, *, seed=None, options=None):
        return super().reset()


def ignores_seeds(num_envs):
    return SeededWhenMade(num_envs, 0)


class NoMode(CartPoleVectorEnv):
    metadata = VectorEnv.metadata


def batch_without_size():
    return CartPoleVectorEnv(4)


def pool_without_size():
    return pool(1)


def always_one(num_envs):
    return CartPoleVectorEnv(1)


def single(num_envs=1):
    return gymnasium.make("CartPole-v1")


def zoo(kind):
    import pettingzoo

    return type("Game", (getattr(pettingzoo, kind),), {})()
