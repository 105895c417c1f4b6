"""The offsets and sizes of the sections of a version 5 KenLM binary, derived from its header."""

import struct
from typing import NamedTuple

import numpy as np

from tallygram.files.signatures import KENLM_MAGIC
from tallygram.kernels.arrays import Bytes
from tallygram.lm.model.kenlm.probing import KEY_BYTES, ProbingTable
from tallygram.lm.model.kenlm.trie import BitField, PackedLevel

# The magic string, then test values that reveal the writer's byte order and type sizes.
SIGNATURE = struct.pack(
    "<56s3f3IQ", KENLM_MAGIC + b" format version 5\n", 0, 1, -0.5, 1, 2**32 - 1, 0, 1
)
# Signature, order, tag, multiplier, model type, `has_strings` and search version. One uint64 count
# per order follows.
FIXED_HEADER = struct.Struct("<88sB3sfI?3xI")
TAG_SLICE = slice(89, 92)  # Padding, which KenLM ignores. We store `make_header_tag` in it.
PROBING_VOCABULARY_HEADER = struct.Struct("<II")  # Version (0) and number of word ids.
TRIE_VOCABULARY_HEADER = struct.Struct("<Q")  # The number of hashes.
QUANTIZATION_HEADER = struct.Struct("<3B5x")  # Version (2), probability bits and back-off bits.
COMPRESSION_HEADER = struct.Struct("<2B")  # Version (0) and maximum high bits of a child pointer.

DEFAULT_MULTIPLIER = 1.5
MAX_QUANTIZED_BITS = 25
MAX_HIGH_BITS = 255  # The highest limit that a compression header can store.
_QUANTIZATION_VERSION = 2

MODEL_TYPES = range(6)
PROBING, REST_PROBING, TRIE, QUANTIZED_TRIE, ARRAY_TRIE, QUANTIZED_ARRAY_TRIE = MODEL_TYPES

_NO_BYTES = np.empty(0, np.uint8)


class KenlmHeader(NamedTuple):
    """The header of a KenLM binary. `model_type` is one of `MODEL_TYPES`."""

    model_type: int
    ngram_counts: tuple[int, ...]
    multiplier: float = DEFAULT_MULTIPLIER  # Hash table buckets per entry.
    has_strings: bool = True  # Whether the file ends with the vocabulary's words.
    tag: bytes = b""  # The bytes at `TAG_SLICE`.

    @property
    def is_trie(self) -> bool:
        return self.model_type >= TRIE

    @property
    def is_quantized(self) -> bool:
        return self.model_type in (QUANTIZED_TRIE, QUANTIZED_ARRAY_TRIE)

    @property
    def is_compressed(self) -> bool:
        return self.model_type in (ARRAY_TRIE, QUANTIZED_ARRAY_TRIE)

    def pack(self) -> bytes:
        order = len(self.ngram_counts)
        fixed_header = FIXED_HEADER.pack(
            SIGNATURE,
            order,
            self.tag,
            self.multiplier,
            self.model_type,
            self.has_strings,
            self.is_trie,
        )
        return fixed_header + struct.pack(f"<{order}Q4x", *self.ngram_counts)


class TriePacking(NamedTuple):
    """The bit widths of a trie, which are stored in its sections and not in the header."""

    prob_bits: int | None = None  # None if the values are not quantized.
    backoff_bits: int | None = None
    # The most high bits of a child pointer that are moved to a table. None if there is no table.
    max_high_bits: int | None = None

    @property
    def model_type(self) -> int:
        if self.max_high_bits is None:
            return TRIE if self.prob_bits is None else QUANTIZED_TRIE
        return ARRAY_TRIE if self.prob_bits is None else QUANTIZED_ARRAY_TRIE


