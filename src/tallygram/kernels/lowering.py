"""Generation of portable LLVM IR for each function that `primitives` declares."""

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model

from tallygram.kernels import primitives
from tallygram.kernels.span import (
    INT64,
    Span,
    check_bounds,
    declare_signature,
    get_item_address,
    get_span_length,
    make_span,
)

_INT = types.int64
_BIT, _BYTE, _INT32 = ir.IntType(1), ir.IntType(8), ir.IntType(32)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, bit_width: int, lane_count: int) -> None:
        self.bit_width, self.lane_count = bit_width, lane_count
        super().__init__(f"vector({bit_width}, {lane_count})")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(
            manager, vector, ir.VectorType(ir.IntType(vector.bit_width), vector.lane_count)
        )


@functools.cache
def register_primitives() -> None:
    """Register each primitive's type inference and code generation with Numba."""
    register_model(_Vector)(_VectorModel)
    for function, get_signature, emit_code in [
        (primitives.allocate_on_stack, _get_allocation_signature, _emit_stack_allocation),
        (primitives.select, _get_select_signature, _emit_select),
        (primitives.prefetch, lambda a, i: types.none(a, _INT), _emit_prefetch),
        (primitives.load_vector, _get_load_vector_signature, _emit_load_vector),
        (
            primitives.compare_in_range,
            lambda v, low, high: _INT(v, _INT, _INT),
            _emit_compare_in_range,
        ),
        (primitives.load_8_bytes, lambda a, i: _INT(a, _INT), _emit_load_8_bytes),
        (primitives.store_8_bytes, lambda a, i, v: types.none(a, _INT, _INT), _emit_store_8_bytes),
        (primitives.store_vector, lambda a, i, v: types.none(a, _INT, v), _emit_store_vector),
        (primitives.count_ones, lambda v: _INT(_INT), _emit_count_ones),
        (primitives.count_trailing_zeros, lambda v: _INT(_INT), _emit_count_trailing_zeros),
        (primitives.count_leading_zeros, lambda v: _INT(_INT), _emit_count_leading_zeros),
        (
            primitives.compute_unsigned_remainder,
            lambda v, d: _INT(_INT, _INT),
            _emit_unsigned_remainder,
        ),
        (primitives.multiply_wrapping, lambda a, b: _INT(_INT, _INT), _emit_multiply_wrapping),
        (primitives.encode_float32, lambda v: _INT(types.float64), _emit_encode_float32),
        (primitives.decode_float32, lambda v: types.float64(_INT), _emit_decode_float32),
    ]:
        declare_signature(function, get_signature)
        lower_builtin(function, types.VarArg(types.Any))(emit_code)


def _get_allocation_signature(size: Any, dtype: Any) -> Any:
    return Span(dtype.instance_type)(size, dtype) if isinstance(size, types.Literal) else None


def _emit_stack_allocation(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    size, span_type = signature.args[0].literal_value, signature.return_type
    with builder.goto_entry_block():
        address = builder.alloca(context.get_data_type(span_type.item_type), size)
    return make_span(context, builder, span_type, address, INT64(size))


def _get_select_signature(condition: Any, if_true: Any, if_false: Any) -> Any:
    if isinstance(if_true, Span):
        return if_true(types.boolean, if_true, if_true)
    scalar_type = types.float64 if types.float64 in (if_true, if_false) else _INT
    return scalar_type(types.boolean, scalar_type, scalar_type)


def _emit_select(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    selection = builder.select(*arguments)
    selection.set_metadata("unpredictable", builder.module.add_metadata([]))
    return selection


def _emit_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address = builder.bitcast(get_item_address(builder, *arguments), _BYTE.as_pointer())
    function_type = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    # For reading, with maximum locality, into the data cache.
    builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])
    return context.get_dummy_value()


def _get_load_vector_signature(span: Any, start: Any, lane_count: Any) -> Any:
    if not isinstance(lane_count, types.Literal):
        return None
    return _Vector(span.item_type.bitwidth, lane_count.literal_value)(span, _INT, lane_count)


def _emit_load_vector(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _load_vector(builder, arguments[0], arguments[1], signature.return_type.lane_count)


def _emit_compare_in_range(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    items, low, high = arguments
    lane_count = items.type.count

    def broadcast_scalar(scalar: Any) -> Any:
        undefined = items.type(ir.Undefined)
        first_lane = builder.insert_element(
            undefined, builder.trunc(scalar, items.type.element), _INT32(0)
        )
        return builder.shuffle_vector(
            first_lane, undefined, ir.VectorType(_INT32, lane_count)(None)
        )

    offsets_from_low = builder.sub(items, broadcast_scalar(low))
    is_in_range = builder.icmp_unsigned(
        "<=", offsets_from_low, broadcast_scalar(builder.sub(high, low))
    )
    return builder.zext(builder.bitcast(is_in_range, ir.IntType(lane_count)), INT64)


def _emit_load_8_bytes(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(_load_vector(builder, arguments[0], arguments[1], 8), INT64)


def _emit_store_8_bytes(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    span, start, value = arguments
    return _store_items(context, builder, span, start, value, 8)


def _emit_store_vector(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    span, start, items = arguments
    return _store_items(context, builder, span, start, items, items.type.count)


def _emit_count_ones(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.ctpop(arguments[0])


def _emit_count_trailing_zeros(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.cttz(arguments[0], _BIT(0))


def _emit_count_leading_zeros(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.ctlz(arguments[0], _BIT(0))


def _emit_unsigned_remainder(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.urem(*arguments)


def _emit_multiply_wrapping(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.mul(*arguments)


def _emit_encode_float32(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    rounded = builder.fptrunc(arguments[0], ir.FloatType())
    return builder.zext(builder.bitcast(rounded, _INT32), INT64)


def _emit_decode_float32(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    single = builder.bitcast(builder.trunc(arguments[0], _INT32), ir.FloatType())
    return builder.fpext(single, ir.DoubleType())


def _load_vector(builder: Any, span: Any, start: Any, lane_count: int) -> Any:
    """Load `lane_count` items from `start`. Lanes beyond the end of the span are zero."""
    address = get_item_address(builder, span, start)
    item_type = address.type.pointee
    vector_type = ir.VectorType(item_type, lane_count)
    length = get_span_length(builder, span)

    def subtract_saturating(minuend: Any, subtrahend: Any) -> Any:
        is_positive = builder.icmp_unsigned(">", minuend, subtrahend)
        return builder.select(is_positive, builder.sub(minuend, subtrahend), INT64(0))

    with builder.goto_entry_block():
        padded_copy, result = builder.alloca(vector_type), builder.alloca(vector_type)
    is_inside = builder.icmp_unsigned(
        "<", start, subtract_saturating(length, INT64(lane_count - 1))
    )
    with builder.if_else(is_inside, likely=True) as (inside, near_end):
        with inside:
            builder.store(builder.load(builder.bitcast(address, padded_copy.type), align=1), result)
        with near_end:
            builder.store(vector_type(None), padded_copy)
            cgutils.raw_memcpy(
                builder,
                padded_copy,
                address,
                subtract_saturating(length, start),
                item_type.width // 8,
            )
            builder.store(builder.load(padded_copy), result)
    return builder.load(result)


def _store_items(
    context: Any, builder: Any, span: Any, start: Any, value: Any, item_count: int
) -> Any:
    check_bounds(context, builder, span, start, INT64(item_count))
    address = builder.bitcast(get_item_address(builder, span, start), value.type.as_pointer())
    builder.store(value, address, align=1)
    return context.get_dummy_value()
