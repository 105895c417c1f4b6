"""Ranks, and simultaneous confidence intervals for all ranks (Holm 2013)."""

import math

import numpy as np

from tallygram.kernels.arrays import Array
from tallygram.stats.paired import apply_holm_correction
from tallygram.stats.t_tests import StudentEstimates

_TIE_TOLERANCE = 1e-12  # Scores whose relative difference is smaller differ only by rounding.


def compute_ranks(scores: Array) -> Array:
    """Return 1 plus the number of higher scores, for each score. Ties have the same rank."""
    tolerances = _TIE_TOLERANCE * abs(np.where(np.isfinite(scores), scores, 0))
    return 1 + len(scores) - np.sort(scores).searchsorted(scores + tolerances, side="right")


def compute_rank_intervals(ranks: Array, winner_indices: Array, loser_indices: Array) -> Array:
    """Return each system's best and worst plausible rank, of shape (systems, 2).

    System `winner_indices[i]` is significantly better than system `loser_indices[i]`. If those
    tests control the family-wise error rate, the intervals cover all true ranks at the same level.
    Each interval is extended where necessary to contain the observed rank in `ranks`.
    """
    system_count = len(ranks)
    best_ranks = 1 + np.bincount(loser_indices, minlength=system_count)
    worst_ranks = system_count - np.bincount(winner_indices, minlength=system_count)
    return np.column_stack([np.minimum(best_ranks, ranks), np.maximum(worst_ranks, ranks)])


def compute_rank_intervals_from_covariance(
    estimates: Array,
    covariance: Array,
    confidence: float,
    degrees_of_freedom: Array | float = math.inf,
) -> Array:
    """Return rank intervals of shape (systems, 2), from Holm-adjusted t tests of all pairs.

    The highest estimate has rank 1. `covariance` has shape (systems, systems).
    `degrees_of_freedom` is a scalar or has one value per system, and a pair uses the smaller one.
    """
    a, b = np.triu_indices(len(estimates), 1)
    variances = covariance[a, a] + covariance[b, b] - 2 * covariance[a, b]
    system_degrees_of_freedom = np.broadcast_to(degrees_of_freedom, len(estimates))
    differences = StudentEstimates(
        estimates[a] - estimates[b],
        np.sqrt(np.where(variances > 0, variances, np.inf)),
        np.minimum(system_degrees_of_freedom[a], system_degrees_of_freedom[b]),
    )
    adjusted_p_values = np.array(apply_holm_correction(differences.compute_p_values().tolist()))
    is_significant, is_a_higher = adjusted_p_values <= 1 - confidence, differences.values > 0
    return compute_rank_intervals(
        compute_ranks(estimates),
        np.where(is_a_higher, a, b)[is_significant],
        np.where(is_a_higher, b, a)[is_significant],
    )
