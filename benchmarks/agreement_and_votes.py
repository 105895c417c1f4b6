"""`rank`, `agreement` and ROUGE against their peers, as Python calls. See docs/benchmarks.md."""

import argparse
import random
from functools import partial

import evalica
import krippendorff
import numpy as np
import pandas as pd
from corpora import get_data_directory
from measuring import BenchmarkRow, measure_interleaved, print_comparison_table, time_call
from rouge_score.rouge_scorer import RougeScorer

import tallygram as tg

RESAMPLE_COUNT, ITEM_COUNT = 1000, 100_000
TIMED_ALPHA_RESAMPLE_COUNT = 20  # The peer's time is scaled from these to `RESAMPLE_COUNT`.
SUMMARY_WORD_COUNT = 10  # About the length of a headline, which is the peer's fastest case.


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="of tallygram; peers run once")
    rounds = parser.parse_args().rounds
    rows = [benchmark_rank(rounds), benchmark_alpha(rounds), *benchmark_rouge(rounds)]
    raise SystemExit(not print_comparison_table("Votes, agreement and ROUGE", rows))


def time_after_warm_up(function, rounds):
    """Return the median seconds of `function`, after a run that imports and compiles."""
    function()
    return measure_interleaved({"call": partial(time_call, function)}, rounds)["call"].seconds


def benchmark_rank(rounds):
    """tallygram's time includes reading the compressed file, and the peer's does not."""
    path = get_data_directory() / "results/votes/llmfao.csv.xz"
    frame = pd.read_csv(path)
    winners = frame.winner.map(
        {"left": evalica.Winner.X, "right": evalica.Winner.Y, "tie": evalica.Winner.Draw}
    )
    bootstrap = partial(
        evalica.bootstrap,
        evalica.bradley_terry,
        frame.left,
        frame.right,
        winners,
        n_resamples=RESAMPLE_COUNT,
        bootstrap_method="percentile",
    )
    return BenchmarkRow(
        f"`rank` of {len(frame):,} votes, with intervals by prompt, voter and pair",
        "evalica, 1,000 resamples",
        time_after_warm_up(partial(tg.rank, path), rounds),
        time_call(bootstrap).seconds,
        "s",
        min_ratio=50,
    )


def benchmark_alpha(rounds):
    rng = np.random.default_rng(0)
    noisy_grades = rng.integers(1, 6, ITEM_COUNT) + rng.normal(size=(3, ITEM_COUNT))
    ratings = np.where(rng.random((3, ITEM_COUNT)) < 0.1, np.nan, noisy_grades.round().clip(1, 5))

    def resample_alpha():
        for _ in range(TIMED_ALPHA_RESAMPLE_COUNT):
            indices = rng.integers(ITEM_COUNT, size=ITEM_COUNT)
            krippendorff.alpha(ratings[:, indices], level_of_measurement="ordinal")

    return BenchmarkRow(
        "Ordinal alpha and kappa of 100,000 items by 3 annotators, with intervals",
        f"krippendorff, 1,000 resamples (scaled from {TIMED_ALPHA_RESAMPLE_COUNT})",
        time_after_warm_up(partial(tg.agreement, ratings, level="ordinal"), rounds),
        time_call(resample_alpha).seconds * RESAMPLE_COUNT / TIMED_ALPHA_RESAMPLE_COUNT,
        "s",
        min_ratio=50,
    )


def benchmark_rouge(rounds):
    """Each pair is the same window of words in a reference translation and in a system's."""
    directory, rng = get_data_directory() / "eval/mt", random.Random(0)
    texts = [(directory / name).read_text("utf-8").splitlines() for name in ("ref.txt", "sys1.txt")]
    sentence_pairs = [(a.split(), b.split()) for a, b in zip(*texts, strict=True)]
    gold, output = [], []
    for reference, hypothesis in rng.choices(sentence_pairs, k=ITEM_COUNT):
        start = rng.randrange(max(len(reference) - SUMMARY_WORD_COUNT, 1))
        gold.append(" ".join(reference[start : start + SUMMARY_WORD_COUNT]))
        output.append(" ".join(hypothesis[start : start + SUMMARY_WORD_COUNT]))

    def score_with_tallygram(metrics, stem):
        return [tg.evaluate(metric, gold, output, stem=stem, threads=1) for metric in metrics]

    def score_with_peer(metrics, stem):
        return list(map(RougeScorer(metrics, use_stemmer=stem).score, gold, output, strict=True))

    for metrics, stem in [
        (["rouge1"], False),
        (["rougeL"], False),
        (["rouge1", "rouge2", "rougeL"], False),
        (["rouge2"], True),
    ]:
        names = ", ".join(f"`{metric}`" for metric in metrics) + (", stemmed," if stem else "")
        yield BenchmarkRow(
            f"{names} of 100,000 pairs, with intervals, one thread",
            "rouge-score, scores only",
            time_after_warm_up(partial(score_with_tallygram, metrics, stem), rounds),
            time_call(partial(score_with_peer, metrics, stem)).seconds,
            "s",
            min_ratio=3,
        )


if __name__ == "__main__":
    main()
