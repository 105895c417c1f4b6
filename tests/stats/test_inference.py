"""The resampler, the paired test and the intervals that every metric shares."""

import itertools
import math

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats

import tallygram as tg
from tallygram.evaluation.metrics.averaging import make_class_average_formula
from tallygram.stats.resampling import (
    ALL_SUBSETS,
    BOOTSTRAP,
    RANDOM_SUBSETS,
    ResamplingOptions,
    compute_resampled_values,
)
from tallygram.stats.sufficient_statistics import SufficientStatistics

UPPER_LIMIT_0_OF_20 = 0.168433  # The upper 95% Clopper-Pearson limit for 0 successes in 20 trials.


def make_random_statistics(rng, unit_count, class_count):
    """Return random statistics, and the same counts as a dense (columns, classes, units) array."""
    dense_counts = rng.integers(4, size=(3, class_count, unit_count)) * rng.integers(
        2, size=(class_count, unit_count)
    )
    unit_indices, class_indices = np.nonzero(dense_counts.any(axis=0).T | (class_count == 1))
    return SufficientStatistics(
        dense_counts[:, class_indices, unit_indices],
        unit_indices.copy(),
        class_indices.copy(),
        unit_count,
        class_count,
    ), dense_counts


def compute_resampling_weights(scheme, unit_count, class_count, options):
    """Return weights of shape (resamples, units), by resampling an identity matrix."""
    statistics = SufficientStatistics.from_columns(np.eye(unit_count))._replace(
        class_count=class_count
    )
    return compute_resampled_values(statistics, scheme, lambda sums: sums[:, 0].T, options)


@pytest.mark.parametrize(
    "scheme",
    [RANDOM_SUBSETS, BOOTSTRAP, ALL_SUBSETS],
    ids=["random_subsets", "bootstrap", "all_subsets"],
)
@pytest.mark.parametrize(("unit_count", "class_count"), [(1, 1), (9, 1), (61, 3), (130, 1)])
def test_resampled_sums_are_weighted_sums(scheme, unit_count, class_count):
    unit_count = min(unit_count, 20) if scheme is ALL_SUBSETS else unit_count
    statistics, dense_counts = make_random_statistics(
        np.random.default_rng(unit_count), unit_count, class_count
    )
    weights = compute_resampling_weights(
        scheme, unit_count, class_count, ResamplingOptions(203, seed=5)
    )
    actual = compute_resampled_values(
        statistics, scheme, lambda sums: sums.transpose(2, 0, 1), ResamplingOptions(203, seed=5)
    )
    assert (actual == np.einsum("ru,cku->rck", weights, dense_counts)).all()


@pytest.mark.parametrize("class_count", [1, 2])
def test_resampling_weights_have_the_expected_distribution(class_count):
    subset_weights = compute_resampling_weights(
        RANDOM_SUBSETS, 70, class_count, ResamplingOptions(6000)
    )
    assert len(np.unique(subset_weights, axis=0)) == 6000
    assert subset_weights.mean(axis=0) == approx(0.5, abs=0.03)
    assert np.corrcoef(subset_weights.T) == approx(np.eye(70), abs=0.06)
    bootstrap_weights = compute_resampling_weights(
        BOOTSTRAP, 70, class_count, ResamplingOptions(6000)
    )
    assert (bootstrap_weights.sum(axis=1) == 70).all()
    assert (bootstrap_weights.mean(axis=0), bootstrap_weights.var()) == (
        approx(1, abs=0.06),
        approx(69 / 70, abs=0.02),
    )
    assert (
        len(
            np.unique(
                compute_resampling_weights(ALL_SUBSETS, 11, class_count, ResamplingOptions(2048)),
                axis=0,
            )
        )
        == 2048
    )


def test_units_are_selected_independently_across_chunks():
    unit_count = 3 * 4096 + 17
    sums = compute_resampled_values(
        SufficientStatistics.from_columns([np.ones(unit_count)]),
        RANDOM_SUBSETS,
        lambda sums: sums[0, 0],
        ResamplingOptions(4000),
    )
    assert (sums.mean(), sums.var()) == (
        approx(unit_count / 2, abs=3),
        approx(unit_count / 4, rel=0.08),
    )


@pytest.mark.parametrize(("scheme", "variance_factor"), [(RANDOM_SUBSETS, 1 / 4), (BOOTSTRAP, 1)])
def test_pooling_preserves_the_variance(scheme, variance_factor):
    # Sorted order is the worst case for pooling.
    values = np.sort(np.random.default_rng(0).exponential(size=100_003))
    values -= values.mean()
    statistics = SufficientStatistics.from_columns([values, np.ones(len(values))])
    sums = compute_resampled_values(
        statistics, scheme, lambda sums: sums[:, 0].T, ResamplingOptions(2000)
    )
    assert sums[:, 0].std() == approx((variance_factor * (values**2).sum()) ** 0.5, rel=0.05)
    assert sums[:, 1].mean() == approx(len(values) * variance_factor**0.5, rel=0.001)


