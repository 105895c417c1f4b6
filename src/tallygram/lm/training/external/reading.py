"""Reading text of any size into word ids on disk.

A *shard* is a byte range of an input file that one task tokenizes. A *chunk* is a range of the
resulting tokens that one task counts. *Splitters* are sampled n-grams that partition the counts.
"""

import os
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from tallygram.errors import TextError
from tallygram.execution.job import Job
from tallygram.execution.memory import MemoryBudget
from tallygram.execution.spill_files import SpillFiles, compute_offsets
from tallygram.execution.threads import split_range
from tallygram.files.byte_ranges import ByteRange, split_byte_ranges
from tallygram.files.reading import open_input
from tallygram.kernels.arrays import Array, Int64s, WordIds
from tallygram.kernels.integer_arrays import remap_ids
from tallygram.lm.formats.counts.detection import detect_count_files
from tallygram.lm.training import memory_estimates
from tallygram.lm.training.external.chunks import TokenChunks, extract_windows
from tallygram.lm.training.external.columns import DiskColumn, narrow_dtype
from tallygram.text.blocks import TextOptions
from tallygram.text.corpus import TokenStream, validate_corpus_counts
from tallygram.text.input_formats import InputSummary, detect_input_format
from tallygram.text.scanning import TEXT_SEPARATORS
from tallygram.text.sources import iterate_byte_range_blocks, validate_not_model
from tallygram.text.tokenizer import Tokenizer
from tallygram.text.vocabulary import BOS, Vocabulary, VocabularyBuilder
from tallygram.text.vocabulary_limits import VocabularyLimits, compute_allowed_mask

# The minimum and maximum bytes of an uncompressed file that one task reads.
SHARD_BYTES_RANGE = (1 << 22, 1 << 27)

_SHARDS_PER_WORKER = 4  # Several per worker, to balance the load.
# The number of n-gram key ranges per chunk. Adjacent ranges are merged once their sizes are known.
_PARTITIONS_PER_CHUNK = 8
_SAMPLES_PER_PARTITION = 32
_WRITE_BATCH_SIZE = 1 << 18
# These import everything that tasks need. They are preloaded before a worker's memory is measured.
_TASK_MODULES = tuple(f"{__package__}.{name}" for name in ("statistics", "kenlm_writer", "writing"))


class ShardSummary(NamedTuple):
    """The statistics of one shard: a byte range of an input file that one task reads."""

    token_count: int
    misplaced_marker_count: int  # Of the sentence markers `<s>` and `</s>`.
    input_summary: InputSummary


class ShardedText(NamedTuple):
    """Tokens on disk, before vocabulary limits. Each shard may use its own local word ids."""

    tokens: DiskColumn
    id_maps: SpillFiles | None  # For each shard, the vocabulary id of each of its local ids.
    vocabulary: Vocabulary
    limits: VocabularyLimits  # Still to be applied.
    misplaced_marker_count: int
    unk_type_count: int = 0  # The number of words already replaced by `<unk>`.


class ChunkedText(NamedTuple):
    """Tokens on disk with their final word ids, divided into chunks for counting."""

    vocabulary: Vocabulary
    chunks: TokenChunks
    # Sorted n-grams, one per row, that divide the text's n-grams about evenly.
    splitters: Array
    task_bytes: int  # The memory per task that the chunks were sized for.
    unk_type_count: int


def spill_tokens(
    job: Job, buffered_tokens: list[Array], remaining_batches: Iterable[Array]
) -> DiskColumn:
    """Write the tokens already in memory to disk, followed by `remaining_batches`.

    `buffered_tokens` holds one array in the layout of `Corpus.tokens`. It is popped from the list,
    so that its memory is freed once it has been written.
    """

    def iterate_buffered_batches() -> Iterator[Array]:
        tokens = buffered_tokens.pop()[1:]
        yield from (
            tokens[start:stop]
            for start, stop in pairwise(split_range(len(tokens), _WRITE_BATCH_SIZE))
        )

    files = job.create_files("tokens")
    token_count = _write_tokens(files, 0, chain(iterate_buffered_batches(), remaining_batches))
    return DiskColumn(files, compute_offsets([token_count]), np.uint32)


