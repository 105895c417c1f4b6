"""Quantization of a level's log10 values with a codebook fitted by Lloyd's algorithm."""

import numpy as np

from tallygram.execution.chunks import (
    compute_in_chunks,
    compute_prefix_sums,
    concatenate_arrays,
    copy_array,
    iterate_chunks,
    search_ascending,
    take_ascending,
)
from tallygram.kernels.arrays import Array, Float32s, Float64s, Int64s, Uint32s
from tallygram.lm.model.trie import LOG10_ZERO

_ITERATION_COUNT = 30
_SIGN_BIT = 1 << 31
_LOG10_ZERO_PATTERN = np.float32(LOG10_ZERO).view(np.uint32)


def quantize(unique_values: Float32s, counts: Uint32s, bits: int) -> tuple[Float32s, float]:
    """Return `unique_values` rounded to at most 2^bits values, and the largest change.

    `unique_values` is sorted by bit pattern, and `counts` holds each value's frequency.
    Probabilities of zero and one are preserved, so `bits` must be at least 2.
    """
    if len(unique_values) <= 1 << bits:
        return unique_values, 0.0
    # In order: +0.0, positive values, -0.0, decreasing negative values, and zero probabilities.
    boundaries = np.array([1, _SIGN_BIT, _SIGN_BIT + 1, _LOG10_ZERO_PATTERN], np.uint32)
    positive_start, positive_stop, negative_start, negative_stop = search_ascending(
        unique_values.view(np.uint32), boundaries
    ).tolist()

    def view_free_ranges(array: Array) -> list[Array]:
        """Return the items of the negative and of the positive values, in order of value."""
        return [array[negative_start:negative_stop][::-1], array[positive_start:positive_stop]]

    quantized = copy_array(unique_values)
    quantized[negative_stop:] = unique_values[negative_stop : negative_stop + 1]
    quantized[positive_stop:negative_start] = 0.0
    has_zero = negative_stop < len(unique_values)
    has_one = positive_start > 0 or positive_stop < negative_start
    cell_count = (1 << bits) - has_zero - has_one
    points = concatenate_arrays(view_free_ranges(unique_values), np.float64)
    if len(points) <= cell_count:
        return quantized, 0.0
    point_counts = concatenate_arrays(view_free_ranges(counts), np.uint32)
    bounds, centroids = _run_lloyd(
        points, point_counts, _compute_initial_bounds(points, point_counts, cell_count)
    )
    offset = 0
    for target in view_free_ranges(quantized):
        for rows in iterate_chunks(len(target)):
            target[rows] = centroids.repeat(
                np.diff(bounds.clip(offset + rows.start, offset + rows.stop))
            )
        offset += len(target)
    cell_ends = (take_ascending(points, indices) for indices in (bounds[:-1], bounds[1:] - 1))
    return quantized, max(float(np.abs(centroids - ends).max()) for ends in cell_ends)


def _compute_initial_bounds(points: Float64s, counts: Uint32s, cell_count: int) -> Int64s:
    """Return the bounds that split ascending `points` into at most `cell_count` cells.

    A cell is a range of points that share one quantized value. The bounds include both ends.
    Half of the cells follow the cube root of the density, which minimizes the squared error. Half
    are spaced evenly, because rare values belong to frequent n-grams and must stay accurate.
    """
    gap_count = len(points) - 1

    def compute_gaps(rows: slice) -> Float64s:
        return points[1:][rows] - points[rows]

    def compute_density_weights(rows: slice) -> Float64s:
        values: Float64s = np.square(compute_gaps(rows)) * (counts[1:][rows] + counts[rows])
        return np.cbrt(values)

    weights = compute_in_chunks(compute_density_weights, gap_count, 1)
    density_total = sum(weights[rows].sum() for rows in iterate_chunks(gap_count))
    for rows in iterate_chunks(gap_count):
        weights[rows] = weights[rows] / density_total + compute_gaps(rows) / (
            points[-1] - points[0]
        )
    # Cap the weights, because a gap of any width can hold only one cut.
    max_weight = np.inf
    for _ in range(_ITERATION_COUNT + 1):
        total = highest_weight = 0.0
        for rows in iterate_chunks(gap_count):
            chunk = np.minimum(weights[rows], max_weight, out=weights[rows])
            total, highest_weight = total + chunk.sum(), max(highest_weight, chunk.max())
        max_weight = total / cell_count
        if highest_weight < 1.01 * max_weight:
            break
    cumulative_weights = compute_prefix_sums(weights, np.float64)[1:]
    targets = cumulative_weights[-1] * np.arange(1, cell_count) / cell_count
    cuts = search_ascending(cumulative_weights, targets) + 1
    return np.unique(np.concatenate(([0], cuts, [len(points)])))


def _run_lloyd(points: Float64s, counts: Uint32s, bounds: Int64s) -> tuple[Int64s, Float32s]:
    """Refine `bounds` by Lloyd's algorithm, and return them with the mean of each cell.

    Means keep the log10 values unbiased, so that quantization does not artificially lower
    perplexity.
    """
    cumulative_counts = compute_prefix_sums(counts, np.uint32)
    cumulative_sums = compute_prefix_sums(
        compute_in_chunks(lambda rows: counts[rows] * points[rows], len(points), 1), np.float64
    )

    def compute_centroids() -> Float64s:
        sums, sizes = (
            np.diff(take_ascending(terms, bounds)) for terms in (cumulative_sums, cumulative_counts)
        )
        centroids: Float64s = sums / sizes
        return centroids.clip(
            take_ascending(points, bounds[:-1]), take_ascending(points, bounds[1:] - 1)
        )

    for _ in range(_ITERATION_COUNT):
        centroids = compute_centroids()
        cuts = search_ascending(points, (centroids[:-1] + centroids[1:]) / 2)
        bounds = np.unique(np.concatenate(([0], cuts, [len(points)])))
    return bounds, compute_centroids().astype(np.float32)
