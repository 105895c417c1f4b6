"""Per-item results: each item's id, counts, score and alignment, and the file of `--items`."""

import csv
import io
import json
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import IO

import numpy as np

from tallygram.errors import OptionError
from tallygram.evaluation.metrics.measurement import Alignment, Measurement
from tallygram.files.rows import get_suffix
from tallygram.files.writing import get_file_identity, validate_output_path, write_atomically
from tallygram.kernels.arrays import Array
lazy from tallygram.lm.scoring.row_formatter import is_formula

type SymbolPair = tuple[str | None, str | None]  # The reference and output symbols; None is a gap.
type _Row = dict[str, object]

_DELIMITER_BY_SUFFIX = {"": "\t", ".tsv": "\t", ".txt": "\t", ".csv": ","}
_JSON_SUFFIXES = (".jsonl", ".ndjson")
_BATCH_ROW_COUNT = 4096


def validate_items_path(
    path: object, inputs: Iterable[object], parameter_name: str = "items"
) -> None:
    """Raise unless `path` is writable, has a supported suffix, and is not among `inputs`.

    Elements of `inputs` that are not paths are skipped. A directory stands for all its files.
    """
    if not isinstance(path, str | os.PathLike):
        raise OptionError(
            f"{parameter_name} must be the path of the file to write, got {path!r:.60}."
        )
    path = os.fspath(path)
    input_paths = [os.fspath(source) for source in inputs if isinstance(source, str | os.PathLike)]
    if any(
        os.path.isdir(source) and Path(path).resolve().is_relative_to(Path(source).resolve())
        for source in input_paths
        if path != "-"
    ):
        raise OptionError(
            f"{parameter_name}={path!r:.200} is in an input directory, where it could replace a "
            "log or be read as one. Write it to another directory."
        )
    validate_output_path(path, map(get_file_identity, input_paths))
    if (suffix := get_suffix(path)) not in (*_DELIMITER_BY_SUFFIX, *_JSON_SUFFIXES):
        raise OptionError(
            f"{parameter_name}={path!r:.200} has the unsupported suffix {suffix}. "
            "Use .tsv, .csv or .jsonl."
        )


def write_items(path: str, measurement: Measurement) -> None:
    """Write a row for each system and item, as TSV, CSV or JSON Lines according to the suffix."""
    is_json = get_suffix(path) in _JSON_SUFFIXES
    rows = (
        row
        for name in measurement.systems
        for row in _iterate_rows(measurement, name, formats_alignments=not is_json)
    )
    write_rows(path, rows)


def write_rows(path: str, rows: Iterator[_Row]) -> None:
    """Write rows with equal keys as TSV, CSV or JSON Lines, according to the suffix of `path`."""
    with write_atomically(path) as file:
        if (suffix := get_suffix(path)) in _JSON_SUFFIXES:
            for row in rows:
                line = json.dumps(row, ensure_ascii=False, default=str)
                file.write(f"{line}\n".encode(errors="backslashreplace"))
        else:
            _write_delimited(file, rows, _DELIMITER_BY_SUFFIX[suffix])


def get_item_ids(measurement: Measurement, item_count: int) -> Sequence[str | int]:
    """Return each item's id, or else its line in the input, or else its position from 1."""
    items = measurement.items
    if measurement.item_ids is not None:
        return measurement.item_ids
    if items is not None and measurement.is_paired:
        if items.ids is not None:
            return items.ids
        if items.line_numbers is not None:
            return items.line_numbers
    return range(1, item_count + 1)


def compute_item_scores(measurement: Measurement, name: str) -> Array:
    """Return the metric's value on each item alone, or NaN where the item has no counts."""
    statistics, formula = measurement.systems[name].statistics, measurement.get_formula(name)
    if not measurement.has_item_scores:
        return np.full(statistics.unit_count, np.nan)
    with np.errstate(all="ignore"):
        class_terms = formula.transform_class_sums(statistics.values.astype(np.float64))
        nonzero_mask = statistics.compute_nonzero_mask()
        sums = _sum_by_item(class_terms, statistics.unit_indices, statistics.unit_count)
        scores = np.full(statistics.unit_count, np.nan)
        scores[nonzero_mask] = formula.score(sums[:, nonzero_mask])
    return scores


