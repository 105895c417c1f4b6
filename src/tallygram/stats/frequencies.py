"""Adjusted counts r*, computed from N_r, the number of types that occur r times."""

import math
import operator
from typing import NamedTuple

import numpy as np

from tallygram.kernels.arrays import Array, Float64s, Int64s

DEFAULT_LAMBDA = 0.01  # The pseudocount of Lidstone smoothing.
DEFAULT_ALPHA = 1.1  # The concentration parameter of the symmetric Dirichlet prior.
DEFAULT_CUTOFF = 7  # The highest count that Katz's method discounts.
FALLBACK_DISCOUNT = 0.5  # Used if the counts of counts are too sparse to estimate a discount.
# Simple Good-Turing switches from Turing's r* to the fitted line once they are within this many
# standard deviations. The value is from Gale and Sampson's tables.
SWITCH_THRESHOLD = 1.65
_MIN_KATZ_DISCOUNT_RATIO = 3e-6  # A lower r* / r is treated as 0, as in SRILM.


class CountsOfCounts(NamedTuple):
    """A sparse table of N_r, the number of types that occur r times."""

    r: Int64s  # The counts that occur, ascending from at least 1.
    type_counts: Int64s  # N_r for each element of `r`.

    @property
    def total(self) -> int:
        """The sample size N, the sum of r N_r."""
        return int((self.r * self.type_counts).sum())

    def get_type_counts(self, r: Array) -> Float64s:
        """Return N_r for each element of `r` as float64, with 0 for counts that do not occur."""
        if not len(self.r):
            return np.zeros(len(r))
        indices = np.minimum(self.r.searchsorted(r), len(self.r) - 1)
        return np.where(self.r[indices] == r, self.type_counts[indices], 0).astype(np.float64)


class HeldOutCounts(NamedTuple):
    """Held-out statistics, indexed by the training count r = 0, 1, 2, ..."""

    type_counts: Float64s  # N_r. N_0 includes only types known to exist.
    held_out_counts: Float64s  # T_r: the total count of those types in the held-out sample.
    training_total: float
    held_out_total: float

    def add(self, other: HeldOutCounts) -> HeldOutCounts:
        """Return the fieldwise sum, which pools two samples' statistics."""
        return HeldOutCounts._make(map(operator.add, self, other, strict=True))

    def compute_r_star(self) -> Float64s:
        """Return T_r / N_r, scaled to the size of the training sample. NaN where undefined."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return (
                self.held_out_counts
                / self.type_counts
                * self.training_total
                / np.float64(self.held_out_total)
            )

    def compute_unseen_mass(self) -> float:
        """Return the fraction of held-out tokens unseen in training, or NaN if undefined."""
        return (
            float(self.held_out_counts[0] / self.held_out_total)
            if self.held_out_total
            else math.nan
        )


def compute_turing_counts(table: CountsOfCounts, r: Array) -> Float64s:
    """Return r* = (r + 1) N_(r+1) / N_r, without smoothing."""
    with np.errstate(divide="ignore", invalid="ignore"):
        r_star: Float64s = (r + 1) * table.get_type_counts(r + 1) / table.get_type_counts(r)
    return r_star


def fit_good_turing_line(table: CountsOfCounts) -> tuple[float, float] | None:
    """Return the intercept a and slope b of the least-squares fit ln Z_r = a + b ln r.

    Z_r is from `average_type_counts`. Return None if there are fewer than two distinct counts.
    """
    if len(table.r) < 2:
        return None
    x, y = np.log(table.r), np.log(average_type_counts(table))
    slope = float(((x - x.mean()) * (y - y.mean())).sum() / ((x - x.mean()) ** 2).sum())
    return float(y.mean() - slope * x.mean()), slope


def average_type_counts(table: CountsOfCounts) -> Float64s:
    """Return Z_r = 2 N_r / (t - q), where q < r < t are the nearest counts with N > 0."""
    previous_r = np.concatenate(([0], table.r[:-1]))
    next_r = np.concatenate((table.r[1:], 2 * table.r[-1:] - previous_r[-1:]))
    averaged: Float64s = 2 * table.type_counts / (next_r - previous_r)
    return averaged


def compute_simple_good_turing_counts(
    table: CountsOfCounts, r: Array, threshold: float = SWITCH_THRESHOLD
) -> Float64s:
    """Return Gale and Sampson's r*, before renormalization.

    Turing's r* is used up to the first count where it is within `threshold` standard deviations of
    the fitted line, and the line from there on. If no line can be fitted, r* = r -
    `FALLBACK_DISCOUNT`.
    """
    line = fit_good_turing_line(table)
    if line is None:
        return (r - FALLBACK_DISCOUNT).astype(np.float64)

    def compute_fitted_counts(counts: Array) -> Float64s:
        r_star: Float64s = counts * (1 + 1 / counts) ** (line[1] + 1)
        return r_star

    n_r, n_r_next = table.type_counts, table.get_type_counts(table.r + 1)
    standard_deviations = (table.r + 1) / n_r * np.sqrt(n_r_next * (1 + n_r_next / n_r))
    is_significant = (n_r_next > 0) & (
        abs(compute_turing_counts(table, table.r) - compute_fitted_counts(table.r))
        > threshold * standard_deviations
    )
    # `argmin` finds the first False. One exists, since N_(r+1) = 0 for the highest count.
    switch_r = table.r[is_significant.argmin()]
    return np.where(
        (r < switch_r) & (table.get_type_counts(r) > 0),
        compute_turing_counts(table, r),
        compute_fitted_counts(r),
    )


def compute_katz_counts(
    table: CountsOfCounts, r: Array, cutoff: int, *, allows_increase: bool = False
) -> Float64s:
    """Return Katz's r*: Turing's, rescaled so that counts above `cutoff` are unchanged.

    As in SRILM, the cutoff is lowered until N_(cutoff+1) > 0, and a count whose
    discount would be out of range is unchanged. `allows_increase` accepts r* > r, as SRILM does.
    """
    low_counts = table.r[table.r <= cutoff + 1]
    if not len(low_counts) or low_counts[0] != 1:
        return r.astype(np.float64)
    first_undiscounted_r = int(low_counts[-1])
    cutoff_term = (
        first_undiscounted_r * table.type_counts[len(low_counts) - 1] / table.type_counts[0]
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        turing_ratio = compute_turing_counts(table, r) / r
        discount_ratio = (turing_ratio - cutoff_term) / (1 - cutoff_term)
    is_valid = (
        (r < first_undiscounted_r)
        & (turing_ratio <= 1)
        & (discount_ratio > _MIN_KATZ_DISCOUNT_RATIO)
        & (np.isfinite(discount_ratio) if allows_increase else discount_ratio <= 1)
    )
    r_star: Float64s = r * np.where(is_valid, discount_ratio, 1.0)
    return r_star


def estimate_absolute_discount(table: CountsOfCounts) -> float:
    """Return D = N_1 / (N_1 + 2 N_2), or `FALLBACK_DISCOUNT` if either count is 0."""
    n_1, n_2 = table.get_type_counts(np.array([1, 2]))
    return float(n_1 / (n_1 + 2 * n_2)) if n_1 and n_2 else FALLBACK_DISCOUNT
