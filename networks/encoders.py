"""From observations to features. One encoder serves every algorithm."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from ..config.schema import Convolution, NetConfig
from ..core import user_code
from ..core.errors import InputError
from ..core.spaces import Spaces
from .kernels.background import encode_against_background
from .normalization import Moments, NormalizedPixels, NormalizedVectors, UnitPixels

# (channels, kernel, stride)
_CONVOLUTIONS = {
    "nature": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    "small": [(16, 4, 2), (32, 4, 2)],
}
_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {"relu": lambda: nn.ReLU(inplace=True), "tanh": nn.Tanh}


class Parts(NamedTuple):
    pictures: Tensor | None  # uint8 [B, stack, channels, height, width]
    vectors: Tensor | None  # float32 [B, stack, size]


Observations: TypeAlias = Tensor | Parts


class Encoding(nn.Module):
    """The lower half of every network. The encoder takes the picture, and a vector beside one joins its features."""

    def __init__(self, config: NetConfig, spaces: Spaces, may_skip_background: bool = True) -> None:
        super().__init__()
        self._spaces = spaces
        picture, vector_size = spaces.picture_shape, spaces.stack * spaces.vector_size
        self.inputs = NormalizedPixels(picture, spaces.stack) if config.normalize_pixels else UnitPixels()
        self.vector_inputs = NormalizedVectors((spaces.vector_size,)) if config.normalize_vectors else nn.Identity()
        shape = (spaces.stack * picture[0], *picture[1:]) if picture else (vector_size,)
        self.encoder, features = (_own_encoder if config.has_own_encoder else _built_in_encoder)(config, shape)
        self._may_skip_background = may_skip_background and not config.has_own_encoder
        for parameter in self.encoder.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.to(memory_format=torch.channels_last)
        self.feature_count = features + (vector_size if picture else 0)

    def encode(self, observations: Observations, shifts: Tensor | None = None) -> Tensor:
        """Pixels stay bytes until here, on the network's device. `shifts` are as in `shifted`."""
        pictures, vectors = observations if isinstance(observations, Parts) else self._split(observations)
        # Copied, since how the input is aligned in memory can change the last bit of a matrix product.
        joined = [] if vectors is None else [self.vector_inputs(vectors).flatten(1).clone()]
        if pictures is None:
            return self.encoder(joined[0]).flatten(1)  # type: ignore[no-any-return]
        features = self._encode_pictures(pictures.flatten(1, 2), shifts).flatten(1)
        return torch.cat([features, *joined], 1) if joined else features

    def observe(self, frames: Tensor) -> None:
        """Shows the running statistics frames [N, *frame_shape] from training."""
        for scaling, part in zip((self.inputs, self.vector_inputs), self._split(frames[:, None]), strict=True):
            if isinstance(scaling, Moments) and part is not None:
                scaling.observe(part[:, 0])

    def _encode_pictures(self, pictures: Tensor, shifts: Tensor | None) -> Tensor:
        if self._may_skip_background and shifts is None:
            assert isinstance(self.encoder, nn.Sequential)
            if (features := encode_against_background(self.encoder, self.inputs, pictures)) is not None:
                return features
        # Channels last, which convolutions are fastest on. Stacking gets there faster than a strided copy does.
        pixels = self.inputs(torch.stack(pictures.unbind(1), -1).float().permute(0, 3, 1, 2))
        return self.encoder(pixels if shifts is None else shifted(pixels, shifts))  # type: ignore[no-any-return]

    def _split(self, observations: Tensor) -> Parts:
        if not (picture := self._spaces.packed_picture):
            return Parts(observations, None) if self._spaces.is_picture else Parts(None, observations)
        flat, size = observations.flatten(2), math.prod(picture)
        vectors = flat[:, :, size:].clone(memory_format=torch.contiguous_format).view(torch.float32)
        return Parts(flat[:, :, :size].unflatten(2, picture), vectors)


