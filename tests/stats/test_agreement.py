"""Kappa and alpha, compared with published values, other libraries and their definitions."""

import math
from functools import partial

import numpy as np
import pytest
import reference_agreement as reference
from pytest import approx  # noqa: PT013

import tallygram as tg

LEVELS = ("nominal", "ordinal", "interval")


def make_ratings(seed, annotator_count, item_count=40, missing_rate=0.0):
    """Return correlated ratings from 0 to 3, of shape (annotators, items), with NaN if missing."""
    rng = np.random.default_rng(seed)
    ratings = rng.integers(0, 4, item_count) + rng.normal(0, 0.7, (annotator_count, item_count))
    return np.where(rng.random(ratings.shape) < missing_rate, np.nan, ratings.round().clip(0, 3))


def test_coefficients_on_the_hanna_dataset_match_known_values(data_directory):
    pandas = pytest.importorskip("pandas")
    path = data_directory / "results/hanna/ratings.csv.xz"
    columns = [f"complexity_human{number}" for number in (1, 2, 3)]
    alphas = [tg.agreement(path, columns=columns, level=level).alpha.score for level in LEVELS]
    assert alphas == approx([0.099504, 0.265823, 0.277917], abs=1e-6)
    kappas = [tg.agreement(path, columns=columns[:2], level=level).kappa.score for level in LEVELS]
    assert kappas == approx([0.124994, 0.210285, 0.298515], abs=1e-6)
    frame = pandas.read_csv(path)
    frame[columns[2]] = frame[columns[2]].where(frame.story % 2 == 1)
    result = tg.agreement(frame[columns], level="interval")
    assert (result.alpha.score, result.missing_ratings) == (approx(0.283709, abs=1e-6), 528)


@pytest.mark.parametrize("seed", range(4))
def test_cohen_kappa_matches_scikit_learn(seed):
    metrics = pytest.importorskip("sklearn.metrics")
    first, second = make_ratings(seed, 2) ** 2  # Ordinal weights use ranks, and not values.
    assert tg.agreement(first, second).kappa.score == approx(
        metrics.cohen_kappa_score(first, second)
    )
    for weights in ("linear", "quadratic"):
        actual = tg.agreement(first, second, level="ordinal", weights=weights)
        assert actual.kappa.score == approx(
            metrics.cohen_kappa_score(first, second, weights=weights)
        )
        assert actual.observed.score == approx(metrics.accuracy_score(first, second))


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("annotator_count", [2, 3, 7])
def test_alpha_matches_krippendorff(level, annotator_count):
    krippendorff = pytest.importorskip("krippendorff")
    ratings = make_ratings(annotator_count, annotator_count, missing_rate=0.3) ** 1.5
    expected = krippendorff.alpha(ratings, level_of_measurement=level)
    assert tg.agreement(ratings, level=level).alpha.score == approx(expected)


def test_fleiss_kappa_matches_nltk():
    """NLTK names Fleiss' kappa after Scott's pi, which it generalizes."""
    agreement = pytest.importorskip("nltk.metrics.agreement")
    ratings = make_ratings(0, 5)
    task = agreement.AnnotationTask(
        [(*indices, label) for indices, label in np.ndenumerate(ratings)]
    )
    result = tg.agreement(ratings)
    assert (result.kappa.score, result.observed.score) == approx((task.pi(), task.avg_Ao()))
    assert result.kappa.name == "Fleiss' kappa"


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(("annotator_count", "group_size"), [(2, 1), (2, 2), (3, 2)])
def test_intervals_match_a_jackknife_by_recomputation(level, annotator_count, group_size):
    ratings = make_ratings(1, annotator_count, 20)
    ratings[2:, ::3] = np.nan
    table = {f"rater{index}": labels for index, labels in enumerate(ratings)}
    table["document"] = np.arange(20) // group_size
    result = tg.agreement(table, groups="document", level=level)
    items = [labels[~np.isnan(labels)].tolist() for labels in ratings.T]
    groups = [items[start : start + group_size] for start in range(0, 20, group_size)]
    compute_kappa = partial(
        reference.compute_cohen_kappa if annotator_count == 2 else reference.compute_fleiss_kappa,
        distance_name=result.weights,
    )
    assert result.kappa.score == approx(compute_kappa([(item, 1) for item in items]))
    assert result.kappa.interval == approx(reference.compute_padded_interval(compute_kappa, groups))
    expected = reference.compute_padded_interval(
        partial(reference.compute_alpha, level=level), groups
    )
    # Ordinal alpha's jackknife updates the midranks only to first order.
    assert result.alpha.interval == approx(expected, abs=0.01 if level == "ordinal" else 1e-9)


def test_perfect_agreement_has_an_interval_of_positive_width():
    result = tg.agreement(["a", "b"] * 15, ["a", "b"] * 15)
    for coefficient in (result.observed, result.kappa, result.alpha):
        assert coefficient.score == coefficient.interval[1] == 1
        assert 0.7 < coefficient.interval[0] < 0.9


def test_a_single_label_leaves_kappa_and_alpha_undefined():
    result = tg.agreement(["a"] * 5, ["a"] * 5)
    assert (result.observed.score, result.kappa.interval, result.alpha.interval) == (1, None, None)
    assert math.isnan(result.kappa.score)
    assert "undefined" in str(result)


def test_continuous_ratings_are_invariant_to_shift_and_scale():
    rng = np.random.default_rng(0)
    ratings = rng.normal(size=3000) + rng.normal(size=(2, 3000))
    expected = tg.agreement(ratings, level="interval").alpha
    actual = tg.agreement(1e9 + 100 * ratings, level="interval").alpha
    assert (actual.score, *actual.interval) == approx((expected.score, *expected.interval))
    assert expected.interval[0] < 0.5 < expected.interval[1] < 0.56
