"""Turns the agent's actions into the environment's, in the dtype and shape of its space."""

import math
from typing import Any

import numpy as np

from ..core.experience import State
from ..core.spaces import Array
from .raw_spaces import choices, dtype_of

_UNBOUNDED = 1e18  # environments write the largest float for no bound, as well as infinity


class DiscreteActions:
    """Numbers all combinations of a Discrete, MultiDiscrete or MultiBinary."""

    def __init__(self, space: State) -> None:
        self.shape, self.dtype = tuple(space["shape"]), dtype_of(space)
        self._choices, self._starts = choices(space), space.get("starts", 0)
        self.count = math.prod(self._choices)

    def __call__(self, index: Any) -> Any:
        if not self.shape:
            return int(index) + self._starts[0]
        parts = np.array(np.unravel_index(index, self._choices)) + self._starts
        return parts.reshape(self.shape).astype(self.dtype)

    def __str__(self) -> str:
        return f"one of {self.count}" + f" combinations of {len(self._choices)} parts" * bool(self.shape)


class BoxActions:
    """Maps -1 and 1 to a Box's bounds, and clips. A dimension that lacks a bound is not scaled."""

    def __init__(self, space: State) -> None:
        self.shape, self.dtype = tuple(space["shape"]), dtype_of(space)
        self.count = math.prod(self.shape)
        self.low, self.high = np.array([space["low"], space["high"]], np.float64)
        self._is_bounded = np.maximum(-self.low, self.high) < _UNBOUNDED
        low, high = np.where(self._is_bounded, self.low, -1), np.where(self._is_bounded, self.high, 1)
        self.centre, self.radius = (high + low) / 2, (high - low) / 2

    def __call__(self, chosen: Any) -> Array:
        action: Array = (self.centre + self.radius * np.asarray(chosen)).clip(self.low, self.high)
        return (action if self.dtype.kind == "f" else action.round()).astype(self.dtype).reshape(self.shape)

    def __str__(self) -> str:
        scaled = "scaled to its bounds" if self._is_bounded.all() else "scaled where it has bounds"
        return f"a Box of {self.count} {self.dtype}, {scaled}"
