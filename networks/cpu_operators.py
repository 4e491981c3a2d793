"""Records the operators of a call, and finds the quickest way to repeat each to the same bits."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from . import trees

Action: TypeAlias = Callable[[], object]

_NOT_REPEATABLE = {
    torch.Tag.data_dependent_output,
    torch.Tag.dynamic_output_shape,
    torch.Tag.inplace_view,
    torch.Tag.nondeterministic_seeded,
}
_ALLOCATING = {torch.ops.aten.empty.memory_format, torch.ops.aten.new_empty_strided.default}
# IEEE 754 fixes every bit of these, and NumPy takes a quarter of torch's time to start one.
_EXACT_IN_NUMPY: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "gt": np.greater,
    "ge": np.greater_equal,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
}
_MOST_FOR_NUMPY = 2**14  # numbers; with more, torch's threads and loops are faster


class Call(NamedTuple):
    operator: OpOverload
    args: Sequence[Any]
    kwargs: dict[str, Any]
    outputs: list[Tensor]

    @property
    def name(self) -> str:
        """The same for an operator and its in-place form."""
        return str(self.operator.overloadpacket.__name__).removesuffix("_")


class Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._calls: list[Call] = []
        self.can_repeat = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, which takes a second

    def __torch_dispatch__(self, operator: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator._op(*args, **kwargs or {})
        outputs = trees.tensors(result)
        is_view = not operator._schema.is_mutable and memory_of(outputs) <= memory_of(trees.tensors(args))
        if _NOT_REPEATABLE.intersection(operator.tags):
            self.can_repeat = False
        elif not (is_view or operator in _ALLOCATING):  # a view follows its base by itself
            self._calls.append(Call(operator, args, kwargs or {}, outputs))
        return result

    def actions(self, results: Iterable[Tensor]) -> tuple[list[Action], set[int]]:
        """What the results and the changes in place need, and the memory that it reads."""
        needed = memory_of(results)
        actions = []
        for call in reversed(self._calls):
            if call.operator._schema.is_mutable or memory_of(call.outputs) & needed:
                needed |= memory_of(trees.tensors([call.args, call.kwargs]))
                actions.append(_in_numpy(call) or _in_torch(call))
        return actions[::-1], needed


def memory_of(tensors: Iterable[Tensor]) -> set[int]:
    return {tensor.untyped_storage().data_ptr() for tensor in tensors}


def _in_numpy(call: Call) -> Action | None:
    tensors = trees.tensors(call.args)
    is_small = len(call.outputs) == 1 and call.outputs[0].numel() <= _MOST_FOR_NUMPY
    if not (is_small and tensors and all(tensor.dtype == torch.float32 for tensor in tensors)):
        return None
    output = call.outputs[0].detach().numpy()
    if call.name == "clone":
        return functools.partial(np.copyto, output, tensors[0].detach().numpy())
    is_square = call.name == "pow" and isinstance(call.args[1], int | float) and call.args[1] == 2
    function, args = (np.square, call.args[:1]) if is_square else (_EXACT_IN_NUMPY.get(call.name), call.args)
    if function is None or call.kwargs or len(args) != function.nin:
        return None
    arrays = [each.detach().numpy() if isinstance(each, Tensor) else np.array(each, np.float32) for each in args]
    return functools.partial(function, *arrays, output)


def _in_torch(call: Call) -> Action:
    again = functools.partial(call.operator._op, *call.args, **call.kwargs)
    if call.operator._schema.is_mutable:
        return again
    if call.name in ("clone", "_to_copy"):
        return functools.partial(call.outputs[0].copy_, call.args[0])
    if call.name == "relu":  # whose form with `out` makes a tensor first
        return functools.partial(torch.clamp_min, call.args[0], 0, out=call.outputs[0])
    form, names = _form_with_out(call.operator)
    if form and len(names) == len(call.outputs):
        return functools.partial(form._op, *call.args, **call.kwargs, **dict(zip(names, call.outputs, strict=True)))
    return lambda: torch._foreach_copy_(call.outputs, trees.tensors(again()))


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
