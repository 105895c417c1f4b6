"""The tables, conclusion, figure and LaTeX of evaluations with few and with many systems."""

import functools
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from matplotlib.figure import Figure

import tallygram as tg

ITEM_COUNT = 180
TASK_NAMES = [f"task_with_a_long_name_{index}" for index in range(18)]


def generate_scores(system_count):
    """Return binary item scores by system name. A higher index has a higher success rate."""
    rng = np.random.default_rng(0)
    return {
        f"Organization/Model-{index}-Instruct": (rng.random(ITEM_COUNT) < rate).astype(int).tolist()
        for index, rate in enumerate(np.linspace(0.1, 0.9, system_count))
    }


@functools.cache
def evaluate_systems(system_count, has_tasks=False, **options):
    tasks = TASK_NAMES * (ITEM_COUNT // len(TASK_NAMES)) if has_tasks else None
    return tg.evaluate("mean", generate_scores(system_count), tasks=tasks, **options)


def get_column(table, heading):
    header, *rows = table.rows
    return [row[header.index(heading)] for row in rows]


@pytest.mark.parametrize("lower_is_better", [False, True])
def test_rows_are_sorted_by_rank_and_json_keeps_the_input_order(lower_is_better):
    result = evaluate_systems(12, lower_is_better=lower_is_better)
    score_table = result.layout().tables[0]
    scores = list(map(float, get_column(score_table, "mean")))
    assert scores == sorted(scores, reverse=not lower_is_better)
    intervals = {system.name: system.rank_interval for system in result.systems}
    for name, text in zip(
        *(get_column(score_table, key) for key in ("system", "rank interval")), strict=True
    ):
        limits = list(map(int, text.split(" to ")))
        assert (limits[0], limits[-1]) == intervals[name]
    assert [system["name"] for system in result.to_dict()["systems"]] == list(generate_scores(12))


@pytest.mark.parametrize(
    ("system_count", "options", "expected_row_counts"),
    [
        (3, {}, [3, 3]),
        (3, {"comparisons": "none"}, [3]),
        (12, {}, [12, 11]),
        (12, {"comparisons": "all"}, [12, 66]),
        (12, {"top": 4}, [4, 6]),
        (12, {"top": 1}, [1]),
        (12, {"top": 2, "baseline": "Organization/Model-0-Instruct"}, [3, 2]),
        (50, {}, [50]),
        (50, {"comparisons": "best"}, [50, 49]),
    ],
)
def test_options_select_the_printed_systems_and_pairs(system_count, options, expected_row_counts):
    result = evaluate_systems(system_count, **options)
    assert [len(table.rows) - 1 for table in result.layout().tables] == expected_row_counts
    assert len(result.systems) == system_count


def test_pairs_with_the_best_system_have_it_first():
    result = evaluate_systems(12)
    best, second = sorted(result.systems, key=lambda system: system.rank)[:2]
    _, (a, b, difference, interval, *_), *_ = result.layout().tables[1].rows
    low, high = map(float, interval.split(" to "))
    assert (a, b) == (best.name, second.name)
    assert float(difference) == pytest.approx(best.score - second.score, abs=1e-4)
    assert low < float(difference) < high


def test_conclusion_names_the_systems_that_could_rank_first():
    def get_conclusion(correct_counts, **options):
        systems = {
            name: [1] * count + [0] * (100 - count) for name, count in correct_counts.items()
        }
        return tg.evaluate("accuracy", [1] * 100, systems, **options).conclusion

    others = {"c": 50, "d": 30, "e": 10}
    assert "10 of 10 pairs differ, and only a could rank" in get_conclusion(
        {"a": 90, "b": 70} | others
    )
    assert "9 of 10 pairs differ, and b or a could rank" in get_conclusion(
        {"a": 89, "b": 90} | others
    )
    assert (
        "2 of the 4 other systems score significantly better than d, and 1 signif"
        in get_conclusion({"a": 90, "b": 31} | others, baseline="d")
    )


def test_text_for_200_systems_has_a_row_each_and_a_few_sentences():
    layout = evaluate_systems(200).layout()
    assert [len(table.rows) for table in layout.tables] == [201]
    assert sum(map(len, layout.sentences)) < 700
    assert "199 other inputs: format python, 36,000 rows" in layout.sentences[0]


def test_each_task_has_a_column_beside_the_average():
    result = evaluate_systems(10, has_tasks=True)
    best_scores = np.array(generate_scores(10)[get_column(result.layout().tables[0], "system")[0]])
    task_means = best_scores.reshape(-1, len(TASK_NAMES)).mean(axis=0)
    for table in (result.layout().tables[0], tg.table(result).layout().tables[0]):
        actual = [float(get_column(table, name)[0]) for name in [*TASK_NAMES, "average"]]
        assert actual == pytest.approx([*task_means, task_means.mean()], abs=5e-4)
    assert "the unweighted mean over 18 tasks" in str(result)
    narrow_table = tg.table(result, tasks=False, top=3).layout().tables[0]
    assert narrow_table.rows[0] == ["system", "mean", "95% interval", "rank interval"]
    assert len(narrow_table.rows) == 4


def test_table_reads_tasks_and_the_direction_from_json(cli, write_file):
    result = evaluate_systems(3, has_tasks=True, lower_is_better=True)
    path = write_file("result.json", json.dumps(result.to_dict()))
    lines = cli("table", path).stdout.splitlines()
    assert lines == tg.table(result).to_markdown().splitlines()
    assert re.match(r"\| Organization/Model-0-Instruct \| +\*\*", lines[2])


def test_a_wide_table_is_printed_in_parts_that_repeat_the_names(cli, write_file):
    rows = [
        f"{system},{task},{task}{i},{i}" for system in "ab" for task in TASK_NAMES for i in (0, 1)
    ]
    path = write_file("scores.csv", "\n".join(["system,task,id,score", *rows]))
    lines = cli("evaluate", "mean", path, "--tasks", "task").stdout.splitlines()
    headers = [line for line in lines if line.startswith("rank  system")]
    assert sorted(re.findall(r"task_\w+", " ".join(headers))) == sorted(TASK_NAMES)
    assert max(map(len, headers)) <= 200


@pytest.mark.parametrize(("system_count", "panel_count"), [(3, 1), (50, 1), (200, 2)])
def test_figure_fits_a_page_and_labels_every_system(system_count, panel_count):
    result = evaluate_systems(system_count)
    figure = result.plot()
    assert (figure.get_size_inches() <= (7.5, 9.5)).all()
    assert len(figure.axes) == panel_count
    labels = [label.get_text() for axes in figure.axes for label in axes.get_yticklabels()]
    assert labels == get_column(result.layout().tables[0], "system")


def test_many_systems_can_be_drawn_on_one_axes():
    axes = Figure().subplots()
    evaluate_systems(200).plot(ax=axes)
    assert sum(line.get_marker() == "o" for line in axes.lines) == 200


@pytest.mark.process
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
@pytest.mark.parametrize("preamble", ["", r"\usepackage{graphicx}"], ids=["bare", "graphicx"])
def test_latex_compiles_without_an_overfull_box_on_one_page_each(tmp_path, preamble):
    long_names = {"W" * 40: [0, 1], "directory/" * 20 + "a_b&c": [1, 1]}
    results = [
        *(evaluate_systems(count, has_tasks) for count in (10, 50) for has_tasks in (False, True)),
        tg.table(evaluate_systems(50, True)),
        tg.evaluate("mean", long_names),
        tg.evaluate(
            "wer", ["a b"], {"a": ["a"], "b": ["b x"]}, replacements={"x": "y"}, confusions=3
        ),
        tg.estimate(8, 10),
    ]
    body = "\n\\clearpage\n".join(result.to_latex() for result in results)
    document = rf"\documentclass{{article}}{preamble}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document, "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout
    assert "Overfull" not in run.stdout
    assert f"({len(results)} pages" in run.stdout.replace("\n", "")
