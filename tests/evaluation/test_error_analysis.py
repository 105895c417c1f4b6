"""Scores by group, confusions, the file of items, and the items on which systems differ most."""

import csv
import gzip
import io
import json
import random
from collections import Counter
from itertools import zip_longest

import pytest

import tallygram as tg
from tallygram.evaluation.metrics import edit_distance
from tallygram.evaluation.metrics.registry import METRICS

# These metrics read CoNLL-U files, TREC files or repeated samples, and not one value per item.
STRUCTURED_INPUT_METRICS = {"uas", "las", "map", "mrr", "ndcg"} | {
    name for name in METRICS if name.endswith("-k")
}


def generate_lines(seed, words=("a", "b", "cc", "é", "猫x")):
    rng = random.Random(seed)
    return [" ".join(rng.choices(words, k=rng.randrange(7))) for _ in range(40)]


def read_json_lines(path):
    return list(map(json.loads, path.read_text("utf-8").splitlines()))


def get_confusion_counts(system):
    return {(pair.reference, pair.output): pair.count for pair in system.confusions}


@pytest.mark.parametrize("metric", ["wer", "cer"])
@pytest.mark.parametrize("seed", range(3))
def test_alignments_reproduce_the_texts_and_sum_to_the_errors(tmp_path, metric, seed):
    gold, output, path = generate_lines(seed), generate_lines(seed + 10), tmp_path / "items.jsonl"
    options = {"confusions": 1000, "items": path, "error_types": True}
    (system,) = tg.evaluate(metric, gold, output, allow="unsegmented", **options).systems
    rows, separator = read_json_lines(path), " " if metric == "wer" else ""
    for row, reference, hypothesis in zip(rows, gold, output, strict=True):
        assert separator.join(symbol for symbol, _ in row["alignment"] if symbol) == reference
        assert separator.join(symbol for _, symbol in row["alignment"] if symbol) == hypothesis
    pairs = [tuple(pair) for row in rows for pair in row["alignment"]]
    assert get_confusion_counts(system) == Counter(pair for pair in pairs if len(set(pair)) == 2)
    assert sum(pair.count for pair in system.confusions) == system.details["errors"]
    for key in ("errors", "substitutions", "deletions", "insertions"):
        assert sum(row[key] for row in rows) == system.details[key]


def test_word_confusions_match_jiwer():
    jiwer = pytest.importorskip("jiwer")
    gold, output = generate_lines(0), generate_lines(1)
    alignment, expected = jiwer.process_words(gold, output), Counter()
    for reference, hypothesis, chunks in zip(
        alignment.references, alignment.hypotheses, alignment.alignments, strict=True
    ):
        for chunk in chunks:
            reference_words = reference[chunk.ref_start_idx : chunk.ref_end_idx]
            output_words = hypothesis[chunk.hyp_start_idx : chunk.hyp_end_idx]
            if chunk.type != "equal":
                expected.update(zip_longest(reference_words, output_words))
    (system,) = tg.evaluate("wer", gold, output, confusions=1000, allow="unsegmented").systems
    assert get_confusion_counts(system) == expected


def test_child_process_gives_the_same_confusions(monkeypatch):
    expected = tg.evaluate("cer", ["kitten"], ["sitting"], confusions=2).systems[0].confusions
    assert [(pair.reference, pair.output) for pair in expected] == [(None, "g"), ("e", "i")]
    monkeypatch.setattr(edit_distance, "_MAX_IN_PROCESS_CELLS", 0)
    assert (
        tg.evaluate("cer", ["kitten"], ["sitting"], confusions=2).systems[0].confusions == expected
    )


def test_published_transcripts_have_consistent_totals(data_directory):
    gold, output = (data_directory / f"eval/asr/{name}.txt" for name in ("ref", "hyp.google"))
    groups = {
        line.split()[0]: index % 3 for index, line in enumerate(gold.read_text().splitlines())
    }
    (system,) = tg.evaluate(
        "wer", gold, output, confusions=10**6, groups=groups, per_group=True
    ).systems
    assert sum(pair.count for pair in system.confusions) == 19_154
    word_counts = Counter()
    for call_id, *words in map(str.split, gold.read_text().splitlines()):
        word_counts[str(groups[call_id])] += len(words)
    assert sum(group.score * word_counts[group.name] for group in system.groups) == pytest.approx(
        19_154
    )
    assert sum(group.items for group in system.groups) == 11


