"""The rules of `filter`, the reasons of its rejects, and thresholds on stored scores."""

import csv
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tallygram as tg
from tallygram.corpus.filtering import text_statistics
from tallygram.text.records import join_texts

pytestmark = pytest.mark.filterwarnings("ignore:.* unknown to the model")

TEXTS = ["x y", "y x x y", "x y x y x y x y x y x y", "x x y y x", None, "q x y"]


def split_words(text):
    return re.findall(r"[\u3040-\u9fff]|[^\s\u3040-\u9fff]+", text)


def compute_reference_repetition(words, window):
    trigrams = [tuple(words[start : start + 3]) for start in range(len(words) - 2)]
    repeated_indices = {
        start + offset
        for start, trigram in enumerate(trigrams)
        if trigram in trigrams[max(start - window, 0) : start]
        for offset in range(3)
    }
    return len(repeated_indices) / max(len(words), 1)


def write_documents(path, texts=TEXTS):
    records = [{"id": index, "text": text} for index, text in enumerate(texts)]
    if path.suffix == ".parquet":
        table = pytest.importorskip("pyarrow").Table.from_pylist(records)
        pytest.importorskip("pyarrow.parquet").write_table(table, path)
    elif path.suffix == ".csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([("id", "text"), *(record.values() for record in records)])
    else:
        path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path


def read_documents(path):
    if path.suffix == ".parquet":
        return pytest.importorskip("pyarrow.parquet").read_table(path).to_pylist()
    lines = path.read_text().splitlines()
    return list(csv.DictReader(lines) if path.suffix == ".csv" else map(json.loads, lines))


@given(st.lists(st.text("aab é語の  \n\t\u00a0\u2003\u3000€", max_size=60), min_size=1))
def test_word_counts_and_repetition_match_the_reference(texts):
    words = text_statistics.find_document_words(join_texts(texts, "test", "text", str))
    assert words.word_counts.tolist() == [len(split_words(text)) for text in texts]
    assert text_statistics.compute_repetition(words).tolist() == [
        compute_reference_repetition(split_words(text), text_statistics.REPETITION_WINDOW)
        for text in texts
    ]


@pytest.mark.parametrize(("distance", "repeated_count"), [(2000, 3), (2001, 0)])
def test_repeat_counts_only_within_the_window(distance, repeated_count):
    text = " ".join(map(str, [*range(distance), 0, 1, 2]))
    words = text_statistics.find_document_words(join_texts([text], "test", "text", str))
    assert text_statistics.compute_repetition(words)[0] == repeated_count / (distance + 3)


def test_whole_novels_are_not_repetitive(data_directory):
    texts = [path.read_text("utf-8") for path in (data_directory / "austen/novels").iterdir()]
    words = text_statistics.find_document_words(join_texts(texts, "test", "text", str))
    assert text_statistics.compute_repetition(words).max() < 0.1


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize("selection", [{"max": 3.6}, {"quantiles": (0, 0.7)}])
def test_rejects_carry_the_first_reason(sample_arpa_path, tmp_path, suffix, selection):
    source, kept, rejects = (tmp_path / f"{name}.{suffix}" for name in ("in", "kept", "rejects"))
    rules = {"min_words": 3, "max_repetition": 0.5}
    result = tg.filter(
        sample_arpa_path, write_documents(source), kept, rejects=rejects, **rules, **selection
    )
    assert {int(row["id"]): row["reject_reason"] for row in read_documents(rejects)} == {
        0: "too_short",
        2: "repetitive",
        4: "too_short",
        3: "above_range",
    }
    assert [list(row) for row in read_documents(kept)] == [
        ["id", "text", "perplexity", "oov_share"]
    ] * 2
    assert result.reasons == {"too_short": 2, "repetitive": 1, "above_range": 1}


def test_rules_need_no_model(cli, write_file, tmp_path):
    source, rejects = write_file("in.txt", "a b c\nd\n"), tmp_path / "rejects.jsonl"
    result = cli("filter", "none", source, "--min-words", 2, "-o", "-", "--rejects", rejects)
    assert result.stdout == "a b c\n"
    assert read_documents(rejects) == [{"text": "d", "reject_reason": "too_short"}]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize("selection", [{"min": 2, "max": 4.5}, {"quantiles": (0.2, 0.8)}])
def test_stored_scores_select_what_the_model_selects(sample_arpa_path, tmp_path, suffix, selection):
    source, scored, actual, expected = (tmp_path / f"{name}.{suffix}" for name in "abcd")
    tg.filter(sample_arpa_path, write_documents(source), scored)
    tg.filter(sample_arpa_path, source, expected, **selection)
    result = tg.filter(None, scored, actual, **selection)
    assert read_documents(actual) == read_documents(expected)
    assert (0 < result.kept < 5, result.empty, result.ranked_by) == (True, 1, "perplexity")


@pytest.mark.parametrize(
    ("record", "arguments", "expected_message"),
    [
        ({}, "none --max 5", "no field 'perplexity'.*--score-field"),
        ({"perplexity": "high"}, "none --max 5", "line 1: .* holds 'high', not a number"),
        ({"perplexity": True}, "none --max 5", "not a number"),
        ({"perplexity": 2, "cross_entropy_difference_bits": 1}, "none --max 5", "two scores"),
        ({"perplexity": 2}, "m.arpa --max 5", "pass none as the model"),
        ({"reject_reason": ""}, "none --min-words 1 --rejects r.jsonl", "--prefix"),
        ({}, "none", "requires a score range or a rule"),
        ({}, "none --min-words 1 --contrast m.arpa", "--contrast requires a model"),
        ({}, "m.arpa --score-field score", "pass none as the model"),
        ({}, "m.arpa --max-repetition 50", "fraction"),
        ({}, "m.arpa --min-words 0", "min_words"),
        ({}, "m.arpa --summary", "--output cannot be combined"),
        ({}, "m.arpa --by source", "--by requires --summary"),
    ],
)
def test_invalid_selections_are_rejected(
    cli, sample_arpa_path, write_file, tmp_path, monkeypatch, record, arguments, expected_message
):
    monkeypatch.chdir(tmp_path)
    write_file("in.jsonl", json.dumps({"text": "x y"} | record))
    model, *options = arguments.split()
    status, _, [message] = cli("filter", model, "in.jsonl", "-o", "out.jsonl", *options)
    assert (status, bool(re.search(expected_message, message))) == (1, True), message
    assert not (tmp_path / "out.jsonl").exists()
