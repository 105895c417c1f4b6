"""Sentence, word and batch scores, and perplexity."""

import dataclasses
import io
import json
import math
import random
import tracemalloc

import numpy as np
import pytest
import reference_model
from hypothesis import given
from hypothesis import strategies as st
from samples import (
    SAMPLE_ARPA,
    SAMPLE_ARPA_SCORES,
    SAMPLE_ARPA_SENTENCES,
    WORDS,
    corpus_strategy,
    make_zipf_lines,
)
from scipy import stats

import tallygram as tg
from tallygram.files import reading
from tallygram.stats.ratio import compute_t_quantile

query_strategy = st.lists(st.sampled_from([*WORDS, "new"]), max_size=12)


@pytest.mark.filterwarnings("ignore:.*unknown to the model")
@given(corpus_strategy, st.integers(1, 6), st.lists(query_strategy, max_size=5))
def test_all_scoring_methods_match_the_backoff_rule(sentences, order, query_sentences):
    model = tg.train(sentences, order)
    entries, texts = reference_model.extract_entries(model), [*sentences, *query_sentences]
    expected = [reference_model.score_words(entries, order, words) for words in texts]
    totals = pytest.approx(
        [sum(log10_prob for log10_prob, _ in scores) for scores in expected], abs=1e-5
    )
    assert [model.score(" ".join(words)) for words in texts] == totals
    assert [model.score(words) for words in texts] == totals
    assert model.score_batch(texts).tolist() == totals
    for words, scores in zip(texts, expected, strict=True):
        actual = model.score_words(words)
        assert [word_score.word for word_score in actual] == [*words, "</s>"]
        assert [word_score.matched_length for word_score in actual] == [
            length for _, length in scores
        ]
        assert [word_score.oov for word_score in actual] == [
            word_score.word not in model for word_score in actual
        ]
        for i, (word, (log10_prob, _)) in enumerate(zip(actual, scores, strict=True)):
            assert word.surprisal_bits == pytest.approx(-math.log2(10**log10_prob), abs=1e-5)
            assert model.prob(word.word, ["<s>", *words[:i]]) == pytest.approx(10**log10_prob, 1e-5)


@given(
    corpus_strategy,
    st.integers(1, 4),
    st.lists(st.sampled_from([*WORDS, "<s>", "new"]), max_size=4),
)
def test_distribution_agrees_with_prob(sentences, order, context):
    model = tg.train(sentences, order)
    expected = [model.prob(word, context) for word in model.vocabulary]
    assert model.distribution(context) == pytest.approx(expected, rel=1e-9)
    assert model.prob("<s>", context) == 0


@pytest.mark.parametrize(("vocabulary_size", "order"), [(50_000, 3), (6, 12)])
def test_large_successor_ranges_and_long_lines_score_correctly(vocabulary_size, order):
    lines = make_zipf_lines(100_000 if order == 3 else 8000, vocabulary_size, exponent=1.15)
    if order == 3:
        # Enough successors for four layers of the skip index.
        lines += [f"w1 w{i}" for i in range(70_000)]
    model = tg.train(lines, order)
    entries, query_sentences = (
        reference_model.extract_entries(model),
        make_zipf_lines(10_000, vocabulary_size, seed=1),
    )
    texts = [*lines[::200], *query_sentences, " ".join(lines[:300]), *[""] * 700, *["w1"] * 700]
    expected = [
        sum(
            log10_prob
            for log10_prob, _ in reference_model.score_words(entries, order, text.split())
        )
        for text in texts
    ]
    assert model.score_batch(texts) == pytest.approx(expected, rel=1e-6)
    assert [model.score(text) for text in texts] == model.score_batch(texts, threads=3).tolist()


@given(
    corpus_strategy,
    st.integers(2, 5),
    st.integers(),
    st.lists(query_strategy, min_size=1, max_size=5),
)
def test_shuffled_models_with_missing_ngrams_score_correctly(
    tmp_path_factory, sentences, order, seed, query_sentences
):
    """Dropping n-grams at random leaves prefixes and suffixes missing."""
    rng, directory = random.Random(seed), tmp_path_factory.getbasetemp()
    items = list(reference_model.train_kneser_ney(sentences, order).items())
    rng.shuffle(items)
    entries = {ngram: values for ngram, values in items if len(ngram) == 1 or rng.random() < 0.6}
    (directory / "incomplete.arpa").write_text(
        reference_model.format_arpa(entries, order), encoding="utf-8"
    )
    model = tg.load(directory / "incomplete.arpa")
    model.save(directory / "completed.arpa")
    completed_entries = reference_model.extract_entries(model)
    assert all(
        ngram[1:] in completed_entries and ngram[:-1] in completed_entries
        for ngram in completed_entries
        if len(ngram) > 1
    )
    for words in [*sentences, *query_sentences]:
        expected = sum(
            log10_prob for log10_prob, _ in reference_model.score_words(entries, order, words)
        )
        assert model.score(words) == pytest.approx(expected, abs=1e-5)
        assert sum(
            log10_prob
            for log10_prob, _ in reference_model.score_words(completed_entries, order, words)
        ) == pytest.approx(expected, abs=1e-5)
        probs = [model.prob(word, words) for word in model.vocabulary]
        assert model.distribution(words) == pytest.approx(probs, rel=1e-9)


@pytest.mark.parametrize("tokenizer", ["whitespace", "words", "chars"])
@pytest.mark.parametrize("order", [1, 2, 6])
def test_lines_read_in_parts_match_lines_read_at_once(write_file, monkeypatch, tokenizer, order):
    lines = [line.replace("w", "Word") for line in make_zipf_lines(3000, 40)]
    model = tg.train(lines[::2], order, tokenizer=tokenizer, lowercase=True)
    long_lines = [" ".join(lines[:40]), "", " " * 900, "new " * 99, "<s> " + "Word1 </s> " * 99]
    text = write_file("t", "\n".join([*long_lines, *lines[:9], " " * 500 + " ".join(lines[40:70])]))

    def compute_scores():
        tables = io.BytesIO(), io.BytesIO()
        with pytest.warns(tg.TallygramWarning, match="Dropped 98 sentence markers"):
            result = model.perplexity(text)
        for per_word, table in zip((False, True), tables, strict=True):
            with pytest.warns(tg.TallygramWarning, match="Dropped 98 sentence markers"):
                model.write_scores(text, table, words=per_word)
        values = [result.log10_prob, result.perplexity_without_oov, *result.interval, result.oov]
        return values, [table.getvalue() for table in tables]

    values, tables = compute_scores()
    monkeypatch.setattr(reading, "_HEAD_BYTES", 32)
    monkeypatch.setattr(reading, "BLOCK_BYTES", 64)
    assert compute_scores() == (pytest.approx(values, rel=1e-12), tables)


def test_a_long_line_is_not_held_in_memory(sample_arpa_path, write_file):
    model, text = (
        tg.load(sample_arpa_path),
        write_file("t", "x" + " " * 99 + ("y" + " " * 99) * 300_000),
    )
    model.perplexity(write_file("short", "x y"))
    tracemalloc.start()
    assert model.perplexity(text, threads=1).tokens == 300_002
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < text.stat().st_size / 2


def test_queries_ignore_characters_that_the_tokenizer_removes():
    model = tg.train(["a hy\u00adphen", ["a", "to\u00adken"]], 2, tokenizer="words")
    assert model.prob("hy\u00adphen", ["a\u200e"]) == model.prob("hyphen", "a")
    assert ("hy\u00adphen" in model, "to\u00adken" in model, "\u00ad" in model) == (
        True,
        True,
        False,
    )


def test_score_displayed_keeps_the_space_before_a_word_with_a_marker():
    model = tg.train(["it's his", "it is"], 3, tokenizer="chars")
    actual, expected = (model.score_displayed(text) for text in ("it </s>'s", "it 's"))
    assert [word[3:] for word in actual] == [word[3:] for word in expected]


def test_score_displayed_sums_the_surprisal_of_a_words_tokens():
    model = tg.train(['"Don\'t," he said.', "He ran."], 3, tokenizer="words", lowercase=True)
    tokens = [word_score.surprisal_bits for word_score in model.score_words('"Don\'t," he flew.')]
    actual = model.score_displayed(["", "<s> “Don’t,”  he \u00ad flew. </s>"])
    assert [
        (word_score.line, word_score.position, word_score.word, word_score.tokens, word_score.oov)
        for word_score in actual
    ] == [
        (2, 1, "“Don’t,”", 4, 0),
        (2, 2, "he", 1, 0),
        (2, 3, "\u00ad", 0, 0),
        (2, 4, "flew.", 2, 1),
    ]
    expected = [sum(tokens[:4]), tokens[4], 0, sum(tokens[5:7])]
    assert [word_score.surprisal_bits for word_score in actual] == pytest.approx(expected)
    curly_quote_model = tg.train(["“Don’t,” he said."], 3, tokenizer="words")
    assert (
        curly_quote_model.score_displayed('"Don\'t,"')[0][3:]
        == curly_quote_model.score_displayed("“Don’t,”")[0][3:]
    )


def test_word_positions_continue_across_split_sentences():
    model = tg.train(["Mr. Fox ran.", "He sat."], 3, tokenizer="words")
    actual = model.score_displayed("Mr. Fox ran. He sat.", split_sentences=True)
    assert [(word_score.line, word_score.position) for word_score in actual] == [
        (1, n) for n in range(1, 6)
    ]
    assert [word_score[2:] for word_score in actual] == [
        word_score[2:] for word_score in model.score_displayed(["Mr. Fox ran.", "He sat."])
    ]


def test_character_model_includes_space_probability_in_preceding_word_score():
    text = ["to the", "to the sea", "to there", "to there", "to there", "to"]
    model = tg.train(text, 12, method="mle", tokenizer="chars")
    for word, prob in [("the", 2 / 6), ("there", 3 / 6), ("ther", 0), ("x", 0)]:
        actual = model.score_displayed(["to the", f"to {word}"])[2:]
        assert [10**word_score.log10_prob for word_score in actual] == pytest.approx([1, prob])


def test_equivalent_sentence_forms_score_equally(sample_arpa_path):
    model = tg.load(sample_arpa_path)
    forms = ["x y", "x y\n", "x\ny", "\ufeffx y\r\n", "<s> x y </s>", " x \t y ", np.str_("x y")]
    assert [model.score(form) for form in forms] == pytest.approx(
        [SAMPLE_ARPA_SCORES[0]] * len(forms)
    )
    assert model.score_batch(forms) == pytest.approx([SAMPLE_ARPA_SCORES[0]] * len(forms))
    assert model.score("") == model.score([]) == model.score_batch([""])[0] == pytest.approx(-1)
    assert model.score_batch([]).shape == (0,)
    with pytest.warns(tg.TallygramWarning, match="Dropped 2 sentence markers"):
        assert model.score("x </s> <s> y") == pytest.approx(SAMPLE_ARPA_SCORES[0])


def test_context_does_not_cross_sentence_boundaries(write_file):
    text = SAMPLE_ARPA.replace("2=3", "2=4").replace("\\2-grams:", "\\2-grams:\n-0.1\t</s> <s>")
    assert tg.load(write_file("m", text)).score_batch(SAMPLE_ARPA_SENTENCES) == pytest.approx(
        SAMPLE_ARPA_SCORES
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.score(None), "neither"),
        (lambda model: model.score(b"x y"), "neither"),
        (lambda model: model.score("x\0"), "NUL"),
        (lambda model: model.score("\ud800"), "surrogate"),
        (lambda model: model.score_batch("x y"), "list of sentences"),
        (lambda model: model.prob("x y"), "white space"),
        (lambda model: model.prob("x", [3]), "not a string"),
        (lambda model: model.distribution(None), "neither"),
        (lambda model: model.perplexity(["x"], confidence=95), "like 0.95"),
    ],
)
def test_invalid_queries_are_rejected(sample_arpa_path, call, message):
    with pytest.raises(tg.TallygramError, match=message):
        call(tg.load(sample_arpa_path))


def test_perplexity_and_its_interval(sample_arpa_path):
    result = tg.load(sample_arpa_path).perplexity([*SAMPLE_ARPA_SENTENCES, "", "x"], confidence=0.9)
    losses, lengths = -np.array([*SAMPLE_ARPA_SCORES, -1.0]), np.array([3, 3, 3, 2])
    ratio = losses.sum() / lengths.sum()
    margin = stats.t.ppf(0.95, 3) * stats.sem(losses - ratio * lengths) / lengths.mean()
    assert result.perplexity == pytest.approx(10**ratio)
    assert result.interval == pytest.approx((10 ** (ratio - margin), 10 ** (ratio + margin)), 1e-5)
    assert result.perplexity_without_oov == pytest.approx(10 ** ((losses.sum() - 1.146128) / 10))
    assert result.cross_entropy_bits == pytest.approx(math.log2(result.perplexity))
    assert (result.sentences, result.tokens, result.oov) == (4, 11, 1)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.perplexity = 1


@pytest.mark.parametrize("probability", [0.51, 0.75, 0.95, 0.975, 0.9995, 1 - 1e-9])
def test_t_quantile_equals_scipy(probability):
    for degrees_of_freedom in [1, 5, 59, 60, 97, 300, 1000, 10**6]:
        expected = stats.t.ppf(probability, degrees_of_freedom)
        assert compute_t_quantile(probability, degrees_of_freedom) == pytest.approx(
            expected, rel=2e-8
        )


@pytest.mark.parametrize(("lines", "note"), [(["x y"], "One sentence"), (["x y"] * 9, "the same")])
def test_zero_variance_gives_perplexity_without_an_interval(sample_arpa_path, lines, note):
    result = tg.load(sample_arpa_path).perplexity(lines)
    assert (result.perplexity, result.interval) == (pytest.approx(10 ** (0.677781 / 3)), None)
    assert note in result.note


