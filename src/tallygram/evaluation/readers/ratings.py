"""Reading ratings from an input per annotator, a column per annotator, or a row per rating."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from itertools import chain
from numbers import Real
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from tallygram.errors import OptionError, TextError, format_quantity
from tallygram.evaluation.label_variants import compute_variant_key, find_variant_sets
from tallygram.evaluation.readers import key_columns
from tallygram.evaluation.readers.annotated_tables import AnnotatedTable
from tallygram.evaluation.readers.arguments import resolve_sources
from tallygram.evaluation.readers.column_patterns import match_columns
from tallygram.evaluation.readers.column_roles import get_role
from tallygram.evaluation.readers.ids import has_repeated_ids
from tallygram.evaluation.readers.inputs import LoadedInput, load_input
from tallygram.evaluation.readers.item_files import ItemFile
from tallygram.evaluation.readers.items import Items, factorize_values, format_cells
from tallygram.evaluation.readers.numbers import is_numeric, parse_number
from tallygram.evaluation.readers.request import EvaluationRequest, ItemSource, is_path
from tallygram.evaluation.readers.table_extraction import validate_same_order
from tallygram.files.delimited import iterate_delimited_tables
from tallygram.files.frames import convert_to_table, get_column_keys
from tallygram.files.rows import concatenate_tables
from tallygram.files.table import RowOptions, format_names, normalize_column_name
from tallygram.kernels.arrays import Int64s

_ANNOTATOR_COLUMN = re.compile(r"(annotator|rater|coder|worker|labell?er|reviewer)(_?(id|name))?")
# In a wide table these columns may hold labels, so they name the annotator only if ids repeat.
_POSSIBLE_ANNOTATOR_COLUMN = re.compile(r"(judge|user)(_?(id|name))?")
_NUMBERED_ANNOTATOR = re.compile(
    r"\b(?:annotator|rater|coder|judge|human|ann)[ _]?(?:\d+|[a-z])\b", re.IGNORECASE
)
_LABEL_COLUMN = re.compile(r"(label|rating|score|annotation|answer|value|class|category|tag)s?")
_AGGREGATE_WORD = re.compile(
    r"mean|avg|average|median|majority|consensus|final|adjudicat|resolved|total|sum\b|agree|gold"
)
_RATING_ROLES = (None, "gold", "output", "label", "score", "system", "repeat")
_SAMPLE_ROW_COUNT = 1000
# With fewer rows, or more distinct labels, a first row of unique cells may be ratings.
_MIN_ROW_COUNT_BELOW_NAMES, _MIN_ROWS_PER_LABEL = 10, 3
_MAX_HEADER_LINE_COUNT = 20  # A header may follow title rows.


class RatingCells(NamedTuple):
    """Unparsed ratings, blank ones included. The arrays follow the concatenation of `parts`."""

    parts: list[Items]
    item_indices: Int64s
    annotator_indices: Int64s
    annotator_names: list[str]  # Empty if the input does not identify the annotators.
    groups: Items | None = None  # The group of each row of the only table.


def resolve_rating_sources(
    arguments: Sequence[ItemSource], is_table: bool
) -> dict[str, ItemSource]:
    """Return the inputs in the positional arguments of `agreement`, by name.

    If `is_table`, an option names a column, so a single mapping is a table and not annotators.
    """
    if len(arguments) == 1 and not is_path(source := arguments[0]):
        if isinstance(source, Mapping):
            has_ids = "id" in map(get_role, map(str, source))
            has_columns = all(
                isinstance(cells, Sized) and not isinstance(cells, str | Mapping)
                for cells in source.values()
            )
            if has_columns and (is_table or has_ids or any(map(_is_key_name, source))):
                return {"the ratings": convert_to_table(source, "the ratings")}
            arguments = list(source.values())
            if len(arguments) > 1:
                return dict(zip(map(str, source), arguments, strict=True))
        elif get_column_keys(source) is not None:
            return {"the ratings": source}
        elif isinstance(source, Iterable):
            arguments = list(source)
            if arguments and _are_records(arguments):
                return {"the ratings": arguments}
            _validate_orientation(arguments)
    if not arguments:
        raise OptionError("There are no ratings. Pass each annotator's labels, or one table.")
    if all(map(is_path, arguments)):
        paths = [PurePath(path) for path in arguments]
        return resolve_sources("agreement", False, None, paths, has_column_options=False)[1]
    return {f"annotator {number}": source for number, source in enumerate(arguments, 1)}


def _is_key_name(name: object) -> bool:
    """Return whether a mapping's key names a column of items, or of the annotators' names."""
    key = normalize_column_name(str(name))
    return key in ("item", "text") or bool(_ANNOTATOR_COLUMN.fullmatch(key))


def _are_records(elements: list[ItemSource]) -> bool:
    """Return whether `elements` are a table's rows, and not mappings from ids to labels."""
    if not isinstance(first := elements[0], Mapping):
        return False
    return len(elements) > len(first) or any(
        isinstance(key, str) and (get_role(key) == "id" or _is_key_name(key)) for key in first
    )


