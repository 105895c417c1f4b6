"""The row reader: delimiters, headers, quoting, JSON, Parquet and Python objects."""

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tallygram as tg
from tallygram.files.directories import list_data_files
from tallygram.files.frames import convert_to_table
from tallygram.files.reading import InputStream, open_input
from tallygram.files.rows import detect_row_format, read_table
from tallygram.files.table import RowOptions, normalize_column_name

KNOWN_COLUMN_NAMES = {"id", "gold", "pred", "text", "score", "gold_label"}


def parse_table(text, name="t.csv", **options):
    data = text.encode()
    options = RowOptions(
        is_column_name=lambda name: normalize_column_name(name) in KNOWN_COLUMN_NAMES, **options
    )
    source = InputStream(name, data, iter([data]), None)
    return read_table(source, detect_row_format(name, data), options)


def parse_columns(text, name="t.csv", **options):
    table = parse_table(text, name, **options)
    return dict(zip(table.names, table.columns, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "gold,pred\na,b\nc,d\n",
        "\ufeffgold;pred\r\na;b\r\nc;d",
        "gold\tpred\ra\tb\rc\td\r",
        "gold|pred\n\na|b\n|\nc|d\n\n",
        'sep=;\n"gold";"pred"\n"a";"b"\n"c";"d"\n',
        "Results of run 3\n\ngold,pred\na,b\nc,d\n",
        "Score,\nExported today,\n,\ngold,pred\na,b\nc,d\n",
        "Text\ngold,pred\na,b\nc,d\n",
        "Run 3, seed 1, test set\ngold,pred\na,b\nc,d\n",
        ",gold,pred,,\n,a,b,,\n,c,d,,\n",
        "gold, pred\na, b\nc, d\n",
        "gold,pred\na,b,\nc,d,\n",
        "gold,pred\na,b\ngold,pred\nc,d\n",
    ],
)
def test_csv_dialects_and_title_rows_give_the_same_columns(text):
    assert parse_columns(text) == {"gold": ["a", "c"], "pred": ["b", "d"]}


def test_skipped_rows_are_counted():
    table = parse_table("Title\n\ngold,pred\na,b\n,\ngold,pred\nc,d\n")
    assert (table.title_row_count, table.empty_row_count) == (2, 2)
    assert list(table.row_numbers) == [4, 7]
    assert table.format_location(1) == "t.csv, line 7"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("bert;t5\n0,5;0,6\n0,7;0,8\n", {"bert": ["0,5", "0,7"], "t5": ["0,6", "0,8"]}),
        ("0,5;0,6\n0,7;0,8\n", {"1": ["0,5", "0,7"], "2": ["0,6", "0,8"]}),
        ("bert\n0,5\n0,7\n", {"bert": ["0,5", "0,7"]}),
        ("Title\nbert,t5\n1,2\n3,4\n", {"bert": ["1", "3"], "t5": ["2", "4"]}),
        (",0\n0,cat\n1,dog\n", {"": ["0", "1"], "0": ["cat", "dog"]}),
        ("0\n0.9\n0.8\n", {"1": ["0", "0.9", "0.8"]}),
        ("cat,dog\ncat,cat\n", {"1": ["cat", "cat"], "2": ["dog", "cat"]}),
        (
            "gold,tin\ntin,tin\ngold,iron\n",
            {"1": ["gold", "tin", "gold"], "2": ["tin"] * 2 + ["iron"]},
        ),
        ('text\na b\n""\nc d\n', {"text": ["a b", "", "c d"]}),
        ('text\na, b\n"c, d"\n', {"text": ["a, b", "c, d"]}),
        ('text\n"No," she said\nyes\n', {"text": ['"No," she said', "yes"]}),
        ('id,text\n1,"a\nb"\n2,c;d\n', {"id": ["1", "2"], "text": ["a\nb", "c;d"]}),
        ('id\ttext\n1\t"a ""b"""\n2\t"c\nd"\n', {"id": ["1", "2"], "text": ['a "b"', "c\nd"]}),
        ('id\ttext\n1\t"a"\n2\tsay "b"\n', {"id": ["1", "2"], "text": ['"a"', 'say "b"']}),
        ('id\ttext\n1\t"a\n2\tb"\n', {"id": ["1", "2"], "text": ['"a', 'b"']}),
    ],
)
def test_header_delimiter_and_quoting(text, expected):
    assert parse_columns(text) == expected


