"""`table`: several evaluations as one table of systems by metrics, for a paper."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from tallygram.api.evaluation_results import Evaluation
from tallygram.api.results import Result
from tallygram.errors import OptionError, validate_integer
from tallygram.report.layout import (
    Bold,
    ReportLayout,
    ReportTable,
    choose_decimal_count,
    choose_shared_decimal_count,
    count_required_decimals,
    format_decimals,
    format_fixed,
    format_interval,
    format_percent,
    format_rank_interval,
)
from tallygram.report.result_columns import (
    Cell,
    ResultColumn,
    build_result_column,
    format_caption,
    read_result_column,
)

type EvaluationSource = Evaluation | str | os.PathLike[str]  # A result, or the path of its JSON.


@dataclass(frozen=True)
class ResultsTable(Result):
    """Scores of several evaluations, with a row per system and a column per evaluation.

    Attributes:
        cells: Each system's score in each column, column by column.
        in_percent: The headings of the columns that are printed as percentages.
        confidence: The confidence level of the intervals.
        decimals: The number of decimals to print; None chooses it from the intervals' widths.
        intervals: Whether the intervals are printed.
        caption: The sentences that explain the marks and the methods.
        systems: The names of the printed systems, in row order.
        rank_intervals: Each system's best and worst plausible rank. It is empty unless the table
            shows the intervals of one result with three or more systems.

    Examples:
        >>> from tallygram import evaluate
        >>> (cell,) = table(evaluate("wer", ["a b"], {"base": ["a x"]})).cells
        >>> cell.column, cell.system, cell.score
        ('WER', 'base', 0.5)
    """

    cells: tuple[Cell, ...]
    in_percent: tuple[str, ...]
    confidence: float
    decimals: int | None
    intervals: bool
    caption: tuple[str, ...]
    systems: tuple[str, ...]
    rank_intervals: Mapping[str, tuple[int, int]]

    def layout(self) -> ReportLayout:
        header, rows = ["system"], {system: [system] for system in self.systems}
        cells_by_column: dict[str, list[Cell]] = {}
        for cell in self.cells:
            if cell.system in rows:
                cells_by_column.setdefault(cell.column, []).append(cell)
        for column, cells in cells_by_column.items():
            texts, is_task = self._format_cells(cells), cells[0].task is not None
            shows_intervals = self.intervals and not is_task
            header.append(f"{column} (%)" if column in self.in_percent and not is_task else column)
            if shows_intervals:
                header.append(f"{format_percent(self.confidence)} interval")
            for system, row in rows.items():
                score, interval = texts.get(system, ("", ""))
                row += [score, interval] if shows_intervals else [score]
        if self.rank_intervals:
            header.append("rank interval")
            for system, row in rows.items():
                row.append(format_rank_interval(self.rank_intervals[system]))
        alignment = "<".ljust(len(header), ">")
        score_table = ReportTable([header, *rows.values()], alignment, key_column_count=1)
        return ReportLayout("Results", [score_table], self.caption)

    def _format_cells(self, cells: Sequence[Cell]) -> dict[str, tuple[str, str]]:
        """Return the text of each score and interval of one column, by system name."""
        scale = 100 if cells[0].column in self.in_percent else 1
        formatter = format_decimals
        if self.decimals is not None:
            decimal_count = self.decimals
        elif cells[0].task is not None:
            is_percentage = scale == 100
            scores = [cell.score for cell in cells]
            decimal_count = 1 if is_percentage else choose_shared_decimal_count(scores)
        else:
            formatter = format_fixed
            decimal_count = max(
                choose_decimal_count([scale * cell.low, scale * cell.high], 1) for cell in cells
            )
            required_count = max(count_required_decimals(scale * cell.score) for cell in cells)
            # `format_fixed` adds decimals to any single score that needs more than 4.
            decimal_count = max(decimal_count, min(required_count, 4))
        texts = {}
        for cell in cells:
            score = formatter(scale * cell.score, decimal_count) + ("†" if cell.significant else "")
            limits = None if math.isnan(cell.low) else (scale * cell.low, scale * cell.high)
            interval = format_interval(limits, decimal_count, format_number=formatter)
            texts[cell.system] = (Bold(score) if cell.best else score, interval)
        return texts


def table(
    results: EvaluationSource | Sequence[EvaluationSource] | Mapping[str, EvaluationSource],
    *,
    headings: Sequence[str] | None = None,
    decimals: int | None = None,
    intervals: bool = True,
    tasks: bool = True,
    sort: bool = True,
    top: int | None = None,
) -> ResultsTable:
    """Build a table with a row for each system and a column for each result of `evaluate`.

    The best score of a column is bold. † marks a system that differs significantly from the
    column's baseline or, if it has none, from its best system.

    Args:
        results: Results of `evaluate`, or paths of their JSON. A mapping's keys are the headings.
        headings: The columns' headings. By default they are the metrics' titles, preceded by the
            file names if a title repeats.
        decimals: The number of decimals, from 0 to 15. None chooses it from the intervals' widths.
        intervals: Whether to print each score's confidence interval.
        tasks: Whether a result with tasks gets a column for each task, before their average.
        sort: Whether to sort the rows by the first result, best first, and not in input order.
        top: The number of best systems to print, by the first result. None prints all.

    Returns:
        The table, which prints as Markdown and also converts to LaTeX.

    Raises:
        OptionError: The results differ in confidence level, or the headings are not distinct.
        TextError: A file is not a result of `evaluate`.
        FileError: A file cannot be read.

    Examples:
        >>> from tallygram import evaluate
        >>> gold, systems = ["a b"] * 20, {"old": ["a x"] * 20, "new": ["a b", "a x"] * 10}
        >>> results = [evaluate(metric, gold, systems) for metric in ("wer", "cer")]
        >>> print(table(results, intervals=False).to_markdown().partition("\\n\\n")[0])
        | system |  WER (%) |  CER (%) |
        | ------ | -------: | -------: |
        | new    | **25.0** | **16.7** |
        | old    |    50.0† |    33.3† |
    """
    if isinstance(results, Mapping):
        headings, results = headings or list(map(str, results)), list(results.values())
    arguments = list(results) if isinstance(results, list | tuple) else [results]
    sources = [item for item in arguments if isinstance(item, Evaluation | str | os.PathLike)]
    if not sources or len(sources) < len(arguments):
        raise OptionError(
            "results must contain one or more Evaluation objects or paths of their JSON files, "
            f"got {arguments!r:.100}."
        )
    columns = [
        build_result_column(source.to_dict())
        if isinstance(source, Evaluation)
        else read_result_column(source)
        for source in sources
    ]
    if len(levels := sorted({column.confidence for column in columns})) > 1:
        raise OptionError(
            f"The results differ in their confidence level: {levels}. "
            "Run evaluate with the same --confidence for each."
        )
    if not headings:
        headings = [column.title for column in columns]
        paths = [PurePath(source) for source in sources if not isinstance(source, Evaluation)]
        if len(set(headings)) < len(headings) == len(paths):
            headings = [f"{path.stem} {title}" for path, title in zip(paths, headings, strict=True)]
    if not len(set(headings)) == len(headings) == len(columns):
        raise OptionError(
            f"The columns need {len(columns)} different headings, got {list(headings)!r:.200}. "
            "Pass --heading once per column."
        )
    columns_by_heading = dict(zip(headings, columns, strict=True))
    cells, percent_headings = list[Cell](), list[str]()
    for heading, column in columns_by_heading.items():
        column_cells = _label_cells(
            heading, column, shows_tasks=tasks, is_only_result=len(columns) == 1
        )
        column_headings = dict.fromkeys(cell.column for cell in column_cells)
        cells += column_cells
        percent_headings += column_headings if column.is_fraction else ()
    if len({(cell.column, cell.system) for cell in cells}) < len(cells):
        raise OptionError(
            "A task's column has the same heading as another column. Change it with --heading, or "
            "pass --no-tasks."
        )
    systems = list(dict.fromkeys(cell.system for column in columns for cell in column.cells))
    ranked_systems = list(
        dict.fromkeys(name for column in columns for name in column.ranked_systems)
    )
    shown_systems = ranked_systems[: None if top is None else validate_integer("top", top, 1)]
    shows_ranks = intervals and len(columns) == 1 and len(systems) > 2
    return ResultsTable(
        cells=tuple(cells),
        in_percent=tuple(percent_headings),
        confidence=columns[0].confidence,
        decimals=None if decimals is None else validate_integer("decimals", decimals, 0, 15),
        intervals=bool(intervals),
        caption=format_caption(columns_by_heading, shows_tasks=tasks),
        systems=tuple(
            shown_systems if sort else (name for name in systems if name in shown_systems)
        ),
        rank_intervals=columns[0].rank_intervals
        if shows_ranks and len(columns[0].rank_intervals) == len(systems)
        else {},
    )


def _label_cells(
    heading: str, column: ResultColumn, *, shows_tasks: bool, is_only_result: bool
) -> list[Cell]:
    """Return the task cells and then the overall cells of one result, with their headings."""
    if not (shows_tasks and column.task_cells):
        return [replace(cell, column=heading) for cell in column.cells]
    task_prefix = "" if is_only_result else f"{heading} "
    average_heading = "average" if heading == "mean" else f"{heading} average"
    return [
        *(replace(cell, column=f"{task_prefix}{cell.task}") for cell in column.task_cells),
        *(replace(cell, column=average_heading) for cell in column.cells),
    ]
