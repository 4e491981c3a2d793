"""The interface of one environment, from which `SerialBatch` makes a batch."""

import contextlib
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..core.errors import RunError
from ..core.experience import Info, State
from ..core.spaces import Array, Spaces, masks_of, random_allowed

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
ALWAYS_LOGGED = "is_success"
_LONGEST_TEXT = 200


class Step(NamedTuple):
    frame: Array
    reward: float  # raw
    terminated: bool
    truncated: bool
    life_lost: bool = False
    score: float | None = None  # the episode's return so far, where that may not be the sum of its rewards
    info: Info | None = None  # at an episode's end


class Environment(Protocol):
    def reset(self) -> Array: ...

    def step(self, action: Any) -> Step:
        """Takes one step. `action` is an index, or a list of floats."""

    def state_dict(self) -> State: ...

    def restore(self, state: State) -> bool:
        """Restores a snapshot. False if the environment could not be brought back to that state."""

    def close(self) -> None: ...


class Screens(Protocol):
    """What an environment has shown, for a video."""

    screens: list[Array]  # RGB; one for each reset and step
    action_names: list[str]
    per_second: float


class EnvironmentFailure(RunError):
    """A user's environment raised, or returned something unusable. The message holds its traceback."""


def random_action(rng: np.random.Generator, spaces: Spaces, frame: Array) -> Any:
    """One that the frame's mask allows."""
    if spaces.continuous:
        return rng.uniform(-1, 1, spaces.action_count).astype(np.float32).tolist()
    masks = masks_of(frame[None], spaces) if spaces.masked else np.ones((1, spaces.action_count), bool)
    return random_allowed(rng, masks, spaces)[0].tolist()


def as_reward(value: Any, what: str = "a reward") -> float:
    number = value if type(value) is float else float(np.asarray(value).item())
    if not abs(number) <= _LARGEST_FLOAT32:
        reason = ", which float32 cannot hold" if math.isfinite(number) else ""
        raise ValueError(f"{what} is {number}{reason}")
    return number


def logged_info(info: Any, keys: Iterable[str]) -> Info:
    """Finite numbers and text. Anything else is left out, since logging must never end an episode or a run."""
    logged: dict[str, float | str] = {}
    if type(info) is dict and not info:
        return logged
    for key in (*keys, ALWAYS_LOGGED):
        with contextlib.suppress(Exception):
            value = np.asarray(_found(info, key)).item()
            logged[key] = value[:_LONGEST_TEXT] if isinstance(value, str) else as_reward(value)
    return logged


def _found(info: Mapping[str, Any], key: str) -> Any:
    """A dot leads into a nested dict, unless it is part of a key."""
    if key in info:
        return info[key]
    outer, _, inner = key.partition(".")
    return _found(info[outer], inner) if outer in info else None
