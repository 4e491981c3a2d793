"""PQN (Gallici et al. 2024): Q(λ) on fresh rollouts, with layer norm in place of replay and a target network."""

from typing import Annotated, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from ..core.algorithm import RolloutSpec
from ..core.fields import Condition, Fraction, Positive, PositiveCount
from ..core.protocols import (
    Draws,
    LearnerContext,
    Observation,
    PolicyContext,
    PolicyOutput,
    Progress,
    RolloutBatch,
    Tensors,
    TimeStep,
    Update,
)
from ..core.schedules import FractionSchedule, Schedule
from ..core.sections import NetConfig
from ..core.spaces import Array, Spaces
from ..networks.distributions import of_actions
from ..networks.hadamax import ChannelNorm
from ..networks.initialization import with_init
from ..networks.observations import masked
from ..networks.torso import Torso
from .extensible import Extensible, Learner
from .policies import EpsilonGreedy
from .returns import lambda_returns

_SPANS_RUN = Condition(
    "where algo.epsilon is linear and has no over_steps",
    lambda algo: not (algo.epsilon.points or algo.epsilon.over_steps),
)


class QNetwork(Torso):
    def __init__(self, net: NetConfig, spaces: Spaces) -> None:
        def norm(shape: list[int]) -> nn.Module:
            return ChannelNorm(shape[0]) if net.layer_norm_over == "channels" else nn.LayerNorm(shape)

        super().__init__(net, spaces, convolution_norm=norm if net.layer_norm else None)
        self.action_head = with_init(nn.Linear(self.width, spaces.action_count))

    def forward(self, observation: Observation | Tensor) -> Tensor:
        return self.action_head(super().forward(observation))  # type: ignore[no-any-return]


class EpsilonGreedyWithValues(EpsilonGreedy):
    """Records each step's highest Q-value as `values`, so that the targets need no second forward pass."""

    def draw(self, step: TimeStep, at: Progress) -> Draws:
        explores, random_actions = self.explore(step, at)

        def choose(outputs: Tensors) -> PolicyOutput:
            actions = np.where(explores, random_actions, outputs["action"].numpy())
            return PolicyOutput(actions, {"values": outputs["q_values"].numpy().max(1)})

        return Draws({}, choose)


class QMinibatch(NamedTuple):
    observation: Observation
    actions: Tensor


class PQN(Extensible):
    default_preset = "pqn"

    q_lambda: Fraction = 0.65
    """The λ of the Q(λ) returns."""
    epochs: PositiveCount = 4
    """The number of passes over a round."""
    minibatch_size: Annotated[PositiveCount, Field(le=65_536)] = 256
    """A round is split evenly into minibatches of at most this size."""
    epsilon: FractionSchedule = Schedule(start=1.0, end=0.01)
    """The chance of a random action. A schedule."""
    exploration_fraction: Annotated[Positive, Field(le=1), _SPANS_RUN] = 0.1
    """The share of the run over which ε falls, if its schedule has no `over_steps`."""

    def experience(self) -> RolloutSpec:
        return RolloutSpec()

    def network(self, net: NetConfig, spaces: Spaces) -> QNetwork:
        return QNetwork(net, spaces)

    def policy(self, network: QNetwork, context: PolicyContext) -> EpsilonGreedyWithValues:
        return EpsilonGreedyWithValues(network, self.epsilon_at, context, network)

    def epsilon_at(self, at: Progress) -> float:
        return self.epsilon.at(at.agent_steps, max(1, round(self.exploration_fraction * at.budget)))

    def targets(self, rollout: RolloutBatch, learner: Learner) -> dict[str, Array]:
        """They are computed once a round, and an exploratory action does not cut the trace."""

        def highest_q_value(observation: Observation) -> Tensor:
            return masked(learner.network(observation), observation).amax(1)

        next_values = rollout.next_values(rollout.extras["values"], highest_q_value)
        returns = lambda_returns(rollout.rewards, rollout.discounts, next_values, rollout.episode_over, self.q_lambda)
        return {"returns": returns}

    def losses(self, batch: QMinibatch, targets: Tensors, learner: Learner) -> Tensors:
        q_values = of_actions(learner.network(batch.observation), batch.actions)
        errors = targets["returns"] - q_values
        return {"loss": errors.square(), "q_value": q_values, "td_error": errors.abs()}

    def learner(self, network: QNetwork, context: LearnerContext) -> Update:
        learner = self._set_up(network, context)
        schedules_at = self._schedules()
        losses = context.compiled(self._checked_losses)

        def terms(batch: QMinibatch, targets: Tensors, schedules: dict[str, float]) -> Tensors:
            return losses(batch, targets, learner._replace(schedules=schedules))

        def update(rollout: RolloutBatch, at: Progress) -> None:
            schedules = schedules_at(at)
            with torch.no_grad():
                targets = self.targets(rollout, learner._replace(schedules=schedules))
            self._check_targets(targets, {"returns": rollout.rewards.shape})
            columns = {**targets, "_actions": rollout.actions}
            for observation, rows in rollout.minibatches(columns, self.epochs, self.minibatch_size):
                context.step(terms, QMinibatch(observation, rows.pop("_actions")), rows, schedules)
            self.after_update(network, context, at)

        return update

    def options(self) -> set[str]:
        return {"eval.epsilon", "env.action_mask", "net.recurrent", "net.layer_norm_over"}

    def metrics(self, at: Progress) -> dict[str, float]:
        return {"epsilon": self.epsilon_at(at)}
