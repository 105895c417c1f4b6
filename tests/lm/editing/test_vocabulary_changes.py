"""`convert` with `vocab` and `order`, and the output options `unk_word` and `closed_vocabulary`."""

import itertools
import json

import numpy as np
import pytest
import reference_model
from hypothesis import given
from hypothesis import strategies as st
from samples import SAMPLE_ARPA, corpus_strategy, force_external_training, make_zipf_lines

import tallygram as tg

pytestmark = pytest.mark.filterwarnings("ignore:.* unknown to the model")

TEXT = make_zipf_lines(3000, 300)
METHODS = ["kneser-ney", "katz", "mle", "witten-bell"]


def assert_every_context_sums_to_one(model):
    histories = [ngram for ngram in reference_model.extract_entries(model) if ngram[-1] != "</s>"]
    contexts = [[], *(list(ngram) for ngram in histories if len(ngram) < model.order)]
    assert model.distributions(contexts).sum(axis=1) == pytest.approx(1, abs=2e-5)


@given(corpus_strategy, st.integers(1, 4), st.sampled_from(METHODS), st.randoms())
def test_converted_model_has_the_requested_words_and_order(sentences, order, method, rng):
    model = tg.train([["kept"], *sentences], order, method=method)
    words = [word for word in model.vocabulary[3:] if word == "kept" or rng.random() < 0.6]
    words += ["new"] * rng.randrange(2)
    converted = tg.convert(model, vocab=words, order=(new_order := rng.randint(1, order)))
    expected_ngrams = {
        ngram
        for ngram in [*reference_model.extract_entries(model), ("new",)]
        if len(ngram) <= new_order and set(ngram) <= {*words, *model.vocabulary[:3]}
    }
    assert reference_model.extract_entries(converted).keys() == expected_ngrams
    assert_every_context_sums_to_one(converted)


def test_lower_order_keeps_the_values_of_a_normalized_model():
    model = tg.train(TEXT, 4)
    expected = reference_model.extract_entries(model)
    for ngram, (log10_prob, _) in reference_model.extract_entries(
        tg.convert(model, order=2)
    ).items():
        assert log10_prob == expected[ngram][0]


def test_removed_words_become_unknown_and_new_words_are_rare():
    model = tg.train(["a a a a b b c"], 1, method="witten-bell")
    restricted = tg.convert(model, vocab=["a", "b"])
    assert restricted.prob("<unk>") == pytest.approx(model.prob("<unk>") + model.prob("c"))
    assert restricted.prob("a") == pytest.approx(model.prob("a"))
    assert restricted.settings["conversion"] == {"removed_words": 1, "added_words": 0}
    extended = tg.convert(model, vocab=["a", "b", "c", "d"])
    new_word_mass = model.prob("c") * 6 / 7
    assert extended.prob("d") == pytest.approx(new_word_mass / (1 + new_word_mass))


def test_long_word_list_changes_perplexity_no_more_than_training_with_it():
    model, test_text = tg.train(TEXT, 3), make_zipf_lines(1000, 300, seed=1)
    words = [*model.vocabulary[3:], *(f"new{index}" for index in range(50_000))]
    extended, retrained = (
        result.perplexity(test_text).perplexity_without_oov
        for result in (tg.convert(model, vocab=words), tg.train(TEXT, 3, vocab=words))
    )
    assert extended < 1.1 * retrained


def test_word_list_may_contain_the_spelling_of_unk(cli, write_file, tmp_path):
    model_path = write_file("m.arpa", SAMPLE_ARPA.replace("<unk>", "<UNK>"))
    options = ["--vocab", write_file("words", "<UNK> 1\nx 2\nz 3\n"), "--json"]
    summary = json.loads(cli("convert", model_path, *options, "-o", tmp_path / "m.tgm").stdout)
    assert summary["settings"]["conversion"] == {"removed_words": 1, "added_words": 1}
    assert tg.load(tmp_path / "m.tgm").vocabulary[3:] == ("x", "z")


@pytest.mark.parametrize("name", ["4gram.kn0122.gz", "en-mixp.lm.gz", "filtered.arpa.gz"])
def test_command_normalizes_srilm_models(cli, data_directory, tmp_path, name):
    directory, output_path = data_directory / "srilm", tmp_path / "m.arpa"
    for options in (["--vocab", directory / "words.txt.gz"], ["--order", 2]):
        assert cli("convert", directory / name, *options, "-o", output_path).status == 0
        assert tg.load(output_path).check().worst_sum == pytest.approx(1, abs=2e-5)
        assert ("<UNK>" in output_path.read_text()) == name.startswith("4gram")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": 4}, "order must be .* from 1 to 3"),
        ({"vocab": ["W1", "W2", "W3"]}, "if letter case is ignored"),
        ({"vocab": ["other"]}, "no word of the model"),
        ({"vocab_column": 2}, "requires vocab"),
    ],
)
def test_invalid_conversions_are_rejected(options, message):
    with pytest.raises(tg.OptionError, match=message):
        tg.convert(tg.train(TEXT, 3), **options)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["m.arpa", "m.tgm", "m.bin", "m.trie"])
def test_closed_vocabulary_conditions_on_known_words(tmp_path, method, name):
    model = tg.train(TEXT, 3, method=method, vocab_size=4)
    model.save(tmp_path / name, closed_vocabulary=True)
    closed = tg.load(tmp_path / name)
    assert closed.score("other") == -np.inf
    for context in itertools.product(model.vocabulary[3:], repeat=2):
        known_mass = 1 - model.prob("<unk>", context)
        for word in model.vocabulary[2:] if known_mass > 1e-6 else ():
            expected = model.prob(word, context) / known_mass
            assert closed.prob(word, context) == pytest.approx(expected, rel=1e-4)


