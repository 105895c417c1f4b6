"""Reading each item's group, such as its document or speaker: the unit of resampling."""

import os
from dataclasses import replace

from tallygram.errors import OptionError, TextError
from tallygram.evaluation.label_variants import canonicalize_label, find_variant_sets
from tallygram.evaluation.readers import transcripts
from tallygram.evaluation.readers.annotated_tables import AnnotatedTable
from tallygram.evaluation.readers.inputs import PREPARED_FORMAT, LoadedInput, load_input
from tallygram.evaluation.readers.item_files import ItemFile
from tallygram.evaluation.readers.items import Items, factorize_values, format_cells
from tallygram.evaluation.readers.key_columns import select_id_columns
from tallygram.evaluation.readers.request import EvaluationRequest, is_path
from tallygram.files.table import format_names, normalize_column_name
from tallygram.kernels.arrays import Array

_COLUMN_NAMES = {"groups": ("group", "speaker", "spk", "document", "doc"), "tasks": ("task",)}


def read_groups(request: EvaluationRequest, gold: Items, option: str = "groups") -> Items | None:
    """Read `request.groups` from Python, or from a file of lines, `id group` lines or a table.

    Tasks have the same formats. `option` is `groups` or `tasks`, for messages and column names.
    """
    if (source := request.groups) is None:
        return None
    if is_path(source):
        if (path := os.fspath(source)) != "-" and not os.path.exists(path):
            raise OptionError(
                f"{path!r:.200} is neither a file nor a column of {gold.source}. "
                f"Set --{option} to a column name, or to a file with a line for each item."
            )
        source = ItemFile(path, request.encoding)
    has_ids = isinstance(source, ItemFile) and transcripts.starts_with_ids(source, gold)
    column_names = _COLUMN_NAMES[option]
    group_request = replace(
        request,
        format="ids" if has_ids else None,
        gold_columns=column_names,
        tasks=None,
        repeats=None,
    )
    content, format, line_count = load_input(source, f"the {option}", group_request, "label")
    if isinstance(content, AnnotatedTable):
        groups = _select_groups(content, gold, option)
    else:
        groups = content = content.trim_blank_lines(min_count=0)
    if format == "ids" and gold.ids is None:
        raise TextError(
            f"{groups.source}, line 1: the lines seem to begin with ids, which {gold.source} "
            "does not have. Write only the group on each line."
        )
    if format != PREPARED_FORMAT:
        request.inputs.append(LoadedInput(content, format, line_count).summarize())
    return groups


def look_up_groups(groups: Items, gold: Items) -> Items:
    """Return the group of each id of `gold`. `groups` may have extra or repeated ids."""
    indices: dict[str, int] = {}
    names = format_cells(groups.values)
    for index, key in enumerate(groups.ids or ()):
        if names[indices.setdefault(key, index)] != names[index]:
            raise groups.make_error(
                index, f"is a second group for the id {key!r:.60}. Each id must have one group."
            )
    indices = {key.casefold(): index for key, index in indices.items()} | indices
    matches = [indices.get(key, indices.get(key.casefold(), -1)) for key in gold.ids or ()]
    if gold.ids and -1 in matches:
        index = matches.index(-1)
        raise TextError(
            f"{gold.format_location(index)}: the id {gold.ids[index]!r:.60} is not in "
            f"{groups.source}. Add its group, or pass --no-id (id=False) to pair by "
            "position."
        )
    return groups.take_items(matches)


def encode_groups(groups: Items, allows_similar_names: bool) -> Array:
    """Return each item's group index, in order of first appearance."""
    try:
        codes, values = factorize_values(groups.values)
        group_indices, names = factorize_values(
            [canonicalize_label(value) if isinstance(value, str) else value for value in values]
        )
        missing_indices = [
            index for index, name in enumerate(names) if name is None or name == "" or name != name
        ]
    except TypeError:
        raise TextError(
            f"{groups.source}: not every group is a string or a number. Each item needs one."
        ) from None
    group_indices = group_indices[codes]
    if missing_indices:
        index = int((group_indices == missing_indices[0]).argmax())
        raise groups.make_error(
            index, "is not a group: it is empty, None or NaN. Each item needs one."
        )
    if not allows_similar_names and (variant_sets := find_variant_sets(map(str, names))):
        first, second = variant_sets[0][:2]
        raise groups.make_error(
            int((group_indices == second).argmax()),
            f"is written {names[first]!r:.60} elsewhere. If they are one group, use one "
            "spelling; if they are two, pass --allow group-spelling.",
        )
    return group_indices


def _select_groups(annotated_table: AnnotatedTable, gold: Items, option: str) -> Items:
    table, column_names = annotated_table.table, _COLUMN_NAMES[option]
    names = list(map(normalize_column_name, table.names))
    if option == "groups":  # `task_id`, by contrast, is an item's id.
        names = [name.removesuffix("_id") for name in names]
    named_columns = annotated_table.use_columns(
        option, [column for column, name in enumerate(names) if name in column_names]
    )
    if (
        len(names) == 2
        and not named_columns
        and gold.ids
        and set(annotated_table.roles).isdisjoint(("id", "key"))
    ):
        annotated_table.use_columns("id", [0])
    elif len(names) > 1:
        select_id_columns(annotated_table, value_column_count=1)
    columns = named_columns or annotated_table.use_columns(
        option, annotated_table.get_unused_columns(*annotated_table.roles)
    )
    if len(columns) != 1:
        raise OptionError(
            f"{table.source} has the columns {format_names(table.names)}. "
            f"Exactly one must have a name among {format_names(column_names)}."
        )
    return annotated_table.get_items(columns[0])
