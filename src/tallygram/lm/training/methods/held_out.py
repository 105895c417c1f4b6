"""Held-out estimation: r* is the mean held-out count of the n-grams with training count r."""

from tallygram.kernels.arrays import Float64s
from tallygram.lm.training.smoothing.adjusted_counts import (
    estimate_held_out_r_star,
    plan_adjusted_counts,
)
from tallygram.lm.training.smoothing.plan import Parameters, Plan
from tallygram.lm.training.smoothing.statistics import TrainingStatistics


def make_plan(statistics: TrainingStatistics, order: int, fixed_parameters: Parameters) -> Plan:
    def adjust_counts(order_index: int, cutoff: int | None) -> Float64s:
        return estimate_held_out_r_star(statistics.held_out_counts[order_index])

    plan = plan_adjusted_counts(
        statistics, order, fixed_parameters, adjust_counts, default_cutoff=None
    )
    return plan._replace(is_fitted=True)
