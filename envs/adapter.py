"""Translates between an environment's own spaces and the frames and actions of an agent."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.experience import State
from ..core.sections import EnvConfig
from ..core.spaces import Array, Spaces, packed_frame
from .actions import BoxActions, DiscreteActions
from .parts import AtariScreen, Image, Planes, Vector
from .raw_spaces import Leaf, dtype_of, leaves
from .reading import plane_leaves


class Adapter:
    """Converts observations to frames, and with `action` the agent's actions to the environment's.

    Images, or grids, are joined along their channels. Everything else is flattened into one vector.
    """

    def __init__(self, config: EnvConfig, raw_spaces: State) -> None:
        self.raw_spaces, self._config = raw_spaces, config
        observation, action = raw_spaces["observation"], raw_spaces["action"]
        self.action = BoxActions(action) if action["type"] == "box" else DiscreteActions(action)
        self._plane_leaves = plane_leaves(observation, config.observation) if config.has_images else []
        reader = AtariScreen if config.kind == "atari" else Planes if config.is_grid else Image
        self._planes = [reader(leaf, config) for leaf in self._plane_leaves]
        self._vector_leaves = [leaf for leaf in leaves(observation) if leaf not in self._plane_leaves]
        self._vectors = list(map(Vector, self._vector_leaves))

        grids = self._planes if config.is_grid else []
        bounds = tuple(each for grid in grids for each in grid.bounds)
        is_float = not all(grid.fits_bytes for grid in grids)
        sides = np.max([grid.shape[1:] for grid in grids], 0).tolist() if grids else config.size
        shape = (sum(planes.shape[0] for planes in self._planes), *sides)
        self._blank = np.zeros(shape, np.float32 if is_float else np.uint8)
        if grids:  # a grid that is smaller than another is padded with its lowest value
            self._blank[:] = np.array(bounds)[:, :1, None]
        self._is_packed = config.kind == "mixed" or is_float
        vector = np.zeros(sum(each.size for each in self._vectors), np.float32)
        self.spaces = Spaces(
            frame_shape=self._joined(self._blank, vector).shape,
            stack=config.stack,
            action_count=self.action.count,
            continuous=isinstance(self.action, BoxActions),
            packed_image=shape if self._is_packed else (),
            grid_bounds=bounds,
            image_dtype="float32" if is_float else "uint8",
        )

    def frame(self, observation: Any) -> Array:
        image, channel = self._blank.copy(), 0
        for planes in (read(observation) for read in self._planes):
            image[channel : channel + len(planes), : planes.shape[1], : planes.shape[2]] = planes
            channel += len(planes)
        vectors = [read(observation) for read in self._vectors]
        return self._joined(image, np.concatenate(vectors) if vectors else np.empty(0, np.float32))

    def images(self, observation: Any) -> list[Array]:
        """The images or grids in an observation, to look at: bytes [height, width, channels], not resized."""
        return [planes.pixels(observation).transpose(1, 2, 0) for planes in self._planes]

    def summary(self) -> str:
        """How observations and actions are read, in words."""
        parts = []
        if self._planes:
            channels, height, width = self._blank.shape
            bounds = [each for planes in self._planes for each in planes.bounds]
            span = f"{min(low for low, _ in bounds):g} to {max(high for _, high in bounds):g}"
            what = "a grid of" if self._config.is_grid else "an image resized to"
            layout = f"{height}x{width} with {channels} channel{'s' * (channels > 1)}"
            parts.append(f"{_listed(self._plane_leaves)} from {span} as {what} {layout}")
        if self._vectors:
            parts.append(f"{_listed(self._vector_leaves)} as a vector of {self.spaces.vector_size:,}")
        return f"observations: {' and '.join(parts)}, stack of {self._config.stack}; actions: {self.action}"

    def _joined(self, image: Array, vector: Array) -> Array:
        if self._is_packed:
            return packed_frame(image, vector)
        return image if self._config.has_images else vector


def _listed(parts: Sequence[Leaf]) -> str:
    def text(path: tuple[Any, ...], space: State) -> str:
        what = "discrete" if space["type"] == "choice" else dtype_of(space)
        shape = f"[{','.join(map(str, space['shape']))}]" if space["shape"] else ""
        return f"{'.'.join(map(str, path))} {what}{shape}".strip()

    return ", ".join(text(*leaf) for leaf in parts[:4]) + f" and {len(parts) - 4} more" * (len(parts) > 4)
