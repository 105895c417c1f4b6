"""`missing`, `tasks`, `repeats` and `unpaired`: which rows become which items."""

import random

import pytest
from pytest import approx  # noqa: PT013

import tallygram as tg

LONG_TABLE = "model,id,doc,score\nx,a,p,1\nx,b,p,0\ny,b,p,1\ny,c,q,1\ny,d,r,0\nx,d,r,0.5\n"
GAPPED_INPUTS = {
    "long": {"t.csv": LONG_TABLE},
    "long with blanks": {"t.csv": f"{LONG_TABLE}x,c,q,NA\n"},
    "wide": {"t.csv": "id,x,y\na,1,\nb,0,1\nc,,1\nd,0.5,0\n"},
    "wide without ids": {"t.csv": "x,y\n1,\n0,1\nn/a,1\n0.5,0\n"},
    "files": {"x": "u1 1\nu2 0\nu4 0.5\n", "y": "U4 0\nU3 1\nU2 1\n"},
    "lines": {"x": "1\n0\n\n0.5\n", "y": "\n1\n1\n0\n"},
}


def get_scores(result):
    return [system.score for system in result.systems]


@pytest.mark.parametrize("files", GAPPED_INPUTS.values(), ids=GAPPED_INPUTS)
def test_each_missing_policy_gives_the_same_result_in_every_format(write_file, files):
    paths = [write_file(*file) for file in files.items()]
    with pytest.raises(tg.TextError, match="--missing"):
        tg.evaluate("mean", paths)
    common = tg.evaluate("mean", paths, missing="common")
    assert (get_scores(common), common.items) == ([0.25, 0.5], 2)
    pairwise = tg.evaluate("mean", paths, missing="pairwise")
    assert get_scores(pairwise) == approx([0.5, 2 / 3])
    assert [system.items for system in pairwise.systems] == [3, 3]
    assert (pairwise.comparisons[0].difference, pairwise.comparisons[0].items) == (-0.25, 2)
    assert get_scores(tg.evaluate("mean", paths, missing="zero")) == [0.375, 0.5]


def test_the_summary_counts_the_rows_that_are_not_shared(write_file):
    path = write_file("t.csv", LONG_TABLE)
    (summary,) = tg.evaluate("mean", path, missing="common").inputs
    assert (summary.rows, summary.skipped_rows) == (4, {"not shared": 2})
    assert tg.evaluate("mean", path, missing="pairwise", groups="doc").units == 3


@pytest.mark.parametrize("metric", ["accuracy", "f1", "wer", "chrf"])
def test_missing_items_equal_evaluating_the_subsets(metric):
    rng = random.Random(metric)
    gold, first, second = (
        {f"u{n}": rng.choice(["a b", "a c", "d"]) for n in range(30)} for _ in range(3)
    )
    systems = {"first": dict(list(first.items())[:24]), "second": dict(list(second.items())[4:])}

    def evaluate_subset(ids):
        outputs = {"first": [first[key] for key in ids], "second": [second[key] for key in ids]}
        return tg.evaluate(metric, [gold[key] for key in ids], outputs, resamples=99)

    expected = evaluate_subset(list(gold)[4:24])
    assert (
        tg.evaluate(metric, gold, systems, missing="common", resamples=99).systems
        == expected.systems
    )
    pairwise = tg.evaluate(metric, gold, systems, missing="pairwise", resamples=99)
    for index, system in enumerate(pairwise.systems):
        alone = evaluate_subset(systems[system.name]).systems[index]
        assert [system.score, *system.interval] == approx([alone.score, *alone.interval])
    assert pairwise.comparisons[0].difference == approx(expected.comparisons[0].difference)
    assert "second" in str(pairwise)


def test_a_long_table_of_labels_may_lack_items_in_its_first_system(write_file):
    path = write_file("t.csv", "id,model,gold,pred\n1,x,a,a\n2,x,b,a\n2,y,b,b\n3,y,a,a\n")
    assert get_scores(tg.evaluate("accuracy", path, missing="pairwise")) == [0.5, 1]
    assert get_scores(tg.evaluate("accuracy", path, missing="common", allow="disjoint-labels")) == [
        0,
        1,
    ]


