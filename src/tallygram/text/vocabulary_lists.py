"""Reading a list of allowed words: plain, from a table, or from a pronunciation dictionary."""

import os
import re
from collections.abc import Iterable, Mapping
from itertools import zip_longest

from tallygram.errors import OptionError, TextError, emit_warning
from tallygram.files.frames import convert_to_table, get_column_keys
from tallygram.files.reading import Lines, open_input, read_lines
from tallygram.files.rows import (
    concatenate_tables,
    decode_lines,
    detect_row_format,
    is_parquet,
    parse_tables,
    read_table,
)
from tallygram.files.table import RowOptions, Table, format_names, normalize_column_name
from tallygram.text.count_tables import WORD_COLUMN_NAMES, is_known_column
from tallygram.text.sources import FilePath, validate_not_model, validate_token
from tallygram.text.tokenizer import Tokenizer

_MAX_FIELD_COUNT = 20  # The number of fields per line that can become columns.
_FIELD = re.compile(r"\S+", re.ASCII)
_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)*(?:[eE][-+]?\d+)?%?")
# A line whose first field is followed by `,`, `;` or `|` and another field.
_DELIMITED_LINE = re.compile(r'(?:".+"|[^\s,;|]+) ?[,;|] ?[^\s,;|]')
_VARIANT_SUFFIX = re.compile(r"(?<=.)\(\d+\)$")  # As in read(2), a second pronunciation.
# A pronunciation dictionary's line: a word, an optional probability and ARPABET phones.
_ARPABET_ENTRY = re.compile(
    r"\S+(?:\s+[\d.]+)?(?:\s+(?:A[AEHOWY]|E[HRY]|I[HY]|O[WY]|U[HW]|[CDHJSTZ]H|NG|SIL|SPN|NSN"
    r"|[BDFGKLMNPRSTVWYZ])[012]?)+(?:\s+#.*)?"
)


def read_word_list(
    words: FilePath | Iterable[str],
    encoding: str,
    tokenizer: Tokenizer,
    column: int | str | None = None,
) -> bytes:
    """Return the allowed words, normalized like the text, each followed by a space."""
    name, column = "vocab", None if column is None else str(column)
    if isinstance(words, str | os.PathLike):
        tokens = _read_file(name := os.fspath(words), encoding, column)
    elif not isinstance(words, Mapping) and get_column_keys(words) is not None:
        tokens = _select_words(convert_to_table(words, name), column)
    elif column is not None:
        raise OptionError(f"vocab_column={column!r} requires vocab to be a file or a data frame.")
    else:
        tokens = [validate_token(word, name) for word in words]
        if isinstance(words, set | frozenset):  # A set's iteration order differs between processes.
            tokens.sort()
    if not tokens:
        raise TextError(f"{name}: there are no words. The vocabulary needs at least one word.")
    return tokenizer.normalize_text(" ".join([*tokens, ""])).encode()


def _read_file(path: str, encoding: str, column: str | None) -> list[str]:
    """Return the words of a file: one column if it is a table, and otherwise all its fields."""
    with open_input(path) as source:
        validate_not_model(source)
        if is_parquet(source):
            return _select_words(read_table(source, "parquet", RowOptions()), column)
        blocks = list(read_lines(source, encoding))
    text = "".join(map(decode_lines, blocks))
    lines = {
        number: line.strip(" \t\r")
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip(" \t\r,;") and not line.startswith(";;; ")  # CMUdict's comments.
    }
    if column == "all" or not lines:
        return _FIELD.findall(text)
    if column in (None, "1") and all(map(_ARPABET_ENTRY.fullmatch, lines.values())):
        return _select_words(_split_fields(path, lines), "1")
    if table := _parse_table(path, blocks, list(lines.values()), column):
        return _select_words(table, column)
    table = _split_fields(path, lines)
    multi_field_count = sum(map(bool, table.columns[1])) if len(table.columns) > 1 else 0
    is_one_line = len(lines) == 1 and not (len(table.columns) == 2 and _find_word_column(table))
    if column is None and (is_one_line or 2 * multi_field_count <= len(lines)):
        return _FIELD.findall(text)
    return _select_words(table, column)


