"""The language-model commands, run in this process."""

import csv
import gzip
import io
import json
import math
import os
import shutil
import stat
import subprocess

import pytest
from samples import (
    SAMPLE_ARPA,
    SAMPLE_ARPA_SCORES,
    SAMPLE_ARPA_SENTENCES,
    SAMPLE_TEXT,
    make_zipf_lines,
)

import tallygram as tg
from tallygram.files import reading
from tallygram.lm.formats import model_writer


def read_tsv_rows(tsv):
    return list(csv.DictReader(io.StringIO(tsv, newline=""), delimiter="\t"))


def test_train_then_perplexity(cli, sample_text_path, tmp_path):
    model = tmp_path / "m.tgm"
    training_run = cli("train", sample_text_path, "--order", 2, "-o", model, "--json")
    assert (training_run.status, json.loads(training_run.stdout)["ngrams"]) == (0, [6, 5])
    assert len(training_run.messages) == 1
    assert "fallback discounts" in training_run.messages[0]
    result = json.loads(cli("perplexity", model, "-", "--json", stdin=b"red fox\nred owl").stdout)
    log10_prob = math.log10(0.6 * 0.35 * 0.65 * 0.6 * 0.05 * 0.3)
    assert result["perplexity"] == pytest.approx(10 ** (-log10_prob / 6))
    assert result["interval"][0] < result["perplexity"] < result["interval"][1]
    assert (result["sentences"], result["tokens"], result["oov"]) == (2, 6, 1)
    table = cli(
        "perplexity", model, sample_text_path, "-", "--confidence", 0.9, stdin=b"red"
    ).stdout
    assert "90% interval" in table
    assert "each sentence as independent" in table


def test_models_can_be_written_to_and_read_from_pipes(cli, sample_text_path):
    for options in ([], ["--format", "native"]):
        training_run = cli(
            "train", "-", "-o", "-", *options, stdin=gzip.compress(SAMPLE_TEXT.encode())
        )
        assert training_run.stdout.startswith("\\data\\") != bool(options)
        scoring_run = cli(
            "score",
            "-",
            sample_text_path,
            stdin=training_run.stdout.encode(errors="surrogateescape"),
        )
        expected = tg.train(sample_text_path).score("red fox")
        assert float(read_tsv_rows(scoring_run.stdout)[0]["log10_prob"]) == pytest.approx(
            expected, abs=1e-6
        )


def test_infinite_perplexity_is_null(cli, write_file):
    model, text = (
        write_file("m", SAMPLE_ARPA.replace("-1\t", "-99\t")),
        write_file("t", "x q\nx y\n"),
    )
    result = json.loads(cli("perplexity", model, text, "--json").stdout)
    assert [result[key] for key in ("perplexity", "interval", "log10_prob")] == [None] * 3
    assert result["zero_probability_tokens"] == 1
    assert "infinite" in cli("perplexity", model, text).stdout
    assert cli("score", model, text).stdout.split("\n")[1] == "-inf\t3\t1\tinf"
    assert json.loads(cli("score", model, text, "--json").stdout)[0]["log10_prob"] is None


def test_score_keeps_a_row_for_each_line(cli, sample_arpa_path, write_file):
    text = write_file("t", "x y\n\ny x\r\n \nx q")
    stdout = cli("score", sample_arpa_path, text).stdout
    assert stdout.startswith("log10_prob\ttokens\toov\tperplexity\n-0.677781\t3\t0\t1.6823")
    expected = [SAMPLE_ARPA_SCORES[0], 0, SAMPLE_ARPA_SCORES[1], 0, SAMPLE_ARPA_SCORES[2]]
    assert [float(row["log10_prob"]) for row in read_tsv_rows(stdout)] == pytest.approx(
        expected, abs=2e-6
    )
    assert stdout.split("\n")[2] == "0.000000\t0\t0\tnan"
    rows_with_blank_lines = json.loads(
        cli("score", sample_arpa_path, text, "--keep-blank-lines", "--json").stdout
    )
    assert [row["tokens"] for row in rows_with_blank_lines] == [3, 1, 3, 1, 3]
    assert rows_with_blank_lines[1] == {
        "log10_prob": -1,
        "tokens": 1,
        "oov": 0,
        "perplexity": pytest.approx(10),
    }


