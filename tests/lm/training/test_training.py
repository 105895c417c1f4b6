"""`train` with Kneser-Ney smoothing, against the reference implementation."""

import os
from collections import Counter

import numpy as np
import pytest
import reference_model
from hypothesis import given
from hypothesis import strategies as st
from samples import SAMPLE_TEXT, WORDS, corpus_strategy, make_zipf_lines

import tallygram as tg
from tallygram.lm.counts import windows
from tallygram.lm.training.methods import kneser_ney
from tallygram.lm.training.methods.kneser_ney import estimate_discounts
from tallygram.text.vocabulary import BOS

order_strategy = st.integers(1, 6)


@given(corpus_strategy, order_strategy)
def test_model_matches_reference(sentences, order):
    actual = reference_model.extract_entries(tg.train(sentences, order))
    assert (
        reference_model.compute_max_difference(
            actual, reference_model.train_kneser_ney(sentences, order)
        )
        < 1e-6
    )


@given(corpus_strategy, order_strategy, st.lists(st.integers(0, 3), min_size=1, max_size=6))
def test_pruned_model_matches_reference(sentences, order, prune):
    prune = sorted(prune)[:order]
    actual = reference_model.extract_entries(tg.train(sentences, order, prune=prune))
    assert (
        reference_model.compute_max_difference(
            actual, reference_model.train_kneser_ney(sentences, order, prune)
        )
        < 1e-6
    )


@pytest.mark.parametrize(
    ("vocabulary_size", "order", "exponent"),
    [(30_000, 4, 1.2), (300, 2, 1.2), (20, 3, 1.5), (4, 9, 2.0), (200, 7, 1.1), (50, 1, 1.2)],
)
def test_model_of_larger_text_matches_reference(vocabulary_size, order, exponent):
    lines = make_zipf_lines(80_000, vocabulary_size, exponent=exponent)
    actual = reference_model.extract_entries(
        tg.train(lines, order, prune=[0, 1][:order], threads=3)
    )
    expected = reference_model.train_kneser_ney(
        [line.split() for line in lines], order, [0, 1][:order]
    )
    assert reference_model.compute_max_difference(actual, expected) < 2e-6


def test_window_counts_merge_after_hash_table_overflow(monkeypatch):
    lines = make_zipf_lines(200_000, 40, exponent=1.8)
    monkeypatch.setattr(windows, "_MAX_TABLE_BITS", 11)
    recorded_calls = []
    unpack_windows = windows._unpack_windows
    monkeypatch.setattr(
        windows,
        "_unpack_windows",
        lambda *args: recorded_calls.append(args) or unpack_windows(*args),
    )
    actual = reference_model.extract_entries(tg.train(lines, 3))
    merged_rows = recorded_calls[0][0]
    # The row count exceeds 4 times the hash table's capacity, so the table filled repeatedly.
    assert len(merged_rows) > 4 * 2**11
    assert (
        reference_model.compute_max_difference(
            actual, reference_model.train_kneser_ney(map(str.split, lines), 3)
        )
        < 2e-6
    )


@given(
    corpus_strategy,
    order_strategy,
    st.integers(0, 2),
    st.lists(st.sampled_from([*WORDS, "<s>", "new"])),
)
def test_every_context_sums_to_one(sentences, order, prune, context):
    model = tg.train(sentences, order, prune=prune)
    assert model.distribution(context).sum() == pytest.approx(1, abs=1e-6)
    assert (np.delete(model.distribution(context), BOS) > 0).all()
    assert model.check().worst_sum == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("vocabulary_size", [25, 100_000])
@pytest.mark.parametrize("suffix", ["tgm", "arpa"])
def test_output_is_independent_of_thread_count(tmp_path, vocabulary_size, suffix):
    text = tmp_path / "text"
    text.write_text("\n".join(make_zipf_lines(400_000, vocabulary_size)))
    file_contents = set()
    for threads in (1, 2, 7):
        tg.train(text, 4, threads=threads).save(tmp_path / f"m.{suffix}", threads=threads)
        file_contents.add((tmp_path / f"m.{suffix}").read_bytes())
    assert len(file_contents) == 1


