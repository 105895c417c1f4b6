"""`agreement` reads the usual layouts of ratings identically, and rejects ambiguous ones."""

import json

import numpy as np
import pytest
from fuzzing import fuzz_parser

import tallygram as tg

ANNOTATORS = {
    "ann": ["low", "mid", "high", "low", "", "mid", "high", "low"],
    "bob": ["low", "high", "high", "mid", "mid", "mid", "high", ""],
    "cat": ["mid", "mid", "high", "low", "", "", "mid", "low"],
}
ROWS = list(zip(*ANNOTATORS.values(), strict=True))
RATINGS = [
    (f"doc_{index}", name, label)
    for name, labels in ANNOTATORS.items()
    for index, label in enumerate(labels)
    if label
]


def format_csv(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows), ""])


def list_estimates(result):
    """Return all scores and interval limits of `result`, as one flat list."""
    coefficients = (result.observed, result.kappa, result.alpha)
    return [value for entry in coefficients for value in (entry.score, *entry.interval)]


EXPECTED = pytest.approx(list_estimates(tg.agreement(ANNOTATORS)))
WIDE_CSV = format_csv("id,ann,bob,cat", [(index, *row) for index, row in enumerate(ROWS)])
LONG_CSV = format_csv("item,annotator,label", RATINGS)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (WIDE_CSV, {}),
        (format_csv("rater1,rater2,rater3", ROWS), {}),
        (format_csv("text,A,B,C", [(f"a text {i}", *row) for i, row in enumerate(ROWS)]), {}),
        (format_csv("", ROWS), {"header": False}),
        (WIDE_CSV.replace(",,", ",NA,"), {"ignore_label": "NA"}),
        (WIDE_CSV.replace("low", "LOW", 1), {"lowercase": True}),
        (LONG_CSV, {}),
        (format_csv("item_id,worker_id,answer", RATINGS[::-1]), {}),
        (format_csv("doc,who,what", RATINGS), {"id": "doc", "by": "who"}),
        (format_csv("id,label", [(key, label) for key, _, label in RATINGS]), {"columns": "label"}),
    ],
    ids=lambda value: str(value)[:25],
)
def test_table_layouts_give_the_same_result(write_file, content, options):
    result = tg.agreement(write_file("ratings.csv", content), **options)
    assert list_estimates(result) == EXPECTED
    assert (result.items, result.ratings, result.skipped_items) == (7, 19, 1)


@pytest.mark.parametrize(
    ("suffix", "header", "row"),
    [
        ("txt", "", "{0} {1}\n"),
        ("csv", "id,label\n", "{0},{1}\n"),
        ("jsonl", "", '{{"id": "{0}", "label": "{1}"}}\n'),
    ],
)
def test_files_with_ids_may_lack_items_and_differ_in_order(write_file, suffix, header, row):
    paths = []
    for name in ANNOTATORS:
        rows = [row.format(key, label) for key, other, label in RATINGS if other == name]
        paths.append(
            write_file(f"{name}.{suffix}", header + "".join(rows[:: -1 if name == "bob" else 1]))
        )
    assert list_estimates(tg.agreement(*paths)) == EXPECTED


def test_command_reads_blank_lines_as_missing_ratings(cli, write_file, tmp_path):
    paths = [write_file(name, "\n".join(labels) + "\n\n") for name, labels in ANNOTATORS.items()]
    result = json.loads(cli("agreement", *paths, "--json").stdout)
    assert result["alpha"] == tg.agreement(ANNOTATORS).to_dict()["alpha"]
    assert (result["annotators"], result["missing_ratings"]) == (list(ANNOTATORS), 4)
    options = ("--labels", "low,mid,high", "--report", tmp_path / "report.html")
    assert "Fleiss' kappa, linear weights" in cli("agreement", *paths, *options).stdout
    assert "<svg" in (tmp_path / "report.html").read_text("utf-8")


def test_python_inputs_give_the_same_result():
    pandas, polars = pytest.importorskip("pandas"), pytest.importorskip("polars")
    columns = {name: [label or None for label in labels] for name, labels in ANNOTATORS.items()}
    frame = pandas.DataFrame(columns)
    records = [dict(zip(("item", "rater", "label"), rating, strict=True)) for rating in RATINGS]
    for arguments in [
        columns.values(),
        [list(columns.values())],
        [frame],
        [polars.DataFrame(columns)],
        [frame[name].dropna()[::-1] for name in frame],
        [{name: dict(enumerate(labels)) for name, labels in columns.items()}],
        [records],
        [pandas.DataFrame(records)],
    ]:
        assert list_estimates(tg.agreement(*arguments)) == EXPECTED


