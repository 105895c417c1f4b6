"""Combining an order with the next lower one, by interpolation or by back-off.

Each function converts a batch's masses to probabilities in place, and returns the back-off weights
of its histories. An n-gram's *mass* is its discounted count. It is *explicit* if the model stores
it. In formulas, h is a history, w a word, and h' is h without its first word.
"""

from typing import NamedTuple

import numpy as np

from tallygram.kernels.arrays import Array, Bytes, Float32s, Float64s, Mask, Uint32s
from tallygram.kernels.kernel import kernel
from tallygram.kernels.primitives import prefetch
from tallygram.lm.training.smoothing.plan import HistorySums, SrilmRule, WeightFunction
from tallygram.text.vocabulary import BOS
lazy from tallygram.lm.model.backoff import convert_to_linear

_MIN_LEFTOVER_MASS = 3e-6  # The same value as in SRILM.
_PREFETCH_DISTANCE = 48  # In loop iterations.
_MIN_UNSEEN_LOWER_MASS = 1e-15  # Prevents division by zero.
# Too small to change another word's stored probability.
_CLOSED_VOCABULARY_LEFTOVER_MASS = 1e-9


class NgramBatch(NamedTuple):
    """The n-grams of a contiguous range of histories."""

    masses: Float64s  # The discounted counts, c - D(c).
    parents: Uint32s  # Relative to the batch's first history.
    suffixes: Uint32s  # The index of each n-gram's suffix in the next lower order.
    keep_mask: Mask | None  # False for pruned n-grams. None keeps all.


def apply_interpolation(
    batch: NgramBatch,
    histories: HistorySums,
    compute_weights: WeightFunction,
    lower_probs: Float32s,
    explicit_fractions: Float64s | None,
) -> Float64s:
    """Compute p(w | h) = scale(h) mass(hw) + reserved(h) p(w | h')."""
    scales, reserved = compute_weights(histories)
    # The mass of n-grams missing from a truncated list goes to the lower order.
    if explicit_fractions is not None:
        scales, reserved = scales * explicit_fractions, 1 - (1 - reserved) * explicit_fractions
    is_unseen = histories.totals == 0
    np.putmask(scales, is_unseen, 0.0)
    np.putmask(reserved, is_unseen, 1.0)
    if batch.keep_mask is not None:
        reserved += scales * np.bincount(
            batch.parents, batch.masses * ~batch.keep_mask, len(scales)
        )
    _interpolate_masses(batch.masses, batch.parents, scales, reserved, batch.suffixes, lower_probs)
    return reserved


def apply_backoff(
    batch: NgramBatch, histories: HistorySums, lower_probs: Float64s, predicted_word_count: int
) -> Float64s:
    """Give each history's leftover mass to its unseen words, in proportion to `lower_probs`."""
    explicit_counts, masses, lower_masses = _sum_kept_ngrams(batch, histories, lower_probs)
    # If every word follows a history explicitly, none can receive its leftover mass.
    is_complete = explicit_counts == predicted_word_count
    totals = np.where(is_complete, masses, ensure_leftover_mass(histories.totals, masses))
    np.divide(batch.masses, totals.take(batch.parents), out=batch.masses)
    weights = (1 - masses / totals) / np.maximum(1 - lower_masses, _MIN_UNSEEN_LOWER_MASS)
    return np.where(is_complete | (explicit_counts == 0), 1.0, weights)


def distribute_unigram_leftover(
    batch: NgramBatch, histories: HistorySums, is_closed_vocabulary: bool
) -> Float64s:
    """Divide the leftover unigram mass equally among the unseen words, or all if none is unseen."""
    is_word = (
        np.ones(len(batch.masses), np.bool_) if batch.keep_mask is None else batch.keep_mask.copy()
    )
    is_word[BOS] = False
    mass, is_recipient = batch.masses[is_word].sum(), is_word & (batch.masses == 0)
    total = histories.totals[0]
    if is_recipient.any():
        total = (
            total / (1 - _CLOSED_VOCABULARY_LEFTOVER_MASS)
            if is_closed_vocabulary
            else ensure_leftover_mass(total, mass)
        )
    is_recipient = is_recipient if is_recipient.any() else is_word
    np.divide(batch.masses, total, out=batch.masses)
    batch.masses[is_recipient] += (1 - mass / total) / np.count_nonzero(is_recipient)
    return np.ones(1)


