"""What A2C and PPO share: their common settings, and what a custom loss and DrQ do to their losses."""

import functools
from collections.abc import Callable, Mapping
from typing import Annotated, NamedTuple, TypeAlias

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
Loss: TypeAlias = Callable[[Distribution, Tensor, Minibatch], Tensors]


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
    """An algorithm's loss, replaced by `algo.custom_loss` and extended by DrQ where those are set."""

    def __init__(self, algo: Algorithm, network: ActorCritic, context: LearnerContext) -> None:
        self._network, self._context = network, context
        self._custom = CustomLoss(algo, network, context) if algo.custom_loss else None

    def __call__(
        self, loss: Loss, observation: Observation, output: Output, columns: Mapping[str, Tensor], at: Progress
    ) -> Tensors:
        def terms_of(output: Output) -> Tensors:
            default = functools.partial(loss, *output, minibatch := Minibatch(**columns))
            if self._custom is None:
                return default()
            features = self._custom.latest_features()
            batch = PolicyBatch(
                self._network, packed(observation), *output, *minibatch, at.agent_steps, default, features
            )
            return {name: term.mean() for name, term in self._custom(batch).items()}

        terms, drq = terms_of(output), self._context.drq
        if not drq.enabled:
            return terms
        augmented = self._network(*self._context.augmented([observation]))
        if drq.mode == "drac":
            regularizer = drac_regularizer(*output, *augmented)
            return terms | {"loss": terms["loss"] + drq.drac_weight * regularizer, "drac_loss": regularizer}
        augmented_loss = terms_of(augmented)["loss"]
        return terms | {"loss": (terms["loss"] + augmented_loss) / 2, "augmented_loss": augmented_loss}
