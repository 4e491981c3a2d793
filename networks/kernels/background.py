"""Convolutions on a CPU that compute the static background of a batch's images only once.

Most of an Atari screen is the same in every image. Outputs and gradients match the plain layers', up to rounding.
"""

from typing import Any, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor, nn

from ...core.spaces import Array
from ..normalization import PixelScaling, Terms
from .eager import is_eager_cpu
from .openmp import map_on_torch_threads, shares_of
from .sparse_convolution import SparseConv2d

# The costs of the background and of an image that differs everywhere, relative to one image in the plain layers.
_BACKGROUND_COST = 3
_ALL_MOVING_COST = 5.5
_MIN_IMAGES_PER_THREAD = 8
_SAMPLED_IMAGES = 8
_CHANNEL_MULTIPLE = 16  # the narrowest vector of the kernels
_PLAIN_TYPES = (nn.Sequential, nn.ZeroPad2d, nn.Conv2d, SparseConv2d, nn.ReLU, *get_args(PixelScaling))


class _Block(NamedTuple):
    """A convolution, with the layers around it that the kernels do too."""

    conv: nn.Conv2d
    padding: tuple[tuple[int, int], tuple[int, int]]  # above and below, left and right
    has_relu: bool


def encode_against_background(layers: nn.Module, scaling: PixelScaling, images: Tensor) -> Tensor | None:
    """`layers(scaling(images))` for [B, C, H, W], or None where the kernels do not apply or are no faster."""
    if not is_eager_cpu(images):
        return None
    if not (isinstance(layers, nn.Sequential) and _is_plain(layers) and _is_plain(scaling)):
        return None
    blocks, rest = _split(list(layers))
    if not blocks or images.dtype != torch.uint8 or len(images) <= _BACKGROUND_COST:
        return None
    if images.shape[1] != blocks[0].conv.in_channels:  # let the plain layer raise the error
        return None
    pixels = np.require(images.numpy(), requirements=["C", "W"])
    a = pixels[0]
    b = pixels[len(pixels) // 2]
    c = pixels[-1]
    background = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))  # their median
    if not _is_faster(pixels, background):
        return None
    parameters = (parameter for block in blocks for parameter in (block.conv.weight, block.conv.bias))
    terms = scaling.terms(background.shape)
    output = _Convolutions.apply(blocks, terms, pixels, background, *parameters)  # type: ignore[no-untyped-call]
    features: Tensor = output.permute(0, 3, 1, 2)
    for layer in rest:
        features = layer(features)
    return features


def _split(layers: list[nn.Module]) -> tuple[list[_Block], list[nn.Module]]:
    """The first convolutions that the kernels can do, and the layers after them.

    A convolution without a ReLU is the last: what follows it, such as a layer norm, may change the background too.
    """
    match layers:
        case [nn.ZeroPad2d(padding=(left, right, top, bottom)) as pad, nn.Conv2d() as conv, *rest] if _is_plain(pad):
            pass
        case [nn.Conv2d() as conv, *rest]:
            left = right = top = bottom = 0
        case _:
            return [], layers
    if not (_is_plain(conv) and _fits(conv)) or min(left, right, top, bottom) < 0:
        return [], layers
    rows, columns = map(int, conv.padding)
    has_relu = bool(rest) and isinstance(rest[0], nn.ReLU) and _is_plain(rest[0])
    block = _Block(conv, ((top + rows, bottom + rows), (left + columns, right + columns)), has_relu)
    blocks, rest = _split(rest[1:]) if has_relu else ([], rest)
    return [block, *blocks], rest


def _is_plain(module: nn.Module) -> bool:
    """Whether the kernels may stand in for a call of it. A parametrisation gives a module another class."""
    hooks = module._forward_pre_hooks, module._forward_hooks, module._backward_pre_hooks, module._backward_hooks
    return type(module) in _PLAIN_TYPES and not any(hooks) and "forward" not in vars(module)


def _fits(layer: nn.Conv2d) -> bool:
    return (
        (layer.groups, layer.dilation, layer.padding_mode) == (1, (1, 1), "zeros")
        and not isinstance(layer.padding, str)
        and layer.bias is not None
        and layer.out_channels % _CHANNEL_MULTIPLE == 0
        and layer.weight.dtype == torch.float32
    )


def _is_faster(pixels: Array, background: Array) -> bool:
    moves = (pixels[1 :: -(-len(pixels) // _SAMPLED_IMAGES)] != background).any(1)
    return _BACKGROUND_COST / len(pixels) + _ALL_MOVING_COST * float(np.count_nonzero(moves) / moves.size) < 1


class _Convolutions(torch.autograd.Function):
    """The convolutions as one autograd function. Each of torch's threads takes a share of the images."""

    @staticmethod
    def forward(
        ctx: Any, blocks: list[_Block], scaling: Terms, pixels: Array, background: Array, *parameters: Tensor
    ) -> Tensor:
        from .differences import Layer, Pass  # numba takes most of a second to import

        layers = []
        count = len(pixels)
        sides = pixels.shape[2:]
        for (conv, padding, has_relu), weight, bias in zip(blocks, parameters[::2], parameters[1::2], strict=True):
            layers.append(Layer(weight.numpy(), bias.numpy(), sides, conv.stride, padding, has_relu))
            sides = layers[-1].sides
        features = torch.empty(count, *sides, blocks[-1].conv.out_channels, dtype=torch.float32)
        output = features.numpy()
        ctx.shares = shares_of(count, _MIN_IMAGES_PER_THREAD)
        ctx.passes = map_on_torch_threads(
            lambda share: Pass(layers, scaling, background, pixels[share], output[share]), ctx.shares
        )
        ctx.save_for_backward(*parameters)
        return features

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_features: Tensor) -> tuple[Tensor | None, ...]:
        _ = ctx.saved_tensors  # raises if the weights have changed since
        grad_output = grad_features.contiguous().numpy()
        parts = map_on_torch_threads(
            lambda i: ctx.passes[i].gradients(grad_output[ctx.shares[i]]), range(len(ctx.shares))
        )
        return (
            None,
            None,
            None,
            None,
            *(torch.from_numpy(sum(rest, first)) for first, *rest in zip(*parts, strict=True)),
        )
