"""Estimating the model that a `Plan` specifies, lowest order first, in batches of histories."""

from typing import NamedTuple

import numpy as np

from tallygram.execution.threads import map_all, map_ranges
from tallygram.files import progress
from tallygram.kernels.arrays import Array, Float32s, Float64s, Mask, Uint32s, allocate_empty
from tallygram.kernels.integer_arrays import (
    WideCounts,
    compute_balanced_bounds,
    compute_parent_indices,
    get_wide_count,
)
from tallygram.kernels.kernel import kernel
from tallygram.kernels.logarithms import store_log10
from tallygram.kernels.primitives import select
from tallygram.lm.counts.ngrams import CountLevel
from tallygram.lm.model.trie import LOG10_ZERO, Level, make_level
from tallygram.lm.training.smoothing.interpolation import (
    NgramBatch,
    apply_backoff,
    apply_interpolation,
    apply_srilm_rule,
    distribute_unigram_leftover,
)
from tallygram.lm.training.smoothing.plan import HistorySums, Plan, Smoothing
from tallygram.text.vocabulary import BOS

_NGRAMS_PER_TASK = 1 << 16


class OrderPlan(NamedTuple):
    """The part of a `Plan` that applies to one order."""

    smoothing: Smoothing
    is_lowest: bool
    is_highest: bool
    is_closed_vocabulary: bool
    predicted_word_count: int  # The number of kept words, excluding `<s>`.

    @classmethod
    def from_plan(cls, plan: Plan, order_index: int, predicted_word_count: int) -> OrderPlan:
        is_highest = order_index + 1 == len(plan.smoothings)
        return cls(
            plan.smoothings[order_index],
            order_index == 0,
            is_highest,
            plan.is_closed_vocabulary,
            predicted_word_count,
        )

    def make_uniform_probs(self) -> Array:
        """Return the uniform order-0 probability as a one-element array."""
        # Backing off divides by one minus a sum of probabilities, which needs double precision.
        return np.array(
            [1 / self.predicted_word_count],
            np.float32 if self.smoothing.compute_weights else np.float64,
        )


class Successors(NamedTuple):
    """All n-grams that extend a contiguous range of histories."""

    first_history: int
    child_offsets: Uint32s  # Relative to the first n-gram.
    counts: Array  # The counts from the order's `Smoothing`.
    keep_mask: Mask | None
    lower_probs: Array  # Probabilities of the order below.
    suffixes: Uint32s  # The index of each n-gram's suffix in `lower_probs`.
    explicit_fractions: Float64s | None = None  # See `_compute_explicit_fractions`.


class OrderEstimates(NamedTuple):
    """The probabilities of one order's n-grams, and the back-off weights of their histories."""

    probs: Array  # The next order's `lower_probs`. Empty at the highest order.
    log10_probs: Float32s
    log10_weights: Float32s  # The back-off weight of each history.


def estimate_levels(
    levels: list[CountLevel],
    plan: Plan,
    keep_masks: list[Mask | None],
    thread_count: int,
    base_probs: Array | None = None,
) -> list[Level]:
    """Return the probabilities and back-off weights of all n-grams, as trie levels.

    The mass of an n-gram outside `keep_masks` is added to its history's back-off weight. Unigrams
    are interpolated with `base_probs` (one per word), which defaults to the uniform distribution.
    """
    word_mask = keep_masks[0]
    word_count = len(levels[0].words) if word_mask is None else int(np.count_nonzero(word_mask))
    predicted_word_count = word_count - 1  # `<s>` is never predicted.
    if base_probs is None:
        lower_probs = OrderPlan.from_plan(plan, 0, predicted_word_count).make_uniform_probs()
    else:
        lower_probs = base_probs
        levels = [levels[0]._replace(suffixes=levels[0].words), *levels[1:]]
    log10_probs, log10_weights = [], []
    with progress.track_task("Smoothing", sum(len(level.words) for level in levels)) as advance:
        for order_index, (level, keep_mask) in enumerate(zip(levels, keep_masks, strict=True)):
            order_plan = OrderPlan.from_plan(plan, order_index, predicted_word_count)
            counts = order_plan.smoothing.counts[:]
            fractions = (
                _compute_explicit_fractions(levels[order_index - 1], level) if order_index else None
            )
            successors = Successors(
                0, level.child_offsets, counts, keep_mask, lower_probs, level.suffixes, fractions
            )
            lower_probs, probs, weights = estimate_order(order_plan, successors, thread_count)
            del successors  # It holds the previous order's probabilities.
            log10_probs.append(probs)
            log10_weights.append(weights)
            advance(len(probs))
    log10_probs[0][BOS] = plan.bos_log10_prob
    log10_backoffs = [*log10_weights[1:], np.empty(0, np.float32)]
    return map_all(
        lambda i: make_level(
            levels[i].words, log10_probs[i], log10_backoffs[i], levels[i].child_offsets
        ),
        range(len(levels)),
        thread_count,
    )


