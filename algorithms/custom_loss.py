"""What a user's loss is given, and what it has to return. docs/extending.md describes both."""

import copy
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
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
from .extensible import Learner
from .value_losses import masked_output, mean_terms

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


class _SharedPass:
    """One pass of the network that gives both its output and its features, whichever is asked for first."""

    def __init__(self, network: Torso, observation: Observation) -> None:
        self._network = network
        self._observation = observation
        self._features: Tensor | None = None
        self._unused_outputs: list[Tensor] = []  # of a pass that was made for its features

    def output(self) -> Tensor:
        output: Tensor
        if not torch.is_grad_enabled():
            output = self._network(self._observation)
        elif self._unused_outputs:
            output = self._unused_outputs.pop()
        else:
            output, self._features = output_and_features(self._network, self._observation)
        return output

    def features(self) -> Tensor:
        if self._features is None:
            with torch.enable_grad():
                self._unused_outputs.append(self.output())
        assert self._features is not None
        return self._features if torch.is_grad_enabled() else self._features.detach()


class CustomLoss:
    """A user's function, or a torch module, whose parameters are then trained and checkpointed."""

    def __init__(self, algo: Algorithm, network: Torso, context: LearnerContext) -> None:
        assert algo.custom_loss is not None
        self._path = algo.custom_loss
        self._network = network
        code = user_code.find(self._path)
        if isinstance(code, type) and issubclass(code, nn.Module):
            available = {"feature_size": network.feature_size, "spaces": network.spaces}
            asked = {name: value for name, value in available.items() if name in inspect.signature(code).parameters}
            make = with_keywords(code, asked | algo.loss_kwargs, "algo.loss_kwargs")
            with user_code.wrap_errors(f"making the loss {self._path}"):
                self._function: Callable[..., Any] = self._kept(make(), context)
        else:
            if isinstance(code, nn.Module):  # copied, so that one run does not train the next one's
                code = self._kept(copy.deepcopy(code), context)
            self._function = with_keywords(code, algo.loss_kwargs, "algo.loss_kwargs")

    def policy_terms(self, batch: PolicyBatch) -> Tensors:
        terms = self._terms(batch)
        if taken := terms.keys() & _LOGGED_BY_ACTOR_CRITICS:
            raise InputError(f"{self._path} names a term {min(taken)!r}, which is a built-in metric; rename it")
        return {name: term.mean() for name, term in terms.items()}

    def q_terms(
        self,
        default_terms: Callable[..., Tensors],  # `BaseDQN.terms`
        learner: Learner,
        batch: TransitionBatch,
        observations: Sequence[Observation],
        next_observations: Sequence[Observation],
        agent_steps: int,
    ) -> Tensors:
        """The mean over DrQ's shifted copies, with one value for each transition."""
        each = []
        for observation, next_observation in zip(observations, next_observations, strict=True):
            shared = _SharedPass(self._network, observation)
            sharing = learner._replace(output=shared.output)
            default = functools.partial(default_terms, sharing, batch, [observation], next_observations)
            packed_observation = packed(observation)
            q_batch = QBatch(
                online=self._online(observation, packed_observation, shared),
                target=functools.partial(_shifted_output, learner.target, next_observation),
                observations=packed_observation,
                actions=batch.actions,
                returns=batch.returns,
                discounts=batch.discounts,
                next_observations=packed(next_observation),
                agent_steps=agent_steps,
                default_loss=default,
                _features=shared.features,
            )
            terms = self._terms(q_batch)
            require_one_per_transition(terms, batch, self._path)
            each.append(terms)
        return mean_terms(each)

    def _online(self, observation: Observation, own: Tensor, shared: _SharedPass) -> Callable[[Tensor], Tensor]:
        """`QBatch.online`. Asked about the batch's own observations, it takes the shared pass."""

        def online(observations: Tensor) -> Tensor:
            if observations is own:
                return masked_output(lambda _: shared.output(), observation)
            return _shifted_output(self._network, observation, observations)

        return online

    def _terms(self, batch: PolicyBatch | QBatch) -> Tensors:
        with user_code.wrap_errors(f"the loss {self._path}"):
            result = self._function(batch)
        terms = dict(result) if isinstance(result, Mapping) else {"loss": result}
        if "loss" not in terms or not all(isinstance(term, Tensor) for term in terms.values()):
            raise InputError(f"{self._path} should return a tensor, or a dict of tensors with one named 'loss'")
        if not terms["loss"].requires_grad:
            raise InputError(f"the loss that {self._path} returns does not depend on the network's parameters")
        return {name: term.float() for name, term in terms.items()}

    def _kept(self, module: nn.Module, context: LearnerContext) -> nn.Module:
        if any(map(nn.parameter.is_lazy, module.parameters())):
            raise InputError(
                f"{self._path} has a lazy layer, which each learner would start differently; give its constructor the "
                "argument feature_size, and make the layer with that"
            )
        return context.keep("custom_loss", module)


def require_one_per_transition(terms: Tensors, batch: TransitionBatch, who: str) -> None:
    for name in ("loss", "td_error"):
        if name in terms and terms[name].shape != batch.actions.shape:
            raise InputError(
                f"{who} gave {name!r} the shape {tuple(terms[name].shape)}; "
                "weights and priorities need one value for each transition"
            )


def output_and_features(network: Torso, observation: Observation) -> tuple[Any, Tensor]:
    """The network's output, and the encoder's in the same pass."""
    with network.recording_features() as features:
        output = network(observation)
    return output, features[-1].float()


def _shifted_output(network: Torso, like: Observation, observations: Tensor) -> Tensor:
    """The output for packed observations, which DrQ shifts as it does `like`."""
    return masked_output(network, {**like, **named_parts(observations, network.spaces)})
