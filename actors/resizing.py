"""Bringing pictures to `env.size`."""

import math

import cv2
import numpy as np

from joyride.core.config import EnvConfig
from joyride.core.spaces import Array

_INTERPOLATIONS = {"area": cv2.INTER_AREA, "linear": cv2.INTER_LINEAR}


def resized(plane: Array, config: EnvConfig) -> Array:
    return cv2.resize(plane, config.size[::-1], interpolation=_INTERPOLATIONS[config.resize])


class ScreenResizer:
    """`resized`, bit for bit, for screens of which little changes from one to the next.

    Shrinking 210 rows to 84 by area turns each band of 5 rows into 2, so only bands that changed are done again.
    """

    def __init__(self, shape: tuple[int, int], config: EnvConfig) -> None:
        self._config, (rows, columns) = config, config.size
        bands = math.gcd(shape[0], rows)
        self._rows_per_band = rows // bands
        shrinks = rows < shape[0] and columns < shape[1]
        # With more rows to a band, their weights are rounded in a way that depends on where the band lies.
        self._has_bands = config.resize == "area" and shrinks and self._rows_per_band <= 2
        self._screen = np.zeros(shape, np.uint8).reshape(bands, -1)
        self._frame = np.zeros(config.size, np.uint8).reshape(bands, -1)

    def __call__(self, screen: Array) -> Array:
        if not self._has_bands:
            return resized(screen, self._config)
        bands = screen.reshape(self._screen.shape)
        (changed,) = (bands != self._screen).any(1).nonzero()
        if count := len(changed):
            rows = bands.take(changed, 0).reshape(-1, screen.shape[1])
            size = self._config.size[1], count * self._rows_per_band
            self._frame[changed] = cv2.resize(rows, size, interpolation=cv2.INTER_AREA).reshape(count, -1)
            self._screen[:] = bands
        return self._frame.reshape(self._config.size).copy()
