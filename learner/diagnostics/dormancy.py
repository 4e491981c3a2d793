"""Counts dormant units (Sokar et al. 2023) in any network, by watching the functions that a pass calls."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

THRESHOLD = 0.025  # the paper's τ
_ACTIVATIONS = frozenset(
    {"relu", "relu6", "leaky_relu", "prelu", "elu", "selu", "celu", "gelu", "silu", "mish", "tanh"}
)


class Layer(NamedTuple):
    dormant: int
    units: int


class HiddenLayers(TorchFunctionMode):
    """Within it, `layers` gains each activation that more weights follow. So a tanh that squashes actions is none."""

    def __init__(self) -> None:
        super().__init__()
        self.layers: list[Layer] = []
        self._last: list[Layer] = []  # since the last weights
        self._weight_axes = 0

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        name = func.__name__.removesuffix("_")
        if name in _ACTIVATIONS and output.ndim > 1:
            self._last.append(_layer(self._by_unit(output), saturates=name == "tanh"))
        elif weights := [each for each in args if isinstance(each, nn.Parameter) and each.ndim > 1]:
            self.layers += self._last
            self._last = []
            self._weight_axes = weights[0].ndim
        return output

    def _by_unit(self, output: Tensor) -> Tensor:
        """[samples, units]. A convolution's units are its channels."""
        has_channels = output.ndim > 3 or self._weight_axes == 3
        return (output.movedim(1, -1) if has_channels else output).flatten(0, -2).float()


def dormant_ratios(layers: Sequence[Layer]) -> dict[str, float]:
    if not layers:
        return {}
    return {
        "dormant_ratio": sum(layer.dormant for layer in layers) / sum(layer.units for layer in layers),
        "dormant_ratio_worst": max(layer.dormant / layer.units for layer in layers),
    }


def _layer(activations: Tensor, saturates: bool) -> Layer:
    sizes = activations.abs().mean(0)
    is_dormant = sizes <= THRESHOLD * sizes.mean()
    if saturates:  # a tanh dies at -1 or 1, where the paper's score is at its highest
        is_dormant |= 1 - activations.mean(0).square() <= THRESHOLD
    return Layer(int(is_dormant.sum()), len(is_dormant))