def _validate_orientation(annotators: list[ItemSource]) -> None:
    """Raise if a list that should have an element per annotator seems to have one per item."""
    if any(
        isinstance(labels, str | Real | None) and not os.path.isfile(str(labels))
        for labels in annotators
    ):
        raise OptionError(
            "ratings is one annotator's labels, and agreement needs at least 2. Pass an argument "
            "for each annotator, or a table."
        )
    sizes = [
        len(labels) for labels in annotators if isinstance(labels, Sized) and not is_path(labels)
    ]
    if sizes and len(annotators) > max(sizes):
        raise OptionError(
            f"ratings has {len(annotators):,} rows of {max(sizes):,} labels, so a row may be "
            "an item or an annotator. Pass each annotator's labels as a separate argument."
        )


def read_rating_cells(request: EvaluationRequest) -> RatingCells:
    """Read `request.systems`: one table with all annotators, or an input for each."""
    if len(request.systems) > 1:
        if request.groups is not None or request.by_column is not None:
            raise OptionError(
                "groups and by name columns of one table with all annotators, but there are "
                f"{len(request.systems)} inputs. Merge them, or omit the option."
            )
        return _pair_annotators(_read_separate_inputs(request))
    ((name, source),) = request.systems.items()
    if is_path(source):
        source = ItemFile(os.fspath(source), request.encoding)
        # The reader recognizes a header by the columns that the request names.
        header_names = _NUMBERED_ANNOTATOR.findall("\n".join(source.head[:_MAX_HEADER_LINE_COUNT]))
        request = replace(request, gold_columns=header_names or _find_annotator_names(source))
    loaded = load_input(source, name, request, "label", is_table=True)
    if not isinstance(annotated_table := loaded.content, AnnotatedTable):
        raise OptionError(
            f"{name} has one annotator's labels, and agreement needs at least 2. Pass an input "
            "for each annotator, or a table."
        )
    for column_name in request.row_columns:
        annotated_table.table.require_column(column_name)
    cells = _read_table(annotated_table)
    request.inputs.append(loaded.summarize())
    return cells


def _find_annotator_names(file: ItemFile) -> list[str]:
    """Return the first complete row if it cannot be ratings, as `alice,bob` above `yes,no`.

    That requires at least two distinct cells, none of which is among the few labels of the other
    rows. Otherwise return an empty list.
    """
    lines = (f"{line}\n" for line in file.head)
    try:
        table = concatenate_tables(
            iterate_delimited_tables(lines, file.name, file.suffix, RowOptions(header=False)),
            file.name,
        )
    except TextError:  # The reader of the whole file reports it.
        return []
    rows = zip(*table.columns, strict=True)
    names = next((list(map(str.strip, row)) for row in rows if all(map(str.strip, row))), [])
    later_rows = list(rows)
    if len(later_rows) < _MIN_ROW_COUNT_BELOW_NAMES or len(names) < 2:
        return []
    labels = set(map(compute_variant_key, set(chain.from_iterable(later_rows))))
    has_few_labels = len(labels) * _MIN_ROWS_PER_LABEL <= len(later_rows)
    new_names = set(map(compute_variant_key, names)) - labels
    return names if has_few_labels and len(new_names) == len(names) else []


