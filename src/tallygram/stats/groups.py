"""Weights and degrees of freedom for sampling units of unequal size, such as speakers."""

import numpy as np

from tallygram.kernels.arrays import Array
from tallygram.stats.sufficient_statistics import (
    SufficientStatistics,
    divide_or_zero,
)


def is_ratio(statistics: SufficientStatistics) -> bool:
    """Return whether the columns are a numerator and a denominator, such as errors and words."""
    return len(statistics.values) == 2


def compute_unit_weights(statistics: SufficientStatistics) -> Array:
    """Return each unit's relative weight in the score, of shape (units,). The weights sum to 1.

    For a ratio, this is the unit's fraction of the denominator. Otherwise it is the unit's
    fraction of each column's total, averaged over columns and classes.
    """
    values = statistics.values[1:] if is_ratio(statistics) else statistics.values
    magnitudes = statistics._replace(values=abs(values))
    totals = magnitudes.compute_sums()[:, statistics.class_indices]
    fractions = divide_or_zero(magnitudes.values, totals).sum(axis=0)
    weights = np.bincount(statistics.unit_indices, fractions, statistics.unit_count)
    return divide_or_zero(weights, weights.sum(keepdims=True))


def compute_effective_degrees_of_freedom(unit_sizes: Array) -> float:
    """Return Bell and McCaffrey's (2002) degrees of freedom for the variance of a weighted mean.

    They are n - 1 for n units of equal weight, and fall toward 1 as a few units dominate.
    """
    weights = divide_or_zero(unit_sizes, unit_sizes.sum(keepdims=True))
    if not 0 < weights.max() < 1 - 1e-6:
        return 1.0
    terms = weights**2 / (1 - weights)
    return max(float(1 / ((weights**2).sum() + terms.sum() ** 2 - (terms**2).sum())), 1.0)