def test_score_words_writes_a_row_per_token(cli, sample_arpa_path, write_file):
    stdout = cli(
        "score", sample_arpa_path, write_file("1", "\n<s> x q\n"), write_file("2", "y"), "--words"
    ).stdout
    assert stdout.split("\n")[:4] == [
        "line\tposition\tword\tlog10_prob\tsurprisal_bits\tmatched_length\toov",
        "2\t1\tx\t-0.154902\t0.514573\t2\t0",
        "2\t2\tq\t-1.146128\t3.807355\t1\t1",
        "2\t3\t</s>\t-0.698970\t2.321928\t1\t0",
    ]
    assert [(row["line"], row["word"]) for row in read_tsv_rows(stdout)[3:]] == [
        ("3", "y"),
        ("3", "</s>"),
    ]


def test_formula_like_words_are_escaped_in_tsv(cli, sample_arpa_path, write_file):
    ordinary_words = ['"', 'a"b', "\\", "\x1b[2J", "[bold]", "-", "--", "=", "-ing", "ž" * 500]
    formulas = ["=1+1", '+f("x")', "@a|b"]
    text = write_file("t", " ".join(ordinary_words + formulas))
    json_rows = json.loads(cli("score", sample_arpa_path, text, "--words", "--json").stdout)
    assert [row["word"] for row in json_rows] == [*ordinary_words, *formulas, "</s>"]
    tsv_rows = read_tsv_rows(cli("score", sample_arpa_path, text, "--words").stdout)
    assert [row["word"] for row in tsv_rows] == [
        *ordinary_words,
        *(f"'{formula}" for formula in formulas),
        "</s>",
    ]
    displayed = read_tsv_rows(cli("score", sample_arpa_path, text, "--displayed").stdout)
    assert [row["word"] for row in displayed] == [row["word"] for row in tsv_rows[:-1]]


def test_stimuli_in_a_table_keep_their_other_columns(cli, sample_arpa_path, write_file):
    table = write_file(
        "stimuli.csv", '\ufeffitem;Sentence;word\r\n7;"x y";=a\r\n8;;b\r\n9;q x;"c\td"\r\n'
    )
    arguments = ("score", sample_arpa_path, table, "--displayed", "--column", "sentence")
    assert cli(*arguments).stdout.split("\n")[:3] == [
        "item\tinput_word\tline\tposition\tword\tlog10_prob\tsurprisal_bits\ttokens\toov",
        "7\t'=a\t1\t1\tx\t-0.154902\t0.514573\t1\t0",
        "7\t'=a\t1\t2\ty\t-0.301030\t1.000000\t1\t0",
    ]
    actual = json.loads(cli(*arguments, "--json").stdout)
    assert [
        (row["item"], row["input_word"], row["line"], row["word"], row["oov"]) for row in actual[2:]
    ] == [
        ("9", "c\td", 3, "q", 1),
        ("9", "c\td", 3, "x", 0),
    ]


@pytest.mark.process
@pytest.mark.skipif(not shutil.which("bash"), reason="bash is not on PATH")
def test_completion_in_bash(cli, write_file, tmp_path):
    write_file("script", cli("completion", "bash").stdout)
    write_file("corpus one.txt", "")
    expected = {
        "per": "perplexity",
        "train --vocab-s": "--vocab-size",
        "train --order 3 cor": "corpus one.txt",
        "train a.txt --method witten": "witten-bell",
        "filter model a.jsonl --rejects cor": "corpus one.txt",
        "evaluate bl": "bleu",
        "train --order cor": "",
    }
    command_template = (
        'COMP_WORDS=(tallygram {}); COMP_CWORD={}; _shtab_tallygram; echo "${{COMPREPLY[*]}}"'
    )
    script = "\n".join(
        [". ./script", *(command_template.format(line, len(line.split())) for line in expected)]
    )
    result = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (result.stdout.splitlines(), result.stderr) == (list(expected.values()), "")
    assert all("max-words" in cli("completion", shell).stdout for shell in ("zsh", "fish"))


