"""Building an index: one shard in memory if it fits, and otherwise several on disk."""

import json
import os
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any, NamedTuple, cast

import numpy as np

from tallygram.corpus.index.file import IndexedFile, StoredIndex, count_documents
from tallygram.corpus.index.shards import (
    BUILD_BYTES_PER_TOKEN,
    build_shard,
    compute_shard_bytes,
    view_shard,
)
from tallygram.corpus.index.suffix_sorting import MAX_SUFFIX_COUNT
from tallygram.corpus.index.token_ids import IdStream
from tallygram.errors import TextError
from tallygram.execution.job import Job
from tallygram.execution.memory import MemoryBudget, release_memory
from tallygram.execution.spill_files import SpillFiles, compute_offsets
from tallygram.files.reading import is_shareable
from tallygram.kernels.arrays import Array, Bytes, WordIds, allocate_empty, ensure_capacity
from tallygram.kernels.integer_arrays import remap_ids
from tallygram.lm.formats.counts.detection import reject_count_files
from tallygram.lm.training import memory_estimates
from tallygram.text.blocks import TextOptions
from tallygram.text.corpus import TokenStream, validate_corpus_counts
from tallygram.text.sources import Source
from tallygram.text.tokenizer import Tokenizer
from tallygram.text.vocabulary import BOS, EOS, VocabularyBuilder
from tallygram.text.vocabulary_limits import VocabularyLimits
lazy from tallygram.lm.training.external.columns import DiskColumn
lazy from tallygram.lm.training.external.reading import ShardedText, read_shards, spill_tokens

_BYTES_PER_FILE = 20  # A file's entry in the header, besides its name.
_BYTES_PER_WORD = 40  # The arrays of `sort_suffixes` with one item per vocabulary word.
_INITIAL_TOKEN_CAPACITY = 1 << 28  # Untouched pages use no memory.
_MIN_TOKENS_PER_WORKER = 1 << 22  # Every shard slows queries, so a small corpus is not divided.
_MAX_FILE_LIST_BYTES = 32 << 20  # With the largest tokenizer, the header then still fits its limit.
_READ_BATCH_SIZE = 1 << 18


def index_text(
    job: Job, source: Source, text_options: TextOptions, tokenizer: Tokenizer
) -> StoredIndex:
    """Return the index of `source`. A blank line is an empty document, to keep line numbers."""
    if sum(len(json.dumps(path)) + _BYTES_PER_FILE for path in source.paths) > _MAX_FILE_LIST_BYTES:
        raise TextError(
            f"{source.name}: the list of these {len(source.paths):,} files exceeds the limit of "
            "32 MiB. Merge small files into JSON Lines."
        )
    text_options = text_options._replace(keep_blank_lines=True, join_record_lines=True)
    if job.cluster and source.paths and all(map(is_shareable, source.paths)):
        paths = list(map(os.path.abspath, source.paths))
        job.cluster.validate_shared_paths(paths, "Put the text")
        text = read_shards(
            job,
            paths,
            source.summaries,
            text_options,
            tokenizer,
            is_count_input=False,
            builder=VocabularyBuilder(),
            limits=VocabularyLimits(),
        )
        assert text is not None
        for summary, path in zip(source.summaries, source.paths, strict=True):
            summary.source = path
        stored = _index_on_disk(job, text, tokenizer)
        misplaced_marker_count = text.misplaced_marker_count
    else:
        policy = memory_estimates.make_long_line_policy(job.budget, tokenizer, text_options)
        blocks = reject_count_files(source.iterate_blocks(text_options, policy))
        stream = TokenStream(blocks, True, tokenizer, VocabularyBuilder(), job.thread_count)
        memory_estimates.enforce_vocabulary_budget(job.budget, stream)
        stream.token_batches = (batch[batch != BOS] for batch in stream.token_batches)
        stored = _index_stream(job, stream, tokenizer)
        misplaced_marker_count = stream.misplaced_marker_count
    return _add_file_names(stored, source, misplaced_marker_count)


def index_ids(job: Job, stream: IdStream, tokenizer: Tokenizer) -> StoredIndex:
    """Return the index of documents that are given as a tokenizer's ids."""
    return _add_file_names(_index_stream(job, stream, tokenizer), Source([]), 0)


