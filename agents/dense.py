"""The fully connected layer."""

import torch
from torch import Tensor, nn

_MAX_NARROW_BATCH = 128
_MIN_LARGE_WEIGHTS = 2**18  # fewer stay in a core's own cache


class Dense(nn.Linear):
    """On a CPU, a large matrix times a few columns is up to half again as fast as a few rows times its transpose."""

    def forward(self, input: Tensor) -> Tensor:
        is_eager_cpu = input.is_cpu and not torch.compiler.is_compiling()
        if is_eager_cpu and len(input) <= _MAX_NARROW_BATCH and self.weight.numel() >= _MIN_LARGE_WEIGHTS:
            return torch.addmm(self.bias[:, None], self.weight, input.T).T.contiguous()
        return super().forward(input)
