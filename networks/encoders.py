"""Encoders, from scaled inputs to features: the built-in convolutions, or a user's module."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from ..core import user_code
from ..core.errors import InputError
from ..core.fields import with_keywords
from ..core.sections import Convolution, NetConfig
from .flattening import FlattenChannelsLast
from .hadamax import HadamaxBlock, gelu, same_padding
from .resnet import AdaptiveMaxPool, Stage

# (channels, kernel, stride)
_CONVOLUTIONS = {
    "nature": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    "small": [(16, 4, 2), (32, 4, 2)],
}
_HADAMAX = [(32, 8, 4, 4), (64, 4, 2, 2), (64, 3, 3, 1)]  # (channels, kernel, pool, the pool's stride)
_LARGEST_GRID_FEATURES = 8  # the side to which the grid encoder shrinks a board
_EXAMPLE_ROWS = 2
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {"relu": lambda: nn.ReLU(inplace=True), "tanh": nn.Tanh, "gelu": gelu}
# Makes a layer for features of the shape [channels, height, width].
Norm: TypeAlias = Callable[[list[int]], nn.Module]
# Of one input, or of each key's.
Shape: TypeAlias = tuple[int, ...] | dict[str, tuple[int, ...]]


def build_encoder(config: NetConfig, shape: Shape, norm: Norm | None) -> tuple[nn.Module, int]:
    """The encoder for inputs of that shape, and the number of features that it gives."""
    if config.has_custom_encoder or isinstance(shape, dict):
        encoder, features = _custom(config, shape)
    elif config.encoder == "resnet":
        encoder, features = _resnet(config, shape, norm)
    elif config.encoder == "hadamax":
        encoder, features = _hadamax(shape)
    else:
        encoder, features = _built_in(config, shape, norm)
    for parameter in encoder.parameters():
        if parameter.ndim == 4:
            parameter.data = parameter.data.to(memory_format=torch.channels_last)
    return encoder, features


def refuse_recurrent_encoder(config: NetConfig, network: nn.Module) -> None:
    """For a new run only: models and runs that already have such an encoder still open."""
    encoders = [module for name, module in network.named_modules() if name.rpartition(".")[2] == "encoder"]
    checked = nn.ModuleList(encoder for encoder in encoders if not getattr(encoder, "stateless", False))
    for layer in checked.modules():
        if config.has_custom_encoder and isinstance(layer, nn.RNNBase | nn.RNNCellBase):
            raise InputError(
                f"net.encoder: {config.encoder} holds a recurrent layer, {type(layer).__name__}. An encoder is given "
                "observations out of order and never learns where an episode starts, so it can keep no state. "
                "For memory, remove the layer and set net.recurrent = 'lstm'. If the layer only reads within one "
                "observation, as over the words of a sentence, give the encoder the attribute stateless = True"
            )


def _resnet(config: NetConfig, shape: tuple[int, ...], norm: Norm | None) -> tuple[nn.Module, int]:
    channels, *sides = shape
    # Not in place, for the skip connections.
    activation = torch.relu if config.activation == "relu" else ACTIVATIONS[config.activation]()
    norm = norm or nn.Identity
    layers: list[nn.Module] = []
    for width in config.resnet_channels:
        sides = [math.ceil(side / 2) for side in sides]
        layers.append(
            Stage(channels, width, activation, functools.partial(norm, [width, *sides]), config.spectral_norm)
        )
        channels = width
    layers += [norm([channels, *sides]), ACTIVATIONS[config.activation]()]
    if config.resnet_pool:
        layers.append(AdaptiveMaxPool(config.resnet_pool))
        sides = [min(side, config.resnet_pool) for side in sides]
    return nn.Sequential(*layers, FlattenChannelsLast(channels, math.prod(sides))), channels * math.prod(sides)


def _hadamax(shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    channels, *sides = shape
    blocks = []
    for width, kernel, pool, stride in _HADAMAX:
        blocks.append(HadamaxBlock(channels, sides, width, kernel, pool, stride))
        sides = [math.ceil(side / stride) for side in sides]
        channels = width
    return nn.Sequential(*blocks, FlattenChannelsLast(channels, math.prod(sides))), channels * math.prod(sides)


def _built_in(config: NetConfig, shape: tuple[int, ...], norm: Norm | None) -> tuple[nn.Module, int]:
    channels, *sides = shape
    layers: list[nn.Module] = []
    for layer in _convolutions(config, max(sides, default=0)):
        height, width = padding = [_padding(layer, side) for side in sides]
        sides = [(side + sum(pad) - layer.kernel) // layer.stride + 1 for side, pad in zip(sides, padding, strict=True)]
        sides = [side // layer.pool for side in sides]
        if min(sides) < 1:
            raise InputError(
                f"a size of {list(shape[1:])} is too small for the {config.encoder} encoder; "
                "net.encoder = 'grid' takes any size, and env.size enlarges an image"
            )
        is_uneven = height[0] != height[1] or width[0] != width[1]
        if is_uneven:
            layers.append(nn.ZeroPad2d((*width, *height)))
        even_padding = 0 if is_uneven else (height[0], width[0])
        layers.append(nn.Conv2d(channels, layer.channels, layer.kernel, layer.stride, even_padding))
        # Pooling first leaves the activation less to do, and gives the same for one that only ever rises.
        if layer.pool > 1:
            layers.append(nn.MaxPool2d(layer.pool))
        if norm:
            layers.append(norm([layer.channels, *sides]))
        layers.append(ACTIVATIONS[config.activation]())
        channels = layer.channels
    return nn.Sequential(*layers, FlattenChannelsLast(channels, math.prod(sides))), channels * math.prod(sides)


def _convolutions(config: NetConfig, side: int) -> list[Convolution]:
    if config.encoder != "grid":
        named = [Convolution(channels=c, kernel=k, stride=s) for c, k, s in _CONVOLUTIONS.get(config.encoder, [])]
        return named or list(config.convolutions)
    # The first layer sees every cell, and padding keeps the edges.
    halvings = max(math.ceil(math.log2(side / _LARGEST_GRID_FEATURES)), 0)
    later = [Convolution(channels=32, kernel=3, stride=stride, padding=1) for stride in [2] * halvings or [1]]
    return [Convolution(channels=16, kernel=3, padding=1), *later]


def _padding(layer: Convolution, side: int) -> tuple[int, int]:
    """Before and after."""
    if layer.padding != "same":
        return layer.padding, layer.padding
    return same_padding(side, layer.kernel, layer.stride)


def example_input(shape: Shape, fill: Callable[..., Tensor] = torch.zeros) -> Any:
    if isinstance(shape, dict):
        return {key: example_input(each, fill) for key, each in shape.items()}
    rows = fill(_EXAMPLE_ROWS, *shape)
    return rows.to(memory_format=torch.channels_last) if len(shape) == 3 else rows


def _custom(config: NetConfig, shape: Shape) -> tuple[nn.Module, int]:
    make = with_keywords(user_code.find(config.encoder), config.encoder_kwargs, "net.encoder_kwargs")
    with user_code.wrap_errors(f"the encoder {config.encoder}, given inputs of shape {shape},"), torch.no_grad():
        encoder = make(shape)
        if not isinstance(encoder, nn.Module):
            raise InputError(f"net.encoder: {config.encoder} gave a {type(encoder).__name__}, not a torch module")
        features = encoder.eval()(example_input(shape))
    if not isinstance(features, Tensor) or features.ndim < 2 or len(features) != _EXAMPLE_ROWS:
        raise InputError(f"net.encoder: {config.encoder} should give one tensor, [batch, features]")
    return encoder, features[0].numel()
