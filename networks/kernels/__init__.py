"""Faster CPU forms of torch's layers. They change only rounding, and `net.kernels=false` skips them."""

import functools

from torch import nn

from ..noisy import NoisyLinear
from ..torso import Torso, modules_outside_custom_encoders
from .background import BackgroundTorso
from .layer_norm import ChannelsLastLayerNorm
from .openmp import release_torch_threads
from .sparse_convolution import SparseConv2d
from .sparse_linear import SparseLinear

__all__ = ["accelerate", "release_torch_threads"]


def accelerate(network: nn.Module) -> None:
    """Switches the network to the kernels, by changing its modules' classes. Parameters and names stay the same.

    Each kernel falls back to the plain layer where that is faster, on a GPU, and where it would skip a hook or a
    parametrisation. The convolutions have no second derivative.
    """
    for module in modules_outside_custom_encoders(network).values():
        if type(module) is nn.Linear:
            module.__class__ = SparseLinear
        elif type(module) is nn.Conv2d and SparseConv2d.suits(module):
            module.__class__ = SparseConv2d
        elif type(module) is nn.LayerNorm and len(module.normalized_shape) == 3:
            module.__class__ = ChannelsLastLayerNorm
        elif type(module) is NoisyLinear:
            module.__class__ = _on_top_of(NoisyLinear, SparseLinear)
        elif isinstance(module, Torso) and not module.has_custom_encoder:
            module.__class__ = _on_top_of(type(module), BackgroundTorso)  # type: ignore[arg-type]


@functools.cache
def _on_top_of(plain: type, kernel: type) -> type:
    """A subclass of `plain` in which `kernel` takes the place of their shared base class."""
    return kernel if issubclass(kernel, plain) else type(plain.__name__, (plain, kernel), {})