def test_equal_ids_in_two_tasks_are_two_items(write_file):
    rows = ["x,0,1,1", "x,0,2,1", "x,1,1,1", "x,1,2,0", "x,2,1,0", "x,2,2,0", "y,0,1,1", "y,0,2,1"]
    path = write_file("t.csv", "\n".join(["task,id,epoch,score", *rows]))
    with pytest.raises(tg.OptionError, match="--tasks task"):
        tg.evaluate("mean", path)
    result = tg.evaluate("mean", path, tasks="task")
    assert (get_scores(result), result.items) == ([0.75], 4)
    labels = write_file("labels.csv", "task,id,gold,pred\nx,0,a,a\nx,1,b,a\ny,0,b,b\n")
    assert get_scores(tg.evaluate("accuracy", labels, tasks="task")) == [0.75]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lines", "x\ny\nx\n"),
        ("pairs", "u1 y\nu9 z\nu2 x\nu3 x\n"),
        ("tasks.csv", "task_id,task\nu1,y\nu2,x\nu3,x\n"),
    ],
)
def test_task_files_are_paired_with_the_items(write_file, name, content):
    tasks = write_file(name, content)
    assert get_scores(tg.evaluate("mean", {"u3": 0, "u1": 1, "u2": 1}, tasks=tasks)) == [0.75]
    gold, output = dict.fromkeys(["u3", "u1", "u2"], "a"), {"u1": "a", "u2": "a", "u3": "b"}
    assert get_scores(tg.evaluate("wer", gold, output, tasks=tasks)) == [0.25]


def test_tasks_apply_to_conll_sentences(write_file):
    path = write_file("t.conll", "a O O\n\nb B-X O\n\nc B-X B-X\n")
    assert get_scores(tg.evaluate("tagging", path, tasks=list("xxy"))) == [0.75]


def test_last_repeat_follows_the_timestamp_or_else_the_row_order(write_file):
    content = "id,score,timestamp\na,1,2026-01-02\na,0,2026-01-01\nb,1,2026-01-01\n"
    assert get_scores(tg.evaluate("mean", write_file("t.csv", content), repeats="last")) == [1]
    assert get_scores(
        tg.evaluate("mean", write_file("t", "u1 1\nu1 0\nu2 1\n"), repeats="last")
    ) == [0.5]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("model,seed,score\nx,1,1\nx,2,3\ny,1,4\ny,2,5\ny,3,9\n", {}),
        ("x,y\n1,4\n3,5\n,9\n", {}),
        (
            "model,seed,id,score\nx,1,a,0\nx,1,b,2\nx,2,a,3\ny,1,a,4\ny,2,a,5\ny,3,a,9\n",
            {"id": "seed"},
        ),
    ],
)
def test_unpaired_systems_have_their_own_runs(write_file, content, options):
    result = tg.evaluate("mean", write_file("t.csv", content), unpaired=True, **options)
    assert (get_scores(result), [system.items for system in result.systems]) == ([2, 6], [2, 3])


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("mean", {"id": [1, 1, 2], "score": [1, 0, 1]}), {"unpaired": True}, "ids repeat"),
        (("mean", [1, 2]), {"unpaired": True, "tasks": "ab"}, "omit tasks"),
        (("wer", ["a"], ["a"]), {"unpaired": True}, "unpaired is for mean"),
        (("wer", ["a"], ["a"]), {"missing": "zero"}, "not wer"),
        (("mean", {"a": [1, 2], "b": [1]}), {"missing": "common"}, "needs ids"),
        (("mean", {"a": {"u1": 1}, "b": {"u2": 1}}), {"missing": "common"}, "leaves no item"),
        (("mean", {"a": [1], "b": [None]}), {"missing": "pairwise"}, "no item of 'b' remains"),
    ],
)
def test_inapplicable_options_are_rejected(arguments, options, message):
    with pytest.raises(tg.TallygramError, match=message):
        tg.evaluate(*arguments, **options)


def test_tasks_apply_to_the_items_that_are_not_ignored():
    options = {"tasks": list("xxxy"), "ignore_label": "-"}
    assert get_scores(tg.evaluate("accuracy", list("a-ab"), list("abbb"), **options)) == [0.75]
