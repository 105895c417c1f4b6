"""Witten-Bell: history h gives the weight λU / (c(h) + λU) to the lower-order distribution.

U is the number of distinct words seen after h. The classic method has λ = 1.
"""

import math
from functools import partial

import numpy as np

from tallygram.kernels.arrays import Float64s
from tallygram.lm.training.smoothing.events import HeldOutEvents
from tallygram.lm.training.smoothing.plan import HistorySums, Parameters, Plan, Smoothing
from tallygram.lm.training.smoothing.statistics import TrainingStatistics
from tallygram.lm.training.smoothing.tuning import (
    Interpolator,
    compute_known_word_mask,
    fit_parameters,
    make_interpolator_from_odds,
)


def make_plan(statistics: TrainingStatistics, order: int, fixed_parameters: Parameters) -> Plan:
    lambdas = [fixed_parameters.lambda_ or 1.0] * order
    if is_fitted := fixed_parameters.lambda_ is None and statistics.dev is not None:
        interpolators = [
            _make_interpolator(statistics, order_index) for order_index in range(order)
        ]
        lambdas = [
            math.exp(parameters[0]) for parameters in fit_parameters(interpolators, statistics)
        ]
    smoothings = [
        Smoothing(counts, np.zeros(1), partial(compute_scale_and_reserved_mass, lambda_))
        for counts, lambda_ in zip(statistics.counts, lambdas, strict=False)
    ]
    return Plan(smoothings, {"lambda": lambdas}, is_fitted)


def compute_scale_and_reserved_mass(
    lambda_: float, histories: HistorySums
) -> tuple[Float64s, Float64s]:
    """Return, per history h, 1 / (c(h) + λU) and λU / (c(h) + λU)."""
    pseudocount_totals = lambda_ * histories.successor_counts
    scales = 1 / (histories.totals + pseudocount_totals)
    return scales, pseudocount_totals * scales


def _make_interpolator(statistics: TrainingStatistics, order_index: int) -> Interpolator:
    """Return one order's interpolator, whose only parameter is log λ."""
    events = HeldOutEvents(
        statistics, order_index, statistics.counts[order_index], compute_known_word_mask(statistics)
    )
    successor_counts = events.sum_histories(np.zeros(1)).successor_counts
    return make_interpolator_from_odds(
        events.token_indices, events.counts / events.totals, successor_counts / events.totals
    )
