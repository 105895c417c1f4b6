"""Replacing a model's vocabulary by a word list."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tallygram.errors import OptionError
from tallygram.lm.model.backoff import convert_to_linear
from tallygram.lm.model.selection import add_words, remove_words
from tallygram.lm.model.trie import LOG10_ZERO, BackoffModel
from tallygram.text.scanning import ARPA_SEPARATORS
from tallygram.text.vocabulary import SPECIAL_WORDS, UNK, Vocabulary


class VocabularyChange(NamedTuple):
    model: BackoffModel  # Not normalized.
    removed_count: int
    added_count: int


def change_vocabulary(
    model: BackoffModel, vocabulary: Vocabulary, special_forms: Iterable[str], thread_count: int
) -> VocabularyChange:
    """Return `model` with exactly the words of `vocabulary`.

    The unigram probability of each removed word is added to that of `<unk>`, unless that is zero.
    An added word gets the unigram probability of the rarest word of `model`, times the fraction of
    all words that are not added. So even a long list takes a bounded part of the probability.

    `special_forms` are the model's spellings of special words, such as `<UNK>`. They are not added.
    """
    form_ids = vocabulary.look_up_words(" ".join([*special_forms, ""]).encode(), ARPA_SEPARATORS)
    is_form = np.isin(np.arange(vocabulary.size), form_ids[form_ids >= len(SPECIAL_WORDS)])
    vocabulary, _ = vocabulary.select_words(~is_form)
    keep_mask = vocabulary.look_up_words(model.vocabulary.word_bytes, ARPA_SEPARATORS) >= 0
    _validate_overlap(model.vocabulary, vocabulary, int(keep_mask.sum()) - len(SPECIAL_WORDS))
    log10_probs = model.levels[0].log10_probs
    restricted = remove_words(model, keep_mask, thread_count)
    if log10_probs[UNK] > LOG10_ZERO and not keep_mask.all():
        unk_prob = 10 ** float(log10_probs[UNK]) + convert_to_linear(log10_probs[~keep_mask]).sum()
        restricted.levels[0].log10_probs[UNK] = np.log10(unk_prob)
    word_log10_probs = log10_probs[len(SPECIAL_WORDS) :]
    min_log10_prob = float(word_log10_probs[word_log10_probs > LOG10_ZERO].min(initial=0.0))
    added_count = vocabulary.size - restricted.vocabulary.size
    old_fraction = model.vocabulary.size / (model.vocabulary.size + added_count)
    return VocabularyChange(
        add_words(restricted, vocabulary.word_bytes, min_log10_prob + np.log10(old_fraction)),
        removed_count=model.vocabulary.size - restricted.vocabulary.size,
        added_count=added_count,
    )


def _validate_overlap(old: Vocabulary, new: Vocabulary, common_count: int) -> None:
    """Reject a word list that shares no word with the model, or mostly differs in letter case."""
    if 2 * common_count >= min(old.size, new.size) - len(SPECIAL_WORDS) > 0:
        return
    old_words, new_words = (
        {word.casefold() for word in vocabulary.decode_words()[len(SPECIAL_WORDS) :]}
        for vocabulary in (old, new)
    )
    caseless_count = len(old_words & new_words)
    if caseless_count > 2 * common_count:
        raise OptionError(
            f"vocab has {common_count:,} words of the model, but {caseless_count:,} if letter case "
            "is ignored. Convert the list to the model's case."
        )
    if not common_count:
        raise OptionError(
            "vocab has no word of the model, so every n-gram would be removed. Check its "
            "tokenization and --vocab-column."
        )
