"""What the actor-critic and the Q-network share: an encoder, then a stream of layers for actions and one for values."""

from collections.abc import Callable

from torch import Tensor, nn

from ..config.schema import Config
from ..core.spaces import Spaces
from .encoders import Encoding, Observations, build_hidden
from .kernels.sparse_linear import Dense
from .normalization import NormalizedRewards


class Streams(Encoding):
    def __init__(self, config: Config, spaces: Spaces, linear: Callable[[int, int], nn.Module] = Dense) -> None:
        net = config.net
        # A user's loss may hook into the layers, or take second derivatives.
        super().__init__(net, spaces, may_skip_background=not config.algo.custom_loss)
        self.rewards = NormalizedRewards(around_zero=config.uses_replay) if config.algo.normalize_rewards else None
        self.hidden, width = build_hidden(net, self.feature_count, net.hidden, linear)
        self.value_hidden = None if net.shared else build_hidden(net, self.feature_count, net.hidden, linear)[0]
        self.action_stream, self.width = build_hidden(net, width, net.stream_hidden, linear)
        self.value_stream, _ = build_hidden(net, width, net.stream_hidden, linear)

    def streams(self, observations: Observations, shifts: Tensor | None) -> tuple[Tensor, Tensor]:
        """The inputs of the action head and of the value head, both [B, width]."""
        features = self.encode(observations, shifts)
        hidden = self.hidden(features)
        value_hidden = hidden if self.value_hidden is None else self.value_hidden(features)
        return self.action_stream(hidden), self.value_stream(value_hidden)
