"""Parallel suffix sorting by prefix doubling (Manber and Myers 1993; Larsson and Sadakane 2007).

A suffix ends with its document's `</s>`, and equal suffixes are ordered by position. A counting
sort orders the suffixes by their first token, and the first round by the next few. Each later
round doubles the length of the sorted prefixes, and visits only suffixes that are still tied. The
number of rounds is logarithmic in the length of the longest repeated passage, and does not depend
on how often it is repeated.

An *entry* is an int64 with a suffix's position in its low bits, and its current sort key above.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from tallygram.execution.threads import map_all, map_ranges, split_range
from tallygram.kernels.arrays import (
    LOW_32_BITS,
    Bytes,
    Int64s,
    Uint32s,
    WordIds,
    allocate_empty,
    allocate_zeros,
)
from tallygram.kernels.integer_arrays import add_to_histogram
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import (
    allocate_on_stack,
    compare_in_range,
    count_trailing_zeros,
    load_vector,
    multiply_wrapping,
    prefetch,
    select,
)
from tallygram.text.vocabulary import EOS

MAX_SUFFIX_COUNT = 1 << 31  # A position and a rank must fit together in a non-negative int64.

_ENTRY_BITS = 63
_TASK_ENTRY_COUNT = 1 << 17
_PREFETCH_DISTANCE = 24  # In entries.
_SMALL_SORT_SIZE = 16
_MAX_INT64 = (1 << 63) - 1
_RANDOM_MULTIPLIER = 6364136223846793005  # Of Knuth's 64-bit linear congruential generator.


class SuffixArray(NamedTuple):
    """The start positions of a text's suffixes, in lexicographic order of their token ids."""

    positions: Uint32s
    bucket_offsets: Uint32s  # The suffixes that start with id i are at `[i]` up to `[i + 1]`.


class _SortState(NamedTuple):
    entries: Int64s
    is_tied: Bytes  # 1 if an entry's sorted prefix equals the previous entry's. Has a final 0.
    ranks: Uint32s  # By position: the index of the first entry that the suffix is tied with.
    position_bits: int


def sort_suffixes(tokens: WordIds, vocabulary_size: int, thread_count: int) -> SuffixArray:
    """Return the suffix array of `tokens`, which must end in `EOS`, and is overwritten."""
    position_bits, token_bits = (len(tokens) - 1).bit_length(), (vocabulary_size - 1).bit_length()
    key_length = (_ENTRY_BITS - position_bits) // token_bits  # In tokens.
    entries = allocate_empty(len(tokens), np.int64)
    state = _SortState(entries, allocate_empty(len(tokens) + 1, np.uint8), tokens, position_bits)
    bucket_offsets = _sort_by_first_token(
        state, tokens, vocabulary_size, token_bits, key_length, thread_count
    )
    state.is_tied[:] = 1
    state.is_tied[bucket_offsets] = 0
    bucket_starts = bucket_offsets[:-1][np.diff(bucket_offsets) > 0]
    state.ranks[entries[bucket_starts] & ((1 << position_bits) - 1)] = bucket_starts

    sorted_length, last_token_mask = 1 + key_length, (1 << token_bits) - 1
    bounds = _split_between_groups(state.is_tied)
    while any(map_ranges(partial(_refine_groups, state, last_token_mask), bounds, thread_count)):
        bounds = _split_between_groups(state.is_tied)
        map_ranges(partial(_load_rank_keys, state, sorted_length), bounds, thread_count)
        sorted_length, last_token_mask = 2 * sorted_length, 0
    map_ranges(partial(_extract_positions, state), bounds, thread_count)
    return SuffixArray(state.ranks, bucket_offsets)