class ByteCursor:
    """Reads consecutive sections. Past the end, reads are truncated but `offset` still advances."""

    def __init__(self, data: Bytes = _NO_BYTES, offset: int = 0) -> None:
        self.data, self.offset = data, offset

    def peek_bytes(self, size: int) -> Bytes:
        return self.data[self.offset : self.offset + size]

    def read_bytes(self, size: int) -> Bytes:
        self.offset += size
        return self.data[self.offset - size : self.offset]

    def read_fields(self, record_format: struct.Struct) -> tuple[int, ...]:
        return record_format.unpack(
            self.read_bytes(record_format.size).tobytes().ljust(record_format.size, b"\0")
        )


def compute_probing_tables(header: KenlmHeader) -> list[ProbingTable]:
    """Return the vocabulary's table, then each order's, in file order and without data."""

    def make_table(bucket_bytes: int, entry_count: int) -> ProbingTable:
        with np.errstate(over="ignore"):
            scaled_count = np.float32(header.multiplier) * np.float32(entry_count)
        return ProbingTable(
            _NO_BYTES,
            bucket_bytes,
            max(entry_count + 1, int(min(float(scaled_count), 2.0**64))),
            entry_count,
        )

    unigram_count, *middle_counts, top_count = header.ngram_counts
    value_bytes = 12 if header.model_type == REST_PROBING else 8
    return [
        make_table(KEY_BYTES + 4, unigram_count),
        ProbingTable(_NO_BYTES, value_bytes, unigram_count + 1, unigram_count),
        *(make_table(KEY_BYTES + value_bytes, ngram_count) for ngram_count in middle_counts),
        make_table(KEY_BYTES + 4, top_count),
    ]


class TrieSections(NamedTuple):
    hash_count: int
    hashes: Bytes
    levels: list[PackedLevel]
    has_known_versions: bool
    # The bytes of the three kinds of section header. Those that the layout lacks are empty.
    vocabulary_header: Bytes
    quantization_header: Bytes
    compression_headers: list[Bytes]


