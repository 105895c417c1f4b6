"""Stolcke's entropy pruning: drop the n-grams whose removal raises relative entropy least."""

import math
from functools import partial
from typing import Literal

import numpy as np

from tallygram.execution.chunks import (
    Selection,
    compute_in_chunks,
    copy_array,
    iterate_chunks,
    map_chunks,
)
from tallygram.execution.paging import allocate_array
from tallygram.execution.threads import map_in_order
from tallygram.kernels.arrays import Array, Float32s, Float64s, Int64s, Mask, Uint32s
from tallygram.kernels.kernel import kernel
from tallygram.kernels.primitives import prefetch, select
from tallygram.lm.editing.histories import compute_chain_rule_probs, compute_stationary_probs
from tallygram.lm.model.completion import add_missing_suffixes
from tallygram.lm.model.linked_model import (
    PREFETCH_DISTANCE,
    HistoryChunk,
    LinkedLevel,
    NgramLinks,
    compute_backoff_weights,
    compute_total_masses,
    convert_to_log10,
    link_levels,
    map_history_chunks,
    scatter_in_parallel,
    slice_links,
    sum_explicit_probs,
)
from tallygram.lm.model.selection import select_ngrams
from tallygram.lm.model.trie import LOG10_ZERO, BackoffModel, Level

type PruningRule = Literal["stationary", "srilm"]

PRUNING_RULES = ("stationary", "srilm")

_ROUNDING_ERROR = 1e-5  # The error in 1 minus a sum of stored float32 probabilities.
_MIN_WEIGHT = 10**LOG10_ZERO
_LOG10_E = math.log10(math.e)
_RADIX_BITS = 16  # The digit size of the search for the n-th lowest cost.
_MAX_COST = 1e300  # Finite, so that unigrams, whose cost is infinite, always rank higher.


class Pruner:
    """The cost of each n-gram of a model, from which the model can be pruned to any size.

    An n-gram's *cost* is the relative entropy of dropping it alone. `rule` selects the history
    probabilities that weight it: the stationary distribution, or the chain rule as in SRILM.

    Unigrams are always kept, as are the prefix and suffix of every kept n-gram. SRILM may drop such
    a suffix, so under its rule the suffix gets the probability that backing off would give it.

    Attributes:
        ngram_counts: The number of n-grams of each order, including any added suffixes.
    """

    def __init__(
        self, input_model: BackoffModel, rule: PruningRule, thread_count: int, *, break_ties: bool
    ) -> None:
        """Compute the costs. `break_ties` lets `prune_to_count` separate n-grams of equal cost."""
        self._model = model = add_missing_suffixes(input_model, thread_count)
        self._rule, self._thread_count, self.ngram_counts = rule, thread_count, model.ngram_counts
        if model.order == 1:
            return
        linked_levels = link_levels(model.levels, thread_count)
        if rule == "srilm":
            history_probs = compute_chain_rule_probs(linked_levels, thread_count)
        else:
            history_probs = compute_stationary_probs(linked_levels, model.levels, thread_count)
        costs, self._total_masses = _compute_costs_and_totals(
            linked_levels, history_probs, thread_count
        )
        self._costs = costs
        del history_probs
        if break_ties:
            for level_costs in costs[1:]:
                map_chunks(partial(_break_ties, level_costs), len(level_costs), thread_count)
        # The highest cost of each n-gram and of the longer n-grams that contain it.
        self._max_costs = (
            [copy_array(values, thread_count) for values in costs] if rule == "srilm" else costs
        )
        _propagate_costs_to_lower_orders(linked_levels, self._max_costs, thread_count)

    def prune_by_threshold(self, threshold: float) -> BackoffModel:
        """Drop the n-grams that raise perplexity by a fraction below `threshold`."""
        return self._model if self._model.order == 1 else self._prune(np.log10(1 + threshold))

    def prune_to_count(self, max_ngram_count: int) -> BackoffModel:
        """Keep the `max_ngram_count` n-grams of highest cost. It must be >= the unigram count."""
        if max_ngram_count >= sum(self.ngram_counts):
            return self.prune_by_threshold(0.0)
        return self._prune(_find_min_cost(self._max_costs, max_ngram_count, self._thread_count))

    def _prune(self, min_cost: float) -> BackoffModel:
        thread_count = self._thread_count

        def mark_costly_ngrams(costs: Float64s) -> Mask:
            return compute_in_chunks(lambda rows: costs[rows] >= min_cost, len(costs), thread_count)

        keep_masks = list(map(mark_costly_ngrams, self._max_costs))
        model = select_ngrams(self._model, [None, *keep_masks[1:]], thread_count)
        linked_levels = link_levels(model.levels, thread_count)
        selections = [Selection(mask, thread_count) for mask in keep_masks]
        total_masses = [
            self._total_masses[0],
            *map(Selection.take_rows, selections, self._total_masses[1:], strict=False),
        ]
        # The kept n-grams that retain their probability. Under the stationary rule, all do.
        unchanged_masks = [
            mark_costly_ngrams(selection.take_rows(costs))
            for selection, costs in zip(selections, self._costs, strict=True)
        ]
        if self._rule == "srilm":
            mark_srilm_histories([level.links for level in linked_levels], unchanged_masks)
        levels, lower_probs = list(model.levels), linked_levels[0].probs
        for order_index, mask in enumerate(unchanged_masks[1:], 1):
            lower_probs = _renormalize_level(
                levels, linked_levels, total_masses, order_index, mask, lower_probs, thread_count
            )
        return model._replace(levels=levels)


