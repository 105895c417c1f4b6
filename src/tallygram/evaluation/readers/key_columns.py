"""Selection and validation of the key columns, which identify each row's system and item."""

import re
from itertools import combinations
from shlex import quote

from tallygram.errors import OptionError, TextError
from tallygram.evaluation.readers.annotated_tables import AnnotatedTable
from tallygram.evaluation.readers.ids import are_ids, count_distinct
from tallygram.evaluation.readers.numbers import is_numeric
from tallygram.files.table import format_names, normalize_column_name

_SUMMARY_LABEL = re.compile(
    r"((grand_?|sub_?)?totals?|sum|mean|average|avg|overall|median|m(in|ax)(imum)?|count|variance"
    r"|sd|std|std?_?dev|standard_(deviation|error))(_(all|of|over|score)\w*)?"
)
# A fast prefilter for `_SUMMARY_LABEL`, which needs a normalized cell.
_SUMMARY_PREFIX = re.compile(r"\W*(gra|su|tot|me|av|ove|min|max|cou|var|sd|st)", re.IGNORECASE)
# Items are often numbered within such a column, so that equal ids are not repeats.
_TASK_COLUMN_NAMES = ("task", "dataset", "benchmark", "subset", "subject", "split", "filter")
_TEXT_COLUMN_NAMES = ("word", "token", "text", "sentence")  # May contain the word `mean`.


def select_system_column(annotated_table: AnnotatedTable) -> None:
    """Find the column of a long table that names each row's system."""
    if annotated_table.request.by_column is not None:
        annotated_table.use_columns(
            "by", annotated_table.find_columns([annotated_table.request.by_column])
        )
    # A system that `where` selects from a long table keeps its name.
    has_one_input = (
        annotated_table.request.gold is None and len(annotated_table.request.systems) == 1
    )
    for column in annotated_table.get_unused_columns("system"):
        if not _has_system_names(annotated_table, column):
            annotated_table.roles[column] = "output"
        elif "by" not in annotated_table.used_columns and (
            count_distinct(annotated_table.get_cell_strings(column)) > 1
            or (has_one_input and column in annotated_table.used_columns.get("where", ()))
        ):
            annotated_table.use_columns("by", [column])
    for column in annotated_table.used_columns.get("by", ()):
        _validate_nonempty(
            annotated_table,
            annotated_table.get_cell_strings(column),
            "the system name is empty. Fill it in.",
        )


def select_id_columns(annotated_table: AnnotatedTable, value_column_count: int) -> None:
    """Select the id columns.

    A column with an unrecognized name qualifies only if `value_column_count` others remain.
    """
    table = annotated_table.table
    if not annotated_table.request.uses_ids or len(table.names) == 1:
        return
    columns = annotated_table.find_columns(annotated_table.request.id_columns) or _find_named_id(
        annotated_table
    )
    annotated_table.use_columns(
        "id", columns or _find_implicit_id(annotated_table, value_column_count)
    )
    problem = "the id is empty. Fill it in, remove the row if it is a summary, or pass --no-id."
    _validate_nonempty(annotated_table, annotated_table.ids or [], problem)
    is_long_format = any(
        count_distinct(annotated_table.get_cell_strings(column)) > 1
        for column in annotated_table.used_columns.get("by", ())
    )
    if not is_long_format or annotated_table.request.is_unpaired:
        return
    by_name = table.names[annotated_table.used_columns["by"][0]]
    if not annotated_table.ids:
        raise OptionError(
            f"{table.source}: no id pairs the rows of different values of {by_name!r:.40}. Pass "
            f"--id with one of {format_names(table.names)}, or --no-id to pair them in order."
        )
    if count_distinct(annotated_table.ids) == table.row_count:
        raise OptionError(
            f"{table.source}: no id pairs the rows of different values of {by_name!r:.40}, because "
            "each id occurs once. Pass --id with a column that they share, or --no-id to pair them "
            f"in order. To pool all rows, remove the column {by_name!r:.40}."
        )


