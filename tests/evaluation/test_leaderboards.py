"""Ranks, many-pair tests, unequal groups, tasks, missing items and unpaired runs."""

import itertools

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats

import tallygram as tg

GROUP_SIZES = [231, 75, 44, 34, 32, 22, 22, 19, 10, 8, 2, 1]


def make_systems(score_matrix):
    return {f"s{index}": scores for index, scores in enumerate(score_matrix)}


def make_labels(rng, gold, accuracies):
    """Return a system's labels for each accuracy. A wrong label is drawn at random."""
    shape = (len(accuracies), len(gold))
    is_correct = rng.random(shape) < np.array(accuracies)[:, None]
    return np.where(is_correct, gold, rng.integers(gold.max() + 1, size=shape))


def test_ranks_follow_the_significant_differences():
    noise = np.random.default_rng(0).normal(size=60)
    systems = {"low": noise - 5, "tied": noise, "high": noise + 5, "also tied": noise[::-1]}
    actual = [
        (system.rank, system.rank_interval) for system in tg.evaluate("mean", systems).systems
    ]
    assert actual == [(4, (4, 4)), (2, (2, 3)), (1, (1, 1)), (2, (2, 3))]
    reversed_result = tg.evaluate("mean", systems, lower_is_better=True)
    assert [system.rank for system in reversed_result.systems] == [1, 2, 4, 2]
    assert reversed_result.higher_is_better is False
    baseline_result = tg.evaluate("mean", systems, baseline="low")
    assert [(system.rank, system.rank_interval) for system in baseline_result.systems] == actual


def test_error_rates_rank_the_lowest_score_first():
    result = tg.evaluate("wer", ["a b"] * 20, {"bad": ["x x"] * 20, "good": ["a b"] * 20})
    assert [system.rank_interval for system in result.systems] == [(2, 2), (1, 1)]
    with pytest.raises(tg.OptionError, match="lower_is_better contradicts accuracy"):
        tg.evaluate("accuracy", [0, 1], [0, 1], lower_is_better=True)


def test_many_pairs_of_means_get_the_paired_t_test():
    scores = np.random.default_rng(0).normal(np.arange(11)[:, None] / 10, size=(11, 80))
    comparisons = tg.evaluate("mean", make_systems(scores)).comparisons
    for comparison, (a, b) in zip(comparisons, itertools.combinations(scores, 2), strict=True):
        expected = stats.ttest_rel(a, b)
        assert (comparison.test, comparison.p_value) == ("paired t", approx(expected.pvalue))
        assert comparison.interval == approx(tuple(expected.confidence_interval()))
    permuted = tg.evaluate("mean", make_systems(scores), resamples=50).comparisons
    assert {comparison.test for comparison in permuted} == {"paired permutation"}


@pytest.mark.parametrize(("metric", "tolerance"), [("accuracy", 1e-12), ("f1", 0.03)])
def test_many_pairs_agree_with_each_pair_alone(metric, tolerance):
    rng = np.random.default_rng(0)
    gold = rng.integers(4, size=400)
    systems = make_systems(make_labels(rng, gold, np.linspace(0.6, 0.7, 11)))
    for actual in tg.evaluate(metric, gold, systems).comparisons[:4]:
        pair = {name: systems[name] for name in (actual.a, actual.b)}
        (expected,) = tg.evaluate(metric, gold, pair).comparisons
        assert actual.difference == approx(expected.difference)
        assert actual.standard_error == approx(expected.standard_error)
        assert actual.p_value == approx(expected.p_value, abs=tolerance)


def test_many_pairs_with_few_or_constant_differences_get_valid_p_values():
    scores = np.tile(np.arange(40.0), (11, 1))
    scores[1, :3] += 1
    scores[2] += 1
    sparse, constant, identical = tg.evaluate("mean", make_systems(scores)).comparisons[:3]
    assert (sparse.p_value, constant.p_value, identical.p_value) == (0.25, 2.0**-39, 1)
    assert identical.interval[0] < 0 < identical.interval[1]
    assert constant.interval[0] < -1 < constant.interval[1]


def test_unequal_groups_reduce_the_degrees_of_freedom():
    groups = np.repeat(range(12), GROUP_SIZES)
    scores = np.random.default_rng(0).normal(size=len(groups))
    jackknife_means = np.array([scores[groups != group].mean() for group in range(12)])
    expected_margin = stats.t.ppf(0.975, 3.33) * np.sqrt(11 * jackknife_means.var())
    interval = tg.evaluate("mean", scores, groups=groups).systems[0].interval
    assert np.ptp(interval) / 2 == approx(expected_margin, rel=1e-3)


def test_grouped_difference_interval_is_made_of_subset_means():
    groups = np.repeat(range(12), GROUP_SIZES)
    a, b = np.random.default_rng(0).normal(size=(2, len(groups)))
    subsets = np.array(list(itertools.product([0, 1], repeat=12)))[1:]
    subset_means = np.sort(subsets @ np.bincount(groups, a - b) / (subsets @ GROUP_SIZES))
    k = int(0.025 * 2**12)
    (comparison,) = tg.evaluate("mean", {"a": a, "b": b}, groups=groups).comparisons
    assert comparison.interval == approx((subset_means[k - 1], subset_means[-k]))


