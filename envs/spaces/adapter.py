"""Translates between an environment's own spaces and the frames and actions of an agent."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...core.experience import State
from ...core.spaces import Array
from ..config import EnvConfig
from .actions import DiscreteActions, actions_for
from .frames import JoinedFrames, KeyedFrames
from .masks import MaskReader, MaskSource
from .parts import Vector
from .raw_spaces import leaves


class Adapter:
    """Converts observations to frames, and with `action` the agent's actions to the environment's."""

    def __init__(self, config: EnvConfig, raw_spaces: State) -> None:
        self.raw_spaces = raw_spaces
        self._config = config
        action = actions_for(raw_spaces["action"], config.action_heads == "separate", config.action_range)
        self.action = action
        kind = KeyedFrames if config.observation == "dict" else JoinedFrames
        self.framing = kind(config, raw_spaces["observation"])
        self._mask: MaskReader | None = None
        if config.action_mask and isinstance(action, DiscreteActions):
            self._mask = MaskReader(config.id, action)
        *shape, length = self.framing.spaces.frame_shape
        self.spaces = replace(
            self.framing.spaces,
            frame_shape=(*shape, length + (action.count if self._mask else 0)),
            action_count=action.count,
            continuous=not isinstance(action, DiscreteActions),
            action_parts=action.parts,
            masked=self._mask is not None,
        )
        leaf = next(iter(leaves(raw_spaces["observation"])))
        # An observation that is one plain vector is read together with those of the other environments.
        self.reads_rows = not (leaf.path or self.spaces.is_image or self.spaces.masked)
        self._vector = Vector(leaf) if self.reads_rows else None

    def frame(
        self, observation: Any, mask: MaskSource | None = None, terminated: bool = False, truncated: bool = False
    ) -> Array:
        frame = self.framing(observation)
        if self._mask is None:
            return frame
        return np.append(frame, self._mask(mask, terminated, truncated)).reshape(self.spaces.frame_shape)

    def frames(self, kept: Sequence[Array] | Array) -> Array:
        """A batch of frames: from observations if `reads_rows`, and otherwise from frames."""
        return self._vector.rows(kept) if self._vector else np.array(kept)

    def batched_frames(self, observations: Any) -> Array | None:
        """Reads an array of many observations at once. None where each has to be read by `frame`."""
        if self._vector:
            return self._vector.rows(observations)
        space = self.raw_spaces["observation"]
        is_bytes = isinstance(observations, np.ndarray) and observations.dtype == np.uint8
        if self._config.reading != "uint8_image" or not is_bytes or list(observations.shape[1:]) != space.get("shape"):
            return None
        planes = observations if self.framing.planes[0].channels_first else _channels_first(observations)
        return planes.copy() if planes.shape[1:] == self.spaces.frame_shape else None

    def images(self, observation: Any) -> list[Array]:
        """The images or grids in an observation, to look at: bytes [height, width, channels], not resized."""
        return [planes.pixels(observation).transpose(1, 2, 0) for planes in self.framing.planes]

    def summary(self) -> str:
        """How observations and actions are read, in words."""
        actions = [str(self.action)]
        if self.spaces.masked:
            actions.append("masked")
        if self._config.applies("sticky"):
            actions.append(f"sticky {self._config.sticky:g}" if self._config.sticky else "not sticky")
        return f"observations: {self.framing}, stack of {self.spaces.stack}; actions: {', '.join(actions)}"


def _channels_first(images: Array) -> Array:
    return images.reshape(*images.shape[:3], -1).transpose(0, 3, 1, 2)
