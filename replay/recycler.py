"""Reuses the memory of decoded batches, because faulting in fresh pages costs more than filling them."""

import math
import weakref
from collections import deque

import numpy as np

from ..core.spaces import Array

_SPARE_BLOCKS = 16


class Recycler:
    """Safe to use from many threads."""

    def __init__(self) -> None:
        self._spare: deque[Array] = deque(maxlen=_SPARE_BLOCKS)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array:
        """Like np.empty. The memory comes back only when nothing refers to the array, or to any view of it."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        try:
            block = self._spare.pop()
        except IndexError:
            block = None
        if block is None or len(block) != size:
            block = np.empty(size, np.uint8)
        # Made from a memoryview, so that views take `lease` as their base instead of `block`, and keep it alive.
        lease = np.frombuffer(block.data, dtype)
        weakref.finalize(lease, self._spare.append, block)
        return lease.reshape(shape)
