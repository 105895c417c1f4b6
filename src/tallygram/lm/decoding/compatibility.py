"""Checks that a language model's tokens are ones that an acoustic model's labels can produce."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

import numpy as np

from tallygram.errors import OptionError
from tallygram.files.table import format_names
from tallygram.kernels.arrays import Float64s, Int64s, Mask
from tallygram.lm.decoding.labels import LabelSet
from tallygram.text.subwords import SubwordTokenizer
from tallygram.text.tokenizer import Tokenizer

type TokenUnit = Literal["word", "label"]

_MIN_COVERAGE = 0.5  # The fraction of the model's unigram probability that must be producible.
_MAX_CASE_LOSS = 0.05  # The fraction that may be unproducible only because of its letter case.
_MIN_UNUSED_LETTER_COUNT = 10  # This many letters in a case that the model lacks are an error.
_MIN_LABEL_FRACTION = 0.9  # Of the tokens, for the model to be one of labels.
_MIN_SUSPICIOUS_VOCABULARY_SIZE = 20
_MAX_SPELLING_LABEL_COUNT = 200  # More labels without a word boundary suggest Chinese or Japanese.


class Unigrams(NamedTuple):
    """A model's vocabulary without the special words, as parallel sequences."""

    tokens: Sequence[str]
    ids: Int64s
    log10_probs: Float64s


def resolve_token_unit(
    token_unit: TokenUnit | None, labels: LabelSet, unigrams: Unigrams, tokenizer: Tokenizer
) -> TokenUnit:
    """Return whether the model's tokens are words or single labels. `token_unit` may specify it."""
    if tokenizer.subwords:
        _validate_pieces(labels, tokenizer.subwords)
    if tokenizer.subwords or tokenizer.name == "chars":
        if token_unit == "word":
            raise OptionError(
                f"token_unit cannot be word: the model's tokenizer is {tokenizer.name}."
            )
        return "label"
    if token_unit is not None:
        return token_unit
    tokens = unigrams.tokens
    text_by_name = dict(zip(labels.names, labels.texts, strict=True))
    is_label = np.array([len(token) == 1 or token in text_by_name for token in tokens], np.bool_)
    probs = 10**unigrams.log10_probs
    has_label_tokens = probs[is_label].sum() >= _MIN_LABEL_FRACTION * probs.sum()
    if not labels.has_word_boundaries:
        if not has_label_tokens and len(labels.names) > _MAX_SPELLING_LABEL_COUNT:
            raise OptionError(
                "The model's tokens are words, but no label marks a word boundary. Train the model "
                "with --tokenizer chars on text without spaces, or set token_unit (--token-unit) "
                "to word if each utterance is a single word."
            )
        return "label" if has_label_tokens else "word"
    if not has_label_tokens:
        return "word"
    # A model of words has no token with a boundary mark such as `|` or `▁`.
    if any(text_by_name[token].strip() != token.encode() for token in text_by_name.keys() & tokens):
        return "label"
    if len(tokens) >= _MIN_SUSPICIOUS_VOCABULARY_SIZE:
        raise OptionError(
            f"{is_label.sum():,} of the model's {len(tokens):,} words are single labels, but none "
            "is a word boundary. Set token_unit (--token-unit) to label if it is a model of "
            "characters, or to word if it is a model of words."
        )
    return "word"


def _validate_pieces(labels: LabelSet, subwords: SubwordTokenizer) -> None:
    """Raise an error unless `labels` and the model's tokenizer have nearly the same pieces."""
    names = {name for name, text in zip(labels.names, labels.texts, strict=True) if text}
    if len(other_names := names.difference(subwords.list_pieces())) > (
        1 - _MIN_LABEL_FRACTION
    ) * len(names):
        raise OptionError(
            f"{len(other_names):,} labels, such as {min(other_names)!r}, are not pieces of the "
            f"model's tokenizer, {subwords.path}. Train the model on words, or with the acoustic "
            "model's own tokenizer and case."
        )


def find_producible_tokens(unigrams: Unigrams, alphabet: set[str], joins_items: bool) -> Mask:
    """Return which of the model's tokens the labels can produce, or raise an `OptionError`.

    Args:
        unigrams: The model's tokens.
        alphabet: The characters of the labels, or the labels themselves unless `joins_items`.
        joins_items: Whether a token is a sequence of items of `alphabet`, or is one item.
    """

    def find_matches(candidates: Collection[str]) -> Mask:
        is_match = alphabet.issuperset if joins_items else alphabet.__contains__
        return np.fromiter(map(is_match, candidates), np.bool_, len(candidates))

    tokens, probs = unigrams.tokens, 10**unigrams.log10_probs
    is_producible = find_matches(tokens)
    other_indices = np.flatnonzero(~is_producible)
    other_tokens = [tokens[index] for index in other_indices.tolist()]
    is_case_variant = find_matches([token.lower() for token in other_tokens])
    is_case_variant |= find_matches([token.upper() for token in other_tokens])
    # Punctuation that the labels lack does no harm.
    has_letters = np.array([any(map(str.isalpha, token)) for token in other_tokens], np.bool_)
    producible_prob = probs[is_producible].sum()
    total_prob = producible_prob + probs[other_indices[has_letters]].sum()

    def format_examples(mask: Mask) -> str:
        indices = other_indices[mask]
        return format_names([tokens[index] for index in indices[np.argsort(-probs[indices])[:3]]])

    if probs[other_indices[is_case_variant]].sum() > _MAX_CASE_LOSS * total_prob:
        raise _make_case_error(f"no labels spell its {format_examples(is_case_variant)}")
    if producible_prob <= _MIN_COVERAGE * total_prob:
        raise OptionError(
            f"The labels cannot produce most of the model's tokens, such as "
            f"{format_examples(np.ones(len(other_tokens), np.bool_))}. Train the model on text in "
            "the labels' alphabet, either as words or with the acoustic model's own tokenizer."
        )
    model_characters = set("".join(tokens))
    unused_letters = {
        letter
        for letter in set("".join(alphabet)) - model_characters
        if letter.swapcase() in model_characters
    }
    has_one_case = (text := "".join(model_characters)).islower() or text.isupper()
    if has_one_case and len(unused_letters) >= _MIN_UNUSED_LETTER_COUNT:
        raise _make_case_error(f"none of its tokens has {format_names(sorted(unused_letters)[:3])}")
    return is_producible


def _make_case_error(detail: str) -> OptionError:
    return OptionError(
        f"The case of the labels does not match the model's: {detail}. Train the model on text in "
        "the labels' case, or with --lowercase, which suits labels of any case. If it is all in "
        "lower case already, load it with --lowercase (lowercase=True)."
    )
