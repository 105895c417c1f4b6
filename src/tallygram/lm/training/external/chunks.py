"""Counting the n-grams of each chunk (a contiguous range of a text) independently.

A row is three uint32 values: the index of an n-gram's parent among the chunk's rows of the next
lower order, its last word and its count. A chunk's rows of one order are sorted, and partitioned at
the *splitters*: sampled n-grams that are the same for all chunks.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tallygram.execution.spill_files import SpillFiles
from tallygram.kernels.arrays import Array, Int64s, Uint32s, WordIds, allocate_empty
from tallygram.kernels.integer_arrays import add_to_histogram, remap_ids
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import select
from tallygram.lm.counts.ngrams import count_each_order
from tallygram.lm.training.external.columns import DiskColumn
from tallygram.text.splits import SentenceSample
from tallygram.text.vocabulary import BOS, EOS, UNK

PARENT, WORD, COUNT = range(3)  # The index of each field within a row.
ROW_WIDTH = 3

_MAX_WORD_ID = (1 << 32) - 1


@dataclass(frozen=True, eq=False)
class TokenChunks:
    """A text's tokens, split at arbitrary positions. An n-gram belongs to the chunk it ends in."""

    tokens: DiskColumn
    # The number of sentences that begin before each chunk, then the total.
    sentence_offsets: Int64s

    def __len__(self) -> int:
        """Return the length of `Corpus.tokens` for the same text."""
        return len(self.tokens) + 1

    def read(
        self, chunk_index: int, context_length: int, sentence_sample: SentenceSample | None
    ) -> tuple[WordIds, WordIds]:
        """Return a chunk's left context and its tokens, restricted to any `sentence_sample`.

        The context is up to `context_length` preceding tokens of the chunk's first sentence.
        """
        rows = self.tokens.get_part_rows(chunk_index)
        context = self.tokens[max(rows.start - context_length, 0) : rows.start]
        chunk_tokens = self.tokens[rows]
        context = context[np.flatnonzero(context == EOS).max(initial=-1) + 1 :]
        if sentence_sample is None:
            return context, chunk_tokens
        start, stop = self.sentence_offsets[chunk_index : chunk_index + 2].tolist()
        sentence_mask = sentence_sample.compute_mask(
            max(start - 1, 0), stop, int(self.sentence_offsets[-1])
        )
        sentence_mask = sentence_mask if start else np.append(False, sentence_mask)
        lengths = np.diff(np.flatnonzero(chunk_tokens == BOS), prepend=0, append=len(chunk_tokens))
        sampled_context = context if sentence_mask[0] else context[:0]
        return sampled_context, chunk_tokens[np.repeat(sentence_mask, lengths)]


class ChunkCounter(NamedTuple):
    """The task that counts one chunk."""

    chunks: TokenChunks
    sentence_sample: SentenceSample | None  # If set, only these sentences are counted.
    vocabulary_size: int
    # Sorted n-grams of the highest order. Each is the inclusive upper bound of a partition.
    splitters: SpillFiles
    rows: list[SpillFiles]  # Output: the rows of each order.
    # Output: the partition bounds of `rows`. If `suffixes` is empty, neither is written.
    bounds: list[SpillFiles]
    # Output: the index of each row's suffix among the rows of the next lower order.
    suffixes: list[SpillFiles]

    def write_rows(self, chunk_index: int) -> Int64s:
        """Write a chunk's rows. Return the row counts, with shape (order, partitions)."""
        order = len(self.rows)
        context, chunk_tokens = self.chunks.read(chunk_index, order - 1, self.sentence_sample)
        tokens = np.concatenate((np.array([EOS], np.uint32), context, chunk_tokens))
        del chunk_tokens
        original_ids = _renumber_densely(tokens, self.vocabulary_size)
        splitter_cursors = _TrieCursors(self.splitters.read(0, np.uint32).reshape(-1, order))
        context_cursors = _TrieCursors(extract_windows(context, np.arange(len(context)), order))
        partition_sizes = []
        for order_index, (links, counts) in enumerate(
            count_each_order(tokens, len(original_ids), order, 1)
        ):
            rows = allocate_empty(ROW_WIDTH * len(counts), np.uint32)
            _fill_rows(links.parents, links.words, counts, original_ids, rows)
            # N-grams that lie entirely within `context` are needed as parents and suffixes, but the
            # previous chunk has already counted them.
            indices = (
                context_cursors.advance(rows, order_index)[: max(len(context) - order_index, 0)] - 1
            )
            np.subtract.at(rows, ROW_WIDTH * indices + COUNT, 1)
            bounds = np.concatenate(
                ([0], splitter_cursors.advance(rows, order_index), [len(counts)])
            )
            self.rows[order_index].write_partitions(chunk_index, ROW_WIDTH * bounds, rows)
            if self.suffixes:
                self.bounds[order_index].write(chunk_index, bounds)
                self.suffixes[order_index].write(chunk_index, links.suffixes)
            partition_sizes.append(np.diff(bounds))
            del rows
        return np.array(partition_sizes)


