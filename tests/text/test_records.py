"""Records as text: every command and call gives the result of the same lines in plain text."""

import csv
import gzip
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tallygram as tg
from tallygram.text.records import convert_arrow_column, get_record_starts

SENTENCES = [
    f"{determiner} {subject} sees the {noun}"
    for determiner in ("the", "a", 'an "old",')
    for subject in ("fox", "hen", "öwl")
    for noun in ("fox", "barn", "red hen")
]
RECORDS = [{"id": index, "text": text} for index, text in enumerate(SENTENCES)]


def format_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def format_csv(records, delimiter=","):
    writer = csv.DictWriter(buffer := io.StringIO(), list(records[0]), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(records)
    return buffer.getvalue()


def format_parquet(records):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(arrow.Table.from_pylist(records), buffer := io.BytesIO(), row_group_size=10)
    return buffer.getvalue()


ENCODERS = {
    "a.jsonl": format_json_lines,
    "a.jsonl.gz": lambda records: gzip.compress(format_json_lines(records).encode()),
    "no-suffix": format_json_lines,
    "utf-16.txt": lambda records: format_json_lines(records).encode("utf-16"),
    "array.json": lambda records: json.dumps(records, indent=1),
    "a.csv": format_csv,
    "a.TSV": lambda records: format_csv(records, "\t"),
    "excel.csv": lambda records: (
        "\ufeffCorpus;\r\n;\r\n" + format_csv(records, ";").replace("id;text", "ID;Text")
    ),
    "table.txt": format_csv,
    "a.parquet": format_parquet,
}


@pytest.fixture
def plain_path(write_file):
    return write_file("plain.txt", "\n".join(SENTENCES))


@pytest.fixture
def model_path(tmp_path):
    tg.train(SENTENCES[:20], 2).save(tmp_path / "model.tgm")
    return tmp_path / "model.tgm"


def train_arpa(cli, *arguments, **keywords):
    """Run `train` with these arguments, and return the model as ARPA text."""
    result = cli("train", *arguments, "-o", "-", "--format", "arpa", **keywords)
    assert result.status == 0, result.messages
    return result.stdout


@pytest.mark.parametrize("name", ENCODERS)
def test_commands_read_the_text_field(name, cli, write_file, plain_path, model_path, tmp_path):
    path = write_file(name, ENCODERS[name](RECORDS))
    assert train_arpa(cli, path) == train_arpa(cli, plain_path)
    for command in (["count"], ["score", model_path], ["score", model_path, "--words"]):
        assert cli(*command, path).stdout == cli(*command, plain_path).stdout != ""
    actual, expected = (
        json.loads(cli("perplexity", model_path, input_path, "--json").stdout)
        for input_path in (path, plain_path)
    )
    (summary,) = actual.pop("inputs")
    assert expected.pop("inputs")[0]["format"] == "text"
    assert actual.pop("interval") == pytest.approx(expected.pop("interval"))
    assert actual.pop("skipped_files") == expected.pop("skipped_files") == []
    assert actual == pytest.approx(expected)
    assert summary["rows"] == len(SENTENCES)
    assert [name.lower() for name in summary["columns"] + summary["ignored_columns"]] == [
        "text",
        "id",
    ]
    for prefix, input_path in [("actual", path), ("expected", plain_path)]:
        assert cli("split", input_path, "-o", tmp_path / prefix).status == 0
    assert (tmp_path / "actual.dev.txt").read_text() == (tmp_path / "expected.dev.txt").read_text()


def test_compare_and_mix_read_records(cli, write_file, plain_path, model_path, tmp_path):
    path = write_file("a.jsonl", format_json_lines({"body": text} for text in SENTENCES))
    options = ("--methods", "witten-bell", "--orders", 2, "--json")
    expected = json.loads(cli("compare", plain_path, "--test", plain_path, *options).stdout)
    for train_path, test_path in [(path, plain_path), (plain_path, path)]:
        result = cli("compare", train_path, "--test", test_path, "--field", "body", *options)
        actual = json.loads(result.stdout)
        assert actual["entries"][0]["perplexity"] == expected["entries"][0]["perplexity"]
    mix = ("mix", model_path, model_path, "-o", tmp_path / "mix.tgm", "--dev", path)
    assert "27 rows of 'body'" in cli(*mix, "--field", "body").stdout


@pytest.mark.parametrize("encode", [format_json_lines, format_csv, format_parquet])
def test_records_on_stdin_equal_plain_text(encode, cli, plain_path):
    data = encode(RECORDS)
    stdin = data.encode() if isinstance(data, str) else data
    assert train_arpa(cli, "-", stdin=stdin) == train_arpa(cli, plain_path)


def test_a_directory_is_expanded_to_its_data_files(cli, write_file, plain_path, tmp_path):
    (tmp_path / "shards/b").mkdir(parents=True)
    write_file("shards/a.jsonl", format_json_lines(RECORDS[:9]))
    write_file("shards/b/c.csv", format_csv(RECORDS[9:20]))
    write_file("shards/d.txt", "\n".join(SENTENCES[20:]))
    skipped_paths = [
        str(write_file(f"shards/{name}", "x y")) for name in ("README.md", "_part.jsonl")
    ]
    assert train_arpa(cli, tmp_path / "shards") == train_arpa(cli, plain_path)
    result = cli("train", tmp_path / "shards", "-o", tmp_path / "m.tgm", "--json")
    assert json.loads(result.stdout)["skipped_files"] == skipped_paths
    assert [summary["rows"] for summary in json.loads(result.stdout)["inputs"]] == [9, 11, 7]
    assert all(path in result.messages[0] for path in skipped_paths)
    result = cli("count", tmp_path / "shards", "-o", tmp_path / "shards/d.txt")
    assert "also an input" in result.messages[-1]


@pytest.mark.parametrize("library", ["columns", "rows", "pandas", "polars", "pyarrow"])
def test_in_memory_records_equal_their_sentences(library):
    data = {"id": list(range(len(SENTENCES))), "body": SENTENCES}
    if library == "rows":
        data = [{"body": text} for text in SENTENCES]
    elif library != "columns":
        module = pytest.importorskip(library)
        data = module.table(data) if library == "pyarrow" else module.DataFrame(data)
    expected = tg.train(SENTENCES)
    model = tg.train(data, field="body")
    assert model.vocabulary == expected.vocabulary
    assert (model.score_batch(data, field="body") == expected.score_batch(SENTENCES)).all()
    assert model.perplexity(data, field="body") == expected.perplexity(SENTENCES)
    assert tg.split(data, field="body") == tg.split(SENTENCES)
    assert tg.count(data, field="body")["the fox"] == tg.count(SENTENCES)["the fox"] > 0
    assert model.score_displayed(data, field="body") == expected.score_displayed(SENTENCES)
    with pytest.raises(tg.TextError, match=r"no field 'text'.*'body'"):
        tg.train(data)


def test_score_batch_gives_a_score_for_each_row():
    model = tg.train(["a b", "c d"])
    expected = [model.score("a b"), model.score("c d")]
    assert model.score_batch({"text": ["a b", "c d"]}).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet"])
def test_each_line_of_a_record_is_a_sentence(name, cli, write_file, plain_path, model_path):
    texts = ["\n".join(SENTENCES[start : start + 3]) for start in range(0, 27, 3)]
    path = write_file(name, ENCODERS[name]([{"id": 1, "text": text} for text in [*texts, None]]))
    assert train_arpa(cli, path) == train_arpa(cli, plain_path)
    assert "10 records have 28 lines" in cli("score", model_path, path).messages[0]

    model = tg.load(model_path)
    result = model.perplexity(path)
    assert (result.sentences, result.interval_unit) == (27, "record")
    losses = -model.score_batch(SENTENCES).reshape(9, 3).sum(1)
    token_counts = np.array([len(text.split()) + 3 for text in texts])
    ratio = losses.sum() / token_counts.sum()
    standard_error = (losses - ratio * token_counts).std(ddof=1) / 3 / token_counts.mean()
    margin = 2.306004 * standard_error  # Student's t with 8 degrees of freedom.
    assert result.interval == pytest.approx((10 ** (ratio - margin), 10 ** (ratio + margin)))


def test_sentence_splitting_never_joins_records():
    records = [{"text": "It was\nlate. We left"}, {"text": "and slept."}]
    splits = tg.split(records, (1, 0, 0), split_sentences=True)
    assert splits.train == ["It was late.", "We left", "and slept."]


@pytest.mark.parametrize(
    ("name", "content", "message", "options"),
    [
        ("a.csv", "id,sentence\n1,a b\n2,c\n", "'id', 'sentence'", ("--field", "sentence")),
        ("a.csv", '"a b"\nc\n', "number if there is no header", ("--field", "1")),
        ("a.tsv", "x\ta b\ny\tc\n", "number if there is no header", ("--field", "2")),
        ("a.jsonl", '{"body": "a b"}\n{"body": "c"}\n', "--field: 'body'", ("--field", "body")),
        ("a.json", "a b\nc\n", "not valid JSON", ("--input-format", "text")),
    ],
)
def test_ambiguous_input_error_names_the_required_option(
    name, content, message, options, cli, write_file
):
    result = cli("count", path := write_file(name, content))
    assert (result.status, result.stdout) == (1, "")
    assert message in result.messages[-1]
    assert options[0] in result.messages[-1]
    assert (
        cli("count", path, *options).stdout == cli("count", write_file("t.txt", "a b\nc\n")).stdout
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a"}\n{"body": "b"}\n', "line 2: there is no field 'text'"),
        ("a.jsonl", '{"text": "a"}\n\n{"text": 7}\n', "line 3: the field 'text' holds 7"),
        ("a.jsonl", '{"text": "\\ud800"}\n', "half of a surrogate pair"),
        ("a.jsonl", '"a b"\n', "expected a record"),
        ("a.txt", 'Corpus\n{"text": "a"}\n{"text": "b"}\n', "some lines are JSON records"),
        ("a.parquet", "a b\n", "truncated or damaged"),
    ],
)
def test_malformed_records_are_rejected(name, content, message, write_file):
    if name.endswith("parquet"):
        pytest.importorskip("pyarrow")
    with pytest.raises(tg.TallygramError, match=message):
        tg.train(write_file(name, content))


