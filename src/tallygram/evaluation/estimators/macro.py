"""The macro average: the unweighted mean of the scores of a fixed set of tasks.

The tasks are strata, so only the sampling of items within each task is a source of error.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import batched

import numpy as np

from tallygram.errors import OptionError
from tallygram.evaluation.design import Partition
from tallygram.evaluation.estimators.base import (
    DifferenceEstimate,
    ScoreEstimate,
    SystemPair,
    index_pairs,
    run_t_tests,
)
from tallygram.evaluation.metrics.measurement import Measurement
from tallygram.kernels.arrays import Array
from tallygram.stats.moments import Moments, compute_difference_moments
from tallygram.stats.pseudocounts import compute_smoothed_variance
from tallygram.stats.sufficient_statistics import Formula, Interval, compute_ratio, divide_or_zero
from tallygram.stats.t_tests import StudentEstimates

_PSEUDOCOUNT = 1 / 4  # Added at each bound in each task, since a task of few items may not vary.
_MAX_BATCH_STRATA = 1 << 18  # The limit on pairs times tasks in one batch, which bounds memory.
_METHOD = "stratified by task"
_MISSING_TASK_NOTE = (
    "A system that lacks a task is averaged over its other tasks, so its score is not comparable "
    "with the others'. Differences use only the tasks and items that both systems have."
)


class MacroEstimator:
    """Estimates macro averages of independent items. A system skips the tasks that it lacks."""

    def __init__(
        self,
        measurement: Measurement,
        tasks: Partition,
        categories: Partition | None,
        confidence: float,
    ) -> None:
        self._measurement, self._tasks, self._confidence = measurement, tasks, confidence
        self._categories = categories
        # Shape (tasks, categories): whether each task is in each category.
        self._membership = np.ones((len(tasks.names), 1), np.bool_)
        if categories:
            self._membership = np.zeros((len(tasks.names), len(categories.names)), np.bool_)
            self._membership[tasks.indices, categories.indices] = True
        self._names, self._is_item_mean = list(measurement.systems), measurement.is_item_mean()
        self._item_order, self._task_starts = tasks.sort_items()
        # Shape (systems + 1, items). The last row is 0, so that a score is a difference from it.
        self._values = np.array(
            [*map(self._compute_item_values, self._names), np.zeros(len(tasks.indices))]
        )

    def estimate_score(self, name: str) -> ScoreEstimate:
        formula, index = self._measurement.get_formula(name), self._names.index(name)
        values = self._values[index]
        if np.isinf(values).any():
            note = "A task has an infinite score, so the average has no interval."
            return ScoreEstimate(float(values[np.isinf(values)][0]), Interval(None, "none", note))
        bounds = (
            formula.low if math.isfinite(formula.low) else np.nanmin(values),
            formula.high if math.isfinite(formula.high) else np.nanmax(values),
        )
        moments = self._compute_moments(np.array([[index, len(self._names)]]))
        estimates = _average_strata(
            moments, self._membership, bounds, math.isfinite(formula.high - formula.low)
        )
        score = float(estimates.values[0])
        margin = float(estimates.compute_margins(self._confidence)[0])
        high = math.inf if formula.can_exceed_high else formula.high
        limits = max(score - margin, formula.low), min(score + margin, high)
        missing_task_note = None if moments.counts.all() else _MISSING_TASK_NOTE
        return ScoreEstimate(score, Interval(limits, _METHOD, missing_task_note))

    def estimate_differences(
        self, pairs: Sequence[SystemPair], *, is_analytic: bool
    ) -> list[DifferenceEstimate]:
        if self._measurement.has_missing_items and not self._is_item_mean:
            return [self._compare_on_shared_items(pair) for pair in pairs]
        batch_size = max(_MAX_BATCH_STRATA // len(self._tasks.names), 1)
        return [
            estimate
            for batch in batched(pairs, batch_size, strict=False)
            for estimate in self._compare_batch(batch)
        ]

    def _compare_batch(self, pairs: Sequence[SystemPair]) -> list[DifferenceEstimate]:
        moments = self._compute_moments(index_pairs(self._names, pairs))
        formulas = [self._measurement.get_formula(*pair) for pair in pairs]
        score_ranges = np.array([[formula.high - formula.low] for formula in formulas])
        is_bounded = np.isfinite(score_ranges)
        extremes = np.where(is_bounded, score_ranges, moments.max_magnitudes.max(1, keepdims=True))
        differences = _average_strata(
            moments, self._membership, (-extremes, extremes), is_bounded[:, 0]
        )
        max_differences = np.array([formula.max_difference for formula in formulas])
        return run_t_tests(differences, self._confidence, "stratified z", _METHOD, max_differences)

    def _compare_on_shared_items(self, pair: SystemPair) -> DifferenceEstimate:
        measurement, item_mask = self._measurement.select_shared_items(*pair)
        estimator = MacroEstimator(
            measurement,
            self._tasks.select_items(item_mask),
            self._categories and self._categories.select_items(item_mask),
            self._confidence,
        )
        return estimator._compare_batch([pair])[0]

    def _compute_moments(self, pair_indices: Array) -> Moments:
        return compute_difference_moments(self._values, pair_indices, self._task_starts)

    def _compute_item_values(self, name: str) -> Array:
        """Return values, ordered by task, whose mean in each task is the system's score there.

        These are the item scores of a mean, and otherwise jackknife pseudo-values. An item that
        the system lacks is NaN.
        """
        system, formula = self._measurement.systems[name], self._measurement.get_formula(name)
        if self._is_item_mean:
            item_scores: Array = system.get_item_scores()[self._item_order]
            return item_scores
        values = np.full(len(self._item_order), np.nan)
        for _, item_indices in self._tasks.iterate_subsets():
            item_indices = system.select_present_items(item_indices)
            if len(item_indices):
                statistics = system.statistics.take_units(item_indices)
                pseudo_values = formula.compute_pseudo_values(statistics)
                is_defined = np.isfinite(pseudo_values).all()
                values[item_indices] = (
                    pseudo_values if is_defined else formula.score_statistics(statistics)
                )
        return values[self._item_order]


def _average_strata(
    moments: Moments,
    membership: Array,
    bounds: tuple[Array | float, Array | float],
    is_bounded: Array | bool,
) -> StudentEstimates:
    """Return the mean over categories of the mean over their non-empty strata, for each pair.

    `membership` is a mask of shape (strata, categories) that assigns each stratum to a category.
    Unless `is_bounded`, `bounds` are only the observed extremes, and Student's t replaces the
    normal distribution.
    """
    is_present = moments.counts > 0
    category_sizes = is_present.astype(np.int64) @ membership  # Shape (pairs, categories).
    weights = divide_or_zero(is_present, category_sizes @ membership.T)
    weights = divide_or_zero(weights, weights.sum(axis=1, keepdims=True))
    variances = compute_smoothed_variance(
        np.maximum(moments.counts, 1),
        moments.means,
        moments.squared_deviations,
        bounds,
        _PSEUDOCOUNT,
    )
    standard_errors = np.sqrt((weights**2 * variances).sum(axis=1))
    residual_degrees = np.maximum((moments.counts - is_present).sum(axis=1), 1)
    return StudentEstimates(
        (weights * moments.means).sum(axis=1),
        np.where(standard_errors > 0, standard_errors, np.inf),
        np.where(is_bounded, np.inf, residual_degrees),
    )


def convert_tasks_to_classes(measurement: Measurement, tasks: Partition) -> Measurement:
    """Return a measurement that keeps each task's sums apart, and scores their macro average.

    Its items can then be merged into groups, even if a group spans several tasks.
    """
    make_formula = cache(_make_task_average_formula)  # Equal formulas must remain equal.
    systems = {}
    for name, system in measurement.systems.items():
        if system.statistics.class_count > 1:
            raise OptionError(
                f"{measurement.title} is an average over classes, so it cannot be combined with "
                "both tasks and groups. Omit one of them, or evaluate each task with --where."
            )
        statistics = system.statistics._replace(
            class_indices=tasks.indices.astype(np.int64), class_count=len(tasks.names)
        )
        formula = system.formula and make_formula(system.formula)
        systems[name] = system._replace(statistics=statistics, formula=formula)
    return measurement._replace(systems=systems, formula=make_formula(measurement.formula))


def _make_task_average_formula(formula: Formula) -> Formula:
    def score_tasks(sums: Array) -> Array:
        """Map sums of shape (columns, tasks, ...) to each task's score and its weight of 0 or 1."""
        is_present = sums.any(axis=0)
        scores = formula.score_sums(sums.reshape(len(sums), 1, -1)).reshape(is_present.shape)
        return np.array([np.where(is_present, scores, 0), is_present])

    return Formula(compute_ratio, formula.low, formula.high, formula.can_exceed_high, score_tasks)
