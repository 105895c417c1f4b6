"""Kernels that score text bytes, in batches that fit in the CPU cache."""

import math
from typing import NamedTuple

import numpy as np

from tallygram.kernels.arrays import Bytes, Float64s, Int32s, Int64s, Text
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import allocate_on_stack, compare_in_range, load_vector, select
from tallygram.lm.model import backoff, search  # noqa: F401  # `backoff` registers `BackoffModel`.
from tallygram.lm.model.layout import NATIVE_CONVENTIONS, Layout, read_next_ids, score_ids
from tallygram.text import scanning
from tallygram.text.framing import (
    MISPLACED_MARKER_COUNT_INDEX,
    SENTENCE_COUNT_INDEX,
    STATE_SIZE,
    add_sentence_markers,
)
from tallygram.text.scanning import LF
from tallygram.text.vocabulary import BOS, EOS, UNK

LOG2_OF_10 = math.log2(10)  # Converts a log10 value to log2.

_WORD_BATCH_SIZE = scanning.WORD_BATCH_SIZE
_TOKEN_BATCH_SIZE = search.BATCH_SIZE  # Fits two tokens per word, plus the longest history.


class LineScores(NamedTuple):
    """Per-line totals, each of shape (line_count,). A skipped blank line has zeros."""

    log10_probs: Float64s
    known_log10_probs: Float64s  # Without the unknown words.
    token_counts: Int32s
    oov_counts: Int32s
    zero_prob_counts: Int32s  # Tokens of probability zero.


class TokenScores(NamedTuple):
    """Per-token scores in text order, with a row for each word and each `</s>`."""

    log10_probs: Float64s
    match_lengths: Bytes
    oov_flags: Bytes
    offsets: Int32s  # Byte offset of the word in the text; for `</s>`, that of the newline.


class BlockScores(NamedTuple):
    """The scores of one block of text."""

    text: bytes  # After tokenization.
    first_line: int  # Counted from 1 across all blocks.
    lines: LineScores
    tokens: TokenScores  # Empty unless per-token scores were requested.
    misplaced_marker_count: int
    preceding_token_count: int = 0  # Tokens of the first line that were in earlier blocks.
    record_starts: Int64s | None = None  # As in `Block`.


@kernel
def score_lines(
    model: Layout, keep_blank_lines: bool, lines: LineScores, token_scores: TokenScores, text: Text
) -> int:
    """Fill `lines` with per-line totals, and `token_scores` unless its arrays are empty.

    Return the number of misplaced sentence markers, or -1 if `text` has more lines than `lines` has
    rows.
    """
    word_offsets, ids = (
        allocate_on_stack(_WORD_BATCH_SIZE, np.int32),
        allocate_on_stack(_WORD_BATCH_SIZE, np.int32),
    )
    tokens = allocate_on_stack(_TOKEN_BATCH_SIZE, np.uint32)
    word_indices = allocate_on_stack(_TOKEN_BATCH_SIZE, np.int32)
    log10_probs = allocate_on_stack(_TOKEN_BATCH_SIZE, np.float64)
    match_lengths = allocate_on_stack(_TOKEN_BATCH_SIZE, np.uint8)
    framing_state = allocate_on_stack(STATE_SIZE, np.int64)
    for i in range(STATE_SIZE):
        framing_state[i] = 0

    offset = history_length = line_index = row_index = token_count = oov_count = zero_prob_count = 0
    line_log10_prob = known_log10_prob = 0.0
    is_skipped = False
    while offset < len(text):
        word_count, offset = read_next_ids(model, text, offset, word_offsets, ids)
        stop = (
            history_length
            + add_sentence_markers(
                ids[:word_count],
                True,  # Frame blank lines too; they are skipped below if necessary.
                framing_state,
                tokens[history_length:],
                word_indices[history_length:],
            )
        )
        if framing_state[SENTENCE_COUNT_INDEX] > len(lines.token_counts):
            return -1
        score_ids(model, NATIVE_CONVENTIONS, tokens[:stop], log10_probs, match_lengths)

        for i in range(history_length, stop):
            token, log10_prob = tokens[i], log10_probs[i]
            if token == BOS:
                token_count = oov_count = zero_prob_count = 0
                line_log10_prob = known_log10_prob = 0.0
                is_skipped = not keep_blank_lines and text[word_offsets[word_indices[i]]] == LF
                continue
            if not is_skipped:
                line_log10_prob += log10_prob
                known_log10_prob += select(token == UNK, 0.0, log10_prob)
                token_count += 1
                oov_count += token == UNK
                zero_prob_count += log10_prob == -math.inf
                if len(token_scores.offsets):
                    token_scores.log10_probs[row_index] = log10_prob
                    token_scores.match_lengths[row_index] = match_lengths[i]
                    token_scores.oov_flags[row_index] = token == UNK
                    token_scores.offsets[row_index] = word_offsets[word_indices[i]]
                    row_index += 1
            if token == EOS:
                lines.log10_probs[line_index] = line_log10_prob
                lines.known_log10_probs[line_index] = known_log10_prob
                lines.token_counts[line_index] = token_count
                lines.oov_counts[line_index] = oov_count
                lines.zero_prob_counts[line_index] = zero_prob_count
                line_index += 1

        history_length = min(stop, len(model.levels) - 1)
        for i in range(history_length):
            tokens[i] = tokens[stop - history_length + i]
    return int(framing_state[MISPLACED_MARKER_COUNT_INDEX])


