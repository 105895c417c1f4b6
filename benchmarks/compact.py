"""Compact and quantized files, compared with KenLM's trie. See docs/formats.md."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

from corpora import CORPUS_VARIANTS, make_corpus
from kenlm_process import SCORE_LOOP, KenlmProcess, get_peer_python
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
MAX_PERPLEXITY_CHANGE = 0.01
VARIANTS = {  # The options of `tallygram convert`, and the equivalent ones of `build_binary`.
    "compact": (["--compact"], ["trie"]),
    "quantized": (["--quantize", "8"], ["-q", "8", "-b", "8", "-a", "22", "trie"]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", nargs="+", choices=CORPUS_VARIANTS, default=["english"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--cache-directory",
        type=Path,
        help="store the models here, and reuse them in later runs",
    )
    options = parser.parse_args()
    require_programs("build_binary")
    get_peer_python()

    passed = True
    for corpus_variant in options.corpus:
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = (options.cache_directory or Path(temporary_directory)) / corpus_variant
            directory.mkdir(parents=True, exist_ok=True)
            passed &= benchmark_corpus(
                corpus_variant,
                make_corpus(corpus_variant, Path(temporary_directory)),
                directory,
                options.rounds,
            )
    sys.exit(not passed)


def benchmark_corpus(corpus_variant, corpus, directory, rounds):
    if not (unpacked_path := directory / "unpacked.tgm").exists():
        measure_command([*TALLYGRAM, "train", corpus.train, "--order", ORDER, "-o", unpacked_path])
    lines = corpus.test.read_text(encoding="utf-8").split("\n")[:-1]
    model, passed = tg.load(unpacked_path), True
    unpacked_result = model.perplexity(lines)
    for variant, (options, _) in VARIANTS.items():
        rows = benchmark_building(variant, directory) + benchmark_scoring(
            variant, directory, lines, unpacked_result.tokens, rounds
        )
        passed &= print_comparison_table(
            f"{CORPUS_VARIANTS[corpus_variant]}: `{' '.join(options)}`", rows
        )
        change, peer_change = (
            tg.load(directory / f"{variant}.{suffix}").perplexity(lines).perplexity
            / unpacked_result.perplexity
            - 1
            for suffix in ("tgm", "trie")
        )
        print(f"\nPerplexity changes by {change:+.3%}, and KenLM's by {peer_change:+.3%}.")
        open_cost = time_call(
            lambda variant=variant: tg.load(directory / f"{variant}.tgm").score(lines[0])
        )
        print(f"Opening the file and scoring a line take {1e3 * open_cost.seconds:.1f} ms.")
        passed &= abs(change) < MAX_PERPLEXITY_CHANGE if variant == "quantized" else change == 0

    levels = tg.load(directory / "compact.tgm")._loaded.stored.model.levels
    structure_bytes = sum(
        array.nbytes
        for level in levels
        for array in (
            *level.keys[1:],
            level.skip_index,
            level.child_offsets.block_offsets,
            *level.child_offsets.end_offsets[1:],
        )
    )
    seconds = measure_interleaved(
        {"unpacked": partial(time_call, lambda: model.score_batch(lines, threads=1))}, rounds
    )
    print(
        f"\nKeys and pointers take {structure_bytes / sum(model.ngram_counts):.2f} bytes for each "
        f"of {sum(model.ngram_counts):,} n-grams. The unpacked file has "
        f"{unpacked_path.stat().st_size / 1e6:.0f} MB, and scores batches at "
        f"{1e9 * seconds['unpacked'].seconds / unpacked_result.tokens:.0f} ns/token."
    )
    return passed


def benchmark_building(variant, directory):
    """Time each build once, since KenLM is slow. Skip the timing if KenLM's trie already exists."""
    options, flags = VARIANTS[variant]
    arpa, model_path, trie_path = (
        directory / "model.arpa",
        directory / f"{variant}.tgm",
        directory / f"{variant}.trie",
    )
    convert = [*TALLYGRAM, "convert", "-o", model_path, *options]
    if not model_path.exists():
        measure_command([*convert, directory / "unpacked.tgm"])  # This also warms the kernel cache.
    if trie_path.exists():
        return []
    if not arpa.exists():
        measure_command([*TALLYGRAM, "convert", directory / "unpacked.tgm", "-o", arpa])
        measure_command([*convert, arpa])
    costs = (
        measure_command([*convert, arpa], output=model_path),
        measure_command(["build_binary", *flags, arpa, trie_path]),
    )
    return [
        BenchmarkRow("Build from ARPA", "`build_binary`", *(cost.seconds for cost in costs), "s", 1)
    ]


def benchmark_scoring(variant, directory, lines, token_count, rounds):
    paths = directory / f"{variant}.tgm", directory / f"{variant}.trie"
    model = tg.load(paths[0])
    with KenlmProcess() as process:
        process.load_model(paths[1], lines=lines)
        jobs = {
            "kenlm": partial(process.time_expression, SCORE_LOOP),
            "batch": partial(time_call, lambda: model.score_batch(lines, threads=1)),
            "loop": partial(time_call, lambda: [model.score(line) for line in lines]),
        }
        costs = measure_interleaved(jobs, rounds)
    peer_ns, batch_ns, loop_ns = (1e9 * cost.seconds / token_count for cost in costs.values())
    peer_name = f"`build_binary {' '.join(VARIANTS[variant][1])}`"
    return [
        BenchmarkRow("Size", peer_name, *(path.stat().st_size / 1e6 for path in paths), "MB", 1),
        BenchmarkRow(
            "`score_batch`, one thread", "a `kenlm` loop", batch_ns, peer_ns, "ns/token", 1
        ),
        BenchmarkRow(
            "`score`, one sentence per call", "a `kenlm` loop", loop_ns, peer_ns, "ns/token", 1
        ),
    ]


if __name__ == "__main__":
    main()
