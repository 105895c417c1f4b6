"""The logs of LLM harnesses: discovery, naming, and the cases that must not be pooled silently."""

import gzip
import io
import json
import math
import re
import shlex
import zipfile
from compression import zstd

import pytest
from fuzzing import fuzz_parser
from pytest import approx  # noqa: PT013

import tallygram as tg
from tallygram.evaluation.readers.logs import lm_eval_samples
from tallygram.files.archives import ZipArchive

EARLY, LATE = "2026-01-01T10-00-00.000001", "2026-01-02T10-00-00.000001"


def make_samples(scores, metric="acc", filter="none", **keys):
    return [
        {"doc_id": index, "doc": {"level": index % 2}, "resps": [], "filtered_resps": []}
        | {"filter": filter, "metrics": [metric], "doc_hash": str(index), metric: score}
        | keys
        for index, score in enumerate(scores)
    ]


def format_lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


@pytest.fixture
def write_lm_eval(tmp_path):
    """A function that writes a samples file, and a results file if `results` is given."""

    def write_run(model, task, samples, time=EARLY, results=None):
        (directory := tmp_path / model).mkdir(parents=True, exist_ok=True)
        if results is not None:
            (directory / f"results_{time}.json").write_text(json.dumps(results))
        (path := directory / f"samples_{task}_{time}.jsonl").write_text(format_lines(samples))
        return path

    return write_run


def make_inspect_log(values, model="m", status="success", **specification):
    samples = [
        {"id": f"q{index}", "epoch": 1, "input": f"Q{index}", "metadata": {"topic": index // 2}}
        | {"scores": {"grade": {"value": value}}}
        for index, value in enumerate(values)
    ]
    specification = {"task": "t", "model": model} | specification
    return {"version": 2, "status": status, "eval": specification, "samples": samples}


def make_archive(members, compression=zipfile.ZIP_ZSTANDARD):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), json.dumps(content), compression)
    return buffer.getvalue()


def make_helm_entry(instance, name, mean, **keys):
    statistic = {"name": {"name": name, "split": "test"}, "count": 1, "mean": mean}
    return {"instance_id": instance, "train_trial_index": 0, "stats": [statistic]} | keys


def get_scores(*sources, metric="mean", **options):
    result = tg.evaluate(metric, *sources, resamples=9, **options)
    return {system.name: system.score for system in result.systems}


def test_directories_of_local_models_are_not_hidden(write_lm_eval, tmp_path):
    for directory in ("__models__a", ".__b", ".cache"):
        write_lm_eval(directory, "my_task", make_samples([1, 0]))
    assert get_scores(tmp_path) == {"./b": 0.5, "/models/a": 0.5}


def test_files_of_one_model_are_one_system_with_tasks(write_lm_eval, tmp_path):
    for model in "ab":
        write_lm_eval(model, "x", make_samples([1, 1, 1]), results={"model_name": f"org/{model}"})
        write_lm_eval(model, "y", make_samples([model == "a", 0]))
    expected = {"org/a": 0.75, "org/b": 0.5}
    assert get_scores(tmp_path) == get_scores(sorted(tmp_path.glob("*/*"))) == expected
    assert get_scores(tmp_path, average="micro") == {"org/a": 0.8, "org/b": 0.6}
    assert get_scores(tmp_path, where=["task=[y]", "model!=*b"], average="macro") == {"org/a": 0.5}
    assert get_scores({"old": tmp_path / "b", "new": tmp_path / "a"}) == {"old": 0.5, "new": 0.75}
    with pytest.raises(tg.OptionError, match=r"task=typo matches no row.*'x', 'y'"):
        get_scores(tmp_path, where=["task=x", "task=typo"])


def test_each_suggested_choice_can_be_pasted(write_lm_eval, tmp_path, cli):
    write_lm_eval("m", "x", make_samples([1, 0], metrics=["acc", "norm"], norm=1))
    write_lm_eval(
        "m", "y", make_samples([0, 0], "em", "strict") + make_samples([1, 0], "em", "loose")
    )
    (message,) = cli("evaluate", "mean", tmp_path).messages
    choices = re.findall(r"--value \w+(?: --(?:value|where) [\w=]+)*", message)
    outputs = [
        cli("evaluate", "mean", tmp_path, "--json", *shlex.split(choice)) for choice in choices
    ]
    scores = [json.loads(output.stdout)["systems"][0]["score"] for output in outputs]
    assert scores == [0.5, 1, 0, 0.5, 0.25]
    assert "Skipped the tasks without 'acc': 'y'" in outputs[0].messages[0]
    assert get_scores(tmp_path, where="task=y", by="filter") == {"strict": 0, "loose": 0.5}
    assert get_scores(tmp_path, where="task=x", value=["acc", "norm"]) == {
        "m:acc": 0.5,
        "m:norm": 1,
    }


