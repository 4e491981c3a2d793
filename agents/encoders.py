"""From observations to features. One encoder serves every algorithm."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from joyride.core.config import NetConfig
from joyride.core.errors import InputError
from joyride.core.spaces import Spaces

# (channels, kernel, stride)
_CONVOLUTIONS = {
    "nature": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    "small": [(16, 4, 2), (32, 4, 2)],
    "mlp": [],
}
_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {"relu": lambda: nn.ReLU(inplace=True), "tanh": nn.Tanh}


class Inputs(nn.Module):
    """Turns [B, stack, *frame_shape] into floats. Pixels stay bytes until here, on the network's device."""

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self._is_picture = spaces.is_picture

    def forward(self, observations: Tensor) -> Tensor:
        if not self._is_picture:
            # Copied, since how the input is aligned in memory can change the last bit of a matrix product.
            return observations.flatten(1).clone()
        # Channels last, which convolutions are fastest on. Stacking gets there faster than a strided copy does.
        return self.scale(torch.stack(observations.flatten(1, 2).unbind(1), -1).float().permute(0, 3, 1, 2))

    def scale(self, pixels: Tensor) -> Tensor:
        return pixels.div_(255)

    def observe(self, frames: Tensor) -> None:
        """Shows it frames [N, *frame_shape] from training."""


class NormalizedPixels(Inputs):
    """Standardises each pixel by running statistics, which are part of the weights. This hides the still
    background and makes a ball of a few pixels as loud as anything else."""

    MIN_DEVIATION = 4.0  # grey levels
    LIMIT = 5.0

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, spaces: Spaces) -> None:
        super().__init__(spaces)
        self._stack = spaces.stack
        self.register_buffer("count", torch.zeros(1))
        self.register_buffer("mean", torch.zeros(spaces.frame_shape))
        self.register_buffer("variance", torch.full(spaces.frame_shape, 255.0**2))
        stacked = torch.zeros(1, spaces.stack * spaces.frame_shape[0], *spaces.frame_shape[1:])
        self.offset = nn.Buffer(stacked.clone(memory_format=torch.channels_last), persistent=False)
        self.gain = nn.Buffer(stacked.clone(memory_format=torch.channels_last), persistent=False)
        self._refresh()
        self.register_load_state_dict_post_hook(lambda module, _: module._refresh())  # type: ignore[no-untyped-call]

    def scale(self, pixels: Tensor) -> Tensor:
        return pixels.sub_(self.offset).mul_(self.gain).clamp_(-self.LIMIT, self.LIMIT)

    def observe(self, frames: Tensor) -> None:
        pixels = frames.float()
        mean = pixels.mean(0)
        variance = pixels.sub_(mean).square_().mean(0)
        self.count += len(frames)
        share, shift = len(frames) / self.count, mean - self.mean
        self.variance.copy_((1 - share) * self.variance + share * variance + share * (1 - share) * shift**2)
        self.mean += share * shift
        self._refresh()

    def _refresh(self) -> None:
        self.offset.copy_(self.mean.repeat(self._stack, 1, 1))
        self.gain.copy_(self.variance.sqrt().clamp(min=self.MIN_DEVIATION).reciprocal().repeat(self._stack, 1, 1))


class FlattenChannelsLast(nn.Module):
    """Flattens in the order in which the features already lie in memory, which saves a copy each way."""

    def forward(self, features: Tensor) -> Tensor:
        return features.permute(0, 2, 3, 1).flatten(1) if features.ndim == 4 else features


def build_inputs(config: NetConfig, spaces: Spaces) -> Inputs:
    return NormalizedPixels(spaces) if config.normalize_pixels else Inputs(spaces)


def build_encoder(config: NetConfig, spaces: Spaces) -> tuple[nn.Sequential, int]:
    """The convolutions, if any, and the number of features that they give."""
    channels, sides = spaces.stack * spaces.frame_shape[0], spaces.frame_shape[1:]
    layers: list[nn.Module] = []
    for width, kernel, stride in _CONVOLUTIONS[config.encoder]:
        if min(sides) < kernel:
            raise InputError(f"env.size = {list(spaces.frame_shape[1:])} is too small for the {config.encoder} encoder")
        layers += [nn.Conv2d(channels, width, kernel, stride), _ACTIVATIONS[config.activation]()]
        channels, sides = width, tuple((side - kernel) // stride + 1 for side in sides)
    return nn.Sequential(*layers, FlattenChannelsLast()), channels * math.prod(sides)


def build_hidden(
    config: NetConfig, features: int, linear: Callable[[int, int], nn.Module] = nn.Linear
) -> nn.Sequential:
    layers: list[nn.Module] = []
    for width in config.hidden:
        norm = [nn.LayerNorm(width)] if config.layer_norm else []
        layers += [linear(features, width), *norm, _ACTIVATIONS[config.activation]()]
        features = width
    return nn.Sequential(*layers)
