"""Interpolated absolute discounting: D is subtracted from every nonzero count."""

import numpy as np

from tallygram.lm.training.smoothing.events import HeldOutEvents
from tallygram.lm.training.smoothing.plan import (
    Parameters,
    Plan,
    Smoothing,
    compute_discount_weights,
)
from tallygram.lm.training.smoothing.statistics import TrainingStatistics
from tallygram.lm.training.smoothing.tuning import (
    DiscountCurve,
    compute_known_word_mask,
    fit_parameters,
)
from tallygram.stats.frequencies import estimate_absolute_discount

_CONSTANT_DISCOUNT = DiscountCurve([1])


def make_plan(statistics: TrainingStatistics, order: int, fixed_parameters: Parameters) -> Plan:
    """Return the plan, with D fixed, fitted on `statistics.dev` or estimated from the counts."""
    if fixed_parameters.discount:
        discounts = fixed_parameters.discount * order
    else:
        discounts = [
            estimate_absolute_discount(table) for table in statistics.counts_of_counts[:order]
        ]
    if is_fitted := not fixed_parameters.discount and statistics.dev is not None:
        discounts = _fit_discounts(statistics, discounts)
    smoothings = [
        Smoothing(counts, np.array([0.0, discount]), compute_discount_weights)
        for counts, discount in zip(statistics.counts, discounts, strict=False)
    ]
    return Plan(smoothings, {"discount": discounts}, is_fitted)


def _fit_discounts(statistics: TrainingStatistics, discounts: list[float]) -> list[float]:
    """Return each order's maximum-likelihood discount, starting from `discounts`."""
    interpolators = []
    for order_index, discount in enumerate(discounts):
        events = HeldOutEvents(
            statistics,
            order_index,
            statistics.counts[order_index],
            compute_known_word_mask(statistics),
        )
        no_features = np.empty((0, len(events.token_indices)))
        interpolators.append(
            _CONSTANT_DISCOUNT.make_interpolator(events, np.array([discount]), no_features)
        )
    return [
        float(_CONSTANT_DISCOUNT.compute_knot_discounts(parameters)[0])
        for parameters in fit_parameters(interpolators, statistics)
    ]
