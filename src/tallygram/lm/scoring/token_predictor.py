"""Next-token distributions indexed by subword token id, for fusion with a neural decoder.

A token id belongs to the tokenizer, and a word id to the model. The model's probability of `<unk>`
is shared equally by the unseen tokens: those that its vocabulary lacks.
"""

import math
import operator
from collections.abc import Callable, Iterable
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np

from tallygram.errors import OptionError, validate_integer
from tallygram.files.integrity import guard_reader
from tallygram.kernels.arrays import Array, Float32s, Int32s, Int64s, WordIds
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import allocate_on_stack, decode_float32, encode_float32, select
from tallygram.lm.model.backoff import convert_to_linear
from tallygram.lm.model.layout import NATIVE_CONVENTIONS, sanitize_log10
from tallygram.lm.model.successors import (
    LN10,
    ContextState,
    compute_log10_prob,
    extend_context,
    reset_context,
)
from tallygram.lm.model.trie import MAX_ORDER, BackoffModel, Level
from tallygram.lm.scoring.scorer import Scorer
from tallygram.text.scanning import TEXT_SEPARATORS
from tallygram.text.vocabulary import BOS, EOS, UNK

_NO_TOKEN = -1
_MAX_VOCAB_SIZE = 1 << 30
_ROUNDING_ERROR = 1e-7
_MAX_UNASSIGNED_PROB = 1 - _ROUNDING_ERROR
_MIN_WIDE_RANGE_SIZE = 64  # A history with this many successors is copied to `_WideRanges`.
_MIN_DENSE_FRACTION = 1 / 16  # A word followed by this fraction of the tokens gets a dense row.


class _WideRanges(NamedTuple):
    """A copy of one level's long ranges of successors, as token ids and linear probabilities.

    These few ranges dominate the run time. Each is sorted by token id, for sequential writes.
    """

    starts: Int64s  # Each range's start index in the level, ascending.
    offsets: Int64s  # Range i is `offsets[i] : offsets[i + 1]` of the next two arrays.
    token_ids: Int32s
    probs: Float32s


class _TokenTables(NamedTuple):
    """The mapping between token ids and word ids, for one `end_id`."""

    word_ids: WordIds  # By token id: its word id in a context.
    token_ids: Int32s  # By word id, or `_NO_TOKEN`.
    # Rows of probabilities by token id, with the unseen tokens' share of `<unk>`. Row 0 has the
    # unigrams, and each other row the bigram distribution after a word with many successors.
    dense_probs: Float32s
    dense_indices: Int32s  # By word id: its row of `dense_probs`, or 0.
    unseen_token_ids: Int32s
    unmapped_word_ids: WordIds  # `<unk>`, and any other word that is not a token.
    unseen_unigram_prob: float  # The total unigram probability of `unmapped_word_ids`.
    end_id: int  # Or `_NO_TOKEN`.
    wide_ranges: list[_WideRanges]  # For each level from the bigrams up.


