"""The interface and the result types that all estimators share."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tallygram.evaluation.scores import DetailValue
from tallygram.kernels.arrays import Array
from tallygram.stats.sufficient_statistics import Interval, SufficientStatistics
from tallygram.stats.t_tests import StudentEstimates

type SystemPair = tuple[str, str]


class ScoreEstimate(NamedTuple):
    """One system's score."""

    score: float
    interval: Interval
    details: Mapping[str, DetailValue] = frozendict()  # Added to the metric's own details.
    standard_error: float | None = None  # As in `SystemScore`.


class DifferenceEstimate(NamedTuple):
    """The first system's score minus the second's, and the test of whether that is 0."""

    difference: float
    interval: Interval
    p_value: float
    test: str
    degrees_of_freedom: float | None = None  # As in `Comparison`.


class Estimator(Protocol):
    """Estimates the scores and differences of one measurement's systems."""

    def estimate_score(self, name: str) -> ScoreEstimate:
        """Return the score of the system `name` on the items that it has."""
        ...

    def estimate_differences(
        self, pairs: Sequence[SystemPair], *, is_analytic: bool
    ) -> list[DifferenceEstimate]:
        """Compare each pair on its shared items, of which there is at least one.

        `is_analytic` selects a closed-form test where the default is a permutation test.
        """
        ...


def compute_mean_standard_error(statistics: SufficientStatistics) -> float | None:
    """Return the standard error of the mean item score, or None for fewer than 2 scored items.

    Each item's `statistics` are (score, 1), or (0, 0) if it has no score.
    """
    scores = statistics.values[0][statistics.compute_nonzero_mask()]
    return float(scores.std(ddof=1) / np.sqrt(len(scores))) if len(scores) > 1 else None


def index_pairs(names: Sequence[str], pairs: Sequence[SystemPair]) -> Array:
    """Return the indices in `names` of each pair's systems, of shape (pairs, 2)."""
    indices = {name: index for index, name in enumerate(names)}
    return np.array([indices[name] for pair in pairs for name in pair], np.int64).reshape(-1, 2)


def run_t_tests(
    differences: StudentEstimates,
    confidence: float,
    test: str,
    interval_method: str,
    max_differences: Array | float = np.inf,
) -> list[DifferenceEstimate]:
    """Return each difference's t test and t interval, clipped to ±`max_differences`."""
    margins = differences.compute_margins(confidence)
    columns = (
        differences.values,
        np.maximum(differences.values - margins, -max_differences),
        np.minimum(differences.values + margins, max_differences),
        differences.standard_errors,
        differences.compute_p_values(),
    )
    return [
        DifferenceEstimate(
            difference, Interval((low, high), interval_method, None, standard_error), p_value, test
        )
        for difference, low, high, standard_error, p_value in np.column_stack(columns).tolist()
    ]
