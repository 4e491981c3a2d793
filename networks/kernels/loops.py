"""Compiled loops that skip zeros, most of them over the tables that `differences.py` explains. They check no bounds."""

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_features

from ...core.compiling import compiled
from ...core.spaces import Array
from .simd import add_scaled, load, store

_ZERO = np.float32(0)
# Four sums of 32 floats would take all of AVX2's registers, and spill. The width changes no bit of a product.
_HAS_WIDE_REGISTERS = bool(get_host_cpu_features().get("avx512f"))


@compiled("u1[:, :, ::1], u1[:, ::1]")
def moving_places(images: Array, background: Array) -> Array:
    """The background's places, and then those where an image differs from it in any channel."""
    count, channels, size = images.shape
    places, rows = np.empty(((count + 1) * size, 2), np.int32), size
    moves = np.empty((size + 7) // 8 * 8, np.uint8)
    eights = moves.view(np.uint64)  # most are all zero, and are passed over at once
    for position in range(size):
        places[position, 0], places[position, 1] = 0, position
    for image in range(count):
        moves[:] = 0
        for channel in range(channels):
            for position in range(size):
                moves[position] |= images[image, channel, position] ^ background[channel, position]
        for eight in range(len(eights)):
            if eights[eight]:
                for position in range(8 * eight, min(8 * eight + 8, size)):
                    places[rows, 0], places[rows, 1] = image + 1, position
                    rows += moves[position] != 0
    return places[:rows]


@compiled("u1[:, :, ::1], u1[:, ::1], i4[:, ::1], f4[:, :], f4[:, :], f4")
def scaled_pixels(images: Array, background: Array, places: Array, offset: Array, gain: Array, limit: float) -> Array:
    """The input table: the scaled background, and then each image's scaled differences from it."""
    rows = np.empty((len(places), len(background)), np.float32)
    for row in range(len(rows)):
        image, position = places[row, 0], np.uint32(places[row, 1])
        for c in range(len(background)):
            pixel = images[image - 1, c, position] if image else background[c, position]
            scaled = min(max((np.float32(pixel) - offset[c, position]) * gain[c, position], -limit), limit)
            rows[row, c] = scaled - rows[position, c] if image else scaled
    return rows


@compiled("i4[:, ::1], i4[:, :, ::1], i8")
def connect(places: Array, reach: Array, size: int) -> tuple[Array, Array]:
    """The places of a convolution's output, and a link (input row, output row, tap) for each of its products."""
    links, link = np.empty((len(places) * reach.shape[1], 3), np.int32), 0
    reached, rows = np.empty((size * (places[-1, 0] + 1), 2), np.int32), size
    newest = np.empty(size, np.uint32)  # each position's last row
    for output in range(size):
        reached[output, 0], reached[output, 1], newest[output] = 0, output, output
    for row in range(len(places)):
        image, position = places[row, 0], np.uint32(places[row, 1])
        for k in range(reach.shape[1]):
            output, tap = reach[position, k, 0], reach[position, k, 1]
            if output < 0:
                break
            if reached[newest[output], 0] != image:
                reached[rows, 0], reached[rows, 1], newest[output] = image, output, rows
                rows += 1
            links[link, 0], links[link, 1], links[link, 2] = row, newest[output], tap
            link += 1
    return reached[:rows], links[:link]


@compiled("f4[:, ::1]")
def _nonzero(rows: Array) -> tuple[Array, Array]:
    """Each row's nonzero columns, and their count. Listed without a branch, which would often be mispredicted."""
    columns, counts = np.empty(rows.shape, np.uint32), np.empty(len(rows), np.uint32)
    for row in range(len(rows)):
        count = np.uint64(0)
        for column in range(rows.shape[1]):
            columns[row, count] = column
            count += np.uint64(rows[row, column] != 0)
        counts[row] = count
    return columns, counts


@numba.njit
def _add_products(sums: Array, rows: Array, matrices: Array, links: Array, source: int, width: int) -> None:
    (columns, counts), (_, height, stride) = _nonzero(rows), matrices.shape
    for link in range(len(links)):
        i, j, tap = np.uint32(links[link, source]), links[link, 1 - source], links[link, 2]
        for start in range(0, stride, width):
            total = load(sums, j * stride + start, width)
            for k in range(counts[i]):
                at = (tap * height + columns[i, k]) * stride + start
                total = add_scaled(total, rows[i, columns[i, k]], load(matrices, at, width))
            store(sums, j * stride + start, total)


@compiled("f4[:, ::1], f4[:, ::1], f4[:, :, ::1], i4[:, ::1], i8")
def add_products(sums: Array, rows: Array, matrices: Array, links: Array, source: int) -> None:
    """sums[j] += rows[i] @ matrices[tap] for each link, whose column `source` is i, and whose other is j."""
    if sums.shape[1] % 64 == 0:
        _add_products(sums, rows, matrices, links, source, 64)
    elif sums.shape[1] % 32 == 0:
        _add_products(sums, rows, matrices, links, source, 32)
    else:
        _add_products(sums, rows, matrices, links, source, 16)


@numba.njit
def _add_outer_products(sums: Array, left: Array, right: Array, links: Array, width: int) -> None:
    (columns, counts), (_, height, stride) = _nonzero(left), sums.shape
    for link in range(len(links)):
        i, j, tap = np.uint32(links[link, 0]), links[link, 1], links[link, 2]
        for start in range(0, stride, width):
            row = load(right, j * stride + start, width)
            for k in range(counts[i]):
                at = (tap * height + columns[i, k]) * stride + start
                store(sums, at, add_scaled(load(sums, at, width), left[i, columns[i, k]], row))


@compiled("f4[:, :, ::1], f4[:, ::1], f4[:, ::1], i4[:, ::1]")
def add_outer_products(sums: Array, left: Array, right: Array, links: Array) -> None:
    """sums[tap] += outer(left[i], right[j]) for each link (i, j, tap)."""
    if sums.shape[2] % 64 == 0:
        _add_outer_products(sums, left, right, links, 64)
    elif sums.shape[2] % 32 == 0:
        _add_outer_products(sums, left, right, links, 32)
    else:
        _add_outer_products(sums, left, right, links, 16)


@compiled("f4[:, ::1], i4[:, ::1]")
def rectify(rows: Array, places: Array) -> Array:
    """The table after a ReLU."""
    result = np.empty(rows.shape, np.float32)
    for row in range(len(rows)):
        is_difference, position = places[row, 0] > 0, places[row, 1]
        for c in range(rows.shape[1]):
            background = rows[position, c] if is_difference else _ZERO
            result[row, c] = np.maximum(background + rows[row, c], _ZERO) - np.maximum(background, _ZERO)
    return result


@compiled("f4[:, ::1], f4[:, ::1], i4[:, ::1]")
def rectify_backward(grad_output: Array, rows: Array, places: Array) -> None:
    """The ReLU's gradient, in place. A difference also depends on the background where just one of them is positive."""
    for row in range(len(rows)):
        position = places[row, 1]
        if places[row, 0] == 0:
            for c in range(rows.shape[1]):
                grad_output[row, c] *= np.float32(rows[row, c] > 0)
            continue
        for c in range(rows.shape[1]):
            passes = np.float32(rows[position, c] + rows[row, c] > 0)
            grad_output[position, c] += grad_output[row, c] * (passes - np.float32(rows[position, c] > 0))
            grad_output[row, c] *= passes


@compiled("f4[:, :, ::1], f4[:, ::1], i4[:, ::1]")
def add_differences(features: Array, rows: Array, places: Array) -> None:
    """Adds the table's differences to `features`, which holds copies of the background [B, positions, C]."""
    for row in range(features.shape[1], len(rows)):
        image, position = places[row, 0] - 1, places[row, 1]
        for c in range(rows.shape[1]):
            features[image, position, c] += rows[row, c]


@numba.njit
def _times_transposed(inputs: Array, weight: Array, product: Array, first: int, last: int, width: int) -> None:
    size, sums = inputs.shape[1], np.empty((4, width), np.float32)
    columns, used = np.empty((size, width), np.float32), np.empty(size, np.uint32)
    for start in range(0, len(inputs), width):
        rows, count = inputs[start : start + width], 0
        columns[:] = 0
        zero = load(columns, 0, width)
        for i in range(size):
            used[count], nonzero = i, False
            for row in range(len(rows)):
                columns[count, row] = rows[row, i]
                nonzero |= rows[row, i] != 0
            count += nonzero
        for unit in range(first, last, 4):  # four sums at once, since each addition waits for the one before
            a = b = c = d = zero
            for k in range(count):
                i, column = used[k], load(columns, k * width, width)
                a, b = add_scaled(a, weight[unit, i], column), add_scaled(b, weight[unit + 1, i], column)
                c, d = add_scaled(c, weight[unit + 2, i], column), add_scaled(d, weight[unit + 3, i], column)
            for k, total in enumerate((a, b, c, d)):
                store(sums, k * width, total)
            for row in range(len(rows)):
                for k in range(4):
                    product[start + row, unit + k] = sums[k, row]


@compiled("f4[:, ::1], f4[:, ::1], f4[:, ::1], i8, i8")
def times_transposed(inputs: Array, weight: Array, product: Array, first: int, last: int) -> None:
    """Columns `first` to `last`, in fours, of inputs @ weight.T. Skips inputs that are zero in a block of rows."""
    if len(inputs) <= 8:
        _times_transposed(inputs, weight, product, first, last, 8)
    elif len(inputs) % 32 or not _HAS_WIDE_REGISTERS:
        _times_transposed(inputs, weight, product, first, last, 16)
    else:
        _times_transposed(inputs, weight, product, first, last, 32)


@compiled("f4[:, ::1], f4[:, ::1], f4[:, ::1], i8, i8")
def sparse_times(left: Array, right: Array, product: Array, first: int, last: int) -> None:
    """Columns `first` to `last`, at least 64, of left @ right. Skips each zero of `left`."""
    (columns, counts), stride = _nonzero(left), right.shape[1]
    zero = load(np.zeros(64, np.float32), 0, 64)
    for band in range(first, last, 64):  # a band of `right` stays in the core's cache
        start = min(band, last - 64)
        for i in range(len(left)):
            total = zero
            for k in range(counts[i]):
                total = add_scaled(total, left[i, columns[i, k]], load(right, columns[i, k] * stride + start, 64))
            store(product, i * stride + start, total)
