"""Scoring by KenLM's conventions: input bytes are not validated, and sums are float32.

Adding sentence markers is optional, and markers in the text are scored as ordinary words.
"""

import math
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tallygram.errors import TextError
from tallygram.execution.threads import map_in_order
from tallygram.files.integrity import FileGuard, guard_reader
from tallygram.files.reading import MAX_LINE_BYTES, Lines
from tallygram.kernels.arrays import Float64s, Int64s, Text
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import allocate_on_stack, decode_float32, encode_float32, select
from tallygram.lm.model import search
from tallygram.lm.model.layout import (
    KENLM_CONVENTIONS,
    SEPARATOR_ID,
    Layout,
    get_stored_id,
    read_next_ids,
    score_ids,
)
from tallygram.lm.scoring.lines import has_byte
from tallygram.text import scanning
from tallygram.text.blocks import Block
from tallygram.text.scanning import LF
from tallygram.text.tokenizer import WHITESPACE_TOKENIZER, Tokenizer
from tallygram.text.vocabulary import BOS, EOS, LINE_END, UNK

# Each token's result is a row of two int64 values:
#   0. Its log10 probability (float32), match length (uint8) and OOV flag (uint8).
#   1. Its id in the model's file (uint32), and its byte offset in the text (int32).
# A row with match length 0 ends a sentence. It holds the sentence's log10 probability, and the
# sentence's OOV count instead of an id. `_ROW_STRUCT` unpacks only the first value.
_ROW_STRUCT = struct.Struct("<fB?10x")
_WORD_BATCH_SIZE, _TOKEN_BATCH_SIZE = scanning.WORD_BATCH_SIZE, search.BATCH_SIZE
_POOLED_ROW_COUNT = 1 << 10  # The capacity of a reusable row buffer.

type _BoundKernel[Output] = Callable[[bytes, int], Output]
type _RowBuffer = tuple[memoryview, _BoundKernel[int]]  # Rows, and the kernel that fills them.


class KenlmScoreSums(NamedTuple):
    """Totals over a block of lines."""

    log10_prob: float
    oov_log10_prob: float
    oov_count: float
    token_count: float