def estimate_order(
    order_plan: OrderPlan, successors: Successors, thread_count: int
) -> OrderEstimates:
    """Return the probabilities of `successors` and the back-off weights of their histories."""
    first_history, child_offsets, counts, keep_mask, lower_probs, suffixes, explicit_fractions = (
        successors
    )
    smoothing = order_plan.smoothing
    result = OrderEstimates(
        allocate_empty(0 if order_plan.is_highest else len(counts), lower_probs.dtype.type),
        allocate_empty(len(counts), np.float32),
        allocate_empty(len(child_offsets) - 1, np.float32),
    )

    def estimate_batch(start: int, stop: int) -> None:
        ngrams = slice(int(child_offsets[start]), int(child_offsets[stop]))
        parents = compute_parent_indices(child_offsets[start : stop + 1], ngrams.start, ngrams.stop)
        sums, masses = _SuccessorSums(*np.zeros((3, stop - start))), np.empty(len(parents))
        _apply_discounts(
            WideCounts.from_array(counts[ngrams]),
            smoothing.discounts,
            parents,
            sums,
            masses,
        )
        histories = HistorySums(slice(first_history + start, first_history + stop), *sums)
        batch = NgramBatch(
            masses, parents, suffixes[ngrams], None if keep_mask is None else keep_mask[ngrams]
        )
        fractions = None if explicit_fractions is None else explicit_fractions[start:stop]
        # A history without successors has a total of 0.
        with np.errstate(divide="ignore", invalid="ignore"):
            if smoothing.compute_weights and smoothing.srilm_rule:
                weights = apply_srilm_rule(
                    batch,
                    histories,
                    smoothing.compute_weights,
                    lower_probs,
                    smoothing.srilm_rule,
                    is_lowest=order_plan.is_lowest,
                )
            elif smoothing.compute_weights:
                weights = apply_interpolation(
                    batch, histories, smoothing.compute_weights, lower_probs, fractions
                )
            elif order_plan.is_lowest:
                weights = distribute_unigram_leftover(
                    batch, histories, order_plan.is_closed_vocabulary
                )
            else:
                if fractions is not None:
                    histories = histories._replace(totals=np.rint(histories.totals / fractions))
                weights = apply_backoff(
                    batch, histories, lower_probs, order_plan.predicted_word_count
                )
        if not order_plan.is_highest:
            result.probs[ngrams] = masses
        store_log10(masses, 10**LOG10_ZERO, 1.0, result.log10_probs[ngrams])
        store_log10(weights, 10**LOG10_ZERO, np.inf, result.log10_weights[start:stop])

    map_ranges(
        estimate_batch, compute_balanced_bounds(child_offsets, _NGRAMS_PER_TASK), thread_count
    )
    return result


def _compute_explicit_fractions(histories: CountLevel, level: CountLevel) -> Float64s | None:
    """Return, per history, the sum of its n-grams' counts divided by its own count.

    This is below 1 if a count file lists only the most frequent n-grams.

    Return None if the list is not truncated. A list that contains a count of 1 is assumed to be
    complete: without sentence markers, a history's count also exceeds the sum of its n-grams'
    counts wherever it ends a sentence.
    """
    # Testing a short prefix first avoids a full pass in the usual case.
    if not len(level.counts) or level.counts[:1024].min() <= 1 or level.counts.min() <= 1:
        return None
    totals = np.diff(np.append(0, level.counts.cumsum(dtype=np.int64))[level.child_offsets])
    is_truncated = (totals > 0) & (totals < histories.counts)
    if not is_truncated.any():
        return None
    fractions: Float64s = np.where(is_truncated, totals / histories.counts.clip(1), 1.0)
    return fractions


class _SuccessorSums(NamedTuple):
    """The output arrays of `_apply_discounts`, as in `HistorySums`."""

    totals: Float64s
    successor_counts: Float64s
    discount_sums: Float64s


@kernel
def _apply_discounts(
    counts: WideCounts,
    discounts: Float64s,
    parents: Uint32s,
    sums: _SuccessorSums,
    masses: Float64s,
) -> None:
    """Set each n-gram's mass to c - D(c), and sum over each history into the zeroed `sums`."""
    previous_parent, total, successor_count = -1, 0, 0
    for i in range(len(parents)):
        count, parent = get_wide_count(counts, i), parents[i]
        discount = discounts[min(count, len(discounts) - 1)]
        masses[i] = count - discount
        total = select(parent == previous_parent, total, 0) + count
        successor_count = select(parent == previous_parent, successor_count, 0) + (count > 0)
        sums.totals[parent], sums.successor_counts[parent] = total, successor_count
        sums.discount_sums[parent] += discount  # A `select` of floats would compile to a branch.
        previous_parent = parent
