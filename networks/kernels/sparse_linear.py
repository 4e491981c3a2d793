"""A linear layer that skips zero activations and gradients on a CPU, as most are after a ReLU, or else uses oneDNN."""

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from . import dense
from .eager import is_eager_cpu
from .openmp import map_on_torch_threads

_MIN_LARGE_WEIGHTS = 2**18  # fewer stay in a core's own cache
_MAX_NARROW_BATCH = 128
_MAX_SPARSE_SHARE = 0.5  # of nonzero values; above this, a dense product is faster
_MAX_SPARSE_GRADIENT_SHARE = 0.3 if dense.HAS_FAST_PRODUCTS else _MAX_SPARSE_SHARE
_BAND = 64  # the fewest columns that a kernel takes


class SparseLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return fast_linear(self, input, self.weight, self.bias)


def fast_linear(layer: nn.Module, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`nn.functional.linear`, with two of the layer's parameters."""
    if is_eager_cpu(input) and bias is not None and "parametrizations" not in layer._modules:
        width, size = weight.shape
        if input.shape[1:] == (size,) and input.dtype == weight.dtype == torch.float32:
            is_large = weight.numel() >= _MIN_LARGE_WEIGHTS and min(width, size) >= _BAND
            if is_large and len(input) > 1 and width % 4 == 0:
                return _Product.apply(input, weight) + bias  # type: ignore[no-any-return, no-untyped-call]
            if dense.is_fast(len(input), size, width):
                return dense.Linear.apply(input, weight, bias)  # type: ignore[no-any-return, no-untyped-call]
    return nn.functional.linear(input, weight, bias)


class _Product(torch.autograd.Function):
    """input @ weight.T, except that a NaN does not spread through a zero that is skipped."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor) -> Tensor:
        from .loops import times_transposed

        ctx.save_for_backward(input, weight)
        is_narrow = len(input) <= _MAX_NARROW_BATCH
        if len(input) <= 16 or (is_narrow and _share(input[:16].abs().amax(0)) <= _MAX_SPARSE_SHARE):
            return _in_bands(times_transposed, input, weight, len(weight))
        if is_narrow:  # a product first repacks its second matrix, so that should be the small one
            return dense.linear(weight, input).T.contiguous()
        return dense.linear(input, weight)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        from .loops import sparse_times

        input, weight = ctx.saved_tensors
        skips = not torch.is_grad_enabled() and _share(grad_output) <= _MAX_SPARSE_GRADIENT_SHARE

        def product(left: Tensor, right: Tensor) -> Tensor:
            return _in_bands(sparse_times, left, right, right.shape[1]) if skips else dense.linear(left, right.T)

        grad_input = product(grad_output, weight) if ctx.needs_input_grad[0] else None
        grad_weight = product(grad_output.T, input) if ctx.needs_input_grad[1] else None
        return grad_input, grad_weight


def _share(numbers: Tensor) -> float:
    """Of those that are not zero."""
    return int(numbers.count_nonzero()) / numbers.numel()


def _in_bands(kernel: Callable[..., None], left: Tensor, right: Tensor, width: int) -> Tensor:
    """Runs a product kernel in parallel: each of torch's threads fills a share of the columns."""
    product = left.new_empty(len(left), width)
    arrays = left.contiguous().numpy(), right.contiguous().numpy(), product.numpy()
    bands = width // _BAND
    threads = min(torch.get_num_threads(), bands)
    edges = [_BAND * (bands * i // threads) for i in range(threads)] + [width]
    map_on_torch_threads(lambda share: kernel(*arrays, *share), list(itertools.pairwise(edges)))
    return product
