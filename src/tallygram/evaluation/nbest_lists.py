"""Reading n-best lists: rows of an utterance id, a score and a hypothesis."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from tallygram.errors import OptionError, TextError
from tallygram.evaluation.readers.numbers import parse_number
from tallygram.files.frames import convert_to_table, get_column_keys
from tallygram.files.reading import open_input
from tallygram.files.rows import decode_head, detect_row_format, read_table
from tallygram.files.table import RowOptions, Table, format_names, normalize_column_name
from tallygram.kernels.arrays import Float64s, Int64s
from tallygram.text.sources import FilePath, Records

type NbestSource = FilePath | Records | Iterable[tuple[str | int, float, str]]

_COLUMN_NAMES = ("id", "score", "text")
_PYTHON_SOURCE_NAME = "nbest"


class NbestLists(NamedTuple):
    """The hypotheses of all utterances, grouped by utterance in order of first appearance."""

    source_name: str
    ids: list[str]  # One per utterance.
    list_starts: Int64s  # The index of each utterance's first hypothesis.
    scores: Float64s  # One per hypothesis.
    texts: list[str]
    format: str
    ignored_columns: tuple[str, ...]
    skipped_row_count: int  # Title rows and empty rows.


def read_nbest_lists(source: NbestSource, encoding: str) -> NbestLists:
    """Read a table with the columns `id`, `score` and `text`, or with three unnamed columns."""
    table = _load_table(source, encoding)
    column_indices = _find_columns(table)
    rows_by_id: dict[str, list[tuple[float, str]]] = {}
    rows = zip(*(table.columns[index] for index in column_indices), strict=True)
    for row_index, (id_cell, score_cell, text) in enumerate(rows):
        utterance_id = "" if id_cell is None else str(id_cell).strip()
        score = parse_number(score_cell, decimal_commas=table.delimiter in ("\t", ";"))
        text = "" if text is None or text != text else text  # A data frame has NaN for no text.
        if not (utterance_id and math.isfinite(score) and isinstance(text, str)):
            raise TextError(
                f"{table.format_location(row_index)}: expected an id, a finite score and a text, "
                f"got {id_cell!r:.40}, {score_cell!r:.40} and {text!r:.40}."
            )
        rows_by_id.setdefault(utterance_id, []).append((score, " ".join(text.split())))
    hypotheses = list(chain.from_iterable(rows_by_id.values()))
    return NbestLists(
        source_name=table.source,
        ids=list(rows_by_id),
        list_starts=np.cumsum([0, *map(len, rows_by_id.values())])[:-1],
        scores=np.array([score for score, _ in hypotheses]),
        texts=[text for _, text in hypotheses],
        format=table.format,
        ignored_columns=tuple(
            name for index, name in enumerate(table.names) if index not in column_indices
        ),
        skipped_row_count=table.title_row_count + table.empty_row_count,
    )


def _load_table(source: Any, encoding: str) -> Table:
    if isinstance(source, str | os.PathLike):
        options = RowOptions(
            encoding, is_column_name=lambda name: normalize_column_name(name) in _COLUMN_NAMES[:2]
        )
        with open_input(os.fsdecode(source)) as stream:
            row_format = detect_row_format(stream.name, decode_head(stream, encoding))
            return read_table(stream, row_format or "csv", options)
    if get_column_keys(source) is None:
        source = list(map(_convert_to_record, source if isinstance(source, Iterable) else [source]))
    if not (table := convert_to_table(source, _PYTHON_SOURCE_NAME)).row_count:
        raise TextError(f"{table.source}: there are no hypotheses. At least one is required.")
    return table


def _convert_to_record(row: object) -> Mapping[str, object]:
    if isinstance(row, Mapping):
        return row
    if isinstance(row, str) or not isinstance(row, Sequence) or len(row) != len(_COLUMN_NAMES):
        raise OptionError(f"nbest must have rows of (id, score, text), got {row!r:.60}.")
    return dict(zip(_COLUMN_NAMES, row, strict=True))


def _find_columns(table: Table) -> list[int]:
    if not table.has_header and len(table.names) == len(_COLUMN_NAMES):
        return list(range(len(_COLUMN_NAMES)))
    indices = [index for name in _COLUMN_NAMES if (index := table.find_column(name)) is not None]
    if len(indices) < len(_COLUMN_NAMES):
        raise TextError(
            f"{table.source} has the columns {format_names(table.names)}. An n-best table needs "
            "columns named id, score and text, or exactly those three without a header, "
            "separated by tabs or commas."
        )
    return indices
