"""Temporary files that pass data between stages.

Each task writes its own file atomically, so a task can safely be retried.
"""

import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

import numpy as np

from tallygram.execution.temporary import (
    create_temporary_directory,
    delete_tree,
    remove_temporary_directory,
    translate_temporary_errors,
)
from tallygram.kernels.arrays import Array, Int64s

_READ_BUFFER_BYTES = 4096  # Only the bounds of partitions are read through the buffer.
# Identifies the threads to join before final removal.
_DELETION_THREAD_NAME = "tallygram-deleting"


class SpillDirectory:
    """A private temporary directory, deleted by `remove`, garbage collection or Python's exit."""

    def __init__(self, parent: str | None) -> None:
        self.path = create_temporary_directory(parent)
        self.remove = weakref.finalize(self, _remove_spill_directory, self.path)

    def create_files(self, name: str) -> SpillFiles:
        directory = os.path.join(self.path, f"{name}-{os.urandom(6).hex()}")
        with translate_temporary_errors(self.path):
            os.mkdir(directory)
        return SpillFiles(directory)


class PartitionedArray(NamedTuple):
    """An array in which partition i is `data[bounds[i] : bounds[i + 1]]`."""

    bounds: Int64s
    data: Array


class SpillFiles(NamedTuple):
    """The output files of one stage, indexed by task.

    If a stage redistributes data, each file holds a `PartitionedArray` with one partition per task
    of the next stage. It is stored as the number of bounds (int64), the bounds (int64) and the
    data.
    """

    directory: str

    def get_path(self, file_index: int) -> str:
        return f"{self.directory}{os.sep}{file_index}"

    @contextmanager
    def open_for_writing(self, file_index: int) -> Iterator[IO[bytes]]:
        """Yield a file that replaces file `file_index` atomically when the block succeeds."""
        temporary_path = f"{self.get_path(file_index)}.{os.urandom(6).hex()}"
        with translate_temporary_errors(os.path.dirname(self.directory)):
            with open(temporary_path, "xb") as file:
                yield file
            os.replace(temporary_path, self.get_path(file_index))

    def write(self, file_index: int, *arrays: Array) -> None:
        with self.open_for_writing(file_index) as file:
            file.writelines(np.ascontiguousarray(array).data for array in arrays)

    def write_partitions(self, file_index: int, bounds: Array, data: Array) -> None:
        self.write(file_index, np.array([len(bounds)], np.int64), bounds.astype(np.int64), data)

    def read(self, file_index: int, dtype: type, start: int = 0, stop: int | None = None) -> Array:
        """Return the items from `start` up to `stop` of a file that holds a flat array."""
        if stop is None:
            stop = self.get_file_size(file_index) // np.dtype(dtype).itemsize
        items: Array = np.empty(stop - start, dtype)
        self.read_into(file_index, start, items)
        return items

    def read_into(self, file_index: int, start: int, items: Array) -> None:
        """Fill `items` from index `start` of a file that holds a flat array."""
        with self._open_for_reading(file_index) as file:
            _fill_from_file(file, start * items.itemsize, items)

    def read_partitions(self, file_index: int, dtype: type) -> PartitionedArray:
        data = self.read(file_index, np.uint8)
        bound_count = int(data[:8].view(np.int64)[0])
        data_offset = 8 + 8 * bound_count
        return PartitionedArray(data[8:data_offset].view(np.int64), data[data_offset:].view(dtype))

    def read_partition_range(
        self, file_index: int, dtype: type, start_partition: int, stop_partition: int
    ) -> tuple[int, Array]:
        """Return the start index and the concatenated items of a range of partitions."""
        starts, items = self.gather_partitions([file_index], dtype, start_partition, stop_partition)
        return int(starts[0]), items.data

    def gather_partition(self, file_count: int, dtype: type, partition_index: int) -> Array:
        """Return partition `partition_index` of every file, concatenated in file order."""
        bounds = (partition_index, partition_index + 1)
        return self.gather_partitions(range(file_count), dtype, *bounds)[1].data

    def gather_partitions(
        self, file_indices: Sequence[int], dtype: type, start_partition: int, stop_partition: int
    ) -> tuple[Int64s, PartitionedArray]:
        """Return a range of partitions: its start index in each file, and its items by file."""
        item_bytes = np.dtype(dtype).itemsize
        starts, sizes, byte_offsets = [], [], []
        for file_index in file_indices:
            with self._open_for_reading(file_index) as file:
                bound_count, start, stop = (
                    _read_int64(file, index)
                    for index in (0, 1 + start_partition, 1 + stop_partition)
                )
            starts.append(start)
            sizes.append(stop - start)
            byte_offsets.append(8 + 8 * bound_count + start * item_bytes)
        bounds = compute_offsets(sizes)
        data: Array = np.empty(bounds[-1], dtype)
        for i, file_index in enumerate(file_indices):
            self.read_into(
                file_index, byte_offsets[i], data[bounds[i] : bounds[i + 1]].view(np.uint8)
            )
        return np.array(starts, np.int64), PartitionedArray(bounds, data)

    def get_file_size(self, file_index: int) -> int:
        with translate_temporary_errors(os.path.dirname(self.directory)):
            return os.path.getsize(self.get_path(file_index))

    def remove(self) -> None:
        """Delete the files in a background thread, so that the next stage need not wait."""
        threading.Thread(
            target=delete_tree, args=[self.directory], name=_DELETION_THREAD_NAME
        ).start()

    @contextmanager
    def _open_for_reading(self, file_index: int) -> Iterator[IO[bytes]]:
        with (
            translate_temporary_errors(os.path.dirname(self.directory)),
            open(self.get_path(file_index), "rb", buffering=_READ_BUFFER_BYTES) as file,
        ):
            yield file


def compute_offsets(sizes: Array | list[int]) -> Int64s:
    """Return the prefix sums of `sizes`, from 0 up to and including the total."""
    return np.concatenate(([0], np.cumsum(sizes, dtype=np.int64)))


def _read_int64(file: IO[bytes], index: int) -> int:
    _fill_from_file(file, 8 * index, value := np.empty(1, np.int64))
    return int(value[0])


def _fill_from_file(file: IO[bytes], byte_offset: int, items: Array) -> None:
    file.seek(byte_offset)
    if file.readinto(items.data) != items.nbytes:  # type: ignore[attr-defined]
        raise OSError(None, "a temporary file is truncated")


def _remove_spill_directory(directory: str) -> None:
    for thread in threading.enumerate():
        if thread.name == _DELETION_THREAD_NAME and thread is not threading.current_thread():
            with suppress(RuntimeError):  # It is still starting.
                thread.join()
    remove_temporary_directory(directory)
