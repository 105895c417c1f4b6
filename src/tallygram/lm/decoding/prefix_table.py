"""A hash table of every prefix of a list of strings, for scoring words while they are incomplete.

The hash is a polynomial in the bytes, so appending a suffix of any length is one multiplication and
one addition. The empty string has hash 0. Strings with equal 64-bit hashes are treated as equal.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tallygram.kernels.arrays import LOW_32_BITS, Float32s, Int64s, Text, allocate_zeros
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import decode_float32, encode_float32, multiply_wrapping, select

_HASH_BASE = 0x2545F4914F6CDD1D

_MAX_LOAD_FACTOR = 0.5
_SLOTS_PER_STRING = 4  # The initial guess. The table doubles until all prefixes fit.


class PrefixTable(NamedTuple):
    """A table with linear probing, whose slot count is a power of two.

    A slot is two int64 values. The first is a prefix's hash, or 0 if the slot is empty. The second
    has the prefix's value as a float32 in its high half, and in its low half the id of the string
    that equals the prefix, or 0 if there is none.
    """

    slots: Int64s


def build_prefix_table(strings: Sequence[bytes], ids: Int64s, values: Float32s) -> PrefixTable:
    """Return the table of all prefixes of `strings`, whose `ids` must be positive.

    `values` has an item for each byte of the concatenated strings: the value of the prefix that
    ends at that byte. A prefix of several strings gets the largest of its values.
    """
    offsets, text = np.cumsum([0, *map(len, strings)]), b"".join(strings)
    slot_count = 1 << (_SLOTS_PER_STRING * len(strings)).bit_length()
    while True:
        table = PrefixTable(allocate_zeros(2 * slot_count, np.int64))
        if _insert_prefixes(table, offsets, ids, values, text):
            return table
        slot_count *= 2


def hash_suffix(suffix: bytes) -> tuple[int, int]:
    """Return the (factor, term) for which hash(text + suffix) = hash(text) * factor + term."""
    factor, term = 1, 0
    for byte in suffix:
        factor, term = factor * _HASH_BASE % 2**64, (term * _HASH_BASE + byte + 1) % 2**64
    return factor, term


@inlined
def extend_hash(prefix_hash: int, value: int) -> int:
    """Return the hash of a prefix followed by `value`: a byte, or another integer such as an id."""
    return multiply_wrapping(prefix_hash, _HASH_BASE) + value + 1


@inlined
def compute_slot_index(key: int, slot_count: int) -> int:
    """Return the first slot to probe for `key`, among a power-of-two `slot_count`."""
    return (multiply_wrapping(key, _HASH_BASE) >> 32) & (slot_count - 1)


@inlined
def look_up_prefix(table: PrefixTable, prefix_hash: int) -> tuple[float, int]:
    """Return a prefix's value and string id, or (-inf, 0) if no string starts with it."""
    offset = _find_slot_offset(table, prefix_hash)
    entry = table.slots[offset + 1]
    return select(table.slots[offset], decode_float32(entry >> 32), -math.inf), entry & LOW_32_BITS


@inlined
def _find_slot_offset(table: PrefixTable, prefix_hash: int) -> int:
    """Return the offset in `table.slots` of the slot with `prefix_hash`, or of an empty slot."""
    offset = 2 * compute_slot_index(prefix_hash, len(table.slots) >> 1)
    while (table.slots[offset] != prefix_hash) & (table.slots[offset] != 0):
        offset = (offset + 2) & (len(table.slots) - 1)
    return offset


@kernel
def _insert_prefixes(
    table: PrefixTable, offsets: Int64s, ids: Int64s, values: Float32s, text: Text
) -> bool:
    """Insert the prefixes of each `text[offsets[i] : offsets[i + 1]]`. Return False if full."""
    remaining_capacity = int(_MAX_LOAD_FACTOR * (len(table.slots) >> 1))
    for string_index in range(len(ids)):
        prefix_hash, stop = 0, offsets[string_index + 1]
        for index in range(offsets[string_index], stop):
            prefix_hash = extend_hash(prefix_hash, text[index])
            value, string_id = look_up_prefix(table, prefix_hash)
            offset = _find_slot_offset(table, prefix_hash)
            remaining_capacity -= table.slots[offset] == 0
            if remaining_capacity < 0:
                return False
            string_id = select(index + 1 == stop, ids[string_index], string_id)
            table.slots[offset] = prefix_hash
            table.slots[offset + 1] = encode_float32(max(value, values[index])) << 32 | string_id
    return True
