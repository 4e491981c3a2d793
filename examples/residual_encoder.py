"""A custom encoder, for any algorithm: joyride train pong --set net.encoder=examples.residual_encoder:Residual"""

from torch import Tensor, nn


class Residual(nn.Module):
    """A residual encoder for images [B, stack × channels, height, width] of scaled floats. Its output is flattened."""

    def __init__(self, shape: tuple[int, ...], width: int = 16) -> None:
        super().__init__()
        self.shrink = nn.Sequential(nn.Conv2d(shape[0], width, 3, padding=1), nn.MaxPool2d(3, stride=2, padding=1))
        self.block = nn.Sequential(
            nn.ReLU(), nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, width, 3, padding=1)
        )

    def forward(self, images: Tensor) -> Tensor:
        small: Tensor = self.shrink(images)
        features: Tensor = small + self.block(small)
        return features.relu()
