"""Writing KenLM's probing format from a trie on disk, one window of each hash table at a time.

With linear probing, a bucket's content depends only on the keys whose initial slots lie between it
and the preceding empty bucket. So a window of buckets can be computed independently and exactly,
from its own keys and those of a margin before it.

A *slice* is a contiguous depth-first range of the trie, small enough for one task.
"""

from functools import partial
from typing import IO, NamedTuple

import numpy as np

from tallygram.execution.job import Job
from tallygram.execution.spill_files import SpillFiles
from tallygram.execution.workers import AppendFunction
from tallygram.kernels.arrays import Int64s, allocate_empty
from tallygram.kernels.kernel import kernel
from tallygram.kernels.primitives import compute_unsigned_remainder
from tallygram.lm.formats.kenlm import probing_writer
from tallygram.lm.formats.kenlm.layout import PROBING, KenlmHeader, compute_probing_tables
from tallygram.lm.model.enumeration import NGRAMS_PER_CHUNK, list_ngrams
from tallygram.lm.model.kenlm.backoff import SIGN_BIT
from tallygram.lm.model.kenlm.probing import ProbingTable
from tallygram.lm.model.trie import NO_VALUES
from tallygram.lm.training.external.estimation import ExternalModel
from tallygram.lm.training.external.trie import ModelColumns, read_slice

# At a load factor of 2/3, a run of this many occupied buckets has probability below 10^-60.
_MARGIN_BUCKETS = 2048
# Covers the bucket itself, and the keys and values that are buffered for insertion.
_TASK_BYTES_PER_BUCKET = 64


def append_probing(
    job: Job, model: ExternalModel, task_bytes: int, append: AppendFunction, tag: bytes
) -> None:
    """Write `model` through `append` as a KenLM probing file with `tag` in its header."""
    levels = model.levels
    strings = probing_writer.format_word_strings(model.vocabulary)
    header = KenlmHeader(PROBING, tuple(len(level.words) for level in levels), tag=tag)
    _, unigrams, *shapes = compute_probing_tables(header)
    append(probing_writer.pack_header_and_vocabulary(header, model.vocabulary))
    values = _pack_values(levels, 0, slice(0, unigrams.entry_count))
    append(values.tobytes().ljust(unigrams.bucket_bytes * unigrams.bucket_count, b"\0"))
    del values
    for order_index, shape in enumerate(shapes, 1):
        window_size = max(
            min(
                task_bytes // _TASK_BYTES_PER_BUCKET, shape.bucket_count // job.workers.concurrency
            ),
            2 * _MARGIN_BUCKETS,
        )
        windows = _TableWindows(
            shape.bucket_count,
            window_size if shape.bucket_count >= 2 * window_size else shape.bucket_count,
        )
        task = _TableBuilder(levels, order_index, shape, windows, job.create_files("entries"))
        job.run_stage(
            f"Hashing {order_index + 1}-grams", task.partition_slice, levels[0].words.part_count
        )
        append(
            [partial(task.write_window, window_index) for window_index in range(task.window_count)]
        )
        task.entries.remove()
    append(strings)


class _TableWindows(NamedTuple):
    """The division of a hash table into contiguous ranges of buckets."""

    bucket_count: int
    window_size: int  # In buckets. The last window may be smaller.


