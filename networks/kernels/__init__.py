"""Faster CPU forms of torch's layers. They change only rounding, and `net.kernels=false` skips them."""

from collections.abc import Callable, Collection

from torch import Tensor, nn

from ..noisy import NoisyLinear
from ..torso import Torso, modules_outside_custom_encoders
from .background import encode_against_background
from .eager import is_eager_cpu
from .openmp import release_torch_threads
from .sparse_convolution import SparseConv2d
from .sparse_linear import SparseLinear, fast_linear

__all__ = ["accelerate", "accelerate_linear_layers", "release_torch_threads"]


class ChannelsLastLayerNorm(nn.LayerNorm):
    """Leaves features [C, H, W] channels-last. torch's own layer norm reorders them, there and back."""

    def forward(self, input: Tensor) -> Tensor:
        if not (is_eager_cpu(input) and input.shape[1:] == self.normalized_shape):
            return super().forward(input)
        weight, bias = (None if each is None else each.permute(1, 2, 0) for each in (self.weight, self.bias))
        features = input.permute(0, 2, 3, 1)
        features = nn.functional.layer_norm(features, features.shape[1:], weight, bias, self.eps)
        # Copied, since autograd is slow to go back through a view that a ReLU has changed in place.
        return features.permute(0, 3, 1, 2).clone()


def accelerate(network: nn.Module) -> None:
    """Replaces torch's layers by subclasses with the same parameters, and hands Joyride's own layers their kernels.

    Each kernel falls back to the plain layer where that is faster, on a GPU, and where it would skip a hook or a
    parametrisation. The convolutions have no second derivative.
    """
    modules = modules_outside_custom_encoders(network).values()
    _replace(modules, _faster_kind)
    for module in modules:
        if type(module) is NoisyLinear:
            module.kernel = fast_linear
        elif isinstance(module, Torso) and not module.has_custom_encoder:
            module.image_kernel = encode_against_background


def accelerate_linear_layers(network: nn.Module) -> None:
    """For a module that may be asked for second derivatives."""
    _replace(modules_outside_custom_encoders(network).values(), _faster_linear_kind)


def _replace(modules: Collection[nn.Module], kind_of: Callable[[nn.Module], type[nn.Module] | None]) -> None:
    faster = {module: _converted(module, kind) for module in modules if (kind := kind_of(module))}
    for module in modules:
        for name, child in list(module._modules.items()):  # `named_children` gives a repeated layer only once
            if child in faster:
                module.register_module(name, faster[child])


def _faster_linear_kind(layer: nn.Module) -> type[nn.Module] | None:
    return SparseLinear if type(layer) is nn.Linear else None


def _faster_kind(layer: nn.Module) -> type[nn.Module] | None:
    if type(layer) is nn.Conv2d and SparseConv2d.suits(layer):
        return SparseConv2d
    if type(layer) is nn.LayerNorm and len(layer.normalized_shape) == 3:
        return ChannelsLastLayerNorm
    return _faster_linear_kind(layer)


def _converted(layer: nn.Module, kind: type[nn.Module]) -> nn.Module:
    """Without its constructor, which would draw weights."""
    converted = kind.__new__(kind)
    converted.__setstate__(vars(layer))
    return converted
