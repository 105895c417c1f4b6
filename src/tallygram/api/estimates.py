"""`estimate`: a rate from counts, or the mean and standard deviation of a sample."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args, overload

import numpy as np

from tallygram.api.results import FigureFactories, Result
from tallygram.errors import OptionError
from tallygram.kernels.arrays import Array
from tallygram.report.layout import (
    ReportLayout,
    ReportTable,
    choose_decimal_count,
    format_fixed,
    format_interval,
    format_percent,
)
from tallygram.stats import priors, proportions
from tallygram.stats.arguments import (
    FloatOrArray,
    IntOrArray,
    Numbers,
    Operand,
    convert_to_floats,
    convert_to_integers,
    iterate_broadcast,
    list_specified_options,
    validate_choice,
    validate_counts,
    validate_outcomes,
)
from tallygram.stats.ratio import validate_confidence
lazy from tallygram.api.samples import SampleEstimate
lazy from tallygram.evaluation.readers.request import ColumnSelection, ItemFormat
lazy from tallygram.evaluation.samples import estimate_sample
lazy from tallygram.report import figures
lazy from tallygram.text.sources import FilePath, Records

type Estimator = Literal["mle", "map", "bayes"]
type SampleSource = FilePath | Numbers | Iterable[float] | Records
type RateInterval = proportions.ProportionInterval | Literal["credible"]

_ESTIMATOR_TITLES: dict[Estimator, str] = {
    "mle": "maximum likelihood",
    "map": "posterior mode",
    "bayes": "posterior mean",
}


@dataclass(frozen=True)
class Estimate(Result):
    """An estimated rate. Numeric fields are arrays if the counts were arrays.

    Attributes:
        estimate: The point estimate.
        interval: Its lower and upper limits.
        count: The number of successes.
        total: The number of trials.
        estimator: The estimator used.
        prior: The Beta parameters of this outcome and of all others, or None if no prior is used.
        categories: The number of possible outcomes.
        confidence: The confidence level.
        interval_method: The interval method used.
        interval_unit: The unit assumed independent.
        names: The keys of the counts, if they were a mapping.
        note: Why an estimate lies outside its interval, if one does.
    """

    estimate: FloatOrArray
    interval: tuple[FloatOrArray, FloatOrArray]
    count: IntOrArray
    total: IntOrArray
    estimator: Estimator
    prior: tuple[FloatOrArray, FloatOrArray] | None
    categories: IntOrArray
    confidence: float
    interval_method: RateInterval
    interval_unit: str = "trial"
    names: tuple[str, ...] | None = None
    note: str | None = None

    def layout(self) -> ReportLayout:
        is_credible = self.interval_method == "credible"
        interval_name = "credible interval" if is_credible else "interval"
        rows = [
            ["count", "total", "estimate", f"{format_percent(self.confidence)} {interval_name}"]
        ]
        for x, n, rate, *limits in iterate_broadcast(
            self.count, self.total, self.estimate, *self.interval
        ):
            decimal_count = choose_decimal_count(limits)
            rows.append(
                [
                    f"{x:,}",
                    f"{n:,}",
                    format_fixed(rate, decimal_count),
                    format_interval(limits, decimal_count),
                ]
            )
        if self.names:
            rows = [[name, *row] for name, row in zip(("outcome", *self.names), rows, strict=True)]
        estimator = _ESTIMATOR_TITLES[self.estimator]
        frequentist_method = proportions.METHODS.get(self.interval_method)
        method = frequentist_method.title if frequentist_method else "equal tails of the posterior"
        if self.prior is not None:
            is_multinomial = bool(np.any(self.categories > 2))
            if is_multinomial and self.estimator == "map":
                estimator = "joint posterior mode"
            if is_multinomial and is_credible:
                method = "equal tails of the outcome's marginal posterior"
            if self.estimator == "mle":
                method += f", with {_describe_prior(*self.prior, self.categories)}"
            else:
                estimator += f", with {_describe_prior(*self.prior, self.categories)}"
        sentence = f"Estimate: {estimator}. Interval: {method}, taking each trial as independent."
        return ReportLayout(
            "Estimate of a rate",
            [ReportTable(rows, "<>>>>" if self.names else ">>>>")],
            [sentence, *filter(None, [self.note])],
        )

    def _get_figure_factories(self) -> FigureFactories:
        if np.ndim(self.count):
            rows = list(iterate_broadcast(self.estimate, *self.interval))
            names = self.names or [str(index + 1) for index in range(len(rows))]
            error_bars = [
                figures.ErrorBar(figures.shorten_label(name), rate, (low, high))
                for name, (rate, low, high) in zip(names, rows, strict=True)
            ]
            caption = "Each interval holds for its own rate."
            return {
                "estimates": lambda: figures.make_error_bar_figure(
                    "Estimates", caption, error_bars, "rate", False
                )
            }
        x, n, point_estimate = int(self.count), int(self.total), float(self.estimate)
        a, b = map(float, self.prior or (1.0, 1.0))
        limits = float(self.interval[0]), float(self.interval[1])
        factories = {
            "posterior": lambda: figures.make_posterior_figure(x, n, (a, b), point_estimate, limits)
        }
        if n:
            rate = x / n if 0 < x < n else (x + 0.5) / (n + 1)  # A rate of 0 or 1 has no variance.
            prior = priors.Prior(a, b, self.categories)
            added_count, added_total = map(float, prior.compute_pseudocounts(self.estimator))
            factories["sampling"] = lambda: figures.make_sampling_figure(
                n, rate, (added_count, added_total)
            )
        if 0 < n <= proportions.MAX_COVERAGE_GRID_TRIALS and self.interval_method != "credible":
            factories["coverage"] = lambda: figures.make_coverage_figure(
                self.interval_method, n, self.confidence
            )
        return factories


@overload
def estimate(
    count: Numbers | Mapping[Any, int],
    total: Numbers | None = None,
    *,
    interval: RateInterval | None = None,
    estimator: Estimator = "mle",
    alpha: Numbers | None = None,
    beta: Numbers | None = None,
    categories: int | None = None,
    confidence: float = 0.95,
) -> Estimate: ...
@overload
def estimate(
    *,
    sample: SampleSource,
    column: str | None = None,
    encoding: str = "utf-8",
    header: bool | None = None,
    format: ItemFormat | None = None,
    id: ColumnSelection | Literal[False] | None = None,
    where: Mapping[str, object] | Sequence[str] | str | None = None,
    confidence: float = 0.95,
) -> SampleEstimate: ...
def estimate(
    count: Numbers | Mapping[Any, int] | None = None,
    total: Numbers | None = None,
    *,
    interval: RateInterval | None = None,
    estimator: Estimator = "mle",
    alpha: Numbers | None = None,
    beta: Numbers | None = None,
    categories: int | None = None,
    sample: SampleSource | None = None,
    column: str | None = None,
    encoding: str = "utf-8",
    header: bool | None = None,
    format: ItemFormat | None = None,
    id: ColumnSelection | Literal[False] | None = None,
    where: Mapping[str, object] | Sequence[str] | str | None = None,
    confidence: float = 0.95,
) -> Estimate | SampleEstimate:
    """Estimate a rate from counts, or a mean and standard deviation from a sample.

    Args:
        count: The number of successes; an array gives one estimate per element. Without `total`, a
            vector or mapping of the counts of all outcomes.
        total: The number of trials.
        interval: The interval method. Defaults to `exact` for `mle`, else to `credible`.
        estimator: Maximum likelihood (`mle`), posterior mode (`map`) or posterior mean (`bayes`).
        alpha: The prior's parameter for each outcome, or for success if `beta` is set. Default 1.
        beta: The prior's parameter for failure.
        categories: The number of possible outcomes, for a Dirichlet prior.
        sample: A file, a data frame or a sequence of numbers, in place of counts.
        column: The column of `sample` to read.
        encoding: The encoding of the `sample` file.
        header: Whether that file has a header row, as in `evaluate`.
        format: The format of that file, as in `evaluate`.
        id: The column that identifies rows, as in `evaluate`.
        where: A row filter, as in `evaluate`.
        confidence: The confidence level.

    Returns:
        An `Estimate` for counts, or a `SampleEstimate` for a sample.

    Raises:
        OptionError: An argument is out of range, or arguments conflict.

    Examples:
        >>> result = estimate(8, 10)
        >>> result.estimate, [round(limit, 3) for limit in result.interval]
        (0.8, [0.444, 0.975])
    """
    confidence = validate_confidence(confidence)
    estimator = validate_choice("estimator", estimator, _ESTIMATOR_TITLES)
    prior_options = list_specified_options(alpha=alpha, beta=beta, categories=categories)
    if sample is not None:
        if (
            prior_options
            or list_specified_options(count=count, total=total, interval=interval)
            or estimator != "mle"
        ):
            raise OptionError(
                "sample cannot be combined with counts, a prior, estimator or interval. Omit them."
            )
        statistics = estimate_sample(
            sample, column, encoding, confidence, header=header, format=format, id=id, where=where
        )
        return SampleEstimate(**statistics)
    default_method = "exact" if estimator == "mle" else "credible"
    methods: list[RateInterval] = [*get_args(proportions.ProportionInterval.__value__), "credible"]
    method = validate_choice("interval", interval or default_method, methods)
    has_prior = estimator != "mle" or method == "credible"
    if prior_options and not has_prior:
        raise OptionError(
            f"{prior_options[0]} describes a prior, which requires estimator='map' or 'bayes'."
        )
    names = tuple(map(str, count)) if isinstance(count, Mapping) else None
    count = list(count.values()) if isinstance(count, Mapping) else count
    min_trial_count = 0 if estimator == "bayes" and method == "credible" else 1
    x, n = validate_outcomes(count, _sum_counts(count) if total is None else total, min_trial_count)
    prior = (priors.make_vector_prior if total is None else priors.make_elementwise_prior)(
        x, alpha, beta, categories
    )
    pseudocounts = prior.compute_pseudocounts(estimator)
    rate = (x + pseudocounts[0]) / (n + pseudocounts[1])
    if method == "credible":
        low, high = proportions.compute_credible_interval(x + prior.a, n - x + prior.b, confidence)
        if estimator == "map":  # A mode of 0 or 1 is outside the equal-tailed interval.
            low, high = np.where(rate == 0, 0.0, low), np.where(rate == 1, 1.0, high)
    else:
        low, high = proportions.compute_interval(method, x, n, confidence)
    return Estimate(
        estimate=convert_to_floats(rate),
        interval=(convert_to_floats(low), convert_to_floats(high)),
        count=convert_to_integers(x),
        total=convert_to_integers(n),
        estimator=estimator,
        prior=(convert_to_floats(prior.a), convert_to_floats(prior.b)) if has_prior else None,
        categories=convert_to_integers(prior.categories),
        confidence=confidence,
        interval_method=method,
        names=names,
        note=_explain_outside_interval((rate < low) | (rate > high), estimator, method, prior),
    )


def _describe_prior(a: Operand, b: Operand, categories: Operand) -> str:
    if np.all(categories == 2):
        return "a Beta prior" if np.ndim(a) or np.ndim(b) else f"a Beta({a:g}, {b:g}) prior"
    if np.ndim(categories):
        return "a Dirichlet prior"
    parameter_phrase = "over" if np.ndim(a) else f"of {a:g} for each of"
    return f"a Dirichlet prior {parameter_phrase} {categories:,} outcomes"


def _explain_outside_interval(
    is_outside: Array, estimator: Estimator, method: str, prior: priors.Prior
) -> str | None:
    """Return a note on why an estimate is outside its interval, or None if none is."""
    if not np.any(is_outside):
        return None
    if method != "credible" and estimator != "mle":
        cause = "the estimate uses the prior, and this interval does not"
    elif method != "credible":
        cause = "this method's interval is not centred on the observed rate"
    elif estimator == "mle":
        cause = "the interval uses the prior, and the estimate does not"
    elif estimator == "map" and np.any(is_outside & (prior.categories > 2)):
        cause = (
            "the estimate is from the likeliest rates of all outcomes together, while the interval "
            "is for one rate averaged over the others, where the prior weighs more. The estimator "
            "bayes gives the mean that goes with this interval"
        )
    else:
        cause = f"the posterior is so skewed that the {_ESTIMATOR_TITLES[estimator]} is in a tail"
    return f"{'An' if np.ndim(is_outside) else 'The'} estimate lies outside its interval: {cause}."


def _sum_counts(counts: Numbers | None) -> Array:
    if counts is None or (vector := validate_counts("count", counts)).ndim != 1 or not len(vector):
        raise OptionError(
            f"count={counts!r:.60} requires total. Alternatively, pass a vector with the count of "
            "every outcome, or sample."
        )
    return np.asarray(vector.sum())