class _TableBuilder(NamedTuple):
    """The two stages that build one order's hash table."""

    levels: list[ModelColumns]
    order_index: int
    shape: ProbingTable
    windows: _TableWindows
    # For each slice, interleaved keys and values, with one partition per window.
    entries: SpillFiles

    @property
    def window_count(self) -> int:
        return -(-self.windows.bucket_count // self.windows.window_size)

    def partition_slice(self, slice_index: int) -> None:
        """Hash one slice's n-grams, and write their entries partitioned by window."""
        trie = read_slice(self.levels[: self.order_index + 1], slice_index)
        keys = np.empty(len(trie[-1].words) - 1, np.int64)
        for start in range(0, len(keys), NGRAMS_PER_CHUNK):
            stop = min(start + NGRAMS_PER_CHUNK, len(keys))
            columns = list_ngrams(trie, len(trie), start + 1, stop + 1)
            keys[start:stop] = probing_writer.compute_ngram_keys(columns)
        del trie
        values = _pack_values(
            self.levels,
            self.order_index,
            self.levels[self.order_index].words.get_part_rows(slice_index),
        )
        cursors = np.zeros(self.window_count + 2, np.int64)
        _distribute_entries(self.windows, keys, values, cursors[2:], keys[:0])
        entries = allocate_empty(int(np.cumsum(cursors, out=cursors)[-1]), np.int64)
        _distribute_entries(self.windows, keys, values, cursors[1:], entries)
        self.entries.write_partitions(slice_index, cursors[:-1], entries)

    def write_window(self, window_index: int, file: IO[bytes], thread_count: int) -> None:
        """Insert one window's entries from all slices, and write its buckets to `file`."""
        (bucket_count, window_size), bucket_bytes = self.windows, self.shape.bucket_bytes
        start_bucket = window_index * window_size
        margin = _MARGIN_BUCKETS if self.window_count > 1 else 0
        window_size = min(window_size, bucket_count - start_bucket)
        table = self.shape._replace(
            data=np.zeros(bucket_bytes * (window_size + 2 * margin), np.uint8)
        )
        for slice_index in range(self.levels[0].words.part_count):
            _, entries = self.entries.read_partition_range(
                slice_index, np.int64, window_index, window_index + 1
            )
            keys, values = entries[::2].copy(), entries[1::2].copy()
            probing_writer.insert_entries(
                table, (start_bucket - margin) % bucket_count, keys, values
            )
        file.write(table.data[bucket_bytes * margin : bucket_bytes * (margin + window_size)].data)


def _pack_values(levels: list[ModelColumns], order_index: int, rows: slice) -> Int64s:
    """Return the probability and back-off weight of `rows` as KenLM stores them, one int64 each."""
    level, values = levels[order_index], np.empty(rows.stop - rows.start, np.int64)
    if level.log10_backoffs is None or level.is_suffix is None:
        no_child_offsets = np.empty(0, np.uint32)
        probing_writer.pack_values(
            level.log10_probs[rows], NO_VALUES, no_child_offsets, False, values
        )
        return values
    # Truncating to uint32 is safe: only differences of adjacent offsets are used, and they fit.
    child_offsets = (
        levels[order_index + 1].child_offsets[rows.start : rows.stop + 1].astype(np.uint32)
    )
    probs, backoffs = level.log10_probs[rows], level.log10_backoffs[rows]
    probing_writer.pack_values(probs, backoffs, child_offsets, order_index == 0, values)
    values &= ~(SIGN_BIT * level.is_suffix[rows].astype(np.int64))
    return values


@kernel
def _distribute_entries(
    windows: _TableWindows, keys: Int64s, values: Int64s, cursors: Int64s, entries: Int64s
) -> None:
    """Append each key and value to its window, and to any window whose margin contains it.

    If `entries` is empty, only advance `cursors`, which counts the items per window.
    """
    bucket_count, window_size = windows
    for i in range(len(keys)):
        initial_slot = compute_unsigned_remainder(keys[i], bucket_count)
        window_index = initial_slot // window_size
        distance = 0  # From the initial slot to the start of the window.
        while distance <= _MARGIN_BUCKETS:
            if len(entries):
                entries[cursors[window_index]] = keys[i]
                entries[cursors[window_index] + 1] = values[i]
            cursors[window_index] += 2
            stop = min((window_index + 1) * window_size, bucket_count)
            distance = (
                stop
                - initial_slot
                + bucket_count * (stop <= initial_slot)
                + _MARGIN_BUCKETS * (window_size == bucket_count)
            )
            window_index = window_index + 1 if stop < bucket_count else 0