class KenlmScorer:
    """Scores sentences and streams of text as KenLM's Python module and `query` do."""

    def __init__(self, model: Layout, tokenizer: Tokenizer, guard: FileGuard | None = None) -> None:
        self.model, self.tokenizer, self.guard = model, tokenizer, guard
        self._is_pretokenized = tokenizer == WHITESPACE_TOKENIZER
        self._line_kernels: dict[tuple[bool, bool], _BoundKernel[float]] = {}
        # Idle row buffers, by (bos, eos).
        self._buffer_pools: defaultdict[tuple[bool, bool], list[_RowBuffer]] = defaultdict(list)

    def score(self, sentence: bytes, bos: bool, eos: bool) -> float:
        """Return the log10 probability of `sentence`. Pretokenized text takes one kernel call."""
        try:
            score_line = self._line_kernels[bos, eos]
        except KeyError:
            score_line = guard_reader(self.guard, _score_single_line.bind(self.model, bos, eos))
            self._line_kernels[bos, eos] = score_line
        if self._is_pretokenized and len(sentence) < MAX_LINE_BYTES:
            log10_prob = score_line(sentence + b"\n", len(sentence) + 1)
            if log10_prob == log10_prob:  # NaN means that the line needs `_prepare_line`.
                return log10_prob
        line = self._prepare_line(sentence.partition(b"\0")[0] if bos and eos else sentence)
        return score_line(line, len(line))

    def score_words(
        self, sentence: bytes, bos: bool, eos: bool
    ) -> Iterator[tuple[float, int, bool]]:
        """Return an iterator of each token's log10 probability, match length and OOV flag."""
        line, buffer_pool = self._prepare_line(sentence), self._buffer_pools[bos, eos]
        row_count = len(line) // 2 + 2  # A word takes at least two bytes, with its separator.
        try:
            rows, fill_rows = (
                buffer_pool.pop()
                if row_count <= _POOLED_ROW_COUNT
                else self._allocate_rows(row_count, bos, eos)
            )
        except IndexError:  # The pool is empty.
            rows, fill_rows = self._allocate_rows(_POOLED_ROW_COUNT, bos, eos)
        # Each row is two int64 values. The last row, the sentence's total, is dropped.
        row_bytes = rows[: 2 * fill_rows(line, len(line)) - 2].tobytes()
        if row_count <= _POOLED_ROW_COUNT:
            buffer_pool.append((rows, fill_rows))
        return _ROW_STRUCT.iter_unpack(row_bytes)

    def count_words(self, sentence: bytes) -> int:
        return len(self._prepare_line(sentence).split())

    def score_stream[Output](
        self,
        blocks: Iterable[Lines],
        format_rows: Callable[[Int64s, bytes], Output] | None,
        has_markers: bool,
        threads: int,
    ) -> Iterator[tuple[KenlmScoreSums, Output | None]]:
        """Yield each block's sums and `format_rows(rows, text)`, computed on worker threads."""
        score_text = guard_reader(
            self.guard, _score_text.partial(self.model, has_markers, has_markers)
        )

        def score_block(lines: Lines) -> tuple[KenlmScoreSums, Output | None]:
            text, sums = self._tokenize_lines(lines), np.empty(len(KenlmScoreSums._fields))
            rows = np.empty(2 * (len(text) // 2 + 2 * lines.count) if format_rows else 0, np.int64)
            row_count = score_text(rows, sums, text)
            output = format_rows(rows[: 2 * row_count], text) if format_rows else None
            return KenlmScoreSums(*sums.tolist()), output

        return map_in_order(score_block, blocks, threads)

    def _prepare_line(self, sentence: bytes) -> bytes:
        """Return `sentence` as one tokenized line. As in KenLM's module, a NUL ends a word."""
        if len(sentence) >= MAX_LINE_BYTES:
            raise TextError(f"sentence is longer than 1 GiB ({len(sentence):,} bytes). Split it.")
        if 0 in sentence:
            words = [word.partition(b"\0")[0] or b"<unk>" for word in sentence.split()]
            sentence = b" ".join(words)
        line = sentence.replace(b"\n", b" ") + b"\n"
        if self._is_pretokenized:
            return line
        return self._tokenize_lines(Lines(line, "the sentence", 1, 1))

    def _tokenize_lines(self, lines: Lines) -> bytes:
        return (
            lines.data
            if self._is_pretokenized
            else self.tokenizer.tokenize_block(Block(lines, tokenized=False))
        )

    def _allocate_rows(self, row_count: int, bos: bool, eos: bool) -> _RowBuffer:
        """Return a buffer of `row_count` rows, and `_score_text` bound to write to it."""
        rows, sums = np.empty(2 * row_count, np.int64), np.empty(len(KenlmScoreSums._fields))
        return rows.data, guard_reader(
            self.guard, _score_text.bind(self.model, bos, eos, rows, sums)
        )


def convert_to_bytes(text: str | bytes) -> bytes:
    if isinstance(text, str):
        return text.encode()
    if isinstance(text, bytes):
        return text
    raise TypeError(f"Text must be str or bytes, not {type(text).__name__}.")


@kernel
def _score_text(
    model: Layout, bos: bool, eos: bool, rows: Int64s, sums: Float64s, text: Text
) -> int:
    """Write the `KenlmScoreSums` of complete lines to `sums`, and fill `rows` unless it is empty.

    Return the number of rows written.
    """
    word_offsets, ids = (
        allocate_on_stack(_WORD_BATCH_SIZE, np.int32),
        allocate_on_stack(_WORD_BATCH_SIZE, np.int32),
    )
    tokens, offsets = (
        allocate_on_stack(_TOKEN_BATCH_SIZE, np.uint32),
        allocate_on_stack(_TOKEN_BATCH_SIZE, np.int32),
    )
    log10_probs = allocate_on_stack(_TOKEN_BATCH_SIZE, np.float64)
    match_lengths = allocate_on_stack(_TOKEN_BATCH_SIZE, np.uint8)
    offset = word_count = word_index = row_index = 0
    oov_count = block_oov_count = block_token_count = 0
    line_total = block_total = oov_total = 0.0
    tokens[0], history_length = BOS, int(bos != 0)
    while word_index < word_count or offset < len(text):
        if word_index == word_count:
            word_index = 0
            word_count, offset = read_next_ids(model, text, offset, word_offsets, ids)
        stop = history_length
        # A line end adds up to 3 tokens: `</s>`, `SEPARATOR_ID` and `<s>`.
        while word_index < word_count and stop + 3 <= _TOKEN_BATCH_SIZE:
            is_line_end = ids[word_index] == LINE_END
            tokens[stop] = select(is_line_end, EOS, max(ids[word_index], UNK))
            offsets[stop] = word_offsets[word_index]
            stop += (not is_line_end) | (eos != 0)
            if is_line_end:
                tokens[stop], tokens[stop + 1], offsets[stop + 1] = SEPARATOR_ID, BOS, -1
                offsets[stop] = word_offsets[word_index]
                stop += 1 + (bos != 0)
            word_index += 1
        score_ids(model, KENLM_CONVENTIONS, tokens[:stop], log10_probs, match_lengths)

        for i in range(history_length, stop):
            token = tokens[i]
            if offsets[i] < 0:  # An added `<s>`, which has no score.
                continue
            if token == SEPARATOR_ID:
                score_field, id_field = encode_float32(line_total), oov_count
                block_total = block_total + line_total
                block_oov_count = block_oov_count + oov_count
                line_total = 0.0
                oov_count = 0
            else:
                score_field = _pack_score_field(log10_probs[i], match_lengths[i], token)
                id_field = get_stored_id(model, token)
                log10_prob = decode_float32(score_field)
                # Round the running sum to float32, as KenLM does.
                line_total = decode_float32(encode_float32(line_total + log10_prob))
                oov_total += select(token == UNK, log10_prob, 0.0)
                oov_count, block_token_count = oov_count + (token == UNK), block_token_count + 1
            if len(rows):
                rows[2 * row_index] = score_field
                rows[2 * row_index + 1] = id_field | (offsets[i] << 32)
                row_index += 1

        history_length = min(stop, len(model.levels) - 1)
        for i in range(history_length):
            tokens[i] = tokens[stop - history_length + i]
    sums[0], sums[1], sums[2], sums[3] = block_total, oov_total, block_oov_count, block_token_count
    return row_index


@kernel
def _score_single_line(model: Layout, bos: bool, eos: bool, text: Text) -> float:
    """Return the log10 probability of one line, or NaN if it contains a NUL or a newline."""
    if has_byte(text, 0) or has_byte(text[: len(text) - 1], LF):
        return math.nan
    sums = allocate_on_stack(4, np.float64)
    _score_text(model, bos, eos, allocate_on_stack(1, np.int64)[:0], sums, text)
    return float(sums[0])


@inlined
def _pack_score_field(log10_prob: float, length: int, token: int) -> int:
    """Pack the float32 log10 probability, match length and OOV flag into a row's first int64."""
    return encode_float32(log10_prob) | (length << 32) | select(token == UNK, 1 << 40, 0)
