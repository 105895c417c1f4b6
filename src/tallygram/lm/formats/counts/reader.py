"""Building a trie of counts from SRILM count files. Lines need not be sorted."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from tallygram.errors import TextError, emit_warning, format_quantity
from tallygram.execution.threads import map_all, map_in_order, map_ranges, split_range
from tallygram.kernels.arrays import (
    LOW_32_BITS,
    Array,
    Bytes,
    Int32s,
    Int64s,
    Mask,
    Uint32s,
    WordIds,
    allocate_empty,
)
from tallygram.kernels.integer_arrays import remap_ids
from tallygram.kernels.kernel import kernel
from tallygram.lm.counts.child_offsets import compute_child_offsets
from tallygram.lm.counts.completion import NgramCounts, add_missing_ngrams
from tallygram.lm.counts.ngrams import CountLevel
from tallygram.lm.formats.counts.detection import TEXT_INPUT_HINT
from tallygram.lm.formats.counts.syntax import MAX_COUNT, parse_entries
from tallygram.lm.formats.excerpts import format_excerpt
from tallygram.lm.model.search import MISSING, advance_nodes, find_ngrams
from tallygram.lm.model.trie import Level, make_search_level
from tallygram.text.blocks import Block
from tallygram.text.scanning import TEXT_SEPARATORS
from tallygram.text.sources import iterate_sentence_blocks, validate_text
from tallygram.text.tokenizer import Tokenizer
from tallygram.text.vocabulary import BOS, EOS, LINE_END, Vocabulary, VocabularyBuilder
from tallygram.text.vocabulary_limits import VocabularyLimits, compute_allowed_mask

_NGRAMS_PER_TASK = 1 << 17
_RECOUNT_HINT = "Count all orders from the same text."


class ParsedCounts(NamedTuple):
    """The trie read from count files, with statistics about the input."""

    vocabulary: Vocabulary
    levels: list[CountLevel]
    unk_type_count: int  # Number of distinct words mapped to `<unk>`.
    row_statistics: dict[str, int]  # `rows`, `rows_used` and `ngrams_added`.


class _MissingNgramError(Exception):
    """An n-gram's prefix or suffix has no count."""


def read_counts(
    blocks: Iterable[Block],
    source_name: str,
    order: int,
    tokenizer: Tokenizer,
    builder: VocabularyBuilder,
    limits: VocabularyLimits,
    thread_count: int,
) -> ParsedCounts:
    """Read `ngram count` lines, skipping n-grams that are longer than `order`.

    Words get their ids in the order of their unigrams.
    """
    file_vocabulary, ngrams_by_order, row_count, total_count = _read_entries(
        blocks, order, tokenizer, thread_count
    )
    _validate_totals(ngrams_by_order, total_count, file_vocabulary, source_name)
    _validate_tokenization(file_vocabulary, tokenizer, source_name)
    used_row_count = sum(len(ngrams.counts) for ngrams in ngrams_by_order)

    def build_trie() -> tuple[Vocabulary, list[CountLevel], int]:
        unigrams, words = ngrams_by_order[0], file_vocabulary.word_bytes.tobytes().split(b" ")
        text = b" ".join([*map(words.__getitem__, unigrams.columns[0].tolist()), b""])
        unigram_counts = np.bincount(builder.add_words(text), unigrams.counts, builder.size).astype(
            np.int64
        )
        full_vocabulary = builder.build_vocabulary()
        keep_mask = compute_allowed_mask(unigram_counts, limits, full_vocabulary)
        vocabulary, kept_ids = full_vocabulary.select_words(keep_mask)
        new_id_by_file_id = kept_ids[
            full_vocabulary.look_up_words(file_vocabulary.word_bytes, TEXT_SEPARATORS).clip(0)
        ]
        trie_builder = _CountTrieBuilder(
            source_name, vocabulary, np.bincount(kept_ids, unigram_counts), thread_count
        )
        for columns, counts in ngrams_by_order[1:]:
            new_columns = map_all(partial(_map_ids, new_id_by_file_id), columns, thread_count)
            trie_builder.add_order(NgramCounts(new_columns, counts))
        return vocabulary, trie_builder.levels, int(np.count_nonzero(unigram_counts[~keep_mask]))

    # Searching for missing n-grams is slow, so it is deferred until the trie builder finds one.
    # The builder cannot detect a missing unigram, or an n-gram that `limits` merges with others.
    is_search_needed = limits != VocabularyLimits() or _has_missing_unigram(
        ngrams_by_order, file_vocabulary
    )
    added_count = add_missing_ngrams(ngrams_by_order) if is_search_needed else 0
    try:
        trie = build_trie()
    except _MissingNgramError:
        added_count = add_missing_ngrams(ngrams_by_order)
        trie = build_trie()
    if added_count:
        emit_warning(
            f"{source_name}: added {format_quantity(added_count, 'unlisted n-gram')} (prefixes "
            "or suffixes of listed n-grams), each with the minimum count that those imply."
        )
    statistics = {"rows": row_count, "rows_used": used_row_count, "ngrams_added": added_count}
    return ParsedCounts(*trie, statistics)


