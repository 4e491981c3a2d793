"""IQN (Dabney et al. 2018): QR-DQN whose network takes the quantile levels as an input, and learns at random ones."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from ..core.protocols import LearnerContext, Observation
from ..core.sections import NetConfig, Width
from ..core.spaces import Spaces
from ..networks.initialization import linear_with_init
from .qr_dqn import QRDQN, QuantileCount, QuantileNetwork
from .transition_q import Levels
from .value_losses import midpoints


class ImplicitQuantileNetwork(QuantileNetwork):
    """Multiplies an embedding of each level into the encoder's features.

    The `mlp` encoder's features are the raw inputs, whose zeros would hide the level. So there it follows `net.hidden`.
    """

    def __init__(self, net: NetConfig, spaces: Spaces, algo: "IQN") -> None:
        super().__init__(net, spaces, algo, 1)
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

        features = self.encode(observation) if self.embeds_late else for_each_level(self.encode(observation))
        hidden = through(self.hidden)
        value_hidden = hidden if self.value_hidden is None else through(self.value_hidden)
        output = self.heads(self.action_stream(hidden), self.value_stream(value_hidden))
        return output.reshape(-1, levels.shape[1], self.spaces.action_count).transpose(1, 2)

    def policy_levels(self, rng: np.random.Generator, rows: int) -> Tensor:
        return torch.from_numpy(rng.random((rows, self.policy_quantiles), np.float32))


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
    def is_static(self) -> bool:
        return False

    def network(self, net: NetConfig, spaces: Spaces) -> ImplicitQuantileNetwork:
        return ImplicitQuantileNetwork(net, spaces, self)

    def draw_levels(self, context: LearnerContext) -> Levels:
        counts = [self.quantiles, self.target_quantiles, self.policy_quantiles]
        return Levels(*context.draw(lambda rng, rows: rng.random((rows, sum(counts)), np.float32)).split(counts, 1))

    def next_outputs(
        self, online: QuantileNetwork, target: nn.Module, after: Observation, levels: Levels
    ) -> tuple[Tensor, Tensor]:
        """The action is chosen at other levels than it is valued at, or lucky draws would raise the target."""
        if levels.target is None or levels.policy is None:
            return super().next_outputs(online, target, after, levels)
        if self.double:
            return target(after, levels.target), online.q_values(online(after, levels.policy))
        output = target(after, torch.cat([levels.target, levels.policy], 1))  # so that the encoder runs once
        return output[:, :, : self.target_quantiles], online.q_values(output[:, :, self.target_quantiles :])