def test_spaces_separate_columns_only_where_allowed():
    text = "system score\na 1\nb  2\n"
    expected = {"system": ["a", "b"], "score": ["1", "2"]}
    assert parse_columns(text, "t.tsv", allows_spaces=True) == expected
    assert list(parse_columns(text, "t.tsv")) == ["1"]
    text = "Gold label\nvery good\nvery bad\n"
    assert list(parse_columns(text, allows_spaces=True)) == ["Gold label"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gold,pred\na,b\nc\n", "line 3: the row has 1 cell, but the table has 2 columns"),
        ("id,text\n1,a\n2,b, c\n", "line 3: the row has 3 cells"),
        ('id,text\n1,"a\n2,b\n', "line 2: the row is not valid CSV"),
        ("a;b,c\nd;e,f\n", "separated by ';' or by ','"),
        ("gold,pred\n", "no rows"),
        (",\n\n", "no rows"),
        ("a," * 5001 + "\n" + "b," * 5001, "over 5,000 columns"),
    ],
    ids=lambda value: value[:20],
)
def test_malformed_tables_are_rejected(text, message):
    with pytest.raises(tg.TextError, match=message):
        parse_table(text)


@given(
    st.lists(st.text('ab ,;|"\t\n1', min_size=1).map(lambda cell: f"x{cell}"), min_size=1),
    st.sampled_from(",;|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_output_of_the_csv_module_round_trips(cells, delimiter, quoting):
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=delimiter, quoting=quoting)
    writer.writerows([("id", "text"), *enumerate(cells)])
    assert parse_columns(buffer.getvalue())["text"] == cells


@pytest.mark.parametrize(
    "text",
    [
        '{"a": 1}\n\n{"a": 2, "b": "x"}\r\n',
        '[{"a": 1}, {"a": 2, "b": "x"}]',
        json.dumps([{"a": 1}, {"a": 2, "b": "x"}], indent=2),
    ],
)
def test_json_is_recognized_by_its_grammar(text):
    assert parse_columns(text, "t.txt") == {"a": [1, 2], "b": [None, "x"]}


def test_keys_that_first_appear_in_a_later_block(write_file):
    path = write_file("t.jsonl", '{"a": 1}\n' * 100_000 + '{"b": NaN, "a": 2}\n')
    with open_input(str(path)) as source:
        table = read_table(source, "jsonl", RowOptions())
    assert table.names == ["a", "b"]
    assert (sum(table.columns[0]), table.columns[1].count(None)) == (100_002, 100_000)


def test_invalid_json_error_has_the_line_number():
    with pytest.raises(tg.TextError, match=r"t\.jsonl, line 3: the record is not valid JSON"):
        parse_table('{"a": 1}\n\n{"a": }\n', "t.jsonl")


@pytest.mark.parametrize("ids", [[101, 102, 103], ["x", "z", "y"]])
def test_a_pandas_index_is_a_column_in_every_format(ids, tmp_path):
    pandas = pytest.importorskip("pandas")
    pytest.importorskip("pyarrow")
    frame = pandas.DataFrame({"key": ids, "text": ["a", None, "c"]}).set_index("key")
    frame.to_parquet(path := tmp_path / "t.parquet")
    with open_input(str(path)) as source:
        tables = [read_table(source, "parquet", RowOptions()), convert_to_table(frame, "frame")]
    for table in tables:
        assert (table.names, table.index_columns) == (["text", "key"], (1,))
        assert table.columns == [["a", None, "c"], ids]


@pytest.mark.parametrize("library", [None, "pandas", "polars", "pyarrow"])
def test_python_objects_give_the_same_columns(library):
    data = {"gold": ["a", None], "score": [1.5, 2.0]}
    if library:
        module = pytest.importorskip(library)
        data = module.table(data) if library == "pyarrow" else module.DataFrame(data)
    table = convert_to_table(data, "frame")
    assert (table.names[:2], table.columns[:2]) == (["gold", "score"], [["a", None], [1.5, 2.0]])


def test_every_file_of_a_directory_is_listed(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/cycle").symlink_to(tmp_path)
    for name in ["b.jsonl.gz", "sub/a.TXT", "_part.jsonl", "README.txt", "notes.md"]:
        (tmp_path / name).touch()
    data_paths, skipped_paths = list_data_files(str(tmp_path))
    assert data_paths == [f"{tmp_path}/b.jsonl.gz", f"{tmp_path}/sub/a.TXT"]
    skipped_names = ["README.txt", "_part.jsonl", "notes.md", "sub/cycle"]
    assert skipped_paths == [f"{tmp_path}/{name}" for name in skipped_names]


def test_an_unclosed_quotation_mark_is_rejected_at_the_row_limit():
    def generate_chunks():
        yield b'id,text\n1,a\n2,"b\n'
        yield from [b"c" * 1023 + b"\n"] * 4096
        raise AssertionError("The reader read beyond max_row_bytes.")

    source = InputStream("t.csv", b"", generate_chunks(), None)
    with pytest.raises(tg.TextError, match=r"line 3: .* longer than the limit of 2 MiB"):
        read_table(source, "csv", RowOptions(header=True, max_row_bytes=2 << 20))