def _map_ids(new_ids: WordIds, ids: WordIds) -> WordIds:
    remap_ids(ids := ids.copy(), new_ids)
    return ids


def _validate_totals(
    ngrams_by_order: list[NgramCounts], total_count: int, vocabulary: Vocabulary, source_name: str
) -> None:
    """Reject counts that overflow, that have no unigrams, or that end in a row of totals."""
    for order, ngrams in enumerate(ngrams_by_order, 1):
        if ngrams.counts.sum(dtype=np.float64) > MAX_COUNT:
            raise TextError(
                f"{source_name}: the counts of order {order} add up to over {MAX_COUNT:,}, "
                "the limit. Divide all counts by a common factor."
            )
    (word_ids,), counts = ngrams_by_order[0]
    if not len(counts):
        raise TextError(
            f"{source_name}: there are no counts of single words. {_RECOUNT_HINT} {TEXT_INPUT_HINT}"
        )
    last_word = vocabulary.decode_ids(word_ids[-1:])
    if last_word.lower().rstrip(":") in ("total", "sum") and 2 * int(counts[-1]) == total_count:
        raise TextError(
            f"{source_name}: the last line, `{last_word}`, looks like a row of totals: its count "
            "is the sum of all other counts. Remove the line, or move it up if it is a real word."
        )


def _has_missing_unigram(ngrams_by_order: list[NgramCounts], vocabulary: Vocabulary) -> bool:
    """Return whether a word of a longer n-gram has no unigram count."""
    (word_ids,), counts = ngrams_by_order[0]
    is_unlisted = np.bincount(word_ids, counts, vocabulary.size) == 0
    columns = (column for ngrams in ngrams_by_order[1:] for column in ngrams.columns)
    return bool(is_unlisted[EOS + 1 :].any()) and any(
        is_unlisted[column].any() for column in columns
    )


def _validate_tokenization(vocabulary: Vocabulary, tokenizer: Tokenizer, source_name: str) -> None:
    """Reject words that `tokenizer` would split, since scored text could never contain them."""
    if tokenizer.name in ("words", "chars"):
        words = vocabulary.decode_words()
        lines = (
            line
            for block in iterate_sentence_blocks(words)
            for line in tokenizer.tokenize_block(block).splitlines()
        )
        for word, line in zip(words, lines, strict=True):
            if len(line.split()) > 1:
                raise TextError(
                    f"{source_name}: the tokenizer {tokenizer.name} would split "
                    f"{format_excerpt(word.encode())}, so the words were counted with another "
                    "tokenizer. Count again, or omit --tokenizer."
                )


def _read_entries(
    blocks: Iterable[Block], order: int, tokenizer: Tokenizer, thread_count: int
) -> tuple[Vocabulary, list[NgramCounts], int, int]:
    """Return the vocabulary, each order's entries, the number of rows and the sum of all counts.

    As in `read_corpus`, threads look up words in a vocabulary snapshot, which is refreshed when its
    failed lookups exceed half the vocabulary size.
    """
    builder, row_count, total_count = VocabularyBuilder(), 0, 0
    snapshot = builder.create_snapshot()

    def parse_block(block: Block) -> tuple[Bytes, Int64s, Int32s]:
        validate_text(block)
        entries = parse_entries(
            block.lines, tokenizer.tokenize_block(block._replace(tokenized=True, is_utf8=True))
        )
        return *entries, snapshot.look_up_words(entries.text, TEXT_SEPARATORS)

    def iterate_entries() -> Iterator[tuple[Int32s, Int64s]]:
        nonlocal snapshot
        miss_count = 0
        for text, counts, ids in map_in_order(parse_block, blocks, thread_count):
            miss_count += builder.add_unknown_words(text, ids, TEXT_SEPARATORS)
            if 2 * miss_count > builder.size:
                snapshot, miss_count = builder.create_snapshot(), 0
            yield ids, counts

    parts: list[list[NgramCounts]] = [[] for _ in range(order)]
    for block_ngrams, block_row_count, block_total in map_in_order(
        lambda entries: _group_by_order(*entries, order), iterate_entries(), thread_count
    ):
        row_count, total_count = row_count + block_row_count, total_count + block_total
        for order_parts, ngrams in zip(parts, block_ngrams, strict=True):
            order_parts.append(ngrams)
    ngrams_by_order = [
        _concatenate_parts(parts.pop(0), length + 1, thread_count) for length in range(order)
    ]
    return builder.build_vocabulary(), ngrams_by_order, row_count, total_count


