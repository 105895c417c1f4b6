"""The Bradley-Terry (1952) model of pairwise votes, with cluster-robust intervals.

System i beats system j with probability 1 / (1 + exp(strength[j] - strength[i])), and a tie counts
as half a win for each. Strengths are centered, so they sum to 0.

Intervals come from a padded fit, in which each system also has one tie, divided evenly among all
the other systems. That fit is finite even if a system won or lost all of its votes.

A tie has a smaller variance than a win or a loss, so the inverse of the Fisher information would
overstate the variance. Independent votes therefore have a sandwich covariance.
"""

from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
lazy from scipy.special import stdtrit

from tallygram.kernels.arrays import Array, Float64s, Int64s, Mask
from tallygram.stats.ranks import compute_rank_intervals_from_covariance, compute_ranks

MAX_SYSTEM_COUNT = 1000  # The fit solves dense systems of this many equations.

_MAX_NEWTON_STEP_COUNT = 500
_MAX_STEP_SIZE = 1.0  # The largest change of a strength in one step, which prevents overshooting.
_STEP_TOLERANCE = 1e-10
_STRENGTH_DECIMAL_COUNT = 10  # Strengths that agree to this many decimals are tied.
_BATCH_ELEMENT_COUNT = 1 << 20  # The total size of the groups' matrices that are solved at once.
# The number of a system's ties that count as decisive votes in the variance, in case a small sample
# has an unusually high fraction of ties.
_DECISIVE_TIE_COUNT = 4
_MIN_DEGREES_OF_FREEDOM = 1e-9  # Stands for 0, at which no difference is significant.


class Votes(NamedTuple):
    """Pairwise votes. Each array has one element per row of the input."""

    first_systems: Int64s
    second_systems: Int64s
    outcomes: Float64s  # 1 if the first system won, 0 if the second did, and 0.5 for a tie.
    counts: Float64s  # The number of identical votes that the row represents.
    system_count: int

    def tabulate_wins(self) -> Array:
        """Return a matrix whose element (i, j) is the number of wins of system i over system j."""
        size, first, second = self.system_count, self.first_systems, self.second_systems
        wins = np.bincount(first * size + second, self.counts * self.outcomes, size**2)
        wins += np.bincount(second * size + first, self.counts * (1 - self.outcomes), size**2)
        return wins.reshape(size, size)

    def count_outcomes(self) -> Array:
        """Return each system's numbers of wins, ties and losses, of shape (systems, 3)."""
        columns = (2 * (1 - self.outcomes)).astype(np.int64)  # For the first system.
        counts = np.bincount(3 * self.first_systems + columns, self.counts, 3 * self.system_count)
        counts += np.bincount(3 * self.second_systems + 2 - columns, self.counts, len(counts))
        return counts.astype(np.int64).reshape(-1, 3)


class StrengthEstimates(NamedTuple):
    """The result of `estimate_strengths`. The first axis of each array is the system."""

    strengths: Float64s
    standard_errors: Float64s
    intervals: Float64s  # (systems, 2)
    ranks: Int64s
    rank_intervals: Int64s  # (systems, 2): the best and the worst rank.
    is_padded: bool  # Whether `strengths` is the padded fit, because the unpadded one is infinite.


def estimate_strengths(
    votes: Votes, groupings: Sequence[Int64s], confidence: float
) -> StrengthEstimates:
    """Fit the model to connected votes, and compute intervals of the strengths and the ranks.

    Each element of `groupings` gives every vote's group, numbered consecutively from 0. An interval
    is the widest of those for independent votes and for each grouping.
    """
    wins, size = votes.tabulate_wins(), votes.system_count
    padded_wins = wins + (1 - np.eye(size)) / (2 * (size - 1))
    padded_strengths = fit_strengths(padded_wins)
    # The maximum is finite only if a chain of wins leads from each system to every other.
    is_padded = not (find_reachable(wins > 0, 0).all() and find_reachable(wins.T > 0, 0).all())
    strengths = padded_strengths if is_padded else fit_strengths(wins)
    ranks = compute_ranks(strengths)

    covariance = invert_information(padded_wins, padded_strengths)
    probability = (1 + confidence) / 2
    vote_covariance = covariance - _compute_tie_correction(votes, padded_strengths, covariance)
    standard_errors = np.sqrt(vote_covariance.diagonal())
    margins = NormalDist().inv_cdf(probability) * standard_errors
    rank_limits = [
        ranks[:, None],
        compute_rank_intervals_from_covariance(padded_strengths, vote_covariance, confidence),
    ]
    for groups in groupings:
        group_covariance, degrees_of_freedom = compute_jackknife_covariance(
            votes, groups, padded_strengths, covariance
        )
        group_errors = np.sqrt(group_covariance.diagonal().clip(min=0))
        standard_errors = np.maximum(standard_errors, group_errors)
        group_margins = stdtrit(degrees_of_freedom.clip(min=1), probability) * group_errors
        margins = np.maximum(margins, np.where(degrees_of_freedom < 1, np.inf, group_margins))
        rank_limits.append(
            compute_rank_intervals_from_covariance(
                padded_strengths, group_covariance, confidence, degrees_of_freedom
            )
        )
    limits = np.column_stack([padded_strengths - margins, strengths, padded_strengths + margins])
    return StrengthEstimates(
        strengths,
        standard_errors,
        _compute_row_ranges(limits),
        ranks,
        _compute_row_ranges(np.hstack(rank_limits)),
        is_padded,
    )


