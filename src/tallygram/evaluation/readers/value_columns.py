"""Selection of the gold and system columns of a table, when no option names them."""

import math
import re
from collections.abc import Sequence
from typing import Any

from tallygram.errors import OptionError, emit_warning
from tallygram.evaluation.readers.annotated_tables import AnnotatedTable
from tallygram.evaluation.readers.items import format_cells
from tallygram.evaluation.readers.numbers import is_numeric, parse_number
from tallygram.files.table import format_names, normalize_column_name

_SCORE_NAMES = ("score", "scores", "value", "values", "reward", "passed", "correct")
_QUANTITY_NAME = re.compile(
    r"acc(uracy|_norm)?|em|exact_match|f1(_score)?|precision|recall|bleu|chrf|rouge_?\w?|meteor"
    r"|comet|bertscore|wer|cer|loss|perplexity|ppl|toxicity|fluency|adequacy|coherence|relevance"
    r"|(\w+_)?(latency|cost|price|difficulty|elapsed)(_\w+)?|\w+_(ms|sec|secs|usd)"
)
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]|\w+")  # Some scripts have no spaces.
_PHRASE = re.compile(r"[^\W\d] [^\W\d]")
_MIN_SHARED_WORD_FRACTION = 0.1
_MIN_SAMPLE_SIZE = 10  # Fewer rows or distinct values are too little evidence to reject a table.


def select_gold_columns(annotated_table: AnnotatedTable, is_only_table: bool) -> list[int]:
    """Return the gold column, then any additional references.

    `is_only_table` means that this table is the only input with system outputs.
    """
    table, request = annotated_table.table, annotated_table.request
    if annotated_table.is_harness_log:
        raise OptionError(
            f"{table.source} is a log of lm-evaluation-harness, whose items are already scored. "
            "Use `evaluate mean` on the logs."
        )
    if (
        len(role_columns := annotated_table.get_unused_columns("gold")) > 1
        and annotated_table.item_type == "text"
    ):
        return role_columns
    if not table.has_header and len(table.names) == 2 and is_only_table and request.is_symmetric:
        return [0]
    return [
        _select_only_column(annotated_table, role_columns, "the gold standard", "--gold-column")
    ]


def select_outputs(
    annotated_table: AnnotatedTable, gold: Sequence[Any], is_required: bool
) -> list[int]:
    """Return the columns that are systems' outputs: at least one, if `is_required`."""
    has_gold = "gold" in annotated_table.used_columns
    role_columns, columns_without_role = (
        annotated_table.get_unused_columns("output"),
        annotated_table.get_unused_columns(None),
    )
    if not (role_columns or is_required):
        return []
    if annotated_table.is_harness_log:
        raise _make_column_error(
            annotated_table, "the output", "--system-column, or use `evaluate mean`"
        )
    related_columns = [
        column
        for column in columns_without_role
        if _has_shared_values(annotated_table, column, gold)
    ]
    if annotated_table.item_type == "label":
        _validate_not_measurements(annotated_table, related_columns, gold)
    # A multi-word column that shares no words with `gold` may still be a system's output.
    phrase_columns = {
        column
        for column in columns_without_role
        if any(map(_PHRASE.search, map(str, annotated_table.table.columns[column][:100])))
    }
    if role_columns or (
        related_columns
        and has_gold
        and annotated_table.item_type == "text"
        and phrase_columns.issubset(related_columns)
    ):
        return sorted(role_columns + related_columns)
    label_columns = [] if has_gold else annotated_table.get_unused_columns("label", "gold")
    if (
        columns_without_role
        and not label_columns
        and (related_columns == columns_without_role or len(columns_without_role) == 1)
    ):
        return columns_without_role
    if has_gold:
        raise _make_column_error(
            annotated_table, "a system's output", "--system-column, or pass its file too"
        )
    column = _select_only_column(annotated_table, [], "the output", "--system-column")
    # A `label` column may be the prediction, or a copy of the gold beside the prediction.
    is_copy = sorted(annotated_table.get_cell_strings(column)) == sorted(format_cells(gold))
    if label_columns and (
        related_columns or (is_copy and (columns_without_role or len(label_columns) > 1))
    ):
        raise _make_column_error(annotated_table, "the output", "--system-column")
    return [column]


