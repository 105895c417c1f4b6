"""Decoding an lm-evaluation-harness samples file into columns, in parallel if it is large."""

import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from tallygram.errors import TextError
from tallygram.evaluation.readers.logs.runs import LogOptions, extract_fields, hash_items
from tallygram.execution.threads import map_all
from tallygram.files.byte_ranges import ByteRange, split_byte_ranges
from tallygram.files.json_rows import decode_json_lines
from tallygram.files.reading import InputStream, Lines, is_shareable
from tallygram.files.rows import read_row_blocks
from tallygram.files.table import RowOptions, validate_column_count
from tallygram.kernels.arrays import Array
lazy from tallygram.execution.processes import call_in_child_process

# Decoding this many bytes takes about as long as starting a child process.
_STARTUP_BYTES = 96 << 20
# Keys of a record that are not metrics. Version 0.4.5 does not list its metrics.
_NON_METRIC_KEYS = frozenset(
    {"doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "filter", "metrics"}
    | {"doc_hash", "prompt_hash", "target_hash"}
)


@dataclass
class SampleColumns:
    """The id, filter, metrics and requested fields of consecutive records."""

    columns: dict[str, list[Any]] = field(default_factory=lambda: {"doc_id": [], "filter": []})
    metric_names: list[str] = field(default_factory=list)
    hash_blocks: list[Array | None] = field(default_factory=list)  # Results of `hash_items`.
    is_truncated: bool = False  # Whether the file ends within a record, which was skipped.

    def extend(self, other: SampleColumns) -> None:
        """Append the rows of `other`. A column that only one side has is None on the other."""
        row_count, added_count = len(self.columns["doc_id"]), len(other.columns["doc_id"])
        for name in self.columns | other.columns:
            if name not in self.columns:
                self.columns[name] = [None] * row_count
            self.columns[name] += other.columns.get(name) or [None] * added_count
        self.metric_names = list(dict.fromkeys(self.metric_names + other.metric_names))
        self.hash_blocks += other.hash_blocks
        self.is_truncated |= other.is_truncated

    def concatenate_hashes(self) -> Array | None:
        blocks = [block for block in self.hash_blocks if block is not None]
        return np.concatenate(blocks) if 0 < len(blocks) == len(self.hash_blocks) else None


class _LmEvalSample(msgspec.Struct, gc=False):
    """The keys that are always decoded. Skipping the others is several times faster."""

    doc_id: int | str
    filter: str = ""
    metrics: tuple[str, ...] = ()
    doc_hash: str | None = None


def read_samples(source: InputStream, options: LogOptions) -> SampleColumns:
    """Decode all records. msgspec holds the GIL, so a large file is divided among processes."""
    byte_count = 0
    if source.mappable_file and is_shareable(source.name):
        byte_count = os.path.getsize(source.name)
    if (process_count := min(options.thread_count, byte_count // _STARTUP_BYTES)) < 2:
        return _read_stream(source, options)
    # This process reads the first range at once, so the last range is shorter by one start-up.
    range_bytes = (byte_count + _STARTUP_BYTES) // process_count
    byte_ranges = split_byte_ranges(source.name, options.encoding, range_bytes)

    def read_part(byte_range: ByteRange) -> SampleColumns:
        if not byte_range.start:
            return _read_range(byte_range, options)
        part = call_in_child_process(partial(_read_range, byte_range, options))
        # After a failure, decoding here raises the error with the correct line number.
        return part or _read_range(byte_range.resolve_first_line(), options)

    samples, *later_parts = map_all(read_part, byte_ranges, process_count)
    for part in later_parts:
        samples.extend(part)
    return samples


def _read_range(byte_range: ByteRange, options: LogOptions) -> SampleColumns:
    with byte_range.open() as source:
        return _read_stream(source, options)


def _read_stream(source: InputStream, options: LogOptions) -> SampleColumns:
    samples, decoder = SampleColumns(), _BlockDecoder(options.field_names)
    for block in read_row_blocks(source, RowOptions(options.encoding)):
        if block.lacked_final_lf and block.count == 1 and not _is_valid_json(block):
            samples.is_truncated = True
        else:
            samples.extend(decoder.decode_block(block))
    return samples


def _is_valid_json(block: Lines) -> bool:
    with suppress(TextError):
        decode_json_lines(block)
        return True
    return False


class _BlockDecoder:
    """Decodes blocks of records with a record type that grows as new metrics occur."""

    def __init__(self, field_names: Iterable[str]) -> None:
        self.metric_names: list[str] = []
        self._field_names = list(field_names)
        self._keys: list[str] = []  # The keys that `_record_type` adds to `_LmEvalSample`.
        self._record_type: type[_LmEvalSample] | None = None

    def decode_block(self, block: Lines) -> SampleColumns:
        if self._record_type is None:
            if not (records := decode_json_lines(block, dict[str, Any]).records):
                return SampleColumns()
            has_metric_list = "metrics" in records[0]
            self._set_metrics([] if has_metric_list else chain.from_iterable(records), block)
        samples = decode_json_lines(block, self._record_type).records
        listed_names = dict.fromkeys(map(attrgetter("metrics"), samples))
        if self._set_metrics(chain.from_iterable(listed_names), block):
            samples = decode_json_lines(block, self._record_type).records
        cells = {
            key: list(map(attrgetter(f"key_{index}"), samples))
            for index, key in enumerate(self._keys)
        }
        if self._field_names:
            document_fields = [name for name in self._field_names if name not in self.metric_names]
            fields = extract_fields(cells.pop("doc"), document_fields, "doc")
            cells |= {name: fields[name] for name in fields if name not in _NON_METRIC_KEYS}
        if "doc_hash" in self._field_names:
            cells["doc_hash"] = list(map(attrgetter("doc_hash"), samples))
        cells["doc_id"] = list(map(attrgetter("doc_id"), samples))
        cells["filter"] = list(map(sys.intern, map(attrgetter("filter"), samples)))
        hashes = hash_items(list(map(attrgetter("doc_hash"), samples)))
        return SampleColumns(cells, self.metric_names, [hashes])

    def _set_metrics(self, names: Iterable[str], block: Lines) -> bool:
        """Add `names` to the decoded keys. Return whether that changes the record type."""
        names = dict.fromkeys([*self.metric_names, *names])
        metric_names = [name for name in names if name not in _NON_METRIC_KEYS]
        if self._record_type and metric_names == self.metric_names:
            return False
        validate_column_count(block.source, len(metric_names))
        # msgspec cannot match a key that needs an escape sequence.
        self.metric_names = [name for name in metric_names if not re.search(r'["\\\0-\x1f]', name)]
        self._keys = [*self.metric_names, *(["doc"] if self._field_names else [])]
        if "target" in self._field_names:
            self._keys.append("target")
        attributes = {f"key_{index}": key for index, key in enumerate(self._keys)}
        fields = [(attribute, Any, None) for attribute in attributes]
        self._record_type = msgspec.defstruct(  # type: ignore[assignment]
            "Sample", fields, bases=(_LmEvalSample,), rename=attributes
        )
        return True