def test_scores_of_many_blocks_are_in_input_order(cli, write_file, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_HEAD_BYTES", 256)
    monkeypatch.setattr(reading, "BLOCK_BYTES", 2048)
    lines = make_zipf_lines(10_000, 3000)
    model = tg.train(lines[::2])
    model.save(tmp_path / "m")
    text = write_file("t", "\n" * 6000 + "\n".join(lines))
    outputs = {
        cli("score", tmp_path / "m", text, "--threads", threads).stdout for threads in (1, 3)
    }
    assert len(outputs) == 1
    scores = [float(line.split("\t")[0]) for line in outputs.pop().split("\n")[6001:-1]]
    assert scores == pytest.approx(model.score_batch(lines).tolist(), abs=1e-6)
    words = json.loads(cli("score", tmp_path / "m", text, "--words", "--json").stdout)
    assert (words[0]["line"], words[-1]["line"]) == (6001, 6000 + len(lines))


def test_inspect_summarizes_and_checks_a_model(cli, sample_arpa_path, write_file):
    summary = json.loads(cli("inspect", sample_arpa_path, "--json", "--check").stdout)
    assert (summary["order"], summary["ngrams"], summary["check"]["normalized"]) == (
        2,
        [5, 3],
        True,
    )
    assert "Check passed" in cli("inspect", sample_arpa_path, "--check").stdout
    assert cli("inspect", sample_arpa_path, "--vocabulary").stdout.split() == [
        "<unk>",
        "<s>",
        "</s>",
        "x",
        "y",
    ]
    failed_run = cli("inspect", write_file("bad", SAMPLE_ARPA.replace("-0.146128", "0")), "--check")
    assert failed_run.status == 1
    assert "after `x` sum to 1.2" in failed_run.messages[0]


def test_demo_perplexity_decreases_with_order(cli):
    status, stdout, messages = cli("demo")
    assert (status, messages) == (0, [])
    perplexities = [float(line.split()[2]) for line in stdout.split("\n\n")[1].split("\n")[1:]]
    assert 10 < perplexities[-1] < perplexities[0] < 200


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("train empty -o old.tgm", "empty: there are no words"),
        ("train empty -o new.tgm", "empty: there are no words"),
        ("train t.txt missing -o old.tgm", "missing: No such file"),
        ("perplexity . t.txt", "Is a directory"),
        ("train m.arpa -o old.tgm", "m.arpa: this is a model"),
        ("train old.tgm -o new.tgm", "old.tgm: this is a model"),
        ("train t.txt -o ./t.txt", "also an input"),
        ("train t.txt -o absent/../t.txt", "also an input"),
        ("train t.txt -o link", "also an input"),
        ("train m.txt --vocab t.txt -o t.txt", "also an input"),
        ("train t.txt -o nowhere/m.tgm", "does not exist"),
        ("train t.txt -o .", "this is a directory"),
        ("train t.txt -o - --json", "cannot share stdout"),
        ("train t.txt -o old.tgm --order 99", "from 1 to 32"),
        ("train t.txt", "required: -o"),
        ("convert m.arpa -o m.arpa", "also an input"),
        ("convert t.txt -o old.tgm", "t.txt: this is not a model"),
        ("perplexity t.txt m.arpa", "order of the arguments"),
        ("perplexity m.arpa empty", "no sentences"),
        ("score m.arpa empty", "no lines"),
        ("score - -", "only once"),
        ("score m.arpa counts", "this is a count file"),
        ("perplexity m.arpa counts", "this is a count file"),
        ("score m.arpa empty --displayed", "no words"),
        ("score m.arpa t.txt --column text", "requires --displayed"),
        ("score m.arpa t.txt --displayed --column text", "no column 'text'"),
    ],
)
def test_bad_input_gives_one_message_and_changes_no_file(
    cli,
    sample_text_path,
    sample_arpa_path,
    write_file,
    tmp_path,
    monkeypatch,
    command_line,
    expected_message,
):
    monkeypatch.chdir(tmp_path)
    write_file("empty", "")
    write_file("counts", "<s>\t1\n<s> x\t1\nx\t1\n")
    write_file("m.txt", "\n".join(SAMPLE_ARPA_SENTENCES))
    os.symlink("t.txt", "link")
    tg.load(sample_arpa_path).save("old.tgm")
    contents_before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, stdout, messages = cli(*command_line.split())
    assert (status != 0, stdout, len(messages)) == (True, "", 1)
    assert expected_message in messages[0]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents_before


def test_interrupt_preserves_the_existing_output(
    cli, sample_arpa_path, write_file, tmp_path, monkeypatch
):
    def write_and_interrupt(model, file):
        file.write(b"partial output")
        raise KeyboardInterrupt

    monkeypatch.setattr(model_writer, "write_native", write_and_interrupt)
    old_path = write_file("old.tgm", "old")
    assert cli("convert", sample_arpa_path, "-o", old_path).status == 130
    assert (old_path.read_text(), set(tmp_path.iterdir())) == ("old", {sample_arpa_path, old_path})


def test_replacing_an_output_keeps_links_and_permissions(
    cli, sample_arpa_path, write_file, tmp_path
):
    private_path = write_file("private", "old")
    private_path.chmod(0o600)
    (tmp_path / "link").symlink_to(private_path)
    assert cli("convert", sample_arpa_path, "-o", tmp_path / "link").status == 0
    assert (stat.S_IMODE(private_path.stat().st_mode), tg.load(private_path).order) == (0o600, 2)
