"""Array types for kernel parameters, all one-dimensional and contiguous, and their allocation."""

import typing
from collections.abc import Callable
from typing import Any

import numpy as np

type Array = np.ndarray[Any, np.dtype[Any]]
type Bytes = np.ndarray[Any, np.dtype[np.uint8]]
type Int32s = np.ndarray[Any, np.dtype[np.int32]]
type Uint32s = np.ndarray[Any, np.dtype[np.uint32]]
type Int64s = np.ndarray[Any, np.dtype[np.int64]]
type Float32s = np.ndarray[Any, np.dtype[np.float32]]
type Float64s = np.ndarray[Any, np.dtype[np.float64]]

type Mask = np.ndarray[Any, np.dtype[np.bool_]]
type Text = bytes | Bytes  # UTF-8 that a kernel only reads
type WordIds = Uint32s

LOW_32_BITS = (1 << 32) - 1
CACHE_LINE_BYTES = 64
_HUGE_PAGE_BYTES = 2 << 20
# For smaller arrays, the padding for huge-page alignment outweighs the saved page faults.
_MIN_HUGE_PAGE_ARRAY_BYTES = 8 * _HUGE_PAGE_BYTES


def allocate_empty[Item: np.generic](
    size: int, dtype: type[Item]
) -> np.ndarray[Any, np.dtype[Item]]:
    """Return an uninitialized array, aligned to a cache line or, if it is large, a huge page."""
    return _allocate_aligned(np.empty, size * np.dtype(dtype).itemsize).view(dtype)


def allocate_zeros[Item: np.generic](
    size: int, dtype: type[Item]
) -> np.ndarray[Any, np.dtype[Item]]:
    """Return a zeroed array, aligned to a cache line or, if it is large, a huge page."""
    return _allocate_aligned(np.zeros, size * np.dtype(dtype).itemsize).view(dtype)


def _allocate_aligned(allocate: Callable[[int, type], Any], byte_count: int) -> Bytes:
    """Return `byte_count` aligned bytes.

    NumPy requests huge pages from Linux, which reduce page faults, but receives them only for the
    aligned part of an allocation.
    """
    alignment = _HUGE_PAGE_BYTES if byte_count >= _MIN_HUGE_PAGE_ARRAY_BYTES else CACHE_LINE_BYTES
    buffer: Bytes = allocate(byte_count + 2 * alignment, np.uint8)
    start = -buffer.ctypes.data % alignment
    return buffer[start : start + byte_count]


def ensure_capacity[Item: np.generic](
    array: np.ndarray[Any, np.dtype[Item]], used_count: int, required_count: int
) -> np.ndarray[Any, np.dtype[Item]]:
    """Return `array` if it holds `required_count` items, else a larger array.

    Only the first `used_count` items are copied.
    """
    if required_count <= len(array):
        return array
    resized = allocate_empty(max(required_count, 4 * used_count), array.dtype.type)
    resized[:used_count] = array[:used_count]
    return resized


def get_item_dtype(annotation: Any) -> np.dtype[Any] | None:
    """Return the dtype of one of this module's array aliases, or None for other annotations."""
    if annotation == Text:
        return np.dtype(np.uint8)
    while isinstance(annotation, typing.TypeAliasType):
        annotation = annotation.__value__
    if typing.get_origin(annotation) is not np.ndarray:
        return None
    dtype: np.dtype[Any] = np.dtype(typing.get_args(typing.get_args(annotation)[1])[0])
    return dtype
