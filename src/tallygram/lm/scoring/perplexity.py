"""Perplexity and its interval, from running sums."""

import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tallygram.errors import TextError
from tallygram.lm.scoring.lines import LOG2_OF_10, BlockScores
from tallygram.stats.ratio import RatioSums, compute_ratio_interval


@dataclass(frozen=True)
class Perplexity:
    """The result of `Model.perplexity`. Unknown words are scored as `<unk>`.

    Attributes:
        perplexity: The perplexity over all tokens.
        interval: Its confidence interval, or None if undefined; `note` then gives the reason.
        perplexity_without_oov: The perplexity over in-vocabulary tokens.
        cross_entropy_bits: The cross-entropy per token.
        log10_prob: The log10 probability of the text.
        sentences: The number of sentences.
        tokens: The number of words and `</s>` markers.
        oov: The number of out-of-vocabulary words.
        zero_probability_tokens: The number of tokens with probability 0.
        confidence: The confidence level.
        interval_method: The name of the interval method.
        interval_unit: The unit assumed independent, `sentence` or `record`.
        note: Why `interval` is None.
    """

    perplexity: float
    interval: tuple[float, float] | None
    perplexity_without_oov: float
    cross_entropy_bits: float
    log10_prob: float
    sentences: int
    tokens: int
    oov: int
    zero_probability_tokens: int
    confidence: float
    interval_method: str = "Student's t for a ratio of sums"
    interval_unit: str = "sentence"
    note: str | None = None


class PerplexitySums(NamedTuple):
    """The additive statistics of one block, from which perplexity is computed."""

    # Sums over records or sentences, of y = negative log10 probability and x = token count.
    loss: RatioSums
    sentence_count: int
    log10_prob_without_oov: float
    oov_count: int
    zero_prob_count: int


def compute_perplexity_sums(block_scores: BlockScores) -> PerplexitySums:
    """Reduce a block's scores to additive statistics."""
    lines = block_scores.lines
    log10_probs, token_counts = lines.log10_probs, lines.token_counts
    if block_scores.record_starts is not None:  # The sentences of one record are not independent.
        log10_probs = np.add.reduceat(log10_probs, block_scores.record_starts)
        token_counts = np.add.reduceat(token_counts, block_scores.record_starts)
    has_tokens = token_counts > 0
    return PerplexitySums(
        RatioSums.from_arrays(-log10_probs[has_tokens], token_counts[has_tokens]),
        int(np.count_nonzero(lines.token_counts)),
        float(lines.known_log10_probs.sum()),
        int(lines.oov_counts.sum()),
        int(lines.zero_prob_counts.sum()),
    )


def summarize_perplexity(
    block_sums: Iterable[PerplexitySums], confidence: float, source: str
) -> Perplexity:
    """Combine the blocks' sums into a `Perplexity`. `source` names the text in errors."""
    loss, log10_prob_without_oov = RatioSums(), 0.0
    oov_count = zero_prob_count = sentence_count = 0
    for block in block_sums:
        loss = loss.add(block.loss)
        log10_prob_without_oov += block.log10_prob_without_oov
        oov_count += block.oov_count
        zero_prob_count += block.zero_prob_count
        sentence_count += block.sentence_count
    if loss.unit_count == 0:
        raise TextError(f"{source}: there are no sentences. Expected one sentence per line.")
    bounds = compute_ratio_interval(loss, confidence)
    unit = "sentence" if sentence_count == loss.unit_count else "record"
    return Perplexity(
        perplexity=compute_power_of_ten(loss.ratio),
        interval=bounds
        and (compute_power_of_ten(max(bounds[0], 0.0)), compute_power_of_ten(bounds[1])),
        perplexity_without_oov=compute_power_of_ten(-log10_prob_without_oov / (loss.x - oov_count)),
        cross_entropy_bits=loss.ratio * LOG2_OF_10,
        log10_prob=-loss.y,
        sentences=sentence_count,
        tokens=round(loss.x),
        oov=oov_count,
        zero_probability_tokens=zero_prob_count,
        confidence=confidence,
        interval_unit=unit,
        note=None if bounds else _explain_missing_interval(loss.unit_count, unit, zero_prob_count),
    )


def _explain_missing_interval(unit_count: int, unit: str, zero_prob_count: int) -> str:
    if zero_prob_count:
        return (
            f"The model gives probability zero to {zero_prob_count:,} of the tokens, "
            "so perplexity is infinite and has no interval."
        )
    if unit_count == 1:
        return f"One {unit} gives no interval: the variance needs at least 2 {unit}s."
    return f"These {unit}s all have the same perplexity, so zero variance gives no interval."


def compute_power_of_ten(exponent: float) -> float:
    """Return 10 ** `exponent`, or infinity on overflow."""
    return math.inf if exponent > sys.float_info.max_10_exp else float(10**exponent)
