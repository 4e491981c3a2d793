"""Moves weights between a network and NumPy arrays, with copies that do not hold up the host."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.utils.dlpack import from_dlpack

from ..core.spaces import Array
from .torso import modules_outside_custom_encoders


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


_TORCH_ALIGNMENT = 64  # bytes


def export_weights(network: nn.Module) -> dict[str, Array]:
    """A copy, so that further updates cannot change what was published."""
    return dict(zip(state := network.state_dict(), to_arrays(list(state.values())), strict=True))


def to_arrays(tensors: Sequence[Tensor]) -> list[Array]:
    """Copies on the host. Each copy from a GPU waits for it, so all of a dtype cross together."""
    copies = {i: t.clone(memory_format=torch.contiguous_format) for i, t in enumerate(tensors) if t.is_cpu}
    for dtype in {tensor.dtype for tensor in tensors if not tensor.is_cpu}:
        alike = {i: tensor for i, tensor in enumerate(tensors) if not tensor.is_cpu and tensor.dtype == dtype}
        joined = download(torch.cat([t.flatten() for t in alike.values()]))()
        parts = joined.split([t.numel() for t in alike.values()])
        copies |= {i: part.view(tensor.shape) for (i, tensor), part in zip(alike.items(), parts, strict=True)}
    return [copies[i].numpy() for i in range(len(tensors))]


def load_weights(network: nn.Module, arrays: Mapping[str, Array]) -> None:
    # torch.from_numpy would warn of the read-only arrays that arrive through Ray, and torch.tensor copy them twice.
    network.load_state_dict({name: from_dlpack(array) for name, array in arrays.items()})


def borrow_weights(network: nn.Module, arrays: Mapping[str, Array]) -> None:
    """Lets linear layers read the arrays where they lie. From then on, nothing else may change or load the network."""
    tensors = {name: from_dlpack(array) for name, array in arrays.items()}
    for name, layer in modules_outside_custom_encoders(network).items():
        if isinstance(layer, nn.Linear) and (weight := tensors.get(key := f"{name}.weight")) is not None:
            # How a matrix is aligned can change the last bit of a product.
            layer.weight.data = weight if weight.data_ptr() % _TORCH_ALIGNMENT == 0 else weight.clone()
            tensors[key] = layer.weight  # which torch does not copy onto itself
    network.load_state_dict(tensors)
