"""Conversion of a `BackoffModel` to the compact layout."""

from collections.abc import Callable
from functools import partial
from itertools import batched
from typing import Any

import numpy as np

from tallygram.execution.chunks import (
    compute_in_chunks,
    compute_prefix_sums,
    copy_array,
    find_run_starts,
    iterate_chunks,
    take_ascending,
)
from tallygram.execution.paging import allocate_array
from tallygram.execution.threads import map_in_order, map_ranges, split_range
from tallygram.files import progress
from tallygram.kernels.arrays import LOW_32_BITS, Array, Float32s, Uint32s
from tallygram.kernels.integer_arrays import compute_parent_indices, remap_ids
from tallygram.kernels.kernel import kernel
from tallygram.kernels.primitives import allocate_on_stack, select
from tallygram.lm.model.compact.bit_columns import ROWS_PER_BLOCK, pack_column
from tallygram.lm.model.compact.layout import (
    CompactChildOffsets,
    CompactLevel,
    CompactModel,
    CompactValues,
)
from tallygram.lm.model.compact.quantization import quantize
from tallygram.lm.model.enumeration import NGRAMS_PER_CHUNK
from tallygram.lm.model.linked_model import reserve_level_bytes
from tallygram.lm.model.search import BATCH_SIZE, MISSING, find_ngrams
from tallygram.lm.model.trie import BackoffModel, Level

_EMPTY_ARRAY = np.empty(0, np.uint32)
# Working sets. Ranking searches the words and offsets of an order, and packing sorts one column.
_RANKING_BYTES_PER_NGRAM, _PACKING_BYTES_PER_NGRAM = 8, 4


def pack_model(model: BackoffModel, bits: int | None, threads: int) -> tuple[CompactModel, float]:
    """Return the compact model, and the largest change to a log10 value.

    Unless `bits` is None, the values above the unigrams are quantized to that many bits.
    """
    reserve_level_bytes(model.ngram_counts, _RANKING_BYTES_PER_NGRAM, "compacting the model")
    ranks = _compute_suffix_ranks(model.levels, threads)
    threads = reserve_level_bytes(
        model.ngram_counts, _PACKING_BYTES_PER_NGRAM, "compacting the model", threads
    )
    all_keys = [_EMPTY_ARRAY, *(ranks or [level.words for level in model.levels[1:]])]
    tasks: list[Callable[[], Any]] = []
    for order_index, (level, keys) in enumerate(zip(model.levels, all_keys, strict=True)):
        tasks += [
            partial(pack_column, keys),
            partial(
                _pack_child_offsets, level.child_offsets if order_index else level.child_offsets[:1]
            ),
            partial(_pack_values, level.log10_probs, bits if order_index else None),
            partial(_pack_values, level.log10_backoffs, bits if order_index else None),
        ]
    with progress.track_task("Packing", len(tasks)) as advance_progress:
        results = []
        for result in map_in_order(lambda task: task(), tasks, threads):
            results.append(result)
            advance_progress(1)
    levels, max_error, has_rank_keys = [], 0.0, ranks is not None
    for ngram_count, keys, columns in zip(
        model.ngram_counts, all_keys, batched(results, 4, strict=True), strict=True
    ):
        key_column, child_offsets, (probs, prob_error), (backoffs, backoff_error) = columns
        skip_index = copy_array(keys[::ROWS_PER_BLOCK])
        levels.append(
            CompactLevel(
                ngram_count, has_rank_keys, key_column, skip_index, child_offsets, probs, backoffs
            )
        )
        max_error = max(max_error, prob_error, backoff_error)
    return CompactModel(model.vocabulary, levels, has_rank_keys), max_error


def find_suffix_histories(
    child_offsets: Uint32s, parent_suffixes: Uint32s, start: int, stop: int
) -> Uint32s:
    """Return, for the n-grams `start:stop`, the node of each without its first and last word.

    `parent_suffixes` holds the suffix node of each n-gram of the previous level.
    """
    histories = compute_parent_indices(child_offsets, start, stop)
    remap_ids(histories, parent_suffixes)
    return histories


def _compute_suffix_ranks(levels: list[Level], threads: int) -> list[Uint32s] | None:
    """Return the keys of each level from bigrams up, or None if any n-gram's suffix is missing."""
    all_ranks = [level.words for level in levels[1:2]]
    suffixes = all_ranks[0] if all_ranks else _EMPTY_ARRAY
    for order_index in range(2, len(levels)):
        ngram_count = len(levels[order_index].words)
        ranks, next_suffixes = (
            allocate_array(ngram_count, np.uint32),
            allocate_array(ngram_count, np.uint32),
        )
        rank_chunk = partial(
            _rank_chunk, levels[order_index - 2 : order_index + 1], suffixes, next_suffixes, ranks
        )
        if not all(map_ranges(rank_chunk, split_range(ngram_count, 4 * NGRAMS_PER_CHUNK), threads)):
            return None
        all_ranks.append(ranks)
        suffixes = next_suffixes
    return all_ranks


def _rank_chunk(
    levels: list[Level],
    parent_suffixes: Uint32s,
    suffixes: Uint32s,
    ranks: Uint32s,
    start: int,
    stop: int,
) -> bool:
    """Fill `suffixes` and `ranks` at `start:stop` for the last of three `levels`.

    Return whether all those suffixes exist.
    """
    _, previous_level, level = levels
    nodes = find_suffix_histories(level.child_offsets, parent_suffixes, start, stop)
    suffixes[start:stop] = suffix_nodes = find_ngrams(levels[:2], [nodes, level.words[start:stop]])
    remap_ids(nodes, previous_level.child_offsets)
    np.subtract(suffix_nodes, nodes, out=ranks[start:stop])
    return bool(suffix_nodes.max() != MISSING)


