"""Writing KenLM's trie files, with the same bytes as its `build_binary`.

Our trie is sorted from an n-gram's first word to its last, and KenLM's from the last to the first.
An n-gram's index in KenLM's order is called its row here. The rows of one order follow from those
of the next lower order by a counting sort, because n-grams are grouped by their suffix, and each
group is sorted by the first word.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import IO, NamedTuple

import numpy as np

from tallygram.execution.chunks import copy_array, iterate_chunks, write_array
from tallygram.execution.paging import allocate_array, release_pages_if_needed
from tallygram.execution.threads import map_in_order, map_ranges, split_range
from tallygram.files import progress
from tallygram.kernels.arrays import Bytes, Float32s, Int64s, Mask, Uint32s, WordIds
from tallygram.kernels.integer_arrays import add_to_histogram, compute_parent_indices, remap_ids
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import load_8_bytes, prefetch, select, store_8_bytes
from tallygram.lm.formats.kenlm import quantization
from tallygram.lm.formats.kenlm.layout import (
    DEFAULT_MULTIPLIER,
    ByteCursor,
    KenlmHeader,
    TriePacking,
    compute_model_bytes,
    view_trie_sections,
    write_section_headers,
)
from tallygram.lm.formats.kenlm.probing_writer import encode_backoff, format_word_strings
from tallygram.lm.model.completion import add_missing_suffixes, ensure_bigram_level
from tallygram.lm.model.enumeration import NGRAMS_PER_CHUNK, list_ngrams
from tallygram.lm.model.kenlm.hashing import hash_words
from tallygram.lm.model.kenlm.trie import PackedLevel
from tallygram.lm.model.linked_model import (
    PREFETCH_DISTANCE,
    compute_suffix_indices,
    reserve_level_bytes,
)
from tallygram.lm.model.search import MISSING, find_ngrams
from tallygram.lm.model.trie import BackoffModel, Level
from tallygram.lm.model.validation import are_all_below
from tallygram.text.vocabulary import UNK

_BYTES_PER_NGRAM = 14  # The working set of packing one order: the size of the widest records.


class TrieOptions(NamedTuple):
    packing: TriePacking
    has_strings: bool = True
    multiplier: float = DEFAULT_MULTIPLIER  # A trie does not use it, but the header stores it.
    tag: bytes = b""  # From `metadata.make_header_tag`.
    is_unk_substituted: bool = False  # Whether the model's ARPA file has no `<unk>`.


class _CompleteLevel(NamedTuple):
    """One order of a model that has every suffix. The arrays are in our sort order."""

    level: Level
    suffixes: Uint32s  # For each n-gram, the index of its suffix in the next lower order.
    is_added: Mask | None = None  # The n-grams that were added as suffixes, if there are any.


class _SortedLevel(NamedTuple):
    """The position of each n-gram of one order in KenLM's trie."""

    order_index: int
    rows: Uint32s  # For each n-gram in our sort order.
    first_word_offsets: Uint32s  # The n-grams that start with word w are offsets[w]:offsets[w + 1].
    child_pointers: Uint32s  # For each row and one sentinel, its first row in the next order.


def write_trie(
    model: BackoffModel, file: IO[bytes], thread_count: int, options: TrieOptions
) -> None:
    """Write `model` with any missing suffixes added. A unigram model is written with order 2."""
    # One order is sorted while others are packed. If memory allows only one packing task, that
    # task uses all threads.
    task_count = reserve_level_bytes(
        model.ngram_counts, _BYTES_PER_NGRAM, "building a KenLM trie", thread_count + 1
    )
    packing_task_count = max(task_count - 1, 1)
    levels = _complete_levels(model, thread_count)
    ngram_counts = tuple(len(level.suffixes) for level in levels)
    header = KenlmHeader(
        options.packing.model_type,
        ngram_counts,
        options.multiplier,
        options.has_strings,
        options.tag,
    )
    header_bytes = header.pack()
    data = allocate_array(
        len(header_bytes) + compute_model_bytes(header, options.packing), np.uint8
    )
    data[: len(header_bytes)] = np.frombuffer(header_bytes, np.uint8)
    sections = view_trie_sections(header, ByteCursor(data, len(header_bytes)), options.packing)
    write_section_headers(sections, options.packing)

    # KenLM numbers the words by ascending hash, after `<unk>`.
    hashes = hash_words(model.vocabulary.word_bytes, model.vocabulary.offsets).view(np.uint64)
    sorted_words = np.append(UNK, 1 + np.argsort(hashes[1:])).astype(np.uint32)
    sections.hashes[:] = hashes[sorted_words[1:]].view(np.uint8)
    kenlm_ids = np.empty_like(sorted_words)
    kenlm_ids[sorted_words] = np.arange(len(sorted_words))
    strings = format_word_strings(model.vocabulary, sorted_words) if options.has_strings else b""

    def pack_level(sorted_level: _SortedLevel) -> int:
        target = sections.levels[sorted_level.order_index]
        _pack_level(
            levels,
            sorted_level,
            kenlm_ids,
            options.is_unk_substituted,
            target,
            thread_count // packing_task_count,
        )
        return target.entry_count

    sorted_levels = _sort_levels(levels, sorted_words, kenlm_ids, thread_count)
    with progress.track_task("Writing", sum(ngram_counts)) as advance:
        for ngram_count in map_in_order(pack_level, sorted_levels, packing_task_count):
            advance(ngram_count)
    write_array(data, file)
    file.write(strings)