def test_closed_vocabulary_omits_unk_from_arpa(cli, tmp_path):
    tg.train(["a <unk>", "b c"], 3, method="mle").save(tmp_path / "m.tgm", closed_vocabulary=True)
    assert_every_context_sums_to_one(tg.load(tmp_path / "m.tgm"))  # Only `<unk>` followed `a`.
    text = cli("convert", tmp_path / "m.tgm", "-o", "-").stdout
    assert text.startswith("\\data\\\nngram 1=5\n")
    assert "unk" not in text


@pytest.mark.parametrize("unk_word", ["<UNK>", "[unk]", "ü"])
def test_unk_word_survives_loading_and_conversion(tmp_path, unk_word):
    model = tg.train(TEXT, 3, min_count=2)
    expected_text = reference_model.export_arpa_text(model)
    with force_external_training(1 << 20):
        tg.train(TEXT, 3, min_count=2).save(tmp_path / "external.arpa", unk_word=unk_word)
    model.save(tmp_path / "m.tgm", unk_word=unk_word)
    tg.load(tmp_path / "m.tgm").save(tmp_path / "converted.arpa")
    for name in ("external.arpa", "converted.arpa"):
        comments, marker, body = (tmp_path / name).read_text("utf-8").partition("\\data\\")
        assert marker + body == expected_text.replace("<unk>", unk_word)
        assert bool(comments) == (unk_word != "<UNK>")
        loaded = tg.load(tmp_path / name)
        assert loaded.score("w1 other") == model.score("w1 other")
        loaded.save(tmp_path / "restored.arpa", unk_word="<unk>")
        assert (tmp_path / "restored.arpa").read_text() == expected_text


def test_existing_word_becomes_the_unknown_word(tmp_path):
    model = tg.train(["a <UNK> b", "b <UNK>", "<UNK> a"], 3)
    model.save(tmp_path / "m.arpa", unk_word="<UNK>")
    merged = tg.load(tmp_path / "m.arpa")
    assert merged.vocabulary[3:] == ("a", "b")
    expected = model.prob("<UNK>", "<s> a") / (1 - model.prob("<unk>", "<s> a"))
    assert merged.prob("other", "<s> a") == pytest.approx(expected)
    assert_every_context_sums_to_one(merged)


def test_unknown_word_of_another_toolkit_is_adopted(write_file, tmp_path):
    source_path = write_file("source.arpa", SAMPLE_ARPA.replace("<unk>", "[unk]"))
    tg.load(source_path).save(tmp_path / "m.tgm", unk_word="[unk]")
    expected = tg.load(write_file("expected.arpa", SAMPLE_ARPA)).score("x other")
    assert tg.load(tmp_path / "m.tgm").score("x other") == expected


def test_unk_word_that_is_only_in_the_vocabulary_is_dropped(tmp_path):
    model = tg.train(["a b c"], 2, vocab=["a", "b", "<UNK>"])
    model.save(tmp_path / "m.arpa", unk_word="<UNK>")
    assert ("b", "<UNK>") in reference_model.parse_arpa((tmp_path / "m.arpa").read_text())
    assert_every_context_sums_to_one(tg.load(tmp_path / "m.arpa"))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        *(("m.arpa", {"unk_word": word}, "one printable word") for word in ("", "a b", "</S>", 7)),
        ("m.arpa", {"unk_word": "a"}, "also an ordinary word"),
        ("m.arpa", {"unk_word": "<UNK>", "closed_vocabulary": True}, "has no unknown word"),
        ("m.trie", {"unk_word": "<UNK>"}, "always spells"),
    ],
)
def test_invalid_unk_words_are_rejected(tmp_path, name, options, message):
    with pytest.raises(tg.OptionError, match=message):
        tg.train(["a <unk>"]).save(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "expected_words"),
    [
        ({"unk_word": "<UNK>"}, {"<UNK>"}),
        ({"unk_word": "[unk]"}, {"[unk]"}),
        ({"closed_vocabulary": True}, set()),
    ],
)
def test_kaldi_compiles_the_unknown_word_as_written(tmp_path, capfd, options, expected_words):
    kaldilm = pytest.importorskip("kaldilm")
    tg.convert(tg.train(TEXT, 4), vocab=["w1", "w2"], order=3).save(tmp_path / "m.arpa", **options)
    table_path = tmp_path / "words.txt"
    arcs = kaldilm.arpa2fst(
        str(tmp_path / "m.arpa"), disambig_symbol="#0", write_symbol_table=str(table_path)
    )
    labels = {fields[2] for fields in map(str.split, arcs.splitlines()) if len(fields) > 2}
    symbols = map(str.split, table_path.read_text().splitlines())
    arc_words = {word for word, label in symbols if label in labels}
    assert arc_words == {"w1", "w2", "#0", *expected_words}
    assert "skipped" not in capfd.readouterr().err


@pytest.mark.parametrize("input_name", ["closed.arpa", "closed.tgm"])
@pytest.mark.parametrize(
    "command_line",
    ["convert {0}", "convert {0} --order 2", "prune {0} --target-size 1M", "mix {0} {0}"],
)
def test_closed_vocabulary_stays_closed_after_editing(
    cli, tmp_path, monkeypatch, input_name, command_line
):
    monkeypatch.chdir(tmp_path)
    model = tg.train(["the red fox", "the red hen"], order=3, method="witten-bell")
    model.save(input_name, closed_vocabulary=True)
    assert cli(*command_line.format(input_name).split(), "-o", "edited.arpa").status == 0
    assert "<unk>" not in (tmp_path / "edited.arpa").read_text()
    assert tg.load("edited.arpa").check().normalized
