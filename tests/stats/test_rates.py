"""The binomial, estimates, intervals, tests and power, checked against published values and SciPy.

The values are from Johansson's lecture "Statistical methods in NLP: Estimation" (2016), Newcombe
(Statistics in Medicine 17, 1998) and Brown, Cai and DasGupta (Statistical Science 16, 2001), or
were computed separately for their examples.
"""

import math
from fractions import Fraction

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy import special, stats

import tallygram as tg

METHODS = ("percentile", "wald", "wilson", "agresti-coull", "jeffreys", "exact")


def parse_rows(text):
    """Return the whitespace-separated numbers of each line as a list of floats."""
    return [[float(cell) for cell in line.split()] for line in text.strip().splitlines()]


def test_binomial_probabilities_match_published_values():
    assert tg.binomial(100, 0.08, exactly=10).probability == approx(0.1023550236, abs=1e-10)
    assert tg.binomial(100, 0.08, between=(5, 12)).probability == approx(0.8537829575, abs=1e-10)
    assert tg.binomial(100, 0.08, between=(6, 12)).probability == approx(0.7642430741, abs=1e-10)
    assert tg.binomial(20, 0.35, exactly=7).probability == approx(0.1844011864, abs=1e-10)
    assert tg.binomial(25, 0.85, quantile=[0.025, 0.975]).quantile.tolist() == [17, 24]
    assert tg.binomial(25, 0.85, at_most=17).probability == approx(0.025468, abs=1e-6)
    assert tg.binomial(25, 0.85, between=(18, 24)).probability == approx(0.9573345516, abs=1e-10)
    central_range = tg.binomial(25, 0.85)
    assert (central_range.low, central_range.high) == (17, 24)
    assert central_range.probability == approx(0.9748293302, abs=1e-10)


@pytest.mark.parametrize("n", [0, 1, 7, 40, 300])
@pytest.mark.parametrize("p", [0, 1e-3, 0.25, 0.5, 0.9, 1])
def test_probabilities_equal_exact_fractions(n, p):
    rate, counts = Fraction(p), np.arange(n + 2)
    masses = [math.comb(n, k) * rate**k * (1 - rate) ** (n - k) for k in range(n + 1)] + [0]
    for option, expected in [
        ("exactly", masses),
        ("at_most", np.cumsum(masses)),
        ("at_least", np.cumsum(masses[::-1])[::-1]),
    ]:
        actual = tg.binomial(n, p, **{option: counts}).probability
        assert actual == approx(np.array(expected, float), rel=1e-10, abs=1e-280), option


def test_quantiles_are_exact_at_cumulative_probabilities_and_bounds():
    probabilities = [0, 1 / 16, 5 / 16, 0.5, 11 / 16, 15 / 16, 1]
    assert tg.binomial(4, 0.5, quantile=probabilities).quantile.tolist() == [0, 0, 1, 2, 2, 3, 4]
    assert tg.binomial(9, [0, 1], quantile=1).quantile.tolist() == [0, 9]


