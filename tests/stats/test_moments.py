"""The kernel that summarizes the differences of many pairs of systems."""

import itertools

import numpy as np
import pytest

from tallygram.stats.moments import compute_difference_moments


def compute_reference_moments(differences):
    differences = differences[~np.isnan(differences)]
    if not len(differences):
        return [0] * 6
    return [
        len(differences),
        differences.mean(),
        len(differences) * differences.var(),
        abs(differences).max(),
        (differences > 0).sum(),
        (differences < 0).sum(),
    ]


def test_moments_match_numpy_with_missing_units_and_empty_strata():
    rng = np.random.default_rng(0)
    values = rng.integers(4, size=(4, 50)) + np.array([[0], [0], [0], [1e9]])
    values[rng.random(values.shape) < 0.3] = np.nan
    pairs, starts = list(itertools.permutations(range(4), 2)), [0, 1, 1, 4, 50]
    expected = [
        [
            compute_reference_moments((values[a] - values[b])[start:stop])
            for start, stop in itertools.pairwise(starts)
        ]
        for a, b in pairs
    ]
    actual = compute_difference_moments(values, np.array(pairs), np.array(starts))
    assert np.stack(actual, axis=-1) == pytest.approx(np.array(expected))
