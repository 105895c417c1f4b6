"""TREC relevance judgments (qrels) and runs, from files or from nested mappings."""

import os
from collections.abc import Iterable, Mapping
from itertools import chain
from numbers import Real
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import numpy as np

from tallygram.errors import OptionError, TextError
from tallygram.evaluation.readers.item_files import ItemFile
from tallygram.evaluation.readers.items import factorize_values
from tallygram.evaluation.readers.request import ItemSource, is_path
from tallygram.execution.threads import map_in_order
from tallygram.files.reading import count_lines
from tallygram.kernels.arrays import LOW_32_BITS, Array, Float32s, Int32s, Int64s, Text
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import load_8_bytes, multiply_wrapping
from tallygram.text.decimals import read_number
from tallygram.text.scanning import CR, LF, SPACE, TAB, get_word_length

_COMMENT = ord("#")
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D
_BEIR_HEADER = ["query-id", "corpus-id", "score"]


class TrecLayout(NamedTuple):
    """The fields of a line, by index. The query is field 0."""

    document_field: int
    value_field: int
    min_field_count: int
    max_field_count: int


QRELS_LAYOUT = TrecLayout(2, 3, 4, 4)
RUN_LAYOUT = TrecLayout(2, 4, 6, 1 << 30)  # trec_eval ignores fields after the sixth.
_TRIPLE_LAYOUT = TrecLayout(1, 2, 3, 3)  # BEIR's qrels, and converted mappings.
_FIELD_NAMES = {
    QRELS_LAYOUT: "query iteration document relevance",
    RUN_LAYOUT: "query Q0 document rank score tag",
    _TRIPLE_LAYOUT: "query document value",
}


class TrecRows(NamedTuple):
    """A qrels file or a run. The arrays have one element per (query, document) pair."""

    source: str
    format: str
    query_names: list[str]  # In order of first appearance.
    query_indices: Array
    pair_hashes: Array  # int64 hashes of (query, document), which are distinct.
    values: Array  # float32, like trec_eval 9: the relevance grade or the retrieval score.
    blocks: list[bytes]  # The text, in blocks of complete lines.
    document_positions: Array  # Where each document's name starts: block index << 32 | offset.
    skipped_line_count: int

    def get_documents(self, row_indices: Array) -> list[bytes]:
        """Return the names of the documents in these rows."""
        positions = self.document_positions[row_indices]
        blocks = map(self.blocks.__getitem__, (positions >> 32).tolist())
        return [
            block[offset : block.index(b"\n", offset)].split(None, 1)[0]
            for block, offset in zip(blocks, (positions & LOW_32_BITS).tolist(), strict=True)
        ]

    def format_location(self, row_index: int) -> str:
        if self.format == "python":
            return f"{self.source}, query {self.query_names[self.query_indices[row_index]]!r:.60}"
        block_index, offset = divmod(int(self.document_positions[row_index]), 1 << 32)
        return f"{self.source}, line {_get_line_number(self.blocks, block_index, offset)}"


class _ParsedRows(NamedTuple):
    """The kernel's output, with one element per line."""

    document_offsets: Int64s  # -1 for a blank line or a comment.
    query_hashes: Int64s
    pair_hashes: Int64s
    values: Float32s


class _ParsedBlock(NamedTuple):
    """The rows of one block of text. A query group is a run of consecutive rows of one query."""

    text: bytes
    line_count: int
    error_offset: int  # Where the first invalid line starts, or -1.
    document_positions: Array
    pair_hashes: Array
    values: Array
    group_queries: list[bytes]
    group_sizes: Array


