"""Trie levels on disk: the arrays of the in-memory trie, as columns with one part per slice.

A *slice* is a contiguous depth-first range of the trie, small enough for one task.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tallygram.execution.spill_files import SpillFiles
from tallygram.execution.threads import map_all
from tallygram.kernels.arrays import Array, Int64s, Uint32s, WordIds
from tallygram.lm.model.trie import NO_VALUES, Level
from tallygram.lm.training.external.columns import DiskColumn
from tallygram.lm.training.smoothing.plan import CountArray
from tallygram.lm.training.smoothing.statistics import ABSENT


class LevelStructure(Protocol):
    """The columns that define the shape of a trie level."""

    @property
    def words(self) -> DiskColumn: ...

    @property
    def child_offsets(self) -> DiskColumn: ...


class CountColumns(NamedTuple):
    """The on-disk form of `CountLevel`. Suffix indices are stored per chunk: see `links`."""

    words: DiskColumn
    counts: DiskColumn
    child_offsets: DiskColumn
    sentence_starts: slice


class ModelColumns(NamedTuple):
    """The on-disk form of `Level`."""

    words: DiskColumn
    log10_probs: DiskColumn
    log10_backoffs: DiskColumn | None
    child_offsets: DiskColumn
    # Whether each n-gram is the suffix of a longer one. None at the highest order.
    is_suffix: CountArray | None


def make_child_offset_column(
    files: SpillFiles, history_offsets: Int64s | None, ngram_offsets: Int64s
) -> DiskColumn:
    """Return the child offsets that the slices wrote to `files`, adding the final offset.

    The two arrays are the slice bounds of the histories (None for unigrams) and of the n-grams.
    """
    if history_offsets is None:  # The unigrams have one history.
        history_offsets, ngram_offsets = np.array([0, 1]), ngram_offsets[[0, -1]]
        files.write(0, np.zeros(1, np.uint32))
    files.write(len(history_offsets) - 1, np.zeros(1, np.uint32))
    return DiskColumn(
        files, np.append(history_offsets, history_offsets[-1] + 1), np.int64, ngram_offsets
    )


def get_history_offsets(levels: Sequence[LevelStructure], order_index: int) -> Int64s:
    """Return the slice bounds of an order's histories."""
    return levels[order_index - 1].words.bounds if order_index else np.array([0, 1])


def read_successor_range(level: LevelStructure, start: int, stop: int) -> tuple[Uint32s, slice]:
    """Return the child offsets of a range of histories, rebased to 0, and their children's rows."""
    child_offsets = level.child_offsets[start : stop + 1]
    rows = slice(int(child_offsets[0]), int(child_offsets[-1]))
    child_offsets -= rows.start
    return child_offsets.astype(np.uint32), rows


def read_slice(
    levels: Sequence[LevelStructure], slice_index: int, thread_count: int = 1
) -> list[Level]:
    """Return a slice as a trie without values.

    Row 0 of each level is the *inherited* n-gram: the last one of that order before the slice.
    """

    def read_level(order_index: int) -> Level:
        level = levels[order_index]
        words = read_with_ancestor_row(level.words, level.words.get_part_rows(slice_index))
        files = level.child_offsets.files
        history_count = files.get_file_size(slice_index) // words.itemsize if order_index else 0
        child_offsets = np.empty(history_count + 2, np.uint32)
        if history_count:
            files.read_into(slice_index, 0, child_offsets[1:-1])
            child_offsets[1:-1] += np.uint32(1)
        child_offsets[0], child_offsets[-1] = 0, len(words)
        return Level(words, NO_VALUES, NO_VALUES, child_offsets, [])

    return map_all(read_level, reversed(range(len(levels))), thread_count)[::-1]


def read_with_ancestor_row(column: DiskColumn, rows: slice) -> Array:
    """Return the values of `rows`, preceded by that of the previous row, or by 0 if none."""
    if rows.start:
        return column[rows.start - 1 : rows.stop]
    return np.concatenate((np.zeros(1, column.dtype), column[rows]))


def find_successors(level: LevelStructure, histories: Int64s, words: WordIds) -> Int64s:
    """Return the index of each (history, word) n-gram, or `ABSENT`.

    This is a binary search on disk, intended for small batches.
    """
    node_indices = np.full(len(histories), ABSENT, np.int64)
    active_indices = np.flatnonzero(histories != ABSENT)
    low = level.child_offsets[histories[active_indices]]
    high = level.child_offsets[histories[active_indices] + 1]
    while (is_active := low < high).any():
        active_indices, low, high = active_indices[is_active], low[is_active], high[is_active]
        middle = (low + high) >> 1
        middle_words, query_words = level.words[middle], words[active_indices]
        is_match = middle_words == query_words
        node_indices[active_indices[is_match]] = middle[is_match]
        low = np.where(middle_words <= query_words, middle + 1, low)
        high = np.where(middle_words < query_words, high, middle)
    return node_indices