def select_scores(annotated_table: AnnotatedTable) -> list[int]:
    """Return the columns of numbers, each of which is a system."""
    table = annotated_table.table
    if annotated_table.is_harness_log:
        metric_names = (
            table.columns[table.names.index("metrics")][0] if "metrics" in table.names else 0
        )
        if (
            isinstance(metric_names, list)
            and len(columns := annotated_table.find_columns(list(map(str, metric_names)))) == 1
        ):
            return columns
    if {"task_id", "completion"} <= set(table.names) and not any(
        map(is_numeric, table.columns[1:])
    ):
        raise OptionError(
            f"{table.source} has HumanEval samples without `passed`, which were not run yet. Run "
            "them, and pass the resulting *_results.jsonl."
        )
    if len(table.names) == 1:
        return [0]

    def select_numeric(*roles: str | None) -> list[int]:
        return [
            column
            for column in annotated_table.get_unused_columns(*roles)
            if is_numeric(table.columns[column])
        ]

    if any(
        normalize_column_name(table.names[column]) in _SCORE_NAMES
        for column in select_numeric("score")
    ):
        columns = select_numeric("score", "output")
    else:
        columns = select_numeric(None, "score", "output", "label", "log-prob")
        if table.format == "json" and any(isinstance(cells[0], dict) for cells in table.columns):
            columns = []  # A log, whose top level has metadata such as `version`.
        elif not columns and len(auxiliary := select_numeric("auxiliary")) == 1:
            columns = auxiliary
    has_winner_column = "winner" in map(normalize_column_name, table.names)
    is_long_format = "by" in annotated_table.used_columns
    if (
        not columns
        or has_winner_column
        or annotated_table.is_harness_log
        or (is_long_format and len(columns) > 1)
    ):
        numeric = select_numeric(*annotated_table.roles)
        choices = " or ".join(
            f"--value {annotated_table.quote_name(column)}" for column in (columns or numeric)[:8]
        )
        raise _make_column_error(
            annotated_table, "the scores", f"--value{f': {choices}' if choices else ''}"
        )
    if cause := _find_column_mismatch(annotated_table, columns):
        validate_not_ids(annotated_table, columns)  # Its remedy, `--id`, is more specific.
        choices = " or ".join(
            f"--value {annotated_table.quote_name(column)}" for column in columns[:8]
        )
        raise _make_column_error(
            annotated_table, f"the scores ({cause})", f"--value, once for each system: {choices}"
        )
    if table.names == ["1", "2"] and table.delimiter == ",":
        cells = (cell.strip().lstrip("-") for column in table.columns for cell in column)
        if all(map(str.isdecimal, cells)):
            raise _make_column_error(
                annotated_table, "the scores (the comma may be a decimal separator)", "--value"
            )
    return columns


def validate_not_ids(annotated_table: AnnotatedTable, columns: Sequence[int]) -> None:
    """Raise if one of `columns`, the gold standard and the systems, may hold integer ids."""
    table = annotated_table.table
    if len(columns) < 2 or table.row_count < 2:
        return
    for column in columns if table.has_header else {0}.intersection(columns):
        if annotated_table.roles[column] is None and _is_id_like(annotated_table, column, columns):
            name = annotated_table.quote_name(column)
            remedy = (
                "--value"
                if annotated_table.item_type == "number"
                else "--gold-column and --system-column"
            )
            raise OptionError(
                f"{table.source}: column {name} has distinct integers, which may be ids. "
                f"Pass --id {name}, or else name the columns to score with {remedy}."
            )


def _validate_not_measurements(
    annotated_table: AnnotatedTable, columns: Sequence[int], gold: Sequence[Any]
) -> None:
    """Raise if a column shares numeric labels with `gold`, but has many more distinct values.

    A count or an age equals a class number by chance, so that alone does not make it a system.
    """
    if not columns or not is_numeric(gold):
        return
    gold_labels = set(format_cells(gold))
    for column in columns:
        other_values = set(annotated_table.get_cell_strings(column)) - gold_labels
        if len(other_values) > max(2 * len(gold_labels), _MIN_SAMPLE_SIZE):
            raise _make_column_error(annotated_table, "a system's output", "--system-column")


def _find_column_mismatch(annotated_table: AnnotatedTable, columns: Sequence[int]) -> str | None:
    """Return the evidence that `columns` hold different quantities and not systems, or None."""
    table = annotated_table.table
    if len(columns) < 2:
        return None
    names = [table.names[column] for column in columns]
    if quantity_names := [
        name for name in names if _QUANTITY_NAME.fullmatch(normalize_column_name(name))
    ]:
        return f"{quantity_names[0]!r} names a quantity, not a system"
    if table.row_count < _MIN_SAMPLE_SIZE:
        return None
    has_fractions = has_larger_values = has_binary_values = has_continuous_values = False
    for column in columns:
        numbers = [parse_number(cell, decimal_commas=True) for cell in table.columns[column][:1000]]
        numbers = [number for number in numbers if not math.isnan(number)]
        has_fractions |= all(0 <= number <= 1 for number in numbers)
        has_larger_values |= 2 * sum(number > 1 for number in numbers) > len(numbers)
        has_binary_values |= set(numbers) == {0, 1}
        has_continuous_values |= len(set(numbers)) >= _MIN_SAMPLE_SIZE and 2 * sum(
            not number.is_integer() for number in numbers
        ) > len(numbers)
    if has_fractions and has_larger_values:
        return "their scales differ"
    return (
        "some are binary and others continuous"
        if has_binary_values and has_continuous_values
        else None
    )


