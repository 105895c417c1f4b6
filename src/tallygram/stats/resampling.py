"""Batched resampling: sums of sufficient statistics under random weights on the units.

A unit is what is sampled independently, such as a sentence. A column is one kind of count.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tallygram.execution.threads import map_ranges, split_range
from tallygram.kernels.arrays import Array, Bytes, Float64s, Int64s, Uint32s, allocate_zeros
from tallygram.kernels.kernel import kernel
from tallygram.kernels.primitives import allocate_on_stack
from tallygram.stats.sufficient_statistics import SufficientStatistics

MAX_UNITS = 1 << 15  # Larger samples are pooled into at most this many units, to bound the time.
_MIN_PARALLEL_ADDITIONS = 1 << 26  # Below this many additions, one thread is faster.
# Random numbers are generated for this many units at a time, which bounds their memory.
_SUBSET_CHUNK_UNITS = 1 << 12
_BOOTSTRAP_CHUNK_UNITS = 1 << 10
# The maximum element counts of one batch's weights and sums, so that they fit in the CPU cache.
_MAX_BATCH_WEIGHTS = 1 << 20
_MAX_BATCH_SUMS = 1 << 18


class ResamplingOptions(NamedTuple):
    resample_count: int = 10_000
    seed: int = 0
    thread_count: int = 1


class ResampleBatch(NamedTuple):
    """A range of consecutive resamples, with a random stream determined by its start index."""

    start_index: int
    size: int
    seed: int

    def make_bit_generator(self) -> np.random.PCG64:
        return np.random.PCG64([self.seed, self.start_index])


class ResamplingScheme(NamedTuple):
    """A way of weighting the units in each resample."""

    # Adds a batch's weighted sums to a flat array of shape (columns, classes, resamples).
    accumulate_sums: Callable[[SufficientStatistics, ResampleBatch, Float64s], None]
    get_batch_size: Callable[[SufficientStatistics], int]  # The number of resamples per batch.


def compute_resampled_values(
    statistics: SufficientStatistics,
    scheme: ResamplingScheme,
    compute_statistic: Callable[[Array], Array],
    options: ResamplingOptions,
) -> Array:
    """Apply `compute_statistic` to resampled sums of shape (columns, classes, resamples).

    Batch boundaries depend only on `statistics`, so the result is independent of the thread count.
    """
    statistics = _pool_units(statistics, options.seed)
    shape = (len(statistics.values), statistics.class_count)
    batch_size = scheme.get_batch_size(statistics)
    statistics = statistics._replace(values=np.ascontiguousarray(statistics.values, np.float64))

    def run_batch(start: int, stop: int) -> Array:
        sums = allocate_zeros(shape[0] * shape[1] * (stop - start), np.float64)
        scheme.accumulate_sums(statistics, ResampleBatch(start, stop - start, options.seed), sums)
        return compute_statistic(sums.reshape(*shape, -1))

    thread_count = (
        options.thread_count
        if statistics.values.size * options.resample_count > _MIN_PARALLEL_ADDITIONS
        else 1
    )
    return np.concatenate(
        map_ranges(run_batch, split_range(options.resample_count, batch_size), thread_count)
    )


def _pool_units(statistics: SufficientStatistics, seed: int) -> SufficientStatistics:
    """Randomly partition more than `MAX_UNITS` units into pools of nearly equal size.

    The pools are independent, and permuting entire pools is still an exact test. With at least 2^14
    pools, the standard deviation of the resampled sums has a relative standard error of 0.6%, which
    is less than the Monte Carlo error of interval limits from 10,000 resamples.
    """
    if statistics.unit_count <= MAX_UNITS:
        return statistics
    pool_count = math.ceil(statistics.unit_count / math.ceil(statistics.unit_count / MAX_UNITS))
    # Unlike `Generator.permutation`, the raw stream is the same in every NumPy version.
    sort_keys = np.random.PCG64(seed).jumped().random_raw(statistics.unit_count)
    return statistics.group_units(sort_keys.argsort() % pool_count, pool_count)


def _accumulate_random_subsets(
    statistics: SufficientStatistics, batch: ResampleBatch, sums: Float64s
) -> None:
    """Accumulate resamples that include each unit with probability 1/2."""
    generator = batch.make_bit_generator()
    if statistics.class_count > 1:
        random_bytes = _generate_random_bytes(
            generator, statistics.unit_count * batch.size // 8 + 1
        )
        _accumulate_weighted(
            statistics, np.unpackbits(random_bytes, count=statistics.unit_count * batch.size), sums
        )
        return
    values = statistics.values.reshape(-1)
    for start, stop in pairwise(split_range(statistics.unit_count, _SUBSET_CHUNK_UNITS)):
        bit_masks = generator.random_raw(math.ceil((stop - start) / 64) * batch.size).view(np.int64)
        _add_subset_sums(values, statistics.unit_count, start, stop, bit_masks, batch.size, sums)


def _accumulate_all_subsets(
    statistics: SufficientStatistics, batch: ResampleBatch, sums: Float64s
) -> None:
    """Accumulate resamples in which resample r includes unit u if bit u of r is set."""
    resample_indices = batch.start_index + np.arange(batch.size)
    bits = (resample_indices >> np.arange(statistics.unit_count)[:, None]) & 1
    _accumulate_weighted(statistics, bits.astype(np.uint8).reshape(-1), sums)


def _accumulate_bootstrap(
    statistics: SufficientStatistics, batch: ResampleBatch, sums: Float64s
) -> None:
    """Accumulate bootstrap resamples, each of which draws `unit_count` units with replacement."""
    generator = batch.make_bit_generator()
    weights = allocate_zeros(statistics.unit_count * batch.size, np.uint8)
    for start, stop in pairwise(split_range(statistics.unit_count, _BOOTSTRAP_CHUNK_UNITS)):
        draws = _generate_random_bytes(generator, 4 * (stop - start) * batch.size).view("<u4")
        _count_draws(draws, statistics.unit_count, weights)
    _accumulate_weighted(statistics, weights, sums)


def _choose_batch_size(statistics: SufficientStatistics) -> int:
    """Return a batch size, a multiple of 32, whose weights and sums fit in the CPU cache."""
    max_batch_size = min(
        _MAX_BATCH_WEIGHTS // max(statistics.unit_count, 1),
        _MAX_BATCH_SUMS // (len(statistics.values) * statistics.class_count),
    )
    return min(max(max_batch_size // 32 * 32, 32), 1024)


# The batch sizes determine the random streams, so changing one changes seeded results.
RANDOM_SUBSETS = ResamplingScheme(
    _accumulate_random_subsets,
    lambda statistics: 2500 if statistics.class_count == 1 else _choose_batch_size(statistics),
)
ALL_SUBSETS = ResamplingScheme(_accumulate_all_subsets, _choose_batch_size)
# The batch size depends only on the unit count, so that two systems get the same resamples.
BOOTSTRAP = ResamplingScheme(
    _accumulate_bootstrap, lambda statistics: 256 if statistics.unit_count < 256 else 64
)


def _generate_random_bytes(generator: np.random.PCG64, byte_count: int) -> Bytes:
    return (
        generator.random_raw(byte_count // 8 + 1)
        .astype("<u8", copy=False)
        .view(np.uint8)[:byte_count]
    )


def _accumulate_weighted(statistics: SufficientStatistics, weights: Bytes, sums: Float64s) -> None:
    shape = (len(statistics.values), statistics.class_count)
    _add_weighted_values(
        statistics.values.reshape(-1),
        statistics.unit_indices,
        statistics.class_indices,
        weights,
        *shape,
        sums,
    )


@kernel
def _add_weighted_values(
    values: Float64s,
    unit_indices: Int64s,
    class_indices: Int64s,
    weights: Bytes,
    column_count: int,
    class_count: int,
    sums: Float64s,
) -> None:
    """Add the weighted `values` to `sums`. All arrays are flattened in C order.

    Shapes: `values` (columns, entries), `weights` (units, resamples), `sums` (columns, classes,
    resamples).
    """
    batch_size = len(sums) // (column_count * class_count)
    for entry in range(len(unit_indices)):
        unit_weights = weights[unit_indices[entry] * batch_size :]
        for column in range(column_count):
            value = values[column * len(unit_indices) + entry]
            if value != 0:
                target = sums[(column * class_count + class_indices[entry]) * batch_size :]
                for resample_index in range(batch_size):
                    target[resample_index] += value * unit_weights[resample_index]


@kernel
def _add_subset_sums(
    values: Float64s,
    unit_count: int,
    start: int,
    stop: int,
    bit_masks: Int64s,
    batch_size: int,
    sums: Float64s,
) -> None:
    """Add to `sums` the `values` of the units in [start, stop) that `bit_masks` select.

    Each mask covers 64 units. Each of its bytes indexes a table of the 256 subset sums of 8 units.
    """
    tables = allocate_on_stack(8 * 256, np.float64)
    for first_unit in range(start, stop, 64):
        group_masks = bit_masks[(first_unit - start) // 64 * batch_size :]
        for column in range(len(sums) // batch_size):
            for unit in range(64):
                table, subset_count = tables[unit // 8 * 256 :], 1 << (unit & 7)
                value = (
                    values[column * unit_count + first_unit + unit]
                    if first_unit + unit < stop
                    else 0.0
                )
                table[0], subsets_with_unit = 0.0, table[subset_count:]
                for subset in range(subset_count):
                    subsets_with_unit[subset] = table[subset] + value
            target = sums[column * batch_size :]
            for resample_index in range(batch_size):
                total = 0.0
                for byte in range(8):
                    total += tables[
                        256 * byte + ((group_masks[resample_index] >> (8 * byte)) & 255)
                    ]
                target[resample_index] += total


@kernel
def _count_draws(draws: Uint32s, unit_count: int, weights: Bytes) -> None:
    """Count how often each unit is drawn in each resample.

    `draws` holds uniform uint32 values of shape (draws, resamples), and `weights` the counts of
    shape (units, resamples). Both are flattened in C order.
    """
    batch_size = len(weights) // unit_count
    for start in range(0, len(draws), batch_size):
        for resample_index in range(batch_size):
            unit = (draws[start + resample_index] * unit_count) >> 32
            weights[unit * batch_size + resample_index] += 1
