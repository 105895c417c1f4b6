"""A shard: the bit-packed tokens and suffix array of consecutive documents, in one buffer."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tallygram.corpus.index.suffix_sorting import sort_suffixes
from tallygram.execution.threads import map_ranges, split_range
from tallygram.kernels.arrays import (
    CACHE_LINE_BYTES,
    Bytes,
    Int64s,
    Uint32s,
    WordIds,
    allocate_zeros,
)
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import prefetch, select
from tallygram.lm.model.compact.bit_columns import BitColumn, read_bits, write_values
from tallygram.text.vocabulary import EOS

# The peak memory of `build_shard`, in bytes per token: tokens or ranks (4), sort entries (8), tie
# flags (1), histograms (1) and packed tokens (up to 4).
BUILD_BYTES_PER_TOKEN = 18

SAMPLE_STRIDE = 16  # The distance between the suffixes that have an entry in `sample_keys`.
KEY_BITS = 62  # The largest key plus 1 must fit in an int64.

_PREFETCH_DISTANCE = 16  # In samples.
_PACKING_BATCH_SIZE = 1 << 18  # A multiple of 8, so that each batch starts at a byte boundary.


class Shard(NamedTuple):
    """Views of a shard's buffer. Kernels stay within bounds whatever its content."""

    tokens: Bytes  # The ids of each document's tokens and then `EOS`, of `token_bits` each.
    positions: Bytes  # `SuffixArray.positions`, of `position_bits` each.
    bucket_offsets: Uint32s  # As in `SuffixArray`.
    # For every `SAMPLE_STRIDE`th suffix, the tokens after its first that fit in `KEY_BITS`, the
    # earliest in the highest bits. `EOS` is repeated after the end of a document.
    sample_keys: Int64s
    skip_keys: Int64s  # `sample_keys[::SAMPLE_STRIDE]`: small enough to stay in the CPU cache.
    token_bits: int
    position_bits: int
    token_count: int  # Includes each document's `EOS`.


def build_shard(tokens: WordIds, vocabulary_size: int, thread_count: int) -> Bytes:
    """Return the buffer of a shard. `tokens` is as in `Shard`, but unpacked, and is overwritten."""
    buffer = allocate_zeros(compute_shard_bytes(len(tokens), vocabulary_size), np.uint8)
    shard = view_shard(buffer, len(tokens), vocabulary_size)
    _pack_values(tokens, shard.token_bits, shard.tokens, thread_count)
    suffix_array = sort_suffixes(tokens, vocabulary_size, thread_count)
    _pack_values(suffix_array.positions, shard.position_bits, shard.positions, thread_count)
    shard.bucket_offsets[:] = suffix_array.bucket_offsets
    sample_bounds = split_range(len(shard.sample_keys), _PACKING_BATCH_SIZE // SAMPLE_STRIDE)
    map_ranges(partial(_fill_sample_keys, shard), sample_bounds, thread_count)
    shard.skip_keys[:] = shard.sample_keys[::SAMPLE_STRIDE]
    return buffer


def compute_shard_bytes(token_count: int, vocabulary_size: int) -> int:
    return _compute_section_offsets(token_count, vocabulary_size)[-1]


def view_shard(buffer: Bytes, token_count: int, vocabulary_size: int) -> Shard:
    """Return the shard in `buffer`, whose size must be that of `compute_shard_bytes`."""
    tokens, positions, offset_bytes, key_bytes, skip_bytes = (
        buffer[start:stop]
        for start, stop in pairwise(_compute_section_offsets(token_count, vocabulary_size))
    )
    return Shard(
        tokens,
        positions,
        offset_bytes.view(np.uint32)[: vocabulary_size + 1],
        key_bytes.view(np.int64)[: _count_samples(token_count)],
        skip_bytes.view(np.int64)[: _count_samples(_count_samples(token_count))],
        count_index_bits(vocabulary_size),
        count_index_bits(token_count),
        token_count,
    )


def count_index_bits(size: int) -> int:
    """Return the number of bits that any integer in `range(size)` fits in."""
    return (size - 1).bit_length()


@inlined
def get_token(shard: Shard, position: int) -> int:
    return read_bits(shard.tokens, position * shard.token_bits, shard.token_bits)


@inlined
def get_position(shard: Shard, rank: int) -> int:
    """Return the start position of the suffix at index `rank` of the suffix array."""
    return read_bits(shard.positions, rank * shard.position_bits, shard.position_bits)


def _count_samples(item_count: int) -> int:
    return -(-item_count // SAMPLE_STRIDE)


def _compute_section_offsets(token_count: int, vocabulary_size: int) -> list[int]:
    """Return the byte offsets of a shard's arrays, each aligned, and then its size."""
    offsets = [0]
    for bit_count in (
        token_count * count_index_bits(vocabulary_size),
        token_count * count_index_bits(token_count),
        32 * (vocabulary_size + 1),
        64 * _count_samples(token_count),
        64 * _count_samples(_count_samples(token_count)),
    ):
        offsets.append(offsets[-1] + -(-bit_count // (8 * CACHE_LINE_BYTES)) * CACHE_LINE_BYTES)
    return offsets


def _pack_values(values: Uint32s, width: int, output: Bytes, thread_count: int) -> None:
    def pack_batch(start: int, stop: int) -> None:
        # `write_values` overruns its output, so batches cannot be written in place concurrently.
        byte_count = -(-(stop - start) * width // 8)
        column = BitColumn(width, np.empty(0, np.int64), np.empty(byte_count + 8, np.uint8))
        write_values(values[start:stop], column)
        output[start * width // 8 :][:byte_count] = column.data[:byte_count]

    map_ranges(pack_batch, split_range(len(values), _PACKING_BATCH_SIZE), thread_count)


@kernel
def _fill_sample_keys(shard: Shard, start: int, stop: int) -> None:
    key_length = KEY_BITS // shard.token_bits
    for index in range(start, stop):
        later_position = get_position(shard, (index + _PREFETCH_DISTANCE) * SAMPLE_STRIDE)
        prefetch(shard.tokens, later_position * shard.token_bits >> 3)
        position = get_position(shard, index * SAMPLE_STRIDE)
        key, token = 0, get_token(shard, position)
        for offset in range(1, key_length + 1):
            token = select(token == EOS, EOS, get_token(shard, position + offset))
            key = (key << shard.token_bits) | token
        shard.sample_keys[index] = key
