"""Wrapping a kernel as a CPython built-in function, to avoid the call overhead of ctypes.

This uses only CPython's stable ABI. The call holds the GIL.
"""

import ctypes
import functools
import struct
from collections.abc import Callable
from typing import Any

lazy from llvmlite import binding, ir

from tallygram.kernels import cache

_METH_O = 8  # CPython's flag for a function with one positional argument.
_C_API_FUNCTIONS = (
    "PyTuple_GetItem",
    "PyBytes_AsString",
    "PyBytes_AsStringAndSize",
    "PyFloat_FromDouble",
)


class _MethodDefinition(ctypes.Structure):
    """CPython's `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def make_builtin(
    entry_point: Any, argument_block: Any, references: object
) -> Callable[[bytes], float]:
    """Return a function that calls `entry_point` with `argument_block` and a `bytes` argument.

    `entry_point` is a compiled kernel, and `argument_block` its packed arguments (see `kernel`).
    The function keeps `references`, the objects that the block points into, alive.
    """
    addresses = struct.pack(
        "2P", ctypes.cast(entry_point, ctypes.c_void_p).value, ctypes.addressof(argument_block)
    )
    function_type = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    definition = _get_method_definition()
    builtin: Callable[[bytes], float] = function_type(("PyCFunction_NewEx", ctypes.pythonapi))(
        ctypes.addressof(definition), (addresses, argument_block, references, definition), None
    )
    return builtin


@functools.cache
def _get_method_definition() -> _MethodDefinition:
    for name in _C_API_FUNCTIONS:
        binding.add_symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)
    return _MethodDefinition(
        b"kernel", cache.load_function(__name__, _compile_trampoline), _METH_O, None
    )


def _compile_trampoline(symbol: str) -> bytes:
    """Return the object code of the C function that all these built-ins share.

    Its `self` is a tuple whose first item packs the addresses of the entry point and the argument
    block. Its argument is the text, and it returns the kernel's result as a Python float.
    """
    int64, int32, pointer = ir.IntType(64), ir.IntType(32), ir.IntType(8).as_pointer()
    module = ir.Module()
    module.triple = binding.get_process_triple()
    function = ir.Function(module, ir.FunctionType(pointer, [pointer, pointer]), symbol)
    builder, (self_tuple, argument) = ir.IRBuilder(function.append_basic_block()), function.args

    def call_c_api(name: str, result: Any, *arguments: Any) -> Any:
        signature = ir.FunctionType(result, [value.type for value in arguments])
        return builder.call(ir.Function(module, signature, name), arguments)

    text, length = builder.alloca(pointer), builder.alloca(int64)
    status = call_c_api("PyBytes_AsStringAndSize", int32, argument, text, length)
    with builder.if_then(builder.icmp_signed("<", status, int32(0)), likely=False):
        builder.ret(pointer(None))
    packed = call_c_api(
        "PyBytes_AsString", pointer, call_c_api("PyTuple_GetItem", pointer, self_tuple, int64(0))
    )
    entry_type = ir.FunctionType(ir.DoubleType(), [pointer, pointer, int32]).as_pointer()
    addresses_type = ir.LiteralStructType([entry_type, pointer])
    addresses = builder.load(builder.bitcast(packed, addresses_type.as_pointer()))
    entry_point, argument_block = (builder.extract_value(addresses, field) for field in (0, 1))
    result = builder.call(
        entry_point,
        [argument_block, builder.load(text), builder.trunc(builder.load(length), int32)],
    )
    builder.ret(call_c_api("PyFloat_FromDouble", pointer, result))
    code: bytes = cache.create_target_machine().emit_object(binding.parse_assembly(str(module)))
    return code
