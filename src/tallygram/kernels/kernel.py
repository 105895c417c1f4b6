"""The `@kernel` decorator: Numba compiles a function once, and later processes load its code.

Importing Numba and loading its cache takes longer than training on a million words. So a kernel
is compiled to self-contained machine code, which is cached, and called through ctypes without
the GIL. That makes kernels a small subset of Python:

- Annotations are the signature: `int`, `bool`, `float`, the aliases in `arrays`, and named
  tuples and lists of those. A kernel that only other kernels call may also use other types.
- Every integer is an int64 and every float a float64. Arrays convert on load and store. LLVM
  assumes that `+`, `-` and `*` do not overflow, so hash functions use `multiply_wrapping`.
- Arrays have `len`, indexing and `[start:stop]`. No index may be negative, and none is checked
  unless NUMBA_BOUNDSCHECK=1.
- Kernels call each other and `primitives`. They neither allocate nor raise.
- A first parameter annotated with a protocol takes any named tuple. The kernel is compiled for
  each class that it receives, and calls class-specific code through `overloaded` functions.
"""

import ctypes
import functools
import os
import struct
import sys
import typing
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tallygram.kernels import cache
from tallygram.kernels.arrays import Text, get_item_dtype
from tallygram.kernels.declarations import KernelDeclaration, OverloadDeclaration
lazy from tallygram.kernels.builtin import make_builtin
lazy from tallygram.kernels.compiler import compile_kernel
lazy from tallygram.kernels.compiler_subprocess import get_compiler_subprocess

# `pack(value, words, references)` appends the 64-bit words that represent `value` to `words`.
# It appends the objects that those words point into to `references`, which keeps them alive.
_Packer = Callable[[Any, list[int], list[object]], None]


class _PackedArguments(NamedTuple):
    argument_count: int
    words: list[int]  # The argument block, as 64-bit machine words.
    references: list[object]  # The objects that `words` points into.


_NO_ARGUMENTS = _PackedArguments(0, [0], [])  # Only the error flag.


class kernel[**Parameters, Result](KernelDeclaration):
    """A function that is compiled on its first call.

    The machine code takes an argument block of 64-bit words: an error flag, then the arguments in
    order, each array as its address and length. A final `Text` argument may be passed outside the
    block instead, as an address and a C int: the types that ctypes passes fastest.
    """

    def __init__(
        self, function: Callable[Parameters, Result], protocol_class: type | None = None
    ) -> None:
        super().__init__(function, protocol_class)
        self._specializations: dict[type, kernel[Parameters, Result]] = {}
        functools.update_wrapper(self, function)

    def __call__(self, *arguments: Parameters.args, **_: Parameters.kwargs) -> Result:
        return self._get_specialization(arguments)._run(_NO_ARGUMENTS, *arguments)

    def partial(self, *fixed_arguments: object) -> Callable[..., Result]:
        """Return a callable with the leading arguments fixed, so that they are packed only once."""
        specialization = self._get_specialization(fixed_arguments)
        return functools.partial(
            specialization._run, specialization._pack(_NO_ARGUMENTS, fixed_arguments)
        )

    def bind(self, *fixed_arguments: object) -> Callable[[bytes, int], Result]:
        """Fix all arguments but the final `Text`, for low-overhead calls `bound(text, len(text))`.

        The text must be `bytes`, and shorter than 4 GiB.
        """
        if cache.IS_BOUNDS_CHECKED:
            call = self.partial(*fixed_arguments)
            return lambda text, length: call(text[:length])
        specialization = self._get_specialization(fixed_arguments)
        packed = specialization._pack(_NO_ARGUMENTS, (*fixed_arguments, b""))
        bound = functools.partial(
            specialization._entry_point, ctypes.byref(_make_block(packed.words))
        )
        bound.packed = packed  # type: ignore[attr-defined]  # Keeps the arrays alive.
        return bound

    def bind_as_builtin(
        self: kernel[..., float], *fixed_arguments: object
    ) -> Callable[[bytes], float]:
        """Fix all arguments but the final `Text`, for calls `bound(text)` that bypass ctypes.

        This has less overhead than `bind` but holds the GIL, so it suits one-word queries.
        """
        if cache.IS_BOUNDS_CHECKED:
            return self.partial(*fixed_arguments)
        specialization = self._get_specialization(fixed_arguments)
        packed = specialization._pack(_NO_ARGUMENTS, (*fixed_arguments, b""))
        return make_builtin(specialization._entry_point, _make_block(packed.words), packed)

    def _get_specialization(self, arguments: tuple[object, ...]) -> kernel[Parameters, Result]:
        """Return the kernel for the first argument's class, if that parameter is a protocol."""
        if not self._takes_protocol:
            return self
        protocol_class = type(arguments[0])
        if protocol_class not in self._specializations:
            self._specializations[protocol_class] = kernel(self.function, protocol_class)
        return self._specializations[protocol_class]

    @functools.cached_property
    def _takes_protocol(self) -> bool:
        return typing.Protocol in getattr(self.get_signature()[0][0], "__bases__", ())

    def _run(self, fixed: _PackedArguments, *remaining_arguments: object) -> Result:
        packed = self._pack(fixed, remaining_arguments)
        if packed.argument_count != len(self._packers):
            raise TypeError(
                f"{self.function.__name__} takes {len(self._packers)} arguments, "
                f"got {packed.argument_count}"
            )
        block = _make_block(packed.words)
        result: Result = self._entry_point(block, None, 0)
        if block[0]:  # The error flag.
            raise IndexError(f"{self.function.__name__} indexed out of bounds")
        return result

    def _pack(
        self, fixed: _PackedArguments, remaining_arguments: tuple[object, ...]
    ) -> _PackedArguments:
        words = fixed.words.copy()
        references: list[object] = [fixed, remaining_arguments]
        for pack, value in zip(
            self._packers[fixed.argument_count :], remaining_arguments, strict=False
        ):
            pack(value, words, references)
        return _PackedArguments(fixed.argument_count + len(remaining_arguments), words, references)

    @functools.cached_property
    def _packers(self) -> list[_Packer]:
        return [_get_packer(parameter) for parameter in self.get_signature()[0]]

    @functools.cached_property
    def _entry_point(self) -> Callable[..., Any]:
        # Declaring the arguments' types would double the cost of a call.
        result_type = ctypes.c_double if self.get_signature()[1] is float else ctypes.c_int64
        name = f"{self.function.__module__}.{self.function.__name__}"
        if self.protocol_class is not None:
            name += f".{self.protocol_class.__name__}"
        return ctypes.CFUNCTYPE(result_type)(cache.load_function(name, self._compile))

    def _compile(self, symbol: str) -> bytes:
        if cache.is_subprocess_compilation_enabled() and "numba" not in sys.modules:
            names = (self.function.__module__, self.function.__name__)
            if code := get_compiler_subprocess(os.getpid()).compile_kernel(
                *names, self.protocol_class, symbol
            ):
                return code
        return compile_kernel(self, symbol)


