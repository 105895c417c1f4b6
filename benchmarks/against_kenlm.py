"""Training, loading, scoring and start-up, compared with KenLM. See docs/benchmarks.md."""

import argparse
import compileall
import sys
import tempfile
from functools import partial
from pathlib import Path

from corpora import CORPUS_VARIANTS, make_corpus
from kenlm_process import SCORE_LOOP, KenlmProcess, get_peer_python
from measuring import (
    LMPLZ_MEMORY_LIMITS,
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--corpus", nargs="+", choices=CORPUS_VARIANTS, default=list(CORPUS_VARIANTS)
    )
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    require_programs("lmplz", "build_binary", "query")
    get_peer_python()

    compileall.compile_dir(Path(tg.__file__).parent, quiet=1)  # Byte-compile, as installation does.
    passed = True
    for corpus_variant in options.corpus:
        with tempfile.TemporaryDirectory() as temporary_directory, KenlmProcess() as peer:
            directory = Path(temporary_directory)
            corpus = make_corpus(corpus_variant, directory)
            rows = benchmark_training(corpus, directory, options.rounds)
            lmplz_seconds = rows[0].peer_value
            rows += benchmark_loading(peer, directory, options.rounds)
            rows += benchmark_scoring(peer, corpus, directory, options.rounds)
            passed &= print_comparison_table(CORPUS_VARIANTS[corpus_variant], rows)
            if corpus_variant == "english":
                passed &= print_comparison_table(
                    "Start-up", benchmark_startup(corpus, directory, lmplz_seconds)
                )
    sys.exit(not passed)


def benchmark_training(corpus, directory, rounds):
    def run_lmplz(memory):
        arpa_path = directory / "peer.arpa"
        options = ["-o", ORDER, "-S", memory, "-T", directory, "--discount_fallback"]
        return measure_command(
            ["lmplz", *options, "--text", corpus.train, "--arpa", arpa_path], output=arpa_path
        )

    def run_train(name):
        output = directory / name
        return measure_command(
            [*TALLYGRAM, "train", corpus.train, "--order", ORDER, "-o", output], output=output
        )

    cost_by_memory_limit = {memory: run_lmplz(memory) for memory in LMPLZ_MEMORY_LIMITS}
    fastest_memory = min(cost_by_memory_limit, key=cost_by_memory_limit.get)
    run_train("tallygram.arpa")  # Warms the kernel cache.
    probing_path = directory / "peer.bin"
    costs = measure_interleaved(
        {
            "lmplz": partial(run_lmplz, fastest_memory),
            "arpa": partial(run_train, "tallygram.arpa"),
            "build": lambda: measure_command(
                ["build_binary", directory / "peer.arpa", probing_path], output=probing_path
            ),
            "native": partial(run_train, "tallygram.tgm"),
        },
        rounds,
    )
    lmplz_seconds, arpa_seconds, build_seconds, native_seconds = (
        cost.seconds for cost in costs.values()
    )
    peak_megabytes = max(costs["arpa"].megabytes, costs["native"].megabytes)
    sizes = [(directory / name).stat().st_size / 1e6 for name in ("tallygram.tgm", "peer.bin")]
    return [
        BenchmarkRow(
            "Text to ARPA", f"`lmplz -S {fastest_memory}`", arpa_seconds, lmplz_seconds, "s", 4
        ),
        BenchmarkRow(
            "Text to a native model",
            "`lmplz`, then `build_binary`",
            native_seconds,
            lmplz_seconds + build_seconds,
            "s",
            7,
        ),
        BenchmarkRow(
            "Peak memory of either",
            "`lmplz -S 4G`",
            peak_megabytes,
            cost_by_memory_limit["4G"].megabytes,
            "MB",
            1,
        ),
        BenchmarkRow("Size of the native file", "KenLM probing", *sizes, "MB", 1),
    ]


