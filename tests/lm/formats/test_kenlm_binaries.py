"""Reading each of KenLM's layouts, and writing its probing files."""

import gzip
import json
import pickle
import shutil
import struct

import model_files
import numpy as np
import pytest
import reference_kenlm
import reference_model
from hypothesis import given
from hypothesis import strategies as st
from model_files import ARPA_PATH, LAYOUTS, LOSSLESS_LAYOUTS, SENTENCES, get_binary_path
from peer_process import score_words_with_kenlm
from samples import (
    SAMPLE_ARPA,
    SAMPLE_ARPA_SCORES,
    SAMPLE_ARPA_SENTENCES,
    corpus_strategy,
    make_zipf_lines,
)

import tallygram as tg
from tallygram.lm.model.kenlm.hashing import hash_words

ENTRIES = reference_model.parse_arpa(ARPA_PATH.read_text("utf-8"))
UNIGRAM_COUNT = sum(len(ngram) == 1 for ngram in ENTRIES)

requires_kenlm_programs = pytest.mark.skipif(
    not shutil.which("lmplz"), reason="lmplz is not on PATH"
)


def assert_scores_match_kenlm(path, sentences, model=None):
    model = model or tg.load(path)
    scores = [score for sentence in score_words_with_kenlm(path, sentences) for score in sentence]
    words = [word for line in sentences for word in model.score_words(line)]
    assert [(word.matched_length, word.oov) for word in words] == [score[1:] for score in scores]
    actual, expected = [word.log10_prob for word in words], [score[0] for score in scores]
    np.testing.assert_allclose(np.maximum(actual, -90), np.maximum(expected, -90), 0, 1e-5)
    if min(expected) > -90:  # KenLM adds -99 as a number, but here it means zero.
        assert model.score_batch(sentences).sum() == pytest.approx(sum(expected))


def test_hashes_match_published_values():
    hashes = hash_words(b"<s> </s> language tokenization ", np.uint32([0, 4, 9, 18, 31]))
    assert hashes.view(np.uint64).tolist() == [
        0x00758639BD217E70,
        0x6BE0737DF1F76C0A,
        0xE593DBE759389D87,
        0xF5296C268D11CAF0,
    ]
    assert reference_kenlm.hash_ngram([1, 3, 4]) == 0x6E913DFC0E87F426


@given(st.lists(st.binary(max_size=41)))
def test_hashes_match_the_reference(words):
    offsets = np.cumsum([0, *(len(word) + 1 for word in words)], dtype=np.uint32)
    hashes = hash_words(b" ".join([*words, b""]), offsets)
    assert hashes.view(np.uint64).tolist() == list(map(reference_kenlm.hash_word, words))


@pytest.mark.parametrize("layout", LOSSLESS_LAYOUTS)
def test_scores_match_the_reference(layout):
    model = tg.load(get_binary_path(layout))
    assert model.ngram_counts == tg.load(ARPA_PATH).ngram_counts
    for sentence, total in zip(SENTENCES, model.score_batch(SENTENCES), strict=True):
        probs, lengths = zip(
            *reference_model.score_words(ENTRIES, 4, sentence.split()), strict=True
        )
        words = model.score_words(sentence)
        assert [word.log10_prob for word in words] == pytest.approx(probs, abs=1e-6)
        assert tuple(word.matched_length for word in words) == lengths
        assert total == model.score(sentence) == pytest.approx(sum(probs))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_scores_match_kenlm(layout):
    assert_scores_match_kenlm(get_binary_path(layout), SENTENCES)


@requires_kenlm_programs
@pytest.mark.parametrize("prune", [[0], [0, 1, 1, 2]], ids=["unpruned", "pruned"])
@pytest.mark.parametrize("order", range(2, 7))
def test_lmplz_models_score_as_in_kenlm_in_every_layout(data_directory, tmp_path, order, prune):
    model_files.build_all_layouts(data_directory / "austen/dev.txt", order, prune, tmp_path)
    texts = [
        (data_directory / "austen" / name).read_text().splitlines()
        for name in ("dev.txt", "test.txt")
    ]
    for layout in LAYOUTS:
        assert_scores_match_kenlm(tmp_path / f"{layout}.bin", texts[0][:40] + texts[1][:80])


@requires_kenlm_programs
@pytest.mark.parametrize("flags", [["-p", 3], ["trie"], ["-q", 25, "-b", 2, "-a", 9, "trie"]])
def test_srilm_model_scores_as_in_kenlm(data_directory, tmp_path, flags):
    """SRILM's model lacks `<unk>` and some suffixes, and its sentence markers have other ids."""
    lines = (data_directory / "republic/republic.txt").read_text().splitlines()[100:400]
    model_files.run_command(
        "build_binary", *flags, data_directory / "republic/srilm-katz-pruned.arpa", tmp_path / "m"
    )
    assert_scores_match_kenlm(tmp_path / "m", [*lines, "the zzz of"])
    if "trie" in flags:
        tg.load(tmp_path / "m").save(tmp_path / "m.tgm")
        assert_scores_match_kenlm(tmp_path / "m", lines, tg.load(tmp_path / "m.tgm"))


