"""Reading harness logs, TREC files and dependency trees, compared with the usual code. Run:

    python benchmarks/result_files.py --release-python PYTHON

PYTHON is an interpreter with tallygram 0.3.0, whose `tagging` is the baseline for `las`. The
script needs pytrec-eval-terrier and 1 GB of temporary space, and fails if a value misses its limit.
"""

import argparse
import lzma
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from corpora import get_data_directory
from measuring import (
    TALLYGRAM,
    BenchmarkRow,
    Cost,
    measure_command,
    measure_interleaved,
    print_comparison_table,
    time_call,
)
lazy import pytrec_eval

import tallygram as tg

LOG_BYTES, MAX_LOG_MEGABYTES = 10**9, 500
QUERY_COUNT, RANKING_LENGTH = 1000, 1000
SENTENCE_LENGTH, WORD_COUNT = 20, 100_000

_JSON_LOOP = """
import json, sys
with open(sys.argv[1], encoding="utf-8") as file:
    scores = [json.loads(line)["acc"] for line in file]
print(sum(scores) / len(scores))
"""
_TIME_TAGGING = """
import sys, time, tallygram
for _ in range(2):  # The first call loads the kernels.
    start = time.perf_counter()
    tallygram.evaluate("tagging", *sys.argv[1:], gold_column="deprel")
print(time.perf_counter() - start)
"""


