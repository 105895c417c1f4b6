"""Filtering one shard: an input file together with its output paths.

A job and a shard can be pickled, and are all that a worker needs.
With a fixed score range, `filter_shard` makes one pass. With quantiles, `score_shard` first runs on
every shard, `compute_quantile_range` reads the score files, and `filter_shard` reuses those scores.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import chain
from typing import IO, Any, NamedTuple

import numpy as np

from tallygram.corpus.filtering.document_scores import WordTotals
from tallygram.corpus.filtering.documents import AddedFields, DocumentFile, DocumentOutput
from tallygram.corpus.filtering.formats import choose_output_format, open_documents
from tallygram.corpus.filtering.job import (
    FIRST_FIELD_INDEX,
    RANKED_SCORE_INDEX,
    REASON_INDEX,
    FilterJob,
)
from tallygram.corpus.filtering.rules import RejectReason
from tallygram.corpus.filtering.score_ranges import ScoreRange, get_shard_position, read_scores
from tallygram.errors import FileError, OptionError, emit_warning
from tallygram.execution.threads import map_in_order
from tallygram.files.writing import translate_write_errors, write_atomically
from tallygram.kernels.arrays import Bytes, Float64s
from tallygram.lm.scoring.scorer import warn_about_unknown_words
from tallygram.text.framing import warn_misplaced_markers


class DocumentShard(NamedTuple):
    """One input file, and the files to which its kept and rejected documents are written."""

    input_path: str
    output_path: str
    rejects_path: str | None = None
    copy_path: str | None = None  # Read instead of `input_path`, if that is a pipe.

    @property
    def output_paths(self) -> list[str]:
        if self.rejects_path is None:
            return [self.output_path]
        return [self.output_path, self.rejects_path]

    def make_changed_input_error(self) -> FileError:
        return FileError(
            f"{self.input_path}: the file changed between the two passes that --quantiles and "
            "--summary require. Run again once it is complete."
        )


class ScoredShard(NamedTuple):
    """The result of the scoring pass over one shard."""

    score_path: str
    input_state: tuple[int, int]  # Size and modification time, to detect a change between passes.
    word_totals: WordTotals


class FilterCounts(NamedTuple):
    """Totals over some documents. `tallygram.Filtered` describes the fields."""

    document_count: int = 0
    kept_count: int = 0
    empty_count: int = 0
    infinite_count: int = 0
    rejected_tie_count: int = 0
    word_count: int = 0
    oov_count: int = 0
    misplaced_marker_count: int = 0
    skipped_row_count: int = 0
    reason_counts: tuple[int, ...] = (0,) * len(RejectReason)  # Indexed by `RejectReason`.
    formats: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()


class _BatchTask(NamedTuple):
    batch: Any
    document_count: int
    first_index: int  # The index in the shard of the batch's first document.
    saved_scores: Float64s | None  # From the scoring pass, if there was one.


def score_shard(job: FilterJob, shard: DocumentShard, score_path: str) -> ScoredShard:
    """Score the shard's documents, and write the scores to `score_path`."""
    input_state, word_totals = _get_input_state(shard), WordTotals()
    with open_shard(job, shard) as documents, write_atomically(score_path) as file:
        for path in shard.output_paths:  # Report an invalid output format before the first pass.
            choose_output_format(path, documents.format, job.document_options.output_format)
        batches = documents.iterate_batches(text_only=job.stored_score_field is None)
        for scores, batch_totals in map_in_order(
            lambda task: job.score_batch(documents, *task), batches, job.threads
        ):
            file.write(scores.data)
            word_totals = WordTotals._make(map(sum, zip(word_totals, batch_totals, strict=True)))
    return ScoredShard(score_path, input_state, word_totals)


def filter_shard(
    job: FilterJob,
    shard: DocumentShard,
    score_range: ScoreRange | None,
    scored_shard: ScoredShard | None = None,
    shard_index: int = 0,
) -> FilterCounts:
    """Write the documents in `score_range` (all, if it is None), and the rejects if requested.

    Each file is written atomically, and the output last: if it exists, the shard is finished.
    """
    with ExitStack() as stack:
        documents = stack.enter_context(open_shard(job, shard))
        outputs = [
            DocumentOutput(
                choose_output_format(path, documents.format, job.document_options.output_format),
                has_reasons=index == 1,
            )
            for index, path in enumerate(shard.output_paths)
        ]
        if score_range is None and not job.rules.is_enabled and outputs[0].format == "text":
            raise OptionError(
                f"{shard.output_path}: plain text cannot store scores, so this would only copy the "
                "input. Set a score range (--max, --quantiles), or write JSON Lines "
                "(--output-format jsonl)."
            )
        score_file = (
            stack.enter_context(open(scored_shard.score_path, "rb")) if scored_shard else None
        )
        writers = [
            stack.enter_context(_open_output(documents, path, output))
            for path, output in zip(shard.output_paths, outputs, strict=True)
        ]

        def filter_batch(task: _BatchTask) -> tuple[list[Any], FilterCounts]:
            scores, word_totals = (
                job.score_batch(documents, task.batch, task.document_count)
                if task.saved_scores is None
                else (task.saved_scores, WordTotals())
            )
            ranked_scores = scores[:, RANKED_SCORE_INDEX]
            reasons, tie_count = scores[:, REASON_INDEX].astype(np.uint8), 0
            if score_range is not None:
                first_position = get_shard_position(shard_index) + task.first_index
                tie_count = _reject_outside_range(
                    score_range, ranked_scores, first_position, reasons
                )
            fields, is_kept = scores[:, FIRST_FIELD_INDEX:], reasons == RejectReason.NONE
            parts = [
                documents.build_part(task.batch, fields, reasons, mask, output)
                for mask, output in zip((is_kept, ~is_kept), outputs, strict=False)
            ]
            counts = count_documents(ranked_scores, reasons, word_totals)
            return parts, counts._replace(rejected_tie_count=tie_count)

        counts = (
            FilterCounts(**scored_shard.word_totals._asdict()) if scored_shard else FilterCounts()
        )
        tasks = _iterate_tasks(job, shard, documents, score_file)
        for parts, batch_counts in map_in_order(filter_batch, tasks, job.threads):
            for write_part, part in zip(writers, parts, strict=True):
                write_part(part)
            counts = sum_filter_counts([counts, batch_counts])
        if scored_shard and _get_input_state(shard) != scored_shard.input_state:
            raise shard.make_changed_input_error()
    return sum_filter_counts([counts, describe_input(documents)])