def test_ordered_words_equal_their_ranks_and_na_among_numbers_is_missing(write_file):
    content = WIDE_CSV.replace("low", "1").replace("mid", "2.0").replace("high", "10")
    path = write_file("ratings.csv", content.replace(",,", ",NA,"))
    expected = list_estimates(tg.agreement(ANNOTATORS, labels=["low", "mid", "high"]))
    assert list_estimates(tg.agreement(path, level="ordinal")) == pytest.approx(expected)
    nominal = tg.agreement(path)
    assert list_estimates(nominal) == EXPECTED
    assert "--level ordinal" in nominal.note


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (WIDE_CSV, {"level": "ordinal"}, "line 2: 'low' is not a number.*--labels"),
        (WIDE_CSV, {"labels": ["low", "high"]}, "'mid' is not in --labels"),
        (WIDE_CSV, {"weights": "linear"}, "requires ordered labels"),
        (WIDE_CSV, {"columns": "ann"}, "at least 2 annotators"),
        (WIDE_CSV.replace("low", "Low", 1), {}, "is written 'Low' elsewhere"),
        (WIDE_CSV.replace(",,", ",N/A,"), {}, "line 6: 'N/A' may be a missing rating or a label"),
        (WIDE_CSV.replace("cat", "majority"), {}, "not clear which columns are annotators"),
        (WIDE_CSV + "0,low,low,low\n", {}, "line 10: the id '0' has a second rating"),
        (LONG_CSV + "doc_0,ann,mid\n", {"id": "item"}, "the id 'doc_0' has a second rating"),
        (LONG_CSV.replace("bob", "Bob", 1), {}, "the annotator 'bob' is written 'Bob'"),
        ("id,a,b\nx1,1e999,2\nx2,3,3\nx3,2,2\n", {"level": "interval"}, "'1e999' is not a number"),
        ("id,a,b\nx1,,\nx2,,\n", {}, "at least 2 items"),
        ("rater1,rater2,age\n1,1,1\n2,2,2\n", {}, "not clear which columns are annotators"),
        ("id,ann,bob,topic2\n1,a,a,x\n2,b,b,y\n", {}, "not clear which columns are annotators"),
        ("rater1,rater2\n1.5,2\n3,2\n", {}, "'1.5' is a fractional number"),
        ("rater1,rater2\n1,2\n3,2\nMean,2\n", {"level": "interval"}, "'Mean'"),
        ("rater1,rater2\na,\n,a\na,a\n", {}, "at least 2 items"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_invalid_tables_are_rejected(write_file, content, options, message):
    with pytest.raises(tg.TallygramError, match=message):
        tg.agreement(write_file("ratings.csv", content), **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no ratings"),
        ([[], []], "no ratings"),
        ([["a", "b"]], "one annotator's labels"),
        ([np.ones((9, 2))], "a row may be an item or an annotator"),
        ([["a", "b"], ["a", "b", "a"]], "paired by position"),
        ([["a", ["b"]], ["a", "b"]], "item 2: .* is not a label"),
        ([{1: "a", 2: "b"}, {3: "a", 4: "b"}], "ids match"),
    ],
)
def test_invalid_python_inputs_are_rejected(arguments, message):
    with pytest.raises(tg.TallygramError, match=message):
        tg.agreement(*arguments)


@pytest.mark.fuzz
@pytest.mark.parametrize("level", [None, "interval"])
def test_mutated_ratings_are_scored_or_rejected(write_file, level):
    def measure_agreement(data):
        alpha = tg.agreement(write_file("ratings", data[:1500]), level=level).alpha
        assert alpha.interval is None or alpha.interval[0] <= alpha.score <= alpha.interval[1]

    json_lines = (
        '{"id": 1, "a": 1, "b": 2}\n{"id": 2, "a": 3, "b": 3}\n{"id": 3, "a": null, "b": 1}\n'
    )
    fuzz_parser(measure_agreement, [WIDE_CSV, LONG_CSV, "a;b\n1;2\n3;3\n2;NA\n", json_lines])


@pytest.mark.parametrize("title", ["", "sep=,\n", "Second round,\n,\n"])
def test_annotators_names_above_repeated_labels_are_a_header(write_file, title):
    rows = "yes,yes\nno,no\nyes,no\n" * 4
    result = tg.agreement(write_file("named.csv", f"{title}alice,bob\n{rows}"))
    assert (result.annotators, result.items) == (("alice", "bob"), 12)
    assert tg.agreement(write_file("rare.csv", "maybe,no\n" + rows)).items == 13
