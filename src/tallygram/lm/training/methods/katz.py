"""Katz back-off, by SRILM's formula. Unigrams are discounted too, so that `<unk>` has mass."""

from tallygram.kernels.arrays import Float64s
from tallygram.lm.training.smoothing.adjusted_counts import RAW_COUNTS, plan_adjusted_counts
from tallygram.lm.training.smoothing.plan import Parameters, Plan
from tallygram.lm.training.smoothing.statistics import TrainingStatistics
from tallygram.stats.frequencies import DEFAULT_CUTOFF, compute_katz_counts


def make_plan(statistics: TrainingStatistics, order: int, fixed_parameters: Parameters) -> Plan:
    def adjust_counts(order_index: int, cutoff: int | None) -> Float64s:
        return compute_katz_counts(
            statistics.counts_of_counts[order_index], RAW_COUNTS, cutoff or 0
        )

    plan = plan_adjusted_counts(statistics, order, fixed_parameters, adjust_counts, DEFAULT_CUTOFF)
    # A cutoff of 1 discounts nothing. SRILM uses it on unigrams for a closed vocabulary.
    return plan._replace(is_closed_vocabulary=plan.parameters["cutoff"][0] <= 1)
