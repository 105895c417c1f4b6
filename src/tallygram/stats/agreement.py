"""Inter-annotator agreement: observed agreement, kappa and Krippendorff's alpha, with intervals.

Kappa and alpha are both 1 - observed disagreement / expected disagreement, for some distance
between labels. Their intervals use the jackknife on the sample padded with low-weight pseudo-items
(see `padding`).
"""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from tallygram.kernels.arrays import Array, Float64s, Int64s
from tallygram.stats.padding import PADDING_WEIGHT, compute_padded_interval, list_label_pairs
from tallygram.stats.sufficient_statistics import Interval, SufficientStatistics

# The distance between two labels' values x and y: [x != y], |x - y| or (x - y)².
type Distance = Literal["none", "linear", "quadratic"]
type Level = Literal["nominal", "ordinal", "interval"]


class Ratings(NamedTuple):
    """The ratings of all items with at least two ratings.

    The first three arrays have one element per rating. Items and units are numbered consecutively
    from 0. A unit is an independently sampled item or group of items.
    """

    item_indices: Int64s
    annotator_indices: Int64s
    label_indices: Int64s
    label_values: Float64s  # Each label's position on the scale, strictly ascending.
    unit_indices: Int64s  # The unit of each item.
    item_weights: Float64s

    def count_item_ratings(self) -> Array:
        """Return the number of ratings of each item."""
        return np.bincount(self.item_indices)

    def sum_by_unit(self, values: Array) -> Array:
        """Sum `values`, which has one element per rating, within each unit."""
        return np.bincount(self.unit_indices[self.item_indices], values)

    def sum_by_label(self, values: Array) -> Array:
        """Sum `values`, which has one element per rating, for each label."""
        return np.bincount(self.label_indices, values, len(self.label_values))


class JackknifedValue(NamedTuple):
    """A statistic's value on all units, and with each unit left out in turn."""

    value: float
    jackknife_values: Float64s


type CoefficientFunction = Callable[[Ratings], JackknifedValue]


def compute_observed_statistics(ratings: Ratings) -> SufficientStatistics:
    """Return, per unit, the sum of its items' agreement and its number of items.

    An item's agreement is the fraction of its pairs of ratings that have equal labels.
    """
    rating_counts = ratings.count_item_ratings()
    disagreeing_pairs = np.bincount(ratings.item_indices, _sum_item_distances(ratings, "none"))
    agreement = 1 - disagreeing_pairs / (rating_counts * (rating_counts - 1))
    return SufficientStatistics.from_columns(
        [np.bincount(ratings.unit_indices, agreement), np.bincount(ratings.unit_indices)]
    )


def compute_cohen_kappa(ratings: Ratings, distance: Distance) -> JackknifedValue:
    """Return Cohen's (1960, 1968) kappa of annotators 0 and 1, who each rated every item."""
    weights = ratings.item_weights[ratings.item_indices]
    first_weights = weights * (ratings.annotator_indices == 0)
    return _compute_coefficient(
        observed=ratings.sum_by_unit(first_weights * _sum_item_distances(ratings, distance)),
        totals=ratings.sum_by_unit(first_weights),
        expected=_sum_pair_distances(ratings, first_weights, weights - first_weights, distance),
    )


def compute_fleiss_kappa(ratings: Ratings, distance: Distance) -> JackknifedValue:
    """Return Fleiss' (1971) kappa. Every item has the same weight, however many ratings it has."""
    rating_counts = ratings.count_item_ratings()[ratings.item_indices]
    weights = ratings.item_weights[ratings.item_indices] / rating_counts
    mean_distances = _sum_item_distances(ratings, distance) / (rating_counts - 1)
    return _compute_coefficient(
        observed=ratings.sum_by_unit(weights * mean_distances),
        totals=ratings.sum_by_unit(weights),
        expected=_sum_pair_distances(ratings, weights, weights, distance),
    )


def compute_alpha(ratings: Ratings, level: Level) -> JackknifedValue:
    """Return Krippendorff's alpha. The ordinal distance is the squared difference of midranks."""
    weights = ratings.item_weights[ratings.item_indices]
    if level == "ordinal":
        label_totals = ratings.sum_by_label(weights)
        ratings = ratings._replace(label_values=label_totals.cumsum() - label_totals / 2)
    distance: Distance = "none" if level == "nominal" else "quadratic"
    pair_weights = weights / (ratings.count_item_ratings()[ratings.item_indices] - 1)
    observed = ratings.sum_by_unit(pair_weights * _sum_item_distances(ratings, distance))
    expected = _sum_pair_distances(ratings, weights, weights, distance)
    alpha = _compute_coefficient(
        observed, ratings.sum_by_unit(weights), expected, excluded_pair_count=1
    )
    if level != "ordinal" or math.isnan(alpha.value):
        return alpha
    # Leaving a unit out also lowers the midranks. Add that effect on alpha, to first order.
    observed_slopes, expected_slopes = _compute_midrank_slopes(ratings, weights, pair_weights)
    gradient = (weights.sum() - 1) / expected.value * observed_slopes
    gradient -= (1 - alpha.value) / expected.value * expected_slopes
    changes = ratings.sum_by_unit(weights * gradient[ratings.label_indices])
    return alpha._replace(jackknife_values=alpha.jackknife_values + changes)


def estimate_coefficient(
    compute_coefficient: CoefficientFunction, ratings: Ratings, confidence: float
) -> tuple[float, Interval]:
    """Return a coefficient and its interval, or NaN and no interval if all labels are equal."""
    if math.isnan(score := compute_coefficient(ratings).value):
        return score, Interval(None, "none")
    padded_score, jackknife_scores = compute_coefficient(_add_padding(ratings))
    unit_sizes = np.bincount(ratings.unit_indices)
    return score, compute_padded_interval(
        score, padded_score, jackknife_scores, unit_sizes, confidence
    )


