"""Parsing of JSON Lines and JSON arrays into records and tables."""

import functools
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, repeat
from typing import Any, NamedTuple

import msgspec

from tallygram.errors import TextError
from tallygram.files.reading import InputStream, Lines, read_lines
from tallygram.files.table import RowOptions, Table, validate_column_count

_create_decoder = functools.lru_cache(maxsize=32)(msgspec.json.Decoder)
_BYTE_ORDER_MARK = "\ufeff".encode()  # Concatenating files can put a BOM on any line.


class RecordBatch(NamedTuple):
    """Consecutive JSON values of one file."""

    source: str
    format: str  # `jsonl`, or `json` for the elements of one array.
    records: list[Any]
    row_numbers: Sequence[int]  # From 1: line numbers for `jsonl`, else element numbers.
    empty_row_count: int = 0

    def format_location(self, row_index: int) -> str:
        unit = "line" if self.format == "jsonl" else "row"
        return f"{self.source}, {unit} {self.row_numbers[row_index]}"


def iterate_record_batches(blocks: Iterable[Lines], max_bytes: int) -> Iterator[RecordBatch]:
    """Decode JSON Lines block by block, or one JSON document of at most `max_bytes` at once."""
    blocks = iter(blocks)
    if (first_block := next((block for block in blocks if block.data.strip()), None)) is None:
        return
    if not is_json_document(first_block.data):
        yield from map(decode_json_lines, chain([first_block], blocks))
        return
    source, data = first_block.source, _join_blocks(chain([first_block], blocks), max_bytes)
    document = decode_json(data, source, first_block.first_line)
    records = document if isinstance(document, list) else [document]
    yield RecordBatch(source, "json", records, range(1, len(records) + 1))


def read_json_document(source: InputStream, encoding: str, document_type: Any) -> Any:
    """Read an input as one JSON value, validated as the msgspec type `document_type`."""
    data = _join_blocks(read_lines(source, encoding), RowOptions().max_row_bytes)
    return decode_json(data, source.name, 1, document_type)


def is_json_document(head: bytes) -> bool:
    """Return whether `head` starts one array or multi-line object, as opposed to JSON Lines."""
    first_line, _, remainder = head.lstrip().partition(b"\n")
    first_line = first_line.rstrip()
    if first_line.startswith(b"["):
        return not (first_line.endswith(b"]") and remainder.strip())
    return first_line == b"{"


def decode_json_lines(lines: Lines, record_type: Any = Any) -> RecordBatch:
    """Decode each non-blank line, validated as the msgspec type `record_type`."""
    decoder = _create_decoder(record_type)
    line_numbers = range(lines.first_line, lines.first_line + lines.count)
    if record_type is not Any:  # For typed records, splitting lines would dominate the run time.
        with suppress(ValueError, RecursionError):
            if len(records := decoder.decode_lines(lines.data)) == lines.count:
                return RecordBatch(lines.source, "jsonl", records, line_numbers)
    raw_lines = lines.data.split(b"\n")[:-1]
    with suppress(ValueError, RecursionError):  # Fast path: no blank or invalid lines.
        return RecordBatch(
            lines.source, "jsonl", list(map(decoder.decode, raw_lines)), line_numbers
        )
    stripped_lines = [line.removeprefix(_BYTE_ORDER_MARK).strip() for line in raw_lines]
    nonblank_line_numbers = [
        number for number, line in zip(line_numbers, stripped_lines, strict=True) if line
    ]
    records = [
        decode_json(line, lines.source, number, record_type)
        for number, line in zip(nonblank_line_numbers, filter(None, stripped_lines), strict=True)
    ]
    return RecordBatch(
        lines.source,
        "jsonl",
        records,
        nonblank_line_numbers,
        lines.count - len(nonblank_line_numbers),
    )


def tabulate_records(batch: RecordBatch) -> Table:
    """Return a column for each key. Values that are not objects form the column `value`."""
    records = [value if isinstance(value, dict) else {"value": value} for value in batch.records]
    keys = list(dict.fromkeys(chain.from_iterable(records)))
    validate_column_count(batch.source, len(keys))
    columns = [list(map(dict.get, records, repeat(key))) for key in keys]
    return Table(
        batch.source,
        batch.format,
        list(map(str, keys)),
        columns,
        batch.row_numbers,
        empty_row_count=batch.empty_row_count,
    )


def _join_blocks(blocks: Iterable[Lines], max_bytes: int) -> bytearray:
    data = bytearray()
    for block in blocks:
        data += block.data
        if len(data) > max_bytes:
            raise TextError(
                f"{block.source}: the JSON document is larger than {max_bytes >> 20:,} MiB. "
                "Convert it to JSON Lines, with one record on each line."
            )
    return data


def decode_json(
    data: bytes | bytearray, source: str, line_number: int, value_type: Any = Any
) -> Any:
    """Decode one value, including the NaN and Infinity that Python's `json` module writes.

    `value_type` is a type that msgspec validates. A `Struct` skips the keys that it does not
    declare, which is much faster than decoding them. `data` starts at `line_number` of `source`.
    """
    with suppress(ValueError, RecursionError):
        return _create_decoder(value_type).decode(data)
    try:
        return msgspec.convert(json.loads(data.decode()), value_type)
    except msgspec.ValidationError as error:
        raise TextError(
            f"{source}, line {line_number}: the JSON value has an unexpected structure "
            f"({error!s:.200}). Pass the file unmodified, or --format jsonl to read it as a table."
        ) from None
    except UnicodeDecodeError as error:
        line_number += data.count(b"\n", 0, error.start)
        raise TextError(
            f"{source}, line {line_number}: byte {data[error.start]:#x} is not valid UTF-8. "
            "Pass the file's real encoding, such as --encoding cp1252."
        ) from None
    except json.JSONDecodeError as error:
        line_number += error.lineno - 1
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
    except ValueError, RecursionError:
        cause = "a number is too long, or the nesting too deep"
    raise TextError(
        f"{source}, line {line_number}: the record is not valid JSON ({cause}). "
        "Write one complete object per line, or pass the file's actual format as --input-format "
        "(for evaluate and filter, as --format)."
    )
