"""Interpolated modified Kneser-Ney (Chen and Goodman 1998), with the conventions of lmplz."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tallygram.execution.threads import map_all
from tallygram.kernels.arrays import Array
from tallygram.lm.training.smoothing.plan import (
    CountArray,
    Parameters,
    Plan,
    Smoothing,
    compute_discount_weights,
)
from tallygram.lm.training.smoothing.statistics import OrderCounts, TrainingStatistics
lazy from tallygram.lm.training.methods.kneser_ney_tuned import tune_plan

FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)  # The default of lmplz's --discount_fallback.
_CHUNK_SIZE = 1 << 17  # A chunk of counts stays in the CPU cache across four comparisons.
_MIN_DISCOUNT = 1e-9  # A smaller estimate is zero, up to rounding error.


class Discounts(NamedTuple):
    """One order's discounts, and whether they are fallback values instead of estimates."""

    values: tuple[float, ...]  # For adjusted counts of 1, 2, and 3 or more.
    is_fallback: bool


def make_plan(statistics: TrainingStatistics, order: int, fixed_parameters: Parameters) -> Plan:
    """Return the plan, with discounts that are fixed, estimated or fitted on `statistics.dev`."""
    levels = statistics.levels[:order]

    def plan_order(length: int) -> tuple[Smoothing, Discounts]:
        adjusted = compute_adjusted_counts(statistics, length, order)
        if fixed_parameters.discount:
            discounts = Discounts(tuple(fixed_parameters.discount), is_fallback=False)
        else:
            chunk_counts = statistics.map_count_chunks(count_low_frequencies, adjusted)
            discounts = estimate_discounts(
                [sum(column) for column in zip(*chunk_counts, strict=True)]
            )
        discount_table = np.array([0.0, *discounts.values])
        return Smoothing(adjusted, discount_table, compute_discount_weights), discounts

    highest_order_first = map_all(plan_order, range(order, 0, -1), statistics.thread_count)
    smoothings, discounts = map(list, zip(*reversed(highest_order_first), strict=True))
    untuned_plan = Plan(
        smoothings,
        {"discounts": [list(order_discounts.values) for order_discounts in discounts]},
        warning=_format_fallback_warning(levels, discounts),
        bos_log10_prob=0.0,  # As lmplz writes it.
    )
    if fixed_parameters.discount or statistics.dev is None:
        return untuned_plan
    return tune_plan(statistics, untuned_plan)


def compute_adjusted_counts(statistics: TrainingStatistics, length: int, order: int) -> CountArray:
    """Return the number of distinct words that precede each n-gram of `length`.

    N-grams of the highest order, and those that begin with `<s>`, keep their raw counts.
    """
    if length == order:
        return statistics.counts[length - 1]
    return statistics.compute_lower_order_counts(length - 1, count_predecessors=True)


def count_low_frequencies(counts: Array) -> list[int]:
    """Return t_1 to t_4: the numbers of n-grams with a count of 1, 2, 3 and 4."""
    chunks = [counts[start : start + _CHUNK_SIZE] for start in range(0, len(counts), _CHUNK_SIZE)]
    return [sum(int(np.count_nonzero(chunk == k)) for chunk in chunks) for k in (1, 2, 3, 4)]


def estimate_discounts(counts_of_counts: list[int]) -> Discounts:
    """Return the three discounts of modified Kneser-Ney.

    `counts_of_counts` is t_1 to t_4. The fallback discounts replace any that are undefined or not
    positive. (lmplz accepts a discount of exactly zero, which leaves unseen words no mass.)
    """
    if all(counts_of_counts[:3]):
        values = compute_discounts(counts_of_counts)
        if min(values) > _MIN_DISCOUNT:
            return Discounts(values, is_fallback=False)
    return Discounts(FALLBACK_DISCOUNTS, is_fallback=True)


def compute_discounts(counts_of_counts: list[int]) -> tuple[float, ...]:
    """Return D_k = k - (k + 1) Y t_(k+1) / t_k, where Y = t_1 / (t_1 + 2 t_2).

    `counts_of_counts` is t_1, t_2 and so on, and the result has one item fewer. D_1 equals Y, the
    single discount of unmodified Kneser-Ney.
    """
    t = counts_of_counts
    y = t[0] / (t[0] + 2 * t[1])
    return tuple(k - (k + 1) * y * t[k] / t[k - 1] for k in range(1, len(t)))


def _format_fallback_warning(
    levels: Sequence[OrderCounts], discounts: list[Discounts]
) -> str | None:
    """Return a warning that lists the nonempty orders with fallback discounts, if any."""
    orders = [
        str(length)
        for length, (level, order_discounts) in enumerate(zip(levels, discounts, strict=True), 1)
        if len(level.counts) and order_discounts.is_fallback
    ]
    if not orders:
        return None
    return (
        "The text is too small or too repetitive to estimate discounts at "
        f"order{'s' if len(orders) > 1 else ''} {', '.join(orders)}; using the fallback discounts "
        f"{', '.join(f'{value:g}' for value in FALLBACK_DISCOUNTS)} there."
    )
