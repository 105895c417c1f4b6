"""Conversion of the compact layout to `Level` arrays, for the whole model or for one context."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tallygram.execution.paging import allocate_array
from tallygram.execution.threads import map_ranges, split_range
from tallygram.kernels.arrays import Float32s, Int64s, Uint32s, WordIds
from tallygram.kernels.integer_arrays import remap_ids
from tallygram.kernels.kernel import kernel
from tallygram.lm.model.compact.bit_columns import read_value
from tallygram.lm.model.compact.layout import (
    CompactLevel,
    CompactModel,
    get_child_range,
    read_bit_pattern,
)
from tallygram.lm.model.compact.packing import find_suffix_histories
from tallygram.lm.model.enumeration import NGRAMS_PER_CHUNK
from tallygram.lm.model.linked_model import EDITING_BYTES_PER_NGRAM, reserve_level_bytes
from tallygram.lm.model.trie import BackoffModel, Level, make_level
from tallygram.lm.model.validation import are_all_below, are_valid_offsets


class _DecodedRows(NamedTuple):
    keys: Uint32s  # Empty for unigrams.
    log10_probs: Float32s
    log10_backoffs: Float32s  # Empty at the top order.


def unpack_model(model: CompactModel, threads: int) -> BackoffModel | None:
    """Return the unpacked model, or None if its arrays are corrupt."""
    reserve_level_bytes(model.ngram_counts, EDITING_BYTES_PER_NGRAM, "unpacking the model")
    levels, suffixes = [unpack_unigrams(model)], np.empty(0, np.uint32)
    for order_index, level in enumerate(model.levels[1:], 1):
        child_offsets = allocate_array(level.child_offsets.history_count + 1, np.uint32)
        child_offsets[-1] = level.ngram_count
        map_ranges(
            _read_child_offsets.partial(level, child_offsets),
            _compute_chunk_bounds(len(child_offsets) - 1),
            threads,
        )
        if not are_valid_offsets(child_offsets, level.ngram_count):
            return None
        keys, probs, backoffs = _decode_rows(model, order_index, 0, level.ngram_count, threads)
        words = keys
        if model.has_all_suffixes and order_index > 1:
            words = allocate_array(level.ngram_count, np.uint32)
            resolve_ranks = partial(
                _resolve_ranks, levels[-1], suffixes, child_offsets, keys, words
            )
            if not all(
                map_ranges(resolve_ranks, _compute_chunk_bounds(level.ngram_count), threads)
            ):
                return None
        elif not are_all_below(words, model.vocabulary.size):
            return None
        levels.append(make_level(words, probs, backoffs, child_offsets))
        suffixes = keys
    return BackoffModel(model.vocabulary, levels, model.has_all_suffixes)


def unpack_unigrams(model: CompactModel) -> Level:
    vocabulary_size = model.vocabulary.size
    _, probs, backoffs = _decode_rows(model, 0, 0, vocabulary_size)
    child_offsets = np.array([0, vocabulary_size], np.uint32)
    return make_level(np.arange(vocabulary_size, dtype=np.uint32), probs, backoffs, child_offsets)


def unpack_context_levels(
    model: CompactModel, unigrams: Level, context: Sequence[int]
) -> list[Level]:
    """Return small unpacked levels that give the same distribution after `context`.

    Above `unigrams`, they contain only the successors of each contiguous span of `context`.
    """
    levels, child_range = [unigrams], np.empty(2, np.int64)
    # For each span of the current length that is in the model: stop index -> (node in `model`, node
    # in `levels`).
    spans = {stop: (word, word) for stop, word in enumerate(context, 1)}
    # Stop index -> the successors of the span without its first word.
    successors = dict.fromkeys(spans, unigrams.words)
    for order_index, level in enumerate(model.levels[1:], 1):
        child_counts = np.zeros(len(levels[-1].words) + 1, np.uint32)
        parts, longer_spans, row_count = [_decode_rows(model, order_index, 0, 0)], {}, 0
        for node, row in sorted(set(spans.values())):
            span_stops = [stop for stop in spans if spans[stop] == (node, row)]
            _fill_child_range(level, node, child_range)
            rows = _decode_rows(model, order_index, int(child_range[0]), int(child_range.max()))
            suffix_successors = successors[span_stops[0]]
            # `suffix_successors` is empty only in a corrupt model.
            if not (level.has_rank_keys and len(suffix_successors)):
                suffix_successors = unigrams.words
            words = suffix_successors.take(rows.keys, mode="clip")
            for stop in span_stops:
                successors[stop] = words
                if stop < len(context) and len(
                    match_indices := np.flatnonzero(words == context[stop])
                ):
                    longer_spans[stop + 1] = (
                        int(child_range[0] + match_indices[0]),
                        row_count + int(match_indices[0]),
                    )
            parts.append(rows._replace(keys=words))
            child_counts[row + 1], row_count = len(words), row_count + len(words)
        words, probs, backoffs = map(np.concatenate, zip(*parts, strict=True))
        levels.append(make_level(words, probs, backoffs, child_counts.cumsum(dtype=np.uint32)))
        spans = longer_spans
    return levels


def _compute_chunk_bounds(row_count: int) -> list[int]:
    return split_range(row_count, 4 * NGRAMS_PER_CHUNK)


def _decode_rows(
    model: CompactModel, order_index: int, start: int, stop: int, threads: int = 1
) -> _DecodedRows:
    """Return the unpacked keys and values of the n-grams `start:stop` of one level."""
    row_count = stop - start
    rows = _DecodedRows(
        allocate_array(row_count if order_index else 0, np.uint32),
        allocate_array(row_count, np.float32),
        allocate_array(row_count if order_index + 1 < model.order else 0, np.float32),
    )

    def decode_chunk(chunk_start: int, chunk_stop: int) -> None:
        chunk_columns = (column[chunk_start:chunk_stop].view(np.uint32) for column in rows)
        _fill_rows(model.levels[order_index], start + chunk_start, *chunk_columns)

    map_ranges(decode_chunk, _compute_chunk_bounds(row_count), threads)
    return rows


def _resolve_ranks(
    previous_level: Level,
    parent_suffixes: Uint32s,
    child_offsets: Uint32s,
    keys: Uint32s,
    words: WordIds,
    start: int,
    stop: int,
) -> bool:
    """Replace the ranks in `keys[start:stop]` by suffix nodes, and fill `words[start:stop]`.

    Return False if a node is out of bounds.
    """
    first_children = find_suffix_histories(child_offsets, parent_suffixes, start, stop)
    chunk = slice(start, stop)
    remap_ids(first_children, previous_level.child_offsets)
    keys[chunk] += first_children
    if keys[chunk].max() >= len(previous_level.words):
        return False
    words[chunk] = keys[chunk]
    remap_ids(words[chunk], previous_level.words)
    return True


@kernel
def _fill_rows(
    level: CompactLevel, start: int, keys: Uint32s, probs: Uint32s, backoffs: Uint32s
) -> None:
    """Decode the n-grams from `start`. `probs` and `backoffs` receive float32 bit patterns."""
    for i in range(len(keys)):
        keys[i] = read_value(level.keys, start + i)
    for i in range(len(probs)):
        probs[i] = read_bit_pattern(level.log10_probs, start + i)
    for i in range(len(backoffs)):
        backoffs[i] = read_bit_pattern(level.log10_backoffs, start + i)


@kernel
def _read_child_offsets(level: CompactLevel, child_offsets: Uint32s, start: int, stop: int) -> None:
    for history in range(start, stop):
        child_offsets[history] = get_child_range(level, history)[0]


@kernel
def _fill_child_range(level: CompactLevel, history: int, child_range: Int64s) -> None:
    child_range[0], child_range[1] = get_child_range(level, history)
