"""A batch's actions and steps, in memory that an actor shares with its stepping processes."""

import contextlib
import errno
import itertools
import math
import mmap
import os
import tempfile
from collections.abc import Iterator, Mapping

import numpy as np

from ...core.errors import InputError
from ...core.experience import Info
from ...core.machine import SHARED_MEMORY, SHARED_MEMORY_FIX, format_bytes, free_shared_memory
from ...core.spaces import Array, Spaces
from ...envs.batch import Steps

_CACHE_LINE_BYTES = 64


class SharedSteps:
    """Some rows of the arrays in a file of `shared_file`."""

    def __init__(self, file: int, spaces: Spaces, size: int, rows: slice = slice(None)) -> None:
        memory = mmap.mmap(file, 0)
        fields = _fields(spaces, size)
        offsets = itertools.accumulate(map(_padded_bytes, fields.values()), initial=0)
        arrays: dict[str, Array] = {
            name: np.ndarray(shape, dtype, memory, offset)[rows]
            for (name, (shape, dtype)), offset in zip(fields.items(), offsets, strict=False)
        }
        self.actions = arrays.pop("actions")
        self._scores = arrays["scores"]
        self._steps = Steps(**arrays, infos={})

    def write(self, steps: Steps) -> None:
        shared = self._steps
        shared.frames[:] = steps.frames
        shared.rewards[:] = steps.rewards
        shared.terminated[:] = steps.terminated
        shared.truncated[:] = steps.truncated
        shared.episode_over[:] = steps.episode_over
        self._scores[:] = np.nan if steps.scores is None else steps.scores
        if len(steps.first_frames):
            shared.first_frames[steps.episode_over] = steps.first_frames

    def read(self, infos: Mapping[int, Info]) -> Steps:
        return self._steps._replace(first_frames=self._steps.first_frames[self._steps.episode_over], infos=infos)


def shared_bytes(spaces: Spaces, size: int) -> int:
    return sum(map(_padded_bytes, _fields(spaces, size).values()))


def too_little_shared_memory(needed: int) -> InputError:
    return InputError(
        f"stepping processes need {format_bytes(needed)} of {SHARED_MEMORY}, which has "
        f"{format_bytes(free_shared_memory() or 0)} free; use --env-workers 0, or {SHARED_MEMORY_FIX}"
    )


@contextlib.contextmanager
def shared_file(spaces: Spaces, size: int) -> Iterator[int]:
    """The descriptor of a file without a name, so that nothing is left behind however its processes end."""
    needed = shared_bytes(spaces, size)
    with tempfile.TemporaryFile(dir=SHARED_MEMORY if os.access(SHARED_MEMORY, os.W_OK) else None) as file:
        try:
            file.truncate(needed)
            if hasattr(os, "posix_fallocate"):  # or a lack of room would show only as a SIGBUS
                os.posix_fallocate(file.fileno(), 0, needed)
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise too_little_shared_memory(needed) from None
            raise
        yield file.fileno()


def _fields(spaces: Spaces, size: int) -> dict[str, tuple[tuple[int, ...], str]]:
    actions = spaces.zero_actions(size)
    frames = ((size, *spaces.frame_shape), spaces.frame_dtype)
    return {
        "actions": (actions.shape, actions.dtype.name),
        "frames": frames,
        "first_frames": frames,
        "rewards": ((size,), "float64"),
        "scores": ((size,), "float64"),
        "terminated": ((size,), "bool"),
        "truncated": ((size,), "bool"),
        "episode_over": ((size,), "bool"),
    }


def _padded_bytes(field: tuple[tuple[int, ...], str]) -> int:
    shape, dtype = field
    return math.ceil(math.prod(shape) * np.dtype(dtype).itemsize / _CACHE_LINE_BYTES) * _CACHE_LINE_BYTES
