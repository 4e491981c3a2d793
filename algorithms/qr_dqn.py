"""QR-DQN (Dabney et al. 2018): DQN that learns evenly spaced quantiles of the return."""

from typing import Annotated, TypeAlias

from pydantic import Field
from torch import Tensor

from ..core.fields import NonNegative, PositiveCount
from ..core.protocols import Tensors
from .dqn import BaseDQN
from .q_network import Head
from .value_losses import midpoints, quantile_loss

QuantileCount: TypeAlias = Annotated[PositiveCount, Field(le=1024)]


class QuantileHead(Head):
    """Gives quantiles of the return, [B, actions, quantiles]."""

    target = "quantiles"

    def __init__(self, size: int, kappa: float) -> None:
        super().__init__()
        self.size = size
        self._kappa = kappa

    def forward(self, quantiles: Tensor) -> Tensor:
        return quantiles

    def q_values(self, output: Tensor) -> Tensor:
        return output.mean(-1)

    def backup(self, returns: Tensor, discounts: Tensor, next_output: Tensor) -> Tensors:
        return {self.target: returns[:, None] + discounts[:, None] * next_output}

    def loss(self, prediction: Tensor, target: Tensor, levels: Tensor | None) -> tuple[Tensor, Tensor]:
        if levels is None:
            levels = midpoints(prediction.shape[1], prediction.device)
        return quantile_loss(prediction, levels, target, self._kappa)


class QRDQN(BaseDQN):
    default_preset = "qr-dqn"

    quantiles: QuantileCount = 200
    """The number of evenly spaced quantiles. IQN draws its own."""
    kappa: NonNegative = 1.0
    """Errors below this are squared, as in the Huber loss. 0 gives plain quantile regression."""

    def head(self) -> Head:
        return QuantileHead(self.quantiles, self.kappa)
