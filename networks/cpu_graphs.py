"""Graphs for a CPU, on which a small network costs more in Python and autograd than in arithmetic.

Like a CUDA graph, one repeats the operators of one call on the same memory, and runs none of the call's Python.
"""

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from ..core.spaces import Spaces
from . import trees

Result = TypeVar("Result")

_MOST_GRAPHS = 16
# Beyond these, arithmetic takes the time, and a graph would only hold on to memory.
_MOST_ROWS = 4096
_MOST_WEIGHTS = 2**17  # of one layer
_NOT_REPEATABLE = {
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
    torch.Tag.inplace_view,
    torch.Tag.nondeterministic_seeded,
}


def is_small(modules: Iterable[nn.Module], spaces: Spaces) -> bool:
    sizes = [parameter.numel() for module in modules for parameter in module.parameters()]
    return not spaces.has_planes and max(sizes, default=0) <= _MOST_WEIGHTS


class CpuGraphs:
    """Calls pure functions of tensors and weights, with the same bits as a plain call. Weights must change in place."""

    def __init__(self) -> None:
        self._known: dict[Hashable, _Graph] = {}

    def call(self, name: Hashable, function: Callable[..., Result], *arguments: Any) -> Result:
        """Functions of one name have to compute the same. The next call may overwrite the result."""
        leaves = trees.leaves(arguments)
        key = name, *leaves, *map(_signature, leaves.values())
        inputs = list(filter(_is_input, leaves.values()))
        if key not in self._known:
            if len(self._known) == _MOST_GRAPHS or not all(map(_suits_a_graph, inputs)):
                return function(*arguments)
            self._known[key] = _Graph()
        result: Result = self._known[key].call(function, arguments, inputs)
        return result


class _Graph:
    """Takes over at its fourth call, if it has given the bits of the third."""

    def __init__(self) -> None:
        self._calls = 0
        self._is_exact = False
        self._operators: list[Callable[[], object]] | None = None
        self._inputs: list[Tensor] = []
        self._result: Any = None

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...], inputs: Sequence[Tensor]) -> Any:
        if self._is_exact:
            return self._replay(inputs)
        self._calls += 1
        if self._calls == 2:
            self._record(function, arguments)
        result = function(*arguments)
        if self._calls == 3 and self._operators is not None:
            pairs = zip(trees.tensors(result), trees.tensors(self._replay(inputs)), strict=True)
            self._is_exact = all(torch.equal(*pair) for pair in pairs)
        return result

    def _record(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        # Inference mode would show whole layers, whose forms with `out` need not round alike.
        with_gradients = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.set_grad_enabled(with_gradients):
            copies = trees.map_leaves(lambda leaf: leaf.clone() if _is_input(leaf) else leaf, arguments)
            with _Recorder() as recorder:
                self._result = function(*copies)
        self._inputs = list(filter(_is_input, trees.leaves(copies).values()))
        self._operators = recorder.operators if recorder.can_repeat else None

    def _replay(self, inputs: Sequence[Tensor]) -> Any:
        assert self._operators is not None
        with torch.inference_mode():
            for kept, given in zip(self._inputs, inputs, strict=True):
                kept.copy_(given)
            for operator in self._operators:
                operator()
        return self._result


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.operators: list[Callable[[], object]] = []
        self.can_repeat = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, which takes a second

    def __torch_dispatch__(self, operator: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = functools.partial(operator._op, *args, **kwargs or {})
        result = call()
        outputs = trees.tensors(result)
        if _NOT_REPEATABLE.intersection(operator.tags):
            self.can_repeat = False
        elif operator._schema.is_mutable:
            self.operators.append(call)
        elif not _memory_of(outputs) <= _memory_of(trees.tensors(args)):  # a view follows its base by itself
            self.operators.append(_writing_to(outputs, call, operator))
        return result


def _writing_to(outputs: list[Tensor], call: functools.partial[Any], operator: OpOverload) -> Callable[[], object]:
    form, names = _form_with_out(operator)
    if form and len(names) == len(outputs):
        return functools.partial(form._op, *call.args, **call.keywords, **dict(zip(names, outputs, strict=True)))
    return lambda: torch._foreach_copy_(outputs, trees.tensors(call()))


@functools.cache
def _form_with_out(operator: OpOverload) -> tuple[OpOverload | None, list[str]]:
    """The overload that writes the same results into given tensors, and the names of those arguments."""

    def inputs_of(form: OpOverload) -> list[tuple[str, str]]:
        return [(each.name, str(each.type)) for each in form._schema.arguments if not each.is_out]

    for name in operator.overloadpacket.overloads():
        form = getattr(operator.overloadpacket, name)
        outs = [each for each in form._schema.arguments if each.is_out]
        if outs and inputs_of(form) == inputs_of(operator) and all(str(each.type) == "Tensor" for each in outs):
            return form, [each.name for each in outs]
    return None, []


def _memory_of(tensors: Iterable[Tensor]) -> set[int]:
    return {tensor.untyped_storage().data_ptr() for tensor in tensors}


def _is_input(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and not isinstance(leaf, nn.Parameter)


def _signature(leaf: Any) -> Hashable:
    """What has to be the same for a graph to serve again. A number is a constant of the graph."""
    if _is_input(leaf):
        return leaf.shape, leaf.stride(), leaf.dtype, leaf.requires_grad
    return id(leaf) if isinstance(leaf, nn.Parameter) else leaf


def _suits_a_graph(tensor: Tensor) -> bool:
    return not tensor.requires_grad and (tensor.ndim == 0 or len(tensor) <= _MOST_ROWS)