def _sort_by_first_token(
    state: _SortState,
    tokens: WordIds,
    vocabulary_size: int,
    token_bits: int,
    key_length: int,
    thread_count: int,
) -> Uint32s:
    """Fill `state.entries` by a counting sort, and return `SuffixArray.bucket_offsets`."""
    # Each chunk has a histogram. Together they take at most about one byte per token.
    chunk_count = max(min(thread_count, len(tokens) // max(4 * vocabulary_size, 1 << 14)), 1)
    bounds = [len(tokens) * index // chunk_count for index in range(chunk_count + 1)]
    cursors = allocate_zeros(chunk_count * vocabulary_size, np.uint32).reshape(chunk_count, -1)
    map_all(
        lambda index: add_to_histogram(tokens[bounds[index] : bounds[index + 1]], cursors[index]),
        range(chunk_count),
        thread_count,
    )
    np.cumsum(cursors, axis=0, out=cursors)
    bucket_offsets = np.zeros(vocabulary_size + 1, np.uint32)
    np.cumsum(cursors[-1], out=bucket_offsets[1:])
    cursors += bucket_offsets[:-1]
    scatter = partial(_scatter_entries, state, tokens, token_bits, key_length)
    map_all(
        lambda index: scatter(cursors[index], bounds[index], bounds[index + 1]),
        range(chunk_count),
        thread_count,
    )
    return bucket_offsets


def _split_between_groups(is_tied: Bytes) -> list[int]:
    """Return the bounds of ranges of entries that no group of tied entries crosses."""
    bounds = [0]
    for index in split_range(len(is_tied) - 1, _TASK_ENTRY_COUNT):
        if index > bounds[-1]:
            bounds.append(index + int(is_tied[index:].view(np.bool_).argmin()))
    return bounds


@kernel
def _scatter_entries(
    state: _SortState,
    tokens: WordIds,
    token_bits: int,
    key_length: int,
    cursors: Uint32s,
    start: int,
    stop: int,
) -> None:
    """Write the entries of positions `start:stop`, each just before its first token's cursor.

    An entry's key is the `key_length` tokens after the first, padded with `EOS` after a document.
    """
    end_key = 0
    for _ in range(key_length):
        end_key = (end_key << token_bits) | EOS
    key, first_token_shift = end_key, token_bits * (key_length - 1)
    for position in range(min(stop + key_length, len(tokens)) - 1, start - 1, -1):
        token = tokens[position]
        key = select(token == EOS, end_key, key)
        if position < stop:
            prefetch(state.entries, cursors[tokens[max(position - _PREFETCH_DISTANCE, 0)]] - 1)
            cursors[token] -= 1
            state.entries[cursors[token]] = (key << state.position_bits) | position
        key = (token << first_token_shift) | (key >> token_bits)


@kernel
def _load_rank_keys(state: _SortState, sorted_length: int, start: int, stop: int) -> None:
    """Set the key of each tied entry to the rank of the suffix `sorted_length` tokens later."""
    entries, is_tied, ranks, position_bits = state
    position_mask = (1 << position_bits) - 1
    for block_start in range(start, stop, 64):
        tied_mask = _get_tied_mask(is_tied, block_start, stop) | _get_tied_mask(
            is_tied, block_start + 1, stop
        )
        while tied_mask:
            index = block_start + count_trailing_zeros(tied_mask)
            position = entries[index] & position_mask
            entries[index] = (ranks[position + sorted_length] << position_bits) | position
            tied_mask &= tied_mask - 1


@kernel
def _refine_groups(state: _SortState, last_token_mask: int, start: int, stop: int) -> int:
    """Sort each group of tied entries by key, and update `is_tied` and `ranks`.

    If keys are tokens, `last_token_mask` selects the last, and otherwise it is 0. Entries whose key
    reaches the end of a document are not tied. Return the number of entries that remain tied.
    """
    entries, is_tied, ranks, position_bits = state
    position_mask, tied_count = (1 << position_bits) - 1, 0
    index = start
    while index < stop:
        tied_mask = _get_tied_mask(is_tied, index, stop)
        index += count_trailing_zeros(tied_mask)
        if tied_mask == 0:
            continue
        group_start, run_length = index - 1, 64
        while run_length == 64:
            run_length = count_trailing_zeros(~_get_tied_mask(is_tied, index, stop))
            index += run_length
        _sort_group(entries[group_start:index], position_bits, last_token_mask)
        rank, previous_key = group_start, -1
        for i in range(group_start, index):
            prefetch(ranks, entries[min(i + _PREFETCH_DISTANCE, stop - 1)] & position_mask)
            key = entries[i] >> position_bits
            is_equal = (key == previous_key) & ((key & last_token_mask) != EOS)
            rank, previous_key = select(is_equal, rank, i), key
            is_tied[i], ranks[entries[i] & position_mask] = is_equal, rank
            tied_count += is_equal
    return tied_count


@inlined
def _get_tied_mask(is_tied: Bytes, start: int, stop: int) -> int:
    """Return the 64 flags from `start` as bits. Those at or beyond `stop` are 0."""
    return compare_in_range(load_vector(is_tied[:stop], start, 64), 1, 1)


@inlined
def _sort_group(values: Int64s, position_bits: int, last_token_mask: int) -> None:
    """Sort entries in place. Those that remain tied with each other may be left in any order."""
    if len(values) == 2:
        values[0], values[1] = min(values[0], values[1]), max(values[0], values[1])
    elif len(values) <= _SMALL_SORT_SIZE:
        _sort_small(values)
    else:
        index = 1
        while index < len(values) and values[index - 1] < values[index]:
            index += 1
        if index < len(values):  # The suffixes of a repeated document are already in order.
            _quicksort(values, position_bits, last_token_mask)


@kernel
def _quicksort(values: Int64s, position_bits: int, last_token_mask: int) -> None:
    """Sort like `_sort_group`, with branch-free partitioning around pseudorandom pivots."""
    pending_bounds = allocate_on_stack(128, np.int64)  # The larger side of each partition.
    pending_bounds[0], pending_bounds[1] = 0, len(values)
    pending_size, random_state = 2, len(values)
    while pending_size:
        pending_size -= 2
        start, stop = pending_bounds[pending_size], pending_bounds[pending_size + 1]
        while stop - start > _SMALL_SORT_SIZE:
            random_state = multiply_wrapping(random_state, _RANDOM_MULTIPLIER) + 1
            third = (stop - start) // 3
            sample_index = start + ((((random_state >> 32) & LOW_32_BITS) * third) >> 32)
            a, b = values[sample_index], values[sample_index + third]
            c = values[sample_index + 2 * third]
            pivot = max(min(a, b), min(max(a, b), c))
            key = pivot >> position_bits
            if ((a ^ b) | (a ^ c)) >> position_bits == 0 and key & last_token_mask != EOS:
                # A frequent key, as in periodic text. Its entries need no further sorting.
                left_stop = _partition(values, start, stop, (key << position_bits) - 1)
                right_start = _partition(values, left_stop, stop, pivot | ~(-1 << position_bits))
            else:
                left_stop = right_start = _partition(values, start, stop, pivot)
            is_left_larger = left_stop - start > stop - right_start
            pending_bounds[pending_size] = select(is_left_larger, start, right_start)
            pending_bounds[pending_size + 1] = select(is_left_larger, left_stop, stop)
            pending_size += 2
            start = select(is_left_larger, right_start, start)
            stop = select(is_left_larger, stop, left_stop)
        if stop - start > 1:
            _sort_small(values[start:stop])


@inlined
def _partition(values: Int64s, start: int, stop: int, limit: int) -> int:
    """Move the values up to `limit` to the front of `start:stop`, and return where they end."""
    middle = start
    for index in range(start, stop):
        value = values[index]
        values[index] = values[middle]
        values[middle] = value
        middle += value <= limit
    return middle


@inlined
def _sort_small(values: Int64s) -> None:
    """Sort up to `_SMALL_SORT_SIZE` distinct values, by counting the smaller ones of each."""
    copy = allocate_on_stack(_SMALL_SORT_SIZE, np.int64)
    for i in range(_SMALL_SORT_SIZE):
        copy[i] = select(i < len(values), values[min(i, len(values) - 1)], _MAX_INT64)
    for i in range(len(values)):
        smaller_count = 0
        for j in range(_SMALL_SORT_SIZE):
            smaller_count += copy[j] < copy[i]
        values[smaller_count] = copy[i]


@kernel
def _extract_positions(state: _SortState, start: int, stop: int) -> None:
    """Overwrite `ranks[start:stop]` with the positions of those entries."""
    for index in range(start, stop):
        state.ranks[index] = state.entries[index] & ((1 << state.position_bits) - 1)
