"""The `words` and `chars` tokenizers: one pass over UTF-8 that puts spaces between tokens.

Native model files store only the tokenizer's name, so changing these rules changes their scores.
"""

import re
import unicodedata

import numpy as np

from tallygram.kernels.arrays import Bytes, Int64s, Text
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import load_8_bytes, select, store_8_bytes
from tallygram.text.scanning import LF, SPACE

SPACE_SYMBOL = "▁"  # The token that `chars` emits for the white space between two words.

# For each tokenizer, the positions where splitting a line does not change its tokens.
_AFTER_SPACE = re.compile(rb" (?=[^\xef])")  # Not before what may be a byte-order mark.
# Within a run of ASCII letters and digits, or between two CJK ideographs.
_BETWEEN_LETTERS = re.compile(rb"[A-Za-z0-9]{2}(?=[A-Za-z0-9]{2})|[\xe4-\xe9]..(?=[\xe4-\xe9])")
LINE_SPLIT_PATTERNS = {"whitespace": _AFTER_SPACE, "words": _AFTER_SPACE, "chars": _BETWEEN_LETTERS}

# Character categories. The first four are never part of a word.
_UNCLASSIFIED, _IGNORED, _SPACE, _LINE_END = range(4)
_LETTER, _DIGIT, _MARK, _APOSTROPHE, _DIGIT_SEPARATOR, _STANDALONE = range(4, 10)
# `_MARK` extends the previous character. `_STANDALONE` is a token by itself, such as punctuation.

# Byte strings as little-endian integers, as `load_8_bytes` and `store_8_bytes` represent them.
_SPACE_AND_SYMBOL = int.from_bytes(f" {SPACE_SYMBOL}".encode(), "little")
_BOS, _EOS, _UNK = (int.from_bytes(word, "little") for word in (b"<s>", b"</s>", b"<unk>"))
_LESS_THAN = ord("<")

_categories = np.zeros(0x110000, np.uint8)  # Indexed by code point; filled on demand.


def insert_token_spaces(data: bytes, by_character: bool) -> bytes:
    """Return `data`, which must be valid UTF-8, with spaces between its tokens."""
    output = np.empty(
        3 * len(data) + 16, np.uint8
    )  # The worst case, plus padding for `store_8_bytes`.
    state = np.array([0, 0, _LINE_END], np.int64)
    while (code_point := _insert_token_spaces(_categories, by_character, state, output, data)) >= 0:
        # Classify all 128 code points of the aligned range that contains this one.
        page = range(code_point & ~0x7F, (code_point | 0x7F) + 1)
        _categories[page.start : page.stop] = [
            _classify_character(chr(page_code_point)) for page_code_point in page
        ]
    return output[: state[1]].tobytes()


def remove_format_characters(token: str) -> str:
    """Return `token` without the format characters that `insert_token_spaces` drops."""
    return "".join([character for character in token if _classify_character(character) != _IGNORED])


def _classify_character(character: str) -> int:
    unicode_category = unicodedata.category(character)
    if character == "\n":
        return _LINE_END
    if character.isspace() or character == "\u200b" or unicode_category == "Cc":
        return _SPACE
    if (
        character in "\u200c\u200d"
        or unicode_category[0] == "M"
        or "\U0001f3fb" <= character <= "\U0001f3ff"
    ):
        return _MARK  # Joiners, accents, vowel signs and skin tones extend the previous character.
    if unicode_category == "Cf":
        return _IGNORED  # Soft hyphens, direction marks and byte-order marks.
    if character in "'’":
        return _APOSTROPHE
    if character in ".,":
        return _DIGIT_SEPARATOR
    if unicode_category[0] == "N":
        return _DIGIT
    if unicode_category[0] == "L":
        is_ideographic = unicodedata.name(character, "").startswith(("CJK", "HIRAGANA"))
        return _STANDALONE if is_ideographic else _LETTER
    return _STANDALONE


@kernel
def _insert_token_spaces(
    categories: Bytes, by_character: bool, state: Int64s, output: Bytes, text: Text
) -> int:
    """Tokenize `text` into `output`. Return -1 when done, or a code point that has no category.

    The caller then classifies that code point and calls again. `state` holds the offsets reached in
    `text` and `output`, and the previous character's category.
    """
    input_offset, output_offset, previous_category = state[0], state[1], state[2]
    unclassified_code_point = -1
    while input_offset < len(text):
        utf8_bytes = load_8_bytes(text, input_offset)
        code_point, size = _decode_code_point(utf8_bytes)
        category = categories[code_point]
        if _APOSTROPHE <= category <= _DIGIT_SEPARATOR:  # Within a word in "don't" and "3.14".
            code_point, _ = _decode_code_point(utf8_bytes >> (8 * size))
            word_category = select(category == _DIGIT_SEPARATOR, _DIGIT, _LETTER)
            next_category = categories[code_point]
            category = select(
                previous_category == word_category and next_category == word_category,
                word_category,
                _STANDALONE,
            )
            category = select(next_category == _UNCLASSIFIED, _UNCLASSIFIED, category)
        elif code_point == _LESS_THAN:  # "<" may start a special word, which is one token.
            size = select(utf8_bytes & 0xFFFFFF == _BOS, 3, size)
            size = select(utf8_bytes & 0xFFFFFFFF == _EOS, 4, size)
            size = select(utf8_bytes & 0xFFFFFFFFFF == _UNK, 5, size)
        if category == _UNCLASSIFIED:
            unclassified_code_point = code_point
            break
        input_offset += size
        if category == _IGNORED:
            continue
        if by_character:
            if size > 2 and (utf8_bytes & 0xFFFFFF == _BOS or utf8_bytes & 0xFFFFFFFF == _EOS):
                # Spaces next to a sentence marker are dropped.
                previous_category = category = _LINE_END
                store_8_bytes(output, output_offset, (utf8_bytes << 8) | SPACE)
                output_offset += size + 1
                continue
            if category == _SPACE:
                previous_category = select(previous_category == _LINE_END, _LINE_END, _SPACE)
                continue
            if previous_category == _SPACE and category != _LINE_END:
                store_8_bytes(output, output_offset, _SPACE_AND_SYMBOL)
                output_offset += 4
            output[output_offset] = SPACE
            output_offset += 1
        else:
            if category == _MARK:
                category = select(previous_category >= _LETTER, previous_category, _LETTER)
                starts_token = previous_category < _LETTER
            else:
                is_in_word = (previous_category == _LETTER) | (previous_category == _DIGIT)
                starts_token = (category == _STANDALONE) | ((category >= _LETTER) & ~is_in_word)
            output[output_offset] = SPACE
            output_offset += select(starts_token, 1, 0)
        store_8_bytes(output, output_offset, select(category == _LINE_END, LF, utf8_bytes))
        output_offset += select(category == _SPACE, 0, size)
        previous_category = category
    state[0], state[1], state[2] = input_offset, output_offset, previous_category
    return unclassified_code_point


@inlined
def _decode_code_point(utf8_bytes: int) -> tuple[int, int]:
    """Return the first code point in `utf8_bytes`, and its encoded size in bytes."""
    lead_byte = utf8_bytes & 0xFF
    if lead_byte < 0x80:
        return lead_byte, 1
    size = select(lead_byte < 0xE0, 2, select(lead_byte < 0xF0, 3, 4))
    code_point = lead_byte & (0x7F >> size)
    for i in range(1, size):
        code_point = (code_point << 6) | ((utf8_bytes >> (8 * i)) & 0x3F)
    return code_point, size
