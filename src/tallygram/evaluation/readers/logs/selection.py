"""Turning the runs of the logs into one column of scores for each system."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from tallygram.errors import TextError
from tallygram.evaluation.readers.ids import join_id_parts
from tallygram.evaluation.readers.items import Items, factorize_values
from tallygram.evaluation.readers.logs.choices import VARIANT_COLUMNS, TaskContent, choose_values
from tallygram.evaluation.readers.logs.discovery import find_logs
from tallygram.evaluation.readers.logs.run_checks import (
    resolve_repeated_runs,
    validate_same_items,
    warn_of_excluded_tasks,
    warn_of_incomplete_runs,
)
from tallygram.evaluation.readers.logs.run_rows import (
    RunRows,
    filter_rows,
    get_item_ids,
    get_task_column,
    is_column_option,
    validate_columns,
)
from tallygram.evaluation.readers.logs.runs import RUN_COLUMNS, LogOptions, LogRun
from tallygram.evaluation.readers.logs.unpaired import score_runs
from tallygram.evaluation.readers.numbers import read_numbers
from tallygram.evaluation.readers.request import EvaluationRequest, ItemSource, RowCondition
from tallygram.evaluation.readers.summaries import EvaluationInputSummary


class ResolvedLogs(NamedTuple):
    """A request in which each system of the logs is in-memory `Items`."""

    request: EvaluationRequest
    format: str | None = None  # None if no input is a log.
    value_names: Sequence[str] = ()
    higher_is_better: bool | None = None


def resolve_logs(request: EvaluationRequest, thread_count: int) -> ResolvedLogs:
    """Read the logs and directories among `request.systems`, and apply the options to them."""
    label_names = [name for name in (request.groups, request.tasks) if is_column_option(name)]
    if isinstance(request.task_categories, str):
        label_names.append(request.task_categories)
    column_names = [*request.row_columns, *label_names]
    field_names = set(column_names) - {*RUN_COLUMNS, *VARIANT_COLUMNS, "perturbation", "doc_id"}
    options = LogOptions(request.encoding, sorted(field_names), thread_count)
    runs, other_sources = find_logs(request, options)
    if not runs:
        return ResolvedLogs(replace(request, systems=other_sources))
    request = _split_filter_suffixes(request, list(chain.from_iterable(runs.values())))
    skipped_counts = {system: Counter[str]() for system in runs}
    all_rows = [
        RunRows(system, run, np.arange(run.row_count), skipped_counts[system])
        for system in runs
        for run in runs[system]
    ]
    validate_columns(all_rows, column_names)
    selection = filter_rows(all_rows, request)
    values = choose_values(_describe_tasks(selection, request), request)
    parts = defaultdict[str, list[RunRows]](list)
    for rows in selection:
        if rows.run.task not in values:
            rows.keep_rows(False, "without the metric")
        for name, part in _split_systems(rows, values.get(rows.run.task, []), request, len(runs)):
            parts[name].append(part)
    if not parts:
        raise TextError(f"{selection[0].run.source}: no selected sample has a score.")
    for system_parts in () if request.is_unpaired else parts.values():
        resolve_repeated_runs(system_parts, request)
    used_rows = list(chain.from_iterable(parts.values()))
    validate_same_items(used_rows, request)
    value_names = list(dict.fromkeys(chain.from_iterable(values.values())))
    warn_of_excluded_tasks(all_rows, value_names)
    warn_of_incomplete_runs(all_rows, used_rows)

    summaries = {
        system: _summarize(system, runs[system], skipped_counts[system], value_names, request)
        for system in runs
    }
    request.inputs.extend(summaries.values())
    if request.is_unpaired:
        systems = score_runs(parts, request)
    else:
        systems = _score_items(parts, summaries, request)
    groups: ItemSource = request.groups
    if is_column_option(groups):
        ids = list(chain.from_iterable(items.ids or () for items in systems.values()))
        names = list(chain.from_iterable(rows.get_cell_strings(groups) for rows in used_rows))
        tasks = list(chain.from_iterable(items.tasks or () for items in systems.values()))
        groups = Items(f"the logs' column {groups!r:.40}", names, ids=ids, tasks=tasks or None)
    # `repeats` has been applied to whole runs. The epochs within a run are always repeats.
    resolved = replace(request, systems=systems | other_sources, groups=groups, repeats=None)
    if not other_sources:
        resolved = replace(
            resolved, system_columns=(), id_columns=(), by_column=None, conditions=()
        )
    directions = {
        rows.run.higher_is_better.get(name) for rows in used_rows for name in values[rows.run.task]
    }
    direction = directions.pop() if len(directions) == 1 else None
    return ResolvedLogs(resolved, used_rows[0].run.format, value_names, direction)


def _split_filter_suffixes(request: EvaluationRequest, runs: list[LogRun]) -> EvaluationRequest:
    """Replace each value in lm-eval's notation `METRIC,FILTER` by the metric and a condition."""
    names, conditions = [], list(request.conditions)
    for name in request.system_columns:
        metric, separator, filter_name = name.partition(",")
        has_filter = bool(separator) and any(
            metric in run.columns and filter_name in run.columns.get("filter", ()) for run in runs
        )
        names.append(metric if has_filter else name)
        if has_filter:
            conditions.append(RowCondition("filter", filter_name))
    return replace(request, system_columns=names, conditions=conditions)


