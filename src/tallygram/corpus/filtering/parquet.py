"""Documents in the rows of a Parquet file."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tallygram.corpus.filtering.documents import AddedFields, DocumentOutput, validate_new_fields
from tallygram.corpus.filtering.rules import REASON_NAMES
from tallygram.files.parquet import ParquetReader, RangeIndex
from tallygram.kernels.arrays import Bytes, Float64s, Mask
from tallygram.text.blocks import Block
from tallygram.text.records import convert_arrow_column, require_field

_ROW_GROUP_BYTES = 4 << 20
_COLUMN_OVERHEAD_BYTES = 1024  # Estimated memory per column of a batch, beyond its buffers.
_PORTABLE_CODECS = ("SNAPPY", "GZIP", "BROTLI", "ZSTD")


class _ParquetBatch(NamedTuple):
    table: Any  # A `pyarrow.RecordBatch`.
    first_row: int  # One-based number of the input row at which the batch starts.


class ParquetDocuments:
    """Rows are written with the input's schema, followed by any range index and the scores."""

    format, skipped_row_count = "parquet", 0

    def __init__(self, reader: ParquetReader, field: str, added_fields: AddedFields) -> None:
        self._reader, schema = reader, reader.schema
        self.field = reader.names[require_field(reader.names, field, reader.source)]
        validate_new_fields(added_fields.get_names(), reader.names, reader.source)
        # A range cannot label a subset of the rows, so it becomes a column. The default index
        # only numbers the rows, and pandas recreates it.
        self._range_index = reader.range_index
        if self._range_index == RangeIndex(None, range(reader.file.metadata.num_rows)):
            self._range_index = None
        if self._range_index:
            schema = _append_index_field(schema, self._range_index.name, added_fields.get_names())
        for name in added_fields.score_names:
            schema = schema.append(pa.field(name, pa.float64()))
        self._schema, self._reason_name = schema, added_fields.reason_name

    def iterate_batches(self, text_only: bool) -> Iterator[tuple[_ParquetBatch, int]]:
        for table, first_row in self._reader.iterate_batches([self.field] if text_only else None):
            yield _ParquetBatch(table, first_row), len(table)

    def extract_texts(self, batch: _ParquetBatch) -> Block:
        column = batch.table.column(self.field)
        return convert_arrow_column(column, self._reader.source, self.field, batch.first_row)

    def extract_values(self, batch: _ParquetBatch, field: str, option: str) -> Sequence[Any]:
        names = batch.table.schema.names
        column = batch.table.column(require_field(names, field, self._reader.source, option))
        with self._reader.translate_errors():
            values: list[Any] = column.to_pylist()
        return values

    def has_field(self, batch: _ParquetBatch, field: str) -> bool:
        return field in self._reader.names

    def format_location(self, batch: _ParquetBatch, index: int) -> str:
        return f"{self._reader.source}, row {batch.first_row + index}"

    def build_part(
        self,
        batch: _ParquetBatch,
        scores: Float64s,
        reasons: Bytes,
        mask: Mask,
        output: DocumentOutput,
    ) -> _ParquetBatch:
        arrays = batch.table.columns
        if self._range_index:
            labels = self._range_index.values[batch.first_row - 1 :][: len(mask)]
            with self._reader.translate_errors():
                arrays.append(pa.array(labels, pa.int64()))
        arrays += [pa.array(column, mask=np.isnan(column)) for column in scores.T]
        if output.has_reasons:
            arrays.append(pa.array(REASON_NAMES).take(reasons))
        table = pa.RecordBatch.from_arrays(arrays, schema=self._get_schema(output))
        return batch._replace(table=table if mask.all() else _select_rows(table, mask))

    @contextmanager
    def open_writer(
        self, file: IO[bytes], output: DocumentOutput
    ) -> Iterator[Callable[[_ParquetBatch], object]]:
        pending_tables: list[Any] = []
        pending_bytes, schema = 0, self._get_schema(output)
        group_first_rows = self._find_dictionary_boundaries()

        def write_row_group() -> None:
            nonlocal pending_bytes
            if table := pa.Table.from_batches(pending_tables, schema):
                writer.write_table(table)
            pending_tables.clear()
            pending_bytes = 0

        def append_part(part: _ParquetBatch) -> None:
            nonlocal pending_bytes
            if pending_bytes >= _ROW_GROUP_BYTES or part.first_row in group_first_rows:
                write_row_group()
            if len(part.table):
                pending_tables.append(part.table)
                pending_bytes += (
                    part.table.get_total_buffer_size()
                    + _COLUMN_OVERHEAD_BYTES * part.table.num_columns
                )

        # Each row group's minimum and maximum text would accumulate in memory for the footer.
        leaf_paths = [leaf.path for leaf in self._reader.file.schema] + schema.names
        other_paths = [path for path in leaf_paths if path != self.field]
        with pq.ParquetWriter(
            file,
            schema,
            compression=self._choose_codec(),
            use_dictionary=other_paths,
            write_statistics=other_paths,
            write_page_checksum=True,
        ) as writer:
            yield append_part
            write_row_group()

    def _get_schema(self, output: DocumentOutput) -> Any:
        if output.has_reasons:
            return self._schema.append(pa.field(self._reason_name, pa.string()))
        return self._schema

    def _find_dictionary_boundaries(self) -> set[int]:
        """Return the first row of each input row group, if a dictionary could overflow there.

        Each row group has its own dictionaries, whose union may not fit a narrow index type.
        """
        if not any(_has_narrow_dictionary(field.type) for field in self._schema):
            return set()
        metadata = self._reader.file.metadata
        row_counts = (
            metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)
        )
        return set(accumulate(row_counts, initial=1))

    def _choose_codec(self) -> str:
        """Return the input's codec, if all readers support it."""
        metadata = self._reader.file.metadata
        codec = metadata.num_row_groups and metadata.row_group(0).column(0).compression
        return codec if codec in _PORTABLE_CODECS else _PORTABLE_CODECS[0]


def _append_index_field(schema: Any, index_name: str | None, new_names: Sequence[str]) -> Any:
    """Append an int64 field, and declare it as the index in the schema's pandas metadata."""
    field_name = index_name or "__index_level_0__"
    while field_name in (*schema.names, *new_names):
        field_name = f"_{field_name}" if field_name.startswith("_") else "__index_level_0__"
    column = {"name": index_name, "field_name": field_name, "metadata": None}
    column |= {"pandas_type": "int64", "numpy_type": "int64"}
    metadata = json.loads(schema.metadata[b"pandas"])
    columns = metadata["columns"] if isinstance(metadata.get("columns"), list) else []
    metadata |= {"index_columns": [field_name], "columns": [*columns, column]}
    schema = schema.with_metadata(schema.metadata | {b"pandas": json.dumps(metadata).encode()})
    return schema.append(pa.field(field_name, pa.int64()))


def _has_narrow_dictionary(data_type: Any) -> bool:
    if pa.types.is_dictionary(data_type):
        return bool(data_type.index_type.bit_width < 32)
    children = (data_type.field(index).type for index in range(data_type.num_fields))
    return any(map(_has_narrow_dictionary, children))


def _select_rows(table: Any, mask: Mask) -> Any:
    try:
        return table.filter(pa.array(mask))
    except pa.ArrowNotImplementedError:  # Some types, such as `string_view`, have only slices.
        rows = [table.slice(index, 1) for index in np.flatnonzero(mask)]
        return pa.concat_batches(rows) if rows else table.slice(0, 0)