def _parse_table(
    path: str, blocks: list[Lines], lines: list[str], column: str | None
) -> Table | None:
    """Parse the file as a delimited table, or return None if only spaces separate its fields."""
    row_format = detect_row_format(path, blocks[0].data)
    first_rows = [re.split(r"[\s,;|]+", line[:1000]) for line in lines[:5]]
    is_selected_by_name = column is not None and not column.isdigit()
    # A header is an early row with a known column name and no number.
    has_header = is_selected_by_name or any(
        any(map(is_known_column, row))
        and not any(_NUMBER.fullmatch(cell.strip('"')) for cell in row)
        and (min(len(row), len(first_rows[-1])) > 1 or (row_format and row is first_rows[0]))
        for row in first_rows[:-1]
    )
    tab_counts = [line.count("\t") for line in lines if "\t" in line]
    has_tabs = len(set(tab_counts)) == 1 and 2 * len(tab_counts) > len(lines)
    is_delimited = 2 * sum(1 for line in lines if _DELIMITED_LINE.match(line)) > len(lines)
    if not (row_format or has_header or has_tabs or is_delimited):
        return None
    options = RowOptions()
    if has_header:
        is_column_name = column.__eq__ if column and is_selected_by_name else is_known_column
        options = RowOptions(header=True, is_column_name=is_column_name, allows_spaces=True)
    return concatenate_tables(parse_tables(blocks, path, row_format or "csv", options), path)


def _split_fields(path: str, lines: dict[int, str]) -> Table:
    """Return a table of the fields between white space. Short rows get empty cells."""
    rows = (_FIELD.findall(line)[:_MAX_FIELD_COUNT] or [line] for line in lines.values())
    columns = list(map(list, zip_longest(*rows, fillvalue="")))
    names = [str(index + 1) for index in range(len(columns))]
    return Table(path, "tsv", names, columns, list(lines), has_header=False, delimiter=" ")


def _find_word_column(table: Table) -> str | None:
    """Return the number of the column that is named for words, or else of the only text column."""
    indices = [
        index
        for index, name in enumerate(table.names)
        if normalize_column_name(name) in WORD_COLUMN_NAMES
    ]
    indices = indices or [
        index
        for index in range(len(table.names))
        if len(table.names) == 1 or not _is_numeric(table.columns[index])
    ]
    return str(indices[0] + 1) if len(indices) == 1 else None


def _is_numeric(cells: list[object]) -> bool:
    return all(_NUMBER.fullmatch(str(cell).strip()) for cell in cells)


def _select_words(table: Table, column: str | None) -> list[str]:
    """Return the words in `column`, a name or a number. None selects the only word column."""
    if (column := column or _find_word_column(table)) is None:
        first_row = " ".join(str(cell) for cells in table.columns for cell in cells[:1]).strip()
        raise TextError(
            f"{table.source}: in rows such as {first_row!r:.60}, the words could be one column "
            "(beside counts, ids or phones) or all fields. Pass --vocab-column with one of "
            f"{format_names(table.names)} for that column, or --vocab-column all for all fields."
        )
    index = table.require_column(column)
    words = [
        validate_token(_format_cell(cell), table.format_location(row_index))
        for row_index, cell in enumerate(table.columns[index])
    ]
    if table.has_header and column.isdigit() and not any(map(is_known_column, table.names)):
        emit_warning(f"{table.source}: skipped the row {format_names(table.names)} as a header.")
    other_columns = table.columns[:index] + table.columns[index + 1 :]
    if all(map(_is_numeric, other_columns)):
        return words
    emit_warning(
        f"{table.source}: read the vocabulary from column {table.names[index]!r} of "
        f"{table.row_count:,} rows, and skipped the other columns."
    )
    return words if table.has_header else [_VARIANT_SUFFIX.sub("", word) for word in words]


def _format_cell(cell: object) -> object:
    return str(cell).strip(" ") if isinstance(cell, str | int) else cell
