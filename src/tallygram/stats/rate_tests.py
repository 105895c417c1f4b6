"""Exact tests of rates: the binomial test and Fisher's test.

A two-sided p-value is the total probability of the outcomes that are at most as probable as the
observed one.
"""

from typing import Literal

import numpy as np

from tallygram.errors import OptionError
from tallygram.kernels.arrays import Array
from tallygram.stats import binomial

type Alternative = Literal["two-sided", "greater", "less"]

_TIE_FACTOR = 1 + 1e-7  # Probabilities within this factor are treated as equal.
_MAX_SMALLEST_MARGINAL = 10**10  # Limits the number of terms that Fisher's test sums.


def compute_binomial_p_value(x: Array, n: Array, p: Array, alternative: Alternative) -> Array:
    """Return the exact p-value of `x` successes in `n` trials under the null rate `p`."""
    if alternative == "greater":
        return binomial.compute_upper_tail(x, n, p)
    if alternative == "less":
        return binomial.compute_lower_tail(x, n, p)
    observed_pmf = binomial.compute_pmf(x, n, p) * _TIE_FACTOR
    mode = np.minimum(np.floor((n + 1) * p), n)
    lower_tail_stop = binomial.find_first_true(
        lambda k: binomial.compute_pmf(k, n, p) > observed_pmf, 0, mode + 1
    )
    upper_tail_start = binomial.find_first_true(
        lambda k: binomial.compute_pmf(k, n, p) <= observed_pmf, mode, n + 1
    )
    tails: Array = binomial.compute_lower_tail(
        lower_tail_stop - 1, n, p
    ) + binomial.compute_upper_tail(upper_tail_start, n, p)
    return tails.clip(max=1.0)


def compute_fisher_p_value(
    x1: float, n1: float, x2: float, n2: float, alternative: Alternative
) -> float:
    """Return the p-value of Fisher's exact test for two independent rates.

    Conditional on the total number of successes, `x1` is hypergeometric.
    """
    successes, total = x1 + x2, n1 + n2
    min_marginal = min(successes, total - successes, n1, n2)
    if min_marginal > _MAX_SMALLEST_MARGINAL:
        raise OptionError(
            "Fisher's test is limited to tables whose smallest marginal total is at most 10^10, "
            f"got {min_marginal:,.0f}. Compare the intervals from `estimate` instead."
        )
    # Counts further than `radius` from the mean have probabilities that underflow float64.
    mean, radius = successes * n1 / total, 20 * min_marginal**0.5 + 1
    low = max(0, successes - n2, np.floor(mean - radius))
    counts = np.arange(low, min(n1, successes, np.ceil(mean + radius)) + 1)
    k = counts[:-1]
    # ln(P(k + 1) / P(k)) of the hypergeometric distribution.
    log_ratios = np.log((n1 - k) * (successes - k) / ((k + 1) * (n2 - successes + k + 1)))
    log_relative_probs = np.concatenate(([0.0], log_ratios.cumsum()))
    relative_probs = np.exp(log_relative_probs - log_relative_probs.max())
    if alternative == "two-sided":
        is_extreme = relative_probs <= relative_probs[counts == x1].sum() * _TIE_FACTOR
    else:
        is_extreme = counts >= x1 if alternative == "greater" else counts <= x1
    return min(1.0, float(relative_probs[is_extreme].sum() / relative_probs.sum()))
