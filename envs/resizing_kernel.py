"""The compiled loop of `ScreenResizer`. It adds in the order that OpenCV does."""

import numpy as np

from ..core.compiling import compiled
from ..core.spaces import Array


@compiled("u1[:, ::1], u1[:, ::1], f4[:, ::1], u1[:, ::1], u4[:, ::1], f4[:, ::1], u4[:, ::1], f4[:, ::1]")
def shrink_changes(
    screen: Array,
    last_screen: Array,
    narrowed: Array,
    frame: Array,
    rows: Array,
    row_weights: Array,
    columns: Array,
    column_weights: Array,
) -> None:
    """Updates `last_screen`, its horizontally downscaled rows (`narrowed`) and the output `frame`, in place."""
    changed = np.empty(len(screen), np.bool_)
    for y in range(len(screen)):
        difference = np.uint8(0)
        for x in range(screen.shape[1]):
            difference = np.uint8(difference | (screen[y, x] ^ last_screen[y, x]))
        changed[y] = difference != 0
        if changed[y]:
            for x in range(screen.shape[1]):
                last_screen[y, x] = screen[y, x]
            for x in range(len(columns)):
                total = np.float32(0)
                for k in range(columns.shape[1]):
                    total += np.float32(screen[y, columns[x, k]]) * column_weights[x, k]
                narrowed[y, x] = total
    totals = np.empty(frame.shape[1], np.float32)
    for y in range(len(frame)):
        is_stale = False
        for k in range(rows.shape[1]):
            is_stale |= changed[rows[y, k]]
        if is_stale:
            totals[:] = 0
            for k in range(rows.shape[1]):
                weight = row_weights[y, k]
                row = narrowed[rows[y, k]]
                for x in range(len(totals)):
                    totals[x] += weight * row[x]
            for x in range(len(totals)):
                frame[y, x] = np.int32(np.rint(totals[x]))
