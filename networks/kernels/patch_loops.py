"""Compiled loops for a convolution's gradients, which skip each zero of its output's gradient. They check no bounds.

Arrays are flat and channels-last. A matrix in one is given by the offsets of its rows, and by those of the pieces of 16
numbers that make up a row, four pieces to a line. So the patches of an image are a matrix, without a copy.
"""

import numba
import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from ...core.compiling import compiled
from ...core.spaces import Array
from .simd import add_scaled, load, store

_BLOCK = 64  # the bits of a mask
_ONE = np.uint64(1)
_MATRIX = "Tuple((f4[::1], i8[::1], i8[:, ::1]))"
Matrix = tuple[Array, Array, Array]  # the numbers, the rows' offsets and the pieces' offsets


@numba.njit
def _add_product(result: Matrix, left: Array, masks: Array, right: Matrix) -> None:
    """result += left @ right. Each row of `left` has a mask, with a bit for each of its numbers that is not zero."""
    (sums, sum_rows, sum_pieces), (numbers, rows, pieces) = result, right
    for line in range(len(pieces)):
        p, q = numbers[pieces[line, 0] :], numbers[pieces[line, 1] :]
        r, s = numbers[pieces[line, 2] :], numbers[pieces[line, 3] :]
        t, u, v, w = sum_pieces[line]
        for i in range(len(left)):
            at = sum_rows[i]
            a, b, c, d = load(sums, at + t, 16), load(sums, at + u, 16), load(sums, at + v, 16), load(sums, at + w, 16)
            mask = masks[i]
            while mask:
                k, mask = trailing_zeros(mask), mask & (mask - _ONE)
                value, row = left[i, k], rows[k]
                a, b = add_scaled(a, value, load(p, row, 16)), add_scaled(b, value, load(q, row, 16))
                c, d = add_scaled(c, value, load(r, row, 16)), add_scaled(d, value, load(s, row, 16))
            store(sums, at + t, a)
            store(sums, at + u, b)
            store(sums, at + v, c)
            store(sums, at + w, d)


@compiled(f"{_MATRIX}, f4[:, ::1], {_MATRIX}")
def add_weight_gradient(grad_weight: Matrix, grad_output: Array, patches: Matrix) -> None:
    """grad_weight += grad_output.T @ patches"""
    for start in range(0, len(grad_output), _BLOCK):
        block, masks = grad_output[start : start + _BLOCK], np.zeros(grad_output.shape[1], np.uint64)
        for k in range(len(block)):
            for i in range(len(masks)):
                masks[i] |= np.uint64(block[k, i] != 0) << np.uint64(k)
        _add_product(grad_weight, block.T, masks, (patches[0], patches[1][start:], patches[2]))


@compiled(f"{_MATRIX}, f4[:, ::1], {_MATRIX}")
def add_input_gradient(grad_patches: Matrix, grad_output: Array, weight: Matrix) -> None:
    """grad_patches += grad_output @ weight"""
    masks = np.empty(_BLOCK, np.uint64)
    for start in range(0, len(grad_output), _BLOCK):
        block, result = grad_output[start : start + _BLOCK], (grad_patches[0], grad_patches[1][start:], grad_patches[2])
        for first in range(0, block.shape[1], _BLOCK):
            for i in range(len(block)):
                row, mask = block[i, first : first + _BLOCK], np.uint64(0)
                for k in range(len(row)):
                    mask |= np.uint64(row[k] != 0) << np.uint64(k)
                masks[i] = mask
            _add_product(result, block[:, first:], masks, (weight[0], weight[1][first:], weight[2]))
