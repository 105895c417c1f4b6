"""Deleted estimation: two-fold cross-validation of the adjusted counts r* on the training text."""

from tallygram.kernels.arrays import Float64s
from tallygram.lm.training.smoothing.adjusted_counts import (
    estimate_held_out_r_star,
    plan_adjusted_counts,
)
from tallygram.lm.training.smoothing.plan import Parameters, Plan
from tallygram.lm.training.smoothing.statistics import TrainingStatistics


def make_plan(statistics: TrainingStatistics, order: int, fixed_parameters: Parameters) -> Plan:
    def adjust_counts(order_index: int, cutoff: int | None) -> Float64s:
        return estimate_held_out_r_star(statistics.deleted_estimation_counts[order_index])

    return plan_adjusted_counts(
        statistics, order, fixed_parameters, adjust_counts, default_cutoff=None
    )
