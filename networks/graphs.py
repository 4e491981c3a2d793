"""CUDA graphs. A graph repeats the kernels of one call, on the same memory, for the price of one launch.

It runs none of the call's Python. So whatever changes from call to call has to be in a tensor whose address stays.
"""

import contextlib
import itertools
import pickle
import random
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from ..core.machine import no_garbage_collection
from . import trees

Result = TypeVar("Result")

_WARM_UP_CALLS = 2  # in which cuDNN, cuBLAS, the compiler and an optimiser set themselves up
_MOST_GRAPHS = 16


class Capturing:
    """Whether a learner or an actor captures graphs. It stops at the first failure, and says why."""

    def __init__(self, what: str, on_give_up: Callable[[str], None], is_on: bool) -> None:
        self._what = what
        self._on_give_up = on_give_up  # an actor's message has to travel to the driver
        self.is_on = is_on
        self.modules: list[nn.Module] = []  # that the work may call

    @contextlib.contextmanager
    def checking_purity(self) -> Iterator[None]:
        """Gives up if the work changes anything on the host, of which CUDA would take no notice."""
        before = _host_state(self.modules)
        yield
        after = _host_state(self.modules)
        if changed := [key for key in before | after if not _is_same(before.get(key), after.get(key))]:
            self.give_up(f"it changes {changed[0][0]}, which a graph would not do again")

    def give_up(self, reason: str) -> None:
        if self.is_on:
            self.is_on = False
            self._on_give_up(f"{self._what} runs without a CUDA graph, and so more slowly: {reason}")


class Graph(Generic[Result]):
    """Runs one piece of work, eagerly at first and then as a graph. The current stream must not be the default one."""

    def __init__(self, capturing: Capturing) -> None:
        self._capturing = capturing
        self._calls = 0
        self._captured: tuple[torch.cuda.CUDAGraph, Result] | None = None

    def run(self, work: Callable[[], Result]) -> Result:
        """The next call may overwrite the result."""
        self._calls += 1
        if self._capturing.is_on and self._calls == _WARM_UP_CALLS:  # the first call may still build things
            with self._capturing.checking_purity():
                return work()
        if self._capturing.is_on and self._calls == _WARM_UP_CALLS + 1:
            self._captured = self._capture(work)
        # Dropping a failed graph frees cuBLAS's workspace, which the stream's other graphs use too.
        if self._captured is None or not self._capturing.is_on:
            return work()
        graph, result = self._captured
        graph.replay()
        return result

    def _capture(self, work: Callable[[], Result]) -> tuple[torch.cuda.CUDAGraph, Result] | None:
        """A capture computes nothing, so one that fails leaves the work still to be done."""
        graph = torch.cuda.CUDAGraph()
        try:
            with _capturing(graph):
                result = work()
        except Exception as error:  # the same work has just run eagerly, so the capture is the cause
            graph.reset()
            self._capturing.give_up(_first_cause(error))
            return None
        return graph, result


