"""CUDA graphs. A graph repeats the kernels of one call, on the same memory, for the price of one launch.

It runs none of the call's Python. So whatever changes from call to call has to be in a tensor whose address stays.
"""

import contextlib
import pickle
import random
import warnings
from collections.abc import Callable, Hashable, Iterator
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

    def __init__(self, what: str, warn: Callable[[str], None], is_on: bool) -> None:
        self._what = what
        self._warn = warn
        self.is_on = is_on

    def give_up(self, reason: str) -> None:
        if self.is_on:
            self.is_on = False
            self._warn(f"{self._what} runs without a CUDA graph, and so more slowly: {reason}")


class Graph(Generic[Result]):
    """Runs one piece of work, eagerly at first and then as a graph. The current stream must not be the default one."""

    def __init__(self, capturing: Capturing) -> None:
        self._capturing = capturing
        self._eager_calls = 0
        self._captured: tuple[torch.cuda.CUDAGraph, Result] | None = None

    def run(self, work: Callable[[], Result]) -> Result:
        """The next call may overwrite the result."""
        if self._captured is None and self._eager_calls >= _WARM_UP_CALLS and self._capturing.is_on:
            self._captured = self._capture(work)
        # Dropping a failed graph frees cuBLAS's workspace, which the stream's other graphs use too.
        if self._captured is None or not self._capturing.is_on:
            self._eager_calls += 1
            return work()
        graph, result = self._captured
        graph.replay()
        return result

    def _capture(self, work: Callable[[], Result]) -> tuple[torch.cuda.CUDAGraph, Result] | None:
        """A capture computes nothing, so one that fails leaves the work still to be done."""
        graph = torch.cuda.CUDAGraph()
        try:
            with _refusing_host_draws(), _capturing(graph):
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


@contextlib.contextmanager
def _refusing_host_draws() -> Iterator[None]:
    """CUDA would take no notice of them, and the graph would repeat one draw for ever."""

    def states() -> bytes:
        return pickle.dumps((torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()))

    before = states()
    with torch.random.fork_rng(devices=[]):  # so that the eager call draws what it would have
        yield
        if states() != before:
            raise RuntimeError("it draws random numbers on the CPU")


def _first_cause(error: BaseException) -> str:
    """A broken capture raises once more as it ends."""
    while error.__context__ is not None:
        error = error.__context__
    return " ".join(str(error).partition("\n")[0].split())[:300] or type(error).__name__