def _reject_outside_range(
    score_range: ScoreRange, scores: Float64s, first_position: int, reasons: Bytes
) -> int:
    """Set the reason of each document that passes the rules but is outside `score_range`.

    Return the number of those whose score equals a limit.
    """
    is_outside = ~score_range.select_documents(scores, first_position) & (reasons == 0)
    positions = first_position + np.arange(len(scores))
    is_below = (scores < score_range.low) | (
        (scores == score_range.low) & (positions < score_range.low_position)
    )
    reasons[is_outside] = np.select(
        [np.isnan(scores), is_below],
        [RejectReason.EMPTY, RejectReason.BELOW_RANGE],
        RejectReason.ABOVE_RANGE,
    )[is_outside]
    return int((is_outside & (score_range.low <= scores) & (scores <= score_range.high)).sum())


def count_documents(scores: Float64s, reasons: Bytes, word_totals: WordTotals) -> FilterCounts:
    """Return the totals of a batch, from each document's ranked score and `RejectReason`."""
    reason_counts = np.bincount(reasons, minlength=len(RejectReason)).tolist()
    return FilterCounts(
        document_count=len(scores),
        kept_count=reason_counts[RejectReason.NONE],
        empty_count=int(np.isnan(scores).sum()),
        infinite_count=int(np.isinf(scores).sum()),
        reason_counts=tuple(reason_counts),
        **word_totals._asdict(),
    )


def describe_input(documents: DocumentFile[Any, Any]) -> FilterCounts:
    """Return the format, the field and the skipped rows of a file that has been read."""
    return FilterCounts(
        skipped_row_count=documents.skipped_row_count,
        formats=(documents.format,),
        fields=() if documents.format == "text" else (documents.field,),
    )


def sum_filter_counts(items: Iterable[FilterCounts]) -> FilterCounts:
    """Return the sums of the counts, and the sorted unions of the format and field names."""
    *counts, reason_counts, formats, fields = zip(FilterCounts(), *items, strict=True)
    names = (tuple(sorted(set(chain(*values)))) for values in (formats, fields))
    return FilterCounts._make(
        [*map(sum, counts), tuple(map(sum, zip(*reason_counts, strict=True))), *names]
    )


def warn_about_counts(counts: FilterCounts) -> None:
    """Warn about misplaced markers, many OOV words, an empty input and infinite perplexities."""
    warn_misplaced_markers(counts.misplaced_marker_count)
    warn_about_unknown_words(counts.oov_count, counts.word_count)
    if not counts.document_count:
        emit_warning(
            "There are no documents, so the output has none. Check that the input is complete."
        )
    if counts.infinite_count:
        emit_warning(
            f"A model gives probability zero to {counts.infinite_count:,} of the documents, so "
            "their perplexity is infinite. To rank those too, use a smoothed model that has <unk>."
        )


def open_shard(
    job: FilterJob, shard: DocumentShard, adds_fields: bool = True
) -> AbstractContextManager[DocumentFile[Any, Any]]:
    """Open the shard's input. If `adds_fields`, it may not have one of the job's added fields."""
    path = shard.copy_path or shard.input_path
    added_fields = job.added_fields if adds_fields else AddedFields()
    return open_documents(path, shard.input_path, job.document_options, added_fields, job.temp_dir)


def _iterate_tasks(
    job: FilterJob,
    shard: DocumentShard,
    documents: DocumentFile[Any, Any],
    score_file: IO[bytes] | None,
) -> Iterator[_BatchTask]:
    """Yield each batch, with its scores if there is a `score_file`."""
    first_index = 0
    for batch, document_count in documents.iterate_batches(text_only=False):
        scores = (
            read_scores(score_file, document_count, job.score_column_count) if score_file else None
        )
        if scores is not None and len(scores) != document_count:
            raise shard.make_changed_input_error()
        yield _BatchTask(batch, document_count, first_index, scores)
        first_index += document_count


@contextmanager
def _open_output(
    documents: DocumentFile[Any, Any], path: str, output: DocumentOutput
) -> Iterator[Callable[[Any], None]]:
    """Yield a function that appends a part to `path`, and whose errors name that file."""
    with write_atomically(path) as file, documents.open_writer(file, output) as append_part:

        def write_part(part: Any) -> None:
            with translate_write_errors(path):
                append_part(part)

        yield write_part


def _get_input_state(shard: DocumentShard) -> tuple[int, int]:
    """Return the size and modification time of the shard's input."""
    try:
        status = os.stat(shard.copy_path or shard.input_path)
    except OSError:
        raise shard.make_changed_input_error() from None
    return status.st_size, status.st_mtime_ns
