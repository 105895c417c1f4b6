"""The sections that store the levels of a compact native file, as specified in docs/formats.md."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tallygram.kernels.arrays import Array
from tallygram.lm.model.compact.bit_columns import BitColumn, count_blocks
from tallygram.lm.model.compact.layout import CompactChildOffsets, CompactLevel, CompactValues

# Returns a view of the file's next array, given its length and dtype.
type ArrayReader = Callable[[int, type[np.generic]], Array]


class _ColumnSpec(NamedTuple):
    """One column's entry in the header's `packing`. Fields that do not apply are 0."""

    is_sparse: int
    value_bits: int
    byte_count: int
    default_child_count: int = 0
    min_bit_pattern: int = 0
    table_length: int = 0


_MAX_SPEC = _ColumnSpec(
    is_sparse=1,
    value_bits=32,
    byte_count=1 << 34,
    default_child_count=1,
    min_bit_pattern=(1 << 32) - 1,
    table_length=1 << 32,
)


def describe_packing(levels: list[CompactLevel]) -> list[list[_ColumnSpec]]:
    """Return the header's `packing`: for each order, the specifications of its four columns."""

    def make_spec(column: BitColumn, **extra_fields: int) -> _ColumnSpec:
        return _ColumnSpec(
            int(len(column.blocks) > 0), column.width, len(column.data), **extra_fields
        )

    return [
        [
            make_spec(level.keys),
            make_spec(
                level.child_offsets.end_offsets,
                default_child_count=level.child_offsets.default_child_count,
            ),
            *(
                make_spec(
                    values.codes,
                    min_bit_pattern=values.min_bit_pattern,
                    table_length=len(values.table),
                )
                for values in (level.log10_probs, level.log10_backoffs)
            ),
        ]
        for level in levels
    ]


def is_valid_packing(packing: Any, ngram_counts: list[int]) -> bool:
    """Return whether `packing` is within the format's limits. If malformed, raise `TypeError`."""
    return len(packing) == len(ngram_counts) and all(
        len(specs) == 4
        and all(
            type(value) is int and 0 <= value <= maximum
            for spec in specs
            for value, maximum in zip(_ColumnSpec(*spec), _MAX_SPEC, strict=True)
        )
        for specs in packing
    )


def view_compact_levels(
    packing: Any, ngram_counts: list[int], has_rank_keys: bool, read_array: ArrayReader
) -> list[CompactLevel]:
    """Return the levels as views of the file.

    Arrays that are indexed by row get their lengths from `ngram_counts`, never from `packing`.
    """

    def view_column(spec: _ColumnSpec, row_count: int) -> BitColumn:
        blocks = read_array(2 * count_blocks(row_count) * spec.is_sparse, np.int64)
        return BitColumn(spec.value_bits, blocks, read_array(spec.byte_count, np.uint8))

    def view_values(spec: _ColumnSpec, row_count: int) -> CompactValues:
        return CompactValues(
            spec.min_bit_pattern,
            read_array(spec.table_length, np.uint32),
            view_column(spec, row_count),
        )

    levels = []
    for order_index, (ngram_count, specs) in enumerate(zip(ngram_counts, packing, strict=True)):
        key_spec, end_spec, prob_spec, backoff_spec = (_ColumnSpec(*spec) for spec in specs)
        key_count, history_count = (
            (ngram_count, ngram_counts[order_index - 1]) if order_index else (0, 0)
        )
        levels.append(
            CompactLevel(
                ngram_count,
                has_rank_keys,
                view_column(key_spec, key_count),
                read_array(count_blocks(key_count), np.uint32),
                CompactChildOffsets(
                    history_count,
                    end_spec.default_child_count,
                    read_array(count_blocks(history_count), np.uint32),
                    view_column(end_spec._replace(is_sparse=1), history_count),
                ),
                view_values(prob_spec, ngram_count),
                view_values(
                    backoff_spec, ngram_count if order_index + 1 < len(ngram_counts) else 0
                ),
            )
        )
    return levels
