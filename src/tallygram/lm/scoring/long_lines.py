"""Scoring very long lines in parts, so that memory use does not depend on line length."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Protocol

import numpy as np

from tallygram.files.reading import count_lines
from tallygram.lm.model.layout import Layout
from tallygram.lm.scoring.lines import BlockScores, LineScores, TokenScores
from tallygram.text.blocks import Block
from tallygram.text.sources import validate_text
from tallygram.text.tokenizer import Tokenizer

# Bytes of text per task when scoring each token, whose output is far larger than the input.
_PER_TOKEN_BLOCK_BYTES = 1 << 17


class BlockScorer(Protocol):
    """The part of `Scorer` that long lines need."""

    model: Layout
    tokenizer: Tokenizer

    def score_block(
        self, block: Block, first_line: int, keep_blank_lines: bool, per_token: bool
    ) -> BlockScores: ...


def make_scoring_tasks(
    scorer: BlockScorer, blocks: Iterable[Block], keep_blank_lines: bool, per_token: bool
) -> Iterator[BlockScores | tuple[Block, int]]:
    """Yield (block, first line number) for complete lines, or the scores of a split line.

    The parts of a split line depend on each other, so they are scored here, in order.
    """
    first_line, long_line = 1, None
    for input_block in blocks:
        max_bytes = _PER_TOKEN_BLOCK_BYTES if per_token else len(input_block.lines.data)
        for block in _split_block(input_block, 0 if long_line else max_bytes, max_bytes):
            if long_line or block.lines.ends_mid_line:
                long_line = long_line or _LongLine(scorer, first_line, keep_blank_lines)
                yield from long_line.score(block, per_token)
                long_line = long_line if block.lines.ends_mid_line else None
            else:
                yield block, first_line
            first_line += block.lines.count - block.lines.ends_mid_line


class _LongLine:
    """The running scores of a line read in parts. Each part's history is the preceding words."""

    def __init__(self, scorer: BlockScorer, line_number: int, keep_blank_lines: bool) -> None:
        self._scorer = scorer
        self._line_number = line_number
        self._keep_blank_lines = keep_blank_lines
        self._history: list[bytes] = []
        self._pending_marker = b""  # A part's final `</s>`: misplaced unless the line ends there.
        # `_sums` has one running total per field of `LineScores`.
        self._sums, self._misplaced_marker_count = np.zeros(len(LineScores._fields)), 0

    def score(self, part: Block, per_token: bool) -> Iterator[BlockScores]:
        """Yield the scores of `part` if `per_token`, else the line's totals at its last part."""
        scorer, ends_mid_line = self._scorer, part.lines.ends_mid_line
        history_length = len(self._history)
        validate_text(part)
        text = b" ".join(
            [*self._history, self._pending_marker, scorer.tokenizer.tokenize_block(part)]
        )
        block = Block(part.lines._replace(data=text), tokenized=True, is_utf8=True)
        block_scores = scorer.score_block(
            block, self._line_number, self._keep_blank_lines, per_token=True
        )
        offsets = block_scores.tokens.offsets[-scorer.model.order - 1 :].tolist()
        self._history = [
            block_scores.text[start:stop].split(None, 1)[0] for start, stop in pairwise(offsets)
        ]
        self._pending_marker = b"</s>" if text.rsplit(None, 1)[-1:] == [b"</s>"] else b""

        part_scores = TokenScores._make(
            column[history_length : -1 if ends_mid_line else None] for column in block_scores.tokens
        )
        log10_probs, preceding_token_count = (
            part_scores.log10_probs,
            int(self._sums[LineScores._fields.index("token_counts")]),
        )
        zero_prob_count = np.isneginf(log10_probs).sum()
        sums = np.array(
            [
                log10_probs.sum(),
                log10_probs[part_scores.oov_flags == 0].sum(),
                len(log10_probs),
                part_scores.oov_flags.sum(),
                zero_prob_count,
            ]
        )
        self._sums = self._sums + sums
        self._misplaced_marker_count += block_scores.misplaced_marker_count
        if per_token or not ends_mid_line:
            row = (sums if per_token else self._sums)[:, None]
            lines = LineScores(*row[:2], *row[2:].astype(np.int64))
            misplaced_marker_count = 0 if ends_mid_line else self._misplaced_marker_count
            yield BlockScores(
                block_scores.text,
                self._line_number,
                lines,
                part_scores,
                misplaced_marker_count,
                preceding_token_count if per_token else 0,
            )


def _split_block(block: Block, first_part_bytes: int, max_bytes: int) -> Iterator[Block]:
    """Split `block` at newlines, into parts of about `first_part_bytes`, then `max_bytes`."""
    lines, start, size = block.lines, 0, first_part_bytes
    if first_part_bytes >= len(lines.data):
        yield block
        return
    while start < len(lines.data):
        data = lines.data[start : lines.data.find(b"\n", start + size) + 1 or None]
        part = lines._replace(data=data, count=count_lines(data))
        yield block._replace(lines=part)
        lines = lines._replace(first_line=part.first_line + part.count)
        start, size = start + len(data), max_bytes
