"""The compact layout: the trie of `lm.model.trie`, bit-packed and searched without unpacking.

In place of its last word, an n-gram stores a key: the rank of its suffix among that suffix's
siblings. Most long histories have one successor, so most keys are zero and take almost no space.
Scoring has just found the suffix in the previous level, so the key needs no extra lookup. If any
suffix is missing from the model, the keys are word ids.

All reads stay in bounds, even if the arrays are corrupt.
"""

from typing import NamedTuple

import numpy as np

from tallygram.kernels.arrays import Int32s, Int64s, Uint32s
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import (
    allocate_on_stack,
    count_leading_zeros,
    count_ones,
    decode_float32,
    prefetch,
    select,
)
from tallygram.lm.model import levels
from tallygram.lm.model.backoff import register_forward_layout
from tallygram.lm.model.compact.bit_columns import (
    BLOCK_BITS,
    ROWS_PER_BLOCK,
    BitColumn,
    get_nonzero_mask,
    get_nonzero_mask_before,
    prefetch_block,
    prefetch_values,
    read_nonzero_value,
    read_value,
)
from tallygram.lm.model.search import BATCH_SIZE, MISSING
from tallygram.text.vocabulary import Vocabulary


class CompactChildOffsets(NamedTuple):
    """Each history's range of children. Only histories with a non-default count take space."""

    history_count: int
    default_child_count: int  # 0 or 1.
    block_offsets: Uint32s  # The offset of the first child of each block of 64 histories.
    # Sparse: 0 if a history has `default_child_count` children, else 1 + its end offset relative to
    # its block's offset.
    end_offsets: BitColumn


class CompactValues(NamedTuple):
    """Float32 bit patterns, each stored as a code.

    A code is an index in `table` or, if `table` is empty, an offset from `min_bit_pattern`.
    """

    min_bit_pattern: int
    table: Uint32s  # Sorted by descending frequency.
    codes: BitColumn


class CompactLevel(NamedTuple):
    """One order. Unigrams have no keys, skip index or offsets; the top order has no back-offs."""

    ngram_count: int
    has_rank_keys: bool  # Whether the next level's keys are ranks in this one.
    keys: BitColumn
    skip_index: Uint32s  # The first key of each block.
    child_offsets: CompactChildOffsets
    log10_probs: CompactValues
    log10_backoffs: CompactValues


@register_forward_layout
class CompactModel(NamedTuple):
    """A model in the compact layout, with the same fields as `BackoffModel`."""

    vocabulary: Vocabulary
    levels: list[CompactLevel]
    has_all_suffixes: bool  # Equal to every level's `has_rank_keys`.

    @property
    def order(self) -> int:
        return len(self.levels)

    @property
    def ngram_counts(self) -> tuple[int, ...]:
        return tuple(level.ngram_count for level in self.levels)


@levels.find_child_nodes.register(CompactLevel)
@kernel
def _find_child_nodes(level: CompactLevel, keys: Uint32s, nodes: Uint32s) -> None:
    """Implement `find_child_nodes`. Each step runs for the batch, and prefetches for the next."""
    child_offsets = level.child_offsets
    active_indices, active_count = allocate_on_stack(BATCH_SIZE, np.int32), 0
    for i in range(len(nodes)):
        active_indices[active_count] = i
        active_count += nodes[i] < child_offsets.history_count
    for j in range(active_count):
        prefetch_block(child_offsets.end_offsets, nodes[active_indices[j]])
        prefetch(child_offsets.block_offsets, nodes[active_indices[j]] >> BLOCK_BITS)
    for j in range(active_count):
        prefetch_values(
            child_offsets.end_offsets, nodes[active_indices[j]], nodes[active_indices[j]]
        )

    first_children = allocate_on_stack(BATCH_SIZE, np.int64)
    # The inclusive bounds of each range to search.
    start_indices, last_indices = (
        allocate_on_stack(BATCH_SIZE, np.int64),
        allocate_on_stack(BATCH_SIZE, np.int64),
    )
    previous_count, active_count = active_count, 0
    for j in range(previous_count):
        active_indices[active_count] = i = active_indices[j]
        start, stop = get_child_range(level, nodes[i])
        # Siblings have distinct ascending keys, so key k is among the first k + 1.
        stop = min(stop, start + keys[i] + 1)
        first_children[i] = start
        start_indices[i] = start
        last_indices[i] = stop - 1
        nodes[i] = MISSING
        active_count += start < stop
        prefetch(level.skip_index, (start + stop) >> (BLOCK_BITS + 1))

    _bisect_ranges(
        level, BLOCK_BITS, keys, active_indices[:active_count], start_indices, last_indices
    )
    for j in range(active_count):
        prefetch_block(level.keys, start_indices[active_indices[j]])
    for j in range(active_count):
        prefetch_values(
            level.keys, start_indices[active_indices[j]], last_indices[active_indices[j]]
        )
    _bisect_ranges(level, 0, keys, active_indices[:active_count], start_indices, last_indices)

    for j in range(active_count):
        i = active_indices[j]
        nodes[i] = select(
            read_value(level.keys, start_indices[i]) == keys[i], start_indices[i], MISSING
        )
        keys[i] = select(level.has_rank_keys, start_indices[i] - first_children[i], keys[i])


