"""Confidence intervals for a score that is a function of sums, and for a paired difference.

A unit is what is sampled independently, such as a sentence or a speaker.
"""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from tallygram.kernels.arrays import Array
from tallygram.stats.pseudocounts import compute_smoothed_variance
from tallygram.stats.ratio import compute_t_quantile
from tallygram.stats.resampling import BOOTSTRAP, ResamplingOptions, compute_resampled_values
from tallygram.stats.sufficient_statistics import (
    Formula,
    Interval,
    SufficientStatistics,
    compute_ratio,
)
from tallygram.stats.wilson import compute_wilson_limits
lazy from tallygram.stats import proportions
lazy from tallygram.stats.discordant_pairs import compute_paired_limits

type Limits = tuple[float, float]

# If unequal unit weights lower the degrees of freedom below this, the jackknife replaces
# `Formula.compute_interval`.
_MIN_FORMULA_DEGREES_OF_FREEDOM = 30


class DiscordantPairs(NamedTuple):
    """The numbers of units that only system a, or only b, gets right, and the number of units."""

    only_a: int
    only_b: int
    total: int


class Bootstrap:
    """Computes bootstrap scores, caching each system's for reuse in its comparisons."""

    def __init__(self, formula: Formula, options: ResamplingOptions) -> None:
        self._formula, self._options = formula, options
        # Keyed by id(). Each value references its statistics, so that the id is not reused.
        self._score_cache: dict[int, tuple[SufficientStatistics, Array]] = {}

    def copy_without_cache(self) -> Bootstrap:
        """Return a bootstrap with the same settings and an empty cache."""
        return Bootstrap(self._formula, self._options)

    def resample_scores(self, statistics: SufficientStatistics, unit_mask: Array) -> Array:
        """Return bootstrap scores over `unit_mask`, which must include all nonzero units."""
        is_cacheable = np.array_equal(unit_mask, statistics.compute_nonzero_mask())
        if is_cacheable and id(statistics) in self._score_cache:
            return self._score_cache[id(statistics)][1]
        scores = compute_resampled_values(
            statistics.select_units(unit_mask), BOOTSTRAP, self._formula.score_sums, self._options
        )
        if is_cacheable:
            self._score_cache[id(statistics)] = statistics, scores
        return scores


class _Statistic(NamedTuple):
    """A score or a difference of scores, with what the jackknife and the bootstrap need."""

    value: float
    jackknife_values: Array  # The value with each unit left out in turn.
    value_range: Limits  # The range of values that unsampled units could have.
    resample_values: Callable[[Bootstrap], Array]


def compute_score_interval(
    formula: Formula,
    all_statistics: SufficientStatistics,
    confidence: float,
    bootstrap: Bootstrap | None = None,
    degrees_of_freedom: float | None = None,
) -> Interval:
    """Return the confidence interval of one system's score. All-zero units are ignored.

    `formula.compute_interval` takes precedence, then the exact binomial interval for binary units,
    then the jackknife. If `bootstrap` is set, the BCa bootstrap replaces them where it is defined.
    `degrees_of_freedom` is for units of unequal weight. It defaults to the unit count minus 1.
    """
    nonzero_mask = all_statistics.compute_nonzero_mask()
    statistics = all_statistics.select_units(nonzero_mask)
    custom_interval = (
        formula.compute_interval(statistics, confidence) if formula.compute_interval else None
    )
    # `formula.compute_interval` assumes units of similar weight. Equal weights have
    # `unit_count - 1` degrees of freedom; the further 0.5 is a tolerance.
    has_dominant_units = degrees_of_freedom is not None and degrees_of_freedom < min(
        _MIN_FORMULA_DEGREES_OF_FREEDOM, statistics.unit_count - 1.5
    )
    if custom_interval and not ((bootstrap or has_dominant_units) and custom_interval.limits):
        return custom_interval
    successes = _compute_success_mask(formula, statistics)
    if successes is not None and not (bootstrap and 0 < successes.sum() < statistics.unit_count):
        rates = proportions.compute_interval(
            "exact", successes.sum(), statistics.unit_count, confidence
        )
        # Map each limit of the success rate to a score, by passing it as (successes, trials=1).
        low, high = formula.score(np.array([rates, (1, 1)])).tolist()
        return Interval((low, high), proportions.METHODS["exact"].title)
    score = formula.score_statistics(statistics)
    if not bootstrap and _uses_pseudocounts(formula, statistics):
        bounds = (formula.low, formula.high)
        return _compute_smoothed_interval(statistics.values[0], bounds, formula, confidence)
    statistic = _Statistic(
        score,
        formula.compute_jackknife_scores(statistics),
        (formula.low, _get_upper_bound(formula, score)),
        lambda resampler: resampler.resample_scores(all_statistics, nonzero_mask),
    )
    return _compute_resampling_interval(
        statistic,
        lambda margin: _apply_bounded_margin(formula, score, margin),
        confidence,
        bootstrap,
        degrees_of_freedom,
    )