@kernel
def score_pretokenized_line(model: Layout, text: Text) -> float:
    """Return the log10 probability of one line, or NaN if it needs the validating path."""
    # Empty slices of these arrays disable per-token output.
    floats, counts, flags = (
        allocate_on_stack(1, np.float64),
        allocate_on_stack(1, np.int32),
        allocate_on_stack(1, np.uint8),
    )
    return _score_single_line(
        model, TokenScores(floats[:0], flags[:0], flags[:0], counts[:0]), text
    )[0]


@kernel
def score_pretokenized_words(
    model: Layout, token_scores: TokenScores, surprisal_bits: Float64s, text: Text
) -> int:
    """Fill `token_scores` and `surprisal_bits` for one line, and return its token count.

    Return 0 if the line needs the validating path; see `_score_single_line`.
    """
    token_count = _score_single_line(model, token_scores, text)[1]
    for i in range(token_count):
        surprisal_bits[i] = 0.0 - token_scores.log10_probs[i] * LOG2_OF_10
    return token_count


@inlined
def _score_single_line(model: Layout, token_scores: TokenScores, text: Text) -> tuple[float, int]:
    """Return a line's log10 probability and token count, or (NaN, 0) if it needs validation.

    That is the case for a NUL, a possible byte-order mark, a misplaced marker or a second line.
    """
    if text[0] == 0xEF or has_byte(text, 0):  # 0xEF may begin a byte-order mark.
        return math.nan, 0
    floats, counts = allocate_on_stack(2, np.float64), allocate_on_stack(3, np.int32)
    line = LineScores(floats[:1], floats[1:], counts[:1], counts[1:2], counts[2:])
    keep_blank_lines = True
    if score_lines(model, keep_blank_lines, line, token_scores, text):
        return math.nan, 0
    return floats[0], counts[0]


@kernel
def score_last_word(model: Layout, match_length: Int32s, text: Text) -> float:
    """Return the log10 probability of the last word of an n-gram, adding no sentence markers.

    `match_length[0]` receives the matched n-gram's length, negated if the word is unknown.
    """
    word_offsets, ids = (
        allocate_on_stack(_WORD_BATCH_SIZE, np.int32),
        allocate_on_stack(_WORD_BATCH_SIZE, np.int32),
    )
    tokens = allocate_on_stack(_TOKEN_BATCH_SIZE, np.uint32)
    match_lengths = allocate_on_stack(_TOKEN_BATCH_SIZE, np.uint8)
    log10_probs = allocate_on_stack(_TOKEN_BATCH_SIZE, np.float64)
    word_count, _ = read_next_ids(model, text, 0, word_offsets, ids)
    for i in range(word_count):
        tokens[i] = max(ids[i], UNK)
    score_ids(model, NATIVE_CONVENTIONS, tokens[:word_count], log10_probs, match_lengths)
    word_id = tokens[word_count - 1]
    match_length[0] = select(
        word_id == UNK, -match_lengths[word_count - 1], match_lengths[word_count - 1]
    )
    return -math.inf if word_id == BOS else float(log10_probs[word_count - 1])


@kernel
def look_up_first_word(model: Layout, text: Text) -> int:
    """Return the id of the first word of `text`, or `UNK`. White space must follow the word."""
    word_offsets, ids = (
        allocate_on_stack(_WORD_BATCH_SIZE, np.int32),
        allocate_on_stack(_WORD_BATCH_SIZE, np.int32),
    )
    read_next_ids(model, text, 0, word_offsets, ids)
    return int(max(ids[0], UNK))


@inlined
def has_byte(text: Text, byte: int) -> bool:
    """Return whether `text` contains `byte`, comparing 64 bytes at a time."""
    for offset in range(0, len(text), 64):
        valid_mask = select(len(text) - offset < 64, (1 << (len(text) - offset)) - 1, -1)
        if compare_in_range(load_vector(text, offset, 64), byte, byte) & valid_mask:
            return True
    return False
