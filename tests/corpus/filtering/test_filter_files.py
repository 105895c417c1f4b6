"""The files of `filter`: Parquet schemas, indexes and checksums, tables, and directories."""

import csv
import json

import pytest
from fuzzing import fuzz_parser

import tallygram as tg

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
pd = pytest.importorskip("pandas")

NEW_COLUMNS = ["perplexity", "oov_share"]


@pytest.fixture
def filter_parquet(sample_arpa_path, tmp_path):
    """Filter in.parquet so that `x y` is kept, and return the paths of the two outputs."""

    def filter_input(**options):
        paths = tmp_path / "kept.parquet", tmp_path / "rejects.parquet"
        options = options or {"max": 2}
        tg.filter(sample_arpa_path, tmp_path / "in.parquet", paths[0], rejects=paths[1], **options)
        return paths

    return filter_input


@pytest.mark.parametrize("nesting", ["none", "struct", "list"])
def test_each_row_group_keeps_its_dictionary(filter_parquet, tmp_path, nesting):
    tables = []
    for group_index in range(3):
        names = [f"site {group_index}-{index}" for index in range(100)]
        column = pa.DictionaryArray.from_arrays(pa.array(range(100), pa.int8()), names)
        if nesting == "struct":
            column = pa.StructArray.from_arrays([column], ["name"])
        elif nesting == "list":
            column = pa.ListArray.from_arrays(list(range(101)), column)
        tables.append(pa.table({"text": ["x y", "y x"] * 50, "site": column}))
    with pq.ParquetWriter(tmp_path / "in.parquet", tables[0].schema) as writer:
        for table in tables:
            writer.write_table(table)
    sites = [site for table in tables for site in table["site"].to_pylist()]
    for offset, path in enumerate(filter_parquet()):
        file = pq.ParquetFile(path)
        groups = [file.read_row_group(index) for index in range(file.num_row_groups)]
        assert [site for group in groups for site in group["site"].to_pylist()] == sites[offset::2]
        assert file.schema_arrow.field("site").type == tables[0]["site"].type
        if nesting == "none":
            assert pq.read_table(path)["site"].to_pylist() == sites[offset::2]


@pytest.mark.parametrize("options", [{"max": 2}, {"quantiles": (0, 0.5)}])
@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(101, 107, name="id"),
        pd.RangeIndex(6, name="id"),
        pd.RangeIndex(50, 20, -5),
        pd.RangeIndex(1, 7, name="number"),  # Also the name of a column.
        pd.RangeIndex(1, 7, name="perplexity"),
        pd.Index(list("abcdef"), name="id"),
    ],
)
def test_pandas_index_labels_the_same_rows(filter_parquet, tmp_path, index, options):
    frame = pd.DataFrame({"text": ["y x", "x y"] * 3, "number": range(6)}, index=index)
    frame.to_parquet(tmp_path / "in.parquet", row_group_size=4)
    for path, expected in zip(filter_parquet(**options), (frame[1::2], frame[::2]), strict=True):
        pd.testing.assert_frame_equal(pd.read_parquet(path)[frame.columns], expected)
        if index.name == "id":
            assert pq.read_table(path)["id"].to_pylist() == list(expected.index)


def test_default_pandas_index_adds_no_column(filter_parquet, tmp_path):
    pd.DataFrame({"text": ["y x", "x y"]}).to_parquet(tmp_path / "in.parquet")
    kept_path, _ = filter_parquet()
    assert pq.read_schema(kept_path).names == ["text", *NEW_COLUMNS]
    assert pd.read_parquet(kept_path)["text"].to_dict() == {0: "x y"}


@pytest.mark.parametrize("options", [{"max": 2}, {"quantiles": (0, 0.5)}])
@pytest.mark.parametrize("value", [b"y y x", b"example"])
def test_page_checksums_are_verified(filter_parquet, tmp_path, value, options):
    path, table = tmp_path / "in.parquet", pa.table({"text": ["y y x"], "site": ["example"]})
    settings = {"compression": "none", "write_statistics": False, "write_page_checksum": True}
    pq.write_table(table, path, **settings)
    path.write_bytes(path.read_bytes().replace(value, b"x" + value[1:]))
    with pytest.raises(tg.FileError, match=r"in\.parquet.*checksum"):
        filter_parquet(**options)
    assert not (tmp_path / "kept.parquet").exists()


