"""Scores as functions of counts that are summed over independent units."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tallygram.kernels.arrays import Array

_JACKKNIFE_CHUNK_SIZE = 1 << 15


class SufficientStatistics(NamedTuple):
    """One system's counts. Each entry is the contribution of one unit to one class.

    A unit is what is sampled independently, such as a sentence or a document. A column is one kind
    of count, such as errors or reference words.

    Most metrics have a single class, and so one entry per unit. An average over classes has entries
    only for the classes that occur in each unit. Entries are sorted by unit, then class.
    """

    values: Array  # (columns, entries)
    unit_indices: Array  # (entries,)
    class_indices: Array  # (entries,)
    unit_count: int
    class_count: int = 1

    @classmethod
    def from_columns(cls, columns: Array | Sequence[Array]) -> SufficientStatistics:
        """Create single-class statistics from counts of shape (columns, units)."""
        values = np.asarray(columns)
        unit_count = values.shape[1]
        return cls(
            values,
            np.arange(unit_count, dtype=np.int64),
            np.zeros(unit_count, np.int64),
            unit_count,
        )

    def compute_sums(self) -> Array:
        """Return the float64 sums over all units, of shape (columns, classes)."""
        if self.class_count == 1:
            return np.asarray(self.values.sum(axis=1, dtype=np.float64, keepdims=True))
        return _sum_by_group(self.values, self.class_indices, self.class_count)

    def group_units(self, groups: Array, group_count: int) -> SufficientStatistics:
        """Return the statistics with each unit u merged into the new unit `groups[u]`."""
        return self._replace(
            unit_indices=groups[self.unit_indices].astype(np.int64), unit_count=group_count
        ).merge_entries()

    def merge_entries(self) -> SufficientStatistics:
        """Return the statistics with entries sorted, and summed by unit and class."""
        if self.class_count == 1:
            return SufficientStatistics.from_columns(
                _sum_by_group(self.values, self.unit_indices, self.unit_count)
            )
        keys, inverse_indices = np.unique(
            self.unit_indices * self.class_count + self.class_indices, return_inverse=True
        )
        units, classes = np.divmod(keys, self.class_count)
        values = _sum_by_group(self.values, inverse_indices, len(keys))
        return self._replace(values=values, unit_indices=units, class_indices=classes)

    def subtract(self, other: SufficientStatistics) -> SufficientStatistics:
        """Return the per-unit, per-class differences from `other`, which has the same units."""
        if self.class_count == 1:
            return self._replace(values=self.values - other.values)
        return self._replace(
            values=np.hstack([self.values, -other.values]),
            unit_indices=np.concatenate([self.unit_indices, other.unit_indices]),
            class_indices=np.concatenate([self.class_indices, other.class_indices]),
        ).merge_entries()

    def append_column(self, unit_values: Array) -> SufficientStatistics:
        """Return the statistics with an extra column, which holds `unit_values` in class 0."""
        if self.class_count == 1:
            return self._replace(values=np.vstack([self.values, unit_values]))
        entry_count = len(self.unit_indices)
        values = np.zeros((len(self.values) + 1, entry_count + self.unit_count))
        values[:-1, :entry_count], values[-1, entry_count:] = self.values, unit_values
        return self._replace(
            values=values,
            unit_indices=np.concatenate([self.unit_indices, np.arange(self.unit_count)]),
            class_indices=np.pad(self.class_indices, (0, self.unit_count)),
        ).merge_entries()

    def compute_nonzero_mask(self) -> Array:
        """Return a mask of the units with a nonzero count. The others do not affect the score."""
        nonzero_mask = np.zeros(self.unit_count, np.bool_)
        nonzero_mask[self.unit_indices[self.values.any(axis=0)]] = True
        return nonzero_mask

    def take_units(self, unit_indices: Array) -> SufficientStatistics:
        """Return the units at `unit_indices`, which may repeat, renumbered in that order."""
        if self.class_count == 1:
            return SufficientStatistics.from_columns(self.values[:, unit_indices])
        starts = self.unit_indices.searchsorted(unit_indices)
        lengths = self.unit_indices.searchsorted(unit_indices, side="right") - starts
        entry_indices = np.repeat(starts - lengths.cumsum() + lengths, lengths)
        entry_indices += np.arange(len(entry_indices))
        return SufficientStatistics(
            self.values[:, entry_indices],
            np.repeat(np.arange(len(unit_indices)), lengths),
            self.class_indices[entry_indices],
            len(unit_indices),
            self.class_count,
        )

    def select_units(self, unit_mask: Array) -> SufficientStatistics:
        """Return the units selected by `unit_mask`, renumbered consecutively."""
        if unit_mask.all():
            return self
        entry_mask = unit_mask[self.unit_indices]
        units = (unit_mask.cumsum(dtype=np.int64) - 1)[self.unit_indices[entry_mask]]
        values = self.values.compress(entry_mask, axis=1)
        return SufficientStatistics(
            values, units, self.class_indices[entry_mask], int(unit_mask.sum()), self.class_count
        )


class Interval(NamedTuple):
    """A confidence interval, the name of its method, and an optional caveat."""

    limits: tuple[float, float] | None
    method: str
    note: str | None = None
    standard_error: float | None = None  # None if the method estimates none.


class Formula(NamedTuple):
    """Maps sums to a score. Its functions take arrays whose first axis is the column."""

    score: Callable[[Array], Array]
    low: float = -math.inf  # The lowest possible score.
    high: float = math.inf  # The highest possible score.
    # Whether `high` is only a nominal maximum, like a word error rate of 1.
    can_exceed_high: bool = False
    # Applied to each class's sums. The results are summed over classes and passed to `score`.
    transform_class_sums: Callable[[Array], Array] = np.asarray
    # Whether the columns are successes and trials, and the score increases with their ratio.
    is_binomial: bool = False
    # Maps statistics and a confidence level to an interval, replacing the default method.
    compute_interval: Callable[[SufficientStatistics, float], Interval] | None = None
    # For a mean of item scores, the weight of a pseudo-observation at each bound in its interval.
    pseudocount: float = 0.0

    @property
    def max_difference(self) -> float:
        """The largest possible difference between two scores."""
        return math.inf if self.can_exceed_high else self.high - self.low

    def score_sums(self, sums: Array) -> Array:
        """Return the scores for sums of shape (columns, classes, ...)."""
        with np.errstate(all="ignore"):
            return self.score(self.transform_class_sums(sums).sum(axis=1))

    def score_statistics(self, statistics: SufficientStatistics) -> float:
        """Return the score over all units."""
        return float(self.score_sums(statistics.compute_sums()[..., None])[0])

    def compute_jackknife_scores(self, statistics: SufficientStatistics) -> Array:
        """Return the score with each unit left out in turn, of shape (units,)."""
        sums = statistics.compute_sums()
        with np.errstate(all="ignore"):
            if statistics.class_count == 1:
                chunks = np.array_split(
                    statistics.values, 1 + statistics.unit_count // _JACKKNIFE_CHUNK_SIZE, axis=1
                )
                return np.concatenate(
                    [self.score_sums((sums - chunk)[:, None]) for chunk in chunks]
                )
            class_terms = self.transform_class_sums(sums)
            changes = self.transform_class_sums(
                sums[:, statistics.class_indices] - statistics.values
            )
            changes -= class_terms[:, statistics.class_indices]
            return self.score(
                class_terms.sum(axis=1)[:, None]
                + _sum_by_group(changes, statistics.unit_indices, statistics.unit_count)
            )

    def compute_pseudo_values(self, statistics: SufficientStatistics) -> Array:
        """Return jackknife pseudo-values of shape (units,), shifted to have the score as mean.

        The usual standard error of their mean is the jackknife standard error of the score.
        """
        jackknife_scores = self.compute_jackknife_scores(statistics)
        with np.errstate(all="ignore"):
            deviations = (statistics.unit_count - 1) * (jackknife_scores.mean() - jackknife_scores)
            pseudo_values: Array = self.score_statistics(statistics) + deviations
        return pseudo_values


def divide_or_zero(numerator: Array, denominator: Array) -> Array:
    """Return `numerator / denominator`, with 0 where `denominator` is 0."""
    quotient: Array = numerator / np.where(denominator == 0, np.inf, denominator)
    return quotient


def compute_ratio(sums: Array) -> Array:
    """Return column 0 of `sums` divided by column 1."""
    return divide_or_zero(sums[0], sums[1])


PROPORTION = Formula(compute_ratio, 0.0, 1.0, is_binomial=True)
# The mean of item scores that are themselves proportions of a few trials, such as pass@k.
PADDED_PROPORTION = Formula(compute_ratio, 0.0, 1.0, pseudocount=0.5)


def _sum_by_group(values: Array, group_indices: Array, group_count: int) -> Array:
    """Sum the entries of `values` by index, giving float64 of shape (columns, group_count)."""
    return np.array(
        [np.bincount(group_indices, column, group_count) for column in values], np.float64
    )