def test_huge_counts_preserve_precision():
    n = 10**14
    assert tg.binomial(n, 0.5, exactly=n // 2).probability == approx((2 / math.pi / n) ** 0.5)
    assert tg.estimate(3, n).interval == approx(
        stats.chi2.ppf([0.025, 0.975], [6, 8]) / 2 / n, rel=1e-9, abs=0
    )
    assert tg.test(n // 2 + 10**7, n, differs_from=0.5).p_value == approx(0.0455, abs=1e-4)


@pytest.mark.parametrize(
    ("n", "rate_in_eighths"), [(1100, 4), (1080, 4), (560, 2), (370, 1), (2600, 6)]
)
def test_tiny_tails_preserve_precision(n, rate_in_eighths):
    terms = [
        math.comb(n, k) * rate_in_eighths ** (n - k) * (8 - rate_in_eighths) ** k for k in range(80)
    ]
    expected = approx([sum(terms[: k + 1]) / 8**n for k in range(80)], rel=1e-9, abs=1e-305)
    failures, p = np.arange(80), rate_in_eighths / 8
    assert tg.binomial(n, p, at_least=n - failures).probability == expected
    assert tg.binomial(n, 1 - p, at_most=failures).probability == expected
    assert tg.binomial(n, p, at_least=n - 38).probability == approx(
        sum(terms[:39]) / 8**n, rel=1e-9, abs=0
    )


def test_point_estimates_match_published_values():
    actual = tg.estimate([7, 7, 10, 1432, 11], [50, 20, 1173766, 1752, 14]).estimate
    assert actual == approx([0.14, 0.35, 8.519585676e-6, 0.8173515982, 11 / 14], rel=1e-9)
    for x, n, mean, limits in [
        (7, 20, 0.363636, (0.181072, 0.569675)),
        (22, 38, 0.575, (0.420999, 0.721892)),
    ]:
        bayes = tg.estimate(x, n, estimator="bayes")
        assert (bayes.estimate, *bayes.interval) == approx((mean, *limits), abs=1e-6)
        assert tg.estimate(x, n, estimator="map", alpha=2).estimate == approx(bayes.estimate)


def test_report_describes_the_prior():
    mode = tg.estimate(2, 50, estimator="map", categories=1000)
    assert mode.estimate == approx(0.04)
    assert "joint posterior mode, with a Dirichlet prior of 1 for each of 1,000" in str(mode)
    assert "Dirichlet prior over 3" in str(tg.estimate([3, 5, 0], estimator="map", alpha=[2, 1, 3]))
    binary = tg.estimate(5, 100, estimator="map")
    assert ("mode, with a Beta(1, 1) prior" in str(binary), binary.note) == (True, None)


@pytest.mark.parametrize(
    ("count", "options", "cause"),
    [
        (5, {"estimator": "map", "categories": 200}, "all outcomes together"),
        ([0, 5], {"estimator": "map", "categories": 200}, "all outcomes together"),
        (5, {"estimator": "bayes", "alpha": 500, "interval": "exact"}, "estimate uses the prior"),
        (0, {"interval": "credible"}, "interval uses the prior"),
        (0, {"estimator": "bayes", "alpha": 0.001}, "so skewed"),
    ],
)
def test_an_estimate_outside_its_interval_is_explained(count, options, cause):
    result = tg.estimate(count, 100, **options)
    assert cause in result.note
    assert result.note in result.layout().sentences


def test_priors_give_the_expected_posterior_estimates():
    mode = tg.estimate(10, 1000, estimator="map", alpha=3, categories=50)
    assert mode.estimate == approx((10 + 2) / (1000 + 50 * 2))
    assert mode.interval == approx(stats.beta(13, 990 + 49 * 3).interval(0.95))
    assert tg.estimate(1, 4, estimator="bayes", alpha=2, beta=8).estimate == approx(3 / 14)
    assert tg.estimate(0, 20, estimator="map").interval == (0, approx(1 - 0.025 ** (1 / 21)))
    assert tg.estimate(0, 0, estimator="bayes").interval == approx((0.025, 0.975))
    assert tg.estimate([3, 5, 0]).estimate == approx([3 / 8, 5 / 8, 0])
    assert tg.estimate([3, 5, 0], estimator="map", alpha=[2, 1, 3]).estimate * 11 == approx(
        [4, 5, 2]
    )
    word_estimates = tg.estimate({"a": 3, "b": 5}, estimator="bayes", alpha=0.5, categories=4)
    assert (word_estimates.names, word_estimates.estimate.tolist()) == (("a", "b"), [0.35, 0.55])


# Each row: successes, trials, then the lower and upper limit of each method in `METHODS`.
@pytest.mark.parametrize(
    "row",
    parse_rows("""
22 38 .421053 .736842 .421967 .735927 .421923 .721475 .421764 .721634 .420984 .725384 .408214 .736902
11 14 .571429 1 .570776 1 .524108 .924286 .516820 .931574 .530976 .935665 .492024 .953421
7 20 .15 .55 .140963 .559037 .181192 .567146 .179926 .568411 .172276 .567766 .153909 .592189
7 50 .06 .24 .043822 .236178 .069508 .261862 .066374 .264996 .064872 .255325 .058192 .267396
1432 1752 .799087 .835046 .799259 .835444 .798571 .834743 .798558 .834756 .798744 .834912 .798448 .835186
0 20 0 0 0 0 0 .161125 0 .189810 0 .116639 0 .168433
20 20 1 1 1 1 .838875 1 .810190 1 .883361 1 .831567 1
0 100 0 0 0 0 0 .036993 0 .044412 0 .024745 0 .036217
"""),  # noqa: E501
    ids=lambda row: f"{row[0]:g}/{row[1]:g}",
)
def test_all_interval_methods_match_reference_values(row):
    x, n, *limits = row
    actual = [limit for name in METHODS for limit in tg.estimate(x, n, interval=name).interval]
    assert actual == approx(limits, abs=1e-6)
    assert tg.estimate(x, n).interval == tuple(actual[-2:])


def test_intervals_of_a_rare_event_match_reference_values():
    for name, limits in [
        ("percentile", (3.407834, 14.48330)),
        ("wilson", (4.627833, 15.68404)),
        ("exact", (4.085480, 15.66777)),
    ]:
        actual = np.array(tg.estimate(10, 1173766, interval=name).interval)
        assert actual * 1e6 == approx(limits, rel=1e-6)


@pytest.mark.parametrize(
    ("x", "n"), [(9090, 10089), (999, 10089), (1000, 10**9), (999, 10**8), (10**9 - 1000, 10**9)]
)
def test_exact_limits_are_correct_where_scipy_inverse_is_inaccurate(x, n):
    low, high = tg.estimate(x, n).interval
    rare_count = min(x, n - x)
    if x > rare_count:
        low, high = 1 - high, 1 - low
    assert stats.binom.pmf(np.arange(rare_count), n, low).sum() == approx(0.975, abs=1e-6)
    assert stats.binom.pmf(np.arange(rare_count + 1), n, high).sum() == approx(0.025, abs=1e-6)


@pytest.mark.parametrize("method", ["exact", "jeffreys"])
def test_inaccurate_beta_quantiles_are_recomputed(method, monkeypatch):
    counts = [(0, 20), (22, 38), (38, 38), (3, 10**12)]
    expected = [tg.estimate(*pair, interval=method).interval for pair in counts]
    monkeypatch.setattr(special, "betaincinv", lambda a, b, tail: 0.25 + 0 * a)
    monkeypatch.setattr(special, "betainccinv", lambda a, b, tail: np.nan * a)
    for pair, limits in zip(counts, expected, strict=True):
        assert tg.estimate(*pair, interval=method).interval == approx(limits, rel=1e-6, abs=0)


def test_intervals_match_newcombe():
    for x, n, *limits in parse_rows("""
        81 263 .2522 .3638 .2553 .3662 .2527 .3676
        15 148 .0527 .1500 .0624 .1605 .0578 .1617
        0 20 0 0 0 .1611 0 .1684
        1 29 0 .1009 .0061 .1718 .0009 .1776"""):
        actual = [tg.estimate(x, n, interval=name).interval for name in ("wald", "wilson", "exact")]
        assert np.ravel(actual) == approx(limits, abs=5e-5)
    for x1, n1, x2, n2, *limits in parse_rows("""
        56 70 48 80 .0524 .3339
        9 10 3 10 .1705 .8090
        6 7 2 7 .0582 .8062
        5 56 0 29 -.0381 .1926
        0 10 0 20 -.1611 .2775
        0 10 0 10 -.2775 .2775
        10 10 0 20 .6791 1"""):
        assert tg.test(x1, n1, against=(x2, n2)).interval == approx(limits, abs=5e-5)


def test_coverage_at_one_rate_matches_reference_values():
    for n, p, *expected in parse_rows("""
        14 .8 .9122 .9444 .9561 .9561 .9122 .9884
        20 .05 .6389 .6389 .9245 .9841 .9841 .9841
        25 .85 .8815 .8990 .9573 .9745 .9573 .9748
        38 .58 .9500 .9309 .9500 .9500 .9309 .9688
        50 .02 .6354 .6354 .9216 .9822 .9822 .9822
        100 .01 .6334 .6334 .9206 .9816 .9816 .9816
        100 .03 .9492 .8022 .9688 .9688 .9212 .9894
        100 .08 .9574 .8964 .9605 .9605 .9351 .9754
        1000 .001 .6317 .6317 .9198 .9811 .9811 .9811
        1000 .08 .9580 .9500 .9459 .9459 .9526 .9526"""):
        actual = [tg.coverage(int(n), p, interval=name).coverage for name in METHODS]
        assert actual == approx(expected, abs=5e-5), (n, p)


def test_coverage_over_all_rates_matches_reference_values():
    results_at_20, results_at_100 = (
        [tg.coverage(n, interval=name) for name in METHODS] for n in (20, 100)
    )
    assert [
        [result.coverage for result in results_at_20],
        [result.coverage for result in results_at_100],
        [result.least for result in results_at_100],
    ] == [
        approx(row, abs=5e-5)
        for row in parse_rows("""
            .8452 .8458 .9529 .9618 .9512 .9770
            .9259 .9222 .9511 .9555 .9499 .9646
            .0050 .0050 .8393 .9380 .8801 .9503""")
    ]


def test_wald_coverage_matches_brown_cai_and_dasgupta():
    """Each mapping is from the trial count to the coverage in units of 1e-4."""
    coverage_at_one_half = {
        17: 9510,
        20: 9586,
        25: 9567,
        30: 9572,
        35: 9590,
        37: 9530,
        42: 9564,
        44: 9512,
    }
    coverage_at_one_half |= {
        49: 9556,
        10: 8906,
        12: 8540,
        13: 9077,
        15: 8815,
        18: 9037,
        23: 9069,
        28: 9128,
    }
    coverage_at_one_half |= {33: 9199, 40: 9193}
    coverage_at_rare_rate = {591: 9449, 592: 7922, 954: 8516, 1279: 8753, 1583: 8886, 1876: 8983}
    for p, expected in [(0.5, coverage_at_one_half), (0.005, coverage_at_rare_rate)]:
        assert {
            n: round(1e4 * tg.coverage(n, p, interval="wald").coverage) for n in expected
        } == expected


@pytest.mark.parametrize("confidence", [0.5, 0.95, 0.999])
@pytest.mark.parametrize("n", [1, 2, 13, 250])
def test_default_interval_has_nominal_coverage_and_positive_width(n, confidence):
    low, high = tg.estimate(np.arange(n + 1), n, confidence=confidence).interval
    assert (low < high).all()
    # Coverage has its local minima at the rates just outside the intervals' limits.
    just_outside = np.concatenate([low - 1e-9, high + 1e-9]).clip(0, 1)
    assert tg.coverage(n, just_outside, confidence=confidence).least >= confidence


def test_threshold_p_values_match_reference_values():
    actual = tg.test([6, 7, 8, 10, 7], [100, 100, 100, 100, 50], above=0.03).p_value
    expected = [0.0808371289, 0.0312275094, 0.0106238089, 0.0008740585, 0.0007037346]
    assert actual == approx(expected, abs=1e-10)
    actual = tg.test([22, 11], [38, 14], differs_from=0.5).p_value
    assert actual == approx([0.4176921908, 0.0573730469], abs=1e-10)


def test_p_values_match_scipy():
    rng = np.random.default_rng(0)
    for _ in range(60):
        n, n2 = rng.integers(1, 10 ** rng.integers(1, 5, 2)).tolist()
        p = rng.choice([0, 0.5, 1, *rng.random(5)])
        x, x2 = rng.binomial([n, n2], rng.choice([p, 0.4])).tolist()
        for option, alternative in [
            ("above", "greater"),
            ("below", "less"),
            ("differs_from", "two-sided"),
        ]:
            expected = stats.binomtest(x, n, p, alternative).pvalue
            assert tg.test(x, n, **{option: p}).p_value == approx(expected, rel=1e-8, abs=1e-200)
            expected = stats.fisher_exact([[x, n - x], [x2, n2 - x2]], alternative).pvalue
            actual = tg.test(x, n, against=(x2, n2), alternative=alternative).p_value
            assert actual == approx(expected, rel=1e-8, abs=1e-200)


def test_sample_mean_and_standard_deviation_match_scipy():
    values = np.random.default_rng(0).uniform(3, 9, 25)
    result = tg.estimate(sample=values)
    assert (result.mean, result.standard_deviation) == approx((values.mean(), values.std(ddof=1)))
    assert result.standard_deviation_mle == approx(values.std())
    assert result.interval == approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))
    chi_squared_interval = values.std(ddof=1) * np.sqrt(24 / stats.chi2.ppf([0.975, 0.025], 24))
    assert result.standard_deviation_interval == approx(chi_squared_interval)
    assert tg.estimate(sample=[0.1] * 7).standard_deviation_interval == (0, math.inf)


