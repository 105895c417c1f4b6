"""KenLM's probing layout: one hash table per order, keyed by the hash of the full n-gram."""

from typing import NamedTuple

import numpy as np

from tallygram.kernels.arrays import LOW_32_BITS, Bytes, Int32s, Int64s, WordIds
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import (
    allocate_on_stack,
    compute_unsigned_remainder,
    load_8_bytes,
    prefetch,
    select,
)
from tallygram.lm.model.kenlm.backoff import (
    SIGN_BIT,
    NgramMatches,
    WordIdMapping,
    extend_matches,
    find_hashes,
    match_unigrams,
    register_kenlm_layout,
)
from tallygram.lm.model.kenlm.hashing import extend_key
from tallygram.lm.model.search import BATCH_SIZE

KEY_BYTES = 8

_BUCKETS_PER_STEP = 4


class ProbingTable(NamedTuple):
    """A hash table with linear probing. A bucket holds a key, 0 if it is empty, then its values.

    The values are a word's id, or an n-gram's probability and back-off weight. Below the top order,
    the probability's sign bit is set only if no longer n-gram ends with this one. The unigram table
    has no keys, and is indexed by word id.
    """

    data: Bytes
    bucket_bytes: int
    bucket_count: int
    entry_count: int


@register_kenlm_layout
class ProbingModel(NamedTuple):
    id_mapping: WordIdMapping
    words: ProbingTable
    levels: list[ProbingTable]

    @property
    def order(self) -> int:
        return len(self.levels)

    @property
    def ngram_counts(self) -> tuple[int, ...]:
        return self.id_mapping.vocabulary_size, *(table.entry_count for table in self.levels[1:])

    def list_word_hashes(self) -> Int64s:
        keys = self.words.data.view([("key", "<i8"), ("id", "<u4")])["key"]
        hashes: Int64s = keys[keys != 0]
        return hashes


@kernel
def find_keys(table: ProbingTable, keys: Int64s, value_offsets: Int64s) -> None:
    """Fill `value_offsets` with the byte offset of each key's values in `table.data`, or -1.

    There are at most `BATCH_SIZE` keys. If a key is stored twice, the first in probing order is
    found, as in KenLM. The searches are interleaved and branch-free, and prefetch their buckets.
    """
    data, bucket_bytes, bucket_count, _ = table
    bucket_offsets, active_indices = (
        allocate_on_stack(BATCH_SIZE, np.int64),
        allocate_on_stack(BATCH_SIZE, np.int32),
    )
    active_count, table_bytes = len(keys), bucket_count * bucket_bytes
    for i in range(active_count):
        bucket_offsets[i], active_indices[i] = compute_initial_offset(table, keys[i]), i
        _prefetch_buckets(table, bucket_offsets[i])
    for _ in range(0, bucket_count, _BUCKETS_PER_STEP):  # A damaged table may have no empty bucket.
        previous_count, active_count = active_count, 0
        for j in range(previous_count):
            active_indices[active_count] = i = active_indices[j]
            byte_offset, value_offset, has_empty_bucket = bucket_offsets[i], -1, False
            for _ in range(_BUCKETS_PER_STEP):
                stored_key = load_8_bytes(data, byte_offset)
                value_offset = select(
                    (stored_key == keys[i]) & (value_offset < 0),
                    byte_offset + KEY_BYTES,
                    value_offset,
                )
                has_empty_bucket |= stored_key == 0
                byte_offset = select(
                    byte_offset + bucket_bytes == table_bytes, 0, byte_offset + bucket_bytes
                )
            value_offsets[i], bucket_offsets[i] = value_offset, byte_offset
            active_count += (value_offset < 0) & (not has_empty_bucket)
        if active_count == 0:
            break
        for j in range(active_count):
            _prefetch_buckets(table, bucket_offsets[active_indices[j]])


@inlined
def compute_initial_offset(table: ProbingTable, key: int) -> int:
    """Return the byte offset of the first bucket to probe for `key`."""
    return compute_unsigned_remainder(key, table.bucket_count) * table.bucket_bytes


@inlined
def _prefetch_buckets(table: ProbingTable, byte_offset: int) -> None:
    prefetch(table.data, byte_offset)
    prefetch(table.data, byte_offset + (_BUCKETS_PER_STEP - 1) * table.bucket_bytes + KEY_BYTES - 1)


@find_hashes.register(ProbingModel)
@kernel
def _find_hashes(model: ProbingModel, hashes: Int64s, ids: Int64s) -> None:
    find_keys(model.words, hashes, ids)
    for i in range(len(hashes)):
        ids[i] = select(ids[i] < 0, 0, load_8_bytes(model.words.data, max(ids[i], 0)) & LOW_32_BITS)


@match_unigrams.register(ProbingModel)
@kernel
def _match_unigrams(model: ProbingModel, words: WordIds, matches: NgramMatches) -> None:
    table = model.levels[0]
    for i in range(len(words)):
        _store_match(matches, i, words[i], load_8_bytes(table.data, words[i] * table.bucket_bytes))


@extend_matches.register(ProbingModel)
@kernel
def _extend_matches(
    model: ProbingModel, length: int, words: WordIds, active_indices: Int32s, matches: NgramMatches
) -> None:
    table = model.levels[length - 1]
    keys, value_offsets = (
        allocate_on_stack(BATCH_SIZE, np.int64),
        allocate_on_stack(BATCH_SIZE, np.int64),
    )
    for j in range(len(active_indices)):
        keys[j] = extend_key(
            matches.handles[active_indices[j]], words[active_indices[j] - length + 1]
        )
    find_keys(table, keys[: len(active_indices)], value_offsets)
    for j in range(len(active_indices)):
        _store_match(
            matches, active_indices[j], keys[j], load_8_bytes(table.data, max(value_offsets[j], 0))
        )
        matches.lengths[active_indices[j]] = length - (value_offsets[j] < 0)


@inlined
def _store_match(matches: NgramMatches, token_index: int, key: int, packed_values: int) -> None:
    """Record a match. `packed_values` holds two float32: probability (low) and back-off."""
    matches.handles[token_index] = key
    matches.extension_flags[token_index] = ~packed_values & SIGN_BIT
    matches.probs[token_index] = packed_values | SIGN_BIT
    matches.backoffs[token_index] = packed_values >> 32
