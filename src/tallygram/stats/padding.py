"""The padded jackknife, for coefficients in [-1, 1] of paired labels, such as kappa.

Padding adds a pseudo-item of small weight for each pair of labels, so that a pair which is rare or
absent in the sample still adds variance.
"""

import math

import numpy as np

from tallygram.kernels.arrays import Array
from tallygram.stats.groups import compute_effective_degrees_of_freedom
from tallygram.stats.ratio import compute_t_quantile
from tallygram.stats.sufficient_statistics import Interval

PADDING_WEIGHT = 2.0  # The total weight of the pseudo-items. A real item has weight 1.
_MAX_LABEL_COUNT = 32  # With more labels, an evenly spaced subset of them is paired.


def list_label_pairs(label_count: int) -> Array:
    """Return the label indices of the pseudo-items, of shape (pairs, 2)."""
    labels = np.linspace(0, label_count - 1, min(label_count, _MAX_LABEL_COUNT)).round()
    return np.stack(np.meshgrid(labels, labels), axis=-1).astype(np.int64).reshape(-1, 2)


def compute_padded_interval(
    score: float, padded_score: float, jackknife_scores: Array, unit_sizes: Array, confidence: float
) -> Interval:
    """Return Student's t interval around `padded_score`, extended to contain `score`.

    `jackknife_scores` holds the padded score without each real unit, and then without each
    pseudo-item. `unit_sizes` holds the number of items in each real unit.
    """
    unit_count = len(unit_sizes)
    squared_changes = (jackknife_scores - padded_score) ** 2
    # A pseudo-item of weight w changes the score by w times its influence. Dividing the squared
    # change by w makes it count as w items.
    squared_changes[unit_count:] /= PADDING_WEIGHT / (len(jackknife_scores) - unit_count)
    standard_error = math.sqrt((unit_count - 1) / unit_count * squared_changes.sum())
    degrees_of_freedom = compute_effective_degrees_of_freedom(unit_sizes)
    margin = compute_t_quantile((1 + confidence) / 2, degrees_of_freedom) * standard_error
    low, high = max(padded_score - margin, -1.0), min(padded_score + margin, 1.0)
    return Interval((min(low, score), max(high, score)), "padded jackknife", None, standard_error)
