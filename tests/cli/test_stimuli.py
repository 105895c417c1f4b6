"""`score --displayed` on tables of stimuli, and the join that the manual documents."""

import csv
import io
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tallygram.lm.scoring.row_formatter import format_cell

MANUAL_PATH = Path(__file__).parents[2] / "docs/surprisal.md"


def read_tsv_rows(tsv):
    return list(csv.DictReader(io.StringIO(tsv, newline=""), delimiter="\t"))


@pytest.mark.parametrize(
    "conditions",
    [
        ["+anim", "-anim"],
        ["+anim (subj)", "-anim|obj", "=1", "@a(b)"],
        ["=a", "'=a", "''=a", "'tis", "'+anim", 'a "b"', "a\tb", "+a\n(b)", "NA"],
    ],
)
def test_documented_join_keeps_every_row(
    cli, sample_arpa_path, write_file, tmp_path, monkeypatch, conditions
):
    pd = pytest.importorskip("pandas")
    monkeypatch.chdir(tmp_path)
    stimuli = pd.DataFrame({"item": 7, "condition": conditions, "sentence": "x y"})
    stimuli.to_csv("stimuli.csv", index=False)
    arguments = ("stimuli.csv", "--displayed", "--column", "sentence")
    write_file("surprisal.tsv", tsv := cli("score", sample_arpa_path, *arguments).stdout)
    assert not any(re.match(r"=|[-+@].*[(|]", row["condition"]) for row in read_tsv_rows(tsv))
    reading_times = stimuli.merge(pd.DataFrame({"position": [1, 2]}), how="cross")
    namespace = {"pd": pd, "times": reading_times}
    exec(re.search(r"```python\n(.*?)```", MANUAL_PATH.read_text("utf-8"), re.S)[1], namespace)
    assert namespace["data"]["condition"].tolist() == reading_times["condition"].tolist()
    assert namespace["data"]["log10_prob"].tolist() == [-0.154902, -0.30103] * len(conditions)


@given(st.text("'=+-@(|a\"\t\n\ré", max_size=6))
def test_formula_escaping_matches_the_reference_pattern(text):
    expected = f"'{text}" if re.match(r"(?s)'*(=.|[-+@].*[(|])", text) else text
    line = io.StringIO(f"{format_cell(text)}\tend\n", newline="")
    assert list(csv.reader(line, delimiter="\t")) == [[expected, "end"]]


@pytest.mark.parametrize(
    ("name", "content", "options", "summary"),
    [
        ("s.csv", "item,text\n7,x y\n", [], "1 row of csv, column 'text'; 0 title"),
        ("s.CSV", "Study 1;\r\n;\r\nitem;Text\r\n7;x y\r\n", [], "column 'Text'; 2 title"),
        ("s.tsv", "item\tsentence\n7\tx y\n", ["--column", "sentence"], "1 row of tsv"),
        ("s.txt", "item\tsentence\n7\tx y\n", ["--column", "sentence"], "1 row of tsv"),
        ("s.tsv", "item\tsentence\n7\tx y\n", ["--field", "sentence"], "1 row of tsv"),
        ("s.txt", "item,text\n7,x y\n", [], "1 row of csv"),
        ("s.jsonl", '{"item": 7, "text": "x y"}\n', [], "1 row of jsonl"),
        ("s", '[{"item": 7, "text": "x y"}]\n', [], "1 row of json,"),
    ],
)
def test_only_the_text_column_is_scored(
    cli, sample_arpa_path, write_file, name, content, options, summary
):
    _, stdout, [message] = cli(
        "score", sample_arpa_path, write_file(name, content), "--displayed", *options
    )
    assert [(row["item"], row["word"]) for row in read_tsv_rows(stdout)] == [("7", "x"), ("7", "y")]
    assert summary in message


def test_input_format_text_scores_entire_lines(cli, sample_arpa_path, write_file):
    arguments = (write_file("s.csv", "x y\ny,x\n"), "--displayed", "--input-format", "text")
    rows = read_tsv_rows(cli("score", sample_arpa_path, *arguments).stdout)
    assert [row["word"] for row in rows] == ["x", "y", "y,x"]


def test_parquet_stimuli_keep_their_index_and_types(cli, sample_arpa_path, tmp_path):
    pd = pytest.importorskip("pandas")
    pytest.importorskip("pyarrow")
    columns = {"text": [None, "x"], "date": pd.Timestamp("2020-01-02")}
    pd.DataFrame(columns, pd.RangeIndex(5, 7, name="item")).to_parquet(tmp_path / "s.parquet")
    [row] = json.loads(
        cli("score", sample_arpa_path, tmp_path / "s.parquet", "--displayed", "--json").stdout
    )
    assert (row["item"], row["date"], row["line"]) == (6, "2020-01-02 00:00:00", 2)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("s.csv", "item,sentence\n7,x y\n", "'item', 'sentence'.*--column"),
        ("s.csv", "x y\ny x\n", "--input-format text"),
        ("s.jsonl", '{"text": 7}\n', "line 1: column 'text' holds 7"),
    ],
)
def test_table_without_a_text_column_is_rejected(
    cli, sample_arpa_path, write_file, name, content, expected
):
    status, stdout, [message] = cli(
        "score", sample_arpa_path, write_file(name, content), "--displayed"
    )
    assert (status, stdout) == (1, "")
    assert re.search(expected, message)