def test_group_count_times_class_count_may_exceed_32_bits():
    statistics = SufficientStatistics(
        np.ones((1, 2)), np.arange(2), np.array([0, 99_999]), 2, 100_000
    )
    grouped = statistics.group_units(np.array([0, 50_000], np.int32), 50_001)
    assert (grouped.unit_indices.tolist(), grouped.class_indices.tolist()) == (
        [0, 50_000],
        [0, 99_999],
    )


def test_default_resample_count_can_reach_the_significance_level():
    systems = {name: np.arange(40.0) + shift for shift, name in enumerate("abc")}
    result = tg.evaluate("mean", systems, confidence=0.9999)
    assert (result.resamples, [comparison.significant for comparison in result.comparisons]) == (
        60_000,
        [True] * 3,
    )


@pytest.mark.parametrize("class_count", [1, 5])
def test_jackknife_leaves_out_each_unit(class_count):
    statistics, dense_counts = make_random_statistics(np.random.default_rng(0), 12, class_count)
    formula = make_class_average_formula("f1", "macro")
    expected = [
        formula.score_sums(np.delete(dense_counts, unit, 2).sum(2, keepdims=True))[0]
        for unit in range(12)
    ]
    assert formula.compute_jackknife_scores(statistics) == approx(expected)


def test_exact_permutation_test_matches_scipy():
    a, b = np.random.default_rng(0).integers(9, size=(2, 11)) / 10
    result = tg.evaluate("mean", {"a": a, "b": b}).comparisons[0]
    expected = stats.permutation_test([a - b], np.mean, permutation_type="samples").pvalue
    assert (result.p_value, result.test) == (approx(expected), "exact paired permutation")
    assert result.interval == approx(tuple(stats.ttest_rel(a, b).confidence_interval()))


def test_macro_f1_p_value_matches_enumerated_swaps():
    gold, a, b = np.random.default_rng(3).integers(3, size=(3, 9))

    def compute_macro_f1(output):
        labels = {*gold, *output}
        counts = [
            (sum((gold == label) & (output == label)), sum(gold == label) + sum(output == label))
            for label in labels
        ]
        return sum(2 * correct / total for correct, total in counts) / len(labels)

    swaps = np.array(list(itertools.product([False, True], repeat=9)))
    differences = np.array(
        [
            abs(
                compute_macro_f1(np.where(swap_mask, b, a))
                - compute_macro_f1(np.where(swap_mask, a, b))
            )
            for swap_mask in swaps
        ]
    )
    actual = tg.evaluate("f1", gold, {"a": a, "b": b}).comparisons[0].p_value
    assert actual == (differences >= differences[0] - 1e-12).mean()


def test_random_permutation_p_value_is_accurate_and_depends_only_on_the_seed():
    a = np.repeat([3.0, 2.0, 2.5], [4100, 3950, 20000])
    systems = {"a": a, "b": 5 - a}
    first, same_seed, other_seed = (
        tg.evaluate("mean", systems, seed=seed, threads=threads).comparisons[0].p_value
        for seed, threads in [(1, 1), (1, 3), (2, 1)]
    )
    assert first == same_seed != other_seed
    assert first == approx(stats.binomtest(4100, 8050).pvalue, abs=0.01)
    assert tg.evaluate("mean", {"a": a, "b": a + 1}, resamples=99).comparisons[0].p_value == 0.01


def test_holm_correction_and_baseline_comparisons():
    gold = [1] * 40
    systems = {
        name: [1] * correct + [0] * (40 - correct)
        for name, correct in zip("abc", (40, 34, 30), strict=True)
    }
    result = tg.evaluate("accuracy", gold, systems)
    actual = [
        (comparison.a, comparison.b, comparison.p_value, comparison.p_adjusted)
        for comparison in result.comparisons
    ]
    assert actual == [
        ("a", "b", approx(2**-5), approx(2 * 2**-5)),
        ("a", "c", approx(2**-9), approx(3 * 2**-9)),
        ("b", "c", approx(2**-3), approx(2**-3)),
    ]
    assert "support that a is better than c, and show no other difference" in result.conclusion
    assert "c is better" not in tg.evaluate("error-rate", gold, systems).conclusion
    baseline_comparisons = tg.evaluate("accuracy", gold, systems, baseline="c").comparisons
    assert [
        (comparison.a, comparison.b, comparison.difference) for comparison in baseline_comparisons
    ] == [
        ("a", "c", 0.25),
        ("b", "c", approx(0.1)),
    ]


