"""pass@k and pass^k equal their definitions as averages over all subsets of k repeats."""

import random
from itertools import combinations
from statistics import mean

import pytest

import tallygram as tg


def make_table(outcomes_by_item):
    rows = [(key, outcome) for key, outcomes in enumerate(outcomes_by_item) for outcome in outcomes]
    return {"id": [key for key, _ in rows], "score": [outcome for _, outcome in rows]}


@pytest.mark.parametrize("k", [1, 2, 4])
@pytest.mark.parametrize(("metric", "is_success"), [("pass-at-k", any), ("pass-all-k", all)])
def test_estimate_equals_the_mean_over_subsets(metric, is_success, k):
    rng = random.Random(k)
    items = [[rng.random() < 0.6 for _ in range(rng.randint(4, 7))] for _ in range(20)]
    expected = mean(mean(map(is_success, combinations(outcomes, k))) for outcomes in items)
    result = tg.evaluate(metric, make_table(items), k=k)
    assert (result.systems[0].score, result.units) == (pytest.approx(expected), 20)


def test_items_with_too_few_repeats_are_rejected_or_excluded():
    table = make_table([[1, 0], [0, 0], [1]])
    with pytest.raises(tg.TextError, match="1 of 3 items have fewer. Pass --k 1, or --missing"):  # noqa: RUF043
        tg.evaluate("pass-at-k", table, k=2)
    assert tg.evaluate("pass-at-k", table, k=2, missing="common").systems[0].score == 0.5


def test_only_a_score_of_one_is_a_success():
    with pytest.warns(tg.TallygramWarning, match="1 score between 0 and 1"):
        assert tg.evaluate("pass-at-k", [0.5, 1 - 1e-7]).systems[0].score == 0.5
    with pytest.raises(tg.TextError, match="item 2: 5 is not from 0 to 1"):
        tg.evaluate("pass-at-k", [1, 5])