def view_trie_sections(
    header: KenlmHeader, cursor: ByteCursor, packing: TriePacking | None = None
) -> TrieSections:
    """Return views of a trie's sections, advancing `cursor` past them.

    To compute the size of a trie without a file, pass an empty cursor and `packing`. To write one,
    pass a cursor on zeroed bytes and `packing`.
    """
    unigram_count, *higher_counts = header.ngram_counts
    vocabulary_header = cursor.peek_bytes(TRIE_VOCABULARY_HEADER.size)
    quantization_header, compression_headers = _NO_BYTES, []
    (hash_count,) = cursor.read_fields(TRIE_VOCABULARY_HEADER)
    hashes = cursor.read_bytes(8 * unigram_count)[:-8]
    max_high_bits, has_known_versions = packing.max_high_bits if packing else None, True
    quantization_tables = [(_NO_BYTES, _NO_BYTES)] * len(higher_counts)
    prob_bits, backoff_bits = 31, 32  # A probability is stored without its sign bit.
    if header.is_quantized:
        quantization_header = cursor.peek_bytes(QUANTIZATION_HEADER.size)
        version, *stored_bits = cursor.read_fields(QUANTIZATION_HEADER)
        prob_bits, backoff_bits = stored_bits
        if packing and packing.prob_bits and packing.backoff_bits:
            prob_bits, backoff_bits = packing.prob_bits, packing.backoff_bits
        has_known_versions = (
            version == _QUANTIZATION_VERSION
            and 1 <= min(stored_bits) <= max(stored_bits) <= MAX_QUANTIZED_BITS
        )
        quantization_tables = [
            (cursor.read_bytes(4 << prob_bits), cursor.read_bytes(4 << backoff_bits))
            for _ in higher_counts[1:]
        ]
        quantization_tables.append((cursor.read_bytes(4 << prob_bits), _NO_BYTES))

    # A unigram record has 128 bits: a probability, a back-off weight and a child pointer.
    unigram_fields = BitField(0, 0), BitField(0, 32), BitField(32, 32), BitField(64, 56)
    levels = [
        PackedLevel(
            cursor.read_bytes(16 * (unigram_count + 2)),
            unigram_count,
            128,
            *unigram_fields,
            *[_NO_BYTES] * 3,
        )
    ]
    for ngram_count, child_count, tables in zip(
        higher_counts, [*higher_counts[1:], None], quantization_tables, strict=True
    ):
        child_bits, high_starts = (child_count or 0).bit_length(), _NO_BYTES
        if header.is_compressed and child_count is not None:
            start = cursor.offset
            compression_headers.append(cursor.peek_bytes(COMPRESSION_HEADER.size))
            version, stored_max_high_bits = cursor.read_fields(COMPRESSION_HEADER)
            has_known_versions &= version == 0
            max_high_bits = stored_max_high_bits if max_high_bits is None else max_high_bits
            child_bits -= _choose_high_bits(ngram_count, child_count, max_high_bits)
            size = 8 * ((child_count >> child_bits) + 1)
            high_starts = ByteCursor(cursor.data, start + -start % 8 + 8).read_bytes(size)
            cursor.offset = start + size + 15  # The 8-byte header, and 7 bytes for alignment.
        word_field = BitField(0, unigram_count.bit_length())
        level_backoff_bits = 0 if child_count is None else backoff_bits
        if header.is_quantized:
            backoff_field = BitField(word_field.bit_count, level_backoff_bits)
            prob_field = BitField(word_field.bit_count + level_backoff_bits, prob_bits)
        else:
            prob_field = BitField(word_field.bit_count, prob_bits)
            backoff_field = BitField(word_field.bit_count + prob_bits, level_backoff_bits)
        child_field = BitField(word_field.bit_count + prob_bits + level_backoff_bits, child_bits)
        record_bits = sum(child_field)  # The offset of the last field, plus its width.
        data = cursor.read_bytes(((ngram_count + 1) * record_bits + 7) // 8 + 8)
        levels.append(
            PackedLevel(
                data,
                ngram_count,
                record_bits,
                word_field,
                prob_field,
                backoff_field,
                child_field,
                *tables,
                high_starts,
            )
        )
    return TrieSections(
        hash_count,
        hashes,
        levels,
        has_known_versions,
        vocabulary_header,
        quantization_header,
        compression_headers,
    )


def write_section_headers(sections: TrieSections, packing: TriePacking) -> None:
    """Fill the section headers of a trie that is being written."""
    hash_count = sections.levels[0].entry_count - 1  # `<unk>` has no hash.
    TRIE_VOCABULARY_HEADER.pack_into(sections.vocabulary_header.data, 0, hash_count)
    if len(sections.quantization_header):
        fields = (_QUANTIZATION_VERSION, packing.prob_bits, packing.backoff_bits)
        QUANTIZATION_HEADER.pack_into(sections.quantization_header.data, 0, *fields)
    for header_bytes in sections.compression_headers:
        COMPRESSION_HEADER.pack_into(header_bytes.data, 0, 0, packing.max_high_bits)


def compute_model_bytes(header: KenlmHeader, packing: TriePacking) -> int:
    """Return the size of a KenLM binary, excluding its header and word strings."""
    if not header.is_trie:
        return PROBING_VOCABULARY_HEADER.size + sum(
            table.bucket_bytes * table.bucket_count for table in compute_probing_tables(header)
        )
    view_trie_sections(header, cursor := ByteCursor(), packing)
    return cursor.offset


def _choose_high_bits(record_count: int, child_count: int, max_high_bits: int) -> int:
    """Return how many high bits of each child pointer to move to a table to minimize the size."""
    pointer_bits = child_count.bit_length()
    return min(
        range(min(pointer_bits, max_high_bits) + 1),
        key=lambda high_bits: (
            64 * (child_count >> (pointer_bits - high_bits)) - (record_count + 1) * high_bits
        ),
    )
