"""KenLM's two hash functions: of a word's bytes, and of an n-gram's ids."""

import numpy as np

from tallygram.kernels.arrays import Int64s, Text, Uint32s
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import load_8_bytes, multiply_wrapping, select

_MURMUR_MULTIPLIER = 0xC6A4A7935BD1E995 - (1 << 64)  # Kernels' integers are signed.
_KEY_FACTOR, _WORD_FACTOR = 8978948897894561157, 17894857484156487943 - (1 << 64)


@inlined
def hash_word(text: Text, start: int, length: int) -> int:
    """Return Appleby's MurmurHash64A with seed 0. It is branch-free for `length` < 16."""
    state = _multiply_by_constant(length)
    state = select(length >= 8, _mix_block(state, load_8_bytes(text, start)), state)
    for position in range(start + 8, start + length - 7, 8):
        state = _mix_block(state, load_8_bytes(text, position))
    tail = load_8_bytes(text, start + (length & -8)) & ((1 << (8 * (length & 7))) - 1)
    state = select(length & 7, _multiply_by_constant(state ^ tail), state)
    return _xor_shift(_multiply_by_constant(_xor_shift(state)))


@inlined
def extend_key(key: int, word: int) -> int:
    """Return the key of the n-gram extended by `word` on the left. A unigram's key is its id."""
    return multiply_wrapping(key, _KEY_FACTOR) ^ multiply_wrapping(word + 1, _WORD_FACTOR)


def hash_words(word_bytes: Text, offsets: Uint32s) -> Int64s:
    """Return the hash of each word. The arrays are laid out as in a `Vocabulary`."""
    hashes = np.empty(len(offsets) - 1, np.int64)
    _hash_words(offsets, hashes, word_bytes)
    return hashes


@kernel
def _hash_words(offsets: Uint32s, hashes: Int64s, word_bytes: Text) -> None:
    for i in range(len(hashes)):
        hashes[i] = hash_word(word_bytes, offsets[i], offsets[i + 1] - offsets[i] - 1)


@inlined
def _mix_block(state: int, block: int) -> int:
    return _multiply_by_constant(
        state ^ _multiply_by_constant(_xor_shift(_multiply_by_constant(block)))
    )


@inlined
def _multiply_by_constant(value: int) -> int:
    return multiply_wrapping(value, _MURMUR_MULTIPLIER)


@inlined
def _xor_shift(state: int) -> int:
    return state ^ ((state >> 47) & 0x1FFFF)  # The mask makes the signed shift a logical one.
