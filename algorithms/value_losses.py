"""Targets and losses of Q-learning, with one value for each transition."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from ..core.protocols import Observation
from ..networks.observations import FORBIDDEN, masked


def categorical_projection(probabilities: Tensor, atoms: Tensor, support: Tensor) -> Tensor:
    """Moves the mass at `atoms` [B, N] onto the evenly spaced `support` [N], split between the two nearest points.

    This is equation 7 of Bellemare et al. 2017 as written. It takes no index, so rounding cannot send one out of range.
    """
    last = len(support) - 1
    positions = ((atoms - support[0]) / (support[-1] - support[0]) * last).clamp(0, last)
    distances = (positions[:, :, None] - torch.arange(last + 1, device=support.device)).abs()
    weights = (1 - distances).clamp(min=0)
    return (probabilities[:, :, None] * weights).sum(1)


def clamped_mass(probabilities: Tensor, atoms: Tensor, support: Tensor) -> Tensor:
    """The probability mass that lies outside the support, and that the projection so moves to its ends."""
    return (probabilities * ((atoms < support[0]) | (atoms > support[-1]))).sum(1)


def categorical_loss(log_probs: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The cross-entropy to a target distribution [B, N], and the KL divergence, which has no gradient."""
    cross_entropy = -(target * log_probs).sum(-1)
    kl = cross_entropy.detach() + torch.xlogy(target, target).sum(-1)
    return cross_entropy, kl.clamp(min=0)


def midpoints(count: int, device: torch.device) -> Tensor:
    """The levels [1, count] in the middle of that many equal shares of probability."""
    return (torch.arange(count, device=device)[None] + 0.5) / count


def quantile_loss(predicted: Tensor, levels: Tensor, target: Tensor, kappa: float) -> tuple[Tensor, Tensor]:
    """|level - 1[u < 0]| × Huber(u) / κ, for u = target - predicted (Dabney et al. 2018). κ = 0 takes |u| instead.

    It is summed over the predicted quantiles [B, N] and averaged over the target's samples [B, M]. The second result is
    the mean of |u|, which has no gradient.
    """
    errors = target[:, None, :] - predicted[:, :, None]
    distances = nn.functional.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none", beta=kappa)
    weights = torch.where(errors < 0, 1 - levels[:, :, None], levels[:, :, None])
    losses = (weights * distances).mean(2).sum(1)
    return losses, errors.detach().abs().mean((1, 2))


def soft_policy(q_values: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """π = softmax(Q / τ), and τ log π, which stays finite where π is 0."""
    advantages = q_values - q_values.amax(1, keepdim=True)
    logits = advantages / temperature
    policy = logits.softmax(1)
    return policy, advantages - temperature * logits.logsumexp(1, keepdim=True)


def masked_output(network: Callable[[Observation], Tensor], observation: Observation) -> Tensor:
    """Q-values with forbidden actions ruled out. Under C51 those get all their mass on the lowest atom."""
    output = network(observation)
    if output.ndim == 2 or "action_mask" not in observation:
        return masked(output, observation)
    lowest = torch.arange(output.shape[2], device=output.device).clamp(max=1) * FORBIDDEN
    return torch.where(observation["action_mask"][:, :, None], output, lowest)


def mean_of(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.stack(list(tensors)).mean(0)


def mean_terms(each: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: mean_of([terms[name] for terms in each]) for name in each[0]}
