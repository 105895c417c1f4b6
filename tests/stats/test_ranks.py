"""Ranks and their simultaneous intervals."""

import numpy as np

from tallygram.stats.ranks import compute_rank_intervals_from_covariance, compute_ranks


def test_scores_equal_up_to_rounding_share_a_rank():
    assert compute_ranks(np.array([0.3, 0.1 + 0.2, -np.inf, np.inf])).tolist() == [2, 2, 4, 1]


def test_rank_intervals_depend_on_the_covariance_and_the_degrees_of_freedom():
    estimates = np.array([0.0, 1.0, 9.0])

    def compute_intervals(covariance, **options):
        return compute_rank_intervals_from_covariance(
            estimates, covariance, 0.95, **options
        ).tolist()

    assert compute_intervals(np.eye(3)) == [[2, 3], [2, 3], [1, 1]]
    assert compute_intervals(0.01 * np.eye(3) + 0.99) == [[3, 3], [2, 2], [1, 1]]
    assert compute_intervals(np.eye(3), degrees_of_freedom=np.array([50, 50, 1])) == [[1, 3]] * 3
