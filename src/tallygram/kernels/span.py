"""The Numba type of an array inside a kernel: an address and a length.

Unlike Numba's own arrays, a span has no reference count, strides or negative indices, so it
compiles faster and to smaller code.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from tallygram.kernels.cache import IS_BOUNDS_CHECKED

INT64 = ir.IntType(64)


class Span(types.Type):  # type: ignore[misc]
    def __init__(self, item_type: Any) -> None:
        self.item_type = item_type
        super().__init__(f"span({item_type})")

    @property
    def loaded_type(self) -> Any:
        """The type of a loaded item: int64 for any integer, and float64 for any float."""
        if isinstance(self.item_type, types.Integer):
            return types.int64
        return types.float64 if isinstance(self.item_type, types.Float) else self.item_type


class _SpanModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, span: Span) -> None:
        fields = [("address", types.CPointer(span.item_type)), ("length", types.int64)]
        super().__init__(manager, span, fields)


def make_span(context: Any, builder: Any, span_type: Span, address: Any, length: Any) -> Any:
    undefined = context.get_value_type(span_type)(ir.Undefined)
    return builder.insert_value(builder.insert_value(undefined, address, 0), length, 1)


def get_span_length(builder: Any, span: Any) -> Any:
    return builder.extract_value(span, 1)


def get_item_address(builder: Any, span: Any, index: Any) -> Any:
    return builder.gep(builder.extract_value(span, 0), [index])


def check_bounds(context: Any, builder: Any, span: Any, start: Any, item_count: Any) -> None:
    """If bounds checking is on, emit a check that `span` has `item_count` items from `start`."""
    if IS_BOUNDS_CHECKED:
        length = get_span_length(builder, span)
        is_out_of_bounds = builder.or_(
            builder.icmp_unsigned(">", start, length),
            builder.icmp_unsigned(">", item_count, builder.sub(length, start)),
        )
        with builder.if_then(is_out_of_bounds, likely=False):
            context.call_conv.return_user_exc(builder, IndexError, ())


def declare_signature(function: Any, get_signature: Any) -> None:
    """Register type inference for `function`.

    `get_signature` receives the argument types, and returns None if they are unsupported.
    """

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return get_signature(*arguments)

    infer_global(function)(Template)


def _get_length_signature(span: Any) -> Any:
    return types.int64(span) if isinstance(span, Span) else None


def _get_load_signature(span: Any, index: Any) -> Any:
    if not isinstance(span, Span):
        return None
    return span(span, index) if index == types.slice2_type else span.loaded_type(span, types.int64)


def _get_store_signature(span: Any, index: Any, value: Any) -> Any:
    return types.none(span, types.int64, span.loaded_type) if isinstance(span, Span) else None


def _emit_length(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return get_span_length(builder, arguments[0])


def _emit_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    span_type, (span, index) = signature.args[0], arguments
    check_bounds(context, builder, span, index, INT64(1))
    item = context.unpack_value(
        builder, span_type.item_type, get_item_address(builder, span, index)
    )
    return context.cast(builder, item, span_type.item_type, span_type.loaded_type)


def _emit_store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    span_type, (span, index, value) = signature.args[0], arguments
    check_bounds(context, builder, span, index, INT64(1))
    item = context.cast(builder, value, span_type.loaded_type, span_type.item_type)
    context.pack_value(builder, span_type.item_type, item, get_item_address(builder, span, index))
    return context.get_dummy_value()


def _emit_slice(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    span, slice_proxy_class = arguments[0], cgutils.create_struct_proxy(signature.args[1])
    bounds = slice_proxy_class(context, builder, arguments[1])
    length = get_span_length(builder, span)
    stop = builder.select(builder.icmp_signed("<", bounds.stop, length), bounds.stop, length)
    item_count = builder.sub(stop, bounds.start)
    check_bounds(context, builder, span, bounds.start, item_count)
    address = get_item_address(builder, span, bounds.start)
    return make_span(context, builder, signature.args[0], address, item_count)


register_model(Span)(_SpanModel)
declare_signature(len, _get_length_signature)
declare_signature(operator.getitem, _get_load_signature)
declare_signature(operator.setitem, _get_store_signature)
lower_builtin(len, Span)(_emit_length)
lower_builtin(operator.getitem, Span, types.Integer)(_emit_load)
lower_builtin(operator.getitem, Span, types.SliceType)(_emit_slice)
lower_builtin(operator.setitem, Span, types.Integer, types.Any)(_emit_store)
