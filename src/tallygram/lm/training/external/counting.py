"""Counting all chunks of a text, and merging them into one trie on disk.

A *slice* is a contiguous depth-first range of the trie, small enough for one task. A *chunk* is a
contiguous range of the text, whose n-grams were counted independently. A *partition* is the range
of n-grams between two consecutive splitters (sampled n-grams). A slice consists of partitions.
"""

from typing import NamedTuple

import numpy as np

from tallygram.execution.job import Job
from tallygram.execution.spill_files import SpillFiles, compute_offsets
from tallygram.kernels.arrays import Array, Int64s
from tallygram.lm.training import memory_estimates
from tallygram.lm.training.external.chunks import ChunkCounter, TokenChunks
from tallygram.lm.training.external.columns import DiskColumn, select_count_dtype
from tallygram.lm.training.external.links import OrderMapping, SuffixLinks
from tallygram.lm.training.external.merging import RowMapping, SliceLayout, SliceMerger
from tallygram.lm.training.external.reading import ChunkedText
from tallygram.lm.training.external.trie import (
    CountColumns,
    get_history_offsets,
    make_child_offset_column,
)
from tallygram.text.vocabulary import BOS, Vocabulary

_SLICES_PER_WORKER = 4  # Several per worker, to balance the load.


class ExternalCounts(NamedTuple):
    """A trie of n-gram counts in temporary files."""

    job: Job  # The owner of the files.
    vocabulary: Vocabulary
    levels: list[CountColumns]
    links: list[SuffixLinks]  # Between each order and the next.
    slicing: SliceLayout
    tokens: TokenChunks | None  # None unless `keep_text` was set.
    task_bytes: int  # The memory per task that the slices were sized for.
    # The corpus statistics that are reported in a model's settings.
    statistics: dict[str, int]


def count_chunks(job: Job, text: ChunkedText, keep_text: bool) -> ExternalCounts:
    """Count and merge the n-grams of `text`. Its token files are deleted unless `keep_text`."""
    order = text.splitters.shape[1]
    chunks, splitters = text.chunks, job.create_files("splitters")
    splitters.write(0, text.splitters.reshape(-1))
    rows, partition_offset_files, suffixes = (
        [job.create_files(name) for _ in range(order)] for name in ("rows", "bounds", "suffixes")
    )
    counter = ChunkCounter(
        chunks,
        sentence_sample=None,
        vocabulary_size=text.vocabulary.size,
        splitters=splitters,
        rows=rows,
        bounds=partition_offset_files,
        suffixes=suffixes,
    )
    row_counts = np.zeros((order, len(text.splitters) + 1), np.int64)
    for chunk_row_counts in job.iterate_stage(
        "Counting", counter.write_rows, chunks.tokens.part_count
    ):
        row_counts += chunk_row_counts
    if not keep_text:
        chunks.tokens.files.remove()

    partition_bounds = _group_partitions(
        memory_estimates.estimate_slice_bytes(row_counts), text.task_bytes, job.workers.concurrency
    )
    first_words = np.concatenate(([0], text.splitters[:, 0] + 1, [text.vocabulary.size]))
    slicing = SliceLayout(
        chunks.tokens.part_count, partition_bounds, first_words[partition_bounds], splitters
    )
    levels: list[CountColumns] = []
    order_mappings: list[OrderMapping] = []
    for order_index in range(order):
        level, row_mapping = _merge_order(job, slicing, rows[order_index], levels, order_mappings)
        levels.append(level)
        order_mappings.append(
            OrderMapping(row_mapping, level.words.bounds, partition_offset_files[order_index])
        )
    links = [
        SuffixLinks(slicing, order_mappings[i - 1], order_mappings[i], suffixes[i])
        for i in range(1, order)
    ]
    sentence_count = int(chunks.sentence_offsets[-1])
    word_count = len(chunks.tokens) - 2 * sentence_count  # Without `<s>` and `</s>`.
    statistics = {
        "sentences": sentence_count,
        "words": word_count,
        "unk_types": text.unk_type_count,
    }
    kept_chunks = chunks if keep_text else None
    return ExternalCounts(
        job, text.vocabulary, levels, links, slicing, kept_chunks, text.task_bytes, statistics
    )


def _group_partitions(partition_bytes: Array, task_bytes: int, concurrency: int) -> Int64s:
    """Group consecutive partitions into slices, and return the bounds as partition indices."""
    max_slice_bytes = min(
        task_bytes, int(partition_bytes.sum()) // (_SLICES_PER_WORKER * concurrency)
    )
    byte_offsets, partition_bounds = compute_offsets(partition_bytes), [0]
    while partition_bounds[-1] < len(partition_bytes):
        start = partition_bounds[-1]
        stop = int(byte_offsets.searchsorted(byte_offsets[start] + max_slice_bytes, "right")) - 1
        partition_bounds.append(max(stop, start + 1))  # A slice has at least one partition.
    return np.array(partition_bounds, np.int64)


def _merge_order(
    job: Job,
    slicing: SliceLayout,
    rows: SpillFiles,
    levels: list[CountColumns],
    order_mappings: list[OrderMapping],
) -> tuple[CountColumns, RowMapping]:
    """Merge the chunks' `rows` into the level that follows `levels`.

    Also return the mapping from each chunk's rows to the n-grams that they were merged into.
    `order_mappings` has those mappings for `levels`.
    """
    lower_row_mapping = order_mappings[-1].row_mapping if order_mappings else None
    history_offsets = get_history_offsets(levels, len(levels))
    row_mapping = RowMapping._make(map(job.create_files, RowMapping._fields))
    words, counts, child_offsets = map(job.create_files, ("words", "counts", "child_offsets"))
    merger = SliceMerger(
        slicing, rows, lower_row_mapping, history_offsets, row_mapping, words, counts, child_offsets
    )
    summaries = job.run_stage(f"Merging {len(levels) + 1}-grams", merger.merge, slicing.slice_count)
    rows.remove()
    slice_row_offsets = compute_offsets([summary.ngram_count for summary in summaries])
    offset_column = make_child_offset_column(
        child_offsets, history_offsets if levels else None, slice_row_offsets
    )
    sentence_starts = slice(BOS, BOS + 1)
    if levels:
        lower_sentence_starts = levels[-1].sentence_starts
        history_bounds = np.array([lower_sentence_starts.start, lower_sentence_starts.stop])
        sentence_starts = slice(*offset_column[history_bounds].tolist())
    dtype = select_count_dtype(max(summary.max_count for summary in summaries))
    level = CountColumns(
        DiskColumn(words, slice_row_offsets, np.uint32),
        DiskColumn(counts, slice_row_offsets, dtype),
        offset_column,
        sentence_starts,
    )
    return level, row_mapping
