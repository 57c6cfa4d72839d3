"""64-lane SIMD values for numba kernels, which stay in vector registers.

Lanes add, subtract and multiply with lanes or a scalar. A comparison returns a 64-bit word with
one bit per lane. Only compiled code can call these functions, and none checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic, models, overload, register_model

LANES = 64
_FAST = ("fast",)
_WORD = ir.IntType(LANES)
_TILE_MASK = ir.VectorType(ir.IntType(32), 8)


class _Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        number = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(number, LANES))


def _make_intrinsic(typing: Callable[..., Any]) -> Any:
    """Erase the type: kernels call an intrinsic without its first argument."""
    return intrinsic(typing)


def _get_address(context: Any, builder: Any, array: Any, arguments: Any) -> Any:
    data = context.make_array(array)(context, builder, arguments[0]).data
    vector = context.get_value_type(_Lanes(array.dtype))
    return builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())


def _to_lanes(context: Any, builder: Any, value: Any, value_type: Any, lanes: _Lanes) -> Any:
    if value_type == lanes:
        return value
    vector, number = (
        context.get_value_type(lanes),
        context.cast(builder, value, value_type, lanes.dtype),
    )
    first = builder.insert_element(vector(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


@_make_intrinsic
def load(typing_context: Any, array: Any, start: Any) -> Any:
    """Return `array.flat[start : start + 64]` of a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_address(context, builder, array, arguments), align=4)

    return (_Lanes(array.dtype)(array, types.int64), generate) if array.layout == "C" else None


@_make_intrinsic
def store(typing_context: Any, array: Any, start: Any, values: Any) -> Any:
    """Assign `array.flat[start : start + 64] = values` in a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _get_address(context, builder, array, arguments), align=4)

    is_supported = array.layout == "C" and values == _Lanes(array.dtype)
    return (types.none(array, types.int64, values), generate) if is_supported else None


@_make_intrinsic
def broadcast(typing_context: Any, number: Any) -> Any:
    """Return `number` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _to_lanes(context, builder, arguments[0], number, signature.return_type)

    return _Lanes(number)(number), generate


@_make_intrinsic
def select(typing_context: Any, bits: Any, selected: Any, other: Any) -> Any:
    """Return `selected` in the lanes whose bit is set, and `other` in the rest."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags = builder.bitcast(arguments[0], ir.VectorType(ir.IntType(1), LANES))
        rest = _to_lanes(context, builder, arguments[2], other, selected)
        return builder.select(flags, arguments[1], rest)

    return selected(types.uint64, selected, other), generate


@_make_intrinsic
def add_pair_products(typing_context: Any, total: Any, pairs: Any, pair: Any) -> Any:
    """Return `total` plus each lane's dot product with `pair`. An int32 holds two int16 values."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        narrow, wide = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
        operands = arguments[1], _to_lanes(context, builder, arguments[2], pair, pairs)
        products = builder.mul(*(builder.sext(builder.bitcast(x, narrow), wide) for x in operands))
        masks = (arguments[0].type(list(range(first, 2 * LANES, 2))) for first in (0, 1))
        even, odd = (builder.shuffle_vector(products, products, mask) for mask in masks)
        return builder.add(arguments[0], builder.add(even, odd))  # x86 has this as `pmaddwd`

    return total(total, pairs, pair), generate


@_make_intrinsic
def to_float(typing_context: Any, integers: Any) -> Any:
    """Convert int32 lanes to float32."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sitofp(arguments[0], ir.VectorType(ir.FloatType(), LANES))

    return _Lanes(types.float32)(integers), generate


@_make_intrinsic
def copy_transposed(typing_context: Any, matrix: Any, source: Any, destination: Any) -> Any:
    """Copy an 8 × 8 tile of a contiguous float32 `matrix`, transposed, between flat offsets."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(matrix)(context, builder, arguments[0])
        width, pointer = builder.extract_value(array.shape, 1), ir.VectorType(ir.FloatType(), 8)

        def get_row_address(start: Any, row: int) -> Any:
            offset = builder.add(start, builder.mul(width, width.type(row)))
            return builder.bitcast(builder.gep(array.data, [offset]), pointer.as_pointer())

        rows = [builder.load(get_row_address(arguments[1], i), align=4) for i in range(8)]
        for bit in 1, 2, 4:  # each round swaps one bit of the row index with that of the column
            masks = [[j & ~bit | i & bit | 8 * bool(j & bit) for j in range(8)] for i in range(8)]
            rows = [
                builder.shuffle_vector(rows[i & ~bit], rows[i | bit], _TILE_MASK(mask))
                for i, mask in enumerate(masks)
            ]
        for i, row in enumerate(rows):
            builder.store(row, get_row_address(arguments[2], i), align=4)

    is_supported = matrix == types.float32[:, ::1]
    return (types.none(matrix, types.int64, types.int64), generate) if is_supported else None


def _define_operator(
    function: Any, build: Callable[[Any, Any, Any], Any], compares: bool = False
) -> None:
    """Compile `function(lanes, lanes or scalar)` to the instructions that `build` emits."""

    @_make_intrinsic
    def apply(typing_context: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            other = _to_lanes(context, builder, arguments[1], right, left)
            result = build(builder, arguments[0], other)
            return builder.bitcast(result, _WORD) if compares else result

        return (types.uint64 if compares else left)(left, right), generate

    overload(function)(lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, _Lanes) else None)


def _make_comparison(symbol: str) -> Callable[[Any, Any, Any], Any]:
    def build(builder: Any, left: Any, right: Any) -> Any:
        is_integer = isinstance(left.type.element, ir.IntType)
        return (builder.icmp_signed if is_integer else builder.fcmp_ordered)(symbol, left, right)

    return build


def maximum(a: Any, b: Any) -> Any:
    """Return the lane-wise maximum."""


def minimum(a: Any, b: Any) -> Any:
    """Return the lane-wise minimum."""


find_bit: Any = trailing_zeros
"""The index of the lowest set bit."""


@_make_intrinsic
def count_bits(typing_context: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, _, words: builder.ctpop(words[0])


_define_operator(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=_FAST))
_define_operator(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FAST))
_define_operator(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FAST))
_define_operator(
    maximum, lambda builder, a, b: builder.select(_make_comparison(">")(builder, a, b), a, b)
)
_define_operator(
    minimum, lambda builder, a, b: builder.select(_make_comparison("<")(builder, a, b), a, b)
)
_define_operator(operator.le, _make_comparison("<="), compares=True)
_define_operator(operator.gt, _make_comparison(">"), compares=True)
_define_operator(operator.eq, _make_comparison("=="), compares=True)
