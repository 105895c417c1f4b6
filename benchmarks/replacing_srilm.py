"""SRILM's commands, against tallygram's own for the same job. See docs/srilm.md."""

import argparse
import compileall
import sys
import tempfile
from functools import partial
from pathlib import Path

from against_kenlm import ORDER
from corpora import make_corpus
from measuring import (
    TALLYGRAM,
    BenchmarkRow,
    measure_command,
    measure_interleaved,
    print_comparison_table,
)

import tallygram as tg

MIN_RATIO = 1 / 1.5  # A compatible command may take at most 1.5 times as long.
NO_CUTOFF_FLAGS = [word for order in range(3, ORDER + 1) for word in (f"-gt{order}min", 1)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    compileall.compile_dir(Path(tg.__file__).parent, quiet=1)  # Byte-compile, as installation does.
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        corpus = make_corpus("english", directory)
        rows = [
            *benchmark_training(corpus, directory / "model.arpa", options.rounds),
            benchmark_scoring(corpus, directory / "model.arpa", options.rounds),
        ]
    sys.exit(not print_comparison_table("Replacing SRILM", rows))


def benchmark_training(corpus, model_path, rounds):
    """Time each command. The model that remains at `model_path` has SRILM's default cutoffs."""
    ngram_count = ["ngram-count", "-text", corpus.train, "-order", ORDER, "-lm", model_path]
    ngram_count += ["-kndiscount", "-interpolate"]
    commands = {
        "train": ["train", corpus.train, "--order", ORDER, "-o", model_path],
        "`ngram-count`, without cutoffs": [*ngram_count, *NO_CUTOFF_FLAGS],
        "`ngram-count`": ngram_count,
    }
    costs = measure_commands(commands, rounds, output=model_path)
    train_cost = costs.pop("train")
    return [
        BenchmarkRow(job, "`train`", cost.seconds, train_cost.seconds, "s", MIN_RATIO)
        for job, cost in costs.items()
    ]


def benchmark_scoring(corpus, model_path, rounds):
    commands = {
        "ngram": ["ngram", "-order", ORDER, "-lm", model_path, "-ppl", corpus.test],
        "perplexity": ["perplexity", model_path, corpus.test],
    }
    seconds = [cost.seconds for cost in measure_commands(commands, rounds).values()]
    return BenchmarkRow("`ngram -ppl`", "`perplexity`", *seconds, "s", MIN_RATIO)


def measure_commands(commands, rounds, output=None):
    """Return the `Cost` of each tallygram command line in the mapping `commands`."""
    jobs = {
        name: partial(measure_command, [*TALLYGRAM, *arguments], output=output)
        for name, arguments in commands.items()
    }
    return measure_interleaved(jobs, rounds)


if __name__ == "__main__":
    main()
