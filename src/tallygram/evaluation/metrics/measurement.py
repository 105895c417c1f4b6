"""The options and the result type that all metric functions share."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from tallygram.evaluation.readers.items import Items
from tallygram.evaluation.scores import DetailValue, SettingValue
from tallygram.kernels.arrays import Array
from tallygram.stats.sufficient_statistics import (
    PROPORTION,
    Formula,
    SufficientStatistics,
    compute_ratio,
)

type Label = str | float  # Includes int and bool.
type IgnoredWords = str | os.PathLike[str] | Iterable[str]  # A string is a path.
type Replacements = str | os.PathLike[str] | Mapping[str, str]


class MetricOptions(NamedTuple):
    """The metric-specific options of `evaluate`, which documents them. None means unset."""

    average: str | None = None
    positive: Label | None = None
    strict: bool | None = None
    parameters: str | os.PathLike[str] | None = None
    lowercase: bool | None = None
    remove_punctuation: bool | None = None
    error_types: bool | None = None
    tokenizer: str | None = None
    stem: bool | None = None
    label_separator: str | None = None
    word_order: int | None = None
    log_base: float | str | None = None
    bounds: tuple[float, float] | None = None
    ignore_label: Label | Collection[Label] | None = None
    ignore_spaces: bool | None = None
    language: str | None = None
    remove_markers: bool | None = None
    merge_subwords: bool | None = None
    alternatives: bool | None = None
    unparsed: str | None = None
    k: int | None = None
    min_relevance: int | None = None
    keeps_items: bool = False  # Whether to keep each item's output and alignment.
    ignore_words: IgnoredWords | None = None
    replacements: Replacements | None = None
    split_hyphens: bool | None = None
    normalize: Callable[[str], str] | None = None
    allow: Collection[str] = ()  # Names from `registry.CHECKS`.
    threads: int = 1

    def get_settings(self, *names: str) -> dict[str, SettingValue]:
        """Return the options in `names` that are not None, by name."""
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def is_allowed(self, check: str) -> bool:
        """Return whether `allow` disables this check of the input."""
        return check in self.allow


class Alignment(NamedTuple):
    """Pairs of reference and output symbols, including matches. The arrays have shape (pairs,)."""

    item_indices: Array  # In ascending order.
    reference_ids: Array  # -1 for an insertion.
    output_ids: Array  # -1 for a deletion.
    names: Sequence[str]  # The symbol of each id.
    is_text: bool = False  # Whether the symbols are a text's words or characters, and not classes.
    separator: str = " "  # Joins the symbols of a text for display.


class SystemStatistics(NamedTuple):
    """One system's per-item sufficient statistics."""

    statistics: SufficientStatistics
    details: Mapping[str, DetailValue]  # Secondary values, such as precision and recall.
    note: str | None = None
    formula: Formula | None = None  # Overrides the metric's formula for this system.
    # Whether the system has each item; None if it has all. A missing item's statistics are 0.
    presence_mask: Array | None = None
    output: Sequence[object] | None = None  # Each item's output, if `keeps_items` is set.
    alignment: Alignment | None = None  # If `keeps_items` is set.

    def get_item_scores(self) -> Array:
        """Return the item scores of a mean, of shape (items,), with NaN for a missing item."""
        scores, counts = self.statistics.values
        return np.where(counts > 0, scores, np.nan)

    def select_present_items(self, item_indices: Array) -> Array:
        """Return the elements of `item_indices` that are not missing for this system."""
        if self.presence_mask is None:
            return item_indices
        present_indices: Array = item_indices[self.presence_mask[item_indices]]
        return present_indices


class Measurement(NamedTuple):
    """The statistics of all systems under one metric, and the formula that scores them."""

    title: str
    formula: Formula
    systems: Mapping[str, SystemStatistics]
    groups: Items | None
    settings: Mapping[str, SettingValue]
    unit: str = "item"
    higher_is_better: bool | None = True
    blank_line_count: int = 0  # Blank lines, which have zero statistics and are not items.
    tasks: Items | None = None  # Each item's task.
    task_categories: Items | None = None  # Each item's category, which is the same within a task.
    item_ids: Sequence[str] | None = None
    is_paired: bool = True  # If False, the units are independent runs, not shared items.
    items: Items | None = None  # Each item's gold value and location.
    count_names: tuple[str, ...] = ()  # The names of the statistics' columns.
    has_item_scores: bool = True  # False if a single item has no score, as for a correlation.

    @property
    def unit_count(self) -> int:
        """The number of items that any system has, or the total number of unpaired runs."""
        if not self.is_paired:
            return sum(map(self.count_items, self.systems))
        return next(iter(self.systems.values())).statistics.unit_count - self.blank_line_count

    @property
    def has_missing_items(self) -> bool:
        return any(system.presence_mask is not None for system in self.systems.values())

    def count_items(self, *names: str) -> int:
        """Return the number of items that all the named systems have."""
        if not self.is_paired:
            return int(self.systems[names[0]].statistics.compute_nonzero_mask().sum())
        item_mask = self._compute_shared_mask(names)
        return self.unit_count if item_mask is None else int(np.count_nonzero(item_mask))

    def select_shared_items(self, *names: str) -> tuple[Measurement, Array]:
        """Return the named systems' statistics on their shared items, and those items' mask."""
        item_mask = self._compute_shared_mask(names)
        if item_mask is None:
            item_mask = np.ones(self.systems[names[0]].statistics.unit_count, np.bool_)
        systems = {
            name: SystemStatistics(
                self.systems[name].statistics.select_units(item_mask),
                details={},
                formula=self.systems[name].formula,
            )
            for name in names
        }
        return Measurement(self.title, self.formula, systems, None, self.settings), item_mask

    def is_item_mean(self) -> bool:
        """Return whether each score is the unweighted mean of the item scores in column 0."""
        statistics = [system.statistics for system in self.systems.values()]
        shape = (len(statistics[0].values), statistics[0].class_count)
        if self.formula.score is not compute_ratio or shape != (2, 1):
            return False
        is_scored = np.any([counts.values[1] for counts in statistics], axis=0)
        return all(
            np.array_equal(
                system.statistics.values[1],
                is_scored if system.presence_mask is None else is_scored & system.presence_mask,
            )
            for system in self.systems.values()
        )

    def _compute_shared_mask(self, names: Sequence[str]) -> Array | None:
        """Return the mask of the items that all the named systems have, or None for all items."""
        masks = [mask for name in names if (mask := self.systems[name].presence_mask) is not None]
        return reduce(np.logical_and, masks) if masks else None

    def get_formula(self, *names: str) -> Formula:
        """Return the systems' overriding formula if they all share one, else `self.formula`.

        `PROPORTION` is a special case of the other overriding formulas, which take precedence.
        """
        formulas = [self.systems[name].formula for name in names]
        general_formulas = [formula for formula in formulas if formula != PROPORTION]
        first, *others = general_formulas or formulas
        return first if first and all(other == first for other in others) else self.formula