def test_confusion_matrix_matches_scikit_learn():
    metrics = pytest.importorskip("sklearn.metrics")
    gold, output = (random.Random(seed).choices(range(12), k=300) for seed in (0, 1))
    result = tg.evaluate("f1", gold, output, confusions=5)
    matrix, expected = result.systems[0].confusion_matrix, metrics.confusion_matrix(gold, output)
    assert (matrix.labels, list(map(list, matrix.counts))) == (
        tuple(map(str, range(12))),
        expected.tolist(),
    )
    error_counts = [expected[i, j] for i in range(12) for j in range(12) if i != j]
    assert [pair.count for pair in result.systems[0].confusions] == sorted(error_counts)[::-1][:5]
    assert len(result.plot("confusions").axes[0].texts) == (expected > 0).sum()


def test_spans_with_equal_boundaries_are_confused_and_others_are_gaps():
    gold = [["B-PER", "O", "B-LOC", "I-LOC"], [], ["B-ORG", "B-PER"]]
    output = [["B-ORG", "O", "B-LOC", "O"], [], ["B-ORG", "O"]]
    (system,) = tg.evaluate("spans", gold, output, confusions=9).systems
    expected_pairs = [("PER", "ORG"), ("LOC", None), (None, "LOC"), ("PER", None)]
    assert get_confusion_counts(system) == dict.fromkeys(expected_pairs, 1)
    (system,) = tg.evaluate("tagging", gold, output, confusions=9).systems
    expected_pairs = [("B-PER", "B-ORG"), ("I-LOC", "O"), ("B-PER", "O")]
    assert get_confusion_counts(system) == dict.fromkeys(expected_pairs, 1)


def test_items_of_a_conll_file_show_the_words(write_file, tmp_path):
    path = write_file("tags.conll", "Ann B-PER O\n##e X O\nran O O\n\nRome B-LOC B-LOC\n")
    tg.evaluate("spans", path, ignore_label="X", items=tmp_path / "items.jsonl")
    rows = read_json_lines(tmp_path / "items.jsonl")
    assert [(row["id"], row["reference"], row["output"], row["score"]) for row in rows] == [
        (1, "Ann/B-PER ran", "Ann ran", 0),
        (2, "Rome/B-LOC", "Rome/B-LOC", 1),
    ]


def test_missing_items_have_no_row_and_no_confusion(tmp_path):
    gold = {"u1": "a b", "u2": "c d", "u3": "e"}
    systems = {"all": gold, "some": {"u1": "a x", "u3": "e"}}
    path = tmp_path / "items.jsonl"
    result = tg.evaluate("cer", gold, systems, missing="pairwise", confusions=9, items=path)
    assert [row["id"] for row in read_json_lines(path) if row["system"] == "some"] == ["u1", "u3"]
    assert get_confusion_counts(result.systems[1]) == {("b", "x"): 1}
    assert [(item.id, item.output_b) for item in result.differing_items] == [("u1", "a [b→x]")]


def test_shuffled_ids_and_ignored_labels_keep_each_row_with_its_item(tmp_path):
    gold, output = {"z": "a", "m": "skip", "b": "c"}, {"b": "c", "z": "c", "m": "a"}
    tg.evaluate("accuracy", gold, output, ignore_label="skip", items=tmp_path / "items.jsonl")
    rows = read_json_lines(tmp_path / "items.jsonl")
    actual = {row["id"]: (row["reference"], row["output"], row["score"]) for row in rows}
    assert actual == {"z": ("a", "c", 0), "b": ("c", "c", 1)}


def generate_metric_items(metric, seed):
    """Return 12 items for `metric`, by id."""
    rng = random.Random(seed)

    def generate_item():
        if metric in ("mean", "pearson"):
            return rng.random()
        if metric == "perplexity":
            return [-rng.random(), -rng.random()]
        if metric in ("spans", "tagging"):
            return ["B-X", *rng.choices(["O", "B-X", "B-Y"], k=3)]
        if metric == "brackets":
            return f"(S ({rng.choice('XY')} (N a)) (V b))"
        label_metrics = ("accuracy", "error-rate", "precision", "recall", "f1", "matthews")
        word_count = 1 if metric in label_metrics else 8
        return " ".join(rng.choices("ab", k=word_count))

    return {f"item{index:02}": generate_item() for index in range(12)}


