"""A judge's scores corrected by human scores of a sample of the items."""

import json

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats

import tallygram as tg

ITEM_COUNT, LABEL_COUNT = 3000, 300


def make_scores(seed=0):
    """Return correlated judge's and human scores for all items. The judge's mean is 2 higher."""
    quality, judge_noise, human_noise = np.random.default_rng(seed).normal(size=(3, ITEM_COUNT))
    return 2 + quality + judge_noise / 2, quality + human_noise / 2


def index_by_id(scores, count=ITEM_COUNT):
    return {f"q{index}": float(score) for index, score in enumerate(scores[:count])}


def format_csv(**columns):
    """Return a table with an id column. NaN is written as a blank cell."""
    rows = zip(*columns.values(), strict=True)
    lines = [f"q{index},{','.join(map(str, row))}" for index, row in enumerate(rows)]
    return "\n".join([f"id,{','.join(columns)}", *lines]).replace("nan", "")


def test_estimate_and_interval_match_least_squares():
    judge, human = make_scores()
    result = tg.evaluate("mean", index_by_id(judge), human_scores=index_by_id(human, LABEL_COUNT))
    fit = stats.linregress(judge[:LABEL_COUNT] - judge.mean(), human[:LABEL_COUNT])
    standard_error = np.hypot(fit.intercept_stderr, fit.slope * stats.sem(judge))
    (system,) = result.systems
    assert system.score == approx(fit.intercept, abs=1e-3)
    assert np.ptp(system.interval) / 2 == approx(1.968 * standard_error, rel=0.02)
    assert system.details["judge_score"] == approx(judge.mean())
    assert system.details["correlation"] == approx(fit.rvalue)
    effective_count = (human[:LABEL_COUNT].std() / standard_error) ** 2
    assert system.details["effective_human_labels"] == approx(effective_count, rel=0.03)
    assert "may not hold" not in system.note


@pytest.mark.parametrize("judge_scale", [0, -1], ids=["constant", "inverted"])
def test_a_useless_judge_leaves_the_human_mean(judge_scale):
    judge, human = make_scores()
    (system,) = tg.evaluate(
        "mean", index_by_id(judge_scale * judge), human_scores=index_by_id(human, LABEL_COUNT)
    ).systems
    (expected,) = tg.evaluate("mean", human[:LABEL_COUNT]).systems
    assert system.interval == approx(expected.interval, abs=2e-3)


def test_a_judge_that_favors_one_system_does_not_bias_the_difference(cli, write_file):
    judge, human = make_scores()
    noise = make_scores(seed=1)[1] / 5
    judge_path = write_file("judge.csv", format_csv(a=judge + 1, b=judge))
    human_columns = {"b": human[:LABEL_COUNT] + 0.1, "a": (human + noise)[:LABEL_COUNT]}
    human_columns["a"][:5] = np.nan
    human_path = write_file("human.csv", format_csv(**human_columns))
    result = json.loads(
        cli("evaluate", "mean", judge_path, "--human-scores", human_path, "--json").stdout
    )
    assert [system["details"]["human_labels"] for system in result["systems"]] == [295, 300]
    assert [system["rank_interval"] for system in result["systems"]] == [[2, 2], [1, 1]]
    low, high = result["comparisons"][0]["interval"]
    assert -0.18 < low < -0.1 < high < -0.05
    assert len(result["inputs"]) == 2
    separate_options = [
        argument
        for name in "ab"
        for argument in (
            "--human-scores",
            write_file(f"people_{name}.csv", format_csv(score=human_columns[name])),
        )
    ]
    separate_result = cli("evaluate", "mean", judge_path, *separate_options, "--json").stdout
    assert json.loads(separate_result)["comparisons"] == result["comparisons"]


def test_unanimous_binary_labels_get_an_interval_of_positive_width():
    (system,) = tg.evaluate(
        "mean", index_by_id(np.ones(100)), human_scores=index_by_id(np.ones(20))
    ).systems
    assert system.score == system.interval[1] == 1
    assert 0.7 < system.interval[0] < 0.84  # The exact binomial limit is 0.83.


def test_labels_selected_by_the_judge_are_flagged():
    judge, human = make_scores()
    order = judge.argsort()
    result = tg.evaluate(
        "mean", index_by_id(judge[order]), human_scores=index_by_id(human[order], 30)
    )
    assert "may not hold" in result.systems[0].note


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"human_scores": [1.0, 2.0, 3.0]}, "the human scores have no ids"),
        ({"human_scores": {"q1": 1, "q2": 2}}, "has 2 human scores, but at least 3"),
        ({"human_scores": {"q1": 1, "q2": 2, "x": 3}}, "no score for the id 'x'"),
        ({"human_scores": {"a": {"q1": 1}, "b": {"q1": 1}}}, "one column or one file per system"),
        ({"groups": [0, 1] * 5}, "cannot be combined with groups"),
        ({"tasks": [0, 1] * 5}, "--average micro"),
        ({"interval": "bootstrap"}, "cannot be combined with human_scores"),
        ({"metric": "perplexity"}, "human_scores is for mean"),
    ],
)
def test_invalid_input_is_rejected(options, message):
    defaults = {"metric": "mean", "human_scores": index_by_id(np.arange(4))}
    with pytest.raises(tg.TallygramError, match=message):
        tg.evaluate(gold=index_by_id(np.arange(10)), **defaults | options)


def test_hanna_estimate_is_close_to_that_of_ppi_py(data_directory):
    pandas = pytest.importorskip("pandas")
    ratings = pandas.read_csv(data_directory / "results/hanna/ratings.csv.xz", index_col="story")
    human = ratings["coherence_human_mean"][ratings.index % 21 == 0]
    (system,) = tg.evaluate("mean", ratings["coherence_chatgpt"], human_scores=human).systems
    assert system.details["judge_score"] == approx(1.470486, abs=1e-6)
    # ppi_py 0.2.3 gives these estimates with its own choice of slope and with a slope of 1.
    assert 3.123218 < system.score < 3.204712
    assert np.ptp(system.interval) == approx(3.285138 - 2.961297, rel=0.05)
    assert system.interval[0] < ratings["coherence_human_mean"].mean() < system.interval[1]


@pytest.mark.filterwarnings("ignore:.*'human' not scored")
@pytest.mark.parametrize("judge_column", ["score", "gpt4"])
def test_the_judges_own_column_is_not_taken_as_human_scores(write_file, judge_column):
    rows = [f"q{index},{index % 5},{index * 2 % 5}\n" for index in range(60)]
    judge = write_file("judge.csv", "".join([f"id,{judge_column},human\n", *rows]))
    sample = write_file("sample.csv", "".join([f"id,{judge_column},human\n", *rows[::3]]))
    with pytest.raises(tg.OptionError, match="equal the judge's, and 'human' was not read"):
        tg.evaluate("mean", judge, value=judge_column, human_scores=sample)


def test_an_unclear_human_table_is_not_answered_with_the_judges_option(write_file):
    human = write_file("human.csv", "id,score\nq1,yes\nq2,no\nq3,no\n")
    with pytest.raises(tg.OptionError, match=r"holds the scores\. The table of human_scores"):
        tg.evaluate("mean", {"q1": 1, "q2": 0, "q3": 1}, human_scores=human)