def read_trec_rows(
    source: ItemSource, name: str, layout: TrecLayout, encoding: str, thread_count: int
) -> TrecRows:
    """Read a file with the given `layout`, or a mapping `{query: {document: number}}`."""
    texts: Iterable[bytes]
    if is_path(source):
        file = ItemFile(os.fspath(source), encoding)
        name, format, texts = file.name, "trec", file.blocks
        if layout == QRELS_LAYOUT and file.head and file.head[0].split() == _BEIR_HEADER:
            layout = _TRIPLE_LAYOUT
            texts = chain([b"#" + next(file.blocks)], texts)  # Turns the header into a comment.
    else:
        format, layout, texts = "python", _TRIPLE_LAYOUT, [_encode_mapping(source, name)]
    blocks = []
    for block in map_in_order(
        lambda item: _parse_block(*item, layout), enumerate(texts), thread_count
    ):
        blocks.append(block)
        if (offset := block.error_offset) >= 0:
            line = block.text[offset : block.text.index(b"\n", offset)].decode()
            line_number = _get_line_number([block.text for block in blocks], -1, offset)
            location = name if format == "python" else f"{name}, line {line_number}"
            raise TextError(
                f"{location}: expected `{_FIELD_NAMES[layout]}` with a valid number, got "
                f"{line!r:.100}. Pass the relevance judgments first, and then the runs."
            )
    if not (row_count := sum(len(block.values) for block in blocks)):
        raise TextError(f"{name}: there are no lines of the form `{_FIELD_NAMES[layout]}`.")
    group_query_indices, queries = factorize_values(
        [query for block in blocks for query in block.group_queries]
    )
    group_sizes = np.concatenate([block.group_sizes for block in blocks])
    rows = TrecRows(
        name,
        format,
        [unquote(query) if format == "python" else query.decode() for query in queries],
        group_query_indices.repeat(group_sizes),
        np.concatenate([block.pair_hashes for block in blocks]),
        np.concatenate([block.values for block in blocks]),
        [block.text for block in blocks],
        np.concatenate([block.document_positions for block in blocks]),
        skipped_line_count=sum(block.line_count for block in blocks) - row_count,
    )
    if (np.diff(group_query_indices) >= 0).all():  # Each query's rows are contiguous.
        segment_sizes = np.bincount(group_query_indices, group_sizes).astype(np.int64)
    else:
        segment_sizes = np.array([row_count], np.int64)
    _validate_distinct_pairs(rows, segment_sizes)
    return rows


def _get_line_number(blocks: list[bytes], block_index: int, offset: int) -> int:
    return 1 + sum(map(count_lines, [*blocks[:block_index], blocks[block_index][:offset]]))


def _encode_mapping(queries: Any, name: str) -> bytes:
    """Return `{query: {document: number}}` as lines, with white space in names percent-encoded."""
    if not isinstance(queries, Mapping) or not all(
        isinstance(row, Mapping) for row in queries.values()
    ):
        raise OptionError(
            f"{name} must be a path or a mapping {{query: {{document: number}}}}, got "
            f"{type(queries).__name__}."
        )

    def encode_name(key: object) -> str:
        text = str(key)
        if text.split() == [text] and text[0] != "#":
            return text
        return quote(text, errors="replace") or "%"

    lines = []
    for query, documents in queries.items():
        query_name = encode_name(str(query).replace("%", "%25"))
        for document, value in documents.items():
            # Any other value becomes a single invalid field, which the parser reports.
            number = float(value) if isinstance(value, Real) else encode_name(value)
            lines.append(f"{query_name} {encode_name(document)} {number}\n")
    return "".join(lines).encode(errors="replace")


def _parse_block(block_index: int, text: bytes, layout: TrecLayout) -> _ParsedBlock:
    line_count = count_lines(text)
    dtypes = (np.int64, np.int64, np.int64, np.float32)
    rows = _ParsedRows._make(np.empty(line_count, dtype) for dtype in dtypes)
    if (error_offset := _parse_lines(layout, rows, len(text), text)) >= 0:
        rows = _ParsedRows._make(array[:0] for array in rows)
    elif (is_skipped := rows.document_offsets < 0).any():
        rows = _ParsedRows._make(array[~is_skipped] for array in rows)
    is_group_start = np.ones(len(rows.values), np.bool_)
    is_group_start[1:] = rows.query_hashes[1:] != rows.query_hashes[:-1]
    group_starts = np.flatnonzero(is_group_start)
    return _ParsedBlock(
        text,
        line_count,
        error_offset,
        rows.document_offsets | block_index << 32,
        rows.pair_hashes,
        rows.values,
        group_queries=[
            text[text.rfind(b"\n", 0, offset) + 1 : offset].split(None, 1)[0]
            for offset in rows.document_offsets[group_starts].tolist()
        ],
        group_sizes=np.diff(group_starts, append=len(rows.values)),
    )


