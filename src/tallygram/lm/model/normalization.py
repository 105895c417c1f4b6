"""Rescaling a back-off model so that the probabilities after every history sum to one.

Let Z(h) be the sum of p(w | h) over the vocabulary, and h' be h without its first word. Each stored
p(w | h) is divided by Z(h), and the back-off weight of h is multiplied by Z(h') / Z(h). That
divides every probability after h by Z(h), so the ratios between the words do not change.
"""

from functools import partial

import numpy as np

from tallygram.execution.chunks import compute_in_chunks
from tallygram.kernels.arrays import Float32s, Float64s, Mask
from tallygram.lm.model.completion import add_missing_suffixes
from tallygram.lm.model.linked_model import (
    EDITING_BYTES_PER_NGRAM,
    NgramLinks,
    compute_total_masses,
    link_levels,
    reserve_level_bytes,
)
from tallygram.lm.model.trie import LOG10_ZERO, BackoffModel, Level
from tallygram.text.vocabulary import BOS

_ROUNDING_ERROR = 2e-6  # A distribution whose sum is this close to 1 is left unchanged.


def normalize_model(input_model: BackoffModel, thread_count: int) -> BackoffModel:
    """Return the model with each distribution divided by its sum.

    A history after which every word has probability zero gets the distribution of its suffix.
    """
    reserve_level_bytes(input_model.ngram_counts, EDITING_BYTES_PER_NGRAM, "normalizing the model")
    model = add_missing_suffixes(input_model, thread_count)
    linked_levels = link_levels(model.levels, thread_count)
    log10_totals = [
        compute_in_chunks(partial(_compute_log10_totals, totals), len(totals), thread_count)
        for totals in compute_total_masses(linked_levels, thread_count)
    ]
    levels: list[Level] = []
    for order_index, (level, linked) in enumerate(zip(model.levels, linked_levels, strict=True)):
        lower_log10_probs = levels[-1].log10_probs if levels else np.full(1, LOG10_ZERO, np.float32)
        level = level._replace(
            log10_probs=_normalize_probs(
                level, linked.links, log10_totals[order_index], lower_log10_probs, thread_count
            )
        )
        if order_index + 1 < model.order:
            totals, lower_totals = log10_totals[order_index + 1], log10_totals[order_index]
            level = level._replace(
                log10_backoffs=_normalize_backoffs(
                    level, linked.links, totals, lower_totals, thread_count
                )
            )
        levels.append(level)
    return model._replace(levels=levels)


def _compute_log10_totals(totals: Float64s, rows: slice) -> Float64s:
    """Return log10 Z(h): 0 where Z(h) is one up to rounding, and -inf where it is zero."""
    with np.errstate(divide="ignore"):
        return np.where(np.abs(totals[rows] - 1) < _ROUNDING_ERROR, 0.0, np.log10(totals[rows]))


def _normalize_probs(
    level: Level,
    links: NgramLinks,
    log10_totals: Float64s,
    lower_log10_probs: Float32s,
    thread_count: int,
) -> Float32s:
    """Return the new log10 probabilities of `level`. `lower_log10_probs` are already normalized."""

    def compute_chunk(rows: slice) -> Float32s:
        old_values, totals = level.log10_probs[rows], log10_totals[links.parents[rows]]
        with np.errstate(invalid="ignore"):
            values = np.minimum(old_values - totals, 0.0)
        values = np.where(_is_zero(old_values), old_values, values)
        values = np.where(totals == -np.inf, lower_log10_probs[links.suffixes[rows]], values)
        return np.where(level.words[rows] == BOS, old_values, values).astype(np.float32)

    return compute_in_chunks(compute_chunk, len(level.words), thread_count)


def _normalize_backoffs(
    level: Level,
    links: NgramLinks,
    log10_totals: Float64s,
    lower_log10_totals: Float64s,
    thread_count: int,
) -> Float32s:
    """Return the new log10 back-off weights of `level`, whose n-grams are the histories."""

    def compute_chunk(rows: slice) -> Float32s:
        old_values, totals = level.log10_backoffs[rows], log10_totals[rows]
        with np.errstate(invalid="ignore"):
            values = old_values + lower_log10_totals[links.suffixes[rows]] - totals
        values = np.where(_is_zero(old_values), LOG10_ZERO, np.maximum(values, LOG10_ZERO))
        return np.where(totals == -np.inf, 0.0, values).astype(np.float32)

    return compute_in_chunks(compute_chunk, len(level.words), thread_count)


def _is_zero(log10_values: Float32s) -> Mask:
    return log10_values <= LOG10_ZERO