def _complete_levels(model: BackoffModel, thread_count: int) -> list[_CompleteLevel]:
    """Return the levels with their suffix indices, after adding any missing suffixes.

    An added n-gram gets the probability that KenLM computes: the float32 sum of its suffix's log10
    probability and its history's back-off weight, even if that sum is positive.
    """
    levels = ensure_bigram_level(model.levels)
    suffixes = compute_suffix_indices(levels, thread_count)
    if all(are_all_below(indices, MISSING) for indices in suffixes):
        return list(map(_CompleteLevel, levels, suffixes, strict=True))
    levels = add_missing_suffixes(model._replace(has_all_suffixes=False), thread_count).levels
    suffixes = compute_suffix_indices(levels, thread_count)
    result = list(map(_CompleteLevel, levels, suffixes, strict=True))
    for order_index in range(1, len(levels) - 1):
        level, lower_level = levels[order_index], result[order_index - 1].level
        is_added, log10_probs = (
            allocate_array(len(level.words), np.bool_),
            copy_array(level.log10_probs),
        )
        for rows in iterate_chunks(len(level.words)):
            ngrams = list_ngrams(levels, order_index + 1, rows.start, rows.stop)
            is_added[rows] = find_ngrams(model.levels, ngrams) == MISSING
        added_indices = np.flatnonzero(is_added)
        parents = level.child_offsets.searchsorted(added_indices.astype(np.uint32), "right") - 1
        added_suffixes = suffixes[order_index][added_indices]
        log10_probs[added_indices] = (
            lower_level.log10_probs[added_suffixes] + lower_level.log10_backoffs[parents]
        )
        result[order_index] = result[order_index]._replace(
            level=level._replace(log10_probs=log10_probs), is_added=is_added
        )
    return result


def _sort_levels(
    levels: list[_CompleteLevel], sorted_words: WordIds, kenlm_ids: WordIds, thread_count: int
) -> Iterator[_SortedLevel]:
    """Yield the rows of each order, lowest first. They overwrite the suffix indices in `levels`."""
    rows, first_word_offsets = kenlm_ids, np.arange(len(kenlm_ids) + 1, dtype=np.uint32)
    for order_index, (next_level, next_rows, _) in enumerate(levels[1:]):
        release_pages_if_needed()
        next_offsets = next_level.child_offsets[first_word_offsets]
        _remap_in_parallel(next_rows, rows, thread_count)  # They are now the rows of the suffixes.
        # Entry r + 1 starts as the first child row of row r, and is incremented for each child. So
        # it ends as the first child row of row r + 1.
        child_pointers = allocate_array(len(rows) + 2, np.uint32)
        add_to_histogram(next_rows, child_pointers[2:])
        np.cumsum(child_pointers, out=child_pointers)
        _assign_rows(sorted_words, next_offsets, child_pointers[1:], next_rows)
        yield _SortedLevel(order_index, rows, first_word_offsets, child_pointers[:-1])
        rows, first_word_offsets = next_rows, next_offsets
    yield _SortedLevel(len(levels) - 1, rows, first_word_offsets, np.empty(0, np.uint32))


def _remap_in_parallel(ids: Uint32s, new_ids: Uint32s, thread_count: int) -> None:
    map_ranges(
        lambda start, stop: remap_ids(ids[start:stop], new_ids),
        split_range(len(ids), 8 * NGRAMS_PER_CHUNK),
        thread_count,
    )


