"""Counting n-grams with one counting sort per order, and no comparisons.

An *item* is one occurrence of an n-gram, packed into an int64: the high 32 bits are its position in
the tokens, and the low 32 its index among the n-grams of that order. With the items sorted by
n-gram, a stable sort by each item's *preceding* word yields the sorted items of the next order. The
index that an item still holds is then that of its new n-gram's suffix.

Reading an item's preceding word is a cache miss. The second and the last sort avoid it, because the
sort before them carries that word in a half of the item that is not needed: the index before the
first sort, and the position after the last read.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tallygram.execution.threads import map_all, map_ranges, split_range
from tallygram.files import progress
from tallygram.kernels.arrays import (
    LOW_32_BITS,
    Array,
    Int64s,
    Uint32s,
    WordIds,
    allocate_empty,
    ensure_capacity,
)
from tallygram.kernels.integer_arrays import add_to_histogram, compute_balanced_bounds
from tallygram.kernels.kernel import kernel
from tallygram.kernels.primitives import allocate_on_stack, prefetch, select
from tallygram.lm.counts.child_offsets import compute_child_offsets
from tallygram.lm.counts.windows import Windows, find_windows
from tallygram.text.corpus import Corpus
from tallygram.text.vocabulary import BOS, EOS

_ITEMS_PER_TASK = 1 << 18
_PREFETCH_DISTANCE = 32  # In loop iterations. Short loops prefetch twice as far ahead.
_SCATTER_BATCH_SIZE = 128  # The number of targets that are prefetched before they are written.


class CountLevel(NamedTuple):
    """The n-grams of one order, sorted by word ids from left to right. Unigram i is word i."""

    words: WordIds  # Each n-gram's last word.
    counts: Array  # uint32, or int64 if a count file has a count that needs it.
    suffixes: Uint32s  # The index, in the previous level, of the n-gram without its first word.
    child_offsets: Uint32s  # The children of history h are child_offsets[h]:child_offsets[h + 1].
    sentence_starts: slice  # The n-grams that begin with `<s>`.


class _NgramLinks(NamedTuple):
    """One order's n-grams, with the indices from which the next order is built."""

    words: WordIds
    suffixes: Uint32s
    parents: Uint32s  # The index, in the previous level, of the n-gram without its last word.
    first_word_offsets: Uint32s  # The start offset of the n-grams that begin with each word.


class NgramLimitError(Exception):
    """The n-gram count would exceed `max_ngram_count`. Raised before allocating the n-grams."""


def count_ngrams(
    corpus: Corpus, order: int, threads: int, max_ngram_count: int = 1 << 62
) -> list[CountLevel]:
    """Return one level of counts per order up to `order`. Every vocabulary word has a unigram.

    Raise `NgramLimitError` if all orders together have more than `max_ngram_count` n-grams.
    """
    levels: list[CountLevel] = []
    with progress.track_task("Counting", order) as advance_progress:
        for links, counts in count_each_order(
            corpus.tokens, corpus.vocabulary.size, order, threads, max_ngram_count
        ):
            history_count = len(levels[-1].words) if levels else 1
            child_offsets = compute_child_offsets(links.parents, history_count, threads)
            sentence_starts = slice(*links.first_word_offsets[BOS : BOS + 2].tolist())
            levels.append(
                CountLevel(links.words, counts, links.suffixes, child_offsets, sentence_starts)
            )
            advance_progress(1)
    return levels


def count_each_order(
    tokens: Array, vocabulary_size: int, order: int, threads: int, max_ngram_count: int = 1 << 62
) -> Iterator[tuple[_NgramLinks, Uint32s]]:
    """Yield each order's n-grams and their counts, from unigrams up.

    `tokens` must start with `</s>`, but need not consist of complete sentences.
    """
    windows = find_windows(tokens, vocabulary_size, order, threads)
    sorter = _ItemSorter(windows, vocabulary_size, order, threads)
    links = None
    for length in range(1, order + 1):
        bucket_offsets = sorter.extend_leftwards(length)
        links, counts = _collect_ngrams(
            sorter, bucket_offsets, length, links, threads, max_ngram_count
        )
        if length == order:
            del sorter
        max_ngram_count -= len(counts)
        yield links, counts


