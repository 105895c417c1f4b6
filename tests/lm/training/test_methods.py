"""Each smoothing method, against its formula, SRILM, NLTK and KenLM."""

import math
import warnings
from collections import Counter

import numpy as np
import pytest
import reference_methods
import reference_model
from hypothesis import example, given, settings
from hypothesis import strategies as st
from peer_process import score_words_with_kenlm
from samples import corpus_strategy, make_zipf_lines

import tallygram as tg
from tallygram.lm.training.methods.jelinek_mercer import BUCKET_COUNT
from tallygram.lm.training.methods.registry import METHODS
from tallygram.text.vocabulary import BOS

pytestmark = pytest.mark.filterwarnings("ignore:The development text was not used")

ADDITIVE_METHODS = ("laplace", "lidstone", "dirichlet")
TEXT = [line.split() for line in make_zipf_lines(3000, 60)]
DEV = [line.split() for line in make_zipf_lines(600, 70, seed=1)]


def list_contexts(sentences, order):
    """Return up to 60 full-length histories, both seen and unseen."""
    seen = {
        tuple(["<s>", *sentence][:i][-order + 1 :])
        for sentence in sentences
        for i in range(1, len(sentence) + 2)
    }
    return sorted(seen | {("<unk>",) * (order - 1)})[:60] if order > 1 else [()]


def assert_distributions_match(model, compute_expected, contexts):
    for context in contexts:
        expected = [compute_expected(context).get(word, 0) for word in model.vocabulary]
        assert model.distribution(context) == pytest.approx(expected, rel=2e-5, abs=1e-9), context


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=40)
@given(corpus_strategy, st.integers(1, 5), st.none() | corpus_strategy, st.sampled_from([0, 0, 1]))
@example([["a", "a"], ["a", "b"], ["b", "a"], ["b", "b"]], 2, None, 0)
@example([["a", "b"], ["b", "a"]] * 50, 3, None, 0)
@example([["a"]], 5, [["b"]], 0)
@example([["<unk>"]], 2, [["<unk>"]], 1)
@example([["a", "a"], ["a", "<unk>"], ["a"]], 2, None, 0)
def test_every_context_sums_to_one(method, sentences, order, dev, prune):
    prune = 0 if method in ADDITIVE_METHODS else prune
    if dev is not None:  # It must share a word with the training text.
        dev = [*dev, sorted({word for sentence in sentences for word in sentence})[-2:]]
    model = tg.train(sentences, order, method=method, dev=dev, prune=prune)
    assert abs(model.check().worst_sum - 1) < 1e-5
    for context in list_contexts(sentences, order):
        probs = np.delete(model.distribution(context), BOS)
        assert probs.sum() == pytest.approx(1, abs=1e-5)
        assert method == "mle" or probs.min() > 0
    assert all(
        math.isfinite(value)
        for pair in reference_model.extract_entries(model).values()
        for value in pair
    )


@pytest.mark.parametrize(
    ("options", "compute_discounted_prob"),
    [
        ({"method": "mle"}, lambda count, total, *_: count / total),
        (
            {"method": "witten-bell"},
            lambda count, total, type_count, _: count / (total + type_count),
        ),
        (
            {"method": "witten-bell", "lambda_": 3},
            lambda count, total, type_count, _: count / (total + 3 * type_count),
        ),
        ({"method": "absolute", "discount": 0.7}, lambda count, total, *_: (count - 0.7) / total),
        (
            {"method": "jelinek-mercer", "lambda_": 0.3},
            lambda count, total, *_: 0.3 * count / total,
        ),
    ],
)
@settings(max_examples=25)
@given(corpus_strategy, st.integers(1, 4))
def test_interpolated_methods_follow_their_formulas(
    options, compute_discounted_prob, sentences, order
):
    expected = reference_methods.make_interpolated_model(
        reference_methods.ReferenceCounts(sentences, order), compute_discounted_prob
    )
    assert_distributions_match(
        tg.train(sentences, order, **options), expected, list_contexts(sentences, order)
    )


def test_fitted_jelinek_mercer_uses_the_weights_that_it_reports():
    model = tg.train(TEXT, 3, method="jelinek-mercer", dev=DEV)
    weights = model.settings["lambda"]

    def compute_discounted_prob(count, total, _, length):
        return weights[length - 1][min(int(math.log2(total)), BUCKET_COUNT - 1)] * count / total

    expected = reference_methods.make_interpolated_model(
        reference_methods.ReferenceCounts(TEXT, 3), compute_discounted_prob
    )
    assert_distributions_match(model, expected, list_contexts(TEXT, 3))


