"""Counts a text into a `CountStore`: in memory if it fits, and otherwise on disk."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

lazy from distributed import Client

from tallygram.execution.job import Job
from tallygram.files.reading import Lines, count_lines, is_shareable
from tallygram.lm.counts.ngrams import NgramLimitError
from tallygram.lm.training import memory_estimates
from tallygram.lm.training.corpus_reader import CorpusReader
from tallygram.lm.training.count_store import CountStore, validate_ngram_length
from tallygram.text.blocks import Block
from tallygram.text.sources import Source, TextSource
from tallygram.text.tokenizer import Tokenizer
from tallygram.text.vocabulary_limits import VocabularyLimits, limit_vocabulary
lazy from tallygram.lm.training.external.counting import count_chunks
lazy from tallygram.lm.training.external.reading import (
    ShardedText,
    make_chunks,
    read_shards,
    spill_tokens,
)
lazy from tallygram.lm.training.external_store import ExternalCountStore

# An alias is evaluated on demand, so inspecting a signature does not import the optional Dask.
type DaskClient = Client


class TokenizedCounts(NamedTuple):
    """Existing counts, with the tokenizer that produced their words."""

    store: CountStore
    tokenizer: Tokenizer


def build_count_store(
    job: Job,
    reader: CorpusReader,
    text: TextSource | TokenizedCounts,
    order: int,
    *,
    keep_text: bool,
    is_counts: bool | None,
) -> CountStore:
    """Return the counts of `text`, on disk if `job` has a cluster or too little memory.

    Args:
        keep_text: Whether the store also keeps the tokens, for methods that need held-out data.
        is_counts: Whether the files are count files. None detects that from their content.
    """
    if isinstance(text, TokenizedCounts):
        return _reuse_counts(job, reader, text, order)
    source = reader.open_source(text)
    sharded_text = _read_on_cluster(
        job, reader, source, reader.resolve_is_counts(source, is_counts)
    )
    if sharded_text is not None:
        return _count_on_disk(job, source, sharded_text, order, keep_text)
    is_counts, blocks = reader.classify_blocks(source, is_counts)
    if is_counts:
        return reader.read_count_files(source, blocks, order)
    return _count_locally(job, reader, source, blocks, order, keep_text)


def _reuse_counts(
    job: Job, reader: CorpusReader, counts: TokenizedCounts, order: int
) -> CountStore:
    """Return `counts` up to `order`, with the tokenizer and vocabulary limits of `reader`."""
    validate_ngram_length(counts.store, order)
    if reader.tokenizer == counts.tokenizer and not reader.limits_vocabulary:
        return counts.store.make_view(job, order)
    # The new tokenizer or vocabulary limits may map several words to one id. So the counts are
    # summed again, by passing them through the count file parser.
    source_name = "the counts"
    blocks = (
        Block(Lines(chunk, source_name, 1, count_lines(chunk)), tokenized=True, is_utf8=True)
        for chunk in map(bytes, counts.store.format_count_file(order))
    )
    return reader.parse_counts(blocks, source_name, order)


def _read_on_cluster(
    job: Job, reader: CorpusReader, source: Source, is_counts: bool | None
) -> ShardedText | None:
    """Tokenize `source` on the workers, or return None if this process must read it.

    Workers cannot read pipes or Python objects, and do not parse count files.
    """
    cluster = job.cluster
    if is_counts or not (cluster and source.paths and all(map(is_shareable, source.paths))):
        return None
    paths = list(map(os.path.abspath, source.paths))
    cluster.validate_shared_paths(paths, remedy="Put the text")
    return read_shards(
        job,
        paths,
        source.summaries,
        reader.text_options,
        reader.tokenizer,
        is_counts,
        *reader.start_vocabulary(),
    )


def _count_locally(
    job: Job,
    reader: CorpusReader,
    source: Source,
    blocks: Iterable[Block],
    order: int,
    keep_text: bool,
) -> CountStore:
    """Read `blocks` in this process. Spill to disk as soon as the tokens or n-grams do not fit."""
    builder, limits = reader.start_vocabulary()
    stream = reader.stream_tokens(blocks, builder)
    del builder  # `stream.finish` can then free its hash table.

    def may_fit_in_memory(token_count: int) -> bool:
        return not job.cluster and memory_estimates.may_fit_in_memory(
            job.budget, stream, order, token_count
        )

    # This list holds the only reference to the array, so popping it lets the array be freed.
    buffered_tokens = [stream.read_tokens(source.sum_file_sizes(), may_fit_in_memory)]
    if stream.is_exhausted:
        corpus = stream.build_corpus(source.name, buffered_tokens.pop())
        corpus, unk_type_count = limit_vocabulary(corpus, limits, reader.thread_count)
        with suppress(NgramLimitError):
            return reader.count_corpus(corpus, unk_type_count, order, keep_text)
        token_column = spill_tokens(job, [corpus.tokens], [])
        sharded_text = ShardedText(
            token_column,
            id_maps=None,
            vocabulary=corpus.vocabulary,
            limits=VocabularyLimits(),
            misplaced_marker_count=0,
            unk_type_count=unk_type_count,
        )
        del corpus
    else:
        token_column = spill_tokens(job, buffered_tokens, stream.token_batches)
        sharded_text = ShardedText(
            token_column,
            id_maps=None,
            vocabulary=stream.build_vocabulary(),
            limits=limits,
            misplaced_marker_count=stream.misplaced_marker_count,
        )
    return _count_on_disk(job, source, sharded_text, order, keep_text)


def _count_on_disk(
    job: Job, source: Source, sharded_text: ShardedText, order: int, keep_text: bool
) -> CountStore:
    trie = count_chunks(job, make_chunks(job, source.name, sharded_text, order), keep_text)
    return ExternalCountStore(job, trie)
