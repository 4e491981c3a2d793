"""What a policy network says of a batch of observations. Draws come from NumPy, so they are the same on any device."""

import math
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ..core.spaces import Array

_HALF_LOG_TAU = math.log(math.tau) / 2


@dataclass(frozen=True)
class Categorical:
    log_probs: Tensor  # [B, actions]

    def log_prob(self, actions: Tensor) -> Tensor:
        return self.log_probs.gather(1, actions[:, None]).squeeze(1)

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)

    def kl_from(self, other: Self) -> Tensor:
        """KL(other ‖ self), with no gradient for `other`."""
        fixed = other.log_probs.detach()
        return (fixed.exp() * (fixed - self.log_probs)).sum(-1)

    def likeliest(self) -> Tensor:
        return self.log_probs.argmax(-1)

    def sample(self, rng: np.random.Generator) -> Array:
        """By Gumbel-max."""
        return np.asarray((self.log_probs.numpy() + rng.gumbel(size=self.log_probs.shape)).argmax(-1))


@dataclass(frozen=True)
class Gaussian:
    """Independent in each dimension. -1 and 1 stand for an action's bounds."""

    mean: Tensor  # [B, size], like the other
    log_deviation: Tensor

    def log_prob(self, actions: Tensor) -> Tensor:
        distance = (actions - self.mean) / self.log_deviation.exp()
        return -(distance.square() / 2 + self.log_deviation + _HALF_LOG_TAU).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_deviation + 0.5 + _HALF_LOG_TAU).sum(-1)

    def kl_from(self, other: Self) -> Tensor:
        """KL(other ‖ self), with no gradient for `other`."""
        log_ratio = other.log_deviation.detach() - self.log_deviation
        distance = (other.mean.detach() - self.mean) / self.log_deviation.exp()
        return ((torch.expm1(2 * log_ratio) + distance.square()) / 2 - log_ratio).sum(-1)

    def likeliest(self) -> Tensor:
        return self.mean

    def sample(self, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal(self.mean.shape, np.float32)
        return np.asarray(self.mean.numpy() + self.log_deviation.exp().numpy() * noise)


Distribution: TypeAlias = Categorical | Gaussian