def compute_difference_interval(
    formula: Formula,
    a: SufficientStatistics,
    b: SufficientStatistics,
    confidence: float,
    bootstrap: Bootstrap | None = None,
) -> Interval:
    """Return the confidence interval of a's score minus b's, measured on the same units."""
    if not bootstrap and (pairs := count_discordant_pairs(formula, a, b)):
        low, high, standard_error = map(float, compute_paired_limits(*pairs, confidence))
        return Interval((low, high), "Bonett-Price", standard_error=standard_error)
    unfiltered_a, unfiltered_b = a, b
    nonzero_mask = a.compute_nonzero_mask() | b.compute_nonzero_mask()
    a, b = a.select_units(nonzero_mask), b.select_units(nonzero_mask)
    if not bootstrap and _uses_pseudocounts(formula, a) and _uses_pseudocounts(formula, b):
        bounds = (-formula.max_difference, formula.max_difference)
        return _compute_smoothed_interval(a.values[0] - b.values[0], bounds, formula, confidence)
    score_a, score_b = (formula.score_statistics(a), formula.score_statistics(b))
    jackknife_a = formula.compute_jackknife_scores(a)
    jackknife_b = formula.compute_jackknife_scores(b)
    difference, magnitude = score_a - score_b, max(abs(score_a), abs(score_b))
    score_range = max_difference = _get_upper_bound(formula, max(score_a, score_b)) - formula.low
    if formula.can_exceed_high:
        max_difference = math.inf
    # Unbounded score: use the range observed among units.
    if math.isinf(score_range) and _has_variance(jackknife_a, magnitude):
        score_range = abs(difference) + a.unit_count * float(
            max(np.ptp(jackknife_a), np.ptp(jackknife_b))
        )
    jackknife_values = jackknife_a - jackknife_b
    if not _has_variance(jackknife_values, magnitude):
        jackknife_values = np.zeros(a.unit_count)

    def resample_differences(resampler: Bootstrap) -> Array:
        scores_a = resampler.resample_scores(unfiltered_a, nonzero_mask)
        differences: Array = scores_a - resampler.resample_scores(unfiltered_b, nonzero_mask)
        return differences

    def apply_margin(margin: float) -> Limits:
        return max(difference - margin, -max_difference), min(difference + margin, max_difference)

    statistic = _Statistic(
        difference, jackknife_values, (-score_range, score_range), resample_differences
    )
    return _compute_resampling_interval(statistic, apply_margin, confidence, bootstrap)


def count_discordant_pairs(
    formula: Formula, a: SufficientStatistics, b: SufficientStatistics
) -> DiscordantPairs | None:
    """Count the units that only one system gets right. None unless both are accuracies."""
    if (
        formula.score is not compute_ratio
        or not formula.is_binomial
        or (a.values[1] != b.values[1]).any()
    ):
        return None
    correct_a, correct_b = (
        _compute_success_mask(formula, statistics.select_units(statistics.compute_nonzero_mask()))
        for statistics in (a, b)
    )
    if correct_a is None or correct_b is None:
        return None
    return DiscordantPairs(
        int((correct_a & ~correct_b).sum()), int((correct_b & ~correct_a).sum()), len(correct_a)
    )


def _compute_success_mask(formula: Formula, statistics: SufficientStatistics) -> Array | None:
    """Return a mask of the correct units, or None unless units are binary and of equal weight."""
    if not formula.is_binomial or statistics.unit_count == 0:
        return None
    successes, trials = statistics.values
    is_correct: Array = successes == trials
    return (
        is_correct
        if (trials == trials[0]).all() and (is_correct | (successes == 0)).all()
        else None
    )


def _uses_pseudocounts(formula: Formula, statistics: SufficientStatistics) -> bool:
    """Return whether `formula` has a pseudocount and there are several units, each of one item."""
    return (
        formula.pseudocount > 0
        and statistics.unit_count > 1
        and bool((statistics.values[1] == 1).all())
    )


def _compute_smoothed_interval(
    values: Array, bounds: Limits, formula: Formula, confidence: float
) -> Interval:
    """Return the t interval of the mean of `values`, with a pseudo-observation at each bound."""
    count, mean = len(values), float(values.mean())
    standard_error = math.sqrt(
        compute_smoothed_variance(count, mean, count * values.var(), bounds, formula.pseudocount)
    )
    margin = compute_t_quantile((1 + confidence) / 2, count - 1) * standard_error
    center = (count * mean + formula.pseudocount * sum(bounds)) / (count + 2 * formula.pseudocount)
    low = max(min(center - margin, mean), bounds[0])
    high = min(max(center + margin, mean), bounds[1])
    return Interval((low, high), "smoothed t", standard_error=standard_error)


