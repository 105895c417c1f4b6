"""Jelinek-Mercer: p(w | h) = λ(h) c(hw) / c(h) + (1 - λ(h)) p(w | h').

c is a training count, and h' is the history h without its first word. Histories of one order share
a λ if their counts lie between the same powers of two (a *bucket*). The λs are fitted by
expectation maximization (EM) on held-out text.
"""

from functools import partial

import numpy as np

from tallygram.kernels.arrays import Array, Float64s
from tallygram.lm.training.smoothing.events import HeldOutEvents
from tallygram.lm.training.smoothing.plan import HistorySums, Parameters, Plan, Smoothing
from tallygram.lm.training.smoothing.statistics import TrainingStatistics

BUCKET_COUNT = 12  # For counts of 1, 2-3, 4-7, ..., and 2,048 or more.

# Shrinks a sparse bucket's λ towards its order's mean, and keeps λ inside (0, 1).
_PRIOR_TOKEN_COUNT = 2.0
_MAX_ITERATIONS = 60
_CONVERGENCE_TOLERANCE = 1e-3  # EM stops when no λ changes by this much.


def make_plan(statistics: TrainingStatistics, order: int, fixed_parameters: Parameters) -> Plan:
    if fixed_parameters.lambda_ is None:
        lambdas = _fit_lambdas(statistics, order)
    else:
        lambdas = np.full((order, BUCKET_COUNT), fixed_parameters.lambda_)
    smoothings = [
        Smoothing(counts, np.zeros(1), partial(_compute_scale_and_reserved_mass, order_lambdas))
        for counts, order_lambdas in zip(statistics.counts, lambdas, strict=False)
    ]
    return Plan(
        smoothings,
        {"lambda": fixed_parameters.lambda_ or lambdas.tolist()},
        fixed_parameters.lambda_ is None,
    )


def _compute_scale_and_reserved_mass(
    lambdas: Float64s, histories: HistorySums
) -> tuple[Float64s, Float64s]:
    history_lambdas = lambdas.take(_compute_buckets(histories.totals), mode="clip")
    return history_lambdas / histories.totals, 1 - history_lambdas


def _compute_buckets(totals: Float64s) -> Array:
    """Return floor(log2(total)), read from the float64 exponent, capped at the last bucket."""
    buckets: Array = np.minimum((totals.view(np.int64) >> 52) - 1023, BUCKET_COUNT - 1)
    return buckets


def _fit_lambdas(statistics: TrainingStatistics, order: int) -> Float64s:
    """Return the λs fitted by EM, with shape (order, `BUCKET_COUNT`)."""
    events_by_order = [
        HeldOutEvents(statistics, order_index, statistics.counts[order_index])
        for order_index in range(order)
    ]
    buckets = [_compute_buckets(events.totals) for events in events_by_order]
    frequencies_by_order = [events.counts / events.totals for events in events_by_order]
    lambdas = np.full((order, BUCKET_COUNT), 0.5)
    for _ in range(_MAX_ITERATIONS):
        probs = np.full(len(statistics.sample.words), 1 / statistics.predicted_word_count)
        posteriors = []
        for events, bucket, frequencies, order_lambdas in zip(
            events_by_order, buckets, frequencies_by_order, lambdas, strict=True
        ):
            weights = order_lambdas[bucket]
            weighted_frequencies = weights * frequencies
            mixed_probs = weighted_frequencies + (1 - weights) * probs[events.token_indices]
            probs[events.token_indices] = mixed_probs
            posteriors.append(weighted_frequencies / mixed_probs)

        # The posterior probability that each token backs off as far as an order, and that it is
        # emitted there.
        previous_lambdas, reach_probs = lambdas.copy(), np.ones(len(probs))
        for order_index in reversed(range(order)):
            order_reach_probs = reach_probs[events_by_order[order_index].token_indices]
            emission_probs = order_reach_probs * posteriors[order_index]
            reach_probs[events_by_order[order_index].token_indices] = (
                order_reach_probs - emission_probs
            )
            # Add-one smoothing keeps the mean inside (0, 1).
            mean_lambda = (emission_probs.sum() + 1) / (order_reach_probs.sum() + 2)
            expected_emissions = (
                np.bincount(buckets[order_index], emission_probs, BUCKET_COUNT)
                + _PRIOR_TOKEN_COUNT * mean_lambda
            )
            lambdas[order_index] = expected_emissions / (
                np.bincount(buckets[order_index], order_reach_probs, BUCKET_COUNT)
                + _PRIOR_TOKEN_COUNT
            )
        if np.abs(lambdas - previous_lambdas).max() < _CONVERGENCE_TOLERANCE:
            break
    return lambdas