def write_lm_eval_log(directory, byte_count):
    """Write a samples file that repeats real records of about 1 kB, each with a new `doc_id`."""
    (source,) = get_data_directory().glob("results/lm-eval/demo__seed1/samples_arith_mul_*")
    with lzma.open(source, "rt", encoding="utf-8") as file:
        tails = [line.partition(",")[2] for line in file]  # Everything after the `doc_id`.
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / "samples_task_2027-01-01T00-00-00.000000.jsonl"
    with open(path, "w", encoding="utf-8") as file:
        for index in range(byte_count // len(tails[0])):
            file.write(f'{{"doc_id": {index},{tails[index % len(tails)]}')
    return path


def write_trec_files(directory, query_count):
    """Write a run with scores of four decimals, and 100 graded judgments for each query."""
    rng, paths = np.random.default_rng(0), (directory / "qrels.txt", directory / "run.txt")
    with open(paths[0], "w") as qrels, open(paths[1], "w") as run:
        for query in range(query_count):
            documents = rng.choice(8_000_000, RANKING_LENGTH + 50, replace=False).tolist()
            scores = np.sort(rng.gamma(9, size=RANKING_LENGTH))[::-1].tolist()
            for rank, (document, score) in enumerate(zip(documents, scores, strict=False), 1):
                run.write(f"{query} Q0 D{document} {rank} {score:.4f} bm25\n")
            for document in documents[:100:2] + documents[-50:]:
                qrels.write(f"{query} 0 D{document} {max(rng.integers(-3, 4), 0)}\n")
    return paths


def write_parses(directory, word_count):
    """Write gold trees over real words, and parses in which 15% of the heads are drawn again."""
    rng, paths = np.random.default_rng(0), (directory / "gold.conllu", directory / "parsed.conllu")
    words = (get_data_directory() / "austen/test.txt").read_text("utf-8").split()
    with (
        open(paths[0], "w", encoding="utf-8") as gold,
        open(paths[1], "w", encoding="utf-8") as output,
    ):
        for index in range(word_count):
            number, word = index % SENTENCE_LENGTH + 1, words[index % len(words)]
            heads = [0, 0] if number == 1 else rng.integers(1, number, 2).tolist()
            heads[1] = heads[1] if rng.random() < 0.15 else heads[0]
            for file, head in zip((gold, output), heads, strict=True):
                file.write(f"# sent_id = {index}\n" if number == 1 else "")
                file.write(f"{number}\t{word}\t{word}\tX\tX\t_\t{head}\tdep{head % 7}\t_\t_\n")
                file.write("\n" if number == SENTENCE_LENGTH else "")
    return paths


def benchmark_log(directory, options):
    """Yield the speed row. Also yield a row for the memory, whose peer value is the limit."""
    path = write_lm_eval_log(directory, LOG_BYTES)
    commands = {
        "tallygram": [*TALLYGRAM, "evaluate", "mean", path, "--value", "acc"],
        "peer": [sys.executable, "-c", _JSON_LOOP, path],
    }
    jobs = {name: partial(measure_command, command) for name, command in commands.items()}
    cost, peer_cost = measure_interleaved(jobs, min(options.rounds, 2)).values()
    job = "A 1 GB lm-eval log with its interval, whole process"
    yield BenchmarkRow(job, "a loop over `json.loads`", cost.seconds, peer_cost.seconds, "s", 2)
    yield BenchmarkRow(
        "The same, peak memory", "the limit", cost.megabytes, MAX_LOG_MEGABYTES, "MB", 1
    )


def benchmark_retrieval(directory, options):
    qrels_path, run_path = write_trec_files(directory, QUERY_COUNT)

    def parse_files():
        with open(qrels_path) as qrels, open(run_path) as run:
            return pytrec_eval.parse_qrel(qrels), pytrec_eval.parse_run(run)

    def score_run(measure, qrels, run):
        return pytrec_eval.RelevanceEvaluator(qrels, {measure}).evaluate(run)

    parsed_files = parse_files()
    for metric, k, measure in [("map", None, "map"), ("ndcg", 10, "ndcg_cut_10")]:
        functions = {
            "tallygram": partial(tg.evaluate, metric, qrels_path, run_path, k=k),
            "parsing": parse_files,
            "scoring": partial(score_run, measure, *parsed_files),
        }
        functions["tallygram"]()  # Loads the kernels.
        jobs = {name: partial(time_call, function) for name, function in functions.items()}
        seconds, parsing, scoring = (
            cost.seconds for cost in measure_interleaved(jobs, options.rounds).values()
        )
        job = f"`{measure}` of a million lines with its interval, reading included"
        yield BenchmarkRow(
            job, "pytrec_eval, reading and scoring", seconds, parsing + scoring, "s", 2
        )
        yield BenchmarkRow("The same", "pytrec_eval, scoring only", seconds, scoring, "s", 2)


def benchmark_parsing(directory, options):
    paths = write_parses(directory, WORD_COUNT)

    def time_release():
        command = [options.release_python, "-I", "-c", _TIME_TAGGING, *paths]
        return Cost(float(subprocess.check_output(command)), 0.0)

    (evaluate := partial(tg.evaluate, "las", *paths))()  # Loads the kernels.
    jobs = {"las": partial(time_call, evaluate), "tagging": time_release}
    cost, peer_cost = measure_interleaved(jobs, options.rounds).values()
    job = "LAS of 100,000 words with its interval"
    yield BenchmarkRow(
        job, "`tagging` of tallygram 0.3.0", cost.seconds, peer_cost.seconds, "s", 0.5
    )


def main():
    jobs = {"log": benchmark_log, "retrieval": benchmark_retrieval, "parsing": benchmark_parsing}
    parser = argparse.ArgumentParser(description=__doc__.partition(" Run")[0])
    parser.add_argument("--release-python", metavar="PYTHON", help="an interpreter with 0.3.0")
    parser.add_argument("--only", choices=jobs)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.only in (None, "parsing") and not options.release_python:
        parser.error(
            "the parsing job needs --release-python; set it, or select another with --only"
        )
    with tempfile.TemporaryDirectory() as temporary_directory:
        rows = [
            row
            for name, job in jobs.items()
            if options.only in (None, name)
            for row in job(Path(temporary_directory), options)
        ]
    sys.exit(not print_comparison_table("Result files", rows))


if __name__ == "__main__":
    main()
