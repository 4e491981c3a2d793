"""What a user's loss is given, and what it has to return. docs/extending.md describes both."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..core import user_code
from ..core.algorithm import Algorithm
from ..core.errors import InputError
from ..core.fields import with_keywords
from ..core.protocols import LearnerContext, Observation, Tensors, TransitionBatch
from ..networks.distributions import Distribution
from ..networks.observations import named_parts, packed
from ..networks.torso import Torso
from .value_losses import masked_output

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
    default_loss: Callable[[], Tensors]  # gives the terms of the built-in loss
    features: Tensor  # the encoder's output [B, feature_size], from the pass that gave `policy`


class SharedPass:
    """One pass of the network that gives both its output and its features, whichever is asked for first."""

    def __init__(self, network: Torso, observation: Observation, latest_features: Callable[[], Tensor]) -> None:
        self.network, self.observation, self._latest_features = network, observation, latest_features
        self._features: Tensor | None = None
        self._unclaimed: list[Tensor] = []  # the output of a pass that was made for its features

    def output(self) -> Tensor:
        if self._unclaimed and torch.is_grad_enabled():
            return self._unclaimed.pop()
        output: Tensor = self.network(self.observation)
        if torch.is_grad_enabled():
            self._features = self._latest_features()
        return output

    def features(self) -> Tensor:
        if self._features is None:
            with torch.enable_grad():
                self._unclaimed.append(self.output())
        assert self._features is not None
        return self._features if torch.is_grad_enabled() else self._features.detach()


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
    default_loss: Callable[[], Tensors]  # gives the terms of the built-in loss
    _features: Callable[[], Tensor]

    @property
    def features(self) -> Tensor:
        """The online encoder's output for the observations, [B, feature_size]."""
        return self._features()

    @staticmethod
    def of(
        batch: TransitionBatch,
        shared: SharedPass,
        target: Torso,
        after: Observation,
        agent_steps: int,
        default: Callable[[], Tensors],
    ) -> "QBatch":
        """Under DrQ, the online network shifts its input as in `shared`, and the target network as `after` is."""
        network, before, own = shared.network, shared.observation, packed(shared.observation)

        def online(observations: Tensor) -> Any:
            if observations is own:
                return masked_output(lambda _: shared.output(), before)
            return masked_output(network, {**before, **named_parts(observations, network.spaces)})

        return QBatch(
            online,
            lambda observations: masked_output(target, {**after, **named_parts(observations, target.spaces)}),
            own,
            batch.actions,
            batch.returns,
            batch.discounts,
            packed(after),
            agent_steps,
            default,
            shared.features,
        )


class CustomLoss:
    """A user's function, or a torch module, whose parameters are then trained and checkpointed."""

    def __init__(self, algo: Algorithm, network: Torso, context: LearnerContext) -> None:
        assert algo.custom_loss is not None
        self._path, code = algo.custom_loss, user_code.find(algo.custom_loss)
        if isinstance(code, type) and issubclass(code, nn.Module):
            offered = {"feature_size": network.feature_size, "spaces": network.spaces}
            asked = {name: value for name, value in offered.items() if name in inspect.signature(code).parameters}
            make = with_keywords(code, asked | algo.loss_kwargs, "algo.loss_kwargs")
            with user_code.wrap_errors(f"making the loss {self._path}"):
                self._function: Callable[..., Any] = self._kept(make(), context)
        else:
            # A module is copied, so that one run does not train the next one's.
            code = self._kept(copy.deepcopy(code), context) if isinstance(code, nn.Module) else code
            self._function = with_keywords(code, algo.loss_kwargs, "algo.loss_kwargs")
        # Not on the encoder, whose output may lack a vector, and which a hook would keep from the CPU kernels.
        # A lambda, since a deep copy of the network would copy a bound method's object.
        network.hidden.register_forward_pre_hook(lambda _, inputs: self._note_features(*inputs))

    def latest_features(self) -> Tensor:
        """The encoder's output in the network's latest pass with gradients."""
        return self._features.float()

    def _note_features(self, features: Tensor) -> None:
        if torch.is_grad_enabled():
            self._features = features

    def _kept(self, module: nn.Module, context: LearnerContext) -> nn.Module:
        if any(map(nn.parameter.is_lazy, module.parameters())):
            raise InputError(
                f"{self._path} has a lazy layer, which each learner would start differently; give its constructor the "
                "argument feature_size, and make the layer with that"
            )
        return context.keep("custom_loss", module)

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
