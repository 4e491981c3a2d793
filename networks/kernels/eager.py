"""Where the kernels can run at all."""

import torch
from torch import Tensor


def is_eager_cpu(tensor: Tensor) -> bool:
    """Whether an operation on it runs on a CPU as written: not compiled, cast by autocast or under torch.func."""
    is_transformed = torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()
    return tensor.is_cpu and not (is_transformed or torch.is_autocast_enabled("cpu"))