def validate_repeats(annotated_table: AnnotatedTable) -> None:
    """Raise if rows that share an id differ by a column, and so may not be repeats."""
    table, id_columns = annotated_table.table, annotated_table.used_columns.get("id", [])
    if not id_columns or annotated_table.item_type in ("tags", "log-prob"):  # A row may be a token.
        return
    if (unit_count := _count_keys(annotated_table, *id_columns)) == table.row_count:
        return
    has_repeat_numbers = any(
        _count_keys(annotated_table, *id_columns, column) == table.row_count
        for column in annotated_table.get_unused_columns("repeat")
    )
    for column in annotated_table.get_unused_columns(None, "metadata", "key", "id", "system"):
        name = table.names[column]
        is_filter = annotated_table.is_harness_log and name == "filter"  # Never a repeat.
        if (annotated_table.request.id_columns and not is_filter) or _is_nested(
            annotated_table, column
        ):
            continue
        if _has_measurements(annotated_table, column):
            continue
        values = sorted(set(annotated_table.get_cell_strings(column)))
        pair_count = _count_keys(annotated_table, *id_columns, column)
        completes_key = pair_count == table.row_count >= 2 * len(values) and not has_repeat_numbers
        is_task = normalize_column_name(name) in _TASK_COLUMN_NAMES and pair_count > unit_count
        if len(values) > 1 and (completes_key or is_task or pair_count == unit_count * len(values)):
            filters = " or ".join(f"--where {quote(f'{name}={value}')}" for value in values[:5])
            ids = " ".join(
                f"--id {annotated_table.quote_name(id_column)}" for id_column in id_columns
            )
            repeats = "" if is_filter else f"; {ids} if they are repeats of one item"
            raise OptionError(
                f"{table.source}: rows with the same id differ in {name!r:.40}. Pass {filters} to "
                f"keep one; --by {quote(name)} to compare them{repeats}; or {ids} --id "
                f"{quote(name)} (or --tasks {quote(name)}) if they are different items."
            )


def validate_no_summary_rows(annotated_table: AnnotatedTable) -> None:
    """Raise if a row is labelled like `Mean`, or the last score is labelled unlike the others."""
    table, id_columns = annotated_table.table, annotated_table.used_columns.get("id", ())
    if table.row_count < 3 or "summary-rows" in annotated_table.request.disabled_checks:
        return
    value_columns = [
        *annotated_table.used_columns.get("gold", ()),
        *annotated_table.used_columns.get("systems", ()),
    ]
    for column in sorted(
        {0, *id_columns, *annotated_table.get_unused_columns("repeat")} - {*value_columns}
    ):
        if _is_nested(annotated_table, column):
            continue
        cells = annotated_table.get_cell_strings(column)
        has_text = normalize_column_name(table.names[column]) in _TEXT_COLUMN_NAMES
        has_text |= annotated_table.item_type in ("tags", "log-prob") and column not in id_columns
        labels = [
            cell
            for cell in dict.fromkeys(
                filter(_SUMMARY_PREFIX.match, cells[-1:] if has_text else cells)
            )
            if _SUMMARY_LABEL.fullmatch(normalize_column_name(cell))
        ]
        last_labels = list(map(normalize_column_name, cells[-10:]))
        *digit_flags, has_digit = (bool(re.search(r"\d", label)) for label in last_labels)
        if annotated_table.item_type == "number" and not (
            last_labels[-1] and has_digit in digit_flags
        ):
            labels += [cells[-1]] if cells.count(cells[-1]) == 1 else []
        if labels and column not in id_columns and 2 * count_distinct(cells) <= len(cells):
            labels = [
                label for label in labels if cells.count(label) == 1
            ]  # A repeated label is a category.
        if labels:
            name = table.names[column] or column + 1
            filters = (f"--where {quote(f'{name}!={label}')}" for label in dict.fromkeys(labels))
            raise TextError(
                f"{table.format_location(cells.index(labels[0]))}: {labels[0]!r:.60} looks like a "
                f"summary of the other rows. Pass {' '.join(filters)} to exclude such rows, or "
                "--allow summary-rows if they are items."
            )


def _has_system_names(annotated_table: AnnotatedTable, column: int) -> bool:
    """Return whether a column such as `model` has the names of systems, and not their output."""
    keys = annotated_table.get_cell_strings(column)
    if annotated_table.item_type in ("number", "counts", "log-prob"):
        return not is_numeric(keys) or (
            "score" in annotated_table.roles and all(map(str.isdecimal, keys))
        )
    names, others = set(keys), annotated_table.get_unused_columns("output", "gold", "label")
    return (
        len(others) > 0
        and len(names) < len(keys)
        and all(names.isdisjoint(annotated_table.get_cell_strings(other)) for other in others)
    )