def _is_id_like(annotated_table: AnnotatedTable, column: int, columns: Sequence[int]) -> bool:
    """Return whether `column` has distinct integers that may be ids.

    They may be if they look like row numbers, or their range differs from the other `columns`.
    """
    table, cells = annotated_table.table, annotated_table.get_cell_strings(column)
    if not all(cell.isdecimal() and len(cell) < 20 for cell in cells):
        return False
    values = list(map(int, cells))
    if len(set(values)) < len(values):
        return False
    if column == 0 and (len(values) >= 10 or not table.has_header):
        return True
    are_consecutive = max(values) - min(values) == len(values) - 1 and min(values) < 2
    min_length = 10 if table.format == "python" else 3 if column == 0 else 4
    if are_consecutive and len(values) >= min_length and (column == 0 or values == sorted(values)):
        return True
    if "id" in annotated_table.used_columns:
        return False
    other_cells = [
        annotated_table.get_cell_strings(other)[:1000] for other in columns if other != column
    ]
    if annotated_table.item_type == "number":
        other_max = max(
            abs(parse_number(cell, decimal_commas=True))
            for sample in other_cells
            for cell in sample
        )
        return max(values) > 3 * other_max or (column == 0 and 3 * max(values) < other_max)
    labels = set(other_cells[0])
    return 2 * len(labels) <= len(cells) and 2 * len(labels.intersection(cells)) <= len(cells)


def warn_of_unscored_columns(annotated_table: AnnotatedTable, gold: Sequence[Any] | None) -> None:
    """Warn of the unused columns that may be systems, such as one whose every output is wrong."""
    table, columns = annotated_table.table, []
    has_numbers = gold is None or is_numeric(gold)
    for column in annotated_table.get_unused_columns(
        None, "metadata", "repeat", "key", "auxiliary"
    ):
        if is_numeric(table.columns[column]) != has_numbers:
            continue
        is_label = annotated_table.item_type == "label" and not has_numbers
        if annotated_table.roles[column] is None or (
            is_label and _has_shared_values(annotated_table, column, gold or ())
        ):
            columns.append(table.names[column])
    if (
        columns
        and table.format != "json"
        and not annotated_table.is_harness_log
        and annotated_table.item_type != "log-prob"
    ):
        emit_warning(
            f"{table.source}: {format_names(columns)} not scored. If a column is a system, pass "
            f"{'--value' if gold is None else '--system-column'} for each system."
        )


def _select_only_column(
    annotated_table: AnnotatedTable,
    role_columns: list[int],
    column_description: str,
    option_advice: str,
) -> int:
    """Return the single column of the most specific role that the table has."""
    if len(annotated_table.table.names) == 1:
        return 0
    text_columns = [
        column
        for column in annotated_table.get_unused_columns("metadata")
        if normalize_column_name(annotated_table.table.names[column]) in ("text", "sentence")
    ]
    columns = (
        role_columns
        or annotated_table.get_unused_columns("label")
        or annotated_table.get_unused_columns("gold")
        or (text_columns if annotated_table.item_type == "text" else [])
        or annotated_table.get_unused_columns(None, "score")
    )
    if len(columns) != 1:
        raise _make_column_error(annotated_table, column_description, option_advice)
    return columns[0]


def _has_shared_values(annotated_table: AnnotatedTable, column: int, gold: Sequence[Any]) -> bool:
    """Return whether a column has any of the gold labels, or a part of the gold vocabulary."""
    cells = annotated_table.table.columns[column]
    if annotated_table.item_type == "label":
        labels, gold_labels = (
            {label.casefold() for label in format_cells(list(set(map(str, sample))))}
            for sample in (cells, gold)
        )
        return not labels.isdisjoint(gold_labels)
    words, gold_words = (
        _WORD.findall(" ".join(str(cell)[:500] for cell in sample[:1000]).casefold())
        for sample in (cells, gold)
    )
    shared_count = sum(map(set(gold_words).__contains__, words))
    return shared_count > _MIN_SHARED_WORD_FRACTION * len(words)


def _make_column_error(
    annotated_table: AnnotatedTable, column_description: str, option_advice: str
) -> OptionError:
    table = annotated_table.table
    if table.has_header:
        question, remedy = f"which of {format_names(table.names)}", f"name as {option_advice}."
    else:
        question, remedy = "which column", f"number as {option_advice}."
        remedy += " If the first column has ids, pass --id 1." if len(table.names) > 1 else ""
    return OptionError(
        f"{table.source}: it is not clear {question} holds {column_description}. Pass the column's "
        f"{remedy}"
    )
