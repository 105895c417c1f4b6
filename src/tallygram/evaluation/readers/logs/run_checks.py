"""Checks of the selected runs: repeated runs, mismatched items, and incomplete runs."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import chain, compress
from shlex import quote

import numpy as np

from tallygram.errors import OptionError, TextError, emit_warning
from tallygram.evaluation.readers.logs.choices import VARIANT_COLUMNS
from tallygram.evaluation.readers.logs.run_rows import RunRows, get_item_ids, get_task_column
from tallygram.evaluation.readers.request import EvaluationRequest
from tallygram.files.table import format_names

_MAX_LISTED_COUNT = 5  # Runs or systems that one message names.


def resolve_repeated_runs(rows_by_run: list[RunRows], request: EvaluationRequest) -> None:
    """Resolve runs of one system that scored the same item, as `request.repeats` says.

    Raise `OptionError` if there are such runs and `request.repeats` is None.
    """
    runs_by_task = defaultdict[str, list[RunRows]](list)
    for rows in sorted(rows_by_run, key=lambda rows: rows.run.name, reverse=True):
        runs_by_task[rows.run.task].append(rows)
    for task, task_runs in runs_by_task.items():
        if len(task_runs) == 1 or request.repeats == "mean":
            continue
        later_keys: set[tuple[str, str]] = set()
        for rows in task_runs:
            task_column = get_task_column(request) or "task"
            keys = list(
                zip(rows.get_cell_strings(task_column), get_item_ids(rows, request), strict=True)
            )
            is_new = np.array([key not in later_keys for key in keys])
            if not is_new.all() and request.repeats is None:
                conditions = (
                    quote(f"run={part.run.name}") for part in task_runs[:_MAX_LISTED_COUNT]
                )
                raise OptionError(
                    f"{rows.system} has {len(task_runs)} runs of {task or 'the task'}. "
                    f"{_describe_differing_settings(task_runs)}Pass "
                    "--repeats last to use the latest, --repeats mean to treat them as repeats of "
                    "each item, --by run to compare them, or "
                    f"{' or '.join(f'--where {condition}' for condition in conditions)}."
                )
            rows.keep_rows(is_new, "superseded")
            later_keys.update(keys)
    rows_by_run[:] = [rows for rows in rows_by_run if len(rows.indices)]


def _describe_differing_settings(rows_by_run: list[RunRows]) -> str:
    """Return a sentence that names the settings in which the runs differ, if there are any."""
    settings = [rows.run.settings for rows in rows_by_run]
    names = [
        name
        for name in dict.fromkeys(chain.from_iterable(settings))
        if any(entry.get(name) != settings[0].get(name) for entry in settings)
    ]
    if not names:
        return ""
    name = quote(names[0])
    return (
        f"They differ in {format_names(names)}: pass --by {name} to treat each value as a system "
        f"or, if they scored different data, --tasks {name} to treat each as a task. "
    )


def validate_same_items(used_rows: list[RunRows], request: EvaluationRequest) -> None:
    """Raise if two runs have different content under one id, so that pairing would be wrong."""
    if "changed-items" in request.disabled_checks or not request.uses_ids:
        return
    runs_by_task = defaultdict[tuple[str, ...], list[RunRows]](list)
    for rows in used_rows:
        if rows.run.item_hashes is not None:
            task_column = get_task_column(request) or "task"
            runs_by_task[
                rows.run.format, rows.run.task, min(rows.get_cell_strings(task_column))
            ].append(rows)
    for task_runs in runs_by_task.values():
        known_hashes: dict[str, int] = {}
        for rows in task_runs if len(task_runs) > 1 else ():
            hashes = np.asarray(rows.run.item_hashes)[rows.indices].tolist()
            keys = get_item_ids(rows, request)
            expected_hashes = list(map(known_hashes.setdefault, keys, hashes, strict=True))
            if expected_hashes != hashes:
                key = keys[int(np.not_equal(expected_hashes, hashes).argmax())]
                raise TextError(
                    f"{rows.run.source}: item {key!r:.60} has other content than in "
                    f"{task_runs[0].run.source} or another run of this task. Use runs on the same "
                    "data, or pass --allow changed-items if only the wording or order of choices "
                    "differs."
                )


def warn_of_excluded_tasks(all_rows: list[RunRows], value_names: Collection[str]) -> None:
    """Warn of tasks that have one of `value_names`, but not the selected filter or split."""
    for column in VARIANT_COLUMNS:
        runs = [
            rows.run
            for rows in all_rows
            if rows.excluding_column == column
            and any(name in value_names for name in rows.run.value_names)
        ]
        if runs:
            tasks = list(dict.fromkeys(run.task for run in runs))
            emit_warning(
                f"Skipped the tasks without the selected {column}: {format_names(tasks, 100)}. To "
                f"include them, add --where {quote(f'{column}={runs[0].columns[column][0]}')}."
            )


def warn_of_incomplete_runs(all_rows: list[RunRows], used_rows: list[RunRows]) -> None:
    """Warn of samples without a score, of runs that cover part of a task, and of empty logs."""
    empty_runs = [rows.run for rows in all_rows if not rows.run.row_count]
    runs = {rows.run.source: rows.run for rows in used_rows}.values()
    for message in dict.fromkeys(chain.from_iterable(run.warnings for run in [*runs, *empty_runs])):
        emit_warning(message)
    if empty_runs:
        sources = format_names([run.source for run in empty_runs], 200)
        emit_warning(f"Skipped logs without samples: {sources}.")
    unscored = [
        f"{system} ({counts['failed']:,} failed, {counts['unscored']:,} unscored)"
        for system, counts in {rows.system: rows.skipped_counts for rows in all_rows}.items()
        if counts["failed"] or counts["unscored"]
    ]
    if unscored:
        emit_warning(
            f"Samples without a score are excluded: {_join_examples(unscored)}. That biases a "
            "score if such samples are harder than the others."
        )
    for rows in used_rows:
        if "error" in rows.run.columns and (count := rows.get_cell_strings("error").count("True")):
            emit_warning(
                f"{rows.run.source}: {count:,} of {len(rows.indices):,} samples failed, and count "
                "with their logged score, or 0 without one. --where error=false excludes them."
            )
    runs_by_task = defaultdict[tuple[str, str], list[RunRows]](list)
    for rows in used_rows:
        runs_by_task[rows.system, rows.run.task].append(rows)
    partial_runs = [
        f"{system} on {task} ({item_count:,} of {task_size:,} items)"
        for (system, task), rows_by_run in runs_by_task.items()
        if (task_size := rows_by_run[0].run.task_size)
        and (item_count := _count_logged_items(rows_by_run)) < task_size
    ]
    if partial_runs:
        emit_warning(
            f"Runs were limited or cut short: {_join_examples(partial_runs)}. The scores describe "
            "only the logged items."
        )


def _count_logged_items(rows_by_run: Sequence[RunRows]) -> int:
    """Count the distinct ids in the runs of `rows_by_run`, which may be shards of one task.

    lm-eval logs all items once per filter, so truncation may affect only the last filters. Only the
    ids that are logged under the selected filters are counted.
    """
    ids: set[int | str] = set()
    for rows in rows_by_run:
        run_ids = rows.run.columns[rows.run.id_name]
        if rows.run.format == "lm-eval":
            filters = set(rows.get_cell_strings("filter"))
            ids.update(compress(run_ids, map(filters.__contains__, rows.run.columns["filter"])))
        else:
            ids.update(run_ids)
    return len(ids)


def _join_examples(descriptions: list[str]) -> str:
    omitted_count = len(descriptions) - _MAX_LISTED_COUNT
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return ", ".join(descriptions[:_MAX_LISTED_COUNT]) + suffix