def _group_by_order(ids: Int32s, counts: Int64s, order: int) -> tuple[list[NgramCounts], int, int]:
    """Return a block's entries of each order, its number of rows and the sum of its counts.

    `ids` holds each line's words and `LINE_END`. Entries with count 0 are dropped, except unigrams.
    """
    line_ends = np.flatnonzero(ids == LINE_END)
    lengths = np.diff(line_ends, prepend=-1) - 1
    row_count, total_count = int(np.count_nonzero(lengths)), int(counts.sum())
    lengths *= (counts > 0) | (lengths == 1)
    counts, ngrams_by_order = _narrow_counts(counts), []
    for length in range(1, order + 1):
        rows = np.flatnonzero(lengths == length)
        columns = np.empty((length, len(rows)), np.uint32)
        _gather_columns(ids, line_ends, rows, length, columns.reshape(-1))
        ngrams_by_order.append(NgramCounts(list(columns), counts.take(rows)))
    return ngrams_by_order, row_count, total_count


@kernel
def _gather_columns(
    ids: Int32s, line_ends: Int64s, rows: Int64s, length: int, columns: WordIds
) -> None:
    """Fill `columns`, of shape (length, rows), with the `length` ids of each line in `rows`."""
    for i in range(len(rows)):
        start = line_ends[rows[i]] - length
        for position in range(length):
            columns[position * len(rows) + i] = ids[start + position]


def _narrow_counts(counts: Array) -> Array:
    """Return `counts` as uint32 if all fit, else as int64."""
    return counts.astype(np.int64 if counts.max(initial=0) > LOW_32_BITS else np.uint32, copy=False)


def _concatenate_parts(parts: list[NgramCounts], length: int, thread_count: int) -> NgramCounts:
    arrays = [[part.columns[position] for part in parts] for position in range(length)]
    *columns, counts = map_all(
        lambda part_arrays: np.concatenate([np.empty(0, np.uint32), *part_arrays]),
        [*arrays, [part.counts for part in parts]],
        thread_count,
    )
    return NgramCounts(columns, counts)


def _is_strictly_sorted(parents: Uint32s, words: WordIds) -> bool:
    """Return whether the (parent, word) pairs ascend without duplicates."""
    is_next_sibling = (parents[1:] == parents[:-1]) & (words[1:] > words[:-1])
    return bool((is_next_sibling | (parents[1:] > parents[:-1])).all())