@pytest.mark.parametrize("method", ["held-out", "deleted", "good-turing", "katz"])
@settings(max_examples=25)
@given(corpus_strategy, st.integers(1, 4))
@example(TEXT, 3)
def test_backoff_methods_use_their_reported_adjusted_counts(method, sentences, order):
    model = tg.train(sentences, order, method=method, cutoff=5)
    tables = model.settings["r_star"]
    assert all(0 < value <= r for table in tables for r, value in enumerate(table, 1))
    expected = reference_methods.make_backoff_model(
        reference_methods.ReferenceCounts(sentences, order),
        lambda r, length: tables[length - 1][r - 1] if r <= 5 else r,
    )
    assert_distributions_match(model, expected, list_contexts(sentences, order))


def test_held_out_takes_its_adjusted_counts_from_the_development_text():
    text, dev = (
        [sentence.split() for sentence in make_zipf_lines(20_000, 3000, seed)] for seed in (0, 1)
    )
    model = tg.train(
        text, 2, method="held-out", dev=dev, cutoff=5, vocab=map("w{}".format, range(3000))
    )
    type_count, held_out_count = reference_methods.tabulate_held_out(text, dev, 2)[1]
    scale = sum(len(sentence) + 1 for sentence in text) / sum(len(sentence) + 1 for sentence in dev)
    assert model.settings["r_star"][1][0] == pytest.approx(held_out_count / type_count * scale)


@pytest.mark.parametrize(
    ("options", "nltk_class_name", "arguments"),
    [
        ({"method": "mle"}, "MLE", ()),
        ({"method": "laplace"}, "Laplace", ()),
        ({"method": "lidstone", "lambda_": 0.25}, "Lidstone", (0.25,)),
        ({"method": "dirichlet", "alpha": 1.25}, "Lidstone", (0.25,)),
    ],
)
@pytest.mark.parametrize("order", [1, 2, 4])
def test_seen_histories_equal_nltk(options, nltk_class_name, arguments, order):
    lm = pytest.importorskip("nltk.lm")
    model = tg.train(TEXT, order, **options)

    class Vocabulary(lm.Vocabulary):
        def __len__(self):  # The vocabulary size excludes <s>, which is never predicted.
            return len(model.vocabulary) - 1

    nltk_model = getattr(lm, nltk_class_name)(
        *arguments, order, vocabulary=Vocabulary(model.vocabulary)
    )
    nltk_model.fit(
        [(reference_model.count_ngrams(TEXT, order) - Counter({("<s>",): len(TEXT)})).elements()]
    )
    for context in list_contexts(TEXT, order):
        if "<unk>" not in context:
            expected = [
                0 if word == "<s>" else nltk_model.score(word, context) for word in model.vocabulary
            ]
            assert model.distribution(context) == pytest.approx(expected, rel=2e-6)


def test_katz_with_srilm_settings_equals_srilm(data_directory, tmp_path, cli):
    options = ["--method", "katz", "--cutoff", 1, 7, "--prune", 0, 0, 1]
    result = cli(
        "train", data_directory / "republic/republic.txt", *options, "-o", tmp_path / "k.arpa"
    )
    assert result.status == 0
    actual = reference_model.parse_arpa((tmp_path / "k.arpa").read_text("utf-8"))
    # SRILM's model has no `<unk>`. Ours gives it a negligible probability.
    assert -99 < actual.pop(("<unk>",))[0] < -8
    expected = reference_model.parse_arpa(
        (data_directory / "republic/srilm-katz.arpa").read_text("utf-8")
    )
    assert reference_model.compute_max_difference(actual, expected) < 2e-6


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("order", [1, 2, 3, 4, 5])
def test_kenlm_gives_the_same_scores_for_the_arpa_file(method, order, tmp_path):
    for text in (TEXT, [["w1"]], [["w1", "w2"], ["w2", "w1"]] * 50):
        model = tg.train(text, order, method=method, dev=DEV if order % 2 else None)
        model.save(tmp_path / "model.arpa")
        sentences = [*text[:10], *DEV[:10]]
        kenlm_scores = score_words_with_kenlm(tmp_path / "model.arpa", map(" ".join, sentences))
        for sentence, scores in zip(sentences, kenlm_scores, strict=True):
            for word, (log10_prob, _, _) in zip(model.score_words(sentence), scores, strict=True):
                expected = -math.inf if log10_prob <= -99 else log10_prob
                assert word.log10_prob == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_output_is_independent_of_thread_count(method, tmp_path):
    text, files = make_zipf_lines(150_000, 5000), [tmp_path / "1.tgm", tmp_path / "3.tgm"]
    for path in files:
        tg.train(text, 3, method=method, dev=DEV, threads=int(path.stem)).save(path)
    assert files[0].read_bytes() == files[1].read_bytes()
    assert tg.load(files[0]).settings["method"] == method


