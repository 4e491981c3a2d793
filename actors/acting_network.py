"""The network that an actor or an evaluator acts with. `gpu.py` has its form on a GPU."""

from collections.abc import Callable
from typing import Any

from ..core.algorithm import Algorithm
from ..core.experience import Weights
from ..core.protocols import ActingPolicy, PolicyContext, Result
from ..networks.resnet import spectrally_normalized
from ..networks.torch_state import acting
from ..networks.weights import Agent, borrow_weights


class ActingNetwork:
    def __init__(self, algo: Algorithm, agent: Agent, caches_norms: bool) -> None:
        """`caches_norms` is for weights that change only by being loaded."""
        self.algo = algo
        self.agent = agent
        self.warnings: list[str] = []
        self._cached_stages = spectrally_normalized(agent.network) if caches_norms else []

    def load(self, weights: Weights) -> None:
        borrow_weights(self.agent, weights.arrays)
        self._cache_norms()

    def policy(self, context: PolicyContext) -> ActingPolicy:
        """It takes and gives CPU tensors."""
        return self.algo.policy(self.agent.network, context)

    def compute(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Calls a function that uses the network, with CPU tensors in and out."""
        with acting():
            return function(*arguments)

    def _cache_norms(self) -> None:
        for stage in self._cached_stages:
            stage.cache_norms()
