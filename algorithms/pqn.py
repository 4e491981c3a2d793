"""PQN (Gallici et al. 2024): Q(λ) on fresh rollouts, with layer norm in place of replay and a target network."""

from typing import Annotated

import numpy as np
from pydantic import Field
from torch import Tensor, nn

from ..core.algorithm import Algorithm, RolloutSpec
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
from ..core.spaces import Spaces
from ..networks.distributions import of_actions
from ..networks.initialization import with_init
from ..networks.observations import masked
from ..networks.torso import Torso
from .policies import EpsilonGreedy
from .returns import lambda_returns

_SPANS_RUN = Condition(
    "where algo.epsilon is linear and has no over_steps",
    lambda algo: not (algo.epsilon.points or algo.epsilon.over_steps),
)


class QNetwork(Torso):
    def __init__(self, net: NetConfig, spaces: Spaces) -> None:
        super().__init__(net, spaces, convolution_norm=nn.LayerNorm if net.layer_norm else None)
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


class PQN(Algorithm):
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

    def loss(self, network: QNetwork, observation: Observation, batch: Tensors) -> Tensors:
        q_values = of_actions(network(observation), batch["actions"])
        errors = batch["returns"] - q_values
        return {"loss": errors.square(), "q_value": q_values, "td_error": errors.abs()}

    def learner(self, network: QNetwork, context: LearnerContext) -> Update:
        loss = context.compiled(self.loss)

        def highest_q_value(observation: Observation) -> Tensor:
            return masked(network(observation), observation).amax(1)

        def update(rollout: RolloutBatch, at: Progress) -> None:
            # The targets are computed once a round, and an exploratory action does not cut the trace.
            values = rollout.extras["values"]
            next_values = rollout.next_values(values, highest_q_value)
            returns = lambda_returns(
                rollout.rewards, rollout.discounts, next_values, rollout.episode_over, self.q_lambda
            )
            columns = {"actions": rollout.actions, "returns": returns}
            for observation, batch in rollout.minibatches(columns, self.epochs, self.minibatch_size):
                context.step(loss, network, observation, batch)

        return update

    def options(self) -> set[str]:
        return {"eval.epsilon", "env.action_mask", "net.recurrent"}

    def metrics(self, at: Progress) -> dict[str, float]:
        return {"epsilon": self.epsilon_at(at)}