def extract_windows(tokens: WordIds, starts: Array, order: int) -> Array:
    """Return `order` tokens from each of `starts`, padded with `<unk>` after a sentence's end."""
    indices = starts[:, None] + np.arange(order)
    windows: Array = np.where(indices < len(tokens), tokens.take(indices, mode="clip"), UNK)
    is_end = windows == EOS
    windows[np.cumsum(is_end, axis=1) > is_end] = UNK
    return windows.astype(np.uint32)


class _TrieCursors:
    """The positions of a set of n-grams in a chunk's trie, which need not contain them."""

    def __init__(self, ngrams: Array) -> None:
        self._ngrams = ngrams
        self._cursors, self._is_found = np.ones((2, len(ngrams)), np.int64)

    def advance(self, rows: Uint32s, order_index: int) -> Int64s:
        """Descend one order, and return the number of `rows` that sort at or before each n-gram."""
        _advance_cursors(rows, self._ngrams[:, order_index].copy(), self._cursors, self._is_found)
        cursors: Int64s = self._cursors.copy()
        return cursors


def _renumber_densely(tokens: WordIds, vocabulary_size: int) -> WordIds:
    """Renumber `tokens` in place to consecutive ids, preserving order. Return the original ids."""
    add_to_histogram(tokens, word_counts := np.zeros(vocabulary_size, np.uint32))
    is_present = word_counts > 0
    is_present[: EOS + 1] = True
    remap_ids(tokens, np.cumsum(is_present, dtype=np.uint32) - np.uint32(1))
    return np.flatnonzero(is_present).astype(np.uint32)


@kernel
def _fill_rows(
    parents: Uint32s, words: WordIds, counts: Uint32s, original_ids: WordIds, rows: Uint32s
) -> None:
    """Interleave `parents`, the original ids of `words`, and `counts` into `rows`."""
    for i in range(len(counts)):
        rows[ROW_WIDTH * i + PARENT], rows[ROW_WIDTH * i + COUNT] = parents[i], counts[i]
        rows[ROW_WIDTH * i + WORD] = original_ids[words[i]]


@kernel
def _advance_cursors(rows: Uint32s, words: WordIds, cursors: Int64s, is_found: Int64s) -> None:
    """Set each cursor to the upper bound of its n-gram in `rows`, by binary search."""
    for i in range(len(words)):
        key = ((cursors[i] - 1) << 32) + select(is_found[i], words[i], _MAX_WORD_ID)
        low, high = 0, len(rows) // ROW_WIDTH
        while low < high:
            middle = (low + high) >> 1
            if _get_row_key(rows, middle) <= key:
                low = middle + 1
            else:
                high = middle
        cursors[i], is_found[i] = low, low > 0 and _get_row_key(rows, low - 1) == key


@inlined
def _get_row_key(rows: Uint32s, row: int) -> int:
    """Return a row's sort key, `(parent << 32) | word`."""
    key: int = (rows[ROW_WIDTH * row + PARENT] << 32) | rows[ROW_WIDTH * row + WORD]
    return key
