"""Sixteen floats as one value, which LLVM keeps in the processor's vector registers.

Nothing here checks bounds. `load` and `store` take matrices whose rows are contiguous.
"""

from typing import Any

from llvmlite import ir
from numba import float32, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="lanes")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_LANES = _Lanes()


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4, typ=_VECTOR)

    return _LANES(matrix, types.intp, types.intp), build


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values)
        builder.store(values[3], builder.bitcast(address, _VECTOR.as_pointer()), align=4)

    return types.void(matrix, types.intp, types.intp, _LANES), build


@intrinsic
def broadcast(_: Any, value: Any) -> Any:
    """The same number in every lane."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), values[0], cgutils.int32_t(0))
        return _shuffled(builder, first, first, [0] * LANES)

    return _LANES(float32), build


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c of lanes, or of single floats; in one instruction where the processor has it."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(values[0].type, [values[0].type] * 3)
        name = f"llvm.fmuladd.v{LANES}f32" if a == _LANES else "llvm.fmuladd.f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)

    each = _LANES if a == _LANES else float32
    return each(each, each, each), build


@intrinsic
def totals(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The sum of each argument's lanes. Four at once share their shuffles."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def fold(x: Any, y: Any, firsts: list[int], gap: int) -> Any:
            seconds = [lane + gap for lane in firsts]
            return builder.fadd(*(_shuffled(builder, x, y, each) for each in (firsts, seconds)))

        a, b, c, d = (fold(each, each, list(range(8)), 8) for each in values)
        ab, cd = (fold(x, y, [0, 8, 1, 9, 4, 12, 5, 13], 2) for x, y in ((a, b), (c, d)))
        halves = fold(ab, cd, [0, 1, 8, 9, 4, 5, 12, 13], 2)
        four = fold(halves, halves, [0, 1, 2, 3], 4)
        sums = [builder.extract_element(four, cgutils.int32_t(lane)) for lane in range(4)]
        return context.make_tuple(builder, signature.return_type, sums)

    return types.UniTuple(float32, 4)(*[_LANES] * 4), build


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    matrix = context.make_array(signature.args[0])(context, builder, values[0])
    return cgutils.get_item_pointer(context, builder, signature.args[0], matrix, values[1:3])


def _shuffled(builder: Any, x: Any, y: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(x, y, ir.VectorType(cgutils.int32_t, len(lanes))(lanes))
