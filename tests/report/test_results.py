"""Statistical results as text, JSON, Markdown, LaTeX, figures and pages."""

import dataclasses
import gzip
import json
import math
import pickle
import re
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from pytest import approx  # noqa: PT013

import tallygram as tg
from tallygram.api.results_table import table

MARKUP_NAME = "<img src=x onerror=alert(1)> | *b* _i_ $x^2$ [l](u) 100% \\ {a} & 猫"


@pytest.fixture(scope="module")
def evaluation():
    systems = {MARKUP_NAME: [1] * 30, "line\nbreak\x1b[2J": [1] * 10 + [0] * 20}
    return tg.evaluate("accuracy", [1] * 30, systems)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("binomial 100 0.08 --exactly 10", {"probability": 0.1023550236}),
        ("binomial 100 8% --between 5 12", {"probability": 0.8537829575}),
        ("binomial 25 17/20 --quantile 0.025", {"quantile": 17}),
        ("estimate 22 38", {"estimate": 22 / 38, "interval": [0.408214, 0.736902]}),
        ("estimate 10 1,173,766 --interval wilson", {"interval": [4.627833e-6, 15.68404e-6]}),
        ("estimate 7 20 --estimator bayes", {"interval": [0.181072, 0.569675]}),
        ("estimate 0 10 --estimator map --alpha 2 --categories 5", {"estimate": 1 / 15}),
        ("estimate --counts 1 3 --estimator bayes --alpha 1,5", {"estimate": [0.2, 0.8]}),
        ("test 7 100 --above 0.03", {"p_value": 0.0312275094}),
        ("test 22 38 --differs-from 0.5", {"p_value": 0.4176921908}),
        ("test 3 3 --against 0 3 --alternative greater", {"p_value": 0.05}),
        ("power --width 0.1", {"size": 402}),
        ("power --difference 0.5 --standard-deviation 1", {"size": 34}),
        ("coverage 100 0.01 --interval percentile", {"coverage": 0.633433}),
    ],
)
def test_commands_print_expected_values_in_every_format(cli, command, expected):
    actual = json.loads(cli(*command.split(), "--json").stdout)
    assert {key: actual[key] for key in expected} == {
        key: approx(value, 1e-5) for key, value in expected.items()
    }
    for format_flags, marker in [
        ([], "  "),
        (["--markdown"], "-: |"),
        (["--latex"], r"\end{tabular}"),
    ]:
        status, stdout, messages = cli(*command.split(), *format_flags)
        assert (status, marker in stdout, messages) == (0, True, [])


def test_evaluate_prints_an_aligned_table(cli, write_file):
    paths = [
        write_file(name, "x\n" * n + "y\n" * (100 - n))
        for name, n in [("g", 100), ("a", 78), ("b", 70)]
    ]
    assert cli("evaluate", "accuracy", *paths).stdout.splitlines() == [
        "rank  system  accuracy      95% interval  rank interval  correct",
        "   1  a         0.7800  0.6861 to 0.8567              1       78",
        "   2  b         0.7000  0.6002 to 0.7876              2       70",
        "",
        "a  b   a - b      95% interval        p  adjusted p",
        "a  b  0.0800  0.0196 to 0.1373  0.00781     0.00781",
        "",
        *(f"Read {path}: format lines, 100 rows." for path in paths),
        "Intervals: exact (Clopper-Pearson), taking 100 items as independent. "
        "Tests: exact McNemar.",
        "At the 5% level, the data support that a is better than b. "
        "This holds only for text like the test set.",
    ]
    actual = json.loads(cli("evaluate", "accuracy", *paths, "--json", "--seed", 7).stdout)
    assert (actual["seed"], actual["resamples"], actual["confidence"]) == (7, 10_000, 0.95)


