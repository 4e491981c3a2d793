"""Terms of policy-gradient losses. Inputs are [B], and results are means over the batch."""

import torch
from torch import Tensor

from ..networks.distributions import Distribution


def clipped_surrogate(log_ratio: Tensor, advantages: Tensor, clip: float) -> tuple[Tensor, Tensor]:
    """-min(r A, clip(r, 1 ± clip) A) for the probability ratio r (Schulman et al. 2017), and the share of clipped r."""
    ratio = log_ratio.exp()
    clipped = ratio.clamp(1 - clip, 1 + clip)
    loss = -torch.minimum(ratio * advantages, clipped * advantages).mean()
    clip_fraction = (ratio != clipped).float().mean()
    return loss, clip_fraction


def value_loss(values: Tensor, returns: Tensor) -> Tensor:
    return (values - returns).square().mean()


def clipped_value_loss(values: Tensor, old_values: Tensor, returns: Tensor, clip: float) -> Tensor:
    """The squared error, except that a value gains nothing from moving further than `clip` from the old one."""
    errors = (values - returns).square()
    clipped = old_values + (values - old_values).clamp(-clip, clip)
    return torch.maximum(errors, (clipped - returns).square()).mean()


def approximate_kl(log_ratio: Tensor) -> Tensor:
    """An estimate of KL(behaviour policy ‖ policy) that is never negative. It has no gradient."""
    log_ratio = log_ratio.detach()
    return (log_ratio.expm1() - log_ratio).mean()


def drac_regularizer(policy: Distribution, values: Tensor, augmented: Distribution, augmented_values: Tensor) -> Tensor:
    """KL(π(s) ‖ π(f(s))) + (V(s) - V(f(s)))², for an augmentation f (Raileanu et al. 2021). Only f(s)'s side moves."""
    kl = augmented.kl_from(policy).mean()  # type: ignore[arg-type]
    return kl + value_loss(augmented_values, values.detach())
