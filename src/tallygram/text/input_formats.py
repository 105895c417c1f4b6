"""Reading one input as plain text, records or a table of counts, with a summary of its rows."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import batched, chain, islice
from typing import Any

from tallygram.errors import OptionError, TextError, require_extra
from tallygram.files import rows
from tallygram.files.reading import MAX_LINE_BYTES, InputStream, Lines, LongLinePolicy, read_lines
from tallygram.files.table import RowOptions, Table, format_names, normalize_column_name
from tallygram.text.blocks import DEFAULT_FIELD, Block, TextOptions
from tallygram.text.other_formats import validate_plain_text
lazy from tallygram.files import frames, json_rows, parquet
lazy from tallygram.text import count_tables, records

INPUT_FORMATS = ("text", "csv", "jsonl", "parquet")

# An integer with thousands separators, which include the no-break spaces.
GROUPED_INTEGER = rb"\d{1,3}(?:(?:[,.' ]|\xc2\xa0|\xe2\x80\xaf)\d{3}){1,5}"

_BATCH_ROW_COUNT = 1024
_MAX_TITLE_LINE_COUNT = 4  # The maximum number of lines before a header.
_SAMPLE_LINE_COUNT = 200  # The number of lines that `_is_count_list` examines.
# Two or more delimited identifiers, as in a header row.
_IDENTIFIER_ROW = re.compile(r'[\t,;|]?(?:"?[^\W\d][\w.-]*+"?(?:[\t,;|]|$)){2,}')
_COMMON_COLUMN_NAME = re.compile(
    r"(\w+_)?(id|label|sentence|review|content|body|document|tweet|question|prompt|source|text)\d?"
)
# The start of a pretty-printed JSON object: a brace, a line break and a key.
_INDENTED_JSON_OBJECT = re.compile(rb'\s*\{\r?\n\s*"[^"\n]*" ?: ?[-"\d\[{tfn]')
# An n-gram (group 1), a delimiter and a number, each optionally quoted.
_COUNT_ROW = re.compile(
    rb'"?([^\t]{1,1000}?)"?[\t,;]"?(?:%b|\d[\d.eE+]{0,30})"?[\t,;\s]*+' % GROUPED_INTEGER
)
_TOKEN_IDS = re.compile(rb"[0-9\t\r\n]+")  # A `.tsv` file of only these has no text column.


@dataclasses.dataclass
class InputSummary:
    """What was read from one input. It is complete once the input's blocks are exhausted."""

    source: str
    format: str = "text"  # Or a `Table.format`.
    columns: list[str] = dataclasses.field(default_factory=list)
    ignored_columns: list[str] = dataclasses.field(default_factory=list)
    rows: int = 0  # Records, or the lines of plain text.
    skipped_rows: int = 0  # Titles, repeated headers and empty rows of a table.

    def __post_init__(self) -> None:
        # Counted only with `join_record_lines`. They are not fields, so JSON output omits them.
        self.line_count = self.document_count = 0

    def add_columns(self, names: Iterable[str], used_names: list[str]) -> None:
        """Record `used_names` as read, and the rest of `names` as ignored."""
        self.columns = list(dict.fromkeys(self.columns + used_names))
        all_names = dict.fromkeys([*self.ignored_columns, *names])
        self.ignored_columns = [name for name in all_names if name not in self.columns]

    def merge(self, other: InputSummary) -> None:
        """Add the summary of a later part of the same file."""
        self.add_columns(other.ignored_columns, other.columns)
        self.rows += other.rows
        self.skipped_rows += other.skipped_rows
        self.line_count += other.line_count
        self.document_count += other.document_count


def detect_input_format(
    source: InputStream, text_options: TextOptions, counts: bool | None = False
) -> str:
    """Return one of `INPUT_FORMATS`, from the option, magic bytes, suffix, grammar or header."""
    if text_options.input_format is not None:
        if text_options.input_format not in INPUT_FORMATS:
            raise OptionError(
                f"input_format must be one of {', '.join(INPUT_FORMATS)}, "
                f"got {text_options.input_format!r}."
            )
        return text_options.input_format
    head = rows.decode_head(source, text_options.encoding)
    if row_format := rows.detect_row_format(source.name, head):
        return row_format
    if _INDENTED_JSON_OBJECT.match(head):
        return "jsonl"
    if rows.resembles_json_lines(head):
        raise TextError(
            f"{source.name}: some lines are JSON records and others are not. Remove the others "
            "to read the records, or pass --input-format text to read every line as a sentence."
        )
    field = text_options.field or DEFAULT_FIELD
    if _has_header_with_field(head, source.name, field):
        return "csv"
    if field.isdecimal() and b"\t" in head.partition(b"\n")[0]:
        return "csv"
    if not counts:
        validate_plain_text(source.name, head)
        _validate_no_header(source.name, head, counts)
    if text_options.field is not None and text_options.is_only_input:
        raise TextError(
            f"{source.name}: this is plain text, or a table without the field "
            f"{text_options.field!r}. Omit --field for plain text, or pass --input-format csv for "
            "a table."
        )
    return "text"


