"""`CountStore`: the n-gram counts of a corpus, independently of where they are stored."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from tallygram.errors import OptionError, validate_integer
from tallygram.execution.job import Job
from tallygram.kernels.arrays import Array, Float32s, Mask, WordIds
from tallygram.lm.counts.ngrams import CountLevel
from tallygram.lm.formats.metadata import Metadata
from tallygram.lm.formats.model_storage import ModelStorage
from tallygram.lm.model.trie import Level
from tallygram.lm.training.smoothing.plan import Plan
from tallygram.lm.training.smoothing.statistics import TrainingStatistics
from tallygram.text.sources import Sentence, validate_token
from tallygram.text.tokenizer import Tokenizer
from tallygram.text.vocabulary import Vocabulary

type NgramCount = tuple[tuple[str, ...], int]  # The words of an n-gram, and its count.


class CountPruning(NamedTuple):
    """The n-grams that a model keeps. A mask is indexed by word id; None keeps all words."""

    thresholds: list[int]  # By order: an n-gram is dropped if its count is at most this.
    kept_words: Mask | None  # The unigrams that remain.
    allowed_words: Mask | None  # An n-gram that contains any other word is dropped.


class CountStore(Protocol):
    """A trie of n-gram counts, in memory or in temporary files."""

    @property
    def vocabulary(self) -> Vocabulary: ...

    @property
    def statistics(self) -> dict[str, Any]:
        """The numbers of `sentences`, `words` and `unk_types`, plus `counts` for a count file."""

    @property
    def ngram_counts(self) -> list[int]:
        """The number of entries of each order. Every word has a unigram, even with count 0."""

    @property
    def has_text(self) -> bool:
        """Whether the training tokens were kept, so that a method can hold some of them out."""

    def build_training_statistics(
        self, dev_tokens: WordIds | None, seed: int
    ) -> TrainingStatistics:
        """Return the statistics from which a smoothing method makes its `Plan`."""

    def estimate_model(
        self, plan: Plan, pruning: CountPruning, base_probs: Float32s | None, metadata: Metadata
    ) -> ModelStorage:
        """Estimate and prune the model that `plan` describes.

        This consumes the store and `plan`: their data is released as soon as it has been used.
        To keep a store, estimate from the result of `make_view`.

        Args:
            base_probs: The order-0 probability of each word, or None for the uniform distribution.
        """

    def make_view(self, job: Job, order: int) -> CountStore:
        """Return a store that shares the counts up to `order`, and uses the resources of `job`."""

    def read_unigram_counts(self) -> Array:
        """Return the count of each word, indexed by word id."""

    def find_count(self, word_ids: WordIds) -> int:
        """Return the count of one n-gram, which is 0 if it is absent."""

    def iterate_ngrams(self, length: int) -> Iterator[NgramCount]:
        """Yield the n-grams of `length` words that have a positive count, in trie order."""

    def find_most_common(self, length: int, max_ngram_count: int) -> list[NgramCount]:
        """Return the most frequent n-grams of `length` words. Ties are in trie order."""

    def format_count_file(self, order: int) -> Iterator[memoryview]:
        """Yield consecutive chunks of an SRILM count file with the n-grams up to `order`."""

    def write_count_file(self, path: str) -> None:
        """Write all n-grams to an SRILM count file, atomically."""


def validate_ngram_length(store: CountStore, length: int) -> int:
    """Return `length` as an int, or raise `OptionError` if `store` has no such order."""
    return validate_integer(
        "The n-gram length for these counts", length, 1, len(store.ngram_counts)
    )


def tokenize_ngram(tokenizer: Tokenizer, ngram: Sentence) -> list[str]:
    """Return the tokens of a string or a list, normalized as in the vocabulary."""
    words = tokenizer.split(ngram) if isinstance(ngram, str) else ngram
    if not isinstance(words, Iterable):
        raise OptionError(f"{ngram!r:.60} is not an n-gram. To list n-grams, use items(length).")
    return [
        tokenizer.normalize_text(validate_token(tokenizer.escape_token(word), "The n-gram"))
        for word in words
    ]


def decode_ngrams(words: Array, columns: list[WordIds], counts: Array) -> Iterator[NgramCount]:
    """Yield decoded n-grams. `words` maps ids to strings, and `columns[i]` the i-th word ids."""
    ngrams = zip(*(words[column] for column in columns), strict=True)
    return zip(ngrams, counts.tolist(), strict=True)


def mark_allowed_ngrams(
    allowed_words: Mask, levels: Sequence[CountLevel | Level]
) -> Iterable[Mask]:
    """Yield, for each order, the mask of the n-grams that consist only of `allowed_words`."""
    mask = np.ones(1, np.bool_)
    for level in levels:
        mask = np.repeat(mask, np.diff(level.child_offsets)) & allowed_words[level.words]
        yield mask


def intersect_masks(mask: Mask, other_mask: Mask | None) -> Mask:
    """Return the elementwise AND of two masks, where None is all true."""
    return mask if other_mask is None else mask & other_mask
