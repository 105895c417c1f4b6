"""Clipped n-gram match counts between an output and its references."""

from collections.abc import Sequence

import numpy as np

from tallygram.evaluation.sequences import SymbolSequences
from tallygram.kernels.arrays import Array, Int32s, Int64s
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import count_leading_zeros, multiply_wrapping

_HASH_MULTIPLIER = 0x2545F4914F6CDD1D  # An odd constant for multiplicative hashing.
# The field offsets within a hash table slot, and the slot's size.
_KEY, _OUTPUT_COUNT, _REFERENCE_COUNT, _MATCH_COUNT, _SLOT_SIZE = range(5)


def count_matches(
    output: SymbolSequences, references: Sequence[SymbolSequences], max_order: int
) -> Array:
    """Return int32 match counts, shaped (max_order, lines).

    Each n-gram's count is clipped to its highest count in any one reference.
    """
    max_length = max(int(text.lengths.max()) for text in (output, *references))
    match_counts = np.zeros((max_order, len(output.starts) - 1), np.int32)
    # A line's slot count is a power of two, and at most 4 times the line's length.
    table = np.empty(_SLOT_SIZE * 4 * (max_length + 1), np.int64)
    slots = np.empty((len(references) + 1) * max_length, np.int32)
    _match_lines(output, list(references), max_order, table, slots, match_counts.reshape(-1))
    return match_counts


def count_ngrams(text: SymbolSequences, max_order: int) -> Array:
    """Return the number of n-grams, shaped (max_order, lines)."""
    counts: Array = np.maximum(text.lengths - np.arange(max_order)[:, None], 0)
    return counts


@kernel
def _match_lines(
    output: SymbolSequences,
    references: list[SymbolSequences],
    max_order: int,
    table: Int64s,
    slots: Int32s,
    match_counts: Int32s,
) -> None:
    """Add each line's match counts to `match_counts`, a flattened (max_order, lines) array.

    An n-gram's hash key combines its last symbol with the slot of its prefix at the previous order.
    `slots` stores that slot for each position of the output, then of each reference.
    """
    line_count, max_length = len(output.starts) - 1, len(slots) // (len(references) + 1)
    for line in range(line_count):
        symbols = output.symbols[output.starts[line] : output.starts[line + 1]]
        hash_bits = 65 - count_leading_zeros(len(symbols))  # A load factor below 1/2.
        for order_index in range(min(max_order, len(symbols))):
            for index in range(_SLOT_SIZE << hash_bits):
                table[index] = 0
            for position in range(len(symbols) - order_index):
                key = _make_key(
                    slots[position] if order_index else 0, symbols[position + order_index]
                )
                slots[position] = slot = _find_slot(table, hash_bits, key)
                table[slot + _KEY] = key
                table[slot + _OUTPUT_COUNT] += 1
            for reference_index in range(len(references)):
                text = references[reference_index]
                match_counts[order_index * line_count + line] += _match_reference(
                    text.symbols[text.starts[line] : text.starts[line + 1]],
                    order_index,
                    reference_index,
                    table,
                    hash_bits,
                    slots[(reference_index + 1) * max_length :],
                )


@inlined
def _match_reference(
    symbols: Int32s,
    order_index: int,
    reference_index: int,
    table: Int64s,
    hash_bits: int,
    slots: Int32s,
) -> int:
    """Return the number of matches that this reference adds to those of earlier references."""
    if reference_index:
        for slot in range(0, _SLOT_SIZE << hash_bits, _SLOT_SIZE):
            table[slot + _REFERENCE_COUNT] = 0
    added_count = 0
    for position in range(len(symbols) - order_index):
        if order_index and slots[position] < 0:
            continue
        slot = _find_slot(
            table,
            hash_bits,
            _make_key(slots[position] if order_index else 0, symbols[position + order_index]),
        )
        slots[position] = slot if table[slot + _KEY] else -1
        table[slot + _REFERENCE_COUNT] += 1
        is_new_match = table[slot + _MATCH_COUNT] < min(
            table[slot + _REFERENCE_COUNT], table[slot + _OUTPUT_COUNT]
        )
        table[slot + _MATCH_COUNT] += is_new_match
        added_count += is_new_match
    return added_count


@inlined
def _make_key(prefix_slot: int, symbol: int) -> int:
    """Return a nonzero hash key; 0 marks an empty slot."""
    return (prefix_slot << 32) | (symbol + 1)


@inlined
def _find_slot(table: Int64s, hash_bits: int, key: int) -> int:
    """Return the offset of the slot that holds `key`, or of the empty slot for inserting it."""
    mask = (1 << hash_bits) - 1
    index = (multiply_wrapping(key, _HASH_MULTIPLIER) >> (64 - hash_bits)) & mask
    while table[_SLOT_SIZE * index] != 0 and table[_SLOT_SIZE * index] != key:
        index = (index + 1) & mask
    return _SLOT_SIZE * index
