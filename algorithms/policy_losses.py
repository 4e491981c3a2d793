"""The losses of A2C and PPO. Each returns its terms, means over the batch; `loss` is their weighted sum."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..networks.distributions import Distribution


class Targets(NamedTuple):
    """What the actor did and believed, and what came of it. All [B]."""

    actions: Tensor
    log_probs: Tensor
    values: Tensor
    advantages: Tensor
    returns: Tensor


def a2c_loss(
    policy: Distribution, values: Tensor, targets: Targets, value_weight: float, entropy_weight: float | Tensor
) -> dict[str, Tensor]:
    """-A log π(a) + value_weight (V - R)² - entropy_weight H(π), after Mnih et al. 2016."""
    taken = policy.log_prob(targets.actions)
    policy_loss = -(targets.advantages * taken).mean()
    value_loss = (values - targets.returns).square().mean()
    return _combine(policy_loss, value_loss, policy, taken - targets.log_probs, value_weight, entropy_weight)


def ppo_loss(
    policy: Distribution,
    values: Tensor,
    targets: Targets,
    value_weight: float,
    entropy_weight: float | Tensor,
    clip: float | Tensor,
    clip_value: bool,
) -> dict[str, Tensor]:
    """As A2C, with the policy term -min(r A, clip(r, 1 ± clip) A) for r = π(a) / π_actor(a) (Schulman et al. 2017).

    With `clip_value`, a value gains nothing from moving further than `clip` from the actor's.
    """
    log_ratio = policy.log_prob(targets.actions) - targets.log_probs
    ratio = log_ratio.exp()
    clipped_ratio = ratio.clamp(1 - clip, 1 + clip)  # type: ignore[arg-type]
    policy_loss = -torch.minimum(ratio * targets.advantages, clipped_ratio * targets.advantages).mean()
    value_errors = (values - targets.returns).square()
    if clip_value:
        clipped_values = targets.values + (values - targets.values).clamp(-clip, clip)  # type: ignore[arg-type]
        value_errors = torch.maximum(value_errors, (clipped_values - targets.returns).square())
    terms = _combine(policy_loss, value_errors.mean(), policy, log_ratio, value_weight, entropy_weight)
    return terms | {"clip_fraction": (ratio != clipped_ratio).float().mean()}


def drac_regularizer(policy: Distribution, values: Tensor, augmented: Distribution, augmented_values: Tensor) -> Tensor:
    """KL(π(s) ‖ π(f(s))) + (V(s) - V(f(s)))², for an augmentation f (Raileanu et al. 2021). Only f(s)'s side moves."""
    return augmented.kl_from(policy).mean() + (augmented_values - values.detach()).square().mean()  # type: ignore[arg-type]


def standardized(advantages: Tensor) -> Tensor:
    if len(advantages) < 2:
        return advantages
    return (advantages - advantages.mean()) / (advantages.std() + 1e-8)


def _combine(
    policy_loss: Tensor,
    value_loss: Tensor,
    policy: Distribution,
    log_ratio: Tensor,
    value_weight: float,
    entropy_weight: float | Tensor,
) -> dict[str, Tensor]:
    entropy = policy.entropy().mean()
    log_ratio = log_ratio.detach()
    return {
        "loss": policy_loss + value_weight * value_loss - entropy_weight * entropy,
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": entropy,
        "kl": (log_ratio.expm1() - log_ratio).mean(),  # estimates KL(actor ‖ learner), and is never negative
    }
