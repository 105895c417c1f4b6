"""Laplace, Lidstone and the Dirichlet MAP estimate: p(w | h) = (c(hw) + λ) / (c(h) + λV).

c is a training count, h a history, w a word, and V the number of words other than `<s>`.

This equals interpolating the counts with a uniform distribution. The lower orders therefore
stay uniform, except after the short histories that begin a sentence.
"""

import math
from functools import partial

import numpy as np

from tallygram.kernels.arrays import Float64s
from tallygram.lm.training.smoothing.events import HeldOutEvents
from tallygram.lm.training.smoothing.plan import (
    CountArray,
    HistorySums,
    Parameters,
    Plan,
    Smoothing,
)
from tallygram.lm.training.smoothing.statistics import TrainingStatistics
from tallygram.lm.training.smoothing.tuning import (
    compute_known_word_mask,
    fit_parameters,
    make_interpolator_from_odds,
)
from tallygram.stats.frequencies import DEFAULT_ALPHA, DEFAULT_LAMBDA


def make_laplace_plan(
    statistics: TrainingStatistics, order: int, fixed_parameters: Parameters
) -> Plan:
    """Return the plan with λ = 1."""
    return make_lidstone_plan(statistics, order, Parameters(lambda_=1.0))


def make_dirichlet_plan(
    statistics: TrainingStatistics, order: int, fixed_parameters: Parameters
) -> Plan:
    """Return the plan with λ = alpha - 1."""
    lambda_ = None if fixed_parameters.alpha is None else fixed_parameters.alpha - 1
    plan = make_lidstone_plan(
        statistics, order, Parameters(lambda_), default_lambda=DEFAULT_ALPHA - 1
    )
    return plan._replace(parameters={"alpha": plan.parameters["lambda"] + 1})


def make_lidstone_plan(
    statistics: TrainingStatistics,
    order: int,
    fixed_parameters: Parameters,
    default_lambda: float = DEFAULT_LAMBDA,
) -> Plan:
    """Return the plan, with λ fixed, fitted on `statistics.dev` or equal to `default_lambda`."""
    counts = [
        _get_full_history_counts(statistics, order_index, order) for order_index in range(order)
    ]
    is_fitted = fixed_parameters.lambda_ is None and statistics.dev is not None
    lambda_ = (
        _fit_lambda(statistics, counts, default_lambda)
        if is_fitted
        else fixed_parameters.lambda_ or default_lambda
    )
    compute_weights = partial(
        compute_scale_and_reserved_mass, lambda_ * statistics.predicted_word_count
    )
    return Plan(
        [Smoothing(order_counts, np.zeros(1), compute_weights) for order_counts in counts],
        {"lambda": lambda_},
        is_fitted,
    )


def compute_scale_and_reserved_mass(
    pseudocount_total: float, histories: HistorySums
) -> tuple[Float64s, Float64s]:
    """Return, per history h, 1 / (c(h) + λV) and λV / (c(h) + λV). `pseudocount_total` is λV."""
    scales = 1 / (histories.totals + pseudocount_total)
    return scales, pseudocount_total * scales


def _get_full_history_counts(
    statistics: TrainingStatistics, order_index: int, order: int
) -> CountArray:
    """Return the counts of n-grams that have the highest order or begin with `<s>`, else 0."""
    return (
        statistics.counts[order_index]
        if order_index + 1 == order
        else statistics.compute_lower_order_counts(order_index)
    )


def _fit_lambda(
    statistics: TrainingStatistics, counts: list[CountArray], initial_lambda: float
) -> float:
    """Return the λ that maximizes the likelihood of the held-out sample.

    Each held-out token is predicted by exactly one order, so the events of all orders are
    concatenated and fitted together.
    """
    events = [
        HeldOutEvents(statistics, order_index, order_counts, compute_known_word_mask(statistics))
        for order_index, order_counts in enumerate(counts)
    ]
    token_indices = np.concatenate([order_events.token_indices for order_events in events])
    totals = np.concatenate([order_events.totals for order_events in events])
    relative_frequencies = np.concatenate([order_events.counts for order_events in events]) / totals
    interpolator = make_interpolator_from_odds(
        token_indices,
        relative_frequencies,
        initial_lambda * statistics.predicted_word_count / totals,
    )
    return initial_lambda * math.exp(fit_parameters([interpolator], statistics)[0][0])
