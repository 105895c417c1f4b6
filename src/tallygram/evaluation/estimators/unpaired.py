"""The estimator for scores from independent runs, such as runs with different training seeds."""

import math
from collections.abc import Sequence

import numpy as np

from tallygram.evaluation.estimators.base import (
    DifferenceEstimate,
    ScoreEstimate,
    SystemPair,
    compute_mean_standard_error,
    index_pairs,
    run_t_tests,
)
from tallygram.evaluation.metrics.measurement import Measurement
from tallygram.stats.intervals import compute_score_interval
from tallygram.stats.t_tests import estimate_unpaired_differences


class UnpairedEstimator:
    """Compares means by Welch's t test, which does not assume equal variances."""

    def __init__(self, measurement: Measurement, confidence: float) -> None:
        self._measurement, self._confidence = measurement, confidence

    def estimate_score(self, name: str) -> ScoreEstimate:
        formula = self._measurement.get_formula(name)
        statistics = self._measurement.systems[name].statistics
        interval = compute_score_interval(formula, statistics, self._confidence)
        standard_error = compute_mean_standard_error(statistics)
        run_count = int(statistics.compute_nonzero_mask().sum())
        details = {"standard_deviation": standard_error and standard_error * math.sqrt(run_count)}
        return ScoreEstimate(
            formula.score_statistics(statistics), interval, details, standard_error
        )

    def estimate_differences(
        self, pairs: Sequence[SystemPair], *, is_analytic: bool
    ) -> list[DifferenceEstimate]:
        systems = self._measurement.systems
        samples = [
            system.statistics.values[0][system.statistics.compute_nonzero_mask()]
            for system in systems.values()
        ]
        differences = estimate_unpaired_differences(
            counts=np.array([len(sample) for sample in samples]),
            means=np.array([sample.mean() for sample in samples]),
            variances=np.array([sample.var(ddof=1) if np.ptp(sample) else 0 for sample in samples]),
            pair_indices=index_pairs(list(systems), pairs),
        )
        max_difference = self._measurement.formula.max_difference
        estimates = run_t_tests(
            differences, self._confidence, "Welch's t", "Welch's t", max_difference
        )
        return [
            estimate._replace(degrees_of_freedom=degrees if math.isfinite(degrees) else None)
            for estimate, degrees in zip(
                estimates, differences.degrees_of_freedom.tolist(), strict=True
            )
        ]
