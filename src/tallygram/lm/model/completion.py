"""Adding the prefixes and suffixes that some toolkits omit, without changing any probability.

An added n-gram gets the probability that backing off gave it, and a back-off weight of one.
"""

from typing import NamedTuple

import numpy as np

from tallygram.execution.paging import allocate_array
from tallygram.execution.threads import map_in_order
from tallygram.kernels.arrays import Array, Float64s, Int64s, Uint32s, WordIds
from tallygram.kernels.kernel import kernel
from tallygram.lm.model.enumeration import iterate_chunk_ranges, list_ngrams
from tallygram.lm.model.search import MISSING, find_ngrams
from tallygram.lm.model.trie import LOG10_ZERO, BackoffModel, Level, make_level, make_search_level
lazy from tallygram.execution.chunks import (
    ArraySpool,
    compute_in_chunks,
    concatenate_arrays,
    iterate_chunks,
)
lazy from tallygram.lm.model.backoff import score_ngrams
lazy from tallygram.lm.model.linked_model import reserve_search_bytes

_BYTES_PER_INSERTED_WORD = 32  # The temporary arrays for one word of an n-gram that is inserted.


class Insertion(NamedTuple):
    """The result of `insert_ngrams`."""

    levels: list[Level]
    insertion_indices: Uint32s  # The old index of the n-gram that each new one was inserted before.


def add_missing_suffixes(model: BackoffModel, threads: int) -> BackoffModel:
    """Return an equivalent model that contains every n-gram's suffix."""
    if model.has_all_suffixes:
        return model
    levels = model.levels
    reserve_search_bytes(levels, "finding missing suffixes")
    for length in range(model.order, 2, -1):
        suffixes = _find_missing_suffixes(levels, length, threads)
        levels = insert_ngrams(levels, suffixes).levels
    return BackoffModel(model.vocabulary, levels, has_all_suffixes=True)


def ensure_bigram_level(levels: list[Level]) -> list[Level]:
    """Return `levels`, plus an empty bigram level if it has only unigrams, which KenLM rejects."""
    if len(levels) > 1:
        return levels
    vocabulary_size = len(levels[0].words)
    bigrams = make_search_level(np.empty(0, np.uint32), np.zeros(vocabulary_size + 1, np.uint32))
    return [levels[0]._replace(log10_backoffs=np.zeros(vocabulary_size, np.float32)), bigrams]


def insert_ngrams(levels: list[Level], columns: list[WordIds]) -> Insertion:
    """Insert absent n-grams below the top order, and any of their prefixes that are absent.

    `columns[k]` holds the n-grams' k-th words. Duplicates are allowed.
    """
    if not len(columns[0]):
        return Insertion(levels, np.empty(0, np.uint32))
    order_index = len(columns) - 1
    column_bytes = _BYTES_PER_INSERTED_WORD * len(columns) * len(columns[0])
    reserve_search_bytes(levels, "adding missing n-grams", column_bytes)
    is_prefix_missing = find_ngrams(levels, columns[:-1]) == MISSING
    levels = list(
        insert_ngrams(levels, [column[is_prefix_missing] for column in columns[:-1]]).levels
    )

    keys = find_ngrams(levels, columns[:-1]).astype(np.uint64) << np.uint64(32) | columns[-1]
    keys, unique_indices = np.unique(keys, return_index=True)
    columns = [column[unique_indices] for column in columns]
    level, parents = levels[order_index], (keys >> np.uint64(32)).astype(np.int64)
    insertion_indices = np.empty(len(parents), np.int64)
    _find_insertion_indices(level, parents, columns[-1], insertion_indices)

    def shift_offsets(rows: slice) -> Uint32s:
        earlier_counts: Int64s = parents.searchsorted(np.arange(rows.start, rows.stop))
        return (level.child_offsets[rows] + earlier_counts).astype(np.uint32)

    levels[order_index] = make_level(
        _insert_values(level.words, insertion_indices, columns[-1]),
        _insert_values(
            level.log10_probs, insertion_indices, _compute_backed_off_probs(levels, columns)
        ),
        _insert_values(level.log10_backoffs, insertion_indices, np.zeros(len(parents))),
        compute_in_chunks(shift_offsets, len(level.child_offsets), 1),
    )
    if order_index + 1 < len(levels):
        offsets = levels[order_index + 1].child_offsets
        offsets = _insert_values(offsets, insertion_indices, offsets[insertion_indices])
        levels[order_index + 1] = levels[order_index + 1]._replace(child_offsets=offsets)
    return Insertion(levels, insertion_indices.astype(np.uint32))


def _insert_values(array: Array, indices: Int64s, values: Array) -> Array:
    """Return `np.insert(array, indices, values)`, for ascending `indices`."""
    result = allocate_array(len(array) + len(indices), array.dtype.type)
    for rows in iterate_chunks(len(array) + 1):
        start, stop = indices.searchsorted([rows.start, rows.stop])
        chunk = np.insert(array[rows], indices[start:stop] - rows.start, values[start:stop])
        result[rows.start + start :][: len(chunk)] = chunk
    return result


@kernel
def _find_insertion_indices(level: Level, parents: Int64s, words: WordIds, indices: Int64s) -> None:
    """Set `indices[i]` to the index at which `words[i]` belongs among its parent's children."""
    for i in range(len(parents)):
        low, high = level.child_offsets[parents[i]], level.child_offsets[parents[i] + 1]
        while low < high:
            middle = (low + high) >> 1
            if level.words[middle] < words[i]:
                low = middle + 1
            else:
                high = middle
        indices[i] = low


def _compute_backed_off_probs(levels: list[Level], columns: list[WordIds]) -> Float64s:
    """Return the log10 probabilities to store for absent n-grams.

    A zero probability stays at or below `LOG10_ZERO`, but keeps the finite sum that KenLM, which
    has no special value for zero, would compute.
    """
    is_zero = np.isneginf(score_ngrams(levels, columns, as_kenlm=False))
    log10_probs = score_ngrams(levels, columns, as_kenlm=True)
    return np.minimum(log10_probs, np.where(is_zero, LOG10_ZERO, 0.0))


def _find_missing_suffixes(levels: list[Level], length: int, threads: int) -> list[WordIds]:
    """Return, as columns, the absent suffixes of the n-grams of `length`."""

    def find_in_chunk(chunk_range: tuple[int, int]) -> list[WordIds]:
        suffixes = list_ngrams(levels, length, *chunk_range)[1:]
        missing_indices = np.flatnonzero(find_ngrams(levels, suffixes) == MISSING)
        return [column[missing_indices] for column in suffixes]

    chunk_ranges = [(0, 0), *iterate_chunk_ranges(levels[length - 1])]
    spool = ArraySpool()
    parts = [
        list(map(spool.store, part)) for part in map_in_order(find_in_chunk, chunk_ranges, threads)
    ]
    return [concatenate_arrays(list(column), np.uint32) for column in zip(*parts, strict=True)]