def read_input_blocks(
    source: InputStream,
    text_options: TextOptions,
    long_line_policy: LongLinePolicy | None,
    counts: bool | None,
    summary: InputSummary,
) -> Iterator[Block]:
    """Yield an open file's blocks. `counts` is whether it has n-gram counts, or None to detect."""
    input_format = detect_input_format(source, text_options, counts)
    field = text_options.field or DEFAULT_FIELD
    if input_format == "parquet":
        yield from _read_parquet(source, text_options, counts, summary)
        return
    if long_line_policy and input_format != "text":
        # A partial record cannot be parsed, so long lines must not be split.
        long_line_policy = long_line_policy._replace(split_pattern=None)
    blocks = read_lines(source, text_options.encoding, long_line_policy=long_line_policy)
    max_bytes = max(long_line_policy.max_bytes, 1 << 20) if long_line_policy else MAX_LINE_BYTES
    if input_format == "jsonl":
        batches = json_rows.iterate_record_batches(blocks, max_bytes)
        yield from _convert_record_batches(batches, text_options, counts, summary)
        return
    if input_format == "csv" and (first_blocks := list(islice(blocks, 1))):
        blocks = chain(first_blocks, blocks)
        options = RowOptions(is_column_name=partial(_is_known_name, field), max_row_bytes=max_bytes)
        if _has_field_cell(
            first_blocks[0].data.partition(b"\n")[0].decode(errors="replace"), field
        ):
            options = options._replace(header=True)  # Even if a later row has that word as text.
        is_token_ids = text_options.field is None and _TOKEN_IDS.fullmatch(first_blocks[0].data)
        if not (is_token_ids or _is_count_list(first_blocks[0], options, text_options, counts)):
            tables = rows.parse_tables(blocks, source.name, "csv", options)
            yield from _convert_tables(tables, text_options, counts, summary)
            return
    for lines in blocks:
        summary.rows += lines.count - lines.ends_mid_line
        yield Block(lines, tokenized=False)


def read_python_records(
    data: Any, text_options: TextOptions, counts: bool | None, summary: InputSummary
) -> Iterator[Block]:
    """Yield the blocks of a data frame, a mapping of columns, or an iterable of mappings."""
    source, field = summary.source, text_options.field or DEFAULT_FIELD
    if (keys := frames.get_column_keys(data)) is None:
        batches = (
            json_rows.RecordBatch(source, "python", list(batch), row_numbers)
            for batch, row_numbers in _iterate_numbered_batches(data)
        )
        yield from _convert_record_batches(batches, text_options, counts, summary)
        return
    names = list(map(str, keys))
    if _contains_counts(names, text_options, counts):
        yield from _convert_tables(
            [frames.convert_to_table(data, source)], text_options, counts=True, summary=summary
        )
        return
    index = records.require_field(names, field, source)
    summary.format = "python"
    summary.add_columns(names, [names[index]])
    for texts, row_numbers in _iterate_numbered_batches(
        frames.get_column(data, keys[index], source)
    ):
        summary.rows += len(texts)
        batch = json_rows.RecordBatch(source, "python", [], row_numbers)
        yield records.join_texts(texts, source, field, batch.format_location)


def is_records(data: object) -> bool:
    """Return whether `data` is a data frame, a data set or a mapping of columns."""
    if isinstance(data, list | tuple | Iterator):
        return False
    return isinstance(data, Mapping) or frames.get_column_keys(data) is not None