@pytest.mark.parametrize(
    "metric", [name for name in METRICS if name not in STRUCTURED_INPUT_METRICS]
)
def test_every_metric_scores_groups_and_items_as_separate_evaluations(tmp_path, metric):
    gold, a, b = (generate_metric_items(metric, seed) for seed in range(3))
    groups = {item_id: f"group{index % 2}" for index, item_id in enumerate(gold)}

    def evaluate_items(item_ids, **options):
        subsets = [{item_id: items[item_id] for item_id in item_ids} for items in (gold, a, b)]
        options |= {"log_base": 2} if metric == "perplexity" else {}
        return tg.evaluate(
            metric,
            None if metric in ("mean", "perplexity") else subsets[0],
            {"a": subsets[1], "b": subsets[2]},
            resamples=9,
            allow="disjoint-labels",
            **options,
        )

    result = evaluate_items(gold, groups=groups, per_group=True, items=tmp_path / "items.jsonl")
    for group in result.systems[0].groups:
        expected = evaluate_items([key for key in gold if groups[key] == group.name]).systems[0]
        assert (group.score, *group.interval) == pytest.approx((expected.score, *expected.interval))
    assert [group.items for group in result.systems[0].groups] == [6, 6]
    rows = read_json_lines(tmp_path / "items.jsonl")
    assert [(row["system"], row["id"], row["group"]) for row in rows] == [
        (name, *pair) for name in "ab" for pair in groups.items()
    ]
    assert "count_1" not in rows[0]
    if metric in ("pearson", "matthews"):
        assert rows[0]["score"] is None
    else:
        assert rows[0]["score"] == pytest.approx(evaluate_items(["item00"]).systems[0].score)
    assert result.differing_items


def test_differing_items_are_ordered_by_their_effect_on_the_difference():
    gold = ["a", "a b c d e f", "a b", "a b c"]
    systems = {
        "old": ["x", "x x x d e f", "a x", "a b c"],
        "new": ["a", "a b c d e f", "x b", "a b c"],
    }
    result = tg.evaluate("wer", gold, systems | {"worst": [""] * 4}, error_analysis=True)
    assert {(item.a, item.b) for item in result.differing_items} == {("new", "old")}
    assert [(item.id, item.score_b) for item in result.differing_items] == [("2", 0.5), ("1", 1)]
    result = tg.evaluate("wer", gold, systems, baseline="new", error_analysis=True)
    assert (result.differing_items[0].a, result.differing_items[0].b) == ("old", "new")


@pytest.fixture
def transcript_paths(write_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_file("speakers", "utt_1 ann\nutt_2 bob\n")
    write_file("ref", "utt_1 the cat sat\nutt_2 =cmd(1) <img>\n")
    write_file("old", "utt_2 =cmd(1) <img> <img>\nutt_1 the cap\n")
    write_file("new", "utt_1 the cat sat\nutt_2 =cmd(1) <img>\n")
    return "ref", "old", "new"


@pytest.mark.parametrize(("path", "delimiter"), [("-", "\t"), ("items.csv.gz", ",")])
def test_items_are_written_as_delimited_text(cli, transcript_paths, tmp_path, path, delimiter):
    text = cli("evaluate", "wer", *transcript_paths, "--items", path).stdout
    if path != "-":
        text = gzip.decompress((tmp_path / path).read_bytes()).decode()
    first_row, second_row, *_ = rows = list(csv.DictReader(io.StringIO(text), delimiter=delimiter))
    assert len(rows) == 4
    assert [first_row[key] for key in ("system", "id", "errors", "words")] == [
        "old",
        "utt_1",
        "2",
        "3",
    ]
    assert first_row["alignment"] == "the [cat→cap] [sat→]"
    assert second_row["reference"] == "'=cmd(1) <img>"


def test_report_shows_the_analysis_without_changing_the_printed_result(
    cli, transcript_paths, browser, tmp_path
):
    arguments = ("evaluate", "wer", *transcript_paths, "--groups", "speakers")
    assert cli(*arguments, "--report", "report.html").stdout == cli(*arguments).stdout
    page = browser(tmp_path / "report.html")
    assert page.locator("h2").all_inner_texts()[2:] == [
        "Scores by group",
        "Groups",
        "Most frequent confusions",
        "Items on which two systems differ most",
    ]
    assert "[→<img>]" in page.locator("mark").all_inner_texts()
    assert page.locator("img").count() == 0
    lines = cli(*arguments, "--per-group", "--confusions", 1).stdout.splitlines()
    assert ["ann", "old", "0.6667"] in [line.split()[:3] for line in lines]
    assert ["old", "insertion", "<img>", "1"] in [line.split() for line in lines]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("wer ref old --per-group", "Pass --groups"),
        ("wer ref old --confusions 0", "confusions must be"),
        ("chrf ref old --confusions 3 --items out.tsv", "not chrF"),
        ("wer ref old --items old", "also an input"),
        ("wer ref old --groups speakers --items speakers", "also an input"),
        ("mean . --items out.tsv", "in an input directory"),
        ("wer ref old --items out.xlsx", "Use .tsv, .csv or .jsonl"),
        ("wer ref old --items - --json", "cannot share stdout"),
        ("wer ref old --items out --report out", "Use two files"),
    ],
)
def test_invalid_options_change_no_file(
    cli, transcript_paths, tmp_path, arguments, expected_message
):
    contents_before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    (message,) = cli("evaluate", *arguments.split()).messages
    assert expected_message in message
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents_before