def _add_file_names(stored: StoredIndex, source: Source, marker_count: int) -> StoredIndex:
    """Validate that the index has words, and fill in its `files` and `line_count`."""
    document_count = sum(map(count_documents, stored.shards))
    token_count = sum(shard.token_count for shard in stored.shards)
    validate_corpus_counts(source.name, token_count - document_count, marker_count)
    files = [IndexedFile(summary.source, summary.document_count) for summary in source.summaries]
    return stored._replace(
        files=files or [IndexedFile(source.name, document_count)],
        line_count=sum(summary.line_count for summary in source.summaries) or document_count,
    )


def _index_stream(job: Job, stream: TokenStream | IdStream, tokenizer: Tokenizer) -> StoredIndex:
    """Index the documents of `stream`. Its batches have no `BOS`."""
    available_bytes = 0 if job.cluster else job.budget.available_bytes
    capacity = min(available_bytes // BUILD_BYTES_PER_TOKEN, _INITIAL_TOKEN_CAPACITY)
    tokens, token_count = allocate_empty(max(capacity, 0) + _READ_BATCH_SIZE, np.uint32), 0
    for batch in stream.token_batches:
        tokens = ensure_capacity(tokens, token_count, token_count + len(batch))
        tokens[token_count : token_count + len(batch)] = batch
        token_count += len(batch)
        required_bytes = (
            BUILD_BYTES_PER_TOKEN * token_count
            + memory_estimates.estimate_vocabulary_bytes(
                stream.builder.size, len(stream.builder.word_bytes)
            )
        )
        if required_bytes > available_bytes or token_count > MAX_SUFFIX_COUNT:
            # Only the iterator refers to the array, which is therefore freed once it is written.
            batches = chain(_pop_batches([tokens[:token_count]]), stream.token_batches)
            del tokens
            column = spill_tokens(job, [np.array([EOS])], batches)
            text = ShardedText(column, None, stream.build_vocabulary(), VocabularyLimits(), 0)
            return _index_on_disk(job, text, tokenizer)
    vocabulary = stream.build_vocabulary()
    if not token_count:
        return StoredIndex(vocabulary, tokenizer, [], 0, [], [])
    buffer = build_shard(tokens[:token_count], vocabulary.size, job.thread_count)
    shard = view_shard(buffer, token_count, vocabulary.size)
    return StoredIndex(vocabulary, tokenizer, [], 0, [shard], [buffer])


def _pop_batches(batches: list[WordIds]) -> Iterator[WordIds]:
    """Yield `batches`, removing each from the list so that it can be freed after use."""
    while batches:
        yield batches.pop()


def _index_on_disk(job: Job, text: ShardedText, tokenizer: Tokenizer) -> StoredIndex:
    """Build shards in temporary files: on the cluster's workers, or in turn on all threads."""
    vocabulary = text.vocabulary
    job.preload_modules([__name__])
    if job.cluster:
        budget = job.cluster.allocate_task_budget(0)
        worker_count = max(
            min(job.cluster.concurrency, len(text.tokens) // _MIN_TOKENS_PER_WORKER), 1
        )
    else:
        release_memory()
        budget, worker_count = MemoryBudget.from_limit(job.budget.limit_bytes), 1
    bounds = _split_between_documents(text.tokens, budget, vocabulary.size, worker_count)
    task = _ShardWriter(
        text.tokens,
        text.id_maps,
        bounds,
        vocabulary.size,
        1 if job.cluster else job.thread_count,
        job.create_files("shards"),
    )
    if not job.cluster:
        job.workers.allocate_task_budget(budget.available_bytes)  # Runs one task at a time.
    token_counts = job.run_stage("Sorting", task.write_shard, len(bounds) - 1)
    text.tokens.files.remove()
    shards = [
        view_shard(_map_file(task.output.get_path(index)), token_count, vocabulary.size)
        for index, token_count in enumerate(token_counts)
    ]
    # Saving reads the files instead of the mappings, whose pages would count as resident memory.
    sizes = [compute_shard_bytes(token_count, vocabulary.size) for token_count in token_counts]
    buffers = DiskColumn(task.output, compute_offsets(sizes), np.uint8)
    return StoredIndex(vocabulary, tokenizer, [], 0, shards, [cast(Any, buffers)])


def _map_file(path: str) -> Bytes:
    return np.asarray(np.memmap(path, np.uint8, "r"))


def _split_between_documents(
    tokens: DiskColumn, budget: MemoryBudget, vocabulary_size: int, worker_count: int
) -> list[int]:
    """Return the bounds of shards that fit in `budget`, about equally many for each worker."""
    fixed_bytes = _BYTES_PER_WORD * vocabulary_size + memory_estimates.MIN_TASK_BYTES // 2
    budget.require_bytes(2 * fixed_bytes, f"a vocabulary of {vocabulary_size:,} words")
    max_size = min(
        (budget.available_bytes - fixed_bytes) // BUILD_BYTES_PER_TOKEN, MAX_SUFFIX_COUNT
    )
    shard_count = -(-len(tokens) // (max_size * worker_count)) * worker_count
    bounds = [0]
    while (start := bounds[-1]) < len(tokens):
        even_size = (len(tokens) - start) // max(shard_count + 1 - len(bounds), 1)
        stop = _find_document_end(tokens, start + max(min(even_size, max_size), 1) - 1)
        if stop - start > max_size:  # End the shard before that last document, if it has others.
            stop = _find_document_start(tokens, start, start + max_size) or stop
        if stop - start > MAX_SUFFIX_COUNT:
            raise TextError(
                f"A document has {stop - start:,} tokens, over the limit of 2^31. Split it."
            )
        budget.require_bytes(
            fixed_bytes + BUILD_BYTES_PER_TOKEN * (stop - start),
            f"a document of {stop - start:,} tokens",
            "Or split it into several lines or records.",
        )
        bounds.append(stop)
    return bounds


def _find_document_end(tokens: DiskColumn, index: int) -> int:
    """Return the index after the first `EOS` at or after `index`."""
    while not len(offsets := np.flatnonzero(tokens[index : index + _READ_BATCH_SIZE] == EOS)):
        index += _READ_BATCH_SIZE
    return index + int(offsets[0]) + 1


def _find_document_start(tokens: DiskColumn, start: int, stop: int) -> int | None:
    """Return the index after the last `EOS` in `tokens[start:stop]`, or None if there is none."""
    for batch_start in reversed(range(start, stop, _READ_BATCH_SIZE)):
        batch = tokens[batch_start : min(batch_start + _READ_BATCH_SIZE, stop)]
        if len(offsets := np.flatnonzero(batch == EOS)):
            return batch_start + int(offsets[-1]) + 1
    return None


class _ShardWriter(NamedTuple):
    """The task that builds one shard, from the tokens between two of `bounds`."""

    tokens: DiskColumn
    id_maps: SpillFiles | None  # As in `ShardedText`.
    bounds: list[int]
    vocabulary_size: int
    thread_count: int
    output: SpillFiles

    def write_shard(self, shard_index: int) -> int:
        """Write the shard's buffer to `output`, and return its token count."""
        tokens = self._read_tokens(*self.bounds[shard_index : shard_index + 2])
        self.output.write(shard_index, build_shard(tokens, self.vocabulary_size, self.thread_count))
        return len(tokens)

    def _read_tokens(self, start: int, stop: int) -> WordIds:
        """Return `tokens[start:stop]` with the vocabulary's ids, and without `BOS`."""
        tokens, token_count = allocate_empty(stop - start, np.uint32), 0
        for part_index, part_start, part_stop in self.tokens.iterate_part_ranges(start, stop):
            id_map = self.id_maps.read(part_index, np.uint32) if self.id_maps else None
            for rows in pairwise([*range(part_start, part_stop, _READ_BATCH_SIZE), part_stop]):
                batch: Array = self.tokens.files.read(part_index, np.uint32, *rows)
                if id_map is not None:
                    remap_ids(batch := batch[batch != BOS], id_map)
                tokens[token_count : token_count + len(batch)] = batch
                token_count += len(batch)
        return tokens[:token_count]
