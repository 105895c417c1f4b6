"""The `table` command's columns and caption, built from `evaluate` results or their JSON."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tallygram.errors import TextError
from tallygram.evaluation.metrics.registry import METRICS
from tallygram.files.reading import open_input
from tallygram.report.evaluations import join_distinct
from tallygram.report.layout import format_percent
from tallygram.stats.ratio import validate_confidence

MAX_RESULT_BYTES = 1 << 27


@dataclass(frozen=True)
class Cell:
    """One system's score in one column of a `ResultsTable`.

    Attributes:
        column: The column's heading.
        system: The system's name.
        score: The score as `evaluate` returns it, not as a percentage.
        low: The lower confidence limit; NaN if there is no interval, or it is unbounded.
        high: The upper confidence limit; NaN if `low` is.
        best: Whether the score is the best of several in the column.
        against: The system compared with: the column's baseline, or else its best system.
            Empty for a task's score, which is not tested.
        p_adjusted: The adjusted p-value of that comparison; NaN if there was none.
        significant: Whether that comparison is significant.
        task: The task of this score; None for the overall score of an evaluation.
    """

    column: str
    system: str
    score: float
    low: float
    high: float
    best: bool
    against: str
    p_adjusted: float
    significant: bool
    task: str | None = None


class ResultColumn(NamedTuple):
    """The data of one evaluation that the `table` command displays."""

    title: str
    cells: list[Cell]  # One per system. `Cell.column` is initially `title`.
    task_cells: list[Cell]  # The per-task scores, grouped by task.
    ranked_systems: list[str]  # The best first.
    rank_intervals: dict[str, tuple[int, int]]  # By system; empty for a result of version 0.3.
    is_fraction: bool  # Whether the scores are printed as percentages.
    has_direction: bool  # Whether the metric defines higher or lower as better.
    confidence: float
    baseline: str | None
    method: str  # The interval and test methods, as a phrase for the caption.


def read_result_column(path: str | os.PathLike[str]) -> ResultColumn:
    """Read the JSON file that `evaluate --json` writes."""
    with open_input(os.fspath(path)) as file:
        data = bytearray()
        for chunk in file.chunks:
            data += chunk
            if len(data) > MAX_RESULT_BYTES:
                raise TextError(
                    f"{file.name}: the content exceeds {MAX_RESULT_BYTES >> 20} MiB, the limit for "
                    "a result of evaluate. Pass the output of `evaluate --json`."
                )
    try:
        return build_result_column(json.loads(data))
    except ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError:
        raise TextError(
            f"{file.name}: this is not a result of evaluate. Pass the output of `evaluate --json`."
        ) from None


def build_result_column(result: Mapping[str, Any]) -> ResultColumn:
    """Convert `Evaluation.to_dict()` or its JSON, in which an infinite score or limit is null."""
    title = str(result["title"])
    systems = {str(system["name"]): system for system in result["systems"]}
    higher_is_better = result["higher_is_better"]
    cells = _build_cells(title, systems, higher_is_better)
    ranked_cells = sorted(cells, key=lambda cell: cell.score, reverse=higher_is_better is not False)
    best_system = ranked_cells[0].system
    pairs = {frozenset((pair["a"], pair["b"])): pair for pair in result["comparisons"]}
    baseline = result["settings"]["baseline"]
    compared_system = best_system if baseline is None else systems[baseline]["name"]
    for index, cell in enumerate(cells):
        pair = pairs.get(
            frozenset((cell.system, compared_system)),
            {"p_adjusted": math.nan, "significant": False},
        )
        cells[index] = replace(
            cell,
            against=compared_system,
            p_adjusted=float(pair["p_adjusted"]),
            significant=bool(pair["significant"]),
        )
    method = f"{join_distinct(system['interval_method'] for system in systems.values())} intervals"
    if tests := join_distinct(pair["test"] for pair in pairs.values()):
        method += f", {tests} tests with Holm adjustment" if len(pairs) > 1 else f", {tests} test"
    method += f", taking each {result['interval_unit']} as independent"
    if task_average := result.get("task_average"):
        has_categories = "task_categories" in result.get("settings", {})
        averaged_units = "task categories" if has_categories else "tasks"
        method += f", with a {task_average} average over {averaged_units}"
    if result["settings"].get("missing") == "pairwise":
        method += ", scoring each system on only the items and tasks that it has"
    return ResultColumn(
        title,
        cells,
        task_cells=_build_task_cells(title, systems, higher_is_better),
        ranked_systems=[cell.system for cell in ranked_cells],
        rank_intervals={
            name: (int(system["rank_interval"][0]), int(system["rank_interval"][1]))
            for name, system in systems.items()
            if "rank_interval" in system
        },
        is_fraction=result["metric"] in METRICS and METRICS[result["metric"]].is_fraction,
        has_direction=higher_is_better is not None,
        confidence=validate_confidence(result["confidence"]),
        baseline=baseline,
        method=method,
    )


def format_caption(columns: Mapping[str, ResultColumn], shows_tasks: bool) -> tuple[str, ...]:
    """Return the sentences that explain the marks and methods. `columns` is keyed by heading."""
    methods = {heading: column.method for heading, column in columns.items()}
    methods_sentence = f"Methods: {'; '.join(_list_distinct_values(methods))}."
    baselines = {
        heading: column.baseline or "the best"
        for heading, column in columns.items()
        if len(column.cells) > 1
    }
    if not baselines:
        return (methods_sentence,)
    level = format_percent(1 - next(iter(columns.values())).confidence)
    compared_systems = " or ".join(_list_distinct_values(baselines))
    bold_meaning = "the best score"
    if undirected_headings := ", ".join(
        name for name in baselines if not columns[name].has_direction
    ):
        bold_meaning += f", taken to be the highest for {undirected_headings}"
    marks_sentence = (
        f"Bold: {bold_meaning}. †: differs from {compared_systems} at the {level} level."
    )
    if shows_tasks and any(column.task_cells for column in columns.values()):
        marks_sentence += " Only the average over the tasks is tested."
    return marks_sentence, methods_sentence


def _build_cells(
    title: str, records: Mapping[str, Mapping[str, Any]], higher_is_better: bool | None
) -> list[Cell]:
    """Return a cell per system from its `score` and `interval`, with no significance test."""
    scores = {
        name: math.inf if record["score"] is None else float(record["score"])
        for name, record in records.items()
    }
    best_score = (min if higher_is_better is False else max)(scores.values())
    cells = []
    for name, record in records.items():
        limits = record["interval"] or [None, None]
        low, high = (math.inf if limit is None else limit for limit in limits)
        is_bounded = math.isfinite(high - low)
        cells.append(
            Cell(
                column=title,
                system=name,
                score=scores[name],
                low=float(low) if is_bounded else math.nan,
                high=float(high) if is_bounded else math.nan,
                best=len(scores) > 1 and scores[name] == best_score,
                against="",
                p_adjusted=math.nan,
                significant=False,
            )
        )
    return cells


def _build_task_cells(
    title: str, systems: Mapping[str, Mapping[str, Any]], higher_is_better: bool | None
) -> list[Cell]:
    records_by_task: dict[str, dict[str, Mapping[str, Any]]] = {}
    for name, system in systems.items():
        for record in system.get("tasks", ()):
            records_by_task.setdefault(str(record["name"]), {})[name] = record
    return [
        replace(cell, task=task)
        for task, records in records_by_task.items()
        for cell in _build_cells(title, records, higher_is_better)
    ]


def _list_distinct_values(values_by_heading: Mapping[str, str]) -> list[str]:
    """Return the distinct values. If there are several, each is followed by its headings."""
    headings_by_value: dict[str, list[str]] = {}
    for heading, value in values_by_heading.items():
        headings_by_value.setdefault(value, []).append(heading)
    if len(headings_by_value) == 1:
        return list(headings_by_value)
    return [f"{value} ({', '.join(headings)})" for value, headings in headings_by_value.items()]
