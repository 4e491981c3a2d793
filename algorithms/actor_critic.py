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
from .custom_loss import CustomLoss, PolicyBatch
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


Output: TypeAlias = tuple[Distribution, Tensor]
Loss: TypeAlias = Callable[..., Tensors]  # of its schedules' values, an `Output` and a `Minibatch`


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
        options = {"algo.custom_loss", "net.shared", "net.stream_hidden", "drq.enabled", "drq.mode", "eval.greedy"}
        return options | {"env.action_mask", "env.action_heads", "net.recurrent"}

    @property
    def standardized_columns(self) -> list[str]:
        return ["advantages"] if self.normalize_advantages else []


class Objective:
    """Takes steps on an algorithm's loss, replaced by `algo.custom_loss` and extended by DrQ where those are set."""

    def __init__(self, algo: Algorithm, loss: Loss, network: ActorCritic, context: LearnerContext) -> None:
        self._loss, self._network, self._context = context.compiled(loss), network, context
        self._custom = CustomLoss(algo, network, context) if algo.custom_loss else None
        self._acts_otherwise = has_training_mode(network)

    def preview(self, observation: Observation) -> Output:
        """What an actor would get from the network now. Given to `step`, it saves a pass where it can."""
        if self._acts_otherwise:
            return self._acting_output(observation)
        with torch.set_grad_enabled(not self._context.uses_graphs):
            return self._network(observation)  # type: ignore[no-any-return]

    def step(
        self,
        schedules: Sequence[float],  # the first arguments of the loss
        observation: Observation,
        columns: Mapping[str, Tensor],
        at: Progress,
        preview: Output | None = None,
    ) -> None:
        context = self._context
        shifted = context.augmented([observation])[0] if context.drq.enabled else None
        steps = at.agent_steps if self._custom else 0  # each new whole number would need a new graph
        output = None if context.uses_graphs or self._acts_otherwise else preview
        context.step(self._terms, schedules, observation, shifted, Minibatch(**columns), output, steps)

    def _terms(
        self,
        schedules: Sequence[float],
        observation: Observation,
        shifted: Observation | None,
        minibatch: Minibatch,
        output: Output | None,
        steps: int,
    ) -> Tensors:
        def terms_of(output: Output, minibatch: Minibatch) -> Tensors:
            default = functools.partial(self._loss, *schedules, *output, minibatch)
            if self._custom is None:
                return default()
            features = self._custom.latest_features()
            batch = PolicyBatch(self._network, packed(observation), *output, *minibatch, steps, default, features)
            return {name: term.mean() for name, term in self._custom(batch).items()}

        output, recorded = (output, minibatch) if output else self._training_pass(observation, minibatch)
        terms, drq = terms_of(output, recorded), self._context.drq
        if shifted is None:
            return terms
        augmented, recorded = self._training_pass(shifted, minibatch)
        if drq.mode == "drac":
            regularizer = drac_regularizer(*output, *augmented)
            return terms | {"loss": terms["loss"] + drq.drac_weight * regularizer, "drac_loss": regularizer}
        augmented_loss = terms_of(augmented, recorded)["loss"]
        return terms | {"loss": (terms["loss"] + augmented_loss) / 2, "augmented_loss": augmented_loss}

    def _training_pass(self, observation: Observation, minibatch: Minibatch) -> tuple[Output, Minibatch]:
        """The actors' records move by as much as dropout moves this pass, so that a ratio measures only learning."""
        if not self._acts_otherwise:
            return self._network(observation), minibatch
        acting_policy, acting_values = self._acting_output(observation)
        policy, values = self._network(observation)
        log_prob_shift = policy.log_prob(minibatch.actions).detach() - acting_policy.log_prob(minibatch.actions)
        value_shift = values.detach() - acting_values
        moved = minibatch._replace(
            log_probs=minibatch.log_probs + log_prob_shift, values=minibatch.values + value_shift
        )
        return (policy, values), moved

    def _acting_output(self, observation: Observation) -> Output:
        with torch.no_grad(), eval_mode(self._network):
            return self._network(observation)  # type: ignore[no-any-return]
