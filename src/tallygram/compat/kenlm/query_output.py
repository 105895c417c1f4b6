"""The output format of KenLM's `query`: token scores, sentence totals and a summary."""

import math
from collections.abc import Iterable
from functools import partial
from typing import IO, NamedTuple

import numpy as np

from tallygram.files.reading import Lines
from tallygram.kernels.arrays import Bytes, Int64s, Text
from tallygram.kernels.kernel import kernel
from tallygram.kernels.primitives import load_vector, store_8_bytes, store_vector
from tallygram.lm.scoring.kenlm_scorer import KenlmScorer, KenlmScoreSums
from tallygram.text import decimals
from tallygram.text.decimals import write_integer, write_shortest
from tallygram.text.scanning import LF, SPACE, TAB, TEXT_SEPARATORS, get_word_length

_EQUALS = ord("=")
_LOW_32_BITS = (1 << 32) - 1
# ASCII strings of up to 8 bytes, each packed into an integer for `store_8_bytes`.
_EOS_TEXT, _TOTAL_LABEL, _OOV_LABEL = (
    int.from_bytes(word, "little") for word in (b"</s>", b"Total: ", b" OOV: ")
)


class QueryVerbosity(NamedTuple):
    """The parts of the output to print. Each field is named after its value of `-v`."""

    word: bool = True
    sentence: bool = True
    summary: bool = True


def write_query(
    scorer: KenlmScorer,
    blocks: Iterable[Lines],
    file: IO[bytes],
    verbosity: QueryVerbosity,
    adds_markers: bool,
    thread_count: int,
) -> None:
    """Score `blocks`, and flush the output of each block as soon as it is scored."""
    format_block = (
        partial(_format_block, verbosity) if verbosity.word or verbosity.sentence else None
    )
    sums = np.zeros(len(KenlmScoreSums._fields))
    for block_sums, text in scorer.score_stream(blocks, format_block, adds_markers, thread_count):
        sums += block_sums
        if text is not None:
            file.write(text)
            file.flush()
    if verbosity.summary:
        log10_prob, oov_log10_prob, oov_count, token_count = sums.tolist()
        known_perplexity = _format_perplexity(log10_prob - oov_log10_prob, token_count - oov_count)
        file.write(
            f"Perplexity including OOVs:\t{_format_perplexity(log10_prob, token_count)}\n"
            f"Perplexity excluding OOVs:\t{known_perplexity}\n"
            f"OOVs:\t{oov_count:.0f}\nTokens:\t{token_count:.0f}\n".encode()
        )


def _format_perplexity(log10_prob: float, token_count: float) -> str:
    """Format a perplexity in the notation that KenLM prints."""
    if not token_count or math.isnan(log10_prob):
        return "NaN"
    try:
        value = 10.0 ** (-log10_prob / token_count)
    except OverflowError:
        return "inf"
    # KenLM switches to scientific notation outside this range.
    if 1e-6 <= value < 1e21 or value == 0:
        return np.format_float_positional(value, trim="-")
    return np.format_float_scientific(value, trim="-", exp_digits=1).replace("+", "")


def _format_block(verbosity: QueryVerbosity, rows: Int64s, text: bytes) -> memoryview:
    """Return the output text for the records in `rows`, which `_write_records` describes."""
    # A record is two items of `rows`, and needs at most 48 bytes besides its word.
    output = np.empty(len(text) + 24 * len(rows) + 2 * decimals.MAX_NUMBER_BYTES, np.uint8)
    return output[: _write_records(rows, verbosity.word, verbosity.sentence, output, text)].data


@kernel
def _write_records(
    rows: Int64s, prints_words: bool, prints_sentences: bool, output: Bytes, text: Text
) -> int:
    """Write the text of `rows` to `output`, and return its length.

    Each record is two int64 values: `(match_length << 32) | float32 bits of the log10 probability`
    and `(word offset in text << 32) | word id`. A sentence total has match length 0, and its OOV
    count in place of the word id. A record needs at most 48 bytes besides its word.
    """
    offset = 0
    for index in range(0, len(rows), 2):
        prob_bits, match_length = rows[index] & _LOW_32_BITS, (rows[index] >> 32) & 0xFF
        id_or_oov_count, word_offset = rows[index + 1] & _LOW_32_BITS, rows[index + 1] >> 32
        if match_length and prints_words:
            length = get_word_length(text, word_offset, TEXT_SEPARATORS)
            for copied_bytes in range(0, length, 16):
                store_vector(
                    output, offset + copied_bytes, load_vector(text, word_offset + copied_bytes, 16)
                )
            if length == 0:
                store_8_bytes(output, offset, _EOS_TEXT)
                length = 4
            output[offset + length] = _EQUALS
            offset = write_integer(output, offset + length + 1, id_or_oov_count)
            output[offset] = SPACE
            offset = write_integer(output, offset + 1, match_length)
            output[offset] = SPACE
            offset = write_shortest(output, offset + 1, prob_bits) + 1
            output[offset - 1] = TAB
        elif prints_sentences and not match_length:
            store_8_bytes(output, offset, _TOTAL_LABEL)
            offset = write_shortest(output, offset + 7, prob_bits)
            store_8_bytes(output, offset, _OOV_LABEL)
            offset = write_integer(output, offset + 6, id_or_oov_count) + 1
            output[offset - 1] = LF
    return offset