class TokenPredictor:
    """Computes the rows of `Model.predict_token_probs`.

    `model` must be the model of `scorer` in the unpacked trie layout.
    """

    def __init__(self, scorer: Scorer, model: BackoffModel) -> None:
        if scorer.tokenizer.subwords is None:
            raise OptionError(
                "predict_token_probs needs the ids of a subword tokenizer, but the model's "
                f"tokenizer is {scorer.tokenizer.name}. Train or load it with tokenizer= set to a "
                "tokenizer.json or a SentencePiece model, or use distributions."
            )
        self._scorer, self._model = scorer, model
        self._words_by_id = scorer.tokenizer.subwords.words_by_id
        self._kernels_by_end_id: dict[int, Callable[..., None]] = {}

    def predict(
        self, prefixes: Iterable[Iterable[int]], end_id: int | None, vocab_size: int | None
    ) -> Array:
        """Return float32 probabilities of shape (prefix count, `vocab_size`)."""
        token_count = len(self._words_by_id)
        end_id = (
            _NO_TOKEN if end_id is None else validate_integer("end_id", end_id, 0, token_count - 1)
        )
        if vocab_size is not None:
            vocab_size = validate_integer("vocab_size", vocab_size, token_count, _MAX_VOCAB_SIZE)
        vocab_size = vocab_size or token_count
        contexts, offsets = self._join_contexts(prefixes, vocab_size)
        if (bound_kernel := self._kernels_by_end_id.get(end_id)) is None:
            guard = self._scorer.guard
            tables = guard_reader(guard, self._build_tables)(end_id)
            bound_kernel = guard_reader(
                guard, _fill_token_probs.partial(self._model.levels, tables)
            )
            self._kernels_by_end_id = {end_id: bound_kernel}
        probs = np.empty((len(offsets) - 1, vocab_size), np.float32)
        bound_kernel(contexts, offsets, vocab_size, probs.reshape(-1))
        return probs

    def _join_contexts(self, prefixes: Any, vocab_size: int) -> tuple[Int64s, Int64s]:
        """Return the ids that each prefix's prediction depends on, joined, and their offsets."""
        context_length = max(self._model.order - 1, 1)
        try:
            if getattr(prefixes, "ndim", None) == 2:
                rows = prefixes[:, -context_length:].tolist()
            else:
                rows = [
                    row[-context_length:]
                    if isinstance(row, list)
                    else _convert_to_list(row)[-context_length:]
                    for row in prefixes
                ]
            ids = np.array(list(map(operator.index, chain.from_iterable(rows))), np.int64)
        except TypeError, OverflowError:
            raise OptionError(
                f"prefixes must be a list of lists of integer token ids, got {prefixes!r:.60}."
            ) from None
        if len(invalid_ids := ids[(ids < 0) | (ids >= vocab_size)]):
            raise OptionError(
                f"prefixes has the id {invalid_ids[0]}, but the ids are from 0 to "
                f"{vocab_size - 1:,}. Remove any padding, and use the model's tokenizer."
            )
        return ids, np.fromiter(accumulate(map(len, rows), initial=0), np.int64)

    def _build_tables(self, end_id: int) -> _TokenTables:
        vocabulary, levels = self._model.vocabulary, self._model.levels
        text = " ".join([*self._words_by_id, ""]).encode()
        word_ids = np.maximum(vocabulary.look_up_words(text, TEXT_SEPARATORS), UNK).astype(
            np.uint32
        )
        is_seen = word_ids != UNK
        token_ids = np.full(vocabulary.size, _NO_TOKEN, np.int32)
        token_ids[word_ids[is_seen]] = np.flatnonzero(is_seen)
        is_unmapped = token_ids == _NO_TOKEN
        is_unmapped[[BOS, EOS]] = False
        word_probs = convert_to_linear(levels[0].log10_probs)
        unigram_probs = np.where(is_seen, word_probs[word_ids], 0)
        if end_id != _NO_TOKEN:
            is_seen[end_id] = True
            # The end token starts a new sequence, unless training sequences also began with it.
            first_score = self._scorer.score_words([self._words_by_id[end_id]])[0]
            if first_score.oov or first_score.matched_length == 1:
                word_ids[end_id] = BOS
        unseen_token_ids = np.flatnonzero(~is_seen).astype(np.int32)
        unseen_prob = float(word_probs[is_unmapped].sum())
        unigram_probs[unseen_token_ids] = unseen_prob / max(len(unseen_token_ids), 1)
        dense_indices, dense_probs = _build_dense_rows(levels, token_ids, unigram_probs)
        return _TokenTables(
            word_ids=word_ids,
            token_ids=token_ids,
            dense_probs=dense_probs.reshape(-1),
            dense_indices=dense_indices,
            unseen_token_ids=unseen_token_ids,
            unmapped_word_ids=np.flatnonzero(is_unmapped).astype(np.uint32),
            unseen_unigram_prob=unseen_prob,
            end_id=end_id,
            wide_ranges=[_copy_wide_ranges(level, token_ids) for level in levels[1:]],
        )


