"""The KenLM-compatible files, module and commands, against KenLM's. See docs/migration.md."""

import argparse
import compileall
import importlib.util
import sys
import tempfile
from functools import partial
from pathlib import Path

from against_kenlm import ORDER
from corpora import make_corpus
from kenlm_process import KenlmProcess, get_peer_python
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
from speech import LABELS, make_noisy_logits, select_sentences

import tallygram as tg
import tallygram.kenlm

LAYOUTS = {"probing": [], "trie": ["trie"], "smallest trie": ["-q", 8, "-b", 8, "-a", 22, "trie"]}
MIN_BATCH_RATIOS = {"probing": 1.5, "trie": 1.2, "smallest trie": 1.2}
BOUND_SCORE_LOOP = "[score(line) for line in lines]"  # The peer's equivalent of `score_lines`.

# Both processes run this, each with its own `kenlm`.
DECODER_SETUP = """
import gc, sys
import numpy as np

sys.modules["kenlm"] = kenlm
from pyctcdecode import build_ctcdecoder

decoder = build_ctcdecoder(labels, path, unigrams)
utterances, transcripts = [np.array(logits, np.float32) for logits in utterances], []
decoder.decode(utterances.pop(0))
gc.freeze()  # Otherwise a garbage collection would traverse the decoder's trie while timed.
"""
DECODE_UTTERANCE = "transcripts.append(decoder.decode(utterances[index]))"


