"""A back-off model with linear probabilities, and links from each n-gram to its prefix and suffix.

An n-gram hw has the history h and the suffix h'w, where h' is h without its first word.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tallygram.execution.chunks import CHUNK_LENGTH, compute_in_chunks, iterate_chunks, map_chunks
from tallygram.execution.paging import allocate_array, reserve_working_set
from tallygram.execution.threads import map_all, map_ranges, split_range
from tallygram.kernels.arrays import (
    Array,
    Bytes,
    Float32s,
    Float64s,
    Mask,
    Uint32s,
    WordIds,
)
from tallygram.kernels.integer_arrays import compute_parent_indices, remap_ids
from tallygram.kernels.kernel import kernel
from tallygram.kernels.logarithms import store_log10, store_power10
from tallygram.kernels.primitives import (
    compare_in_range,
    count_trailing_zeros,
    load_vector,
    prefetch,
)
from tallygram.lm.model.search import MISSING, advance_nodes
from tallygram.lm.model.trie import LOG10_ZERO, Level
from tallygram.text.vocabulary import BOS

PREFETCH_DISTANCE = 32  # How many loop iterations ahead a random access is prefetched.
# The working set of a pass over linked levels: two float64 arrays that are accessed at random.
EDITING_BYTES_PER_NGRAM = 16

_VECTOR_LANES = 32
_PARTITION_SAMPLE_STEP = 1 << 10  # Every this many indices, one is sampled to balance partitions.
_BYTES_PER_WORD = 200  # The peak memory of rebuilding a vocabulary and its unigrams.
_MIN_BACKOFF_MASS = 1e-15  # A smaller remainder of a sum of probabilities is rounding error.


class NgramLinks(NamedTuple):
    """For each n-gram of one order, two indices into the next lower order."""

    parents: Uint32s  # The n-gram without its last word.
    suffixes: Uint32s  # The n-gram without its first word.


class LinkedLevel(NamedTuple):
    """The n-grams of one order. The only history of unigrams is the empty one."""

    links: NgramLinks
    probs: Float64s  # For each n-gram. It is 0 for `<s>`.
    backoff_weights: Float64s  # For each history, that is, each entry of the next lower order.


class HistoryChunk(NamedTuple):
    """A range of histories, and the range of all their n-grams in the next order."""

    histories: slice
    ngrams: slice


def reserve_level_bytes(
    ngram_counts: Sequence[int], bytes_per_ngram: int, purpose: str, max_task_count: int = 1
) -> int:
    """Call `reserve_working_set` for an operation that holds part of one order at a time."""
    byte_count = max(bytes_per_ngram * max(ngram_counts), _BYTES_PER_WORD * ngram_counts[0])
    return reserve_working_set(byte_count, purpose, max_task_count)


def reserve_search_bytes(levels: list[Level], purpose: str, extra_bytes: int = 0) -> None:
    """Call `reserve_working_set` for looking up n-grams in any order but the last of `levels`."""
    searched_bytes = sum(level.words.nbytes + level.child_offsets.nbytes for level in levels[:-1])
    value_bytes = max(level.log10_probs.nbytes for level in levels)
    reserve_working_set(searched_bytes + value_bytes + extra_bytes, purpose)


def link_levels(levels: list[Level], thread_count: int) -> list[LinkedLevel]:
    """Return the linked form of a trie, which must contain the suffix of each of its n-grams."""
    linked_levels, weights = [], np.ones(1)
    for level, links in zip(levels, compute_links(levels, thread_count), strict=True):
        probs = _convert_values(level.log10_probs, level.words, thread_count)
        linked_levels.append(LinkedLevel(links, probs, weights))
        weights = _convert_values(level.log10_backoffs, level.words[:0], thread_count)
    return linked_levels


def _convert_values(log10_values: Float32s, words: WordIds, thread_count: int) -> Float64s:
    """Return the linear values. Those whose item in `words` is `<s>` become 0."""
    values = allocate_array(len(log10_values), np.float64)

    def fill_chunk(rows: slice) -> None:
        store_power10(log10_values[rows], LOG10_ZERO, values[rows])
        values[rows][np.flatnonzero(words[rows] == BOS)] = 0.0

    map_chunks(fill_chunk, len(values), thread_count)
    return values


def compute_links(levels: list[Level], thread_count: int) -> list[NgramLinks]:
    """Return the parent and suffix indices of each order."""
    all_parents = [
        compute_in_chunks(partial(find_parents, level), len(level.words), thread_count)
        for level in levels
    ]
    all_suffixes = compute_suffix_indices(levels, thread_count, all_parents)
    return list(map(NgramLinks, all_parents, all_suffixes, strict=True))


def find_parents(level: Level, rows: slice) -> Uint32s:
    """Return the index of the history of each n-gram at `rows`."""
    return compute_parent_indices(level.child_offsets, rows.start, rows.stop)


def compute_suffix_indices(
    levels: list[Level], thread_count: int, all_parents: list[Uint32s] | None = None
) -> list[Uint32s]:
    """Return new arrays with the index of each n-gram's suffix in the next lower order.

    The index is `MISSING` if the model lacks that suffix, or the suffix of the n-gram's history.
    `all_parents` holds the parent indices of each order, if the caller has them.
    """
    suffixes = [np.zeros(len(levels[0].words), np.uint32)]

    def fill_chunk(rows: slice) -> None:
        order_index = len(suffixes) - 1
        level, nodes = levels[order_index], suffixes[-1][rows]
        if order_index == 1:
            nodes[:] = level.words[rows]
            return
        nodes[:] = all_parents[order_index][rows] if all_parents else find_parents(level, rows)
        remap_ids(nodes, suffixes[-2])
        advance_nodes(levels[order_index - 1], level.words[rows], nodes)

    for level in levels[1:]:
        suffixes.append(allocate_array(len(level.words), np.uint32))
        map_chunks(fill_chunk, len(level.words), thread_count)
    return suffixes


def descend_to_children(
    level: Level, node_indices: Uint32s, words: WordIds, thread_count: int
) -> Uint32s:
    """Replace each node in place by its child in `level` for `words[i]`, or by `MISSING`."""
    map_chunks(
        lambda rows: advance_nodes(level, words[rows], node_indices[rows]),
        len(node_indices),
        thread_count,
    )
    return node_indices


def map_history_chunks(
    function: Callable[[HistoryChunk], None], level: LinkedLevel, thread_count: int
) -> None:
    """Call `function` for chunks that cover the level, and never divide a history's n-grams."""
    parents, history_count = level.links.parents, len(level.backoff_weights)
    bounds = sorted({*split_range(history_count, CHUNK_LENGTH), *parents[::CHUNK_LENGTH].tolist()})
    ngram_bounds = parents.searchsorted(np.array(bounds, np.uint32)).tolist()
    chunks = (
        HistoryChunk(slice(*histories), slice(*ngrams))
        for histories, ngrams in zip(pairwise(bounds), pairwise(ngram_bounds), strict=True)
    )
    map_all(function, chunks, thread_count)