class _CountTrieBuilder:
    """Builds a trie of counts one order at a time, rejecting inconsistent counts."""

    def __init__(
        self, source_name: str, vocabulary: Vocabulary, unigram_counts: Array, thread_count: int
    ) -> None:
        self._source_name, self._vocabulary = source_name, vocabulary
        self._thread_count = thread_count
        self.levels: list[CountLevel] = []
        self._search_levels: list[Level] = []
        vocabulary_size = vocabulary.size
        if not np.delete(unigram_counts, [BOS, EOS]).any():
            raise TextError(f"{source_name}: no word has a count above zero. {_RECOUNT_HINT}")
        words = np.arange(vocabulary_size, dtype=np.uint32)
        child_offsets = np.array([0, vocabulary_size], np.uint32)
        self._append_level(
            words,
            unigram_counts,
            np.zeros(vocabulary_size, np.uint32),
            child_offsets,
            slice(BOS, BOS + 1),
        )

    def add_order(self, ngrams: NgramCounts) -> None:
        """Append the next order. Raise `_MissingNgramError` if a prefix or suffix has no count."""
        lower_level, columns = self.levels[-1], ngrams.columns
        if not len(ngrams.counts) and ((lower_level.words != EOS) & (lower_level.counts > 0)).any():
            raise TextError(
                f"{self._source_name}: there are no counts of order {len(columns)}. "
                f"Pass --order {len(columns) - 1}, or count again with a higher order."
            )
        crosses_boundary = (columns[-1] == BOS) | (columns[-2] == EOS)
        self._reject_ngrams(crosses_boundary, columns, "continues from one sentence into the next")
        parents, suffixes = self._find_parents_and_suffixes(columns)
        if (parents == MISSING).any() or (suffixes == MISSING).any():
            raise _MissingNgramError
        if len(columns) == 2 and not (
            lower_level.counts[parents].all() and lower_level.counts[suffixes].all()
        ):
            # Special words always have a unigram node, so a count of 0 means the file omits one.
            raise _MissingNgramError

        rows: Array | slice = slice(None)
        counts: Array = ngrams.counts
        if not _is_strictly_sorted(parents, columns[-1]):  # Sort, and sum the counts of duplicates.
            keys = parents.astype(np.uint64) << np.uint64(32) | columns[-1]
            rows = keys.argsort()
            start_indices = np.flatnonzero(np.append(True, np.diff(keys[rows]) != 0))
            counts = np.add.reduceat(counts[rows], start_indices, dtype=np.int64)
            rows = rows[start_indices]
        parents, suffixes = parents[rows], suffixes[rows]
        columns = [column[rows] for column in columns]
        for nodes, name in ((parents, "{prefix}"), (suffixes, "{suffix}")):
            is_higher = self._exceeds_lower_counts(counts, nodes)
            self._reject_ngrams(is_higher, columns, f"has a higher count than {name}")
        child_offsets = compute_child_offsets(parents, len(lower_level.words), self._thread_count)
        lower_starts = lower_level.sentence_starts
        sentence_starts = slice(*child_offsets[[lower_starts.start, lower_starts.stop]].tolist())
        self._append_level(columns[-1], counts, suffixes, child_offsets, sentence_starts)

    def _append_level(
        self,
        words: WordIds,
        counts: Array,
        suffixes: Uint32s,
        child_offsets: Uint32s,
        sentence_starts: slice,
    ) -> None:
        self.levels.append(
            CountLevel(words, _narrow_counts(counts), suffixes, child_offsets, sentence_starts)
        )
        self._search_levels.append(make_search_level(words, child_offsets))

    def _find_parents_and_suffixes(self, columns: list[WordIds]) -> tuple[Uint32s, Uint32s]:
        """Return the node of each n-gram without its last word, and without its first word."""
        parents, suffixes = (allocate_empty(len(columns[0]), np.uint32) for _ in range(2))

        def find_range(start: int, stop: int) -> None:
            *history, words = (column[start:stop] for column in columns)
            nodes = parents[start:stop] = find_ngrams(self._search_levels, history)
            if len(history) > 1 and not (nodes == MISSING).any():
                # The suffix of `a b c` is a child of the suffix of `a b`.
                remap_ids(nodes, self.levels[-1].suffixes)
                advance_nodes(self._search_levels[-1], words, nodes)
                suffixes[start:stop] = nodes
            else:
                suffixes[start:stop] = words if len(history) == 1 else MISSING

        map_ranges(find_range, split_range(len(parents), _NGRAMS_PER_TASK), self._thread_count)
        return parents, suffixes

    def _exceeds_lower_counts(self, counts: Array, nodes: Uint32s) -> Mask:
        """Return whether each of `counts` exceeds the count of its node in the last level."""
        is_higher = np.empty(len(counts), np.bool_)

        def compare_range(start: int, stop: int) -> None:
            lower_counts = self.levels[-1].counts.take(nodes[start:stop])
            np.greater(counts[start:stop], lower_counts, out=is_higher[start:stop])

        map_ranges(compare_range, split_range(len(counts), _NGRAMS_PER_TASK), self._thread_count)
        return is_higher

    def _reject_ngrams(self, is_invalid: Mask, columns: list[WordIds], cause: str) -> None:
        """Raise `TextError` for the first invalid n-gram. `cause` may use {prefix} and {suffix}."""
        if not is_invalid.any():
            return
        ngram = [int(column[is_invalid.argmax()]) for column in columns]
        ngram_text, prefix, suffix = (
            format_excerpt(self._vocabulary.decode_ids(words).encode())
            for words in (ngram, ngram[:-1], ngram[1:])
        )
        cause = cause.format(prefix=prefix, suffix=suffix)
        raise TextError(f"{self._source_name}: {ngram_text} {cause}. {_RECOUNT_HINT}")