@pytest.mark.parametrize("interval", ["jackknife", "bootstrap"])
def test_perfect_score_on_twenty_items_gets_the_exact_interval(interval):
    labels, texts = ["x", "y"] * 10, ["a b c d e"] * 20
    for metric, items in [("error-rate", labels), ("wer", texts), ("cer", texts)]:
        actual = tg.evaluate(metric, items, items, interval=interval).systems[0].interval
        assert actual == approx((0, UPPER_LIMIT_0_OF_20), abs=1e-6)
    for metric, items, max_score in [
        ("accuracy", labels, 1),
        ("f1", labels, 1),
        ("bleu", texts, 100),
    ]:
        low, high = tg.evaluate(metric, items, items, interval=interval).systems[0].interval
        assert (low / max_score, high / max_score) == approx((1 - UPPER_LIMIT_0_OF_20, 1), abs=1e-6)
    assert tg.evaluate("mean", [0] * 20).systems[0].interval == approx(
        (0, UPPER_LIMIT_0_OF_20), abs=1e-6
    )


INPUTS_BY_METRIC = {
    "accuracy": (list("abcab"), list("abcbb")),
    "f1": (list("abcab"), list("abcbb")),
    "wer": (["a b", "c d e"] * 20, ["a x", "c d e"] * 20),
    "bleu": (["a b c d e", "c d e f"] * 20, ["a b c d x", "c d e f"] * 20),
    "spans": ([["B-X", "O"], ["B-Y", "I-Y"]], [["B-X", "O"], ["B-Y", "O"]]),
    "mean": (None, [0.5, 2.5, 1.0]),
}


@pytest.mark.parametrize("metric", INPUTS_BY_METRIC)
def test_identical_outputs_have_p_value_one(metric):
    gold, output = INPUTS_BY_METRIC[metric]
    pair = tg.evaluate(metric, gold, {"a": output, "b": output}).comparisons[0]
    assert (pair.p_value, pair.p_adjusted, pair.difference) == (1, 1, 0)
    assert -math.inf < pair.interval[0] < 0 < pair.interval[1] < math.inf


@pytest.mark.parametrize(
    ("both", "only_a", "only_b", "neither", "p_value"),
    [(70, 8, 0, 22, 0.0078125), (9, 15, 5, 1, 0.0413894653)],
)
def test_binary_outcomes_use_mcnemar_test(both, only_a, only_b, neither, p_value):
    a, b = (
        np.repeat(correct, [both, only_a, only_b, neither])
        for correct in ([1, 1, 0, 0], [1, 0, 1, 0])
    )
    for result in (
        tg.evaluate("accuracy", [1] * len(a), {"a": a, "b": b}),
        tg.evaluate("recall", [1] * len(a) + [0], {"a": [*a, 1], "b": [*b, 0]}, positive=1),
        tg.evaluate("mean", {"a": a, "b": b}),
    ):
        (pair,) = result.comparisons
        assert (pair.p_value, pair.test) == (approx(p_value, abs=1e-10), "exact McNemar")
        assert result.systems[0].interval == tg.estimate(both + only_a, len(a)).interval


def test_paired_interval_matches_bonett_and_price():
    a, b = (np.repeat(correct, [1, 1, 7, 12]) for correct in ([1, 1, 0, 0], [1, 0, 1, 0]))
    # The method adds 1 to each discordant count (1 and 7), and 2 to the 21 items.
    center, margin = (2 - 8) / 23, 1.959964 * math.sqrt((10 / 23 - (6 / 23) ** 2) / 23)
    actual = tg.evaluate("mean", {"a": a, "b": b}).comparisons[0].interval
    assert actual == approx((center - margin, center + margin))


@pytest.mark.parametrize("metric", ["accuracy", "f1", "wer", "chrf"])
def test_duplicates_within_a_group_do_not_narrow_the_interval(metric):
    gold, output = list("aaaaabbbbb"), list("aaaabbbbaa")
    ungrouped = tg.evaluate(metric, gold, output).systems[0].interval
    grouped = tg.evaluate(metric, gold * 10, output * 10, groups=list(range(10)) * 10)
    assert (grouped.systems[0].interval, grouped.units, grouped.items) == (
        approx(ungrouped),
        10,
        100,
    )
    assert (
        np.ptp(tg.evaluate(metric, gold * 10, output * 10).systems[0].interval)
        < np.ptp(ungrouped) / 2
    )


def test_groups_are_permuted_as_units():
    systems, groups = {"a": [1] * 40, "b": [0] * 40}, np.repeat(range(4), [5, 10, 10, 15])
    assert tg.evaluate("accuracy", [1] * 40, systems, groups=groups).comparisons[0].p_value == 1 / 8


