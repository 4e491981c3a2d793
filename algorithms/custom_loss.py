"""What a user's loss is given, and what it has to return. docs/extending.md describes both."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import Tensor, nn

from ..core import user_code
from ..core.errors import InputError
from ..core.protocols import LearnerContext, Observation, Progress, Tensors, TransitionBatch
from ..networks.distributions import Distribution
from ..networks.observations import named_parts, packed
from ..networks.torso import Torso

_LOGGED_BY_ACTOR_CRITICS = {"explained_variance", "augmented_loss", "drac_loss"}


@dataclass(frozen=True)
class PolicyBatch:
    """A minibatch of A2C or PPO. Tensors are [B], but for the observations and continuous actions."""

    network: nn.Module
    observations: Tensor
    policy: Distribution  # the network's output for them, like `values`
    values: Tensor
    actions: Tensor
    actor_log_probs: Tensor
    actor_values: Tensor
    advantages: Tensor
    returns: Tensor
    agent_steps: int
    standard: Callable[[], Tensors]  # another name of `default_loss`

    def default_loss(self) -> Tensors:
        """The terms of the built-in loss."""
        return self.standard()


@dataclass(frozen=True)
class QBatch:
    """A batch of n-step transitions. Tensors are [B], but for the observations."""

    online: Callable[[Tensor], Tensor]  # observations to Q-values [B, actions]
    target: Callable[[Tensor], Tensor]
    observations: Tensor
    actions: Tensor
    returns: Tensor
    discounts: Tensor
    next_observations: Tensor
    agent_steps: int
    standard: Callable[[], Tensors]  # another name of `default_loss`

    def default_loss(self) -> Tensors:
        """The terms of the built-in loss."""
        return self.standard()

    @staticmethod
    def of(
        batch: TransitionBatch,
        online: Torso,
        before: Observation,
        target: Torso,
        after: Observation,
        at: Progress,
        default: Callable[[], Tensors],
    ) -> "QBatch":
        """Under DrQ, the online network shifts its input as `before` is shifted, and the target network as `after`."""
        return QBatch(
            lambda observations: online({**before, **named_parts(observations, online.spaces)}),
            lambda observations: target({**after, **named_parts(observations, target.spaces)}),
            packed(before),
            batch.actions,
            batch.returns,
            batch.discounts,
            packed(after),
            at.agent_steps,
            default,
        )


class CustomLoss:
    """A user's function, or a torch module, whose parameters are then trained and checkpointed."""

    def __init__(self, path: str, context: LearnerContext) -> None:
        self._path, self._function = path, user_code.find(path)
        if isinstance(self._function, type) and issubclass(self._function, nn.Module):
            with user_code.wrap_errors(f"making the loss {path}"):
                self._function = context.keep("custom_loss", self._function())
        elif isinstance(self._function, nn.Module):  # copied, so that one run does not train the next one's
            self._function = context.keep("custom_loss", copy.deepcopy(self._function))

    def __call__(self, batch: PolicyBatch | QBatch) -> Tensors:
        with user_code.wrap_errors(f"the loss {self._path}"):
            result = self._function(batch)
        terms = dict(result) if isinstance(result, Mapping) else {"loss": result}
        if "loss" not in terms or not all(isinstance(term, Tensor) for term in terms.values()):
            raise InputError(f"{self._path} should return a tensor, or a dict of tensors with one named 'loss'")
        if not terms["loss"].requires_grad:
            raise InputError(f"the loss that {self._path} returns does not depend on the network's parameters")
        if isinstance(batch, PolicyBatch) and (taken := terms.keys() & _LOGGED_BY_ACTOR_CRITICS):
            raise InputError(f"{self._path} names a term {min(taken)!r}, which is a built-in metric; rename it")
        for name in ("loss", "td_error") if isinstance(batch, QBatch) else ():
            if name in terms and terms[name].shape != batch.actions.shape:
                raise InputError(
                    f"{self._path} gave {name!r} the shape {tuple(terms[name].shape)}; "
                    "weights and priorities need one value for each transition"
                )
        return {name: term.float() for name, term in terms.items()}
