"""The smoothing flags of `ngram-count`, as a `Plan` for the library's estimator.

An *event* is a word that the model predicts: see `words`.
"""

import math
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from tallygram.compat.srilm.counts import CountTrie
from tallygram.compat.srilm.models import SrilmModel, select_explicit_ngrams
from tallygram.errors import TextError
from tallygram.execution.threads import map_all
from tallygram.kernels.arrays import Array, Float64s, Mask
from tallygram.kernels.integer_arrays import compute_parent_indices
from tallygram.lm.counts.ngrams import CountLevel
from tallygram.lm.model.linked_model import NgramLinks
from tallygram.lm.model.trie import BackoffModel
from tallygram.lm.training.count_store import mark_allowed_ngrams
from tallygram.lm.training.methods import additive, kneser_ney, witten_bell
from tallygram.lm.training.smoothing.count_pruning import compute_frequent_mask
from tallygram.lm.training.smoothing.estimation import estimate_levels
from tallygram.lm.training.smoothing.plan import (
    Plan,
    Smoothing,
    SrilmRule,
    WeightFunction,
    compute_discount_weights,
)
from tallygram.lm.training.smoothing.statistics import InMemoryStatistics
from tallygram.stats.frequencies import compute_katz_counts
from tallygram.text.vocabulary import BOS, UNK

type SrilmMethod = Literal[
    "katz", "kndiscount", "ukndiscount", "wbdiscount", "cdiscount", "addsmooth"
]


class OrderOptions(NamedTuple):
    """The smoothing flags that apply to one order."""

    method: SrilmMethod  # The name of the flag, or `katz` if there is none.
    parameter: float  # The value of `-cdiscount` or `-addsmooth`.
    interpolate: bool
    min_count: float  # `-gtNmin`: an n-gram with a lower count is omitted.
    max_count: int  # `-gtNmax`: the highest count that Katz's method discounts.
    discounts_from_raw_counts: bool  # `-kn-modify-counts-at-end`.


class DiscountError(TextError):
    """The Kneser-Ney discounts of `order` cannot be estimated."""

    order: int


def estimate_model(
    trie: CountTrie, options_by_order: list[OrderOptions], event_mask: Mask, thread_count: int
) -> SrilmModel:
    """Return the model that `ngram-count` estimates from `trie`."""
    planner = _OrderPlanner(trie.levels, options_by_order, event_mask, thread_count)
    order_plans = map_all(planner.plan_order, range(len(trie.levels)), thread_count)
    smoothings, masks = map(list, zip(*order_plans, strict=True))
    if not event_mask[UNK] and trie.levels[0].counts[UNK]:
        is_known = np.arange(trie.vocabulary.size) != UNK
        for mask, has_no_unk in zip(masks, mark_allowed_ngrams(is_known, trie.levels), strict=True):
            mask &= has_no_unk
    uniform_probs = event_mask / np.count_nonzero(event_mask)
    levels = estimate_levels(
        trie.levels, Plan(smoothings, {}), [*masks], thread_count, uniform_probs
    )
    del smoothings, order_plans, planner

    has_unigram = event_mask | (trie.levels[0].counts > 0)
    has_unigram[UNK] = event_mask[UNK]
    links = [
        NgramLinks(compute_parent_indices(level.child_offsets, 0, len(level.words)), level.suffixes)
        for level in trie.levels
    ]
    model = BackoffModel(trie.vocabulary, levels, has_all_suffixes=True)
    return select_explicit_ngrams(model, links, [has_unigram, *masks[1:]], thread_count)


