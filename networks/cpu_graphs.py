"""Graphs for a CPU, on which a small network costs more in Python and autograd than in arithmetic.

Like a CUDA graph, one repeats the operators of one call on the same memory, and runs none of the call's Python.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from ..core.spaces import Spaces
from . import trees
from .cpu_operators import Action, Recorder, memory_of

Result = TypeVar("Result")

_MOST_GRAPHS = 16
# Beyond these, arithmetic takes the time, and a graph would only hold on to memory.
_MOST_ROWS = 4096
_MOST_WEIGHTS = 2**17  # of one layer


def is_small(modules: Iterable[nn.Module], spaces: Spaces) -> bool:
    sizes = [parameter.numel() for module in modules for parameter in module.parameters()]
    return not spaces.has_planes and max(sizes, default=0) <= _MOST_WEIGHTS


class CpuGraphs:
    """Calls pure functions of tensors and weights, with the same bits as a plain call. Weights must change in place."""

    def __init__(self, most_rows: int = _MOST_ROWS) -> None:
        self._most_rows = most_rows
        self._known: dict[Hashable, _Graph] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Graphs are tied to addresses, so a copy records its own."""
        return CpuGraphs, (self._most_rows,)

    def call(self, name: Hashable, function: Callable[..., Result], *arguments: Any) -> Result:
        """Functions of one name have to compute the same. The next call may overwrite the result."""
        leaves = trees.leaves(arguments)
        key = name, *leaves, *map(_signature, leaves.values())
        return self.call_by_key(key, function, arguments, list(filter(_is_input, leaves.values())))

    def call_by_key(
        self, key: Hashable, function: Callable[..., Result], arguments: tuple[Any, ...], inputs: Sequence[Tensor]
    ) -> Result:
        """Quicker, where the key also tells the arguments' shapes. `inputs` are their tensors, in order."""
        if (graph := self._known.get(key)) is None:
            if len(self._known) == _MOST_GRAPHS or not all(map(self._suits, inputs)):
                return function(*arguments)
            graph = self._known[key] = _Graph()
        result: Result = graph.call(function, arguments, inputs)
        return result

    def _suits(self, tensor: Tensor) -> bool:
        return not tensor.requires_grad and (tensor.ndim == 0 or len(tensor) <= self._most_rows)


class _Graph:
    """Takes over at its fourth call, if it has given the bits of the third."""

    def __init__(self) -> None:
        self._calls = 0
        self._is_exact = False
        self._actions: list[Action] | None = None
        self._inputs: dict[int, Tensor] = {}  # those that it reads, by their place among all
        self._result: Any = None

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...], inputs: Sequence[Tensor]) -> Any:
        if self._is_exact:
            return self._replay(inputs)
        self._calls += 1
        if self._calls == 2:
            self._record(function, arguments)
        result = function(*arguments)
        if self._calls == 3 and self._actions is not None:
            pairs = zip(trees.tensors(result), trees.tensors(self._replay(inputs)), strict=True)
            self._is_exact = all(torch.equal(*pair) for pair in pairs)
        return result

    def _record(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        # Inference mode would show whole layers, whose forms with `out` need not round alike.
        with_gradients = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.set_grad_enabled(with_gradients):
            copies = trees.map_leaves(lambda leaf: leaf.clone() if _is_input(leaf) else leaf, arguments)
            with Recorder() as recorder:
                self._result = function(*copies)
            if recorder.can_repeat:
                self._actions, read = recorder.actions(trees.tensors(self._result))
                inputs = enumerate(filter(_is_input, trees.leaves(copies).values()))
                self._inputs = {index: tensor for index, tensor in inputs if memory_of([tensor]) <= read}

    def _replay(self, inputs: Sequence[Tensor]) -> Any:
        assert self._actions is not None
        with torch._C._InferenceMode(True), np.errstate(all="ignore"):  # as torch does
            for index, kept in self._inputs.items():
                kept.copy_(inputs[index])
            for action in self._actions:
                action()
        return self._result


def _is_input(leaf: Any) -> bool:
    return type(leaf) is Tensor


def _signature(leaf: Any) -> Hashable:
    """What has to be the same for a graph to serve again. A number is a constant of the graph."""
    if _is_input(leaf):
        return leaf.shape, leaf.stride(), leaf.dtype, leaf.requires_grad
    return id(leaf) if isinstance(leaf, Tensor) else leaf
