"""The compiled loop of `ChunkReader`, which copies large frames without the interpreter lock."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ...core.compiling import compiled
from ...core.spaces import Array

ROWS = 32  # in a call: numba takes many arrays quickly only as a tuple, whose length is part of its type


@intrinsic
def _copy(_: Any, source: Any, target: Any) -> Any:
    """Fills `target` with memcpy, which is faster than a loop where the target is not in the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        read, written = (
            context.make_array(kind)(context, builder, array)
            for kind, array in zip(signature.args, arguments, strict=True)
        )
        cgutils.raw_memcpy(builder, written.data, read.data, written.nitems, 1)

    return types.void(source, target), generate


@compiled(f"UniTuple(Array(u1, 1, 'C', readonly=True), {ROWS}), i8[::1], i8, u1[:, ::1], u1[:, ::1], u1[:, ::1]")
def copy_transitions(
    chunks: tuple[Array, ...], offsets: Array, frame_bytes: int, records: Array, before: Array, after: Array
) -> bool:
    """Fills a row of the last three for each offset. Returns False if a chunk is too short for what it claims."""

    def uint32(data: Array, at: int) -> int:
        return int(data[at : at + 4].view(np.uint32)[0])

    record_bytes, width = records.shape[1], before.shape[1]
    for row, offset in enumerate(offsets):
        chunk = chunks[row]
        record_end = 4 + (offset + 1) * record_bytes
        if offset < 0 or record_end > len(chunk):
            return False
        start = 4 + uint32(chunk, 0) * record_bytes + offset * frame_bytes
        next_start = start + uint32(chunk, record_end - 12) * frame_bytes
        if next_start + width > len(chunk):
            return False
        _copy(chunk[record_end - record_bytes :], records[row])
        _copy(chunk[start:], before[row])
        _copy(chunk[next_start:], after[row])
    return True
