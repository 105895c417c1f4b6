"""Conversion of unparsed ratings to labels on a nominal, ordinal or interval scale."""

import re
from collections.abc import Collection, Sequence
from itertools import chain
from numbers import Real
from shlex import quote
from typing import NamedTuple

import numpy as np

from tallygram.errors import OptionError, TextError
from tallygram.evaluation.label_variants import find_variant_sets
from tallygram.evaluation.readers.groups import encode_groups
from tallygram.evaluation.readers.items import Items, factorize_values, format_cells
from tallygram.evaluation.readers.numbers import parse_number
from tallygram.evaluation.readers.ratings import RatingCells
from tallygram.kernels.arrays import Array
from tallygram.stats.agreement import Level, Ratings

# Statistics programs write these for a missing value. Among words, they may also be labels.
_MISSING_MARKERS = ("na", "n/a", "#n/a", "nan", "null")
_THOUSANDS_COMMA = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_MAX_MAGNITUDE = 1e100  # Below this, squares stay finite.


class ScaleOptions(NamedTuple):
    """The options of `agreement` that interpret labels, which it documents."""

    level: Level | None
    labels: Sequence[object] | None
    ignored_labels: Sequence[object]
    lowercase: bool
    disabled_checks: Collection[str]


class EncodedRatings(NamedTuple):
    """The result of `encode_ratings`."""

    ratings: Ratings
    annotator_names: list[str]  # Those with a rating in `ratings`, by annotator index.
    is_numeric: bool  # Whether all labels are numbers.
    missing_count: int  # The number of blank or ignored ratings.
    skipped_item_count: int  # The number of items with fewer than two ratings.


def encode_ratings(cells: RatingCells, options: ScaleOptions) -> EncodedRatings:
    """Parse the labels, and keep the items that have at least two ratings."""
    name_indices, names = _factorize_labels(cells.parts, options.lowercase)
    positions, is_numeric = _LabelParser(cells.parts, name_indices, names, options).parse_labels()
    values = positions[name_indices]
    is_rated = ~np.isnan(values)
    item_sizes = np.bincount(cells.item_indices, is_rated)
    is_used = is_rated & (item_sizes[cells.item_indices] >= 2)
    used_items, item_indices = np.unique(cells.item_indices[is_used], return_inverse=True)
    if len(used_items) < 2:
        raise TextError(
            f"{cells.parts[0].source}: agreement needs at least 2 items that have 2 ratings each, "
            f"got {len(used_items)} of {len(item_sizes):,}. Check that the annotators' ids match."
        )
    if options.labels is not None:
        label_values, label_indices = np.arange(len(options.labels)), values[is_used]
    else:
        label_values, label_indices = np.unique(values[is_used], return_inverse=True)
    if options.level != "interval":
        label_values = np.arange(len(label_values))
    annotators, annotator_indices = np.unique(cells.annotator_indices[is_used], return_inverse=True)
    ratings = Ratings(
        item_indices,
        annotator_indices,
        label_indices.astype(np.int64),
        # The coefficients do not depend on the origin or the unit. This keeps their sums precise.
        (label_values - label_values[0]) / (np.ptp(label_values) or 1),
        _encode_units(cells, used_items, options),
        np.ones(len(used_items)),
    )
    return EncodedRatings(
        ratings,
        [cells.annotator_names[index] for index in annotators] if cells.annotator_names else [],
        is_numeric,
        missing_count=int((~is_rated).sum()),
        skipped_item_count=len(item_sizes) - len(used_items),
    )


def _factorize_labels(parts: list[Items], lowercase: bool) -> tuple[Array, list[str]]:
    """Return each rating's index into the distinct normalized labels, and those labels."""
    for items in parts:
        if items.is_raw_lines:
            continue
        label_types = (str, Real, np.bool_, type(None))
        if not all(
            issubclass(value_type, label_types) for value_type in set(map(type, items.values))
        ):
            raise items.make_error(
                [isinstance(value, label_types) for value in items.values].index(False),
                "is not a label. Expected one string or number, or None for a missing rating.",
            )
    value_indices, values = factorize_values(list(chain(*(items.values for items in parts))))
    name_indices, names = factorize_values(_normalize_labels(values, lowercase))
    return name_indices[value_indices], names


def _normalize_labels(labels: Sequence[object], lowercase: bool) -> list[str]:
    """Return the labels as strings. Python's 1, 1.0 and True are `1`; None and NaN are blank."""
    names = format_cells(
        [int(label) if isinstance(label, bool | np.bool_) else label for label in labels]
    )
    return [name.lower() for name in names] if lowercase else names