def test_bigram_model_matches_manually_computed_probs(sample_text_path):
    model = tg.train(sample_text_path, 2)
    assert model.prob("red", ["<s>"]) == pytest.approx(0.6)
    assert model.prob("fox", ["red"]) == pytest.approx(0.35)
    assert model.prob("</s>", ["fox"]) == pytest.approx(0.65)
    assert model.prob("<unk>") == pytest.approx(0.1)
    assert model.prob("owl", ["red"]) == pytest.approx(0.05)


def test_fallback_discounts_match_lmplz_values(monkeypatch):
    monkeypatch.setattr(kneser_ney, "count_low_frequencies", lambda counts: [0] * 4)
    entries = reference_model.extract_entries(
        tg.train(["a b", "", "a b a"], 2, keep_blank_lines=True)
    )
    assert entries[("<unk>",)][0] == pytest.approx(-0.90309, abs=1e-6)
    assert entries[("a",)] == pytest.approx((-0.5351132, -0.30103), abs=1e-6)
    assert entries["<s>", "</s>"][0] == pytest.approx(-0.4507923, abs=1e-6)
    assert entries["b", "a"][0] == pytest.approx(-0.40248764, abs=1e-6)


@pytest.mark.parametrize("lines", [SAMPLE_TEXT.splitlines(), ["a b", "b a"] * 50])
def test_small_or_repetitive_text_warns_once(lines):
    with pytest.warns(
        tg.TallygramWarning, match="fallback discounts 0.5, 1, 1.5"
    ) as caught_warnings:
        model = tg.train(lines)
    assert [warning.filename for warning in caught_warnings] == [__file__]
    assert model.check().normalized


def test_counts_of_counts_use_adjusted_counts_throughout():
    model = tg.train(["a b", "a c", "b c", "d c", "e g", "e g"], 2)
    assert model.settings["discounts"][0] == pytest.approx(estimate_discounts([4, 1, 2, 0]).values)
    raw_counts = reference_model.count_ngrams(
        map(str.split, ["a b", "a c", "b c", "d c", "e g", "e g"]), 2
    )
    adjusted_counts = Counter(ngram[1] for ngram in raw_counts if len(ngram) == 2)
    assert Counter(adjusted_counts.values()) == {1: 4, 2: 1, 3: 2}


def test_discounts_match_manually_computed_values():
    assert estimate_discounts([8, 4, 2, 1]) == ((0.5, 1.25, 2.0), False)
    assert estimate_discounts([3, 3, 6, 1]).is_fallback  # The second would be exactly zero.


def test_progress_callback_receives_each_stage_until_complete():
    reports = []
    tg.train(make_zipf_lines(3000, 500), 3, progress=lambda *report: reports.append(report))
    last_reports = {label: (completed, total) for label, completed, total in reports}
    assert last_reports["Counting"] == (3, 3)
    completed, total = last_reports["Smoothing"]
    assert completed == total > 0


def test_unk_in_text_is_a_word():
    entries = reference_model.extract_entries(tg.train(["red <unk> fox"], 2))
    assert ("red", "<unk>") in entries
    assert ("red", "fox") not in entries


def test_backoff_weights_are_finite_when_all_bigrams_occur():
    model = tg.train(["a a", "a b", "b a", "b b"], 2)
    assert all(weight > -99 for _, weight in reference_model.extract_entries(model).values())
    assert model.check().normalized


@pytest.mark.parametrize("order", [1, 12, 20, 32])
@pytest.mark.parametrize("name", ["m.tgm", "m.arpa"])
def test_any_order_trains_saves_loads_and_scores(sample_text_path, tmp_path, order, name):
    tg.train(sample_text_path, order).save(tmp_path / name)
    model = tg.load(tmp_path / name)
    entries = reference_model.train_kneser_ney(map(str.split, SAMPLE_TEXT.splitlines()), order)
    expected = sum(prob for prob, _ in reference_model.score_words(entries, order, ["red", "fox"]))
    assert (model.order, model.score("red fox")) == (order, pytest.approx(expected))