def test_standard_deviation_interval_covers_skewed_data():
    """The chi-squared interval covers only about 70% of these samples."""
    samples = np.random.default_rng(0).exponential(size=(400, 100))
    limits = np.array([tg.estimate(sample=row).standard_deviation_interval for row in samples])
    assert ((limits[:, 0] <= 1) & (limits[:, 1] >= 1)).mean() > 0.91


def test_size_is_the_smallest_that_achieves_the_width():
    size = tg.power(width=0.1).size
    assert size == 402
    assert np.ptp(tg.estimate(201, size).interval) <= 0.1 < np.ptp(tg.estimate(200, 400).interval)
    assert tg.power(size=400, rate=0.9).width == approx(np.ptp(tg.estimate(360, 400).interval))
    assert tg.power(width=1, standard_deviation=2).size == 64


def compute_exact_power(p_values, masses):
    """Return the total probability of the outcomes that are significant at the 5% level."""
    return masses[p_values <= 0.05].sum()


def test_computed_sizes_achieve_the_requested_power():
    n = tg.power(difference=-0.3, rate=0.7).size
    x, y = np.mgrid[: n + 1, : n + 1]
    masses = stats.binom.pmf(x, n, 0.7) * stats.binom.pmf(y, n, 0.4)
    assert 0.79 < compute_exact_power(tg.test(x, n, against=(y, n)).p_value, masses) < 0.85

    n = tg.power(difference=0.1, disagreement=0.2).size
    x, y = np.mgrid[:80, :80]
    masses = stats.binom.pmf(x + y, n, 0.2) * stats.binom.pmf(x, x + y, 0.75)
    assert (
        0.79 < compute_exact_power(2 * stats.binom.cdf(np.minimum(x, y), x + y, 0.5), masses) < 0.85
    )

    n = tg.power(difference=0.05, threshold=0.1).size
    x = np.arange(n + 1)
    p_values = tg.test(x, n, differs_from=0.1).p_value
    assert 0.79 < compute_exact_power(p_values, stats.binom.pmf(x, n, 0.15)) < 0.85
    assert tg.power(difference=0.5, standard_deviation=1).size == 34  # From Cohen's tables.


