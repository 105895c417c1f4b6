"""The binomial distribution of k successes in n trials of probability p. Arguments broadcast."""

from collections.abc import Callable

import numpy as np
from scipy import special

from tallygram.kernels.arrays import Array
from tallygram.stats.arguments import Operand

_UNDERFLOW_THRESHOLD = 1e-150  # SciPy may return 0 for a tail probability below this.
_MAX_SUMMED_TERMS = 64  # The maximum number of terms for summing such a tail directly.
_MIN_STIRLING_SERIES_COUNT = 16  # For n >= this, five series terms reach float64 precision.


def compute_pmf(k: Operand, n: Operand, p: Operand) -> Array:
    """Return P(X = k) by Loader's (2000) saddle-point expansion, which avoids cancellation."""
    k, n, p = (np.asarray(value, np.float64) for value in (k, n, p))
    with np.errstate(all="ignore"):
        exponent = (
            _compute_stirling_error(n) - _compute_stirling_error(k) - _compute_stirling_error(n - k)
        )
        exponent = exponent - _compute_deviance(k, n * p) - _compute_deviance(n - k, n * (1 - p))
        interior_pmf = np.exp(exponent) * np.sqrt(n / (2 * np.pi * k * (n - k)))
        boundary_pmf = np.exp(special.xlogy(k, p) + special.xlog1py(n - k, -p))
    is_interior = (k > 0) & (k < n) & (p > 0) & (p < 1)
    return np.where((k == 0) | (k == n), boundary_pmf, np.where(is_interior, interior_pmf, 0.0))


def compute_lower_tail(k: Operand, n: Operand, p: Operand) -> Array:
    """Return P(X <= k)."""
    tail = special.betaincc(np.maximum(k + 1.0, 1), np.maximum(n - k, 1.0), p)
    return np.where(k < 0, 0.0, np.where(k >= n, 1.0, _correct_underflow(tail, 0, k, n, p)))


def compute_upper_tail(k: Operand, n: Operand, p: Operand) -> Array:
    """Return P(X >= k)."""
    tail = special.betainc(np.maximum(k, 1.0), np.maximum(n - k + 1.0, 1), p)
    return np.where(k <= 0, 1.0, np.where(k > n, 0.0, _correct_underflow(tail, k, n, n, p)))


def compute_range_probability(low: Operand, high: Operand, n: Operand, p: Operand) -> Array:
    """Return P(low <= X <= high), computed from the nearer tail to preserve precision."""
    from_upper_tail = compute_upper_tail(low, n, p) - compute_upper_tail(high + 1, n, p)
    from_lower_tail = compute_lower_tail(high, n, p) - compute_lower_tail(low - 1, n, p)
    return np.where(low > high, 0.0, np.where(low > n * p, from_upper_tail, from_lower_tail))


def compute_quantile(probability: Operand, n: Operand, p: Operand) -> Array:
    """Return the smallest k with P(X <= k) >= `probability`."""
    probability, n, p = np.broadcast_arrays(probability, n, p)

    def reaches_probability(k: Array) -> Array:
        tolerance_factor = 1 + 1e-13  # Accepts equality despite rounding error.
        from_lower_tail = compute_lower_tail(k, n, p) * tolerance_factor >= probability
        is_reached: Array = np.where(
            probability > 0.5,
            compute_upper_tail(k + 1, n, p) <= (1 - probability) * tolerance_factor,
            from_lower_tail,
        )
        return is_reached

    return np.where(
        (probability == 1) & (p > 0), n, find_first_true(reaches_probability, np.zeros(n.shape), n)
    )


def find_first_true(predicate: Callable[[Array], Array], low: Operand, high: Operand) -> Array:
    """Return, elementwise, the smallest integer in [low, high) where `predicate` is true.

    Return `high` where there is none. The search is by bisection, so `predicate` must be monotone.
    """
    start, stop = (np.array(bound, np.float64) for bound in np.broadcast_arrays(low, high))
    while (is_active := start < stop).any():
        middle = (start + stop) // 2
        is_true = predicate(middle)
        stop = np.where(is_active & is_true, middle, stop)
        start = np.where(is_active & ~is_true, middle + 1, start)
    return stop


def _correct_underflow(tail: Array, low: Operand, high: Operand, n: Operand, p: Operand) -> Array:
    """Return `tail`, P(low <= X <= high), summed term by term where SciPy may have underflowed."""
    if not (
        may_underflow := (tail < _UNDERFLOW_THRESHOLD) & (high - low < _MAX_SUMMED_TERMS)
    ).any():
        return tail
    first, last, n, p = (
        np.broadcast_to(values, tail.shape)[may_underflow, None] for values in (low, high, n, p)
    )
    k, tail = first + np.arange(_MAX_SUMMED_TERMS), np.array(tail)
    tail[may_underflow] = compute_pmf(k, n, p).sum(axis=1, where=k <= last)
    return tail


def _compute_stirling_error(n: Array) -> Array:
    """Return ln n! minus Stirling's approximation of it."""
    direct = special.gammaln(n + 1) - (n + 0.5) * np.log(n) + n - 0.5 * np.log(2 * np.pi)
    series = np.polyval([1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12], n**-2) / n
    return np.where(n < _MIN_STIRLING_SERIES_COUNT, direct, series)


def _compute_deviance(count: Array, mean: Array) -> Array:
    """Return count * ln(count / mean) + mean - count."""
    deviance: Array = count * np.log1p((count - mean) / mean) - (count - mean)
    return deviance
