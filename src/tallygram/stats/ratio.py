"""Confidence intervals for a ratio of sums over independent units, computed from running sums."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
lazy from scipy.special import stdtrit

from tallygram.errors import OptionError
from tallygram.kernels.arrays import Array


class RatioSums(NamedTuple):
    """Sums over units, each with a numerator y and a denominator x.

    `xx`, `xy` and `yy` are the sums of the products x * x, x * y and y * y.
    """

    unit_count: int = 0
    x: float = 0.0
    y: float = 0.0
    xx: float = 0.0
    xy: float = 0.0
    yy: float = 0.0

    @classmethod
    def from_arrays(cls, numerators: Array, denominators: Array) -> RatioSums:
        x, y = denominators.astype(np.float64), numerators.astype(np.float64)
        return cls(len(x), *(float(terms.sum()) for terms in (x, y, x * x, x * y, y * y)))

    def add(self, other: RatioSums) -> RatioSums:
        return RatioSums._make(a + b for a, b in zip(self, other, strict=True))

    @property
    def ratio(self) -> float:
        return self.y / self.x


def compute_ratio_interval(sums: RatioSums, confidence: float) -> tuple[float, float] | None:
    """Return Student's t interval for the ratio, or None if its standard error is undefined."""
    standard_error = compute_standard_error(sums)
    if standard_error is None:
        return None
    margin = compute_t_quantile((1 + confidence) / 2, sums.unit_count - 1) * standard_error
    return sums.ratio - margin, sums.ratio + margin


def compute_standard_error(sums: RatioSums) -> float | None:
    """Return the delta-method standard error, or None for a single unit or zero variance."""
    ratio = sums.ratio
    if sums.unit_count < 2 or not math.isfinite(ratio):
        return None
    squared_residuals = sums.yy - 2 * ratio * sums.xy + ratio**2 * sums.xx
    if squared_residuals <= 1e-12 * sums.yy:  # Zero up to rounding error.
        return None
    return math.sqrt(squared_residuals * sums.unit_count / (sums.unit_count - 1)) / sums.x


def compute_t_quantile(probability: float, degrees_of_freedom: float) -> float:
    """Return a quantile of Student's t distribution.

    SciPy is slow to import, so it is used only if `degrees_of_freedom` is small. Otherwise the
    Cornish-Fisher expansion around the normal quantile agrees with it to eight digits.
    """
    z = NormalDist().inv_cdf(probability)
    if degrees_of_freedom < max(60, 25 * z * z):
        return float(stdtrit(degrees_of_freedom, probability))
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return sum(term * float(degrees_of_freedom) ** -power for power, term in enumerate(terms))


def validate_confidence(confidence: float) -> float:
    """Return `confidence` as a float, or raise unless it is strictly between 0 and 1."""
    if not (isinstance(confidence, float | np.floating) and 0 < confidence < 1 - 1e-15):
        raise OptionError(f"confidence must lie between 0 and 1, like 0.95, got {confidence!r}.")
    return float(confidence)