def test_filters_are_inferred_for_version_0_4_5(write_lm_eval):
    samples = make_samples([0, 0]) + make_samples([1, 0])
    for sample in samples:
        del sample["filter"], sample["metrics"]
    results = {"configs": {"t": {"filter_list": [{"name": "strict"}, {"name": "loose"}]}}}
    path = write_lm_eval("m", "t", samples, results=results)
    with pytest.raises(tg.OptionError, match="--where filter=strict or --where filter=loose"):
        get_scores(path)
    assert get_scores(path, where="filter=loose") == {"m": 0.5}


@pytest.mark.parametrize(
    ("metric", "score"), [("f1", [1, 0]), ("perplexity", -2.5), ("bleu", ["a", "b"])]
)
def test_metrics_that_are_not_means_are_rejected(write_lm_eval, metric, score):
    path = write_lm_eval("m", "t", make_samples([score] * 2, metric))
    for value in (None, metric):
        with pytest.raises(tg.OptionError, match=f"does not compute '{metric}' as a mean"):
            get_scores(path, value=value)


def test_numpy_scalars_written_as_strings_are_scores(write_lm_eval):
    assert get_scores(write_lm_eval("m", "t", make_samples(["0.5", "True"]))) == {"m": 0.75}


def test_an_inspect_log_with_sorted_keys_is_recognized(write_file):
    content = json.dumps(make_inspect_log("CI"), sort_keys=True)
    assert get_scores(write_file("log.json", content)) == {"m": 0.5}


def test_several_runs_of_a_model_require_a_choice(write_lm_eval, tmp_path):
    paths = [
        write_lm_eval("m", "t", make_samples([0, 0])),
        write_lm_eval("m", "t", make_samples([1, 0]), LATE),
    ]
    with pytest.raises(tg.OptionError, match=f"m has 2 runs of t.*--where run={LATE}"):
        get_scores(tmp_path)
    assert (
        get_scores(tmp_path, repeats="last")
        == get_scores(tmp_path, where={"run": LATE})
        == {"m": 0.5}
    )
    assert get_scores(tmp_path, repeats="mean") == {"m": 0.25}
    assert get_scores(tmp_path, by="run") == {EARLY: 0, LATE: 0.5}
    assert get_scores(paths) == {f"m ({EARLY})": 0, f"m ({LATE})": 0.5}


def test_items_with_different_content_are_not_paired(write_lm_eval, tmp_path):
    write_lm_eval("a", "t", make_samples([1, 0]))
    write_lm_eval("b", "t", make_samples([1, 1], doc_hash="0"))
    with pytest.raises(tg.TextError, match="item '1' has other content"):
        get_scores(tmp_path)
    assert get_scores(tmp_path, allow="changed-items") == {"a": 0.5, "b": 1}


def test_document_fields_serve_as_columns(write_lm_eval):
    path = write_lm_eval("m", "t", make_samples([1, 0, 1, 0, 1]))
    assert get_scores(path, where="doc.level=1") == {"m": 0}
    assert get_scores(path, tasks="level") == {"m": 0.5}
    assert tg.evaluate("mean", path, groups="level").units == 2
    with pytest.raises(tg.OptionError, match="The logs have no column 'typo'"):
        get_scores(path, groups="typo")


def test_a_metric_that_first_occurs_in_a_later_block_is_read(write_lm_eval):
    samples = make_samples([1] * 40, padding="x" * 20_000)
    samples[-1] |= {"metrics": ["acc", "late"], "late": 0.25, "target": math.nan}
    with pytest.warns(tg.TallygramWarning, match="39 unscored"):
        assert get_scores(write_lm_eval("m", "t", samples), value="late") == {"m": 0.25}


def test_runs_without_samples_are_reported(write_lm_eval, tmp_path):
    write_lm_eval("a", "t", [], results={}).unlink()
    for source in (tmp_path, *tmp_path.glob("a/results*")):
        with pytest.raises(tg.TextError, match="--log_samples"):
            get_scores(source)
    write_lm_eval("b", "t", make_samples([1]), LATE)
    with pytest.warns(tg.TallygramWarning, match="no samples file has the same time"):
        assert get_scores(tmp_path) == {"b": 1}


