"""A convolution whose backward pass skips zero gradients on a CPU. Before a ReLU, half or more are zero."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...core.spaces import Array
from .eager import is_eager_cpu
from .openmp import map_on_torch_threads, shares_of

# These two are as in `patch_loops.py`.
_PIECE = 16
_PIECES_IN_A_LINE = 4
_MAX_SPARSE_SHARE = 0.8  # of nonzero gradients; above this, torch is as fast
_MIN_IMAGES_PER_THREAD = 4


class SparseConv2d(nn.Conv2d):
    @staticmethod
    def suits(layer: nn.Conv2d) -> bool:
        is_simple = (layer.groups, layer.dilation, layer.padding) == (1, (1, 1), (0, 0))
        return is_simple and layer.in_channels * layer.kernel_size[1] % _PIECE == 0

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        fits = input.ndim == 4 and input.dtype == torch.float32 and bias is not None and self.suits(self)
        if is_eager_cpu(input) and fits and torch.is_grad_enabled() and weight.requires_grad and len(input):
            return _Convolution.apply(input, weight, bias, self.stride)  # type: ignore[no-any-return, no-untyped-call]
        return super()._conv_forward(input, weight, bias)  # type: ignore[no-any-return]


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor, stride: tuple[int, int]) -> Tensor:
        ctx.save_for_backward(input, weight)
        ctx.stride = stride
        return nn.functional.conv2d(input, weight, bias, stride)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        input, weight = ctx.saved_tensors
        needs_input = ctx.needs_input_grad[0]
        if torch.is_grad_enabled() or np.mean(grad_output[0].numpy() != 0) > _MAX_SPARSE_SHARE:
            options = [len(weight)], ctx.stride, [0, 0], [1, 1], False, [0, 0], 1, [needs_input, True, True]
            return *torch.ops.aten.convolution_backward(grad_output, input, weight, *options), None
        grad_output, input, weight = (each.permute(0, 2, 3, 1).contiguous() for each in (grad_output, input, weight))
        grad_input, grad_weight = _gradients(grad_output, input, weight, ctx.stride, needs_input)
        grad_bias = grad_output.flatten(0, 2).sum(0)
        return grad_input.permute(0, 3, 1, 2) if needs_input else None, grad_weight.permute(0, 3, 1, 2), grad_bias, None


def _gradients(
    grad_output: Tensor, input: Tensor, weight: Tensor, stride: tuple[int, int], needs_input: bool
) -> tuple[Tensor, Tensor]:
    """Of the input and the weight. All are channels-last, and each of torch's threads takes a share of the images."""
    from .patch_loops import add_input_gradient, add_weight_gradient  # numba takes most of a second to import

    channels = len(weight)
    shares = shares_of(len(input), _MIN_IMAGES_PER_THREAD)
    starts, patch_pieces = _patches(input.shape, weight.shape, stride)
    # Piece by piece, since whole rows of the weight lie a power of two apart, and evict each other from the cache.
    by_piece = weight.view(channels, -1, _PIECE).transpose(0, 1).contiguous()
    layout = _PIECE * np.arange(channels), _in_lines(_PIECE * channels * np.arange(len(by_piece)))
    grad_input = input.new_zeros(input.shape if needs_input else 0)
    grad_weights = weight.new_zeros(len(shares), *by_piece.shape)
    inputs, weights, input_sums = (each.numpy().ravel() for each in (input, by_piece, grad_input))
    gradients = grad_output.numpy()
    weight_sums = grad_weights.flatten(1).numpy()

    def compute(number: int) -> None:
        rows = gradients[shares[number]].reshape(-1, channels)
        patches = (starts[shares[number]].ravel(), patch_pieces)
        add_weight_gradient((weight_sums[number], *layout), rows, (inputs, *patches))
        if needs_input:
            add_input_gradient((input_sums, *patches), rows, (weights, *layout))

    map_on_torch_threads(compute, range(len(shares)))
    return grad_input, grad_weights.sum(0).transpose(0, 1).reshape(weight.shape)


@functools.lru_cache(maxsize=32)
def _patches(input: torch.Size, weight: torch.Size, stride: tuple[int, int]) -> tuple[Array, Array]:
    """Where in the input each patch starts, [B, rows, columns], and the offsets of its pieces from there."""
    count, height, width, channels = input
    _, kernel_height, kernel_width, _ = weight
    pixels = channels * np.arange(count * height * width).reshape(count, height, width)
    starts = pixels[:, : height - kernel_height + 1 : stride[0], : width - kernel_width + 1 : stride[1]]
    pieces = pixels[0, :kernel_height, :1] + np.arange(0, kernel_width * channels, _PIECE)
    return starts.copy(), _in_lines(pieces.ravel())


def _in_lines(pieces: Array) -> Array:
    """The last line is filled up with repeats, which are harmless: each computes and stores the same sums."""
    return np.pad(pieces, (0, -len(pieces) % _PIECES_IN_A_LINE), "edge").reshape(-1, _PIECES_IN_A_LINE)
