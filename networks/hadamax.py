"""The blocks of the Hadamax encoder (Kooi et al. 2025), and the layer norm that it shares with PQN's authors."""

import math

from torch import Tensor, nn

_FLAX_EPS = 1e-6


class ChannelNorm(nn.LayerNorm):
    """Normalises features [B, channels, height, width] over their channels, at each pixel, as Flax's layer does."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, _FLAX_EPS)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def gelu() -> nn.Module:
    return nn.GELU("tanh")


def same_padding(side: int, kernel: int, stride: int) -> tuple[int, int]:
    """Before and after. TensorFlow's SAME makes the output ceil(side / stride) long, and puts an odd pixel after."""
    total = max((math.ceil(side / stride) - 1) * stride + kernel - side, 0)
    return total // 2, total - total // 2


class HadamaxBlock(nn.Module):
    """The product of two normalised convolutions of one input, max-pooled. Both steps have SAME padding.

    Its weights are Xavier normal and its biases 0 under any `net.init`, as in the authors' code.
    """

    def __init__(self, inputs: int, sides: list[int], channels: int, kernel: int, pool: int, stride: int) -> None:
        super().__init__()
        self.pad = nn.ZeroPad2d(same_padding(1, kernel, 1) * 2)
        self.left, self.right = (_branch(inputs, channels, kernel) for _ in range(2))
        above, before = (same_padding(side, pool, stride)[0] for side in sides)
        self.pool = nn.MaxPool2d(pool, stride, (above, before), ceil_mode=True)  # which adds the odd pixel

    def forward(self, features: Tensor) -> Tensor:
        features = self.pad(features)
        return self.pool(self.left(features) * self.right(features))  # type: ignore[no-any-return]


def _branch(inputs: int, channels: int, kernel: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, channels, kernel)
    nn.init.xavier_normal_(convolution.weight)
    nn.init.zeros_(convolution.get_parameter("bias"))
    return nn.Sequential(convolution, ChannelNorm(channels), gelu())