def benchmark_loading(peer, directory, rounds):
    peer.run_statements(
        "config = kenlm.Config()\n"
        "config.show_progress, config.arpa_complain = False, kenlm.ARPALoadComplain.NONE"
    )
    rows = []
    for writer, path in [
        ("lmplz's", directory / "peer.arpa"),
        ("tallygram's", directory / "tallygram.arpa"),
    ]:
        job = partial(time_call, lambda path=path: tg.load(path).score("the"))
        peer_job = partial(
            peer.time_expression, "kenlm.Model(path, config).score('the')", path=str(path)
        )
        job()
        costs = measure_interleaved({"tallygram": job, "peer": peer_job}, rounds)
        seconds = (cost.seconds for cost in costs.values())
        rows.append(BenchmarkRow(f"Load {writer} ARPA", "`kenlm.Model`", *seconds, "s", 3))
    return rows


def benchmark_scoring(peer, corpus, directory, rounds):
    model = tg.load(directory / "tallygram.tgm")
    lines = corpus.test.read_text(encoding="utf-8").split("\n")[:-1]
    peer.load_model(directory / "peer.bin", lines=lines)
    calls = {
        "one thread": lambda: model.score_batch(lines, threads=1),
        "two threads": lambda: model.score_batch(lines, threads=2),
        "loop": lambda: [model.score(line) for line in lines],
    }
    totals = [sum(peer.evaluate_expression(SCORE_LOOP)), *(sum(call()) for call in calls.values())]
    if max(totals) - min(totals) > 1e-4 * abs(totals[0]):
        sys.exit(f"The scores differ, so their times cannot be compared: {totals}")
    token_count = model.perplexity(lines).tokens
    jobs = {name: partial(time_call, call) for name, call in calls.items()}
    costs = measure_interleaved(
        {"kenlm": partial(peer.time_expression, SCORE_LOOP), **jobs}, 3 * rounds
    )
    peer_ns, one_thread_ns, two_thread_ns, loop_ns = (
        1e9 * cost.seconds / token_count for cost in costs.values()
    )

    commands = {
        "tallygram": partial(
            measure_command,
            [*TALLYGRAM, "perplexity", directory / "tallygram.tgm", corpus.full_train],
        ),
        "query": partial(
            measure_command, ["query", "-v", "summary", directory / "peer.bin"], corpus.full_train
        ),
    }
    process_seconds = (cost.seconds for cost in measure_interleaved(commands, rounds).values())
    return [
        BenchmarkRow(
            "`score_batch`, one thread", "a `kenlm` loop", one_thread_ns, peer_ns, "ns/token", 2
        ),
        BenchmarkRow(
            "`score_batch`, two threads", "a `kenlm` loop", two_thread_ns, peer_ns, "ns/token", 4
        ),
        BenchmarkRow(
            "`score`, one sentence per call", "a `kenlm` loop", loop_ns, peer_ns, "ns/token", 1
        ),
        BenchmarkRow(
            "`perplexity` of all training text", "`query -v summary`", *process_seconds, "s", 2.5
        ),
    ]


def benchmark_startup(corpus, directory, lmplz_seconds):
    small_text, output = directory / "ten.txt", directory / "ten.arpa"
    small_text.write_bytes(b"".join(corpus.test.read_bytes().splitlines(keepends=True)[:10]))
    train = partial(measure_command, [*TALLYGRAM, "train", small_text, "-o", output], output=output)
    costs = measure_interleaved(
        {
            "help": partial(measure_command, [*TALLYGRAM, "--help"]),
            "numpy": partial(measure_command, [sys.executable, "-c", "import numpy"]),
            "train": train,
            "numba": partial(measure_command, [sys.executable, "-c", "import numba"]),
        },
        rounds=9,
    )
    help_seconds, numpy_seconds, warm_seconds, numba_seconds = (
        cost.seconds for cost in costs.values()
    )
    cold_seconds = train(env={"NUMBA_CACHE_DIR": str(directory / "empty cache")}).seconds
    return [
        BenchmarkRow("`--help`", "`import numpy`", help_seconds, numpy_seconds, "s", 1 / 2),
        BenchmarkRow(
            "Train on ten lines", "`import numba`", warm_seconds, numba_seconds, "s", 1 / 3
        ),
        BenchmarkRow(
            "The same, compiling first", "`lmplz` on English", cold_seconds, lmplz_seconds, "s", 1
        ),
    ]


if __name__ == "__main__":
    main()
