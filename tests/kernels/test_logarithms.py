"""Compares the vectorized log10 with the C library's."""

import math

import numpy as np

from tallygram.kernels.logarithms import store_log10, store_power10


def compute_log10(values, minimum=1e-99, maximum=np.inf):
    store_log10(values, minimum, maximum, target := np.empty(len(values), np.float32))
    return target


def test_results_equal_the_rounded_library_results():
    rng = np.random.default_rng(0)
    # The log10 of these is almost exactly halfway between two float32 values.
    lower_neighbors = rng.uniform(-8, 1, 20_000).astype(np.float32)
    midpoints = lower_neighbors.astype(np.float64) + np.spacing(lower_neighbors) / 2
    values = np.concatenate(
        [
            10**midpoints,
            10 ** rng.uniform(-60, 60, 50_000),
            1 + rng.normal(size=20_000) * 10 ** rng.uniform(-16, -2, 20_000),
            2 ** np.arange(-130, 130, 0.5),
        ]
    )
    expected = np.array([math.log10(value) for value in values], np.float32)
    assert compute_log10(values).tobytes() == expected.tobytes()


def test_values_are_clipped_and_nan_is_kept():
    values = np.array([0.0, -1.0, 1e-200, 1.0, 2.0, np.inf, np.nan])
    np.testing.assert_array_equal(
        compute_log10(values, maximum=1.0), [-99] * 3 + [0] * 3 + [np.nan]
    )


def test_power10_matches_numpy():
    random_values = np.random.default_rng(0).uniform(-100, 120, 10_000)
    log10_values = np.array([0, -99, -np.inf, np.nan, 110, 300, *random_values], np.float32)
    store_power10(log10_values, -99.0, actual := np.empty(len(log10_values)))
    expected = np.where(log10_values > -99, 10 ** log10_values.astype(float), 0.0)
    np.testing.assert_allclose(actual, expected, rtol=1e-13)
    assert actual[0] == 1
