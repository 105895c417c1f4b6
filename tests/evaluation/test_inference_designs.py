"""Inference over tasks, missing items and unpaired runs, from statistics built directly."""

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats

import tallygram as tg
from tallygram.evaluation.design import Partition, SamplingDesign
from tallygram.evaluation.inference import InferenceOptions, run_inference
from tallygram.evaluation.metrics.measurement import Measurement, SystemStatistics
from tallygram.stats.sufficient_statistics import (
    PADDED_PROPORTION,
    Formula,
    SufficientStatistics,
    compute_ratio,
)

MEAN = Formula(compute_ratio)
BOUNDED_MEAN = Formula(compute_ratio, 0.0, 1.0)
Z_975 = stats.norm.ppf(0.975)


def infer_ratios(numerators, denominators=1, formula=MEAN, design=None, is_paired=True, **options):
    """Run the inference on one row of `numerators` per system. NaN marks a missing item."""
    systems = {}
    for index, values in enumerate(numerators):
        is_present = ~np.isnan(values)
        systems[str(index)] = SystemStatistics(
            SufficientStatistics.from_columns([np.nan_to_num(values), is_present * denominators]),
            details={},
            presence_mask=None if is_present.all() else is_present,
        )
    measurement = Measurement("mean", formula, systems, None, {}, is_paired=is_paired)
    return run_inference(measurement, design or SamplingDesign(), InferenceOptions(**options))


def make_partition(sizes):
    return Partition(np.repeat(np.arange(len(sizes)), sizes), list(map(str, range(len(sizes)))))


def compute_smoothed_variance(values, bounds, pseudocount):
    """Return the variance of the mean, with the pseudo-observations as weighted values."""
    weights = np.r_[np.ones(len(values)), pseudocount, pseudocount]
    extended = np.r_[values, bounds]
    squares = weights @ (extended - np.average(extended, weights=weights)) ** 2
    return squares / (weights.sum() - 1) / len(values)


def test_macro_average_has_the_stratified_variance():
    tasks = make_partition([1, 4, 30])
    a, b = np.random.default_rng(0).random((2, 35))
    result = infer_ratios([a, b], formula=BOUNDED_MEAN, design=SamplingDesign(None, tasks, "macro"))
    system, comparison = result.systems[0], result.comparisons[0]
    for actual, values, bounds in [(system, a, (0, 1)), (comparison, a - b, (-1, 1))]:
        samples = np.split(values, [1, 5])
        mean = np.mean([sample.mean() for sample in samples])
        error = (
            sum(compute_smoothed_variance(sample, bounds, 0.25) for sample in samples) ** 0.5 / 3
        )
        assert actual.interval == approx((mean - Z_975 * error, mean + Z_975 * error))
    assert comparison.p_value == approx(2 * stats.norm.sf(abs(mean) / error))
    assert [(task.score, task.items) for task in system.tasks] == [
        (approx(sample.mean()), len(sample)) for sample in np.split(a, [1, 5])
    ]


def test_micro_average_and_a_single_task_equal_the_pooled_result():
    scores = np.random.default_rng(0).random((2, 20))
    expected = infer_ratios(scores).comparisons
    for sizes, average in [([5, 15], "micro"), ([20], "macro")]:
        design = SamplingDesign(None, make_partition(sizes), average)
        assert infer_ratios(scores, design=design).comparisons == expected


def test_categories_of_tasks_have_equal_weight():
    design = SamplingDesign(None, make_partition([2, 4, 2]), "macro", make_partition([6, 2]))
    scores = np.array([[1, 1, 0, 0, 0, 1, 0, 1], [np.nan, np.nan, 0, 0, 0, 1, 0, 0]])
    result = infer_ratios(scores, design=design)
    assert [system.score for system in result.systems] == approx([(5 / 8 + 1 / 2) / 2, 1 / 8])
    assert result.comparisons[0].difference == approx(1 / 4)
    assert [system.note is None for system in result.systems] == [True, False]


