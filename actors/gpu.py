"""Acting on a GPU. A group's pass is one CUDA graph, from pinned inputs to pinned outputs. Draws stay on the CPU."""

import contextlib
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ..core.algorithm import Algorithm
from ..core.errors import InputError
from ..core.experience import Weights
from ..core.protocols import (
    ActingPolicy,
    Draws,
    PolicyContext,
    Progress,
    Result,
    SplitPolicy,
    Tensors,
    TimeStep,
)
from ..core.sections import LearnerConfig
from ..networks import trees
from ..networks.graphs import Capturing, Graph
from ..networks.torch_state import acting, cuda_seeded, cuda_switches
from ..networks.weights import Agent, download, load_weights
from .acting_network import ActingNetwork

_HIGH_PRIORITY = -1  # environments wait for a pass, so it goes ahead of the learner's kernels
_Passed: TypeAlias = tuple[Tensors, Tensors]  # the outputs, and the next state


def runs_on_gpu(policy: ActingPolicy) -> bool:
    """A user's own class may well mix the network's outputs with NumPy's."""
    return isinstance(policy, SplitPolicy) and _is_built_in(type(policy))


class GpuNetwork(ActingNetwork):
    """All its work is on a stream of its own, so it never waits for a learner that shares the process."""

    def __init__(self, algo: Algorithm, agent: Agent, caches_norms: bool, config: LearnerConfig) -> None:
        if not torch.cuda.is_available():
            raise InputError("--actor-device cuda needs a GPU, and torch finds none; `joyride doctor` says why")
        super().__init__(algo, agent, caches_norms)
        self._deterministic = config.deterministic
        self._stream = torch.cuda.Stream(priority=_HIGH_PRIORITY)
        self._capturing = Capturing("the policy", self.warnings.append, config.graphs)
        self._capturing.modules.append(agent.network)
        self._passes: dict[Hashable, _Pass] = {}
        if not _is_built_in(type(algo).policy):  # a graph would stay with the first
            self._capturing.give_up(f"{algo.name} makes its own, which may differ from one rollout to the next")
        with self._computing():
            agent.to("cuda")

    def load(self, weights: Weights) -> None:
        """In place, since the graphs are tied to the addresses."""
        with self._computing():
            if weights.on_gpu is None:
                load_weights(self.agent, weights.arrays)
            else:
                self.agent.load_state_dict(weights.on_gpu)
                for tensor in weights.on_gpu.values():
                    tensor.record_stream(self._stream)
            self._cache_norms()

    def policy(self, context: PolicyContext) -> "GpuPolicy":
        with self._computing():
            policy = super().policy(context)
        assert isinstance(policy, SplitPolicy)
        return GpuPolicy(policy, self, context.envs)

    def compute(self, function: Callable[..., Result], *arguments: Any) -> Result:
        with self._computing(), acting():
            result = function(*trees.map_tensors(lambda tensor: _uploaded(tensor.contiguous().pin_memory()), arguments))
            return trees.map_tensors(lambda tensor: download(tensor)(), result)

    def start_pass(self, envs: range, forward: Callable[..., _Passed], *inputs: Any) -> Callable[[], _Passed]:
        """Returns at once. Calling the result waits for the GPU."""
        key = envs, *trees.leaves(inputs)
        if key not in self._passes:
            self._passes[key] = _Pass(self._capturing, inputs)
        # A user's encoder may draw. The CPU's generator is the group's own, and the GPU's is shared.
        with self._computing(), cuda_seeded(int(torch.randint(2**62, ()))):
            return self._passes[key].start(forward, inputs)

    @contextlib.contextmanager
    def _computing(self) -> Iterator[None]:
        with cuda_switches(self._deterministic), torch.cuda.stream(self._stream):
            yield


class GpuPolicy(SplitPolicy):
    """Runs a policy's pass on the GPU. Between `begin` and `act`, the host is free for other groups."""

    def __init__(self, policy: SplitPolicy, network: GpuNetwork, envs: range) -> None:
        self._policy = policy
        self._network = network
        self._envs = envs
        # What `begin` leaves for `act`.
        self._draws: Draws | None = None
        self._arrived: Callable[[], _Passed] | None = None

    def initial_state(self, batch_size: int) -> Tensors:
        return self._policy.initial_state(batch_size)

    def outputs(self, step: TimeStep, state: Tensors) -> _Passed:
        return self._network.compute(self._policy.outputs, step, state)

    def begin(self, step: TimeStep, state: Tensors, at: Progress) -> bool:
        """Whether the GPU now has work."""
        self._draws = draws = self._policy.draw(step, at)
        if draws.needs_pass(state):
            self._arrived = self._start_pass(step, state, draws.noise or {})
        return self._arrived is not None

    def draw(self, step: TimeStep, at: Progress) -> Draws:
        draws = self._draws or self._policy.draw(step, at)
        self._draws = None
        return draws

    def forward(self, step: TimeStep, state: Tensors, noise: Tensors) -> _Passed:
        arrived = self._arrived or self._start_pass(step, state, noise)
        self._arrived = None
        return arrived()

    def _start_pass(self, step: TimeStep, state: Tensors, noise: Tensors) -> Callable[[], _Passed]:
        return self._network.start_pass(self._envs, self._policy.forward, step, state, noise)


class _Pass:
    """One group's graph, and the pinned memory at its two ends."""

    def __init__(self, capturing: Capturing, inputs: tuple[Any, ...]) -> None:
        self._graph = Graph[None](capturing)
        self._inputs = trees.map_tensors(_pinned_like, inputs)
        self._outputs: _Passed | None = None
        self._done = torch.cuda.Event()  # which spins: a pass is over sooner than a thread wakes

    def start(self, forward: Callable[..., _Passed], inputs: tuple[Any, ...]) -> Callable[[], _Passed]:
        for pinned, tensor in zip(trees.tensors(self._inputs), trees.tensors(inputs), strict=True):
            pinned.copy_(tensor)
        self._graph.run(lambda: self._compute(forward))
        self._done.record()
        return self._arrived

    def _compute(self, forward: Callable[..., _Passed]) -> None:
        outputs = forward(*trees.map_tensors(_uploaded, self._inputs))
        self._outputs = self._outputs or trees.map_tensors(_pinned_like, outputs)
        for pinned, tensor in zip(trees.tensors(self._outputs), trees.tensors(outputs), strict=True):
            pinned.copy_(tensor, non_blocking=True)

    def _arrived(self) -> _Passed:
        assert self._outputs is not None
        self._done.synchronize()
        return trees.map_tensors(torch.clone, self._outputs)


def _pinned_like(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)


def _uploaded(pinned: Tensor) -> Tensor:
    return pinned.to("cuda", non_blocking=True)


def _is_built_in(code: Callable[..., Any]) -> bool:
    return code.__module__.startswith("joyride.")
