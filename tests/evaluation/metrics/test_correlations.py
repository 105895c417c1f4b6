"""Matthews' and Pearson's correlations, compared with scikit-learn and SciPy."""

import json

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats

import tallygram as tg


@pytest.mark.parametrize(
    ("name", "expected"), [("20news", 0.919329), ("cifar10", 0.921577), ("imdb", 0.791537)]
)
def test_matthews_matches_known_values(data_directory, name, expected):
    (system,) = tg.evaluate("matthews", data_directory / f"eval/classify/{name}.tsv").systems
    assert system.score == approx(expected, abs=1e-6)
    assert expected - 0.02 < system.interval[0] < expected < system.interval[1] < expected + 0.02


@pytest.mark.parametrize("class_count", [2, 3, 30])
def test_matthews_matches_scikit_learn(class_count):
    metrics, rng = pytest.importorskip("sklearn.metrics"), np.random.default_rng(class_count)
    gold = rng.integers(class_count, size=200)
    outputs = {
        str(rate): np.where(rng.random(200) < rate, gold, rng.integers(class_count + 1, size=200))
        for rate in (0.8, 0.1)
    }
    result = tg.evaluate("matthews", gold, outputs, resamples=200)
    expected = [metrics.matthews_corrcoef(gold, output) for output in outputs.values()]
    assert [system.score for system in result.systems] == approx(expected)
    assert result.comparisons[0].significant


def test_matthews_of_a_constant_output_is_zero_with_a_note():
    (system,) = tg.evaluate("matthews", [0, 1] * 10, [1] * 20).systems
    assert (system.score, "only one label" in system.note) == (0, True)


def test_matthews_interval_allows_for_a_rare_class_with_no_true_positive():
    (system,) = tg.evaluate("matthews", [0] * 28 + [1, 0], [0] * 29 + [1]).systems
    assert system.interval[0] < system.score < 0 < 0.6 < system.interval[1]


def test_pearson_matches_scipy_at_any_scale():
    rng = np.random.default_rng(0)
    gold = rng.normal(size=2000)
    output = gold + rng.normal(size=2000)
    outputs = {"plain": output, "scaled": 1e9 + 1e3 * output, "negated": -output}
    result, expected = (
        tg.evaluate("pearson", gold, outputs, resamples=200),
        stats.pearsonr(gold, output),
    )
    scores = [system.score for system in result.systems]
    assert scores == approx(expected.statistic * np.array([1, 1, -1]))
    assert result.systems[0].interval == approx(tuple(expected.confidence_interval()), abs=0.003)
    assert [comparison.significant for comparison in result.comparisons] == [False, True, True]


def test_pearson_reads_files_and_tables(cli, write_file):
    rows = [(index % 7 / 2, index % 7 + index % 3 + 0.25) for index in range(30)]
    table = write_file(
        "t.csv", "id,gold,pred\n" + "".join(f"s{i},{x},{y}\n" for i, (x, y) in enumerate(rows))
    )
    paths = [write_file(f"{i}.txt", "".join(f"{row[i]}\n" for row in rows)) for i in (0, 1)]
    for arguments in ([table], paths):
        (system,) = json.loads(cli("evaluate", "pearson", *arguments, "--json").stdout)["systems"]
        assert system["score"] == approx(np.corrcoef(np.transpose(rows))[0, 1])


@pytest.mark.parametrize(
    ("output", "message"), [([2, 2, 2], "undefined"), ([1, "x", 2], "not a number")]
)
def test_pearson_rejects_invalid_outputs(output, message):
    with pytest.raises(tg.TextError, match=message):
        tg.evaluate("pearson", [1, 2, 3], output)