def _read_separate_inputs(request: EvaluationRequest) -> dict[str, Items]:
    """Return each annotator's labels, from lines, `id label` lines, a table or a Python object."""
    annotators: dict[str, Items] = {}
    loaded_inputs = []
    for name, source in request.systems.items():
        first_items = next(iter(annotators.values()), None)
        annotators[name], loaded = _read_annotator(request, name, source, first_items)
        loaded_inputs.append(loaded)
    # A blank line is a missing rating, except for the blank lines after the last item.
    item_count = max(len(items.trim_blank_lines(0).values) for items in annotators.values())
    for (name, items), loaded in zip(annotators.items(), loaded_inputs, strict=True):
        annotators[name] = items = items.trim_blank_lines(item_count)
        if isinstance(loaded.content, Items):
            loaded = loaded._replace(content=items)
        request.inputs.append(loaded.summarize())
    _validate_same_rows(loaded_inputs, list(annotators.values()))
    return annotators


def _read_annotator(
    request: EvaluationRequest, name: str, source: ItemSource, first_items: Items | None
) -> tuple[Items, LoadedInput]:
    is_table = bool(request.system_columns or request.row_columns)
    loaded = load_input(source, name, request, "label", is_table=is_table, gold=first_items)
    if isinstance(loaded.content, Items):
        items = loaded.content
        return (items if request.uses_ids else items._replace(ids=None)), loaded
    annotated_table = loaded.content
    for column_name in request.row_columns:
        annotated_table.table.require_column(column_name)
    columns = annotated_table.find_columns(request.system_columns)
    if request.system_columns and not columns:
        annotated_table.table.require_column(request.system_columns[0])
    annotated_table.assign_output_role(columns)
    key_columns.select_id_columns(annotated_table, value_column_count=1)
    return annotated_table.get_items(_select_label_column(annotated_table, columns)), loaded


def _validate_same_rows(loaded_inputs: list[LoadedInput], annotators: list[Items]) -> None:
    """Raise if inputs are about to be paired by position, although their rows may differ."""
    first = loaded_inputs[0]
    for loaded, items in zip(loaded_inputs[1:], annotators[1:], strict=True):
        if isinstance(first.content, AnnotatedTable) and isinstance(loaded.content, AnnotatedTable):
            if first.content.request.uses_ids:
                validate_same_order(first.content, loaded.content)
            if (
                items.ids is None
                and not np.array_equal(
                    np.diff(first.content.table.row_numbers),
                    np.diff(loaded.content.table.row_numbers),
                )
                and len(loaded.content.table.names) == 1
            ):
                raise TextError(
                    f"{annotators[0].source} and {items.source} have blank lines at different "
                    'positions. Write "" for a missing rating, and remove the other blank lines.'
                )


def _pair_annotators(annotators: Mapping[str, Items]) -> RatingCells:
    """Pair the annotators' items by id if all have ids, and otherwise by position."""
    parts = list(annotators.values())
    sizes = [len(items.values) for items in parts]
    first = parts[0]
    if not any(sizes):
        raise TextError(f"{first.source}: there are no ratings. At least 2 items are required.")
    if all(items.ids is not None for items in parts):
        for items in filter(has_repeated_ids, parts):
            raise _make_repeat_error(items, factorize_values(items.ids or ())[0])
        item_indices = factorize_values(list(chain(*(items.ids or () for items in parts))))[0]
    else:
        ordered_ids = {tuple(items.ids) for items in parts if items.ids is not None}
        for items in parts:
            if len(items.values) != sizes[0] or len(ordered_ids) > 1:
                raise TextError(
                    f"{first.source} has {format_quantity(sizes[0], 'item')} and "
                    f"{parts[-1].source if len(set(sizes)) == 1 else items.source} does not have "
                    "the same ones. Without ids in every input, items are paired by position: "
                    "leave a missing rating blank, or add ids."
                )
        item_indices = np.tile(np.arange(sizes[0]), len(parts))
    annotator_indices = np.arange(len(parts)).repeat(sizes)
    return RatingCells(parts, item_indices.astype(np.int64), annotator_indices, list(annotators))


