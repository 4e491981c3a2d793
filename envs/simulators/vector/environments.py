"""A vector environment behind one interface, whichever package it comes from."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode

from ....core.errors import InputError
from ....core.spaces import Array
from ...environment import as_reward
from ..gym.scores import RECORDERS, is_named
from . import packages
from .packages import VectorEnv


class Outcome(NamedTuple):
    """Of a step. The rewards and flags are copies."""

    observations: Any
    info: Any
    rewards: Array
    raw_rewards: Array  # those that a score counts
    raw_info: Any  # from the same place
    terminated: Array
    truncated: Array


class Environments:
    def __init__(self, name: str, env: VectorEnv, takes_seed: bool, cuts_at_lives: bool) -> None:
        """`takes_seed` if its factory does. `cuts_at_lives` if a lost life is to cut the bootstrap."""
        self.env = env
        self.layers = packages.layers_of(env)
        self.simulator = self.layers[-1]
        self.is_pool = packages.is_envpool(self.simulator)
        self.is_seeded_once = takes_seed or self.is_pool  # as it was made
        self.cuts_at_lives = cuts_at_lives
        self.mode = _autoreset_mode(name, env)
        self._partial_reset = packages.partial_reset(env, is_promised=self.mode is AutoresetMode.DISABLED)
        self._name = name
        self._size = env.num_envs
        self._masks = next((layer.action_masks for layer in self.layers if hasattr(layer, "action_masks")), None)
        self._raw: tuple[Any, Any] | None = None  # the rewards and the info, if wrappers may have changed them
        recorders = [layer for layer in self.layers if is_named(layer, RECORDERS)]
        if (scored := recorders[-1].env if recorders else self.simulator) is not env:
            scored.step = functools.partial(self._metered, scored.step)

    @property
    def resets_rows(self) -> bool:
        return self._partial_reset is not None

    def reset(self, seed: int | None = None) -> tuple[Any, Any]:
        observations, info = self.env.reset(seed=None if self.is_pool else seed)
        return observations, self._with_masks(observations, info)

    def reset_rows(self, mask: Array) -> tuple[Any, Any, Array]:
        """The observations, the info, and where those rows are in them. It needs `resets_rows`, or a full mask."""
        observations, info = self._partial_reset(mask.copy()) if self._partial_reset else self.env.reset()
        rows = mask.nonzero()[0]
        places = rows if _length(observations) == self._size else np.arange(len(rows))
        return observations, self._with_masks(observations, info), places

    def step(self, actions: Array) -> Outcome:
        self._raw = None
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        rewards = self._column(rewards, np.float64, "rewards")
        as_reward(np.abs(rewards).max())
        raw_rewards, raw_info = self._raw or (rewards, info)
        terminated = self._column(terminated, bool, "terminated")
        truncated = self._column(truncated, bool, "truncated")
        info = self._with_masks(observations, info)
        return Outcome(observations, info, rewards, raw_rewards, raw_info, terminated, truncated)

    def final_observation(self, outcome: Outcome, row: int) -> Any:
        """Of a row whose episode the simulator has ended."""
        if self.mode is not AutoresetMode.SAME_STEP:
            return row_of(outcome.observations, row)
        if "final_obs" not in outcome.info:
            raise InputError(
                f'{self._name} resets in the same step, but gave no info["final_obs"]. '
                "Without an episode's last observation, a time limit cannot be bootstrapped"
            )
        return row_of(outcome.info["final_obs"], row)

    def final_info(self, info: Any, row: int) -> Any:
        """Of a row whose episode the simulator has ended."""
        own = row_of(info, row)
        if self.mode is not AutoresetMode.SAME_STEP:
            return own
        own.pop("action_mask", None)  # which is the next episode's
        return own.get("final_info", own)

    def close(self) -> None:
        with contextlib.suppress(Exception, SystemExit):  # it may be closed because it is broken
            self.env.close()

    def _metered(self, step: Callable[[Any], Any], actions: Any) -> Any:
        """A wrapper may take several steps for one."""
        _, rewards, _, _, info = result = step(actions)
        self._raw = self._column(rewards, np.float64, "rewards") + (self._raw[0] if self._raw else 0), dict(info)
        return result

    def _column(self, values: Any, dtype: type, what: str) -> Array:
        column: Array = np.asarray(values).astype(dtype)
        if column.shape != (self._size,):
            raise ValueError(f"its {what} have the shape {column.shape}, and not ({self._size},)")
        return column

    def _with_masks(self, observations: Any, info: Any) -> Any:
        if self._masks is None or any(isinstance(e, Mapping) and "action_mask" in e for e in (observations, info)):
            return info
        return {**info, "action_mask": list(self._masks())}


def row_of(batched: Any, row: int) -> Any:
    """One environment's part of observations or of an info, in which `_key` says which rows have `key`."""
    if isinstance(batched, Mapping):
        given = (key for key in batched if f"_{key}" not in batched or batched[f"_{key}"][row])
        return {key: row_of(batched[key], row) for key in given}
    if isinstance(batched, tuple):
        return tuple(row_of(part, row) for part in batched)
    with contextlib.suppress(TypeError, LookupError):  # an info may hold a value for all rows
        return batched if isinstance(batched, str) else batched[row]
    return batched


def _length(batched: Any) -> int:
    if isinstance(batched, Mapping):
        return _length(next(iter(batched.values())))
    return _length(batched[0]) if isinstance(batched, tuple) else len(batched)


def _autoreset_mode(name: str, env: VectorEnv) -> AutoresetMode:
    metadata = env.metadata
    # ale-py writes its mode into the base class's metadata, which all share that have none of their own.
    is_shared = metadata is gymnasium.vector.VectorEnv.metadata
    mode = getattr(env.unwrapped, "autoreset_mode", None) if is_shared else metadata.get("autoreset_mode")
    if mode is None:
        raise InputError(
            f"{name} does not say when it resets an environment. Give it metadata = "
            '{"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}, or SAME_STEP or DISABLED'
        )
    return AutoresetMode(mode)
