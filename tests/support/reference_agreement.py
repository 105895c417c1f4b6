"""Kappa and Krippendorff's alpha, computed slowly from their definitions.

`items` is a list of (labels, weight) pairs, where `labels` lists one item's numeric ratings.
"""

from itertools import permutations, product

import numpy as np
from scipy import stats

DISTANCES = {
    "none": lambda x, y: float(x != y),
    "linear": lambda x, y: abs(x - y),
    "quadratic": lambda x, y: (x - y) ** 2,
}


def compute_cohen_kappa(items, distance_name):
    distance, total = DISTANCES[distance_name], sum(weight for _, weight in items)
    observed = sum(weight * distance(*labels) for labels, weight in items) / total
    expected = sum(
        first_weight * second_weight * distance(first[0], second[1])
        for (first, first_weight), (second, second_weight) in product(items, items)
    )
    return 1 - observed / (expected / total**2)


def compute_fleiss_kappa(items, distance_name):
    distance, total = DISTANCES[distance_name], sum(weight for _, weight in items)
    observed = sum(
        weight * np.mean([distance(*pair) for pair in permutations(labels, 2)])
        for labels, weight in items
    )
    ratings = [(label, weight / len(labels)) for labels, weight in items for label in labels]
    return 1 - observed * total / sum_pair_distances(ratings, distance)


def compute_alpha(items, level):
    ratings = [(label, weight) for labels, weight in items for label in labels]
    distance = DISTANCES["none" if level == "nominal" else "quadratic"]
    if level == "ordinal":
        midranks = {
            label: sum(weight * (np.sign(label - other) + 1) / 2 for other, weight in ratings)
            for label in dict(ratings)
        }
        items = [([midranks[label] for label in labels], weight) for labels, weight in items]
        return compute_alpha(items, "interval")
    observed = sum(
        weight * distance(*pair) / (len(labels) - 1)
        for labels, weight in items
        for pair in permutations(labels, 2)
    )
    total = sum(weight for _, weight in ratings)
    return 1 - observed * (total - 1) / sum_pair_distances(ratings, distance)


def sum_pair_distances(ratings, distance):
    """Return the weighted sum of distances over all pairs of (label, weight) ratings."""
    return sum(
        first_weight * second_weight * distance(first_label, second_label)
        for (first_label, first_weight), (second_label, second_weight) in product(ratings, ratings)
    )


def compute_padded_interval(compute_coefficient, groups):
    """Return the 95% jackknife interval over `groups` of items, plus low-weight pseudo-items."""
    labels = {label for group in groups for item in group for label in item}
    padding_weight = 2 / len(labels) ** 2
    units = [[(item, 1) for item in group] for group in groups]
    units += [[(pair, padding_weight)] for pair in product(labels, labels)]
    center = compute_coefficient([item for unit in units for item in unit])
    variance = sum(
        (
            compute_coefficient([item for unit in units if unit is not omitted for item in unit])
            - center
        )
        ** 2
        / omitted[0][1]  # The weight of the omitted unit's items.
        for omitted in units
    )
    margin = stats.t.ppf(0.975, len(groups) - 1) * (variance * (1 - 1 / len(groups))) ** 0.5
    return max(center - margin, -1), min(center + margin, 1)
