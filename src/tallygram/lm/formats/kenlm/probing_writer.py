"""Writing KenLM's probing files, which hold one linear-probing hash table per order.

Each hash table depends only on its order and the next, and can be filled in chunks. When n-grams
are inserted in the order of our ARPA output, the bytes equal those that KenLM's `build_binary`
produces from that output.
"""

from collections.abc import Iterable
from functools import partial
from typing import IO, NamedTuple

import numpy as np

from tallygram.errors import ModelError
from tallygram.execution.chunks import write_array
from tallygram.execution.paging import allocate_array, pin_pages, reserve_working_set
from tallygram.execution.threads import map_in_order
from tallygram.files import progress
from tallygram.kernels.arrays import Bytes, Float32s, Int64s, Uint32s, WordIds
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import (
    allocate_on_stack,
    encode_float32,
    load_8_bytes,
    prefetch,
    select,
    store_8_bytes,
)
from tallygram.lm.formats.kenlm.layout import (
    DEFAULT_MULTIPLIER,
    PROBING,
    PROBING_VOCABULARY_HEADER,
    KenlmHeader,
    compute_probing_tables,
)
from tallygram.lm.model.completion import add_missing_suffixes, ensure_bigram_level
from tallygram.lm.model.enumeration import iterate_chunk_ranges, list_ngrams
from tallygram.lm.model.kenlm.backoff import SIGN_BIT
from tallygram.lm.model.kenlm.hashing import extend_key, hash_words
from tallygram.lm.model.kenlm.probing import (
    KEY_BYTES,
    ProbingTable,
    compute_initial_offset,
    find_keys,
)
from tallygram.lm.model.search import BATCH_SIZE
from tallygram.lm.model.trie import LOG10_ZERO, BackoffModel, Level
from tallygram.text.scanning import SPACE
from tallygram.text.vocabulary import Vocabulary

_PROB_SIGN_BYTE = 3  # The offset of the byte that holds the sign of a little-endian float32.


class ProbingOptions(NamedTuple):
    multiplier: float = DEFAULT_MULTIPLIER  # Hash table buckets per n-gram.
    has_strings: bool = True
    tag: bytes = b""  # From `metadata.make_header_tag`.


class _MissingSuffixError(Exception):
    """An n-gram's suffix is not in the table of the next lower order."""


def write_probing(
    model: BackoffModel, file: IO[bytes], thread_count: int, options: ProbingOptions
) -> None:
    """Write `model` with any missing suffixes added. A unigram model is written with order 2."""
    strings = format_word_strings(model.vocabulary) if options.has_strings else b""
    levels = ensure_bigram_level(model.levels)
    header = KenlmHeader(PROBING, tuple(len(level.words) for level in levels), *options)
    _, *table_specs = compute_probing_tables(header)
    max_table_bytes = max(spec.bucket_bytes * spec.bucket_count for spec in table_specs)
    task_count = reserve_working_set(max_table_bytes, "building KenLM's hash tables", thread_count)
    with progress.track_task("Writing", len(levels)) as advance:
        tables: Iterable[Bytes] = map_in_order(
            lambda order: _build_order_table(
                table_specs[order - 1], levels, order, thread_count // task_count
            ),
            range(1, len(levels) + 1),
            task_count,
        )
        # Missing suffixes are rare and are detected while filling the tables. So build all tables
        # before writing anything, and restart with the suffixes added if one is missing.
        if not model.has_all_suffixes:
            try:
                tables = list(tables)
            except _MissingSuffixError:
                return write_probing(
                    add_missing_suffixes(model, thread_count), file, thread_count, options
                )
        file.write(pack_header_and_vocabulary(header, model.vocabulary))
        for table in tables:
            write_array(table, file)
            advance(1)
    file.write(strings)
    return None


def format_word_strings(vocabulary: Vocabulary, word_ids: WordIds | None = None) -> bytes:
    """Return the words `word_ids`, or by default all in id order, each terminated by NUL."""
    word_bytes = vocabulary.word_bytes.tobytes()
    if b"\0" in word_bytes:
        raise ModelError(
            "A word of the model contains a NUL byte, which a KenLM binary cannot store. "
            "Write an ARPA or native file."
        )
    if word_ids is None:
        return word_bytes.replace(bytes([SPACE]), b"\0")
    words = word_bytes.split(bytes([SPACE]))
    return b"\0".join([*map(words.__getitem__, word_ids.tolist()), b""])


def pack_header_and_vocabulary(header: KenlmHeader, vocabulary: Vocabulary) -> bytes:
    """Return the bytes that precede the unigrams: the header and the vocabulary's hash table."""
    table = _allocate_table(compute_probing_tables(header)[0])
    hashes = hash_words(vocabulary.word_bytes, vocabulary.offsets)
    # `<unk>`, whose id is 0, has no entry.
    insert_entries(table, 0, hashes[1:], np.arange(1, len(hashes), dtype=np.int64))
    return b"".join(
        (header.pack(), PROBING_VOCABULARY_HEADER.pack(0, vocabulary.size), table.data.data)
    )


def _build_order_table(
    table_spec: ProbingTable, levels: list[Level], order: int, thread_count: int
) -> Bytes:
    """Return the bytes of one order's table. Unigrams are indexed by word id, not hashed."""
    table = _allocate_table(table_spec)
    with pin_pages(table.data):
        _fill_order_table(table, levels, order, thread_count)
    return table.data


