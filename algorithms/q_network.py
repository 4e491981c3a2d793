"""DQN's network, and its heads. A head says how a return is represented and learned."""

import abc
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from ..core.protocols import LearnerContext, Observation, Tensors
from ..core.sections import NetConfig
from ..core.spaces import Spaces
from ..networks.initialization import with_init
from ..networks.noisy import NoisyLinear
from ..networks.torso import Torso
from .value_losses import categorical_loss, categorical_projection, clamped_mass


class Levels(NamedTuple):
    """The quantile levels [B, N] of each pass of an update. Only IQN draws any."""

    prediction: Tensor | None = None
    target: Tensor | None = None
    policy: Tensor | None = None  # for the Q-values that choose between actions


NO_LEVELS = Levels()
C51Priority: TypeAlias = Literal["cross_entropy", "kl"]


class Head(nn.Module, abc.ABC):
    """Makes a network's output from its `size` numbers for each action, and knows how to learn that output."""

    size: int
    target: str  # the name of what `backup` gives, so that code written for one kind of head fails on another
    logged: tuple[str, ...] = ()  # the names of what else it gives

    @abc.abstractmethod
    def q_values(self, output: Tensor) -> Tensor:
        """The expected returns."""

    @abc.abstractmethod
    def backup(self, returns: Tensor, discounts: Tensor, next_output: Tensor) -> Tensors:
        """The target, and any terms to log, from the output for the next state and action."""

    @abc.abstractmethod
    def loss(self, prediction: Tensor, target: Tensor, levels: Tensor | None) -> tuple[Tensor, Tensor]:
        """The losses [B] of the output for the actions taken, and the errors that become their priorities."""

    def output_and_q_values(
        self, network: nn.Module, observation: Observation, levels: Levels
    ) -> tuple[Tensor, Tensor]:
        output = network(observation)
        return output, self.q_values(output)

    def update_levels(self, context: LearnerContext) -> Levels:
        return NO_LEVELS

    def policy_levels(self, rng: np.random.Generator, rows: int) -> Tensor | None:
        return None


class ScalarHead(Head):
    """Gives Q-values [B, actions]."""

    size = 1
    target = "q_values"

    def __init__(self, loss: Literal["huber", "squared"]) -> None:
        super().__init__()
        self._distance = nn.functional.huber_loss if loss == "huber" else nn.functional.mse_loss

    def forward(self, values: Tensor) -> Tensor:
        return values.squeeze(-1)

    def q_values(self, output: Tensor) -> Tensor:
        return output

    def backup(self, returns: Tensor, discounts: Tensor, next_output: Tensor) -> Tensors:
        return {self.target: returns + discounts * next_output}

    def loss(self, prediction: Tensor, target: Tensor, levels: Tensor | None) -> tuple[Tensor, Tensor]:
        return self._distance(prediction, target, reduction="none"), (target - prediction.detach()).abs()


class CategoricalHead(Head):
    """C51 (Bellemare et al. 2017). Gives log-probabilities [B, actions, atoms] of the returns in `support`."""

    target = "probabilities"
    logged = ("clamped_mass",)

    def __init__(self, atoms: int, lowest: float, highest: float, priority: C51Priority = "cross_entropy") -> None:
        super().__init__()
        self.size = atoms
        self._priority = priority
        self.support = nn.Buffer(torch.linspace(lowest, highest, atoms), persistent=False)

    def forward(self, logits: Tensor) -> Tensor:
        return logits.log_softmax(-1)

    def q_values(self, output: Tensor) -> Tensor:
        return (output.exp() * self.support).sum(-1)

    def backup(self, returns: Tensor, discounts: Tensor, next_output: Tensor) -> Tensors:
        probabilities = next_output.exp()
        atoms = returns[:, None] + discounts[:, None] * self.support
        return {
            self.target: categorical_projection(probabilities, atoms, self.support),
            "clamped_mass": clamped_mass(probabilities, atoms, self.support),
        }

    def loss(self, prediction: Tensor, target: Tensor, levels: Tensor | None) -> tuple[Tensor, Tensor]:
        cross_entropy, kl = categorical_loss(prediction, target)
        return cross_entropy, kl if self._priority == "kl" else cross_entropy.detach()


class QNetwork(Torso):
    """A torso and a head. With a `noisy_sigma`, all layers after the encoder are noisy (Fortunato et al. 2018)."""

    def __init__(self, net: NetConfig, spaces: Spaces, head: Head, dueling: bool, noisy_sigma: float | None) -> None:
        def linear(inputs: int, outputs: int) -> nn.Linear:
            layer = NoisyLinear(inputs, outputs, noisy_sigma) if noisy_sigma else nn.Linear(inputs, outputs)
            return with_init(layer)

        super().__init__(net, spaces, linear)
        self.action_head = linear(self.width, spaces.action_count * head.size)
        self.value_head = linear(self.width, head.size) if dueling else None
        self.head = head
        self.noisy_layers = [layer for layer in self.modules() if isinstance(layer, NoisyLinear)]

    def forward(self, observation: Observation | Tensor) -> Tensor:
        output: Tensor = self.head(self.last_layer(*self.towers(observation)))
        return output

    def last_layer(self, action_features: Tensor, value_features: Tensor) -> Tensor:
        """[B, actions, head.size]. Dueling (Wang et al. 2016) adds the state's value to centred advantages."""
        output: Tensor = self.action_head(action_features).float().unflatten(1, (self.spaces.action_count, -1))
        if self.value_head is not None:
            output = self.value_head(value_features).float()[:, None] + output - output.mean(1, keepdim=True)
        return output


def output_at(network: nn.Module, observation: Observation, levels: Tensor | None) -> Tensor:
    """The network's output, at these quantile levels if it takes any."""
    output: Tensor = network(observation) if levels is None else network(observation, levels)
    return output
