"""Extraction of the gold standard and the systems from a table."""

from collections.abc import Sequence
from shlex import quote
from typing import Any

from tallygram.errors import TextError
from tallygram.evaluation.readers import item_sets, key_columns, log_probs, value_columns
from tallygram.evaluation.readers.annotated_tables import AnnotatedTable
from tallygram.evaluation.readers.items import Items, format_cells


def read_gold(annotated_table: AnnotatedTable, is_only_table: bool) -> list[Items]:
    """Return the gold column and any additional references.

    A long table repeats them for each system, and the first system's copy is returned.
    """
    request = annotated_table.request
    selected = annotated_table.use_columns(
        "gold", list(map(annotated_table.table.require_column, request.gold_columns))
    )
    system_columns = annotated_table.find_columns(request.system_columns)
    annotated_table.assign_output_role(system_columns if is_only_table else [])
    if is_only_table or system_columns or "output" in annotated_table.roles:
        key_columns.select_system_column(annotated_table)
    key_columns.select_id_columns(annotated_table, value_column_count=2 if is_only_table else 1)
    selected = selected or annotated_table.use_columns(
        "gold", value_columns.select_gold_columns(annotated_table, is_only_table)
    )
    copies = [list(annotated_table.split_by_system(column).values()) for column in selected]
    if request.missing:  # The first system may lack items.
        copies = [[_unite_copies(column_copies)] for column_copies in copies]
    return [column_copies[0] for column_copies in copies]


def _unite_copies(copies: list[Items]) -> Items:
    """Return each item's first copy. The same id in two tasks is two items."""
    if not item_sets.has_ids_shared_by_tasks(copies):
        return item_sets.unite_items(copies)
    united = item_sets.unite_items(list(map(item_sets.prefix_ids_with_tasks, copies)))
    pairs = zip(united.tasks or (), united.ids or (), strict=True)
    return united._replace(ids=[key.removeprefix(f"{task} | ") for task, key in pairs])


def read_systems(
    annotated_table: AnnotatedTable, name: str, gold: Sequence[Any] | None, is_only_table: bool
) -> dict[str, Items]:
    """Return a table's systems by name.

    Args:
        name: The name of the table's source.
        gold: The gold items, or None for a metric without them.
        is_only_table: Whether no other source has systems.
    """
    table, selected = (
        annotated_table.table,
        _select_system_columns(annotated_table, gold, is_only_table),
    )
    if len({table.names[column] for column in selected}) < len(selected):
        raise TextError(f"{table.source}: two system columns have the same name. Rename one.")
    annotated_table.use_columns("systems", selected)
    key_columns.validate_no_summary_rows(annotated_table)
    key_columns.validate_repeats(annotated_table)
    if selected and not annotated_table.request.system_columns:
        value_columns.warn_of_unscored_columns(annotated_table, gold)
    is_log_prob = annotated_table.item_type == "log-prob"
    is_humaneval = {"task_id", "passed"} <= set(table.names)
    uses_column_names = (
        is_only_table
        and table.has_header
        and (annotated_table.request.system_columns or not (is_log_prob or is_humaneval))
    )
    systems = {}
    for column in selected:
        parts = (
            log_probs.read_log_probs(annotated_table, column)
            if is_log_prob
            else annotated_table.split_by_system(column)
        )
        for system, items in parts.items():
            shows_column = len(selected) > 1 or (uses_column_names and not system)
            labels = [
                "" if is_only_table else name,
                system,
                table.names[column] if shows_column else "",
            ]
            systems[":".join(filter(None, labels)) or name] = items
    return systems


def _select_system_columns(
    annotated_table: AnnotatedTable, gold: Sequence[Any] | None, is_only_table: bool
) -> list[int]:
    names, gold_columns = (
        annotated_table.request.system_columns,
        annotated_table.used_columns.get("gold", []),
    )
    selected = annotated_table.find_columns(names)
    if gold_columns and not is_only_table:
        selected = [column for column in selected if column not in gold_columns]
    elif names and not selected:
        annotated_table.table.require_column(names[0])
    if not gold_columns:
        annotated_table.assign_output_role(selected)
        if annotated_table.item_type == "log-prob":
            log_probs.select_auxiliary_columns(annotated_table)
        key_columns.select_system_column(annotated_table)
        key_columns.select_id_columns(annotated_table, value_column_count=1)
    if names:
        return selected
    if gold is None:
        selected = (
            annotated_table.get_unused_columns("log-prob")[:1]
            if annotated_table.item_type == "log-prob"
            else []
        )
        selected = selected or value_columns.select_scores(annotated_table)
    else:
        selected = value_columns.select_outputs(
            annotated_table, gold, is_required=is_only_table or not gold_columns
        )
    value_columns.validate_not_ids(annotated_table, [*gold_columns, *selected])
    return selected


def validate_same_gold(gold: Items, copy: Items) -> None:
    """Raise if a copy of the gold column, already aligned with `gold`, differs from it."""
    pairs = zip(format_cells(gold.values), format_cells(copy.values), strict=True)
    if (
        index := next((i for i, (expected, actual) in enumerate(pairs) if actual != expected), None)
    ) is not None:
        raise copy.make_error(
            index,
            f"is not the gold {gold.values[index]!r:.60} of {gold.format_location(index)}. "
            "Both must have the same items, in the same order or with ids.",
        )


def validate_same_order(first: AnnotatedTable, other: AnnotatedTable) -> None:
    """Raise if two tables are about to be paired by position, but their rows seem to differ."""
    has_named_ids = all(
        annotated_table.ids and not annotated_table.get_items(0).has_pandas_index
        for annotated_table in (first, other)
    )
    if has_named_ids or (first.ids and other.ids and first.ids != other.ids):
        return
    for column in other.get_unused_columns(*other.roles) + other.used_columns.get("id", []):
        if (name := other.table.names[column]) and name in first.table.names:
            cells, other_cells = (
                first.get_cell_strings(first.table.names.index(name)),
                other.get_cell_strings(column),
            )
            if cells != other_cells and sorted(cells) == sorted(other_cells):
                raise TextError(
                    f"{other.table.source} has the values of {name!r:.40} in another order than "
                    f"{first.table.source}. Pass --id {quote(name)} to pair the rows by that "
                    "column, or --no-id to pair them by position."
                )
