"""Damaged tables and records are read, or rejected with a message."""

import io

import pytest
from fuzzing import fuzz_parser

from tallygram.files.reading import InputStream
from tallygram.files.rows import read_table
from tallygram.files.table import RowOptions
from tallygram.text.blocks import TextOptions
from tallygram.text.input_formats import InputSummary, read_input_blocks

pytestmark = pytest.mark.fuzz

SAMPLES = {
    "a.csv": [
        'id,text\r\n1,"a, ""b""\nc"\r\n2,d\r\n',
        "Title;;\n;;\n;text;score\n;a b;0,5\n;c;1\n",
        'text\na, b\n""\n"c"\n',
        "word,count\nred,5\nfox,2\n",
    ],
    "a.tsv": ['id\ttext\n1\tsay "a"\n2\t"b\n', '\ttext\n0\t"a\tb"\n1\tc\n', "text n\na 1\nb 2\n"],
    "a.jsonl": [
        '{"text": "a\\nb", "id": 1}\n\n{"id": [2.5e3, null], "Text": null, "x": NaN}\r\n',
        '[\n {"text": "a"},\n {"text": "\\u017e"}\n]\n',
        '{"word": "red", "count": 5}\n{"word": "fox", "count": 2}\n',
    ],
}


def make_input(name, data):
    return InputStream(name, data, iter([data] if data else []), None)


def read_records(name, data):
    summary = InputSummary(name)
    blocks = list(read_input_blocks(make_input(name, data), TextOptions(), None, None, summary))
    assert all(block.lines.data.count(b"\n") == block.lines.count for block in blocks)
    record_counts = [
        block.lines.count if block.record_starts is None else len(block.record_starts)
        for block in blocks
    ]
    assert sum(record_counts) == summary.rows


@pytest.mark.parametrize("name", SAMPLES)
def test_mutated_tables_have_equal_column_lengths(name):
    options = RowOptions(is_column_name={"id", "text"}.__contains__, allows_spaces=True)

    def parse(data):
        table = read_table(make_input(name, data), "jsonl" if "json" in name else "csv", options)
        assert [len(column) for column in table.columns] == [table.row_count] * len(table.names)

    fuzz_parser(parse, SAMPLES[name])


@pytest.mark.parametrize("name", [*SAMPLES, "no-suffix"])
def test_mutated_records_match_the_summary(name):
    samples = SAMPLES.get(name) or [sample for group in SAMPLES.values() for sample in group]
    fuzz_parser(lambda data: read_records(name, data), samples)


def test_mutated_parquet_is_read_or_rejected():
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    index = '{"index_columns": [{"name": "id", "start": 5, "stop": 8, "step": 1}]}'
    table = arrow.table({"text": ["a b", None, "ž\nc"], "n": [1, 2, 3]}, metadata={"pandas": index})
    parquet.write_table(table, buffer := io.BytesIO(), compression="none")

    def change_byte(data, rng):
        offset = rng.randrange(len(data))
        return data[:offset] + rng.randbytes(1) + data[offset + 1 :]

    def parse(data):
        read_records("a.parquet", data)
        read_table(make_input("a.parquet", data), "parquet", RowOptions())

    fuzz_parser(parse, [buffer.getvalue()], change_byte)
