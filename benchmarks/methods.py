"""Each smoothing method compared with Kneser-Ney, and with NLTK. See docs/benchmarks.md."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

from corpora import get_data_directory, make_corpus
from measuring import (
    TALLYGRAM,
    BenchmarkRow,
    measure_command,
    measure_interleaved,
    print_comparison_table,
    time_call,
)
from nltk import lm
from nltk.lm.preprocessing import pad_both_ends, padded_everygram_pipeline
from nltk.util import ngrams

import tallygram as tg
from tallygram.lm.training.methods.registry import METHODS

NLTK_MODELS = {
    "mle": lm.MLE,
    "laplace": lm.Laplace,
    "lidstone": partial(lm.Lidstone, 0.01),
    "witten-bell": lm.WittenBellInterpolated,
    "absolute": lm.AbsoluteDiscountingInterpolated,
    "kneser-ney": lm.KneserNeyInterpolated,
}
NLTK_SENTENCE_COUNT = 5  # NLTK's Kneser-Ney would take an hour on the entire test text.


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("training", "nltk"))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    passed = True
    if options.only != "nltk":
        with tempfile.TemporaryDirectory() as temporary_directory:
            rows = benchmark_against_kneser_ney(Path(temporary_directory), options.rounds)
            passed &= print_comparison_table("Training on English, order 5", rows)
    if options.only != "training":
        passed &= print_comparison_table(
            "Austen, compared with NLTK", benchmark_against_nltk(options.rounds)
        )
    sys.exit(not passed)


def benchmark_against_kneser_ney(directory, rounds):
    corpus, output = make_corpus("english", directory), directory / "model.tgm"

    def run_train(*options):
        return measure_command(
            [*TALLYGRAM, "train", *options, "--order", 5, "-o", output], output=output
        )

    jobs, max_slowdowns, warmup_text = {}, {}, get_data_directory() / "austen/dev.txt"
    for name, method in METHODS.items():
        jobs[f"`{name}`"] = partial(run_train, corpus.train, "--method", name)
        max_slowdowns[f"`{name}`"] = 1.5 if method.needs_text == "never" else 2.5
        if method.parameter:
            jobs[f"`{name} --dev`"] = partial(jobs[f"`{name}`"], "--dev", corpus.test)
            max_slowdowns[f"`{name} --dev`"] = 2.5
        run_train(warmup_text, "--method", name, "--dev", corpus.test)  # Warms the kernel cache.
    costs = measure_interleaved(jobs, rounds)
    baseline_seconds = costs.pop("`kneser-ney`").seconds
    return [
        BenchmarkRow(
            job, "`kneser-ney`", cost.seconds, baseline_seconds, "s", 1 / max_slowdowns[job]
        )
        for job, cost in costs.items()
    ]


def benchmark_against_nltk(rounds):
    """Time trigram models. NLTK scores only a few test sentences; tallygram scores them all."""
    train, dev, test = (
        get_data_directory() / f"austen/{part}.txt" for part in ("train", "dev", "test")
    )
    sentences, held_out = (
        [line.split() for line in path.read_text("utf-8").splitlines()] for path in (train, test)
    )

    def fit_nltk_model(make_model):
        model = make_model(3)
        model.fit(*padded_everygram_pipeline(3, sentences))
        return model

    def run_nltk(make_model):
        padded = (pad_both_ends(sentence, 3) for sentence in held_out[:NLTK_SENTENCE_COUNT])
        model = fit_nltk_model(make_model)
        return [
            model.score(ngram[-1], ngram[:-1]) for words in padded for ngram in ngrams(words, 3)
        ]

    def run_tallygram(method):
        return tg.train(sentences, 3, method=method).perplexity(held_out)

    rows = []
    for method, make_model in NLTK_MODELS.items():
        seconds = measure_interleaved(
            {"tallygram": partial(time_call, partial(run_tallygram, method))}, rounds
        )["tallygram"].seconds
        peer_seconds = time_call(partial(run_nltk, make_model)).seconds
        rows.append(
            BenchmarkRow(
                f"Fit and score, `{method}`", "the same in NLTK", seconds, peer_seconds, "s", 20
            )
        )
    compare = [*TALLYGRAM, "compare", train, "--test", test]
    jobs = {
        "`compare`, all methods at orders 1 to 5": partial(measure_command, compare),
        "The same with `--dev`": partial(measure_command, [*compare, "--dev", dev]),
        "nltk": partial(time_call, partial(fit_nltk_model, lm.MLE)),
    }
    measure_command([*compare, "--dev", dev])
    costs = measure_interleaved(jobs, 1)
    peer_seconds = costs.pop("nltk").seconds
    return rows + [
        BenchmarkRow(job, "NLTK fitting one model", cost.seconds, peer_seconds, "s", 0.5)
        for job, cost in costs.items()
    ]


if __name__ == "__main__":
    main()