@pytest.mark.parametrize(("size", "difference"), [(2, 5), (3, 1), (3, 3), (5, 1), (20_000, 0.02)])
def test_power_for_means_matches_simulated_t_test(size, difference):
    rng, sample_count = np.random.default_rng(0), 200_000
    means = rng.normal(difference, size**-0.5, sample_count)
    standard_errors = np.sqrt(rng.chisquare(size - 1, sample_count) / (size - 1) / size)
    simulated_power = np.mean(means / standard_errors > stats.t.ppf(0.975, size - 1))
    power = tg.power(size=size, difference=2 * difference, standard_deviation=2).power
    assert power == approx(simulated_power, abs=0.004)
    min_difference = tg.power(size=size, power=power, standard_deviation=2).difference
    assert min_difference == approx(2 * difference, 1e-4)


def test_size_difference_and_power_are_consistent():
    required_sizes = tg.power(difference=[0.01, 0.05], rate=0.8, power=0.9)
    assert tg.power(size=required_sizes.size, rate=0.8, power=0.9).difference == approx(
        [0.01, 0.05], 1e-3
    )
    powers = tg.power(size=required_sizes.size - 1, difference=[0.01, 0.05], rate=0.8).power
    assert (powers < 0.9).all()
    assert (required_sizes.power >= 0.9).all()
    assert math.isnan(tg.power(size=3).difference)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tg.estimate(38, 22), "count=38 exceeds total=22"),
        (lambda: tg.estimate(0, 0), "an integer from 1"),
        (lambda: tg.estimate(0.5, 10), "an integer from 0"),
        (lambda: tg.estimate(float("nan"), 10), "an integer"),
        (lambda: tg.estimate(1, 10**400), "an integer"),
        (lambda: tg.estimate(3), "count=3 requires total"),
        (lambda: tg.estimate([1, 2], [3, 4, 5]), "cannot be broadcast"),
        (lambda: tg.estimate(1, 2, interval="normal"), "Choose from exact"),
        (lambda: tg.estimate(1, 2, confidence=95), "like 0.95"),
        (lambda: tg.estimate(1, 2, alpha=2), "describes a prior"),
        (lambda: tg.estimate(0, 9, estimator="map", alpha=0.5), "at least 1"),
        (lambda: tg.estimate([1, 2, 3], estimator="bayes", categories=2), "from 3"),
        (lambda: tg.estimate(sample=[1]), "at least 2"),
        (lambda: tg.binomial(10, 8), "probability from 0 to 1"),
        (lambda: tg.binomial(10, 0.5, between=(5, 2)), "low <= high, got low=5, high=2"),
        (lambda: tg.binomial(10, 0.5, exactly=1, at_most=2), "one at a time"),
        (lambda: tg.coverage(10**9), "from 1 to 10000000,"),
        (lambda: tg.test(1, 2), "exactly one of"),
        (lambda: tg.test(10**12, 10**13, against=(10**12, 10**13)), "limited to"),
        (lambda: tg.power(), "one of --width"),
        (lambda: tg.power(difference=2), "like 0.02"),
        (lambda: tg.power(difference=0), "above 0"),
        (lambda: tg.power(width=1e-9), "more than 10"),
        (lambda: tg.power(size=9, threshold=0.1, disagreement=0.2), "different tests"),
    ],
)
def test_invalid_arguments_are_rejected(call, message):
    with pytest.raises(tg.TallygramError, match=message):
        call()
