"""Finds the weights of any algorithm's network that depend on the order of an image's flattened features."""

import contextlib

import torch
from torch import nn

from ..config.schema import Config
from ..core.sections import Convolution
from ..core.spaces import Spaces
from ..networks.flattening import FeatureOrder, FlattenChannelsLast
from ..networks.torch_state import torch_defaults
from .roles import build_network
from .unsaved_constants import Replica

_ONE_FEATURE = {"encoder": "convolutions", "convolutions": (Convolution(channels=1, kernel=1, stride=1024),)}


@torch_defaults()
def feature_order(config: Config, spaces: Spaces) -> FeatureOrder:
    """Empty where there is nothing to reorder, or where a user's network would not act the same afterwards."""
    if not spaces.image_shape or config.net.has_custom_encoder:
        return FeatureOrder()
    if not config.has_custom_algorithm:
        return _found(config, spaces)
    with contextlib.suppress(Exception):  # it need not work with another encoder than its own
        order = _found(config, spaces)
        replica = Replica(config, spaces)
        before = replica.policy_outputs()
        order.convert(replica.network)
        if all(torch.allclose(a, b, atol=1e-4) for a, b in zip(before, replica.policy_outputs(), strict=True)):
            return order
    return FeatureOrder()


def _found(config: Config, spaces: Spaces) -> FeatureOrder:
    """The axes that hold features are those that shrink with the encoder's output."""
    network = build_network(config, spaces, kernels=False)
    small_net = config.net.model_copy(update=_ONE_FEATURE)
    small = build_network(config.model_copy(update={"net": small_net}), spaces, kernels=False)
    channels, positions = _flattened_shape(network)
    if 1 in (channels, positions):
        return FeatureOrder()
    fewer = channels * positions - _flattened_shape(small)[1]
    state = network.state_dict()
    axes = [
        (name, axis)
        for name, tensor in small.state_dict().items()
        if name in state and "encoder" not in name.split(".")
        for axis, length in enumerate(tensor.shape)
        if state[name].shape[axis] - length == fewer
    ]
    return FeatureOrder(channels, positions, tuple(axes))


def _flattened_shape(network: nn.Module) -> tuple[int, int]:
    return next((layer.shape for layer in network.modules() if isinstance(layer, FlattenChannelsLast)), (1, 1))