def compute_costs(
    linked_levels: list[LinkedLevel],
    history_probs: list[Float64s],
    thread_count: int,
    explicit_masks: list[Mask] | None = None,
) -> list[Float64s]:
    """Return the relative entropy, in base 10, of dropping each n-gram alone, for each order.

    The cost of a unigram is infinite. `explicit_masks` selects the n-grams that count as stored, by
    default all.
    """
    return _compute_costs_and_totals(linked_levels, history_probs, thread_count, explicit_masks)[0]


def _compute_costs_and_totals(
    linked_levels: list[LinkedLevel],
    history_probs: list[Float64s],
    thread_count: int,
    explicit_masks: list[Mask] | None = None,
) -> tuple[list[Float64s], list[Float64s]]:
    """Return the results of `compute_costs` and `compute_total_masses`, which share one pass."""
    costs = [allocate_array(len(level.probs), np.float64) for level in linked_levels]
    costs[0].fill(np.inf)

    def fill_chunk(order_index: int, chunk: HistoryChunk, sums: Array, totals: Float64s) -> None:
        level, lower_probs = linked_levels[order_index], linked_levels[order_index - 1].probs
        if explicit_masks:
            sums = sum_explicit_probs(level, lower_probs, explicit_masks[order_index], chunk)
        (histories, rows), (masses, lower_masses) = chunk, sums
        _fill_costs(
            LinkedLevel(
                slice_links(level.links, rows), level.probs[rows], level.backoff_weights[histories]
            ),
            lower_probs,
            histories.start,
            history_probs[order_index][histories],
            _compute_remaining_masses(masses, totals),
            lower_masses,
            costs[order_index][rows],
        )

    return costs, compute_total_masses(linked_levels, thread_count, fill_chunk)


def _compute_remaining_masses(explicit_masses: Float64s, total_masses: Float64s) -> Float64s:
    """Return `1 - explicit_masses`, using the actual totals where rounding would dominate."""
    return np.where(
        1 - explicit_masses > _ROUNDING_ERROR,
        1 - explicit_masses,
        np.maximum(total_masses - explicit_masses, 0.0),
    )


def _break_ties(costs: Float64s, rows: slice) -> None:
    """Perturb `costs[rows]` in place, deterministically, so that they are distinct."""
    generator = np.random.Generator(np.random.PCG64(0).advance(rows.start))
    jitter = generator.random(rows.stop - rows.start)
    costs[rows] *= 1 + 1e-9 * jitter
    costs[rows] += 1e-300 * jitter


def _propagate_costs_to_lower_orders(
    linked_levels: list[LinkedLevel], costs: list[Float64s], thread_count: int
) -> None:
    """Raise each n-gram's cost in place to the maximum over the n-grams that contain it."""
    for order_index in range(len(linked_levels) - 1, 1, -1):
        for indices in linked_levels[order_index].links:
            scatter = _scatter_max.partial(indices, costs[order_index], costs[order_index - 1])
            scatter_in_parallel(scatter, indices, thread_count)


def _find_min_cost(costs: list[Float64s], max_ngram_count: int, thread_count: int) -> float:
    """Return the lowest cutoff such that at most `max_ngram_count` costs are at or above it.

    This is a radix selection. Non-negative floats have the same order as their bit patterns.
    """
    chunks = [
        values[rows].view(np.int64) for values in costs for rows in iterate_chunks(len(values))
    ]

    def count_digits(prefix: int, shift: int, patterns: Int64s) -> Int64s:
        """Return a histogram of the digit at `shift`, in the patterns that start with `prefix`."""
        high_bits = patterns >> shift
        return np.bincount(high_bits[high_bits >> _RADIX_BITS == prefix] - (prefix << _RADIX_BITS))

    # `prefix` holds the leading digits found so far of the highest dropped cost. `rank` is that
    # cost's 0-based rank among the costs that start with `prefix`.
    prefix, rank = 0, sum(map(len, costs)) - max_ngram_count - 1
    for shift in range(64 - _RADIX_BITS, -1, -_RADIX_BITS):
        histogram = np.zeros(1 << _RADIX_BITS, np.int64)
        for counts in map_in_order(partial(count_digits, prefix, shift), chunks, thread_count):
            histogram[: len(counts)] += counts
        digit = int(histogram.cumsum().searchsorted(rank, "right"))
        prefix, rank = prefix << _RADIX_BITS | digit, rank - int(histogram[:digit].sum())
    return float(np.nextafter(np.int64(prefix).view(np.float64), np.inf))


