"""Real logs and result tables give the scores that their harnesses and authors report."""

import lzma
import shutil

import pytest
from pytest import approx  # noqa: PT013

import tallygram as tg

pytestmark = pytest.mark.filterwarnings(
    "ignore:(Runs were|The run|Skipped the tasks|Samples without):tallygram.TallygramWarning"
)


@pytest.fixture(scope="module", params=["compressed", "plain"])
def results(request, data_directory, tmp_path_factory):
    """The directory of result files, with xz files as they are stored or decompressed."""
    if request.param == "compressed":
        return data_directory / "results"

    def copy_decompressed(source, target):
        if not source.endswith(".xz"):
            return shutil.copyfile(source, target)
        with lzma.open(source) as file, open(target.removesuffix(".xz"), "wb") as output:
            return shutil.copyfileobj(file, output)

    return shutil.copytree(
        data_directory / "results",
        tmp_path_factory.mktemp("plain") / "results",
        copy_function=copy_decompressed,
        ignore=shutil.ignore_patterns("hanna", "votes", "trec", "conll18"),
    )


def get_scores(result):
    return {system.name: system.score for system in result.systems}


def compute_scores(metric, source, **options):
    return list(get_scores(tg.evaluate(metric, source, resamples=9, **options)).values())


def test_lm_eval_group_is_pooled_or_averaged_over_tasks(results):
    pooled = tg.evaluate(
        "mean", results / "lm-eval", value="acc", where="task=arith", average="micro"
    )
    assert get_scores(pooled) == approx({"demo/seed1": 32 / 168, "demo/seed2": 34 / 168})
    assert pooled.comparisons[0].p_value == approx(0.885433, abs=1e-6)
    assert (pooled.items, pooled.higher_is_better) == (168, True)
    macro = tg.evaluate("mean", results / "lm-eval", value="acc_norm")
    assert list(get_scores(macro).values()) == approx([0.125, 0.138889], abs=1e-6)
    task_scores = {task.name: task.score for task in macro.systems[0].tasks}
    assert task_scores == approx({"arith_add": 0.2, "arith_add_long": 0, "arith_mul": 0.175})


@pytest.mark.parametrize(
    ("name", "counts"), [("strict-match", [21, 24]), ("flexible-extract", [30, 32])]
)
def test_lm_eval_filters_are_scored_separately(results, name, counts):
    scores = compute_scores("mean", results / "lm-eval", where={"filter": name})
    assert scores == approx([count / 60 for count in counts])


def test_lm_eval_excerpts_of_older_versions(results):
    with pytest.warns(tg.TallygramWarning, match=r"limited or cut short: .* \(3 of 1,319 items\)"):
        assert compute_scores("mean", results / "lm-eval-olot") == [0]
    assert compute_scores("mean", results / "lm-eval-pyfade/gsm8k") == approx([1 / 3, 2 / 3])
    earlier, later = tg.evaluate("mean", results / "lm-eval-pyfade/mmlu_pro_plus").systems
    assert [task.score for task in earlier.tasks + later.tasks] == approx([1 / 3] * 3 + [2 / 3] * 3)


def test_inspect_epochs_are_reduced_within_each_item(results):
    result = tg.evaluate("mean", results / "inspect/pair", value="match")
    assert get_scores(result) == approx(
        {"mockllm/strong": 0.622222, "mockllm/weak": 0.444444}, abs=1e-6
    )
    assert result.units == 30
    standard_errors = sorted(system.standard_error for system in result.systems)
    assert standard_errors == approx([0.064591, 0.065377], abs=1e-6)


@pytest.mark.parametrize(
    ("directory", "metric", "k", "expected"),
    [
        ("reducers", "mean", None, 0.444444),
        ("reducers", "pass-at-k", 2, 0.633333),
        ("reducers", "pass-at-k", 3, 0.733333),  # Inspect's `max` of 3 epochs.
        ("deflate", "mean", None, 0.633333),
    ],
)
def test_inspect_reducers(results, directory, metric, k, expected):
    scores = compute_scores(metric, results / "inspect" / directory, value="match", k=k)
    assert scores == [approx(expected, abs=1e-6)]


def test_inspect_failed_samples_are_excluded_and_reported(results):
    with pytest.warns(tg.TallygramWarning, match=r"mockllm/flaky \(11 failed"):
        result = tg.evaluate("mean", results / "inspect/errors", value="match")
    assert result.systems[0].score == approx(0.444444, abs=1e-6)
    assert (result.inputs[0].rows, result.inputs[0].skipped_rows) == (79, {"failed": 11})