@pytest.mark.parametrize("encode", [str.encode, lambda text: gzip.compress(text.encode("utf-16"))])
def test_logs_are_read_from_stdin(cli, encode):
    for text in (format_lines(make_samples([1, 0])), json.dumps(make_inspect_log("CI")), "1\n0\n"):
        output = cli("evaluate", "mean", "-", "--json", stdin=encode(text))
        assert json.loads(output.stdout)["systems"][0]["score"] == 0.5


def test_inspect_grades_are_converted(write_file):
    values = ["C", "P", "I", "N", "yes", "False", True, "0.5", math.nan]
    path = write_file("log.json", json.dumps(make_inspect_log(values)))
    with pytest.warns(tg.TallygramWarning, match="0 failed, 1 unscored"):
        assert get_scores(path) == {"m": 0.5}
    assert get_scores(path, missing="zero") == {"m": approx(4 / 9)}
    with pytest.raises(tg.TextError, match="sample 2: 'good' is not a number"):
        get_scores(write_file("log.json", json.dumps(make_inspect_log(["C", "good"]))))


def test_inspect_mappings_have_a_value_for_each_key(write_file):
    path = write_file("log.json", json.dumps(make_inspect_log([{"a": "C", "b": 0}] * 4)))
    with pytest.raises(tg.OptionError, match=r"--value grade\.a or --value grade\.b"):
        get_scores(path)
    result = tg.evaluate("mean", path, value="grade.a", groups="metadata.topic")
    assert (result.systems[0].score, result.units) == (1, 2)


def test_an_interrupted_inspect_archive_is_read_from_its_journal(write_file):
    log = make_inspect_log("II", dataset={"samples": 5})
    members = {"_journal/start.json": {"eval": log["eval"]}}
    members["_journal/summaries/10.json"] = make_inspect_log("C")["samples"]  # Replaces item 0.
    members["_journal/summaries/2.json"] = log["samples"]
    with pytest.warns(tg.TallygramWarning) as warnings:
        assert get_scores(write_file("log.eval.gz", gzip.compress(make_archive(members)))) == {
            "m": 0.5
        }
    assert "did not finish" in str(warnings[0].message)
    assert "2 of 5 items" in str(warnings[1].message)


def test_a_member_with_several_zstandard_frames_is_read_completely(monkeypatch):
    frames = zstd.compress(b"[1,") + zstd.compress(b" 2, 3]")

    class FrameCompressor:
        def compress(self, data):
            return frames

        def flush(self):
            return b""

    monkeypatch.setattr(zstd, "ZstdCompressor", lambda level=None: FrameCompressor())
    content = make_archive({"member": [1, 2, 3]})
    monkeypatch.undo()
    assert content.count(zstd.compress(b"")[:4]) == 2
    assert ZipArchive(io.BytesIO(content), "a.zip").read_member("member") == b"[1, 2, 3]"


def test_helm_entries_are_merged_and_perturbations_excluded(write_file):
    entries = [make_helm_entry("a", "exact_match", 0), make_helm_entry("b", "exact_match", 1)]
    entries += [make_helm_entry(key, "num_output_tokens", 7) for key in "ab"]
    entries.append(make_helm_entry("a", "exact_match", 1, perturbation={"name": "typos"}))
    path = write_file("per_instance_stats.json", json.dumps(entries))
    result = tg.evaluate("mean", path)
    assert (result.systems[0].score, result.inputs[0].skipped_rows) == (0.5, {"perturbed": 1})
    assert get_scores(path, by="perturbation", missing="pairwise") == {"none": 0.5, "typos": 1}
    assert list(get_scores(path, value="num_output_tokens").values()) == [7]


def test_tau_bench_crashes_count_as_failures_and_domains_are_not_paired(write_file):
    trials = [
        {"task_id": 0, "reward": 1, "info": {}},
        {"task_id": 1, "reward": 0, "info": {"error": "x"}},
    ]
    paths = [write_file(f"{name}.json", json.dumps(trials)) for name in ("m-airline", "n-retail")]
    with pytest.warns(tg.TallygramWarning, match="1 of 2 samples failed"):
        assert get_scores(paths[0]) == {"m-airline.json": 0.5}
    with pytest.raises(tg.TextError, match="lack some of the 2 items"):
        get_scores(paths, where="error=false")


def test_humaneval_samples_must_have_been_run(write_file, tmp_path):
    sample = {"task_id": "HumanEval/0", "completion": "pass"}
    with pytest.raises(tg.OptionError, match="not run yet"):
        get_scores(write_file("samples.jsonl", format_lines([sample])))
    write_file("samples.jsonl_results.jsonl", format_lines([sample | {"passed": True}]))
    assert list(get_scores(tmp_path).values()) == [1]


