"""The input to counting: the window of up to `order` tokens that ends at each token.

With characters and other small alphabets, windows repeat many times. Merging the duplicates in a
hash table first leaves far fewer to sort.
"""

from typing import NamedTuple

import numpy as np

from tallygram.execution.threads import map_ranges, split_range
from tallygram.kernels.arrays import Array, Int64s, Uint32s, WordIds, allocate_empty, allocate_zeros
from tallygram.kernels.kernel import kernel
from tallygram.kernels.primitives import allocate_on_stack, multiply_wrapping, prefetch, select
from tallygram.text.vocabulary import BOS, EOS

# Duplicates are merged only for at least this many tokens, with word ids of at most this many bits.
_MIN_TOKEN_COUNT = 1 << 16
_MAX_WORD_BITS = 14
_MIN_TOKENS_PER_WINDOW = 3  # Merging is abandoned if windows repeat less often on average.
_MAX_TABLE_BITS = 21  # Log2 of the maximum number of slots in a hash table.
_TOKENS_PER_CHUNK = 1 << 17
_BATCH_SIZE = 256  # The number of hash slots that are prefetched together.
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D  # The multiplier of the xorshift64* generator.


class Windows(NamedTuple):
    """Window i ends at `tokens[(i + 1) << stride_bits]`, and occurs `weights[i]` times.

    If `weights` is empty, each occurs once. A window is truncated at `<s>`, which always follows
    `</s>`.
    """

    tokens: WordIds
    stride_bits: int
    weights: Uint32s


def find_windows(tokens: Array, vocabulary_size: int, order: int, threads: int) -> Windows:
    """Return the windows of `tokens`, with duplicates merged if there are enough of them."""
    word_bits = (vocabulary_size - 1).bit_length()
    if len(tokens) >= _MIN_TOKEN_COUNT and word_bits <= _MAX_WORD_BITS and word_bits * order <= 63:
        tables_by_chunk = map_ranges(
            lambda start, stop: _merge_windows(tokens[:stop], max(start, 1), word_bits, order),
            split_range(len(tokens), max(-(-len(tokens) // threads), _MIN_TOKEN_COUNT)),
            threads,
        )
        if all(tables_by_chunk):
            return _unpack_windows(
                np.concatenate([rows for tables in tables_by_chunk for rows in tables]),
                word_bits,
                order,
            )
    return Windows(tokens.astype(np.uint32, copy=False), 0, np.empty(0, np.uint32))


def _merge_windows(tokens: Array, start: int, word_bits: int, order: int) -> list[Int64s]:
    """Return tables of (packed window, weight) rows, or [] if too few windows repeat.

    A window may occur in several tables.
    """
    tables, position = [], start
    table_bits = min(max((len(tokens) - start).bit_length() - 2, 10), _MAX_TABLE_BITS)
    while position < len(tokens):
        table, table_start = allocate_zeros(2 << table_bits, np.int64), position
        free_slots = np.array([len(table) // 4], np.int64)  # A maximum load factor of one half.
        while free_slots[0] > 0 and position < len(tokens):
            history_length = min(position, order)
            chunk = tokens[position - history_length : position + _TOKENS_PER_CHUNK].astype(
                np.uint32, copy=False
            )
            position += (
                _count_windows(chunk, history_length, word_bits, order, free_slots, table)
                - history_length
            )
        rows = table.reshape(-1, 2)
        tables.append(rows.take(np.flatnonzero(rows[:, 1] != 0), axis=0))
        has_few_repeats = position - table_start < _MIN_TOKENS_PER_WINDOW * len(tables[-1])
        if position < len(tokens) and has_few_repeats:
            return []
    return tables


def _unpack_windows(rows: Int64s, word_bits: int, order: int) -> Windows:
    """Convert (packed window, weight) rows to `Windows`, with a power-of-two stride."""
    stride_bits = (order - 1).bit_length()
    unpacked = allocate_empty(1 + (len(rows) << stride_bits), np.uint32)
    _unpack_tokens(rows.reshape(-1), word_bits, order, stride_bits, unpacked)
    return Windows(unpacked, stride_bits, rows[:, 1].astype(np.uint32))


@kernel
def _unpack_tokens(
    rows: Int64s, word_bits: int, order: int, stride_bits: int, tokens: WordIds
) -> None:
    """Write the word ids of each packed window to `tokens`, in the layout of `Windows`."""
    for row in range(len(rows) >> 1):
        for distance in range(order):
            word = (rows[2 * row] >> (word_bits * distance)) & ((1 << word_bits) - 1)
            tokens[((row + 1) << stride_bits) - distance] = word


@kernel
def _count_windows(
    tokens: WordIds, position: int, word_bits: int, order: int, free_slots: Int64s, table: Int64s
) -> int:
    """Count packed windows from `position` until `free_slots[0]` new ones have been inserted.

    Return the position reached. `table` holds a (key, count) pair per slot.
    """
    keys, slots = allocate_on_stack(_BATCH_SIZE, np.int64), allocate_on_stack(_BATCH_SIZE, np.int64)
    key_mask, slot_mask = (1 << (word_bits * order)) - 1, len(table) - 2
    sentence_start_key = ((EOS << word_bits) | BOS) & key_mask
    key = 0
    for i in range(max(position - order, 0), position):
        key = select(
            tokens[i] == BOS, sentence_start_key, ((key << word_bits) | tokens[i]) & key_mask
        )
    used_slot_count = 0
    while position < len(tokens) and used_slot_count < free_slots[0]:
        batch_length = min(_BATCH_SIZE, len(tokens) - position)
        for i in range(batch_length):
            token = tokens[position + i]
            key = select(token == BOS, sentence_start_key, ((key << word_bits) | token) & key_mask)
            slot = (multiply_wrapping(key ^ (key >> 29), _HASH_MULTIPLIER) >> 40) & slot_mask
            prefetch(table, slot)
            keys[i], slots[i] = key, slot
        for i in range(batch_length):
            slot = slots[i]
            while table[slot] != keys[i] and table[slot + 1]:
                slot = (slot + 2) & slot_mask
            used_slot_count += table[slot + 1] == 0
            table[slot] = keys[i]
            table[slot + 1] += 1
        position += batch_length
    free_slots[0] -= used_slot_count
    return position
