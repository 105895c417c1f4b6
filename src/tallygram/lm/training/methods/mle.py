"""Maximum likelihood: p(w | h) = c(hw) / c(h). Words unseen after h have probability zero."""

import numpy as np

from tallygram.kernels.arrays import Float64s
from tallygram.lm.training.smoothing.plan import HistorySums, Parameters, Plan, Smoothing
from tallygram.lm.training.smoothing.statistics import TrainingStatistics


def make_plan(statistics: TrainingStatistics, order: int, fixed_parameters: Parameters) -> Plan:
    return Plan(
        [
            Smoothing(counts, np.zeros(1), _compute_scale_and_reserved_mass)
            for counts in statistics.counts[:order]
        ],
        {},
    )


def _compute_scale_and_reserved_mass(histories: HistorySums) -> tuple[Float64s, Float64s]:
    return 1 / histories.totals, np.zeros(len(histories.totals))
