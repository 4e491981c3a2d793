"""The fully connected layer."""

import numpy as np
import torch
from torch import Tensor, nn

_LANES = 8
_MAX_NARROW_BATCH = 128
_MIN_LARGE_WEIGHTS = 2**18  # fewer stay in a core's own cache


class Dense(nn.Linear):
    """On a CPU, torch is slow to multiply a few rows by a large transposed matrix, so this takes other ways."""

    def forward(self, input: Tensor) -> Tensor:
        is_eager_cpu = input.is_cpu and not torch.compiler.is_compiling()
        if not is_eager_cpu or self.weight.numel() < _MIN_LARGE_WEIGHTS or input.shape[1:] != (self.in_features,):
            return super().forward(input)
        is_acting = torch.is_inference_mode_enabled() and input.dtype == torch.float32
        if is_acting and 1 < len(input) <= _LANES and self.out_features % 4 == 0:
            return self._row_per_lane(input)
        if _LANES < len(input) <= _MAX_NARROW_BATCH:
            return torch.addmm(self.bias[:, None], self.weight, input.T).T.contiguous()
        return super().forward(input)

    def _row_per_lane(self, input: Tensor) -> Tensor:
        from joyride.agents.sparse_kernels import times_eight_columns  # numba takes most of a second to import

        columns = np.zeros((self.in_features, _LANES), np.float32)
        columns[:, : len(input)] = input.numpy().T
        product = times_eight_columns(self.weight.detach().numpy(), columns)[:, : len(input)]
        return torch.from_numpy(np.add(product.T, self.bias.detach().numpy(), order="C"))
