"""The `CountStore` for counts that fit in memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tallygram.execution.job import Job
from tallygram.files.writing import write_atomically
from tallygram.kernels.arrays import Array, Float32s, Mask, WordIds
from tallygram.lm.counts.ngrams import CountLevel
from tallygram.lm.formats.metadata import Metadata
from tallygram.lm.formats.model_storage import ResidentStorage
from tallygram.lm.formats.native.file import StoredModel
from tallygram.lm.model.enumeration import list_ngrams
from tallygram.lm.model.search import MISSING, find_ngrams
from tallygram.lm.model.trie import BackoffModel, Level, make_search_level
from tallygram.lm.training import memory_estimates
from tallygram.lm.training.count_store import (
    CountPruning,
    NgramCount,
    decode_ngrams,
    intersect_masks,
    mark_allowed_ngrams,
)
from tallygram.lm.training.smoothing.count_pruning import compute_frequent_mask
from tallygram.lm.training.smoothing.estimation import estimate_levels
from tallygram.lm.training.smoothing.plan import Plan
from tallygram.lm.training.smoothing.statistics import InMemoryStatistics
from tallygram.text.vocabulary import Vocabulary
lazy from tallygram.lm.formats.counts.writer import iterate_count_file_chunks
lazy from tallygram.lm.model.selection import select_ngrams


@dataclass(eq=False, repr=False)
class InMemoryCountStore:
    """A `CountStore` of NumPy arrays. The protocol documents the methods."""

    vocabulary: Vocabulary
    levels: list[CountLevel]
    tokens: Array | None  # The training text as in `Corpus.tokens`, if it was kept.
    statistics: dict[str, Any]
    thread_count: int

    @property
    def ngram_counts(self) -> list[int]:
        return [len(level.words) for level in self.levels]

    @property
    def has_text(self) -> bool:
        return self.tokens is not None

    def build_training_statistics(
        self, dev_tokens: WordIds | None, seed: int
    ) -> InMemoryStatistics:
        return InMemoryStatistics(self.levels, self.tokens, dev_tokens, seed, self.thread_count)

    def estimate_model(
        self, plan: Plan, pruning: CountPruning, base_probs: Float32s | None, metadata: Metadata
    ) -> ResidentStorage:
        self.tokens = None
        keep_masks = self._mark_kept_ngrams(pruning)
        model_levels = estimate_levels(self.levels, plan, keep_masks, self.thread_count, base_probs)
        # Pruning copies the model, so release the raw and adjusted counts first.
        self.levels = []
        plan.smoothings.clear()
        model = BackoffModel(self.vocabulary, model_levels, has_all_suffixes=True)
        if any(mask is not None for mask in keep_masks):
            model = select_ngrams(model, keep_masks, self.thread_count)
        return ResidentStorage(StoredModel(model, metadata.tokenizer, metadata.settings))

    def make_view(self, job: Job, order: int) -> InMemoryCountStore:
        required_bytes = memory_estimates.estimate_model_bytes(sum(self.ngram_counts[:order]))
        remedy = "Alternatively, train from the corpus instead of precomputed counts."
        job.budget.require_bytes(required_bytes, "a model of these counts", remedy)
        return replace(self, levels=self.levels[:order], thread_count=job.thread_count)

    def read_unigram_counts(self) -> Array:
        return self.levels[0].counts

    def find_count(self, word_ids: WordIds) -> int:
        node_index = find_ngrams(self._trie, list(word_ids[:, None]))[0]
        if node_index == MISSING:
            return 0
        return int(self.levels[len(word_ids) - 1].counts[node_index])

    def iterate_ngrams(self, length: int) -> Iterator[NgramCount]:
        return self._decode_rows(length, np.flatnonzero(self.levels[length - 1].counts))

    def find_most_common(self, length: int, max_ngram_count: int) -> list[NgramCount]:
        counts = self.levels[length - 1].counts
        # Inverting the bits of unsigned counts reverses their sort order.
        row_indices = np.argsort(~counts, kind="stable")[:max_ngram_count]
        return list(self._decode_rows(length, row_indices[counts[row_indices] > 0]))

    def format_count_file(self, order: int) -> Iterator[memoryview]:
        return iterate_count_file_chunks(self.vocabulary, self.levels[:order], self.thread_count)

    def write_count_file(self, path: str) -> None:
        with write_atomically(path) as file:
            file.writelines(self.format_count_file(len(self.levels)))

    def _mark_kept_ngrams(self, pruning: CountPruning) -> list[Mask | None]:
        """Return, for each order, the mask of the n-grams to keep, or None to keep all."""
        masks = [pruning.kept_words]
        for level, threshold in zip(self.levels[1:], pruning.thresholds[1:], strict=True):
            masks.append(compute_frequent_mask(level.counts, threshold) if threshold else None)
        if pruning.allowed_words is None:
            return masks
        allowed_masks = mark_allowed_ngrams(pruning.allowed_words, self.levels)
        return list(map(intersect_masks, allowed_masks, masks, strict=True))

    def _decode_rows(self, length: int, row_indices: Array) -> Iterator[NgramCount]:
        counts = self.levels[length - 1].counts
        columns = list_ngrams(self._trie, length, 0, len(counts))
        selected_columns = [column[row_indices] for column in columns]
        return decode_ngrams(self._words, selected_columns, counts[row_indices])

    @cached_property
    def _words(self) -> Array:
        return np.array(self.vocabulary.decode_words(), object)

    @cached_property
    def _trie(self) -> list[Level]:
        return [make_search_level(level.words, level.child_offsets) for level in self.levels]