def test_page_checksums_are_written(filter_parquet, tmp_path):
    pq.write_table(pa.table({"text": ["x zebra"]}), tmp_path / "in.parquet")
    path, _ = filter_parquet(min=1)
    path.write_bytes(path.read_bytes().replace(b"zebra", b"cobra"))
    assert pq.read_table(path)["text"].to_pylist() == ["x cobra"]
    with pytest.raises(OSError, match="checksum"):
        pq.read_table(path, page_checksum_verification=True)


def test_every_skipped_file_is_named(cli, sample_arpa_path, write_file, tmp_path):
    skipped_names = [".hidden.jsonl", "_part.jsonl", "_tmp", "part.data", "sub/part.jsonl.bak"]
    for name in ("crawl/_tmp", "crawl/sub"):
        (tmp_path / name).mkdir(parents=True)
    for name in {"a.jsonl", "_tmp/b.jsonl", *skipped_names} - {"_tmp"}:
        write_file(f"crawl/{name}", '{"text": "x y"}\n')
    expected = [str(tmp_path / "crawl" / name) for name in skipped_names]
    arguments = ("filter", sample_arpa_path, tmp_path / "crawl", "-o", tmp_path / "kept")
    result = json.loads(cli(*arguments, "--json").stdout)
    assert (result["documents"], result["skipped_files"]) == (1, expected)
    assert cli(*arguments).stdout.splitlines()[-5:] == [f"Skipped {path!r}" for path in expected]
    result = tg.filter(sample_arpa_path, [tmp_path / "crawl", expected[1]], tmp_path / "kept")
    assert (result.documents, expected[1] in result.skipped_files) == (2, False)


@pytest.mark.parametrize(
    ("name", "content", "expected", "skipped_row_count"),
    [
        (
            "in.csv",
            'id,text\n007,"x y\nx y"\n8,y x\n9,\n',
            'id,text,perplexity,oov_share\n007,"x y\nx y",1.682391,0.000000\n',
            0,
        ),
        (
            "in.csv",
            "\ufeffMy crawl;\r\n;\r\nid;Text\r\n1,5;x y\r\n\r\n8;y x\r\n",
            "id;Text;perplexity;oov_share\n1,5;x y;1.682391;0.000000\n",
            3,
        ),
        (
            "in.tsv",
            "text\tnote\nx y\ta, b\ny x\tc\n",
            "text\tnote\tperplexity\toov_share\nx y\ta, b\t1.682391\t0.000000\n",
            0,
        ),
        ("in.csv", "text\ny x\nx y\n", "text,perplexity,oov_share\nx y,1.682391,0.000000\n", 0),
    ],
)
@pytest.mark.parametrize("options", [{"max": 2}, {"quantiles": (0, 0.5)}])
def test_tables_keep_their_columns(
    sample_arpa_path, write_file, tmp_path, name, content, expected, skipped_row_count, options
):
    result = tg.filter(sample_arpa_path, write_file(name, content), tmp_path / "out", **options)
    assert (tmp_path / "out").read_bytes().decode() == expected
    assert (result.formats, result.skipped_rows) == ((name[3:],), skipped_row_count)


def test_table_from_stdin_needs_its_format_and_field(cli, sample_arpa_path):
    arguments = (
        "filter",
        sample_arpa_path,
        "-",
        "-o",
        "-",
        "--output-format",
        "tsv",
        "--format",
        "csv",
    )
    content = b"id,body\n1,x y\n"
    assert "--field" in cli(*arguments, stdin=content).messages[0]
    out = cli(*arguments, "--field", "body", stdin=content).stdout
    assert out == "id\tbody\tperplexity\toov_share\n1\tx y\t1.682391\t0.000000\n"


def test_fuzzed_tables_give_rectangular_output_or_an_error(sample_arpa_path, write_file, tmp_path):
    model = tg.load(sample_arpa_path)

    def filter_table(data):
        output_path = tmp_path / "out.tsv"
        result = tg.filter(model, write_file("in.csv", data), output_path, unk_types=1, threads=1)
        with output_path.open(encoding="utf-8", newline="") as file:
            rows = list(csv.reader(file, delimiter="\t"))
        assert (len(rows), len(set(map(len, rows)))) == (result.documents + 1, 1)

    fuzz_parser(
        filter_table, ['id,text\n1,"x y\ny, ""x"""\n2,q\n', "Title\n\ntext;n\r\nx y;1,5\r\n;2\r\n"]
    )
