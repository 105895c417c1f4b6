"""Power, sample size and minimum detectable difference for tests of rates and means.

`size` is the sample size: the number of items on which each system is measured.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from tallygram.errors import OptionError
from tallygram.kernels.arrays import Array
from tallygram.stats.arguments import MAX_COUNT, Operand
from tallygram.stats.binomial import find_first_true
from tallygram.stats.proportions import compute_credible_interval

_SEARCH_STEP_COUNT = 2.0**50  # The number of grid points in the search for a difference.
_NONCENTRAL_T_LIMIT = 1e4  # Above this size or noncentrality, use the normal approximation.
_MAX_EFFECT_SIZE = 1e4  # The upper bound of the search for a difference, in standard deviations.
_MIN_POSITIVE = 1e-300  # Replaces 0 where a formula requires a positive value.
_MAX_DEGREES_OF_FREEDOM = 1e12  # Replaces infinity: Student's t is then the normal distribution.


class Design(NamedTuple):
    """The parameters of a two-sided test under the normal approximation."""

    title: str  # The name of the test, as a phrase within a sentence.
    # Maps a true difference to the per-item variances under the null and the alternative.
    compute_variances: Callable[[Array], tuple[Operand, Operand]]
    continuity_correction: float  # In units of 1 / sample size.
    max_difference: Operand  # The greatest difference possible.
    estimates_variance: bool = False  # Whether the critical value is from Student's t.


def make_independent_rates_design(rate: Array) -> Design:
    """Return the design that compares `rate` with a second rate, from independent samples."""

    def compute_variances(difference: Array) -> tuple[Array, Array]:
        second_rate, pooled_rate = rate + difference, rate + difference / 2
        return 2 * pooled_rate * (1 - pooled_rate), rate * (1 - rate) + second_rate * (
            1 - second_rate
        )

    return Design(
        "Fisher's test of two rates, each on this many items,",
        compute_variances,
        continuity_correction=1,
        max_difference=1 - rate,
    )


def make_threshold_design(threshold: Array) -> Design:
    """Return the design that compares one rate with the constant `threshold`."""

    def compute_variances(difference: Array) -> tuple[Array, Array]:
        rate = threshold + difference
        return threshold * (1 - threshold), rate * (1 - rate)

    return Design(
        "the binomial test of a rate against a threshold",
        compute_variances,
        continuity_correction=0.5,
        max_difference=1 - threshold,
    )


def make_paired_rates_design(disagreement: Array) -> Design:
    """Return the design for paired binary outcomes, a fraction `disagreement` of which differ."""
    return Design(
        "McNemar's test of two systems on the same items",
        lambda difference: (disagreement, disagreement - difference**2),
        continuity_correction=1,
        max_difference=disagreement,
    )


def make_paired_means_design(standard_deviation: Array) -> Design:
    """Return the design for the mean of paired differences with this `standard_deviation`."""
    return Design(
        "a paired test of means",
        lambda _: (standard_deviation**2, standard_deviation**2),
        continuity_correction=0,
        max_difference=_MAX_EFFECT_SIZE * standard_deviation,
        estimates_variance=True,
    )


def compute_power(design: Design, size: Array, difference: Array, confidence: float) -> Array:
    """Return the probability that the test detects `difference` with the correct sign."""
    null_variance, alternative_variance = design.compute_variances(difference)
    critical_value = _compute_critical_value(
        size if design.estimates_variance else np.inf, confidence
    )
    excess_over_critical = (difference - design.continuity_correction / size) * np.sqrt(
        size
    ) - critical_value * np.sqrt(null_variance)
    power: Array = special.ndtr(
        excess_over_critical / np.sqrt(np.maximum(alternative_variance, _MIN_POSITIVE))
    )
    # Use the exact noncentral t distribution, except for large arguments, where it is slow.
    if design.estimates_variance:
        # Above this noncentrality, the power is 1 to float64 precision.
        noncentrality = np.minimum(
            difference * np.sqrt(size / alternative_variance), 10 * critical_value + 10
        )
        type_2_error = special.nctdtr(
            np.minimum(size - 1, _NONCENTRAL_T_LIMIT),
            np.minimum(noncentrality, _NONCENTRAL_T_LIMIT),
            critical_value,
        )
        return np.where(
            (size <= _NONCENTRAL_T_LIMIT)
            & (noncentrality <= _NONCENTRAL_T_LIMIT)
            & (type_2_error >= 0),
            1 - type_2_error,
            power,
        )
    return power


def find_size_for_power(
    design: Design, difference: Array, power: Array, confidence: float
) -> Array:
    """Return the smallest sample size that detects `difference` with at least `power`."""
    return _find_min_size(lambda size: compute_power(design, size, difference, confidence) >= power)


def find_min_difference(design: Design, size: Array, power: Array, confidence: float) -> Array:
    """Return the smallest difference detected with `power`, or NaN if there is none."""

    def is_detectable(step: Array) -> Array:
        return (
            compute_power(
                design, size, design.max_difference * step / _SEARCH_STEP_COUNT, confidence
            )
            >= power
        )

    has_solution = is_detectable(np.array(_SEARCH_STEP_COUNT))
    steps = find_first_true(is_detectable, np.zeros(has_solution.shape), _SEARCH_STEP_COUNT)
    return np.where(has_solution, design.max_difference * steps / _SEARCH_STEP_COUNT, np.nan)


def compute_rate_width(rate: Array, confidence: float, size: Array) -> Array:
    """Return the width of the Clopper-Pearson interval at the expected number of successes."""
    successes = size * rate
    low = compute_credible_interval(
        np.maximum(successes, _MIN_POSITIVE), size - successes + 1, confidence
    )[0]
    high = compute_credible_interval(
        successes + 1, np.maximum(size - successes, _MIN_POSITIVE), confidence
    )[1]
    width: Array = high - low
    return width


def compute_mean_width(standard_deviation: Array, confidence: float, size: Array) -> Array:
    """Return the width of Student's t interval for a mean."""
    width: Array = (
        2 * _compute_critical_value(size, confidence) * standard_deviation / np.sqrt(size)
    )
    return width


def find_size_for_width(compute_width: Callable[[Array], Array], width: Array) -> Array:
    """Return the smallest sample size whose interval is at most `width` wide."""
    return _find_min_size(lambda size: compute_width(size) <= width)


def _find_min_size(is_sufficient: Callable[[Array], Array]) -> Array:
    """Return, elementwise, the smallest size of at least 2 for which `is_sufficient` is true."""
    upper_bound = 2.0
    while not (sufficient_mask := is_sufficient(np.array(upper_bound))).all():
        if upper_bound == MAX_COUNT:
            raise OptionError(
                "The required size is more than 10^15 items. Increase width or difference."
            )
        upper_bound = min(16 * upper_bound, MAX_COUNT)
    return find_first_true(is_sufficient, np.full(sufficient_mask.shape, 2.0), upper_bound)


def _compute_critical_value(size: Operand, confidence: float) -> Array:
    """Return the two-sided critical value of Student's t with `size` - 1 degrees of freedom."""
    degrees_of_freedom = np.minimum(size - 1, _MAX_DEGREES_OF_FREEDOM)
    return np.asarray(special.stdtrit(degrees_of_freedom, (1 + confidence) / 2))
