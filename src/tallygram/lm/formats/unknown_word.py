"""Applying `unk_word` and `closed_vocabulary` to a model that is about to be written."""

import numpy as np

from tallygram.errors import OptionError
from tallygram.lm.formats.metadata import CLOSED_VOCABULARY_KEY, SPECIAL_WORDS_KEY, Metadata
from tallygram.lm.formats.output_options import OutputOptions
from tallygram.lm.model.trie import LOG10_ZERO, BackoffModel
from tallygram.text.scanning import ARPA_SEPARATORS
from tallygram.text.vocabulary import UNK, Vocabulary
lazy from tallygram.lm.model.normalization import normalize_model
lazy from tallygram.lm.model.selection import is_in_longer_ngram, remove_words, replace_unknown_word


def record_unknown_word(metadata: Metadata, options: OutputOptions) -> Metadata:
    """Return `metadata` with the settings that tell the ARPA writer how to write `<unk>`."""
    settings = metadata.settings
    if options.closed_vocabulary:
        settings = settings | {CLOSED_VOCABULARY_KEY: True}
    if options.unk_word is not None:
        forms = metadata.special_word_forms | {"<unk>": options.unk_word}
        replaced_keys = (SPECIAL_WORDS_KEY, CLOSED_VOCABULARY_KEY)
        settings = {key: value for key, value in settings.items() if key not in replaced_keys}
        if forms := {word: form for word, form in forms.items() if form != word}:
            settings[SPECIAL_WORDS_KEY] = forms
    return metadata._replace(settings=settings)


def changes_ngrams(vocabulary: Vocabulary, options: OutputOptions) -> bool:
    """Return whether `edit_unknown_word` changes a model with `vocabulary`."""
    return options.closed_vocabulary or _find_unk_word(vocabulary, options) > UNK


def edit_unknown_word(
    model: BackoffModel, options: OutputOptions, thread_count: int
) -> BackoffModel:
    """Remove `<unk>` for `closed_vocabulary`, or merge it with an existing word `unk_word`.

    Merging keeps whichever of the two words occurs in longer n-grams, or else the more probable.
    """
    if options.closed_vocabulary:
        return _remove_word(model, UNK, thread_count)
    if (word_id := _find_unk_word(model.vocabulary, options)) <= UNK:
        return model
    is_unk_used, is_word_used = is_in_longer_ngram(model, UNK), is_in_longer_ngram(model, word_id)
    if is_unk_used and is_word_used:
        raise OptionError(
            f"unk_word={options.unk_word!r} is also an ordinary word of the model, and both it and "
            "<unk> have n-grams. Choose another spelling, or train again with a --vocab that omits "
            "the word."
        )
    log10_probs = model.levels[0].log10_probs
    if (is_unk_used, log10_probs[UNK]) >= (is_word_used, log10_probs[word_id]):
        return _remove_word(model, word_id, thread_count)
    return replace_unknown_word(_remove_word(model, UNK, thread_count), word_id, thread_count)


def _find_unk_word(vocabulary: Vocabulary, options: OutputOptions) -> int:
    """Return the id of `options.unk_word`, or a negative number if it is unset or not a word."""
    if options.unk_word is None:
        return -1
    return int(vocabulary.look_up_words(f"{options.unk_word} ".encode(), ARPA_SEPARATORS)[0])


def _remove_word(model: BackoffModel, word_id: int, thread_count: int) -> BackoffModel:
    """Return `model` without one word, renormalized if the word had any probability."""
    has_mass = model.levels[0].log10_probs[word_id] > LOG10_ZERO
    result = remove_words(model, np.arange(model.vocabulary.size) != word_id, thread_count)
    if has_mass or result.ngram_counts[1:] != model.ngram_counts[1:]:
        return normalize_model(result, thread_count)
    return result
