"""Moves weights between a network and NumPy arrays, with copies that do not hold up the host."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.utils.dlpack import from_dlpack

from ..core.errors import InputError
from ..core.spaces import Array
from .normalization import RewardScaler
from .torso import modules_outside_custom_encoders

_SCALER_PREFIX = "rewards."
_TORCH_ALIGNMENT = 64  # bytes


class Agent:
    """All that a set of published weights holds: the network, and the reward scaler, which actors need for priorities.

    It is no module, since the network's tensors are stored under their own names, without a prefix.
    """

    def __init__(self, network: nn.Module, reward_scaler: RewardScaler | None = None) -> None:
        if reward_scaler is not None and hasattr(network, "rewards"):
            raise InputError("algo.normalize_rewards needs a network with nothing named 'rewards'; rename that")
        for name, value in network.state_dict().items():
            if not isinstance(value, Tensor):  # as `get_extra_state` may give
                raise InputError(f"{name} is a {type(value).__name__}, but a model holds only tensors; make it one")
        self.network = network
        self.reward_scaler = reward_scaler

    def to(self, device: torch.device | str) -> None:
        self.network.to(device)
        if self.reward_scaler is not None:
            self.reward_scaler.to(device)

    def state_dict(self) -> dict[str, Tensor]:
        state = self.network.state_dict()
        if self.reward_scaler is not None:
            state.update(self.reward_scaler.state_dict(prefix=_SCALER_PREFIX))
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        rest = dict(state)
        if self.reward_scaler is not None:
            names = [name for name in state if name.startswith(_SCALER_PREFIX)]
            self.reward_scaler.load_state_dict({name.removeprefix(_SCALER_PREFIX): rest.pop(name) for name in names})
        self.network.load_state_dict(rest)


def with_prefixes(names: Collection[str], prefixes: Iterable[str], setting: str) -> list[str]:
    """The names that start with one of the prefixes, in whole dotted parts: `encoder.1` leaves out `encoder.10.bias`.

    A prefix that matches none is an error of `setting`.
    """
    chosen: set[str] = set()
    for prefix in prefixes:
        if not (matches := _under(prefix, names)):
            raise InputError(f"{setting}: no weights lie under {prefix!r}. Choose from {_choices(prefix, names)}")
        chosen.update(matches)
    return [name for name in names if name in chosen]


def _under(prefix: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if f"{name}.".startswith(f"{prefix}.")]


def _choices(prefix: str, names: Collection[str]) -> str:
    """The real prefixes, at the depth where this one goes wrong."""
    while prefix and not _under(prefix, names):
        prefix = prefix.rpartition(".")[0]
    depth = prefix.count(".") + 2 if prefix else 1
    near = _under(prefix, names) if prefix else names
    return ", ".join(dict.fromkeys(".".join(name.split(".")[:depth]) for name in near))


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


def export_weights(network: nn.Module | Agent) -> dict[str, Array]:
    """A copy, so that further updates cannot change what was published."""
    state = network.state_dict()
    return dict(zip(state, to_arrays(list(state.values())), strict=True))


def to_arrays(tensors: Sequence[Tensor]) -> list[Array]:
    """Copies on the host. Each copy from a GPU waits for it, so all of a dtype cross together."""
    copies = {i: t.clone(memory_format=torch.contiguous_format) for i, t in enumerate(tensors) if t.is_cpu}
    for dtype in {tensor.dtype for tensor in tensors if not tensor.is_cpu}:
        alike = {i: tensor for i, tensor in enumerate(tensors) if not tensor.is_cpu and tensor.dtype == dtype}
        joined = download(torch.cat([t.flatten() for t in alike.values()]))()
        parts = joined.split([t.numel() for t in alike.values()])
        copies |= {i: part.view(tensor.shape) for (i, tensor), part in zip(alike.items(), parts, strict=True)}
    return [copies[i].numpy() for i in range(len(tensors))]


def load_weights(network: nn.Module | Agent, arrays: Mapping[str, Array]) -> None:
    # torch.from_numpy would warn of the read-only arrays that arrive through Ray, and torch.tensor copy them twice.
    network.load_state_dict({name: from_dlpack(array) for name, array in arrays.items()})


def borrow_weights(agent: Agent, arrays: Mapping[str, Array]) -> None:
    """Lets linear layers read the arrays where they lie. From then on, nothing else may change or load the network."""
    tensors = {name: from_dlpack(array) for name, array in arrays.items()}
    for name, layer in modules_outside_custom_encoders(agent.network).items():
        key = f"{name}.weight"
        if isinstance(layer, nn.Linear) and key in tensors:
            weight = tensors[key]
            # How a matrix is aligned can change the last bit of a product.
            layer.weight.data = weight if weight.data_ptr() % _TORCH_ALIGNMENT == 0 else weight.clone()
            tensors[key] = layer.weight  # which torch does not copy onto itself
    agent.load_state_dict(tensors)
