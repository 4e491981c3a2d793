"""What a user's own loss is given, and what it has to return. docs/extending.md describes both."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import Tensor, nn

from ..core import user_code
from ..core.errors import InputError
from ..networks.distributions import Distribution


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
    standard: Callable[[], dict[str, Tensor]]  # the terms of the built-in loss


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
    standard: Callable[[], dict[str, Tensor]]


class CustomLoss:
    def __init__(self, path: str) -> None:
        self._path = path
        self._function = user_code.find(path)

    def __call__(self, batch: PolicyBatch | QBatch) -> dict[str, Tensor]:
        with user_code.blamed_on(f"the loss {self._path}"):
            result = self._function(batch)
        terms = dict(result) if isinstance(result, Mapping) else {"loss": result}
        if "loss" not in terms or not all(isinstance(term, Tensor) for term in terms.values()):
            raise InputError(f"{self._path} should return a tensor, or a dict of tensors with one named 'loss'")
        if not terms["loss"].requires_grad:
            raise InputError(f"the loss that {self._path} returns does not depend on the network's parameters")
        for name in ("loss", "td_error") if isinstance(batch, QBatch) else ():
            if name in terms and terms[name].shape != batch.actions.shape:
                raise InputError(
                    f"{self._path} gave {name!r} the shape {tuple(terms[name].shape)}; "
                    "weights and priorities need one value for each transition"
                )
        return {name: term.float() for name, term in terms.items()}
