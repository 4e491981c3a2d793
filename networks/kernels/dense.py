"""Matrix products through oneDNN, which on an AMD processor with AVX-512 is twice as fast as torch's default."""

from typing import Any

import torch
from torch import Tensor

HAS_FAST_PRODUCTS = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
_FEWEST_MULTIPLICATIONS = 2**22  # a call has 10 µs of overhead
_SHORTEST_SIDE = 32


def is_fast(rows: int, inner: int, columns: int) -> bool:
    """By the shapes and the kind of processor alone, so that runs repeat."""
    is_large = rows * inner * columns >= _FEWEST_MULTIPLICATIONS and min(rows, inner, columns) >= _SHORTEST_SIDE
    return HAS_FAST_PRODUCTS and is_large


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """input @ weight.T + bias, for float32 matrices. oneDNN's has no gradient, so it serves only where that is off."""
    if torch.is_grad_enabled() or not is_fast(len(input), weight.shape[1], len(weight)):
        return torch.nn.functional.linear(input, weight, bias)
    if not weight.T.is_contiguous():  # oneDNN refuses some views, such as windows that overlap
        weight = weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")  # type: ignore[no-any-return]


class Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(input, weight)
        return linear(input, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        input, weight = ctx.saved_tensors
        grad_input = linear(grad_output, weight.T) if ctx.needs_input_grad[0] else None
        grad_weight = linear(grad_output.T, input.T) if ctx.needs_input_grad[1] else None
        grad_bias = grad_output.sum(0) if ctx.needs_input_grad[2] else None
        return grad_input, grad_weight, grad_bias
