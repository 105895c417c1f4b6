"""A document's perplexity, and its difference in cross-entropy between two models."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tallygram.errors import OptionError, validate_integer
from tallygram.kernels.arrays import Array, Float64s
from tallygram.lm.editing.unknown_words import (
    compute_unknown_penalty,
    count_contrast_unk_types,
    count_unk_types,
)
from tallygram.lm.scoring.lines import LOG2_OF_10, BlockScores
from tallygram.lm.scoring.loaded_model import LoadedModel
from tallygram.lm.scoring.scorer import Scorer
from tallygram.text.blocks import Block
from tallygram.text.records import get_record_starts

SCORE_COLUMNS = ("perplexity", "oov_share")
CONTRAST_COLUMNS = ("contrast_perplexity", "cross_entropy_difference_bits")


class WordTotals(NamedTuple):
    """Counts of words, OOV words and misplaced sentence markers under the primary model."""

    word_count: int = 0
    oov_count: int = 0
    misplaced_marker_count: int = 0


def score_documents(
    block: Block,
    scorers: Sequence[Scorer],
    unk_types: Sequence[int],
    unknown_penalty: float,
    keep_blank_lines: bool,
) -> tuple[Float64s, WordTotals]:
    """Return a float64 array of shape (document count, column count), and the word totals.

    The columns are `SCORE_COLUMNS`, followed by `CONTRAST_COLUMNS` if there is a second scorer.
    Each model's probability of `<unk>` is divided by its `unk_types`. The first also loses
    `unknown_penalty`, a log10 probability, for each word that neither model knows. A document
    without words has NaN throughout. The scorers must have the same tokenizer.
    """
    record_starts = get_record_starts(block)

    def sum_by_document(line_values: Array) -> Float64s:
        return np.add.reduceat(line_values, record_starts, dtype=np.float64)

    results = []
    for scorer in scorers:
        results.append(
            scorer.score_block(block, 1, keep_blank_lines, per_token=unknown_penalty > 0)
        )
        block = block._replace(lines=block.lines._replace(data=results[-1].text), tokenized=True)
    token_counts = sum_by_document(results[0].lines.token_counts)
    word_counts = token_counts - sum_by_document(results[0].lines.token_counts > 0)
    oov_counts = [sum_by_document(result.lines.oov_counts) for result in results]
    with np.errstate(all="ignore"):
        negative_log10_probs = [
            oov_count * math.log10(type_count) - sum_by_document(result.lines.log10_probs)
            for result, oov_count, type_count in zip(results, oov_counts, unk_types, strict=True)
        ]
        if unknown_penalty > 0:
            negative_log10_probs[0] += unknown_penalty * sum_by_document(
                _count_common_oov(*results)
            )
        entropies = [
            np.where(word_counts > 0, loss / token_counts, np.nan) for loss in negative_log10_probs
        ]
        columns = [10 ** entropies[0], oov_counts[0] / word_counts]
        if len(scorers) > 1:  # Moore and Lewis (2010). Probability zero in either model ranks last.
            is_infinite = np.isinf(entropies).any(axis=0)
            difference = np.where(is_infinite, np.inf, entropies[0] - entropies[1])
            columns += [10 ** entropies[1], difference * LOG2_OF_10]
    totals = WordTotals(
        int(word_counts.sum()), int(oov_counts[0].sum()), results[0].misplaced_marker_count
    )
    return np.stack(columns, axis=1), totals


def resolve_unk_types(
    models: Sequence[LoadedModel], unk_types: int | Sequence[int] | None
) -> tuple[tuple[int, ...], float]:
    """Return each model's `unk_types`, and the log10 penalty for a word that no model knows."""
    if not models:
        return (), 0.0
    if unk_types is None:
        if len(models) == 1:
            return (count_unk_types(models[0]),), 0.0
        type_counts = count_contrast_unk_types(models)
        return type_counts, compute_unknown_penalty(models, type_counts)
    values = list(unk_types) if isinstance(unk_types, Iterable) else [unk_types]
    if len(values) not in (1, len(models)):
        raise OptionError(
            f"unk_types must have one value, or one per model ({len(models)}), got {len(values)}."
        )
    if len(values) == 1:
        values *= len(models)
    return tuple(validate_integer("unk_types", value, 1, 10**18) for value in values), 0.0


def _count_common_oov(primary: BlockScores, contrast: BlockScores) -> Array:
    """Count, for each line, the tokens that neither model knows."""
    token_indices = np.flatnonzero(primary.tokens.oov_flags & contrast.tokens.oov_flags)
    return np.diff(token_indices.searchsorted(primary.lines.token_counts.cumsum()), prepend=0)
