"""Merging the chunks' rows of one order into the n-grams of a slice.

A chunk is a range of the text, and its rows are its n-grams with their counts (see `chunks`).
A slice is a contiguous range of the trie in depth-first order. So the parent of each of its n-grams
is either in the same slice, or is the *inherited* n-gram: the last one of that order before the
slice.
"""

from typing import NamedTuple

import numpy as np

from tallygram.execution.spill_files import PartitionedArray, SpillFiles
from tallygram.kernels.arrays import Bytes, Int64s, Uint32s, WordIds, allocate_empty
from tallygram.kernels.kernel import kernel
from tallygram.kernels.primitives import select
from tallygram.lm.counts.child_offsets import compute_child_offsets
from tallygram.lm.training.external.chunks import COUNT, PARENT, ROW_WIDTH, WORD
from tallygram.lm.training.external.columns import narrow_dtype

# The rows of 2^13 parents are sorted together, so that they fit in the CPU cache.
_BLOCK_BITS = 13


class SliceLayout(NamedTuple):
    """The assignment of the chunks' partitions to slices."""

    chunk_count: int
    # Slice s consists of each chunk's partitions from `partition_bounds[s]` up to the next bound.
    partition_bounds: Int64s
    first_words: Int64s  # Each slice's first unigram, and then the vocabulary's size.
    splitters: SpillFiles

    @property
    def slice_count(self) -> int:
        return len(self.partition_bounds) - 1

    def read_rows(
        self, rows: SpillFiles, chunk_index: int, slice_index: int
    ) -> tuple[int, Uint32s]:
        """Return the index of a chunk's first row in a slice, and its rows in that slice."""
        start, data = rows.read_partition_range(
            chunk_index, np.uint32, *self.partition_bounds[slice_index : slice_index + 2].tolist()
        )
        return start // ROW_WIDTH, data


class RowMapping(NamedTuple):
    """The chunk rows that each n-gram was merged from: a file per slice, a partition per chunk."""

    # Unpartitioned: the index in each chunk of its first row in the slice.
    starts: SpillFiles
    ids: SpillFiles  # For each row, its n-gram's index in the slice.
    is_first: SpillFiles  # For each row, whether no earlier chunk has its n-gram.

    def remove(self) -> None:
        for files in self:
            files.remove()


class MergeSummary(NamedTuple):
    """The number of n-grams in a merged slice, and their highest count."""

    ngram_count: int
    max_count: int


class SliceMerger(NamedTuple):
    """The task that merges one slice. The fields from `row_mapping` on are its outputs."""

    slicing: SliceLayout
    rows: SpillFiles
    lower_row_mapping: RowMapping | None
    history_offsets: Int64s  # The slice bounds of the next lower order.
    row_mapping: RowMapping
    words: SpillFiles
    counts: SpillFiles
    # For each of a slice's histories, its first successor's index in the slice.
    child_offsets: SpillFiles

    def merge(self, slice_index: int) -> MergeSummary:
        """Merge the chunks' rows in one slice, and write the output files."""
        starts, rows = self._read_slice_rows(slice_index)
        if self.lower_row_mapping is None:
            start_word, stop_word = self.slicing.first_words[slice_index : slice_index + 2].tolist()
            ngrams = _merge_words(rows.data, start_word, stop_word)
        else:
            history_count = (
                int(self.history_offsets[slice_index + 1] - self.history_offsets[slice_index]) + 1
            )
            lower_starts = self.lower_row_mapping.starts.read(slice_index, np.int64)
            _remap_parents(
                rows.data,
                rows.bounds,
                lower_starts,
                *self.lower_row_mapping.ids.read_partitions(slice_index, np.uint32),
            )
            ngrams = _merge_rows(rows.data, history_count, int(self.slicing.first_words[-1]))
            self.child_offsets.write(
                slice_index, compute_child_offsets(ngrams.parents, history_count, 1)[1:-1]
            )
            self.row_mapping.is_first.write_partitions(slice_index, rows.bounds, ngrams.is_first)
        self.row_mapping.starts.write(slice_index, starts)
        self.row_mapping.ids.write_partitions(slice_index, rows.bounds, ngrams.ids)
        self.words.write(slice_index, ngrams.words)
        self.counts.write(slice_index, narrow_dtype(ngrams.counts))
        return MergeSummary(len(ngrams.words), int(ngrams.counts.max(initial=0)))

    def _read_slice_rows(self, slice_index: int) -> tuple[Int64s, PartitionedArray]:
        """Return each chunk's first row index in a slice, and the rows, partitioned by chunk."""
        starts, (bounds, rows) = self.rows.gather_partitions(
            range(self.slicing.chunk_count),
            np.uint32,
            *self.slicing.partition_bounds[slice_index : slice_index + 2].tolist(),
        )
        return starts // ROW_WIDTH, PartitionedArray(bounds // ROW_WIDTH, rows)


class _MergedNgrams(NamedTuple):
    """One slice's distinct n-grams of one order, sorted by parent and word."""

    # 0 for the inherited parent; otherwise 1 + the parent's index in the slice.
    parents: Uint32s
    words: WordIds
    counts: Int64s
    ids: Uint32s  # As in `RowMapping`.
    is_first: Bytes


