"""Multi-label scores, compared with scikit-learn, and the forms that label sets can have."""

import json

import numpy as np
import pytest
from fuzzing import fuzz_parser
from pytest import approx  # noqa: PT013

import tallygram as tg

AVERAGES = ("micro", "macro", "weighted", "samples")
GOLD = [["red", "sea green"], [], ["blue"], ["red", "blue"], ["red"]]
OUTPUT = [["sea green", "red"], ["red"], [], ["blue"], ["red"]]
MACRO_F1 = (2 / 3 + 1 + 2 / 3) / 3  # For red, sea green and blue.


def compute_score(metric, *inputs, **options):
    (system,) = tg.evaluate(metric, *inputs, **options).systems
    assert system.interval[0] <= system.score <= system.interval[1]
    return system.score


def test_hanna_scores_match_known_values(data_directory):
    pandas = pytest.importorskip("pandas")
    frame = pandas.read_csv(data_directory / "results/hanna/user_study.csv.xz")
    labels = frame.iloc[:, 2:].to_numpy()  # Three consecutive rows rate each explanation.
    gold, output = labels[0::3], labels[1::3]
    actual = [compute_score("f1", gold, output, average=average) for average in AVERAGES]
    assert actual == approx([0.695652, 0.213381, 0.738791, 0.703333], abs=1e-6)
    assert compute_score("accuracy", gold, output) == approx(0.32)


@pytest.mark.parametrize("metric", ["precision", "recall", "f1"])
@pytest.mark.parametrize("average", AVERAGES)
def test_scores_match_scikit_learn(metric, average):
    metrics, rng = pytest.importorskip("sklearn.metrics"), np.random.default_rng(0)
    gold = rng.random((80, 5)) < [0.5, 0.3, 0.1, 0, 0]
    output = gold ^ (rng.random((80, 5)) < [0.2, 0.2, 0.2, 0.1, 0])
    compute_expected = getattr(metrics, f"{metric}_score")
    expected = compute_expected(gold, output, average=average, zero_division=0)
    assert compute_score(metric, gold, output, average=average) == approx(expected)
    # Sets of labels cannot show the last class, which never occurs.
    expected = compute_expected(gold[:, :4], output[:, :4], average=average, zero_division=0)
    label_sets = [[set(np.flatnonzero(row).tolist()) for row in rows] for rows in (gold, output)]
    assert compute_score(metric, *label_sets, average=average) == approx(expected)


@pytest.mark.parametrize(
    ("format_labels", "options"),
    [
        (repr, []),
        (json.dumps, []),
        (lambda labels: str(np.array(labels)), []),
        (lambda labels: repr(set(labels)), []),
        ("|".join, ["--label-separator", "|"]),
        (", ".join, ["--label-separator", ","]),
    ],
)
def test_text_forms_give_the_same_score(cli, write_file, format_labels, options):
    paths = [
        write_file(name, "".join(f"{format_labels(labels)}\n" for labels in rows))
        for name, rows in [("gold.txt", GOLD), ("output.txt", OUTPUT)]
    ]
    result = json.loads(cli("evaluate", "f1", *paths, *options, "--json").stdout)
    assert (result["systems"][0]["score"], result["items"]) == (approx(MACRO_F1), 5)


def test_records_and_indicator_columns_give_the_same_score(write_file):
    records = [{"gold": gold, "pred": output} for gold, output in zip(GOLD, OUTPUT, strict=True)]
    path = write_file("a.jsonl", "".join(f"{json.dumps(record)}\n" for record in records))
    assert compute_score("f1", path) == approx(MACRO_F1)
    names, paths = ["red", "sea green", "blue"], []
    for file_name, rows in [("gold.csv", GOLD), ("output.csv", OUTPUT)]:
        lines = [
            f"s{i}," + ",".join(str(int(name in row)) for name in names)
            for i, row in enumerate(rows)
        ]
        paths.append(write_file(file_name, "\n".join(["id," + ",".join(names), *lines])))
    (system,) = tg.evaluate("f1", *paths, gold_column=names).systems
    assert (system.name, system.score) == ("output.csv", approx(MACRO_F1))
    assert system.details["classes"]["blue"]["recall"] == 0.5


def test_exact_match_one_label_and_confusions():
    assert (compute_score("accuracy", GOLD, OUTPUT), compute_score("error-rate", GOLD, OUTPUT)) == (
        0.4,
        0.6,
    )
    assert compute_score("recall", GOLD, OUTPUT, positive="blue") == 0.5
    result = tg.evaluate("f1", GOLD, {"a": OUTPUT, "b": GOLD}, confusions=9)
    assert {(entry.reference, entry.output) for entry in result.systems[0].confusions} == {
        ("blue", None),
        ("red", None),
        (None, "red"),
    }
    assert result.comparisons[0].difference == approx(MACRO_F1 - 1)


@pytest.mark.parametrize(
    ("metric", "gold", "output", "options", "message"),
    [
        ("f1", [["O", "B-PER", "O"]], [["O", "O", "O"]], {}, "label twice.*tagging or spans"),
        ("f1", [[0, 1], [1, 1]], [[0.2, 0.9], [0.7, 0.6]], {}, "convert any probabilities"),
        ("f1", [[0, 1], [1, 1]], [[1], [0, 1]], {}, "2 indicators"),
        ("f1", [["a"], ["b"]], [[0.5], [0.1]], {}, "no probabilities"),
        ("f1", [["a"], ["b"]], [["A"], ["b"]], {}, "'A' is written 'a'"),
        ("accuracy", [["Paris", "paris, France"]], ["Paris"], {}, "is not a list of labels"),
        ("accuracy", ["[1, 2]"], ["[2, 1]"], {}, "--label-separator"),
        ("matthews", GOLD, OUTPUT, {}, "several labels per item"),
        ("f1", ["a", "b"], ["a", "b"], {"average": "samples"}, "is for multi-label data"),
    ],
)
def test_invalid_input_is_rejected(metric, gold, output, options, message):
    with pytest.raises(tg.TallygramError, match=message):
        tg.evaluate(metric, gold, output, **options)


@pytest.mark.fuzz
def test_mutated_label_sets_are_scored_or_rejected(write_file):
    def score_labels(data):
        assert 0 <= compute_score("f1", write_file("labels.tsv", data[:1500])) <= 1

    samples = [
        "gold\tpred\n['a', 'b']\t[\"a\"]\n[]\t{'b'}\n",
        "gold\tpred\n[0 1 1]\t[1, 0, 1]\n[1 0 0]\t[1,0,0]\n",
    ]
    fuzz_parser(score_labels, samples)


@pytest.mark.parametrize("separator", ["|", ",", ";", " "])
def test_a_first_label_that_looks_like_an_id_is_a_label(write_file, separator):
    gold = [["topic_1", "topic_3"], ["topic_2", "topic_3"], ["topic_1", "topic_2"]]
    output = [["topic_1", "topic_2"], ["topic_2"], ["topic_1", "topic_2"]]
    id_columns = [["", "", ""], ["doc_1\t", "doc_2\t", "doc_3\t"]]
    for ids in id_columns[:1] if separator == " " else id_columns:
        paths = [
            write_file(
                name,
                "".join(f"{id}{separator.join(row)}\n" for id, row in zip(ids, rows, strict=True)),
            )
            for name, rows in [("gold.txt", gold), ("output.txt", output)]
        ]
        assert compute_score("f1", *paths, label_separator=separator, average="micro") == approx(
            8 / 11
        )
