"""The difference of two paired proportions, computed from the counts of discordant items.

Of `n` items, `only_a` are successes for system a alone, and `only_b` for system b alone. The
arguments may be arrays of the same shape, with one element for each pair of systems.
"""

from statistics import NormalDist

import numpy as np

from tallygram.kernels.arrays import Array
from tallygram.stats.arguments import Operand
from tallygram.stats.binomial import compute_lower_tail


def compute_mcnemar_p_values(only_a: Operand, only_b: Operand) -> Array:
    """Return the two-sided p-values of McNemar's exact test."""
    lower_tails = compute_lower_tail(np.minimum(only_a, only_b), only_a + only_b, 0.5)
    return (2 * lower_tails).clip(max=1.0)


def compute_paired_limits(
    only_a: Operand, only_b: Operand, n: Operand, confidence: float
) -> tuple[Array, Array, Array]:
    """Return the lower limit, upper limit and standard error by Bonett and Price (2012).

    The interval's center is shrunk toward 0, so it is extended where necessary to contain the
    observed difference.
    """
    rate_a, rate_b = (only_a + 1) / (n + 2), (only_b + 1) / (n + 2)
    center, difference = rate_a - rate_b, (only_a - only_b) / n
    standard_error = np.sqrt((rate_a + rate_b - center**2) / (n + 2))
    margin = -NormalDist().inv_cdf((1 - confidence) / 2) * standard_error
    return (
        np.clip(center - margin, -1.0, difference),
        np.clip(center + margin, difference, 1.0),
        standard_error,
    )