def shifted(pixels: Tensor, shifts: Tensor) -> Tensor:
    """DrQ's augmentation: pads each picture [B, C, H, W] by repeating its edge, and crops it back at an offset of
    `shifts` [B, 2] from the centre. Clamping the indices does both at once."""
    count, channels, height, width = pixels.shape
    rows = (torch.arange(height, device=pixels.device) + shifts[:, :1]).clamp(0, height - 1)
    columns = (torch.arange(width, device=pixels.device) + shifts[:, 1:]).clamp(0, width - 1)
    rows = rows + height * torch.arange(count, device=pixels.device)[:, None]
    index = (width * rows[:, :, None] + columns[:, None]).flatten()
    moved = pixels.permute(0, 2, 3, 1).reshape(-1, channels).index_select(0, index)
    return moved.view(count, height, width, channels).permute(0, 3, 1, 2)


class FlattenChannelsLast(nn.Module):
    """Flattens in the order in which the features already lie in memory, which saves a copy each way."""

    def forward(self, features: Tensor) -> Tensor:
        return features.permute(0, 2, 3, 1).flatten(1) if features.ndim == 4 else features


def build_hidden(
    config: NetConfig, features: int, widths: Sequence[int], linear: Callable[[int, int], nn.Module]
) -> tuple[nn.Sequential, int]:
    """The layers, and the number of features that they give."""
    layers: list[nn.Module] = []
    for width in widths:
        norm = [nn.LayerNorm(width)] if config.layer_norm else []
        layers += [linear(features, width), *norm, _ACTIVATIONS[config.activation]()]
        features = width
    return nn.Sequential(*layers), features


def _built_in_encoder(config: NetConfig, shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    named = [Convolution(channels=c, kernel=k, stride=s) for c, k, s in _CONVOLUTIONS.get(config.encoder, [])]
    channels, *sides = shape
    layers: list[nn.Module] = []
    for layer in named or config.convolutions:
        height, width = padding = [_padding(layer, side) for side in sides]
        sides = [(side + sum(pad) - layer.kernel) // layer.stride + 1 for side, pad in zip(sides, padding, strict=True)]
        sides = [side // layer.pool for side in sides]
        if min(sides) < 1:
            raise InputError(f"env.size = {list(shape[1:])} is too small for the {config.encoder} encoder")
        if is_uneven := height[0] != height[1] or width[0] != width[1]:
            layers.append(nn.ZeroPad2d((*width, *height)))
        even_padding = 0 if is_uneven else (height[0], width[0])
        layers.append(nn.Conv2d(channels, layer.channels, layer.kernel, layer.stride, even_padding))
        # Pooling first gives the same, as the activations only ever rise, and leaves them less to do.
        layers += [*([nn.MaxPool2d(layer.pool)] if layer.pool > 1 else []), _ACTIVATIONS[config.activation]()]
        channels = layer.channels
    return nn.Sequential(*layers, FlattenChannelsLast()), channels * math.prod(sides)


def _padding(layer: Convolution, side: int) -> tuple[int, int]:
    """Before and after. TensorFlow's SAME makes the output ceil(side / stride) long, and puts an odd pixel after."""
    if layer.padding != "same":
        return layer.padding, layer.padding
    total = max((math.ceil(side / layer.stride) - 1) * layer.stride + layer.kernel - side, 0)
    return total // 2, total - total // 2


def _own_encoder(config: NetConfig, shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    make = user_code.find(config.encoder)
    with user_code.blamed_on(f"the encoder {config.encoder}, given inputs of shape {shape},"), torch.no_grad():
        encoder = make(shape)
        if not isinstance(encoder, nn.Module):
            raise InputError(f"net.encoder: {config.encoder} gave a {type(encoder).__name__}, not a torch module")
        example = torch.zeros(2, *shape)
        features = encoder.eval()(example.to(memory_format=torch.channels_last) if len(shape) == 3 else example)
    if not isinstance(features, Tensor) or features.ndim < 2 or len(features) != len(example):
        raise InputError(f"net.encoder: {config.encoder} should give one tensor, [batch, features]")
    return encoder, features[0].numel()
