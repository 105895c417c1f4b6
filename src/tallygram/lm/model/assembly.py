"""Building a trie level from n-grams in arbitrary order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tallygram.execution.chunks import Selection, compute_in_chunks, concatenate_arrays, map_chunks
from tallygram.execution.paging import allocate_array
from tallygram.execution.threads import map_ranges, split_range
from tallygram.kernels.arrays import (
    Float32s,
    Int64s,
    Uint32s,
    WordIds,
)
from tallygram.kernels.kernel import kernel
from tallygram.kernels.primitives import prefetch
from tallygram.lm.counts.child_offsets import compute_child_offsets
from tallygram.lm.model.linked_model import find_parents, reserve_level_bytes
from tallygram.lm.model.trie import Level, make_level

_NGRAMS_PER_TASK = 1 << 17
_PREFETCH_DISTANCE = 32  # In loop iterations.
# Working set sizes per n-gram: the counting sort scatters four columns, and the search for parents
# reads words and child offsets.
_SORTING_BYTES_PER_NGRAM, _SEARCH_BYTES_PER_NGRAM = 18, 9


class UnsortedNgrams(NamedTuple):
    """Parallel arrays with one entry per n-gram of one order."""

    parents: Uint32s  # The index of each n-gram's history in the previous level.
    words: WordIds
    log10_probs: Float32s
    log10_backoffs: Float32s

    @classmethod
    def concatenate(cls, parts: list[UnsortedNgrams], threads: int) -> UnsortedNgrams:
        dtypes = (np.uint32, np.uint32, np.float32, np.float32)
        return cls._make(
            concatenate_arrays([part[field_index] for part in parts], dtype, threads)
            for field_index, dtype in enumerate(dtypes)
        )


def reserve_assembly_bytes(ngram_counts: Sequence[int], purpose: str) -> None:
    """Reserve the memory for finding the parents of unsorted n-grams, and for sorting them."""
    search_bytes = _SEARCH_BYTES_PER_NGRAM * sum(ngram_counts[:-1])
    bytes_per_ngram = max(_SORTING_BYTES_PER_NGRAM, search_bytes // max(*ngram_counts, 1) + 1)
    reserve_level_bytes(ngram_counts, bytes_per_ngram, purpose)


def assemble_level(
    ngrams: UnsortedNgrams, history_count: int, vocabulary_size: int, threads: int
) -> Level:
    """Return the level sorted by history, then by word.

    Most model files need one counting sort, or none.
    """
    if not _is_sorted(ngrams.parents, ngrams.words, threads):
        if not _is_sorted(ngrams.words, ngrams.words, threads):
            ngrams, _ = _sort_by_key(ngrams.words, vocabulary_size, ngrams, range(4), threads)
        ngrams, child_offsets = _sort_by_key(
            ngrams.parents, history_count, ngrams, range(1, 4), threads
        )
    else:
        child_offsets = compute_child_offsets(ngrams.parents, history_count, threads)
    return make_level(ngrams.words, ngrams.log10_probs, ngrams.log10_backoffs, child_offsets)


def find_duplicates(level: Level, threads: int) -> Int64s:
    """Return the indices of the n-grams that equal their predecessor."""

    def find_in_chunk(previous_rows: slice) -> Int64s:
        rows = slice(previous_rows.start, previous_rows.stop + 1)
        words, parents = level.words[rows], find_parents(level, rows)
        is_duplicate = (words[1:] == words[:-1]) & (parents[1:] == parents[:-1])
        return np.flatnonzero(is_duplicate) + int(rows.start + 1)

    parts = map_chunks(find_in_chunk, len(level.words) - 1, threads)
    return np.concatenate([np.empty(0, np.int64), *parts])


def drop_ngrams(level: Level, indices: Int64s) -> Level:
    """Return the top level without the n-grams at `indices`, which are ascending."""
    keep_mask = allocate_array(len(level.words), np.bool_)
    keep_mask.fill(True)
    keep_mask[indices] = False
    words, log10_probs, log10_backoffs = map(Selection(keep_mask, 1).take_rows, level[:3])

    def shift_offsets(rows: slice) -> Uint32s:
        offsets = level.child_offsets[rows]
        return offsets - indices.searchsorted(offsets).astype(np.uint32)

    child_offsets = compute_in_chunks(shift_offsets, len(level.child_offsets), 1)
    return make_level(words, log10_probs, log10_backoffs, child_offsets)


def _is_sorted(primary_keys: Uint32s, secondary_keys: Uint32s, threads: int) -> bool:
    def is_chunk_sorted(previous_rows: slice) -> bool:
        rows = slice(previous_rows.start, previous_rows.stop + 1)
        return _find_first_inversion(primary_keys[rows], secondary_keys[rows]) < 0

    return all(map_chunks(is_chunk_sorted, len(primary_keys) - 1, threads))


def _sort_by_key(
    keys: Uint32s, key_count: int, ngrams: UnsortedNgrams, field_indices: range, threads: int
) -> tuple[UnsortedNgrams, Uint32s]:
    """Reorder the fields in `field_indices` by a stable counting sort on `keys`.

    Return the n-grams, and the `key_count + 1` offsets at which the keys start.
    """
    key_offsets, destination_indices = (
        allocate_array(key_count + 1, np.uint32),
        allocate_array(len(keys), np.uint32),
    )
    _rank_equal_keys(keys, key_offsets[1:], destination_indices)
    np.cumsum(key_offsets, out=key_offsets)
    sorted_columns = {
        field_index: allocate_array(len(keys), np.uint32) for field_index in field_indices
    }

    def scatter_range(start: int, stop: int) -> None:
        _add_key_offsets(keys[start:stop], key_offsets, destination_indices[start:stop])
        for field_index, target in sorted_columns.items():
            _scatter_values(
                ngrams[field_index][start:stop].view(np.uint32),
                destination_indices[start:stop],
                target,
            )

    map_ranges(scatter_range, split_range(len(keys), _NGRAMS_PER_TASK), threads)
    columns = (
        sorted_columns[i].view(column.dtype) if i in sorted_columns else column
        for i, column in enumerate(ngrams)
    )
    return UnsortedNgrams._make(columns), key_offsets


@kernel
def _find_first_inversion(primary_keys: Uint32s, secondary_keys: Uint32s) -> int:
    """Return the first index whose key pair is less than its predecessor, or -1."""
    for i in range(1, len(primary_keys)):
        if (primary_keys[i] < primary_keys[i - 1]) | (
            (primary_keys[i] == primary_keys[i - 1]) & (secondary_keys[i] < secondary_keys[i - 1])
        ):
            return i
    return -1


@kernel
def _rank_equal_keys(keys: Uint32s, histogram: Uint32s, ranks: Uint32s) -> None:
    """Set `ranks[i]` to the number of earlier keys equal to `keys[i]`, and fill `histogram`."""
    for i in range(len(keys)):
        prefetch(histogram, keys[min(i + _PREFETCH_DISTANCE, len(keys) - 1)])
        ranks[i] = histogram[keys[i]]
        histogram[keys[i]] += 1


@kernel
def _add_key_offsets(keys: Uint32s, key_offsets: Uint32s, destination_indices: Uint32s) -> None:
    """Turn ranks among equal keys into sorted indices, by adding each key's start offset."""
    for i in range(len(keys)):
        prefetch(key_offsets, keys[min(i + _PREFETCH_DISTANCE, len(keys) - 1)])
        destination_indices[i] += key_offsets[keys[i]]


@kernel
def _scatter_values(values: Uint32s, destination_indices: Uint32s, target: Uint32s) -> None:
    """Set `target[destination_indices] = values`."""
    for i in range(len(values)):
        prefetch(
            target, destination_indices[min(i + _PREFETCH_DISTANCE, len(destination_indices) - 1)]
        )
        target[destination_indices[i]] = values[i]
