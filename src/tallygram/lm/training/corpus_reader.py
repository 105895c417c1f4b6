"""`CorpusReader`: reads, tokenizes and counts the inputs of one call."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from tallygram.errors import OptionError, validate_integer
from tallygram.files.writing import FileIdentity, get_file_identity
from tallygram.lm.counts.ngrams import CountLevel, count_ngrams
from tallygram.lm.formats.counts.detection import detect_count_files, reject_count_files
from tallygram.lm.training.memory_store import InMemoryCountStore
from tallygram.lm.training.reader_budgets import ReaderBudget
from tallygram.text.blocks import Block, TextOptions
from tallygram.text.corpus import Corpus, TokenStream
from tallygram.text.scanning import TEXT_SEPARATORS
from tallygram.text.sources import FilePath, Source, TextSource
from tallygram.text.tokenizer import WHITESPACE_TOKENIZER, Tokenizer
from tallygram.text.vocabulary import BOS, EOS, VocabularyBuilder
from tallygram.text.vocabulary_limits import DerivedVocabulary, VocabularyLimits, limit_vocabulary
lazy from tallygram.lm.formats.counts.reader import read_counts
lazy from tallygram.text.token_ids import convert_token_ids
lazy from tallygram.text.vocabulary_lists import read_word_list


class VocabularyOptions(NamedTuple):
    """The parameters of `train` that limit the vocabulary."""

    vocab: FilePath | Iterable[str] | None = None
    vocab_column: int | str | None = None
    vocab_size: int | None = None
    min_count: int | None = None


_UNLIMITED_VOCABULARY = VocabularyOptions()


class CorpusReader:
    """Reads the training, development and test texts of one call, all with the same options.

    Attributes:
        text_options: The encoding, input format and sentence splitting.
        memory_budget: The memory limits to enforce. By default there are none.
        separators: `TEXT_SEPARATORS` or `ARPA_SEPARATORS`: which white space separates words.
        input_files: The files opened so far, which no output may replace.
    """

    def __init__(
        self,
        text_options: TextOptions,
        memory_budget: ReaderBudget | None = None,
        *,
        tokenizer: Tokenizer = WHITESPACE_TOKENIZER,
        vocabulary_options: VocabularyOptions = _UNLIMITED_VOCABULARY,
        separators: int = TEXT_SEPARATORS,
        thread_count: int = 1,
    ) -> None:
        self.text_options = text_options
        self.memory_budget = memory_budget or ReaderBudget()
        self.tokenizer = tokenizer
        self.separators = separators
        self.thread_count = thread_count
        self.input_files: list[FileIdentity | None] = []
        if tokenizer.subwords:
            self.input_files.append(get_file_identity(tokenizer.subwords.path))

        vocab, vocab_column, vocab_size, min_count = vocabulary_options
        if vocab is None and vocab_column is not None:
            raise OptionError(f"vocab_column={vocab_column!r} requires vocab. Pass --vocab FILE.")
        self._vocab, self._vocab_column = vocab, vocab_column
        self._vocab_size = (
            None if vocab_size is None else validate_integer("vocab_size", vocab_size, 1)
        )
        self._min_count = 0 if min_count is None else validate_integer("min_count", min_count, 1)

    @property
    def limits_vocabulary(self) -> bool:
        """Whether `vocab`, `vocab_size` or `min_count` is set."""
        return self._vocab is not None or bool(self._vocab_size or self._min_count)

    def read_corpus(self, text: TextSource) -> Corpus:
        """Read `text` into memory, with a vocabulary of all its words."""
        return self.read_sentences(self.open_source(text), VocabularyBuilder())

    def count_in_memory(
        self, text: TextSource, order: int, keep_text: bool, is_counts: bool | None = False
    ) -> InMemoryCountStore:
        """Count the n-grams of `text`, or read its count files. `is_counts=None` detects which."""
        source = self.open_source(text)
        is_counts, blocks = self.classify_blocks(source, is_counts)
        if is_counts:
            return self.read_count_files(source, blocks, order)
        builder, limits = self.start_vocabulary()
        corpus = self._collect_corpus(source, blocks, builder)
        corpus, unk_type_count = limit_vocabulary(corpus, limits, self.thread_count)
        return self.count_corpus(corpus, unk_type_count, order, keep_text)

    def open_source(self, text: TextSource) -> Source:
        """Return the `Source` of `text`, and add its files to `input_files`."""
        source = Source(
            convert_token_ids(text, self.tokenizer) if self.tokenizer.subwords else text
        )
        self.input_files += map(get_file_identity, source.paths)
        return source

    def resolve_is_counts(self, source: Source, is_counts: bool | None) -> bool | None:
        """Return whether `source` holds counts, or None if only its content can determine that."""
        if self.text_options.split_sentences and is_counts:
            raise OptionError("Count files have no sentences to split. Omit --split-sentences.")
        if is_counts is None and (self.text_options.split_sentences or not source.paths):
            return False
        return is_counts

    def classify_blocks(
        self, source: Source, is_counts: bool | None
    ) -> tuple[bool, Iterator[Block]]:
        """Return whether `source` holds counts, and its blocks. `is_counts=None` detects which."""
        blocks = self._read_blocks(source, is_counts)
        return detect_count_files(blocks, self.resolve_is_counts(source, is_counts))

    def start_vocabulary(self) -> tuple[VocabularyBuilder, VocabularyLimits]:
        """Return a builder with the words of `vocab`, and the limits to apply after reading."""
        builder, allowed_word_count = VocabularyBuilder(), None
        if self._vocab is not None:
            builder.add_words(self._allowed_words, TEXT_SEPARATORS)
            allowed_word_count = builder.size
        if isinstance(self._vocab, str | os.PathLike):
            self.input_files.append(get_file_identity(os.fspath(self._vocab)))
        return builder, VocabularyLimits(
            allowed_word_count,
            self._vocab_size,
            self._min_count,
            validates_coverage=not isinstance(self._vocab, DerivedVocabulary),
        )

    def stream_tokens(self, blocks: Iterable[Block], builder: VocabularyBuilder) -> TokenStream:
        """Return the word ids of `blocks` as a stream, which adds new words to `builder`."""
        stream = TokenStream(
            blocks,
            self.text_options.keep_blank_lines,
            self.tokenizer,
            builder,
            self.thread_count,
            self.separators,
        )
        self.memory_budget.monitor_vocabulary(stream)
        return stream

    def read_sentences(self, source: Source, builder: VocabularyBuilder) -> Corpus:
        """Read `source` into memory, adding its words to `builder`. A count file is an error."""
        return self._collect_corpus(
            source, reject_count_files(self._read_blocks(source, is_counts=False)), builder
        )

    def count_corpus(
        self, corpus: Corpus, unk_type_count: int, order: int, keep_text: bool
    ) -> InMemoryCountStore:
        """Count the n-grams of `corpus`, in which `<unk>` replaced `unk_type_count` word types.

        Raises:
            NgramLimitError: If the counts would exceed the memory budget.
        """
        max_ngram_count = self.memory_budget.compute_max_ngram_count(corpus)
        levels = count_ngrams(corpus, order, self.thread_count, max_ngram_count)
        tokens = corpus.tokens if keep_text else None
        statistics = _compute_statistics(levels, unk_type_count)
        return InMemoryCountStore(corpus.vocabulary, levels, tokens, statistics, self.thread_count)

    def read_count_files(
        self, source: Source, blocks: Iterable[Block], order: int
    ) -> InMemoryCountStore:
        """Parse `blocks`, and record in the summaries of `source` that they were count files."""
        store = self.parse_counts(blocks, source.name, order)
        for summary in source.summaries:
            if summary.format == "text":
                summary.format = "counts"
        return store

    def parse_counts(
        self, blocks: Iterable[Block], source_name: str, order: int
    ) -> InMemoryCountStore:
        """Sum the entries of count files up to `order`."""
        blocks = self.memory_budget.monitor_count_blocks(blocks)
        vocabulary, levels, unk_type_count, row_statistics = read_counts(
            blocks, source_name, order, self.tokenizer, *self.start_vocabulary(), self.thread_count
        )
        statistics = _compute_statistics(levels, unk_type_count) | {"counts": row_statistics}
        return InMemoryCountStore(
            vocabulary, levels, tokens=None, statistics=statistics, thread_count=self.thread_count
        )

    def _read_blocks(self, source: Source, is_counts: bool | None) -> Iterator[Block]:
        policy = self.memory_budget.get_long_line_policy(self.tokenizer, self.text_options)
        return source.iterate_blocks(self.text_options, policy, is_counts)

    def _collect_corpus(
        self, source: Source, blocks: Iterable[Block], builder: VocabularyBuilder
    ) -> Corpus:
        stream = self.stream_tokens(blocks, builder)
        return stream.build_corpus(source.name, self.memory_budget.collect_tokens(source, stream))

    @cached_property
    def _allowed_words(self) -> bytes:
        assert self._vocab is not None
        encoding = self.text_options.encoding
        return read_word_list(self._vocab, encoding, self.tokenizer, self._vocab_column)


def _compute_statistics(levels: list[CountLevel], unk_type_count: int) -> dict[str, Any]:
    """Return the corpus statistics that `CountStore.statistics` describes."""
    unigram_counts = levels[0].counts
    sentence_count = int(unigram_counts[BOS])
    word_count = int(unigram_counts.sum()) - sentence_count - int(unigram_counts[EOS])
    return {"sentences": sentence_count, "words": word_count, "unk_types": unk_type_count}