def _iterate_numbered_batches(items: Iterable[Any]) -> Iterator[tuple[tuple[Any, ...], range]]:
    """Yield batches of `items`, each with its row numbers counted from 1."""
    for index, batch in enumerate(batched(items, _BATCH_ROW_COUNT, strict=False)):
        first_row = index * _BATCH_ROW_COUNT + 1
        yield batch, range(first_row, first_row + len(batch))


def _read_parquet(
    source: InputStream, text_options: TextOptions, counts: bool | None, summary: InputSummary
) -> Iterator[Block]:
    require_extra("pyarrow", "parquet", f"{source.name}: Parquet")
    with parquet.open_parquet(source) as reader:
        if _contains_counts(reader.names, text_options, counts):
            yield from _convert_tables(
                reader.iterate_tables(), text_options, counts=True, summary=summary
            )
            return
        index = records.require_field(
            reader.names, text_options.field or DEFAULT_FIELD, source.name
        )
        summary.format, name = "parquet", reader.names[index]
        summary.add_columns(reader.names, [name])
        for batch, first_row in reader.iterate_batches([name]):
            summary.rows += len(batch)
            yield records.convert_arrow_column(batch.column(0), source.name, name, first_row)


def _convert_record_batches(
    batches: Iterable[json_rows.RecordBatch],
    text_options: TextOptions,
    counts: bool | None,
    summary: InputSummary,
) -> Iterator[Block]:
    """Yield a block of text or of counts for each batch of records, and update `summary`."""
    field, known_keys = text_options.field or DEFAULT_FIELD, set[Any]()
    for batch in batches:
        if batch.records and not summary.rows:
            first_keys = batch.records[0] if isinstance(batch.records[0], Mapping) else ()
            counts = _contains_counts(list(map(str, first_keys)), text_options, counts)
        if counts:
            yield from _convert_tables(
                [json_rows.tabulate_records(batch)], text_options, counts=True, summary=summary
            )
            continue
        summary.format = batch.format
        summary.skipped_rows += batch.empty_row_count
        if batch.records:
            block = records.convert_json_records(batch, field)
            summary.rows += len(batch.records)
            if new_keys := set().union(*batch.records) - known_keys:
                known_keys |= new_keys
                names = sorted(map(str, new_keys))
                used_names = [
                    name
                    for name in names
                    if normalize_column_name(name) == normalize_column_name(field)
                ]
                summary.add_columns(names, [field] if field in known_keys else used_names)
            yield block


def _convert_tables(
    tables: Iterable[Table], text_options: TextOptions, counts: bool | None, summary: InputSummary
) -> Iterator[Block]:
    """Yield a block of text or of counts for each table, and update `summary`."""
    field = text_options.field or DEFAULT_FIELD
    for table in tables:
        summary.format = table.format
        summary.rows += table.row_count
        summary.skipped_rows += table.title_row_count + table.empty_row_count
        if not table.row_count:
            continue
        if _contains_counts(table.names, text_options, counts):
            indices = count_tables.select_count_columns(table)
            summary.add_columns(table.names, [table.names[index] for index in indices])
            yield Block(count_tables.convert_count_table(table), tokenized=True, content="counts")
            continue
        if (index := table.find_column(field)) is None:
            raise _make_missing_column_error(table, field)
        summary.add_columns(table.names, [table.names[index]])
        yield records.join_texts(table.columns[index], table.source, field, table.format_location)


def _make_missing_column_error(table: Table, field: str) -> TextError:
    first_row = table.names if table.has_header else [column[0] for column in table.columns]
    return TextError(
        f"{table.source}: there is no field {field!r}. The first row has "
        f"{format_names(first_row)}. Pass --field with the name of the column that holds the "
        "text, or with its number if there is no header; or --input-format text for whole lines."
    )


def _contains_counts(names: list[str], text_options: TextOptions, counts: bool | None) -> bool:
    """Return `counts`, or if it is None, whether the column `names` describe n-gram counts."""
    if counts is not None:
        return counts
    has_text = text_options.field is not None or DEFAULT_FIELD in map(normalize_column_name, names)
    return not (has_text or text_options.split_sentences) and count_tables.is_count_header(names)


