"""Transferring values between n-grams and their suffixes, which are in other slices.

A chunk contains the suffix of each of its n-grams. So a transfer has three stages: the slices send
values to the chunks, each chunk maps them to the other order, and the slices collect the returned
values. No task holds more than one slice or chunk.

A *slice* is a contiguous depth-first range of the trie, small enough for one task. A *chunk* is a
contiguous range of the text, whose n-grams were counted independently. A chunk's *rows* are its
distinct n-grams, and a *partition* is a range of consecutive items in a spill file.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from tallygram.execution.job import Job
from tallygram.execution.spill_files import SpillFiles
from tallygram.kernels.arrays import Array, Bytes, Int64s, Uint32s
from tallygram.kernels.integer_arrays import remap_ids
from tallygram.kernels.kernel import kernel
from tallygram.lm.training.external.columns import DiskColumn, narrow_dtype
from tallygram.lm.training.external.merging import RowMapping, SliceLayout
from tallygram.lm.training.smoothing.plan import CountArray


class OrderMapping(NamedTuple):
    """The mapping between one order's merged n-grams and the chunks' rows."""

    row_mapping: RowMapping
    bounds: Int64s  # The n-gram index at which each slice starts, then the total.
    partition_bounds: SpillFiles  # For each chunk, the row bounds of its partitions.


class SuffixLinks(NamedTuple):
    """The suffix relation between two consecutive orders."""

    slicing: SliceLayout
    lower: OrderMapping
    upper: OrderMapping
    # For each chunk, the suffix index of each row of the upper order.
    suffixes: SpillFiles

    def gather_suffix_values(self, job: Job, label: str, values: DiskColumn) -> DiskColumn:
        """Return the value of each upper-order n-gram's suffix, from the lower-order `values`."""
        sent = job.create_files("sent")
        returned = job.create_files("returned")
        result = job.create_files("lower")
        job.run_batched_stage(
            label, partial(_send_to_chunks, self.lower, values, sent), self.slicing.slice_count
        )
        job.run_batched_stage(
            label,
            partial(self._look_up_suffixes, values.dtype, sent, returned),
            self.slicing.chunk_count,
        )
        sent.remove()
        job.run_batched_stage(
            label,
            partial(self._scatter_values, values.dtype, returned, result),
            self.slicing.slice_count,
        )
        returned.remove()
        return DiskColumn(result, self.upper.bounds, values.dtype)

    def count_left_extensions(
        self, job: Job, label: str, mask: CountArray | None = None
    ) -> DiskColumn:
        """Return, for each lower-order n-gram, how many upper-order n-grams have it as a suffix.

        With `mask`, return 1 if any upper-order n-gram in the mask does, and otherwise 0.
        """
        sent = self.upper.row_mapping.is_first
        returned = job.create_files("returned")
        result = job.create_files("extensions")
        if mask is not None:
            sent = job.create_files("sent")
            job.run_batched_stage(
                label, partial(_send_to_chunks, self.upper, mask, sent), self.slicing.slice_count
            )
        job.run_batched_stage(
            label, partial(self._count_chunk_extensions, sent, returned), self.slicing.chunk_count
        )
        job.run_batched_stage(
            label,
            partial(self._sum_extension_counts, returned, mask is None, result),
            self.slicing.slice_count,
        )
        returned.remove()
        return DiskColumn(result, self.lower.bounds, np.uint32)

    def _look_up_suffixes(
        self, dtype: type, sent: SpillFiles, returned: SpillFiles, chunk_index: int
    ) -> None:
        """Chunk stage: map the lower-order values in `sent` to the chunk's upper-order rows."""
        values = sent.gather_partition(self.slicing.slice_count, dtype, chunk_index)
        bounds = self.upper.partition_bounds.read(chunk_index, np.int64)
        suffixes = self.suffixes.read(chunk_index, np.uint32)
        returned.write_partitions(
            chunk_index, bounds[self.slicing.partition_bounds], _take_values(values, suffixes)
        )

    def _scatter_values(
        self, dtype: type, returned: SpillFiles, result: SpillFiles, slice_index: int
    ) -> None:
        """Slice stage: reorder the chunks' `returned` values by n-gram index."""
        values: Array = np.empty(np.diff(self.upper.bounds)[slice_index], dtype)
        _, ids = self.upper.row_mapping.ids.read_partitions(slice_index, np.uint32)
        row_values = returned.gather_partition(self.slicing.chunk_count, dtype, slice_index)
        if values.itemsize == 4:
            _put_values(row_values.view(np.uint32), ids, values.view(np.uint32))
        else:
            values[ids] = row_values
        result.write(slice_index, values)

    def _count_chunk_extensions(
        self, sent: SpillFiles, returned: SpillFiles, chunk_index: int
    ) -> None:
        """Chunk stage: count the upper-order rows flagged in `sent` by their suffix."""
        mask = sent.gather_partition(self.slicing.slice_count, np.uint8, chunk_index)
        bounds = self.lower.partition_bounds.read(chunk_index, np.int64)
        histogram = np.zeros(bounds[-1], np.uint32)
        _add_flags(mask, self.suffixes.read(chunk_index, np.uint32), histogram)
        returned.write_partitions(chunk_index, bounds[self.slicing.partition_bounds], histogram)

    def _sum_extension_counts(
        self, returned: SpillFiles, returns_counts: bool, result: SpillFiles, slice_index: int
    ) -> None:
        """Slice stage: sum the chunks' counts per n-gram, and write the sums or `sums > 0`."""
        totals = np.zeros(np.diff(self.lower.bounds)[slice_index], np.uint32)
        _, ids = self.lower.row_mapping.ids.read_partitions(slice_index, np.uint32)
        values = returned.gather_partition(self.slicing.chunk_count, np.uint32, slice_index)
        _add_values(values, ids, totals)
        result.write(slice_index, narrow_dtype(totals) if returns_counts else totals > 0)


def _send_to_chunks(
    order_mapping: OrderMapping, values: CountArray, sent: SpillFiles, slice_index: int
) -> None:
    """Write one slice's `values` in the order of the chunks' rows, one partition per chunk."""
    bounds, ids = order_mapping.row_mapping.ids.read_partitions(slice_index, np.uint32)
    slice_values = values[slice(*order_mapping.bounds[slice_index : slice_index + 2])]
    sent.write_partitions(slice_index, bounds, _take_values(slice_values, ids))


def _take_values(values: Array, indices: Uint32s) -> Array:
    """Return `values[indices]`, which may overwrite `indices`.

    Like the kernels below, this avoids NumPy's conversion of the indices to int64.
    """
    if values.itemsize != indices.itemsize:
        return values.take(indices)
    remap_ids(indices, values.view(np.uint32))
    return indices.view(values.dtype)


@kernel
def _put_values(values: Uint32s, indices: Uint32s, target: Uint32s) -> None:
    for i in range(len(indices)):
        target[indices[i]] = values[i]


@kernel
def _add_values(values: Uint32s, indices: Uint32s, totals: Uint32s) -> None:
    for i in range(len(indices)):
        totals[indices[i]] += values[i]


@kernel
def _add_flags(flags: Bytes, indices: Uint32s, totals: Uint32s) -> None:
    for i in range(len(indices)):
        totals[indices[i]] += flags[i]