class Graphs:
    """Calls functions of tensors through graphs: one for each function and each shape of its arguments."""

    def __init__(self, capturing: Capturing, device: torch.device) -> None:
        self.capturing = capturing
        self._device = device
        self._known: dict[Hashable, tuple[Graph[Any], dict[trees.Path, Tensor]]] = {}

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Tensors and floats are the graph's inputs, and both reach `function` as tensors.

        So they do without a graph, which keeps the bits the same.
        """
        leaves = trees.leaves(arguments)
        graph, buffers = self._graph_for(function, leaves)
        for path, buffer in buffers.items():
            if isinstance(value := leaves[path], float):
                buffer.fill_(value)
            else:
                buffer.copy_(value)

        def work() -> Result:
            static = iter((leaves | buffers).values())
            return function(*trees.map_leaves(lambda _: next(static), arguments))

        result: Result = graph.run(work)
        return trees.map_tensors(torch.clone, result)

    def _graph_for(
        self, function: Callable[..., Any], leaves: dict[trees.Path, Any]
    ) -> tuple[Graph[Any], dict[trees.Path, Tensor]]:
        key = function, *((path, self._signature(leaf)) for path, leaf in leaves.items())
        if key in self._known and self.capturing.is_on:
            return self._known[key]
        if len(self._known) == _MOST_GRAPHS:
            self.capturing.give_up("its function, or the shapes or whole numbers among its arguments, keep changing")
        buffers = {path: self._buffer(leaf) for path, leaf in leaves.items() if _is_input(leaf)}
        graph = Graph[Any](self.capturing)
        if self.capturing.is_on:
            self._known[key] = graph, buffers
        return graph, buffers

    def _signature(self, leaf: Any) -> Hashable:
        """What has to be the same for a graph to serve again."""
        if _is_input(leaf):
            return float if isinstance(leaf, float) else (leaf.shape, leaf.dtype)
        if isinstance(leaf, nn.Parameter):
            return id(leaf)
        if leaf is None or isinstance(leaf, int | str) or (callable(leaf) and isinstance(leaf, Hashable)):
            return leaf
        what = "a tensor on the CPU, or one with a gradient" if isinstance(leaf, Tensor) else type(leaf).__name__
        self.capturing.give_up(f"a graph cannot take one of its arguments: {what}")
        return None

    def _buffer(self, leaf: Tensor | float) -> Tensor:
        return torch.empty((), device=self._device) if isinstance(leaf, float) else torch.empty_like(leaf)


def _is_input(leaf: Any) -> bool:
    return isinstance(leaf, float) or (isinstance(leaf, Tensor) and leaf.is_cuda and not leaf.requires_grad)


@contextlib.contextmanager
def _capturing(graph: torch.cuda.CUDAGraph) -> Iterator[None]:
    torch.cuda.empty_cache()  # a graph has memory of its own, and cannot reuse what the warm-up left
    # Collecting an earlier run's graph would break this capture.
    with no_garbage_collection(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype|The CUDA Graph is empty")
        graph.capture_begin(capture_error_mode="thread_local")  # replay's threads wait for events meanwhile
        try:
            with _refusing_waits():  # not around `capture_begin`, which itself waits
                yield
        finally:
            graph.capture_end()


@contextlib.contextmanager
def _refusing_waits() -> Iterator[None]:
    """Torch then raises before CUDA sees the wait, so that the capture can end in good order."""
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


def _host_state(modules: Iterable[nn.Module]) -> dict[tuple[str, Hashable], Any]:
    """The global generators, and the modules' attributes. A key starts with a name to show."""
    generators = torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()
    state: dict[tuple[str, Hashable], Any] = {("a random generator on the CPU", None): pickle.dumps(generators)}
    for module in itertools.chain.from_iterable(each.modules() for each in modules):
        for path, value in trees.leaves(vars(module)).items():
            attribute = path[-1] if path[0] in ("_buffers", "_parameters") else path[0]
            state[f"{type(module).__name__}.{attribute}", (module, path)] = _attribute_state(value)
    return state


def _attribute_state(value: Any) -> Any:
    if isinstance(value, torch.Generator):
        value = value.get_state().numpy()
    if isinstance(value, np.ndarray | np.random.Generator | np.random.RandomState | random.Random):
        return pickle.dumps(value)
    return None if isinstance(value, bool) else value  # a switch, such as that of noisy layers, is set and not carried


def _is_same(before: Any, after: Any) -> bool:
    """A tensor may change in place, but has to stay the same tensor."""
    return before is after or (isinstance(before, int | float | str | bytes) and before == after)


def _first_cause(error: BaseException) -> str:
    """A broken capture raises once more as it ends."""
    while error.__context__ is not None:
        error = error.__context__
    return " ".join(str(error).partition("\n")[0].split())[:300] or type(error).__name__