def _is_count_list(
    lines: Lines, options: RowOptions, text_options: TextOptions, counts: bool | None
) -> bool:
    """Return whether two thirds of the rows are an n-gram and a number, with no known header.

    The count reader handles such a file. Sentences with class labels need `field` instead.
    """
    if counts is False or text_options.field is not None:
        return False
    table = _parse_first_rows(lines, options)
    if table and table.has_header and any(map(options.is_column_name, table.names)):
        return False
    sample = [
        line
        for line in lines.data.split(b"\n", _SAMPLE_LINE_COUNT)[:_SAMPLE_LINE_COUNT]
        if line.strip(b"\t,; \r")
    ]
    ngrams = [match[1].split() for line in sample if (match := _COUNT_ROW.fullmatch(line))]
    ngram_lengths = [len(ngram) for ngram in ngrams]
    has_markers = [b"<s>"] in ngrams or [b"</s>"] in ngrams
    # Unlike sentences, n-grams all have one length, or more than two thirds are unigrams.
    is_ngram_list = (
        has_markers
        or len(set(ngram_lengths)) == 1
        or 3 * ngram_lengths.count(1) > 2 * len(ngram_lengths)
    )
    has_words = not all(map(bytes.isdigit, chain(*ngrams)))
    return is_ngram_list and has_words and 3 * len(ngrams) >= 2 * len(sample)


def _has_field_cell(line: str, field: str) -> bool:
    """Return whether `line` has `field` as a cell, and is neither prose nor a count entry."""
    names = re.split(r"[\t,;|]", line.rstrip())
    is_data = re.search(r"[,;|] ", line) or (len(names) == 2 and names[1].isdecimal())
    return not (is_data or field.isdecimal()) and normalize_column_name(field) in map(
        normalize_column_name, names
    )


def _has_header_with_field(head: bytes, name: str, field: str) -> bool:
    """Return whether `head`, the start of a file, is a table whose header has `field`."""
    first_line, *other_lines = _get_first_lines(head)
    is_first_line_header = bool(re.search(r"[\t,;|]", first_line)) and _has_field_cell(
        first_line, field
    )
    headers = filter(_IDENTIFIER_ROW.fullmatch, other_lines)
    if not (is_first_line_header or any(_has_field_cell(line, field) for line in headers)):
        return False
    table = _parse_first_rows(
        _get_complete_lines(head, name), RowOptions(is_column_name=partial(_is_known_name, field))
    )
    return (
        is_first_line_header
        if table is None
        else table.has_header and table.find_column(field) is not None
    )


def _validate_no_header(name: str, head: bytes, counts: bool | None) -> None:
    """Raise if the file is a table of sentences whose header lacks the field."""
    if not _IDENTIFIER_ROW.fullmatch(_get_first_lines(head)[0]):
        return
    options = RowOptions(is_column_name=lambda cell: _COMMON_COLUMN_NAME.fullmatch(cell.lower()))
    table = _parse_first_rows(_get_complete_lines(head, name), options)
    if not (table and table.has_header) or count_tables.is_count_header(table.names):
        return
    if _is_count_list(_get_complete_lines(head, name), RowOptions(), TextOptions(), counts):
        return
    for column_name, cells in zip(table.names, table.columns, strict=True):
        if 2 * sum(" " in cell.strip() for cell in cells) > len(cells):  # Mostly sentences.
            raise TextError(
                f"{name}: the first line could be the header of a table with the columns "
                f"{format_names(table.names)}. Pass --field with the column that holds the text, "
                f"such as {column_name!r:.40}, or --input-format text for whole lines."
            )


def _get_first_lines(head: bytes) -> list[str]:
    lines = head.lstrip(b"\r\n").split(b"\n", _MAX_TITLE_LINE_COUNT + 1)
    return [line.decode(errors="replace").rstrip() for line in lines[: _MAX_TITLE_LINE_COUNT + 1]]


def _get_complete_lines(head: bytes, name: str) -> Lines:
    data = head[: head.rfind(b"\n") + 1]
    return Lines(data, name, 1, data.count(b"\n"))


def _parse_first_rows(lines: Lines, options: RowOptions) -> Table | None:
    """Return the first batch of rows, or None if it is malformed or there is none."""
    with suppress(TextError):
        tables = rows.parse_tables([lines], lines.source, "csv", options)
        return next((table for table in tables if table.row_count), None)
    return None


def _is_known_name(field: str, name: str) -> bool:
    """Return whether the column `name` is `field`, `text`, or a column of a count table."""
    is_field = not field.isdecimal() and normalize_column_name(name) == normalize_column_name(field)
    return (
        is_field
        or normalize_column_name(name) == DEFAULT_FIELD
        or count_tables.is_known_column(name)
    )