def read_shards(
    job: Job,
    paths: list[str],
    summaries: list[InputSummary],
    text_options: TextOptions,
    tokenizer: Tokenizer,
    is_count_input: bool | None,
    builder: VocabularyBuilder,
    limits: VocabularyLimits,
) -> ShardedText | None:
    """Tokenize the files on the job's workers. Return None if any is a count file.

    One `InputSummary` per file is appended to `summaries`.
    """
    job.preload_modules(_TASK_MODULES)
    min_shard_bytes, max_shard_bytes = SHARD_BYTES_RANGE
    shard_bytes = sum(map(os.path.getsize, paths)) // (_SHARDS_PER_WORKER * job.workers.concurrency)
    shard_bytes = min(max(shard_bytes, min_shard_bytes), max_shard_bytes)
    if len(paths) > 1:
        text_options = text_options._replace(is_only_input=False)
    shards = [shard for path in paths for shard in _split_file(path, text_options, shard_bytes)]
    tokens = job.create_files("tokens")
    words = job.create_files("words")
    id_maps = job.create_files("id_maps")
    budget = job.workers.allocate_task_budget(memory_estimates.MIN_TASK_BYTES)
    task = _ShardReader(shards, tokenizer, is_count_input, budget, tokens, words)
    shard_summaries = []
    for shard_index, shard_summary in enumerate(
        job.iterate_stage("Reading", task.read, len(shards))
    ):
        if shard_summary is None:
            return None
        shard_summaries.append(shard_summary)
        word_bytes = words.read(shard_index, np.uint8)
        id_maps.write(shard_index, builder.add_words(word_bytes, TEXT_SEPARATORS))
        memory_estimates.validate_vocabulary_size(
            job.budget, builder, is_complete=len(shard_summaries) == len(shards)
        )
    words.remove()
    for (byte_range, _), shard_summary in zip(shards, shard_summaries, strict=True):
        if byte_range.start:
            summaries[-1].merge(shard_summary.input_summary)
        else:
            summaries.append(shard_summary.input_summary)
    column = DiskColumn(
        tokens,
        compute_offsets([shard_summary.token_count for shard_summary in shard_summaries]),
        np.uint32,
    )
    misplaced_marker_count = sum(
        shard_summary.misplaced_marker_count for shard_summary in shard_summaries
    )
    return ShardedText(column, id_maps, builder.build_vocabulary(), limits, misplaced_marker_count)


def _split_file(
    path: str, text_options: TextOptions, shard_bytes: int
) -> list[tuple[ByteRange, TextOptions]]:
    """Split a file into byte ranges, if its lines can be parsed independently.

    The format is detected here, because that requires the start of the file.
    """
    with open_input(path) as source:
        validate_not_model(source)
        input_format = detect_input_format(source, text_options)
        is_json_lines = input_format == "jsonl" and source.head.lstrip().startswith(b'{"')
    is_divisible = is_json_lines or (input_format == "text" and not text_options.split_sentences)
    text_options = text_options._replace(input_format=input_format)
    byte_ranges = split_byte_ranges(
        path, text_options.encoding, shard_bytes if is_divisible else None
    )
    return [(byte_range, text_options) for byte_range in byte_ranges]


