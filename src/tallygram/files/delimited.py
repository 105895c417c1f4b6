"""Parsing of CSV, TSV and other delimited text into tables.

The delimiter and the header are determined from the first rows. Every later row must match them.
A title row is a row above the header, such as a caption that a spreadsheet exports.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, repeat
from operator import itemgetter
from statistics import mode
from typing import NamedTuple

from tallygram.errors import TextError, format_quantity
from tallygram.files.table import RowOptions, Table, validate_column_count

_DELIMITERS = "\t;|,"
_SAMPLE_LINE_COUNT = 1000
_SAMPLE_CHARACTER_COUNT = 1 << 20
_MAX_TITLE_ROW_COUNT = 20
_MAX_BATCH_ROW_COUNT = 2048
_BATCH_CHARACTER_COUNT = 1 << 19
_NUMBER = re.compile(
    r"[-+−]?[.,]?\d[\d.,'\xa0\u202f]*(e[-+]?\d+)?\s?%?|[-+]?inf|nan|n/?a|null|none|true|false",
    re.IGNORECASE,
)
_NON_DECIMAL_COMMA = re.compile(r"(?<!\d),|,(?!\d)")

type _Row = tuple[int, list[str]]  # The line on which the row starts, and its cells.


class _DelimitedLayout(NamedTuple):
    """The result of reading the sample with one delimiter."""

    delimiter: str
    rows: list[list[str]]  # The sample's non-blank rows.
    header_index: int | None
    has_known_name: bool  # Whether `RowOptions.is_column_name` accepts a cell of the header.

    @property
    def body(self) -> list[list[str]]:
        return self.rows if self.header_index is None else self.rows[self.header_index + 1 :]

    @property
    def first_row(self) -> list[str]:
        return self.rows[self.header_index or 0]

    @property
    def is_rectangular(self) -> bool:
        return all(_has_matching_columns(row, self.first_row) for row in self.body)


def iterate_delimited_tables(
    lines: Iterable[str], source: str, suffix: str, options: RowOptions
) -> Iterator[Table]:
    """Yield batches of rows; at least one, which may be empty. `lines` end in LF."""
    csv.field_size_limit(max(csv.field_size_limit(), options.max_row_bytes))
    lines = iter(lines)
    sample, _ = _take_sample(lines)
    layout = _detect_layout(sample, source, suffix, options)
    has_header, first_row = layout.header_index is not None, layout.first_row
    validate_column_count(source, len(first_row))
    kept_indices = [  # Spreadsheets export unused columns as empty cells.
        index
        for index, name in enumerate(first_row)
        if name.strip() or any(_has_content(row[index : index + 1]) for row in layout.body)
    ]
    names = [first_row[index].strip() if has_header else str(index + 1) for index in kept_indices]
    is_tsv = layout.delimiter == "\t" or suffix == ".tsv"
    template = Table(source, "tsv" if is_tsv else "csv", names, [], [], has_header)._replace(
        delimiter=layout.delimiter,
        index_columns=(0,) if len(names) > 1 and names[0] in ("", "Unnamed: 0") else (),
    )

    rows = _split_rows(chain(sample, lines), layout.delimiter, source, options.max_row_bytes)
    skipped_rows = []
    if layout.header_index is not None:
        for _, cells in rows:
            if cells == first_row:
                break
            skipped_rows.append(cells)
    title_row_count = sum(map(_has_content, skipped_rows))
    yield template._replace(
        columns=[[] for _ in names],
        title_row_count=title_row_count,
        empty_row_count=len(skipped_rows) - title_row_count,
    )
    for batch in _iterate_row_batches(rows):
        yield _build_table(template, batch, first_row, kept_indices)


def _iterate_row_batches(rows: Iterator[_Row]) -> Iterator[list[_Row]]:
    """Yield batches of about `_BATCH_CHARACTER_COUNT` characters.

    The row count of each batch is estimated from the mean row length in the previous batch.
    """
    row_count = 16
    while batch := list(islice(rows, row_count)):
        yield batch
        character_count = sum(map(len, chain.from_iterable(map(itemgetter(1), batch))))
        target_count = len(batch) * _BATCH_CHARACTER_COUNT // (character_count + 1)
        row_count = max(1, min(target_count, 4 * row_count, _MAX_BATCH_ROW_COUNT))


def _build_table(
    template: Table, batch: list[_Row], first_row: list[str], kept_indices: list[int]
) -> Table:
    row_cells = list(map(itemgetter(1), batch))
    has_only_complete_rows = (
        len(kept_indices) == len(first_row)
        and set(map(len, row_cells)) == {len(first_row)}
        and all(map(str.strip, map(itemgetter(0), row_cells)))
        and first_row not in row_cells
    )
    if not has_only_complete_rows:  # Inspecting each row is several times slower.
        template, batch = _select_data_rows(template, batch, first_row, kept_indices)
        row_cells = list(map(itemgetter(1), batch))
    return template._replace(
        columns=[list(map(itemgetter(index), row_cells)) for index in kept_indices],
        row_numbers=list(map(itemgetter(0), batch)),
    )


def _select_data_rows(
    template: Table, batch: list[_Row], first_row: list[str], kept_indices: list[int]
) -> tuple[Table, list[_Row]]:
    """Drop blank rows and repeated headers from `batch`, and validate the other rows' lengths.

    Return `template` with the counts of the dropped rows, and the remaining rows.
    """
    # In a single column, a quoted empty cell is a value. Only a blank line is an empty row.
    is_nonempty = _has_content if len(first_row) > 1 else bool
    nonempty_rows = [row for row in batch if is_nonempty(row[1])]
    # Concatenated files repeat the header. In a single column, such a row could be a value.
    skips_repeated_headers = template.has_header and len(first_row) > 1
    rows = (
        [row for row in nonempty_rows if row[1] != first_row]
        if skips_repeated_headers
        else nonempty_rows
    )
    unused_indices = set(range(len(first_row))).difference(kept_indices)
    for line_number, cells in rows:
        if (unused_indices or len(cells) != len(first_row)) and (
            len(cells) <= kept_indices[-1]
            or _has_content(cells[len(first_row) :])
            or any(_has_content(cells[index : index + 1]) for index in unused_indices)
        ):
            raise TextError(
                f"{template.source}, line {line_number}: "
                f"the row has {format_quantity(len(cells), 'cell')}, "
                f"but the table has {format_quantity(len(kept_indices), 'column')}. "
                "Every row needs the same columns; quote cells that contain the delimiter."
            )
    template = template._replace(
        title_row_count=len(nonempty_rows) - len(rows),  # Repeated headers count as title rows.
        empty_row_count=len(batch) - len(nonempty_rows),
    )
    return template, rows


def _detect_layout(
    sample: list[str], source: str, suffix: str, options: RowOptions
) -> _DelimitedLayout:
    """Detect the delimiter and the header of `sample`.

    A delimiter that gives a known column name is preferred. Otherwise it must give every row the
    same number of columns.
    """
    text = "".join(sample)
    if not text.strip(f'{_DELIMITERS}" \r\n'):
        raise TextError(f"{source}: there are no rows. At least one is required.")
    delimiters = [delimiter for delimiter in _DELIMITERS if delimiter in text]
    if options.allows_spaces:
        delimiters.append(" ")
    single_column, *layouts = (
        _read_sample(sample, delimiter, options) for delimiter in ["", *delimiters]
    )
    layouts = [layout for layout in layouts if layout.rows and len(layout.first_row) > 1]
    named_layouts = [layout for layout in layouts if layout.has_known_name]
    if options.is_column_name("".join(single_column.rows[0] if single_column.rows else "")):
        # The spaces are part of one column's name, as in `Gold label`.
        named_layouts = [layout for layout in named_layouts if layout.delimiter != " "]
    if rectangular_layouts := [
        layout for layout in named_layouts if layout.is_rectangular and layout.body
    ]:
        return rectangular_layouts[0]
    if named_layouts and not (single_column.has_known_name and named_layouts[0].header_index != 0):
        return named_layouts[0]  # Parsing will raise an error at the row of the wrong length.
    if single_column.has_known_name:
        return single_column

    if suffix == ".csv" or len(layouts) > 1:  # Cells often contain spaces.
        layouts = [
            layout
            for layout in layouts
            if layout.delimiter != " " or (len(layouts) == 1 and layout.header_index is not None)
        ]
    rectangular_layouts = [layout for layout in layouts if layout.is_rectangular]
    if len(rectangular_layouts) > 1 and not _NON_DECIMAL_COMMA.search(text):
        rectangular_layouts = [layout for layout in rectangular_layouts if layout.delimiter != ","]
    if len(rectangular_layouts) > 1 and rectangular_layouts[0].delimiter != "\t":
        first_layout, second_layout = rectangular_layouts[:2]
        raise TextError(
            f"{source}, line 1: the columns could be separated by {first_layout.delimiter!r} or "
            f"by {second_layout.delimiter!r}. Add a header row, or save the table with tabs."
        )
    for layout in rectangular_layouts or layouts:
        if rectangular_layouts or (layout.delimiter != " " and mode(map(len, layout.rows)) > 1):
            return layout
    if not single_column.rows:
        # Parse again to raise the error that `_read_sample` suppressed.
        list(_split_rows(sample, ",", source, options.max_row_bytes))
        raise TextError(f"{source}: there are no rows. At least one is required.")
    return single_column


def _read_sample(sample: list[str], delimiter: str, options: RowOptions) -> _DelimitedLayout:
    rows = []
    with suppress(TextError):  # The sample may end inside a quoted cell.
        for _, cells in _split_rows(sample, delimiter, "", options.max_row_bytes):
            if _has_content(cells):
                rows.append(cells)
    if options.header is False or not rows:
        return _DelimitedLayout(delimiter, rows, None, has_known_name=False)
    candidate_indices = list(_find_header_candidates(rows))
    for index in candidate_indices:
        is_split = len(rows[index]) > 1 or not delimiter
        if is_split and _has_known_name(rows[index], rows[index + 1 :], options):
            return _DelimitedLayout(delimiter, rows, index, has_known_name=True)
    column_count = mode(map(len, reversed(rows)))
    index = next((index for index in candidate_indices if len(rows[index]) == column_count), 0)
    is_header = options.header or _is_certain_header(rows[index], rows[index + 1 :])
    return _DelimitedLayout(delimiter, rows, index if is_header else None, has_known_name=False)


def _find_header_candidates(rows: list[list[str]]) -> Iterator[int]:
    """Yield the indices of the rows that are not titles and are preceded only by titles.

    A title has fewer non-blank cells than the header, or a different total number of cells.
    """
    cell_counts = [
        (len(row), sum(bool(cell.strip()) for cell in row)) for row in rows[:_MAX_TITLE_ROW_COUNT]
    ]
    max_filled_count = max(filled_count for _, filled_count in cell_counts)
    for index, (length, filled_count) in enumerate(cell_counts):
        is_padded_title = (
            filled_count == 1 < max_filled_count and length > 1 and not rows[index][-1]
        )
        if not is_padded_title and all(
            other_length != length or other_count < max(filled_count, min(length, 2))
            for other_length, other_count in cell_counts[:index]
        ):
            yield index
            if length == 2 and not rows[index][0]:  # The header of a pandas Series.
                return


def _has_known_name(row: list[str], body: list[list[str]], options: RowOptions) -> bool:
    """Return whether a cell is a known column name, and not also a value in its column."""
    body = [other for other in body if other != row or len(row) == 1]
    return any(
        cell.strip()
        and options.is_column_name(cell.strip())
        and (options.header or all(other[index : index + 1] != [cell] for other in body))
        for index, cell in enumerate(row)
    )


def _is_certain_header(row: list[str], body: list[list[str]]) -> bool:
    """Return whether `row` is evidently a header, although it has no known column name.

    That is the case if only its first cell is empty, as above a pandas index, or if it has no
    number and one of its cells is above a numeric column.
    """
    columns = list(zip(*(other for other in body if other != row), strict=False))
    if not columns:
        return False
    if len(row) > 1 and not row[0] and all(row[1:]) and all(columns[0]):
        return len(set(columns[0])) == len(columns[0]) or all(map(_is_number, columns[0]))
    return not any(map(_is_number, row)) and any(
        name.strip() and any(column) and all(map(_is_number, filter(None, column)))
        for name, column in zip(row, columns, strict=False)
    )


def _split_rows(
    lines: Iterable[str], delimiter: str, source: str, max_row_size: int
) -> Iterator[_Row]:
    """Yield every row, blank lines included. An empty `delimiter` means a single column."""
    lines = iter(lines)
    if delimiter == " ":
        yield from enumerate(map(str.split, lines), 1)
        return
    if delimiter not in ("\t", ""):
        yield from _parse_quoted_rows(
            lines, delimiter, source, first_line=1, max_row_size=max_row_size
        )
        return
    # In TSV and single columns, `"` may be CSV quoting or literal text. Decide at its first
    # occurrence, from a sample of the following lines.
    delimiter = delimiter or "\0"
    for line_number, line in enumerate(lines, 1):
        if '"' not in line:
            yield line_number, _split_line(line, delimiter)
            continue
        sample, is_truncated = _take_sample(chain([line], lines))
        remaining_lines = chain(sample, lines)
        if _is_quoted(sample, delimiter, is_truncated):
            yield from _parse_quoted_rows(
                remaining_lines, delimiter, source, line_number, max_row_size
            )
        else:
            yield from enumerate(map(_split_line, remaining_lines, repeat(delimiter)), line_number)


def _parse_quoted_rows(
    lines: Iterator[str], delimiter: str, source: str, first_line: int, max_row_size: int
) -> Iterator[_Row]:
    line_number, row_size = first_line, 0

    def limit_lines() -> Iterator[str]:
        """Yield `lines`, but raise once an unclosed quote makes a row exceed `max_row_size`."""
        nonlocal row_size
        for line in lines:
            if (row_size := row_size + len(line)) > max_row_size:
                raise csv.Error(f"it is longer than the limit of {max_row_size >> 20:,} MiB")
            yield line

    reader = csv.reader(
        limit_lines(), delimiter=delimiter, strict=True, skipinitialspace=delimiter > " "
    )
    try:
        for cells in reader:
            yield line_number, cells
            line_number, row_size = first_line + reader.line_num, 0
    except csv.Error as error:
        raise TextError(
            f"{source}, line {line_number}: the row is not valid CSV ({error}). "
            "Quote each cell that contains quotation marks, and double those inside it."
        ) from None


def _take_sample(lines: Iterator[str]) -> tuple[list[str], bool]:
    """Return the next lines, and whether more may follow them."""
    sample, character_count = [], 0
    for line in lines:
        sample.append(line)
        character_count += len(line)
        is_long = character_count > _SAMPLE_CHARACTER_COUNT and len(sample) > _MAX_TITLE_ROW_COUNT
        if is_long or len(sample) == _SAMPLE_LINE_COUNT:
            return sample, True
    return sample, False


def _split_line(line: str, delimiter: str) -> list[str]:
    return line.removesuffix("\n").split(delimiter) if line.strip() else []


def _is_quoted(sample: list[str], delimiter: str, is_truncated: bool) -> bool:
    """Return whether every quotation mark in `sample` is CSV quoting."""
    text = "".join(sample)
    cell_end = rf'"(?![^{delimiter}\n])|\Z' if is_truncated else rf'"(?![^{delimiter}\n])'
    quoted_cell = re.compile(rf'(?<![^{delimiter}\n])"(?:[^"]++|"")*+(?:{cell_end})')
    if '"' in quoted_cell.sub("", text):
        return False
    # If a quoted cell would span lines that are each a complete row, the quotes are literal text.
    delimiter_counts = {line.count(delimiter) for line in sample if line.strip()}
    spans_lines = any("\n" in cell for cell in quoted_cell.findall(text))
    return not (spans_lines and len(delimiter_counts) == 1 and 0 not in delimiter_counts)


def _has_matching_columns(row: Sequence[str], first_row: Sequence[str]) -> bool:
    return not (_has_content(row[len(first_row) :]) or _has_content(first_row[len(row) :]))


def _has_content(cells: Sequence[str]) -> bool:
    return bool("".join(cells).strip())


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None
