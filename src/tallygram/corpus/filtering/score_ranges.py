"""The range of scores to keep, and its computation from quantiles in constant memory.

A score file holds a row of float64s for each document of a shard, from `FilterJob.score_batch`.
A document's position is `get_shard_position(shard_index)` plus its index in the shard.
"""

import math
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

import numpy as np

from tallygram.corpus.filtering.job import RANKED_SCORE_INDEX, REASON_INDEX
from tallygram.errors import ModelError
from tallygram.kernels.arrays import Array, Float64s, Mask

_BATCH_ROW_COUNT = 1 << 15
_DIGIT_BITS = 16  # Bits of a sort key that one pass of the radix selection determines.
_DOCUMENT_INDEX_BITS = 40  # The low bits of a position; the shard index is above them.
_SIGN_BIT = np.uint64(1 << 63)
_MAX_POSITION = (1 << 63) - 1

type QuantileRange = tuple[float, float]  # (low, high), with 0 <= low < high <= 1.


class ScoreRange(NamedTuple):
    """A closed range of (score, position) pairs. A document without a score is outside it."""

    low: float = -math.inf
    high: float = math.inf
    low_position: int = 0  # Position of the first document kept among those that score `low`.
    high_position: int = _MAX_POSITION  # Likewise, the last among those that score `high`.

    def select_documents(self, scores: Float64s, first_position: int) -> Mask:
        """Return which of the consecutive documents from `first_position` are in the range."""
        positions = first_position + np.arange(len(scores))
        mask: Mask = np.where(
            positions >= self.low_position, scores >= self.low, scores > self.low
        ) & np.where(positions <= self.high_position, scores <= self.high, scores < self.high)
        return mask


def get_shard_position(shard_index: int) -> int:
    """Return the position of a shard's first document."""
    return shard_index << _DOCUMENT_INDEX_BITS


def read_scores(file: IO[bytes], row_count: int, column_count: int) -> Float64s:
    """Read the next `row_count` rows of a score file, or fewer at its end."""
    data = file.read(8 * row_count * column_count)
    return np.frombuffer(data, np.float64).reshape(-1, column_count)


def compute_quantile_rank(quantile: float, document_count: int) -> int:
    """Return the number of documents below `quantile`, rounded down."""
    # The factor cancels floating-point error: 0.29 * 100 is 28.999999999999996.
    return math.floor(quantile * document_count * (1 + 1e-15))


def compute_quantile_range(
    paths: Sequence[str], column_count: int, low: float, high: float
) -> ScoreRange:
    """Return the range of the documents ranked from `low` × n up to `high` × n in all score files.

    Those ranks are rounded down and equal scores are ranked by position, so adjacent ranges
    partition the documents. A limit among infinite scores is an error: their order is undefined.
    """
    scored_count = finite_count = 0
    for _, scores in _iterate_scores(paths, column_count):
        scored_count += int(np.count_nonzero(~np.isnan(scores)))
        finite_count += int(np.count_nonzero(scores < math.inf))
    start, stop = (compute_quantile_rank(quantile, scored_count) for quantile in (low, high))
    for quantile, rank in ((low, start), (high, stop)):
        if finite_count < rank < scored_count:
            raise ModelError(
                f"A model gives probability zero to {scored_count - finite_count:,} of "
                f"{scored_count:,} documents, so they cannot be ranked, and quantile {quantile:g} "
                "falls among them. Use a smoothed model that has <unk>, or replace --quantiles "
                f"with --max 1e308 to keep the other {finite_count:,}."
            )
    if start == stop:
        return ScoreRange(math.inf, -math.inf)
    score_range = ScoreRange()
    if start:
        score, position = _select_rank(paths, column_count, start)
        score_range = score_range._replace(low=score, low_position=position)
    if stop < scored_count:
        score, position = _select_rank(paths, column_count, stop - 1)
        score_range = score_range._replace(high=score, high_position=position)
    return score_range


def _select_rank(paths: Sequence[str], column_count: int, rank: int) -> tuple[float, int]:
    """Return the score and position of the document that has `rank` others before it.

    This is a radix selection: each pass over the files determines one digit of the score's key.
    """
    key, radix = 0, 1 << _DIGIT_BITS
    for shift in range(64 - _DIGIT_BITS, -1, -_DIGIT_BITS):
        histogram = np.zeros(radix, np.int64)
        for _, scores in _iterate_scores(paths, column_count):
            keys = _compute_sort_keys(scores[~np.isnan(scores)])
            digits = (keys ^ np.uint64(key)) >> np.uint64(shift)
            histogram += np.bincount(digits[digits < radix].view(np.int64), minlength=radix)
        digit = int(histogram.cumsum().searchsorted(rank, "right"))
        key, rank = key | digit << shift, rank - int(histogram[:digit].sum())
    for position, scores in _iterate_scores(paths, column_count):
        tie_indices = np.flatnonzero(_compute_sort_keys(scores) == np.uint64(key))
        if rank < len(tie_indices):
            return float(scores[tie_indices[rank]]), position + int(tie_indices[rank])
        rank -= len(tie_indices)
    raise AssertionError("the score files changed during selection")


def _compute_sort_keys(scores: Float64s) -> Array:
    """Map scores to unsigned integers in the same order. Adding 0.0 turns -0.0 into 0.0."""
    bits = (scores + 0.0).view(np.uint64)
    return np.where(bits & _SIGN_BIT, ~bits, bits ^ _SIGN_BIT)


def _iterate_scores(paths: Sequence[str], column_count: int) -> Iterator[tuple[int, Float64s]]:
    """Yield the position of each batch's first document, and the batch's ranked scores.

    A document that a rule rejects is not ranked, and gets NaN.
    """
    for shard_index, path in enumerate(paths):
        position = get_shard_position(shard_index)
        with open(path, "rb") as file:
            while len(scores := read_scores(file, _BATCH_ROW_COUNT, column_count)):
                is_rejected = scores[:, REASON_INDEX] > 0
                yield position, np.where(is_rejected, math.nan, scores[:, RANKED_SCORE_INDEX])
                position += len(scores)