def _find_named_id(annotated_table: AnnotatedTable) -> list[int]:
    groups = annotated_table.request.groups
    group_columns = annotated_table.find_columns([groups]) if isinstance(groups, str) else []
    columns = [
        column for column in annotated_table.get_unused_columns("id") if column not in group_columns
    ]
    columns = columns or [
        column for column in group_columns if annotated_table.roles[column] == "id"
    ]
    if len(columns) > 1:
        columns = [
            column
            for column in columns
            if count_distinct(annotated_table.get_cell_strings(column)) > 1
        ] or columns
        key_counts = {column: _count_keys(annotated_table, column) for column in columns}
        if len(set(key_counts.values())) > 1 and annotated_table.item_type != "tags":
            options = " or ".join(
                f"--id {annotated_table.quote_name(column)}" for column in columns
            )
            raise OptionError(
                f"{annotated_table.table.source}: several columns may be the id, and some repeat. "
                "Pass "
                f"{options}. Rows that share the id are repeats of one item."
            )
        columns.sort(key=key_counts.__getitem__)
    return columns[:1]


def _find_implicit_id(annotated_table: AnnotatedTable, value_column_count: int) -> list[int]:
    """Return a distinct key such as `file`, a first column of id-like values, or an index."""
    table, keys = annotated_table.table, annotated_table.get_unused_columns("key")
    if columns := [
        column for column in keys if _count_keys(annotated_table, column) == table.row_count
    ]:
        return columns[:1]
    if annotated_table.item_type in (
        "tags",
        "log-prob",
    ):  # A row may be a token, and an index its position.
        return []
    if annotated_table.request.groups is None and "by" not in annotated_table.used_columns:
        _validate_independent(annotated_table, keys)
    if 0 in annotated_table.get_unused_columns(None) and len(table.names) > value_column_count:
        cells = annotated_table.get_cell_strings(0)
        if count_distinct(cells) == len(cells) and are_ids(
            cells, min_consecutive_id_count=10 if table.has_header else 3
        ):
            return [0]
    indices = annotated_table.get_unused_columns("index")
    return [
        column
        for column in indices
        if not table.names[column] or _count_keys(annotated_table, column) == table.row_count
    ][:1]


def _validate_independent(annotated_table: AnnotatedTable, keys: list[int]) -> None:
    """Raise if the rows of a table without ids may be dependent.

    They may be if a column in `keys` repeats values, or if two columns are fully crossed: each
    pair of their values occurs exactly once.
    """
    columns = [
        column for column in keys if count_distinct(annotated_table.get_cell_strings(column)) > 1
    ]
    if annotated_table.item_type == "number":
        factors = annotated_table.get_unused_columns("metadata", "repeat", "key")
        factors += [
            column
            for column in annotated_table.get_unused_columns(None)
            if not is_numeric(annotated_table.table.columns[column])
        ]
        value_counts = {
            column: _count_keys(annotated_table, column)
            for column in factors[:20]
            if not _is_nested(annotated_table, column)
        }
        for first, second in combinations(
            [column for column, size in value_counts.items() if size > 1], 2
        ):
            if value_counts[first] * value_counts[second] == annotated_table.table.row_count and (
                _count_keys(annotated_table, first, second) == annotated_table.table.row_count
            ):
                columns += [first, second]
    if names := " or ".join(map(annotated_table.quote_name, dict.fromkeys(columns))):
        raise OptionError(
            f"{annotated_table.table.source}: rows share values of {names}, so they may not be "
            "independent. "
            "Pass such a column as --id if its rows are repeats of one item, as --groups if they "
            "are related items, or as --by if it names systems. If unrelated, pass --no-id."
        )


def _count_keys(annotated_table: AnnotatedTable, *columns: int) -> int:
    """Count the distinct combinations of the system, the task and the cells of `columns`."""
    columns += tuple(annotated_table.used_columns.get("tasks", ()))
    return count_distinct(
        *map(
            annotated_table.get_cell_strings,
            [*columns, *annotated_table.used_columns.get("by", ())],
        )
    )


def _has_measurements(annotated_table: AnnotatedTable, column: int) -> bool:
    """Return whether a column has floats, such as timestamps, that are mostly distinct."""
    cells = annotated_table.table.columns[column]
    return set(map(type, cells)) == {float} and 2 * len(set(cells)) > len(cells)


def _is_nested(annotated_table: AnnotatedTable, column: int) -> bool:
    return isinstance(annotated_table.table.columns[column][0], list | dict)


def _validate_nonempty(annotated_table: AnnotatedTable, keys: list[str], problem: str) -> None:
    if "" in keys:
        raise TextError(f"{annotated_table.table.format_location(keys.index(''))}: {problem}")