@inlined
def _bisect_ranges(
    level: CompactLevel,
    shift: int,
    keys: Uint32s,
    active_indices: Int32s,
    start_indices: Int64s,
    last_indices: Int64s,
) -> None:
    """Bisect the active ranges until each lies in one block or, if `shift` is 0, is one row."""
    unresolved_indices, active_count = allocate_on_stack(BATCH_SIZE, np.int32), 0
    for j in range(len(active_indices)):
        unresolved_indices[active_count] = i = active_indices[j]
        active_count += start_indices[i] >> shift != last_indices[i] >> shift
    while active_count:
        previous_count, active_count = active_count, 0
        for j in range(previous_count):
            unresolved_indices[active_count] = i = unresolved_indices[j]
            start, last = start_indices[i], last_indices[i]
            middle = ((start >> shift) + (last >> shift) + 1) >> 1
            is_in_upper_half = (
                level.skip_index[middle] if shift else read_value(level.keys, middle)
            ) <= keys[i]
            start_indices[i] = start = select(is_in_upper_half, middle << shift, start)
            last_indices[i] = last = select(is_in_upper_half, last, (middle << shift) - 1)
            active_count += start >> shift != last >> shift


@inlined
def get_child_range(level: CompactLevel, history: int) -> tuple[int, int]:
    """Return the start and stop index of the children of `history`."""
    _, default_child_count, block_offsets, end_offsets = level.child_offsets
    block_offset = block_offsets[history >> BLOCK_BITS]
    index_in_block = history & (ROWS_PER_BLOCK - 1)
    earlier_mask = get_nonzero_mask_before(end_offsets, history)
    rank = count_ones(earlier_mask)
    default_run_length = index_in_block - (ROWS_PER_BLOCK - count_leading_zeros(earlier_mask))
    start = block_offset + select(
        rank, read_nonzero_value(end_offsets, history, max(rank - 1, 0)) - 1, 0
    )
    start += default_child_count * default_run_length
    has_end_offset = (get_nonzero_mask(end_offsets, history) >> index_in_block) & 1
    stop = select(
        has_end_offset,
        block_offset + read_nonzero_value(end_offsets, history, rank) - 1,
        start + default_child_count,
    )
    return max(start, 0), min(stop, level.ngram_count)


@inlined
def read_bit_pattern(values: CompactValues, node: int) -> int:
    """Return the float32 bit pattern of the value of `node`."""
    code = read_value(values.codes, node)
    if len(values.table):
        return int(values.table[min(code, len(values.table) - 1)])
    return values.min_bit_pattern + code


@levels.has_children.register(CompactLevel)
@inlined
def _has_children(level: CompactLevel, history: int) -> bool:
    start, stop = get_child_range(level, history)
    return start < stop


@levels.get_log10_prob.register(CompactLevel)
@inlined
def _get_log10_prob(level: CompactLevel, node: int) -> float:
    return decode_float32(read_bit_pattern(level.log10_probs, node))


@levels.get_log10_backoff.register(CompactLevel)
@inlined
def _get_log10_backoff(level: CompactLevel, node: int) -> float:
    return decode_float32(read_bit_pattern(level.log10_backoffs, node))


@levels.prefetch_prob.register(CompactLevel)
@inlined
def _prefetch_prob(level: CompactLevel, node: int) -> None:
    prefetch_block(level.log10_probs.codes, node)


@levels.prefetch_backoff.register(CompactLevel)
@inlined
def _prefetch_backoff(level: CompactLevel, node: int) -> None:
    prefetch_block(level.log10_backoffs.codes, node)
