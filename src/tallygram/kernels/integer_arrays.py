"""Shared loops over integer arrays, for which NumPy is slow.

`offsets` is in CSR form: the children of parent p are `offsets[p]:offsets[p + 1]`.
"""

from typing import NamedTuple

import numpy as np

from tallygram.kernels.arrays import Array, Uint32s
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import prefetch


class WideCounts(NamedTuple):
    """64-bit counts as their low and high 32 bits, so that uint32 counts need no copy."""

    low: Uint32s
    high: Uint32s  # Empty if all are zero.

    @classmethod
    def from_array(cls, counts: Array) -> WideCounts:
        high = counts[:0] if counts.dtype == np.uint32 else counts >> 32
        return cls(counts.astype(np.uint32, copy=False), high.astype(np.uint32))


@inlined
def get_wide_count(counts: WideCounts, index: int) -> int:
    count: int = counts.low[index] + (counts.high[index] << 32 if len(counts.high) else 0)
    return count


@kernel
def add_to_histogram(values: Uint32s, histogram: Uint32s) -> None:
    """Increment `histogram[value]` for each of `values`."""
    for i in range(len(values)):
        prefetch(histogram, values[min(i + 32, len(values) - 1)])
        histogram[values[i]] += 1


@kernel
def remap_ids(ids: Uint32s, new_ids: Uint32s) -> None:
    """Replace each id by its entry in `new_ids`."""
    for i in range(len(ids)):
        ids[i] = new_ids[ids[i]]


def compute_parent_indices(offsets: Uint32s, start: int, stop: int) -> Uint32s:
    """Return the parent index of each child in `start:stop`."""
    parent_indices = np.zeros(stop - start, np.uint32)
    if stop > start:
        _fill_parent_indices(offsets, start, find_parent_index(offsets, start), parent_indices)
    return parent_indices


def find_parent_index(offsets: Uint32s, child_index: int) -> int:
    """Return the index of the parent whose range of children contains `child_index`."""
    return int(offsets.searchsorted(np.uint32(child_index), "right")) - 1


def compute_balanced_bounds(offsets: Uint32s, children_per_chunk: int) -> list[int]:
    """Return parent indices that delimit chunks of about `children_per_chunk` children."""
    targets = np.arange(children_per_chunk, int(offsets[-1]), children_per_chunk).astype(np.uint32)
    return sorted({0, *offsets.searchsorted(targets).tolist(), len(offsets) - 1})


@kernel
def _fill_parent_indices(
    offsets: Uint32s, start: int, first_parent: int, parent_indices: Uint32s
) -> None:
    """Set the zeroed `parent_indices[i]` to the parent of child `start + i`.

    `first_parent` is the parent of child `start`.
    """
    # Write each parent's index at its first child, then propagate it by a running maximum.
    parent = first_parent + 1
    while offsets[parent] - start < len(parent_indices):
        parent_indices[offsets[parent] - start] = parent
        parent += 1
    parent = first_parent
    for i in range(len(parent_indices)):
        parent = max(parent, parent_indices[i])
        parent_indices[i] = parent


@kernel
def fill_child_offsets(
    parent_indices: Uint32s, first_child: int, first_parent: int, offsets: Uint32s
) -> None:
    """Set `offsets[i]` to the index of the first child of parent `first_parent + i`.

    `parent_indices[j]` is the parent of child `first_child + j`, and must be ascending.
    """
    # Write the offset of each parent's first child. A parent without children then gets the offset
    # of the next parent, by a running minimum from the end.
    start = first_child + len(parent_indices)
    for parent in range(len(offsets)):
        offsets[parent] = start
    for i in range(len(parent_indices) - 1, -1, -1):
        offsets[parent_indices[i] - first_parent] = first_child + i
    for parent in range(len(offsets) - 1, -1, -1):
        start = min(start, offsets[parent])
        offsets[parent] = start