def apply_srilm_rule(
    batch: NgramBatch,
    histories: HistorySums,
    compute_weights: WeightFunction,
    lower_probs: Float64s,
    rule: SrilmRule,
    *,
    is_lowest: bool,
) -> Float64s:
    """Interpolate the kept n-grams, and give the pruned ones their backed-off probabilities."""
    explicit_counts, masses, lower_masses = _sum_kept_ngrams(batch, histories, lower_probs)
    scales, reserved = compute_weights(histories)
    np.putmask(scales, explicit_counts == 0, 0.0)
    np.putmask(reserved, (explicit_counts == 0) | (not rule.interpolates), 0.0)
    if rule.reserves_mass:
        # If a history leaves no mass for unseen words, disable its interpolation and increment its
        # total count until it does.
        is_exhausted = scales * masses + reserved * lower_masses > 1 - _MIN_LEFTOVER_MASS
        is_exhausted &= histories.successor_counts < rule.event_count
        indices = np.flatnonzero(is_exhausted)
        scales[indices] = 1 / ensure_leftover_mass(1 / scales[indices], masses[indices])
        reserved[indices] = 0.0
    probs, suffix_probs = batch.masses, lower_probs.take(batch.suffixes)
    probs *= scales.take(batch.parents)
    probs += reserved.take(batch.parents) * suffix_probs
    if batch.keep_mask is not None:
        probs *= batch.keep_mask
    _round_through_float32_log10(probs)
    if is_lowest:
        add_srilm_unigram_leftover(probs, rule.event_mask)
        return np.ones(1)
    explicit_masses = np.bincount(batch.parents, probs, len(scales))
    weights, factors = compute_srilm_backoff_weights(explicit_masses, lower_masses)
    if (factors != 1).any():
        probs *= factors.take(batch.parents)
    if batch.keep_mask is not None:
        np.putmask(probs, ~batch.keep_mask, weights.take(batch.parents) * suffix_probs)
    return weights


def compute_srilm_backoff_weights(
    explicit_masses: Float64s, lower_masses: Float64s
) -> tuple[Float64s, Float64s]:
    """Return each history's back-off weight, and the factor on its explicit probabilities.

    The arguments are the sums of p(w | h) and of p(w | h') over each history's explicit words. If
    those words have all the lower order's mass, they are rescaled to sum to one.
    """
    leftover_masses = 1 - explicit_masses
    has_leftover = leftover_masses >= _MIN_LEFTOVER_MASS
    can_back_off = 1 - lower_masses >= _MIN_LEFTOVER_MASS
    weights = np.where(can_back_off | (leftover_masses <= -_MIN_LEFTOVER_MASS), 0.0, 1.0)
    np.divide(leftover_masses, 1 - lower_masses, out=weights, where=has_leftover & can_back_off)
    factors = np.ones(len(weights))
    is_rescaled = has_leftover & ~can_back_off & (explicit_masses > 0)
    np.divide(1, explicit_masses, out=factors, where=is_rescaled)
    return weights, factors


def add_srilm_unigram_leftover(probs: Float64s, event_mask: Mask) -> None:
    """Add the mass that `probs` lack to the words of `event_mask`, in place and in equal parts.

    If some of those words have probability zero, only they receive mass.
    """
    leftover_mass, is_unseen = 1 - probs.sum(), event_mask & (probs == 0)
    if leftover_mass >= _MIN_LEFTOVER_MASS:
        is_recipient = is_unseen if is_unseen.any() else event_mask
        probs[is_recipient] += leftover_mass / np.count_nonzero(is_recipient)


def ensure_leftover_mass(totals: Array, masses: Array | float) -> Array:
    """Return `totals`, incremented as in SRILM until each exceeds its `masses`."""
    increments = np.ceil(masses / (1 - _MIN_LEFTOVER_MASS) - totals)
    adjusted_totals: Array = totals + np.maximum(increments, 0)
    return adjusted_totals


def _round_through_float32_log10(probs: Float64s) -> None:
    """Round `probs` in place as SRILM stores them. A small leftover mass depends on that."""
    is_positive = probs > 0
    probs[is_positive] = convert_to_linear(np.log10(probs[is_positive]).astype(np.float32))


def _sum_kept_ngrams(
    batch: NgramBatch, histories: HistorySums, lower_probs: Float64s
) -> _ExplicitSums:
    sums = _ExplicitSums(*np.zeros((3, len(histories.totals))))
    keep_mask = np.empty(0, np.bool_) if batch.keep_mask is None else batch.keep_mask
    _sum_explicit_ngrams(
        batch.masses, batch.parents, batch.suffixes, keep_mask.view(np.uint8), lower_probs, sums
    )
    return sums


@kernel
def _interpolate_masses(
    masses: Float64s,
    parents: Uint32s,
    scales: Float64s,
    reserved: Float64s,
    suffixes: Uint32s,
    lower_probs: Float32s,
) -> None:
    for i in range(len(masses)):
        prefetch(lower_probs, suffixes[min(i + _PREFETCH_DISTANCE, len(masses) - 1)])
        parent = parents[i]
        masses[i] = scales[parent] * masses[i] + reserved[parent] * lower_probs[suffixes[i]]


class _ExplicitSums(NamedTuple):
    """Per history: its kept n-grams' number, total mass and total lower-order probability."""

    ngram_counts: Float64s
    masses: Float64s
    lower_masses: Float64s


@kernel
def _sum_explicit_ngrams(
    masses: Float64s,
    parents: Uint32s,
    suffixes: Uint32s,
    keep_mask: Bytes,
    lower_probs: Float64s,
    sums: _ExplicitSums,
) -> None:
    """Add each kept n-gram to its history's `sums`. An empty `keep_mask` keeps all."""
    for i in range(len(masses)):
        prefetch(lower_probs, suffixes[min(i + _PREFETCH_DISTANCE, len(masses) - 1)])
        parent, is_kept = parents[i], keep_mask[i] if len(keep_mask) else 1
        sums.ngram_counts[parent] += is_kept
        sums.masses[parent] += is_kept * masses[i]
        sums.lower_masses[parent] += is_kept * lower_probs[suffixes[i]]