def test_a_published_file_gives_its_expected_scores(data_directory):
    name = "kenlm-binary/oilers-probing-3gram.kenlm"
    cases = json.loads((data_directory / "expected-scores.json").read_text())[name]
    model = tg.load(data_directory / name)
    scores = [model.score(case["text"]) for case in cases]
    assert scores == pytest.approx([case["log10_prob"] for case in cases], abs=1e-5)
    assert all(word in model for word in model.vocabulary[1:])


@pytest.mark.parametrize("layout", ["probing", "rest", "trie", "array"])
def test_vocabulary_and_distributions_match_the_arpa_file(layout):
    model, source = tg.load(get_binary_path(layout)), tg.load(ARPA_PATH)
    assert model.vocabulary[:3] == ("<unk>", "<s>", "</s>")
    assert [word in model for word in ("w1", "語", "</s>", "<unk>", "owl")] == [1, 1, 1, 0, 0]
    for context in ("", "<s>", "<s> w1", "w2 w1 w1 w1", "owl w1"):
        expected = dict(zip(source.vocabulary, source.distribution(context), strict=True))
        actual = dict(zip(model.vocabulary, model.distribution(context), strict=True))
        assert actual == pytest.approx(expected, rel=1e-5)
        assert model.prob("w2", context) == pytest.approx(expected["w2"], rel=1e-5)


@pytest.mark.parametrize("layout", ["trie", "array", "quantized", "quantized-array"])
def test_tries_convert_to_every_format(layout, tmp_path):
    model = tg.load(get_binary_path(layout))
    for name in ("m.arpa", "m.tgm", "m.bin"):
        model.save(tmp_path / name)
        assert tg.load(tmp_path / name).score_batch(SENTENCES) == pytest.approx(
            model.score_batch(SENTENCES)
        )
    entries = reference_model.parse_arpa((tmp_path / "m.arpa").read_text("utf-8"))
    assert (reference_model.compute_max_difference(entries, ENTRIES) < 1e-6) == (
        layout in LOSSLESS_LAYOUTS
    )
    assert model.check().normalized or layout not in LOSSLESS_LAYOUTS


def test_operations_that_need_ngrams_or_words_reject_hash_only_files(tmp_path):
    probing = tg.load(get_binary_path("probing"))
    without_strings = tg.load(get_binary_path("trie-bare"))
    for name in ("m.arpa", "m.tgm"):
        with pytest.raises(tg.ModelError, match="only hashes of its n-grams"):
            probing.save(tmp_path / name)
    with pytest.raises(tg.ModelError, match="only hashes of its n-grams"):
        probing.check()
    for operation in (
        lambda: without_strings.vocabulary,
        lambda: without_strings.save(tmp_path / "m.arpa"),
    ):
        with pytest.raises(tg.ModelError, match="only hashes of its words"):
            operation()
    assert not list(tmp_path.iterdir())
    probing.save(tmp_path / "m.bin")
    assert (tmp_path / "m.bin").read_bytes() == get_binary_path("probing").read_bytes()


def test_commands_accept_binaries(cli, write_file):
    text = write_file("text", "\n".join(SENTENCES).upper())
    expected = json.loads(cli("perplexity", ARPA_PATH, text, "--lowercase", "--json").stdout)
    compressed_path = write_file("m.gz", gzip.compress(get_binary_path("array").read_bytes()))
    for model in (get_binary_path("probing-bare"), compressed_path):
        actual = json.loads(cli("perplexity", model, text, "--lowercase", "--json").stdout)
        assert actual["perplexity"] == pytest.approx(expected["perplexity"])
        assert cli("score", model, text, "--words").stdout.count("\n") == expected["tokens"] + 1
        assert json.loads(cli("inspect", model, "--json").stdout)["order"] == 4


def test_small_files_pickle_inline_and_large_files_by_path(tmp_path):
    small = tg.load(get_binary_path("array"), lowercase=True)
    assert pickle.loads(pickle.dumps(small)).score("W1 W2") == small.score("w1 w2")
    tg.train(make_zipf_lines(100_000, 10_000)).save(tmp_path / "m.bin")
    large = tg.load(tmp_path / "m.bin")
    pickled = pickle.dumps(large)
    assert len(pickled) < 1000
    assert pickle.loads(pickled).score("w1 w2") == large.score("w1 w2")
    tg.train(make_zipf_lines(100_000, 10_000, seed=1)).save(tmp_path / "m.bin")
    unpickled = pickle.loads(pickled)
    with pytest.raises(tg.ModelError, match="changed after"):
        unpickled.score("w1")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_truncated_and_extended_files_are_rejected(layout, write_file):
    intact_data = get_binary_path(layout).read_bytes()
    for size in [
        *range(40, len(intact_data) - 300, 101),
        *range(len(intact_data) - 300, len(intact_data)),
    ]:
        with pytest.raises(tg.ModelError, match="truncated"):
            tg.load(write_file("truncated", intact_data[:size]))
    with pytest.raises(tg.ModelError, match="other data follows"):
        tg.load(write_file("long", intact_data + b"more"))


