"""The two ways to make a frame of an observation: its parts joined into an image and a vector, or kept by key."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core.experience import State
from ...core.spaces import KEY_PREFIX, Array, FramePart, Spaces, packed_frame
from ..config import EnvConfig
from .parts import AtariScreen, Image, Planes, Vector
from .raw_spaces import Leaf, dtype_of, leaves
from .reading import plane_leaves

_MOST_LISTED = 4  # parts of an observation, in a run's first line


class JoinedFrames:
    """Images, or grids, are joined along their channels. Everything else is flattened into one vector."""

    def __init__(self, config: EnvConfig, space: State) -> None:
        self._config = config
        self._plane_leaves = plane_leaves(space, config.reading) if config.has_images else []
        is_screen = config.kind == "atari" and not space.get("from_wrappers")
        reader = AtariScreen if is_screen else Planes if config.is_grid else Image
        self.planes = [reader(leaf, config) for leaf in self._plane_leaves]
        self._vector_leaves = [leaf for leaf in leaves(space) if leaf not in self._plane_leaves]
        self.vectors = list(map(Vector, self._vector_leaves))

        grids = self.planes if config.is_grid else []
        bounds = tuple(each for grid in grids for each in grid.bounds)
        is_float = not all(grid.fits_bytes for grid in grids)
        sides = np.max([grid.shape[1:] for grid in grids], 0).tolist() if grids else config.size
        shape = (sum(planes.shape[0] for planes in self.planes), *sides)
        self._blank = np.zeros(shape, np.float32 if is_float else np.uint8)
        if grids:  # a grid that is smaller than another is padded with its lowest value
            self._blank[:] = np.array(bounds)[:, :1, None]
        self._is_packed = (
            bool(self.planes and self.vectors) or is_float or (config.kind == "image" and config.action_mask)
        )
        vector = np.zeros(sum(each.size for each in self.vectors), np.float32)
        self.spaces = Spaces(
            frame_shape=self._joined(self._blank, vector).shape,
            stack=config.stack,
            action_count=0,
            packed_image=shape if self._is_packed else (),
            grid_bounds=bounds,
            image_dtype="float32" if is_float else "uint8",
        )

    def __call__(self, observation: Any) -> Array:
        image = self._blank.copy()
        channel = 0
        for planes in (read(observation) for read in self.planes):
            image[channel : channel + len(planes), : planes.shape[1], : planes.shape[2]] = planes
            channel += len(planes)
        vectors = [read(observation) for read in self.vectors]
        return self._joined(image, np.concatenate(vectors) if vectors else np.empty(0, np.float32))

    def __str__(self) -> str:
        parts = []
        if self.planes:
            channels, height, width = self._blank.shape
            bounds = [each for planes in self.planes for each in planes.bounds]
            span = f"{min(low for low, _ in bounds):g} to {max(high for _, high in bounds):g}"
            what = "a grid of" if self._config.is_grid else "an image resized to"
            layout = f"{height}x{width} with {channels} {'channels' if channels > 1 else 'channel'}"
            parts.append(f"{_listed(self._plane_leaves)} from {span} as {what} {layout}")
        if self.vectors:
            parts.append(f"{_listed(self._vector_leaves)} as a vector of {self.spaces.vector_size:,}")
        return " and ".join(parts)

    def _joined(self, image: Array, vector: Array) -> Array:
        if self._is_packed:
            return packed_frame(image, vector)
        return image if self._config.has_images else vector


class KeyedFrames:
    """Each part of a Dict or Tuple keeps its own size."""

    def __init__(self, config: EnvConfig, space: State) -> None:
        self._leaves = list(leaves(space))
        planes = plane_leaves(space, config.reading)
        self.readers = [Planes(leaf, config) if leaf in planes else Vector(leaf) for leaf in self._leaves]
        self.planes = [reader for reader in self.readers if isinstance(reader, Planes)]
        keyed = tuple(map(_keyed_part, self._leaves, self.readers))
        self.spaces = Spaces((1, 1, sum(part.bytes for part in keyed)), config.stack, action_count=0, keyed=keyed)

    def __call__(self, observation: Any) -> Array:
        pairs = zip(self.readers, self.spaces.keyed, strict=True)
        return packed_frame(*(read(observation).astype(part.dtype, copy=False) for read, part in pairs))

    def __str__(self) -> str:
        return f"{_listed(self._leaves)} by key"


def _keyed_part(leaf: Leaf, reader: Planes | Vector) -> FramePart:
    name = KEY_PREFIX + "/".join(map(str, leaf.path))
    if isinstance(reader, Planes):
        return FramePart(name, reader.shape, "uint8" if reader.fits_bytes else "float32", tuple(reader.bounds))
    keeps_shape = leaf.space["type"] != "choice" and leaf.space["shape"]
    return FramePart(name, tuple(leaf.space["shape"]) if keeps_shape else (reader.size,), "float32")


def _listed(parts: Sequence[Leaf]) -> str:
    def text(path: tuple[Any, ...], space: State) -> str:
        what = "discrete" if space["type"] == "choice" else dtype_of(space)
        shape = f"[{','.join(map(str, space['shape']))}]" if space["shape"] else ""
        return f"{'.'.join(map(str, path))} {what}{shape}".strip()

    first = ", ".join(text(*leaf) for leaf in parts[:_MOST_LISTED])
    return f"{first} and {len(parts) - _MOST_LISTED} more" if len(parts) > _MOST_LISTED else first