def _compute_resampling_interval(
    statistic: _Statistic,
    apply_margin: Callable[[float], Limits],
    confidence: float,
    bootstrap: Bootstrap | None,
    degrees_of_freedom: float | None = None,
) -> Interval:
    """Return a jackknife or BCa interval, widened if there is no variance or too few units."""
    value, jackknife_values, value_range, _ = statistic
    unit_count = len(jackknife_values)
    conservative_limits = _compute_conservative_limits(value, unit_count, value_range, confidence)
    if not _has_variance(jackknife_values, abs(value)):
        note = "The sample has no variance, so the interval is widened"
        if math.isinf(conservative_limits[1] - conservative_limits[0]):
            return Interval(
                conservative_limits, "widened", f"{note} without limit. Add units, or set bounds."
            )
        return Interval(
            conservative_limits, "widened", f"{note} to allow for units unlike those seen."
        )
    jackknife_error = math.sqrt((unit_count - 1) * float(jackknife_values.var()))
    quantile = compute_t_quantile((1 + confidence) / 2, degrees_of_freedom or unit_count - 1)
    low, high = apply_margin(quantile * jackknife_error)
    # 2^(1 - n) is the probability that all n units lie on the same side of the true median.
    if 2.0 ** (1 - unit_count) > 1 - confidence:
        if math.isinf(conservative_limits[1] - conservative_limits[0]):
            return Interval((low, high), "jackknife", standard_error=jackknife_error)
        note = "There are too few units to resample, so the interval is widened."
        widened_limits = min(low, conservative_limits[0]), max(high, conservative_limits[1])
        return Interval(widened_limits, "widened", note, jackknife_error)
    if bootstrap and (limits := _compute_bca_limits(statistic, confidence, bootstrap)):
        return Interval(limits, "BCa bootstrap", standard_error=jackknife_error)
    return Interval((low, high), "jackknife", standard_error=jackknife_error)


def _has_variance(jackknife_values: Array, magnitude: float) -> bool:
    """Return whether the jackknife values are finite and vary by more than rounding error."""
    if len(jackknife_values) < 2 or not np.isfinite(jackknife_values).all():
        return False
    return bool(np.ptp(jackknife_values) > 1e-14 * magnitude)


def _compute_conservative_limits(
    value: float, unit_count: int, value_range: Limits, confidence: float
) -> Limits:
    """Return limits that allow for a subpopulation with an extreme score that was never sampled.

    A subpopulation absent from n draws may still be a fraction 1 - t^(1/n) of the population,
    where t = (1 - confidence) / 2.
    """
    unsampled_fraction = 1 - ((1 - confidence) / 2) ** (1 / unit_count) if unit_count else 1.0
    low, high = value_range
    return value - unsampled_fraction * (value - low), value + unsampled_fraction * (high - value)


def _get_upper_bound(formula: Formula, score: float) -> float:
    """Return `formula.high`, or max(`formula.high`, 2 * `score`) if scores can exceed it."""
    return max(formula.high, 2 * score) if formula.can_exceed_high else formula.high


def _apply_bounded_margin(formula: Formula, score: float, margin: float) -> Limits:
    """Return score ± margin, skewed away from the formula's bounds.

    Between two finite bounds, this is Wilson's interval for the effective sample size: the one at
    which Wald's half-width equals `margin`. With one finite bound, it is the limit of that interval
    as the other bound goes to infinity.
    """
    low, high = formula.low, math.inf if formula.can_exceed_high else formula.high
    if not low < score < high or (math.isinf(low) and math.isinf(high)):
        return max(score - margin, low), min(score + margin, high)
    if math.isinf(high - low):
        shift = margin**2 / (2 * (score - (high if math.isinf(low) else low)))
        return score + shift - math.hypot(margin, shift), score + shift + math.hypot(margin, shift)
    variance_factor = margin**2 / ((score - low) * (high - score))
    limits = compute_wilson_limits((score - low) / (high - low), variance_factor)
    return float(low + (high - low) * limits[0]), float(low + (high - low) * limits[1])


def _compute_bca_limits(
    statistic: _Statistic, confidence: float, bootstrap: Bootstrap
) -> Limits | None:
    """Return Efron's (1987) bias-corrected and accelerated interval, or None if degenerate."""
    values, normal = statistic.resample_values(bootstrap), NormalDist()
    fraction_below = (
        float((values < statistic.value).mean() + (values <= statistic.value).mean()) / 2
    )
    if not (0 < fraction_below < 1 and np.isfinite(values).all()):
        return None
    influence = statistic.jackknife_values.mean() - statistic.jackknife_values
    acceleration = float((influence**3).sum() / (6 * (influence**2).sum() ** 1.5))
    bias, z = normal.inv_cdf(fraction_below), normal.inv_cdf((1 + confidence) / 2)
    quantile_levels = [normal.cdf(bias + w / (1 - acceleration * w)) for w in (bias - z, bias + z)]
    low, high = np.quantile(values, quantile_levels).tolist()
    return (low, high) if low <= statistic.value <= high and low < high else None
