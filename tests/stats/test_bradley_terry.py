"""Bradley-Terry strengths and intervals, compared with evalica, known values and refitting."""

import csv
import lzma
import math

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy import special, stats

import tallygram as tg
from tallygram.stats import bradley_terry


def make_votes(seed, system_count=5, vote_count=400, group_count=10):
    """Return a table of random votes with ties, in which strengths vary between prompts."""
    rng = np.random.default_rng(seed)
    first = rng.integers(0, system_count, vote_count)
    second = (first + rng.integers(1, system_count, vote_count)) % system_count
    groups = rng.integers(0, group_count, vote_count)
    strengths = np.linspace(0, 1, system_count) + rng.normal(size=(group_count, system_count))
    margins = strengths[groups, first] - strengths[groups, second] + rng.logistic(size=vote_count)
    winners = np.select([margins > 0.3, margins < -0.3], ["left", "right"], "tie")
    return {"left": first, "right": second, "winner": winners, "prompt": groups}


def encode_votes(table):
    outcomes = np.select([table["winner"] == "left", table["winner"] == "tie"], [1, 0.5], 0)
    system_count = max(table["left"].max(), table["right"].max()) + 1
    return bradley_terry.Votes(
        table["left"], table["right"], outcomes, np.ones(len(outcomes)), system_count
    )


def get_strengths(result):
    return {system.name: system.strength for system in result.systems}


def test_llmfao_strengths_match_evalicas_published_scores(data_directory):
    result = tg.rank(data_directory / "results/votes/llmfao.csv.xz")
    with lzma.open(data_directory / "results/votes/llmfao-golden.csv.xz", "rt") as file:
        rows = [row for row in csv.DictReader(file) if row["algorithm"] == "bradley_terry"]
    log_scores = np.log([float(row["score"]) for row in rows])
    expected = dict(zip([row["item"] for row in rows], log_scores - log_scores.mean(), strict=True))
    assert get_strengths(result) == approx(expected, abs=1e-4)
    assert result.systems[0].strength == approx(0.990875, abs=1e-6)
    normalized = special.softmax([system.strength for system in result.systems])
    assert normalized[:3] == approx([0.041218, 0.029233, 0.028852], abs=1e-6)
    assert (result.votes, result.groups["prompt"], result.groups["worker"]) == (8931, 13, 124)


@pytest.mark.parametrize(
    ("column", "sandwich_error"), [(None, 0.1604), ("prompt", 0.2182), ("worker", 0.2037)]
)
def test_llmfao_standard_errors_match_the_sandwich_of_statsmodels(
    data_directory, column, sandwich_error
):
    """The fit reproduces the sandwich error. The reported error is a more conservative variant."""
    frame = pytest.importorskip("pandas").read_csv(data_directory / "results/votes/llmfao.csv.xz")
    names, sides = np.unique(frame[["left", "right"]].to_numpy(str), return_inverse=True)
    votes = encode_votes({"left": sides[:, 0], "right": sides[:, 1], "winner": frame.winner})
    strengths = bradley_terry.fit_strengths(wins := votes.tabulate_wins())
    weights = bradley_terry.invert_information(wins, strengths)[list(names).index("GPT 4")]
    residuals = votes.outcomes - special.expit(strengths[sides] @ [1, -1])
    groups = frame[column].factorize()[0] if column else np.arange(len(frame))
    influences = np.bincount(groups, residuals * (weights[sides] @ [1, -1]))
    # statsmodels applies this small-sample correction to clustered errors.
    correction = len(influences) / (len(influences) - 1) * 8930 / (8931 - 58) if column else 1
    assert math.sqrt(correction * (influences**2).sum()) == approx(sandwich_error, abs=5e-5)
    actual = tg.rank(frame, groups=column or False).systems[0].standard_error
    assert 0.95 * sandwich_error < actual < 1.1 * sandwich_error


def test_ties_reduce_the_standard_error():
    """A vote has variance 1/8 if half of the votes are ties, and 1/4 if none is."""
    sides = {"left": ["a"] * 4000, "right": ["b"] * 4000}
    decisive = tg.rank(sides | {"winner": ["left", "right"] * 2000}).systems[0]
    tied = tg.rank(sides | {"winner": ["left", "right", "tie", "tie"] * 1000}).systems[0]
    assert decisive.standard_error == approx(4000**-0.5, rel=0.01)
    assert tied.standard_error == approx(8000**-0.5, rel=0.01)


def test_seed_and_threads_are_validated_and_have_no_effect(cli, write_file):
    votes = write_file("votes.csv", "winner,loser\na,b\nb,a\na,b\n")
    labels = write_file("labels.csv", "rater1,rater2\nx,x\ny,x\ny,y\n")
    for command in [("rank", votes), ("agreement", labels)]:
        assert cli(*command, "--seed", "3", "--threads", "1").stdout == cli(*command).stdout != ""
    with pytest.raises(tg.OptionError, match="threads"):
        tg.rank(votes, threads=0)


