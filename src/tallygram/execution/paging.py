"""Keeping array computations under a limit on resident memory, by paging to temporary files.

Under `limit_memory`, `allocate_array` maps a temporary file. The pages of such a mapping can be
released at any time without losing data, so a computation needs memory only for its *working set*:
the bytes that it touches between two checkpoints. `release_pages_if_needed` is the checkpoint, and
`execution.threads` calls it before each task. An operation therefore has three obligations:

- It allocates the arrays that grow with its input through `allocate_array`.
- It processes them in chunks.
- It declares to `reserve_working_set` whatever it accesses at random, or in a single step.

Without a limit, the same code runs on ordinary arrays.
"""

import mmap
import os
import sys
import weakref
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any
lazy import tempfile

import numpy as np

from tallygram.errors import emit_warning
from tallygram.execution import limits
from tallygram.kernels import cache
from tallygram.kernels.arrays import Bytes, allocate_zeros
lazy from tallygram.execution import memory, temporary

_CAN_RELEASE_PAGES = sys.platform == "linux"  # Elsewhere, `madvise` need not lower resident memory.
_MIN_MAPPED_BYTES = 1 << 20  # A smaller array is allocated on the heap.
# A task's temporary arrays, and one or two huge pages of each array that it reads or writes.
_BYTES_PER_THREAD = 32 * 10**6
_MARGIN_BYTES = 8 * 10**6  # For kernels that are loaded between two checkpoints.
# With less memory than this many working sets, nearly every task would fault its pages in again.
_MIN_WORKING_SET_COUNT = 1.5
# The arrays of a computation are at most this many times its working set. It bounds the memory of
# threads for a small input.
_MAX_TOTAL_TO_WORKING_SET_RATIO = 8

_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_active_pager: ContextVar[_Pager | None] = ContextVar("active_pager", default=None)


