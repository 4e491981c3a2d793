"""Copies from a GPU that do not hold up the host."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..core.spaces import Array


def download(tensor: Tensor) -> Callable[[], Tensor]:
    """Starts the copy. Only calling the result waits for it, and until then the tensor must stay as it is."""
    if tensor.is_cpu:
        return lambda: tensor
    # Freeing pinned memory records an event on the stream that filled it, so that must be one that is never captured.
    stream = torch.cuda.default_stream(tensor.device)
    stream.wait_stream(torch.cuda.current_stream(tensor.device))
    with torch.cuda.stream(stream):
        copy = tensor.to("cpu", non_blocking=True)
    tensor.record_stream(stream)
    copied = torch.cuda.Event(blocking=True)  # it would otherwise spin, on a core that actors need
    copied.record(stream)

    def arrived() -> Tensor:
        copied.synchronize()
        return copy

    return arrived


def to_numpy(tensor: Tensor) -> Array:
    return download(tensor)().numpy()
