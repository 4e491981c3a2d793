"""DQN (Mnih et al. 2015). Each part of Rainbow (Hessel et al. 2018) and of Ape-X (Horgan et al. 2018) is a switch."""

import functools
from collections.abc import Sequence, Set
from typing import Annotated, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from ..core.errors import InputError
from ..core.fields import Count, Only, Real
from ..core.protocols import LearnerContext, Observation, Tensors, TransitionBatch
from ..core.sections import NetConfig
from ..core.spaces import Spaces
from ..networks.normalization import RewardScaler
from .custom_loss import CustomLoss, QBatch, SharedPass
from .transition_q import ActionValueNetwork, Levels, Loss, TransitionQLearning
from .value_losses import categorical_loss, categorical_projection, clamped_mass, mean_terms

_C51 = Only("with algo.distributional on", lambda algo: algo.distributional)
_NOT_C51 = Only("with algo.distributional off", lambda algo: not algo.distributional)
_ATARI_SUPPORT = (-10.0, 10.0)  # for clipped rewards
_SUPPORT_MARGIN = 2  # a normalised n-step return is about 1, and more for a policy that is improving


class QNetwork(ActionValueNetwork):
    def __init__(self, net: NetConfig, spaces: Spaces, algo: "DQN") -> None:
        atoms = algo.atoms if algo.distributional else 1
        super().__init__(net, spaces, algo, atoms)
        self.support = nn.Buffer(torch.linspace(algo.value_min, algo.value_max, atoms), persistent=False)

    def forward(self, observation: Observation | Tensor) -> Tensor:
        """Q-values [B, actions], or with C51 log-probabilities [B, actions, atoms]."""
        output = self.heads(*self.towers(observation))
        return output.log_softmax(-1) if len(self.support) > 1 else output.squeeze(-1)

    def q_values(self, output: Tensor) -> Tensor:
        return (output.exp() * self.support).sum(-1) if len(self.support) > 1 else output


class DQN(TransitionQLearning):
    munchausen: Annotated[bool, _NOT_C51] = False
    loss: Annotated[Literal["huber", "squared"], _NOT_C51] = "huber"
    """The loss of the TD error: `huber` or `squared`. Not with C51."""
    distributional: bool = False
    """Learn a categorical distribution of the return (C51)."""
    atoms: Annotated[Count, Field(ge=2, le=1024), _C51] = 51
    """The number of atoms in C51's distribution."""
    value_min: Annotated[Real, _C51] = _ATARI_SUPPORT[0]
    """The return at C51's lowest atom. Default: -10; for unclipped rewards it follows from `algo.gamma`"""
    value_max: Annotated[Real, _C51] = _ATARI_SUPPORT[1]
    """The return at C51's highest atom. Default: 10; for unclipped rewards it follows from `algo.gamma`"""

    def network(self, net: NetConfig, spaces: Spaces) -> QNetwork:
        return QNetwork(net, spaces, self)

    def backup(self, online: QNetwork, returns: Tensor, discounts: Tensor, next_value: Tensor) -> Tensors:
        """C51 shifts and shrinks the next distribution, and projects it onto the support."""
        if not self.distributional:
            return super().backup(online, returns, discounts, next_value)
        mass = next_value.exp(), returns[:, None] + discounts[:, None] * online.support, online.support
        return {"target": categorical_projection(*mass), "clamped_mass": clamped_mass(*mass)}

    def td_loss(self, online: QNetwork, prediction: Tensor, target: Tensor, levels: Tensor | None) -> Tensors:
        """The error is the size of the TD error, or with C51 the KL divergence."""
        q_values = online.q_values(prediction.detach())
        if self.distributional:
            losses, errors = categorical_loss(prediction, target)
        else:
            distance = nn.functional.huber_loss if self.loss == "huber" else nn.functional.mse_loss
            losses, errors = distance(prediction, target, reduction="none"), (target - q_values).abs()
        return {"loss": losses, "q_value": q_values, "td_error": errors}

    def batch_loss(self, network: QNetwork, target: QNetwork, context: LearnerContext) -> Loss:
        if not self.custom_loss:
            return super().batch_loss(network, target, context)
        custom_loss = CustomLoss(self, network, context)

        def loss(
            batch: TransitionBatch, befores: Sequence[Observation], afters: Sequence[Observation], _: Levels, steps: int
        ) -> Tensors:
            each = []
            for before, after in zip(befores, afters, strict=True):
                shared = SharedPass(network, before, custom_loss.latest_features)
                default = functools.partial(self.terms, network, target, batch, [before], afters, predict=shared.output)
                each.append(custom_loss(QBatch.of(batch, shared, target, after, steps, default)))
            return mean_terms(each)

        return loss

    def options(self) -> set[str]:
        return super().options() | {"algo.custom_loss"}

    def unclipped_defaults(self, chosen: Set[str]) -> dict[str, object]:
        """C51's rewards are normalised, so that their size is known, unless the user gives a support in their units."""
        if not self.distributional:
            return {}
        if {"algo.value_min", "algo.value_max"} & chosen:
            return {"algo.normalize_rewards": False}
        discount = self.gamma**self.n_step
        if discount == 1 or ("algo.normalize_rewards" in chosen and not self.normalize_rewards):
            raise InputError(
                "C51's support cannot follow from rewards that are neither clipped nor normalised, or with algo.gamma "
                "= 1; set algo.value_min and algo.value_max to the range of the discounted return"
            )
        limit = max(round(_SUPPORT_MARGIN / (1 - discount)), RewardScaler.LIMIT)
        return {"algo.normalize_rewards": True, "algo.value_min": -limit, "algo.value_max": limit}

    @model_validator(mode="after")
    def _check_support(self) -> Self:
        if self.value_min >= self.value_max:
            raise ValueError("algo.value_min should be below algo.value_max")
        return self