class _OrderPlanner:
    """Plans each order from counts in which the n-grams that do not end in an event have 0."""

    def __init__(
        self,
        levels: list[CountLevel],
        options_by_order: list[OrderOptions],
        event_mask: Mask,
        thread_count: int,
    ) -> None:
        self._options_by_order = options_by_order
        self._event_mask, self._event_count = event_mask, int(np.count_nonzero(event_mask))
        self._seen_non_events = np.flatnonzero(~event_mask & (levels[0].counts > 0)).tolist()
        # `<s>` ends only its own unigram, whose count `InMemoryStatistics` already ignores.
        if set(self._seen_non_events) - {BOS}:
            levels = [
                level._replace(counts=level.counts * event_mask[level.words]) for level in levels
            ]
        self._statistics = InMemoryStatistics(
            levels, text=None, dev=None, seed=0, thread_count=thread_count
        )

    def plan_order(self, order_index: int) -> tuple[Smoothing, Mask]:
        """Return one order's smoothing, and the mask of the n-grams that pass its cutoff."""
        options = self._options_by_order[order_index]
        counts = raw_counts = self._statistics.counts[order_index][:]
        compute_weights: WeightFunction = compute_discount_weights
        min_count, interpolates = max(math.ceil(options.min_count), 1), options.interpolate
        is_discounted = True
        match options.method:
            case "kndiscount" | "ukndiscount":
                counts = self._compute_adjusted_counts(order_index)
                discounts = _estimate_kneser_ney_discounts(
                    raw_counts if options.discounts_from_raw_counts else counts,
                    order_index + 1,
                    is_modified=options.method == "kndiscount",
                )
            case "wbdiscount":
                discounts, compute_weights = (
                    np.zeros(1),
                    partial(witten_bell.compute_scale_and_reserved_mass, 1.0),
                )
            case "cdiscount":
                discount = min(max(options.parameter, 0.0), 1.0)
                discounts, is_discounted = np.array([0.0, discount]), discount > 0
                if discount == 1:  # Singletons would have no mass.
                    min_count = max(min_count, 2)
            case "addsmooth":
                pseudocount = max(options.parameter, 0.0)
                discounts, is_discounted = np.array([0.0, -pseudocount]), pseudocount > 0
                pseudocount_total = pseudocount * self._event_count
                compute_weights = partial(
                    additive.compute_scale_and_reserved_mass, pseudocount_total
                )
                interpolates = False
            case "katz":
                discounts, is_discounted = self._estimate_katz_discounts(
                    order_index, options.max_count
                )
                interpolates = False
        rule = SrilmRule(
            self._event_mask,
            self._event_count,
            interpolates,
            reserves_mass=is_discounted or min_count > 1,
        )
        keep_mask = compute_frequent_mask(counts, min_count - 1)
        return Smoothing(counts, discounts, compute_weights, rule), keep_mask

    def _compute_adjusted_counts(self, order_index: int) -> Array:
        """Return Kneser-Ney's counts. N-grams that start with a non-event keep raw counts."""
        levels, raw_counts = self._statistics.levels, self._statistics.counts[order_index][:]
        if order_index + 1 == len(levels):
            return raw_counts
        counts = kneser_ney.compute_adjusted_counts(self._statistics, order_index + 1, len(levels))[
            :
        ]
        for word_id in self._seen_non_events:
            start, stop = word_id, word_id + 1
            for level in levels[1 : order_index + 1]:
                start, stop = level.child_offsets[[start, stop]]
            counts[start:stop] = raw_counts[start:stop]
        counts[raw_counts == 0] = 0
        return counts

    def _estimate_katz_discounts(self, order_index: int, max_count: int) -> tuple[Float64s, bool]:
        """Return the discounts indexed by count, and whether the counts permit any discounting."""
        table = self._statistics.counts_of_counts[order_index]
        low_counts = table.r[table.r <= max_count + 1]
        if len(low_counts) < 2 or low_counts[0] != 1:
            return np.zeros(1), False
        counts = np.arange(1, low_counts[-1] + 1)
        adjusted_counts = compute_katz_counts(table, counts, max_count, allows_increase=True)
        return np.append(0.0, counts - adjusted_counts), True


def _estimate_kneser_ney_discounts(counts: Array, order: int, *, is_modified: bool) -> Float64s:
    """Return the discounts indexed by count: three if `is_modified`, and otherwise one."""
    counts_of_counts = kneser_ney.count_low_frequencies(counts)[: 4 if is_modified else 2]
    if all(counts_of_counts):
        discounts = kneser_ney.compute_discounts(counts_of_counts)
        if min(discounts) >= 0:
            return np.array([0.0, *discounts])
    error = DiscountError(
        f"The text is too small or too repetitive to estimate discounts at order {order}, where "
        f"{', '.join(map(str, counts_of_counts))} n-grams have counts of 1 to "
        f"{len(counts_of_counts)}. Pass -wbdiscount{order} to use Witten-Bell at that order."
    )
    error.order = order
    raise error
