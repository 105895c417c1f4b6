"""The back-off rule on KenLM's layouts, which index words by hash and n-grams by suffix.

Such a layout registers an implementation of the three overloaded functions here, and
`register_kenlm_layout` makes it a `Layout`. They read the file only through `load_8_bytes`, so a
corrupt file cannot cause an out-of-bounds read.
"""

from typing import NamedTuple, Protocol

import numpy as np

from tallygram.kernels.arrays import Bytes, Float64s, Int32s, Int64s, Text, Uint32s, WordIds
from tallygram.kernels.kernel import inlined, kernel, overloaded
from tallygram.kernels.primitives import allocate_on_stack, decode_float32, select
from tallygram.lm.model import layout
from tallygram.lm.model.kenlm.hashing import hash_word
from tallygram.lm.model.layout import SEPARATOR_ID, Layout, get_reset_token, sanitize_log10
from tallygram.lm.model.search import BATCH_SIZE
from tallygram.text.scanning import TEXT_SEPARATORS, find_words, get_word_length
from tallygram.text.vocabulary import BOS, EOS, LINE_END, UNK

# The sign bit of a float32. A back-off weight of -0.0 marks an n-gram that has no successors.
SIGN_BIT = 1 << 31


class WordIdMapping(NamedTuple):
    """The mapping between a file's word ids and token ids.

    A stored id is a word's id in the file, and a token id is its id in this package. Both number
    the words in the same order, but the file's sentence markers may have any ids, or be absent.
    """

    stored_id_count: int  # The number of word ids in the file.
    bos: int  # The file's id of `<s>`, or 0 (the id of unknown words) if it is absent.
    eos: int  # Likewise for `</s>`.
    low_marker_id: int  # The smaller of `bos` and `eos`. An absent marker counts as `SEPARATOR_ID`.
    high_marker_id: int

    @classmethod
    def from_markers(cls, stored_id_count: int, bos: int, eos: int) -> WordIdMapping:
        return cls(stored_id_count, bos, eos, *sorted((bos or SEPARATOR_ID, eos or SEPARATOR_ID)))

    @property
    def vocabulary_size(self) -> int:
        """The number of token ids."""
        return self.stored_id_count + (not self.bos) + (not self.eos)

    def convert_to_tokens(self, stored_ids: Int64s) -> Int64s:
        """Return the token ids for `stored_ids`, which must exclude `<unk>`, `<s>` and `</s>`."""
        return stored_ids + (stored_ids < self.low_marker_id) + (stored_ids < self.high_marker_id)


class KenlmLayout(Layout, Protocol):
    @property
    def id_mapping(self) -> WordIdMapping: ...

    def list_word_hashes(self) -> Int64s:
        """Return the hashes in the vocabulary table, in any order."""


class NgramMatches(NamedTuple):
    """For each token, the longest n-gram found so far that ends with it."""

    lengths: Bytes
    # The layout's state for extending the match: a hash, or the first child's index.
    handles: Int64s
    # Nonzero if an n-gram extends the match to the left. In a trie, it is the number of children.
    extension_flags: Int64s
    probs: Uint32s  # The bits of a float32.
    backoffs: Uint32s


@overloaded
def find_hashes(model: KenlmLayout, hashes: Int64s, ids: Int64s) -> None:
    """Fill `ids` with the stored ids for at most `BATCH_SIZE` word hashes, or 0 if unknown."""
    raise NotImplementedError


@overloaded
def match_unigrams(model: KenlmLayout, words: WordIds, matches: NgramMatches) -> None:
    """Fill every field of `matches` but `lengths` from the unigrams `words`."""
    raise NotImplementedError


@overloaded
def extend_matches(
    model: KenlmLayout, length: int, words: WordIds, active_indices: Int32s, matches: NgramMatches
) -> None:
    """Extend the matches at `active_indices` to `length` words, if the model has those n-grams."""
    raise NotImplementedError


def register_kenlm_layout[LayoutClass: type](layout_class: LayoutClass) -> LayoutClass:
    """Register the `Layout` functions for a `KenlmLayout` class."""
    layout.read_next_ids.register(layout_class)(_read_next_ids)
    layout.score_ids.register(layout_class)(_score_ids)
    layout.get_stored_id.register(layout_class)(_get_stored_id)
    return layout_class


def find_shadowed_ids(model: KenlmLayout) -> Int64s:
    """Return the file's ids that no lookup returns: the unused entries of repeated unigrams."""
    hashes = model.list_word_hashes()
    look_up_hashes(model, hashes, stored_ids := np.empty(len(hashes), np.int64))
    is_shadowed = np.ones(model.id_mapping.stored_id_count, np.bool_)
    is_shadowed[stored_ids[stored_ids < len(is_shadowed)]] = False
    is_shadowed[[UNK, model.id_mapping.bos, model.id_mapping.eos]] = False
    return np.flatnonzero(is_shadowed)