@pytest.mark.fuzz
def test_fuzz_logs(write_file):
    log = make_inspect_log(["C", 0.5, "I"], config={"epochs": 1}, dataset={"samples": 3})
    samples = [
        format_lines(make_samples([1, 0, 0.5])),
        json.dumps(log),
        make_archive({"header.json": log, "summaries.json": log["samples"]}),
        make_archive({"header.json": log, "summaries.json": log["samples"]}, zipfile.ZIP_DEFLATED),
        json.dumps([make_helm_entry(key, "exact_match", 1) for key in "ab"]),
        json.dumps([{"task_id": index, "reward": 1, "info": {}, "trial": 0} for index in range(2)]),
    ]
    fuzz_parser(lambda data: get_scores(write_file(f"samples_t_{EARLY}.jsonl", data)), samples)


@pytest.mark.fuzz
def test_fuzz_lm_eval_results(write_lm_eval, write_file):
    path = write_lm_eval(".", "t", make_samples([1, 0]))
    results = {
        "model_name": "m",
        "group_subtasks": {"g": ["t"]},
        "n-samples": {"t": {"original": 2}},
    }
    results["configs"] = {"t": {"metric_list": [{"metric": "acc", "aggregation": "mean"}]}}

    def parse(data):
        write_file(f"results_{EARLY}.json", data)
        get_scores(path, tasks="group")

    fuzz_parser(parse, [json.dumps(results)])


def test_task_categories_give_each_benchmark_equal_weight(write_lm_eval, tmp_path):
    results = {"group_subtasks": {"suite": ["part"], "part": ["x", "y"]}}
    for task, scores in [("x", [1, 1]), ("y", [0, 0, 0]), ("z", [1, 1])]:
        write_lm_eval("m", task, make_samples(scores), results=results)
    assert get_scores(tmp_path, task_categories="group") == {"m": 0.75}
    assert get_scores(tmp_path, task_categories={"x": "a", "y": "b", "z": "a"}) == {"m": 0.5}
    assert get_scores(tmp_path, tasks="group") == {"m": 0.7}
    with pytest.raises(tg.OptionError, match="'x' is in 2"):
        get_scores(tmp_path, task_categories="level")


def test_values_may_use_lm_evals_metric_and_filter_notation(write_lm_eval, tmp_path):
    write_lm_eval("m", "x", make_samples([1, 1]))
    write_lm_eval("m", "y", make_samples([0, 0], "em", "a") + make_samples([1, 0], "em", "b"))
    assert get_scores(tmp_path, value=["acc,none", "em,b"]) == {"m": 0.75}


def test_tasks_without_the_selected_filter_are_reported(write_lm_eval, tmp_path):
    write_lm_eval("m", "x", make_samples([1, 1]))
    write_lm_eval("m", "y", make_samples([1, 0], filter="strict"))
    with pytest.warns(tg.TallygramWarning, match="filter: 'x'. .* add --where filter=none"):
        assert get_scores(tmp_path, where="filter=strict") == {"m": 0.5}
    assert get_scores(tmp_path, where=["filter=strict", "task=y"]) == {"m": 0.5}


def test_tasks_without_a_samples_file_are_reported(write_lm_eval, tmp_path):
    path = write_lm_eval("m", "x", make_samples([1, 0]), results={"configs": {"x": {}, "y": {}}})
    with pytest.warns(tg.TallygramWarning, match="no samples for the tasks 'y'"):
        assert get_scores(tmp_path) == get_scores(path)


@pytest.mark.parametrize(("reported_score", "is_mean"), [(0.5, True), (50.0, True), (0.7, False)])
def test_a_custom_aggregation_must_equal_the_mean(write_lm_eval, reported_score, is_mean):
    results = {
        "results": {"x": {"acc,none": reported_score}},
        "configs": {"x": {"metric_list": [{"metric": "acc", "aggregation": "def f(items): ..."}]}},
        "n-samples": {"x": {"original": 2, "effective": 2}},
    }
    path = write_lm_eval("m", "x", make_samples([1, 0]), results=results)
    if is_mean:
        assert get_scores(path) == {"m": 0.5}
    else:
        with pytest.raises(tg.OptionError, match="does not compute 'acc' as a mean"):
            get_scores(path)


def test_a_truncated_last_record_is_skipped_and_reported(write_lm_eval):
    samples = make_samples([1, 0, 0], filter="a") + make_samples([1, 0, 0], filter="b")
    path = write_lm_eval("m", "x", samples, results={"n-samples": {"x": {"original": 3}}})
    path.write_bytes(path.read_bytes()[:-1])  # Only the final line feed is missing.
    assert get_scores(path, where="filter=b") == {"m": 1 / 3}
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.warns(tg.TallygramWarning) as warnings:
        assert get_scores(path, where="filter=b") == {"m": 0.5}
    assert "ends within a record" in str(warnings[0].message)
    assert "2 of 3 items" in str(warnings[1].message)


