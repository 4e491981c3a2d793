"""Action distributions. Draws come from NumPy, so they are the same on any device."""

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

    def mode(self) -> Tensor:
        return self.log_probs.argmax(-1)

    likeliest = mode

    def outputs(self) -> dict[str, Tensor]:
        return {"log_probs": self.log_probs}

    def sample(self, rng: np.random.Generator) -> Array:
        """Samples actions with the Gumbel-max trick."""
        return np.asarray((self.log_probs.numpy() + rng.gumbel(size=self.log_probs.shape)).argmax(-1))


@dataclass(frozen=True)
class Gaussian:
    """A diagonal Gaussian. -1 and 1 stand for an action's bounds."""

    mean: Tensor  # [B, size], like log_std
    log_std: Tensor

    def log_prob(self, actions: Tensor) -> Tensor:
        distance = (actions - self.mean) / self.log_std.exp()
        return -(distance.square() / 2 + self.log_std + _HALF_LOG_TAU).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + 0.5 + _HALF_LOG_TAU).sum(-1)

    def kl_from(self, other: Self) -> Tensor:
        """KL(other ‖ self), with no gradient for `other`."""
        log_ratio = other.log_std.detach() - self.log_std
        distance = (other.mean.detach() - self.mean) / self.log_std.exp()
        return ((torch.expm1(2 * log_ratio) + distance.square()) / 2 - log_ratio).sum(-1)

    def mode(self) -> Tensor:
        return self.mean

    likeliest = mode

    @property
    def log_deviation(self) -> Tensor:
        """An alias of `log_std`."""
        return self.log_std

    def outputs(self) -> dict[str, Tensor]:
        return {"action_mean": self.mean, "action_log_std": self.log_std}

    def sample(self, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal(self.mean.shape, np.float32)
        return np.asarray(self.mean.numpy() + self.log_std.exp().numpy() * noise)


Distribution: TypeAlias = Categorical | Gaussian


def from_outputs(outputs: dict[str, Tensor]) -> Distribution:
    """The reverse of a distribution's `outputs`."""
    if "log_probs" in outputs:
        return Categorical(outputs["log_probs"])
    return Gaussian(outputs["action_mean"], outputs["action_log_std"])
