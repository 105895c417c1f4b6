"""Formats with one document per line: JSON Lines and plain text.

A record is parsed only to find its text. Its original bytes are copied, with the scores inserted
before the closing brace, so no other field can change.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import repeat
from typing import IO, Any, NamedTuple

import msgspec
import numpy as np

from tallygram.corpus.filtering.documents import AddedFields, DocumentOutput, validate_new_fields
from tallygram.corpus.filtering.rules import REASON_NAMES
from tallygram.errors import OptionError
from tallygram.files.json_rows import decode_json_lines
from tallygram.files.reading import Lines
from tallygram.kernels.arrays import Bytes, Float64s, Int64s, Mask, Text
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import load_vector, store_8_bytes, store_vector
from tallygram.text import decimals
from tallygram.text.blocks import Block
from tallygram.text.decimals import write_fixed
from tallygram.text.records import convert_json_records, find_line_offsets, get_field
from tallygram.text.scanning import LF
from tallygram.text.sources import decode_block

_DECIMAL_COUNT = 6
_VECTOR_BYTES = 32  # Bytes per vector copy. A copy may read and write up to this far past its end.
_OPEN_BRACE, _CLOSE_BRACE = b"{}"
_JSON_NULL = int.from_bytes(b"null", "little")
_NO_REASONS = np.empty(0, np.uint8)
_BOM = "\ufeff".encode()


class _LineBatch(NamedTuple):
    """Consecutive documents, one per line, with LF line endings."""

    lines: Lines
    line_offsets: Int64s  # Byte offset of each line, followed by the total length.
    source_lines: Lines  # The original lines, including blank ones.


class PlainTextDocuments:
    """Each line is a document, and a blank line an empty one."""

    format, skipped_row_count = "text", 0

    def __init__(self, blocks: Iterable[Lines], field: str, added_fields: AddedFields) -> None:
        self._blocks, self.field, self._new_names = blocks, field, added_fields.get_names()
        self._key_prefixes = list(map(_format_key_prefix, added_fields.score_names))
        self._reason_members = [
            _format_key_prefix(added_fields.reason_name or "") + msgspec.json.encode(name)
            for name in REASON_NAMES
        ]

    def iterate_batches(self, text_only: bool) -> Iterator[tuple[_LineBatch, int]]:
        for lines in self._blocks:
            if b"\r" in lines.data:
                lines = lines._replace(data=lines.data.replace(b"\r\n", b"\n"))
            batch = self._make_batch(lines)
            self.skipped_row_count += lines.count - batch.lines.count
            if batch.lines.count:
                yield batch, batch.lines.count

    def extract_texts(self, batch: _LineBatch) -> Block:
        return Block(batch.lines, tokenized=False)

    def extract_values(self, batch: _LineBatch, field: str, option: str) -> Sequence[Any]:
        raise OptionError(
            f"{batch.lines.source}: plain text has no field {field!r} for {option}. Use JSON "
            "Lines, CSV or Parquet, or pass a model to score the text."
        )

    def has_field(self, batch: _LineBatch, field: str) -> bool:
        return False

    def format_location(self, batch: _LineBatch, index: int) -> str:
        return f"{batch.lines.source}, line {batch.lines.first_line + index}"

    def build_part(
        self,
        batch: _LineBatch,
        scores: Float64s,
        reasons: Bytes,
        mask: Mask,
        output: DocumentOutput,
    ) -> memoryview:
        if output.format == "text":
            return _select_lines(batch.lines.data, batch.line_offsets, mask, [], scores)
        record_prefix = b"{" + msgspec.json.encode(self.field) + b": "
        lines = decode_block(Block(batch.lines, tokenized=False)).split("\n")[:-1]
        json_array = msgspec.json.format(msgspec.json.encode(lines))  # One JSON string per line.
        # Strip the array's brackets, and replace its commas by the ends and starts of records.
        data = b"%b%b}\n" % (
            record_prefix,
            json_array[4:-2].replace(b",\n  ", b"}\n" + record_prefix),
        )
        return self._select_records(data, find_line_offsets(data), scores, reasons, mask, output)

    def open_writer(
        self, file: IO[bytes], output: DocumentOutput
    ) -> AbstractContextManager[Callable[[memoryview], object]]:
        return nullcontext(file.write)

    def _select_records(
        self,
        data: bytes,
        line_offsets: Int64s,
        scores: Float64s,
        reasons: Bytes,
        mask: Mask,
        output: DocumentOutput,
    ) -> memoryview:
        reason_members = self._reason_members if output.has_reasons else []
        return _select_lines(
            data, line_offsets, mask, self._key_prefixes, scores, reason_members, reasons
        )

    def _make_batch(self, lines: Lines) -> _LineBatch:
        return _LineBatch(lines, find_line_offsets(lines.data), lines)


class JsonLinesDocuments(PlainTextDocuments):
    """Each line that is not blank is an object, with the document in one of its fields."""

    format = "jsonl"

    def extract_texts(self, batch: _LineBatch) -> Block:
        decoded_batch = decode_json_lines(batch.source_lines)
        block, records = convert_json_records(decoded_batch, self.field), decoded_batch.records
        if any(any(map(dict.__contains__, records, repeat(name))) for name in self._new_names):
            for index, record in enumerate(records):
                validate_new_fields(self._new_names, record, decoded_batch.format_location(index))
        return block

    def extract_values(self, batch: _LineBatch, field: str, option: str) -> Sequence[Any]:
        decoded_batch = decode_json_lines(batch.source_lines)
        return [
            record[field]
            if field in record
            else get_field(record, field, decoded_batch.format_location(index), option)
            for index, record in enumerate(decoded_batch.records)
        ]

    def has_field(self, batch: _LineBatch, field: str) -> bool:
        first_line = batch.lines._replace(data=batch.lines.data[: batch.line_offsets[1]], count=1)
        return field in decode_json_lines(first_line).records[0]

    def format_location(self, batch: _LineBatch, index: int) -> str:
        return decode_json_lines(batch.source_lines).format_location(index)

    def build_part(
        self,
        batch: _LineBatch,
        scores: Float64s,
        reasons: Bytes,
        mask: Mask,
        output: DocumentOutput,
    ) -> memoryview:
        return self._select_records(
            batch.lines.data, batch.line_offsets, scores, reasons, mask, output
        )

    def _make_batch(self, lines: Lines) -> _LineBatch:
        """Drop blank lines and strip whitespace, so that each line ends in its closing brace."""
        batch, data = super()._make_batch(lines), np.frombuffer(lines.data, np.uint8)
        first_bytes, last_bytes = data[batch.line_offsets[:-1]], data[batch.line_offsets[1:] - 2]
        if (first_bytes == _OPEN_BRACE).all() and (last_bytes == _CLOSE_BRACE).all():
            return batch
        stripped_lines = [line.removeprefix(_BOM).strip() for line in lines.data.split(b"\n")[:-1]]
        records = list(filter(None, stripped_lines))
        text = b"\n".join([*records, b""])
        return _LineBatch(
            lines._replace(data=text, count=len(records)), find_line_offsets(text), lines
        )


def _format_key_prefix(name: str) -> bytes:
    return b", " + msgspec.json.encode(name) + b": "


def _select_lines(
    data: bytes,
    line_offsets: Int64s,
    mask: Mask,
    key_prefixes: list[bytes],
    scores: Float64s,
    reason_members: Sequence[bytes] = (),
    reasons: Bytes = _NO_REASONS,
) -> memoryview:
    """Return the lines of `data` that `mask` selects.

    `key_prefixes` has the bytes `, "name": ` for each column of `scores`. `reason_members`
    has the bytes `, "name": "reason"` for each value of `reasons`. Unless both are empty, each line
    must be a JSON object, to which its row of `scores` and its reason are added.
    """
    row_indices = np.flatnonzero(mask)
    added_bytes_per_line = sum(len(prefix) + decimals.MAX_NUMBER_BYTES for prefix in key_prefixes)
    added_bytes_per_line += max(map(len, reason_members), default=0)
    fragments = [*key_prefixes, *reason_members]
    output = np.empty(len(data) + added_bytes_per_line * len(row_indices) + _VECTOR_BYTES, np.uint8)
    fragment_offsets = np.cumsum([0, *map(len, fragments)])
    byte_count = _copy_lines(
        row_indices,
        line_offsets,
        b"".join(fragments),
        fragment_offsets,
        len(key_prefixes),
        scores.ravel(),
        reasons if reason_members else _NO_REASONS,
        output,
        data,
    )
    return output[:byte_count].data


@kernel
def _copy_lines(
    row_indices: Int64s,
    line_offsets: Int64s,
    fragments: Text,
    fragment_offsets: Int64s,
    column_count: int,
    scores: Float64s,
    reasons: Bytes,
    output: Bytes,
    text: Text,
) -> int:
    """Write the lines `row_indices` of `text` to `output`, and return the number of bytes.

    `fragments` is delimited by `fragment_offsets`: a key prefix for each column of the row-major
    `scores`, then a member for each reason. A score that is not finite is written as null.
    """
    output_offset = 0
    for index in range(len(row_indices)):
        row_index = row_indices[index]
        output_offset = _copy_bytes(
            output, output_offset, text, line_offsets[row_index], line_offsets[row_index + 1]
        )
        if column_count or len(reasons):
            output_offset -= 2  # Overwrite the closing brace and the LF.
            for column_index in range(column_count):
                output_offset = _copy_bytes(
                    output,
                    output_offset,
                    fragments,
                    fragment_offsets[column_index],
                    fragment_offsets[column_index + 1],
                )
                score = scores[row_index * column_count + column_index]
                if abs(score) < math.inf:
                    output_offset = write_fixed(output, output_offset, score, _DECIMAL_COUNT)
                else:
                    store_8_bytes(output, output_offset, _JSON_NULL)
                    output_offset += 4
            if len(reasons):
                fragment_index = column_count + reasons[row_index]
                output_offset = _copy_bytes(
                    output,
                    output_offset,
                    fragments,
                    fragment_offsets[fragment_index],
                    fragment_offsets[fragment_index + 1],
                )
            output[output_offset], output[output_offset + 1] = _CLOSE_BRACE, LF
            output_offset += 2
    return output_offset


@inlined
def _copy_bytes(output: Bytes, output_offset: int, text: Text, start: int, stop: int) -> int:
    """Copy `text[start:stop]` to `output` at `output_offset`, and return the offset after it."""
    for offset in range(0, stop - start, _VECTOR_BYTES):
        store_vector(
            output, output_offset + offset, load_vector(text, start + offset, _VECTOR_BYTES)
        )
    return output_offset + stop - start
