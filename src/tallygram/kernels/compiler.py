"""Compiling a kernel with Numba into machine code that runs without Numba's runtime."""

import functools
import typing
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.extending import lower_builtin, typeof_impl

from tallygram.kernels import cache, lowering
from tallygram.kernels.arrays import Text, get_item_dtype
from tallygram.kernels.declarations import KernelDeclaration, OverloadDeclaration
from tallygram.kernels.span import Span, declare_signature, make_span

_C_LIBRARY_FUNCTIONS = {"memcpy", "memmove", "memset", "exp", "exp2", "exp10", "pow", "log10"}
_C_LIBRARY_FUNCTIONS |= {"memset_pattern16", "__exp10"}  # LLVM may emit calls to these on macOS.


def compile_kernel(declaration: KernelDeclaration, symbol: str) -> bytes:
    """Return an object file whose one public function, `symbol`, runs the kernel."""
    lowering.register_primitives()
    for function in OverloadDeclaration.instances:
        _register_overloaded(function)
    parameter_annotations, result_annotation = declaration.get_signature()
    argument_types = tuple(_get_numba_type(parameter) for parameter in parameter_annotations)
    was_jit_disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
    try:
        dispatcher = _get_dispatcher(declaration)
        dispatcher.compile(argument_types)
    finally:
        numba.config.DISABLE_JIT = was_jit_disabled
    compiled = dispatcher.overloads[argument_types]

    module = binding.parse_assembly(compiled.library.get_llvm_str())
    wrapper = _build_entry_point(
        compiled, symbol, parameter_annotations[-1] == Text, result_annotation is float
    )
    module.link_in(binding.parse_assembly(str(wrapper)))
    for value in (*module.functions, *module.global_variables):
        if value.name.startswith("llvm.") or value.name == symbol:
            continue
        if not value.is_declaration:
            value.linkage = "internal"
        elif value.name not in _C_LIBRARY_FUNCTIONS:
            raise TypeError(f"{symbol} needs {value.name}, which exists only while Numba is loaded")
    return _emit_object_code(module)


def _emit_object_code(module: Any) -> bytes:
    """Return object code, stopping LLVM on x86 from turning `min` and `max` into branches."""
    is_x86 = binding.get_process_triple().startswith("x86")
    try:
        if is_x86:
            binding.set_option("tallygram", "-x86-cmov-converter=false")
        code: bytes = cache.create_target_machine().emit_object(module)
        return code
    finally:
        if is_x86:
            binding.set_option("tallygram", "-x86-cmov-converter=true")


def _build_entry_point(compiled: Any, symbol: str, ends_in_text: bool, returns_float: bool) -> Any:
    """Return an LLVM module with the C function that unpacks the argument block.

    The block is an array of 64-bit words: an error flag, then the kernel's arguments. If
    `ends_in_text`, a non-null text pointer overrides the block's last argument. See `kernel`.
    """
    context, signature = compiled.target_context, compiled.signature
    result_type = types.float64 if returns_float else types.int64
    int64, byte = ir.IntType(64), ir.IntType(8)
    block_type = ir.LiteralStructType([int64, *map(context.get_data_type, signature.args)])
    function_type = ir.FunctionType(
        context.get_value_type(result_type),
        [block_type.as_pointer(), byte.as_pointer(), ir.IntType(32)],
    )
    module = context.create_module(symbol)
    function = ir.Function(module, function_type, symbol)
    block, text, text_length = function.args
    builder = ir.IRBuilder(function.append_basic_block())

    def get_field_address(field_index: int) -> Any:
        return builder.gep(block, [ir.IntType(32)(0), ir.IntType(32)(field_index)])

    arguments = [
        context.unpack_value(builder, argument_type, get_field_address(field_index))
        for field_index, argument_type in enumerate(signature.args, 1)
    ]
    if ends_in_text:
        length = builder.zext(text_length, int64)
        text_span = make_span(context, builder, signature.args[-1], text, length)
        has_text_argument = builder.icmp_unsigned("!=", text, text.type(None))
        arguments[-1] = builder.select(has_text_argument, text_span, arguments[-1])
    status, result = context.call_internal_no_propagate(
        builder, compiled.fndesc, signature, arguments
    )
    with builder.if_then(status.is_error, likely=False):
        builder.store(int64(1), get_field_address(0))
    if signature.return_type == types.none:
        builder.ret(int64(0))
    else:
        builder.ret(context.cast(builder, result, signature.return_type, result_type))
    return module


def _get_numba_type(annotation: Any) -> Any:
    if annotation in (int, bool):
        return types.int64
    if annotation is float:
        return types.float64
    if dtype := get_item_dtype(annotation):
        return Span(numba.from_dtype(dtype))
    if typing.get_origin(annotation) is list:
        return Span(_get_numba_type(typing.get_args(annotation)[0]))
    fields = [_get_numba_type(field) for field in annotation.__annotations__.values()]
    return types.BaseTuple.from_types(fields, annotation)


@functools.cache
def _get_dispatcher(function: KernelDeclaration) -> Any:
    return numba.njit(
        function.function,
        _nrt=False,
        error_model="numpy",
        forceinline=function.is_inlined,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
    )


@functools.cache
def _register_overloaded(function: OverloadDeclaration) -> None:
    """Make Numba resolve each call, at compile time, to the body for its first argument's class."""

    def compile_body(argument_types: Any) -> Any:
        dispatcher = _get_dispatcher(function.bodies[argument_types[0].instance_class])
        argument_types = tuple(map(types.unliteral, argument_types))
        dispatcher.compile(argument_types)
        return dispatcher.overloads[argument_types]

    def emit_call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        body = compile_body(signature.args)
        context.add_linking_libs([body.library])
        return context.call_internal(builder, body.fndesc, signature, arguments)

    declare_signature(function, lambda *argument_types: compile_body(argument_types).signature)
    lower_builtin(function, types.VarArg(types.Any))(emit_call)


typeof_impl.register(
    KernelDeclaration, lambda function, _: types.Dispatcher(_get_dispatcher(function))
)