def _pack_child_offsets(child_offsets: Uint32s) -> CompactChildOffsets:
    starts, stops = child_offsets[:-1], child_offsets[1:]
    block_offsets = copy_array(starts[::ROWS_PER_BLOCK])
    chunk_counts = (stops[rows] - starts[rows] for rows in iterate_chunks(len(starts)))
    default_child_count = int(
        sum(
            np.count_nonzero(counts == 1) - np.count_nonzero(counts == 0) for counts in chunk_counts
        )
        > 0
    )

    def compute_end_offsets(rows: slice) -> Uint32s:
        block_starts = starts[rows][::ROWS_PER_BLOCK].repeat(ROWS_PER_BLOCK)
        end_offsets: Uint32s = stops[rows] - block_starts[: rows.stop - rows.start] + np.uint32(1)
        end_offsets *= stops[rows] - starts[rows] != default_child_count
        return end_offsets

    end_offsets = compute_in_chunks(compute_end_offsets, len(starts), 1)
    return CompactChildOffsets(
        len(starts),
        default_child_count,
        block_offsets,
        pack_column(end_offsets, always_sparse=True),
    )


def _pack_values(floats: Float32s, bits: int | None) -> tuple[CompactValues, float]:
    """Return the packed values, and the largest change to any of them.

    A lookup table, quantized unless `bits` is None, is used only if it saves space.
    """
    patterns = floats.view(np.uint32)
    if not len(patterns):
        return CompactValues(0, _EMPTY_ARRAY, pack_column(patterns)), 0.0
    unique_patterns, counts = _count_unique(patterns)
    table_size = len(unique_patterns) if bits is None else min(len(unique_patterns), 1 << bits)
    saved_bits_per_value = (
        int(unique_patterns[-1] - unique_patterns[0]).bit_length() - (table_size - 1).bit_length()
    )
    if saved_bits_per_value * len(patterns) <= 32 * table_size:
        minimum = unique_patterns[0]
        codes = compute_in_chunks(lambda rows: patterns[rows] - minimum, len(patterns), 1)
        return CompactValues(int(minimum), _EMPTY_ARRAY, pack_column(codes)), 0.0
    if bits is None:
        lower_bounds, max_error = unique_patterns, 0.0
        table, interval_codes = _sort_by_frequency(unique_patterns, counts)
    else:
        rounded, max_error = quantize(unique_patterns.view(np.float32), counts, bits)
        stored_patterns = rounded.view(np.uint32)
        runs = find_run_starts(stored_patterns)
        lower_bounds = take_ascending(unique_patterns, runs[:-1])
        table, indices = np.unique(take_ascending(stored_patterns, runs[:-1]), return_inverse=True)
        run_counts = np.diff(take_ascending(compute_prefix_sums(counts, np.uint32), runs))
        table, table_codes = _sort_by_frequency(table, np.bincount(indices, run_counts))
        interval_codes = table_codes[indices]
    codes = allocate_array(len(patterns), np.uint32)
    for rows in iterate_chunks(len(patterns)):
        _encode_values(patterns[rows], lower_bounds, interval_codes, codes[rows])
    return CompactValues(0, table, pack_column(codes)), max_error


def _count_unique(values: Uint32s) -> tuple[Uint32s, Uint32s]:
    """Return the distinct `values` in ascending order, and the frequency of each."""
    sorted_values = copy_array(values)
    sorted_values.sort()
    runs = find_run_starts(sorted_values)
    return (
        compute_in_chunks(lambda rows: sorted_values.take(runs[rows]), len(runs) - 1, 1),
        compute_in_chunks(lambda rows: runs[1:][rows] - runs[rows], len(runs) - 1, 1),
    )


def _sort_by_frequency(values: Uint32s, counts: Array) -> tuple[Uint32s, Uint32s]:
    """Return `values` in a stable order of descending `counts`, and the new index of each."""

    def make_keys(rows: slice) -> Array:
        inverted_counts = (~counts[rows].astype(np.uint32)).astype(np.uint64)
        keys: Array = inverted_counts << 32 | np.arange(rows.start, rows.stop, dtype=np.uint64)
        return keys

    keys = compute_in_chunks(make_keys, len(values), 1)
    keys.sort()
    table, codes = allocate_array(len(values), np.uint32), allocate_array(len(values), np.uint32)
    for rows in iterate_chunks(len(keys)):
        indices = keys[rows] & LOW_32_BITS
        table[rows], codes[indices] = values[indices], np.arange(rows.start, rows.stop)
    return table, codes


@kernel
def _encode_values(
    patterns: Uint32s, lower_bounds: Uint32s, interval_codes: Uint32s, codes: Uint32s
) -> None:
    """Give each pattern the code of the last lower bound not above it, by batched binary search."""
    indices = allocate_on_stack(BATCH_SIZE, np.int64)
    for start in range(0, len(patterns), BATCH_SIZE):
        batch = patterns[start : start + BATCH_SIZE]
        for i in range(len(batch)):
            indices[i] = 0
        remaining_count = len(lower_bounds)
        while remaining_count > 1:
            half = remaining_count >> 1
            for i in range(len(batch)):
                indices[i] += select(lower_bounds[indices[i] + half] <= batch[i], half, 0)
            remaining_count -= half
        for i in range(len(batch)):
            codes[start + i] = interval_codes[indices[i]]
