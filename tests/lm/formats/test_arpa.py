"""Reading ARPA files in every dialect, rejecting invalid ones, and writing them."""

import gzip
import random
import re

import numpy as np
import pytest
import reference_model
from hypothesis import given
from hypothesis import strategies as st
from samples import (
    SAMPLE_ARPA,
    SAMPLE_ARPA_SCORES,
    SAMPLE_ARPA_SENTENCES,
    corpus_strategy,
    make_zipf_lines,
)

import tallygram as tg

PREAMBLE = "Prose with \\data\\ in it\nngram 1=nr\n\\1-grams:\np_1 wd_1\nend mark: \\end\\\n\n"

DIALECTS = {
    "standard": SAMPLE_ARPA,
    "CRLF": SAMPLE_ARPA.replace("\n", "\r\n"),
    "CR": SAMPLE_ARPA.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + SAMPLE_ARPA,
    "spaces": SAMPLE_ARPA.replace("\t", " "),
    "tabs between words": SAMPLE_ARPA.replace("x y", "x\ty"),
    "padding": SAMPLE_ARPA.replace("\n", " \t\n  ").replace("=", "=\t   "),
    "no blank lines": SAMPLE_ARPA.replace("\n\n", "\n"),
    "more blank lines": SAMPLE_ARPA.replace("\n", "\n\n"),
    "no last newline": SAMPLE_ARPA[:-1],
    "exponents": SAMPLE_ARPA.replace("-0.30103", "-3.0103E-01").replace("-1\t", "-.1e+1\t"),
    "many digits": SAMPLE_ARPA.replace("-0.30103", "-0.30103" + "0" * 40 + "1"),
    "minus infinity": SAMPLE_ARPA.replace("-99", "-inf"),
    "upper-case unk": SAMPLE_ARPA.replace("<unk>", "<UNK>"),
    "upper-case markers": SAMPLE_ARPA.replace("s>", "S>")
    .replace("data", "DATA")
    .replace("gram", "GRAM"),
    "prose": PREAMBLE + SAMPLE_ARPA,
    "ARPA line": "ARPA\n" + SAMPLE_ARPA,
    "top-order weight": SAMPLE_ARPA.replace("x y", "x y\t0"),
    "empty section": SAMPLE_ARPA.replace("2=3", "2=3\nngram 3=0").replace(
        "\\end", "\\3-grams:\n\\end"
    ),
    "absent section": SAMPLE_ARPA.replace("2=3", "2=3\nngram 3=0"),
    "gzip": gzip.compress(SAMPLE_ARPA.encode()),
}


