"""`binomial` and `coverage`: exact probabilities."""

from dataclasses import dataclass
from typing import get_args

import numpy as np

from tallygram.api.results import FigureFactories, Result
from tallygram.errors import OptionError, validate_integer
from tallygram.report.layout import ReportLayout, ReportTable, format_fixed, format_percent
from tallygram.stats import binomial as distribution
from tallygram.stats import proportions
from tallygram.stats.arguments import (
    MAX_COUNT,
    FloatOrArray,
    IntOrArray,
    Numbers,
    broadcast_arguments,
    convert_to_floats,
    convert_to_integers,
    iterate_broadcast,
    list_specified_options,
    validate_choice,
    validate_counts,
    validate_probabilities,
)
from tallygram.stats.ratio import validate_confidence
lazy from tallygram.report import figures

_RATE_GRID_SIZE = 10_000  # The number of true rates over which coverage is averaged.


@dataclass(frozen=True)
class Binomial(Result):
    """The result of `binomial`. Fields are arrays if any argument was an array.

    Attributes:
        probability: P(low <= X <= high).
        low: The lowest count in the range.
        high: The highest count in the range.
        quantile: The requested quantile, which equals `high`, or None.
        n: The number of trials.
        p: The probability of success.
        mean: The mean of X.
        standard_deviation: The standard deviation of X.
    """

    probability: FloatOrArray
    low: IntOrArray
    high: IntOrArray
    quantile: IntOrArray | None
    n: IntOrArray
    p: FloatOrArray
    mean: FloatOrArray
    standard_deviation: FloatOrArray

    def layout(self) -> ReportLayout:
        rows = [["trials", "p", "mean", "standard deviation", "successes", "probability"]]
        for n, p, mean, deviation, low, high, probability in iterate_broadcast(
            self.n,
            self.p,
            self.mean,
            self.standard_deviation,
            self.low,
            self.high,
            self.probability,
        ):
            counts = f"{low:,}" if low >= high else f"{low:,} to {high:,}"
            rows.append(
                [f"{n:,}", f"{p:g}", f"{mean:,g}", f"{deviation:,g}", counts, f"{probability:.10g}"]
            )
        sentences = []
        if self.quantile is not None and np.ndim(self.quantile) == 0:
            sentences = [
                f"The quantile is {self.quantile:,}: the smallest count whose cumulative "
                "probability is at least the requested one."
            ]
        return ReportLayout("Binomial probability", [ReportTable(rows, ">" * 6)], sentences)

    def _get_figure_factories(self) -> FigureFactories:
        if np.ndim(self.n):
            return {}
        n, p, low, high = int(self.n), float(self.p), int(self.low), int(self.high)
        return {"distribution": lambda: figures.make_distribution_figure(n, p, low, high)}


@dataclass(frozen=True)
class Coverage(Result):
    """The result of `coverage`.

    Attributes:
        coverage: The coverage at each `p`, or the mean over a grid of rates if `p` is None.
        least: The minimum coverage over those rates.
        n: The number of trials.
        p: The true rates, if given.
        confidence: The nominal confidence level.
        interval_method: The interval method.
    """

    coverage: FloatOrArray
    least: float
    n: int
    p: FloatOrArray | None
    confidence: float
    interval_method: proportions.ProportionInterval

    def layout(self) -> ReportLayout:
        if self.p is None:
            rows = [("mean over all", float(self.coverage)), ("minimum", self.least)]
        else:
            rows = [
                (f"{p:g}", probability)
                for p, probability in iterate_broadcast(self.p, self.coverage)
            ]
        cells = [
            ("true rate", "coverage"),
            *((rate, format_fixed(probability, 4)) for rate, probability in rows),
        ]
        sentence = (
            f"The fraction of samples of {self.n:,} items whose {format_percent(self.confidence)} "
            "interval, "
            f"{proportions.METHODS[self.interval_method].title}, contains the true rate."
        )
        return ReportLayout("Coverage of an interval", [ReportTable(cells, "<>")], [sentence])

    def _get_figure_factories(self) -> FigureFactories:
        if self.n > proportions.MAX_COVERAGE_GRID_TRIALS:
            return {}
        return {
            "coverage": lambda: figures.make_coverage_figure(
                self.interval_method, self.n, self.confidence
            )
        }


