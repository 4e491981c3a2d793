"""An environment's own spaces as plain data, so that a model file can carry them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ...core.errors import InputError
from ...core.experience import State
from ...core.spaces import Array

_LARGEST_BOUND = 2**24  # float32 counts exactly up to here; a larger bound, such as a dtype's own, stands for none


class Leaf(NamedTuple):
    """A space inside any Dicts and Tuples, with the keys that lead to it."""

    path: tuple[Any, ...]
    space: State

    @property
    def name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)


def describe(observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> State:
    if not isinstance(action_space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise InputError(
            f"the action space {action_space} is not supported: it has to be discrete, or one Box; "
            "an ActionWrapper in env.wrappers can convert it"
        )
    action = _describe(action_space)
    if isinstance(action_space, spaces.Box):
        action |= {"low": action_space.low.ravel().tolist(), "high": action_space.high.ravel().tolist()}
    return {"observation": _describe(observation_space), "action": action}


def leaves(space: State, path: tuple[Any, ...] = ()) -> Iterator[Leaf]:
    if space["type"] != "parts":
        yield Leaf(path, space)
        return
    for key, part in parts_of(space):
        yield from leaves(part, (*path, key))


def parts_of(space: State) -> list[tuple[Any, State]]:
    """The keys and spaces of a Dict or Tuple."""
    return [(_as_key(key), part) for key, part in space["parts"]]


def choices(space: State) -> list[int]:
    """How many values each element of a discrete space has."""
    counts: list[int] = space["counts"] if space["type"] == "choice" else [2] * math.prod(space["shape"])
    return counts


def dtype_of(space: State) -> np.dtype[Any]:
    return np.dtype(space["dtype"])


def has_channels_first(shape: Sequence[int]) -> bool:
    """Two equal axes at one end are the height and width. Failing that, the shorter end holds the channels."""
    if len(shape) != 3 or shape[0] == shape[1]:
        return False
    return shape[1] == shape[2] or shape[0] < shape[2]


def as_planes(array: Array, channels_first: bool) -> Array:
    """A view [channels, height, width] of an array of two or three dimensions."""
    return array if channels_first else np.atleast_3d(array).transpose(2, 0, 1)


def _describe(space: spaces.Space[Any], path: tuple[Any, ...] = ()) -> State:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        return {"type": "parts", "parts": [[_stored_key(key), _describe(part, (*path, key))] for key, part in parts]}
    array = {"shape": list(space.shape or ()), "dtype": str(space.dtype)}
    if isinstance(space, spaces.Box):
        return {"type": "box", **array, **_channel_bounds(space.low, space.high)}
    if isinstance(space, spaces.Discrete):
        return {"type": "choice", **array, "counts": [int(space.n)], "starts": [int(space.start)]}
    if isinstance(space, spaces.MultiDiscrete):
        values = {"counts": space.nvec.ravel().tolist(), "starts": space.start.ravel().tolist()}
        return {"type": "choice", **array, **values, **_channel_bounds(space.start, space.start + (space.nvec - 1))}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "bits", **array, **_channel_bounds(np.zeros(space.shape), np.ones(space.shape))}
    raise InputError(
        f"{Leaf(path, {}).name} has a {type(space).__name__} space, which is not supported; convert it or leave it out "
        """with env.wrappers, as in [{name = "gymnasium.wrappers:FilterObservation", kwargs = {filter_keys = [...]}}]"""
    )


def _stored_key(key: Any) -> Any:
    """As JSON holds it."""
    if isinstance(key, tuple):
        return [_stored_key(each) for each in key]
    key = key.item() if isinstance(key, np.generic) else key
    if not isinstance(key, str | int | float | None):
        raise InputError(
            f"the observation has the key {key!r}, which a model file cannot hold; "
            "use strings, numbers or tuples of them, or rename it with a wrapper in env.wrappers"
        )
    return key


def _as_key(stored: Any) -> Any:
    return tuple(map(_as_key, stored)) if isinstance(stored, list) else stored


def _channel_bounds(low: Array, high: Array) -> State:
    """Each channel's lowest and highest value, or None where it lacks either. Only for what could be planes."""
    if low.ndim not in (2, 3) or not low.size:
        return {}
    lows, highs = (as_planes(each, has_channels_first(low.shape)).astype(np.float64) for each in (low, high))
    pairs = zip(lows.min((1, 2)).tolist(), highs.max((1, 2)).tolist(), strict=True)
    return {"channel_bounds": [[a, b] if max(abs(a), abs(b)) <= _LARGEST_BOUND else None for a, b in pairs]}
