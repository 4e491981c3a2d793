"""Noisy linear layers (Fortunato et al. 2018)."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn


class NoisyLinear(nn.Linear):
    """y = (W + σ_W ⊙ ε_out ε_inᵀ) x + b + σ_b ⊙ ε_out, with factorised noise."""

    def __init__(self, in_features: int, out_features: int, sigma: float) -> None:
        super().__init__(in_features, out_features)
        scale = sigma / math.sqrt(in_features)
        self.weight_sigma = nn.Parameter(torch.full((out_features, in_features), scale))
        self.bias_sigma = nn.Parameter(torch.full((out_features,), scale))
        # Filled in place, since a CUDA graph is tied to its address.
        self.noise = nn.Buffer(torch.zeros(in_features + out_features), persistent=False)
        self.is_noisy = False
        self.kernel: Callable[[nn.Module, Tensor, Tensor, Tensor], Tensor] | None = None  # from `accelerate`

    def forward(self, input: Tensor) -> Tensor:
        mean = self._linear(input, self.weight, self.bias)
        if not self.is_noisy:
            return mean
        # Scaling the input and the output equals perturbing the matrix, and allocates no matrix.
        noise_in = self.noise[: self.in_features]
        noise_out = self.noise[self.in_features :]
        return mean + self._linear(input * noise_in, self.weight_sigma, self.bias_sigma) * noise_out

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return self.kernel(self, input, weight, bias) if self.kernel else nn.functional.linear(input, weight, bias)


def draw_noise(layers: Sequence[NoisyLinear], rng: np.random.Generator) -> Tensor:
    """For all the layers, in one tensor. It is drawn by NumPy, and so the same on any device."""
    normal = rng.standard_normal(sum(len(layer.noise) for layer in layers), dtype=np.float32)
    return torch.from_numpy(np.sign(normal) * np.sqrt(np.abs(normal)))


def set_noise(layers: Sequence[NoisyLinear], noise: Tensor | None) -> None:
    """Takes what `draw_noise` gave, or None to switch the noise off."""
    for layer in layers:
        layer.is_noisy = noise is not None
    if noise is None:
        return
    buffers = tuple(layer.noise for layer in layers)
    if buffers[0].is_cuda and noise.is_cpu:
        noise = noise.pin_memory().to(buffers[0].device, non_blocking=True)
    torch._foreach_copy_(buffers, noise.split([len(buffer) for buffer in buffers]))
