"""Estimating and pruning a model on disk, an order at a time, by the formulas in `smoothing`.

A *slice* is a contiguous depth-first range of the trie, small enough for one task.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tallygram.execution.job import Job
from tallygram.execution.spill_files import SpillFiles, compute_offsets
from tallygram.kernels.arrays import Array, Int64s, Mask
from tallygram.kernels.integer_arrays import remap_ids
from tallygram.lm.model.trie import NO_VALUES, BackoffModel, make_level
from tallygram.lm.training.external.columns import DiskColumn, SplicedColumn
from tallygram.lm.training.external.counting import ExternalCounts
from tallygram.lm.training.external.trie import (
    CountColumns,
    ModelColumns,
    get_history_offsets,
    make_child_offset_column,
    read_successor_range,
)
from tallygram.lm.training.smoothing.count_pruning import compute_frequent_mask
from tallygram.lm.training.smoothing.estimation import OrderPlan, Successors, estimate_order
from tallygram.lm.training.smoothing.plan import CountArray, Plan
from tallygram.text.vocabulary import BOS, Vocabulary


class ExternalModel(NamedTuple):
    """A back-off model whose levels are in temporary files."""

    vocabulary: Vocabulary
    levels: list[ModelColumns]

    def load_unigram_model(self) -> BackoffModel:
        """Read a model of order 1 into memory. It is no larger than its vocabulary."""
        [(words, log10_probs, _, child_offsets, _)] = self.levels
        level = make_level(words[:], log10_probs[:], NO_VALUES, child_offsets[:].astype(np.uint32))
        return BackoffModel(self.vocabulary, [level], has_all_suffixes=True)


def make_frequent_masks(trie: ExternalCounts, thresholds: list[int]) -> list[CountArray | None]:
    """Return the mask `count > threshold` per order from bigrams up, or None to keep all."""
    return [
        _FrequentMask(level.counts, threshold) if threshold else None
        for level, threshold in zip(trie.levels[1:], thresholds[1:], strict=True)
    ]


def estimate_external_model(
    job: Job,
    trie: ExternalCounts,
    plan: Plan,
    word_mask: Mask | None,
    ngram_masks: list[CountArray | None],
    base_probs: Array | None = None,
) -> ExternalModel:
    """Estimate and prune a model: the on-disk form of `estimate_levels` and `select_ngrams`.

    If `trie` belongs to `job`, its files are deleted as soon as they are no longer needed.
    """
    keep_masks = [None if word_mask is None else _write_column(job, word_mask), *ngram_masks]
    word_count = trie.vocabulary.size if word_mask is None else int(np.count_nonzero(word_mask))
    predicted_word_count = word_count - 1  # `<s>` is never predicted.
    levels: list[ModelColumns] = []
    probs: DiskColumn | None = None
    for order_index, level in enumerate(trie.levels):
        label = f"Smoothing {order_index + 1}-grams"
        order_plan = OrderPlan.from_plan(plan, order_index, predicted_word_count)
        lower_probs = None if order_index or base_probs is None else _write_column(job, base_probs)
        is_suffix: CountArray | None = None
        if probs is not None:
            links = trie.links[order_index - 1]
            lower_probs = links.gather_suffix_values(job, label, probs)
            probs.files.remove()
            # Without pruning, every seen n-gram that does not begin with `<s>` is a suffix.
            if keep_masks[order_index] is None:
                lower_level = trie.levels[order_index - 1]
                is_seen = _FrequentMask(lower_level.counts, 0)
                is_suffix = SplicedColumn(
                    len(is_seen),
                    outside=is_seen,
                    inside=None,
                    inside_rows=lower_level.sentence_starts,
                )
            else:
                is_suffix = links.count_left_extensions(job, label, keep_masks[order_index])
            if trie.job is job:
                links.suffixes.remove()
                links.lower.row_mapping.remove()
                if order_plan.is_highest:
                    links.upper.row_mapping.remove()
        history_offsets = get_history_offsets(trie.levels, order_index)
        outputs = map(job.create_files, ("probs", "log10_probs", "log10_backoffs"))
        task = _SliceEstimator(
            order_plan,
            plan.bos_log10_prob,
            level,
            history_offsets,
            keep_masks[order_index],
            lower_probs,
            *outputs,
        )
        bounds = compute_offsets(job.run_stage(label, task.estimate, len(history_offsets) - 1))
        if lower_probs is not None:
            lower_probs.files.remove()
        if levels:
            backoffs = DiskColumn(task.log10_backoffs, history_offsets, np.float32)
            levels[-1] = levels[-1]._replace(log10_backoffs=backoffs, is_suffix=is_suffix)
        probs = DiskColumn(task.probs, bounds, order_plan.make_uniform_probs().dtype.type)
        log10_probs = DiskColumn(task.log10_probs, bounds, np.float32)
        levels.append(
            ModelColumns(
                level.words,
                log10_probs,
                log10_backoffs=None,
                child_offsets=level.child_offsets,
                is_suffix=None,
            )
        )
    return _prune_levels(job, trie, levels, keep_masks, word_mask)


@dataclass(frozen=True, eq=False)
class _FrequentMask:
    """The mask `counts > threshold`, computed when it is indexed."""

    counts: DiskColumn
    threshold: int

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, rows: slice | Array) -> Array:
        return compute_frequent_mask(self.counts[rows], self.threshold)


class _SliceEstimator(NamedTuple):
    """The task that estimates the successors of one slice's histories, which may span slices."""

    order_plan: OrderPlan
    bos_log10_prob: float
    level: CountColumns
    history_offsets: Int64s
    keep_mask: CountArray | None
    lower_probs: DiskColumn | None  # The probability of each n-gram's suffix.
    probs: SpillFiles
    log10_probs: SpillFiles
    log10_backoffs: SpillFiles

    def estimate(self, slice_index: int) -> int:
        """Write the probabilities and back-off weights, and return the number of n-grams."""
        start, stop = self.history_offsets[slice_index : slice_index + 2].tolist()
        child_offsets, rows = read_successor_range(self.level, start, stop)
        counts = self.order_plan.smoothing.counts[rows]
        if self.lower_probs is None:
            lower_probs = self.order_plan.make_uniform_probs()
            suffixes = np.zeros(len(counts), np.uint32)
        else:
            lower_probs, suffixes = self.lower_probs[rows], np.arange(len(counts), dtype=np.uint32)
        keep_mask = None if self.keep_mask is None else self.keep_mask[rows]
        estimates = estimate_order(
            self.order_plan,
            Successors(start, child_offsets, counts, keep_mask, lower_probs, suffixes),
            1,
        )
        if self.order_plan.is_lowest:
            estimates.log10_probs[BOS] = self.bos_log10_prob
        self.probs.write(slice_index, estimates.probs)
        self.log10_probs.write(slice_index, estimates.log10_probs)
        self.log10_backoffs.write(slice_index, estimates.log10_weights)
        return len(counts)