def _read_table(annotated_table: AnnotatedTable) -> RatingCells:
    """Read a wide table, with a column per annotator, or a long one, with a row per rating."""
    table, request = annotated_table.table, annotated_table.request
    columns = list(map(table.require_column, request.system_columns))
    if len(set(columns)) < len(columns):
        raise OptionError(f"columns must be distinct, got {format_names(request.system_columns)}.")
    annotated_table.assign_output_role(columns)
    group_columns = [] if request.groups is None else [table.require_column(str(request.groups))]
    annotated_table.use_columns("groups", group_columns)
    if request.by_column is not None:
        annotated_table.use_columns("by", [table.require_column(request.by_column)])
    elif len(columns) < 2:
        annotated_table.use_columns(
            "by", _find_annotator_column(annotated_table, _ANNOTATOR_COLUMN)
        )
    key_columns.select_id_columns(
        annotated_table, value_column_count=1 if "by" in annotated_table.used_columns else 2
    )
    has_repeats = has_repeated_ids(annotated_table.get_items(0))
    if has_repeats and len(columns) < 2 and "by" not in annotated_table.used_columns:
        annotated_table.use_columns(
            "by", _find_annotator_column(annotated_table, _POSSIBLE_ANNOTATOR_COLUMN)
        )
    if "by" in annotated_table.used_columns or (has_repeats and len(columns) == 1):
        cells = _read_long_table(annotated_table, _select_label_column(annotated_table, columns))
    else:
        columns = annotated_table.use_columns(
            "labels", columns or _select_annotator_columns(annotated_table)
        )
        if len(columns) < 2:
            raise OptionError(
                f"{table.source}: agreement needs at least 2 annotators. Pass --column for each, "
                "or --id and --by if each row is one rating."
            )
        if has_repeats:
            raise _make_repeat_error(
                annotated_table.get_items(0), factorize_values(annotated_table.ids or ())[0]
            )
        key_columns.validate_no_summary_rows(annotated_table)
        cells = RatingCells(
            list(map(annotated_table.get_items, columns)),
            np.tile(np.arange(table.row_count), len(columns)),
            np.arange(len(columns)).repeat(table.row_count),
            [table.names[column] for column in columns],
        )
    return cells._replace(
        groups=annotated_table.get_items(group_columns[0]) if group_columns else None
    )


def _read_long_table(annotated_table: AnnotatedTable, label_column: int) -> RatingCells:
    items = annotated_table.get_items(label_column)
    if items.ids is None:
        raise OptionError(
            f"{items.source}: a table with a row per rating needs an id that pairs them. Pass "
            f"--id with one of {format_names(annotated_table.table.names)}."
        )
    item_indices = factorize_values(items.ids)[0].astype(np.int64)
    if "by" not in annotated_table.used_columns:
        return RatingCells([items], item_indices, np.zeros_like(item_indices), [])
    annotator_indices, names = factorize_values(
        annotated_table.get_cell_strings(annotated_table.used_columns["by"][0])
    )
    if "" in names:
        location = items.format_location(int((annotator_indices == names.index("")).argmax()))
        raise TextError(f"{location}: the annotator's name is empty. Fill it in.")
    if "label-variants" not in annotated_table.request.disabled_checks:
        for first, second, *_ in find_variant_sets(names):
            raise TextError(
                f"{items.format_location(int((annotator_indices == second).argmax()))}: the "
                f"annotator {names[second]!r:.60} is written {names[first]!r:.60} elsewhere. Use "
                "one spelling, or pass --allow label-variants for two annotators."
            )
    pair_keys = item_indices * len(names) + annotator_indices
    if len(np.unique(pair_keys)) < len(pair_keys):
        raise _make_repeat_error(items, pair_keys)
    return RatingCells([items], item_indices, annotator_indices.astype(np.int64), names)


