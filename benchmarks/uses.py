"""Predicting, generating, mixing and pruning, compared with peers. See docs/benchmarks.md."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

from corpora import make_corpus
from kenlm_process import SCORE_LOOP, KenlmProcess
from measuring import (
    TALLYGRAM,
    BenchmarkRow,
    measure_command,
    measure_interleaved,
    print_comparison_table,
    require_programs,
    time_call,
)

import tallygram as tg

ORDER = 5
PRUNING_THRESHOLD = 1e-7
SCAN_COUNT = 7  # The number of contexts for which the peer scores the entire vocabulary.

# With KenLM's module, finding the most probable words requires scoring every word.
SCAN_DEFINITION = """
import heapq

def scan_vocabulary(context):
    state, next_state = kenlm.State(), kenlm.State()
    model.BeginSentenceWrite(state)
    for word in context[1:]:
        model.BaseScore(state, word, next_state)
        state, next_state = next_state, state
    scores = [model.BaseScore(state, word, next_state) for word in words]
    return heapq.nlargest(11, range(len(words)), scores.__getitem__)
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("prediction", "editing"))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        corpus = make_corpus("english", directory)
        model = tg.train(corpus.train, ORDER)
        model.save(directory / "full.tgm")
        if options.only != "editing":
            model.save(directory / "full.bin")
            rows += benchmark_prediction(corpus, directory, options.rounds)
        if options.only != "prediction":
            require_programs("ngramread", "ngrammerge", "ngramshrink")
            rows += benchmark_editing(model, corpus, directory, options.rounds)
    sys.exit(not print_comparison_table("English, order 5", rows))


def benchmark_prediction(corpus, directory, rounds):
    model = tg.load(directory / "full.tgm")
    lines, words = corpus.test.read_text("utf-8").splitlines(), model.vocabulary
    contexts = [["<s>", *line.split()[: i % 7]] for i, line in enumerate(lines[:2000])]

    generated_token_count = sum(len(sentence.split()) + 1 for sentence in model.generate(5000))
    generate_top_p = partial(model.generate, 200, top_p=0.9)
    # Values: the job, and the number of tokens or contexts that its time is divided by.
    jobs = {
        "top-p": (generate_top_p, sum(len(sentence.split()) + 1 for sentence in generate_top_p())),
        "predict": (lambda: [model.predict(context) for context in contexts], len(contexts)),
        # Reloads the model, so that no cache survives from earlier sampling.
        "generate": (
            lambda: tg.load(directory / "full.tgm").generate(5000),
            generated_token_count,
        ),
    }
    peer_jobs = {
        "scan": ("[scan_vocabulary(context) for context in contexts]", SCAN_COUNT),
        "score": (SCORE_LOOP, model.perplexity(lines).tokens),
    }
    model.predict()
    with KenlmProcess() as peer:
        peer.load_model(directory / "full.bin", lines=lines, words=list(words))
        peer.run_statements(SCAN_DEFINITION, contexts=contexts[:SCAN_COUNT])
        timers = {name: partial(time_call, job) for name, (job, _) in jobs.items()}
        timers |= {name: partial(peer.time_expression, job) for name, (job, _) in peer_jobs.items()}
        costs = measure_interleaved(timers, rounds)
    microseconds = {
        name: 1e6 * costs[name].seconds / count for name, (_, count) in (jobs | peer_jobs).items()
    }
    return [
        BenchmarkRow(
            "The top ten words",
            "a `BaseScore` scan",
            microseconds["predict"],
            microseconds["scan"],
            "µs",
            200,
        ),
        BenchmarkRow(
            "Generate a word",
            "`kenlm` scoring one",
            microseconds["generate"],
            microseconds["score"],
            "µs",
            0.05,
        ),
        BenchmarkRow(
            "... with `top_p=0.9`",
            "a `BaseScore` scan",
            microseconds["top-p"],
            microseconds["scan"],
            "µs",
            200,
        ),
    ]


def benchmark_editing(model, corpus, directory, rounds):
    """Each tool reads and writes its own binary format. OpenGrm is slow, so it runs once."""
    lines = corpus.train.read_text("utf-8").splitlines()
    halves = [tg.train(half, ORDER, vocab=model.vocabulary) for half in (lines[::2], lines[1::2])]
    for name, source_model in zip(("full", "even", "odd"), (model, *halves), strict=True):
        source_model.save(directory / f"{name}.tgm")
        source_model.save(directory / "model.arpa")
        measure_command(
            ["ngramread", "--ARPA", directory / "model.arpa", directory / f"{name}.fst"]
        )
    output_path, peer_output_path = directory / "result.tgm", directory / "result.fst"
    full, even, odd = (directory / name for name in ("full", "even", "odd"))
    jobs = {
        "mix": [*TALLYGRAM, "mix", f"{even}.tgm", f"{odd}.tgm", "-o", output_path],
        "prune": [
            *TALLYGRAM,
            "prune",
            f"{full}.tgm",
            "--threshold",
            PRUNING_THRESHOLD,
            "-o",
            output_path,
        ],
    }
    tg.prune(tg.mix([tg.train(lines[:100], ORDER)] * 2))  # Warms the kernel cache.
    costs = measure_interleaved(
        {name: partial(measure_command, job, output=output_path) for name, job in jobs.items()},
        rounds,
    )
    merge = ["ngrammerge", "--method=model_merge", "--normalize", f"--ofile={peer_output_path}"]
    merge_cost = measure_command([*merge, f"{even}.fst", f"{odd}.fst"], output=peer_output_path)
    shrink = ["ngramshrink", "--method=relative_entropy", f"--theta={PRUNING_THRESHOLD}"]
    shrink_cost = measure_command(
        [*shrink, f"{full}.fst", peer_output_path], output=peer_output_path
    )
    return [
        BenchmarkRow(
            "`mix` the models of two halves",
            "`ngrammerge`",
            costs["mix"].seconds,
            merge_cost.seconds,
            "s",
            3,
        ),
        BenchmarkRow(
            "`prune`", "`ngramshrink`", costs["prune"].seconds, shrink_cost.seconds, "s", 3
        ),
    ]


if __name__ == "__main__":
    main()