@pytest.mark.parametrize(
    ("dev", "test", "min_reduction"),
    [("dev", "test", 0.015), ("speeches-dev", "speeches-test", 0.06)],
)
def test_tuning_lowers_kneser_ney_perplexity(data_directory, dev, test, min_reduction):
    train, dev, test = (data_directory / f"austen/{name}.txt" for name in ("train", dev, test))
    untuned, tuned = (tg.train(train, 5, dev=text) for text in (None, dev))
    untuned_perplexity, tuned_perplexity = (
        model.perplexity(test).perplexity_without_oov for model in (untuned, tuned)
    )
    assert tuned_perplexity <= (1 - min_reduction) * untuned_perplexity
    assert tuned.settings["fitted_on"] == "development text"


@pytest.mark.parametrize("method", ["lidstone", "dirichlet", "witten-bell", "absolute"])
def test_fitted_parameter_minimizes_development_perplexity(method):
    text, dev = make_zipf_lines(30_000, 2000), make_zipf_lines(8000, 2000, seed=1)
    order = 2 if method in ADDITIVE_METHODS else 1
    name = METHODS[method].parameter
    fitted_value = float(
        np.ravel(tg.train(text, order, method=method, dev=dev).settings[name.strip("_")])[0]
    )
    lower_bound = 1.0 if method == "dirichlet" else 0.0

    def compute_perplexity(factor):
        value = lower_bound + (fitted_value - lower_bound) * factor
        model = tg.train(
            text, order, method=method, **{name: min(value, 1) if name == "discount" else value}
        )
        return model.perplexity(dev).perplexity_without_oov

    perturbed_perplexity = min(compute_perplexity(0.7), compute_perplexity(1.3))
    assert compute_perplexity(1) <= perturbed_perplexity * (1 + 1e-4)


@pytest.mark.parametrize("method", ["kneser-ney", "held-out", "jelinek-mercer"])
def test_development_text_that_overlaps_training_text_is_rejected(method):
    text, dev = make_zipf_lines(20_000, 2000), make_zipf_lines(2000, 2000, seed=1)
    assert tg.train(text, method=method, dev=dev + text[:3]).settings["fitted_on"]
    with pytest.raises(tg.OptionError, match="also in the training text"):
        tg.train(text, method=method, dev=dev + text[:100])


@pytest.mark.parametrize("method", ["kneser-ney", "katz", "jelinek-mercer"])
def test_development_text_of_only_unknown_words_is_rejected(method):
    with pytest.raises(tg.TextError, match="No word of the development text"):
        tg.train(TEXT, method=method, dev=["W1 W2", "W3"])


def test_fixed_parameters_are_not_fitted():
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        model = tg.train(TEXT, 2, method="lidstone", lambda_=0.5, dev=DEV)
    assert model.settings["lambda"] == 0.5
    assert "was not used" in str(caught_warnings[0].message)


def test_seed_determines_the_held_out_sample():
    first, repeated, other = (
        tg.train(TEXT, 2, method="jelinek-mercer", seed=seed).settings for seed in (0, 0, 1)
    )
    assert first == repeated
    assert first["lambda"] != other["lambda"]


def test_additive_models_reject_pruning_and_short_contexts(tmp_path):
    with pytest.raises(tg.OptionError, match="cannot be pruned"):
        tg.train(TEXT, 3, method="laplace", prune=[0, 1])
    tg.train(TEXT, 3, method="laplace").save(tmp_path / "m.tgm")
    model = tg.load(tmp_path / "m.tgm")
    assert model.prob("w1", ["<s>"]) > 0
    with pytest.raises(tg.OptionError, match="2 words of context"):
        model.prob("w1", ["w2"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "kn"}, "not a method"),
        ({"method": "katz", "lambda_": 1}, "katz has no lambda"),
        ({"method": "lidstone", "lambda_": 0}, "above 0"),
        ({"method": "lidstone", "lambda_": math.nan}, "above 0"),
        ({"method": "jelinek-mercer", "lambda_": 1}, "below 1"),
        ({"method": "dirichlet", "alpha": 1}, "above 1"),
        ({"method": "absolute", "discount": 1.5}, "at most 1"),
        ({"method": "katz", "cutoff": [1, 2, 3, 4]}, "4 cutoffs for order 3"),
    ],
)
def test_invalid_parameters_are_rejected(options, message):
    with pytest.raises(tg.OptionError, match=message):
        tg.train(TEXT, **options)
