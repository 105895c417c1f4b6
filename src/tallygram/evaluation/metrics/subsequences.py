"""Lengths of longest common subsequences, by Hyyrö's (2004) bit-parallel algorithm."""

import numpy as np

from tallygram.evaluation.sequences import SymbolSequences
from tallygram.kernels.arrays import Bytes, Int32s, Int64s
from tallygram.kernels.kernel import kernel
from tallygram.kernels.primitives import count_ones

_BLOCK_LENGTH = 62  # Symbols per bit vector. A sum of two vectors then fits in a signed int64.
_BLOCK_MASK = (1 << _BLOCK_LENGTH) - 1


def compute_lcs_lengths(first: SymbolSequences, second: SymbolSequences) -> Int32s:
    """Return the length of the longest common subsequence of each pair of lines."""
    symbol_count = 1 + max(int(text.symbols.max(initial=0)) for text in (first, second))
    lengths = np.zeros(len(first.starts) - 1, np.int32)
    carries = np.empty(second.lengths.max(), np.uint8)
    _fill_lcs_lengths(first, second, np.zeros(symbol_count, np.int64), carries, lengths)
    return lengths


@kernel
def _fill_lcs_lengths(
    first: SymbolSequences,
    second: SymbolSequences,
    position_masks: Int64s,
    carries: Bytes,
    lengths: Int32s,
) -> None:
    """Add each pair's length to `lengths`, processing the first line one block at a time.

    `position_masks`, all zeros between blocks, has a bit for each position of a symbol in the
    block. `carries` passes the carry bit of each addition on to the next block.
    """
    for line in range(len(lengths)):
        first_symbols = first.symbols[first.starts[line] : first.starts[line + 1]]
        second_symbols = second.symbols[second.starts[line] : second.starts[line + 1]]
        for index in range(len(second_symbols)):
            carries[index] = 0
        for start in range(0, len(first_symbols), _BLOCK_LENGTH):
            block_length = min(_BLOCK_LENGTH, len(first_symbols) - start)
            for index in range(block_length):
                position_masks[first_symbols[start + index]] |= 1 << index
            # A zero bit marks a position of the block at which the subsequence's length increases.
            unmatched = _BLOCK_MASK
            for index in range(len(second_symbols)):
                matches = unmatched & position_masks[second_symbols[index]]
                total = unmatched + matches + carries[index]
                carries[index] = total >> _BLOCK_LENGTH
                unmatched = (total | (unmatched - matches)) & _BLOCK_MASK
            lengths[line] += _BLOCK_LENGTH - count_ones(unmatched)
            for index in range(block_length):
                position_masks[first_symbols[start + index]] = 0
