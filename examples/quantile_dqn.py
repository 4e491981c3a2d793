"""An algorithm outside the package: QR-DQN (Dabney et al. 2018). From this folder:

joyride train CartPole-v1 --set algo.name=quantile_dqn:QuantileDQN --set algo.quantiles=32 --steps 100k
"""

from collections.abc import Callable, Mapping

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

import joyride


class QuantileNetwork(nn.Module):
    def __init__(self, net: joyride.NetConfig, spaces: joyride.Spaces, quantiles: int) -> None:
        super().__init__()
        self.torso = joyride.Torso(net, spaces)
        self.head = nn.Linear(self.torso.width, spaces.action_count * quantiles)
        self.quantiles = quantiles

    def forward(self, observation: Mapping[str, Tensor]) -> Tensor:
        """Quantiles of the return, [B, actions, quantiles]."""
        return self.head(self.torso(observation)).unflatten(1, (-1, self.quantiles))


def quantile_huber_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Summed over the predicted quantiles [B, N], and averaged over the target's samples [B, M]."""
    count = predicted.shape[1]
    levels = (torch.arange(count, device=predicted.device)[:, None] + 0.5) / count
    errors = target[:, None, :] - predicted[:, :, None]
    huber = nn.functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")
    return ((levels - (errors < 0).float()).abs() * huber).mean(2).sum(1)


class QuantileDQN(joyride.Algorithm):
    default_preset = "dqn-fast"  # for the settings that are not below

    quantiles: PositiveInt = 200
    minibatch_size: PositiveInt = 32
    steps_per_update: PositiveFloat = 8
    n_step: PositiveInt = 5
    target_every_steps: PositiveInt = 2000
    epsilon: joyride.Schedule = joyride.Schedule(start=1, end=0.001, over_steps=30_000)

    def experience(self) -> joyride.TransitionSpec:
        return joyride.TransitionSpec(self.minibatch_size, self.steps_per_update, self.n_step)

    def network(self, net: joyride.NetConfig, spaces: joyride.Spaces) -> QuantileNetwork:
        return QuantileNetwork(net, spaces, self.quantiles)

    def policy(self, network: QuantileNetwork, context: joyride.PolicyContext) -> joyride.EpsilonGreedy:
        return joyride.EpsilonGreedy(lambda seen: network(seen).mean(2), lambda at: at.value(self.epsilon), context)

    def learner(self, network: QuantileNetwork, context: joyride.LearnerContext) -> Callable[..., Tensor]:
        target_network = context.target_network()

        def loss(batch: joyride.TransitionBatch) -> tuple[dict[str, Tensor], Tensor]:
            rows = torch.arange(len(batch.actions), device=batch.actions.device)
            next_quantiles = target_network(batch.next_observation)
            best = next_quantiles[rows, joyride.masked(next_quantiles.mean(2), batch.next_observation).argmax(1)]
            target = batch.returns[:, None] + batch.discounts[:, None] * best

            predicted = network(batch.observation)[rows, batch.actions]
            losses = quantile_huber_loss(predicted, target)
            return {"loss": batch.weights * losses, "q_value": predicted}, losses

        def update(batch: joyride.TransitionBatch, at: joyride.Progress) -> Tensor:
            _, priorities = context.step(loss, batch)
            if at.is_due(self.target_every_steps):
                context.update_target()
            return priorities

        return update

    def options(self) -> set[str]:
        return {"eval.epsilon", "env.action_mask"}

    def metrics(self, at: joyride.Progress) -> dict[str, float]:
        return {"epsilon": at.value(self.epsilon)}