def _build_dense_rows(
    levels: list[Level], token_ids: Int32s, unigram_probs: Array
) -> tuple[Int32s, Array]:
    """Return the `dense_indices` and `dense_probs` of `_TokenTables`."""
    dense_indices, rows = np.zeros(len(token_ids), np.int32), [unigram_probs.astype(np.float32)]
    for bigrams in levels[1:2]:
        bounds = _clip_child_offsets(bigrams)
        min_count = max(_MIN_DENSE_FRACTION * len(unigram_probs), _MIN_WIDE_RANGE_SIZE)
        for word in np.flatnonzero(np.diff(bounds) >= min_count):
            row = unigram_probs * convert_to_linear(levels[0].log10_backoffs[word : word + 1])
            successors = slice(bounds[word], bounds[word + 1])
            tokens = token_ids.take(bigrams.words[successors], mode="clip")
            is_token = tokens != _NO_TOKEN
            row[tokens[is_token]] = convert_to_linear(bigrams.log10_probs[successors][is_token])
            dense_indices[word] = len(rows)
            rows.append(row.astype(np.float32))
    return dense_indices, np.stack(rows)


def _clip_child_offsets(level: Level) -> Array:
    """Return the level's child offsets, made ascending and in bounds in case they are corrupt."""
    return np.maximum.accumulate(np.minimum(level.child_offsets, len(level.words)))


def _copy_wide_ranges(level: Level, token_ids: Int32s) -> _WideRanges:
    """Return the ranges of `level` with at least `_MIN_WIDE_RANGE_SIZE` successors."""
    bounds = _clip_child_offsets(level)
    histories = np.flatnonzero(np.diff(bounds) >= _MIN_WIDE_RANGE_SIZE)
    starts = bounds[histories].astype(np.int64)
    lengths = bounds[histories + 1] - starts
    indices = np.arange(lengths.sum()) + np.repeat(starts - lengths.cumsum() + lengths, lengths)
    range_indices = np.arange(len(starts)).repeat(lengths)
    tokens = token_ids.take(level.words[indices], mode="clip")
    kept = np.flatnonzero(tokens != _NO_TOKEN)
    kept = kept[np.argsort(range_indices[kept] << 32 | tokens[kept])]
    return _WideRanges(
        starts=starts,
        offsets=range_indices[kept].searchsorted(np.arange(len(starts) + 1)),
        token_ids=tokens[kept],
        probs=convert_to_linear(level.log10_probs[indices[kept]]).astype(np.float32),
    )


def _convert_to_list(row: Any) -> list[Any]:
    return list(row.tolist() if hasattr(row, "tolist") else row)


@kernel
def _fill_token_probs(
    levels: list[Level],
    tables: _TokenTables,
    contexts: Int64s,
    offsets: Int64s,
    row_length: int,
    probs: Float32s,
) -> None:
    """Fill one row of `probs` for each context `contexts[offsets[i] : offsets[i + 1]]`."""
    state = ContextState(
        allocate_on_stack(MAX_ORDER, np.int64),
        allocate_on_stack(MAX_ORDER, np.int64),
        allocate_on_stack(MAX_ORDER, np.float64),
    )
    for row_index in range(len(offsets) - 1):
        reset_context(levels, state)
        word = BOS
        extend_context(levels, state, word)
        for index in range(offsets[row_index], offsets[row_index + 1]):
            is_token = contexts[index] < len(tables.word_ids)
            word = tables.word_ids[contexts[index]] if is_token else UNK
            extend_context(levels, state, word)
        _fill_row(levels, tables, state, word, probs[row_index * row_length :][:row_length])