def test_table_command_combines_saved_results(cli, write_file):
    gold = write_file("gold", "a b\n" * 40)
    systems = [
        write_file(name, "a b\n" * correct_count + "a x\n" * (40 - correct_count))
        for name, correct_count in [("base", 20), ("new", 36), ("big", 38)]
    ]

    def write_result(name, *arguments):
        return write_file(name, cli("evaluate", *arguments, "--json").stdout)

    wer = write_result("news.json", "wer", gold, *systems)
    accuracy = write_result("acc.json", "accuracy", gold, *systems[:2], "--baseline", systems[0])
    lines = cli("table", wer, accuracy, "--no-sort").stdout.splitlines()
    assert lines[:7] == [
        "| system |  WER (%) |   95% interval | accuracy (%) | 95% interval |",
        "| ------ | -------: | -------------: | -----------: | -----------: |",
        "| base   |   25.00† | 18.11 to 34.51 |         50.0 | 33.8 to 66.2 |",
        "| new    |     5.00 |  1.96 to 12.76 |    **90.0†** | 76.3 to 97.2 |",
        "| big    | **2.50** |  0.671 to 9.31 |              |              |",
        "",
        "Bold: the best score. †: differs from the best (WER) or base (accuracy) at the 5% level.",
    ]
    latex = cli(
        "table", accuracy, "--latex", "--no-intervals", "--decimals=0", "--heading=A&B"
    ).stdout
    assert r"system & A\&B (\%) \\" in latex
    assert r"new & \textbf{90\rlap{$^\dagger$}} \\" in latex
    assert latex.isascii()
    assert r"$\alpha$=$-$1" in cli("table", accuracy, "--latex", "--heading=α=−1").stdout
    # PowerShell's `>` writes UTF-16.
    utf16_copy = write_file("talks.json", wer.read_text().encode("utf-16"))
    cells = json.loads(cli("table", wer, utf16_copy, "--json").stdout)["cells"]
    assert [(cell["column"], cell["score"], cell["against"]) for cell in cells[::3]] == [
        ("news WER", 0.25, "big"),
        ("talks WER", 0.25, "big"),
    ]
    assert "not a result of evaluate" in cli("table", gold).messages[0]
    assert "different headings" in cli("table", wer, wer).messages[0]


def test_table_handles_infinite_scores_and_escapes_names(evaluation):
    losses = {"zero": [[-1], [-math.inf]], "one": [[-1], [-2]]}
    perplexity = tg.evaluate("perplexity", losses, log_base=10)
    combined = table({"P": perplexity, "A": evaluation})
    assert [(cell.score, cell.best) for cell in combined.cells[:2]] == [
        (math.inf, False),
        (approx(10**1.5), True),
    ]
    assert "<img" not in combined._repr_html_()
    assert "<b>100.0</b>" in combined._repr_html_()
    with pytest.raises(tg.OptionError, match="differ in their confidence"):
        table([evaluation, tg.evaluate("mean", [1, 2], confidence=0.9)])


def test_small_and_close_numbers_remain_distinguishable():
    assert "8.52e-06 | 4.09e-06 to 1.57e-05" in str(tg.estimate(10, 1173766))
    assert "0.4999990 to 0.5000010" in str(tg.estimate(5 * 10**11, 10**12))
    assert tg.estimate([0, 20], 20).to_dict()["interval"][1] == approx([0.831567, 1])


def test_system_names_are_escaped_in_every_format(evaluation, cli, write_file):
    tokens = MarkdownIt("commonmark").enable("table").parse(evaluation.to_markdown())
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {part.type for cell in cells for part in cell} == {"text"}
    assert MARKUP_NAME in [cell[0].content for cell in cells]
    assert (
        r"\_i\_ \$x\textasciicircum{}2\$ {[}l](u) 100\% \textbackslash{} \{a\} \&"
        in evaluation.to_latex()
    )
    assert "<img" not in evaluation._repr_html_()
    assert "\x1b" not in evaluation.to_markdown() + evaluation.to_latex() + evaluation._repr_html_()
    path = write_file("a\x1b[2J", "x\n")
    assert "\x1b" not in cli("evaluate", "accuracy", path, path, path).stdout


def test_results_are_frozen_and_picklable(evaluation):
    assert pickle.loads(pickle.dumps(evaluation)) == evaluation
    with pytest.raises(dataclasses.FrozenInstanceError):
        evaluation.seed = 1


def test_figures_plot_the_values_of_the_result(evaluation):
    bar, point = evaluation.plot("differences").axes[0].lines[:2]
    assert (tuple(bar.get_xdata()), point.get_xdata()[0]) == (
        evaluation.comparisons[0].interval,
        approx(2 / 3),
    )
    estimate = tg.estimate(7, 20, estimator="map", alpha=11)
    peaks = [
        line.get_xdata()[line.get_ydata().argmax()] for line in estimate.plot().axes[0].lines[:2]
    ]
    assert peaks == approx([17 / 40, 7 / 20], abs=0.003)
    heights = [
        line.get_ydata().max() for line in tg.estimate(70, 200).plot("sampling").axes[0].lines[:3]
    ]
    assert [height / heights[0] for height in heights] == approx([1, 2, 4], rel=0.01)
    figure = tg.coverage(20, interval="wilson").plot()
    rates, coverages = figure.axes[0].lines[1].get_data()
    assert coverages == approx(tg.coverage(20, rates, interval="wilson").coverage)
    assert figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize("kind", ["posterior", "sampling", "coverage"])
def test_plot_draws_on_the_ax_argument(kind):
    estimate, figure = tg.estimate(7, 20), Figure()
    other_axes, axes = figure.subplots(1, 2)
    assert estimate.plot(kind, ax=axes) is figure
    (expected,) = estimate.plot(kind).axes
    assert [line.get_xydata().tolist() for line in axes.lines] == [
        line.get_xydata().tolist() for line in expected.lines
    ]
    assert (axes.get_xlabel(), axes.get_ylabel()) == (expected.get_xlabel(), expected.get_ylabel())
    assert axes.get_legend() is not None
    assert not figure.legends
    assert not other_axes.has_data()


def test_every_result_with_a_figure_accepts_axes(evaluation):
    for plottable in (evaluation, tg.binomial(10, 0.5), tg.coverage(20), tg.estimate([1, 2], 5)):
        figure = Figure()
        axes = figure.subfigures(1, 2)[1].subplots()
        assert plottable.plot(ax=axes) is figure
        assert axes.has_data()
    with pytest.raises(tg.OptionError, match="ax must be a Matplotlib Axes, got Figure"):
        evaluation.plot(ax=Figure())


def test_html_reports_render_in_a_browser(evaluation, browser, cli, tmp_path):
    evaluation.write_report(path := tmp_path / "page.html")
    page = browser(path)
    assert page.locator("td").nth(1).inner_text() == MARKUP_NAME
    assert page.locator("img").count() == 0
    assert page.locator("h2").all_inner_texts() == ["Systems", "Differences"]
    assert "only for text like the test set" in page.inner_text("main")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert cli("estimate", 0, 20, "--report", path).status == 0
    figures = browser(path).locator("svg").all()
    assert [figure.bounding_box()["height"] > 200 for figure in figures] == [True] * 3


def test_a_report_never_replaces_an_input(cli, write_file):
    gold, output = write_file("g", "a\n"), write_file("o", "a\n")
    status, _, messages = cli("evaluate", "wer", gold, output, "--report", output)
    assert (status, output.read_text()) == (1, "a\n")
    assert "also an input" in messages[0]


@pytest.mark.process
@pytest.mark.parametrize(
    ("command", "forbidden_modules"),
    [
        ("estimate 22 38", "scipy.stats llvmlite matplotlib"),
        ("--help", "scipy sacrebleu rapidfuzz"),
    ],
)
def test_commands_import_only_what_they_use(command, forbidden_modules):
    arguments = [sys.executable, "-X", "importtime", "-m", "tallygram", *command.split()]
    log = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "argparse" in imported
    assert imported.isdisjoint(forbidden_modules.split())


def test_small_numbers_have_three_significant_digits():
    assert "0.00100 | 0.000480 to 0.00184" in str(tg.estimate(10, 10_000))
    assert "8.52e-06 |  1.00e-05" in str(tg.test(10, 1173766, below=1e-5))
    evaluation = tg.evaluate("error-rate", [0, 1] * 15_000, [1, 1] + [0, 1] * 14_999)
    assert "3.33e-05" in str(evaluation)
    assert "0.00333" in str(table(evaluation))
    assert "| 0.00 |" in re.sub(" +", " ", str(table(evaluation, decimals=2)))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a!`b?`", r"a!\textasciigrave{}b?\textasciigrave{}"),
        ('"a', r"\texttt{\char34}a"),
        ("a''b,,c", "a'{}'b,{},c"),
        ("a---b", "a-{}-{}-b"),
    ],
)
def test_latex_has_no_ligatures_or_active_characters(name, expected):
    assert f"\n{expected} & " in tg.evaluate("accuracy", [1], {name: [1]}).to_latex()


def test_an_oversized_result_is_rejected_while_reading(write_file):
    member = gzip.compress(b"a" * (1 << 24), 1)
    # The last gzip member is truncated, so reading the entire file would raise a different error.
    truncated = write_file("r.json.gz", member * 54 + member[:100])
    with pytest.raises(tg.TextError, match="exceeds 128 MiB"):
        table(truncated)