def _validate_distinct_pairs(rows: TrecRows, segment_sizes: Array) -> None:
    """Raise if a pair repeats within one of the consecutive segments of rows with these sizes."""
    slots = np.full(4 << int(segment_sizes.max()).bit_length(), -1, np.int32)
    if (row_index := _find_repeated_hash(rows.pair_hashes, segment_sizes, slots)) >= 0:
        row_indices = np.flatnonzero(rows.pair_hashes == rows.pair_hashes[row_index])
        document = rows.get_documents(row_indices[:1])[0].decode()
        raise TextError(
            f"{rows.format_location(row_index)}: the document {document!r:.60} already occurs "
            f"for this query at {rows.format_location(row_indices[0])}. Remove one of the two."
        )


@kernel
def _find_repeated_hash(hashes: Int64s, segment_sizes: Int64s, slots: Int32s) -> int:
    """Return the index of the first hash that occurs earlier in its segment, or -1.

    `slots` is a hash table of indices, filled with -1. Its size is a power of 2 that exceeds every
    segment's. An index from an earlier segment counts as an empty slot.
    """
    mask, start_index = len(slots) - 1, 0
    for segment_index in range(len(segment_sizes)):
        stop_index = start_index + segment_sizes[segment_index]
        for index in range(start_index, stop_index):
            slot = hashes[index] & mask
            while slots[slot] >= start_index:
                if hashes[slots[slot]] == hashes[index]:
                    return index
                slot = (slot + 1) & mask
            slots[slot] = index
        start_index = stop_index
    return -1


@kernel
def _parse_lines(layout: TrecLayout, rows: _ParsedRows, stop_offset: int, text: Text) -> int:
    """Parse `text[:stop_offset]` into `rows`. Return the first invalid line's offset, or -1."""
    line_index = offset = 0
    while offset < stop_offset:
        line_offset = offset = _skip_spaces(text, offset)
        if text[offset] == _COMMENT:
            while text[offset] != LF:
                offset += 1
        field_index = query_hash = 0
        rows.document_offsets[line_index] = -1
        while text[offset] != LF:
            length = get_word_length(text, offset, CR)
            if field_index == 0:
                rows.query_hashes[line_index] = query_hash = _hash_bytes(text, offset, length, 0)
            elif field_index == layout.document_field:
                rows.document_offsets[line_index] = offset
                rows.pair_hashes[line_index] = _hash_bytes(text, offset, length, query_hash)
            elif field_index == layout.value_field:
                rows.values[line_index] = value = read_number(text, offset)
                if value != value:  # NaN marks an invalid number.
                    return line_offset
            field_index += 1
            offset = _skip_spaces(text, offset + length)
        if field_index and not layout.min_field_count <= field_index <= layout.max_field_count:
            return line_offset
        line_index, offset = line_index + 1, offset + 1
    return -1


@inlined
def _skip_spaces(text: Text, offset: int) -> int:
    """Return the offset of the next byte that is an LF or is not white space."""
    while text[offset] == SPACE or (TAB <= text[offset] <= CR and text[offset] != LF):
        offset += 1
    return offset


@inlined
def _hash_bytes(text: Text, start: int, length: int, seed: int) -> int:
    """Return a 64-bit hash of `text[start : start + length]`."""
    state = _mix_bits(seed ^ length)
    while length >= 8:
        state = _mix_bits(state ^ load_8_bytes(text, start))
        start, length = start + 8, length - 8
    return _mix_bits(state ^ (load_8_bytes(text, start) & ((1 << (8 * length)) - 1)))


@inlined
def _mix_bits(bits: int) -> int:
    """Apply a bijection in which each input bit affects all output bits."""
    bits = multiply_wrapping(bits, _HASH_MULTIPLIER)
    bits = multiply_wrapping(bits ^ ((bits >> 32) & LOW_32_BITS), _HASH_MULTIPLIER)
    return bits ^ ((bits >> 32) & LOW_32_BITS)
