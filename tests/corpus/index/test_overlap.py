import csv
import json
import random

import pytest
import reference_index
from scipy.stats import binomtest

import tallygram as tg


@pytest.mark.parametrize("max_shard_tokens", [90, 1 << 31])
@pytest.mark.parametrize("length", [1, 4, 7])
def test_overlap_equals_brute_force(length, max_shard_tokens, build_sharded_index):
    rng = random.Random(length)
    documents = [rng.choices("abc", k=rng.randrange(15)) for _ in range(40)]
    items = [rng.choices("abcd", [9, 9, 9, 1], k=rng.randrange(12)) for _ in range(80)]
    result = build_sharded_index(documents, max_shard_tokens).overlap(items, length)

    def is_in_corpus(ngram):
        return bool(reference_index.find_occurrences(documents, list(ngram)))

    for line, (item, row) in enumerate(zip(items, result.rows, strict=True), 1):
        is_found = list(map(is_in_corpus, reference_index.list_ngrams(item, length)))
        matched_indices = {
            start + offset
            for start, flag in enumerate(is_found)
            if flag
            for offset in range(length)
        }
        if len(item) >= length:
            assert row.task == ("overlapping" if any(is_found) else "clean")
        elif item:
            assert row.task == ("short_found" if is_in_corpus(item) else "short_clean")
        else:
            assert row.task == "empty"
        longest_match = max(reference_index.find_longest_matches(documents, item), default=0)
        assert row[2:6] == (line, len(item), longest_match, len(matched_indices))
        if row.task in ("overlapping", "short_found"):
            assert (row.match in " ".join(item), len(row.match.split())) == (True, longest_match)
            first_line, _ = reference_index.find_occurrences(documents, row.match.split())[0]
            assert row.corpus_line == first_line

    long_count = sum(len(item) >= length for item in items)
    assert (result.items, result.empty) == (sum(map(bool, items)), items.count([]))
    assert result.too_short == result.items - long_count
    assert result.too_short_found == result.tasks.count("short_found")
    assert result.overlapping == result.tasks.count("overlapping")
    assert result.fraction == result.overlapping / long_count
    assert result.interval == pytest.approx(
        binomtest(result.overlapping, long_count).proportion_ci()
    )
    assert [novelty.length for novelty in result.novelty] == list(range(1, length + 1))
    for novelty in result.novelty:
        ngrams = [
            ngram for item in items for ngram in reference_index.list_ngrams(item, novelty.length)
        ]
        assert novelty.fraction == sum(not is_in_corpus(ngram) for ngram in ngrams) / len(ngrams)
        assert 0 <= novelty.interval[0] <= novelty.fraction <= novelty.interval[1] <= 1


def test_there_is_no_fraction_if_all_items_are_too_short():
    result = tg.build_index(["a b c"]).overlap(["a b", "c a"])
    assert (result.fraction, result.interval, result.too_short_found) == (None, None, 1)
    assert [novelty.length for novelty in result.novelty] == [1, 2]
    assert "none" in str(result)


def test_novelty_lengths_double_beyond_twenty():
    result = tg.build_index(["a " * 70]).overlap(["a " * 200, "b " * 200], 100)
    assert [novelty.length for novelty in result.novelty][18:] == [19, 20, 40, 80, 100]
    assert [novelty.fraction for novelty in result.novelty][-3:] == [0.5, 1, 1]


@pytest.fixture
def index_path(cli, write_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_file("a.txt", "\ufeffThe quick red fox ran.\r\n\r\nA fox!\r\n")
    write_file("b.jsonl", '{"text": "One"}\n{"text": "The slow\\nred hen sat."}\n')
    command = "index a.txt b.jsonl -o corpus.tgi --tokenizer words --lowercase --json"
    summary = json.loads(cli(*command.split()).stdout)
    assert (summary["tokens"], summary["lines"], summary["documents"]) == (16, 6, 5)
    assert summary["bytes"] == (tmp_path / "corpus.tgi").stat().st_size
    return "corpus.tgi"


def test_find_reports_files_and_lines(cli, index_path):
    assert json.loads(cli("find", index_path, "RED", "--json").stdout) == {
        "count": 2,
        "matches": [
            {"file": "a.txt", "line": 1, "position": 2, "text": "the quick red fox ran ."},
            {"file": "b.jsonl", "line": 2, "position": 2, "text": "the slow red hen sat ."},
        ],
    }
    assert cli("find", index_path, "fox", "--limit", 1, "--context", 0).stdout.splitlines() == [
        "a.txt:1: fox",
        "2 occurrences, of which 1 shown",
    ]


def test_overlap_prints_json_and_writes_rows(cli, index_path, write_file, tmp_path):
    write_file("test.txt", "A slow red hen.\n\nNo red fox here\nA fox\n\n")
    command = ["overlap", index_path, "test.txt", "--length", 3]
    result = json.loads(cli(*command, "--json", "-o", "rows.tsv", "--report", "r.html").stdout)
    keys = ("items", "too_short", "too_short_found", "empty", "overlapping", "fraction")
    assert [result[key] for key in keys] == [3, 1, 1, 1, 1, 0.5]
    assert "Overlap with the corpus" in (tmp_path / "r.html").read_text("utf-8")
    rows = (tmp_path / "rows.tsv").read_text("utf-8")
    assert list(csv.reader(rows.splitlines(), delimiter="\t"))[1:] == [
        ["overlapping", "test.txt", "1", "5", "3", "3", "b.jsonl", "2", "slow red hen"],
        ["empty", "test.txt", "2", "0", "0", "0", "", "", ""],
        ["clean", "test.txt", "3", "4", "2", "0", "", "", ""],
        ["short_found", "test.txt", "4", "2", "2", "0", "a.txt", "3", "a fox"],
    ]
    assert cli(*command, "-o", "-").stdout == rows
    assert "3 tokens or more" in cli(*command).stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o test.txt", "the output is also an input"),
        ("-o corpus.tgi", "the output is also an input"),
        ("-o same.tsv --report same.tsv", "name the same file"),
        ("-o - --json", "With the rows on stdout"),
        ("-o rows.tsv --id id", "plain text has no column 'id'"),
        ("--length 0", "length must be an integer"),
    ],
)
def test_invalid_options_are_rejected(options, message, cli, index_path, write_file):
    write_file("test.txt", "a fox\n")
    status, _, messages = cli("overlap", index_path, "test.txt", *options.split())
    assert status != 0
    assert message in messages[0]


@pytest.mark.parametrize("has_ids", [False, True])
def test_rows_serve_as_the_tasks_of_evaluate(has_ids, cli, index_path, write_file):
    texts = ["the quick red fox"] * 4 + ["a new line of text"] * 6
    records = [{"id": 100 + number, "text": text} for number, text in enumerate(texts)]
    write_file("test.jsonl", "".join(f"{json.dumps(record)}\n" for record in records))
    scores = [f"{100 + number},{int(number < 5)}\n" for number in range(10)]
    write_file("scores.csv", "".join(["id,score\n", *(scores[::-1] if has_ids else scores)]))
    options = ["--id", "id"] if has_ids else []
    cli("overlap", index_path, "test.jsonl", "--length", 3, "-o", "rows.tsv", *options)
    result = json.loads(
        cli("evaluate", "mean", "scores.csv", "--tasks", "rows.tsv", "--json").stdout
    )
    scores_by_task = {task["name"]: task["score"] for task in result["systems"][0]["tasks"]}
    assert scores_by_task == pytest.approx({"overlapping": 1, "clean": 1 / 6})