def _add_padding(ratings: Ratings) -> Ratings:
    """Append a unit for each ordered pair of labels: one item, rated by annotators 0 and 1."""
    label_pairs = list_label_pairs(len(ratings.label_values))
    pair_count = len(label_pairs)
    pair_indices = np.arange(pair_count)
    return Ratings(
        np.append(ratings.item_indices, len(ratings.item_weights) + pair_indices.repeat(2)),
        np.append(ratings.annotator_indices, np.tile([0, 1], pair_count)),
        np.append(ratings.label_indices, label_pairs),
        ratings.label_values,
        np.append(ratings.unit_indices, ratings.unit_indices.max() + 1 + pair_indices),
        np.append(ratings.item_weights, np.full(pair_count, PADDING_WEIGHT / pair_count)),
    )


def _compute_coefficient(
    observed: Array, totals: Array, expected: JackknifedValue, excluded_pair_count: int = 0
) -> JackknifedValue:
    """Return 1 - (observed / total) / (expected / (total * (total - excluded_pair_count))).

    Args:
        observed: Each unit's sum of distances within its items.
        totals: Each unit's weight.
        expected: The sum of distances over all pairs of ratings.
        excluded_pair_count: 1 if pairing a rating with itself is excluded from the expectation.
    """
    observed_sum, total = observed.sum(), totals.sum() - excluded_pair_count
    with np.errstate(divide="ignore", invalid="ignore"):
        return JackknifedValue(
            float(1 - observed_sum * total / expected.value) if expected.value else math.nan,
            1 - (observed_sum - observed) * (total - totals) / expected.jackknife_values,
        )


def _sum_pair_distances(
    ratings: Ratings, first_weights: Array, second_weights: Array, distance: Distance
) -> JackknifedValue:
    """Return the sum of first_weights[i] * second_weights[j] * distance(i, j) over all ratings."""
    labels, values = ratings.label_indices, ratings.label_values
    all_labels, one_group = np.arange(len(values)), np.zeros(len(values), np.int64)
    distances_to_first, distances_to_second = (
        _sum_distances(one_group, all_labels, values, ratings.sum_by_label(weights), distance)
        for weights in (first_weights, second_weights)
    )
    first_terms = first_weights * distances_to_second[labels]
    second_terms = second_weights * distances_to_first[labels]
    # Pairs within one unit occur in both `first_terms` and `second_terms`: subtract them only once.
    units = ratings.unit_indices[ratings.item_indices]
    unit_terms = first_weights * _sum_distances(units, labels, values, second_weights, distance)
    total = float(first_terms.sum()) if np.ptp(labels) else 0.0
    return JackknifedValue(
        total, total - ratings.sum_by_unit(first_terms + second_terms - unit_terms)
    )


def _sum_item_distances(ratings: Ratings, distance: Distance) -> Array:
    """Return the sum of each rating's distances to the other ratings of its item."""
    items, labels = ratings.item_indices, ratings.label_indices
    return _sum_distances(items, labels, ratings.label_values, np.ones(len(items)), distance)


def _sum_distances(
    groups: Array, labels: Array, label_values: Array, weights: Array, distance: Distance
) -> Array:
    """Return, for each element i, the sum of weights[j] * distance(i, j) over its group's j."""
    values = label_values[labels]
    group_weights = np.bincount(groups, weights)
    if distance == "quadratic":
        means = np.bincount(groups, weights * values) / np.where(group_weights, group_weights, 1)
        squared_deviations = (values - means[groups]) ** 2
        group_squares = np.bincount(groups, weights * squared_deviations)
        return np.asarray(group_weights[groups] * squared_deviations + group_squares[groups])
    # A cell is one label in one group. Cells are sorted by group, and then by label.
    cell_keys, cells = np.unique(groups * len(label_values) + labels, return_inverse=True)
    if distance == "none":
        return np.asarray(group_weights[groups] - np.bincount(cells, weights)[cells])
    cell_groups = cell_keys // len(label_values)
    first_cells = np.flatnonzero(np.diff(cell_groups, prepend=-1))[groups]

    def subtract_higher_from_lower(terms: Array) -> Array:
        """Return the group's sum of `terms` over lower labels, minus that over the others."""
        prefix_sums = np.append(0, np.bincount(cells, terms).cumsum())
        lower_sums = prefix_sums[cells] - prefix_sums[first_cells]
        return np.asarray(2 * lower_sums - np.bincount(groups, terms)[groups])

    weight_balance, value_balance = map(subtract_higher_from_lower, (weights, weights * values))
    return np.asarray(values * weight_balance - value_balance)


def _compute_midrank_slopes(ratings: Ratings, weights: Array, pair_weights: Array) -> Array:
    """Return the change in alpha's two distance sums due to midrank shifts, per added rating.

    The result has shape (2, label count): row 0 is for the observed sum and row 1 for the expected
    sum, and the column is the added rating's label.
    """
    midranks, items = ratings.label_values[ratings.label_indices], ratings.item_indices
    item_residuals = ratings.count_item_ratings()[items] * midranks
    item_residuals -= np.bincount(items, midranks)[items]
    total_residuals = weights.sum() * midranks - weights @ midranks
    # The derivatives of both sums with respect to each label's midrank.
    derivatives = 4 * np.array(
        [
            ratings.sum_by_label(pair_weights * item_residuals),
            ratings.sum_by_label(weights * total_residuals),
        ]
    )
    # A rating raises the midranks of higher labels by 1, and that of its own label by 1/2.
    return np.asarray(derivatives[:, ::-1].cumsum(axis=1)[:, ::-1] - derivatives / 2)
