"""The systems' scores, ranks and pairwise comparisons, from their per-item statistics."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from tallygram.errors import OptionError
from tallygram.evaluation.design import Partition, SamplingDesign
from tallygram.evaluation.estimators.base import Estimator, SystemPair, index_pairs
from tallygram.evaluation.estimators.pooled import PooledEstimator
from tallygram.evaluation.metrics.measurement import Measurement
from tallygram.evaluation.scores import Comparison, SubsetScore, SystemScore
from tallygram.kernels.arrays import Array
from tallygram.stats.intervals import Bootstrap
from tallygram.stats.paired import apply_holm_correction
from tallygram.stats.ranks import compute_rank_intervals, compute_ranks
from tallygram.stats.resampling import ResamplingOptions
lazy from tallygram.evaluation.estimators.judge import JudgeEstimator
lazy from tallygram.evaluation.estimators.macro import MacroEstimator, convert_tasks_to_classes
lazy from tallygram.evaluation.estimators.unpaired import UnpairedEstimator

MAX_RESAMPLES = 10**7
MAX_SYSTEMS = 500  # The limit for comparing all pairs, whose number is quadratic.
MAX_PERMUTED_PAIRS = 45  # All pairs of 10 systems. More pairs get analytic tests by default.


class InferenceOptions(NamedTuple):
    """The options of `evaluate` that affect intervals and tests. `evaluate` documents them."""

    confidence: float = 0.95
    baseline: str | None = None
    uses_bootstrap: bool = False
    resamples: int | None = None
    seed: int = 0
    threads: int = 1
    # Per system, an array of shape (items,) with NaN for the items that people did not score.
    human_scores: Mapping[str, Array] | None = None
    human_bounds: tuple[float, float] | None = None


class InferenceResult(NamedTuple):
    systems: tuple[SystemScore, ...]
    comparisons: tuple[Comparison, ...]
    resample_count: int  # Of each permutation test.


def run_inference(
    measurement: Measurement, design: SamplingDesign, options: InferenceOptions
) -> InferenceResult:
    """Score and rank every system, and compare all pairs or each system with the baseline."""
    names, confidence = list(measurement.systems), options.confidence
    if design.groups and len(design.groups.names) == len(design.groups.indices):
        design = design._replace(groups=None)  # Each item is its own group.
    pairs = _list_system_pairs(names, options.baseline)
    is_analytic = options.resamples is None and len(pairs) > MAX_PERMUTED_PAIRS
    resample_count = options.resamples or _choose_resample_count(
        0 if is_analytic else len(pairs), confidence
    )
    estimator = _make_estimator(measurement, design, options, resample_count)
    estimates = {name: estimator.estimate_score(name) for name in names}
    scores = {name: estimate.score for name, estimate in estimates.items()}
    comparisons = rank_comparisons = _compare_systems(
        measurement, estimator, scores, pairs, confidence, is_analytic=is_analytic
    )
    if options.baseline is not None and 2 < len(names) <= MAX_SYSTEMS:
        # Ranks need the tests of all pairs, but not their intervals.
        test_options = options._replace(uses_bootstrap=False)
        rank_comparisons = _compare_systems(
            measurement,
            _make_estimator(measurement, design, test_options, resample_count),
            scores,
            _list_system_pairs(names, None),
            confidence,
            is_analytic=True,
        )
    ranks, rank_intervals = _rank_systems(scores, rank_comparisons, measurement.higher_is_better)

    systems = []
    for name, rank, (best_rank, worst_rank) in zip(names, ranks, rank_intervals, strict=True):
        system, (score, interval, details, standard_error) = (
            measurement.systems[name],
            estimates[name],
        )
        has_task_scores = design.tasks is not None and options.human_scores is None
        systems.append(
            SystemScore(
                name=name,
                score=score,
                interval=interval.limits,
                interval_method=interval.method,
                details={**system.details, **details},
                note=" ".join(filter(None, [system.note, interval.note])) or None,
                rank=rank,
                rank_interval=(best_rank, worst_rank),
                items=measurement.count_items(name),
                tasks=score_subsets(measurement, name, design.tasks, confidence, design.groups)
                if design.tasks and has_task_scores
                else (),
                standard_error=standard_error,
            )
        )
    return InferenceResult(tuple(systems), tuple(comparisons), resample_count)


def score_subsets(
    measurement: Measurement,
    name: str,
    subsets: Partition,
    confidence: float,
    groups: Partition | None = None,
) -> tuple[SubsetScore, ...]:
    """Return the score of the system `name` on each subset in which it has an item.

    The independent units within a subset are its items, or its `groups` if those are set.
    """
    system, scores = measurement.systems[name], []
    for subset_name, item_indices in subsets.iterate_subsets():
        item_indices = system.select_present_items(item_indices)
        if not len(item_indices):
            continue
        statistics = system.statistics.take_units(item_indices)
        subset_system = system._replace(statistics=statistics, presence_mask=None)
        estimate = PooledEstimator(
            measurement._replace(systems={name: subset_system}),
            groups and groups.select_items(item_indices),
            confidence,
            ResamplingOptions(),
        ).estimate_score(name)
        scores.append(
            SubsetScore(subset_name, estimate.score, estimate.interval.limits, len(item_indices))
        )
    return tuple(scores)


def _make_estimator(
    measurement: Measurement, design: SamplingDesign, options: InferenceOptions, resample_count: int
) -> Estimator:
    confidence = options.confidence
    if not measurement.is_paired:
        _reject_bootstrap(options, "unpaired")
        return UnpairedEstimator(measurement, confidence)
    if options.human_scores is not None:
        _reject_bootstrap(options, "human_scores")
        return JudgeEstimator(measurement, options.human_scores, options.human_bounds, confidence)
    if design.tasks and design.is_macro_average:
        if design.groups is None:
            _reject_bootstrap(options, "a macro average over tasks")
            return MacroEstimator(measurement, design.tasks, design.task_categories, confidence)
        measurement = convert_tasks_to_classes(measurement, design.tasks)
    resampling = ResamplingOptions(resample_count, options.seed, options.threads)
    bootstrap = None
    if options.uses_bootstrap:
        # More pairs need more permutations, but must not change a system's interval.
        bootstrap_count = options.resamples or ResamplingOptions().resample_count
        bootstrap = Bootstrap(
            measurement.formula, resampling._replace(resample_count=bootstrap_count)
        )
    return PooledEstimator(measurement, design.groups, confidence, resampling, bootstrap)


def _reject_bootstrap(options: InferenceOptions, design_name: str) -> None:
    if options.uses_bootstrap:
        raise OptionError(
            f"interval='bootstrap' cannot be combined with {design_name}, which has its own "
            "interval method. Omit --interval."
        )


def _list_system_pairs(systems: Collection[str], baseline: str | None) -> list[SystemPair]:
    """Return each system paired with `baseline`, or all pairs if that is None."""
    if baseline is not None:
        return [(name, baseline) for name in systems if name != baseline]
    if len(systems) > MAX_SYSTEMS:
        raise OptionError(
            f"There are {len(systems):,} systems, and all pairs are compared for at most "
            f"{MAX_SYSTEMS}. Set --baseline. If these are items, write one per line."
        )
    return list(combinations(systems, 2))


def _choose_resample_count(test_count: int, confidence: float) -> int:
    """Return enough resamples for an adjusted p-value to reach half the significance level.

    The smallest adjusted p-value of a permutation test is about `test_count` / resamples.
    """
    return min(
        max(round(2 * test_count / (1 - confidence)), ResamplingOptions().resample_count),
        MAX_RESAMPLES,
    )


def _compare_systems(
    measurement: Measurement,
    estimator: Estimator,
    scores: Mapping[str, float],
    pairs: Sequence[SystemPair],
    confidence: float,
    *,
    is_analytic: bool,
) -> list[Comparison]:
    """Test each pair that has finite scores and a shared item, with Holm's adjustment."""
    item_counts = {
        (a, b): measurement.count_items(a, b) if measurement.is_paired else None
        for a, b in pairs
        if math.isfinite(scores[a] - scores[b])
    }
    pairs = [pair for pair, item_count in item_counts.items() if item_count != 0]
    if not pairs:
        return []
    estimates = estimator.estimate_differences(pairs, is_analytic=is_analytic)
    adjusted_p_values = apply_holm_correction([estimate.p_value for estimate in estimates])
    return [
        Comparison(
            a=a,
            b=b,
            difference=estimate.difference,
            interval=estimate.interval.limits,
            p_value=estimate.p_value,
            p_adjusted=p_adjusted,
            significant=p_adjusted <= 1 - confidence,
            test=estimate.test,
            interval_method=estimate.interval.method,
            standard_error=estimate.interval.standard_error,
            items=item_counts[a, b],
            degrees_of_freedom=estimate.degrees_of_freedom,
        )
        for (a, b), estimate, p_adjusted in zip(pairs, estimates, adjusted_p_values, strict=True)
    ]


def _rank_systems(
    scores: Mapping[str, float], comparisons: Sequence[Comparison], higher_is_better: bool | None
) -> tuple[list[int], list[list[int]]]:
    """Return each system's rank, and its best and worst plausible rank."""
    sign = -1 if higher_is_better is False else 1
    ranks = compute_ranks(sign * np.array(list(scores.values())))
    winners_and_losers = [
        (pair.a, pair.b) if sign * pair.difference > 0 else (pair.b, pair.a)
        for pair in comparisons
        if pair.significant
    ]
    winner_indices, loser_indices = index_pairs(list(scores), winners_and_losers).T
    return ranks.tolist(), compute_rank_intervals(ranks, winner_indices, loser_indices).tolist()
