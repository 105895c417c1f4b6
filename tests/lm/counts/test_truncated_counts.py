"""The mass of the n-grams that a top-N list omits goes to the lower order."""

import pytest

import tallygram as tg

pytestmark = pytest.mark.filterwarnings("ignore:The text is too small")

# The bigrams list 10 of the 100 occurrences of `the`, and all 50 of `red`.
TRUNCATED_COUNTS = "the\t100\nred\t50\nfox\t50\nthe red\t10\nred fox\t50\n"


@pytest.mark.parametrize(
    "method", ["mle", "laplace", "katz", "good-turing", "witten-bell", "absolute", "kneser-ney"]
)
def test_distributions_are_normalized(write_file, method):
    model = tg.train(write_file("a.counts", TRUNCATED_COUNTS), order=2, method=method)
    assert model.distribution(["the"]).sum() == pytest.approx(1, abs=1e-5)
    assert model.prob("red", ["the"]) < 0.5 < model.prob("fox", ["red"])


def test_unlisted_mass_goes_to_the_lower_order(write_file):
    path = write_file("a.counts", TRUNCATED_COUNTS)
    model = tg.train(path, order=2, method="mle")
    assert model.prob("red", ["the"]) == pytest.approx(10 / 100 + 90 / 100 * 50 / 200)
    assert model.prob("fox", ["red"]) == pytest.approx(1)
    model = tg.train(path, order=2, method="katz", cutoff=[1])
    assert model.prob("red", ["the"]) == pytest.approx(10 / 100)


def test_complete_counts_without_markers_are_not_truncated(write_file):
    path = write_file("a.counts", "a\t2\nb\t1\na b\t1\nb a\t1\n")  # The counts of `a b a`.
    assert tg.train(path, order=2, method="mle").prob("b", ["a"]) == pytest.approx(1)
