"""Columns of bit-packed integers with constant-time random access.

A dense column gives every value the same width. A sparse column omits zeros, and has one width per
block of 64 rows. Even if a column is corrupt, reading a row stays in bounds and returns a value
below 2^32.
"""

from typing import NamedTuple

import numpy as np

from tallygram.execution.chunks import iterate_chunks
from tallygram.execution.paging import allocate_array
from tallygram.kernels.arrays import Bytes, Int64s, Uint32s
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import (
    count_leading_zeros,
    count_ones,
    load_8_bytes,
    prefetch,
    select,
    store_8_bytes,
)

BLOCK_BITS = 6
ROWS_PER_BLOCK = 1 << BLOCK_BITS

_WIDTH_BITS = 5
_WIDTH_MASK = (1 << _WIDTH_BITS) - 1


class BitColumn(NamedTuple):
    """A dense or sparse column.

    A sparse column has two `blocks` entries per block. The first has a bit set for each nonzero
    row. The second is 32 times the bit offset of the block's values, plus their width minus 1.
    """

    width: int  # From 0 to 32, if the column is dense.
    blocks: Int64s  # Empty if it is dense.
    data: Bytes


def count_blocks(row_count: int) -> int:
    return -(-row_count >> BLOCK_BITS)


def pack_column(values: Uint32s, always_sparse: bool = False) -> BitColumn:
    """Return `values` as a dense or a sparse column, whichever is smaller."""
    blocks = allocate_array(2 * count_blocks(len(values)), np.int64)
    width = bit_count = dense_width = 0
    for rows in iterate_chunks(len(values)):
        bit_count = _fill_block_headers(values[rows], _slice_blocks(blocks, rows), bit_count)
        dense_width = max(dense_width, int(values[rows].max()).bit_length())
    if dense_width * len(values) <= bit_count + 8 * blocks.nbytes and not always_sparse:
        width, bit_count, blocks = dense_width, dense_width * len(values), np.empty(0, np.int64)
    byte_count = -(-bit_count // 8)
    column = BitColumn(width, blocks, allocate_array(byte_count + 8, np.uint8))
    for rows in iterate_chunks(len(values)):
        chunk_data = column.data[rows.start * width // 8 :]  # In a sparse column, `width` is 0.
        write_values(values[rows], BitColumn(width, _slice_blocks(blocks, rows), chunk_data))
    return column._replace(data=column.data[:byte_count])


def _slice_blocks(blocks: Int64s, rows: slice) -> Int64s:
    """Return the entries of `blocks` for `rows`, which start at a multiple of `ROWS_PER_BLOCK`."""
    return blocks[2 * count_blocks(rows.start) : 2 * count_blocks(rows.stop)]


@inlined
def read_value(column: BitColumn, row: int) -> int:
    if len(column.blocks) == 0:
        return read_bits(column.data, row * column.width, column.width)
    is_stored = (get_nonzero_mask(column, row) >> (row & (ROWS_PER_BLOCK - 1))) & 1
    return (
        read_nonzero_value(column, row, count_ones(get_nonzero_mask_before(column, row)))
        & -is_stored
    )


@inlined
def prefetch_block(column: BitColumn, row: int) -> None:
    """Prefetch a row's block header or, in a dense column, its value."""
    if len(column.blocks) == 0:
        prefetch(column.data, row * column.width >> 3)
    else:
        prefetch(column.blocks, 2 * (row >> BLOCK_BITS))


@inlined
def prefetch_values(column: BitColumn, first_row: int, last_row: int) -> None:
    """Prefetch the values of rows in one block. Call this some time after `prefetch_block`."""
    start_bit, stop_bit = first_row * column.width, last_row * column.width
    if len(column.blocks):
        start_bit, _ = _locate_value(
            column, first_row, count_ones(get_nonzero_mask_before(column, first_row))
        )
        stop_bit, _ = _locate_value(
            column, first_row, count_ones(get_nonzero_mask_before(column, last_row))
        )
    prefetch(column.data, start_bit >> 3)
    prefetch(column.data, (start_bit + stop_bit) >> 4)
    prefetch(column.data, (stop_bit >> 3) + 7)


@inlined
def get_nonzero_mask(column: BitColumn, row: int) -> int:
    """Return the bit mask of the nonzero rows in the block of `row`. `column` must be sparse."""
    return int(column.blocks[2 * (row >> BLOCK_BITS)])


@inlined
def get_nonzero_mask_before(column: BitColumn, row: int) -> int:
    """Return `get_nonzero_mask` with only the bits of the rows before `row`."""
    return get_nonzero_mask(column, row) & ~(-1 << (row & (ROWS_PER_BLOCK - 1)))


@inlined
def read_nonzero_value(column: BitColumn, row: int, rank: int) -> int:
    """Return the nonzero value with zero-based `rank` in the block of `row`."""
    bit_offset, width = _locate_value(column, row, rank)
    return read_bits(column.data, bit_offset, width)


@inlined
def _locate_value(column: BitColumn, row: int, rank: int) -> tuple[int, int]:
    """Return the bit offset and width of the nonzero value with `rank` in the block of `row`."""
    entry = column.blocks[2 * (row >> BLOCK_BITS) + 1]
    width = (entry & _WIDTH_MASK) + 1
    return (entry >> _WIDTH_BITS) + rank * width, width


@inlined
def read_bits(data: Bytes, bit_offset: int, width: int) -> int:
    """Return the `width` bits from `bit_offset`. Bits beyond the end of `data` are zero."""
    return (load_8_bytes(data, bit_offset >> 3) >> (bit_offset & 7)) & ~(-1 << width)


@kernel
def _fill_block_headers(values: Uint32s, blocks: Int64s, first_bit: int) -> int:
    """Fill a sparse column's `blocks` for values from `first_bit`. Return their end bit offset."""
    bit_count = first_bit
    for block_index in range(len(blocks) >> 1):
        block_values = values[block_index * ROWS_PER_BLOCK : (block_index + 1) * ROWS_PER_BLOCK]
        nonzero_mask = 0
        bit_union = 1
        for i in range(len(block_values)):
            nonzero_mask |= select(block_values[i], 1 << i, 0)
            bit_union |= block_values[i]
        width = 64 - count_leading_zeros(bit_union)
        blocks[2 * block_index], blocks[2 * block_index + 1] = (
            nonzero_mask,
            (bit_count << _WIDTH_BITS) + width - 1,
        )
        bit_count += width * count_ones(nonzero_mask)
    return bit_count


@kernel
def write_values(values: Uint32s, column: BitColumn) -> None:
    """Pack `values` into `column.data`, which must have eight bytes of padding."""
    first_bit = _locate_value(column, 0, 0)[0] if len(column.blocks) else 0
    byte_offset, pending_bit_count = first_bit >> 3, first_bit & 7
    pending_bits = read_bits(column.data, 8 * byte_offset, pending_bit_count)
    for start in range(0, len(values), ROWS_PER_BLOCK):
        width, zero_width = column.width, column.width
        if len(column.blocks):
            width, zero_width = _locate_value(column, start, 0)[1], 0
        for row in range(start, min(start + ROWS_PER_BLOCK, len(values))):
            pending_bits |= values[row] << pending_bit_count
            store_8_bytes(column.data, byte_offset, pending_bits)
            pending_bit_count += select(values[row], width, zero_width)
            byte_offset += pending_bit_count >> 3
            pending_bits >>= pending_bit_count & -8
            pending_bit_count &= 7
