"""Read-only arrays that are stored in one file per part. Pickling one does not copy its data."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from tallygram.execution.spill_files import SpillFiles
from tallygram.kernels.arrays import Array, Int64s
from tallygram.lm.training.smoothing.plan import CountArray


@dataclass(frozen=True, eq=False)
class DiskColumn:
    """An array on disk. Part i holds the rows from `bounds[i]` up to `bounds[i + 1]`.

    A part may store integers in a narrower dtype, and relative to `bases[i]`.
    """

    files: SpillFiles
    bounds: Int64s
    dtype: type
    bases: Int64s | None = None

    @property
    def part_count(self) -> int:
        return len(self.bounds) - 1

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def nbytes(self) -> int:
        return len(self) * self.itemsize

    def get_part_rows(self, part_index: int) -> slice:
        return slice(int(self.bounds[part_index]), int(self.bounds[part_index + 1]))

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def __getitem__(self, rows: slice | Array) -> Array:
        if not isinstance(rows, slice):
            return self._gather_rows(rows)
        start, stop, _ = rows.indices(len(self))
        values: Array = np.empty(max(stop - start, 0), self.dtype)
        offset = 0
        for part_index, part_start, part_stop in self.iterate_part_ranges(start, stop):
            self._read_part(part_index, part_start, values[offset:][: part_stop - part_start])
            offset += part_stop - part_start
        return values

    def iterate_part_ranges(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """Yield (part index, start, stop) for each part in a row range, relative to that part."""
        part_index = int(self.bounds.searchsorted(start, "right")) - 1
        while start < stop:
            part_rows = self.get_part_rows(part_index)
            if part_rows.stop > start:
                yield (
                    part_index,
                    start - part_rows.start,
                    min(stop, part_rows.stop) - part_rows.start,
                )
            part_index, start = part_index + 1, part_rows.stop

    def _read_part(self, part_index: int, start: int, values: Array) -> None:
        """Fill `values` with a part's rows from `start`."""
        if (stored_dtype := self._get_stored_dtype(part_index)) == self.dtype:
            self.files.read_into(part_index, start, values)
        else:
            values[:] = self.files.read(part_index, stored_dtype, start, start + len(values))
        self._add_base(part_index, values)

    def _gather_rows(self, rows: Array) -> Array:
        """Return the values at arbitrary `rows`, memory-mapping one part at a time."""
        values: Array = np.empty(len(rows), self.dtype)
        sort_order = rows.argsort()
        for part_index, (start, stop) in enumerate(
            pairwise(rows[sort_order].searchsorted(self.bounds))
        ):
            if start < stop:
                indices = sort_order[start:stop]
                mapped = np.memmap(
                    self.files.get_path(part_index), self._get_stored_dtype(part_index), "r"
                )
                part_values = mapped[rows[indices] - self.bounds[part_index]].astype(self.dtype)
                self._add_base(part_index, part_values)
                values[indices] = part_values
        return values

    def _get_stored_dtype(self, part_index: int) -> Any:
        """Return the dtype of a part's file, inferred from its size."""
        item_bytes = self.files.get_file_size(part_index) // int(
            self.bounds[part_index + 1] - self.bounds[part_index]
        )
        return self.dtype if item_bytes == self.itemsize else np.dtype(f"u{item_bytes}").type

    def _add_base(self, part_index: int, values: Array) -> None:
        if self.bases is not None:
            values += values.dtype.type(self.bases[part_index])


@dataclass(frozen=True, eq=False)
class SplicedColumn:
    """A view of `inside` within `inside_rows`, and of `outside` elsewhere. None means zeros."""

    size: int
    outside: CountArray | None
    inside: CountArray | None
    inside_rows: slice

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, rows: slice | Array) -> Array:
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(self.size)
            low, high = np.clip(
                [self.inside_rows.start, self.inside_rows.stop], start, stop
            ).tolist()
            if low == high:
                return _read_or_zeros(self.outside, slice(start, stop), stop - start)
            parts = [(self.outside, start, low), (self.inside, low, high)]
            parts.append((self.outside, high, stop))
            return np.concatenate(
                [
                    _read_or_zeros(column, slice(begin, end), end - begin)
                    for column, begin, end in parts
                ]
            )
        is_inside = (rows >= self.inside_rows.start) & (rows < self.inside_rows.stop)
        return np.where(
            is_inside,
            *(_read_or_zeros(column, rows, len(rows)) for column in (self.inside, self.outside)),
        )


def narrow_dtype(values: Array) -> Array:
    """Return non-negative integers in the smallest unsigned dtype that holds them."""
    return values.astype(np.min_scalar_type(int(values.max(initial=0))), copy=False)


def select_count_dtype(max_count: int) -> type:
    """Return uint32, or int64 if `max_count` does not fit in 32 bits."""
    return np.int64 if max_count >> 32 else np.uint32


def _read_or_zeros(column: CountArray | None, rows: slice | Array, size: int) -> Array:
    return np.zeros(size, np.uint32) if column is None else column[rows]
