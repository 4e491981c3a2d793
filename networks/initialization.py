"""Initial weights, as `net.init` names them. A layer whose name ends in `head` is an output layer."""

import math

import torch
from torch import nn

from .torso import modules_outside_custom_encoders


def is_head(name: str) -> bool:
    return name.endswith("head")


def with_gain(head: nn.Linear, gain: float) -> nn.Linear:
    """Scales an output layer's initial weights. The default gain is 1."""
    vars(head)["init_gain"] = gain
    return head


@torch.no_grad()
def initialize(network: nn.Module, scheme: str) -> None:
    if scheme == "torch":
        return
    for name, layer in modules_outside_custom_encoders(network).items():
        if not isinstance(layer, nn.Linear | nn.Conv2d):
            continue
        weight, gain = torch.empty(layer.weight.shape), getattr(layer, "init_gain", 1.0)
        if scheme == "orthogonal":
            nn.init.orthogonal_(weight, gain if is_head(name) else math.sqrt(2))
        elif scheme == "xavier":
            nn.init.xavier_uniform_(weight, gain)
        else:
            nn.init.kaiming_normal_(weight).mul_(gain)
        layer.weight.copy_(weight)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
