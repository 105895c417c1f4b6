"""The mean human score, estimated from a judge's scores of all items and human scores of some.

A judge is an automatic scorer, such as an LLM. This is the regression estimator of survey sampling,
also called prediction-powered inference. The human scores are regressed on the judge's, and the
line is evaluated at the judge's overall mean.
If the human-scored items are a random sample, the judge's bias does not affect the estimate.
"""

import math
from typing import NamedTuple

import numpy as np

from tallygram.kernels.arrays import Array
from tallygram.stats.ratio import compute_t_quantile
from tallygram.stats.wilson import compute_wilson_limits
lazy from tallygram.stats import proportions

MIN_HUMAN_LABELS = 3  # A line through fewer points has no residual variance.
# The weight of a pseudo-observation at each combination of extreme human and judge scores.
_BINARY_PSEUDOCOUNT = 1 / 2
_GRADED_PSEUDOCOUNT = 1 / 32
# With at most this many successes (or failures), Wilson's lower (or upper) limit undercovers, so
# it is extended to the exact binomial limit.
_MAX_RARE_COUNT = 3
_MAX_SAMPLE_Z = 4  # A sample whose mean has a larger z-score is treated as not random.


class JudgeRegression(NamedTuple):
    """One system's corrected mean. The arrays have shape (items,), with NaN for missing scores."""

    estimate: float
    smoothed_mean: float  # The human scores' mean, including the pseudo-observations.
    variance: float  # Infinite if the human scores are constant and unbounded.
    label_count: int
    success_count: int | None  # The number of labels at the upper bound; None if not binary.
    effective_label_count: float  # The labels needed for this variance without a judge.
    correlation: float | None  # Between the human and the judge's scores.
    predictions: Array  # The regression line at each judge's score, minus `estimate`.
    residuals: Array  # The human score minus the regression line.


def fit_judge_regression(
    judge_scores: Array, human_scores: Array, bounds: tuple[float, float]
) -> JudgeRegression:
    """Regress `human_scores` on `judge_scores`, with a slope of at least 0.

    Both have shape (items,), with NaN for a missing score. Every item with a human score has a
    judge's score. `bounds` are the lowest and highest possible human scores, and may be infinite.
    """
    is_labelled = ~np.isnan(human_scores)
    human, judge = human_scores[is_labelled], judge_scores[is_labelled]
    all_judge_scores = judge_scores[~np.isnan(judge_scores)]
    low = bounds[0] if math.isfinite(bounds[0]) else human.min()
    high = bounds[1] if math.isfinite(bounds[1]) else human.max()
    is_binary = bool(((human == low) | (human == high)).all())
    pseudocount = _BINARY_PSEUDOCOUNT if is_binary else _GRADED_PSEUDOCOUNT

    weights = np.concatenate([np.ones(len(human)), np.full(4, pseudocount)])
    total_weight = weights.sum()
    y = np.concatenate([human, [low, low, high, high]])
    x = np.concatenate([judge, [all_judge_scores.min(), all_judge_scores.max()] * 2])
    x_mean, y_mean = weights @ x / total_weight, weights @ y / total_weight
    x, y = x - x_mean, y - y_mean
    # If the judge's scores are constant, an infinite sum of squares makes the slope 0.
    x_sum_of_squares = weights @ x**2 if np.ptp(all_judge_scores) else math.inf
    slope = max(weights @ (x * y) / x_sum_of_squares, 0.0)

    residual_variance = weights @ (y - slope * x) ** 2 / (total_weight - 2)
    leverage = 1 / total_weight + (all_judge_scores.mean() - x_mean) ** 2 / x_sum_of_squares
    variance = residual_variance * leverage + slope**2 * all_judge_scores.var(ddof=1) / len(
        all_judge_scores
    )
    variance = variance if low < high else math.inf
    human_variance = weights @ y**2 / (total_weight - 1) / total_weight
    estimate = human.mean() + slope * (all_judge_scores.mean() - judge.mean())
    predictions = slope * (judge_scores - all_judge_scores.mean())
    return JudgeRegression(
        estimate=float(np.clip(estimate, *bounds)),
        smoothed_mean=float(y_mean),
        variance=float(variance),
        label_count=len(human),
        success_count=int((human == high).sum()) if is_binary else None,
        effective_label_count=len(human) * (float(human_variance / variance) if low < high else 1),
        correlation=float(np.corrcoef(human, judge)[0, 1])
        if np.ptp(human) and np.ptp(judge)
        else None,
        predictions=predictions,
        residuals=human_scores - estimate - predictions,
    )


def compute_judge_limits(
    regression: JudgeRegression, bounds: tuple[float, float], confidence: float
) -> tuple[float, float]:
    """Return the confidence interval of the corrected mean: Student's t, or Wilson's if bounded."""
    estimate, (low, high) = regression.estimate, bounds
    quantile = compute_t_quantile((1 + confidence) / 2, regression.label_count - 2)
    margin = quantile * math.sqrt(regression.variance)
    if math.isinf(high - low):
        return max(estimate - margin, low), min(estimate + margin, high)
    # The variance was estimated at the smoothed mean, which never lies on a bound.
    binomial_variance = (regression.smoothed_mean - low) * (high - regression.smoothed_mean)
    limits = compute_wilson_limits((estimate - low) / (high - low), margin**2 / binomial_variance)
    lower_rate, upper_rate = map(float, limits)
    if (success_count := regression.success_count) is not None:
        label_count = regression.label_count
        exact_rates = proportions.compute_interval("exact", success_count, label_count, confidence)
        if success_count <= _MAX_RARE_COUNT:
            lower_rate = min(lower_rate, float(exact_rates[0]))
        if label_count - success_count <= _MAX_RARE_COUNT:
            upper_rate = max(upper_rate, float(exact_rates[1]))
    return (
        min(low + (high - low) * max(lower_rate, 0), estimate),
        max(low + (high - low) * min(upper_rate, 1), estimate),
    )


def is_unrepresentative(judge_scores: Array, sample_mask: Array) -> bool:
    """Return whether the judge's mean on `sample_mask` is implausible for a random sample."""
    standard_error = np.nanstd(judge_scores) / math.sqrt(sample_mask.sum())
    deviation = abs(judge_scores[sample_mask].mean() - np.nanmean(judge_scores))
    return bool(deviation > _MAX_SAMPLE_Z * standard_error > 0)


def compute_difference_variance(a: JudgeRegression, b: JudgeRegression) -> float:
    """Return the variance of `a.estimate - b.estimate`.

    The estimates covary through the items that the judge scored for both systems, and through
    those with human scores for both. The two human samples may be equal, overlap or be disjoint.
    """
    covariance = 0.0
    for terms_a, terms_b in [(a.predictions, b.predictions), (a.residuals, b.residuals)]:
        count_a, count_b = (np.count_nonzero(~np.isnan(terms)) for terms in (terms_a, terms_b))
        covariance += np.nansum(terms_a * terms_b) / (count_a * count_b)
    return a.variance + b.variance - 2 * float(covariance)
