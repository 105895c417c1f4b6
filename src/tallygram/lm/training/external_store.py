"""The `CountStore` for counts in temporary files, which are processed one slice at a time.

A *slice* is a contiguous depth-first range of the trie, small enough for one task.
"""

import heapq
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from tallygram.execution.job import Job, estimate_post_counting_bytes
from tallygram.kernels.arrays import Array, Float32s, Mask, WordIds
from tallygram.lm.formats.metadata import Metadata
from tallygram.lm.formats.model_storage import ModelStorage, ResidentStorage
from tallygram.lm.formats.native.file import StoredModel
from tallygram.lm.model.enumeration import iterate_chunk_ranges, list_ngrams
from tallygram.lm.training.count_store import (
    CountPruning,
    NgramCount,
    decode_ngrams,
    intersect_masks,
    mark_allowed_ngrams,
)
from tallygram.lm.training.external import writing
from tallygram.lm.training.external.columns import DiskColumn
from tallygram.lm.training.external.counting import ExternalCounts
from tallygram.lm.training.external.estimation import estimate_external_model, make_frequent_masks
from tallygram.lm.training.external.model_storage import ExternalStorage
from tallygram.lm.training.external.statistics import ExternalStatistics
from tallygram.lm.training.external.trie import find_successors, read_slice, read_with_ancestor_row
from tallygram.lm.training.smoothing.plan import CountArray, Plan
from tallygram.lm.training.smoothing.statistics import ABSENT, TrainingStatistics
from tallygram.text.vocabulary import Vocabulary


class ExternalCountStore:
    """A `CountStore` on disk. The protocol documents the methods.

    `job` runs the store's tasks. It differs from the job that owns the files of `trie` only in
    the result of `make_view`.
    """

    def __init__(self, job: Job, trie: ExternalCounts) -> None:
        self._job, self._trie = job, trie

    @property
    def vocabulary(self) -> Vocabulary:
        return self._trie.vocabulary

    @property
    def statistics(self) -> dict[str, Any]:
        return self._trie.statistics

    @property
    def ngram_counts(self) -> list[int]:
        return [len(level.words) for level in self._trie.levels]

    @property
    def has_text(self) -> bool:
        return self._trie.tokens is not None

    def build_training_statistics(
        self, dev_tokens: WordIds | None, seed: int
    ) -> TrainingStatistics:
        return ExternalStatistics(self._job, self._trie, dev_tokens, seed)

    def estimate_model(
        self, plan: Plan, pruning: CountPruning, base_probs: Float32s | None, metadata: Metadata
    ) -> ModelStorage:
        job, count_trie = self._job, self._trie
        keep_masks = make_frequent_masks(count_trie, pruning.thresholds)
        if pruning.allowed_words is not None:
            keep_masks = [
                self._restrict_to_allowed_words(order_index, mask, pruning.allowed_words)
                for order_index, mask in enumerate(keep_masks, 1)
            ]
        model_trie = estimate_external_model(
            job, count_trie, plan, pruning.kept_words, keep_masks, base_probs
        )
        if len(model_trie.levels) > 1:
            return ExternalStorage(job, count_trie, model_trie, metadata)
        # A unigram model is no larger than its vocabulary, which is already in memory.
        model = model_trie.load_unigram_model()
        job.remove_files()
        return ResidentStorage(StoredModel(model, metadata.tokenizer, metadata.settings))

    def make_view(self, job: Job, order: int) -> ExternalCountStore:
        trie = self._trie
        required_bytes = estimate_post_counting_bytes(trie.task_bytes)
        task_budget = job.limit_concurrency(trie.task_bytes)
        task_budget.require_bytes(required_bytes, "the slices of these counts on disk")
        truncated_trie = trie._replace(levels=trie.levels[:order], links=trie.links[: order - 1])
        return ExternalCountStore(job, truncated_trie)

    def read_unigram_counts(self) -> Array:
        return self._trie.levels[0].counts[:]

    def find_count(self, word_ids: WordIds) -> int:
        levels = self._trie.levels
        node_indices = word_ids[:1].astype(np.int64)
        for order_index in range(1, len(word_ids)):
            node_indices = find_successors(
                levels[order_index], node_indices, word_ids[order_index:]
            )
        if node_indices[0] == ABSENT:
            return 0
        return int(levels[len(word_ids) - 1].counts[node_indices][0])

    def iterate_ngrams(self, length: int) -> Iterator[NgramCount]:
        for columns, counts in self._read_batches(length):
            yield from decode_ngrams(self._words, columns, counts)

    def find_most_common(self, length: int, max_ngram_count: int) -> list[NgramCount]:
        most_common: list[NgramCount] = []
        for columns, counts in self._read_batches(length):
            is_full = bool(most_common) and len(most_common) == max_ngram_count
            row_indices = np.flatnonzero(counts > (most_common[-1][1] if is_full else 0))
            candidates = decode_ngrams(
                self._words, [column[row_indices] for column in columns], counts[row_indices]
            )
            most_common = heapq.nlargest(
                max_ngram_count, [*most_common, *candidates], key=lambda item: item[1]
            )
        return most_common

    def format_count_file(self, order: int) -> Iterator[memoryview]:
        levels = self._trie.levels[:order]
        for slice_index in range(self._trie.slicing.slice_count):
            yield from writing.format_count_slice(
                self.vocabulary, levels, slice_index, self._job.thread_count
            )

    def write_count_file(self, path: str) -> None:
        job = self._job
        job.limit_concurrency(self._trie.task_bytes)
        with job.workers.open_output(path, job.spill_directory) as append:
            writing.append_counts(job, self.vocabulary, self._trie.levels, append)

    def _restrict_to_allowed_words(
        self, order_index: int, keep_mask: CountArray | None, allowed_words: Mask
    ) -> CountArray:
        """Return `keep_mask` of one order, without the n-grams that contain a disallowed word."""
        levels = self._trie.levels[: order_index + 1]
        words, mask_files = levels[-1].words, self._job.create_files("allowed")

        def write_mask(slice_index: int) -> None:
            *_, is_allowed = mark_allowed_ngrams(allowed_words, read_slice(levels, slice_index))
            is_kept = None if keep_mask is None else keep_mask[words.get_part_rows(slice_index)]
            # Row 0 is an ancestor that belongs to an earlier slice, so it is skipped.
            mask_files.write(slice_index, intersect_masks(is_allowed[1:], is_kept))

        self._job.run_stage(f"Limiting {order_index + 1}-grams", write_mask, words.part_count)
        return DiskColumn(mask_files, words.bounds, np.bool_)

    def _read_batches(self, length: int) -> Iterator[tuple[list[WordIds], Array]]:
        """Yield batches of the n-grams with a positive count: columns of word ids, and counts."""
        levels = self._trie.levels[:length]
        for slice_index in range(self._trie.slicing.slice_count):
            slice_levels = read_slice(levels, slice_index)
            counts = read_with_ancestor_row(
                levels[-1].counts, levels[-1].words.get_part_rows(slice_index)
            )
            counts[0] = 0  # Row 0 is an ancestor that belongs to an earlier slice.
            for start, stop in iterate_chunk_ranges(slice_levels[-1]):
                row_indices = np.flatnonzero(counts[start:stop])
                columns = list_ngrams(slice_levels, length, start, stop)
                yield [column[row_indices] for column in columns], counts[start + row_indices]

    @cached_property
    def _words(self) -> Array:
        return np.array(self.vocabulary.decode_words(), object)
