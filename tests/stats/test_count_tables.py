"""`CountTable`'s estimators, checked against published values."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tallygram as tg

# Church and Gale's Associated Press bigrams.
AP_COUNTS_OF_COUNTS = dict(
    enumerate([2018046, 449721, 188933, 105668, 68379, 48190, 35709, 27710, 22280], 1)
)
AP_TOTAL = 22_000_000


@pytest.mark.parametrize(
    ("name", "unseen_mass"), [("prosody", 0.003883244), ("chinese-plurals", 0.04090978)]
)
def test_simple_good_turing_matches_gale_and_sampson(data_directory, name, unseen_mass):
    r, type_counts, r_star = np.loadtxt(data_directory / f"good-turing/{name}.tsv", skiprows=1).T
    estimates = tg.CountTable.from_counts_of_counts(
        dict(zip(r, type_counts, strict=True))
    ).good_turing()
    assert [estimates.r_star[count] for count in r] == pytest.approx(r_star, rel=1e-6)
    assert estimates.unseen_mass == pytest.approx(unseen_mass, rel=1e-6)


def test_turing_and_laplace_match_church_and_gale():
    turing = tg.CountTable.from_counts_of_counts(AP_COUNTS_OF_COUNTS, 273_266**2, AP_TOTAL).turing()
    expected = [0.4457, 1.2603, 2.2372, 3.2356, 4.2285, 5.1870, 6.2080, 7.2364]
    assert [turing.r_star[r] for r in range(1, 9)] == pytest.approx(expected, abs=5e-5)
    assert turing.r_star[0] == pytest.approx(0.0000270, abs=5e-8)
    add_one = tg.CountTable.from_counts_of_counts(
        AP_COUNTS_OF_COUNTS, 400_653**2, AP_TOTAL
    ).laplace()
    expected = [137, 274, 411, 548, 685, 822, 959, 1096, 1233, 1370]
    assert [round(1e6 * add_one.r_star[r]) for r in range(10)] == expected


def test_good_turing_handles_sparse_tables():
    singletons = tg.CountTable([1, 1, 1, 1]).good_turing()
    assert singletons.prob(0) > 0
    assert 4 * singletons.prob(0) + singletons.unseen_mass == pytest.approx(1)
    assert tg.CountTable([1, 1, 1, 2, 2, 3]).good_turing().unseen_mass == pytest.approx(0.3)


@pytest.mark.parametrize(
    "name",
    ["mle", "laplace", "lidstone", "dirichlet", "good_turing", "katz", "witten_bell", "absolute"],
)
@given(st.lists(st.integers(0, 12), min_size=1).filter(any), st.integers(1, 5))
def test_probabilities_sum_to_one(name, counts, extra_bin_count):
    estimates = getattr(tg.CountTable(counts, len(counts) + extra_bin_count), name)()
    probs = [estimates.prob(item) for item in range(len(counts) + extra_bin_count)]
    assert sum(probs) == pytest.approx(1)
    assert name == "mle" or min(probs) > 0


def test_held_out_and_deleted_estimates_match_manual_calculation():
    first, second = tg.CountTable(Counter("aabcd"), 6), tg.CountTable(Counter("abbbe"), 6)
    assert first.held_out(second).r_star == pytest.approx({0: 0.5, 1: 1, 2: 1})
    # The first table's singletons (b, c, d) occur 3 times in the second, and the second's (a, e)
    # occur twice in the first.
    assert first.deleted(second).r_star[1] == pytest.approx(5 / 5)
    assert second.held_out(first).r_star == pytest.approx({0: 2 / 3, 1: 1, 3: 1})


@pytest.mark.parametrize("estimator_name", ["held_out", "deleted"])
@pytest.mark.parametrize("other", [{"a": 1}, tg.CountTable.from_counts_of_counts({1: 2})])
def test_held_out_sample_must_be_a_table_with_items(estimator_name, other):
    with pytest.raises(tg.OptionError, match="both CountTables with items"):
        getattr(tg.CountTable({"a": 2}), estimator_name)(other)


@pytest.mark.parametrize("counts", [[], [0], [-1], [1.5], ["a", "b"], [float("nan")], [[1, 2]]])
def test_invalid_counts_are_rejected(counts):
    with pytest.raises(tg.OptionError):
        tg.CountTable(counts)


def test_unseen_item_requires_bins():
    with pytest.raises(tg.OptionError, match="bins"):
        tg.CountTable({"a": 2}).good_turing().prob("b")


class FakeSeries(list):
    """Mimics a pandas series: it has `items`, iterates over values, and is not a mapping."""

    def __init__(self, *pairs):
        super().__init__(count for _, count in pairs)
        self.items = lambda: iter(pairs)


def test_series_index_supplies_the_items():
    table = tg.CountTable(FakeSeries(("carp", 10), ("perch", 3), ("eel", 1)), bins=5)
    assert table.laplace().prob("carp") == pytest.approx(11 / 19)
    assert tg.CountTable.from_counts_of_counts(FakeSeries((1, 3), (4, 1))).total == 7
    with pytest.raises(tg.OptionError, match="two counts"):
        tg.CountTable(FakeSeries(("eel", 1), ("eel", 2)))


def test_counts_of_counts_in_a_list_are_rejected():
    with pytest.raises(tg.OptionError, match="r: N_r"):
        tg.CountTable.from_counts_of_counts([120, 40, 24])


def test_ngrams_are_found_as_strings_lists_and_tuples():
    estimates = tg.count(["the cat"], order=2, lowercase=True).table(2).mle()
    for ngram in ("the cat", "The  CAT", ["the", "cat"], ("the", "cat")):
        assert estimates.prob(ngram) == 1 / 3
    assert estimates.prob("cat the") == 0
    assert tg.count(["the cat"], order=1).table(1).mle().prob("cat") == 1 / 3
    assert tg.count(["ab"], order=2, tokenizer="chars").table(2).mle().prob("ab") == 1 / 3
    assert tg.CountTable({("a", "b"): 3, ("b", "a"): 1}).mle().prob("a b") == 3 / 4


@pytest.mark.parametrize(
    ("counts", "item"),
    [({("a", "b"): 3}, "a"), ({"a b": 3}, ("a", "b")), ([3, 1], "0"), ({"1": 3}, 1)],
)
def test_item_of_another_type_is_rejected(counts, item):
    with pytest.raises(tg.OptionError, match="item must be"):
        tg.CountTable(counts, bins=9).mle().prob(item)


def test_turing_leaves_high_counts_unchanged():
    table = tg.CountTable.from_counts_of_counts({1: 10, 2: 4, 3: 2, 7: 1, 8: 1})
    assert table.turing().r_star == {1: 0.8, 2: 1.5, 3: 3, 7: 7, 8: 8}
    assert table.turing(cutoff=1).r_star == {1: 0.8, 2: 2, 3: 3, 7: 7, 8: 8}
    assert table.turing(cutoff=9).r_star == {1: 0.8, 2: 1.5, 3: 3, 7: 8, 8: 8}
    assert tg.CountTable({"cod": 5, "eel": 1}).turing().prob("cod") == 5 / 6
    with pytest.raises(tg.OptionError, match="has no items"):
        table.turing().prob(7)
