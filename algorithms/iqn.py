"""IQN (Dabney et al. 2018): QR-DQN whose network takes the quantile levels as an input, and learns at random ones."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from ..core.protocols import LearnerContext, Observation
from ..core.sections import NetConfig, Width
from ..core.spaces import Spaces
from ..networks.initialization import linear_with_init
from .q_network import Levels, QNetwork
from .qr_dqn import QRDQN, QuantileCount, QuantileHead
from .value_losses import midpoints


class ImplicitHead(QuantileHead):
    """Draws the levels of its quantiles. The network gives one number for each action and level."""

    def __init__(self, algo: "IQN") -> None:
        super().__init__(1, algo.kappa)
        self._quantiles = algo.quantiles
        self._target_quantiles = algo.target_quantiles
        self._policy_quantiles = algo.policy_quantiles

    def output_and_q_values(
        self, network: nn.Module, observation: Observation, levels: Levels
    ) -> tuple[Tensor, Tensor]:
        """The action is chosen at other levels than it is valued at, or lucky draws would raise the target."""
        if levels.target is None or levels.policy is None:
            return super().output_and_q_values(network, observation, levels)
        both = network(observation, torch.cat([levels.target, levels.policy], 1))  # so that the encoder runs once
        output, for_policy = both.split([self._target_quantiles, self._policy_quantiles], 2)
        return output, self.q_values(for_policy)

    def update_levels(self, context: LearnerContext) -> Levels:
        counts = [self._quantiles, self._target_quantiles, self._policy_quantiles]
        levels = context.draw(lambda rng, rows: rng.random((rows, sum(counts)), np.float32))
        return Levels(*levels.split(counts, 1))

    def policy_levels(self, rng: np.random.Generator, rows: int) -> Tensor:
        return torch.from_numpy(rng.random((rows, self._policy_quantiles), np.float32))


class ImplicitQuantileNetwork(QNetwork):
    """Multiplies an embedding of each level into the encoder's features.

    The `mlp` encoder's features are the raw inputs, whose zeros would hide the level. So there it follows `net.hidden`.
    """

    def __init__(self, net: NetConfig, spaces: Spaces, algo: "IQN") -> None:
        super().__init__(net, spaces, algo.head(), algo.dueling, algo.noisy_sigma if algo.noisy else None)
        self.policy_quantiles = algo.policy_quantiles
        self.embeds_late = net.encoder == "mlp" and bool(net.hidden)
        self.embedding = linear_with_init(algo.cosines, net.hidden[-1] if self.embeds_late else self.feature_size)
        self.frequencies = nn.Buffer(math.pi * torch.arange(1, algo.cosines + 1), persistent=False)

    def forward(self, observation: Observation | Tensor, levels: Tensor | None = None) -> Tensor:
        """The quantiles [B, actions, N] at `levels` [B, N]. By default those are evenly spaced."""
        if levels is None:
            levels = midpoints(self.policy_quantiles, self.frequencies.device)
        embedded: Tensor = self.embedding((levels[:, :, None] * self.frequencies).cos()).relu()

        def for_each_level(features: Tensor) -> Tensor:
            return (features[:, None] * embedded).flatten(0, 1)

        def through(layers: nn.Module) -> Tensor:
            hidden: Tensor = layers(features)
            return for_each_level(hidden) if self.embeds_late else hidden

        features = self.encode(observation)
        if not self.embeds_late:
            features = for_each_level(features)
        hidden = through(self.hidden)
        value_hidden = hidden if self.value_hidden is None else through(self.value_hidden)
        output = self.last_layer(self.action_stream(hidden), self.value_stream(value_hidden))
        return output.reshape(-1, levels.shape[1], self.spaces.action_count).transpose(1, 2)


class IQN(QRDQN):
    default_preset = "iqn"

    quantiles: QuantileCount = 64
    """How many quantiles an update draws and trains for each transition."""
    target_quantiles: QuantileCount = 64
    """How many quantiles are drawn for the target."""
    policy_quantiles: QuantileCount = 32
    """How many quantiles are drawn to choose an action. ONNX and `Policy.act(greedy=True)` space them evenly."""
    cosines: Width = 64
    """The size of the cosine embedding of a quantile level."""

    @property
    def has_static_target(self) -> bool:
        return False

    def head(self) -> ImplicitHead:
        return ImplicitHead(self)

    def network(self, net: NetConfig, spaces: Spaces) -> ImplicitQuantileNetwork:
        return ImplicitQuantileNetwork(net, spaces, self)
