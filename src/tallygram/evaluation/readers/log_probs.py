"""Tables of log probabilities, such as `score` writes with or without --words."""

import re
from itertools import groupby
from typing import Any, NamedTuple

from tallygram.evaluation.readers.annotated_tables import AnnotatedTable
from tallygram.evaluation.readers.column_roles import LOG_PROB, TOKEN_COUNT
from tallygram.evaluation.readers.items import Items
from tallygram.files.table import normalize_column_name

_AUXILIARY_COLUMN_PATTERNS = {
    "tokens": TOKEN_COUNT,
    "oov": r"(n_?|num_|is_)?(oov|unk)s?(_count)?",
    "line": "line",
}


class LogProbRecord(NamedTuple):
    """A sentence's cells in a table of log probabilities."""

    log_probs: Any  # The sentence's total, or one value per token.
    token_count: Any  # None means the length of `log_probs`.
    base: float | None  # The base of the logarithm, if the column name states it.
    oov: Any = None  # The number of unknown words, or a flag for each token; None if not given.


def select_auxiliary_columns(annotated_table: AnnotatedTable) -> None:
    """Find the columns of token counts, of unknown words, and of each token's sentence."""
    names = list(map(normalize_column_name, annotated_table.table.names))
    for purpose, pattern in _AUXILIARY_COLUMN_PATTERNS.items():
        columns = [column for column, name in enumerate(names) if re.fullmatch(pattern, name)]
        annotated_table.use_columns(purpose, columns[:1])


def read_log_probs(annotated_table: AnnotatedTable, column: int) -> dict[str, Items]:
    """Return the sentences of each system in `column`, with a `LogProbRecord` for each."""
    match = re.fullmatch(LOG_PROB, normalize_column_name(annotated_table.table.names[column]))
    base = float(match["base"]) if match and match["base"] else None
    tokens, oov, lines = (
        annotated_table.split_by_system(annotated_table.used_columns[purpose][0])
        if purpose in annotated_table.used_columns
        else {}
        for purpose in _AUXILIARY_COLUMN_PATTERNS
    )
    return {
        name: _combine_cells(items, base, tokens.get(name), oov.get(name), lines.get(name))
        for name, items in annotated_table.split_by_system(column).items()
    }


def _combine_cells(
    items: Items, base: float | None, tokens: Items | None, oov: Items | None, lines: Items | None
) -> Items:
    cells, row_indices = items.values, range(len(items.values))
    if lines and not tokens:
        runs = [list(run) for _, run in groupby(row_indices, lines.values.__getitem__)]
        if len(runs) < len(row_indices):  # A row is a token.
            sentences = [
                LogProbRecord(
                    [cells[row] for row in run],
                    None,
                    base,
                    oov and [oov.values[row] for row in run],
                )
                for run in runs
            ]
            return items.take_items([run[0] for run in runs])._replace(values=sentences, ids=None)
    counts = tokens and [len(cell) if isinstance(cell, list) else cell for cell in tokens.values]
    return items._replace(
        values=[
            LogProbRecord(cells[row], counts and counts[row], base, oov and oov.values[row])
            for row in row_indices
        ]
    )