class _SlicePruner(NamedTuple):
    """The task that removes the pruned n-grams of one order from one slice."""

    level: ModelColumns
    keep_mask: CountArray
    # The next lower order's words, used for their slice bounds.
    histories: DiskColumn | None
    history_mask: CountArray | None
    new_ids: DiskColumn | None
    outputs: list[SpillFiles]  # One for each field of `level`.

    def prune(self, slice_index: int) -> int:
        """Write the slice's kept n-grams, and return their number."""
        words, log10_probs, log10_backoffs, child_offsets, is_suffix = self.outputs
        rows = self.level.words.get_part_rows(slice_index)
        keep_mask = self.keep_mask[rows]
        kept_indices = np.flatnonzero(keep_mask)
        kept_words = self.level.words[rows].take(kept_indices)
        if self.new_ids is not None:
            remap_ids(kept_words, self.new_ids[:])
        words.write(slice_index, kept_words)
        for column, files in [
            (self.level.log10_probs, log10_probs),
            (self.level.log10_backoffs, log10_backoffs),
            (self.level.is_suffix, is_suffix),
        ]:
            if column is not None:
                files.write(slice_index, column[rows].take(kept_indices))
        if self.histories is not None:
            offsets = self.level.child_offsets.files.read(slice_index, np.uint32)
            if self.history_mask is not None:
                offsets = offsets[self.history_mask[self.histories.get_part_rows(slice_index)]]
            remap_ids(offsets, compute_offsets(keep_mask).astype(np.uint32))
            child_offsets.write(slice_index, offsets)
        return len(kept_indices)


def _prune_levels(
    job: Job,
    trie: ExternalCounts,
    levels: list[ModelColumns],
    keep_masks: list[CountArray | None],
    word_mask: Mask | None,
) -> ExternalModel:
    """Return the model restricted to `keep_masks`: the on-disk form of `select_ngrams`."""
    vocabulary, new_ids = trie.vocabulary, None
    if word_mask is not None:
        vocabulary, ids = vocabulary.select_words(word_mask)
        new_ids = _write_column(job, ids)
    for order_index, (level, keep_mask) in enumerate(zip(levels, keep_masks, strict=True)):
        if keep_mask is None:
            continue
        histories, history_mask = (
            (trie.levels[order_index - 1].words, keep_masks[order_index - 1])
            if order_index
            else (None, None)
        )
        outputs = list(map(job.create_files, level._fields))
        task = _SlicePruner(level, keep_mask, histories, history_mask, new_ids, outputs)
        bounds = compute_offsets(
            job.run_stage(f"Pruning {order_index + 1}-grams", task.prune, trie.slicing.slice_count)
        )
        words, log10_probs, log10_backoffs, child_offsets, is_suffix = task.outputs
        levels[order_index] = ModelColumns(
            DiskColumn(words, bounds, np.uint32),
            DiskColumn(log10_probs, bounds, np.float32),
            None
            if level.log10_backoffs is None
            else DiskColumn(log10_backoffs, bounds, np.float32),
            make_child_offset_column(
                child_offsets, levels[order_index - 1].words.bounds if order_index else None, bounds
            ),
            None if level.is_suffix is None else DiskColumn(is_suffix, bounds, np.bool_),
        )
        obsolete_columns = [level.log10_probs, level.log10_backoffs, level.is_suffix]
        if trie.job is job:
            obsolete_columns += [level.words, level.child_offsets]
        for column in obsolete_columns:
            if isinstance(column, DiskColumn):
                column.files.remove()
    return ExternalModel(vocabulary, levels)


def _write_column(job: Job, values: Array) -> DiskColumn:
    """Write `values` to a temporary file, and return them as a column of one part."""
    (files := job.create_files("words")).write(0, values)
    return DiskColumn(files, compute_offsets([len(values)]), values.dtype.type)