def find_reachable(adjacency: Array, start_index: int) -> Mask:
    """Return a mask of the nodes that a path leads to from `start_index`, itself included."""
    is_reached = frontier = np.arange(len(adjacency)) == start_index
    while (frontier := adjacency[frontier].any(axis=0) & ~is_reached).any():
        is_reached = is_reached | frontier
    return np.asarray(is_reached)


def fit_strengths(wins: Array) -> Float64s:
    """Return the maximum likelihood strengths for a matrix of wins, by Newton's method."""
    strengths, step_size = np.zeros(len(wins)), _MAX_STEP_SIZE
    previous_step = np.zeros(len(wins))
    for _ in range(_MAX_NEWTON_STEP_COUNT):
        probabilities = compute_win_probabilities(strengths[:, None] - strengths)
        gradient = (wins * probabilities.T - wins.T * probabilities).sum(axis=1)
        step = invert_information(wins, strengths) @ gradient
        if (max_change := abs(step).max()) < _STEP_TOLERANCE:
            break
        # Shorten the steps after an overshoot, and lengthen them while the direction is stable.
        step_size *= 0.5 if gradient @ previous_step < 0 else 1.25
        previous_step = step * min(1, step_size / max_change)
        strengths += previous_step
    return np.round(strengths - strengths.mean(), _STRENGTH_DECIMAL_COUNT) + 0.0  # Avoids -0.0.


def compute_win_probabilities(strength_differences: Array) -> Array:
    """Return the logistic function of `strength_differences`, without overflow."""
    return np.asarray(np.exp(-np.logaddexp(0, -strength_differences)))


def invert_information(wins: Array, strengths: Array) -> Array:
    """Return the pseudoinverse of the Fisher information, whose null space is constant vectors.

    It is the covariance of the centered strengths if all votes are independent and none is a tie.
    """
    information = _compute_information(wins + wins.T, strengths)
    offset, size = information.diagonal().mean() / len(wins), len(wins)
    return np.asarray(np.linalg.inv(information + offset) - 1 / (offset * size**2))


def _compute_information(vote_counts: Array, strengths: Array) -> Array:
    """Return the Fisher information, a graph Laplacian, for a symmetric matrix of vote counts."""
    probabilities = compute_win_probabilities(strengths[:, None] - strengths)
    edge_weights = vote_counts * probabilities * probabilities.T
    return np.asarray(np.diag(edge_weights.sum(axis=1)) - edge_weights)


def _compute_tie_correction(votes: Votes, strengths: Array, covariance: Array) -> Array:
    """Return the part of `covariance`, the inverse Fisher information, that is due to ties.

    If a pair's votes have mean p and a fraction t of ties, a vote's variance is p(1 - p) - t/4.
    That is at most (1 - t)p(1 - p), the Fisher information of the decisive votes alone.
    """
    tie_counts = 2 * votes._replace(counts=votes.counts * (votes.outcomes == 0.5)).tabulate_wins()
    fractions = 1 - _DECISIVE_TIE_COUNT / tie_counts.sum(axis=1).clip(min=_DECISIVE_TIE_COUNT)
    tie_counts *= np.minimum.outer(fractions, fractions)
    return np.asarray(covariance @ _compute_information(tie_counts, strengths) @ covariance)


