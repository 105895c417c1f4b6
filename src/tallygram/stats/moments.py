"""Means and variances of paired differences, for many pairs of systems in one pass.

A stratum is a contiguous range of units that is sampled separately, such as a benchmark's task.
"""

from typing import NamedTuple

import numpy as np

from tallygram.kernels.arrays import Array, Float64s, Int64s, allocate_zeros
from tallygram.kernels.kernel import kernel


class Moments(NamedTuple):
    """Summaries of the values in each stratum. Each array has shape (pairs, strata)."""

    counts: Array
    means: Array  # 0 in an empty stratum.
    squared_deviations: Array  # The sum of squared deviations from the mean.
    max_magnitudes: Array
    positive_counts: Array
    negative_counts: Array


_MOMENT_COUNT = len(Moments._fields)


def compute_difference_moments(
    values: Array, pair_indices: Array, stratum_starts: Array | None = None
) -> Moments:
    """Return the moments of `values[a] - values[b]` for each row (a, b) of `pair_indices`.

    `values` has shape (systems, units), with NaN where a system lacks a unit. Each pair uses the
    units that both systems have. Stratum i is the units `stratum_starts[i]` up to
    `stratum_starts[i + 1]`. By default, all units form one stratum.
    """
    if stratum_starts is None:
        stratum_starts = np.array([0, values.shape[1]])
    shape = (len(pair_indices), len(stratum_starts) - 1, _MOMENT_COUNT)
    moments = allocate_zeros(int(np.prod(shape)), np.float64)
    _summarize_differences(
        np.ascontiguousarray(values, np.float64).reshape(-1),
        np.ascontiguousarray(pair_indices, np.int64).reshape(-1),
        np.ascontiguousarray(stratum_starts, np.int64),
        moments,
    )
    return Moments(*moments.reshape(shape).transpose(2, 0, 1))


@kernel
def _summarize_differences(
    values: Float64s, pair_indices: Int64s, stratum_starts: Int64s, moments: Float64s
) -> None:
    """Fill `moments`, of shape (pairs, strata, fields of `Moments`). Arrays are in C order."""
    stratum_count = len(stratum_starts) - 1
    unit_count = stratum_starts[stratum_count]
    for pair in range(len(pair_indices) // 2):
        values_a = values[pair_indices[2 * pair] * unit_count :]
        values_b = values[pair_indices[2 * pair + 1] * unit_count :]
        for stratum in range(stratum_count):
            count, positive_count, negative_count = 0, 0, 0
            first_difference, total, squared_total, max_magnitude = 0.0, 0.0, 0.0, 0.0
            for unit in range(stratum_starts[stratum], stratum_starts[stratum + 1]):
                difference = values_a[unit] - values_b[unit]
                if difference != difference:  # NaN: a system lacks this unit.
                    continue
                if count == 0:
                    first_difference = difference
                # Subtracting the first value avoids cancellation if the mean is far from 0.
                shifted = difference - first_difference
                count += 1
                total += shifted
                squared_total += shifted * shifted
                max_magnitude = max(max_magnitude, abs(difference))
                positive_count += difference > 0
                negative_count += difference < 0
            if count:
                # The order is that of the fields of `Moments`.
                output = moments[(pair * stratum_count + stratum) * _MOMENT_COUNT :]
                output[0] = count
                output[1] = first_difference + total / count
                output[2] = max(squared_total - total * total / count, 0.0)
                output[3] = max_magnitude
                output[4] = positive_count
                output[5] = negative_count
