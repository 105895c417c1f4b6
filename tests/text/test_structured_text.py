"""Markup, tables and records are not tokenized as plain text, which needs no option."""

import io
import tarfile
import zipfile
from collections import Counter

import pytest

import tallygram as tg

pytestmark = pytest.mark.filterwarnings("ignore:The text is too small")

SENTENCES = ["the red fox", "the old hen", "a hen ran"]
CONLLU = "# text = a b\n1\ta\ta\tDET\t_\t_\t2\tdet\t_\t_\n2\tb\tb\tX\t_\t_\t0\troot\t_\t_\n"


def count_words(cli, *arguments):
    result = cli("count", *arguments, "--order", 1)
    assert result.status == 0, result.messages
    rows = (line.split("\t") for line in result.stdout.splitlines())
    return {word: int(count) for word, count in rows if word not in ("<s>", "</s>")}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (CONLLU, "CoNLL-U"),
        ('<?xml version="1.0"?>\n<d>a</d>\n', "XML"),
        ("<!DOCTYPE html>\n<p>a</p>\n", "HTML"),
        ("{\\rtf1\\ansi a}\n", "RTF"),
        ("%PDF-1.4\n1 0 obj\n", "PDF"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:ab\n", "git lfs pull"),
        ("1\n00:00:01,000 --> 00:00:02,000\na b\n", "subtitle"),
        ('[\n "a b",\n "c d"\n]\n', "lists strings"),
        ('["a", "b"]\n["c"]\n', "lists strings"),
        ("{'text': 'a'}\n{'text': 'b'}\n", "json.dumps"),
        ('{\n "data": [\n  {"text": "a"}\n ]\n}\n', "no field 'text'"),
    ],
)
def test_markup_requires_an_option(cli, write_file, content, expected):
    path = write_file("a.txt", content)
    result = cli("count", path)
    assert result.status == 1
    assert expected in result.messages[-1]
    assert count_words(cli, path, "--input-format", "text") == Counter(content.split())


def test_error_names_the_archive_format(cli, write_file, tmp_path):
    path = write_file("a.txt", "a b\n")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(path)
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        archive.add(path)
    assert "ZIP archive" in cli("count", tmp_path / "a.zip").messages[-1]
    assert "tar archive" in cli("count", tmp_path / "a.tar.gz").messages[-1]


@pytest.mark.parametrize(
    ("header", "row", "field"),
    [
        ("id,review\n", "{0},{1}\n", "review"),
        (",nr,satz\n", "{0},{0},{1}\n", "satz"),
        ("sentence\tlabel\n", "{1}\tgood\n", "sentence"),
        ("", "{0}\t{1}\n", "2"),
    ],
)
def test_table_with_txt_suffix_requires_its_field(cli, write_file, header, row, field):
    content = header + "".join(row.format(number, text) for number, text in enumerate(SENTENCES, 1))
    path = write_file("a.txt", content)
    assert "--field" in cli("count", path).messages[-1]
    assert count_words(cli, path, "--field", field) == Counter(" ".join(SENTENCES).split())
    assert count_words(cli, path, "--input-format", "text") == Counter(content.split())


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.txt", '{\n  "text": "a b"\n}\n', {"a": 1, "b": 1}),
        ("a.txt", "My corpus\n\nid,text\n1,a b\n2,a\n", {"a": 2, "b": 1}),
        ("a.csv", "text\na\ntext\n", {"a": 1, "text": 1}),
        ("a.txt", "text\t12\nred\t5\nfox\t3\n", {"text": 12, "red": 5, "fox": 3}),
    ],
)
def test_unambiguous_content_determines_the_format(cli, write_file, name, content, expected):
    assert count_words(cli, write_file(name, content)) == expected


@pytest.mark.parametrize(
    "content",
    [
        "hello\tbonjour\nthe cat\tle chat\n",
        "Yes,sir\nI said so,he said\n",
        "{\n  int a = 1;\n}\n",
        '["so", "it"] goes\non and on\n',
        '{"a": 1}\nis an object, and\nthis is prose\n',
        "PK is a name\n<b>bold</b> text\n",
        "Use these columns:\nid,text\nand then, if you like, save it.\nThat is all.\n",
        "1\t5\t7\t1\t5\t7\t1\t5\t7\t9\n2\t5\t7\t1\t5\t7\t1\t5\t7\t9\n",
    ],
)
def test_ordinary_text_needs_no_option(cli, write_file, content):
    assert count_words(cli, write_file("a.txt", content)) == Counter(content.split())


@pytest.mark.parametrize("name", ["a.tsv", "a.txt"])
@pytest.mark.parametrize("separator", [",", "'", "\u202f"])
def test_error_names_thousands_separators(cli, write_file, name, separator):
    path = write_file(name, f"red\t24{separator}000\nfox\t1{separator}200\nhen\t12\n")
    assert "separator" in cli("count", path, "--order", 1).messages[-1]


def test_duplicate_column_error_names_the_file(cli, write_file):
    assert (
        "a.csv: two columns" in cli("count", write_file("a.csv", "text,text\na,b\n")).messages[-1]
    )


def test_chunks_of_a_data_frame_are_read_as_records():
    pandas = pytest.importorskip("pandas")
    content, model = "\n".join(["text", *SENTENCES]), tg.train(SENTENCES)
    expected = model.score_batch(SENTENCES).tolist()
    with pandas.read_csv(io.StringIO(content), chunksize=2) as reader:
        chunks = list(reader)
    assert tg.train(chunks).score_batch(SENTENCES).tolist() == expected
    assert model.score_batch(chunks).tolist() == expected


def test_arrow_column_is_read_as_sentences():
    column = pytest.importorskip("pyarrow").chunked_array([SENTENCES])
    assert tg.train(column).vocabulary == tg.train(SENTENCES).vocabulary


def test_null_text_is_scored_as_an_empty_one():
    model = tg.train(SENTENCES)
    for records in ({"text": ["a", None]}, [{"text": "a"}, {"text": None}]):
        assert model.score_batch(records).tolist() == model.score_batch(["a", ""]).tolist()


def test_open_file_of_records_is_rejected(write_file):
    with open(write_file("a.jsonl", '{"text": "a b"}\n')) as file:
        with pytest.raises(tg.OptionError, match="Pass its path"):
            tg.train(file)
        assert '{"text":' in tg.train(list(file)).vocabulary


def test_count_list_with_an_unknown_header_is_read_as_counts(cli, write_file):
    path = write_file("a.txt", "phrase\ttimes\na b\t10\nb c\t5\na c\t3\nc b\t2\n")
    with_unigrams = write_file("b.txt", "a\t20\nb\t15\nc\t10\n")
    assert count_words(cli, path, with_unigrams) == {"a": 20, "b": 15, "c": 10}


def test_score_displayed_reads_a_column_of_a_txt_table(cli, write_file, sample_arpa_path):
    path = write_file("a.txt", "id\tsentence\n1\tx y\n")
    result = cli("score", sample_arpa_path, path, "--displayed", "--column", "sentence")
    assert [row.split("\t")[3] for row in result.stdout.splitlines()] == ["word", "x", "y"]