def _find_annotator_column(annotated_table: AnnotatedTable, pattern: re.Pattern[str]) -> list[int]:
    """Return the first column that matches `pattern` and was not selected as labels, if any."""
    label_columns = annotated_table.find_columns(annotated_table.request.system_columns)
    return [
        column for column in match_columns(annotated_table, pattern) if column not in label_columns
    ][:1]


def _select_label_column(annotated_table: AnnotatedTable, named_columns: list[int]) -> int:
    """Return the one column of labels in a long table, or in one annotator's table."""
    columns = (
        named_columns
        or match_columns(annotated_table, _LABEL_COLUMN)
        or [
            column
            for column in annotated_table.get_unused_columns(*_RATING_ROLES)
            if column not in match_columns(annotated_table, _ANNOTATOR_COLUMN)
        ]
    )
    if len(annotated_table.table.names) == 1:
        columns = [0]
    if len(columns) != 1:
        raise OptionError(
            f"{annotated_table.table.source}: it is not clear which of "
            f"{format_names(annotated_table.table.names)} holds the labels. Pass exactly one as "
            "--column."
        )
    return annotated_table.use_columns("labels", columns)[0]


def _select_annotator_columns(annotated_table: AnnotatedTable) -> list[int]:
    """Return all columns but ids and metadata. Raise if one may hold something else."""
    table, columns = annotated_table.table, annotated_table.get_unused_columns(*_RATING_ROLES)
    keys = [normalize_column_name(table.names[column]) for column in columns]
    # A series is a set of names that differ only in a number or a final letter: rater1, rater2.
    series_names = [re.sub(r"\d+|_[a-z]$", "#", key) for key in keys]
    has_partial_series = 1 < len(set(series_names)) < len(series_names)
    has_aggregate = len(keys) > 2 and any(map(_AGGREGATE_WORD.search, keys))
    is_certain = len(columns) < 2 or all(map(_NUMBERED_ANNOTATOR.fullmatch, keys))
    if not is_certain and (
        has_partial_series or has_aggregate or not _has_shared_labels(annotated_table, columns)
    ):
        column_names = format_names([table.names[column] for column in columns])
        raise OptionError(
            f"{table.source}: it is not clear which columns are annotators. Pass --column for each "
            f"annotator, from {column_names}. If each row is one rating, pass --id, --by and one "
            "--column."
        )
    return columns


def _has_shared_labels(annotated_table: AnnotatedTable, columns: list[int]) -> bool:
    """Return whether most ratings of each column are among, or within, the others' ratings."""
    step = 1 + annotated_table.table.row_count // _SAMPLE_ROW_COUNT
    samples = [
        [
            cell.casefold()
            for cell in format_cells(annotated_table.table.columns[column][::step])
            if cell
        ]
        for column in columns
    ]
    samples = list(filter(None, samples))
    column_counts = Counter(chain(*map(set, samples)))
    if not all(map(is_numeric, samples)):
        return all(
            2 * sum(column_counts[cell] > 1 for cell in sample) >= len(sample) for sample in samples
        )
    numbers = [
        sorted(filter(math.isfinite, (parse_number(cell, decimal_commas=True) for cell in sample)))
        for sample in samples
    ]
    if not (numbers and all(numbers)):
        return True  # Parsing the labels reports the malformed or missing ones.
    lows, medians, highs = np.array([(row[0], row[len(row) // 2], row[-1]) for row in numbers]).T
    is_within_range = (lows <= medians[:, None]) & (medians[:, None] <= highs)
    return bool((is_within_range.sum(axis=1) > 1).all())  # Each is within its own range.


def _make_repeat_error(items: Items, keys: Int64s) -> TextError:
    """Return the error for the first row whose element of `keys` occurred before."""
    is_repeat = np.ones(len(keys), np.bool_)
    is_repeat[np.unique(keys, return_index=True)[1]] = False
    index = int(is_repeat.argmax())
    return TextError(
        f"{items.format_location(index)}: the id {(items.ids or ())[index]!r:.60} has a second "
        "rating by the same annotator. Select one with --where, or repeat --id for a compound id. "
        "If each row is one rating, pass the annotator's column as --by and one --column."
    )
