"""The weights of Joyride's Nature network, in the order of a peer's."""

import torch
from torch import Tensor, nn


def flat_weights(network: nn.Module) -> Tensor:
    """Joyride flattens the convolutions' features channels-last, and the peers channels-first."""
    parts = [p.view(512, 7, 7, 64).permute(0, 3, 1, 2) if p.shape == (512, 3136) else p for p in network.parameters()]
    return torch.cat([part.detach().flatten() for part in parts])
