"""Scores pooled over all items, and paired tests. The unit is the item, or else the group."""

from collections.abc import Sequence

import numpy as np

from tallygram.evaluation.design import Partition
from tallygram.evaluation.estimators.analytic import run_analytic_tests
from tallygram.evaluation.estimators.base import (
    DifferenceEstimate,
    ScoreEstimate,
    SystemPair,
    compute_mean_standard_error,
)
from tallygram.evaluation.metrics.measurement import Measurement
from tallygram.stats.groups import (
    compute_effective_degrees_of_freedom,
    compute_unit_weights,
    is_ratio,
)
from tallygram.stats.intervals import Bootstrap, compute_difference_interval, compute_score_interval
from tallygram.stats.permutation import invert_paired_test, run_paired_test
from tallygram.stats.resampling import ResamplingOptions
from tallygram.stats.sufficient_statistics import Interval


class PooledEstimator:
    """Estimates scores from the sums of all items' statistics."""

    def __init__(
        self,
        measurement: Measurement,
        groups: Partition | None,
        confidence: float,
        resampling: ResamplingOptions,
        bootstrap: Bootstrap | None = None,
    ) -> None:
        self._item_measurement, self._groups = measurement, groups
        self._confidence, self._resampling, self._bootstrap = confidence, resampling, bootstrap
        self._measurement = _sum_within_groups(measurement, groups) if groups else measurement

    def estimate_score(self, name: str) -> ScoreEstimate:
        formula = self._measurement.get_formula(name)
        statistics = self._measurement.systems[name].statistics
        interval = compute_score_interval(
            formula, statistics, self._confidence, self._bootstrap, self._get_degrees(name)
        )
        estimate = ScoreEstimate(formula.score_statistics(statistics), interval)
        if self._groups or self._measurement.count_names != ("score", "count"):
            return estimate
        return estimate._replace(standard_error=compute_mean_standard_error(statistics))

    def estimate_differences(
        self, pairs: Sequence[SystemPair], *, is_analytic: bool
    ) -> list[DifferenceEstimate]:
        # Only a mean of independent items can skip missing items without recomputing its sums.
        if self._item_measurement.has_missing_items and not (
            is_analytic and not self._groups and self._measurement.is_item_mean()
        ):
            return [self._compare_on_shared_items(pair, is_analytic) for pair in pairs]
        estimates: Sequence[DifferenceEstimate | None] = [None] * len(pairs)
        if is_analytic:
            degrees = list(map(self._get_degrees, self._measurement.systems))
            estimates = run_analytic_tests(
                self._measurement,
                pairs,
                self._confidence,
                np.array(degrees) if self._groups else None,
            )
        return [
            self._complete_estimate(pair, estimate)
            for pair, estimate in zip(pairs, estimates, strict=True)
        ]

    def _complete_estimate(
        self, pair: SystemPair, analytic_estimate: DifferenceEstimate | None
    ) -> DifferenceEstimate:
        """Return `analytic_estimate`, with resampling for whatever it cannot provide."""
        if analytic_estimate and analytic_estimate.interval.standard_error and not self._bootstrap:
            estimate = analytic_estimate
        elif self._item_measurement.has_missing_items:
            estimate = self._compare_on_shared_items(pair, analytic_estimate is not None)
        elif analytic_estimate:
            estimate = analytic_estimate._replace(interval=self._compute_interval(pair))
        else:
            estimate = self._run_permutation_test(pair)
        if self._groups and not self._bootstrap and estimate.p_value > 1 - self._confidence:
            # Few groups limit how small a p-value can be, and the interval must agree with it.
            low, high = estimate.interval.limits or (0, 0)
            if low > 0 or high < 0:
                limits = min(low, 0.0), max(high, 0.0)
                interval = estimate.interval._replace(limits=limits, method="widened")
                return estimate._replace(interval=interval)
        return estimate

    def _compare_on_shared_items(self, pair: SystemPair, is_analytic: bool) -> DifferenceEstimate:
        measurement, item_mask = self._item_measurement.select_shared_items(*pair)
        estimator = PooledEstimator(
            measurement,
            self._groups and self._groups.select_items(item_mask),
            self._confidence,
            self._resampling,
            self._bootstrap and self._bootstrap.copy_without_cache(),
        )
        return estimator.estimate_differences([pair], is_analytic=is_analytic)[0]

    def _run_permutation_test(self, pair: SystemPair) -> DifferenceEstimate:
        formula = self._measurement.get_formula(*pair)
        a, b = (self._measurement.systems[name].statistics for name in pair)
        difference = formula.score_statistics(a) - formula.score_statistics(b)
        interval = self._compute_interval(pair)
        if self._groups and not self._bootstrap:
            test, limits = invert_paired_test(formula, a, b, self._confidence, self._resampling)
            interval = _replace_limits(interval, limits, difference, formula.max_difference)
        else:
            test = run_paired_test(formula, a, b, self._resampling)
        return DifferenceEstimate(difference, interval, test.p_value, test.method)

    def _compute_interval(self, pair: SystemPair) -> Interval:
        a, b = (self._measurement.systems[name].statistics for name in pair)
        formula = self._measurement.get_formula(*pair)
        return compute_difference_interval(formula, a, b, self._confidence, self._bootstrap)

    def _get_degrees(self, name: str) -> float | None:
        """Return the degrees of freedom of a system's score, or None if there are no groups."""
        if not self._groups:
            return None
        statistics = self._measurement.systems[name].statistics
        if is_ratio(statistics):
            return compute_effective_degrees_of_freedom(compute_unit_weights(statistics))
        is_scored = self._item_measurement.systems[name].statistics.compute_nonzero_mask()
        return compute_effective_degrees_of_freedom(np.bincount(self._groups.indices, is_scored))


def _sum_within_groups(measurement: Measurement, groups: Partition) -> Measurement:
    """Return `measurement` with groups as its units."""
    systems = {
        name: system._replace(
            statistics=system.statistics.group_units(groups.indices, len(groups.names)),
            presence_mask=None,
        )
        for name, system in measurement.systems.items()
    }
    return measurement._replace(systems=systems)


def _replace_limits(
    interval: Interval, limits: tuple[float, float], difference: float, max_difference: float
) -> Interval:
    """Return `interval` with the `limits` of the inverted permutation test, where they are usable.

    They are infinite if there are too few groups for the test to reject. A limit is exactly 0, or
    both are equal, if most groups have the same difference. `interval` then supplies the width.
    """
    assert interval.limits is not None
    low, high = limits
    fallback_low, fallback_high = interval.limits
    if np.isinf(high - low):
        return interval
    if low == 0 or high == 0 or np.isclose(low, high, rtol=1e-9, atol=0):
        # A significant result must stay on its side of 0.
        low = min(low, fallback_low) if low <= 0 else min(low, max(fallback_low, low / 2))
        high = max(high, fallback_high) if high >= 0 else max(high, min(fallback_high, high / 2))
    low = max(min(low, difference), -max_difference)
    high = min(max(high, difference), max_difference)
    return interval._replace(limits=(low, high), method="inverted permutation test", note=None)
