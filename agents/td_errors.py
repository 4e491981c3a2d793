"""The Q-learning losses, per transition. The learner descends them, and actors can take priorities from them."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from joyride.agents.q_network import QNetwork
from joyride.core.config import AlgoConfig


class TdLosses(NamedTuple):
    losses: Tensor  # [B], like the others
    priorities: Tensor
    q_values: Tensor  # of the actions taken


def td_losses(
    online: QNetwork,
    target: QNetwork,
    algo: AlgoConfig,
    observations: Tensor,
    actions: Tensor,
    returns: Tensor,
    discounts: Tensor,
    next_observations: Tensor,
) -> TdLosses:
    """Regresses Q(s, a) on return + discount * Q_target(s', a'), or under C51 its distribution on that one's.

    a' is the target network's best action, or under double Q-learning (van Hasselt et al. 2016) the online one's.
    The priority is the size of the TD error, or under C51 the KL divergence (Hessel et al. 2018).
    """
    rows = torch.arange(len(actions), device=actions.device)
    with torch.no_grad():
        next_output = target(next_observations)
        next_actions = online.q_values(online(next_observations) if algo.double else next_output).argmax(-1)
        bootstrap = next_output[rows, next_actions]
    prediction = online(observations)[rows, actions]
    q_values = online.q_values(prediction.detach())

    if algo.distributional:
        wanted = project(bootstrap.exp(), returns[:, None] + discounts[:, None] * online.support, online.support)
        cross_entropy = -(wanted * prediction).sum(-1)
        divergence = cross_entropy.detach() + torch.xlogy(wanted, wanted).sum(-1)
        return TdLosses(cross_entropy, divergence.clamp(min=0), q_values)

    wanted = returns + discounts * bootstrap
    distance = nn.functional.huber_loss if algo.loss == "huber" else nn.functional.mse_loss
    return TdLosses(distance(prediction, wanted, reduction="none"), (wanted - q_values).abs(), q_values)


def project(probabilities: Tensor, atoms: Tensor, support: Tensor) -> Tensor:
    """Moves the mass at `atoms` [B, N] onto the evenly spaced `support` [N], split between the two nearest points.

    This is equation 7 of Bellemare et al. 2017 as written. It takes no index, so rounding cannot send one out of range.
    """
    last = len(support) - 1
    positions = ((atoms - support[0]) / (support[-1] - support[0]) * last).clamp(0, last)
    nearness = (1 - (positions[:, :, None] - torch.arange(last + 1, device=support.device)).abs()).clamp(min=0)
    return (probabilities[:, :, None] * nearness).sum(1)
