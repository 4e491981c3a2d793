"""The size of the published weights, and of their change."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from ...core.experience import Weights
from ...networks.torch_state import torch_threads


def weight_norms(names: Sequence[str], before: Weights, after: Weights) -> dict[str, float]:
    """Over the arrays of those names."""
    old, new = ([from_dlpack(weights.arrays[name]) for name in names] for weights in (before, after))
    with torch_threads(1):
        return {"weight_norm": _norm(new), "update_norm": _norm(map(torch.sub, new, old))}


def _norm(tensors: Iterable[Tensor]) -> float:
    return math.hypot(*(float(torch.linalg.vector_norm(tensor)) for tensor in tensors))