@pytest.mark.parametrize(
    ("layout", "offset", "content", "message"),
    [
        ("probing", 34, b"incomplete\n", "did not finish"),
        ("probing", 49, b"4", "not of version 5"),
        ("probing", 60, struct.pack(">f", 1), "little-endian"),
        ("probing", 88, b"\1", "header is invalid"),
        ("probing", 88, b"\x40", "order is 64"),
        ("probing", 92, struct.pack("<f", np.nan), "header is invalid"),
        ("probing", 92, struct.pack("<f", 1.4), "not where its header says"),
        ("probing", 92, struct.pack("<f", 3e38), "truncated"),
        ("probing", 96, b"\6", "header is invalid"),
        ("probing", 104, b"\1", "header is invalid"),
        ("probing", 116, b"\xff" * 8, "truncated"),
        ("probing", 148, b"\xff", "vocabulary does not match"),
        ("trie", 144, b"\xff", "parts do not match"),
        ("trie", 144, b"\1", "1-grams do not match"),
        ("trie", 152 + 24 * UNIGRAM_COUNT + 8, b"\1\1\1", "1-grams do not match"),
    ],
)
def test_inconsistent_files_are_rejected(write_file, layout, offset, content, message):
    data = bytearray(get_binary_path(layout).read_bytes())
    data[offset : offset + len(content)] = content
    with pytest.raises(tg.ModelError, match=f"bad.bin.*{message}"):
        tg.load(write_file("bad.bin", bytes(data)))


@given(corpus_strategy, st.integers(2, 7), st.sampled_from([0, 1]))
@pytest.mark.filterwarnings("ignore:The model's order is 7", "ignore:.*unknown to the model")
def test_written_files_match_the_reference(tmp_path_factory, sentences, order, prune):
    path, model = tmp_path_factory.getbasetemp() / "m.bin", tg.train(sentences, order, prune=prune)
    path.unlink(missing_ok=True)
    model.save(path)
    assert path.read_bytes() == reference_kenlm.build_probing_file(
        reference_model.extract_entries(model), order
    )
    assert tg.load(path).score_batch(sentences) == pytest.approx(model.score_batch(sentences))


def test_reference_writer_matches_build_binary():
    assert reference_kenlm.build_probing_file(ENTRIES, 4) == get_binary_path("probing").read_bytes()


@pytest.mark.parametrize("source", ["order 1", "order 6", "pruned", "mle", "without suffixes"])
def test_kenlm_scores_of_written_files_match(data_directory, tmp_path, source):
    if source == "without suffixes":
        model = tg.load(data_directory / "republic/srilm-katz-pruned.arpa")
        lines = (data_directory / "republic/republic.txt").read_text().splitlines()[100:400]
    else:
        options = {"order 1": {"order": 1}, "order 6": {"order": 6}, "mle": {"method": "mle"}}
        model = tg.train(
            data_directory / "austen/train.txt", **options.get(source, {"prune": [1, 1, 2]})
        )
        lines = (data_directory / "austen/test.txt").read_text().splitlines()[:300]
    model.save(tmp_path / "m.bin", threads=3)
    assert_scores_match_kenlm(tmp_path / "m.bin", lines)
    assert tg.load(tmp_path / "m.bin").score_batch(lines) == pytest.approx(model.score_batch(lines))


def test_output_name_or_format_selects_a_probing_file(cli, sample_arpa_path, tmp_path):
    for output in (["m.BINARY"], ["m.bin.gz"], ["m", "--format", "kenlm"]):
        assert cli("convert", sample_arpa_path, "-o", tmp_path / output[0], *output[1:]).status == 0
        model = tg.load(tmp_path / output[0])
        assert model.score_batch(SAMPLE_ARPA_SENTENCES) == pytest.approx(SAMPLE_ARPA_SCORES)
        with pytest.raises(tg.ModelError, match="a probing file"):
            model.check()


def test_order_above_kenlm_limit_warns(cli, sample_text_path, tmp_path):
    messages = cli(
        "train", sample_text_path, "--order", 7, "--lowercase", "-o", tmp_path / "7.bin"
    ).messages
    assert "usual limit is 6" in messages[-1]


def test_word_with_nul_byte_is_rejected(write_file, tmp_path):
    with pytest.raises(tg.ModelError, match="NUL"):
        tg.load(write_file("nul.arpa", SAMPLE_ARPA.replace("y", "y\0z"))).save(tmp_path / "nul.bin")
