"""Each document's word count and repetition, which depend on no model or tokenizer.

A word is a run of characters between white space. Chinese and Japanese are written without spaces,
so each Han or kana character is a word.
"""

from typing import NamedTuple

import numpy as np

from tallygram.kernels.arrays import Float64s, Int64s, Text
from tallygram.kernels.hashing import INITIAL_HASH, mix_hash
from tallygram.kernels.kernel import inlined, kernel
from tallygram.text.blocks import Block
from tallygram.text.records import find_record_offsets

# A trigram is a repeat if it occurred at most this many words earlier. Without a limit, the
# repetition of ordinary prose would grow with its length.
REPETITION_WINDOW = 2000

_NGRAM_LENGTH = 3
# The UTF-8 encodings of three-byte characters, as big-endian integers.
_FIRST_TYPOGRAPHIC_SPACE, _LAST_TYPOGRAPHIC_SPACE, _IDEOGRAPHIC_SPACE, _FIRST_KANA, _LAST_HAN = (
    int.from_bytes(character.encode()) for character in "\u2000\u200a\u3000\u3040\u9fff"
)


class DocumentWords(NamedTuple):
    """The words of a block's documents."""

    hashes: Int64s  # A 64-bit hash of each word, in text order.
    offsets: Int64s  # The words of document i are `hashes[offsets[i] : offsets[i + 1]]`.

    @property
    def word_counts(self) -> Int64s:
        return np.diff(self.offsets)


def find_document_words(block: Block) -> DocumentWords:
    """Split each document of `block` into words."""
    data, byte_offsets = block.lines.data, find_record_offsets(block)
    words = DocumentWords(np.empty(len(data) // 2 + 1, np.int64), np.empty_like(byte_offsets))
    _hash_words(byte_offsets, words, data)
    return words


def compute_repetition(words: DocumentWords) -> Float64s:
    """Return the fraction of each document's words that are part of a repeated trigram.

    A trigram's first occurrence is not a repeat. A document without words gets 0.
    """
    word_counts = words.word_counts
    slot_count = 2 << int(word_counts.max(initial=0)).bit_length()
    repeated_counts = np.empty_like(word_counts)
    _count_repeated_words(words, np.zeros(2 * slot_count, np.int64), repeated_counts)
    return repeated_counts / np.maximum(word_counts, 1)


@kernel
def _hash_words(byte_offsets: Int64s, words: DocumentWords, text: Text) -> None:
    """Fill `words`. Each document `text[byte_offsets[i] : byte_offsets[i + 1]]` ends in LF."""
    word_count = 0
    for document_index in range(len(byte_offsets) - 1):
        words.offsets[document_index] = word_count
        offset, stop = byte_offsets[document_index], byte_offsets[document_index + 1]
        word_hash, is_in_word = INITIAL_HASH, False
        while offset < stop:
            character, byte_count = _read_character(text, offset, stop)
            offset += byte_count
            is_single_word = _FIRST_KANA <= character <= _LAST_HAN
            if is_single_word or _is_white_space(character):
                if is_in_word:
                    words.hashes[word_count] = word_hash
                    word_count += 1
                if is_single_word:
                    words.hashes[word_count] = character
                    word_count += 1
                word_hash, is_in_word = INITIAL_HASH, False
            else:
                word_hash, is_in_word = mix_hash(word_hash, character), True
    words.offsets[len(byte_offsets) - 1] = word_count


@inlined
def _read_character(text: Text, offset: int, stop: int) -> tuple[int, int]:
    """Return a three-byte character or a no-break space, else one byte; and its byte count."""
    byte = text[offset]
    if byte < 0x80:
        return byte, 1
    if byte >> 4 == 0xE and offset + 3 < stop:
        return byte << 16 | text[offset + 1] << 8 | text[offset + 2], 3
    if byte == 0xC2 and offset + 2 < stop and text[offset + 1] == 0xA0:
        return 0x20, 2
    return byte, 1


@inlined
def _is_white_space(character: int) -> bool:
    return (
        character <= 0x20
        or character == _IDEOGRAPHIC_SPACE
        or _FIRST_TYPOGRAPHIC_SPACE <= character <= _LAST_TYPOGRAPHIC_SPACE
    )


@kernel
def _count_repeated_words(words: DocumentWords, slots: Int64s, repeated_counts: Int64s) -> None:
    """Fill `repeated_counts`. `slots` is a zeroed hash table with linear probing.

    A slot is a trigram's hash and the index in `words.hashes` of its latest last word. A slot
    whose index is before the current document's first trigram is free.
    """
    slot_mask = len(slots) // 2 - 1
    for document_index in range(len(repeated_counts)):
        first_index = words.offsets[document_index] + _NGRAM_LENGTH - 1
        repeated_count, last_repeated_index = 0, -_NGRAM_LENGTH
        for index in range(first_index, words.offsets[document_index + 1]):
            key = INITIAL_HASH
            for distance in range(_NGRAM_LENGTH):
                key = mix_hash(key, words.hashes[index - distance])
            slot = key & slot_mask
            while slots[2 * slot + 1] >= first_index and slots[2 * slot] != key:
                slot = (slot + 1) & slot_mask
            if slots[2 * slot + 1] >= max(first_index, index - REPETITION_WINDOW):
                repeated_count += min(index - last_repeated_index, _NGRAM_LENGTH)
                last_repeated_index = index
            slots[2 * slot], slots[2 * slot + 1] = key, index
        repeated_counts[document_index] = repeated_count
