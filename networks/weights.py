"""Building a run's network, and moving its weights in and out."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.dlpack import from_dlpack

from ..config.schema import Config
from ..core import seeds
from ..core.experience import Weights
from ..core.spaces import Array, Spaces
from .actor_critic import ActorCritic
from .kernels.sparse_linear import Dense
from .q_network import QNetwork

Network: TypeAlias = ActorCritic | QNetwork
_TORCH_ALIGNMENT = 64  # bytes
_HEAD_GAINS = {"policy_head": 0.01, "deviation.head": 0.01, "value_head": 1.0, "action_head": 1.0}


def build_network(config: Config, spaces: Spaces, initialize: bool = False) -> Network:
    """In evaluation mode. Leave `initialize` off where weights are about to be loaded: orthogonal ones draw slowly."""
    with torch_seeded(seeds.generator(config.seed, seeds.Stream.INITIAL_WEIGHTS)):
        network = QNetwork(config, spaces) if config.uses_replay else ActorCritic(config, spaces)
        if initialize and config.net.init != "torch":
            for name, layer in network.named_modules():
                is_users = config.net.has_own_encoder and name.partition(".")[0] == "encoder"
                if isinstance(layer, nn.Linear | nn.Conv2d) and not is_users:
                    _initialize(layer, config.net.init, _HEAD_GAINS.get(name))
    for layer in network.modules():
        if isinstance(layer, Dense):
            layer.may_skip_zeros = not config.algo.custom_loss  # which may use torch.func
    return network.eval()


@torch.no_grad()
def _initialize(layer: nn.Linear | nn.Conv2d, scheme: str, head_gain: float | None) -> None:
    weight = torch.empty(layer.weight.shape)
    if scheme == "orthogonal":
        nn.init.orthogonal_(weight, head_gain or math.sqrt(2))
    elif scheme == "xavier":
        nn.init.xavier_uniform_(weight, head_gain or 1.0)
    else:
        nn.init.kaiming_normal_(weight).mul_(head_gain or 1.0)
    layer.weight.copy_(weight)
    nn.init.zeros_(layer.bias)  # type: ignore[arg-type]


def export_weights(network: nn.Module, version: int) -> Weights:
    """A copy, so that learning on cannot change what was published."""
    return Weights(version, dict(zip(state := network.state_dict(), to_arrays(list(state.values())), strict=True)))


def to_arrays(tensors: Sequence[Tensor]) -> list[Array]:
    """Copies on the host. Each copy from a GPU waits for it, so all of a dtype cross together."""
    copies = {i: t.clone(memory_format=torch.contiguous_format) for i, t in enumerate(tensors) if t.is_cpu}
    for dtype in {tensor.dtype for tensor in tensors if not tensor.is_cpu}:
        alike = {i: tensor for i, tensor in enumerate(tensors) if not tensor.is_cpu and tensor.dtype == dtype}
        parts = torch.cat([t.flatten() for t in alike.values()]).cpu().split([t.numel() for t in alike.values()])
        copies |= {i: part.view(tensor.shape) for (i, tensor), part in zip(alike.items(), parts, strict=True)}
    return [copies[i].numpy() for i in range(len(tensors))]


def load_weights(network: nn.Module, weights: Weights) -> None:
    # torch.from_numpy would warn of the read-only arrays that arrive through Ray, and torch.tensor copy them twice.
    network.load_state_dict({name: from_dlpack(array) for name, array in weights.arrays.items()})


def borrow_weights(network: nn.Module, weights: Weights) -> None:
    """Lets dense layers read the arrays where they lie. From then on, nothing else may change or load the network."""
    tensors = {name: from_dlpack(array) for name, array in weights.arrays.items()}
    for name, layer in network.named_modules():
        if isinstance(layer, Dense):
            weight = tensors[key := f"{name}.weight"]
            # How a matrix is aligned can change the last bit of a product.
            layer.weight.data = weight if weight.data_ptr() % _TORCH_ALIGNMENT == 0 else weight.clone()
            tensors[key] = layer.weight  # which torch does not copy onto itself
    network.load_state_dict(tensors)


@contextlib.contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """The thread count decides the order of sums, and so the last bit of every result."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def torch_seeded(rng: np.random.Generator, device: torch.device | None = None) -> Iterator[None]:
    """Seeds torch's own generators, and puts them back."""
    seed, gpus = seeds.draw_seed(rng), [device] if device and device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield
