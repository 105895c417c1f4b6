"""`predict`, `generate`, and word-by-word scoring with `state` and `advance`."""

import json
import math
import pickle
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference_model
from hypothesis import given
from hypothesis import strategies as st
from samples import WORDS, corpus_strategy, make_zipf_lines
from scipy import stats

import tallygram as tg

TEXT = make_zipf_lines(20_000, 700)
method_strategy = st.sampled_from(["kneser-ney", "katz", "mle", "witten-bell"])
context_strategy = st.lists(st.sampled_from([*WORDS, "<s>", "new"]), max_size=6)


@pytest.fixture(scope="module", params=["kneser-ney", "katz"])
def model(request):
    return tg.train(TEXT, 3, method=request.param, min_count=3)


def assert_predictions_match_distribution(model, context, top, prefix=""):
    probs = dict(zip(model.vocabulary, model.distribution(context), strict=True))
    expected = sorted(
        (prob for word, prob in probs.items() if prob and word.startswith(prefix)), reverse=True
    )
    predictions = model.predict(context, top, prefix=prefix)
    assert [prediction.prob for prediction in predictions] == pytest.approx(
        expected[:top], rel=1e-9
    )
    assert [prediction.prob for prediction in predictions] == pytest.approx(
        [probs[prediction.word] for prediction in predictions]
    )
    assert len(
        {prediction.word for prediction in predictions if prediction.word.startswith(prefix)}
    ) == len(predictions)
    return predictions


@given(
    corpus_strategy,
    st.integers(1, 5),
    method_strategy,
    context_strategy,
    st.integers(1, 15),
    st.sampled_from("_<tž"),
)
def test_predict_sorts_the_distribution(sentences, order, method, context, top, prefix):
    model = tg.train(sentences, order, method=method)
    entries = reference_model.extract_entries(model)
    for prediction in assert_predictions_match_distribution(model, context, top, prefix.strip("_")):
        mapped_context = [word if (word,) in entries else "<unk>" for word in context]
        ngram = (*mapped_context, prediction.word)[-order:]
        assert (prediction.log10_prob, prediction.matched_length) == pytest.approx(
            reference_model.score_ngram(entries, ngram), abs=1e-5
        )


@pytest.mark.parametrize("top", [1, 10, 200, 10**9])
def test_predict_matches_the_distribution_for_a_large_vocabulary(model, top):
    for context in ([], ["w1"], ["<s>", "w2"], ["w1", "w1"], ["w600", "w1"]):
        assert_predictions_match_distribution(model, context, top)
        assert_predictions_match_distribution(model, context, top, "w1")


def test_ties_are_in_vocabulary_order():
    assert [p.word for p in tg.train(["z y x w"], 1).predict(top=3)] == ["</s>", "z", "y"]


def test_predict_works_on_third_party_arpa_files(data_directory):
    for name in json.loads((data_directory / "expected-scores.json").read_text("utf-8")):
        if name.endswith(".arpa"):
            model = tg.load(data_directory / name)
            assert_predictions_match_distribution(model, ["<s>", model.vocabulary[3]], 20)


def compute_sampling_distribution(probs, temperature=1.0, top_k=None, top_p=1.0):
    """Return the expected sampling distribution: without `<unk>` and `<s>`, truncated, tempered."""
    probs = np.append([0, 0], probs[2:])
    ranked_ids = np.argsort(-probs, kind="stable")
    preceding_mass = (probs[ranked_ids].cumsum() - probs[ranked_ids]) / probs.sum()
    probs[
        ranked_ids[(preceding_mass >= top_p) | (np.arange(len(probs)) >= (top_k or len(probs)))]
    ] = 0
    tempered = (probs / probs.max()) ** (1 / temperature)
    return tempered / tempered.sum()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.6},
        {"temperature": 3},
        {"top_k": 7},
        {"top_k": 100, "temperature": 2},
        {"top_p": 0.9},
        {"top_p": 0.3, "temperature": 2},
        {"top_p": 0.5, "top_k": 200, "temperature": 0.8},
    ],
)
@pytest.mark.parametrize("prompt", [[], ["w1", "w1"], ["w2", "w30"]])
def test_samples_follow_the_distribution(model, prompt, options):
    sample_count = 20_000
    sentences = model.generate(sample_count, prompt=prompt, max_words=1, seed=1, **options)
    counts = Counter([*sentence.split(), "</s>"][len(prompt)] for sentence in sentences)
    observed = np.array([counts[word] for word in model.vocabulary])
    expected = sample_count * compute_sampling_distribution(
        model.distribution(["<s>", *prompt]), **options
    )
    assert not observed[expected == 0].any()
    # Pool the rare words with the most probable one, so that the chi-squared test is valid.
    bins = np.where(expected >= 10, np.arange(len(expected)), expected.argmax())
    observed, expected = (np.bincount(bins, row)[np.unique(bins)] for row in (observed, expected))
    # Bonferroni correction for 48 cases.
    assert stats.chisquare(observed, expected).pvalue > 1e-3 / 48


