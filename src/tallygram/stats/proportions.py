"""Confidence intervals for a binomial proportion x / n, and their exact coverage."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from tallygram.kernels.arrays import Array
from tallygram.stats import binomial
from tallygram.stats.arguments import Operand
from tallygram.stats.wilson import compute_wilson_limits

type Limits = tuple[Array, Array]  # The lower and the upper limits of intervals.
type ProportionInterval = Literal[
    "exact", "wilson", "jeffreys", "agresti-coull", "wald", "percentile"
]

# The largest n for which coverage is computed over a grid of rates.
MAX_COVERAGE_GRID_TRIALS = 10**7


class ProportionMethod(NamedTuple):
    title: str
    compute_limits: Callable[[Array, Array, float], Limits]  # Takes x, n and the tail probability.


def compute_interval(method: str, x: Operand, n: Operand, confidence: float) -> Limits:
    """Return the lower and upper limits for `x` successes in `n` trials, clipped to [0, 1]."""
    x, n = np.asarray(x, np.float64), np.asarray(n, np.float64)
    low, high = METHODS[method].compute_limits(x, n, (1 - confidence) / 2)
    return np.where(x == 0, 0.0, low.clip(0, 1)), np.where(x == n, 1.0, high.clip(0, 1))


def compute_credible_interval(a: Array, b: Array, confidence: float) -> Limits:
    """Return the equal-tailed interval of Beta(a, b)."""
    tail_probability = (1 - confidence) / 2
    low = _compute_beta_quantile(a, b, tail_probability, is_upper=False)
    return np.where(low < 1e-300, 0.0, low), _compute_beta_quantile(
        a, b, tail_probability, is_upper=True
    )


def compute_coverage(method: str, n: float, rates: Array, confidence: float) -> Array:
    """Return, for each true rate, the probability that the interval contains it."""

    def compute_limit(counts: Array, *, is_upper: bool) -> Array:
        """Return the interval's upper or lower limit for each success count."""
        unique_counts, inverse_indices = np.unique(counts.clip(max=n), return_inverse=True)
        low, high = compute_interval(method, unique_counts, n, confidence)
        return (high if is_upper else low)[inverse_indices].reshape(counts.shape)

    zeros = np.zeros(rates.shape)
    start_counts = binomial.find_first_true(
        lambda x: compute_limit(x, is_upper=True) >= rates, zeros, n + 1
    )
    stop_counts = binomial.find_first_true(
        lambda x: compute_limit(x, is_upper=False) > rates, zeros, n + 1
    )
    return binomial.compute_range_probability(start_counts, stop_counts - 1, n, rates)


def compute_newcombe_interval(
    x1: Array, n1: Array, x2: Array, n2: Array, confidence: float
) -> Limits:
    """Return the interval of x1/n1 - x2/n2 for independent samples: Newcombe's (1998) method 10."""
    rate1, rate2 = x1 / n1, x2 / n2
    low1, high1 = compute_interval("wilson", x1, n1, confidence)
    low2, high2 = compute_interval("wilson", x2, n2, confidence)
    return (
        rate1 - rate2 - np.hypot(rate1 - low1, high2 - rate2),
        rate1 - rate2 + np.hypot(high1 - rate1, rate2 - low2),
    )


def _compute_clopper_pearson_interval(x: Array, n: Array, tail_probability: float) -> Limits:
    return (
        _compute_beta_quantile(np.maximum(x, 1), n - x + 1, tail_probability, is_upper=False),
        _compute_beta_quantile(x + 1, np.maximum(n - x, 1), tail_probability, is_upper=True),
    )


def _compute_beta_quantile(a: Array, b: Array, tail_probability: float, is_upper: bool) -> Array:
    """Return the quantile of Beta(a, b) that has `tail_probability` above it or below it.

    SciPy's inverse functions can be silently inaccurate, as in SciPy 1.17 when `a` or `b` is 1,000.
    Each result is therefore verified with the distribution function, and recomputed by bisection
    if it is wrong.
    """
    a, b = np.broadcast_arrays(a, b)
    compute_tail = special.betaincc if is_upper else special.betainc
    limits = np.array(
        (special.betainccinv if is_upper else special.betaincinv)(a, b, tail_probability)
    )
    if (
        is_inaccurate := ~(
            abs(compute_tail(a, b, limits) - tail_probability) <= 1e-6 * tail_probability
        )
    ).any():
        a, b = a[is_inaccurate], b[is_inaccurate]
        low, high = np.zeros(a.shape, np.int64), np.ones(a.shape).view(np.int64)
        while (high - low > 1).any():  # Non-negative floats sort like their bit patterns.
            middle = (low + high) // 2
            is_above_quantile = (
                compute_tail(a, b, middle.view(np.float64)) > tail_probability
            ) != is_upper
            low, high = (
                np.where(is_above_quantile, low, middle),
                np.where(is_above_quantile, middle, high),
            )
        limits[is_inaccurate] = (high if is_upper else low).view(np.float64)
    return limits


def _compute_wilson_interval(x: Array, n: Array, tail_probability: float) -> Limits:
    return compute_wilson_limits(x / n, _compute_z_score(tail_probability) ** 2 / n)


def _compute_jeffreys_interval(x: Array, n: Array, tail_probability: float) -> Limits:
    return compute_credible_interval(x + 0.5, n - x + 0.5, 1 - 2 * tail_probability)


def _compute_agresti_coull_interval(x: Array, n: Array, tail_probability: float) -> Limits:
    pseudocount_total = _compute_z_score(tail_probability) ** 2
    return _compute_wald_interval(
        x + pseudocount_total / 2, n + pseudocount_total, tail_probability
    )


def _compute_wald_interval(x: Array, n: Array, tail_probability: float) -> Limits:
    margin = _compute_z_score(tail_probability) * np.sqrt(x * (n - x) / n**3)
    return x / n - margin, x / n + margin


def _compute_percentile_interval(x: Array, n: Array, tail_probability: float) -> Limits:
    low_count = binomial.compute_quantile(tail_probability, n, x / n)
    high_count = binomial.compute_quantile(1 - tail_probability, n, x / n)
    return low_count / n, high_count / n


def _compute_z_score(tail_probability: float) -> float:
    """Return the standard normal quantile with upper tail area `tail_probability`."""
    return -float(special.ndtri(tail_probability))


METHODS = {
    "exact": ProportionMethod("exact (Clopper-Pearson)", _compute_clopper_pearson_interval),
    "wilson": ProportionMethod("Wilson", _compute_wilson_interval),
    "jeffreys": ProportionMethod("Jeffreys", _compute_jeffreys_interval),
    "agresti-coull": ProportionMethod("Agresti-Coull", _compute_agresti_coull_interval),
    "wald": ProportionMethod("Wald", _compute_wald_interval),
    "percentile": ProportionMethod(
        "percentiles of the fitted binomial", _compute_percentile_interval
    ),
}