def make_chunks(job: Job, source_name: str, text: ShardedText, order: int) -> ChunkedText:
    """Limit the vocabulary, divide the text into chunks, and sample the splitters."""
    job.preload_modules(_TASK_MODULES)
    task_bytes = memory_estimates.compute_task_bytes(job.workers, text.vocabulary)
    token_count = len(text.tokens)
    chunk_count = -(-token_count // memory_estimates.compute_chunk_token_count(task_bytes, order))
    # Round up to a multiple of the concurrency, to balance the load.
    chunk_count = -(-chunk_count // job.workers.concurrency) * job.workers.concurrency
    bounds = np.unique(
        [token_count * chunk_index // max(chunk_count, 1) for chunk_index in range(chunk_count + 1)]
    )
    chunk_count = len(bounds) - 1
    task = _ChunkWriter(
        text.tokens,
        text.id_maps,
        bounds,
        limited_id_map=None,
        order=order,
        chunks=job.create_files("chunks"),
    )
    vocabulary, unk_type_count = text.vocabulary, text.unk_type_count
    if text.limits != VocabularyLimits():
        totals = np.zeros(vocabulary.size, np.int64)
        for words, counts in job.iterate_stage("Counting words", task.count_words, chunk_count):
            totals[words] += counts
        keep_mask = compute_allowed_mask(totals, text.limits, vocabulary)
        unk_type_count = int(np.count_nonzero(totals[~keep_mask]))
        vocabulary, new_ids = vocabulary.select_words(keep_mask)
        (files := job.create_files("limited_id_map")).write(0, new_ids)
        task = task._replace(limited_id_map=files)
    results = job.run_stage("Sampling", task.write_chunk, chunk_count)
    text.tokens.files.remove()
    sentence_offsets = compute_offsets([sentence_count for sentence_count, _ in results])
    validate_corpus_counts(
        source_name, token_count - 2 * int(sentence_offsets[-1]), text.misplaced_marker_count
    )
    samples = np.concatenate([windows for _, windows in results])
    samples = samples[np.lexsort(samples.T[::-1])]
    samples_per_partition = -(-len(samples) // (_PARTITIONS_PER_CHUNK * chunk_count))
    splitters = np.unique(samples[::samples_per_partition], axis=0)
    chunks = TokenChunks(DiskColumn(task.chunks, bounds, np.uint32), sentence_offsets)
    return ChunkedText(vocabulary, chunks, splitters, task_bytes, unk_type_count)


class _ShardReader(NamedTuple):
    """The task that tokenizes one shard, and writes its tokens and its local vocabulary."""

    shards: list[tuple[ByteRange, TextOptions]]
    tokenizer: Tokenizer
    is_count_input: bool | None
    budget: MemoryBudget
    tokens: SpillFiles
    words: SpillFiles

    def read(self, shard_index: int) -> ShardSummary | None:
        """Tokenize one shard. Return None if it belongs to a count file."""
        byte_range, text_options = self.shards[shard_index]
        try:
            return self._read_tokens(shard_index, byte_range, text_options)
        except TextError:
            if not byte_range.start:
                raise
        # Read again with absolute line numbers, so that the error reports the correct line.
        return self._read_tokens(shard_index, byte_range.resolve_first_line(), text_options)

    def _read_tokens(
        self, shard_index: int, byte_range: ByteRange, text_options: TextOptions
    ) -> ShardSummary | None:
        long_line_policy = memory_estimates.make_long_line_policy(
            self.budget, self.tokenizer, text_options
        )
        is_count_input = False if byte_range.start else self.is_count_input
        summary = InputSummary(byte_range.path)
        blocks = iterate_byte_range_blocks(
            byte_range, text_options, long_line_policy, is_count_input, summary
        )
        are_counts, blocks = detect_count_files(blocks, is_count_input)
        if are_counts:
            return None
        builder = VocabularyBuilder()
        stream = TokenStream(blocks, text_options.keep_blank_lines, self.tokenizer, builder, 1)
        memory_estimates.enforce_vocabulary_budget(self.budget, stream)
        token_count = _write_tokens(self.tokens, shard_index, stream.token_batches)
        self.words.write(shard_index, builder.word_bytes)
        return ShardSummary(token_count, stream.misplaced_marker_count, summary)


class _ChunkWriter(NamedTuple):
    """The tasks that convert the shards' tokens to chunks with final word ids."""

    tokens: DiskColumn
    id_maps: SpillFiles | None
    bounds: Int64s
    limited_id_map: SpillFiles | None  # Each word's id in the limited vocabulary.
    order: int
    chunks: SpillFiles

    def count_words(self, chunk_index: int) -> tuple[Array, Array]:
        """Return the ids of the words that occur in a chunk, and their counts."""
        counts = np.bincount(self._read_tokens(chunk_index))
        words = np.flatnonzero(counts)
        return words.astype(np.uint32), counts[words].astype(np.uint32)

    def write_chunk(self, chunk_index: int) -> tuple[int, Array]:
        """Write a chunk. Return the number of sentences that begin in it, and sampled n-grams."""
        tokens = self._read_tokens(chunk_index)
        if self.limited_id_map:
            remap_ids(tokens, self.limited_id_map.read(0, np.uint32))
        self.chunks.write(chunk_index, narrow_dtype(tokens))
        starts = np.random.default_rng(chunk_index).integers(
            len(tokens), size=_PARTITIONS_PER_CHUNK * _SAMPLES_PER_PARTITION
        )
        return int(np.count_nonzero(tokens == BOS)), extract_windows(tokens, starts, self.order)

    def _read_tokens(self, chunk_index: int) -> WordIds:
        start, stop = self.bounds[chunk_index : chunk_index + 2].tolist()
        tokens, offset = self.tokens[start:stop], 0
        if self.id_maps:
            for shard_index, shard_start, shard_stop in self.tokens.iterate_part_ranges(
                start, stop
            ):
                remap_ids(
                    tokens[offset : offset + shard_stop - shard_start],
                    self.id_maps.read(shard_index, np.uint32),
                )
                offset += shard_stop - shard_start
        return tokens


def _write_tokens(files: SpillFiles, file_index: int, token_batches: Iterable[Array]) -> int:
    """Write `token_batches` to one file as uint32, and return the number of tokens."""
    failures: list[OSError] = []

    def iterate_buffers() -> Iterator[memoryview]:
        try:
            yield from (
                token_batch.astype(np.uint32, copy=False).data for token_batch in token_batches
            )
        # An error from the input must not be reported as a temporary file error.
        except OSError as error:
            failures.append(error)

    with files.open_for_writing(file_index) as file:
        byte_count = sum(map(file.write, iterate_buffers()))
        if not failures:
            return byte_count // np.dtype(np.uint32).itemsize
    raise failures[0]
