"""What A2C and PPO share: their common settings, and what a custom loss and DrQ do to their losses."""

import functools
from collections.abc import Mapping
from typing import Annotated, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core.fields import Count, Fraction, NonNegative
from ..core.protocols import LearnerContext, Observation, Progress, RolloutBatch, Tensors
from ..core.schedules import Schedule, constant
from ..core.sections import DISCRETE
from ..core.spaces import Array
from ..networks.actor_critic import ActorCritic
from ..networks.distributions import Distribution
from ..networks.observations import packed
from ..networks.torch_state import eval_mode, has_training_mode
from .custom_loss import CustomLoss, PolicyBatch, output_and_features
from .extensible import Extensible
from .policy_losses import drac_regularizer
from .returns import explained_variance


class Minibatch(NamedTuple):
    """What the losses of A2C and PPO are given. Each part has one row a step."""

    observation: Observation
    policy: Distribution  # the network's output for it, like `values`
    values: Tensor
    actions: Tensor
    actor_log_probs: Tensor
    actor_values: Tensor


class Output(NamedTuple):
    policy: Distribution
    values: Tensor
    features: Tensor | None = None  # the encoder's, for a custom loss


class ActorCriticAlgorithm(Extensible):
    takes_box_actions = True

    gae_lambda: Fraction = 0.95
    """The λ of generalised advantage estimation. 1 gives n-step returns."""
    value_weight: NonNegative = 0.5
    """The weight of the squared value error."""
    entropy_weight: Schedule = constant(0.01)
    """The weight of the entropy bonus. A schedule."""
    normalize_advantages: bool = False
    """Standardise the advantages in each minibatch."""
    random_env_steps: Annotated[Count, DISCRETE] = 0
    """Discrete actions are uniformly random for this many first steps of each environment."""

    def options(self) -> set[str]:
        return {
            "algo.custom_loss",
            "drq.enabled",
            "drq.mode",
            "env.action_heads",
            "env.action_mask",
            "eval.greedy",
            "net.recurrent",
            "net.shared",
            "net.stream_hidden",
        }

    @property
    def standardized_columns(self) -> list[str]:
        return ["advantages"] if self.normalize_advantages else []


class Objective:
    """Takes steps on an algorithm's losses, replaced by `algo.custom_loss` and extended by DrQ where those are set."""

    def __init__(self, algo: ActorCriticAlgorithm, network: ActorCritic, context: LearnerContext) -> None:
        self._algo = algo
        self._losses = context.compiled(algo._checked_losses)
        self._network = network
        self._context = context
        self._custom_loss = CustomLoss(algo, network, context) if algo.custom_loss else None
        self._has_training_mode = has_training_mode(network)  # as with dropout, which actors have off
        self._learner = algo._set_up(network, context)
        self._schedules = algo._schedules()

    def columns(self, rollout: RolloutBatch, at: Progress, acting_output: Output | None = None) -> dict[str, Array]:
        """The algorithm's targets, and the actors' records under names that begin with an underscore."""
        learner = self._learner._replace(schedules=self._schedules(at), output=lambda: acting_output)
        with torch.no_grad():
            targets = self._algo.targets(rollout, learner)
        values = rollout.extras["values"]
        self._algo._check_targets(targets, {"advantages": rollout.rewards.shape, "returns": values.shape})
        first = np.s_[:, :, 0] if values.ndim == 3 else np.s_[:]  # of several value heads
        self._context.log(explained_variance=explained_variance(values[first], targets["returns"][first]))
        return {**targets, "_actions": rollout.actions, "_log_probs": rollout.extras["log_probs"], "_values": values}

    def acting_output(self, observation: Observation) -> Output:
        """What an actor would get from the network now. Given to `step`, it saves a pass where it can."""
        if self._has_training_mode:
            with torch.no_grad(), eval_mode(self._network):
                return self._output(observation)
        with torch.set_grad_enabled(not self._context.uses_graphs):
            return self._output(observation)

    def step(
        self, observation: Observation, columns: Tensors, at: Progress, acting_output: Output | None = None
    ) -> None:
        context = self._context
        shifted = context.augmented([observation])[0] if context.drq.enabled else None
        agent_steps = at.agent_steps if self._custom_loss else 0  # each new whole number would need a new graph
        output = None if context.uses_graphs or self._has_training_mode else acting_output
        context.step(self._terms, self._schedules(at), observation, shifted, columns, output, agent_steps)

    def _terms(
        self,
        schedules: Mapping[str, float],
        observation: Observation,
        shifted: Observation | None,
        columns: Tensors,
        acting_output: Output | None,
        agent_steps: int,
    ) -> Tensors:
        learner = self._learner._replace(schedules=schedules)
        targets = dict(columns)
        records = targets.pop("_actions"), targets.pop("_log_probs"), targets.pop("_values")

        def terms_of(batch: Minibatch, features: Tensor | None) -> Tensors:
            default = functools.partial(self._losses, batch, targets, learner)
            if self._custom_loss is None:
                return default()
            assert features is not None
            rows = *batch[1:], targets["advantages"], targets["returns"]
            policy_batch = PolicyBatch(self._network, packed(observation), *rows, agent_steps, default, features)
            return self._custom_loss.policy_terms(policy_batch)

        batch, features = self._training_pass(observation, *records, acting_output)
        terms = terms_of(batch, features)
        if shifted is None:
            return terms

        drq = self._context.drq
        augmented, features = self._training_pass(shifted, *records)
        if drq.mode == "drac":
            regularizer = drac_regularizer(batch.policy, batch.values, augmented.policy, augmented.values)
            return terms | {"loss": terms["loss"] + drq.drac_weight * regularizer, "drac_loss": regularizer}
        augmented_loss = terms_of(augmented, features)["loss"]
        return terms | {"loss": (terms["loss"] + augmented_loss) / 2, "augmented_loss": augmented_loss}

    def _training_pass(
        self, observation: Observation, actions: Tensor, log_probs: Tensor, values: Tensor, output: Output | None = None
    ) -> tuple[Minibatch, Tensor | None]:
        """The actors' records move by as much as dropout moves this pass, so that a ratio measures only learning."""
        acting = self.acting_output(observation) if self._has_training_mode else None
        output = output or self._output(observation)
        if acting:
            log_probs = log_probs + (output.policy.log_prob(actions).detach() - acting.policy.log_prob(actions))
            values = values + (output.values.detach() - acting.values)
        return Minibatch(observation, output.policy, output.values, actions, log_probs, values), output.features

    def _output(self, observation: Observation) -> Output:
        if self._custom_loss is None:
            return Output(*self._network(observation))
        (policy, values), features = output_and_features(self._network, observation)
        return Output(policy, values, features)
