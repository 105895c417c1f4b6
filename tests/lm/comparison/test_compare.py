"""`compare`: rankings of methods and of trained models."""

import json
import math
import warnings

import numpy as np
import pytest
from samples import make_zipf_lines
from scipy import stats

import tallygram as tg
from tallygram.lm.training.methods.registry import METHODS

pytestmark = pytest.mark.filterwarnings("ignore::tallygram.TallygramWarning")

TEXT, DEV, TEST = (
    make_zipf_lines(word_count, 900, seed) for seed, word_count in enumerate((20_000, 3000, 3000))
)


@pytest.mark.parametrize("options", [{}, {"dev": DEV, "min_count": 2}])
def test_entries_match_train_and_perplexity(options):
    ranking = tg.compare(TEXT, TEST, orders=[1, 3], **options)
    assert len(ranking.entries) == 2 * len(METHODS)
    perplexities = [entry.perplexity for entry in ranking.entries]
    assert perplexities == sorted(perplexities)
    for entry in ranking.entries:
        model = tg.train(TEXT, entry.order, method=entry.method, **options)
        result = model.perplexity(TEST)
        assert entry.perplexity == pytest.approx(result.perplexity_without_oov, rel=1e-9)
        assert entry.perplexity_with_oov == pytest.approx(result.perplexity, rel=1e-9)
        assert (entry.oov, entry.ngrams) == (result.oov, sum(model.ngram_counts))
        assert entry.zero_probability_tokens == result.zero_probability_tokens
        assert entry.parameters.items() <= model.settings.items()


def test_parameters_are_independent_of_test_text():
    first, second = (
        tg.compare(TEXT, test, dev=DEV, methods="kneser-ney", orders=2).best
        for test in (TEST, TEST[:9])
    )
    assert first.parameters == second.parameters
    with pytest.raises(tg.OptionError, match="fitted on the test text"):
        tg.compare(TEXT, TEST, dev=TEST)


def test_paired_test_matches_scipy_for_equal_sentence_lengths():
    test = [line.split()[:4] for line in TEXT if len(line.split()) >= 4][:40]
    ranking = tg.compare(TEXT, test, methods=["absolute", "witten-bell", "katz"], orders=2)
    best, second = (
        tg.train(TEXT, 2, method=entry.method).score_batch(test) for entry in ranking.entries[:2]
    )
    expected, entry = stats.ttest_rel(best, second), ranking.entries[1]
    assert entry.p_value == pytest.approx(expected.pvalue)
    assert entry.ratio_interval == pytest.approx(
        10 ** (np.array(expected.confidence_interval()) / 5)
    )
    assert entry.p_adjusted >= min(2 * entry.p_value, 1)  # Holm's factor is 2 or 3 for three pairs.
    assert ranking.best.interval == pytest.approx(
        tg.train(TEXT, 2, method=ranking.best.method).perplexity(test).interval
    )


def test_equal_models_tie():
    text = ["a b c d", "b c", "c a"]
    models = {"one": tg.train(text, 2), "other": tg.train(text, 2)}
    ranking = tg.compare(models, ["a b", "c d a", "d"] * 20)
    assert ranking.entries[1].p_value == 1
    assert "do not show that it beats other" in ranking.conclusion


def test_small_vocabulary_gains_nothing_from_high_unk_prob(cli, tmp_path):
    models = {"small": tg.train(["a"]), "large": tg.train(["a b c d"])}
    assert models["small"].score("q r s") > models["large"].score("q r s")
    with pytest.raises(tg.TextError, match="No model knows any word"):
        tg.compare(models, ["q r s"])
    small, large = (
        model.perplexity(["b c d"], allow_all_unknown=True).perplexity for model in models.values()
    )
    ranking = tg.compare(models, ["b c d"])
    # For 3 of the 4 tokens, the small model's probability of `<unk>` is divided by 4.
    assert [entry.perplexity for entry in ranking.entries] == pytest.approx(
        [large, small * 4 ** (3 / 4)]
    )
    assert "do not show" in ranking.conclusion
    paths = [tmp_path / "small.arpa", tmp_path / "large.tgm"]
    for model, path in zip(models.values(), paths, strict=True):
        model.save(path)
    output = cli("compare", *paths, "--test", "-", "--json", stdin=b"b c q").stdout
    assert json.loads(output)["entries"][0]["name"] == str(paths[1])


def test_trained_models_rank_like_their_methods():
    methods = ["katz", "kneser-ney"]
    ranking_of_methods = tg.compare(TEXT, TEST, methods=methods, orders=2)
    ranking_of_models = tg.compare({name: tg.train(TEXT, 2, method=name) for name in methods}, TEST)
    assert ranking_of_methods.best.oov > 0
    for actual, expected in zip(ranking_of_models.entries, ranking_of_methods.entries, strict=True):
        assert (actual.method, actual.oov) == (expected.method, expected.oov)
        assert actual.interval == pytest.approx(expected.interval)
        assert actual.perplexity_with_oov == pytest.approx(expected.perplexity_with_oov)
    limited_models = {size: tg.train(TEXT, 2, vocab_size=size) for size in (1, 10_000)}
    assert [entry.name for entry in tg.compare(limited_models, TEST).entries] == ["10000", "1"]