def scatter_in_parallel(
    scatter: Callable[[Uint32s], None], target_indices: Uint32s, thread_count: int
) -> None:
    """Call `scatter(rows)` for batches of rows, where row i updates item `target_indices[i]`.

    Each thread takes one range of target indices, and visits its rows in ascending order. So no
    item is updated by two threads, and a sum is the same as in a serial loop.
    """
    sample = np.sort(target_indices[::_PARTITION_SAMPLE_STEP])
    partition_count = min(thread_count, len(target_indices) // CHUNK_LENGTH)
    cuts = [int(sample[len(sample) * i // partition_count]) for i in range(1, partition_count)]

    def scatter_partition(low: int, stop: int) -> None:
        selected_rows = np.empty(CHUNK_LENGTH, np.uint32)
        select_rows = _select_rows.partial(target_indices, low, stop - 1, selected_rows)
        for rows in iterate_chunks(len(target_indices)):
            scatter(selected_rows[: select_rows(rows.start, rows.stop)])

    map_ranges(scatter_partition, sorted({0, *cuts, MISSING}), thread_count)


def sum_explicit_probs(
    level: LinkedLevel,
    lower_probs: Float64s,
    mask: Mask | None = None,
    chunk: HistoryChunk | None = None,
) -> Array:
    """Return the sums of p(w | h) and of p(w | h') over the stored n-grams hw of each history h.

    The result has shape (2, history count). `mask` selects the n-grams to include, and `chunk` the
    histories. By default, each selects all.
    """
    histories, rows = chunk or (slice(0, len(level.backoff_weights)), slice(None))
    sums = np.zeros((2, histories.stop - histories.start))
    _accumulate_explicit_probs(
        slice_links(level.links, rows),
        level.probs[rows],
        lower_probs,
        np.empty(0, np.uint8) if mask is None else mask[rows].view(np.uint8),
        histories.start,
        *sums,
    )
    return sums


def slice_links(links: NgramLinks, rows: slice) -> NgramLinks:
    return NgramLinks(links.parents[rows], links.suffixes[rows])


def compute_total_masses(
    levels: list[LinkedLevel],
    thread_count: int,
    visit_chunk: Callable[[int, HistoryChunk, Array, Float64s], None] | None = None,
) -> list[Float64s]:
    """Return, for each order, the sum of p(w | h) over the vocabulary for each history h.

    Stored values are rounded, so the sums are only close to 1. Subtracting from 1 instead of from
    the actual sum could not distinguish a remaining mass of 1e-10 from zero.

    `visit_chunk` receives each chunk's order index, ranges, `sum_explicit_probs` and totals.
    """
    totals = [levels[0].probs.sum(keepdims=True)]

    def fill_chunk(chunk: HistoryChunk) -> None:
        order_index, rows = len(totals) - 1, chunk.histories
        lower_level, level = levels[order_index - 1 : order_index + 1]
        masses, lower_masses = sums = sum_explicit_probs(level, lower_level.probs, chunk=chunk)
        suffix_totals = totals[-2].take(lower_level.links.suffixes[rows])
        backoff_masses = np.maximum(suffix_totals - lower_masses, 0.0)
        totals[-1][rows] = masses + level.backoff_weights[rows] * backoff_masses
        if visit_chunk:
            visit_chunk(order_index, chunk, sums, totals[-1][rows])

    for level in levels[1:]:
        totals.append(allocate_array(len(level.backoff_weights), np.float64))
        map_history_chunks(fill_chunk, level, thread_count)
    return totals


def compute_backoff_weights(
    remaining_masses: Float64s, lower_remaining_masses: Float64s
) -> Float64s:
    """Return, for each history h, the ratio of `remaining_masses` to `lower_remaining_masses`.

    These are the sums of p(w | h) and of p(w | h') over the words w for which hw is not stored. The
    weight is 1 where the second sum is zero.
    """
    can_back_off = lower_remaining_masses > _MIN_BACKOFF_MASS
    denominators = np.where(can_back_off, lower_remaining_masses, 1.0)
    return np.where(can_back_off, np.maximum(remaining_masses, 0.0) / denominators, 1.0)


def convert_to_log10(values: Float64s, maximum: float) -> Float32s:
    """Return the log10 of `values` as a model stores it, clipped to `LOG10_ZERO` and `maximum`."""
    log10_values = np.empty(len(values), np.float32)
    store_log10(np.ascontiguousarray(values, np.float64), 10**LOG10_ZERO, maximum, log10_values)
    return log10_values


@kernel
def _accumulate_explicit_probs(
    links: NgramLinks,
    probs: Float64s,
    lower_probs: Float64s,
    mask: Bytes,
    first_history: int,
    explicit_masses: Float64s,
    lower_masses: Float64s,
) -> None:
    """Accumulate the sums of `sum_explicit_probs`. An empty `mask` selects every n-gram."""
    for i in range(len(probs)):
        prefetch(lower_probs, links.suffixes[min(i + PREFETCH_DISTANCE, len(probs) - 1)])
        if not len(mask) or mask[i]:
            explicit_masses[links.parents[i] - first_history] += probs[i]
            lower_masses[links.parents[i] - first_history] += lower_probs[links.suffixes[i]]


@kernel
def _select_rows(
    values: Uint32s, low: int, high: int, selected_rows: Uint32s, start: int, stop: int
) -> int:
    """List the rows in `start:stop` for which `low <= values[row] <= high`. Return their count."""
    count = 0
    for first_row in range(start, stop, _VECTOR_LANES):
        mask = compare_in_range(load_vector(values, first_row, _VECTOR_LANES), low, high)
        mask &= (1 << min(stop - first_row, _VECTOR_LANES)) - 1
        if mask == (1 << _VECTOR_LANES) - 1:
            for lane in range(_VECTOR_LANES):
                selected_rows[count + lane] = first_row + lane
            count += _VECTOR_LANES
        else:
            while mask:
                selected_rows[count] = first_row + count_trailing_zeros(mask)
                count += 1
                mask &= mask - 1
    return count
