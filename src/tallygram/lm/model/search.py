"""Batched lookup of n-grams in the trie.

A search is bound by memory latency. So each step runs for a whole batch, without branches, and
prefetches what the next step will read. A node is an n-gram's index in its level.
"""

import numpy as np

from tallygram.kernels.arrays import Int32s, Int64s, Uint32s, WordIds
from tallygram.kernels.kernel import kernel
from tallygram.kernels.primitives import (
    allocate_on_stack,
    compare_in_range,
    count_ones,
    count_trailing_zeros,
    load_vector,
    prefetch,
    select,
)
from tallygram.lm.model.trie import SKIP_INDEX_BITS, Level

BATCH_SIZE = 704  # Tokens searched together: enough to overlap cache misses, and fit on the stack.
MISSING = (1 << 32) - 1  # The node of an n-gram that is not in the model.

_VECTOR_LANES = 1 << SKIP_INDEX_BITS
_SCAN_LANES = 2 * _VECTOR_LANES
_SMALL_ALPHABET_SIZE = 512  # Below this word id, a linear scan is faster than the skip index.
# A level this small stays in the CPU cache and needs no prefetching.
_MAX_CACHED_NGRAM_COUNT = 1 << 18


def find_ngrams(levels: list[Level], columns: list[WordIds]) -> Uint32s:
    """Return each n-gram's node, or `MISSING`. `columns[k]` holds the n-grams' k-th words."""
    nodes = columns[0].copy()
    for level, words in zip(levels[1:], columns[1:], strict=False):
        advance_nodes(level, words, nodes)
    return nodes


def find_ngrams_at_tokens(levels: list[Level], tokens: WordIds) -> list[Uint32s]:
    """Return, for each order, the node of the n-gram that ends at each token, or `MISSING`.

    The levels must contain every suffix, and no n-gram that crosses a sentence boundary.
    """
    nodes_by_order = [tokens]
    for level in levels[1:]:
        nodes = np.full(len(tokens), MISSING, np.uint32)
        np.copyto(nodes[1:], nodes_by_order[-1][:-1], where=nodes_by_order[-1][1:] != MISSING)
        advance_nodes(level, tokens, nodes)
        nodes_by_order.append(nodes)
    return nodes_by_order


@kernel
def advance_nodes(level: Level, words: WordIds, nodes: Uint32s) -> None:
    """Apply `find_children` to any number of `nodes`."""
    for start in range(0, len(nodes), BATCH_SIZE):
        find_children(level, words[start:], nodes[start : start + BATCH_SIZE])


@kernel
def find_children(level: Level, words: WordIds, nodes: Uint32s) -> None:
    """Replace each of at most `BATCH_SIZE` `nodes` by its child for `words[i]`, or `MISSING`.

    All reads stay in bounds, even if the level's arrays are corrupt.
    """
    # The bitwise OR of the word ids bounds them from above. Large levels are never scanned.
    word_id_bound = select(len(level.words) <= _MAX_CACHED_NGRAM_COUNT, 0, _SMALL_ALPHABET_SIZE)
    for i in range(len(nodes) if word_id_bound == 0 else 0):
        word_id_bound |= words[i]
    if word_id_bound < _SMALL_ALPHABET_SIZE and len(level.child_offsets) > 1:
        _scan_children(level, words, nodes)
    else:
        _search_children(level, words, nodes)


@kernel
def _scan_children(level: Level, words: WordIds, nodes: Uint32s) -> None:
    """Search linearly. With a small alphabet, one vector comparison usually suffices."""
    child_offsets, history_count = level.child_offsets, len(level.child_offsets) - 1
    for i in range(len(nodes)):
        is_active = nodes[i] < history_count
        node, word = select(is_active, nodes[i], 0), words[i]
        start = child_offsets[node]
        stop = select(is_active, min(child_offsets[node + 1], len(level.words)), 0)
        match_mask = compare_in_range(load_vector(level.words, start, _SCAN_LANES), word, word)
        while (match_mask == 0) & (start + _SCAN_LANES < stop) & (word >= _SCAN_LANES):
            start += _SCAN_LANES
            match_mask = compare_in_range(load_vector(level.words, start, _SCAN_LANES), word, word)
        index = start + count_trailing_zeros(match_mask)
        nodes[i] = select((match_mask != 0) & (index < stop), index, MISSING)


