"""The variance of a mean, with pseudo-observations at the lowest and highest possible values.

A small sample near a bound often has too little variance, or none. Like Agresti and Coull's
interval for a proportion, adding weighted observations at both bounds restores the coverage.
"""

import numpy as np

from tallygram.kernels.arrays import Array
from tallygram.stats.arguments import Operand


def compute_smoothed_variance(
    count: Operand,
    mean: Operand,
    squared_deviations: Operand,
    bounds: tuple[Operand, Operand],
    pseudocount: float,
) -> Array:
    """Return the variance of the mean of `count` values, with `pseudocount` added at each bound.

    `squared_deviations` is the sum of the values' squared deviations from `mean`.
    """
    low_deviation, high_deviation = bounds[0] - mean, bounds[1] - mean
    total_weight = count + 2 * pseudocount
    smoothed_squares = (
        squared_deviations
        + pseudocount * (low_deviation**2 + high_deviation**2)
        - (pseudocount * (low_deviation + high_deviation)) ** 2 / total_weight
    )
    return np.asarray(smoothed_squares / (total_weight - 1) / count)
