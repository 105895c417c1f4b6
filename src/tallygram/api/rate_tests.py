"""`test`: a rate against a threshold, or against another rate."""

# ruff: noqa: PT028  # `test` is a public function, not a pytest test.
from dataclasses import dataclass

import numpy as np

from tallygram.api.results import Result
from tallygram.errors import OptionError
from tallygram.report.layout import (
    ReportLayout,
    ReportTable,
    choose_decimal_count,
    format_fixed,
    format_interval,
    format_percent,
)
from tallygram.stats import proportions, rate_tests
from tallygram.stats.arguments import (
    FloatOrArray,
    Numbers,
    broadcast_arguments,
    convert_to_floats,
    iterate_broadcast,
    list_specified_options,
    validate_choice,
    validate_outcomes,
    validate_probabilities,
)
from tallygram.stats.rate_tests import Alternative
from tallygram.stats.ratio import validate_confidence

_ALTERNATIVE_PHRASES: dict[Alternative, str] = {
    "greater": "is above",
    "less": "is below",
    "two-sided": "differs from",
}


@dataclass(frozen=True)
class RateTest(Result):
    """The result of `test`. Numeric fields are arrays if any argument was an array.

    Attributes:
        p_value: The exact p-value.
        estimate: The first rate.
        against: The threshold, or the second rate.
        difference: `estimate - against`.
        interval: The two-sided interval of the rate, or of the difference between two rates.
        alternative: The alternative hypothesis.
        method: The name of the test.
        confidence: The confidence level.
        interval_method: The name of the interval method.
        interval_unit: The unit assumed independent.
    """

    p_value: FloatOrArray
    estimate: FloatOrArray
    against: FloatOrArray
    difference: FloatOrArray
    interval: tuple[FloatOrArray, FloatOrArray]
    alternative: Alternative
    method: str
    confidence: float
    interval_method: str
    interval_unit: str = "trial"

    def layout(self) -> ReportLayout:
        has_two_rates = self.method.startswith("Fisher")
        interval_heading = f"{format_percent(self.confidence)} interval" + (
            " of the difference" if has_two_rates else ""
        )
        rows = [["rate", "second rate" if has_two_rates else "threshold", interval_heading, "p"]]
        for rate, reference_rate, p, *limits in iterate_broadcast(
            self.estimate, self.against, self.p_value, *self.interval
        ):
            decimal_count = choose_decimal_count(limits)
            rows.append(
                [
                    format_fixed(rate, decimal_count),
                    format_fixed(reference_rate, decimal_count),
                    format_interval(limits, decimal_count),
                    f"{p:.4g}",
                ]
            )
        sides = "two-sided" if self.alternative == "two-sided" else "one-sided"
        sentences = [
            f"Test: {self.method}, {sides}. Interval: {self.interval_method}, two-sided. "
            "Both take each trial as independent."
        ]
        if np.ndim(self.p_value) == 0:
            verb = "support" if self.p_value <= 1 - self.confidence else "do not show"
            reference = "the second" if has_two_rates else f"{self.against:g}"
            sentences.append(
                f"At the {format_percent(1 - self.confidence)} level, the data {verb} that the "
                "rate "
                f"{_ALTERNATIVE_PHRASES[self.alternative]} {reference}."
            )
        return ReportLayout("Test of a rate", [ReportTable(rows, ">>>>")], sentences)


def test(
    count: Numbers,
    total: Numbers,
    *,
    above: Numbers | None = None,
    below: Numbers | None = None,
    differs_from: Numbers | None = None,
    against: tuple[Numbers, Numbers] | None = None,
    alternative: Alternative | None = None,
    confidence: float = 0.95,
) -> RateTest:
    """Test a rate exactly, against a threshold or against a rate from an independent sample.

    Set exactly one of `above`, `below`, `differs_from` and `against`. Numeric arguments broadcast.
    To compare two systems on the same items, use `evaluate`.

    Args:
        count: The number of successes.
        total: The number of trials.
        above: Test whether the rate is above this threshold.
        below: Test whether the rate is below this threshold.
        differs_from: Test whether the rate differs from this threshold.
        against: A second `(count, total)`, for Fisher's exact test.
        alternative: The alternative hypothesis for `against`. Defaults to `two-sided`.
        confidence: The confidence level of the interval.

    Returns:
        The p-value, the rates and a confidence interval.

    Raises:
        OptionError: An argument is out of range, or arguments conflict.

    Examples:
        >>> round(test(8, 10, above=0.5).p_value, 4)
        0.0547
    """
    confidence = validate_confidence(confidence)
    comparison_options = list_specified_options(
        above=above, below=below, differs_from=differs_from, against=against
    )
    if len(comparison_options) != 1:
        raise OptionError("Set exactly one of --above, --below, --differs-from and --against.")
    x, n = validate_outcomes(count, total)
    if against is None:
        if alternative is not None:
            raise OptionError(
                f"{comparison_options[0]} already sets the direction. Omit alternative."
            )
        thresholds = {"greater": above, "less": below, "two-sided": differs_from}
        alternative = validate_choice(
            "alternative", list_specified_options(**thresholds)[0], _ALTERNATIVE_PHRASES
        )
        x, n, reference_rate = broadcast_arguments(
            x, n, validate_probabilities(comparison_options[0], thresholds[alternative])
        )
        p_value = rate_tests.compute_binomial_p_value(x, n, reference_rate, alternative)
        low, high = proportions.compute_interval("exact", x, n, confidence)
        test_name, interval_name = "exact binomial", proportions.METHODS["exact"].title
    else:
        if not hasattr(against, "__len__") or len(against) != 2:
            raise OptionError(f"against must be a count and its total, not {against!r:.60}.")
        alternative = validate_choice(
            "alternative", alternative or "two-sided", _ALTERNATIVE_PHRASES
        )
        x, n, x2, n2 = broadcast_arguments(x, n, *validate_outcomes(*against))
        reference_rate = x2 / n2
        p_value = np.vectorize(rate_tests.compute_fisher_p_value, [float])(
            x, n, x2, n2, alternative
        )
        low, high = proportions.compute_newcombe_interval(x, n, x2, n2, confidence)
        test_name, interval_name = "Fisher's exact", "Newcombe's hybrid score"
    return RateTest(
        p_value=convert_to_floats(p_value),
        estimate=convert_to_floats(x / n),
        against=convert_to_floats(reference_rate),
        difference=convert_to_floats(x / n - reference_rate),
        interval=(convert_to_floats(low), convert_to_floats(high)),
        alternative=alternative,
        method=test_name,
        confidence=confidence,
        interval_method=interval_name,
    )


test.__test__ = False  # type: ignore[attr-defined]  # Stops pytest from collecting it.