@pytest.mark.parametrize("content", DIALECTS.values(), ids=DIALECTS)
def test_every_dialect_gives_the_same_model(write_file, content):
    model = tg.load(write_file("m", content))
    assert model.score_batch(SAMPLE_ARPA_SENTENCES) == pytest.approx(SAMPLE_ARPA_SCORES, abs=1e-6)
    assert model.vocabulary == ("<unk>", "<s>", "</s>", "x", "y")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            SAMPLE_ARPA.replace("2=3", "2=4"),
            r"declares 4 entries for the section \\2-grams: but it has 3",
        ),
        (
            SAMPLE_ARPA.replace("1=5", "1=4"),
            r"declares 4 entries for the section \\1-grams: but it has 5",
        ),
        (SAMPLE_ARPA.replace("1=5", "1=4000000000"), "declares 4000000000 entries"),
        (SAMPLE_ARPA.replace("1=5", "1=" + "9" * 19), "the limits are"),
        (
            SAMPLE_ARPA[: SAMPLE_ARPA.index("-0.221849")],
            r"truncated.* 3 entries .*\\2-grams: but it has 2",
        ),
        (
            SAMPLE_ARPA[: SAMPLE_ARPA.index("221849")],
            r"truncated.* 3 entries .*\\2-grams: but it has 2",
        ),
        (
            SAMPLE_ARPA[: SAMPLE_ARPA.index("\\2-")],
            r"truncated.* 3 entries .*\\2-grams: but it has 0",
        ),
        (SAMPLE_ARPA[: SAMPLE_ARPA.index("\\end")], r"expected \\end\\, found the end of the file"),
        (SAMPLE_ARPA.replace("ngram 2", "ngram 3"), "line 3: expected `ngram 2=COUNT`"),
        (SAMPLE_ARPA.replace("\\2-", "\\3-"), r"line 12: expected \\2-grams:"),
        (SAMPLE_ARPA.replace("x y", "x z"), "line 14: .* not among the unigrams"),
        (SAMPLE_ARPA.replace("x y", "x"), "line 14: .* is not a log10 probability, 2 words"),
        (SAMPLE_ARPA.replace("x y", "x y x"), "line 14: "),
        (SAMPLE_ARPA.replace("x y", "x y" + " 0" * 500), "line 14: "),
        (SAMPLE_ARPA.replace("-0.69897", "nan"), "line 8: "),
        (SAMPLE_ARPA.replace("-0.69897", "-0,69897"), "line 8: "),
        (SAMPLE_ARPA.replace("-0.146128", "inf"), "line 9: "),
        (SAMPLE_ARPA.replace("-0.146128", "1e60"), "line 9: "),
        (SAMPLE_ARPA + SAMPLE_ARPA, "a second model follows"),
        ("iARPA\n\n" + SAMPLE_ARPA, "iARPA"),
        ("qARPA 2 256 256\n\n" + SAMPLE_ARPA, "qARPA"),
        ("\\data\\\nngram 1=0\n\\1-grams:\n\\end\\\n", "no unigrams"),
        ("", "is empty"),
        ("red fox\n" * 400_000, "not a model"),
        (b"\xff\xd8\0\0" * 99, "not a model"),
        (b"Trie Language Model\3c\x1b\1\0", "Sphinx's binary"),
        (b"\x11\0\0\0Darpa Trigram LM\0", "Sphinx's binary"),
        (b"SRILM_BINARY_NGRAM_002\nmaxorder 3\n", "SRILM's binary"),
        (b"\xd6\xfd\xb2\x7e\6\0\0\0vector", "OpenFst"),
        (b"mmap lm http://kheafield.com/code format version 5\n\0", "KenLM binary"),
    ],
    ids=lambda value: str(value[-25:]),
)
def test_invalid_files_are_rejected(write_file, content, message):
    with pytest.raises(tg.ModelError, match=f"bad.arpa.*{message}"):
        tg.load(write_file("bad.arpa", content))


@pytest.mark.filterwarnings("ignore:The model has the word <UNK>")
def test_upper_case_unk_is_an_ordinary_word_if_unk_exists(tmp_path):
    tg.train(["a <UNK> b"]).save(tmp_path / "m.arpa")
    assert "<UNK>" in tg.load(tmp_path / "m.arpa")


def test_positive_log_probabilities_become_zero(write_file):
    with pytest.warns(tg.TallygramWarning, match="1 n-gram of probability above one"):
        model = tg.load(write_file("m", SAMPLE_ARPA.replace("-0.30103\tx y", "1e-7\tx y")))
    assert model.prob("y", ["x"]) == 1


def test_missing_sentence_end_gives_zero_probability(write_file):
    with pytest.warns(tg.TallygramWarning, match="has no </s>"):
        model = tg.load(write_file("m", SAMPLE_ARPA.replace("</s>", "z")))
    assert (model.score("x"), model.prob("y", ["x"])) == (-np.inf, pytest.approx(0.5))


def test_non_utf8_words_are_preserved(write_file, tmp_path):
    path = write_file("m", SAMPLE_ARPA.replace("x", "é").encode("latin-1"))
    assert tg.load(path, encoding="latin-1").score("é y") == pytest.approx(SAMPLE_ARPA_SCORES[0])
    with pytest.warns(tg.TallygramWarning, match="--model-encoding"):
        tg.load(path).save(tmp_path / "copy.arpa")
    assert b"\t\xe9 y\n" in (tmp_path / "copy.arpa").read_bytes()
    assert tg.load(write_file("m", SAMPLE_ARPA.replace("x", "a\fb"))).vocabulary[3] == "a\fb"