def _pack_level(
    levels: list[_CompleteLevel],
    sorted_level: _SortedLevel,
    kenlm_ids: WordIds,
    is_unk_substituted: bool,
    target: PackedLevel,
    thread_count: int,
) -> None:
    """Fill the zeroed arrays of `target` with one order's records and tables."""
    order_index, rows, first_word_offsets, child_pointers = sorted_level
    level, _, is_added = levels[order_index]
    prob_table, backoff_table = (
        table.view(np.float32) for table in (target.prob_values, target.backoff_values)
    )
    if len(prob_table):
        quantization.train_prob_table(level.log10_probs, prob_table)
    if len(backoff_table):
        quantization.train_backoff_table(level.log10_backoffs, backoff_table)
    # KenLM never marks an added suffix as a history if it sorts after all original n-grams.
    last_history_row = len(rows) if is_added is None else rows[~is_added].max(initial=0)

    def encode_records(index_range: tuple[int, int]) -> tuple[Uint32s, ...]:
        start, stop = index_range
        first_words = compute_parent_indices(first_word_offsets, start, stop)
        remap_ids(first_words, kenlm_ids)
        probs, backoffs = level.log10_probs[start:stop], np.zeros(stop - start, np.float32)
        if len(child_pointers):
            child_offsets = levels[order_index + 1].level.child_offsets[start : stop + 1]
            is_history = child_offsets[1:] != child_offsets[:-1]
            is_history &= rows[start:stop] <= last_history_row
            if order_index == start == 0:
                is_history[UNK] |= is_unk_substituted
            _encode_backoffs(
                level.log10_backoffs[start:stop],
                is_history.view(np.uint8),
                backoffs.view(np.uint32),
            )
        prob_codes, backoff_codes = probs.view(np.uint32), backoffs.view(np.uint32)
        if len(prob_table):
            prob_codes = quantization.encode_probs(probs, prob_table)
        if len(backoff_table):
            backoff_codes = quantization.encode_backoffs(backoffs, backoff_table)
        return rows[start:stop], first_words, prob_codes, backoff_codes

    index_ranges = pairwise(split_range(len(rows), 2 * NGRAMS_PER_CHUNK))
    for columns in map_in_order(encode_records, index_ranges, thread_count):
        _store_values(target, *columns)
    for chunk in iterate_chunks(len(child_pointers)):
        _store_child_pointers(target, chunk.start, child_pointers[chunk])
    if len(target.high_starts):
        high_starts: Int64s = target.high_starts.view(np.int64)
        min_pointers = np.arange(len(high_starts)) << target.child.bit_count
        high_starts[:] = child_pointers.searchsorted(min_pointers.astype(np.uint32))


@kernel
def _assign_rows(
    sorted_words: WordIds, first_word_offsets: Uint32s, next_free_rows: Uint32s, rows: Uint32s
) -> None:
    """Replace each n-gram's suffix row in `rows` by `next_free_rows[suffix row]`, and advance that.

    The n-grams are visited in the order of their first words in `sorted_words`.
    """
    for word_index in range(len(sorted_words)):
        upcoming_word = sorted_words[min(word_index + 4, len(sorted_words) - 1)]
        prefetch(rows, first_word_offsets[upcoming_word])
        word = sorted_words[word_index]
        for i in range(first_word_offsets[word], first_word_offsets[word + 1]):
            prefetch(next_free_rows, rows[min(i + PREFETCH_DISTANCE, len(rows) - 1)])
            suffix_row = rows[i]
            rows[i] = next_free_rows[suffix_row]
            next_free_rows[suffix_row] += 1


@kernel
def _encode_backoffs(log10_backoffs: Float32s, is_history: Bytes, bit_patterns: Uint32s) -> None:
    for i in range(len(log10_backoffs)):
        bit_patterns[i] = encode_backoff(log10_backoffs[i], is_history[i] != 0)


@kernel
def _store_values(
    level: PackedLevel, rows: Uint32s, words: WordIds, probs: Uint32s, backoffs: Uint32s
) -> None:
    """Store all fields but the child pointer of the records `rows`, truncating each value."""
    # The probability and back-off fields are adjacent and fit in 64 bits, so they are combined.
    values_offset = level.word.bit_count
    prob_shift, backoff_shift = (
        level.prob.offset - values_offset,
        level.backoff.offset - values_offset,
    )
    word_mask = (1 << level.word.bit_count) - 1
    prob_mask, backoff_mask = (1 << level.prob.bit_count) - 1, (1 << level.backoff.bit_count) - 1
    for i in range(len(rows)):
        upcoming_offset = rows[min(i + PREFETCH_DISTANCE, len(rows) - 1)] * level.record_bits
        prefetch(level.data, upcoming_offset >> 3)
        prefetch(level.data, (upcoming_offset >> 3) + 15)
        values = (probs[i] & prob_mask) << prob_shift | (
            backoffs[i] & backoff_mask
        ) << backoff_shift
        bit_offset = rows[i] * level.record_bits
        byte_offset, shift = bit_offset >> 3, (bit_offset & 7) + values_offset
        low_bits = (words[i] & word_mask) << (bit_offset & 7) | values << shift
        _merge_bits(level.data, byte_offset, low_bits)
        if level.child.offset > 64 - 7:  # The fields may extend beyond the first eight bytes.
            high_bits = select(shift, values >> ((64 - shift) & 63), 0) & ((1 << shift) - 1)
            _merge_bits(level.data, byte_offset + 8, high_bits)


@kernel
def _store_child_pointers(level: PackedLevel, first_row: int, child_pointers: Uint32s) -> None:
    """Store the low bits of the child pointers from `first_row`, as many as `level.child` holds."""
    mask = (1 << level.child.bit_count) - 1
    for i in range(len(child_pointers)):
        bit_offset = (first_row + i) * level.record_bits + level.child.offset
        _merge_bits(level.data, bit_offset >> 3, (child_pointers[i] & mask) << (bit_offset & 7))


@inlined
def _merge_bits(data: Bytes, byte_offset: int, bits: int) -> None:
    store_8_bytes(data, byte_offset, load_8_bytes(data, byte_offset) | bits)
