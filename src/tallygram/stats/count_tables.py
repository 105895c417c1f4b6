"""Smoothing estimators for a frequency table of arbitrary items.

A bin is one possible item, and is empty if that item is unseen. N is the sample size, B the number
of bins, N_r the number of items seen r times, and r* the adjusted value of the count r.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tallygram.errors import OptionError, validate_integer, validate_real
from tallygram.kernels.arrays import Array, Int64s
from tallygram.stats import frequencies
from tallygram.stats.frequencies import CountsOfCounts, HeldOutCounts


@dataclass(frozen=True)
class Estimates:
    """Smoothed counts from one estimator. An item seen r times has probability r* / N.

    Attributes:
        r_star: The adjusted count r* for each count r that occurs, and for 0 if any bin is empty.
        unseen_mass: The total probability of all unseen items.
        total: The sample size N.
    """

    r_star: dict[int, float]
    unseen_mass: float
    total: int
    _get_count: Callable[[Any], int] = field(repr=False, compare=False)

    def prob(self, item: Hashable | list[str]) -> float:
        """Return the smoothed probability of one item.

        Args:
            item: A key of the table, or an index if its counts were a sequence. If the keys are
                tuples, also a list or a string of tokens.

        Returns:
            r* / N, where r is the item's count.

        Raises:
            OptionError: `item` has the wrong type, is unseen while no bin is empty, or the table
                has only counts of counts.

        Examples:
            >>> CountTable({"cod": 3, "eel": 1}).mle().prob("cod")
            0.75
        """
        r = self._get_count(item)
        if r not in self.r_star:
            raise OptionError(
                f"item={item!r:.60} is unseen, and the table has no empty bins. Create it with "
                "`bins`, the number of possible items, or use `unseen_mass`."
            )
        return self.r_star[r] / self.total


class CountTable:
    """A frequency table, with a method for each smoothing estimator.

    Args:
        counts: The count of each item: a mapping such as a `Counter`, a pandas series, or a
            sequence, whose items are its indices.
        bins: B, the number of possible items. Defaults to the length of `counts`, zeros included.

    Raises:
        OptionError: A count is not a non-negative integer, or all counts are 0.

    Examples:
        >>> table = CountTable({"cod": 3, "eel": 1, "pike": 1}, bins=5)
        >>> table.laplace().prob("cod"), table.good_turing().unseen_mass
        (0.4, 0.4)
    """

    _split_tokens: Callable[[Any], Iterable[Any]] | None = None  # Set by `Counts.table`.

    def __init__(self, counts: Mapping[Any, int] | Iterable[int], bins: int | None = None) -> None:
        self._counts = _convert_to_dict(counts)
        values = _validate_integer_counts(self._counts.values())
        self._initialize(CountsOfCounts(*np.unique(values[values > 0], return_counts=True)), None)
        self.bins = len(values) if bins is None else validate_integer("bins", bins, self.types)

    @classmethod
    def from_counts_of_counts(
        cls, types: Mapping[int, int], bins: int | None = None, total: int | None = None
    ) -> CountTable:
        """Create a table from counts of counts alone, without the items themselves.

        Args:
            types: The mapping {r: N_r}, where N_r is the number of items seen r times.
            bins: B, the number of possible items. Defaults to the sum of all N_r.
            total: The sample size N. Required if `types` omits the high counts.

        Returns:
            The table. Its estimates have `r_star` and `unseen_mass`, but no item probabilities.

        Raises:
            OptionError: `types` is not a mapping of non-negative integers, or `bins` or `total` is
                less than it implies.

        Examples:
            >>> CountTable.from_counts_of_counts({1: 6, 2: 2}).good_turing().unseen_mass
            0.6
        """
        if not hasattr(types, "items"):  # A list is ambiguous: it may begin at N_0 or N_1.
            raise OptionError("types must be a mapping {r: N_r}, such as {1: 120, 2: 40}.")
        types = _convert_to_dict(types)
        r, n_r = _validate_integer_counts(types), _validate_integer_counts(types.values())
        indices = np.argsort(r)
        indices = indices[(r[indices] > 0) & (n_r[indices] > 0)]
        table = cls.__new__(cls)
        table._counts = {}
        table._initialize(CountsOfCounts(r[indices], n_r[indices]), total)
        table.bins = int(n_r.sum()) if bins is None else validate_integer("bins", bins, table.types)
        return table

    def _initialize(self, table: CountsOfCounts, total: int | None) -> None:
        if not len(table.r):
            raise OptionError("counts must contain at least one count above zero.")
        self._counts_of_counts = table
        self.types = int(table.type_counts.sum())  # The number of distinct items seen.
        self.total = table.total if total is None else validate_integer("total", total, table.total)

    @property
    def counts_of_counts(self) -> dict[int, int]:
        """{r: N_r}, for the counts above zero that occur."""
        return dict(
            zip(
                self._counts_of_counts.r.tolist(),
                self._counts_of_counts.type_counts.tolist(),
                strict=True,
            )
        )

    def mle(self) -> Estimates:
        """Compute the maximum likelihood estimates, r* = r.

        Returns:
            The unchanged counts, with an unseen mass of 0.

        Examples:
            >>> CountTable([3, 1]).mle().prob(0)
            0.75
        """
        return self._make_estimates(self._counts_of_counts.r, 0.0)

    def laplace(self) -> Estimates:
        """Compute the add-one estimates, p = (r + 1) / (N + B).

        Returns:
            The adjusted counts and the unseen mass.

        Examples:
            >>> CountTable([3, 1], bins=4).laplace().prob(0)
            0.5
        """
        return self.lidstone(1)

    def lidstone(self, lambda_: float = frequencies.DEFAULT_LAMBDA) -> Estimates:
        """Compute the add-λ estimates, p = (r + λ) / (N + λB).

        Args:
            lambda_: λ, the pseudocount added to every bin.

        Returns:
            The adjusted counts and the unseen mass.

        Raises:
            OptionError: `lambda_` is negative.

        Examples:
            >>> CountTable([3, 1], bins=8).lidstone(0.5).prob(0)
            0.4375
        """
        lambda_ = validate_real("lambda", lambda_, 0)
        smoothed_total = self.total + lambda_ * self.bins
        unseen_mass = lambda_ * (self.bins - self.types) / smoothed_total
        return self._make_estimates(
            (self._counts_of_counts.r + lambda_) * self.total / smoothed_total, unseen_mass
        )

    def dirichlet(self, alpha: float = frequencies.DEFAULT_ALPHA) -> Estimates:
        """Compute the MAP estimates under a symmetric Dirichlet prior: Lidstone with λ = α − 1.

        Args:
            alpha: α, the prior's concentration parameter for each bin.

        Returns:
            The adjusted counts and the unseen mass.

        Raises:
            OptionError: `alpha` is less than 1.

        Examples:
            >>> CountTable([3, 1], bins=4).dirichlet(2).prob(0)
            0.5
        """
        return self.lidstone(validate_real("alpha", alpha, 1) - 1)

    def turing(self, cutoff: int | None = None) -> Estimates:
        """Compute Turing's estimates, r* = (r + 1) N_(r+1) / N_r, unsmoothed and unnormalized.

        Args:
            cutoff: Counts above this are unchanged, as is any count with N_(r+1) = 0. Defaults to
                the lowest count with N_(r+1) = 0.

        Returns:
            The adjusted counts, with an unseen mass of N_1 / N.

        Raises:
            OptionError: `cutoff` is not a non-negative integer.

        Examples:
            >>> CountTable([1, 1, 1, 1, 2]).turing().r_star
            {1: 0.5, 2: 2.0}
        """
        r = self._counts_of_counts.r
        r_star = frequencies.compute_turing_counts(self._counts_of_counts, r)
        cutoff = r[r_star == 0][0] if cutoff is None else validate_integer("cutoff", cutoff, 0)
        r_star = np.where((r <= cutoff) & (r_star > 0), r_star, r)
        return self._make_estimates(r_star, self._compute_singleton_fraction())

    def good_turing(self, threshold: float = frequencies.SWITCH_THRESHOLD) -> Estimates:
        """Compute Gale and Sampson's Simple Good-Turing estimates.

        Args:
            threshold: Turing's r* is used while it differs from the fitted line by more than this
                many standard deviations.

        Returns:
            The adjusted counts. The unseen mass is N_1 / N, clamped to [1 / (N + 1), N / (N + 1)].

        Raises:
            OptionError: `threshold` is negative.

        Examples:
            >>> CountTable([1, 1, 1, 2, 2, 3]).good_turing().unseen_mass
            0.3
        """
        min_mass = 1 / (self.total + 1)
        unseen_mass = min(max(self._compute_singleton_fraction(), min_mass), 1 - min_mass)
        r, threshold = self._counts_of_counts.r, validate_real("threshold", threshold, 0)
        r_star = frequencies.compute_simple_good_turing_counts(self._counts_of_counts, r, threshold)
        seen_total = (1 - unseen_mass) * self.total - (self.total - self._counts_of_counts.total)
        return self._make_estimates(
            r_star * seen_total / (r_star * self._counts_of_counts.type_counts).sum(), unseen_mass
        )

    def katz(self, cutoff: int = frequencies.DEFAULT_CUTOFF) -> Estimates:
        """Compute Katz's estimates: Turing's, rescaled so that high counts are undiscounted.

        If no count is discounted, probabilities are r / (N + 1), so the unseen mass is positive.

        Args:
            cutoff: The highest count that is discounted.

        Returns:
            The adjusted counts and the unseen mass.

        Raises:
            OptionError: `cutoff` is not a non-negative integer.

        Examples:
            >>> CountTable([4, 5]).katz().prob(1)
            0.5
        """
        cutoff = validate_integer("cutoff", cutoff, 0)
        r_star = frequencies.compute_katz_counts(
            self._counts_of_counts, self._counts_of_counts.r, cutoff
        )
        is_discounted = (r_star < self._counts_of_counts.r).any()
        return self._make_discounted_estimates(
            r_star if is_discounted else r_star * self.total / (self.total + 1)
        )

    def witten_bell(self) -> Estimates:
        """Compute the Witten-Bell estimates, p = r / (N + T) for T seen types.

        Returns:
            The adjusted counts, with an unseen mass of T / (N + T).

        Examples:
            >>> CountTable([5, 1]).witten_bell().unseen_mass
            0.25
        """
        return self._make_discounted_estimates(
            self._counts_of_counts.r * self.total / (self.total + self.types)
        )

    def absolute(self, discount: float | None = None) -> Estimates:
        """Compute the absolute discounting estimates, r* = r - `discount`.

        Args:
            discount: The amount subtracted from each seen count. Defaults to N_1 / (N_1 + 2 N_2).

        Returns:
            The adjusted counts and the unseen mass.

        Raises:
            OptionError: `discount` is not in [0, 1].

        Examples:
            >>> CountTable([3, 1]).absolute(0.5).r_star
            {1: 0.5, 3: 2.5}
        """
        if discount is None:
            discount = frequencies.estimate_absolute_discount(self._counts_of_counts)
        return self._make_discounted_estimates(
            self._counts_of_counts.r - validate_real("discount", discount, 0, 1)
        )

    def held_out(self, other: CountTable) -> Estimates:
        """Compute the held-out estimates.

        r* is the mean count in `other` of the items seen r times here, scaled to this sample's
        size.

        Args:
            other: The counts of the held-out sample.

        Returns:
            The adjusted counts and the unseen mass.

        Raises:
            OptionError: `other` is not a `CountTable`, or either table has only counts of counts.

        Examples:
            >>> CountTable([2, 1, 1]).held_out(CountTable([3, 1, 0])).r_star
            {1: 0.5, 2: 3.0}
        """
        self._validate_held_out_table(other)
        return self._make_held_out_estimates(
            self._count_held_out(other, self._counts_of_counts.r), self._counts_of_counts.r
        )

    def deleted(self, other: CountTable) -> Estimates:
        """Compute the deleted estimates, which pool `held_out` in both directions.

        Args:
            other: The counts of the other half of the same sample.

        Returns:
            The adjusted counts and the unseen mass.

        Raises:
            OptionError: `other` is not a `CountTable`, or either table has only counts of counts.

        Examples:
            >>> CountTable([2, 1, 1]).deleted(CountTable([1, 2, 1])).r_star
            {1: 1.5, 2: 1.0}
        """
        self._validate_held_out_table(other)
        r = np.union1d(self._counts_of_counts.r, other._counts_of_counts.r)
        return self._make_held_out_estimates(
            self._count_held_out(other, r).add(other._count_held_out(self, r)), r
        )

    def _get_count(self, item: Any) -> int:
        """Return the count of `item`, or raise if it cannot be an item of this table."""
        if not self._counts:
            raise OptionError(
                f"A table of counts of counts has no items, got item={item!r:.60}. "
                "For an item seen r times, use r_star[r] / total."
            )
        key = item
        if self._split_tokens:
            key = tuple(self._split_tokens(item))
        elif isinstance(item, str) and "a string" not in self._key_types:
            key = tuple(item.split())
        elif isinstance(item, list):
            key = tuple(item)
        if key not in self._counts and _describe_type(key) not in self._key_types:
            raise OptionError(
                f"item must be {' or '.join(sorted(self._key_types))}, like the table's item "
                f"{next(iter(self._counts))!r:.60}, got {item!r:.60}."
            )
        return int(self._counts.get(key, 0))

    @cached_property
    def _key_types(self) -> set[str]:
        return set(map(_describe_type, self._counts))

    def _validate_held_out_table(self, other: object) -> None:
        if not (self._counts and isinstance(other, CountTable) and other._counts):
            raise OptionError(
                "Held-out estimation requires that this table and other are both CountTables "
                f"with items, not tables of counts of counts; got other={other!r:.60}."
            )

    def _count_held_out(self, other: CountTable, r: Int64s) -> HeldOutCounts:
        """Return held-out statistics. Index 0 is for the count 0, and index i + 1 for `r[i]`."""
        row_indices = r.searchsorted([self._counts.get(item, 0) for item in other._counts], "right")
        held_out_totals: Array = np.bincount(
            row_indices, _validate_integer_counts(other._counts.values()), len(r) + 1
        )
        return HeldOutCounts(
            np.append(0, self._counts_of_counts.get_type_counts(r)),
            held_out_totals,
            self.total,
            other.total,
        )

    def _make_held_out_estimates(self, held_out_counts: HeldOutCounts, r: Int64s) -> Estimates:
        r_star = held_out_counts.compute_r_star()[r.searchsorted(self._counts_of_counts.r, "right")]
        return self._make_estimates(r_star, held_out_counts.compute_unseen_mass())

    def _compute_singleton_fraction(self) -> float:
        return float(self._counts_of_counts.get_type_counts(np.array([1]))[0]) / self.total

    def _make_discounted_estimates(self, r_star: Array) -> Estimates:
        """Return estimates whose unseen mass is the total discount, the sum of (r - r*) N_r / N."""
        total_discount = (
            (self._counts_of_counts.r - r_star) * self._counts_of_counts.type_counts
        ).sum()
        return self._make_estimates(r_star, float(total_discount) / self.total)

    def _make_estimates(self, r_star: Array, unseen_mass: float) -> Estimates:
        empty_bin_count = self.bins - self.types
        r_star_by_count = {0: unseen_mass * self.total / empty_bin_count} if empty_bin_count else {}
        r_star_by_count |= zip(
            self._counts_of_counts.r.tolist(), r_star.astype(float).tolist(), strict=True
        )
        return Estimates(r_star_by_count, unseen_mass, self.total, self._get_count)

    def __repr__(self) -> str:
        return f"<CountTable: N = {self.total:,}, B = {self.bins:,}, {self.types:,} seen>"


def _describe_type(item: object) -> str:
    if isinstance(item, tuple):
        return f"a tuple of length {len(item)}"
    return "a string" if isinstance(item, str) else "a value other than a string or tuple"


def _convert_to_dict(counts: Any) -> dict[Any, int]:
    pairs = list(counts.items() if hasattr(counts, "items") else enumerate(counts))
    if len(count_by_item := dict(pairs)) < len(pairs):
        raise OptionError("counts has two counts for the same item. Sum the duplicates first.")
    return count_by_item


def _validate_integer_counts(values: Iterable[Any]) -> Int64s:
    numbers = np.array(list(values))
    is_numeric = numbers.dtype.kind in "iuf" and numbers.ndim == 1
    if not (
        is_numeric and ((numbers >= 0) & (numbers < math.inf) & (numbers == numbers.round())).all()
    ):
        raise OptionError(
            "counts must be non-negative integers. To count a list of items, use a Counter."
        )
    return numbers.astype(np.int64)
