"""QR-DQN (Dabney et al. 2018): DQN that learns evenly spaced quantiles of the return."""

from typing import Annotated, Any, TypeAlias

from pydantic import Field
from torch import Tensor

from ..core.fields import NonNegative, PositiveCount
from ..core.protocols import Observation, Tensors
from ..core.sections import NetConfig
from ..core.spaces import Spaces
from .transition_q import ActionValueNetwork, TransitionQLearning
from .value_losses import midpoints, quantile_loss

QuantileCount: TypeAlias = Annotated[PositiveCount, Field(le=1024)]


class QuantileNetwork(ActionValueNetwork):
    def forward(self, observation: Observation | Tensor) -> Tensor:
        """Quantiles of the return, [B, actions, quantiles]."""
        return self.heads(*self.towers(observation))

    def q_values(self, output: Tensor) -> Tensor:
        return output.mean(-1)


class QRDQN(TransitionQLearning):
    default_preset = "qr-dqn"

    quantiles: QuantileCount = 200
    """The number of evenly spaced quantiles. IQN draws its own."""
    kappa: NonNegative = 1.0
    """Errors below this are squared, as in the Huber loss. 0 gives plain quantile regression."""

    def network(self, net: NetConfig, spaces: Spaces) -> QuantileNetwork:
        return QuantileNetwork(net, spaces, self, self.quantiles)

    def td_loss(self, online: Any, prediction: Tensor, target: Tensor, levels: Tensor | None) -> Tensors:
        levels = midpoints(prediction.shape[1], prediction.device) if levels is None else levels
        losses, errors = quantile_loss(prediction, levels, target, self.kappa)
        return {"loss": losses, "q_value": prediction.detach().mean(1), "td_error": errors}
