"""`evaluate` and `estimate` compared with the usual tools for the same jobs. Run:

    python benchmarks/against_evaluators.py DATA --evaluatio PYTHON

evaluatio needs an older NumPy, so PYTHON belongs to a separate environment. The script prints
the speed and memory tables of docs/calibration.md, and fails if a value misses its limit.
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from corpora import write_repeated_items
from measuring import (
    TALLYGRAM,
    BenchmarkRow,
    Cost,
    format_missed_marker,
    measure_command,
    measure_interleaved,
    print_comparison_table,
    time_call,
)
lazy import jiwer
lazy from scipy.stats import bootstrap
lazy from seqeval.metrics import f1_score as span_f1
lazy from sklearn.metrics import f1_score

import tallygram as tg

UTTERANCE_COUNT = 100_000
MEMORY_ITEM_COUNT = 1_000_000
MAX_MEGABYTES = 1000

_READ_INPUTS = """
import sys
gold, output = (open(path, encoding="utf-8").read().splitlines() for path in sys.argv[1:])
"""
_JIWER_PROGRAM = f"{_READ_INPUTS}import jiwer; jiwer.wer(gold, output)"
# 1,000 resamples are the fewest in common use, and so the quickest for the peer.
_EVALUATIO_PROGRAM = f"""{_READ_INPUTS}
import time
from evaluatio.metrics.wer import word_error_rate_ci
start = time.perf_counter()
word_error_rate_ci(gold, output, 1000, 0.05)
print(time.perf_counter() - start)
"""


def read_lines(path):
    return path.read_text("utf-8").split("\n")[:-1]


def measure_row(job, peer_name, job_function, peer_function, min_ratio, rounds):
    job_function()  # Compiles the kernels, if this is the first run.
    costs = measure_interleaved({"tallygram": job_function, "peer": peer_function}, rounds)
    return BenchmarkRow(
        job, peer_name, costs["tallygram"].seconds, costs["peer"].seconds, "s", min_ratio
    )


def make_process_job(*command):
    return lambda: measure_command(command)


def make_call_job(function, *arguments, **options):
    return lambda: time_call(lambda: function(*arguments, **options))


def benchmark_translation(data, directory, options):
    gold, *systems = (data / f"mt/{name}.txt" for name in ("ref", "sys1", "sys2"))
    for metric, title in [("bleu", "BLEU"), ("chrf", "chrF")]:
        yield measure_row(
            f"{title} of two systems with a paired test, whole process",
            "`sacrebleu --paired-ar`",
            make_process_job(*TALLYGRAM, "evaluate", metric, gold, *systems),
            make_process_job(
                sys.executable,
                "-m",
                "sacrebleu",
                gold,
                "-i",
                *systems,
                "-m",
                metric,
                "--paired-ar",
                "-f",
                "text",
            ),
            2,
            options.rounds,
        )
    yield measure_row(
        "`estimate 22 38`, whole process",
        "`import scipy.stats`",
        make_process_job(*TALLYGRAM, "estimate", 22, 38),
        make_process_job(sys.executable, "-c", "import scipy.stats"),
        1,
        options.rounds,
    )


def benchmark_transcription(data, directory, options):
    paths = [
        write_repeated_items(data / f"mt/{name}.txt", UTTERANCE_COUNT, directory)
        for name in ("ref", "sys1")
    ]
    texts = list(map(read_lines, paths))
    job = f"WER of {UTTERANCE_COUNT:,} utterances with its interval"
    call_job = make_call_job(tg.evaluate, "wer", *texts)
    process_job = make_process_job(*TALLYGRAM, "evaluate", "wer", *paths)
    evaluatio = [options.evaluatio, "-c", _EVALUATIO_PROGRAM, *paths]

    def time_evaluatio():
        return Cost(float(subprocess.check_output(evaluatio)), 0)

    for name, peer_name, job_function, peer_function, min_ratio in [
        ("Python", "jiwer, score alone", call_job, make_call_job(jiwer.wer, *texts), 5),
        (
            "whole process",
            "jiwer, score alone",
            process_job,
            make_process_job(sys.executable, "-c", _JIWER_PROGRAM, *paths),
            5,
        ),
        ("Python", "evaluatio", call_job, time_evaluatio, 2),
        ("whole process", "evaluatio", process_job, make_process_job(*evaluatio), 2),
    ]:
        yield measure_row(
            f"{job}, {name}", peer_name, job_function, peer_function, min_ratio, options.rounds
        )


def benchmark_classification(data, directory, options):
    labels = np.loadtxt(data / "classify/cifar10.tsv", int, skiprows=1).T

    def compute_macro_f1(gold, output):
        return f1_score(gold, output, average="macro")

    # Resolves the lazy import of scikit-learn before timing. `partial` resolves that of SciPy.
    compute_macro_f1(*labels)
    peer_cost = time_call(
        partial(bootstrap, labels, compute_macro_f1, paired=True, method="percentile", batch=100)
    )
    for interval in ("jackknife", "bootstrap"):
        yield measure_row(
            f"Macro F1 of 10,000 items with its {interval} interval, Python",
            "`scipy.stats.bootstrap` over scikit-learn",
            make_call_job(tg.evaluate, "f1", *labels, interval=interval),
            lambda: peer_cost,
            100,
            options.rounds,
        )
    sentences = (data / "ner/uh_ritual.conll").read_text("utf-8").strip().split("\n\n")
    tags = [
        [[line.split()[column] for line in text.split("\n")] for text in sentences]
        for column in (1, 2)
    ]
    yield measure_row(
        f"Span F1 of {len(sentences):,} sentences with its interval, Python",
        "seqeval, score alone",
        make_call_job(tg.evaluate, "spans", *tags),
        make_call_job(span_f1, *tags),
        2,
        options.rounds,
    )


def generate_memory_jobs(data, directory):
    """Yield (metric, description, arguments), with two systems so that the paired test runs."""

    def write_repeated_files(*names, separator="\n"):
        return [
            write_repeated_items(data / name, MEMORY_ITEM_COUNT, directory, separator)
            for name in names
        ]

    def write_table(name, header, columns, number_format):
        np.savetxt(
            directory / name, np.transpose(columns), number_format, ",", header=header, comments=""
        )
        return directory / name

    def write_trees(name, label):
        tree = f"(S (NP (DT the) (NN dog)) (VP (VBD saw) ({label} (DT a) (NN cat))) (. .))\n"
        (directory / name).write_text(tree * MEMORY_ITEM_COUNT, "utf-8")
        return directory / name

    rng = np.random.default_rng(0)
    gold = rng.integers(1000, size=MEMORY_ITEM_COUNT)
    outputs = np.where(
        rng.random((2, MEMORY_ITEM_COUNT)) < 0.8,
        gold,
        rng.integers(1000, size=(2, MEMORY_ITEM_COUNT)),
    )
    labels = write_table("labels.csv", "gold,a,b", [gold, *outputs], "%d")
    yield "accuracy", "labels", [labels]
    yield "f1", "labels of 1,000 classes", [labels]
    scores = rng.normal(size=(2, MEMORY_ITEM_COUNT))
    numbers = write_table("scores.csv", "a,b", scores, "%.6f")
    yield "mean", "scores", [numbers]
    yield "mean", "scores, with `--interval bootstrap`", [numbers, "--interval", "bootstrap"]
    tokens = rng.integers(5, 40, size=MEMORY_ITEM_COUNT)
    sentences = [
        write_table(f"{number}.csv", "log10_prob,tokens", [noise - 2 * tokens, tokens], "%.6f,%d")
        for number, noise in enumerate(scores)
    ]
    yield "perplexity", "sentences' totals", sentences
    translations = write_repeated_files("mt/ref.txt", "mt/sys1.txt", "mt/sys2.txt")
    for metric in ("wer", "cer", "bleu", "chrf"):
        yield metric, "sentences", translations
    tag_files = write_repeated_files(
        "ner/uh_ritual.conll", "ner/sjtu_adapt.conll", separator="\n\n"
    )
    for metric in ("tagging", "spans"):
        yield metric, "sentences", tag_files
    yield (
        "brackets",
        "trees of six words",
        [write_trees("gold", "NP"), write_trees("a", "NP"), write_trees("b", "PP")],
    )


def benchmark_memory(data, directory):
    """Print time and peak memory per metric, and return whether all stay within the limit."""
    print("\n### A million items, two systems\n")
    print("| Metric | Items | Time | Peak memory |\n|---|---|--:|--:|")
    passed = True
    for metric, items, paths in generate_memory_jobs(data, directory):
        seconds, megabytes = measure_command([*TALLYGRAM, "evaluate", metric, *paths])
        missed_marker = format_missed_marker(megabytes > MAX_MEGABYTES)
        print(
            f"| `{metric}` | {items} | {seconds:.1f} s | {megabytes:.0f} MB{missed_marker} |",
            flush=True,
        )
        passed &= not missed_marker
    return passed


def main():
    jobs = {
        "translation": benchmark_translation,
        "transcription": benchmark_transcription,
        "classification": benchmark_classification,
    }
    parser = argparse.ArgumentParser(description=__doc__.partition(". Run")[0])
    parser.add_argument("data", type=Path, help="the directory that holds eval/")
    parser.add_argument("--evaluatio", metavar="PYTHON", help="an interpreter that has evaluatio")
    parser.add_argument("--only", choices=[*jobs, "memory"])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.only in (None, "transcription") and not options.evaluatio:
        parser.error(
            "the transcription job needs --evaluatio; set it, or select another with --only"
        )
    data, passed = options.data / "eval", True
    with tempfile.TemporaryDirectory() as temporary_directory:
        selected_jobs = [job for key, job in jobs.items() if options.only in (None, key)]
        if rows := [
            result
            for job in selected_jobs
            for result in job(data, Path(temporary_directory), options)
        ]:
            passed = print_comparison_table("Speed", rows)
        if options.only in (None, "memory"):
            passed &= benchmark_memory(data, Path(temporary_directory))
    sys.exit(not passed)


if __name__ == "__main__":
    main()
