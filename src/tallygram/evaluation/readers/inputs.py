"""Loading one input, from a file or from Python, as items or as a table."""

import os
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tallygram.errors import OptionError
from tallygram.evaluation.readers import transcripts
from tallygram.evaluation.readers.annotated_tables import AnnotatedTable
from tallygram.evaluation.readers.column_roles import get_role
from tallygram.evaluation.readers.formats import (
    detect_table_format,
    make_row_options,
    validate_header,
    validate_no_header,
)
from tallygram.evaluation.readers.ids import are_ids
from tallygram.evaluation.readers.item_files import ItemFile
from tallygram.evaluation.readers.items import Items
from tallygram.evaluation.readers.request import EvaluationRequest, ItemSource, ItemType, is_path
from tallygram.evaluation.readers.summaries import EvaluationInputSummary
from tallygram.files.frames import convert_to_table, get_column_keys
from tallygram.files.table import Table
from tallygram.kernels.arrays import Array
lazy from tallygram.evaluation.readers.trees import join_tree_lines

# The format of `Items` that another reader produced. That reader also records their summary.
PREPARED_FORMAT = "prepared"


class LoadedInput(NamedTuple):
    """One loaded input and its detected format."""

    content: Items | AnnotatedTable
    format: str
    line_count: int = 0  # 0 for a table or a Python object.

    def get_row_number_steps(self) -> Array | None:
        """Return the differences between consecutive row numbers.

        Return None unless the input has one column and blank lines were skipped.
        """
        if isinstance(content := self.content, AnnotatedTable):
            table = content.table
            has_blanks = len(table.names) == 1 and table.empty_row_count > 0
            return np.diff(table.row_numbers) if has_blanks else None
        has_blanks = content.ids is None and self.line_count > len(content.values)
        return np.diff(content.line_numbers or ()) if has_blanks else None

    def summarize(self) -> EvaluationInputSummary:
        if isinstance(self.content, AnnotatedTable):
            return self.content.summarize(self.format)
        items = self.content
        skipped_count = self.line_count - len(items.values) if self.line_count else 0
        reason = "empty" if self.format == "lines" else "empty or comment"
        skipped_rows = {reason: skipped_count} if skipped_count else {}
        return EvaluationInputSummary(
            items.source, self.format, len(items.values), {}, [], skipped_rows
        )


def load_input(
    source: ItemSource,
    name: str,
    request: EvaluationRequest,
    item_type: ItemType,
    *,
    is_table: bool = False,
    gold: Items | None = None,
) -> LoadedInput:
    """Read a path, an open `ItemFile` or a Python object.

    Args:
        name: The name of a Python object in messages.
        is_table: Whether the options require a file to be read as a table.
        gold: The gold standard. Lines that start with its ids are read as `id text`.
    """
    if is_path(source):
        source = ItemFile(os.fspath(source), request.encoding)
    if isinstance(source, ItemFile):
        return _load_file(source, request, item_type, is_table, gold)
    if isinstance(source, Items):
        return LoadedInput(source, PREPARED_FORMAT)
    if isinstance(source, Table):
        return LoadedInput(AnnotatedTable(source, request, item_type), "python")
    is_frame = get_column_keys(source) is not None and not isinstance(source, Mapping)
    # A list of mappings is not a table of `text` items: a user-defined metric may take mappings.
    has_records = isinstance(source, list) and source and isinstance(source[0], Mapping)
    if is_frame or (has_records and (is_table or item_type != "text")):
        return LoadedInput(
            AnnotatedTable(convert_to_table(source, name), request, item_type), "python"
        )
    return LoadedInput(Items.from_object(name, source), "python")


def _load_file(
    file: ItemFile,
    request: EvaluationRequest,
    item_type: ItemType,
    is_table: bool,
    gold: Items | None,
) -> LoadedInput:
    format = request.format or detect_table_format(file, item_type, request.header)
    if file.parquet_table or is_table:
        format = "parquet" if file.parquet_table else format or "table"
    if format in ("conll", "conllu"):
        raise OptionError(f"--format {format} applies only to tagging and spans. Remove it.")
    may_have_ids, table = item_type in ("label", "text", "number"), None
    if format in ("table", "jsonl", "parquet"):
        names = [*request.gold_columns, *request.system_columns, *request.row_columns]
        table = file.read_table(format, make_row_options(item_type, request.header, names))
        if (
            table.row_count == 1
            and format == "jsonl"
            and are_ids(table.names, min_consecutive_id_count=3)
        ):
            cells = {name: cells[0] for name, cells in zip(table.names, table.columns, strict=True)}
            if not any(map(get_role, cells)):  # One object that maps ids to items.
                return LoadedInput(Items.from_object(file.name, cells), format)
        is_single_column = format == "table" and len(table.names) == 1
        # Whatever the suffix, one unnamed column may be lines of `id text`.
        if (
            table.has_header
            or is_table
            or request.format
            or not (is_single_column and may_have_ids)
        ):
            if request.header is None:
                validate_header(table, item_type)
            return LoadedInput(AnnotatedTable(table, request, item_type), format)
        format = None
    format = format or (
        transcripts.detect_line_format(file, item_type, gold) if may_have_ids else "lines"
    )
    if format == "ids" and not request.format and request.label_separator:
        format = (
            "lines" if transcripts.starts_with_labels(file, request.label_separator) else format
        )
    items = Items(file.name, table.columns[0], table.row_numbers) if table else file.read_items()
    line_count = len(items.values) + (table.empty_row_count if table else 0)
    if format != "lines":
        items = transcripts.split_ids(items, format, item_type)
    elif item_type == "tree":
        return LoadedInput(join_tree_lines(items), format)
    elif may_have_ids and request.header is None and not request.format:
        validate_no_header(
            file.name, table.columns if table else [file.head], item_type, is_table=bool(table)
        )
    if item_type == "text" and not request.format:
        transcripts.validate_no_tabs(items)
    return LoadedInput(items, format, line_count)
