"""Resizes images to `env.size`."""

import functools

import cv2
import numpy as np

from ..core.errors import InputError
from ..core.spaces import Array
from .config import EnvConfig

_INTERPOLATIONS = {"area": cv2.INTER_AREA, "linear": cv2.INTER_LINEAR}
_PLAIN_SCREENS = 100  # so that a run's first steps do not wait for numba


def resized(plane: Array, config: EnvConfig) -> Array:
    return cv2.resize(plane, config.size[::-1], interpolation=_INTERPOLATIONS[config.resize])


class ScreenResizer:
    """A faster `resized`, with identical output, for consecutive screens that differ little."""

    def __init__(self, config: EnvConfig) -> None:
        self._config = config
        self._screens = 0
        self._shrinker: _Shrinker | None = None

    def __call__(self, screen: Array) -> Array:
        config = self._config
        self._screens += 1
        if self._screens == _PLAIN_SCREENS and config.resize == "area" and _agrees(screen.shape, config.size):
            self._shrinker = _Shrinker(screen.shape, config.size)
        return self._shrinker(screen) if self._shrinker else resized(screen, config)


class _Shrinker:
    """Downscales by area interpolation, recomputing only the rows that changed."""

    def __init__(self, shape: tuple[int, ...], size: tuple[int, int]) -> None:
        from .resizing_kernel import shrink_changes

        self._shrink = shrink_changes
        self._frame = np.zeros(size, np.uint8)
        kept = np.zeros(shape, np.uint8), np.zeros((shape[0], size[1]), np.float32), self._frame
        self._arguments = *kept, *area_taps(shape[0], size[0]), *area_taps(shape[1], size[1])

    def __call__(self, screen: Array) -> Array:
        self._shrink(screen, *self._arguments)
        return self._frame.copy()


@functools.cache
def area_taps(before: int, after: int) -> tuple[Array, Array]:
    """The source pixels of each pixel in a downscaled line, and OpenCV's weights for them."""
    weights = cv2.resize(np.eye(before, dtype=np.float32), (before, after), interpolation=cv2.INTER_AREA)
    sources = np.argsort(weights == 0, axis=1, stable=True)[:, : np.count_nonzero(weights, axis=1).max()]
    return sources.astype(np.uint32), np.take_along_axis(weights, sources, 1)


@functools.cache
def _agrees(shape: tuple[int, ...], size: tuple[int, int]) -> bool:
    """Whether `_Shrinker` matches OpenCV exactly.

    OpenCV rounds differently when it enlarges or shrinks by integer factors, and may do so on other processors.
    """
    if size[0] > shape[0] or size[1] > shape[1] or shape[0] % size[0] == shape[1] % size[1] == 0:
        return False
    try:
        shrinker = _Shrinker(shape, size)
    except InputError:  # numba is switched off
        return False
    noise = np.random.default_rng(0).integers(256, size=(16, *shape), dtype=np.uint8)
    return all((shrinker(each) == cv2.resize(each, size[::-1], interpolation=cv2.INTER_AREA)).all() for each in noise)