def test_tokenizer_option_does_not_hide_tokenizer_mismatch(cli, tmp_path, sample_text_path):
    paths = [tmp_path / "chars.tgm", tmp_path / "words.tgm"]
    for path in paths:
        tg.train(sample_text_path, tokenizer=path.stem).save(path)
    outcome = cli("compare", *paths, "--test", sample_text_path, "--tokenizer", "chars")
    assert "trained with --tokenizer words" in outcome.messages[0]


def test_leave_one_out_matches_models_trained_on_remaining_sentences():
    text = ["a b c", "a b", "b c a d", "c c e a"]
    ranking = tg.compare(text, folds=4, methods="kneser-ney", orders=2)
    results = [tg.train(text[:i] + text[i + 1 :], 2).perplexity([text[i]]) for i in range(4)]
    known_word_perplexities = [result.perplexity_without_oov for result in results]
    assert sorted(ranking.best.fold_perplexities) == pytest.approx(sorted(known_word_perplexities))
    assert (ranking.best.oov, ranking.tokens) == (2, 17)
    total = sum(result.log10_prob for result in results)
    assert ranking.best.perplexity_with_oov == pytest.approx(10 ** (-total / 17))


def test_folds_keep_duplicates_together():
    assert math.isinf(tg.compare(TEXT * 9, folds=3, methods="mle", orders=5).best.perplexity)


def test_overlap_with_training_is_reported():
    text = [f"w{i} w{i + 1}" for i in range(100)]
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        tg.compare(text, [*text[:3], "w5 w7"], methods="katz", orders=2)
    assert "3 of the 4 test sentences (75.0%) also occur" in str(caught_warnings[0].message)


@pytest.mark.parametrize(("test", "is_other_domain"), [("test", False), ("speeches-test", True)])
def test_domain_mismatch_is_reported(data_directory, test, is_other_domain):
    texts = (data_directory / f"austen/{name}.txt" for name in ("train", test))
    ranking = tg.compare(*texts, methods="katz", orders=1)
    assert any("another domain" in notice for notice in ranking.notices) == is_other_domain


def test_count_input_skips_methods_that_need_text(tmp_path):
    tg.count(TEXT, 2).save(tmp_path / "counts")
    ranking = tg.compare(tmp_path / "counts", TEST, orders=2)
    assert len(ranking.entries) == len(METHODS) - 3
    assert "held-out, deleted, jelinek-mercer" in ranking.notices[-1]
    with pytest.raises(tg.OptionError, match="deleted must hold out sentences"):
        tg.compare(tmp_path / "counts", TEST, methods="deleted", orders=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Exactly one of test"),
        ({"test": TEST, "folds": 3}, "Exactly one of test"),
        ({"folds": 1}, "from 2 to 100"),
        ({"folds": 3}, "too few distinct sentences"),
        ({"test": TEST, "methods": ["kn"]}, "not a method"),
        ({"test": TEST, "orders": []}, "at least one"),
    ],
)
def test_invalid_arguments_are_rejected(options, message):
    with pytest.raises(tg.TallygramError, match=message):
        tg.compare(["a", "b", "a"], **options)


def test_command_reports_a_test_text_of_one_unknown_word(
    cli, sample_text_path, write_file, tmp_path
):
    arguments = [
        "compare",
        sample_text_path,
        "--test",
        write_file("one", "owl"),
        "--report",
        tmp_path / "r.html",
    ]
    assert "n-grams N" in cli(*arguments).stdout
    entries = json.loads(cli(*arguments[:4], "--json", "--method", "mle", "--order", 2).stdout)[
        "entries"
    ]
    assert (entries[0]["perplexity_with_oov"], entries[0]["zero_probability_tokens"]) == (None, 1)
    assert "also an input" in cli(*arguments[:5], sample_text_path).messages[0]


def test_report_renders_in_browser(browser, tmp_path):
    words = ["<script>alert(1)</script>", "<unk>", "</table>", "$x$", '"&amp;', "שלום"]
    sentence = " ".join(words * 3)
    test = [sentence, *(line for line in TEST if len(line.split()) < 10)]
    ranking = tg.compare([*TEXT, " ".join(words)], test, orders=[1, 2], report=tmp_path / "r.html")
    page = browser(tmp_path / "r.html")
    assert page.locator("script").count() == 0
    assert page.locator("#conclusion").inner_text() == ranking.conclusion
    assert page.locator("#ranking tbody tr").count() == len(ranking.entries)
    figures = page.locator("svg[role=img]").all()
    assert [figure.bounding_box()["height"] > 200 for figure in figures] == [True] * 4
    spans = page.locator(".sentence").first.locator("span")
    assert spans.all_inner_texts() == [*sentence.split(), "</s>"]
    colours = spans.evaluate_all("spans => spans.map(s => getComputedStyle(s).backgroundColor)")
    opacities = [float(colour.split()[-1][:-1]) for colour in colours]
    bits = next(iter(ranking.example.surprisal_bits.values()))
    assert opacities == pytest.approx([surprisal / 20 for surprisal in bits], abs=0.01)
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


@pytest.mark.parametrize(("copies", "cause"), [(1, "at order 12"), (20, "the sentences given")])
def test_text_exceeding_memory_is_rejected(monkeypatch, copies, cause):
    monkeypatch.setattr("tallygram.execution.memory.get_allocatable_bytes", lambda: 50 * 10**6)
    with pytest.raises(tg.OptionError, match=f"{cause}.* too large to compare"):
        tg.compare(make_zipf_lines(60_000, 3000) * copies, TEST, orders=12)
