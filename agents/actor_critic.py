"""The network of A2C and PPO."""

from torch import Tensor, nn

from joyride.agents.encoders import build_encoder, build_hidden, build_inputs
from joyride.core.config import NetConfig
from joyride.core.spaces import Spaces


class ActorCritic(nn.Module):
    def __init__(self, config: NetConfig, spaces: Spaces) -> None:
        super().__init__()
        self.inputs = build_inputs(config, spaces)
        self.encoder, features = build_encoder(config, spaces)
        self.hidden = build_hidden(config, features)
        self.value_hidden = None if config.shared else build_hidden(config, features)
        self.policy_head = nn.Linear(config.hidden[-1], spaces.action_count)
        self.value_head = nn.Linear(config.hidden[-1], 1)

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Log-probabilities [B, actions] and values [B], in float32."""
        features = self.encoder(self.inputs(observations))
        hidden = self.hidden(features)
        value_hidden = hidden if self.value_hidden is None else self.value_hidden(features)
        return self.policy_head(hidden).float().log_softmax(-1), self.value_head(value_hidden).float().squeeze(-1)
