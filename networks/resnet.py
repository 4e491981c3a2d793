"""The stages of IMPALA's ResNet (Espeholt et al. 2018), and what BTR (Clark et al. 2025) adds to them."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

_BLOCKS = 2
_SQUARINGS = 8


def spectral_norms(matrices: Tensor) -> Tensor:
    """The largest singular value of each of `matrices` [N, rows, columns], to within 0.7%.

    The usual power iteration carries a vector from call to call. This depends on the weights alone, so it is the same
    in actors, target networks and exports. Squaring W Wᵀ again and again leaves only its top eigenvectors.
    """
    gram = matrices @ matrices.mT
    top = gram.detach()
    for _ in range(_SQUARINGS):
        top = top / torch.linalg.vector_norm(top, dim=(1, 2), keepdim=True).clamp(min=1e-30)
        top = top @ top  # whose trace is 1
    return (top * gram).sum((1, 2)).clamp(min=1e-24).sqrt()


class Stage(nn.Module):
    """A convolution, a max-pool that halves the sides, and two residual blocks. `norm` goes before each activation."""

    def __init__(
        self,
        inputs: int,
        channels: int,
        activation: Callable[[Tensor], Tensor],
        norm: Callable[[], nn.Module],
        spectral_norm: bool,
    ) -> None:
        super().__init__()
        self.activation = activation
        self.spectral_norm = spectral_norm
        self.convolution = nn.Conv2d(inputs, channels, 3, padding=1)
        self.residuals = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2 * _BLOCKS))
        self.norms = nn.ModuleList(norm() for _ in self.residuals)
        self.cached_norms: Tensor | None
        self.register_buffer("cached_norms", None, persistent=False)

    @torch.no_grad()
    def cache_norms(self) -> None:
        """Spares every pass the spectral norms. From then on it has to be called whenever the weights change."""
        if self.cached_norms is None:
            self.cached_norms = self._spectral_norms()
        else:  # in place, since a CUDA graph is tied to its address
            self.cached_norms.copy_(self._spectral_norms())

    def forward(self, features: Tensor) -> Tensor:
        layers: list[nn.Conv2d] = list(self.residuals)  # type: ignore[arg-type]
        if self.spectral_norm:
            norms = self._spectral_norms() if self.cached_norms is None else self.cached_norms
            weights = [layer.weight / norm for layer, norm in zip(layers, norms.unbind(), strict=True)]

        def convolved(index: int, inputs: Tensor) -> Tensor:
            inputs = self.activation(self.norms[index](inputs))
            if not self.spectral_norm:
                return layers[index](inputs)  # type: ignore[no-any-return]
            return nn.functional.conv2d(inputs, weights[index], layers[index].bias, padding=1)

        features = nn.functional.max_pool2d(self.convolution(features), 3, 2, 1)
        for first in range(0, len(layers), 2):
            features = features + convolved(first + 1, convolved(first, features))
        return features

    def _spectral_norms(self) -> Tensor:
        return spectral_norms(torch.stack([layer.weight for layer in self.residuals]).flatten(2))  # type: ignore[misc]


def spectrally_normalized(network: nn.Module) -> list[Stage]:
    return [module for module in network.modules() if isinstance(module, Stage) and module.spectral_norm]


class AdaptiveMaxPool(nn.Module):
    """As torch's, which has no deterministic gradient on CUDA. It leaves a side of at most `side` as it is."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, features: Tensor) -> Tensor:
        features = features.permute(0, 2, 3, 1)  # as they lie in memory
        for axis in (1, 2):
            length = features.shape[axis]
            if length > self.side:
                windows = [(i * length // self.side, math.ceil((i + 1) * length / self.side)) for i in range(self.side)]
                features = torch.stack([features.narrow(axis, a, b - a).amax(axis) for a, b in windows], axis)
        return features.permute(0, 3, 1, 2)