def test_unseen_context_backs_off(sample_text_path):
    model = tg.train(sample_text_path, 3)
    assert model.prob("fox", ["hen", "red"]) == model.prob("fox", ["red"])


def test_pruning_everything_keeps_special_words(sample_text_path, tmp_path):
    tg.train(sample_text_path, 3, prune=10**30).save(tmp_path / "m.arpa")
    model = tg.load(tmp_path / "m.arpa")
    assert (model.vocabulary, model.ngram_counts) == (("<unk>", "<s>", "</s>"), (3, 0, 0))
    assert model.check().normalized


def test_line_of_400000_words_is_one_sentence(write_file):
    words = " ".join(make_zipf_lines(400_000, 5000)).split()
    model = tg.train(write_file("long", " ".join(words)), 2, threads=2)
    assert model.settings["sentences"] == 1
    assert model.ngram_counts[1] == sum(
        len(ngram) == 2 for ngram in reference_model.count_ngrams([words], 2)
    )


@pytest.mark.filterwarnings("ignore:.*not in the vocabulary list")
@given(
    corpus_strategy,
    st.none() | st.lists(st.sampled_from([*WORDS, "owl"]), min_size=1),
    st.none() | st.integers(1, 6),
    st.none() | st.integers(1, 4),
)
def test_vocabulary_limits_equal_replacing_words_first(sentences, vocab, max_size, min_count):
    counts = Counter(word for words in sentences for word in words)
    allowed = [
        word
        for word in dict.fromkeys(vocab or counts)
        if word != "<unk>" and counts[word] >= (min_count or 0)
    ]
    allowed = sorted(allowed, key=lambda word: -counts[word])[:max_size]
    replaced = [[word if word in allowed else "<unk>" for word in words] for words in sentences]
    model = tg.train(sentences, 3, vocab=vocab, vocab_size=max_size, min_count=min_count)
    expected = reference_model.train_kneser_ney(replaced, 3, allowed_words=allowed)
    assert (
        reference_model.compute_max_difference(reference_model.extract_entries(model), expected)
        < 1e-6
    )
    assert model.settings["unk_types"] == len(counts.keys() - {*allowed, "<unk>"})


def test_word_list_that_matches_no_words_warns(sample_text_path):
    with pytest.warns(
        tg.TallygramWarning, match="100% of the text's words are not in the vocabulary list"
    ):
        tg.train(sample_text_path, vocab=["▁red", "▁fox"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": 0}, "from 1 to 32"),
        ({"order": 33}, "from 1 to 32"),
        ({"order": 2.5}, "from 1 to 32"),
        ({"prune": [1, 0]}, "decrease"),
        ({"prune": [0, 0, 0, 0]}, "4 pruning thresholds for order 3"),
        ({"prune": [-1]}, "at least 0"),
        ({"vocab_size": 0}, "vocab_size"),
        ({"min_count": -1}, "min_count"),
        ({"threads": 0}, "threads"),
        ({"method": "nonexistent"}, "kneser-ney"),
        ({"tokenizer": "nonexistent"}, "whitespace, words, chars"),
        ({"encoding": "nonexistent"}, "encoding"),
        ({"encoding": "hex"}, "encoding"),
    ],
)
def test_invalid_options_are_rejected(sample_text_path, options, message):
    with pytest.raises(tg.OptionError, match=message):
        tg.train(sample_text_path, **options)


def test_saving_over_the_corpus_is_rejected(sample_text_path, tmp_path):
    model = tg.train(sample_text_path)
    os.link(sample_text_path, tmp_path / "alias")
    for path in (sample_text_path, tmp_path / "alias"):
        with pytest.raises(tg.FileError, match="also an input"):
            model.save(path)
    assert sample_text_path.read_text() == SAMPLE_TEXT
