"""Kneser-Ney with additional parameters that are fitted on development text.

Unlike in modified Kneser-Ney, discounts also vary among counts above 3. A history's reserved mass
(its back-off weight) depends on three features: the sum of its successors' adjusted counts, its
number of distinct successors, and its corpus frequency. The result is an ordinary back-off model.
"""

from functools import partial

import numpy as np

from tallygram.kernels.arrays import Array, Float64s
from tallygram.lm.training.smoothing.events import HeldOutEvents
from tallygram.lm.training.smoothing.plan import CountArray, HistorySums, Plan, Smoothing
from tallygram.lm.training.smoothing.statistics import TrainingStatistics
from tallygram.lm.training.smoothing.tuning import (
    DiscountCurve,
    compute_known_word_mask,
    compute_logistic,
    fit_parameters,
)

# The counts whose discounts are parameters. Other discounts are interpolated linearly.
KNOTS = (1, 2, 3, 5, 10, 30, 100, 1000)

_CURVE = DiscountCurve(KNOTS)


def tune_plan(statistics: TrainingStatistics, untuned_plan: Plan) -> Plan:
    """Return the plan with all orders fitted jointly, starting from `untuned_plan`."""
    raw_counts = [None, *(level.counts for level in statistics.levels)]
    interpolators = []
    for order_index, smoothing in enumerate(untuned_plan.smoothings):
        events = HeldOutEvents(
            statistics, order_index, smoothing.counts, compute_known_word_mask(statistics)
        )
        features = _compute_features(
            events.sum_histories(smoothing.discounts), raw_counts[order_index]
        )
        interpolators.append(
            _CURVE.make_interpolator(events, smoothing.discounts.take(KNOTS, mode="clip"), features)
        )
    fitted = fit_parameters(interpolators, statistics)
    discounts = [_CURVE.compute_knot_discounts(parameters) for parameters in fitted]
    coefficients = [parameters[len(KNOTS) :] for parameters in fitted]
    smoothings = [
        Smoothing(
            untuned.counts,
            _CURVE.make_discount_table(knot_discounts),
            partial(_compute_scale_and_reserved_mass, order_coefficients, order_raw_counts),
        )
        for untuned, knot_discounts, order_coefficients, order_raw_counts in zip(
            untuned_plan.smoothings, discounts, coefficients, raw_counts, strict=False
        )
    ]
    parameters = {
        "discounts": [values.tolist() for values in discounts],
        "history_weights": [values.tolist() for values in coefficients],
    }
    return untuned_plan._replace(
        smoothings=smoothings, parameters=parameters, is_fitted=True, warning=None
    )


def _compute_features(histories: HistorySums, raw_counts: CountArray | None) -> Array:
    """Return an array of shape (features, histories). Unigrams have one history and no features."""
    if raw_counts is None:
        return np.empty((0, len(histories.totals)))
    log_totals, log_successor_counts = np.log(histories.totals), np.log(histories.successor_counts)
    log_raw_counts = np.log(raw_counts[histories.nodes], dtype=np.float64)
    return np.array(
        [
            np.ones(len(log_totals)),
            log_totals,
            log_totals - log_successor_counts,
            log_raw_counts - log_totals,
        ]
    )


def _compute_scale_and_reserved_mass(
    coefficients: Float64s, raw_counts: CountArray | None, histories: HistorySums
) -> tuple[Float64s, Float64s]:
    """Return, per history, the factor on its discounted counts and its reserved mass.

    `coefficients @ features` is added to the log odds of the reserved mass.
    """
    remaining_totals = histories.totals - histories.discount_sums
    shifts = np.einsum("k,kn->n", coefficients, _compute_features(histories, raw_counts))
    reserved = compute_logistic(np.log(histories.discount_sums / remaining_totals) + shifts)
    return (1 - reserved) / remaining_totals, reserved
