"""The training pipeline of `train` and `lmplz`: count, plan the smoothing, prune, estimate.

The smoothing method produces a `Plan`: the counts, discounts and weighting rule of each order.
Each stage works on a `CountStore`, so the same code trains in memory, on disk and on a cluster.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from tallygram.execution.job import Job
from tallygram.kernels.arrays import Float32s, Mask, WordIds
from tallygram.lm.formats.metadata import Metadata
from tallygram.lm.formats.model_storage import ModelStorage
from tallygram.lm.training import memory_estimates
from tallygram.lm.training.corpus_reader import CorpusReader
from tallygram.lm.training.count_store import CountPruning, CountStore, intersect_masks
from tallygram.lm.training.counting import TokenizedCounts, build_count_store
from tallygram.lm.training.smoothing.count_pruning import compute_kept_word_mask
from tallygram.lm.training.smoothing.plan import Plan
from tallygram.text.corpus import map_tokens_to_vocabulary
from tallygram.text.scanning import ARPA_SEPARATORS
from tallygram.text.sources import TextSource
from tallygram.text.vocabulary import LINE_END, SPECIAL_WORDS, UNK, Vocabulary


class Planner(Protocol):
    """The stage of training that depends on the smoothing method."""

    @property
    def needs_text(self) -> bool:
        """Whether the method holds out part of the training text."""

    @property
    def fits_on_training_sample(self) -> bool:
        """Whether the method loads a sample of the training text to fit its parameters."""

    def make_plan(self, store: CountStore, dev_tokens: WordIds | None) -> Plan:
        """Return the counts, discounts and weighting rule of each order."""

    def make_metadata(self, plan: Plan, corpus_statistics: dict[str, Any]) -> Metadata:
        """Return the tokenizer and settings that the model records."""


class TrainingOptions(NamedTuple):
    """The options of training that apply to every smoothing method."""

    order: int
    thresholds: list[int]  # By order: an n-gram is dropped if its count is at most this.
    seed: int = 0
    keep_all_words: bool = False  # Whether unigrams are exempt from `thresholds`.
    allowed_words: bytes | None = None  # Space-separated. Drop n-grams with any other word.
    interpolate_unigrams: bool = True  # If false, `<unk>` gets all the mass reserved at order 1.
    padded_vocabulary_size: int = 0  # The minimum size of the uniform order-0 distribution.


class TrainingResult(NamedTuple):
    """A trained model, with statistics of its training text."""

    storage: ModelStorage
    word_count: int  # The number of words in the training text.
    unpruned_ngram_counts: list[int]  # By order.


def train_model(
    job: Job,
    reader: CorpusReader,
    planner: Planner,
    options: TrainingOptions,
    text: TextSource | TokenizedCounts,
    *,
    dev: TextSource | None = None,
    is_counts: bool | None = False,
) -> TrainingResult:
    """Train a model on `text`. If it is stored on disk, `job` owns its temporary files."""
    dev_corpus = None if dev is None else reader.read_corpus(dev)
    if dev_corpus is not None or planner.fits_on_training_sample:
        job.reserve_bytes(memory_estimates.estimate_fitting_bytes(dev_corpus, options.order))

    store = build_count_store(
        job, reader, text, options.order, keep_text=planner.needs_text, is_counts=is_counts
    )
    word_count, unpruned_ngram_counts = store.statistics["words"], store.ngram_counts

    dev_tokens = (
        None if dev_corpus is None else map_tokens_to_vocabulary(store.vocabulary, dev_corpus)
    )
    plan = planner.make_plan(store, dev_tokens)
    metadata = planner.make_metadata(plan, store.statistics)

    pruning = _make_pruning(store, options)
    base_probs = _compute_base_probs(store.vocabulary.size, pruning.kept_words, options)
    storage = store.estimate_model(plan, pruning, base_probs, metadata)
    return TrainingResult(storage, word_count, unpruned_ngram_counts)


def _make_pruning(store: CountStore, options: TrainingOptions) -> CountPruning:
    """Return the count thresholds and word masks that `options` specify."""
    thresholds = options.thresholds
    kept_words = compute_kept_word_mask(
        store.read_unigram_counts(), thresholds[0], options.keep_all_words
    )
    if options.allowed_words is None:
        return CountPruning(thresholds, kept_words, allowed_words=None)
    allowed_words = _mark_words(store.vocabulary, options.allowed_words)
    return CountPruning(thresholds, intersect_masks(allowed_words, kept_words), allowed_words)


def _mark_words(vocabulary: Vocabulary, words: bytes) -> Mask:
    """Return a mask, indexed by word id, of `words` and the special words."""
    word_ids = vocabulary.look_up_words(words, ARPA_SEPARATORS)
    mask = np.zeros(vocabulary.size, np.bool_)
    mask[word_ids[(word_ids >= 0) & (word_ids != LINE_END)]] = True
    mask[: len(SPECIAL_WORDS)] = True
    return mask


def _compute_base_probs(
    vocabulary_size: int, kept_words: Mask | None, options: TrainingOptions
) -> Float32s | None:
    """Return each word's order-0 probability, or None if it is uniform over the kept words."""
    if not options.interpolate_unigrams:
        base_probs = np.zeros(vocabulary_size, np.float32)
        base_probs[UNK] = 1
        return base_probs
    kept_word_count = vocabulary_size if kept_words is None else int(np.count_nonzero(kept_words))
    predicted_word_count = kept_word_count - 1  # `<s>` is never predicted.
    if options.padded_vocabulary_size <= predicted_word_count:
        return None
    return np.full(vocabulary_size, 1 / options.padded_vocabulary_size, np.float32)