def get_symbol_pairs(alignment: Alignment, item_index: int) -> list[SymbolPair]:
    """Return the aligned symbols of one item."""
    start, stop = alignment.item_indices.searchsorted(
        np.array([item_index, item_index + 1], alignment.item_indices.dtype)
    )
    references, outputs = (
        [None if symbol < 0 else alignment.names[symbol] for symbol in ids[start:stop].tolist()]
        for ids in (alignment.reference_ids, alignment.output_ids)
    )
    return list(zip(references, outputs, strict=True))


def format_alignment(pairs: Sequence[SymbolPair], separator: str) -> str:
    """Return text such as `the [cat→cap] sat [on→] [→a] mat`, with each error in brackets."""
    return separator.join(
        f"{reference}" if reference == output else f"[{reference or ''}→{output or ''}]"
        for reference, output in pairs
    )


def _iterate_rows(measurement: Measurement, name: str, formats_alignments: bool) -> Iterator[_Row]:
    """Yield the rows of one system, except for blank lines and the items that it lacks."""
    system = measurement.systems[name]
    statistics, alignment = system.statistics, system.alignment
    item_count = statistics.unit_count
    columns: dict[str, Sequence[object]] = {"id": get_item_ids(measurement, item_count)}
    for key, items in [("group", measurement.groups), ("task", measurement.tasks)]:
        if items is not None:
            columns[key] = items.values
    counts = _sum_by_item(statistics.values, statistics.unit_indices, item_count)
    count_names = measurement.count_names
    if len(count_names) != len(counts):
        count_names = tuple(f"count_{index + 1}" for index in range(len(counts)))
    columns |= dict(zip(count_names, map(_convert_numbers, counts), strict=True))
    if alignment is not None and alignment.is_text:
        columns |= _count_error_types(alignment, item_count)
    columns["score"] = _convert_numbers(compute_item_scores(measurement, name))
    if system.output is not None and measurement.items is not None:
        columns |= {"reference": measurement.items.values, "output": system.output}
    is_scored = np.ones(item_count, np.bool_)
    if system.presence_mask is not None:
        is_scored = system.presence_mask
    elif measurement.blank_line_count or not measurement.is_paired:
        is_scored = statistics.compute_nonzero_mask()
    for index, cells in enumerate(zip(*columns.values(), strict=True)):
        if is_scored[index]:
            row: _Row = {"system": name, **dict(zip(columns, cells, strict=True))}
            if alignment is not None and alignment.is_text:
                pairs = get_symbol_pairs(alignment, index)
                row["alignment"] = (
                    format_alignment(pairs, alignment.separator) if formats_alignments else pairs
                )
            yield row


def _count_error_types(alignment: Alignment, item_count: int) -> dict[str, Sequence[object]]:
    is_insertion, is_deletion = alignment.reference_ids < 0, alignment.output_ids < 0
    is_error = alignment.reference_ids != alignment.output_ids
    masks = {
        "substitutions": is_error & ~is_insertion & ~is_deletion,
        "deletions": is_deletion,
        "insertions": is_insertion,
    }
    return {
        error_type: np.bincount(alignment.item_indices[mask], minlength=item_count).tolist()
        for error_type, mask in masks.items()
    }


def _sum_by_item(values: Array, item_indices: Array, item_count: int) -> Array:
    """Sum the entries of each item over its classes, giving the shape (columns, items)."""
    return np.array([np.bincount(item_indices, column, item_count) for column in values])


def _convert_numbers(values: Array) -> Sequence[float | None]:
    """Return integers if all values are integral, and None for each non-finite value."""
    if (np.abs(values) < 2**53).all() and (values % 1 == 0).all():
        integers: list[int] = values.astype(np.int64).tolist()
        return integers
    return [value if math.isfinite(value) else None for value in values.tolist()]


def _write_delimited(file: IO[bytes], rows: Iterator[_Row], delimiter: str) -> None:
    for batch_index, batch in enumerate(batched(rows, _BATCH_ROW_COUNT, strict=False)):
        text = io.StringIO()
        writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
        if batch_index == 0:
            writer.writerow(batch[0])
        writer.writerows(map(_escape_formula, row.values()) for row in batch)
        file.write(text.getvalue().encode(errors="backslashreplace"))


def _escape_formula(cell: object) -> object:
    """Prefix text with an apostrophe if a spreadsheet would evaluate it as a formula."""
    may_be_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "'"))
    return f"'{cell}" if may_be_formula and is_formula(str(cell)) else cell
