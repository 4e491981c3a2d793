"""Action distributions. Draws come from NumPy, so they are the same on any device."""

import math
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from ..core.spaces import Array, Spaces
from .observations import FORBIDDEN

_HALF_LOG_TAU = math.log(math.tau) / 2


def of_actions(output: Tensor, actions: Tensor) -> Tensor:
    """From `output` [B, actions, ...], what belongs to each of `actions` [B]. B may be several axes."""
    axis = actions.ndim
    trailing = output.shape[axis + 1 :]
    index = actions[(..., *[None] * (1 + len(trailing)))]
    if output.is_cpu:
        return output.gather(axis, index.expand(*actions.shape, 1, *trailing) if trailing else index).squeeze(axis)
    # On CUDA, the deterministic gradient of indexing sorts the indices, which takes a dozen kernels.
    columns = torch.arange(output.shape[axis], device=output.device).view(-1, *[1] * len(trailing))
    return torch.where(columns == index, output, 0).sum(axis)


@dataclass(frozen=True)
class Categorical:
    log_probs: Tensor  # [B, actions]

    def log_prob(self, actions: Tensor) -> Tensor:
        return of_actions(self.log_probs, actions)

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)

    def kl_from(self, other: Self) -> Tensor:
        """KL(other ‖ self), with no gradient for `other`."""
        fixed = other.log_probs.detach()
        return (fixed.exp() * (fixed - self.log_probs)).sum(-1)

    def mode(self) -> Tensor:
        return self.log_probs.argmax(-1)

    def outputs(self) -> dict[str, Tensor]:
        return {"log_probs": self.log_probs}

    def sample(self, rng: np.random.Generator) -> Array:
        """Samples actions with the Gumbel-max trick."""
        log_probs = self.log_probs.numpy()
        return np.asarray((log_probs + rng.gumbel(size=log_probs.shape)).argmax(-1))


@dataclass(frozen=True)
class MultiCategorical(Categorical):
    """Independent choices, one for each part of an action [B, parts]. `log_probs` holds the parts side by side.

    So the sums that give one part's entropy and KL divergence give those of the whole.
    """

    parts: tuple[int, ...]  # how many values each has

    def log_prob(self, actions: Tensor) -> Tensor:
        return of_actions(self._table(), actions).sum(1)

    def mode(self) -> Tensor:
        return self._table().argmax(-1)

    def sample(self, rng: np.random.Generator) -> Array:
        return Categorical(self._table()).sample(rng)

    def _table(self) -> Tensor:
        """[B, parts, values], with the shorter parts padded."""
        width = max(self.parts)
        if min(self.parts) == width:
            return self.log_probs.reshape(-1, len(self.parts), width)
        each = torch.split(self.log_probs, list(self.parts), 1)
        return torch.stack([nn.functional.pad(part, (0, width - part.shape[1]), value=FORBIDDEN) for part in each], 1)


def categorical(logits: Tensor, parts: tuple[int, ...]) -> Categorical:
    """From logits [B, actions], or with `parts` from those of each part side by side."""
    if not parts:
        return Categorical(logits.log_softmax(-1))
    if min(parts) == max(parts):  # in one call, however many they are
        return MultiCategorical(logits.reshape(-1, len(parts), parts[0]).log_softmax(-1).flatten(1), parts)
    return MultiCategorical(torch.cat([part.log_softmax(-1) for part in torch.split(logits, list(parts), 1)], 1), parts)


def one_hot(actions: Tensor, spaces: Spaces) -> Tensor:
    """Discrete actions as [B, actions], with a 1 for each of their parts."""
    parts = spaces.action_parts or (spaces.action_count,)
    pairs = zip(actions.reshape(-1, len(parts), 1).unbind(1), parts, strict=True)
    return torch.cat([part == torch.arange(count, device=actions.device) for part, count in pairs], 1).float()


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

    def outputs(self) -> dict[str, Tensor]:
        return {"action_mean": self.mean, "action_log_std": self.log_std}

    def sample(self, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal(self.mean.shape, np.float32)
        return np.asarray(self.mean.numpy() + self.log_std.exp().numpy() * noise)


Distribution: TypeAlias = Categorical | Gaussian


def from_outputs(outputs: dict[str, Tensor], parts: tuple[int, ...] = ()) -> Distribution:
    """The reverse of a distribution's `outputs`."""
    if "log_probs" in outputs:
        return MultiCategorical(outputs["log_probs"], parts) if parts else Categorical(outputs["log_probs"])
    return Gaussian(outputs["action_mean"], outputs["action_log_std"])
