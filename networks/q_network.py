"""The network of the Q-learning family. Dueling streams, C51's atoms and noisy layers are independent switches."""

import functools
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from ..config.schema import Config
from ..core.spaces import Spaces
from .encoders import Observations
from .kernels.sparse_linear import Dense
from .torso import Streams


class NoisyLinear(Dense):
    """y = (W + σ_W ⊙ ε_out ε_inᵀ) x + b + σ_b ⊙ ε_out, with factorised noise (Fortunato et al. 2018)."""

    def __init__(self, in_features: int, out_features: int, sigma: float) -> None:
        super().__init__(in_features, out_features)
        scale = sigma / math.sqrt(in_features)
        self.weight_sigma = nn.Parameter(torch.full((out_features, in_features), scale))
        self.bias_sigma = nn.Parameter(torch.full((out_features,), scale))
        # Filled in place, since a CUDA graph is tied to its address.
        self.noise = nn.Buffer(torch.zeros(in_features + out_features), persistent=False)
        self.is_noisy = False

    def forward(self, input: Tensor) -> Tensor:
        mean = super().forward(input)
        if not self.is_noisy:
            return mean
        # Scaling the input and the output equals perturbing the matrix, and allocates no matrix.
        noise_in, noise_out = self.noise[: self.in_features], self.noise[self.in_features :]
        return mean + nn.functional.linear(input * noise_in, self.weight_sigma, self.bias_sigma) * noise_out


class QNetwork(Streams):
    def __init__(self, config: Config, spaces: Spaces) -> None:
        algo = config.algo
        linear: Callable[[int, int], nn.Module] = Dense
        if algo.noisy:
            linear = functools.partial(NoisyLinear, sigma=algo.noisy_sigma)
        super().__init__(config, spaces, linear)
        self.action_count = spaces.action_count
        atoms = algo.atoms if algo.distributional else 1
        self.action_head = linear(self.width, spaces.action_count * atoms)
        self.value_head = linear(self.width, atoms) if algo.dueling else None
        self.support = nn.Buffer(torch.linspace(algo.value_min, algo.value_max, atoms), persistent=False)
        self._noisy_layers = [layer for layer in self.modules() if isinstance(layer, NoisyLinear)]

    def forward(self, observations: Observations, shifts: Tensor | None = None) -> Tensor:
        """Q-values [B, actions], or under C51 log-probabilities [B, actions, atoms], in float32."""
        hidden, value_hidden = self.streams(observations, shifts)
        output: Tensor = self.action_head(hidden).float().unflatten(1, (self.action_count, -1))
        if self.value_head is not None:
            output = self.value_head(value_hidden).float()[:, None] + output - output.mean(1, keepdim=True)
        return output.log_softmax(-1) if len(self.support) > 1 else output.squeeze(-1)

    def q_values(self, output: Tensor) -> Tensor:
        return (output.exp() * self.support).sum(-1) if len(self.support) > 1 else output

    def set_noise(self, rng: np.random.Generator | None) -> None:
        """Draws fresh noise, or with None switches it off."""
        for layer in self._noisy_layers:
            layer.is_noisy = rng is not None
        if rng is not None and (noises := [layer.noise for layer in self._noisy_layers]):
            sizes = [len(noise) for noise in noises]
            normal = rng.standard_normal(sum(sizes), dtype=np.float32)
            drawn = torch.from_numpy(np.sign(normal) * np.sqrt(np.abs(normal)))
            if noises[0].is_cuda:
                drawn = drawn.pin_memory().to(noises[0].device, non_blocking=True)
            torch._foreach_copy_(tuple(noises), drawn.split(sizes))
