"""Documents in the rows of a CSV or TSV file."""

import csv
import io
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, compress
from typing import IO, Any

from tallygram.corpus.filtering.documents import AddedFields, DocumentOutput, validate_new_fields
from tallygram.corpus.filtering.rules import REASON_NAMES
from tallygram.files.table import Table
from tallygram.kernels.arrays import Bytes, Float64s, Mask
from tallygram.text.blocks import Block
from tallygram.text.records import join_texts, require_field


class DelimitedDocuments:
    """Rows are written with the same values, under the header, with standard CSV quoting."""

    def __init__(self, tables: Iterator[Table], field: str, added_fields: AddedFields) -> None:
        header = next(tables)
        field_index = require_field(header.names, field, header.source)
        validate_new_fields(added_fields.get_names(), header.names, header.source)
        self._tables, self._field_index = chain([header], tables), field_index
        self._names, self._added_fields = header.names, added_fields
        self._csv_delimiter = header.delimiter.strip() or ","
        self.format, self.field = header.format, header.names[field_index]
        self.skipped_row_count = 0

    def iterate_batches(self, text_only: bool) -> Iterator[tuple[Table, int]]:
        for table in self._tables:
            self.skipped_row_count += table.title_row_count + table.empty_row_count
            if table.row_count:
                yield table, table.row_count

    def extract_texts(self, batch: Table) -> Block:
        texts = batch.columns[self._field_index]
        return join_texts(texts, batch.source, self.field, batch.format_location)

    def extract_values(self, batch: Table, field: str, option: str) -> Sequence[Any]:
        return batch.columns[require_field(self._names, field, batch.source, option)]

    def has_field(self, batch: Table, field: str) -> bool:
        return field in self._names

    def format_location(self, batch: Table, index: int) -> str:
        return batch.format_location(index)

    def build_part(
        self, batch: Table, scores: Float64s, reasons: Bytes, mask: Mask, output: DocumentOutput
    ) -> bytes:
        added_columns = [
            ["" if math.isnan(score) else f"{score:.6f}" for score in column]
            for column in scores.T.tolist()
        ]
        if output.has_reasons:
            added_columns.append([REASON_NAMES[reason] for reason in reasons.tolist()])
        rows = zip(*batch.columns, *added_columns, strict=True)
        return self._format_rows(compress(rows, mask.tolist()), output.format)

    @contextmanager
    def open_writer(
        self, file: IO[bytes], output: DocumentOutput
    ) -> Iterator[Callable[[bytes], object]]:
        header = [*self._names, *self._added_fields.get_names(output.has_reasons)]
        file.write(self._format_rows([header], output.format))
        yield file.write

    def _format_rows(self, rows: Iterable[Sequence[str]], output_format: str) -> bytes:
        delimiter = "\t" if output_format == "tsv" else self._csv_delimiter
        csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerows(rows)
        return text.getvalue().encode()
