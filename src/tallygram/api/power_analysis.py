"""`power`: sample size, detectable difference and statistical power for a test set."""

import functools
from dataclasses import dataclass

import numpy as np

from tallygram.api.results import Result
from tallygram.errors import OptionError
from tallygram.kernels.arrays import Array
from tallygram.report.layout import ReportLayout, ReportTable, format_percent
from tallygram.stats import power_analysis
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
    validate_counts,
    validate_numbers,
    validate_positive,
)
from tallygram.stats.ratio import validate_confidence


@dataclass(frozen=True)
class Power(Result):
    """The result of `power`. Numeric fields are arrays if any argument was an array.

    Attributes:
        size: The number of items; for two independent rates, in each sample.
        width: The full width of one score's confidence interval.
        difference: The detectable difference, or NaN if none is detectable with this power.
        power: The probability of detecting `difference`.
        rate: The assumed rate or threshold, for a test of rates.
        disagreement: The assumed disagreement, for a paired test of rates.
        standard_deviation: The assumed standard deviation, for a test of means.
        confidence: The confidence level.
        design: A description of the test.
    """

    size: IntOrArray
    width: FloatOrArray
    difference: FloatOrArray
    power: FloatOrArray
    rate: FloatOrArray | None
    disagreement: FloatOrArray | None
    standard_deviation: FloatOrArray | None
    confidence: float
    design: str

    def layout(self) -> ReportLayout:
        rows = [
            [
                "items",
                f"width of a {format_percent(self.confidence)} interval",
                "difference",
                "power",
            ]
        ]
        for size, *values in iterate_broadcast(self.size, self.width, self.difference, self.power):
            rows.append(
                [f"{size:,}", *("none" if np.isnan(value) else f"{value:.4g}" for value in values)]
            )
        parameters = {
            "a rate": self.rate,
            "a disagreement": self.disagreement,
            "a standard deviation": self.standard_deviation,
        }
        assumptions = [
            f"{name} of {value}" for name, value in parameters.items() if value is not None
        ]
        sentence = (
            f"The power is the probability that {self.design} detects the difference at the "
            f"{format_percent(1 - self.confidence)} level, two-sided. This assumes "
            f"{' and '.join(assumptions)}, and independent items."
        )
        return ReportLayout("Size of a test set", [ReportTable(rows, ">>>>")], [sentence])


def power(
    *,
    width: Numbers | None = None,
    difference: Numbers | None = None,
    size: Numbers | None = None,
    rate: Numbers | None = None,
    threshold: Numbers | None = None,
    disagreement: Numbers | None = None,
    standard_deviation: Numbers | None = None,
    power: Numbers | None = None,
    confidence: float = 0.95,
) -> Power:
    """Compute the sample size, interval width, detectable difference or power of a test.

    Set one of `width`, `difference` and `size` to compute the other two, or both `difference` and
    `size` to compute the power. By default the test compares `rate` with `rate + difference` on
    independent samples. Numeric arguments broadcast.

    Args:
        width: The required full width of a confidence interval.
        difference: The difference to detect.
        size: The number of items.
        rate: The baseline rate. Default 0.5.
        threshold: Test one rate against this threshold instead.
        disagreement: Test two systems on the same items instead. This is the fraction of items that
            exactly one of them gets right.
        standard_deviation: Test paired means with this standard deviation instead.
        power: The required power. Default 0.8.
        confidence: The confidence level. The test is two-sided at 1 - `confidence`.

    Returns:
        The given and the computed quantities.

    Raises:
        OptionError: An argument is out of range, or arguments conflict.

    Examples:
        >>> power(width=0.1).size
        402
    """
    confidence = validate_confidence(confidence)
    target_options = list_specified_options(width=width, difference=difference, size=size)
    if (
        not target_options
        or (width is not None and len(target_options) > 1)
        or (len(target_options) > 1 and power is not None)
    ):
        raise OptionError(
            "Set exactly one of --width, --difference and --size; or set --difference and --size, "
            "without --power, to compute the power."
        )
    design_options = list_specified_options(
        threshold=threshold, disagreement=disagreement, standard_deviation=standard_deviation
    )
    if len(design_options) > 1 or (
        rate is not None and design_options not in ([], ["disagreement"])
    ):
        raise OptionError(
            f"{design_options[0]} and {[*design_options, 'rate'][1]} describe different tests. "
            "Set only one of them."
        )
    arguments = {
        "width": width,
        "difference": difference,
        "size": size,
        "rate": rate,
        "threshold": threshold,
        "disagreement": disagreement,
        "standard_deviation": standard_deviation,
        "power": power,
    }
    broadcast_arguments(
        *(validate_numbers(name, value) for name, value in arguments.items() if value is not None)
    )
    power = validate_positive("power", 0.8 if power is None else power, 1)
    sign = 1.0 if difference is None else np.sign(np.asarray(difference, float))
    if standard_deviation is not None:
        deviation = validate_positive("standard_deviation", standard_deviation)
        design = power_analysis.make_paired_means_design(deviation)
        compute_width = functools.partial(power_analysis.compute_mean_width, deviation, confidence)
    else:
        rate = validate_positive(
            "rate" if threshold is None else "threshold",
            next(value for value in (rate, threshold, 0.5) if value is not None),
            1,
        )
        design = _make_rate_design(np.where(sign < 0, 1 - rate, rate), threshold, disagreement)
        compute_width = functools.partial(power_analysis.compute_rate_width, rate, confidence)
    if difference is not None:
        difference = validate_positive(
            "The magnitude of difference", abs(np.asarray(difference, float))
        )
        if standard_deviation is None and (difference > design.max_difference + 1e-12).any():
            raise OptionError(
                "difference exceeds the maximum that rate, threshold or disagreement allows. "
                "Pass a fraction, like 0.02 for two percentage points."
            )
    if width is not None:
        max_width = 1 if standard_deviation is None else MAX_COUNT
        size = power_analysis.find_size_for_width(
            compute_width, validate_positive("width", width, max_width)
        )
    elif size is None:
        size = power_analysis.find_size_for_power(design, np.asarray(difference), power, confidence)
    size = validate_counts("size", size, 2)
    if difference is None:
        difference = power_analysis.find_min_difference(design, size, power, confidence)
    else:
        power = power_analysis.compute_power(design, size, difference, confidence)
    size, width, difference, power = broadcast_arguments(
        size, compute_width(size), sign * difference, power
    )
    return Power(
        size=convert_to_integers(size),
        width=convert_to_floats(width),
        difference=convert_to_floats(difference),
        power=convert_to_floats(power),
        rate=None if rate is None else convert_to_floats(rate),
        disagreement=None if disagreement is None else convert_to_floats(disagreement),
        standard_deviation=None
        if standard_deviation is None
        else convert_to_floats(standard_deviation),
        confidence=confidence,
        design=design.title,
    )


def _make_rate_design(
    rate: Array, threshold: Numbers | None, disagreement: Numbers | None
) -> power_analysis.Design:
    if disagreement is not None:
        return power_analysis.make_paired_rates_design(
            validate_positive("disagreement", disagreement, 1)
        )
    if threshold is not None:
        return power_analysis.make_threshold_design(rate)
    return power_analysis.make_independent_rates_design(rate)
