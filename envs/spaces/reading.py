"""Decides how observations are read: which parts are planes, and whether those are images or grids.

`uint8_image` takes only `uint8` parts for images, with their values as they are and the shorter end as the channels.
`image` also takes other parts, and stretches each from its bounds.
"""

from collections.abc import Mapping
from typing import Any, Literal

from ...core.errors import InputError
from ...core.experience import State
from .raw_spaces import Leaf, has_channels_first, leaves

_MIN_SIDE = 5  # distinguishes planes from small tables
_MIN_IMAGE_SIDE = 32  # smaller planes of bytes are cells, such as MiniGrid's, and not pixels


def chosen(space: State, given: Mapping[str, Any]) -> dict[str, object]:
    """`env.observation` and `env.kind` for a new run, from its observation space and the user's settings."""
    observation = given.get("env.observation") or "auto"
    if observation == "auto":
        observation = _automatic(space, given)
    return {"env.observation": observation, "env.kind": kind_of(space, observation)}


def kind_of(space: State, observation: str) -> Literal["image", "vector", "mixed"]:
    planes = plane_leaves(space, observation)
    return "vector" if not planes else "image" if len(planes) == len(list(leaves(space))) else "mixed"


def plane_leaves(space: State, observation: str) -> list[Leaf]:
    """The parts that are read as planes. All others are flattened."""
    parts = list(leaves(space))
    if observation == "dict":
        if space["type"] != "parts":
            raise InputError("env.observation = 'dict' needs a Dict or Tuple observation space")
        return [leaf for leaf in parts if _looks_like_planes(leaf.space)]
    if observation == "uint8_image":
        return [leaf for leaf in parts if _is_uint8_image(leaf.space)]
    if observation in ("vector", "ram"):
        return []
    possible = [leaf for leaf in parts if "channel_bounds" in leaf.space]
    if observation == "image":
        possible = [leaf for leaf in possible if _is_bounded(leaf.space)]
    if not possible:
        needs = "two or three dimensions, and bounds" if observation == "image" else "two or three dimensions"
        raise InputError(f"env.observation = {observation!r} needs an observation, or a part of one, with {needs}")
    return [leaf for leaf in possible if _looks_like_planes(leaf.space)] or possible


def channels_first(space: State, observation: str) -> bool:
    shape = space["shape"]
    if observation == "uint8_image":
        return len(shape) == 3 and shape[0] < shape[2]
    return has_channels_first(shape)


def _automatic(space: State, given: Mapping[str, Any]) -> str:
    planes = [leaf.space for leaf in leaves(space) if _looks_like_planes(leaf.space)]
    images = [leaf.space for leaf in plane_leaves(space, "uint8_image")]
    encoder = given.get("net.encoder")
    if not planes:
        return "uint8_image" if images else "vector"
    if not images and (encoder == "mlp" or "net.normalize_vectors" in given):
        return "vector"
    is_resized = "env.size" in given or "env.resize" in given or (bool(images) and encoder in ("nature", "small"))
    has_camera = any(_fills_a_byte(each) and max(_sides(each)) >= _MIN_IMAGE_SIDE for each in planes)
    if not (is_resized or has_camera):
        return "grid"
    return "uint8_image" if images and all(map(_is_plain_image, images)) else "image"


def _is_uint8_image(space: State) -> bool:
    is_bytes = space["type"] == "box" and space["dtype"] == "uint8" and len(space["shape"]) in (2, 3)
    return is_bytes and min(_sides(space, "uint8_image")) >= _MIN_SIDE


def _is_plain_image(space: State) -> bool:
    """Whether it needs no stretching, and its channels are at its shorter end."""
    return _fills_a_byte(space) and channels_first(space, "uint8_image") == channels_first(space, "image")


def _looks_like_planes(space: State) -> bool:
    """A 2-D array of floats is more often a table or a stack of vectors, and a MultiDiscrete holds categories."""
    if "channel_bounds" not in space or space["type"] == "choice" or not _is_bounded(space):
        return False
    return min(_sides(space)) >= _MIN_SIDE and (len(space["shape"]) == 3 or not space["dtype"].startswith("float"))


def _is_bounded(space: State) -> bool:
    return all(space["channel_bounds"])


def _fills_a_byte(space: State) -> bool:
    return space["dtype"] == "uint8" and all(bounds == [0, 255] for bounds in space["channel_bounds"])


def _sides(space: State, observation: str = "grid") -> list[int]:
    shape: list[int] = space["shape"]
    return shape[1:] if channels_first(space, observation) else shape[:2]
