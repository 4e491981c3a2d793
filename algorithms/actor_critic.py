"""What A2C and PPO share: their common settings, and what a custom loss and DrQ do to their losses."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, NamedTuple, TypeAlias

import torch
from torch import Tensor

from ..core.algorithm import Algorithm
from ..core.numbers import Count, Fraction, NonNegative
from ..core.protocols import LearnerContext, Observation, Progress, RolloutBatch, Tensors
from ..core.schedules import Schedule, constant
from ..core.sections import DISCRETE
from ..core.spaces import Array
from ..networks.actor_critic import ActorCritic
from ..networks.distributions import Distribution
from ..networks.observations import packed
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
    value_weight: NonNegative = 0.5
    entropy_weight: Schedule = constant(0.01)
    normalize_advantages: bool = False
    random_env_steps: Annotated[Count, DISCRETE] = 0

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

    def preview(self, observation: Observation) -> Output:
        """The network's output before a step. Given to `step`, it saves a pass, unless that is part of a graph."""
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
        output = None if context.uses_graphs else preview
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
        def terms_of(output: Output) -> Tensors:
            default = functools.partial(self._loss, *schedules, *output, minibatch)
            if self._custom is None:
                return default()
            features = self._custom.latest_features()
            batch = PolicyBatch(self._network, packed(observation), *output, *minibatch, steps, default, features)
            return {name: term.mean() for name, term in self._custom(batch).items()}

        output = output or self._network(observation)
        terms, drq = terms_of(output), self._context.drq
        if shifted is None:
            return terms
        augmented = self._network(shifted)
        if drq.mode == "drac":
            regularizer = drac_regularizer(*output, *augmented)
            return terms | {"loss": terms["loss"] + drq.drac_weight * regularizer, "drac_loss": regularizer}
        augmented_loss = terms_of(augmented)["loss"]
        return terms | {"loss": (terms["loss"] + augmented_loss) / 2, "augmented_loss": augmented_loss}