@pytest.mark.parametrize(
    "first_line", ["text", "images, text, and sound", "text, as he said, is cheap", "{ a } b"]
)
def test_prose_is_not_a_table(first_line, write_file):
    assert tg.split(write_file("t", f"{first_line}\nb, c, d\n"), (1, 0, 0)).train[0] == first_line


def test_field_requires_records(plain_path):
    with pytest.raises(tg.TextError, match="plain text"):
        tg.train(plain_path, field="body")


def test_a_record_longer_than_a_block_is_not_split(write_file, model_path):
    text = "the fox " * 150_000
    model = tg.load(model_path)
    actual = model.perplexity(write_file("long", format_json_lines([{"text": text}])))
    assert actual.log10_prob == pytest.approx(model.score(text))


@given(
    st.lists(st.none() | st.text("aé \n"), min_size=2),
    st.sampled_from(["string", "large_string", "string_view"]),
)
def test_arrow_texts_equal_the_joined_strings(texts, type_name):
    arrow = pytest.importorskip("pyarrow")
    block = convert_arrow_column(arrow.array(texts, type_name)[1:], "a", "text", 1)
    texts = [text or "" for text in texts[1:]]
    assert block.lines.data.decode() == "".join(f"{text}\n" for text in texts)
    line_counts = np.diff([*get_record_starts(block), block.lines.count])
    assert line_counts.tolist() == [text.count("\n") + 1 for text in texts]


@pytest.mark.parametrize(
    ("shares", "removed"),
    [((90, 0, 10), ["dev"]), ((90, 10, 0), ["test"]), ((1, 0, 0), ["dev", "test"])],
)
def test_split_removes_stale_output_files(shares, removed, cli, plain_path, tmp_path):
    assert cli("split", plain_path, "-o", tmp_path / "s").status == 0
    result = cli("split", plain_path, "-o", tmp_path / "s", "--shares", *shares, "--json")
    assert json.loads(result.stdout)["removed_files"] == [
        f"{tmp_path}/s.{name}.txt" for name in removed
    ]
    lines = [line for path in tmp_path.glob("s.*") for line in path.read_text().splitlines()]
    assert sorted(lines) == sorted(SENTENCES)
