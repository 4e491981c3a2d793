"""The network that an actor or an evaluator acts with. `gpu.py` has its form on a GPU."""

from collections.abc import Callable, Hashable
from typing import Any

from ..core.algorithm import Algorithm
from ..core.experience import Weights
from ..core.protocols import ActingPolicy, Draws, PolicyContext, Progress, Result, SplitPolicy, Tensors, TimeStep
from ..networks.cpu_graphs import CpuGraphs
from ..networks.resnet import spectrally_normalized
from ..networks.torch_state import acting
from ..networks.weights import Agent, borrow_weights, load_weights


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


class SmallNetwork(ActingNetwork):
    """Runs a built-in policy's pass as a CPU graph."""

    def __init__(self, algo: Algorithm, agent: Agent) -> None:
        super().__init__(algo, agent, caches_norms=False)
        self._graphs = CpuGraphs()

    def load(self, weights: Weights) -> None:
        """In place, since the graphs are tied to the addresses."""
        load_weights(self.agent, weights.arrays)

    def policy(self, context: PolicyContext) -> ActingPolicy:
        return GraphPolicy(super().policy(context), self._graphs, name=context.evaluation is None)


class GraphPolicy(SplitPolicy):
    def __init__(self, policy: ActingPolicy, graphs: CpuGraphs, name: Hashable) -> None:
        """Policies of one name share their graphs."""
        assert isinstance(policy, SplitPolicy)
        self._policy = policy
        self._graphs = graphs
        self._name = name

    def initial_state(self, batch_size: int) -> Tensors:
        return self._policy.initial_state(batch_size)

    def outputs(self, step: TimeStep, state: Tensors) -> tuple[Tensors, Tensors]:
        return self._pass(self._policy.outputs, step, state)

    def draw(self, step: TimeStep, at: Progress) -> Draws:
        return self._policy.draw(step, at)

    def forward(self, step: TimeStep, state: Tensors, noise: Tensors) -> tuple[Tensors, Tensors]:
        return self._pass(self._policy.forward, step, state, noise)

    def _pass(
        self, method: Callable[..., tuple[Tensors, Tensors]], step: TimeStep, state: Tensors, *noise: Tensors
    ) -> tuple[Tensors, Tensors]:
        inputs = [*step.with_state(state).values(), *(tensor for each in noise for tensor in each.values())]
        key = self._name, method.__name__, step.first.shape, len(inputs)
        outputs, state = self._graphs.call_by_key(key, method, (step, state, *noise), inputs)
        return _copied(outputs), _copied(state)


def _copied(tensors: Tensors) -> Tensors:
    return {name: tensor.clone() for name, tensor in tensors.items()}
