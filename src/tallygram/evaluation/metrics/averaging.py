"""Precision, recall and F1 from (correct, predicted, gold) counts, and their class averages."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tallygram.kernels.arrays import Array
from tallygram.stats.sufficient_statistics import (
    PROPORTION,
    Formula,
    SufficientStatistics,
    compute_ratio,
    divide_or_zero,
)

# The display name of each metric that is computed per class.
TITLES = {"precision": "precision", "recall": "recall", "f1": "F1"}
# The names of the columns of per-class statistics, and of the statistics from `pool_counts`.
CLASS_COUNT_NAMES = ("correct", "predicted", "gold")
POOLED_COUNT_NAMES = frozendict(
    precision=("correct", "predicted"),
    recall=("correct", "gold"),
    f1=("correct", "predicted_or_gold"),
)

SCORE_FUNCTIONS: dict[str, Callable[[Array, Array, Array], Array]] = {
    "precision": lambda correct, predicted, gold: divide_or_zero(correct, predicted),
    "recall": lambda correct, predicted, gold: divide_or_zero(correct, gold),
    "f1": lambda correct, predicted, gold: divide_or_zero(2 * correct, predicted + gold),
}


def make_class_average_formula(
    metric: str, average: str, includes_absent_classes: bool = False
) -> Formula:
    """Return the macro or weighted average over the classes present in the gold or the output.

    With `includes_absent_classes`, a macro average includes the other classes, with score 0.
    """

    def compute_weighted_scores(sums: Array) -> Array:
        correct, predicted, gold = sums
        weight = gold if average == "weighted" else (predicted + gold > 0) | includes_absent_classes
        return np.array([weight * SCORE_FUNCTIONS[metric](correct, predicted, gold), weight])

    return Formula(compute_ratio, 0.0, 1.0, transform_class_sums=compute_weighted_scores)


def pool_counts(
    metric: str, correct: Array, predicted: Array, gold: Array
) -> tuple[Formula, SufficientStatistics]:
    """Return the formula and statistics for one class, or for all classes pooled (micro).

    The count arrays have one element per item. The statistics are (correct, denominator), where
    the denominator of F1 is the union of predicted and gold, so each is a binomial proportion.
    """
    if metric != "f1":
        return PROPORTION, SufficientStatistics.from_columns(
            [correct, predicted if metric == "precision" else gold]
        )
    return _F1_FORMULA, SufficientStatistics.from_columns([correct, predicted + gold - correct])


def compute_details(correct: float, predicted: float, gold: float) -> dict[str, Any]:
    """Return the precision, recall and F1 of the counts, together with the counts."""
    counts = np.array([correct, predicted, gold], np.float64)
    return {
        **{
            metric: float(compute_score(*counts))
            for metric, compute_score in SCORE_FUNCTIONS.items()
        },
        "correct": int(correct),
        "predicted": int(predicted),
        "gold": int(gold),
    }


def compute_class_details(
    statistics: SufficientStatistics, names: list[str]
) -> dict[str, dict[str, Any]]:
    """Return the result of `compute_details` for each class that occurs, sorted by name."""
    sums = statistics.compute_sums()
    scores = {
        metric: compute_score(*sums).tolist() for metric, compute_score in SCORE_FUNCTIONS.items()
    }
    columns = scores | dict(zip(CLASS_COUNT_NAMES, sums.astype(int).tolist(), strict=True))
    class_indices = sorted(np.flatnonzero(sums.any(axis=0)).tolist(), key=names.__getitem__)
    return {names[i]: {key: column[i] for key, column in columns.items()} for i in class_indices}


def _compute_f1(sums: Array) -> Array:
    """Return F1 from the sizes of the intersection and the union of predicted and gold items."""
    correct, union = sums
    return divide_or_zero(2 * correct, correct + union)


_F1_FORMULA = Formula(_compute_f1, 0.0, 1.0, is_binomial=True)