class _ItemSorter:
    """The n-gram occurrences (items) of the current order, and the buffers for sorting them."""

    def __init__(self, windows: Windows, vocabulary_size: int, order: int, threads: int) -> None:
        item_count = (len(windows.tokens) - 1) >> windows.stride_bits
        self.windows = windows
        self._vocabulary_size, self._order, self._threads = vocabulary_size, order, threads
        self.sorted_items = allocate_empty(item_count, np.int64)
        self.spare_items = allocate_empty(item_count, np.int64)  # Unused between two sorts.
        self.keys = allocate_empty(item_count, np.uint32)

    def extend_leftwards(self, length: int) -> Uint32s:
        """Extend each item by its preceding word and sort. Return each first word's item offset."""
        items, keys, vocabulary_size = self.sorted_items, self.keys, self._vocabulary_size
        tokens, stride_bits, weights = self.windows
        # The sort at `carrying_length` overwrites each position with the last sort's key. It is -1
        # (never) if there are weights, because they are looked up by position.
        carrying_length = self._order - 1 if self._order > 3 and not len(weights) else -1
        # Four chunks per thread balance the load. Each chunk has its own histogram of the
        # vocabulary, so it should have more items than the vocabulary has words.
        chunk_size = max(
            -(-len(items) // (4 * self._threads)), 2 * vocabulary_size, _ITEMS_PER_TASK // 4
        )
        chunks = [
            slice(start, start + chunk_size) for start in range(0, max(len(items), 1), chunk_size)
        ]
        cursors = np.zeros((len(chunks), vocabulary_size), np.uint32)

        def read_keys(chunk_index: int) -> None:
            chunk = chunks[chunk_index]
            chunk_items, chunk_keys = items[chunk], keys[: len(items)][chunk]
            if length == 1:
                _initialize_items(tokens, chunk.start, stride_bits, chunk_items, chunk_keys)
            elif length == carrying_length + 1:
                np.right_shift(chunk_items, 32, out=chunk_keys, casting="unsafe")
            elif length > 2:  # The keys of the second sort were set by `_index_runs`.
                carries_word = length == carrying_length
                _read_keys(tokens, carries_word, chunk_items, chunk_keys, cursors[chunk_index])
                return
            add_to_histogram(chunk_keys, cursors[chunk_index])

        def scatter_chunk(chunk_index: int) -> None:
            _scatter_items(
                items[chunks[chunk_index]],
                keys[chunks[chunk_index]],
                cursors[chunk_index],
                self.spare_items,
            )

        map_all(read_keys, range(len(chunks)), self._threads)
        bucket_offsets = np.empty(vocabulary_size + 1, np.uint32)
        _compute_bucket_offsets(cursors.reshape(-1), EOS if length > 1 else -1, bucket_offsets)
        map_all(scatter_chunk, range(len(chunks)), self._threads)
        self.sorted_items, self.spare_items = self.spare_items[: bucket_offsets[-1]], items
        if length == self._order:
            self.spare_items, self.keys = np.empty(0, np.int64), np.empty(0, np.uint32)
        return bucket_offsets


def _collect_ngrams(
    sorter: _ItemSorter,
    bucket_offsets: Uint32s,
    length: int,
    lower_links: _NgramLinks | None,
    threads: int,
    max_ngram_count: int,
) -> tuple[_NgramLinks, Uint32s]:
    """Return one n-gram and count per run of equal items, and store its index in those items."""
    items, windows = sorter.sorted_items, sorter.windows
    bounds = compute_balanced_bounds(bucket_offsets, _ITEMS_PER_TASK)
    first_word_offsets = np.arange(len(bucket_offsets), dtype=np.uint32)
    if lower_links is not None:
        map_ranges(
            lambda start, stop: _count_runs(
                items, bucket_offsets[start:], first_word_offsets[start + 1 : stop + 1]
            ),
            bounds,
            threads,
        )
        np.cumsum(first_word_offsets, out=first_word_offsets)
    if (ngram_count := int(first_word_offsets[-1])) > max_ngram_count:
        raise NgramLimitError
    if lower_links is None:
        counts, suffixes, parents = np.zeros((3, ngram_count), np.uint32)
        links = _NgramLinks(
            np.arange(ngram_count, dtype=np.uint32), suffixes, parents, first_word_offsets
        )
    else:
        counts, words, suffixes, parents = (
            allocate_empty(ngram_count, np.uint32) for _ in range(4)
        )
        links = _NgramLinks(words, suffixes, parents, first_word_offsets)
        lower_pairs = _pair_words_with_parents(lower_links, sorter.spare_items, threads)

    def collect_range(start: int, stop: int) -> None:
        _index_runs(items, bucket_offsets, start, stop, windows, length, links, counts, sorter.keys)
        if lower_links is not None:
            _link_ngrams(start, stop, lower_links, lower_pairs, links)

    map_ranges(collect_range, bounds, threads)
    return links, counts


def _pair_words_with_parents(links: _NgramLinks, buffer: Int64s, threads: int) -> Int64s:
    """Return `(parent << 32) | word` of each n-gram, so that one cache miss fetches both.

    The result overwrites `buffer`, if that is large enough.
    """
    pairs = ensure_capacity(buffer, 0, len(links.words))
    map_ranges(
        lambda start, stop: _pack_pairs(
            links.parents[start:stop], links.words[start:stop], pairs[start:stop]
        ),
        split_range(len(links.words), 4 * _ITEMS_PER_TASK),
        threads,
    )
    return pairs


@kernel
def _pack_pairs(high_halves: Uint32s, low_halves: Uint32s, pairs: Int64s) -> None:
    for i in range(len(high_halves)):
        pairs[i] = (high_halves[i] << 32) | low_halves[i]


@kernel
def _initialize_items(
    tokens: WordIds, first_window: int, stride_bits: int, items: Int64s, keys: WordIds
) -> None:
    """Fill `items` with empty n-grams, each positioned just after the end of a window.

    `keys` receives each window's last word. The word before that takes the place of the index.
    """
    for i in range(len(items)):
        end = (first_window + i + 1) << stride_bits
        items[i], keys[i] = ((end + 1) << 32) | tokens[end - 1], tokens[end]


@kernel
def _read_keys(
    tokens: WordIds, carries_word: bool, items: Int64s, keys: WordIds, histogram: Uint32s
) -> None:
    """Set `keys` to the word that precedes each item, and add those words to `histogram`.

    With `carries_word`, each position is replaced by the id of the word before the key, plus 1,
    because `_scatter_items` subtracts 1 from that field.
    """
    for i in range(len(items)):
        prefetch(
            tokens,
            ((items[min(i + 2 * _PREFETCH_DISTANCE, len(items) - 1)] >> 32) & LOW_32_BITS) - 1,
        )
        position = ((items[i] >> 32) & LOW_32_BITS) - 1
        word = tokens[position]
        keys[i] = word
        histogram[word] += 1
        if carries_word:
            items[i] = ((tokens[max(position - 1, 0)] + 1) << 32) | (items[i] & LOW_32_BITS)


@kernel
def _compute_bucket_offsets(cursors: Uint32s, dropped_word: int, bucket_offsets: Uint32s) -> None:
    """Convert the chunks' histograms in `cursors` to write offsets, and fill `bucket_offsets`.

    Items that start with `dropped_word` (-1 for none) would cross a sentence boundary, so they are
    written after the last bucket.
    """
    vocabulary_size = len(bucket_offsets) - 1
    offset = 0
    for bucket_index in range(vocabulary_size + (dropped_word >= 0)):
        word = select(bucket_index < vocabulary_size, bucket_index, dropped_word)
        bucket_offsets[bucket_index] = offset
        if bucket_index != dropped_word:
            for cursor in range(word, len(cursors), vocabulary_size):
                count = cursors[cursor]
                cursors[cursor] = offset
                offset += count
    if dropped_word < 0:
        bucket_offsets[vocabulary_size] = offset


@kernel
def _scatter_items(items: Int64s, keys: WordIds, cursors: Uint32s, target: Int64s) -> None:
    """Write each item to `target` at its key's cursor, moving its position one token left."""
    indices = allocate_on_stack(_SCATTER_BATCH_SIZE, np.uint32)
    for start in range(0, len(items), _SCATTER_BATCH_SIZE):
        batch = items[start : start + _SCATTER_BATCH_SIZE]
        for i in range(len(batch)):
            prefetch(cursors, keys[min(start + i + _PREFETCH_DISTANCE, len(items) - 1)])
            key = keys[start + i]
            index = cursors[key]
            indices[i], cursors[key] = index, index + 1
            prefetch(target, index)
        for i in range(len(batch)):
            target[indices[i]] = batch[i] - (1 << 32)


@kernel
def _count_runs(items: Int64s, bucket_offsets: Uint32s, run_counts: Uint32s) -> None:
    """Fill `run_counts` with the number of distinct n-grams in each bucket."""
    for bucket in range(len(run_counts)):
        start, stop = bucket_offsets[bucket], bucket_offsets[bucket + 1]
        run_count = int(start < stop)
        for i in range(start + 1, stop):
            run_count += (items[i] ^ items[i - 1]) & LOW_32_BITS != 0
        run_counts[bucket] = run_count


@kernel
def _index_runs(
    items: Int64s,
    bucket_offsets: Uint32s,
    first_word: int,
    stop_word: int,
    windows: Windows,
    length: int,
    links: _NgramLinks,
    counts: Uint32s,
    keys: WordIds,
) -> None:
    """Fill `links.suffixes` and `counts`, and replace each item's suffix index by its own index.

    A unigram's item holds its preceding word instead, which is moved to `keys`, if there are any.
    """
    for word in range(first_word, stop_word):
        index, previous_suffix, count = links.first_word_offsets[word] - 1, -1, 0
        for i in range(bucket_offsets[word], bucket_offsets[word + 1]):
            item, weight = items[i], 1
            if len(windows.weights):
                upcoming_item = items[min(i + _PREFETCH_DISTANCE, bucket_offsets[word + 1] - 1)]
                prefetch(
                    windows.weights, ((upcoming_item >> 32) & LOW_32_BITS) >> windows.stride_bits
                )
                end = ((item >> 32) & LOW_32_BITS) + length - 1
                weight = windows.weights[(end >> windows.stride_bits) - 1]
            suffix = select(length == 1, 0, item & LOW_32_BITS)
            if length == 1 and len(keys):
                keys[i] = item & LOW_32_BITS
            index += suffix != previous_suffix
            count = select(suffix != previous_suffix, 0, count) + weight
            links.suffixes[index], counts[index] = suffix, count
            items[i] = (item & ~LOW_32_BITS) | index
            previous_suffix = suffix


@kernel
def _link_ngrams(
    first_word: int,
    stop_word: int,
    lower_links: _NgramLinks,
    lower_pairs: Int64s,
    links: _NgramLinks,
) -> None:
    """Fill `links.words` and `links.parents` for the n-grams of a range of first words.

    The parent of `a b c` is `a b`: the lower-order n-gram that starts with `a` and whose suffix
    `b` is the parent of the suffix `b c`. `lower_pairs` is from `_pair_words_with_parents`.
    """
    last_index = links.first_word_offsets[stop_word] - 1
    for word in range(first_word, stop_word):
        parent = lower_links.first_word_offsets[word]
        for i in range(links.first_word_offsets[word], links.first_word_offsets[word + 1]):
            prefetch(lower_pairs, links.suffixes[min(i + 2 * _PREFETCH_DISTANCE, last_index)])
            pair = lower_pairs[links.suffixes[i]]
            parent_suffix = (pair >> 32) & LOW_32_BITS
            parent += lower_links.suffixes[parent] != parent_suffix
            # Skip parents that end in `</s>`, which have no children.
            while lower_links.suffixes[parent] != parent_suffix:
                parent += 1
            links.words[i], links.parents[i] = pair & LOW_32_BITS, parent
