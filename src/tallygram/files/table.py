"""`Table`, the named columns that every row format is read into."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tallygram.errors import OptionError, TextError

MAX_COLUMN_COUNT = 5000


class RowOptions(NamedTuple):
    """How to read rows. `header`, `is_column_name` and `allows_spaces` apply to delimited text."""

    encoding: str = "utf-8"
    header: bool | None = None  # None: detect it, and assume no header if that is ambiguous.
    is_column_name: Callable[[str], object] = lambda name: False  # True for known header cells.
    allows_spaces: bool = False  # Whether runs of spaces may separate the columns.
    max_row_bytes: int = 1 << 30


class Table(NamedTuple):
    """All rows of a source, or one batch of them.

    Cells of delimited text are strings. Other cells are Python values, and None where missing.
    """

    source: str  # The name used in messages.
    format: str  # `csv`, `tsv`, `jsonl`, `json`, `parquet` or `python`.
    names: list[str]  # "1", "2", ... if there is no header; "" for an unnamed column.
    columns: list[list[Any]]
    row_numbers: Sequence[int]  # From 1: line numbers in a line-based format, else row numbers.
    has_header: bool = True
    delimiter: str = ""  # Empty for a single column and for other formats; " " for runs of spaces.
    index_columns: tuple[int, ...] = ()  # The columns that hold a pandas index.
    title_row_count: int = 0  # Skipped rows above the header, and repeats of the header.
    empty_row_count: int = 0  # Skipped rows without content.

    @property
    def row_count(self) -> int:
        return len(self.row_numbers)

    def find_column(self, name: str) -> int | None:
        """Return the index of the column that has `name` as its name or 1-based number, or None."""
        index = find_column(self.names, name, self.source)
        if index is None and name in map(str, range(1, len(self.names) + 1)):
            return int(name) - 1
        return index

    def require_column(self, name: str) -> int:
        """Return `find_column(name)`, or raise an `OptionError` that lists the columns."""
        if (index := self.find_column(name)) is None:
            raise OptionError(
                f"{self.source} has no column {name!r}. It has {format_names(self.names)}."
            )
        return index

    def format_location(self, row_index: int) -> str:
        """Return a row's position for a message, such as `scores.csv, line 7`."""
        unit = "line" if self.format in ("csv", "tsv", "jsonl") else "row"
        return f"{self.source}, {unit} {self.row_numbers[row_index]}"


def find_column(names: Sequence[str], name: str, source: str) -> int | None:
    """Return the index of `name` in `names`: an exact match, or else a normalized one."""
    for normalize in (str, normalize_column_name):
        key = normalize(name)
        indices = [index for index, other in enumerate(names) if normalize(other) == key]
        if len(indices) > 1 and key:
            raise TextError(f"{source}: two columns are named {name!r}. Rename one.")
        if indices and (key or not name):
            return indices[0]
    return None


def normalize_column_name(name: str) -> str:
    """Fold the letter case, and replace each run of spaces and punctuation with `_`."""
    return re.sub(r"[\W_]+", "_", name[:200].casefold()).strip("_")


def format_names(names: Sequence[str], max_length: int = 40) -> str:
    """Quote and join up to 20 names for a message."""
    quoted_names = [f"{name!r:.{max_length}}" for name in names[:20]]
    return ", ".join([*quoted_names, "..."] if len(names) > 20 else quoted_names) or "none"


def validate_column_count(source: str, column_count: int) -> None:
    if column_count > MAX_COLUMN_COUNT:
        raise TextError(
            f"{source}: there are over {MAX_COLUMN_COUNT:,} columns or keys. "
            "Store each item as a row or record, all with the same columns."
        )
