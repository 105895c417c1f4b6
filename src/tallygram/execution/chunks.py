"""Array operations that run in chunks: in parallel, in the CPU cache, and within a memory limit.

Chunk bounds never depend on the thread count, so neither do the results.
"""

from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from typing import IO, Any

import numpy as np

from tallygram.execution.paging import allocate_array, is_memory_limited, release_pages_if_needed
from tallygram.execution.threads import map_all, split_range
from tallygram.kernels.arrays import Array, Mask, Uint32s

CHUNK_LENGTH = 1 << 16

_SPARSE_CHUNK_LENGTH = 1 << 20  # For loops that read few items of each chunk.
_WRITE_CHUNK_BYTES = 1 << 22
_SPOOL_FILE_BYTES = 1 << 24


def map_chunks[Result](
    function: Callable[[slice], Result], length: int, thread_count: int
) -> list[Result]:
    """Return `function(rows)` for each chunk of `range(length)`."""
    return map_all(function, _split_into_chunks(length), thread_count)


def iterate_chunks(length: int, chunk_length: int | None = None) -> Iterator[slice]:
    """Yield each chunk of `range(length)`, for a serial loop."""
    for rows in _split_into_chunks(length, chunk_length):
        release_pages_if_needed()
        yield rows


def compute_in_chunks(
    compute_chunk: Callable[[slice], Array], length: int, thread_count: int
) -> Array:
    """Return the array whose items at `rows` are `compute_chunk(rows)`."""
    result = allocate_array(length, compute_chunk(slice(0, 0)).dtype.type)

    def fill_chunk(rows: slice) -> None:
        result[rows] = compute_chunk(rows)

    map_chunks(fill_chunk, length, thread_count)
    return result


def copy_array(array: Array, thread_count: int = 1) -> Array:
    return compute_in_chunks(array.__getitem__, len(array), thread_count)


def concatenate_arrays(parts: list[Array], dtype: type[Any], thread_count: int = 1) -> Array:
    """Return `parts` as one array. The list is emptied, which frees each part once it is copied."""
    offsets = list(accumulate(map(len, parts), initial=0))
    result = allocate_array(offsets[-1], dtype)

    def move_part(index: int) -> None:
        part, parts[index] = parts[index], result[:0]
        for rows in iterate_chunks(len(part)):
            result[offsets[index] :][rows] = part[rows]

    map_all(move_part, range(len(parts)), thread_count)
    parts.clear()
    return result


def find_run_starts(values: Array) -> Uint32s:
    """Return the index at which each run of equal `values` starts, then `len(values)`."""
    spool, parts = ArraySpool(), [np.zeros(min(len(values), 1), np.uint32)]
    for rows in iterate_chunks(len(values) - 1):
        indices = np.flatnonzero(values[1:][rows] != values[rows]) + (rows.start + 1)
        parts.append(spool.store(indices.astype(np.uint32)))
    return concatenate_arrays([*parts, np.array([len(values)], np.uint32)], np.uint32)


def compute_prefix_sums(values: Array, dtype: type[Any]) -> Array:
    """Return `sums` of length `len(values) + 1`, where `sums[i] == values[:i].sum()`."""
    sums: Array = allocate_array(len(values) + 1, dtype)
    for rows in iterate_chunks(len(values)):
        sums[1:][rows] = values[rows]
        chunk_sums = sums[rows.start : rows.stop + 1]
        chunk_sums.cumsum(out=chunk_sums)
    return sums


def take_ascending(values: Array, indices: Array) -> Array:
    """Return `values[indices]` for a few ascending `indices`, reading one range at a time."""
    parts = [values[:0]]
    for rows in iterate_chunks(len(values), _SPARSE_CHUNK_LENGTH):
        start, stop = indices.searchsorted([rows.start, rows.stop])
        parts.append(values[indices[start:stop]])
    return np.concatenate(parts)


def search_ascending(values: Array, queries: Array) -> Array:
    """Return `values.searchsorted(queries)` for a few ascending `queries`, one range at a time."""
    indices, start = np.full(len(queries), len(values)), 0
    for rows in iterate_chunks(len(values), _SPARSE_CHUNK_LENGTH):
        stop = int(queries.searchsorted(values[rows.stop - 1], "right"))
        indices[start:stop] = rows.start + values[rows].searchsorted(queries[start:stop])
        start = stop
    return indices


def iterate_byte_chunks(array: Array, file_offset: int = 0) -> Iterator[memoryview]:
    """Yield the bytes of `array`, which start at `file_offset`, within the memory limit.

    Chunks end at aligned file offsets, which lets Linux cache and map the file in huge pages.
    """
    start = 0
    while start < len(array):
        release_pages_if_needed()
        length = (_WRITE_CHUNK_BYTES - file_offset % _WRITE_CHUNK_BYTES) // array.itemsize
        # A file-backed array supports only slicing.
        yield (chunk := array[start : start + length].view(np.uint8).data)
        start, file_offset = start + length, file_offset + len(chunk)


def write_array(array: Array, file: IO[bytes]) -> None:
    for chunk in iterate_byte_chunks(array):
        file.write(chunk)


class ArraySpool:
    """Storage for a sequence of small arrays whose total size is large and not known in advance."""

    def __init__(self) -> None:
        self._free_bytes = np.empty(0, np.uint8)

    def store(self, array: Array) -> Array:
        """Return `array` or, under a memory limit, a copy of it in a temporary file."""
        if not is_memory_limited():
            return array
        if array.nbytes > len(self._free_bytes):
            self._free_bytes = allocate_array(max(array.nbytes, _SPOOL_FILE_BYTES), np.uint8)
        release_pages_if_needed()
        stored, self._free_bytes = np.split(self._free_bytes, [array.nbytes])
        stored.view(array.dtype)[:] = array
        return stored.view(array.dtype)


class Selection:
    """The rows at which a mask is true.

    Attributes:
        count: The number of selected rows.
    """

    def __init__(self, mask: Mask, thread_count: int) -> None:
        self._mask, self._thread_count = mask, thread_count
        counts = map_chunks(lambda rows: int(np.count_nonzero(mask[rows])), len(mask), thread_count)
        self._chunk_offsets = list(accumulate(counts, initial=0))
        self.count = self._chunk_offsets[-1]

    def take_rows(self, array: Array, extra_length: int = 0) -> Array:
        """Return `array[mask]`, followed by `extra_length` zeros."""
        result = allocate_array(self.count + extra_length, array.dtype.type)

        def fill_chunk(rows: slice) -> None:
            chunk_index = rows.start // CHUNK_LENGTH
            start, stop = self._chunk_offsets[chunk_index : chunk_index + 2]
            result[start:stop] = array[rows].compress(self._mask[rows])

        map_chunks(fill_chunk, len(self._mask), self._thread_count)
        return result

    def compute_ranks(self) -> Uint32s:
        """Return `ranks` of length `len(mask) + 1`, where `ranks[i] == mask[:i].sum()`."""
        ranks = allocate_array(len(self._mask) + 1, np.uint32)

        def fill_chunk(rows: slice) -> None:
            chunk_ranks = self._mask[rows].astype(np.uint32)
            chunk_ranks[0] += self._chunk_offsets[rows.start // CHUNK_LENGTH]
            chunk_ranks.cumsum(out=ranks[1:][rows])

        map_chunks(fill_chunk, len(self._mask), self._thread_count)
        return ranks


def _split_into_chunks(length: int, chunk_length: int | None = None) -> list[slice]:
    return [
        slice(*bounds) for bounds in pairwise(split_range(length, chunk_length or CHUNK_LENGTH))
    ]
