"""Settings of glibc's allocator. With any other C library, these functions do nothing."""

import sys
from functools import cache
lazy import ctypes

_ARENA_BYTES = 64 << 20  # The address space that glibc reserves for each thread that allocates.

# Parameter numbers of `mallopt`, from <malloc.h>.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def release_free_memory() -> None:
    """Return freed memory to the system."""
    _call_c_function("malloc_trim", 0)


def retain_free_memory(block_bytes: int) -> None:
    """Reuse freed blocks of up to `block_bytes`, and retain up to twice that many free bytes."""
    _call_c_function("mallopt", _M_MMAP_THRESHOLD, block_bytes)
    _call_c_function("mallopt", _M_TRIM_THRESHOLD, 2 * block_bytes)


def limit_arenas(reserved_bytes: int) -> None:
    """Make threads share arenas, so that the arenas reserve at most `reserved_bytes`."""
    _call_c_function("mallopt", _M_ARENA_MAX, 1 + min(reserved_bytes // _ARENA_BYTES, 1024))


def _call_c_function(name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(_load_c_library(), name, None)):
        function(*arguments)


@cache
def _load_c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)
