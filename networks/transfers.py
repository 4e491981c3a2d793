"""Copies from a GPU that do not hold up the host."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..core.spaces import Array


def download(tensor: Tensor) -> Callable[[], Tensor]:
    """Starts the copy. Only calling the result waits for it."""
    if tensor.is_cpu:
        return lambda: tensor
    copy = tensor.to("cpu", non_blocking=True)
    copied = torch.cuda.Event(blocking=True)  # it would otherwise spin, on a core that actors need
    copied.record(torch.cuda.current_stream(tensor.device))

    def arrived() -> Tensor:
        copied.synchronize()
        return copy

    return arrived


def to_numpy(tensor: Tensor) -> Array:
    return download(tensor)().numpy()