def test_small_or_zero_variance_samples_get_widened_intervals():
    def evaluate_wer(gold, output):
        return tg.evaluate("wer", gold, output).systems[0]

    zero_variance = evaluate_wer(["a b c d e"] * 20, ["a b c d x"] * 20)
    assert zero_variance.interval == approx(
        (0.2 * (1 - UPPER_LIMIT_0_OF_20), 0.2 + 0.8 * UPPER_LIMIT_0_OF_20), abs=1e-6
    )
    assert "widened" in zero_variance.note
    assert evaluate_wer(["a b"], ["a x"]).interval == approx((0.0125, 0.9875))
    assert evaluate_wer(["a"] * 9, ["x y z"] * 9).interval[1] > 3
    long_references = ["a " * 1000] * 3
    low_variance = evaluate_wer(
        long_references, ["x " * n + "a " * (1000 - n) for n in (200, 200, 201)]
    )
    assert low_variance.interval[0] < 0.1 < 0.7 < low_variance.interval[1]
    assert tg.evaluate("mean", [0.1] * 9).systems[0].interval == (-math.inf, math.inf)
    bounded = tg.evaluate("mean", [3] * 20, bounds=(1, 5)).systems[0].interval
    assert bounded == approx((3 - 2 * UPPER_LIMIT_0_OF_20, 3 + 2 * UPPER_LIMIT_0_OF_20), abs=1e-5)
    assert tg.evaluate("precision", [0, 1], [0, 0], positive=1).systems[0].interval == (0, 1)


def test_sentences_without_spans_do_not_narrow_the_interval():
    tags = [["B-X"]] * 6
    unpadded, padded = (
        tg.evaluate("spans", sentences, sentences).systems[0]
        for sentences in (tags, tags + [["O"]] * 500)
    )
    assert unpadded.interval == padded.interval


def test_intervals_contain_the_score_and_have_positive_width():
    rng = np.random.default_rng(0)
    for trial in range(150):
        unit_count = rng.integers(1, 9)
        gold, a, b = (
            [" ".join(rng.choice(list("ab"), rng.integers(1, 6))) for _ in range(unit_count)]
            for _ in range(3)
        )
        metric = ["accuracy", "f1", "wer", "bleu", "chrf"][trial % 5]
        if metric in ("accuracy", "f1"):
            gold, a, b = ([text[0] for text in texts] + ["a"] for texts in (gold, a, b))
        interval = ["jackknife", "bootstrap"][trial % 2]
        result = tg.evaluate(metric, gold, {"a": a, "b": b}, interval=interval, resamples=200)
        (pair,) = result.comparisons
        for value, (low, high) in [
            (pair.difference, pair.interval),
            *((system.score, system.interval) for system in result.systems),
        ]:
            assert -math.inf < low <= value <= high < math.inf
            assert high - low > 0.01


def test_bootstrap_matches_scipy_bca():
    a, noise = np.random.default_rng(0).exponential(size=(2, 300)) ** 2
    result = tg.evaluate("mean", {"a": a, "b": a + noise}, interval="bootstrap")
    for actual, values in [(result.systems[0], a), (result.comparisons[0], -noise)]:
        expected = stats.bootstrap([values], np.mean, random_state=0).confidence_interval
        assert actual.interval == approx(tuple(expected), abs=0.04 * np.ptp(expected))


@pytest.mark.parametrize("vectorized", [False, True])
def test_custom_metric_matches_the_builtin_metric(vectorized):
    rng = np.random.default_rng(0)
    gold, a, b = ([list(rng.integers(2, size=n % 7 + 1)) for n in range(60)] for _ in range(3))
    custom_metric = tg.Metric(
        "agreement",
        score=lambda sums: sums[0] / sums[1],
        count=lambda truth, output: (np.equal(truth, output).sum(), len(truth)),
        bounds=(0, 1),
        vectorized=vectorized,
    )
    actual, expected = (
        tg.evaluate(metric, gold, {"a": a, "b": b}) for metric in (custom_metric, "tagging")
    )
    assert actual.comparisons == expected.comparisons
    assert [system.interval for system in actual.systems] == [
        system.interval for system in expected.systems
    ]


def test_custom_metric_accepts_precomputed_counts():
    rate = tg.Metric("rate", lambda sums: math.log(sums[0] / sums[1]))
    assert tg.evaluate(rate, [[1, 2], [3, 4], [4, 4]]).systems[0].score == math.log(0.8)
    with pytest.raises(tg.TextError, match="item 2"):
        tg.evaluate(rate, [[1, 2], [3]])
    with pytest.raises(tg.OptionError, match="one number, within its bounds"):
        tg.evaluate(tg.Metric("sum", sum, bounds=(0, 1)), [[1, 2]])
