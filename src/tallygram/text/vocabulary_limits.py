"""Limiting a corpus's vocabulary. Excluded words become `<unk>`."""

from typing import NamedTuple

import numpy as np

from tallygram.errors import TextError, emit_warning
from tallygram.execution.threads import map_ranges, split_range
from tallygram.kernels.arrays import Array, Mask
from tallygram.kernels.integer_arrays import add_to_histogram, remap_ids
from tallygram.text.corpus import Corpus
from tallygram.text.vocabulary import BOS, EOS, SPECIAL_WORDS, Vocabulary


class VocabularyLimits(NamedTuple):
    """The conditions for keeping a word. It must satisfy all three."""

    allowed_word_count: int | None = None  # The words on the allow list have the ids below this.
    max_size: int | None = None  # Keep at most this many of the most frequent words.
    min_count: int = 0
    validates_coverage: bool = True  # Whether to report an allow list that lacks most tokens.


class DerivedVocabulary(tuple[str, ...]):
    """An allow list that was computed from the text itself, so low coverage is not a mistake."""

    __slots__ = ()


def limit_vocabulary(corpus: Corpus, limits: VocabularyLimits, threads: int) -> tuple[Corpus, int]:
    """Return the limited corpus, and the number of distinct words replaced by `<unk>`.

    `corpus.tokens` may be overwritten. Ties in frequency favor the word with the lower id.
    """
    if limits == VocabularyLimits():
        return corpus, 0
    counts = np.zeros(corpus.vocabulary.size, np.uint32)
    tokens = corpus.tokens.astype(np.uint32, copy=False)
    add_to_histogram(tokens, counts)
    is_kept = compute_allowed_mask(counts, limits, corpus.vocabulary)
    vocabulary, new_ids = corpus.vocabulary.select_words(is_kept)
    map_ranges(
        lambda start, stop: remap_ids(tokens[start:stop], new_ids),
        split_range(len(tokens), 1 << 20),
        threads,
    )
    replaced_word_count = int(np.count_nonzero(counts[~is_kept]))
    return corpus._replace(tokens=tokens, vocabulary=vocabulary), replaced_word_count


def compute_allowed_mask(counts: Array, limits: VocabularyLimits, vocabulary: Vocabulary) -> Mask:
    """Return a mask over word ids of the words to keep. Special words are always kept."""
    is_kept: Mask = counts >= limits.min_count
    if limits.allowed_word_count is not None:
        is_kept[limits.allowed_word_count :] = False
        if limits.validates_coverage:
            _validate_coverage(counts, limits.allowed_word_count, vocabulary)
    is_kept[: len(SPECIAL_WORDS)] = False
    if limits.max_size is not None:
        candidate_ids = np.flatnonzero(is_kept)
        # `~` reverses the order of the unsigned counts, so the most frequent word is first.
        ids_by_frequency = candidate_ids[np.argsort(~counts[candidate_ids], kind="stable")]
        is_kept[ids_by_frequency[limits.max_size :]] = False
    is_kept[: len(SPECIAL_WORDS)] = True
    return is_kept


def _validate_coverage(counts: Array, allowed_count: int, vocabulary: Vocabulary) -> None:
    """Warn if the allow list covers under half of the tokens; raise if letter case is the cause."""
    token_count = int(counts.sum()) - int(counts[BOS]) - int(counts[EOS])
    excluded_counts = counts[allowed_count:]
    if 2 * int(excluded_counts.sum()) <= token_count:
        return
    words = [word.lower() for word in vocabulary.decode_words()]
    allowed_word_set = set(words[:allowed_count])
    differs_in_case = np.array([word in allowed_word_set for word in words[allowed_count:]])
    if 2 * (mismatch_count := int(excluded_counts[differs_in_case].sum())) > token_count:
        raise TextError(
            f"{mismatch_count / token_count:.0%} of the text's words are in --vocab only in "
            "another letter case, and would become <unk>. Pass --lowercase, or list the words in "
            "the text's case."
        )
    emit_warning(
        f"{excluded_counts.sum() / token_count:.0%} of the text's words are not in the vocabulary "
        "list, and became <unk>. Check that it has the text's tokenization."
    )
