"""What is known of particular packages: Gymnasium's own vector environments, ale-py's and EnvPool."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias
from unittest import mock

import ale_py
import gymnasium.vector
import numpy as np
from ale_py.vector_env import AtariVectorEnv
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

from ....core.experience import State
from ....core.spaces import Array

VectorEnv: TypeAlias = gymnasium.vector.VectorEnv[Any, Any, Any]
# Resets the rows of a mask. Gives observations and an info, of all rows or of only those.
PartialReset: TypeAlias = Callable[[Array], tuple[Any, Any]]
# Other wrappers may keep something of each episode, and clear it for all rows at any reset.
_PASS_PARTIAL_RESETS = (
    gymnasium.vector.VectorObservationWrapper,
    gymnasium.vector.VectorActionWrapper,
    gymnasium.vector.VectorRewardWrapper,
    gymnasium.wrappers.vector.RecordEpisodeStatistics,
)
_ALE_AIDS = ("reward_clipping", "episodic_life", "life_loss_info")
_POOL_AIDS = ("reward_clip", "episodic_life")


def layers_of(env: VectorEnv) -> list[Any]:
    """The wrappers from the outermost inwards, and then the simulator."""
    return [env, *layers_of(env.env)] if isinstance(env, VectorWrapper) else [env]


def is_envpool(simulator: VectorEnv) -> bool:
    return any(base.__module__.startswith("envpool.") for base in type(simulator).__mro__)


def is_atari(simulator: Any) -> bool:
    return isinstance(simulator, AtariVectorEnv) or (is_envpool(simulator) and "episodic_life" in simulator.config)


@contextlib.contextmanager
def whole_ale_games() -> Iterator[set[str]]:
    """Makes ale-py's new vector environments give raw rewards and whole games. Gives the options that it turned off.

    They clip by default, and afterwards tell neither that nor the raw rewards.
    """
    interface = ale_py.ALEVectorInterface
    asked: set[str] = set()

    def without_aids(**options: Any) -> Any:
        asked.update(name for name in _ALE_AIDS if options.get(name))
        options.update(dict.fromkeys(_ALE_AIDS, False))
        return interface(**options)

    with mock.patch.object(ale_py, "ALEVectorInterface", without_aids):
        yield asked


def remade_pool(pool: Any, seed: int | None) -> tuple[VectorEnv, set[str]]:
    """An EnvPool with that seed, raw rewards and whole games, and the options that were turned off.

    A pool takes all of them only when it is made.
    """
    config = pool.config
    asked = {name for name in _POOL_AIDS if config.get(name)}
    changes = dict.fromkeys(asked, False) | {"batch_size": config["num_envs"]}
    wanted = config | changes | ({} if seed is None else {"seed": seed, "env_seed": []})
    if wanted == config:
        return pool, asked
    remade = type(pool)(type(pool.spec)(pool.spec.gen_config(**wanted)))
    vars(remade).update({name: value for name, value in vars(pool).items() if name.startswith("_render")})
    pool.close()
    return remade, asked


def partial_reset(env: VectorEnv, is_promised: bool) -> PartialReset | None:
    """None unless it is sure to work, since others ignore `reset_mask` and reset every row."""
    if type(env) is CartPoleVectorEnv:
        return lambda mask: _reset_cartpoles(env, mask)
    *wrappers, simulator = layers_of(env)
    takes_mask = type(simulator) in (SyncVectorEnv, AsyncVectorEnv, AtariVectorEnv)
    if is_promised or is_envpool(env) or (takes_mask and all(isinstance(w, _PASS_PARTIAL_RESETS) for w in wrappers)):
        return lambda mask: env.reset(options={"reset_mask": mask})
    return None


def snapshot(env: Any) -> State | None:
    """None where the simulator does not show its state."""
    if type(env) is not CartPoleVectorEnv or env.state is None:
        return None
    return {"state": env.state.copy(), "steps": env.steps.copy(), "rng": env.np_random.bit_generator.state}


def restore(env: Any, saved: State) -> None:
    env.state = saved["state"].copy()
    env.steps = saved["steps"].copy()
    env.np_random.bit_generator.state = saved["rng"]


def _reset_cartpoles(env: Any, mask: Array) -> tuple[Array, dict[str, Any]]:
    states = env.np_random.uniform(env.low, env.high, (len(env.state), np.count_nonzero(mask)))
    env.state[:, mask] = states
    env.steps[mask] = 0
    env.prev_done[mask] = False
    return states.T.astype(np.float32), {}
