"""The paired permutation test, which swaps two systems' outputs on random subsets of units."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tallygram.kernels.arrays import Array
from tallygram.stats.groups import compute_unit_weights
from tallygram.stats.intervals import Limits, count_discordant_pairs
from tallygram.stats.resampling import (
    ALL_SUBSETS,
    RANDOM_SUBSETS,
    ResamplingOptions,
    compute_resampled_values,
)
from tallygram.stats.sufficient_statistics import Formula, SufficientStatistics
lazy from tallygram.stats.discordant_pairs import compute_mcnemar_p_values

MAX_ENUMERATED_UNITS = 16  # If at most this many units differ, all swaps are enumerated.
_TIE_TOLERANCE = 1e-12  # Relative to the scores. Smaller changes are rounding errors.


class PairedTestResult(NamedTuple):
    p_value: float  # Two-sided.
    method: str


class _SwapStatistic:
    """The difference of two systems' scores as a function of the units that are swapped."""

    def __init__(self, formula: Formula, a: SufficientStatistics, b: SufficientStatistics) -> None:
        self._formula = formula
        self._sums_a, self._sums_b = a.compute_sums()[..., None], b.compute_sums()[..., None]
        score_a, score_b = formula.score_statistics(a), formula.score_statistics(b)
        self.observed_difference = score_a - score_b
        self.tolerance = _TIE_TOLERANCE * max(abs(score_a), abs(score_b))

    def compute_differences(self, swapped_sums: Array) -> Array:
        """Return a's score minus b's after each swap.

        `swapped_sums` has shape (columns, classes, resamples), and holds b's minus a's statistics,
        summed over the swapped units.
        """
        scores_a = self._formula.score_sums(self._sums_a + swapped_sums)
        differences: Array = scores_a - self._formula.score_sums(self._sums_b - swapped_sums)
        return differences

    def is_extreme(self, differences: Array) -> Array:
        """Return whether each difference is NaN or at least as far from 0 as the observed one."""
        is_smaller: Array = abs(differences) < abs(self.observed_difference) - self.tolerance
        return ~is_smaller


def run_paired_test(
    formula: Formula, a: SufficientStatistics, b: SufficientStatistics, options: ResamplingOptions
) -> PairedTestResult:
    """Test whether two scores differ: by McNemar's test if it applies, else by permutation."""
    if discordant := count_discordant_pairs(formula, a, b):
        p_value = float(compute_mcnemar_p_values(discordant.only_a, discordant.only_b))
        return PairedTestResult(p_value, "exact McNemar")
    statistic, unit_differences = _SwapStatistic(formula, a, b), b.subtract(a)
    differences, is_exact = _evaluate_swaps(
        unit_differences.select_units(unit_differences.compute_nonzero_mask()),
        statistic.compute_differences,
        options,
    )
    return _summarize_test(statistic.is_extreme(differences), is_exact)


def invert_paired_test(
    formula: Formula,
    a: SufficientStatistics,
    b: SufficientStatistics,
    confidence: float,
    options: ResamplingOptions,
) -> tuple[PairedTestResult, Limits]:
    """Return the permutation test of a's score minus b's, and the interval from inverting it.

    Each subset of the units estimates the difference, and the limits are order statistics of
    those estimates (Hartigan 1969). A subset's estimate is half the change that swapping it causes,
    divided by its fraction of the weight. For a mean, that is the mean difference in the subset.
    The limits exclude 0 if and only if the p-value is at most 1 - `confidence`. They are infinite
    if there are too few units to reach that p-value.
    """
    statistic = _SwapStatistic(formula, a, b)
    weights = (compute_unit_weights(a) + compute_unit_weights(b)) / 2
    unit_differences = b.subtract(a)
    unit_mask = (weights > 0) | unit_differences.compute_nonzero_mask()

    def compute_difference_and_weight(sums: Array) -> Array:
        return np.column_stack([statistic.compute_differences(sums[:-1]), sums[-1, 0]])

    results, is_exact = _evaluate_swaps(
        unit_differences.append_column(weights).select_units(unit_mask),
        compute_difference_and_weight,
        options,
    )
    differences, swapped_weights = results.T
    test = _summarize_test(statistic.is_extreme(differences), is_exact)
    if not is_exact:  # The observed assignment, which swaps nothing, counts as one resample.
        differences = np.append(differences, statistic.observed_difference)
        swapped_weights = np.append(swapped_weights, 0)

    # Swapping the complement of a subset negates the difference.
    changes = statistic.observed_difference - np.concatenate([differences, -differences])
    subset_weights = np.concatenate([swapped_weights, 1 - swapped_weights])
    changes[abs(changes) <= statistic.tolerance] = 0
    is_defined = (subset_weights > _TIE_TOLERANCE) & np.isfinite(changes)
    estimates = np.sort(changes[is_defined] / (2 * subset_weights[is_defined]))
    # A subset with no estimate, such as the empty one, is extreme in both directions.
    p_values = np.arange(1, len(differences) + 1) / len(differences)
    index = np.count_nonzero(p_values <= 1 - confidence) - np.count_nonzero(~is_defined)
    if index < 0:
        return test, (-math.inf, math.inf)
    return test, (float(estimates[index]), float(estimates[-1 - index]))


def _evaluate_swaps(
    unit_differences: SufficientStatistics,
    compute_statistic: Callable[[Array], Array],
    options: ResamplingOptions,
) -> tuple[Array, bool]:
    """Return the statistic of sums over subsets of units, and whether all subsets were used."""
    if unit_differences.unit_count > max(MAX_ENUMERATED_UNITS, options.resample_count.bit_length()):
        return compute_resampled_values(
            unit_differences, RANDOM_SUBSETS, compute_statistic, options
        ), False
    # A subset and its complement are equally extreme, so the last unit is never swapped.
    options = options._replace(resample_count=1 << max(unit_differences.unit_count - 1, 0))
    return compute_resampled_values(unit_differences, ALL_SUBSETS, compute_statistic, options), True


def _summarize_test(extreme_mask: Array, is_exact: bool) -> PairedTestResult:
    if is_exact:
        return PairedTestResult(float(extreme_mask.mean()), "exact paired permutation")
    p_value = (int(extreme_mask.sum()) + 1) / (len(extreme_mask) + 1)
    return PairedTestResult(p_value, "paired permutation")
