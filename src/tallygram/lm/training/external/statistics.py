"""`TrainingStatistics` for counts on disk, with the same results as `InMemoryStatistics`.

A *slice* is a contiguous depth-first range of the trie, small enough for one task. A *chunk* is a
contiguous range of the text, whose n-grams were counted independently. *Splitters* are the
n-grams that divide each chunk's sorted n-grams into key ranges.
"""

from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from tallygram.execution.job import Job
from tallygram.execution.spill_files import SpillFiles, compute_offsets
from tallygram.execution.threads import split_range
from tallygram.kernels.arrays import Array, Float64s, Int64s, WordIds
from tallygram.kernels.integer_arrays import compute_parent_indices
from tallygram.lm.model.trie import Level
from tallygram.lm.training import memory_estimates
from tallygram.lm.training.external.chunks import (
    COUNT,
    PARENT,
    ROW_WIDTH,
    WORD,
    ChunkCounter,
    TokenChunks,
)
from tallygram.lm.training.external.columns import DiskColumn, SplicedColumn
from tallygram.lm.training.external.counting import ExternalCounts
from tallygram.lm.training.external.merging import SliceLayout
from tallygram.lm.training.external.trie import (
    CountColumns,
    find_successors,
    get_history_offsets,
    read_slice,
    read_successor_range,
)
from tallygram.lm.training.smoothing.plan import CountArray
from tallygram.lm.training.smoothing.statistics import (
    ABSENT,
    TrainingStatistics,
    compute_successor_sums,
    tabulate_held_out_counts,
)
from tallygram.stats.frequencies import HeldOutCounts
from tallygram.text.splits import SentenceSample
from tallygram.text.vocabulary import BOS, EOS

_PROGRESS_LABEL = "Planning"
_TASK_BYTES_PER_COUNT = 32  # A count, and the temporary arrays of the function applied to it.