def _describe_tasks(selection: list[RunRows], request: EvaluationRequest) -> dict[str, TaskContent]:
    column_names = set(VARIANT_COLUMNS) - {request.by_column}
    # Splits have different items, so they are pooled if the options ask for several.
    if request.tasks == "split" or any(name == "split" for name, _, _ in request.conditions):
        column_names.discard("split")
    tasks: dict[str, TaskContent] = {}
    for rows in selection:
        content = tasks.setdefault(rows.run.task, TaskContent([], {}))
        content.runs.append(rows.run)
        for name in column_names.intersection(rows.run.columns):
            for key in dict.fromkeys(rows.get_cell_strings(name)):
                content.variants[f"{name}={key}"] = None
    return tasks


def _split_systems(
    rows: RunRows, value_names: list[str], request: EvaluationRequest, system_count: int
) -> Iterator[tuple[str, RunRows]]:
    """Yield a system name and its scored rows, for each value column and each value of `by`."""
    by_column = None if request.by_column in ("model", "system") else request.by_column
    for value_name in value_names:
        scored = _read_scores(rows, value_name)
        if request.missing == "zero" and value_name in rows.run.columns:
            scored.scores = np.nan_to_num(scored.scores)
        if value_name != value_names[0]:  # The summary counts each row once.
            scored.skipped_counts = Counter()
        _drop_unscored_rows(scored)
        if not len(scored.indices):
            continue
        suffix = [value_name] if len(value_names) > 1 else []
        if by_column is None:
            yield ":".join([rows.system, *suffix]), scored
            continue
        codes, keys = factorize_values(scored.get_cell_strings(by_column))
        for code, key in enumerate(keys):
            name_parts = [rows.system] if system_count > 1 or not key else []
            name = ":".join(filter(None, [*name_parts, key, *suffix]))
            yield name, replace(scored, indices=scored.indices[codes == code])


def _drop_unscored_rows(rows: RunRows) -> None:
    if "error" in rows.run.columns:
        has_failed = np.array(rows.run.columns["error"], np.bool_) & np.isnan(rows.scores)
        rows.keep_rows(~has_failed[rows.indices], "failed")
    rows.keep_rows(~np.isnan(rows.scores[rows.indices]), "unscored")


def _read_scores(rows: RunRows, value_name: str) -> RunRows:
    """Return a copy of `rows` with its scores, which are NaN for unscored samples."""
    cells = rows.run.columns.get(value_name) or [None] * rows.run.row_count
    items = Items(rows.run.source, cells, range(1, len(cells) + 1), location_unit="sample")
    return replace(rows, scores=read_numbers(items, allows_missing=True))


def _summarize(
    system: str,
    runs: list[LogRun],
    skipped_counts: Counter[str],
    value_names: list[str],
    request: EvaluationRequest,
) -> EvaluationInputSummary:
    source = runs[0].source
    if len(runs) > 1:
        paths = [run.source for run in runs]
        is_mixed = len(set(map(os.path.isabs, paths))) > 1
        directory = os.path.commonpath(list(map(os.path.abspath, paths)) if is_mixed else paths)
        source = f"{len(runs)} logs of {system} in {directory or '.'}"
    metric_names = dict.fromkeys(
        name for run in runs for name in (*run.value_names, *run.non_mean_names)
    )
    columns = {
        "where": list(dict.fromkeys(condition.column for condition in request.conditions)),
        "by": [request.by_column] if request.by_column else [],
        "id": list(request.id_columns or dict.fromkeys(run.id_name for run in runs)),
        "groups": [request.groups] if is_column_option(request.groups) else [],
        "tasks": [request.tasks] if is_column_option(request.tasks) else [],
        "systems": value_names,
    }
    return EvaluationInputSummary(
        source,
        ", ".join(dict.fromkeys(run.format for run in runs)),
        sum(run.row_count for run in runs) - skipped_counts.total(),
        {purpose: names for purpose, names in columns.items() if names},
        [name for name in metric_names if name not in value_names],
        dict(+skipped_counts),
    )


def _get_task_names(rows: RunRows, task_column: str) -> list[str]:
    if task_column in RUN_COLUMNS:
        return [rows.run.get_constant(task_column) or "unnamed"] * len(rows.indices)
    return rows.get_cell_strings(task_column)


def _score_items(
    parts: dict[str, list[RunRows]],
    summaries: dict[str, EvaluationInputSummary],
    request: EvaluationRequest,
) -> dict[str, Items]:
    """Return the item scores of each system, including those that `by` or `value` split off."""
    has_tasks = len({rows.run.task for rows in chain.from_iterable(parts.values())} - {""}) > 1
    systems = {}
    for name, system_parts in parts.items():
        source = summaries[system_parts[0].system].source
        source += "" if name in summaries else f" (system {name!r:.40})"
        systems[name] = _concatenate_parts(system_parts, source, request, has_tasks)
    return systems


def _concatenate_parts(
    parts: list[RunRows], source: str, request: EvaluationRequest, has_tasks: bool
) -> Items:
    """Return one system's scores. If the logs have several tasks, each id includes its task."""
    task_column = get_task_column(request)
    if request.tasks is None and (has_tasks or request.average is not None):
        task_column = "task"
    ids: list[str] = []
    tasks: list[str] = []
    for rows in parts:
        keys = get_item_ids(rows, request)
        ids += join_id_parts([rows.get_cell_strings("task"), keys]) if has_tasks else keys
        tasks += _get_task_names(rows, task_column) if task_column else ()
        if task_column and isinstance(request.task_categories, str):
            pairs = zip(
                _get_task_names(rows, task_column),
                rows.get_cell_strings(request.task_categories),
                strict=True,
            )
            request.alignment.task_category_pairs.update(pairs)
    scores = np.concatenate([rows.scores[rows.indices] for rows in parts])
    return Items(source, memoryview(scores), ids=ids, tasks=tasks or None)
