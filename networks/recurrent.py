"""An LSTM over sequences in which an episode may start at any step."""

import torch
from torch import Tensor, nn


class LSTM(nn.LSTMCell):
    """Its weights are orthogonal and its biases 0 under any `net.init`, as in Baselines."""

    def reset_parameters(self) -> None:
        for weight, bias in ((self.weight_ih, self.bias_ih), (self.weight_hh, self.bias_hh)):
            nn.init.orthogonal_(weight)
            nn.init.zeros_(bias)

    def forward(self, inputs: Tensor, first: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        """Takes inputs [B, T, size], whether each starts an episode [B, T], and the state [B, 2, width] before them.

        Returns the outputs [B, T, width] and the state after them, in float32, since rounding would add up over time.
        """
        hidden, cell = state.unbind(1)
        outputs = []
        with torch.autocast(inputs.device.type, enabled=False):
            for step, goes_on in zip(inputs.float().unbind(1), (~first[:, :, None]).float().unbind(1), strict=True):
                hidden, cell = super().forward(step, (hidden * goes_on, cell * goes_on))
                outputs.append(hidden)
        return torch.stack(outputs, 1), torch.stack([hidden, cell], 1)
