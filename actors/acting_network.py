"""The network that an actor or an evaluator acts with. `gpu.py` has its form on a GPU."""

from collections.abc import Callable
from typing import Any

from torch import nn

from ..core.algorithm import Algorithm
from ..core.experience import Weights
from ..core.protocols import ActingPolicy, PolicyContext, Result
from ..networks.torch_state import acting
from ..networks.weights import borrow_weights


class ActingNetwork:
    def __init__(self, algo: Algorithm, module: nn.Module) -> None:
        self.algo = algo
        self.module = module
        self.warnings: list[str] = []

    def load(self, weights: Weights) -> None:
        borrow_weights(self.module, weights.arrays)

    def policy(self, context: PolicyContext) -> ActingPolicy:
        """It takes and gives CPU tensors."""
        return self.algo.policy(self.module, context)

    def compute(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Calls a function that uses the network, with CPU tensors in and out."""
        with acting():
            return function(*arguments)