@inlined
def _fill_row(
    levels: list[Level], tables: _TokenTables, state: ContextState, last_word: int, row: Float32s
) -> None:
    """Fill `row` with backed-off unigram or bigram probabilities, then apply longer n-grams."""
    end_prob, unseen_prob = math.exp(LN10 * compute_log10_prob(levels, state, EOS)), 0.0
    for index in range(len(tables.unmapped_word_ids)):
        word = tables.unmapped_word_ids[index]
        unseen_prob += math.exp(LN10 * compute_log10_prob(levels, state, word))
    # If `</s>` or `<unk>` has no token id, renormalize without its probability.
    unassigned_prob = select(tables.end_id == _NO_TOKEN, end_prob, 0.0)
    unassigned_prob += select(len(tables.unseen_token_ids) == 0, unseen_prob, 0.0)
    if unassigned_prob > _MAX_UNASSIGNED_PROB:  # Fall back to a uniform distribution.
        for token in range(len(row)):
            row[token] = (token < len(tables.word_ids)) / len(tables.word_ids)
        return
    scale = 1 / (1 - unassigned_prob)

    backoff_weight = math.exp(LN10 * state.log10_backoff_sums[0])
    token_count, dense_index = len(tables.word_ids), tables.dense_indices[last_word]
    base_order_index = select(dense_index, 1, 0)
    base_probs = tables.dense_probs[dense_index * token_count :][:token_count]
    weight = _round_to_float32(scale * math.exp(LN10 * state.log10_backoff_sums[base_order_index]))
    for token in range(token_count):
        row[token] = weight * base_probs[token]
    for token in range(token_count, len(row)):
        row[token] = 0.0
    if (
        abs(unseen_prob - backoff_weight * tables.unseen_unigram_prob)
        > _ROUNDING_ERROR * unseen_prob
    ):
        for index in range(len(tables.unseen_token_ids)):
            row[tables.unseen_token_ids[index]] = scale * unseen_prob / len(tables.unseen_token_ids)

    for order_index in range(base_order_index + 1, len(levels)):
        _write_successors(
            levels[order_index],
            tables.wide_ranges[order_index - 1],
            tables.token_ids,
            state.start_indices[order_index],
            state.stop_indices[order_index],
            scale * math.exp(LN10 * state.log10_backoff_sums[order_index]),
            row,
        )
    if tables.end_id != _NO_TOKEN:
        row[tables.end_id] += scale * end_prob


@kernel
def _write_successors(
    level: Level,
    wide_ranges: _WideRanges,
    token_ids: Int32s,
    start: int,
    stop: int,
    weight: float,
    row: Float32s,
) -> None:
    """Write `weight` times the probability of each n-gram `start:stop` to its token's column."""
    copy_start, copy_stop = _find_wide_range(wide_ranges, start, stop)
    if copy_start < copy_stop:
        weight = _round_to_float32(weight)
        for index in range(copy_start, copy_stop):
            row[wide_ranges.token_ids[index]] = weight * wide_ranges.probs[index]
        return
    for index in range(start, stop):
        token = token_ids[min(level.words[index], len(token_ids) - 1)]
        if token != _NO_TOKEN:
            log10_prob = sanitize_log10(level.log10_probs[index], NATIVE_CONVENTIONS)
            row[token] = weight * math.exp(LN10 * log10_prob)


@inlined
def _find_wide_range(wide_ranges: _WideRanges, start: int, stop: int) -> tuple[int, int]:
    """Return the range in `wide_ranges` of the n-grams `start:stop`; empty if it has no copy."""
    if stop - start < _MIN_WIDE_RANGE_SIZE or len(wide_ranges.starts) == 0:
        return 0, 0
    low, high = 0, len(wide_ranges.starts)
    while low + 1 < high:
        middle = (low + high) >> 1
        low, high = (middle, high) if wide_ranges.starts[middle] <= start else (low, middle)
    return wide_ranges.offsets[low], wide_ranges.offsets[low + 1]


@inlined
def _round_to_float32(value: float) -> float:
    """Round `value`, so that the compiler multiplies it by float32 values at that precision."""
    return decode_float32(encode_float32(value))
