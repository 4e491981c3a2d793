"""SIMD vectors of float32 for numba, which stay in registers. numba's own loops would keep their sums in memory.

An index is a flat offset into a contiguous array. numba's cache does not notice edits to this file.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Vector({width})")


@register_model(Vector)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.FloatType(), vector.width))


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, width: Any) -> Any:
    """Loads a vector from `array` at `index`. `width` has to be a compile-time constant."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    vector = Vector(width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, vector, values), align=4)

    return vector(array, types.intp, width), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, vector, values), align=4)

    return types.void(array, types.intp, vector), generate


@intrinsic
def add_scaled(_: Any, total: Any, scale: Any, vector: Any) -> Any:
    """total + scale * vector"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total, scale, value = values
        first = builder.insert_element(ir.Constant(value.type, None), scale, ir.IntType(32)(0))
        scales = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), vector.width), None))
        return builder.fadd(total, builder.fmul(scales, value, flags=["contract"]), flags=["contract"])

    return vector(vector, types.float32, vector), generate


def _address(context: Any, builder: Any, array: Any, vector: Vector, values: Any) -> Any:
    data = context.make_array(array)(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), context.get_value_type(vector).as_pointer())
