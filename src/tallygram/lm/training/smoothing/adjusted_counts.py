"""The plan for back-off methods that replace each count r by an adjusted count r*."""

from collections.abc import Callable

import numpy as np

from tallygram.kernels.arrays import Array, Float64s
from tallygram.lm.training.smoothing.events import HeldOutEvents
from tallygram.lm.training.smoothing.interpolation import ensure_leftover_mass
from tallygram.lm.training.smoothing.plan import MAX_CUTOFF, Parameters, Plan, Smoothing
from tallygram.lm.training.smoothing.statistics import TrainingStatistics
from tallygram.stats.frequencies import FALLBACK_DISCOUNT, HeldOutCounts

# The counts r for which r* is tabulated. A higher count has the same discount as the last one.
RAW_COUNTS = np.arange(1, MAX_CUTOFF + 2)

_CANDIDATE_CUTOFFS = (2, 3, 5, 7, 10, 15, 25, 50)  # Evaluated on development text.
_REPORTED_R_STAR_COUNT = 5  # The model's settings list r* for r = 1 up to this.
_MAX_STANDARD_ERROR = 0.1  # A held-out r* with a larger standard error is not used.

# Returns r* for each of `RAW_COUNTS`, given an order index and a cutoff.
AdjustFunction = Callable[[int, int | None], Float64s]


def plan_adjusted_counts(
    statistics: TrainingStatistics,
    order: int,
    fixed_parameters: Parameters,
    adjust_counts: AdjustFunction,
    default_cutoff: int | None,
) -> Plan:
    """Return a back-off plan whose discounts are max(r - r*, 0), and 0 above the cutoff.

    Unless the caller fixed them, the cutoffs are selected on the development text, if there is any.
    """

    def compute_discounts(order_index: int, cutoff: int | None) -> Float64s:
        table = np.append(0.0, np.maximum(RAW_COUNTS - adjust_counts(order_index, cutoff), 0.0))
        return table if cutoff is None else np.append(table[: cutoff + 1], 0.0)

    cutoffs: list[int | None] = (
        [*fixed_parameters.cutoff] if fixed_parameters.cutoff else [default_cutoff] * order
    )
    if is_fitted := not fixed_parameters.cutoff and statistics.dev is not None:
        for order_index in range(order):
            events = HeldOutEvents(statistics, order_index, statistics.counts[order_index])
            cutoffs[order_index] = max(
                (default_cutoff, *_CANDIDATE_CUTOFFS),
                key=lambda cutoff: _compute_log_likelihood(
                    events, compute_discounts(order_index, cutoff)
                ),
            )
    tables = [compute_discounts(order_index, cutoff) for order_index, cutoff in enumerate(cutoffs)]
    r = RAW_COUNTS[:_REPORTED_R_STAR_COUNT]
    r_stars = [(r - table.take(r, mode="clip")).tolist() for table in tables]
    smoothings = [
        Smoothing(counts, table, compute_weights=None)
        for counts, table in zip(statistics.counts, tables, strict=False)
    ]
    return Plan(smoothings, {"cutoff": cutoffs, "r_star": r_stars}, is_fitted)


def estimate_held_out_r_star(held_out_counts: HeldOutCounts) -> Float64s:
    """Return r* for `RAW_COUNTS`, as measured while its standard error is within the limit.

    Higher counts get the discount of the last reliable count.
    """
    measured = held_out_counts.compute_r_star()[1:-1]
    with np.errstate(divide="ignore", invalid="ignore"):
        is_reliable = (
            measured / np.sqrt(held_out_counts.held_out_counts[1:-1]) <= _MAX_STANDARD_ERROR
        )
    reliable_count = int(np.append(is_reliable, False).argmin())
    discount = (
        reliable_count - measured[reliable_count - 1] if reliable_count else FALLBACK_DISCOUNT
    )
    r_star: Array = RAW_COUNTS - discount
    r_star[:reliable_count] = measured[:reliable_count]
    return r_star


def _compute_log_likelihood(events: HeldOutEvents, discounts: Float64s) -> float:
    """Return the log likelihood of `events` under one order, ignoring the lower orders.

    A token whose n-gram is unseen is assigned its history's entire leftover mass.
    """
    masses = events.totals - events.sum_histories(discounts).discount_sums
    totals = ensure_leftover_mass(events.totals, masses)
    token_masses = np.where(
        events.counts > 0, events.counts - events.look_up_discounts(discounts), totals - masses
    )
    return float(np.log(token_masses / totals).sum())
