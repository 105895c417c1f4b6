"""A table filtered by the `where` option, with the role and purpose of each column."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from shlex import quote

import numpy as np

from tallygram.errors import OptionError
from tallygram.evaluation.readers.column_roles import get_role
from tallygram.evaluation.readers.ids import join_id_parts
from tallygram.evaluation.readers.items import Items, factorize_values, format_cells, take_cells
from tallygram.evaluation.readers.numbers import read_numbers
from tallygram.evaluation.readers.request import EvaluationRequest, ItemType, RowCondition
from tallygram.evaluation.readers.summaries import EvaluationInputSummary
from tallygram.files.table import Table, format_names, normalize_column_name
from tallygram.kernels.arrays import Array

_HARNESS_COLUMNS = {"doc_id", "resps", "filtered_resps"}
_TIMESTAMP_NAMES = ("timestamp", "tstamp")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class AnnotatedTable:
    """A table filtered by `where`, with the role and use of each column.

    `roles` holds the role that each column's name implies. `used_columns` maps each purpose, such
    as `id` or `gold`, to the indices of the columns selected for it.
    """

    def __init__(self, table: Table, request: EvaluationRequest, item_type: ItemType) -> None:
        self.table, self.request, self.item_type = table, request, item_type
        self.roles = [get_role(name) if table.has_header else None for name in table.names]
        for column in table.index_columns:
            if self.roles[column] in (None, "metadata", "key"):
                self.roles[column] = "id"
        if self.is_harness_log:
            self.roles[table.names.index("doc_id")] = "id"
        self.used_columns: dict[str, list[int]] = {}
        self._unfiltered_row_count = table.row_count
        self._cell_strings: dict[int, list[str]] = {}
        self._filter_rows()
        if request.repeats == "last":
            self._sort_by_time()
        if isinstance(request.tasks, str):
            self.use_columns("tasks", self.find_columns([request.tasks]))
        if isinstance(request.task_categories, str) and "tasks" in self.used_columns:
            for column in self.use_columns(
                "task categories", self.find_columns([request.task_categories])
            ):
                tasks = self.get_cell_strings(self.used_columns["tasks"][0])
                pairs = zip(tasks, self.get_cell_strings(column), strict=True)
                request.alignment.task_category_pairs.update(pairs)

    @property
    def is_harness_log(self) -> bool:
        """Whether lm-evaluation-harness wrote the table."""
        return _HARNESS_COLUMNS.issubset(self.table.names)

    def find_columns(self, names: Collection[str]) -> list[int]:
        """Return the indices of those `names` that the table has."""
        return [column for name in names if (column := self.table.find_column(name)) is not None]

    def get_unused_columns(self, *roles: str | None) -> list[int]:
        """Return the columns that have one of `roles` and are not yet in use."""
        used = {
            column
            for key, columns in self.used_columns.items()
            if key != "where"
            for column in columns
        }
        return [
            column for column, role in enumerate(self.roles) if role in roles and column not in used
        ]

    def use_columns(self, purpose: str, columns: Sequence[int]) -> list[int]:
        """Record that `columns` serve `purpose`, and return them."""
        if columns:
            self.used_columns.setdefault(purpose, []).extend(columns)
        return list(columns)

    def assign_output_role(self, columns: Sequence[int]) -> None:
        """Set the role of `columns` to `output`, regardless of their names."""
        for column in columns:
            self.roles[column] = "output"

    def get_items(self, column: int) -> Items:
        table, id_columns = self.table, self.used_columns.get("id", ())
        return Items(
            table.source,
            table.columns[column],
            table.row_numbers,
            self.ids,
            allows_decimal_commas=(table.has_header and self.item_type == "number")
            or (len(table.names) > 1 and table.delimiter != ","),
            location_unit="line" if table.format in ("csv", "tsv", "jsonl") else "row",
            has_pandas_index=any(not table.names[id_column] for id_column in id_columns),
            tasks=next(map(self.get_cell_strings, self.used_columns.get("tasks", ())), None),
        )

    def split_by_system(self, column: int) -> dict[str, Items]:
        """Return the items of `column` by system name.

        A long table has one row per system and item, and a `by` column that names the system.
        Any other table gives a single entry, with the key "".
        """
        items = self.get_items(column)
        if "by" not in self.used_columns:
            return {"": items}
        codes, names = factorize_values(self.get_cell_strings(self.used_columns["by"][0]))
        parts = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])
        return {
            name: items.take_items(part)._replace(source=f"{items.source} (system {name!r:.40})")
            for name, part in zip(names, parts, strict=True)
        }

    def summarize(self, format: str) -> EvaluationInputSummary:
        table = self.table
        used = {column for columns in self.used_columns.values() for column in columns}
        skipped_rows = {
            "title": table.title_row_count,
            "empty": table.empty_row_count,
            "filtered": self._unfiltered_row_count - table.row_count,
        }
        return EvaluationInputSummary(
            table.source,
            format,
            table.row_count,
            {
                key: [table.names[column] for column in columns]
                for key, columns in self.used_columns.items()
            },
            [
                name
                for column, name in enumerate(table.names)
                if column not in used and (name or format != "python")
            ],
            {reason: count for reason, count in skipped_rows.items() if count},
        )

    @cached_property
    def ids(self) -> list[str] | None:
        """Each row's id, with several id columns joined by ` | `; None without an id column."""
        columns = list(map(self.get_cell_strings, self.used_columns.get("id", ())))
        return (columns[0] if len(columns) == 1 else join_id_parts(columns)) if columns else None

    def get_cell_strings(self, column: int) -> list[str]:
        """Return a column's cells as strings. The result is cached, so must not be modified."""
        if column not in self._cell_strings:
            self._cell_strings[column] = format_cells(self.table.columns[column])
        return self._cell_strings[column]

    def quote_name(self, column: int) -> str:
        """Return a column's name, or else its number, as a shell argument."""
        return quote(self.table.names[column] or str(column + 1))

    def _filter_rows(self) -> None:
        conditions: dict[int, list[RowCondition]] = {}
        for condition in self.request.conditions:
            for column in self.find_columns([condition.column]):
                conditions.setdefault(column, []).append(condition)
        for column in self.use_columns("where", list(conditions)):
            cells = self.get_cell_strings(column)
            if not len(kept_rows := np.flatnonzero(match_conditions(cells, conditions[column]))):
                raise OptionError(
                    f"{self.table.source}: --where leaves no row. The values of "
                    f"{self.table.names[column]!r:.40} are "
                    f"{format_names(list(dict.fromkeys(cells)))}."
                )
            self._take_rows(kept_rows)

    def _sort_by_time(self) -> None:
        """Order the rows by the table's timestamp column, if it has one."""
        names = map(normalize_column_name, self.table.names)
        columns = [column for column, name in enumerate(names) if name in _TIMESTAMP_NAMES]
        for column in self.use_columns("order", columns[:1]):
            items = Items(self.table.source, self.table.columns[column], self.table.row_numbers)
            is_iso_date = all(map(_ISO_DATE.match, self.get_cell_strings(column)))
            times = np.array(self.get_cell_strings(column)) if is_iso_date else read_numbers(items)
            self._take_rows(times.argsort(kind="stable"))

    def _take_rows(self, row_indices: Array) -> None:
        self.table = self.table._replace(
            columns=[take_cells(cells, row_indices) for cells in self.table.columns],
            row_numbers=memoryview(np.asarray(self.table.row_numbers)[row_indices]),
        )
        self._cell_strings.clear()


def match_conditions(cells: Sequence[str], conditions: Sequence[RowCondition]) -> Array:
    """Return the mask of the `cells` that match any `=` condition and every `!=` condition."""
    included, excluded = (
        {
            _normalize_value(condition.value)
            for condition in conditions
            if condition.is_negated == is_negated
        }
        for is_negated in (False, True)
    )
    codes, values = factorize_values(cells)
    keys = map(_normalize_value, values)
    is_kept = [key not in excluded and (key in included or not included) for key in keys]
    mask: Array = np.array(is_kept, np.bool_)[codes]
    return mask


def _normalize_value(value: object) -> str:
    """Return `value` as a string that is equal in all formats; `true` equals `True`."""
    (key,) = format_cells([value])
    return key.lower() if key.lower() in ("true", "false") else key