@pytest.mark.parametrize("has_groups", [False, True])
def test_macro_average_of_ratios_is_the_mean_of_the_task_ratios(has_groups):
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 30, size=60)
    errors = rng.binomial(lengths, np.repeat([0.1, 0.5], [20, 40]), size=(2, 60)).astype(float)
    groups = Partition(np.arange(60) % 10, list("abcdefghij"))  # Each spans both tasks.
    design = SamplingDesign(groups if has_groups else None, make_partition([20, 40]), "macro")
    result = infer_ratios(errors, lengths, design=design)
    expected = (
        errors[:, :20].sum(1) / lengths[:20].sum() + errors[:, 20:].sum(1) / lengths[20:].sum()
    ) / 2
    assert [system.score for system in result.systems] == approx(expected)
    assert result.comparisons[0].difference == approx(expected[0] - expected[1])
    assert 0.01 < np.ptp(result.systems[0].interval) < 0.15


@pytest.mark.parametrize("system_count", [3, 11])
@pytest.mark.parametrize("design_name", ["items", "groups", "tasks"])
@pytest.mark.parametrize("has_weights", [False, True])
def test_each_pair_is_compared_on_its_shared_items(system_count, design_name, has_weights):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(system_count, 60))
    weights = rng.integers(1, 4 if has_weights else 2, size=60)
    scores[0, :7] = scores[1, 50:] = scores[2, 7:] = np.nan
    is_shared = ~np.isnan(scores[0] + scores[1])

    def make_design(item_mask):
        partition = make_partition([5] * 12).select_items(item_mask)
        return {
            "items": SamplingDesign(),
            "groups": SamplingDesign(partition),
            "tasks": SamplingDesign(None, partition, "macro"),
        }[design_name]

    result = infer_ratios(scores, weights, design=make_design(np.ones(60, np.bool_)))
    complete_scores = np.nan_to_num(scores[:, is_shared])
    expected = infer_ratios(complete_scores, weights[is_shared], design=make_design(is_shared))
    for field in ("difference", "interval", "p_value", "items"):
        actual_value = getattr(result.comparisons[0], field)
        assert actual_value == approx(getattr(expected.comparisons[0], field))
    assert [system.items for system in result.systems[:3]] == [53, 50, 7]
    assert ("0", "2") not in [(pair.a, pair.b) for pair in result.comparisons]


def test_proportions_of_repeats_get_the_smoothed_interval():
    scores = np.array([[1] * 19 + [0.9], [1] * 20])
    result = infer_ratios(scores, formula=PADDED_PROPORTION)
    quantile = stats.t.ppf(0.975, 19)
    margin = quantile * compute_smoothed_variance(scores[0], (0, 1), 0.5) ** 0.5
    assert result.systems[0].interval == approx((20.4 / 21 - margin, 1))
    margin = quantile * compute_smoothed_variance(scores[0] - scores[1], (-1, 1), 0.5) ** 0.5
    assert result.comparisons[0].interval == approx((-0.1 / 21 - margin, -0.1 / 21 + margin))


def test_unpaired_runs_get_welch_test():
    rng = np.random.default_rng(0)
    a, b = rng.normal(1, 3, size=5), rng.normal(size=8)
    result = infer_ratios([a, b, np.array([0.5])], is_paired=False)
    expected = stats.ttest_ind(a, b, equal_var=False)
    assert result.comparisons[0].p_value == approx(expected.pvalue)
    assert result.comparisons[0].interval == approx(tuple(expected.confidence_interval()))
    assert [system.items for system in result.systems] == [5, 8, 1]
    single_run = result.comparisons[1]
    assert (single_run.p_value, single_run.interval) == (1, (-np.inf, np.inf))
    with pytest.raises(tg.OptionError, match="cannot be combined with unpaired"):
        infer_ratios([a, b], is_paired=False, uses_bootstrap=True)