def main():
    parts = {
        "building": benchmark_building,
        "scoring": benchmark_scoring,
        "querying": benchmark_querying,
        "decoding": benchmark_decoding,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cache-directory", type=Path, help="store KenLM's models here for reuse")
    options = parser.parse_args()
    require_programs("lmplz", "build_binary", "query")
    get_peer_python()
    if "decoding" in options.only and not importlib.util.find_spec("pyctcdecode"):
        sys.exit("Install pyctcdecode first. See docs/migration.md.")

    compileall.compile_dir(Path(tg.__file__).parent, quiet=1)  # Byte-compile, as installation does.
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = options.cache_directory or Path(temporary_directory)
        corpus = make_corpus("english", directory)
        build_peer_models(corpus, directory)
        rows = [
            row for part in options.only for row in parts[part](corpus, directory, options.rounds)
        ]
    sys.exit(not print_comparison_table("Replacing KenLM", rows))


def build_peer_models(corpus, directory):
    arpa = directory / "peer.arpa"
    if not arpa.exists():
        measure_command(
            ["lmplz", "-o", ORDER, "-S", "4G", "-T", directory, "--arpa", arpa], corpus.train
        )
    for name, flags in LAYOUTS.items():
        if not (directory / name).exists():
            measure_command(["build_binary", "-S", "2G", *flags, arpa, directory / name])


def benchmark_building(corpus, directory, rounds):
    arpa, binary = directory / "built.arpa", directory / "built.bin"

    def run_lmplz(prefix, memory):
        flags = ["-o", ORDER, "-S", memory, "-T", directory, "--arpa", arpa]
        return measure_command([*prefix, "lmplz", *flags], corpus.train, output=arpa)

    def run_build_binary(prefix):
        return measure_command([*prefix, "build_binary", arpa, binary], output=binary)

    memory = min(LMPLZ_MEMORY_LIMITS, key=partial(run_lmplz, []))
    # Warms the kernel cache.
    run_lmplz(TALLYGRAM, memory)
    run_build_binary(TALLYGRAM)
    jobs = {}
    for tool, prefix in [("tallygram", TALLYGRAM), ("peer", [])]:
        jobs[tool, "lmplz"] = partial(run_lmplz, prefix, memory)
        jobs[tool, "build_binary"] = partial(run_build_binary, prefix)
    seconds = [cost.seconds for cost in measure_interleaved(jobs, rounds).values()]
    tallygram_seconds, peer_seconds = seconds[:2], seconds[2:]
    return [
        BenchmarkRow(
            "`lmplz`", f"`lmplz -S {memory}`", tallygram_seconds[0], peer_seconds[0], "s", 1
        ),
        BenchmarkRow(
            "`build_binary`", "`build_binary`", tallygram_seconds[1], peer_seconds[1], "s", 1
        ),
        BenchmarkRow(
            "`lmplz`, then `build_binary`",
            "the same",
            sum(tallygram_seconds),
            sum(peer_seconds),
            "s",
            3,
        ),
    ]


def benchmark_scoring(corpus, directory, rounds):
    lines = corpus.test.read_text(encoding="utf-8").split("\n")[:-1]
    token_count, rows = sum(len(line.encode().split()) + 1 for line in lines), []
    for name, min_ratio in MIN_BATCH_RATIOS.items():
        path = str(directory / name)
        calls = {
            "batch": partial(tg.load(path).score_batch, lines, threads=1),
            "module": partial(score_lines, tallygram.kenlm.Model(path).score, lines),
        }
        with KenlmProcess() as peer:
            peer.load_model(path, lines=lines)
            peer.run_statements("score = model.score")
            totals = [sum(peer.evaluate_expression(BOUND_SCORE_LOOP))]
            totals += [sum(call()) for call in calls.values()]
            if max(totals) - min(totals) > 1e-6 * abs(totals[0]):
                sys.exit(f"The scores differ, so their times cannot be compared: {totals}")
            jobs = {"peer": partial(peer.time_expression, BOUND_SCORE_LOOP)}
            jobs |= {key: partial(time_call, call) for key, call in calls.items()}
            costs = measure_interleaved(jobs, 3 * rounds)
        peer_ns, batch_ns, module_ns = (1e9 * cost.seconds / token_count for cost in costs.values())
        peer_name = "a `kenlm` loop"
        rows.append(
            BenchmarkRow(
                f"`score_batch`, one thread, {name}",
                peer_name,
                batch_ns,
                peer_ns,
                "ns/token",
                min_ratio,
            )
        )
        rows.append(
            BenchmarkRow(
                f"`tallygram.kenlm`'s `score`, {name}", peer_name, module_ns, peer_ns, "ns/token", 1
            )
        )
    return rows


def score_lines(score, lines):
    return [score(line) for line in lines]


def benchmark_querying(corpus, directory, rounds):
    rows = []
    for name, text, round_count in [
        ("test", corpus.test, 3 * rounds),
        ("training", corpus.full_train, rounds),
    ]:
        jobs = {}
        for tool, prefix in [("tallygram", TALLYGRAM), ("peer", [])]:
            output = directory / f"{tool}.scores"
            command = ["sh", "-c", '"$@" > "$0"', output, *prefix, "query", directory / "probing"]
            jobs[output] = partial(measure_command, command, text, output=output)
            jobs[output]()
        actual, expected = (path.read_bytes().rpartition(b"Perplexity incl")[0] for path in jobs)
        if actual != expected:
            sys.exit("The outputs differ, so their times cannot be compared.")
        seconds = (cost.seconds for cost in measure_interleaved(jobs, round_count).values())
        rows.append(
            BenchmarkRow(f"`query`, each word of the {name} text", "`query`", *seconds, "s", 1.5)
        )
    return rows


def benchmark_decoding(corpus, directory, rounds):
    """Time both decoders, alternating per utterance so that changes in machine load cancel."""
    path, lines = str(directory / "probing"), corpus.test.read_text(encoding="utf-8").split("\n")
    utterances = [
        logits.tolist() for logits in make_noisy_logits(select_sentences(lines, 60 * rounds))
    ]
    unigrams = list(tg.load(path).vocabulary)
    variables = {"labels": LABELS, "path": path, "unigrams": unigrams, "utterances": utterances}
    namespace = {"kenlm": tallygram.kenlm, **variables}
    exec(DECODER_SETUP, namespace)
    code = compile(DECODE_UTTERANCE, "<benchmark>", "eval")
    seconds = peer_seconds = 0.0
    with KenlmProcess() as peer:
        peer.run_statements(DECODER_SETUP, **variables)
        for index in range(len(namespace["utterances"])):
            namespace["index"] = index
            seconds += time_call(partial(eval, code, namespace)).seconds
            peer_seconds += peer.time_expression(DECODE_UTTERANCE, index=index).seconds
        if namespace["transcripts"] != peer.evaluate_expression("transcripts"):
            sys.exit("The transcripts differ, so their times cannot be compared.")
    job = "pyctcdecode's decoding"
    return [BenchmarkRow(job, "the same on `kenlm`", seconds, peer_seconds, "s", 1 / 1.05)]


if __name__ == "__main__":
    main()