@given(corpus_strategy, st.integers(1, 5), st.integers(0, 1))
def test_output_is_sorted_and_tab_separated(sentences, order, prune):
    text = reference_model.export_arpa_text(tg.train(sentences, order, prune=prune))
    header, *sections, end = text.split("\n\n")
    assert (end, len(sections)) == ("\\end\\\n", max(order, 2))
    counts = [f"ngram {n}={section.count(chr(10))}" for n, section in enumerate(sections, 1)]
    assert header.split("\n") == ["\\data\\", *counts]
    ids = {line.split("\t")[1]: i for i, line in enumerate(sections[0].split("\n")[1:])}
    assert {"<unk>", "<s>", "</s>"} <= ids.keys()
    for length, section in enumerate(sections, 1):
        heading, *lines = section.split("\n")
        backoff_pattern = r"\t-?[\d.e-]+" if length < len(sections) else ""
        assert heading == f"\\{length}-grams:"
        assert all(
            re.fullmatch(rf"(0|-[\d.e-]+)\t\S+( \S+)*{backoff_pattern}", line) for line in lines
        )
        rows = [[ids[word] for word in line.split("\t")[1].split(" ")] for line in lines]
        assert rows == sorted(rows)


def test_zero_is_written_as_minus_99(write_file):
    text = reference_model.export_arpa_text(
        tg.load(write_file("m", SAMPLE_ARPA.replace("-99", "-inf").replace("-1\t", "-100\t")))
    )
    assert "\n-99\t<unk>\t0\n-99\t<s>\t" in text


def get_array_bytes(model):
    trie = model._loaded.stored.model
    levels = [array for level in trie.levels for array in (*level[:4], *level.skip_index)]
    return [array.tobytes() for array in (*trie.vocabulary, *levels)]


@given(corpus_strategy, st.integers(1, 5), st.sampled_from(["", ".gz", ".bz2", ".xz", ".zst"]))
def test_files_round_trip_exactly(tmp_path_factory, sentences, order, compression):
    directory = tmp_path_factory.getbasetemp()
    model = original = tg.train(sentences, order)
    for name in (f"m.arpa{compression}", f"m.tgm{compression}", "m.arpa"):
        (directory / name).unlink(missing_ok=True)
        model.save(directory / name)
        model = tg.load(directory / name)
        assert get_array_bytes(model) == get_array_bytes(original)


@pytest.mark.parametrize("line_order", ["sorted", "by last word", "shuffled"])
def test_large_files_load_in_any_line_order(write_file, line_order):
    model = tg.train([*make_zipf_lines(120_000, 20_000), "x" * 700_000], 3)
    header, unigrams, *sections, end = reference_model.export_arpa_text(model).split("\n\n")
    ids = {word: i for i, word in enumerate(model.vocabulary)}
    for section_index, section in enumerate(sections):
        heading, *lines = section.split("\n")
        if line_order == "shuffled":
            random.Random(0).shuffle(lines)
        elif line_order == "by last word":
            lines.sort(key=lambda line: [ids[word] for word in line.split("\t")[1].split()[::-1]])
        sections[section_index] = "\n".join([heading, *lines])
    path = write_file("m", "\n\n".join([header, unigrams, *sections, end]))
    assert get_array_bytes(tg.load(path, threads=3)) == get_array_bytes(model)


@pytest.mark.parametrize(("word", "reader"), [("<UNK>", "KenLM"), ("<eps>", "Kaldi")])
def test_writing_reserved_words_warns(tmp_path, word, reader):
    model = tg.train([f"a {word} b"])
    with pytest.warns(tg.TallygramWarning, match=f"{word}, which {reader}"):
        model.save(tmp_path / "m.arpa")


def test_check_skips_unreachable_histories(write_file):
    entries = reference_model.extract_entries(tg.train(["a b"], 3)) | {("a", "<s>"): (-99, -1)}
    assert tg.load(write_file("m.arpa", reference_model.format_arpa(entries, 3))).check().normalized
