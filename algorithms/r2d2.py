"""R2D2 (Kapturowski et al. 2019): recurrent Q-learning on sequences from replay, with stored state and burn-in."""

import functools
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from ..core.algorithm import SequenceSpec
from ..core.fields import Condition, Count, Fraction, PositiveCount
from ..core.protocols import LearnerContext, Observation, PolicyContext, Progress, SequenceBatch, Tensors, Update
from ..core.schedules import FractionSchedule, Schedule, highest
from ..core.sections import NetConfig
from ..core.spaces import Spaces
from ..networks.distributions import of_actions
from ..networks.initialization import linear_with_init
from ..networks.observations import masked
from ..networks.torso import Torso
from .policies import EpsilonGreedy
from .q_learning import QLearning, default_epsilon

_RESCALING_EPS = 1e-3
_RECURRENT = Condition("with net.recurrent", lambda net: net.recurrent is not None, "net")


def rescaled(values: Tensor) -> Tensor:
    """h(x) = sign(x) (√(|x| + 1) - 1) + εx (Pohlen et al. 2018), which takes the place of reward clipping."""
    return values.sign() * ((values.abs() + 1).sqrt() - 1) + _RESCALING_EPS * values


def unscaled(values: Tensor) -> Tensor:
    """The inverse of h. The usual formula subtracts two numbers near 1, and loses three digits."""
    shifted = values.abs() + 1 + _RESCALING_EPS
    root = 2 * shifted / ((1 + 4 * _RESCALING_EPS * shifted).sqrt() + 1)
    return values.sign() * (root.square() - 1)


def n_step_returns(batch: SequenceBatch, values: Tensor, most: int, n_step: Tensor | float | None = None) -> Tensor:
    """[B, T], from the rows' values [B, T + 1]. A return ends early at the end of its episode or its sequence.

    An `n_step` below `most` only masks the first passes, so that one CUDA graph serves a whole schedule.
    """
    returns = values
    for left in reversed(range(most)):
        is_step = batch.is_step if n_step is None else batch.is_step & (left < n_step)
        longer = torch.where(is_step, batch.rewards + batch.discounts * returns[:, 1:], values[:, :-1])
        returns = torch.cat([longer, values[:, -1:]], 1)
    return returns[:, :-1]


class QNetwork(Torso):
    def __init__(self, net: NetConfig, spaces: Spaces, algo: "R2D2") -> None:
        super().__init__(net, spaces, feedback=algo.feedback)
        self.action_head = linear_with_init(self.width, spaces.action_count)
        self.value_head = linear_with_init(self.width, 1) if algo.dueling else None

    def forward(self, observation: Observation | Tensor) -> Tensor:
        """Q-values, after the value rescaling."""
        action_features, value_features = self.towers(observation)
        output: Tensor = self.action_head(action_features).float()
        if self.value_head is not None:
            output = self.value_head(value_features).float() + output - output.mean(1, keepdim=True)
        return output


class R2D2(QLearning):
    default_preset = "r2d2"

    epsilon: FractionSchedule = Field(default_factory=default_epsilon)
    """The chance of a random action. A schedule.
    Default: 1 to 0.01 over 1M steps; 0.4 with `algo.per_actor_epsilon`"""
    sequence_length: Annotated[PositiveCount, Field(le=4096)] = 80
    """How many steps of a sequence are learned from."""
    burn_in: Annotated[Count, Field(le=4096)] = 40
    """How many steps before a sequence only bring the LSTM's state up to date."""
    feedback: Annotated[bool, _RECURRENT] = True
    """The LSTM also gets the previous action and reward."""
    value_rescaling: bool = True
    """The network learns h(value), which is roughly the value's square root."""
    priority_max_weight: Fraction = 0.9
    """The share of a sequence's largest error in its priority. The rest is its mean error."""

    def experience(self) -> SequenceSpec:
        return SequenceSpec(self.minibatch_size, self.steps_per_update, self.sequence_length, self.burn_in)

    def network(self, net: NetConfig, spaces: Spaces) -> QNetwork:
        return QNetwork(net, spaces, self)

    def policy(self, network: QNetwork, context: PolicyContext) -> EpsilonGreedy:
        def q_values(observation: Observation) -> Tensor:
            return self._unscaled(network(observation))

        return EpsilonGreedy(q_values, functools.partial(self.epsilons, context), context, network)

    def unrolled(self, network: nn.Module, batch: SequenceBatch) -> Tensor:
        """The outputs [B, T + 1, actions], from the stored state as the burn-in leaves it."""
        assert isinstance(network, Torso)
        state = batch.policy_state
        if batch.burn_in:
            with torch.no_grad():
                _, state = network.unroll(batch.burn_in.with_state(state))
        output = masked(network(batch.steps.with_state(state)), batch.steps.observation)
        return output.view(len(batch.weights), -1, output.shape[1])

    def terms(
        self, online: QNetwork, target: nn.Module, batch: SequenceBatch, n_step: Tensor | float | None = None
    ) -> tuple[Tensors, Tensor]:
        """The loss terms, and the priorities."""
        output = self.unrolled(online, batch)
        with torch.no_grad():
            target_output = self.unrolled(target, batch)
            best = (output if self.double else target_output).argmax(2, keepdim=True)
            values = self._unscaled(target_output.gather(2, best).squeeze(2))
            returns = n_step_returns(batch, values, round(highest(self.n_step)), n_step)
            td_target = rescaled(returns) if self.value_rescaling else returns
        prediction = of_actions(output[:, :-1], batch.actions)
        errors = torch.where(batch.is_step, td_target - prediction, 0)
        loss = batch.weights * errors.square().sum(1) / 2

        steps = batch.is_step.sum(1).clamp(min=1)
        absolute_errors = errors.detach().abs()
        mean_error = absolute_errors.sum(1) / steps
        priorities = mean_error.lerp(absolute_errors.amax(1), self.priority_max_weight)
        q_value = torch.where(batch.is_step, self._unscaled(prediction.detach()), 0).sum(1) / steps
        return {"loss": loss, "q_value": q_value, "td_error": mean_error}, priorities

    def learner(self, network: QNetwork, context: LearnerContext) -> Update:
        target = context.target_network()
        compiled_terms = context.compiled(self.terms)

        def update(batch: SequenceBatch, at: Progress) -> Tensor:
            n_step = float(round(at.value(self.n_step))) if isinstance(self.n_step, Schedule) else None
            _, priorities = context.step(compiled_terms, network, target, batch, n_step)
            self.update_target_if_due(context, at)
            return priorities

        return update

    def options(self) -> set[str]:
        return super().options() | {"net.recurrent"}

    def _unscaled(self, output: Tensor) -> Tensor:
        return unscaled(output) if self.value_rescaling else output