@pytest.mark.filterwarnings("error")
def test_shards_that_cover_a_task_are_not_reported_as_incomplete(write_lm_eval, tmp_path):
    samples, results = make_samples([1, 0, 0, 0]), {"n-samples": {"x": {"original": 4}}}
    write_lm_eval("m", "x", samples[:2], EARLY, results)
    write_lm_eval("m", "x", samples[2:], LATE, results)
    assert get_scores(tmp_path) == {"m": 0.25}


def test_settings_that_differ_between_runs_serve_as_columns(write_lm_eval, write_file, tmp_path):
    for time, step in [(EARLY, 0), (LATE, 1)]:
        results = {"config": {"model_args": f"pretrained=m,revision=step{step}"}}
        write_lm_eval("m", "x", make_samples([1, step]), time, results)
    with pytest.raises(tg.OptionError, match="differ in 'revision': pass --by revision"):
        get_scores(tmp_path)
    assert get_scores(tmp_path, by="revision") == {"step0": 0.5, "step1": 1}
    log = make_inspect_log("CI", model_generate_config={"temperature": 0.7})
    assert get_scores(write_file("log.json", json.dumps(log)), by="temperature") == {"0.7": 0.5}


def test_tau_bench_domains_of_one_model_are_its_tasks(write_file, tmp_path):
    for name, reward in [("a-airline", 1), ("a-retail", 0), ("b-airline", 1), ("b-retail", 1)]:
        trials = [{"task_id": index, "reward": reward, "info": {}} for index in range(2)]
        write_file(f"{name}.json", json.dumps(trials))
    assert get_scores(tmp_path) == get_scores(sorted(tmp_path.iterdir())) == {"a": 0.5, "b": 1}


def test_unpaired_takes_each_run_in_the_logs_as_one_score(write_lm_eval, tmp_path):
    correct_counts = {"old/s1": 0, "old/s2": 1, "new/s1": 2, "new/s2": 3, "new/s3": 4}
    for directory, count in correct_counts.items():
        write_lm_eval(directory, "x", make_samples([index < count for index in range(4)]))
        write_lm_eval(directory, "y", make_samples([1]))
    directories = [tmp_path / "old", tmp_path / "new"]
    result = tg.evaluate("mean", directories, unpaired=True)
    expected = tg.evaluate("mean", {"old": [0.5, 0.625], "new": [0.75, 0.875, 1]}, unpaired=True)
    assert (result.systems, result.comparisons) == (expected.systems, expected.comparisons)
    micro_scores = get_scores(directories, unpaired=True, average="micro")
    assert micro_scores == approx({"old": 0.3, "new": 0.8})
    with pytest.raises(tg.OptionError, match="at least 2 runs of each system, but s3 has 1"):
        get_scores(tmp_path / "new/s3", unpaired=True)
    write_lm_eval("new/s4", "y", make_samples([1]))
    with pytest.raises(tg.TextError, match="scored different items"):
        get_scores(directories, unpaired=True)


def test_a_large_log_is_divided_among_processes(write_lm_eval, tmp_path, monkeypatch):
    monkeypatch.setattr(lm_eval_samples, "_STARTUP_BYTES", 1000)
    samples = make_samples([index % 3 == 0 for index in range(60)])
    samples[-1] |= {"metrics": ["acc", "late"], "late": 1}
    path = write_lm_eval("a", "x", samples)
    write_lm_eval("b", "x", samples[:5])  # Read in this process, and paired by the items' hashes.
    options = {"value": "acc", "missing": "pairwise", "tasks": "level"}
    actual = tg.evaluate("mean", tmp_path, threads=2, **options)
    assert actual == tg.evaluate("mean", tmp_path, threads=1, **options)
    path.write_text(format_lines(samples[:55]) + "{broken\n" + format_lines(samples[55:]))
    with pytest.raises(tg.TextError, match="line 56: the record is not valid JSON"):
        get_scores(path, threads=2)


def test_a_humaneval_file_is_named_after_the_file(write_file):
    rows = [{"task_id": f"HumanEval/{index}", "passed": bool(index)} for index in range(2)]
    path = write_file("m_results.jsonl", format_lines(rows))
    assert get_scores(path, metric="pass-at-k") == {"m_results.jsonl": 0.5}
