"""`LogRun`, the form into which the log of any evaluation harness, such as lm-eval, is read."""

import os
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from tallygram.files.json_rows import read_json_document
from tallygram.files.reading import open_input
from tallygram.files.writing import COMPRESSED_SUFFIXES
from tallygram.kernels.arrays import Array

# The columns that have one value for all rows of a run.
RUN_COLUMNS = ("model", "system", "task", "group", "run")


class LogOptions(NamedTuple):
    """How to read a log."""

    encoding: str
    # The column names in the user's options. A reader looks them up in each item's metadata.
    field_names: Collection[str]
    thread_count: int = 1


class LogRun(NamedTuple):
    """One model's results on one task, with a row for each scored sample."""

    source: str  # The file's name in messages.
    format: str
    model: str  # Empty if the log does not name it; likewise `task`.
    task: str
    name: str  # Distinguishes runs of the same model and task. Later runs sort last.
    # Cells by column name. The first column is the item's id. None is a missing cell.
    columns: dict[str, list[Any]]
    value_names: Sequence[str]  # The columns whose mean is a benchmark score.
    # For each row, a hash of the item's content, which must be equal across systems.
    item_hashes: Array | None = None
    task_groups: Sequence[str] = ()  # The groups that contain the task, outermost first.
    task_size: int | None = None  # The number of items of the complete task, if the log states it.
    non_mean_names: Collection[str] = ()  # Metrics that the harness does not compute as a mean.
    higher_is_better: Mapping[str, bool | None] = frozendict()  # By value name.
    warnings: Sequence[str] = ()  # Emitted if the run is used.
    # The harness's options, such as `num_fewshot` or `temperature`. Each can serve as a column.
    settings: Mapping[str, Any] = frozendict()
    invocation_tasks: Sequence[str] = ()  # All tasks that the harness ran under the same `name`.

    @property
    def id_name(self) -> str:
        return next(iter(self.columns))

    @property
    def row_count(self) -> int:
        return len(self.columns[self.id_name])

    def add_setting_columns(self, names: Iterable[str]) -> None:
        """Fill the empty cells of the columns `names` with the settings of the same names."""
        for name in names:
            if (value := self.settings.get(name)) is not None:
                cells = self.columns.get(name) or [None] * self.row_count
                self.columns[name] = [value if cell is None else cell for cell in cells]

    def get_constant(self, column_name: str) -> str:
        """Return the run's value for one of `RUN_COLUMNS`."""
        group = self.task_groups[0] if self.task_groups else self.task
        return {"task": self.task, "group": group, "run": self.name}.get(column_name, self.model)


def hash_items(contents: Sequence[str | None]) -> Array | None:
    """Return `LogRun.item_hashes`, or None if the content of any item is unknown."""
    if None in contents:
        return None
    # Unlike `hash`, a checksum is the same in every process.
    encoded_contents = map(str.encode, contents, repeat("utf-8"), repeat("surrogatepass"))  # type: ignore[arg-type]
    return np.fromiter(map(zlib.crc32, encoded_contents), np.uint32, len(contents))


def extract_fields(
    records: Sequence[Any], field_names: Iterable[str], prefix: str
) -> dict[str, list[Any]]:
    """Return a column for each of `field_names`, from a mapping of metadata for each row.

    A name may start with `prefix`, the key under which the log stores those mappings.
    """
    columns = {}
    for name in field_names:
        key = name.removeprefix(f"{prefix}.")
        columns[name] = [
            record.get(key) if isinstance(record, dict) else None for record in records
        ]
    return columns


def read_companion[Document](
    log_path: str, file_name: str, document_type: type[Document]
) -> Document | None:
    """Read the JSON file `file_name` beside a log, compressed or not. None if it is absent."""
    for suffix in ("", *COMPRESSED_SUFFIXES):
        if os.path.isfile(path := os.path.join(os.path.dirname(log_path), file_name + suffix)):
            with open_input(path) as source:
                document: Document = read_json_document(source, "utf-8", document_type)
                return document
    return None
