"""The text field of records, as blocks. Each line within a record's text is a sentence."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from itertools import pairwise, repeat
from operator import itemgetter
from typing import Any

import numpy as np

from tallygram.errors import TextError
from tallygram.files.reading import MAX_LINE_BYTES, Lines, count_lines
from tallygram.files.table import find_column, format_names
from tallygram.kernels.arrays import Bytes, Int64s, Text
from tallygram.kernels.kernel import kernel
from tallygram.text.blocks import DEFAULT_FIELD, Block
from tallygram.text.scanning import LF
lazy from tallygram.files.json_rows import RecordBatch
lazy from tallygram.text.sentences import split_sentences

# Arrow types stored as an offset buffer and a value buffer, and the prefixes of all text types.
_ARROW_OFFSET_TYPES = ("string", "large_string", "binary", "large_binary")
_ARROW_TEXT_TYPES = (*_ARROW_OFFSET_TYPES, "null")


def require_field(names: Sequence[str], field: str, location: str, option: str = "--field") -> int:
    """Return the index of `field` in `names`, or raise a `TextError` that names `option`."""
    if (index := find_column(names, field, location)) is None:
        names_by_similarity = get_close_matches(field, names, len(names) or 1, 0)
        raise TextError(
            f"{location}: there is no field {field!r}. Select one with "
            f"{option}: {format_names(names_by_similarity)}."
        )
    return index


def convert_json_records(batch: RecordBatch, field: str) -> Block:
    """Return the text of each record. Every record must have `field`; null is an empty text."""
    try:
        texts = list(map(itemgetter(field), batch.records))
    except KeyError, TypeError, IndexError:
        texts = [
            get_field(record, field, batch.format_location(index))
            for index, record in enumerate(batch.records)
        ]
    return join_texts(texts, batch.source, field, batch.format_location)


def convert_arrow_column(column: Any, source: str, field: str, first_row: int) -> Block:
    """Return the texts of a `pyarrow.Array` whose first row has the number `first_row`."""
    dictionary_value_type = getattr(column.type, "index_type", None) and column.type.value_type
    if not str(dictionary_value_type or column.type).startswith(_ARROW_TEXT_TYPES):
        raise _make_type_error(source, field, str(column.type))
    if str(column.type) not in _ARROW_OFFSET_TYPES:
        column = column.cast("large_binary")
    _, offset_buffer, value_buffer = column.buffers()
    offset_dtype = np.int64 if str(column.type).startswith("large") else np.int32
    offsets = np.frombuffer(offset_buffer, offset_dtype, len(column) + 1 + column.offset)
    offsets = offsets[column.offset :].astype(np.int64)  # A null has no bytes: an empty text.
    line_ends = offsets[1:] - offsets[0] + np.arange(len(column))
    output = np.empty(line_ends[-1] + 1, np.uint8)
    _terminate_texts(offsets, output, np.frombuffer(value_buffer or b"", np.uint8))
    data = output.tobytes()
    try:
        if not data.isascii():
            data.decode()  # Validates the UTF-8.
    except UnicodeDecodeError as error:
        raise TextError(
            f"{source}, row {first_row + line_ends.searchsorted(error.start)}: byte "
            f"{data[error.start]:#x} is not valid UTF-8. Repair or remove that row."
        ) from None
    block = _make_block(data, source)
    if block.lines.count == len(column):
        return block
    all_line_ends = np.flatnonzero(output == LF)
    return block._replace(record_starts=np.r_[0, all_line_ends.searchsorted(line_ends[:-1]) + 1])


def join_texts(
    texts: Sequence[Any], source: str, field: str, format_location: Callable[[int], str]
) -> Block:
    """Return a block of one or more records' texts, each a string or None.

    `format_location` gives the position of a record for an error message, from its index.
    """
    try:
        data = "\n".join([*texts, ""]).encode()
    except TypeError, UnicodeEncodeError:
        for index, text in enumerate(texts):
            if not (text is None or (isinstance(text, str) and text.isascii())):
                _validate_text(text, field, format_location(index))
        texts = [text or "" for text in texts]
        data = "\n".join([*texts, ""]).encode()
    block = _make_block(data, source)
    if block.lines.count == len(texts):
        return block
    line_counts = np.fromiter(map(str.count, texts, repeat("\n")), np.int64, len(texts)) + 1
    return block._replace(record_starts=line_counts.cumsum() - line_counts)


def get_record_starts(block: Block) -> Int64s:
    """Return the index of each record's first line."""
    return np.arange(block.lines.count) if block.record_starts is None else block.record_starts


