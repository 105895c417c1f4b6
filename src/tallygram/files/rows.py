"""The row reader: CSV, TSV, JSON Lines, JSON arrays and Parquet as named columns.

`frames` converts Python objects to the same `Table`.
"""

import io
import os
import re
from array import array
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Literal

from tallygram.errors import TextError, require_extra
from tallygram.files.reading import InputStream, Lines, LongLinePolicy, read_lines, resolve_encoding
from tallygram.files.table import RowOptions, Table, validate_column_count
from tallygram.files.writing import COMPRESSED_SUFFIXES
lazy from tallygram.files.delimited import iterate_delimited_tables
lazy from tallygram.files.json_rows import iterate_record_batches, tabulate_records
lazy from tallygram.files.parquet import open_parquet

type RowFormat = Literal["csv", "jsonl", "parquet"]  # csv: any delimiter. jsonl: also arrays.

ROW_FORMAT_SUFFIXES: dict[str, RowFormat] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
}

_PARQUET_START = rb"PAR1(?![\t-\r -~])"  # The magic bytes, unless ASCII text follows them.
_OBJECT_START = rb'\{\s*"(?:[^"\\\n]|\\.)*+"\s*:'
_JSON_ARRAY_START = rb"\s*\[\s*" + _OBJECT_START
# One object per line. The last may be incomplete, since only the head of the file is matched.
_JSON_LINES = rb"\s*(?=%b)(\s*+\{[^\n]*\}[ \t\r]*+\n)*+\s*+(\{[^\n]*)?" % _OBJECT_START


def get_suffix(path: str) -> str:
    """Return the lower-case suffix of `path`, ignoring a compression suffix."""
    stem, suffix = os.path.splitext(path.lower())
    return os.path.splitext(stem)[1] if suffix in COMPRESSED_SUFFIXES else suffix


def is_parquet(source: InputStream) -> bool:
    return re.match(_PARQUET_START, source.head) is not None


def decode_head(source: InputStream, encoding: str) -> bytes:
    """Return `source.head` for `detect_row_format`: in UTF-8, unless the file is Parquet."""
    if is_parquet(source):
        return source.head
    text = source.head.decode(resolve_encoding(source.head, encoding), "ignore")
    return text.replace("\ufeff", "").encode(errors="replace")


def resembles_json_lines(head: bytes) -> bool:
    """Return whether at least half of the lines are JSON records."""
    records = re.findall(rb"(?m)^[ \t]*%b[^\n]*\}[, \t\r]*$" % _OBJECT_START, head)
    if not records:
        return False
    lines = [line for line in head.split(b"\n") if line.strip()]
    return 2 * len(records) >= len(lines)


def detect_row_format(name: str, head: bytes) -> RowFormat | None:
    """Detect the format from the content, or else from the suffix. Return None if unknown.

    Args:
        name: The file's name.
        head: The start of the file, as `decode_head` returns it.
    """
    if re.match(_PARQUET_START, head):
        return "parquet"
    if re.match(_JSON_ARRAY_START, head) or re.fullmatch(_JSON_LINES, head):
        return "jsonl"
    return ROW_FORMAT_SUFFIXES.get(get_suffix(name))


def read_table(source: InputStream, row_format: RowFormat, options: RowOptions) -> Table:
    """Read all rows of an open input."""
    return concatenate_tables(iterate_tables(source, row_format, options), source.name)


def iterate_tables(
    source: InputStream, row_format: RowFormat, options: RowOptions
) -> Iterator[Table]:
    """Yield the rows of an open input in batches, some of which may be empty."""
    if row_format == "parquet":
        require_extra("pyarrow", "parquet", f"{source.name}: Parquet")
        with open_parquet(source) as reader:
            yield from reader.iterate_tables()
    else:
        yield from parse_tables(read_row_blocks(source, options), source.name, row_format, options)


def read_row_blocks(source: InputStream, options: RowOptions) -> Iterator[Lines]:
    """Yield the lines of a text format in blocks, rejecting one longer than `max_row_bytes`."""
    policy = make_row_size_policy(options.max_row_bytes)
    return read_lines(source, options.encoding, long_line_policy=policy)


def parse_tables(
    blocks: Iterable[Lines], name: str, row_format: RowFormat, options: RowOptions
) -> Iterator[Table]:
    """Yield batches of rows from the lines of a file in a text format."""
    if row_format == "jsonl":
        return map(tabulate_records, iterate_record_batches(blocks, options.max_row_bytes))
    lines = chain.from_iterable(io.StringIO(decode_lines(block), newline=None) for block in blocks)
    return iterate_delimited_tables(lines, name, get_suffix(name), options)


def concatenate_tables(tables: Iterable[Table], name: str) -> Table:
    """Concatenate the batches of the input `name`, filling a batch's missing columns with None."""
    result, row_numbers = None, array("q")
    for table in tables:
        if result is None:
            result = table._replace(names=[*table.names], row_numbers=row_numbers)
        else:
            cells = table.columns
            if table.names != result.names:
                cells_by_name = dict(zip(table.names, cells, strict=True))
                result.names[:] = dict.fromkeys(result.names + table.names)
                validate_column_count(name, len(result.names))
                while len(result.columns) < len(result.names):
                    result.columns.append([None] * len(row_numbers))
                cells = [cells_by_name.get(key, [None] * table.row_count) for key in result.names]
            for column, batch_cells in zip(result.columns, cells, strict=True):
                column += batch_cells
            result = result._replace(
                title_row_count=result.title_row_count + table.title_row_count,
                empty_row_count=result.empty_row_count + table.empty_row_count,
            )
        row_numbers.extend(table.row_numbers)
    if result is None or not (row_numbers and result.names):
        raise TextError(f"{name}: there are no rows of data. At least one is required.")
    return result


def make_row_size_policy(max_row_bytes: int) -> LongLinePolicy:
    """Return a policy with which `read_lines` rejects a line longer than `max_row_bytes`."""

    def make_error(name: str, size: int) -> TextError:
        return TextError(
            f"{name}: a line is longer than the limit of {max_row_bytes >> 20:,} MiB. "
            "Put each item on a separate line."
        )

    return LongLinePolicy(None, max_row_bytes, make_error)


def decode_lines(lines: Lines) -> str:
    """Return `lines` as a string, or raise a `TextError` at a NUL byte or invalid UTF-8."""
    if (nul_offset := lines.data.find(b"\0")) >= 0:
        raise TextError(
            f"{lines.format_location(nul_offset)}: there is a NUL byte, so this is not plain "
            "text. If the file is UTF-16, pass --encoding utf-16-le or utf-16-be; otherwise "
            "extract its text."
        )
    try:
        return lines.data.decode()
    except UnicodeDecodeError as error:
        raise TextError(
            f"{lines.format_location(error.start)}: byte {lines.data[error.start]:#x} is not "
            "valid UTF-8. Pass the file's real encoding, such as --encoding cp1252."
        ) from None
