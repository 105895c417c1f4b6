"""KenLM's trie layouts of bit-packed records. A child extends its parent by a word on the left."""

from typing import NamedTuple

import numpy as np

from tallygram.kernels.arrays import Bytes, Int32s, Int64s, Uint32s, WordIds
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import (
    allocate_on_stack,
    decode_float32,
    encode_float32,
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
from tallygram.lm.model.search import BATCH_SIZE

_TOP_BIT = -1 << 63
# After this many steps, interpolation search falls back to bisection. That is rare, since the keys
# (hashes, or ids in hash order) are nearly uniform.
_MAX_INTERPOLATION_STEPS = 24


class BitField(NamedTuple):
    offset: int  # In bits, from the record's start.
    bit_count: int


class PackedLevel(NamedTuple):
    """One order's n-grams, sorted by ids from right to left. Unigram i is word i."""

    data: Bytes
    entry_count: int
    record_bits: int  # The size of one record.
    word: BitField  # The first word.
    prob: BitField  # A float32 (31 bits omit the sign), or an index into `prob_values`.
    backoff: BitField
    # The low bits of the first child's index. The next record's value ends the range.
    child: BitField
    prob_values: Bytes  # Float32s, if the order is quantized.
    backoff_values: Bytes
    # Int64s. Entry h is the first record for which the high bits of the child index are h or more.
    high_starts: Bytes


@register_kenlm_layout
class PackedTrie(NamedTuple):
    id_mapping: WordIdMapping
    hashes: Bytes  # Ascending as unsigned integers. Hash i belongs to word id i + 1.
    levels: list[PackedLevel]

    @property
    def order(self) -> int:
        return len(self.levels)

    @property
    def ngram_counts(self) -> tuple[int, ...]:
        return self.id_mapping.vocabulary_size, *(level.entry_count for level in self.levels[1:])

    def list_word_hashes(self) -> Int64s:
        return self.hashes.view(np.int64)


class _SortedKeys(NamedTuple):
    """Sorted keys, each at the start of a record."""

    data: Bytes
    record_bits: int  # The size of one record, in bits.
    mask: int  # Selects the bits of the key.
    sign_flip: int  # The bit to flip for comparing them as signed numbers.
    lower_bound: float  # Bounds on the keys after `sign_flip` is applied.
    upper_bound: float


class UnpackedRecords(NamedTuple):
    words: WordIds
    probs: Uint32s  # The bits of a float32.
    backoffs: Uint32s
    children: Int64s


@kernel
def unpack_records(level: PackedLevel, first_row: int, result: UnpackedRecords) -> None:
    """Decode the records from `first_row` until `result` is full."""
    rows, stop_indices = (
        allocate_on_stack(BATCH_SIZE, np.int64),
        allocate_on_stack(BATCH_SIZE, np.int64),
    )
    for batch_start in range(0, len(result.words), BATCH_SIZE):
        row_count = min(BATCH_SIZE, len(result.words) - batch_start)
        for j in range(row_count):
            rows[j] = row = first_row + batch_start + j
            result.words[batch_start + j] = _read_field(level, row, level.word)
            result.probs[batch_start + j], result.backoffs[batch_start + j] = _read_values(
                level, row
            )
        _find_child_ranges(level, rows[:row_count], result.children[batch_start:], stop_indices)


@find_hashes.register(PackedTrie)
@kernel
def _find_hashes(model: PackedTrie, hashes: Int64s, ids: Int64s) -> None:
    stop_indices, matched_rows = (
        allocate_on_stack(BATCH_SIZE, np.int64),
        allocate_on_stack(BATCH_SIZE, np.int64),
    )
    for i in range(len(hashes)):
        ids[i], stop_indices[i] = 0, len(model.hashes) >> 3
    _search_keys(
        _SortedKeys(model.hashes, 64, -1, _TOP_BIT, -(2.0**63), 2.0**63),
        hashes,
        ids,
        stop_indices,
        matched_rows,
    )
    for i in range(len(hashes)):
        ids[i] = matched_rows[i] + 1


@match_unigrams.register(PackedTrie)
@kernel
def _match_unigrams(model: PackedTrie, words: WordIds, matches: NgramMatches) -> None:
    rows, token_indices = (
        allocate_on_stack(BATCH_SIZE, np.int64),
        allocate_on_stack(BATCH_SIZE, np.int32),
    )
    for i in range(len(words)):
        rows[i], token_indices[i] = words[i], i
        prefetch(model.levels[0].data, 16 * words[i])  # A unigram record has 16 bytes.
    _store_matches(model.levels[0], rows[: len(words)], token_indices, matches)


@extend_matches.register(PackedTrie)
@kernel
def _extend_matches(
    model: PackedTrie, length: int, words: WordIds, active_indices: Int32s, matches: NgramMatches
) -> None:
    level = model.levels[length - 1]
    query_keys, rows = (
        allocate_on_stack(BATCH_SIZE, np.int64),
        allocate_on_stack(BATCH_SIZE, np.int64),
    )
    start_indices, stop_indices = (
        allocate_on_stack(BATCH_SIZE, np.int64),
        allocate_on_stack(BATCH_SIZE, np.int64),
    )
    for j in range(len(active_indices)):
        i = active_indices[j]
        query_keys[j] = words[i - length + 1]
        start_indices[j] = min(max(matches.handles[i], 0), level.entry_count)
        stop_indices[j] = start_indices[j] + min(
            max(matches.extension_flags[i], 0), level.entry_count - start_indices[j]
        )
    keys = _SortedKeys(
        level.data,
        level.record_bits,
        (1 << level.word.bit_count) - 1,
        0,
        -1.0,
        model.id_mapping.stored_id_count,
    )
    _search_keys(keys, query_keys[: len(active_indices)], start_indices, stop_indices, rows)

    token_indices, match_count = allocate_on_stack(BATCH_SIZE, np.int32), 0
    for j in range(len(active_indices)):
        row = rows[j]
        rows[match_count], token_indices[match_count] = row, active_indices[j]
        matches.lengths[active_indices[j]] = length - (row < 0)
        match_count += row >= 0
    for j in range(match_count):
        prefetch(level.data, ((rows[j] + 2) * level.record_bits >> 3) + 7)
    _store_matches(level, rows[:match_count], token_indices, matches)


@kernel
def _search_keys(
    keys: _SortedKeys,
    query_keys: Int64s,
    start_indices: Int64s,
    stop_indices: Int64s,
    matched_rows: Int64s,
) -> None:
    """Fill `matched_rows` with each query's row within its range, or -1.

    `start_indices` and `stop_indices` are overwritten. The interpolation searches are interleaved
    and branch-free, and prefetch their next probe. Interpolation rounds to float32, so that a
    duplicated key resolves to the same row as in KenLM.
    """
    # The keys just outside each search range.
    lower_keys, upper_keys = (
        allocate_on_stack(BATCH_SIZE, np.float64),
        allocate_on_stack(BATCH_SIZE, np.float64),
    )
    active_indices, active_count = allocate_on_stack(BATCH_SIZE, np.int32), 0
    probe_rows = allocate_on_stack(BATCH_SIZE, np.int64)
    for i in range(len(query_keys)):
        matched_rows[i] = -1
        lower_keys[i] = keys.lower_bound
        upper_keys[i] = keys.upper_bound
        active_indices[active_count] = i
        active_count += start_indices[i] < stop_indices[i]
    step_count = 0
    while active_count:
        step_count += 1
        for j in range(active_count):
            i = active_indices[j]
            offset = round_to_float32((query_keys[i] ^ keys.sign_flip) - lower_keys[i])
            fraction = round_to_float32(offset / round_to_float32(upper_keys[i] - lower_keys[i]))
            fraction = select(
                (fraction >= 0) & (fraction <= 1) & (step_count <= _MAX_INTERPOLATION_STEPS),
                fraction,
                0.5,
            )
            distance = int(round_to_float32(fraction * (stop_indices[i] - start_indices[i])))
            probe_rows[j] = min(start_indices[i] + distance, stop_indices[i] - 1)
            prefetch(keys.data, probe_rows[j] * keys.record_bits >> 3)
        previous_count, active_count = active_count, 0
        for j in range(previous_count):
            active_indices[active_count] = i = active_indices[j]
            row, target = probe_rows[j], query_keys[i] ^ keys.sign_flip
            key = (_load_bits(keys.data, row * keys.record_bits) & keys.mask) ^ keys.sign_flip
            matched_rows[i] = select(key == target, row, -1)
            start = select(key <= target, row + 1, start_indices[i])
            stop = select(key >= target, row, stop_indices[i])
            start_indices[i], stop_indices[i] = start, stop
            (select(key < target, lower_keys, upper_keys))[i] = key
            active_count += start < stop


@kernel
def _store_matches(
    level: PackedLevel, rows: Int64s, token_indices: Int32s, matches: NgramMatches
) -> None:
    """Record the values and child range of `rows[j]` as the match of `token_indices[j]`."""
    start_indices, stop_indices = (
        allocate_on_stack(BATCH_SIZE, np.int64),
        allocate_on_stack(BATCH_SIZE, np.int64),
    )
    _find_child_ranges(level, rows, start_indices, stop_indices)
    for j in range(len(rows)):
        i = token_indices[j]
        matches.probs[i], matches.backoffs[i] = _read_values(level, rows[j])
        matches.handles[i] = start_indices[j]
        matches.extension_flags[i] = stop_indices[j] - start_indices[j]


@kernel
def _find_child_ranges(
    level: PackedLevel, rows: Int64s, start_indices: Int64s, stop_indices: Int64s
) -> None:
    """Fill in the range of children for each of at most `BATCH_SIZE` `rows`."""
    high_starts, high_count = level.high_starts, len(level.high_starts) >> 3
    for j in range(len(rows)):
        start_indices[j] = stop_indices[j] = 0
    remaining_count = high_count
    while remaining_count > 1:  # A batched binary search for the high bits.
        half = remaining_count >> 1
        for j in range(len(rows)):
            start_indices[j] += select(
                load_8_bytes(high_starts, 8 * (start_indices[j] + half)) <= rows[j], half, 0
            )
        remaining_count -= half
    if high_count:
        for j in range(len(rows)):
            high_bits = start_indices[j]
            while (
                high_bits + 1 < high_count
                and load_8_bytes(high_starts, 8 * (high_bits + 1)) <= rows[j] + 1
            ):
                high_bits += 1
            stop_indices[j] = high_bits
    for j in range(len(rows)):
        start_indices[j] = (start_indices[j] << level.child.bit_count) + _read_field(
            level, rows[j], level.child
        )
        stop_indices[j] = (stop_indices[j] << level.child.bit_count) + _read_field(
            level, rows[j] + 1, level.child
        )


@inlined
def round_to_float32(value: float) -> float:
    return decode_float32(encode_float32(value))


@inlined
def _read_values(level: PackedLevel, row: int) -> tuple[int, int]:
    """Return the float32 bit patterns of a record's probability and back-off weight."""
    prob, backoff = _read_field(level, row, level.prob), _read_field(level, row, level.backoff)
    if len(level.prob_values):
        prob = load_8_bytes(level.prob_values, 4 * prob)
    if len(level.backoff_values):
        backoff = load_8_bytes(level.backoff_values, 4 * backoff)
    return prob | select(level.prob.bit_count == 31, SIGN_BIT, 0), backoff


@inlined
def _read_field(level: PackedLevel, row: int, field: BitField) -> int:
    return _load_bits(level.data, row * level.record_bits + field.offset) & (
        (1 << field.bit_count) - 1
    )


@inlined
def _load_bits(data: Bytes, bit_offset: int) -> int:
    """Return the bits of `data` from `bit_offset`. At least the low 57 bits are valid."""
    return load_8_bytes(data, bit_offset >> 3) >> (bit_offset & 7)