class inlined[**Parameters, Result](kernel[Parameters, Result]):
    """A small kernel that is inlined into every kernel that calls it."""

    is_inlined = True


class overloaded[**Parameters, Result](OverloadDeclaration):
    """A kernel declaration that dispatches on the class of its first argument."""

    def __init__(self, declaration: Callable[Parameters, Result]) -> None:
        super().__init__()
        functools.update_wrapper(self, declaration)

    def __call__(self, *arguments: Parameters.args, **_: Parameters.kwargs) -> Result:
        result: Result = self.bodies[type(arguments[0])](*arguments)
        return result

    def register[Body: kernel[..., Any]](self, protocol_class: type) -> Callable[[Body], Body]:
        """Return a decorator that registers a kernel as the body for `protocol_class`."""

        def register_body(body: Body) -> Body:
            self.bodies[protocol_class] = body
            return body

        return register_body


def _make_block(words: list[int]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * len(words)).from_buffer_copy(struct.pack(f"{len(words)}q", *words))


@functools.cache
def _get_packer(annotation: Any) -> _Packer:
    if annotation in (int, bool):
        return lambda value, words, references: words.append(int(value))
    if annotation is float:
        return lambda value, words, references: words.extend(
            struct.unpack("q", struct.pack("d", value))
        )
    if dtype := get_item_dtype(annotation):
        return functools.partial(_pack_array, dtype, annotation == Text)
    if typing.get_origin(annotation) is list:
        return functools.partial(_pack_list, _get_packer(typing.get_args(annotation)[0]))
    field_packers = [_get_packer(field) for field in annotation.__annotations__.values()]
    return functools.partial(_pack_tuple, field_packers)


def _pack_array(
    dtype: np.dtype[Any],
    accepts_bytes: bool,
    array: Any,
    words: list[int],
    references: list[object],
) -> None:
    if accepts_bytes and isinstance(array, bytes):
        array = np.frombuffer(array, np.uint8)
    if array.dtype != dtype or array.ndim != 1 or not array.flags.c_contiguous:
        raise TypeError(f"expected a flat, contiguous array of {dtype}, not {array!r}")
    words += (array.ctypes.data, len(array))


def _pack_list(pack: _Packer, items: list[Any], words: list[int], references: list[object]) -> None:
    item_words: list[int] = []
    for item in items:
        pack(item, item_words, references)
    block = _make_block(item_words)
    references += (block, tuple(items))
    words += (ctypes.addressof(block), len(items))


def _pack_tuple(
    field_packers: list[_Packer], value: Any, words: list[int], references: list[object]
) -> None:
    for pack, field in zip(field_packers, value, strict=True):
        pack(field, words, references)
