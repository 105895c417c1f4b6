"""Conversion from each n-gram's parent index to each history's child offsets (COO to CSR)."""

import numpy as np

from tallygram.execution.paging import allocate_array
from tallygram.execution.threads import map_ranges, split_range
from tallygram.kernels.arrays import Uint32s
from tallygram.kernels.integer_arrays import fill_child_offsets

_PARENTS_PER_TASK = 1 << 18


def compute_child_offsets(parent_indices: Uint32s, parent_count: int, threads: int) -> Uint32s:
    """Return `parent_count + 1` offsets into `parent_indices`, which must be ascending.

    The children of parent p are `offsets[p]:offsets[p + 1]`. This is the inverse of
    `compute_parent_indices`.
    """
    offsets = allocate_array(parent_count + 1, np.uint32)

    def fill_range(start: int, stop: int) -> None:
        low, high = parent_indices.searchsorted(np.array([start, stop], np.uint32))
        fill_child_offsets(parent_indices[low:high], low, start, offsets[start:stop])

    map_ranges(fill_range, split_range(parent_count, _PARENTS_PER_TASK), threads)
    offsets[parent_count] = len(parent_indices)
    return offsets
