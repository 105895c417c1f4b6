"""Parquet files as Arrow record batches and tables. Importing this module requires PyArrow."""

import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tallygram.errors import FileError
from tallygram.files import progress
from tallygram.files.reading import BLOCK_BYTES, InputStream
from tallygram.files.table import Table, validate_column_count
from tallygram.files.writing import translate_write_errors

# Bounds a batch's decoded size, which can far exceed the encoded size in the metadata.
_MAX_BATCH_ROW_COUNT = 8192


class RangeIndex(NamedTuple):
    """A pandas index that the file stores only as a range in its metadata."""

    name: str | None
    values: range


@contextmanager
def open_parquet(source: InputStream, temp_dir: str | None = None) -> Iterator[ParquetReader]:
    """Open a Parquet input. Its metadata is at the end, so a stream is first copied to disk."""
    if source.mappable_file:
        yield ParquetReader(source.mappable_file, source.name)
        return
    with tempfile.TemporaryFile(dir=temp_dir) as copy:
        with translate_write_errors(
            os.path.join(temp_dir or tempfile.gettempdir(), "a temporary copy")
        ):
            copy.writelines(source.chunks)
            copy.flush()
        yield ParquetReader(copy, source.name)


class ParquetReader:
    """An open Parquet file. Page checksums are verified where the file has them."""

    def __init__(self, file: IO[bytes], source: str) -> None:
        self.source = source
        with self.translate_errors():
            self.file = pq.ParquetFile(
                file,
                buffer_size=BLOCK_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
                # In nanoseconds, Spark's timestamps overflow outside the years 1677 to 2262.
                coerce_int96_timestamp_unit="us",
            )
            self.schema = self.file.schema_arrow
            self.names: list[str] = self.schema.names
        validate_column_count(source, len(self.names))
        self.index_names, self.range_index = self._read_pandas_index()

    def iterate_batches(self, names: Sequence[str] | None = None) -> Iterator[tuple[Any, int]]:
        """Yield each nonempty `pyarrow.RecordBatch`, and its first row's 1-based number."""
        first_row, metadata = 1, self.file.metadata
        with progress.track_task("Reading", metadata.num_rows) as advance, self.translate_errors():
            for group_index in range(metadata.num_row_groups):
                group = metadata.row_group(group_index)
                batch_size = BLOCK_BYTES * group.num_rows // max(group.total_byte_size, 1)
                batch_size = min(max(batch_size, 1), _MAX_BATCH_ROW_COUNT)
                for batch in self.file.iter_batches(
                    batch_size, [group_index], names, use_threads=False
                ):
                    if len(batch):
                        yield batch, first_row
                    first_row += len(batch)
                    advance(len(batch))

    def iterate_tables(self) -> Iterator[Table]:
        """Yield an empty table with the column names, then each batch. A range index is added."""
        names = ["" if name.startswith("__index_level_") else name for name in self.names]
        index_columns = [index for index, name in enumerate(self.names) if name in self.index_names]
        # The default index 0, 1, ... is redundant with the row order.
        range_index = self.range_index
        if range_index == RangeIndex(None, range(self.file.metadata.num_rows)):
            range_index = None
        if range_index:
            index_columns.append(len(names))
            names.append(range_index.name or "")
        template = Table(self.source, "parquet", names, [[] for _ in names], [])
        yield (template := template._replace(index_columns=tuple(index_columns)))
        for batch, first_row in self.iterate_batches():
            with self.translate_errors():
                columns = [column.to_pylist() for column in batch.columns]
            if range_index:
                columns.append(list(range_index.values[first_row - 1 :][: len(batch)]))
            row_numbers = range(first_row, first_row + len(batch))
            yield template._replace(columns=columns, row_numbers=row_numbers)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert PyArrow's exceptions to a `FileError` that names the file."""
        try:
            yield
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            raise FileError(
                f"{self.source}: the Parquet file is truncated or damaged "
                f"({' '.join(str(error).split()):.200}). Replace it with a complete copy."
            ) from error

    def _read_pandas_index(self) -> tuple[list[str], RangeIndex | None]:
        """Return the index column names and the range index, from the file's pandas metadata."""
        with suppress(KeyError, TypeError, ValueError, OverflowError, RecursionError):
            entries = json.loads(self.schema.metadata[b"pandas"])["index_columns"]
            if len(entries) == 1 and isinstance(entry := entries[0], dict):
                values = range(entry["start"], entry["stop"], entry["step"])
                if len(values) == self.file.metadata.num_rows:  # Otherwise the metadata is stale.
                    name = entry["name"]
                    return [], RangeIndex(None if name is None else str(name), values)
            return [entry for entry in entries if isinstance(entry, str)], None
        return [], None