class ExternalStatistics(TrainingStatistics):
    """`TrainingStatistics` for counts on disk. The base class documents the methods."""

    def __init__(self, job: Job, trie: ExternalCounts, dev: WordIds | None, seed: int) -> None:
        # On a cluster, two orders are processed at once, so that their stages overlap.
        thread_count = 2 if job.cluster else 1
        super().__init__(trie.levels, trie.tokens, dev, seed, thread_count)
        self._job, self._trie = job, trie

    def count_held_out(
        self, text: WordIds | SentenceSample, is_symmetric: bool = False
    ) -> list[HeldOutCounts]:
        """Count `text` in chunks with the training splitters, then join the rows in each slice."""
        job, trie = self._job, self._trie
        sentence_sample = text if isinstance(text, SentenceSample) else None
        chunks = (
            self._get_chunks() if isinstance(text, SentenceSample) else self._write_chunks(text)
        )
        rows = [job.create_files("rows") for _ in trie.levels]
        splitters, chunk_count = trie.slicing.splitters, chunks.tokens.part_count
        counter = ChunkCounter(
            chunks, sentence_sample, trie.vocabulary.size, splitters, rows, bounds=[], suffixes=[]
        )
        for _ in job.iterate_stage("Counting held-out text", counter.write_rows, chunk_count):
            pass
        slicing = trie.slicing._replace(chunk_count=chunk_count)
        task = _HeldOutCounter(
            trie.levels, self.counts, slicing, rows, sentence_sample is not None, is_symmetric
        )
        parts = job.run_stage("Counting held-out text", task.count_slice, slicing.slice_count)
        for files in rows:
            files.remove()
        return [reduce(HeldOutCounts.add, order_parts) for order_parts in zip(*parts, strict=True)]

    def map_count_chunks[Result](
        self, function: Callable[[Array], Result], counts: CountArray
    ) -> Iterable[Result]:
        bounds = split_range(len(counts), max(self._trie.task_bytes // _TASK_BYTES_PER_COUNT, 1))
        if len(bounds) <= 2:  # At most one chunk.
            return super().map_count_chunks(function, counts)
        return self._job.run_stage(
            _PROGRESS_LABEL, partial(_apply_to_chunk, function, counts, bounds), len(bounds) - 1
        )

    def compute_lower_order_counts(
        self, order_index: int, count_predecessors: bool = False
    ) -> CountArray:
        level, predecessor_counts = self._trie.levels[order_index], None
        if count_predecessors:
            predecessor_counts = self._trie.links[order_index].count_left_extensions(
                self._job, f"Adjusting {order_index + 1}-grams"
            )
        return SplicedColumn(
            len(level.words), predecessor_counts, self.counts[order_index], level.sentence_starts
        )

    def sum_successors(
        self, order_index: int, counts: CountArray, nodes: Int64s, discounts: Float64s
    ) -> Array:
        levels = self._trie.levels
        bounds = get_history_offsets(levels, order_index)
        (files := self._job.create_files("nodes")).write_partitions(
            0, nodes.searchsorted(bounds), nodes
        )
        task = partial(_sum_slice_successors, levels[order_index], counts, files, discounts)
        return np.concatenate(self._job.run_stage(_PROGRESS_LABEL, task, len(bounds) - 1), axis=1)

    def _get_predicted_unigram_counts(self) -> CountArray:
        counts = self._trie.levels[0].counts
        return SplicedColumn(
            len(counts), outside=counts, inside=None, inside_rows=slice(BOS, BOS + 1)
        )

    def _select_training_sample(self, sentence_sample: SentenceSample, token_limit: int) -> WordIds:
        chunks, parts = self._get_chunks(), [np.array([EOS], np.uint32)]
        for part in self._job.iterate_stage(
            _PROGRESS_LABEL,
            partial(_read_chunk_sample, chunks, sentence_sample, token_limit),
            chunks.tokens.part_count,
        ):
            parts.append(part[:token_limit].copy())
            token_limit -= len(parts[-1])
        return np.concatenate(parts)

    def _find_ngrams(self, tokens: WordIds) -> list[Int64s]:
        nodes_by_order = [tokens.astype(np.int64)]
        for level in self._trie.levels[1:]:
            nodes_by_order.append(
                find_successors(level, np.append(ABSENT, nodes_by_order[-1][:-1]), tokens)
            )
        return nodes_by_order

    def _get_chunks(self) -> TokenChunks:
        chunks = self._trie.tokens
        assert chunks is not None, "methods that need the text are rejected without it"
        return chunks

    def _write_chunks(self, tokens: WordIds) -> TokenChunks:
        """Write `tokens`, in the layout of `Corpus.tokens`, to disk as chunks."""
        chunk_token_count = memory_estimates.compute_chunk_token_count(
            self._trie.task_bytes, len(self.levels)
        )
        files = self._job.create_files("chunks")
        bounds = split_range(len(tokens) - 1, chunk_token_count)
        parts = np.split(tokens[1:], bounds[1:-1])
        for chunk_index, part in enumerate(parts):
            files.write(chunk_index, part)
        sentence_offsets = compute_offsets([int(np.count_nonzero(part == BOS)) for part in parts])
        return TokenChunks(DiskColumn(files, np.array(bounds), np.uint32), sentence_offsets)


class _HeldOutCounter(NamedTuple):
    """The task that tabulates the held-out counts of one slice's n-grams, for every order."""

    levels: list[CountColumns]
    counts: list[CountArray]
    slicing: SliceLayout
    rows: list[SpillFiles]
    is_in_training_text: bool
    is_symmetric: bool

    def count_slice(self, slice_index: int) -> list[HeldOutCounts]:
        # Row 0 of each level is an ancestor that belongs to an earlier slice, so it is skipped.
        keys = [_compute_ngram_keys(level)[1:] for level in read_slice(self.levels, slice_index)]
        # Item 0 is for that ancestor, and the last item for n-grams that are not in the trie.
        held_out_counts = [np.zeros(len(local_keys) + 2, np.int64) for local_keys in keys]
        for chunk_index in range(self.slicing.chunk_count):
            lower_start, ids = 1, np.zeros(0, np.int64)
            for files, local_keys, counts in zip(self.rows, keys, held_out_counts, strict=True):
                start, rows = self.slicing.read_rows(files, chunk_index, slice_index)
                indices = np.maximum(rows[PARENT::ROW_WIDTH].astype(np.int64) - lower_start + 1, 0)
                lower_start = start
                ids = _look_up_ngrams(local_keys, np.append(0, ids)[indices], rows[WORD::ROW_WIDTH])
                is_predicted = rows[WORD::ROW_WIDTH] != BOS
                np.add.at(counts, ids, rows[COUNT::ROW_WIDTH].astype(np.int64) * is_predicted)
        return [
            tabulate_held_out_counts(
                training_counts[level.words.get_part_rows(slice_index)],
                order_held_out_counts[1:-1],
                int(order_held_out_counts.sum()),
                self.is_in_training_text,
                self.is_symmetric,
            )
            for level, training_counts, order_held_out_counts in zip(
                self.levels, self.counts, held_out_counts, strict=True
            )
        ]


def _compute_ngram_keys(level: Level) -> Int64s:
    """Return each n-gram's sort key, `(parent << 32) | word`."""
    parents = compute_parent_indices(level.child_offsets, 0, len(level.words)).astype(np.int64)
    keys: Int64s = (parents << 32) | level.words
    return keys


def _look_up_ngrams(keys: Int64s, parents: Int64s, words: WordIds) -> Int64s:
    """Return each n-gram's 1-based index in the sorted `keys`, or `len(keys) + 1` if absent."""
    query_keys = (parents << 32) | words
    indices = keys.searchsorted(query_keys)
    is_found = keys.take(indices, mode="clip") == query_keys if len(keys) else False
    return np.where(is_found, indices, len(keys)) + 1


def _apply_to_chunk[Result](
    function: Callable[[Array], Result], counts: CountArray, bounds: list[int], chunk_index: int
) -> Result:
    return function(counts[bounds[chunk_index] : bounds[chunk_index + 1]])


def _read_chunk_sample(
    chunks: TokenChunks, sentence_sample: SentenceSample, token_limit: int, chunk_index: int
) -> WordIds:
    return chunks.read(chunk_index, 0, sentence_sample)[1][:token_limit].copy()


def _sum_slice_successors(
    level: CountColumns,
    counts: CountArray,
    nodes: SpillFiles,
    discounts: Float64s,
    slice_index: int,
) -> Array:
    """Return `compute_successor_sums` for those of `nodes` that are in one slice."""
    _, local_nodes = nodes.read_partition_range(0, np.int64, slice_index, slice_index + 1)
    if not len(local_nodes):
        return np.empty((3, 0))
    child_offsets, rows = read_successor_range(level, int(local_nodes[0]), int(local_nodes[-1]) + 1)
    return compute_successor_sums(
        counts[rows], child_offsets, local_nodes - local_nodes[0], discounts
    )
