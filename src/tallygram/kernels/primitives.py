"""Processor instructions that Python has no syntax for. They work only inside kernels.

These are declarations; `lowering` generates their code.
"""

from typing import NewType

from tallygram.kernels.arrays import Array, Bytes, Text

Vector = NewType("Vector", object)


def allocate_on_stack(size: int, dtype: type) -> Array:
    """Return an uninitialized array of constant `size`, valid until the calling kernel returns."""
    raise NotImplementedError


def select[Value](condition: object, if_true: Value, if_false: Value) -> Value:
    """Return `if_true if condition else if_false` without a branch that could be mispredicted."""
    raise NotImplementedError


def prefetch(array: Array | Text, index: int) -> None:
    """Start loading `array[index]` into the cache. An out-of-bounds `index` is harmless."""
    raise NotImplementedError


def load_vector(array: Array | Text, start: int, lane_count: int) -> Vector:
    """Load `array[start : start + lane_count]`, with zeros beyond the array's end.

    `lane_count` must be a compile-time constant of at most 64.
    """
    raise NotImplementedError


def compare_in_range(items: Vector, low: int, high: int) -> int:
    """Return a bit mask in which bit i is set if `low <= items[i] <= high`."""
    raise NotImplementedError


def load_8_bytes(text: Text, start: int) -> int:
    """Return eight bytes as a little-endian integer. Bytes beyond the end of `text` are zero."""
    raise NotImplementedError


def store_8_bytes(text: Bytes, start: int, value: int) -> None:
    """Store an integer as eight little-endian bytes."""
    raise NotImplementedError


def store_vector(array: Array, start: int, items: Vector) -> None:
    """Store the lanes of `items` in `array`, from index `start`."""
    raise NotImplementedError


def count_ones(bits: int) -> int:
    """Return the number of set bits."""
    raise NotImplementedError


def count_trailing_zeros(bits: int) -> int:
    """Return the index of the lowest set bit, or 64 if `bits` is zero."""
    raise NotImplementedError


def count_leading_zeros(bits: int) -> int:
    """Return the number of zeros above the highest set bit, or 64 if `bits` is zero."""
    raise NotImplementedError


def compute_unsigned_remainder(bits: int, divisor: int) -> int:
    """Return `bits % divisor`, treating `bits` as unsigned. `divisor` must not be zero."""
    raise NotImplementedError


def multiply_wrapping(left: int, right: int) -> int:
    """Return the low 64 bits of the product, for hashing. With `*`, an overflow is undefined."""
    raise NotImplementedError


def encode_float32(value: float) -> int:
    """Return the bit pattern of the float32 nearest to `value`."""
    raise NotImplementedError


def decode_float32(bits: int) -> float:
    """Return the float32 whose bit pattern is the low 32 bits of `bits`."""
    raise NotImplementedError
