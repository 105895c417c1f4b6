"""Simple Good-Turing: back-off with adjusted counts r* from each order's counts of counts."""

from tallygram.kernels.arrays import Float64s
from tallygram.lm.training.smoothing.adjusted_counts import RAW_COUNTS, plan_adjusted_counts
from tallygram.lm.training.smoothing.plan import Parameters, Plan
from tallygram.lm.training.smoothing.statistics import TrainingStatistics
from tallygram.stats.frequencies import compute_simple_good_turing_counts


def make_plan(statistics: TrainingStatistics, order: int, fixed_parameters: Parameters) -> Plan:
    def adjust_counts(order_index: int, cutoff: int | None) -> Float64s:
        return compute_simple_good_turing_counts(
            statistics.counts_of_counts[order_index], RAW_COUNTS
        )

    return plan_adjusted_counts(
        statistics, order, fixed_parameters, adjust_counts, default_cutoff=None
    )