@kernel
def look_up_hashes(model: KenlmLayout, hashes: Int64s, ids: Int64s) -> None:
    """Apply `find_hashes` to any number of words."""
    for start in range(0, len(hashes), BATCH_SIZE):
        find_hashes(model, hashes[start : start + BATCH_SIZE], ids[start:])


@kernel
def _read_next_ids(
    model: KenlmLayout, text: Text, position: int, starts: Int32s, ids: Int32s
) -> tuple[int, int]:
    """Implement `read_next_ids` by hashing each word, and converting stored ids to token ids."""
    hashes, stored_ids = (
        allocate_on_stack(BATCH_SIZE, np.int64),
        allocate_on_stack(BATCH_SIZE, np.int64),
    )
    word_count, position = find_words(text, position, TEXT_SEPARATORS, starts)
    for i in range(word_count):
        length = get_word_length(text, starts[i], TEXT_SEPARATORS)
        hashes[i] = hash_word(text, starts[i], length)
        ids[i] = select(length, ~starts[i], LINE_END)  # An unknown word keeps ~offset as its id.
    find_hashes(model, hashes[:word_count], stored_ids)
    stored_id_count, bos, eos, low_marker_id, high_marker_id = model.id_mapping
    for i in range(word_count):
        stored_id = stored_ids[i]
        token = stored_id + (stored_id < low_marker_id) + (stored_id < high_marker_id)
        token = select(stored_id == bos, BOS, select(stored_id == eos, EOS, token))
        ids[i] = select(
            (stored_id > 0) & (stored_id < stored_id_count) & (ids[i] != LINE_END), token, ids[i]
        )
    return word_count, position


@inlined
def _get_stored_id(model: KenlmLayout, token: int) -> int:
    """Implement `get_stored_id`, the inverse of `WordIdMapping.convert_to_tokens`."""
    _, bos, eos, low_marker_id, high_marker_id = model.id_mapping
    word_id = token - EOS
    word_id += word_id >= low_marker_id
    word_id += word_id >= high_marker_id
    word_id = select(token == BOS, bos, select(token == EOS, eos, word_id))
    return select((token == UNK) | (token == SEPARATOR_ID), 0, word_id)


@kernel
def _score_ids(
    model: KenlmLayout, as_kenlm: bool, tokens: WordIds, log10_probs: Float64s, match_lengths: Bytes
) -> int:
    """Implement `score_ids` one order at a time, adding float32 values in KenLM's sequence."""
    token_count, reset_token = len(tokens), get_reset_token(as_kenlm)
    if token_count == 0:
        return 0
    words, sums = (
        allocate_on_stack(BATCH_SIZE, np.uint32),
        allocate_on_stack(BATCH_SIZE, np.float32),
    )
    probs, backoffs = (
        allocate_on_stack(BATCH_SIZE, np.uint32),
        allocate_on_stack(BATCH_SIZE, np.uint32),
    )
    handles, extension_flags = (
        allocate_on_stack(BATCH_SIZE, np.int64),
        allocate_on_stack(BATCH_SIZE, np.int64),
    )
    matches = NgramMatches(match_lengths, handles, extension_flags, probs, backoffs)
    for i in range(token_count):
        words[i], match_lengths[i] = _get_stored_id(model, tokens[i]), 1
    match_unigrams(model, words[:token_count], matches)
    for i in range(token_count):
        sums[i] = sanitize_log10(decode_float32(probs[i]), as_kenlm)

    # The tokens whose history of the current length is in the model.
    matched_history_indices, matched_history_count = allocate_on_stack(BATCH_SIZE, np.int32), 0
    for i in range(1, token_count):
        matched_history_indices[matched_history_count] = i
        matched_history_count += (
            (tokens[i] != reset_token)
            & (tokens[i] != SEPARATOR_ID)
            & (tokens[i - 1] != SEPARATOR_ID)
        )
    active_indices = allocate_on_stack(BATCH_SIZE, np.int32)
    history_backoffs = allocate_on_stack(BATCH_SIZE, np.uint32)
    context_length = 0
    for length in range(2, len(model.levels) + 1):
        if match_lengths[token_count - 1] == length - 1 and backoffs[token_count - 1] != SIGN_BIT:
            context_length = length - 1
        if matched_history_count == 0:
            break
        active_count = 0
        for j in range(matched_history_count):
            active_indices[active_count] = i = matched_history_indices[j]
            history_backoffs[j] = backoffs[i - 1]
            active_count += (
                (match_lengths[i] == length - 1)
                & (extension_flags[i] != 0)
                & (history_backoffs[j] != SIGN_BIT)
            )
        extend_matches(model, length, words, active_indices[:active_count], matches)
        previous_count, matched_history_count = matched_history_count, 0
        for j in range(previous_count):
            matched_history_indices[matched_history_count] = i = matched_history_indices[j]
            is_found = match_lengths[i] == length
            value = sanitize_log10(
                decode_float32(select(is_found, probs[i], history_backoffs[j])), as_kenlm
            )
            sums[i] = select(is_found, value, sums[i] + value)
            matched_history_count += match_lengths[i - 1] == length
    for i in range(token_count):
        log10_probs[i] = sums[i]
    return context_length
