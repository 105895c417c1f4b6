"""Streaming output of per-line and per-token score tables."""

from collections.abc import Iterable
from typing import IO

import numpy as np

from tallygram.kernels.arrays import Array
from tallygram.lm.scoring.lines import LOG2_OF_10, BlockScores
from tallygram.lm.scoring.row_formatter import WORD_COLUMN, RowFormatter
from tallygram.lm.scoring.scorer import Scorer
from tallygram.text.blocks import Block

# The number of decimal places of each column.
_LINE_COLUMNS = {"log10_prob": 6, "tokens": 0, "oov": 0, "perplexity": 6}
_TOKEN_COLUMNS = {
    "line": 0,
    "position": 0,
    "word": WORD_COLUMN,
    "log10_prob": 6,
    "surprisal_bits": 6,
    "matched_length": 0,
    "oov": 0,
}


def write_scores(
    scorer: Scorer,
    blocks: Iterable[Block],
    file: IO[bytes],
    *,
    per_token: bool,
    as_json: bool,
    keep_blank_lines: bool,
    threads: int,
) -> int:
    """Score `blocks`, stream the table to `file`, and return the number of input lines.

    Nothing is written for empty input.
    """
    formatter = RowFormatter(_TOKEN_COLUMNS if per_token else _LINE_COLUMNS, as_json)
    make_columns = _make_token_columns if per_token else _make_line_columns

    def format_block(block_scores: BlockScores) -> tuple[int, memoryview]:
        return len(block_scores.lines.token_counts), formatter.format_rows(
            make_columns(block_scores), block_scores.text
        )

    line_count, has_rows = 0, False
    for block_line_count, rows in scorer.score_stream(
        blocks,
        format_block,
        keep_blank_lines=keep_blank_lines,
        per_token=per_token,
        threads=threads,
    ):
        if not line_count:
            file.write(formatter.format_header())
        # Each JSON row starts with a comma, which the first row must not have.
        file.write(rows[1:] if as_json and not has_rows else rows)
        line_count, has_rows = line_count + block_line_count, has_rows or len(rows) > 0
    if line_count:
        file.write(formatter.format_footer())
    return line_count


def _make_line_columns(block_scores: BlockScores) -> list[Array]:
    lines = block_scores.lines
    with np.errstate(all="ignore"):  # A blank line has no perplexity: NaN.
        perplexities = 10 ** (-lines.log10_probs / lines.token_counts)
    return [lines.log10_probs, lines.token_counts, lines.oov_counts, perplexities]


def _make_token_columns(block_scores: BlockScores) -> list[Array]:
    tokens, token_counts = block_scores.tokens, block_scores.lines.token_counts
    line_numbers = np.repeat(np.arange(len(token_counts)) + block_scores.first_line, token_counts)
    positions = np.arange(1, len(line_numbers) + 1) - np.repeat(
        token_counts.cumsum() - token_counts, token_counts
    )
    positions[: token_counts[0]] += block_scores.preceding_token_count
    surprisals = tokens.log10_probs * -LOG2_OF_10
    return [
        line_numbers,
        positions,
        tokens.offsets,
        tokens.log10_probs,
        surprisals,
        tokens.match_lengths,
        tokens.oov_flags,
    ]
