"""The Q-learning losses, per transition. The learner descends them, and actors can take priorities from them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..config.schema import AlgoConfig
from ..networks.q_network import QNetwork


class TdLosses(NamedTuple):
    losses: Tensor  # [B], like the others
    priorities: Tensor
    q_values: Tensor  # of the actions taken


class Batch(NamedTuple):
    """`core.transitions.Transitions`, as tensors."""

    observations: Tensor
    actions: Tensor
    returns: Tensor
    discounts: Tensor
    next_observations: Tensor


def td_losses(
    online: QNetwork,
    target: Callable[[Tensor, Tensor | None], Tensor],
    algo: AlgoConfig,
    batch: Batch,
    shifts: Sequence[Tensor | None] = (None,),
    next_shifts: Sequence[Tensor | None] = (None,),
) -> TdLosses:
    """Regresses Q(s, a) on return + discount * Q_target(s', a'), or under C51 its distribution on that one's.

    a' is the target network's best action, or under double Q-learning (van Hasselt et al. 2016) the online one's.
    The priority is the size of the TD error, or under C51 the KL divergence (Hessel et al. 2018).
    DrQ (Kostrikov et al. 2020) averages the target over `next_shifts` of s', and the loss over `shifts` of s.
    """
    rows = torch.arange(len(batch.actions), device=batch.actions.device)

    @torch.no_grad()
    def wanted_from(shift: Tensor | None) -> Tensor:
        output = target(batch.next_observations, shift)
        best = online.q_values(online(batch.next_observations, shift) if algo.double else output).argmax(-1)
        if not algo.distributional:
            return batch.returns + batch.discounts * output[rows, best]
        atoms = batch.returns[:, None] + batch.discounts[:, None] * online.support
        return project(output[rows, best].exp(), atoms, online.support)

    def losses_from(shift: Tensor | None, wanted: Tensor) -> TdLosses:
        prediction = online(batch.observations, shift)[rows, batch.actions]
        q_values = online.q_values(prediction.detach())
        if algo.distributional:
            cross_entropy = -(wanted * prediction).sum(-1)
            divergence = cross_entropy.detach() + torch.xlogy(wanted, wanted).sum(-1)
            return TdLosses(cross_entropy, divergence.clamp(min=0), q_values)
        distance = nn.functional.huber_loss if algo.loss == "huber" else nn.functional.mse_loss
        return TdLosses(distance(prediction, wanted, reduction="none"), (wanted - q_values).abs(), q_values)

    wanted = mean_of([wanted_from(shift) for shift in next_shifts])
    return TdLosses(*map(mean_of, zip(*(losses_from(shift, wanted) for shift in shifts), strict=True)))


def mean_of(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.stack(list(tensors)).mean(0)


def project(probabilities: Tensor, atoms: Tensor, support: Tensor) -> Tensor:
    """Moves the mass at `atoms` [B, N] onto the evenly spaced `support` [N], split between the two nearest points.

    This is equation 7 of Bellemare et al. 2017 as written. It takes no index, so rounding cannot send one out of range.
    """
    last = len(support) - 1
    positions = ((atoms - support[0]) / (support[-1] - support[0]) * last).clamp(0, last)
    nearness = (1 - (positions[:, :, None] - torch.arange(last + 1, device=support.device)).abs()).clamp(min=0)
    return (probabilities[:, :, None] * nearness).sum(1)