def mark_srilm_histories(links: list[NgramLinks], masks: list[Mask]) -> None:
    """Add to `masks` what SRILM also keeps: the histories of kept n-grams, and their suffixes."""
    is_history = allocate_array(len(masks[-1]), np.bool_)
    for order_index in range(len(links) - 1, 1, -1):
        parents, suffixes = links[order_index]
        is_lower_history = allocate_array(len(masks[order_index - 1]), np.bool_)
        for rows in iterate_chunks(len(parents)):
            is_lower_history[parents[rows][masks[order_index][rows]]] = True
            is_lower_history[suffixes[rows][is_history[rows]]] = True
        masks[order_index - 1] |= is_lower_history
        is_history = is_lower_history


def _renormalize_level(
    levels: list[Level],
    linked_levels: list[LinkedLevel],
    total_masses: list[Float64s],
    order_index: int,
    is_unchanged: Mask,
    lower_probs: Float64s,
    thread_count: int,
) -> Float64s:
    """Update one order's values in `levels`, and return the linear probabilities.

    `lower_probs` is the result for the next lower order. An n-gram outside `is_unchanged` gets the
    probability that backing off gives it.
    """
    linked_level, level = linked_levels[order_index], levels[order_index]
    parents, suffixes = linked_level.links
    history_suffixes = linked_levels[order_index - 1].links.suffixes
    weights = allocate_array(len(history_suffixes), np.float64)

    def fill_chunk_weights(chunk: HistoryChunk) -> None:
        rows = chunk.histories
        masses, lower_masses = sum_explicit_probs(linked_level, lower_probs, is_unchanged, chunk)
        lower_totals = total_masses[order_index - 1][history_suffixes[rows]]
        weights[rows] = compute_backoff_weights(
            _compute_remaining_masses(masses, total_masses[order_index][rows]),
            _compute_remaining_masses(lower_masses, lower_totals),
        )

    def compute_chunk_probs(rows: slice) -> Float64s:
        backoff_probs = weights[parents[rows]] * lower_probs[suffixes[rows]]
        return np.where(is_unchanged[rows], linked_level.probs[rows], backoff_probs)

    def compute_chunk_log10_probs(rows: slice) -> Float32s:
        new_log10_probs = convert_to_log10(probs[rows], 1.0)
        return np.where(is_unchanged[rows], level.log10_probs[rows], new_log10_probs)

    map_history_chunks(fill_chunk_weights, linked_level, thread_count)
    log10_backoffs = compute_in_chunks(
        lambda rows: convert_to_log10(weights[rows], np.inf), len(weights), thread_count
    )
    levels[order_index - 1] = levels[order_index - 1]._replace(log10_backoffs=log10_backoffs)
    if order_index + 1 == len(levels):
        return linked_level.probs
    probs: Float64s = compute_in_chunks(compute_chunk_probs, len(is_unchanged), thread_count)
    log10_probs = compute_in_chunks(compute_chunk_log10_probs, len(is_unchanged), thread_count)
    levels[order_index] = level._replace(log10_probs=log10_probs)
    return probs


@kernel
def _fill_costs(
    level: LinkedLevel,
    lower_probs: Float64s,
    first_history: int,
    history_probs: Float64s,
    remaining_masses: Float64s,
    lower_masses: Float64s,
    costs: Float64s,
) -> None:
    """Fill `costs` for a chunk of a level. Per-history arrays start at `first_history`."""
    parents, suffixes = level.links
    for i in range(len(costs)):
        prefetch(lower_probs, suffixes[min(i + PREFETCH_DISTANCE, len(costs) - 1)])
        history, prob = parents[i] - first_history, level.probs[i]
        suffix_prob, remaining_mass = lower_probs[suffixes[i]], remaining_masses[history]
        lower_mass = max(1 - lower_masses[history], 0.0) + suffix_prob
        if lower_mass == 0 or (prob > 0 and suffix_prob == 0):
            costs[i] = select(prob > 0, _MAX_COST, 0.0)
            continue
        new_weight = (remaining_mass + prob) / lower_mass
        # The change in expected log probability: the dropped word, then the backed-off words.
        change = 0.0
        if prob > 0:
            change = prob * math.log(new_weight * suffix_prob / prob)
        if remaining_mass > 0:
            old_weight = max(level.backoff_weights[history], _MIN_WEIGHT)
            change += remaining_mass * math.log(new_weight / old_weight)
        cost = -_LOG10_E * history_probs[history] * change
        costs[i] = select(cost > 0, min(cost, _MAX_COST), 0.0)


@kernel
def _scatter_max(indices: Uint32s, values: Float64s, maxima: Float64s, rows: Uint32s) -> None:
    """Raise `maxima[indices[i]]` to `values[i]`, for i in `rows`."""
    for j in range(len(rows)):
        prefetch(maxima, indices[rows[min(j + PREFETCH_DISTANCE, len(rows) - 1)]])
        i = rows[j]
        maxima[indices[i]] = max(maxima[indices[i]], values[i])
