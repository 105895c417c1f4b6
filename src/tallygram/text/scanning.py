"""Vectorized search for the words in UTF-8 bytes. Each LF is reported as a separate word."""

from tallygram.kernels.arrays import Int32s, Text
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import (
    Vector,
    compare_in_range,
    count_ones,
    count_trailing_zeros,
    load_vector,
)

TAB, LF, CR, SPACE = b"\t\n\r "

# Values of `separators`. Words are separated by space, CR and the bytes from TAB to that value.
TEXT_SEPARATORS = CR  # All ASCII white space, including VT and FF.
ARPA_SEPARATORS = LF

WORD_BATCH_SIZE = 320  # One call of `find_words` returns fewer words than this.
_MAX_WRITES_PER_VECTOR = 64 + 8  # A word for each byte, plus the overrun of the unrolled loop.


@kernel
def find_words(text: Text, offset: int, separators: int, starts: Int32s) -> tuple[int, int]:
    """Write the next words' byte offsets to `starts`. Return their count and the next `offset`.

    `offset` is 0, or was returned by the previous call. `text` must end with white space.
    """
    word_count = 0
    follows_separator = (
        (_find_separators(load_vector(text, offset - 1, 16), separators) & 1) if offset else 1
    )
    while offset < len(text) and word_count <= WORD_BATCH_SIZE - _MAX_WRITES_PER_VECTOR:
        byte_vector = load_vector(text, offset, 64)
        separator_mask = _find_separators(byte_vector, separators)
        start_mask = (
            ~separator_mask & ((separator_mask << 1) | follows_separator)
        ) | compare_in_range(byte_vector, LF, LF)
        follows_separator = (separator_mask >> 63) & 1
        if len(text) - offset < 64:
            start_mask &= (1 << (len(text) - offset)) - 1
        end_count = word_count + count_ones(start_mask)
        while word_count < end_count:  # Unrolled by eight, so that the exit branch is predictable.
            for lane in range(8):
                starts[word_count + lane] = offset + count_trailing_zeros(start_mask)
                start_mask &= start_mask - 1
            word_count += 8
        word_count = end_count
        offset += 64
    return word_count, offset


@inlined
def get_word_length(text: Text, start: int, separators: int) -> int:
    """Return the length in bytes of the word at offset `start`, or 0 for an LF."""
    length = 0
    separator_mask = _find_separators(load_vector(text, start, 16), separators)
    while separator_mask == 0 and start + length < len(text):
        length += 16
        separator_mask = _find_separators(load_vector(text, start + length, 16), separators)
    return length + count_trailing_zeros(separator_mask)


@inlined
def _find_separators(byte_vector: Vector, separators: int) -> int:
    """Return a bit mask with bit i set if byte i is a separator."""
    return (
        compare_in_range(byte_vector, TAB, separators)
        | compare_in_range(byte_vector, CR, CR)
        | compare_in_range(byte_vector, SPACE, SPACE)
    )
