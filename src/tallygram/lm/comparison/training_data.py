"""The training counts and test text of each fold of a comparison, all held in memory."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tallygram.errors import OptionError, TextError
from tallygram.execution.memory import MemoryBudget
from tallygram.kernels.arrays import Array, Mask
from tallygram.lm.counts.ngrams import NgramLimitError
from tallygram.lm.training import memory_estimates
from tallygram.lm.training.corpus_reader import CorpusReader
from tallygram.lm.training.memory_store import InMemoryCountStore
from tallygram.lm.training.reader_budgets import ReaderBudget
from tallygram.text.corpus import Corpus, TokenStream
from tallygram.text.sources import Source, TextSource
from tallygram.text.splits import assign_splits, hash_sentences, select_sentences
from tallygram.text.vocabulary_limits import limit_vocabulary


class Fold(NamedTuple):
    training_counts: InMemoryCountStore
    test: Corpus


class ComparisonBudget(ReaderBudget):
    """Limits each text and its counts to the memory that is available when it is read."""

    def collect_tokens(self, source: Source, stream: TokenStream) -> Array:
        budget = MemoryBudget.from_limit(None)
        tokens = stream.read_tokens(
            source.sum_file_sizes(),
            lambda token_count: memory_estimates.may_fit_in_memory(budget, stream, 2, token_count),
        )
        if not stream.is_exhausted:
            raise _make_memory_error(source.name)
        return tokens

    def compute_max_ngram_count(self, corpus: Corpus) -> int:
        return memory_estimates.compute_max_ngram_count(
            MemoryBudget.from_limit(None), corpus.vocabulary, len(corpus.tokens)
        )


def prepare_folds(
    reader: CorpusReader,
    train: TextSource,
    test: TextSource | None,
    fold_count: int | None,
    order: int,
    seed: int,
    is_counts: bool | None,
) -> Iterator[Fold]:
    """Yield one fold for `test`, or else `fold_count` cross-validation folds of `train`."""
    try:
        if test is not None:
            test_corpus = reader.read_corpus(test)
            store = reader.count_in_memory(train, order, keep_text=True, is_counts=is_counts)
            yield Fold(store, test_corpus)
        else:
            assert fold_count is not None
            yield from _split_into_folds(reader, train, fold_count, order, seed)
    except NgramLimitError:
        raise _make_memory_error(f"The training text, at order {order},") from None


def _split_into_folds(
    reader: CorpusReader, text: TextSource, fold_count: int, order: int, seed: int
) -> Iterator[Fold]:
    """Yield each fold's text with the counts of the other folds. Duplicates stay in one fold."""
    builder, limits = reader.start_vocabulary()
    source = reader.open_source(text)
    corpus = reader.read_sentences(source, builder)
    fold_indices = assign_splits(
        hash_sentences(corpus.tokens), [1 / fold_count] * fold_count, 1, seed
    )
    if len(np.unique(fold_indices)) < fold_count:
        raise TextError(
            f"{source.name}: there are too few distinct sentences for {fold_count} folds. "
            "Use more text, or lower --folds."
        )
    if limits.allowed_word_count is None:  # A word that occurs only in the test fold must be OOV.
        limits = limits._replace(min_count=max(limits.min_count, 1))
    for fold_index in range(fold_count):
        training_corpus, unk_type_count = limit_vocabulary(
            _select_subcorpus(corpus, fold_indices != fold_index), limits, reader.thread_count
        )
        store = reader.count_corpus(training_corpus, unk_type_count, order, keep_text=True)
        yield Fold(store, _select_subcorpus(corpus, fold_indices == fold_index))


def _select_subcorpus(corpus: Corpus, sentence_mask: Mask) -> Corpus:
    tokens = select_sentences(corpus.tokens, sentence_mask)
    return Corpus(tokens, corpus.vocabulary, int(sentence_mask.sum()))


def _make_memory_error(text_description: str) -> OptionError:
    return OptionError(
        f"{text_description} is too large to compare models in the available memory. Use lower "
        "--orders or a smaller text; or train each model with `tallygram train`, and compare "
        "the model files."
    )