def _fill_order_table(
    table: ProbingTable, levels: list[Level], order: int, thread_count: int
) -> None:
    level = levels[order - 1]
    is_top_order = order == len(levels)
    child_offsets = np.empty(0, np.uint32) if is_top_order else levels[order].child_offsets

    def compute_keys(length: int, first_column: int, index_range: tuple[int, int]) -> Int64s:
        return compute_ngram_keys(list_ngrams(levels, length, *index_range)[first_column:])

    def compute_entries(index_range: tuple[int, int]) -> tuple[Int64s, Int64s]:
        start, stop = index_range
        values = np.empty(stop - start, np.int64)
        probs, backoffs = level.log10_probs[start:stop], level.log10_backoffs[start:stop]
        pack_values(probs, backoffs, child_offsets[start:], order == 1, values)
        return compute_keys(order, 0, index_range), values

    for keys, values in map_in_order(compute_entries, iterate_chunk_ranges(level), thread_count):
        if order == 1:
            table.data.view(np.int64)[keys] = values
        else:
            insert_entries(table, 0, keys, values)
    if not is_top_order:
        compute_suffix_keys = partial(compute_keys, order + 1, 1)
        suffix_ranges = iterate_chunk_ranges(levels[order])
        for keys in map_in_order(compute_suffix_keys, suffix_ranges, thread_count):
            if order == 1:
                table.data[table.bucket_bytes * keys + _PROB_SIGN_BYTE] &= 0x7F
            elif not _mark_as_suffixes(table, keys):
                raise _MissingSuffixError


def _allocate_table(table_spec: ProbingTable) -> ProbingTable:
    return table_spec._replace(
        data=allocate_array(table_spec.bucket_bytes * table_spec.bucket_count, np.uint8)
    )


def compute_ngram_keys(columns: list[WordIds]) -> Int64s:
    """Return KenLM's hash key for each n-gram, given one column of word ids per position."""
    keys = columns[-1].astype(np.int64)
    _extend_keys(columns[-2::-1], keys)
    return keys


@kernel
def _extend_keys(columns: list[WordIds], keys: Int64s) -> None:
    for column in range(len(columns)):
        words = columns[column]
        for i in range(len(keys)):
            keys[i] = extend_key(keys[i], words[i])


@kernel
def pack_values(
    probs: Float32s, backoffs: Float32s, child_offsets: Uint32s, are_unigrams: bool, values: Int64s
) -> None:
    """Pack each probability (low 32 bits) and back-off weight (high 32 bits) into `values`.

    The probability's sign bit is set until `_mark_as_suffixes` clears it. A zero back-off is stored
    as -0.0 if the n-gram has no successors.
    """
    for i in range(len(probs)):
        values[i] = encode_float32(probs[i]) | select(are_unigrams and probs[i] == 0, 0, SIGN_BIT)
    for i in range(len(backoffs)):
        values[i] |= encode_backoff(backoffs[i], child_offsets[i] != child_offsets[i + 1]) << 32


@inlined
def encode_backoff(log10_backoff: float, is_history: bool) -> int:
    """Return the float32 bits that KenLM stores: finite, and -0.0 for zero unless `is_history`."""
    finite_backoff = select(log10_backoff > -np.inf, log10_backoff, LOG10_ZERO)
    signed_zero = select(is_history, 0, SIGN_BIT)
    return select(finite_backoff == 0, signed_zero, encode_float32(finite_backoff))


@kernel
def insert_entries(table: ProbingTable, first_bucket: int, keys: Int64s, values: Int64s) -> None:
    """Insert `keys` and `values` by linear probing.

    `table.data` may be a slice that starts at `first_bucket` and covers each key's initial bucket.
    """
    data, bucket_bytes, bucket_count, _ = table
    initial_offsets = allocate_on_stack(BATCH_SIZE, np.int64)
    for start in range(0, len(keys), BATCH_SIZE):
        batch_size = min(BATCH_SIZE, len(keys) - start)
        for i in range(batch_size):
            offset = compute_initial_offset(table, keys[start + i]) - first_bucket * bucket_bytes
            initial_offsets[i] = select(offset < 0, offset + bucket_count * bucket_bytes, offset)
            prefetch(data, initial_offsets[i])
            prefetch(data, initial_offsets[i] + 3 * bucket_bytes)
        for i in range(batch_size):
            offset, key, value = initial_offsets[i], keys[start + i], values[start + i]
            while load_8_bytes(data, offset):
                offset = select(offset + bucket_bytes == len(data), 0, offset + bucket_bytes)
            store_8_bytes(data, offset, key)
            if bucket_bytes == KEY_BYTES + 8:
                store_8_bytes(data, offset + KEY_BYTES, value)
            else:  # A 4-byte value is stored together with the high half of the key.
                store_8_bytes(data, offset + 4, ((key >> 32) & 0xFFFFFFFF) | (value << 32))


@kernel
def _mark_as_suffixes(table: ProbingTable, keys: Int64s) -> bool:
    """Flag each key as the suffix of a longer n-gram, by clearing its probability's sign bit.

    Return False if a key is missing.
    """
    value_offsets = allocate_on_stack(BATCH_SIZE, np.int64)
    for start in range(0, len(keys), BATCH_SIZE):
        batch = keys[start : start + BATCH_SIZE]
        find_keys(table, batch, value_offsets)
        for i in range(len(batch)):
            if value_offsets[i] < 0:
                return False
            table.data[value_offsets[i] + _PROB_SIGN_BYTE] &= 0x7F
    return True