@kernel
def _search_children(level: Level, words: WordIds, nodes: Uint32s) -> None:
    """Narrow each range of children through the skip index, then compare one vector of words."""
    active_indices, wide_indices = (
        allocate_on_stack(BATCH_SIZE, np.int32),
        allocate_on_stack(BATCH_SIZE, np.int32),
    )
    # The inclusive bounds of each range to search.
    start_indices, last_indices = (
        allocate_on_stack(BATCH_SIZE, np.int64),
        allocate_on_stack(BATCH_SIZE, np.int64),
    )
    active_count = 0
    for i in range(len(nodes)):
        active_indices[active_count] = i
        is_active = nodes[i] < len(level.child_offsets) - 1
        prefetch(level.child_offsets, select(is_active, nodes[i], 0))
        active_count += is_active

    densest_layer = level.skip_index[0] if len(level.skip_index) else level.words
    wide_count = max_width = 0
    for j in range(active_count):
        i = active_indices[j]
        start, last = level.child_offsets[nodes[i]], level.child_offsets[nodes[i] + 1] - 1
        # Children have distinct ascending ids, so word w is among the first w + 1.
        last = min(last, start + words[i])
        start_indices[i], last_indices[i] = start, last
        is_wide = last - start >= _VECTOR_LANES
        shift = select(is_wide, SKIP_INDEX_BITS, 0)
        prefetch(select(is_wide, densest_layer, level.words), start >> shift)
        prefetch(select(is_wide, densest_layer, level.words), last >> shift)
        wide_indices[wide_count] = i
        wide_count += is_wide
        max_width = max(max_width, last - start)

    wider_indices = allocate_on_stack(BATCH_SIZE, np.int32)
    for layer_number in range(len(level.skip_index), 1, -1):
        if max_width >> (SKIP_INDEX_BITS * layer_number):
            wider_count = 0
            for j in range(wide_count):
                wider_indices[wider_count] = i = wide_indices[j]
                wider_count += last_indices[i] - start_indices[i] >= 1 << (
                    SKIP_INDEX_BITS * layer_number
                )
            layer, next_layer = (
                level.skip_index[layer_number - 1],
                level.skip_index[layer_number - 2],
            )
            _narrow_ranges(
                layer,
                next_layer,
                SKIP_INDEX_BITS * layer_number,
                words,
                wider_indices[:wider_count],
                start_indices,
                last_indices,
            )
    _narrow_ranges(
        densest_layer,
        level.words,
        SKIP_INDEX_BITS,
        words,
        wide_indices[:wide_count],
        start_indices,
        last_indices,
    )

    for j in range(active_count):
        i = active_indices[j]
        start, last = start_indices[i], min(last_indices[i], len(level.words) - 1)
        # Load from a single cache line if possible.
        load_start = select(start ^ last < _VECTOR_LANES, start & -_VECTOR_LANES, start)
        match_mask = compare_in_range(
            load_vector(level.words, load_start, _VECTOR_LANES), words[i], words[i]
        )
        index = start + count_trailing_zeros(match_mask >> (start - load_start))
        nodes[i] = select(index <= last, index, MISSING)


@kernel
def _narrow_ranges(
    layer: WordIds,
    next_layer: WordIds,
    shift: int,
    words: WordIds,
    selected_indices: Int32s,
    start_indices: Int64s,
    last_indices: Int64s,
) -> None:
    """Narrow each selected range to one block of 2^shift n-grams, whose first words are `layer`."""
    for j in range(len(selected_indices)):
        i = selected_indices[j]
        start, last = start_indices[i], last_indices[i]
        block_index = start >> shift
        range_mask = (1 << (((last >> shift) - block_index) & 63)) - 1
        block_index += count_ones(
            compare_in_range(load_vector(layer, block_index + 1, _VECTOR_LANES), 0, words[i])
            & range_mask
        )
        start = max(start, block_index << shift)
        start_indices[i], last_indices[i] = start, min(last, ((block_index + 1) << shift) - 1)
        prefetch(next_layer, start >> (shift - SKIP_INDEX_BITS))
