"""Initial weights, as `net.init` names them. A layer whose name ends in `head` is an output layer."""

import math
import zlib
from typing import TypeVar

import torch
from torch import nn

Layer = TypeVar("Layer", bound=nn.Module)


def is_head(name: str) -> bool:
    return name.endswith("head")


def with_init(layer: Layer, gain: float = 1.0) -> Layer:
    """Marks a new layer for `initialize`. `gain` scales an output layer's weights."""
    if isinstance(layer, nn.Linear | nn.Conv2d):
        vars(layer)["initialization"] = gain, _checksums(layer)
    return layer


def linear_with_init(in_features: int, out_features: int) -> nn.Linear:
    return with_init(nn.Linear(in_features, out_features))


@torch.no_grad()
def initialize(network: nn.Module, scheme: str) -> None:
    """Sets the weights and biases of the marked layers, but for those that an algorithm has changed since."""
    if scheme == "torch":
        return
    for name, layer in network.named_modules():
        if not (isinstance(layer, nn.Linear | nn.Conv2d) and "initialization" in vars(layer)):
            continue
        if scheme == "chainerrl" and isinstance(layer, nn.Linear):
            continue
        gain, checksums = vars(layer)["initialization"]
        untouched = dict(checksums & _checksums(layer))
        if "weight" in untouched:
            layer.weight.copy_(_drawn(layer.weight.shape, scheme, gain, is_head(name)))
        if "bias" in untouched and layer.bias is not None:
            layer.bias.fill_(0.1 if scheme == "chainerrl" else 0)


def _drawn(shape: torch.Size, scheme: str, gain: float, is_output: bool) -> torch.Tensor:
    weight = torch.empty(shape)
    if scheme == "chainerrl":
        return nn.init.kaiming_normal_(weight, nonlinearity="linear")
    if scheme == "orthogonal":
        return nn.init.orthogonal_(weight, gain if is_output else math.sqrt(2))
    return nn.init.xavier_uniform_(weight, gain) if scheme == "xavier" else nn.init.kaiming_normal_(weight).mul_(gain)


def _checksums(layer: nn.Module) -> set[tuple[str, int]]:
    """By value, since a write through `.data` leaves no other trace."""
    parameters = layer.named_parameters(recurse=False)
    return {(name, zlib.crc32(values.detach().float().contiguous().numpy().data)) for name, values in parameters}
