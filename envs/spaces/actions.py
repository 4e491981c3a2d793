"""Turns the agent's actions into the environment's, in the dtype and shape of its space."""

import math
from typing import Any

import numpy as np

from ...core.errors import InputError
from ...core.experience import State
from ...core.spaces import Array
from .raw_spaces import choices, dtype_of

MAX_CHOICES = 2**16  # of one head; journals store actions as uint16
MAX_COMBINATIONS = 2**13  # of an action's parts, which a joint head learns one by one; chess has 8 × 8 × 73
_UNBOUNDED = 1e18  # environments write the largest float for no bound, as well as infinity


class DiscreteActions:
    """Numbers all combinations of a Discrete, MultiDiscrete or MultiBinary, or if `separate` each part's values."""

    def __init__(self, space: State, separate: bool) -> None:
        self.shape = tuple(space["shape"])
        self.dtype = dtype_of(space)
        self.choices = choices(space)
        self.starts: list[int] = space.get("starts", [0] * len(self.choices))
        self.parts = tuple(self.choices) if separate else ()
        self.count = sum(self.parts) or math.prod(self.choices)
        if max(self.choices) > MAX_CHOICES:
            raise InputError(f"the action space has a choice among {max(self.choices):,}, more than {MAX_CHOICES:,}")
        if not separate and self.shape and self.count > MAX_COMBINATIONS:
            raise InputError(
                f"the {len(self.choices)} parts of an action make more than {MAX_COMBINATIONS:,} combinations, too "
                "many for the joint head that Q-learning needs. A2C and PPO have a head for each part, with "
                "env.action_heads = 'separate'; try --preset ppo"
            )

    def __call__(self, chosen: Any) -> Any:
        if not self.shape:
            return int(chosen) + self.starts[0]
        parts = np.array(chosen if self.parts else np.unravel_index(chosen, self.choices)) + self.starts
        return parts.reshape(self.shape).astype(self.dtype)

    def rows(self, chosen: Array) -> list[Any]:
        """An action for each environment of a batch."""
        if not self.shape:
            return (chosen + self.starts[0] if self.starts[0] else chosen).tolist()  # type: ignore[no-any-return]
        return list(self.array(chosen))

    def array(self, chosen: Array) -> Array:
        """As `rows`, in one new array."""
        parts = (chosen if self.parts else np.stack(np.unravel_index(chosen, self.choices), 1)) + self.starts
        return parts.reshape(len(chosen), *self.shape).astype(self.dtype)

    def names(self) -> list[str]:
        """One for each of a network's outputs."""
        if self.parts:
            return [f"{part}: {self.starts[part] + i}" for part, count in enumerate(self.parts) for i in range(count)]
        return [str(self(index)) for index in range(self.count)]

    def __str__(self) -> str:
        if self.parts:
            return f"{len(self.parts)} parts with a head each, {self.count} values in all"
        if self.shape:
            return f"one of {self.count} combinations of {len(self.choices)} parts"
        return f"one of {self.count}"


class BoxActions:
    """Maps -1 and 1 to a Box's bounds, and clips.

    In a dimension that lacks a bound they stand for the ends of `open_range`. Without that they are not scaled, and are
    moved only as far as it takes to lie within the other bound.
    """

    parts = ()

    def __init__(self, space: State, open_range: tuple[float, float] | None) -> None:
        self.shape = tuple(space["shape"])
        self.dtype = dtype_of(space)
        self.count = math.prod(self.shape)
        self.low, self.high = np.array([space["low"], space["high"]], np.float64)
        self._is_bounded = np.maximum(-self.low, self.high) < _UNBOUNDED
        self._open_range = open_range
        shift = np.maximum(self.low + 1, 0) + np.minimum(self.high - 1, 0)
        open_low, open_high = open_range or (shift - 1, shift + 1)
        low = np.where(self._is_bounded, self.low, open_low)
        high = np.where(self._is_bounded, self.high, open_high)
        self.centre = (high + low) / 2
        self.radius = (high - low) / 2

    @property
    def has_range(self) -> bool:
        """Whether the space or the user says how large each dimension's actions are."""
        return bool(self._is_bounded.all() or self._open_range)

    def __call__(self, chosen: Any) -> Array:
        return self._scaled(np.asarray(chosen)).reshape(self.shape)

    def rows(self, chosen: Array) -> list[Any]:
        """An action for each environment of a batch."""
        return [action.reshape(self.shape) for action in self._scaled(chosen)]

    def array(self, chosen: Array) -> Array:
        """As `rows`, in one new array."""
        return self._scaled(chosen).reshape(len(chosen), *self.shape)

    def _scaled(self, chosen: Array) -> Array:
        action: Array = (self.centre + self.radius * chosen).clip(self.low, self.high)
        return (action if self.dtype.kind == "f" else action.round()).astype(self.dtype)

    def names(self) -> list[str]:
        return list(map(str, range(self.count)))

    def __str__(self) -> str:
        scaled = "scaled to its bounds" if self._is_bounded.all() else "scaled where it has bounds"
        if self._open_range and not self._is_bounded.all():
            scaled += f", and elsewhere to {list(self._open_range)}"
        return f"a Box of {self.count} {self.dtype}, {scaled}"


def actions_for(space: State, separate: bool, open_range: tuple[float, float] | None) -> DiscreteActions | BoxActions:
    if separate and not space["shape"]:
        raise InputError("env.action_heads = 'separate' needs MultiDiscrete or MultiBinary actions")
    return BoxActions(space, open_range) if space["type"] == "box" else DiscreteActions(space, separate)
