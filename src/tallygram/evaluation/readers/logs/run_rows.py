"""The selected rows of a run, and their selection by the `where` option."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import TypeGuard

import numpy as np

from tallygram.errors import OptionError, TextError
from tallygram.evaluation.readers.annotated_tables import match_conditions
from tallygram.evaluation.readers.ids import join_id_parts
from tallygram.evaluation.readers.items import format_cells, take_cells
from tallygram.evaluation.readers.logs.runs import RUN_COLUMNS, LogRun
from tallygram.evaluation.readers.request import EvaluationRequest, RowCondition
from tallygram.files.table import format_names
from tallygram.kernels.arrays import Array


@dataclass
class RunRows:
    """The rows of one run that are still selected."""

    system: str
    run: LogRun
    indices: Array
    skipped_counts: Counter[str]  # By reason; shared by all runs of the system.
    # For every row of the run, including deselected ones. Empty until the value column is chosen.
    scores: Array = field(default_factory=lambda: np.empty(0))
    excluding_column: str | None = None  # The column whose condition deselected the last row.

    def get_cell_strings(self, column_name: str) -> list[str]:
        """Return a column's selected cells as strings, which are empty if the run lacks it."""
        if column_name in RUN_COLUMNS or column_name not in self.run.columns:
            constant = self.run.get_constant(column_name) if column_name in RUN_COLUMNS else ""
            return [constant] * len(self.indices)
        cells = self.run.columns[column_name]
        is_complete = len(self.indices) == len(cells)
        return format_cells(cells if is_complete else take_cells(cells, self.indices))

    def keep_rows(self, mask: Array | bool, reason: str) -> None:
        """Deselect the rows where `mask` is False, and count them under `reason`."""
        kept_indices = self.indices[np.broadcast_to(np.asarray(mask, np.bool_), len(self.indices))]
        self.skipped_counts[reason] += len(self.indices) - len(kept_indices)
        self.indices = kept_indices


def get_task_column(request: EvaluationRequest) -> str | None:
    return request.tasks if is_column_option(request.tasks) else None


def is_column_option(option: object) -> TypeGuard[str]:
    """Return whether `groups` or `tasks` names a column, as opposed to a file or its content."""
    is_file = isinstance(option, str) and (option == "-" or os.path.isfile(option))
    return isinstance(option, str) and not is_file


def get_item_ids(rows: RunRows, request: EvaluationRequest) -> list[str]:
    """Return each row's id within the run's task."""
    names = list(request.id_columns or [rows.run.id_name])
    return join_id_parts(
        [rows.get_cell_strings(name) for name in names if name != "task" or len(names) == 1]
    )


def validate_columns(all_rows: list[RunRows], column_names: list[str]) -> None:
    """Raise if no run has a value for one of the columns that the options name."""
    known_names = dict.fromkeys(RUN_COLUMNS)
    for rows in all_rows:
        for name, cells in rows.run.columns.items():
            if any(cell is not None for cell in cells):
                known_names[name] = None
    for name in column_names:
        if name not in known_names:
            raise OptionError(
                f"The logs have no column {name!r:.60}. They have "
                f"{format_names(list(known_names))}, the keys of each item's doc or metadata, "
                "and the harness's settings, such as num_fewshot or temperature."
            )


def filter_rows(all_rows: list[RunRows], request: EvaluationRequest) -> list[RunRows]:
    """Apply `where`, and return the runs that still have rows."""
    conditions = defaultdict[str, list[RowCondition]](list)
    for condition in request.conditions:
        conditions[condition.column].append(condition)
    selection = [rows for rows in all_rows if len(rows.indices)]
    if not selection:
        raise TextError(
            f"{all_rows[0].run.source}: the log has no samples. Run the harness with sample "
            "logging enabled."
        )
    for name in sorted(conditions, key=lambda name: name not in RUN_COLUMNS):
        column_conditions = conditions[name]
        values = sorted({key for rows in selection for key in set(rows.get_cell_strings(name))})
        unmatched = [
            condition
            for condition in column_conditions
            if name in RUN_COLUMNS
            and not any(_matches_run(rows.run, condition) for rows in all_rows)
        ]
        for rows in selection:
            if name in RUN_COLUMNS:
                rows.keep_rows(_is_run_selected(rows.run, column_conditions), "filtered")
            elif name in rows.run.columns:
                rows.keep_rows(
                    match_conditions(rows.get_cell_strings(name), column_conditions), "filtered"
                )
            rows.excluding_column = None if len(rows.indices) else name
        if not (selection := [rows for rows in selection if len(rows.indices)]) or unmatched:
            cause = f"{name}={unmatched[0].value} matches" if unmatched else "leaves"
            raise OptionError(
                f"--where {cause} no row. The values of {name!r:.40} in the logs are "
                f"{format_names(values, 100)}."
            )
    if "perturbation" not in request.row_columns:  # HELM's main scores omit perturbed instances.
        for rows in selection:
            if "perturbation" in rows.run.columns:
                rows.keep_rows(
                    np.array(rows.get_cell_strings("perturbation")) == "none", "perturbed"
                )
    return selection


def _is_run_selected(run: LogRun, conditions: list[RowCondition]) -> bool:
    """Return whether `run` matches any `=` condition, if there is one, and no `!=` condition."""
    matches = {condition.is_negated for condition in conditions if _matches_run(run, condition)}
    has_inclusion = not all(condition.is_negated for condition in conditions)
    return matches == ({False} if has_inclusion else set())


def _matches_run(run: LogRun, condition: RowCondition) -> bool:
    """Match a name or a wildcard pattern. The name of a group matches each of its tasks."""
    is_task = condition.column in ("task", "group")
    names = [run.task, *run.task_groups] if is_task else [run.get_constant(condition.column)]
    pattern = str(condition.value)
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)