def test_inspect_json_logs_with_different_items(results):
    with pytest.raises(tg.TextError, match="--missing common to use the 3 items"):
        tg.evaluate("mean", results / "inspect-json")
    result = tg.evaluate("mean", results / "inspect-json", missing="pairwise")
    expected = {"ollama/qwen2.5:0.5b": 1 / 3, "anthropic/claude-sonnet-4-0": 1}
    assert (get_scores(result), result.comparisons[0].items) == (approx(expected), 3)


@pytest.mark.parametrize(
    ("pattern", "value", "where", "expected"),
    [
        ("mmlu*", "exact_match", "split=test", 1 / 9),
        ("mmlu*", "exact_match", "split=valid", 0),
        ("commonsense*", "exact_match", None, 3 / 10),
        ("narrative*", "f1_score", "split=test", 0.174242),
    ],
)
def test_helm_splits(results, pattern, value, where, expected):
    (directory,) = (results / "helm").glob(pattern)
    assert compute_scores("mean", directory, value=value, where=where) == [
        approx(expected, abs=1e-6)
    ]


def test_helm_task_names_omit_the_model(results):
    with pytest.raises(tg.OptionError, match="--value exact_match --where split=test"):
        tg.evaluate("mean", results / "helm")
    values = ["f1_score", "exact_match"]
    (system,) = tg.evaluate("mean", results / "helm", value=values, where="split=test").systems
    expected = {
        "mmlu:subject=philosophy,method=multiple_choice_joint": 1 / 9,
        "narrative_qa": 0.174242,
    }
    assert system.name == "openai/gpt2"
    assert {task.name: task.score for task in system.tasks} == approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("directory", "metric", "item_count", "expected"),
    [
        ("tau-bench", "pass-all-k", 50, [0.42, 0.273333, 0.22, 0.2]),
        ("humaneval", "pass-at-k", 163, [0.216769, 0.331288, 0.380368]),
    ],
)
def test_pass_rates(results, directory, metric, item_count, expected):
    for k, score in enumerate(expected, 1):
        result = tg.evaluate(metric, results / directory, k=k)
        assert (result.systems[0].score, result.units) == (approx(score, abs=1e-6), item_count)
    assert compute_scores("mean", results / directory) == [approx(expected[0], abs=1e-6)]


def test_livebench_over_items_tasks_and_categories(data_directory):
    pandas = pytest.importorskip("pandas")
    (path,) = data_directory.glob("results/livebench/*.parquet")
    name = "claude-3-5-sonnet-20240620"
    result = tg.evaluate("mean", path, missing="pairwise", repeats="last")
    scores = get_scores(result)
    assert (len(scores), result.items, scores[name]) == (93, 1136, approx(0.589793, abs=1e-6))
    frame = pandas.read_parquet(path)
    latest = frame.sort_values("tstamp").drop_duplicates(["model", "question_id"], keep="last")
    assert scores == approx(latest.groupby("model").score.mean().to_dict())
    assert result.inputs[0].skipped_rows == {"superseded": 590}
    (system,) = tg.evaluate("mean", frame[frame.model == name], tasks="task").systems
    assert system.score == approx(0.607626, abs=1e-6)
    options = {"where": {"model": name}, "tasks": "task", "task_categories": "category"}
    assert compute_scores("mean", path, **options) == [approx(0.601262, abs=1e-6)]


def test_mqm_long_table(results):
    scores = get_scores(tg.evaluate("mean", results / "mqm", resamples=9))
    actual = [scores[name] for name in ("Human-B.0", "Tohoku-AIP-NTT.890", "Online-A.1574")]
    assert actual == approx([-0.7459, -2.0176, -2.9871], abs=1e-4)


def test_training_seeds_are_compared_by_welchs_test(results, write_file):
    (path,) = (results / "seeds").glob("*.csv*")
    where = [f"Run!={name}" for name in ("Minimum", "Maximum", "Mean", "Standard deviation")]
    (system,) = tg.evaluate("mean", path, value="MNLI dev acc.", where=where, unpaired=True).systems
    actual = [system.score, system.details["standard_deviation"]]
    assert actual == approx([0.843393, 0.002420], abs=1e-6)
    content = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
    header, *lines = content.splitlines(keepends=True)
    paths = [
        write_file("a.csv", header + b"".join(lines[:5])),
        write_file("b.csv", header + b"".join(lines[5:13])),
    ]
    (comparison,) = tg.evaluate("mean", paths, value="MNLI dev acc.", unpaired=True).comparisons
    actual = [comparison.difference, *comparison.interval, comparison.p_value]
    assert actual == approx([0.000316, -0.002298, 0.002930, 0.774311], abs=1e-6)
    assert comparison.degrees_of_freedom == approx(5.5919, abs=1e-4)