def compute_jackknife_covariance(
    votes: Votes, groups: Int64s, strengths: Array, covariance: Array
) -> tuple[Array, Array]:
    """Return the leave-one-group-out covariance of `strengths`, and each one's degrees of freedom.

    Leaving out a group with score vector s and information H_g changes the strengths by one Newton
    step, (H - H_g)⁻¹s, where `covariance` is H⁻¹. By the Woodbury identity that is H⁻¹u with
    u = (I - H_g H⁻¹)⁻¹s, which is nonzero only for the group's own systems.
    """
    size, group_count = votes.system_count, int(groups.max()) + 1
    probabilities = compute_win_probabilities(
        strengths[votes.first_systems] - strengths[votes.second_systems]
    )
    residuals = votes.counts * (votes.outcomes - probabilities)
    variances = votes.counts * probabilities * (1 - probabilities)
    outer_products, vote_sums, vote_squares = np.zeros(size**2), np.zeros(size), np.zeros(size)
    for systems, rows, first_cells, second_cells in _iterate_group_batches(votes, groups):
        width = systems.shape[1]
        scores = np.bincount(first_cells, residuals[rows], systems.size)
        scores -= np.bincount(second_cells, residuals[rows], systems.size)
        edge_weights = np.bincount(
            first_cells * width + second_cells % width, variances[rows], systems.size * width
        ).reshape(-1, width, width)
        edge_weights = edge_weights + edge_weights.mT
        information = edge_weights.sum(axis=2, keepdims=True) * np.eye(width) - edge_weights
        pair_indices = systems[:, :, None] * size + systems[:, None, :]
        adjusted_scores = np.linalg.solve(
            np.eye(width) - information @ covariance.take(pair_indices),
            scores.reshape(-1, width, 1),
        )
        products = adjusted_scores * adjusted_scores.mT
        outer_products += np.bincount(pair_indices.ravel(), products.ravel(), size**2)
        vote_counts = np.bincount(first_cells, votes.counts[rows], systems.size)
        vote_counts += np.bincount(second_cells, votes.counts[rows], systems.size)
        vote_sums += np.bincount(systems.ravel(), vote_counts, size)
        vote_squares += np.bincount(systems.ravel(), vote_counts**2, size)
    squared_changes = covariance @ outer_products.reshape(size, size) @ covariance
    # Kish's effective number of groups, which is exactly 1 for a system that is in only one.
    effective_counts = vote_sums**2 / vote_squares
    return (
        (group_count - 1) / group_count * squared_changes,
        np.where(
            effective_counts > 1, np.maximum(effective_counts - 1, 1), _MIN_DEGREES_OF_FREEDOM
        ),
    )


class _GroupBatch(NamedTuple):
    """Groups that involve equally many systems. A cell is an index into `systems.ravel()`."""

    systems: Int64s  # (groups, systems per group)
    rows: Int64s  # The indices of these groups' votes.
    first_cells: Int64s  # The cell of each such vote's first system.
    second_cells: Int64s


def _iterate_group_batches(votes: Votes, groups: Int64s) -> Iterator[_GroupBatch]:
    """Yield all groups, in batches whose matrices have one shape and so can be solved together."""
    size, sides = votes.system_count, np.array([votes.first_systems, votes.second_systems])
    keys = np.sort(groups * size + sides, axis=None)
    widths = np.bincount(keys[np.diff(keys, prepend=-1) > 0] // size)  # Distinct systems per group.
    # Renumber the groups by width, so that each batch is a range of groups, cells and sorted rows.
    group_order = widths.argsort(kind="stable")
    groups, widths = group_order.argsort()[groups], widths[group_order]
    cell_keys, cells = np.unique(groups * size + sides, return_inverse=True)
    cell_offsets = np.append(0, widths.cumsum())
    row_order, row_offsets = groups.argsort(), np.append(0, np.bincount(groups).cumsum())
    start = 0
    while start < len(widths):
        width = int(widths[start])
        batch_size = max(_BATCH_ELEMENT_COUNT // width**2, 1)
        stop = min(start + batch_size, int(widths.searchsorted(width, "right")))
        rows = row_order[row_offsets[start] : row_offsets[stop]]
        systems = cell_keys[cell_offsets[start] : cell_offsets[stop]] % size
        first_cells, second_cells = cells[:, rows] - cell_offsets[start]
        yield _GroupBatch(systems.reshape(-1, width), rows, first_cells, second_cells)
        start = stop


def _compute_row_ranges(values: Array) -> Array:
    """Return each row's minimum and maximum, as an array of shape (rows, 2)."""
    return np.column_stack([values.min(axis=1), values.max(axis=1)])