def binomial(
    n: Numbers,
    p: Numbers,
    *,
    exactly: Numbers | None = None,
    between: tuple[Numbers, Numbers] | None = None,
    at_most: Numbers | None = None,
    at_least: Numbers | None = None,
    quantile: Numbers | None = None,
    confidence: float = 0.95,
) -> Binomial:
    """Compute the probability that a binomial count X lies in a range.

    Set at most one of the five range arguments. Without any, the range is the central one that has
    probability at least `confidence`. Numeric arguments broadcast.

    Args:
        n: The number of trials.
        p: The probability of success.
        exactly: Compute P(X = exactly).
        between: Compute P(low <= X <= high) for this `(low, high)`.
        at_most: Compute P(X <= at_most).
        at_least: Compute P(X >= at_least).
        quantile: Find the smallest k with P(X <= k) >= quantile.
        confidence: The minimum probability of the central range.

    Returns:
        The range, its probability, and the mean and standard deviation of X.

    Raises:
        OptionError: An argument is out of range, or several ranges are given.

    Examples:
        >>> round(binomial(10, 0.5, at_least=8).probability, 4)
        0.0547
    """
    range_options = list_specified_options(
        exactly=exactly, between=between, at_most=at_most, at_least=at_least, quantile=quantile
    )
    if len(range_options) > 1:
        raise OptionError(
            f"{range_options[0]} and {range_options[1]} are mutually exclusive. Set one at a time."
        )
    n, p = broadcast_arguments(validate_counts("n", n), validate_probabilities("p", p))
    low, high = np.zeros(()), n
    if exactly is not None:
        low = high = validate_counts("exactly", exactly)
    elif between is not None:
        if not hasattr(between, "__len__") or len(between) != 2:
            raise OptionError(f"between must be a low and a high count, not {between!r:.60}.")
        low, high = broadcast_arguments(*(validate_counts("between", bound) for bound in between))
        if (is_reversed := low > high).any():
            raise OptionError(
                f"between must satisfy low <= high, got low={low[is_reversed][0]:.0f}, "
                f"high={high[is_reversed][0]:.0f}."
            )
    elif at_most is not None:
        high = validate_counts("at_most", at_most)
    elif at_least is not None:
        low = validate_counts("at_least", at_least)
    elif quantile is not None:
        high = distribution.compute_quantile(
            *broadcast_arguments(validate_probabilities("quantile", quantile), n, p)
        )
    else:
        tail = (1 - validate_confidence(confidence)) / 2
        low, high = (
            distribution.compute_quantile(tail, n, p),
            distribution.compute_quantile(1 - tail, n, p),
        )
    low, high, n, p = broadcast_arguments(low, high, n, p)
    probability = np.where(
        low == high,
        distribution.compute_pmf(low, n, p),
        distribution.compute_range_probability(low, high, n, p),
    )
    return Binomial(
        probability=convert_to_floats(probability),
        low=convert_to_integers(low),
        high=convert_to_integers(high),
        quantile=None if quantile is None else convert_to_integers(high),
        n=convert_to_integers(n),
        p=convert_to_floats(p),
        mean=convert_to_floats(n * p),
        standard_deviation=convert_to_floats(np.sqrt(n * p * (1 - p))),
    )


def coverage(
    n: int,
    p: Numbers | None = None,
    *,
    interval: proportions.ProportionInterval = "exact",
    confidence: float = 0.95,
) -> Coverage:
    """Compute the exact probability that a confidence interval contains the true rate.

    Args:
        n: The number of trials.
        p: The true rate or rates. Defaults to a grid of 10,000 evenly spaced rates.
        interval: The interval method.
        confidence: The nominal confidence level.

    Returns:
        The coverage at `p`, or its mean over the grid, and its minimum.

    Raises:
        OptionError: An argument is out of range.

    Examples:
        >>> round(coverage(10, 0.5).coverage, 4)
        0.9785
    """
    n = validate_integer(
        "n", n, 1, proportions.MAX_COVERAGE_GRID_TRIALS if p is None else MAX_COUNT
    )
    confidence = validate_confidence(confidence)
    method = validate_choice(
        "interval", interval, get_args(proportions.ProportionInterval.__value__)
    )
    rates = (
        (np.arange(_RATE_GRID_SIZE) + 0.5) / _RATE_GRID_SIZE
        if p is None
        else validate_probabilities("p", p)
    )
    coverages = proportions.compute_coverage(method, n, rates, confidence)
    return Coverage(
        coverage=convert_to_floats(coverages.mean() if p is None else coverages),
        least=float(coverages.min(initial=1)),
        n=n,
        p=None if p is None else convert_to_floats(rates),
        confidence=confidence,
        interval_method=method,
    )
