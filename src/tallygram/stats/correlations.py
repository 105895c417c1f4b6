"""Pearson's and Matthews' correlations as functions of sums."""

import numpy as np

from tallygram.kernels.arrays import Array
from tallygram.stats.padding import PADDING_WEIGHT, compute_padded_interval, list_label_pairs
from tallygram.stats.sufficient_statistics import (
    Formula,
    Interval,
    SufficientStatistics,
    divide_or_zero,
)

_VARIANCE_TOLERANCE = 1e-13  # A variance a - b below this fraction of a is rounding error.


def _compute_pearson(sums: Array) -> Array:
    """Return the correlation from the sums of 1, x, y, x², y² and xy."""
    count, x, y, xx, yy, xy = sums
    return _compute_correlation(count * xy - x * y, (count * xx, x**2), (count * yy, y**2))


def _compute_matthews_terms(class_sums: Array) -> Array:
    """Map each class's correct, predicted and gold counts to its terms in `_compute_matthews`."""
    correct, predicted, gold = class_sums
    return np.array([gold, correct, predicted * gold, predicted**2, gold**2])


def _compute_matthews(sums: Array) -> Array:
    """Return Gorodkin's (2004) multiclass form: the correlation of the one-hot label vectors."""
    count, correct, products, predicted_squares, gold_squares = sums
    return _compute_correlation(
        count * correct - products, (count**2, predicted_squares), (count**2, gold_squares)
    )


def _compute_matthews_interval(statistics: SufficientStatistics, confidence: float) -> Interval:
    """Return the jackknife interval after adding pseudo-items (see `padding`).

    Without the pseudo-items, coverage is below the confidence level if a class is rare.
    """
    classes = np.flatnonzero(statistics.compute_sums().any(axis=0))
    if len(classes) < 2 or statistics.unit_count < 2:
        note = "The sample has only one label or one unit, so the interval is the entire range."
        return Interval((-1.0, 1.0), "widened", note)
    # A pseudo-item has two entries: one for its predicted class, and one for its gold class.
    pairs = classes[list_label_pairs(len(classes))]
    is_predicted = np.tile([True, False], len(pairs))
    is_correct = (pairs[:, 0] == pairs[:, 1]).repeat(2) & is_predicted
    padding = SufficientStatistics(
        np.array([is_correct, is_predicted, ~is_predicted]) * (PADDING_WEIGHT / len(pairs)),
        np.arange(len(pairs)).repeat(2),
        pairs.ravel(),
        len(pairs),
        statistics.class_count,
    ).merge_entries()
    padded = SufficientStatistics(
        np.hstack([statistics.values, padding.values]),
        np.append(statistics.unit_indices, statistics.unit_count + padding.unit_indices),
        np.append(statistics.class_indices, padding.class_indices),
        statistics.unit_count + padding.unit_count,
        statistics.class_count,
    )
    _, _, gold_counts = statistics.values
    return compute_padded_interval(
        MATTHEWS.score_statistics(statistics),
        MATTHEWS.score_statistics(padded),
        MATTHEWS.compute_jackknife_scores(padded),
        np.bincount(statistics.unit_indices, gold_counts),
        confidence,
    )


def _compute_correlation(
    covariance: Array, x_terms: tuple[Array, Array], y_terms: tuple[Array, Array]
) -> Array:
    """Return the correlation, or 0 if either variance is 0.

    `x_terms` and `y_terms` are each a pair (a, b) for which the variance is proportional to a - b.
    """
    x_variance, y_variance = (
        np.where(minuend - subtrahend > _VARIANCE_TOLERANCE * minuend, minuend - subtrahend, 0)
        for minuend, subtrahend in (x_terms, y_terms)
    )
    return np.asarray(divide_or_zero(covariance, np.sqrt(x_variance * y_variance)).clip(-1, 1))


PEARSON = Formula(_compute_pearson, -1.0, 1.0)
# The statistics are each class's numbers of correct, predicted and gold items.
MATTHEWS = Formula(
    _compute_matthews,
    -1.0,
    1.0,
    transform_class_sums=_compute_matthews_terms,
    compute_interval=_compute_matthews_interval,
)
