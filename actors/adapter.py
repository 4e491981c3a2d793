"""Translates between an environment's own spaces and the frames and action indices of an agent."""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from gymnasium import spaces

from joyride.core.config import EnvConfig
from joyride.core.errors import InputError
from joyride.core.experience import State
from joyride.core.spaces import Array, Spaces

_MAX_ACTIONS = 4096
_MIN_PICTURE_SIDE = 5  # tells pictures from small tables of bytes


def describe(observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> State:
    """Both spaces as plain data, so that a model file can carry them."""
    if not isinstance(action_space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise InputError(f"the action space {action_space} is not supported: it has to be discrete")
    action = _describe(action_space)
    if math.prod(_choices(action)) > _MAX_ACTIONS:
        raise InputError(f"the action space {action_space} has more than {_MAX_ACTIONS} combinations")
    return {"observation": _describe(observation_space), "action": action}


def _describe(space: spaces.Space[Any]) -> State:
    if isinstance(space, spaces.Box):
        return {"type": "box", "shape": list(space.shape), "dtype": str(space.dtype)}
    if isinstance(space, spaces.Discrete):
        return {"type": "choice", "shape": [], "counts": [int(space.n)], "starts": [int(space.start)]}
    if isinstance(space, spaces.MultiDiscrete):
        counts, starts = space.nvec.ravel().tolist(), space.start.ravel().tolist()
        return {"type": "choice", "shape": list(space.shape), "counts": counts, "starts": starts}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "bits", "shape": list(space.shape)}
    if isinstance(space, spaces.Tuple | spaces.Dict):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        return {"type": "parts", "parts": [[key, _describe(part)] for key, part in parts]}
    raise InputError(f"the observation space {space} is not supported")


def is_picture(space: State) -> bool:
    """Bytes in two dimensions, or in three, of which the shorter of the first and the last holds the channels."""
    if space["type"] != "box" or space["dtype"] != "uint8" or len(space["shape"]) not in (2, 3):
        return False
    shape = space["shape"]
    return bool(min(shape[1:] if _has_channels_first(shape) else shape[:2]) >= _MIN_PICTURE_SIDE)


def _has_channels_first(shape: Sequence[int]) -> bool:
    return len(shape) == 3 and shape[0] < shape[2]


def _choices(space: State) -> list[int]:
    counts: list[int] = space["counts"] if space["type"] == "choice" else [2] * math.prod(space["shape"])
    return counts


def _vector_size(space: State) -> int:
    if space["type"] == "parts":
        return sum(_vector_size(part) for _, part in space["parts"])
    return int(sum(space["counts"]) if space["type"] == "choice" else math.prod(space["shape"]))


def _checked(space: State, observation: Any) -> Array:
    array = np.asarray(observation)
    if list(array.shape) != space["shape"]:
        raise ValueError(f"an observation has shape {array.shape}, but its space says {tuple(space['shape'])}")
    if not np.isfinite(array).all():
        raise ValueError("an observation holds NaN or infinity")
    return array


def _vector(space: State, observation: Any) -> Array:
    """Choices become one-hot, and parts are joined."""
    if space["type"] == "parts":
        return np.concatenate([_vector(part, observation[key]) for key, part in space["parts"]])
    array = _checked(space, observation).ravel()
    if space["type"] != "choice":
        return array.astype(np.float32)
    indices = array - space["starts"]
    if np.any((indices < 0) | (indices >= space["counts"])):
        raise ValueError(f"the observation {observation} lies outside its space")
    return np.concatenate([np.arange(n) == i for n, i in zip(space["counts"], indices, strict=True)], dtype=np.float32)


class Adapter:
    def __init__(self, config: EnvConfig, raw_spaces: State) -> None:
        self.raw_spaces = raw_spaces
        self._config = config
        self._observation, self._action = raw_spaces["observation"], raw_spaces["action"]
        if config.kind == "vector":
            frame_shape: tuple[int, ...] = (_vector_size(self._observation),)
        else:
            frame_shape = self.frame(np.zeros(self._observation["shape"], np.uint8)).shape
        self.spaces = Spaces(frame_shape, config.stack, math.prod(_choices(self._action)))

    def frame(self, observation: Any) -> Array:
        if self._config.kind == "vector":
            return _vector(self._observation, observation)
        if self._config.kind == "atari" and np.shape(observation) == tuple(self._observation["shape"][:2]):
            picture = np.asarray(observation, np.uint8)
        else:
            picture = _checked(self._observation, observation).astype(np.uint8)
        if picture.ndim == 3 and self._config.kind == "atari":
            picture = np.asarray(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY))
        channels = picture if _has_channels_first(picture.shape) else np.atleast_3d(picture).transpose(2, 0, 1)
        return np.stack(
            [cv2.resize(plane, self._config.size[::-1], interpolation=cv2.INTER_AREA) for plane in channels]
        )

    def action(self, index: int) -> Any:
        space = self._action
        if not space["shape"]:
            return int(index) + space["starts"][0]
        parts = np.array(np.unravel_index(index, _choices(space))) + space.get("starts", 0)
        return parts.reshape(space["shape"]).astype(np.int8 if space["type"] == "bits" else np.int64)