class _Pager:
    """The state of one `limit_memory` block."""

    def __init__(self, limit_bytes: int, directory: str, max_thread_count: int) -> None:
        self.limit_bytes, self.directory = limit_bytes, directory
        self._max_thread_count = max_thread_count
        self._working_set_bytes = 0
        self.pinned_mappings: set[mmap.mmap] = set()
        available_bytes = self._measure_budget().available_bytes
        # Threads may use a third of the available memory.
        self.thread_count = max(min(max_thread_count, available_bytes // 3 // _BYTES_PER_THREAD), 1)

    def reserve_working_set(self, byte_count: int, purpose: str, max_task_count: int) -> int:
        budget = self._measure_budget()
        budget.require_bytes(self._compute_required_bytes(byte_count), purpose)
        task_count = max_task_count
        while self._compute_required_bytes(task_count * byte_count) > budget.available_bytes:
            task_count -= 1
        self._working_set_bytes = max(self._working_set_bytes, task_count * byte_count)
        return task_count

    def release_pages_if_needed(self) -> None:
        pinned_mappings = self.pinned_mappings.copy()
        headroom_bytes = max(self._working_set_bytes - sum(map(len, pinned_mappings)), 0)
        headroom_bytes += self.thread_count * _BYTES_PER_THREAD + _MARGIN_BYTES
        if limits.get_resident_bytes() + headroom_bytes > self.limit_bytes:
            _release_pages(pinned_mappings)

    def map_temporary_file(self, byte_count: int) -> mmap.mmap:
        """Map a new zeroed file. It has no name, so it is deleted when it is unmapped."""
        with (
            temporary.translate_temporary_errors(os.path.join(self.directory, "")),
            tempfile.TemporaryFile(dir=self.directory) as file,
        ):
            # With a sparse file, a full disk would raise SIGBUS at a later write.
            os.posix_fallocate(file.fileno(), 0, byte_count)
            mapping = mmap.mmap(file.fileno(), byte_count, trackfd=False)
        with suppress(OSError):  # Huge pages make faults ten times cheaper, if Linux has them.
            mapping.madvise(mmap.MADV_HUGEPAGE)
        register_mapping(mapping)
        return mapping

    def _measure_budget(self) -> memory.MemoryBudget:
        """Release all releasable memory, then return the budget that remains under the limit."""
        _release_pages()
        memory.release_memory()
        return memory.MemoryBudget.from_limit(self.limit_bytes)

    def _compute_required_bytes(self, working_set_bytes: int) -> int:
        """Return the bytes needed for a working set of `working_set_bytes` and for the threads."""
        array_bytes = int(_MIN_WORKING_SET_COUNT * working_set_bytes)
        return array_bytes + min(
            self._max_thread_count * _BYTES_PER_THREAD,
            max(array_bytes // 2, _BYTES_PER_THREAD),
            _MAX_TOTAL_TO_WORKING_SET_RATIO * working_set_bytes,
        )


@contextmanager
def limit_memory(
    limit: int | str | None, temp_dir: str | os.PathLike[str] | None, thread_count: int
) -> Iterator[int]:
    """Apply the options `memory` and `temp_dir` to a block. Yield how many threads it may use.

    If `limit` is None, any enclosing limit stays in effect.
    """
    directory = None if temp_dir is None else temporary.validate_temp_dir(temp_dir)
    if limit is None or (limit_bytes := memory.parse_size(limit)) is None:
        yield thread_count
        return
    cache.load_llvm()
    pager = _Pager(limit_bytes, directory or temporary.get_default_parent(), thread_count)
    cache.enable_subprocess_compilation(scope_object=pager)
    previous_peak_bytes, token = limits.get_peak_resident_bytes(), _active_pager.set(pager)
    try:
        yield pager.thread_count
    finally:
        _active_pager.reset(token)
        _release_pages()
    if (peak_bytes := limits.get_peak_resident_bytes()) > max(limit_bytes, previous_peak_bytes):
        emit_warning(
            f"Resident memory reached {peak_bytes / 1e6:,.0f} MB, which exceeds the memory limit "
            f"of {limit_bytes / 1e6:,.0f} MB."
        )


def is_memory_limited() -> bool:
    return _active_pager.get() is not None


def reserve_working_set(byte_count: int, purpose: str, max_task_count: int = 1) -> int:
    """Keep `byte_count` bytes available at each checkpoint, until the `limit_memory` block ends.

    Return how many tasks with such a working set may run at once, at most `max_task_count`. If not
    even one may, raise an `OptionError` that names `purpose` and the limit that it needs.
    """
    if pager := _active_pager.get():
        return pager.reserve_working_set(byte_count, purpose, max_task_count)
    return max_task_count


def release_pages_if_needed() -> None:
    """Release unpinned mapped pages if resident memory plus the working set exceeds the limit."""
    if pager := _active_pager.get():
        pager.release_pages_if_needed()


def allocate_array[Item: np.generic](
    length: int, dtype: type[Item]
) -> np.ndarray[Any, np.dtype[Item]]:
    """Return a zeroed array. Under a memory limit, a large one is mapped from a temporary file."""
    byte_count = length * np.dtype(dtype).itemsize
    if byte_count >= _MIN_MAPPED_BYTES and (pager := _active_pager.get()):
        if _CAN_RELEASE_PAGES:
            pager.release_pages_if_needed()
            return np.frombuffer(pager.map_temporary_file(byte_count), dtype)
        pager.reserve_working_set(byte_count, "the next of the model's arrays", 1)
    return allocate_zeros(length, dtype)


@contextmanager
def pin_pages(array: Bytes) -> Iterator[None]:
    """Keep a new array from `allocate_array` resident, as part of the reserved working set.

    Otherwise, an array that takes much of the limit would be faulted in after each checkpoint.
    """
    mapping, pager = getattr(array.base, "obj", None), _active_pager.get()
    if pager is None or not isinstance(mapping, mmap.mmap):
        yield
        return
    array[:: mmap.PAGESIZE] = 0
    pager.pinned_mappings.add(mapping)
    try:
        yield
    finally:
        pager.pinned_mappings.remove(mapping)


def register_mapping(mapping: mmap.mmap) -> None:
    """Let checkpoints release the pages of `mapping`, a shared or read-only mapping of a file."""
    if _CAN_RELEASE_PAGES:
        _mappings.add(mapping)


def _release_pages(excluded_mappings: Set[mmap.mmap] = frozenset()) -> None:
    for mapping in list(_mappings):
        if mapping not in excluded_mappings:
            mapping.madvise(mmap.MADV_DONTNEED)
