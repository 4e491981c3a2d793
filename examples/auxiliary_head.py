"""A loss with parameters of its own, for A2C, PPO or DQN on images. To find its weight:

joyride sweep examples.chase:Chase --config examples/chase.toml --seeds 1-3 --out runs/auxiliary \
    --set algo.custom_loss=examples.auxiliary_head:Reconstruction --grid algo.loss_kwargs.weight=0,1,10
"""

from torch import Tensor, nn

import joyride


class Reconstruction(nn.Module):
    """Adds a head that redraws the newest frame, at `side` × `side`, from the encoder's features."""

    # Joyride gives `feature_size` and `spaces`. The other arguments are algo.loss_kwargs.
    def __init__(self, feature_size: int, spaces: joyride.Spaces, weight: float = 1.0, side: int = 8) -> None:
        super().__init__()
        self.weight, self.side = weight, side
        self.head = nn.Linear(feature_size, spaces.image_shape[0] * side * side)

    def forward(self, batch: joyride.PolicyBatch | joyride.QBatch) -> dict[str, Tensor]:
        frames = batch.observations[:, -1] / 255
        target = nn.functional.adaptive_avg_pool2d(frames, self.side).flatten(1)
        error = (self.head(batch.features) - target).square().sum(1)  # one for each row, as DQN needs
        terms = batch.default_loss()
        return terms | {"loss": terms["loss"] + self.weight * error, "reconstruction_error": error}
