"""Detection of whether a file is a table, and whether its first row is a header."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from tallygram.errors import TextError
from tallygram.evaluation.readers.column_roles import get_role
from tallygram.evaluation.readers.ids import are_ids
from tallygram.evaluation.readers.item_files import ItemFile
from tallygram.evaluation.readers.numbers import is_number
from tallygram.evaluation.readers.request import ItemType
from tallygram.files.rows import concatenate_tables, detect_row_format
from tallygram.files.table import RowOptions, Table, normalize_column_name
lazy from tallygram.files.delimited import iterate_delimited_tables

_TEXT_ITEM_TYPES = ("text", "tree", "log-prob")  # Their items contain spaces.
_BOOLEAN_LABELS = ("true", "false", "y", "n", "yes", "no")  # Never treated as column names.
_VALUE_ROLES = ("gold", "output", "system", "label")


def make_row_options(
    item_type: ItemType, header: bool | None, names: Iterable[str] = ()
) -> RowOptions:
    """Return the row reader's options. `names` are the columns that options name."""
    known_names = {normalize_column_name(name) for name in names if not name.isdecimal()}

    def is_column_name(name: str) -> bool:
        key = normalize_column_name(name)
        if key in known_names:
            return True
        roles = set(map(get_role, name.split()[:20]))
        if " " in name and ("_" in name or roles >= {"gold", "output"}):
            return False  # Several names, separated by spaces.
        return bool(key) and key not in _BOOLEAN_LABELS and get_role(name) is not None

    return RowOptions(
        header=header,
        is_column_name=is_column_name,
        allows_spaces=item_type not in _TEXT_ITEM_TYPES,
    )


def detect_table_format(
    file: ItemFile, item_type: ItemType, header: bool | None = None
) -> str | None:
    """Return `parquet`, `jsonl` or `table` if magic bytes, the suffix or a header indicate it."""
    if file.parquet_table:
        return "parquet"
    row_format = detect_row_format(file.name, "\n".join(file.head).encode())
    if row_format not in ("csv", None):
        return row_format
    is_conll = item_type == "tags" and file.suffix == ".tsv"  # Such files often have that suffix.
    if (row_format and not is_conll) or header or (header is None and _has_header(file, item_type)):
        return "table"
    return None


def _has_header(file: ItemFile, item_type: ItemType) -> bool:
    """Return whether a file without a table's suffix starts with the names of its columns."""
    if item_type == "tags" and file.head[0].startswith(("# ", "-DOCSTART-")):
        return False
    lines = (f"{line}\n" for line in file.head[:100])
    tables = iterate_delimited_tables(
        lines, file.name, "", make_row_options(item_type, header=None)
    )
    try:
        table = next(tables)
        if not table.has_header:
            return False
        table = concatenate_tables([table, *tables], file.name)
    except TextError:
        return False
    roles = [role for name in table.names if (role := get_role(name))]
    if table.names == ["", "0"]:  # The header of a pandas Series.
        return True
    if any(name and name in cells for name, cells in zip(table.names, table.columns, strict=True)):
        return False
    if item_type == "number":
        return True
    if len(table.names) == 1:  # Accept only names that cannot be labels, unlike `model`.
        name = normalize_column_name(table.names[0])
        return item_type == "label" and bool(roles and re.search("label|pred|^y_|^gold_", name))
    is_one_name_enough = table.delimiter == "\t" and item_type in ("label", "log-prob")
    return len(roles) >= (1 if is_one_name_enough else 2) and set(roles) != {"metadata"}


def validate_no_header(
    source: str, columns: Sequence[Sequence[str]], item_type: ItemType, is_table: bool
) -> None:
    """Raise if the first row of `columns`, which is about to become an item, may be a header."""
    first_row = [cells[0].strip() for cells in columns]
    samples = [[text for cell in cells[1:1000] if (text := cell.strip())] for cells in columns]
    if not all(samples):
        return
    if first_row == list(map(str, range(len(columns)))):  # The default header of pandas.
        has_integers = any(re.fullmatch(r"-?\d+", cell) for cell in samples[0])
        may_be_header = is_table if has_integers else item_type != "text" or is_table
    elif (
        any(map(is_number, first_row))
        or are_ids(first_row[:1], min_consecutive_id_count=2)
        or any(name in cells for name, cells in zip(first_row, samples, strict=True))
    ):
        may_be_header = False
    elif len(columns) > 1 or (item_type == "text" and is_table):
        may_be_header = all(0 < len(name.split()) <= 3 for name in first_row)
    else:
        name, cells = first_row[0], samples[0]
        may_be_header = get_role(name) in _VALUE_ROLES and name.lower() not in _BOOLEAN_LABELS
        if item_type == "text":
            may_be_header = (
                may_be_header or name.lower() in ("text", "sentence")
            ) and " " not in name
        elif item_type == "label" and name:
            may_be_header |= min(Counter(cells).values()) >= 5 or all(map(is_number, cells))
    if may_be_header:
        raise _make_header_error(source, first_row)


def validate_header(table: Table, item_type: ItemType) -> None:
    """Raise if the table's first row may be either a header or an item."""
    if not table.has_header:
        validate_no_header(table.source, table.columns, item_type, is_table=True)
    elif (
        item_type == "label"
        and table.format in ("csv", "tsv")
        and table.names in (["baseline"], ["candidate"])
    ):
        raise _make_header_error(table.source, table.names)


def _make_header_error(source: str, first_row: Sequence[str]) -> TextError:
    return TextError(
        f"{source}, line 1: {', '.join(first_row)!r:.60} may be a header or an item. "
        "Pass --header if it names the columns, or --no-header if it is an item."
    )