def test_without_unk_an_unknown_word_has_probability_zero(write_file):
    model = tg.load(write_file("m", SAMPLE_ARPA.replace("-1\t<unk>\n", "").replace("1=5", "1=4")))
    assert (model.score("x q"), model.prob("q", ["x"])) == (-math.inf, 0)
    result = model.perplexity(["x q", "x y"])
    assert (result.perplexity, result.zero_probability_tokens) == (math.inf, 1)
    assert result.perplexity_without_oov == pytest.approx(10 ** ((0.853872 + 0.677781) / 5))


def test_load_perplexity_and_save_report_progress(sample_arpa_path, write_file, tmp_path):
    reports = []

    def record_progress(label, completed, total):
        reports.append(label)

    model = tg.load(sample_arpa_path, progress=record_progress)
    assert reports
    reports.clear()
    model.perplexity(write_file("text", "x y\n"), progress=record_progress)
    assert reports
    reports.clear()
    model.save(tmp_path / "copy.arpa", progress=record_progress)
    assert reports


def test_backoff_weight_of_zero_gives_probability_zero(write_file):
    model = tg.load(write_file("m", SAMPLE_ARPA.replace("-0.146128", "-99")))
    assert model.score_batch(["x y", "x x"]).tolist() == [
        pytest.approx(SAMPLE_ARPA_SCORES[0]),
        -math.inf,
    ]
    assert model.distribution(["x"]) == pytest.approx([0, 0, 0, 0, 0.5])


def test_warns_when_every_word_is_unknown(sample_text_path):
    with pytest.warns(tg.TallygramWarning, match="Every word is unknown"):
        assert tg.train(sample_text_path).perplexity(["RED FOX"], allow_all_unknown=True).oov == 2


def test_check_finds_the_context_whose_probabilities_do_not_sum_to_one(
    write_file, sample_arpa_path
):
    assert tg.load(sample_arpa_path).check().worst_sum == pytest.approx(1, abs=1e-5)
    check = tg.load(write_file("m", SAMPLE_ARPA.replace("-0.30103\tx y", "-0.09691\tx y"))).check()
    assert (check.normalized, check.worst_context) == (False, "x")
    assert check.worst_sum == pytest.approx(1.3, abs=1e-4)


def test_check_rejects_a_backoff_weight_that_overflows(write_file):
    check = tg.load(write_file("m", SAMPLE_ARPA.replace("x\t-0.146128", "x\t400"))).check()
    assert (check.normalized, check.worst_context) == (False, "x")


@pytest.mark.parametrize("text", ["", "x y", "<s> x z\u00a0y </s>", "\ufeffx\ty\n", "y " * 5000])
def test_score_words_matches_write_scores(sample_arpa_path, text):
    model, table = tg.load(sample_arpa_path), io.BytesIO()
    model.write_scores([text], table, words=True, json=True, keep_blank_lines=True)
    rows = [pytest.approx([*row.values()][2:], abs=1e-6) for row in json.loads(table.getvalue())]
    for sentence in (text, [token.decode() for token in text.encode().split()]):
        scores = model.score_words(sentence)
        assert [[*score[:-1], int(score.oov)] for score in scores] == rows
        assert {type(score.oov) for score in scores} == {bool}
        assert model.score(sentence) == pytest.approx(sum(score.log10_prob for score in scores))


@pytest.mark.parametrize("tokens", [["x y"], ["x", ""], ["x\t"], ["x", 1], ["x y", ""], ["\ud800"]])
def test_list_with_an_invalid_token_is_rejected(sample_arpa_path, tokens):
    for score in (tg.load(sample_arpa_path).score, tg.load(sample_arpa_path).score_words):
        with pytest.raises(tg.TextError, match="item 1"):
            score(tokens)


def test_any_iterable_of_tokens_is_a_sentence(sample_arpa_path):
    model = tg.load(sample_arpa_path)
    assert model.score(np.array(["x", "y"])) == model.score("x y")
    with pytest.warns(tg.TallygramWarning, match="Dropped 1 sentence marker"):
        assert model.score(iter(["x", "<s>", "y"])) == model.score("x y")


def test_write_scores_needs_a_binary_file(sample_arpa_path, sample_text_path):
    with open(sample_text_path) as text_file:
        for file in ("scores.tsv", text_file):
            with pytest.raises(tg.OptionError, match="binary file"):
                tg.load(sample_arpa_path).write_scores(["x"], file)


def test_perplexity_of_only_unknown_words_requires_an_option(cli, sample_arpa_path, write_file):
    path = write_file("unknown.txt", "RED FOX\n")
    status, out, [message] = cli("perplexity", sample_arpa_path, path)
    assert (status, out) == (1, "")
    assert "--allow-all-unknown" in message
    assert "2 (66.7%)" in cli("perplexity", sample_arpa_path, path, "--allow-all-unknown").stdout
    assert cli("score", sample_arpa_path, path).status == 0
