"""Building the search's tables from a model, the labels and the hotwords."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tallygram.errors import OptionError
from tallygram.files.integrity import FileGuard, guard_reader
from tallygram.kernels.arrays import Float64s, Int64s
from tallygram.lm.decoding.compatibility import (
    TokenUnit,
    Unigrams,
    find_producible_tokens,
    resolve_token_unit,
)
from tallygram.lm.decoding.labels import LabelSet
from tallygram.lm.decoding.prefix_table import PrefixTable, build_prefix_table, hash_suffix
from tallygram.lm.decoding.spelling import RARE_CHARACTER, SpellingModel, train_spelling_model
from tallygram.lm.decoding.text_scores import (
    ENDS_WORD,
    LABEL_TOKENS,
    MAY_START_HOTWORD,
    MIN_LOG10_PROB,
    NO_MODEL,
    NO_TOKEN,
    SPACED_HOTWORD,
    STARTS_WORD,
    UNSPACED_HOTWORD,
    WORD_TOKENS,
    LabelTable,
    TextScorer,
    Weights,
)
from tallygram.lm.model.layout import Layout, score_vocabulary
from tallygram.lm.model.successors import LN10
from tallygram.lm.model.trie import BackoffModel, make_search_level
from tallygram.lm.scoring.loaded_model import LoadedModel
from tallygram.text.scripts import UNSPACED_CHARACTER
from tallygram.text.segmenting import SPACE_SYMBOL
from tallygram.text.subwords import escape_piece
from tallygram.text.tokenizer import WHITESPACE_TOKENIZER, Tokenizer
from tallygram.text.vocabulary import SPECIAL_WORDS, UNK, VocabularyBuilder

_FIRST_WORD_ID = len(SPECIAL_WORDS)
_SPACE_TOKENS = ("|", "<space>", "▁", SPACE_SYMBOL)  # How models of characters write a space.
_MAX_FIXED_NODES_PER_LABEL = 4  # The label, a space token, and a word ending on either side.


class SearchTables(NamedTuple):
    """What a search needs, apart from its options. `scorer` has all weights set to 0."""

    model: Layout
    guard: FileGuard | None
    labels: LabelSet
    tokenizer: Tokenizer
    scorer: TextScorer


def build_search_tables(
    model: LoadedModel | None, labels: LabelSet, token_unit: TokenUnit | None
) -> SearchTables:
    """Return the tables, without hotwords. `labels` that do not suit `model` are an error."""
    if model is None:
        scorer = _build_scorer_without_model(labels, WHITESPACE_TOKENIZER, "label")
        return SearchTables(_make_unused_model(), None, labels, WHITESPACE_TOKENIZER, scorer)
    layout, guard, tokenizer = model.scorer.model, model.scorer.guard, model.tokenizer
    log10_probs = np.minimum(guard_reader(guard, score_vocabulary)(layout, []), 0)
    word_ids = np.delete(np.arange(len(log10_probs)), model.scorer.shadowed_tokens)[_FIRST_WORD_ID:]
    unigrams = Unigrams(model.vocabulary[_FIRST_WORD_ID:], word_ids, log10_probs[word_ids])
    token_unit = resolve_token_unit(token_unit, labels, unigrams, tokenizer)
    scorer = _build_scorer_without_model(labels, tokenizer, token_unit)
    if log10_probs[UNK] > MIN_LOG10_PROB:
        scorer = scorer._replace(unk_log_prob=LN10 * log10_probs[UNK])
    add_tokens = _add_label_tokens if token_unit == "label" else _add_word_tokens
    return SearchTables(
        layout, guard, labels, tokenizer, add_tokens(scorer, model, labels, unigrams)
    )


def _build_scorer_without_model(
    labels: LabelSet, tokenizer: Tokenizer, token_unit: TokenUnit
) -> TextScorer:
    boundaries = [_find_boundaries(text, tokenizer) for text in labels.texts]
    if token_unit == "label" and not labels.has_word_boundaries:  # Each label is then a word.
        boundaries = [STARTS_WORD | ENDS_WORD if text else 0 for text in labels.texts]
    empty_table = build_prefix_table([], np.empty(0, np.int64), np.empty(0, np.float32))
    return TextScorer(
        labels=_build_label_table(labels, _normalize_labels(labels, tokenizer), boundaries),
        token_mode=NO_MODEL,
        space_token=NO_TOKEN,
        unk_log_prob=-math.inf,
        lexicon=empty_table,
        spelling=SpellingModel(0, np.zeros(1, np.float32)),
        hotwords=empty_table,
        has_hotwords=False,
        weights=Weights(0.0, 0.0, 0.0, 0.0),
    )


def _add_word_tokens(
    scorer: TextScorer, model: LoadedModel, labels: LabelSet, unigrams: Unigrams
) -> TextScorer:
    """Return `scorer` for a model whose tokens are words, which the labels spell."""
    label_words = _normalize_labels(labels, model.tokenizer)
    alphabet = _collect_characters(label_words)
    if _has_partial_characters(label_words):
        characters = set("".join(unigrams.tokens))
        alphabet |= {char for char in characters if char.isprintable() and not char.isascii()}
    indices = np.flatnonzero(find_producible_tokens(unigrams, alphabet, joins_items=True))
    words = [unigrams.tokens[index] for index in indices.tolist()]
    spelling, symbol_by_character = train_spelling_model(words, len(alphabet))
    symbols = [
        [symbol_by_character.get(char, RARE_CHARACTER) for char in word.decode(errors="replace")]
        for word in label_words
    ]
    return scorer._replace(
        labels=_set_symbols(scorer.labels, symbols),
        token_mode=WORD_TOKENS,
        lexicon=_build_lexicon(words, unigrams.ids[indices], unigrams.log10_probs[indices]),
        spelling=spelling,
    )


def _add_label_tokens(
    scorer: TextScorer, model: LoadedModel, labels: LabelSet, unigrams: Unigrams
) -> TextScorer:
    """Return `scorer` for a model whose tokens are characters, or are the labels themselves."""
    tokenizer, table = model.tokenizer, scorer.labels
    names = [name if text else "" for name, text in zip(labels.names, labels.texts, strict=True)]
    space_tokens = []
    if tokenizer.name == "chars":
        label_tokens = [
            tokenizer.split(text.decode(errors="replace").strip()) for text in labels.texts
        ]
        space_tokens = [SPACE_SYMBOL] if labels.has_word_boundaries else []
    elif tokenizer.subwords or any(b" " in text and text.strip() for text in labels.texts):
        label_tokens = [
            [escape_piece(tokenizer.normalize_text(name))] if name else [] for name in names
        ]
        # Two sequences of pieces with the same text have different scores, so they stay separate.
        factors, terms = _hash_suffixes(f"{name}\0".encode() if name else b"" for name in names)
        table = table._replace(text_factors=factors, text_terms=terms)
    else:
        label_tokens = [
            tokenizer.normalize_text(text.decode(errors="replace")).split() for text in labels.texts
        ]
        space_tokens = list(_SPACE_TOKENS)
    alphabet = {token for tokens in [*label_tokens, space_tokens] for token in tokens}
    find_producible_tokens(unigrams, alphabet, joins_items=False)
    id_by_token = dict(zip(alphabet, map(model.scorer.get_word_id, alphabet), strict=True))
    space_ids = [id_by_token[token] for token in space_tokens if id_by_token[token] != UNK]
    return scorer._replace(
        labels=_set_symbols(table, [[id_by_token[token] for token in row] for row in label_tokens]),
        token_mode=LABEL_TOKENS,
        space_token=space_ids[0] if space_ids else NO_TOKEN,
    )


def _normalize_labels(labels: LabelSet, tokenizer: Tokenizer) -> list[bytes]:
    """Return each label's characters in the case and Unicode form of the model's vocabulary."""
    texts = (text.strip().decode(errors="surrogateescape") for text in labels.texts)
    return [tokenizer.normalize_text(text).encode(errors="surrogateescape") for text in texts]


def _collect_characters(label_words: Sequence[bytes]) -> set[str]:
    return {character for word in label_words for character in word.decode(errors="ignore")}


def _has_partial_characters(label_words: Sequence[bytes]) -> bool:
    """Return whether some labels are single bytes of UTF-8, which can spell any character."""
    return any(len(word) == 1 and not word.isascii() for word in label_words)


def _find_boundaries(text: bytes, tokenizer: Tokenizer) -> int:
    """Return the `LabelTable.boundaries` bits of the label that produces `text`."""
    if not text.strip():
        return STARTS_WORD if text else 0
    characters = text.decode(errors="ignore").strip()
    is_punctuation_token = (
        tokenizer.name == "words"
        and not characters.isalnum()
        and len(tokenizer.split(f"a{characters}a")) > 2
    )
    if is_punctuation_token:
        return STARTS_WORD | ENDS_WORD
    return (
        (STARTS_WORD if text.startswith(b" ") else 0)
        | (ENDS_WORD if text.endswith(b" ") else 0)
        | (MAY_START_HOTWORD if UNSPACED_CHARACTER.match(characters) else 0)
    )


def _build_label_table(
    labels: LabelSet, label_words: Sequence[bytes], boundaries: Sequence[int]
) -> LabelTable:
    """Return the table with no symbols."""
    text_factors, text_terms = _hash_suffixes(text.strip() for text in labels.texts)
    word_factors, word_terms = _hash_suffixes(label_words)
    return LabelTable(
        blank=labels.blank,
        boundaries=np.array(boundaries, np.uint8),
        output_offsets=np.cumsum([0, *map(len, labels.texts)]),
        output_bytes=np.frombuffer(b"".join(labels.texts), np.uint8),
        text_factors=text_factors,
        text_terms=text_terms,
        word_factors=word_factors,
        word_terms=word_terms,
        symbol_offsets=np.zeros(len(labels.texts) + 1, np.int64),
        symbols=np.empty(0, np.int32),
        max_nodes_per_label=_MAX_FIXED_NODES_PER_LABEL,
    )


def _set_symbols(table: LabelTable, symbols: Sequence[Sequence[int]]) -> LabelTable:
    return table._replace(
        symbol_offsets=np.cumsum([0, *map(len, symbols)]),
        symbols=np.array([symbol for row in symbols for symbol in row], np.int32),
        max_nodes_per_label=_MAX_FIXED_NODES_PER_LABEL + max(map(len, symbols)),
    )


def _hash_suffixes(suffixes: Iterable[bytes]) -> tuple[Int64s, Int64s]:
    """Return the factors and the terms of `hash_suffix`."""
    factors, terms = np.array(list(map(hash_suffix, suffixes)), np.uint64).T.copy().view(np.int64)
    return factors, terms


def _build_lexicon(words: Sequence[str], word_ids: Int64s, log10_probs: Float64s) -> PrefixTable:
    strings = [word.encode() for word in words]
    log_probs = (LN10 * np.clip(log10_probs, MIN_LOG10_PROB, 0)).astype(np.float32)
    lengths = np.fromiter(map(len, strings), np.int64, len(strings))
    return build_prefix_table(strings, word_ids, log_probs.repeat(lengths))


def replace_hotwords(tables: SearchTables, hotwords: Sequence[str]) -> SearchTables:
    """Return `tables` with `hotwords`, converted to the labels' case if those have only one."""
    labels, tokenizer = tables.labels, tables.tokenizer
    label_words = _normalize_labels(labels, tokenizer)
    alphabet = _collect_characters(label_words)
    strings, ids = [], []
    for hotword in hotwords:
        text = tokenizer.normalize_text(hotword)
        for variant in (text, text.upper(), text.lower()):
            missing_characters = set("".join(variant.split())) - alphabet
            if not missing_characters or _has_partial_characters(label_words):
                break
        else:
            missing_characters = {
                char for char in missing_characters if char.upper() not in alphabet
            }
            raise OptionError(
                f"hotwords: no label has the character {min(missing_characters, default='')!r} of "
                f"{hotword!r:.60}. Spell the hotword as it would appear in a transcript."
            )
        has_words = labels.has_word_boundaries or tables.scorer.token_mode == WORD_TOKENS
        words = variant.split() if has_words else list("".join(variant.split()))
        strings.append(" ".join(words).encode())
        is_unspaced = has_words and UNSPACED_CHARACTER.match(variant.rstrip()[-1:])
        ids.append(UNSPACED_HOTWORD if is_unspaced else SPACED_HOTWORD)
    fractions = [(index + 1) / len(string) for string in strings for index in range(len(string))]
    table = build_prefix_table(strings, np.array(ids, np.int64), np.array(fractions, np.float32))
    return tables._replace(
        scorer=tables.scorer._replace(hotwords=table, has_hotwords=bool(strings))
    )


def _make_unused_model() -> BackoffModel:
    """Return the kernel's `model` argument for `NO_MODEL`, in which mode it is never read."""
    level = make_search_level(np.empty(0, np.uint32), np.zeros(1, np.uint32))
    return BackoffModel(VocabularyBuilder().build_vocabulary(), [level], has_all_suffixes=True)
