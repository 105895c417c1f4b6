"""Writing ARPA, native and count files from a trie on disk, a slice at a time.

A *slice* is a contiguous depth-first range of the trie, small enough for one task.
"""

import dataclasses
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import pairwise
from typing import IO, Any, NamedTuple

import numpy as np

from tallygram.errors import ModelError
from tallygram.execution.job import Job
from tallygram.execution.spill_files import SpillFiles
from tallygram.execution.threads import map_all, map_in_order
from tallygram.execution.workers import AppendFunction, SegmentWriter
from tallygram.kernels.arrays import Array
from tallygram.lm.counts.ngrams import CountLevel
from tallygram.lm.formats.arpa.writer import (
    END_MARKER,
    ArpaLineFormatter,
    format_header,
    format_section_heading,
    respell_special_words,
)
from tallygram.lm.formats.counts.writer import iterate_count_file_chunks
from tallygram.lm.formats.metadata import Metadata
from tallygram.lm.formats.native.file import StoredModel, write_native
from tallygram.lm.model.enumeration import NGRAMS_PER_CHUNK
from tallygram.lm.model.trie import (
    MAX_NGRAM_COUNT,
    NO_VALUES,
    SKIP_INDEX_BITS,
    BackoffModel,
    Level,
    compute_skip_index_lengths,
)
from tallygram.lm.training.external.columns import DiskColumn
from tallygram.lm.training.external.estimation import ExternalModel
from tallygram.lm.training.external.trie import (
    CountColumns,
    ModelColumns,
    read_slice,
    read_with_ancestor_row,
)
from tallygram.text.tokenizer import Tokenizer
from tallygram.text.vocabulary import Vocabulary


class _VocabularyFiles(NamedTuple):
    """A vocabulary in temporary files, from which tasks can read it."""

    files: SpillFiles

    @classmethod
    def write(cls, job: Job, vocabulary: Vocabulary) -> _VocabularyFiles:
        files = job.create_files("vocabulary")
        arrays: list[Array] = [*vocabulary]
        for file_index, array in enumerate(arrays):
            files.write(file_index, array)
        return cls(files)

    def read(self, with_hash_table: bool = False) -> Vocabulary:
        """Load the vocabulary. Files 0, 1 and 2 hold its word bytes, offsets and hash slots."""
        slots = self.files.read(2, np.int64, 0, None if with_hash_table else 0)
        return Vocabulary(self.files.read(0, np.uint8), self.files.read(1, np.uint32), slots)


class _FormatterLoader:
    """Creates an `ArpaLineFormatter` once for all the tasks that share this object."""

    def __init__(self, vocabulary_files: _VocabularyFiles) -> None:
        self._vocabulary_files = vocabulary_files

    @cached_property
    def formatter(self) -> ArpaLineFormatter:
        return ArpaLineFormatter(self._vocabulary_files.read())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._vocabulary_files,)


def append_arpa(
    job: Job, model: ExternalModel, append: AppendFunction, metadata: Metadata | None = None
) -> None:
    """Write `model` through `append` as an ARPA file, with one task per order and slice."""
    vocabulary = respell_special_words(model.vocabulary, metadata)
    vocabulary_files = _VocabularyFiles.write(job, vocabulary)
    append(format_header([len(level.words) for level in model.levels], metadata))
    loader = _FormatterLoader(vocabulary_files)
    segments: list[SegmentWriter] = []
    for length, level in enumerate(model.levels, 1):
        segments.append(partial(_write_bytes, format_section_heading(length)))
        nonempty_slices = np.flatnonzero(np.diff(level.words.bounds)).tolist()
        segments += [
            partial(_write_arpa_slice, loader, model.levels[:length], slice_index)
            for slice_index in nonempty_slices
        ]
    append(segments)
    append(END_MARKER)
    vocabulary_files.files.remove()


def append_counts(
    job: Job, vocabulary: Vocabulary, levels: list[CountColumns], append: AppendFunction
) -> None:
    """Write `levels` through `append` as an SRILM count file, with one task per slice."""
    vocabulary_files = _VocabularyFiles.write(job, vocabulary)
    append(
        [
            partial(_write_count_slice, vocabulary_files, levels, slice_index)
            for slice_index in range(levels[0].words.part_count)
        ]
    )
    vocabulary_files.files.remove()


