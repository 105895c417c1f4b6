"""Closed-form paired tests, whose cost per pair is one pass over the units.

Holm's adjustment over many pairs needs very small p-values, which a permutation test reaches only
with a number of resamples that grows with the number of pairs. Here each system is reduced once to
one value per unit, and a pair is compared by the paired t test of those values.
"""

from collections.abc import Sequence

import numpy as np

from tallygram.evaluation.estimators.base import (
    DifferenceEstimate,
    SystemPair,
    index_pairs,
    run_t_tests,
)
from tallygram.evaluation.metrics.measurement import Measurement
from tallygram.kernels.arrays import Array
from tallygram.stats.moments import Moments, compute_difference_moments
from tallygram.stats.pseudocounts import compute_smoothed_variance
from tallygram.stats.sufficient_statistics import Interval, SufficientStatistics
from tallygram.stats.t_tests import StudentEstimates
lazy from tallygram.stats.discordant_pairs import compute_mcnemar_p_values, compute_paired_limits

# If fewer units differ, the t test is inaccurate and the exact permutation test is cheap.
_MIN_DIFFERING_UNITS = 9


def run_analytic_tests(
    measurement: Measurement,
    pairs: Sequence[SystemPair],
    confidence: float,
    group_degrees: Array | None,
) -> list[DifferenceEstimate | None]:
    """Compare each pair by McNemar's test or a t test, or return None if neither is valid.

    If the units are groups, `group_degrees` holds each system's degrees of freedom.
    """
    systems, pair_indices = measurement.systems, index_pairs(list(measurement.systems), pairs)
    is_item_mean = group_degrees is None and measurement.is_item_mean()
    if is_item_mean:
        values = np.array([system.get_item_scores() for system in systems.values()])
        moments = sign_moments = compute_difference_moments(values, pair_indices)
    else:
        values = np.array(
            [
                measurement.get_formula(name).compute_pseudo_values(system.statistics)
                for name, system in systems.items()
            ]
        )
        values[~np.isfinite(values).all(axis=1)] = np.nan
        moments = compute_difference_moments(values, pair_indices)
        # Pseudo-values differ even where two systems have the same statistics.
        checksums = np.array([_compute_checksums(system.statistics) for system in systems.values()])
        sign_moments = compute_difference_moments(checksums, pair_indices)
    moments = Moments(*(field[:, 0] for field in moments))
    differing_counts = (sign_moments.positive_counts + sign_moments.negative_counts)[:, 0]
    degrees = np.maximum(differing_counts - 1, 1)
    if group_degrees is not None:
        degrees = np.minimum(degrees, group_degrees[pair_indices].min(axis=1))

    formulas = [measurement.get_formula(*pair) for pair in pairs]
    max_differences = np.array([formula.max_difference for formula in formulas])
    pseudocount = measurement.formula.pseudocount if is_item_mean else 0.0
    extreme = measurement.formula.max_difference if pseudocount else 0.0
    variances = compute_smoothed_variance(
        np.maximum(moments.counts, 2),
        moments.means,
        moments.squared_deviations,
        (-extreme, extreme),
        pseudocount,
    )
    standard_errors = np.sqrt(variances)
    standard_errors[standard_errors <= 1e-14 * abs(moments.means)] = 0  # Only rounding error.
    differences = StudentEstimates(moments.means, standard_errors, degrees)
    method = "smoothed t" if pseudocount else "jackknife"
    t_tests = run_t_tests(differences, confidence, "paired t", method, max_differences)

    estimates: list[DifferenceEstimate | None] = []
    is_valid = (differing_counts >= _MIN_DIFFERING_UNITS) & (moments.counts > 0)
    for estimate, count, is_pair_valid in zip(
        t_tests, differing_counts.tolist(), is_valid.tolist(), strict=True
    ):
        # No paired test can give a smaller p-value than the sign test with all signs equal.
        if estimate.p_value < (min_p_value := 2.0 ** (1 - count)):
            estimate = estimate._replace(p_value=min_p_value)
        estimates.append(estimate if is_pair_valid else None)
    if (
        is_item_mean
        and (indices := np.flatnonzero([formula.is_binomial for formula in formulas])).size
    ):
        binary_moments = Moments(*(field[indices] for field in moments))
        for index, estimate in zip(
            indices, _run_mcnemar_tests(binary_moments, confidence), strict=True
        ):
            estimates[index] = estimate
    return estimates


def _run_mcnemar_tests(moments: Moments, confidence: float) -> list[DifferenceEstimate]:
    """Compare pairs of systems whose item scores are 0 or 1. `moments` have shape (pairs,)."""
    only_a, only_b, counts = moments.positive_counts, moments.negative_counts, moments.counts
    columns = (
        (only_a - only_b) / counts,
        *compute_paired_limits(only_a, only_b, counts, confidence),
        compute_mcnemar_p_values(only_a, only_b),
    )
    return [
        DifferenceEstimate(
            difference,
            Interval((low, high), "Bonett-Price", None, standard_error),
            p_value,
            "exact McNemar",
        )
        for difference, low, high, standard_error, p_value in np.column_stack(columns).tolist()
    ]


def _compute_checksums(statistics: SufficientStatistics) -> Array:
    """Return a number for each unit, which differs between systems if their statistics do."""
    column_indices = np.arange(len(statistics.values))[:, None]
    # The sines of distinct positive integers are linearly independent over the rationals.
    coefficients = np.sin(1 + column_indices + len(column_indices) * statistics.class_indices)
    terms = (coefficients * statistics.values).sum(axis=0)
    return np.bincount(statistics.unit_indices, terms, statistics.unit_count)
