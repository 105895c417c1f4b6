"""`score --displayed`: one row of scores per whitespace-separated word of the stimuli.

Stimuli are the sentences that participants read in an experiment. A displayed word is a
whitespace-delimited string shown to them. The model's tokenizer may split it into several tokens.
"""

import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import IO, Any, cast

import numpy as np

from tallygram.api.model import Model
from tallygram.cli.output import write_json_array
from tallygram.corpus.filtering.formats import make_header_options
from tallygram.errors import OptionError, TextError, emit_warning, format_quantity
from tallygram.files.reading import open_input, read_lines
from tallygram.files.rows import RowFormat, read_table
from tallygram.files.table import Table, format_names
from tallygram.lm.formats.counts.detection import reject_count_files
from tallygram.lm.scoring.displayed import DisplayedBatch, DisplayedWord
from tallygram.lm.scoring.loaded_model import get_loaded_model
from tallygram.lm.scoring.row_formatter import WORD_COLUMN, RowFormatter, format_cell, is_formula
from tallygram.text.blocks import DEFAULT_FIELD, Block, TextOptions
from tallygram.text.input_formats import detect_input_format
from tallygram.text.scanning import SPACE
from tallygram.text.sources import decode_block, validate_not_model

_DECIMAL_COUNTS = {"word": WORD_COLUMN, "log10_prob": 6, "surprisal_bits": 6}
_ROW_FORMATTER = RowFormatter(
    {name: _DECIMAL_COUNTS.get(name, 0) for name in DisplayedWord._fields}, as_json=False
)

_format_cell = lru_cache(1 << 14)(format_cell)


def write_displayed_scores(
    model: Model, paths: list[str], file: IO[bytes], options: Namespace
) -> None:
    """Write a row of scores per word. For a table, its non-stimulus cells precede the scores."""
    metadata_columns: dict[str, list[Any]] = {}
    stimuli = _iterate_stimuli(paths, options, metadata_columns)
    batches = get_loaded_model(model).displayed_scorer.score_in_batches(
        stimuli, options.language if options.split_sentences else None
    )
    if (first_batch := next(batches, None)) is None:
        raise TextError(f"{paths[0]}: there are no words. Expected one stimulus per line.")
    batches = chain([first_batch], batches)
    names = [*metadata_columns, *DisplayedWord._fields]
    metadata_rows = list(zip(*metadata_columns.values(), strict=True))
    if options.json:
        words = chain.from_iterable(map(DisplayedBatch.iterate_rows, batches))
        rows = ((*metadata_rows[word.line - 1], *word) if metadata_rows else word for word in words)
        write_json_array(file, (dict(zip(names, row, strict=True)) for row in rows))
    else:
        _write_tsv(file, names, metadata_rows, batches)


def _write_tsv(
    file: IO[bytes], names: list[str], metadata_rows: list[Any], batches: Iterable[DisplayedBatch]
) -> None:
    cell_rows = [["" if cell is None else str(cell) for cell in row] for row in metadata_rows]
    if formula := next(filter(is_formula, dict.fromkeys(chain(*cell_rows))), None):
        emit_warning(
            f"Cells such as {formula!r:.60} are prefixed with an apostrophe, so that spreadsheets "
            "do not evaluate them as formulas. Strip the apostrophe before using these columns as "
            "join keys, as docs/surprisal.md shows, or use --json."
        )
    metadata_prefixes = [
        "".join([f"{_format_cell(cell)}\t" for cell in cells]).encode() for cells in cell_rows
    ]
    file.write(("\t".join(map(_format_cell, names)) + "\n").encode())
    for batch in batches:
        text = " ".join([*batch.words, ""]).encode()
        word_offsets = np.r_[0, np.flatnonzero(np.frombuffer(text, np.uint8) == SPACE)[:-1] + 1]
        # The batch's columns, with `words` replaced by each word's byte offset in `text`.
        rows = _ROW_FORMATTER.format_rows([*batch[:2], word_offsets, *batch[3:]], text)
        if metadata_prefixes:
            lines = zip(batch.lines.tolist(), bytes(rows).split(b"\n"), strict=False)
            file.write(
                b"".join(
                    [b"%b%b\n" % (metadata_prefixes[number - 1], row) for number, row in lines]
                )
            )
        else:
            file.write(rows)


def _iterate_stimuli(
    paths: list[str], options: Namespace, metadata_columns: dict[str, list[Any]]
) -> Iterator[str]:
    """Yield the stimuli. A table's other columns are added to `metadata_columns` first."""
    if options.column and options.field and options.column != options.field:
        raise OptionError("--column and --field name different columns. Pass only one of them.")
    requested_field = options.column or options.field
    field = requested_field or DEFAULT_FIELD
    text_options = TextOptions(
        options.encoding,
        field=requested_field,
        input_format=options.input_format,
        is_only_input=False,
    )
    for path in paths:
        with open_input(path) as source:
            validate_not_model(source)
            input_format = detect_input_format(source, text_options)
            if input_format == "text" and not requested_field:
                blocks = (
                    Block(lines, tokenized=False) for lines in read_lines(source, options.encoding)
                )
                for block in reject_count_files(blocks):
                    yield from decode_block(block).split("\n")[:-1]
                continue
            row_format = cast(RowFormat, "csv" if input_format == "text" else input_format)
            table = read_table(source, row_format, make_header_options(field, options.encoding))
        if len(paths) > 1:
            raise OptionError(f"{path}: --displayed takes one table of stimuli, and no other file.")
        yield from _split_table(table, field, metadata_columns)


def _split_table(table: Table, field: str, metadata_columns: dict[str, list[Any]]) -> Iterable[str]:
    """Return the column `field`, and add the other columns to `metadata_columns`."""
    if (field_index := table.find_column(field)) is None:
        raise OptionError(
            f"{table.source} has no column {field!r}. It has {format_names(table.names)}. Set "
            "--column to the column of stimuli. To score entire lines, pass --input-format text."
        )
    for row_index, cell in enumerate(table.columns[field_index]):
        if not isinstance(cell, str | None):
            raise TextError(
                f"{table.format_location(row_index)}: column {field!r} holds {cell!r:.40}, not a "
                "string. Set --column to the column of stimuli."
            )
    for index, (name, cells) in enumerate(zip(table.names, table.columns, strict=True)):
        while name in metadata_columns or name in DisplayedWord._fields:
            name = f"input_{name}"
        if index != field_index:
            metadata_columns[name] = [
                cell if isinstance(cell, str | int | float | None) else str(cell) for cell in cells
            ]
    skipped_row_count = table.title_row_count + table.empty_row_count
    print(
        f"Stimuli: {format_quantity(table.row_count, 'row')} of {table.format}, column "
        f"{table.names[field_index]!r}; {format_quantity(skipped_row_count, 'title or empty row')} "
        "skipped.",
        file=sys.stderr,
    )
    return [cell or "" for cell in table.columns[field_index]]
