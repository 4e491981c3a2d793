"""Vectors of float32 for numba that stay in registers. Its own loops would keep their sums in memory.

An index counts the numbers of a contiguous array from its start. numba's cache does not notice edits to this file.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Vector({count})")


@register_model(Vector)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Vector) -> None:
        super().__init__(manager, lanes, ir.VectorType(ir.FloatType(), lanes.count))


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, count: Any) -> Any:
    """`count` has to be a constant."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    lanes = Vector(count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, lanes, values), align=4)

    return lanes(array, types.intp, count), generate


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, lanes, values), align=4)

    return types.void(array, types.intp, lanes), generate


@intrinsic
def add_scaled(_: Any, total: Any, scale: Any, lanes: Any) -> Any:
    """total + scale * lanes"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total, scale, vector = values
        first = builder.insert_element(ir.Constant(vector.type, None), scale, ir.IntType(32)(0))
        scales = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), lanes.count), None))
        return builder.fadd(total, builder.fmul(scales, vector, flags=["contract"]), flags=["contract"])

    return lanes(lanes, types.float32, lanes), generate


def _address(context: Any, builder: Any, array: Any, lanes: Vector, values: Any) -> Any:
    data = context.make_array(array)(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), context.get_value_type(lanes).as_pointer())
