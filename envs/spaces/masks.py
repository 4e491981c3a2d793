"""Finds and checks the action mask that an environment offers."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from ...core.errors import InputError
from ...core.spaces import Array
from .actions import DiscreteActions


class MaskSource(NamedTuple):
    name: str
    get: Callable[[], Any]


def find_mask(observation: Any, info: Any = None, env: gymnasium.Env[Any, Any] | None = None) -> MaskSource | None:
    """The first of the three places that has a mask."""
    if isinstance(info, Mapping) and "action_mask" in info:
        return MaskSource('info["action_mask"]', lambda: info["action_mask"])
    if isinstance(observation, Mapping) and "action_mask" in observation:
        return MaskSource('observation["action_mask"]', lambda: observation["action_mask"])
    if env is not None and env.has_wrapper_attr("action_masks"):
        return MaskSource("action_masks()", env.get_wrapper_attr("action_masks"))
    return None


class MaskReader:
    """Gives bool [action_count]. An environment's own mask has an entry for each value of each part of an action."""

    def __init__(self, env_id: str, actions: DiscreteActions) -> None:
        self._env_id = env_id
        self._actions = actions
        self._starts = np.cumsum([0, *actions.choices[:-1]])

    def __call__(self, source: MaskSource | None, terminated: bool = False, truncated: bool = False) -> Array:
        """Nothing is chosen at an episode's last observation. Only a time limit's bootstrap uses its mask, if any."""
        if terminated or (truncated and source is None):
            return np.ones(self._actions.count, bool)
        if source is None:
            raise InputError(
                f"env.action_mask is on, but {self._env_id} gave no mask. Each reset and step has to give "
                'info["action_mask"] or observation["action_mask"], unless the environment has action_masks(). '
                "env.action_mask=false ignores masks"
            )
        mask = self._flat(source)
        has_choice = np.logical_or.reduceat(mask, self._starts)
        if not has_choice.all():
            if not truncated:
                where = f"value of part {has_choice.argmin()} of the action" if len(has_choice) > 1 else "action"
                raise self._refusal(source, f"forbids every {where}, though the episode has not ended")
            mask |= np.repeat(~has_choice, self._actions.choices)
        if len(has_choice) == 1 or self._actions.parts:
            return mask
        return functools.reduce(np.logical_and.outer, np.split(mask, self._starts[1:])).ravel()

    def _flat(self, source: MaskSource) -> Array:
        value = source.get()
        size = sum(self._actions.choices)
        is_by_part = isinstance(value, tuple | list) and len(value) > 0 and not np.isscalar(value[0])
        mask = np.concatenate([np.ravel(part) for part in value]) if is_by_part else np.ravel(value)
        if mask.dtype.kind not in "biuf" or ((mask != 0) & (mask != 1)).any():
            raise self._refusal(source, f"should hold only 1 for allowed and 0 for forbidden, but is {value!r:.80}")
        if mask.size != size:
            each = "each value of each part" if self._actions.shape else "each action"
            raise self._refusal(source, f"has {mask.size} entries, but needs {size}: one for {each}")
        return mask.astype(bool)

    def _refusal(self, source: MaskSource, problem: str) -> InputError:
        return InputError(
            f"the action mask of {self._env_id}, {source.name}, {problem}; env.action_mask=false ignores it"
        )
