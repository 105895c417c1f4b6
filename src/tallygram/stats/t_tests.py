"""Student's t tests and intervals for arrays of estimates, and Welch's unpaired comparison."""

from typing import NamedTuple

import numpy as np
lazy from scipy import special

from tallygram.kernels.arrays import Array


class StudentEstimates(NamedTuple):
    """Estimates whose standardized errors follow Student's t. All arrays have the same shape."""

    values: Array
    standard_errors: Array
    degrees_of_freedom: Array  # Infinite for the normal distribution.

    def compute_p_values(self) -> Array:
        """Return the two-sided p-values for a true value of 0, or 1 where t is undefined."""
        with np.errstate(all="ignore"):
            t = abs(self.values) / self.standard_errors
        p_values: Array = 2 * special.stdtr(self.degrees_of_freedom, -t)
        return np.nan_to_num(p_values, nan=1.0)

    def compute_margins(self, confidence: float) -> Array:
        """Return the half-widths of the confidence intervals."""
        # The quantile function is slow, and there are usually few distinct degrees of freedom.
        distinct_values, inverse_indices = np.unique(self.degrees_of_freedom, return_inverse=True)
        quantiles = special.stdtrit(distinct_values, (1 + confidence) / 2)
        margins: Array = quantiles[inverse_indices] * self.standard_errors
        return margins


def estimate_unpaired_differences(
    counts: Array, means: Array, variances: Array, pair_indices: Array
) -> StudentEstimates:
    """Return the differences of independent means, with Welch's (1947) degrees of freedom.

    `counts`, `means` and the sample `variances` have shape (samples,), and `pair_indices` has shape
    (pairs, 2). The standard error is infinite if a sample has one value or neither sample varies.
    """
    pair_counts, mean_variances = counts[pair_indices], (variances / counts)[pair_indices]
    variance = mean_variances.sum(axis=1)
    is_defined = (variance > 0) & (pair_counts > 1).all(axis=1)
    with np.errstate(all="ignore"):
        variance_fractions = mean_variances / variance[:, None]
        degrees_of_freedom = 1 / (variance_fractions**2 / (pair_counts - 1)).sum(axis=1)
    return StudentEstimates(
        means[pair_indices[:, 0]] - means[pair_indices[:, 1]],
        np.where(is_defined, np.sqrt(variance), np.inf),
        np.where(is_defined, degrees_of_freedom, 1.0),
    )