class _SortKeyLayout(NamedTuple):
    """The bit fields of a row's int64 sort key: its parent's low bits, its word and its index."""

    parent_bits: int
    word_bits: int
    row_bits: int


def _merge_words(rows: Uint32s, start_word: int, stop_word: int) -> _MergedNgrams:
    """Merge unigram rows. Every word in the range gets a unigram, even if its count is 0."""
    ids = rows[WORD::ROW_WIDTH] - np.uint32(start_word)
    counts = np.zeros(stop_word - start_word, np.int64)
    np.add.at(counts, ids, rows[COUNT::ROW_WIDTH].astype(np.int64))
    words = np.arange(start_word, stop_word, dtype=np.uint32)
    return _MergedNgrams(words[:0], words, counts, ids, np.empty(0, np.uint8))


def _merge_rows(rows: Uint32s, history_count: int, vocabulary_size: int) -> _MergedNgrams:
    """Sort `rows` by parent and word, and sum the counts of equal n-grams."""
    row_count = len(rows) // ROW_WIDTH
    word_bits, row_bits = vocabulary_size.bit_length(), row_count.bit_length()
    key_layout = _SortKeyLayout(min(63 - word_bits - row_bits, _BLOCK_BITS), word_bits, row_bits)
    block_offsets = np.zeros((history_count >> key_layout.parent_bits) + 3, np.int64)
    keys = allocate_empty(row_count, np.int64)
    _pack_sort_keys(rows, key_layout, block_offsets, keys)
    for block in np.flatnonzero(np.diff(block_offsets) > 1).tolist():
        keys[block_offsets[block] : block_offsets[block + 1]].sort()
    parents, words, ids = (allocate_empty(row_count, np.uint32) for _ in range(3))
    # The counts overwrite the keys, to save memory.
    ngrams = _MergedNgrams(parents, words, keys, ids, allocate_empty(row_count, np.uint8))
    ngram_count = _merge_equal_keys(rows, key_layout, block_offsets, keys, ngrams)
    return ngrams._replace(
        parents=parents[:ngram_count], words=words[:ngram_count], counts=keys[:ngram_count]
    )


@kernel
def _remap_parents(
    rows: Uint32s, bounds: Int64s, lower_starts: Int64s, lower_bounds: Int64s, lower_ids: Uint32s
) -> None:
    """Replace each row's parent index in its chunk by the index used in `_MergedNgrams`."""
    for chunk_index in range(len(lower_starts)):
        ids = lower_ids[lower_bounds[chunk_index] : lower_bounds[chunk_index + 1]]
        for row in range(bounds[chunk_index], bounds[chunk_index + 1]):
            parent = rows[ROW_WIDTH * row + PARENT] - lower_starts[chunk_index]
            rows[ROW_WIDTH * row + PARENT] = ids[parent] + 1 if parent >= 0 else 0


@kernel
def _pack_sort_keys(
    rows: Uint32s, key_layout: _SortKeyLayout, block_offsets: Int64s, keys: Int64s
) -> None:
    """Fill `keys`, grouped by their parents' high bits, and the groups' `block_offsets`."""
    parent_bits, word_bits, row_bits = key_layout
    for row in range(len(keys)):
        block_offsets[(rows[ROW_WIDTH * row + PARENT] >> parent_bits) + 2] += 1
    for block in range(1, len(block_offsets)):
        block_offsets[block] += block_offsets[block - 1]
    for row in range(len(keys)):
        parent = rows[ROW_WIDTH * row + PARENT]
        ngram = ((parent & ((1 << parent_bits) - 1)) << word_bits) | rows[ROW_WIDTH * row + WORD]
        key_index = block_offsets[(parent >> parent_bits) + 1]
        keys[key_index] = (ngram << row_bits) | row
        block_offsets[(parent >> parent_bits) + 1] = key_index + 1


@kernel
def _merge_equal_keys(
    rows: Uint32s,
    key_layout: _SortKeyLayout,
    block_offsets: Int64s,
    keys: Int64s,
    ngrams: _MergedNgrams,
) -> int:
    """Write one n-gram for each run of keys with equal parent and word. Return their number."""
    parent_bits, word_bits, row_bits = key_layout
    index, count = -1, 0
    for block in range(len(block_offsets) - 1):
        previous_ngram = -1
        for i in range(block_offsets[block], block_offsets[block + 1]):
            ngram, row = keys[i] >> row_bits, keys[i] & ((1 << row_bits) - 1)
            is_new = ngram != previous_ngram
            index += is_new
            count = select(is_new, 0, count) + rows[ROW_WIDTH * row + COUNT]
            ngrams.parents[index] = (block << parent_bits) | (ngram >> word_bits)
            ngrams.words[index], ngrams.counts[index] = ngram & ((1 << word_bits) - 1), count
            ngrams.ids[row], ngrams.is_first[row] = index, is_new
            previous_ngram = ngram
    return index + 1