class _LabelParser(NamedTuple):
    """The distinct labels, with what is needed to locate one in an error message."""

    parts: list[Items]
    name_indices: Array  # Each rating's index into `names`.
    names: list[str]
    options: ScaleOptions

    def parse_labels(self) -> tuple[Array, bool]:
        """Return each label's position on the scale or NaN, and whether all are numbers."""
        names, options = self.names, self.options
        ignored_names = {"", *_normalize_labels(options.ignored_labels, options.lowercase)}
        is_missing = np.array([name in ignored_names for name in names])
        if options.labels is not None:
            return self._look_up_positions(options.labels, is_missing), False
        is_marker = np.array([name.lower() in _MISSING_MARKERS for name in names]) & ~is_missing
        decimal_commas = options.level in ("ordinal", "interval") or all(
            items.allows_decimal_commas for items in self.parts
        )
        numbers = np.array([parse_number(name, decimal_commas) for name in names])
        is_word = ~(abs(numbers) < _MAX_MAGNITUDE) & ~is_missing & ~is_marker
        if options.level in ("ordinal", "interval"):
            if is_word.any():
                raise self._make_error(
                    is_word,
                    f"is not a number, which --level {options.level} requires. List the labels in "
                    "ascending order with --labels, or mark it as missing with --ignore-label.",
                )
            is_ambiguous = np.array([bool(_THOUSANDS_COMMA.fullmatch(name)) for name in names])
            if is_ambiguous.any():
                raise self._make_error(
                    is_ambiguous, "has an ambiguous comma. Use the format 1234.5."
                )
            return np.where(is_missing | is_marker, np.nan, numbers), True
        if "missing-markers" not in options.disabled_checks:
            if is_word.any() and is_marker.any():
                marker = quote(names[is_marker.argmax()])
                raise self._make_error(
                    is_marker,
                    f"may be a missing rating or a label. Pass --ignore-label {marker} if it is "
                    "missing, or --allow missing-markers if it is a label.",
                )
            is_missing |= is_marker
        is_numeric = not is_word.any()
        if options.level is None and is_numeric:
            self._validate_integers(np.where(is_missing, 0, np.nan_to_num(numbers)))
        self._validate_spellings(is_missing)
        positions = np.argsort(np.argsort(names))  # Independent of the order of the rows.
        return np.where(is_missing, np.nan, positions), is_numeric

    def _look_up_positions(self, labels: Sequence[object], is_missing: Array) -> Array:
        scale = _normalize_labels(labels, self.options.lowercase)
        if not 2 <= len(set(scale) - {""}) == len(scale):
            raise OptionError(f"labels must be at least 2 distinct labels, got {labels!r:.200}.")
        positions = {name: index for index, name in enumerate(scale)}
        values = np.array([positions.get(name, np.nan) for name in self.names], np.float64)
        if (is_unknown := np.isnan(values) & ~is_missing).any():
            raise self._make_error(
                is_unknown, "is not in --labels. Add it, or mark it as missing with --ignore-label."
            )
        return np.where(is_missing, np.nan, values)

    def _validate_integers(self, numbers: Array) -> None:
        if (is_fractional := numbers % 1 != 0).any():
            raise self._make_error(
                is_fractional,
                "is a fractional number, but by default labels are unordered classes. Pass "
                "--level interval, --level ordinal or --level nominal.",
            )

    def _validate_spellings(self, is_missing: Array) -> None:
        if "label-variants" in self.options.disabled_checks:
            return
        indices = np.flatnonzero(~is_missing)
        for first, second, *_ in find_variant_sets(self.names[index] for index in indices):
            raise self._make_error(
                np.arange(len(self.names)) == indices[second],
                f"is written {self.names[indices[first]]!r:.60} elsewhere. Use one spelling, pass "
                "--lowercase, or pass --allow label-variants if they are two labels.",
            )

    def _make_error(self, name_mask: Array, problem: str) -> TextError:
        """Return an error about the first rating whose label is selected by `name_mask`."""
        index = int(name_mask[self.name_indices].argmax())
        for items in self.parts:
            if index < len(items.values):
                break
            index -= len(items.values)
        return items.make_error(index, problem)


def _encode_units(cells: RatingCells, used_items: Array, options: ScaleOptions) -> Array:
    """Return the independent unit of each used item: its group, or else the item itself."""
    if cells.groups is None:
        return np.arange(len(used_items))
    row_groups = encode_groups(cells.groups, "group-spelling" in options.disabled_checks)
    row_items = cells.item_indices[: len(row_groups)]
    item_groups = row_groups[np.unique(row_items, return_index=True)[1]]
    if (is_conflict := item_groups[row_items] != row_groups).any():
        raise cells.groups.make_error(
            int(is_conflict.argmax()), "is a second group for this item. Each item must have one."
        )
    groups, unit_indices = np.unique(item_groups[used_items], return_inverse=True)
    if len(groups) < 2:
        raise OptionError(
            f"{cells.groups.source}: all items are in one group, so the variation between groups "
            "is unknown. Pass another column as --groups, or omit it."
        )
    return unit_indices
