"""What A2C and PPO share: their common settings, and what a custom loss and DrQ do to their losses."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, NamedTuple, TypeAlias

import torch
from torch import Tensor

from ..core.algorithm import Algorithm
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
from .policy_losses import drac_regularizer


class Minibatch(NamedTuple):
    """Actions, behaviour log-probabilities and values, advantages and returns. All [B], but for some actions."""

    actions: Tensor
    log_probs: Tensor
    values: Tensor
    advantages: Tensor
    returns: Tensor

    @staticmethod
    def columns(rollout: RolloutBatch, advantages: Array, returns: Array) -> dict[str, Array]:
        return {"actions": rollout.actions, **rollout.extras, "advantages": advantages, "returns": returns}


class Output(NamedTuple):
    policy: Distribution
    values: Tensor
    features: Tensor | None = None  # the encoder's, for a custom loss


Loss: TypeAlias = Callable[..., Tensors]  # of its schedules' values, the policy, the values and a `Minibatch`


class ActorCriticAlgorithm(Algorithm):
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
    """Takes steps on an algorithm's loss, replaced by `algo.custom_loss` and extended by DrQ where those are set."""

    def __init__(self, algo: Algorithm, loss: Loss, network: ActorCritic, context: LearnerContext) -> None:
        self._loss = context.compiled(loss)
        self._network = network
        self._context = context
        self._custom_loss = CustomLoss(algo, network, context) if algo.custom_loss else None
        self._has_training_mode = has_training_mode(network)  # as with dropout, which actors have off

    def acting_output(self, observation: Observation) -> Output:
        """What an actor would get from the network now. Given to `step`, it saves a pass where it can."""
        if self._has_training_mode:
            with torch.no_grad(), eval_mode(self._network):
                return self._output(observation)
        with torch.set_grad_enabled(not self._context.uses_graphs):
            return self._output(observation)

    def step(
        self,
        schedules: Sequence[float],  # the first arguments of the loss
        observation: Observation,
        columns: Mapping[str, Tensor],
        at: Progress,
        acting_output: Output | None = None,
    ) -> None:
        context = self._context
        shifted = context.augmented([observation])[0] if context.drq.enabled else None
        agent_steps = at.agent_steps if self._custom_loss else 0  # each new whole number would need a new graph
        output = None if context.uses_graphs or self._has_training_mode else acting_output
        context.step(self._terms, schedules, observation, shifted, Minibatch(**columns), output, agent_steps)

    def _terms(
        self,
        schedules: Sequence[float],
        observation: Observation,
        shifted: Observation | None,
        minibatch: Minibatch,
        output: Output | None,
        agent_steps: int,
    ) -> Tensors:
        def terms_of(output: Output, minibatch: Minibatch) -> Tensors:
            policy, values, features = output
            default = functools.partial(self._loss, *schedules, policy, values, minibatch)
            if self._custom_loss is None:
                return default()
            assert features is not None
            observations = packed(observation)
            batch = PolicyBatch(self._network, observations, policy, values, *minibatch, agent_steps, default, features)
            return self._custom_loss.policy_terms(batch)

        adjusted = minibatch
        if output is None:
            output, adjusted = self._training_pass(observation, minibatch)
        terms = terms_of(output, adjusted)
        if shifted is None:
            return terms

        drq = self._context.drq
        augmented, adjusted = self._training_pass(shifted, minibatch)
        if drq.mode == "drac":
            regularizer = drac_regularizer(output.policy, output.values, augmented.policy, augmented.values)
            return terms | {"loss": terms["loss"] + drq.drac_weight * regularizer, "drac_loss": regularizer}
        augmented_loss = terms_of(augmented, adjusted)["loss"]
        return terms | {"loss": (terms["loss"] + augmented_loss) / 2, "augmented_loss": augmented_loss}

    def _training_pass(self, observation: Observation, minibatch: Minibatch) -> tuple[Output, Minibatch]:
        """The actors' records move by as much as dropout moves this pass, so that a ratio measures only learning."""
        if not self._has_training_mode:
            return self._output(observation), minibatch
        acting = self.acting_output(observation)
        output = self._output(observation)
        log_probs = output.policy.log_prob(minibatch.actions).detach()
        log_prob_shift = log_probs - acting.policy.log_prob(minibatch.actions)
        value_shift = output.values.detach() - acting.values
        adjusted = minibatch._replace(
            log_probs=minibatch.log_probs + log_prob_shift, values=minibatch.values + value_shift
        )
        return output, adjusted

    def _output(self, observation: Observation) -> Output:
        if self._custom_loss is None:
            return Output(*self._network(observation))
        (policy, values), features = output_and_features(self._network, observation)
        return Output(policy, values, features)
