"""Translates between an environment's own spaces and the frames and actions of an agent."""

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import cv2
import numpy as np
from gymnasium import spaces

from ..core.errors import InputError
from ..core.experience import State
from ..core.sections import EnvConfig
from ..core.spaces import Array, Spaces, packed_frame
from .resizing import resized

_MAX_ACTIONS = 4096
_UNBOUNDED = 1e18  # environments write the largest float for no bound, as well as infinity
_MIN_IMAGE_SIDE = 5  # distinguishes images from small tables of bytes


def describe(observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> State:
    """Both spaces as plain data, so that a model file can carry them."""
    if not isinstance(action_space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise InputError(f"the action space {action_space} is not supported: it has to be discrete, or one Box")
    action = _describe(action_space)
    if isinstance(action_space, spaces.Box):
        action |= {"low": action_space.low.ravel().tolist(), "high": action_space.high.ravel().tolist()}
    elif math.prod(_choices(action)) > _MAX_ACTIONS:
        raise InputError(f"the action space {action_space} has more than {_MAX_ACTIONS} combinations")
    return {"observation": _describe(observation_space), "action": action}


def kind_of(observation: State) -> Literal["image", "vector", "mixed"]:
    images = [is_image(space) for _, space in _leaves(observation)]
    return "vector" if not any(images) else "image" if all(images) else "mixed"


def images_in(space: State, observation: Any) -> list[Array]:
    """The images in an observation, each as [height, width, channels]."""
    images = [np.asarray(_part(observation, path)) for path, leaf in _leaves(space) if is_image(leaf)]
    return [each.transpose(1, 2, 0) if _has_channels_first(each.shape) else np.atleast_3d(each) for each in images]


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


def is_image(space: State) -> bool:
    """Whether a space is a 2-D or 3-D uint8 Box. In 3-D, the shorter of the first and last axes holds the channels."""
    if space["type"] != "box" or space["dtype"] != "uint8" or len(space["shape"]) not in (2, 3):
        return False
    shape = space["shape"]
    return bool(min(shape[1:] if _has_channels_first(shape) else shape[:2]) >= _MIN_IMAGE_SIDE)


def _has_channels_first(shape: Sequence[int]) -> bool:
    return len(shape) == 3 and shape[0] < shape[2]


def _choices(space: State) -> list[int]:
    counts: list[int] = space["counts"] if space["type"] == "choice" else [2] * math.prod(space["shape"])
    return counts


def _leaves(space: State, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], State]]:
    """The spaces inside any Dicts and Tuples, each with the keys that lead to it."""
    if space["type"] != "parts":
        yield path, space
        return
    for key, part in space["parts"]:
        yield from _leaves(part, (*path, key))


def _part(observation: Any, path: tuple[Any, ...]) -> Any:
    return functools.reduce(operator.getitem, path, observation)


def _vector_size(space: State) -> int:
    return int(sum(space["counts"]) if space["type"] == "choice" else math.prod(space["shape"]))


def _checked(space: State, observation: Any) -> Array:
    array = np.asarray(observation)
    if list(array.shape) != space["shape"]:
        raise ValueError(f"an observation has shape {array.shape}, but its space says {tuple(space['shape'])}")
    if not np.isfinite(array).all():
        raise ValueError("an observation holds NaN or infinity")
    return array


def _vector(space: State, observation: Any) -> Array:
    """An observation as a flat float vector, with discrete values one-hot."""
    array = _checked(space, observation).ravel()
    if space["type"] != "choice":
        return array.astype(np.float32)
    indices = array - space["starts"]
    if np.any((indices < 0) | (indices >= space["counts"])):
        raise ValueError(f"the observation {observation} lies outside its space")
    return np.concatenate([np.arange(n) == i for n, i in zip(space["counts"], indices, strict=True)], dtype=np.float32)


class Adapter:
    """Converts observations to frames, and the agent's actions to the environment's.

    Images are resized and concatenated along their channels. Everything else is flattened into one vector.
    """

    def __init__(self, config: EnvConfig, raw_spaces: State) -> None:
        self.raw_spaces = raw_spaces
        self._config = config
        self._action = raw_spaces["action"]
        leaves = list(_leaves(raw_spaces["observation"]))
        self._images = [leaf for leaf in leaves if config.kind != "vector" and is_image(leaf[1])]
        self._vectors = [leaf for leaf in leaves if leaf not in self._images]
        channels = sum(len(self._planes(space, np.zeros(space["shape"], np.uint8))) for _, space in self._images)
        image = np.zeros((channels, *config.size), np.uint8)
        vector = np.zeros(sum(_vector_size(space) for _, space in self._vectors), np.float32)
        continuous = self._action["type"] == "box"
        if continuous:
            self.bounds = ActionBounds(self._action)
        self.spaces = Spaces(
            frame_shape=self._joined(image, vector).shape,
            stack=config.stack,
            action_count=math.prod(self._action["shape"] if continuous else _choices(self._action)),
            continuous=continuous,
            packed_image=image.shape if config.kind == "mixed" else (),
        )

    def frame(self, observation: Any) -> Array:
        planes = [plane for path, space in self._images for plane in self._planes(space, _part(observation, path))]
        vectors = [_vector(space, _part(observation, path)) for path, space in self._vectors]
        return self._joined(np.array(planes), np.concatenate(vectors) if vectors else np.empty(0))

    def action(self, chosen: Any) -> Any:
        """The environment's action for `chosen`: an index, or a vector in which -1 and 1 stand for the bounds."""
        space = self._action
        if self.spaces.continuous:
            return self.bounds.fitted(np.asarray(chosen))
        if not space["shape"]:
            return int(chosen) + space["starts"][0]
        parts = np.array(np.unravel_index(chosen, _choices(space))) + space.get("starts", 0)
        return parts.reshape(space["shape"]).astype(np.int8 if space["type"] == "bits" else np.int64)

    def _joined(self, image: Array, vector: Array) -> Array:
        if self._config.kind == "mixed":
            return packed_frame(image, vector)
        return vector if self._config.kind == "vector" else image

    def _planes(self, space: State, observation: Any) -> list[Array]:
        if self._config.kind == "atari" and np.shape(observation) == tuple(space["shape"][:2]):
            image = np.asarray(observation, np.uint8)
        else:
            image = _checked(space, observation).astype(np.uint8)
        if image.ndim == 3 and self._config.kind == "atari":
            image = np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))
        channels = image if _has_channels_first(image.shape) else np.atleast_3d(image).transpose(2, 0, 1)
        return [resized(plane, self._config) for plane in channels]


class ActionBounds:
    """Maps -1 and 1 to a Box's bounds, and clips. A dimension that lacks a bound is not scaled."""

    def __init__(self, space: State) -> None:
        self.shape, self.dtype = tuple(space["shape"]), np.dtype(space["dtype"])
        self.low, self.high = np.array([space["low"], space["high"]], np.float64)
        is_bounded = np.maximum(-self.low, self.high) < _UNBOUNDED
        low, high = np.where(is_bounded, self.low, -1), np.where(is_bounded, self.high, 1)
        self.centre, self.radius = (high + low) / 2, (high - low) / 2

    def fitted(self, chosen: Array) -> Array:
        action: Array = (self.centre + self.radius * chosen).clip(self.low, self.high)
        return (action if self.dtype.kind == "f" else action.round()).astype(self.dtype).reshape(self.shape)
