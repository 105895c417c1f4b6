"""Conversion of data frames, datasets, mappings of columns and iterables of mappings to `Table`.

pandas, Polars, Arrow and Hugging Face objects are recognized by their attributes, so that none of
those libraries is imported.
"""

from collections.abc import Iterable, Mapping, Set
from typing import Any

from tallygram.errors import OptionError
from tallygram.files.table import Table, validate_column_count
lazy from tallygram.files.json_rows import RecordBatch, tabulate_records


def get_column_keys(data: object) -> list[Any] | None:
    """Return the keys of a data frame or mapping, or None if `data` is not indexed by column."""
    if isinstance(data, Mapping):
        return list(data)
    if not hasattr(data, "__len__") or getattr(data, "ndim", 2) != 2:
        return None
    keys = getattr(data, "column_names", None) or getattr(data, "columns", None)
    return None if keys is None else list(keys)


def get_column(data: Any, key: Any, source: str) -> Iterable[Any]:
    """Return one column's cells as Python values, with None for missing ones."""
    column = data[key]
    is_column = isinstance(column, Iterable) and getattr(column, "ndim", 1) == 1
    if not is_column or isinstance(column, str | bytes | Set | Mapping):
        raise OptionError(
            f"{source}: {key!r:.60} must be one column of values, got {type(column).__name__}. "
            "Each column needs a unique name and a sequence with one value per row."
        )
    return convert_column(column)


def convert_column(column: Any) -> Iterable[Any]:
    """Return the values of a pandas, Polars, Arrow or NumPy column; other iterables unchanged."""
    if hasattr(column, "isna") and column.isna().any():
        return [
            None if is_missing else value
            for value, is_missing in zip(column.tolist(), column.isna(), strict=True)
        ]
    for method_name in ("to_pylist", "to_list", "tolist"):
        if hasattr(column, method_name):
            column = getattr(column, method_name)()
            break
    values: Iterable[Any] = column
    return values


def convert_to_table(data: Any, source: str) -> Table:
    """Convert a data frame, data set, mapping of columns or iterable of mappings.

    The levels of a pandas index are appended as columns, and listed in `Table.index_columns`.
    """
    if (keys := get_column_keys(data)) is None:
        records = [dict(record) if isinstance(record, Mapping) else record for record in data]
        return tabulate_records(RecordBatch(source, "python", records, range(1, len(records) + 1)))
    validate_column_count(source, len(keys))
    names = list(map(str, keys))
    columns = [list(get_column(data, key, source)) for key in keys]
    for level, name in enumerate(getattr(getattr(data, "index", None), "names", ())):
        names.append("" if name is None or str(name) in names else str(name))
        columns.append(list(convert_column(data.index.get_level_values(level))))
    row_counts = sorted(set(map(len, columns))) or [0]
    if len(row_counts) > 1:
        raise OptionError(
            f"{source}: the columns must have equal lengths, got {row_counts[0]:,} and "
            f"{row_counts[-1]:,}."
        )
    index_columns = tuple(range(len(keys), len(names)))
    row_numbers = range(1, row_counts[0] + 1)
    return Table(source, "python", names, columns, row_numbers, index_columns=index_columns)