def find_line_offsets(data: bytes) -> Int64s:
    """Return the byte offset of each line, followed by the offset after the last LF."""
    return np.concatenate(([0], np.flatnonzero(np.frombuffer(data, np.uint8) == LF) + 1))


def find_record_offsets(block: Block) -> Int64s:
    """Return the byte offset of each record, followed by the offset after the last."""
    line_offsets = find_line_offsets(block.lines.data)
    if block.record_starts is None:
        return line_offsets
    return np.append(line_offsets[block.record_starts], line_offsets[-1])


def split_record_sentences(block: Block, language: str) -> Block:
    """Join the wrapped lines of each record's paragraphs, and put each sentence on its own line."""
    source, lines, texts = block.lines.source, block.lines.data.split(b"\n"), []
    for start, stop in pairwise([*get_record_starts(block).tolist(), block.lines.count]):
        data = b"\n".join([*lines[start:stop], b""])
        record_lines = Lines(data, source, block.lines.first_line + start, stop - start)
        parts = split_sentences([block._replace(lines=record_lines)], language)
        texts.append(b"".join([part.lines.data for part in parts])[:-1].decode())
    return join_texts(texts, source, DEFAULT_FIELD, str)


def join_record_lines(block: Block) -> Block:
    """Put each record on one line. A line break and the white space around it become a space."""
    if block.sentences is not None:
        texts = [sentence.encode().split(b"\n") for sentence in block.sentences]
    elif block.record_starts is not None:
        lines, bounds = block.lines.data.split(b"\n"), block.record_starts.tolist()
        texts = [lines[start:stop] for start, stop in pairwise([*bounds, block.lines.count])]
    else:
        return block
    documents = [
        b" ".join(filter(None, map(bytes.strip, text))) if len(text) > 1 else text[0]
        for text in texts
    ]
    joined_lines = block.lines._replace(data=b"\n".join([*documents, b""]), count=len(documents))
    return block._replace(lines=joined_lines, sentences=None, record_starts=None)


def _make_block(data: bytes, source: str) -> Block:
    """Return a block of record text. NUL is valid in a record, and is replaced by a space."""
    if len(data) > MAX_LINE_BYTES:
        raise TextError(f"{source}: a document is about 1 GiB or longer. Split it.")
    lines = Lines(data.replace(b"\0", b" "), source, 1, count_lines(data))
    return Block(lines, tokenized=False, is_utf8=True, content="text")


def get_field(record: Any, field: str, location: str, option: str = "--field") -> Any:
    """Return `record[field]`, matching the key case-insensitively."""
    if not isinstance(record, Mapping):
        raise TextError(
            f"{location}: expected a record with the field {field!r}, got {record!r:.60}. "
            "Every record must be an object."
        )
    if field in record:
        return record[field]
    return list(record.values())[require_field(list(map(str, record)), field, location, option)]


def _validate_text(text: Any, field: str, location: str) -> None:
    if not isinstance(text, str):
        description = type(text).__name__
        with suppress(TypeError, ValueError, RecursionError):
            description = f"{json.dumps(text):.40}"
        raise _make_type_error(location, field, description)
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise TextError(
            f"{location}: the field {field!r} holds {text[error.start]!r}, half of a surrogate "
            "pair, which is not text. Repair or remove that record."
        ) from None


def _make_type_error(location: str, field: str, description: str) -> TextError:
    return TextError(
        f"{location}: the field {field!r} holds {description}, not a string. "
        f"Set --field to the text field, or make {field!r} a string in every record."
    )


@kernel
def _terminate_texts(offsets: Int64s, output: Bytes, values: Text) -> int:
    """Copy each text `values[offsets[i]:offsets[i + 1]]` to `output`, followed by LF."""
    size = 0
    for row in range(len(offsets) - 1):
        start, length = offsets[row], offsets[row + 1] - offsets[row]
        for index in range(length):
            output[size + index] = values[start + index]
        output[size + length] = LF
        size += length + 1
    return size