def test_sentence_frequencies_match_their_probabilities():
    model = tg.train(["a b", "a b c", "b c", "c"] * 3, 3, method="mle")
    counts = Counter(model.generate(20_000))
    expected = 20_000 * 10 ** model.score_batch(list(counts))
    assert stats.chisquare(list(counts.values()), expected * 20_000 / expected.sum()).pvalue > 1e-3
    assert expected.sum() == pytest.approx(20_000)


def test_sampling_when_explicit_ngrams_cover_most_backoff_mass(write_file):
    entries = {("<s>",): (-99, 6 - math.log10(2)), ("a",): (math.log10(1 - 1e-6), 0)}
    entries |= {("</s>",): (-6, 0), ("<s>", "a"): (math.log10(0.5), 0)}
    model = tg.load(write_file("m.arpa", reference_model.format_arpa(entries, 2)))
    assert 900 < model.generate(2000, max_words=1).count("a") < 1100


@pytest.mark.parametrize("temperature", [0, 1e-3])
def test_zero_temperature_is_greedy(model, temperature):
    words = ["w3"]
    while len(words) < 6:
        words += [next(p.word for p in model.predict(["<s>", *words]) if p.word != "<unk>")]
    expected = " ".join(words).partition(" </s>")[0]
    assert model.generate(2, prompt="w3", temperature=temperature, max_words=5) == [expected] * 2


def test_generation_is_reproducible_across_threads(model):
    sentences = model.generate(3000, seed=5)
    assert model.generate(10, seed=5) == sentences[:10] != model.generate(10, seed=6)
    assert not {"<s>", "<unk>", "</s>"} & set(" ".join(sentences).split())
    with ThreadPoolExecutor(4) as pool:
        runs = list(
            pool.map(
                lambda temperature: model.generate(500, seed=5, temperature=temperature), [1, 2] * 4
            )
        )
    assert runs[::2] == [sentences[:500]] * 4


def test_character_tokens_are_detokenized():
    model = tg.train(["Red fox"], 4, method="mle", tokenizer="chars", lowercase=True)
    assert model.generate(prompt="RED ") == ["red fox"]


def test_sentence_ends_when_no_word_can_be_sampled():
    assert tg.train(["a <unk>"], 2, method="mle").generate(2) == ["a", "a"]


@given(
    corpus_strategy,
    st.integers(1, 5),
    st.sampled_from(["kneser-ney", "laplace", "katz"]),
    context_strategy,
)
def test_stateful_scores_match_sentence_scores(sentences, order, method, words):
    model, words = (
        tg.train(sentences, order, method=method),
        [word for word in words if word != "<s>"],
    )
    states, scores = [model.state()], []
    for word in [*words, "</s>"]:
        log10_prob, state = model.advance(states[-1], word)
        states, scores = [*states, state], [*scores, log10_prob]
    assert scores == pytest.approx([score.log10_prob for score in model.score_words(words)])
    expected = [
        [model.prob(word, ["<s>", *words[:i]]) for word in model.vocabulary]
        for i in range(len(states) - 1)
    ]
    assert model.distributions(states[:-1], threads=2) == pytest.approx(np.array(expected))


def test_equivalent_states_are_equal(model):
    first, second = (model.state(["<s>", word, "w1"]) for word in ("<s>", "unheard"))
    assert second == model.state("also unheard w1") != first
    assert len({first, second, pickle.loads(pickle.dumps(second))}) == 2
    assert model.distributions([]).shape == (0, len(model.vocabulary))
    with pytest.raises(tg.OptionError, match="not a state"):
        model.advance("w1", "w2")


def test_probing_model_supports_states_but_not_predict(model, tmp_path):
    model.save(tmp_path / "m.bin")
    probing = tg.load(tmp_path / "m.bin")
    assert probing.state("w1 w2") == model.state("w1 w2")
    assert probing.distributions(["w1", "w2"]) == pytest.approx(model.distributions(["w1", "w2"]))
    with pytest.raises(tg.ModelError, match="hash"):
        probing.predict("w1")


@pytest.mark.parametrize(
    "options",
    [{"count": -1}, {"temperature": -1}, {"top_k": 0}, {"top_p": 0}, {"top_p": 2}, {"seed": -1}],
)
def test_invalid_sampling_options_are_rejected(options):
    with pytest.raises(tg.OptionError, match=next(iter(options))):
        tg.train(["a"]).generate(**options)


def test_predict_and_generate_commands(cli, sample_arpa_path):
    rows = cli("predict", sample_arpa_path, "<s>", "x", "--top", 2).stdout.splitlines()
    assert [row.split() for row in rows[1:]] == [
        ["y", "0.5", "-0.3010", "2"],
        ["x", "0.2857", "-0.5441", "1"],
    ]
    assert json.loads(cli("generate", sample_arpa_path, "-n", 0, "--json").stdout) == []
    assert json.loads(cli("generate", sample_arpa_path, "-n", 3, "--json").stdout) == tg.load(
        sample_arpa_path
    ).generate(3)
    assert (
        json.loads(cli("predict", sample_arpa_path, "", "--prefix", "y", "--json").stdout)[0][
            "word"
        ]
        == "y"
    )
    expected = tg.load(sample_arpa_path).generate(4, prompt="x", seed=3)
    assert (
        cli("generate", sample_arpa_path, "-n", 4, "--prompt", "x", "--seed", 3).stdout.splitlines()
        == expected
    )
