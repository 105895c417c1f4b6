"""The mean and standard deviation of a sample of numbers."""

from dataclasses import dataclass

from tallygram.api.results import Result
from tallygram.evaluation.readers.summaries import EvaluationInputSummary
from tallygram.report.layout import (
    ReportLayout,
    ReportTable,
    choose_decimal_count,
    format_fixed,
    format_interval,
    format_percent,
)


@dataclass(frozen=True)
class SampleEstimate(Result):
    """The result of `estimate(sample=...)`: a mean and a standard deviation, with intervals.

    Attributes:
        estimate: The mean, under the name that all results of `estimate` share.
        interval: The confidence interval of the mean.
        mean: The sample mean.
        standard_deviation: The standard deviation, with n - 1 in the denominator.
        standard_deviation_interval: Its confidence interval.
        standard_deviation_mle: The maximum-likelihood estimate, with n in the denominator.
        standard_error: The standard error of the mean.
        size: The number of values, n.
        confidence: The confidence level of both intervals.
        interval_method: The method that computed `interval`.
        interval_unit: The unit that is assumed independent.
        note: A caveat about `interval`.
        inputs: The format, rows and columns that were read.

    Examples:
        >>> from tallygram import estimate
        >>> result = estimate(sample=[2, 4, 6])
        >>> result.mean, result.standard_deviation
        (4.0, 2.0)
    """

    estimate: float
    interval: tuple[float, float]
    mean: float
    standard_deviation: float
    standard_deviation_interval: tuple[float, float]
    standard_deviation_mle: float
    standard_error: float
    size: int
    confidence: float
    interval_method: str
    interval_unit: str = "item"
    note: str | None = None
    inputs: tuple[EvaluationInputSummary, ...] = ()

    def layout(self) -> ReportLayout:
        decimal_count = choose_decimal_count(self.interval)
        rows = [
            (f"{self.size:,} numbers", "estimate", f"{format_percent(self.confidence)} interval")
        ]
        rows += [
            (name, format_fixed(value, decimal_count), format_interval(limits, decimal_count))
            for name, value, limits in [
                ("mean", self.mean, self.interval),
                ("standard deviation", self.standard_deviation, self.standard_deviation_interval),
            ]
        ]
        sentence = (
            f"Intervals: {self.interval_method} for the mean; chi-square, widened for heavy tails, "
            "for the standard deviation. Both assume independent observations."
        )
        sentences = [
            *(summary.describe() for summary in self.inputs),
            sentence,
            *filter(None, [self.note]),
        ]
        return ReportLayout("Mean and standard deviation", [ReportTable(rows, "<>>")], sentences)
