"""An automatic judge's scores, corrected by human scores of a random sample of the items."""

from collections.abc import Mapping, Sequence

import numpy as np

from tallygram.errors import format_quantity
from tallygram.evaluation.estimators.base import (
    DifferenceEstimate,
    ScoreEstimate,
    SystemPair,
    run_t_tests,
)
from tallygram.evaluation.metrics.measurement import Measurement
from tallygram.kernels.arrays import Array
from tallygram.stats.judge import (
    compute_difference_variance,
    compute_judge_limits,
    fit_judge_regression,
    is_unrepresentative,
)
from tallygram.stats.sufficient_statistics import PROPORTION, Formula, Interval, compute_ratio
from tallygram.stats.t_tests import StudentEstimates

_METHOD = "regression on the judge"


class JudgeEstimator:
    """Estimates each system's mean human score.

    `measurement` holds the judge's scores. `human_scores` has an array of shape (items,) for each
    system, with NaN for the items that people did not score. `bounds` is the (minimum, maximum) of
    the human rating scale, or None if it is unspecified.
    """

    def __init__(
        self,
        measurement: Measurement,
        human_scores: Mapping[str, Array],
        bounds: tuple[float, float] | None,
        confidence: float,
    ) -> None:
        self._measurement, self._confidence = measurement, confidence
        self._formulas, self._regressions = {}, {}
        for name, system in measurement.systems.items():
            labels = human_scores[name][~np.isnan(human_scores[name])]
            is_binary = bounds is None and bool(((labels == 0) | (labels == 1)).all())
            formula = PROPORTION if is_binary else Formula(compute_ratio, *bounds or ())
            self._formulas[name] = formula
            self._regressions[name] = fit_judge_regression(
                system.get_item_scores(), human_scores[name], (formula.low, formula.high)
            )

    def estimate_score(self, name: str) -> ScoreEstimate:
        regression, formula = self._regressions[name], self._formulas[name]
        limits = compute_judge_limits(regression, (formula.low, formula.high), self._confidence)
        extra_effective_label_count = max(
            round(regression.effective_label_count) - regression.label_count, 0
        )
        note = (
            f"{name}: the score estimates the mean human score from "
            f"{format_quantity(regression.label_count, 'human label')}, assumed to be a random "
            f"sample. The judge was worth about {extra_effective_label_count:,} more."
        )
        judge_scores = self._measurement.systems[name].get_item_scores()
        if is_unrepresentative(judge_scores, ~np.isnan(regression.residuals)):
            note += (
                " The judge's mean on the labelled items is too far from its overall mean for a "
                "random sample, so the interval may not hold."
            )
        details = {
            "judge_score": float(np.nanmean(judge_scores)),
            "human_labels": regression.label_count,
            "effective_human_labels": round(regression.effective_label_count),
            "correlation": regression.correlation,
        }
        return ScoreEstimate(regression.estimate, Interval(limits, _METHOD, note), details)

    def estimate_differences(
        self, pairs: Sequence[SystemPair], *, is_analytic: bool
    ) -> list[DifferenceEstimate]:
        regressions = [(self._regressions[a], self._regressions[b]) for a, b in pairs]
        differences = StudentEstimates(
            np.array([a.estimate - b.estimate for a, b in regressions]),
            np.sqrt([compute_difference_variance(a, b) for a, b in regressions]),
            np.array([min(a.label_count, b.label_count) - 2 for a, b in regressions]),
        )
        max_difference = max(formula.max_difference for formula in self._formulas.values())
        return run_t_tests(
            differences, self._confidence, "corrected judge t", _METHOD, max_difference
        )