@pytest.mark.parametrize("seed", range(3))
def test_strengths_match_evalica(seed):
    evalica, table = pytest.importorskip("evalica"), make_votes(seed, system_count=8)
    winners = {"left": evalica.Winner.X, "right": evalica.Winner.Y, "tie": evalica.Winner.Draw}
    first, second = (list(map(str, table[side])) for side in ("left", "right"))
    fit = evalica.bradley_terry(
        first, second, [winners[name] for name in table["winner"]], tolerance=1e-12, limit=10_000
    )
    expected = np.log(fit.scores) - np.log(fit.scores).mean()
    assert get_strengths(tg.rank(table)) == approx(expected.to_dict(), abs=1e-7)


@pytest.mark.parametrize("group_count", [10, 150])
def test_jackknife_matches_a_dense_newton_step_for_each_group(group_count, monkeypatch):
    monkeypatch.setattr(bradley_terry, "_BATCH_ELEMENT_COUNT", 100)
    table = make_votes(0, group_count=group_count)
    votes, groups = encode_votes(table), np.unique(table["prompt"], return_inverse=True)[1]
    strengths = bradley_terry.fit_strengths(votes.tabulate_wins() + (1 - np.eye(5)) / 8)
    design = np.eye(5)[table["left"]] - np.eye(5)[table["right"]]
    padding_design = np.array([np.eye(5)[i] - np.eye(5)[j] for i in range(5) for j in range(i)])

    def compute_information(rows):
        probabilities = special.expit(rows @ strengths)
        return rows.T * (probabilities * (1 - probabilities)) @ rows

    information = compute_information(design) + compute_information(padding_design) / 4
    scores = design * (votes.outcomes - special.expit(design @ strengths))[:, None]
    masks = [groups == group for group in range(groups.max() + 1)]
    changes = [
        np.linalg.pinv(information - compute_information(design[mask]), rcond=1e-9)
        @ scores[mask].sum(axis=0)
        for mask in masks
    ]
    errors = np.sqrt(np.square(changes).sum(axis=0) * (1 - 1 / len(masks)))
    vote_counts = np.array([abs(design[mask]).sum(axis=0) for mask in masks])
    degrees_of_freedom = vote_counts.sum(axis=0) ** 2 / (vote_counts**2).sum(axis=0) - 1
    is_tie = votes.outcomes == 0.5
    system_fractions = 1 - 4 / abs(design[is_tie]).sum(axis=0)
    tie_weights = (
        np.minimum(system_fractions[table["left"]], system_fractions[table["right"]]) * is_tie
    )
    score_covariance = information - sum(
        weight * compute_information(row[None])
        for weight, row in zip(tie_weights, design, strict=True)
    )
    inverse = np.linalg.pinv(information, rcond=1e-9)
    margins = np.maximum(
        stats.t.ppf(0.975, degrees_of_freedom) * errors,
        stats.norm.ppf(0.975) * (inverse @ score_covariance @ inverse).diagonal() ** 0.5,
    )
    actual = [system.interval for system in sorted(tg.rank(table).systems, key=lambda s: s.name)]
    assert np.array(actual) == approx(np.column_stack([strengths - margins, strengths + margins]))


def test_an_unbeaten_system_has_a_finite_strength():
    result = tg.rank({"winner": ["a"] * 20, "loser": ["b"] * 20})
    assert result.systems[0].strength == approx(math.log(20.5 / 0.5) / 2)
    assert 0 < result.systems[0].interval[0] < result.systems[0].interval[1] < 4
    assert [system.rank_interval for system in result.systems] == [(1, 1), (2, 2)]
    assert "One tie was added" in result.note


def test_a_long_chain_of_lopsided_results_converges():
    names = [f"system {index}" for index in range(40)]
    table = {"winner": names[:-1] + names[1:], "loser": names[1:] + names[:-1]}
    result = tg.rank(table | {"count": [10**6] * 39 + [1] * 39})
    assert np.diff(list(get_strengths(result).values())) == approx(-math.log(10**6))


def test_equal_systems_share_a_rank():
    result = tg.rank({"winner": ["a", "b", "c"], "loser": ["b", "c", "a"]})
    assert {(system.rank, system.rating, system.rank_interval) for system in result.systems} == {
        (1, 1000, (1, 3))
    }


def test_a_system_in_one_group_has_an_unbounded_interval():
    table = {key: list(column) for key, column in make_votes(0).items()}
    for winner in ["left"] * 50 + ["right"]:
        for key, value in {"left": "new", "right": 0, "winner": winner, "prompt": 3}.items():
            table[key].append(value)
    result = tg.rank(table)
    assert (result.systems[0].interval, result.systems[0].rank_interval) == (
        (-math.inf, math.inf),
        (1, 6),
    )
    assert "unbounded for 'new'" in result.note


def test_disconnected_votes_are_rejected():
    with pytest.raises(
        tg.TextError, match=r"disconnected\. None compares any of 'a', 'b' with any"
    ):
        tg.rank({"winner": ["a", "b", "c"], "loser": ["b", "a", "d"]})