def append_native(
    job: Job,
    model: ExternalModel,
    tokenizer: Tokenizer,
    settings: dict[str, Any],
    append: AppendFunction,
) -> None:
    """Write a native model. One task writes the entire file, because its checksum is sequential."""
    levels = []
    skip_index_files = []
    for length, level in enumerate(model.levels, 1):
        if len(level.words) > MAX_NGRAM_COUNT:
            raise ModelError(
                f"There are {len(level.words):,} {length}-grams, and a native model holds at most "
                f"{MAX_NGRAM_COUNT:,} of one order. Prune it, or save it as .arpa or .bin."
            )
        index_levels = [level.words]
        for _ in compute_skip_index_lengths(len(level.words)):
            lower_level, files = index_levels[-1], job.create_files("skip_index")
            skip_index_files.append(files)
            job.run_stage(
                "Indexing",
                partial(_write_skip_index_part, lower_level, files),
                lower_level.part_count,
            )
            index_levels.append(
                DiskColumn(files, -(-lower_level.bounds >> SKIP_INDEX_BITS), np.uint32)
            )
        backoffs = NO_VALUES if level.log10_backoffs is None else level.log10_backoffs
        child_offsets = dataclasses.replace(level.child_offsets, dtype=np.uint32)
        levels.append(
            Level._make((level.words, level.log10_probs, backoffs, child_offsets, index_levels[1:]))
        )
    vocabulary_files = _VocabularyFiles.write(job, model.vocabulary)
    append([partial(_write_native_file, vocabulary_files, levels, tokenizer, settings)])
    for files in (vocabulary_files.files, *skip_index_files):
        files.remove()


def _write_bytes(data: bytes, file: IO[bytes], thread_count: int) -> None:
    file.write(data)


def _write_arpa_slice(
    loader: _FormatterLoader,
    levels: list[ModelColumns],
    slice_index: int,
    file: IO[bytes],
    thread_count: int,
) -> None:
    formatter = loader.formatter
    trie = read_slice(levels, slice_index, thread_count)
    highest_level = levels[-1]
    rows = highest_level.words.get_part_rows(slice_index)
    probs, backoffs = map_all(
        lambda column: NO_VALUES if column is None else read_with_ancestor_row(column, rows),
        (highest_level.log10_probs, highest_level.log10_backoffs),
        thread_count,
    )
    trie[-1] = trie[-1]._replace(log10_probs=probs, log10_backoffs=backoffs)
    row_ranges = pairwise([*range(1, len(probs), NGRAMS_PER_CHUNK), len(probs)])
    for parts in map_in_order(
        lambda row_range: formatter.format_lines(trie, *row_range), row_ranges, thread_count
    ):
        file.writelines(parts)


def _write_count_slice(
    vocabulary_files: _VocabularyFiles,
    levels: list[CountColumns],
    slice_index: int,
    file: IO[bytes],
    thread_count: int,
) -> None:
    file.writelines(format_count_slice(vocabulary_files.read(), levels, slice_index, thread_count))


def format_count_slice(
    vocabulary: Vocabulary, levels: list[CountColumns], slice_index: int, thread_count: int
) -> Iterator[memoryview]:
    """Yield the bytes of one slice's lines of a count file."""
    trie = [
        CountLevel(
            structure.words,
            read_with_ancestor_row(level.counts, level.words.get_part_rows(slice_index)),
            structure.words[:0],
            structure.child_offsets,
            slice(0),
        )
        for level, structure in zip(levels, read_slice(levels, slice_index), strict=True)
    ]
    return iterate_count_file_chunks(vocabulary, trie, thread_count, skipped_row_count=1)


def _write_skip_index_part(lower_level: DiskColumn, files: SpillFiles, slice_index: int) -> None:
    """Write every 2^`SKIP_INDEX_BITS`-th key of `lower_level` that lies in one slice."""
    rows, step = lower_level.get_part_rows(slice_index), 1 << SKIP_INDEX_BITS
    files.write(slice_index, lower_level[rows][-rows.start % step :: step])


def _write_native_file(
    vocabulary_files: _VocabularyFiles,
    levels: list[Level],
    tokenizer: Tokenizer,
    settings: dict[str, Any],
    file: IO[bytes],
    thread_count: int,
) -> None:
    model = BackoffModel(vocabulary_files.read(with_hash_table=True), levels, has_all_suffixes=True)
    write_native(StoredModel(model, tokenizer, settings), file)