@pytest.mark.parametrize("metric", ["accuracy", "f1"])
@pytest.mark.parametrize(("group_count", "system_count"), [(4, 3), (7, 4), (25, 4), (12, 11)])
def test_grouped_intervals_agree_with_their_p_values(metric, group_count, system_count):
    rng = np.random.default_rng(group_count)
    for _ in range(4):
        groups = np.repeat(range(group_count), rng.integers(1, 40, size=group_count))
        gold = rng.integers(3, size=len(groups))
        systems = make_systems(make_labels(rng, gold, np.linspace(0.5, 0.9, system_count)))
        resamples = 199 if system_count < 11 else None
        result = tg.evaluate(metric, gold, systems, groups=groups, resamples=resamples)
        for comparison in result.comparisons:
            low, high = comparison.interval
            assert (low <= 0 <= high) == (comparison.p_value > 1 - 0.95)
            assert -1 <= low <= comparison.difference <= high <= 1


def test_estimated_sample_size_gives_the_requested_power():
    a, b = np.random.default_rng(0).normal([[0.2], [0]], size=(2, 200))
    result = tg.evaluate("mean", {"a": a, "b": b, "c": b + 1})
    size = result.estimate_sample_size("b", "a", power=0.9)
    noncentrality = abs((a - b).mean()) / (a - b).std(ddof=1) * size**0.5
    critical_value = stats.t.isf(0.05 / 3 / 2, size - 1)
    assert stats.nct.sf(critical_value, size - 1, noncentrality) == approx(0.9, abs=0.003)
    with pytest.raises(tg.OptionError, match="b: no system is named 'x'"):
        result.estimate_sample_size("a", "x")
    with pytest.raises(tg.OptionError, match="power must be"):
        result.estimate_sample_size("a", "b", power=80)
    with pytest.raises(tg.OptionError, match="finite and nonzero"):
        tg.evaluate("mean", {"a": a, "b": a}).estimate_sample_size("a", "b")


def test_the_average_over_task_categories_is_described():
    categories = {"a": "x", "b": "x", "c": "y"}
    result = tg.evaluate("mean", [1, 0] * 3, tasks=list("aabbcc"), task_categories=categories)
    assert "mean over 2 task categories" in str(result)
    assert "average over task categories" in str(tg.table([result]))


def test_standard_error_is_given_only_for_independent_items():
    scores = [1, 2, 3, 6]
    assert tg.evaluate("mean", scores).systems[0].standard_error == pytest.approx((14 / 12) ** 0.5)
    assert tg.evaluate("mean", scores, groups=list("aabb")).systems[0].standard_error is None


def test_an_empty_intersection_suggests_the_systems_to_exclude(write_file):
    item_ids = {"a": "1234", "b": "1234", "c": "123", "d": "9"}
    rows = [f"{model},{item_id},1\n" for model, ids in item_ids.items() for item_id in ids]
    path = write_file("scores.csv", "model,id,score\n" + "".join(rows))
    with pytest.raises(tg.TextError, match=r"3 systems share 3 items with --where 'model!=d'$"):
        tg.evaluate("mean", path, missing="common")


@pytest.mark.parametrize(
    ("header", "cause"), [("acc,other", "names a quantity"), ("bert,other", "binary and others")]
)
def test_columns_of_different_quantities_are_not_systems(write_file, header, cause):
    rows = "".join(f"{index % 2},{index / 20}\n" for index in range(20))
    path = write_file("scores.csv", f"{header}\n{rows}")
    with pytest.raises(tg.OptionError, match=cause):
        tg.evaluate("mean", path)
    assert len(tg.evaluate("mean", path, value=header.split(",")).systems) == 2


@pytest.mark.parametrize("name", ["latency", "cost_usd", "difficulty"])
def test_item_attributes_on_the_scores_scale_are_not_systems(write_file, name):
    path = write_file("scores.csv", f"bert,gpt,{name}\n0.1,0.2,0.3\n0.4,0.6,0.5\n")
    with pytest.raises(tg.OptionError, match=f"'{name}' names a quantity.*--value bert or"):
        tg.evaluate("mean", path)


@pytest.mark.parametrize("options", [{}, {"tasks": "task"}, {"tasks": "task", "groups": "topic"}])
def test_a_system_with_partial_credit_changes_no_other_result(write_file, options):
    scores = {"repeated": "011010" * 6, "single": "0111" * 3, "partial": ["0.5", "0.2"] * 6}
    rows = [
        f"{model},{index % 12},t{index % 2},g{index % 12 // 2},{int(index > 30) or score}\n"
        for model, values in scores.items()
        for index, score in enumerate(values)
    ]
    path = write_file("scores.csv", "model,id,task,topic,score\n" + "".join(rows))
    actual = tg.evaluate("mean", path, resamples=99, **options)
    expected = tg.evaluate("mean", path, where="model!=partial", resamples=99, **options)
    for index in range(2):
        assert actual.systems[index].interval == expected.systems[index].interval
    assert actual.comparisons[0].interval == expected.comparisons[0].interval


def test_a_system_selected_from_a_long_table_keeps_its_name(write_file):
    path = write_file("scores.csv", "model,id,score\na,1,1\na,2,0\nb,1,1\nb,2,1\n")
    (system,) = tg.evaluate("mean", path, where="model=a").systems
    assert (system.name, system.score) == ("a", 0.5)
