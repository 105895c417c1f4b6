"""The index beside tokengrams, infini-gram, fast-gram and rusty-dawg. See docs/benchmarks.md."""

import argparse
import sys
import tempfile
from functools import partial
from itertools import batched, chain
from pathlib import Path

import numpy as np
import tokenizers
from corpora import make_corpus, write_enlarged_corpus
from kenlm_process import PeerProcess
from measuring import (
    TALLYGRAM,
    BenchmarkRow,
    format_missed_marker,
    measure_command,
    measure_interleaved,
    print_comparison_table,
    print_markdown_table,
    time_call,
)

import tallygram as tg

END_ID = 50256  # GPT-2's `<|endoftext|>`.
PHRASE_LENGTHS = (2, 5, 13)
PHRASES_PER_RUN = 20_000
LINES_PER_RUN = 4500
MEMORY_LIMIT_MEGABYTES = 1000

# infini-gram's indexer takes text, so its tokenized files are written here. It then only sorts.
_BUILD_INFINI_GRAM = """
import argparse, os
import numpy as np
from infini_gram import indexing
from fastgram.engine import GramEngine
from infini_gram.engine import InfiniGramEngine

tokens = np.roll(np.fromfile(ids_path, np.uint16), 1)
tokens[starts := np.flatnonzero(tokens == end_id)] = 0xFFFF
os.mkdir(directory)
tokens.tofile(f"{directory}/tokenized.0")
(2 * starts).astype(np.uint64).tofile(f"{directory}/offset.0")
indexing.build_sa(argparse.Namespace(
    save_dir=directory, temp_dir=directory, worker_id=0, shards=1, workers=1, mem=4,
    cpus=os.cpu_count(), token_width=2,
))
fast_gram, infini_gram = GramEngine(directory, end_id), InfiniGramEngine(directory, end_id)
"""
_BUILD_DAWG = """
import numpy as np, rusty_dawg

dawg = rusty_dawg.Dawg()
dawg.build(np.fromfile(ids_path, np.uint16).tolist())

def find_longest_matches(ids):
    state, length, lengths = dawg.get_initial(), 0, []
    for token_id in ids:
        state, length = dawg.transition_and_count(state, token_id, length)
        lengths.append(length)
    return lengths
"""
_BUILD_TOKENGRAMS = "tokengrams.InMemoryIndex.from_token_file(ids_path)"


class Workload:
    """The English corpus as GPT-2 tokens, in a flat uint16 file and in a saved index."""

    def __init__(self, directory, tokenizer_path):
        self.directory, self.tokenizer_path = directory, tokenizer_path
        corpus = make_corpus("english", directory)
        self._tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer_path)).compile()
        self.ids_path, self.index_path = directory / "train.u16", directory / "train.tgi"
        ids = chain.from_iterable([*line, END_ID] for line in self._encode_lines(corpus.train))
        np.fromiter(ids, np.uint16).tofile(self.ids_path)
        self.test_lines = list(self._encode_lines(corpus.test))
        self.build_index().save(self.index_path)
        self.index = tg.load_index(self.index_path)

    def build_index(self):
        ids = np.fromfile(self.ids_path, np.uint16)
        return tg.build_index(ids, tokenizer=self.tokenizer_path, end_id=END_ID)

    def sample_phrases(self, length):
        """Return the distinct n-grams of the test text, in random order."""
        ngrams = {
            tuple(line[start : start + length])
            for line in self.test_lines[: len(self.test_lines) // (1 if length == 2 else 2)]
            for start in range(len(line) - length + 1)
        }
        return np.random.default_rng(0).permutation(np.array(list(ngrams))).tolist()

    def start_peers(self, peer):
        peer.run_statements(
            _BUILD_INFINI_GRAM,
            ids_path=str(self.ids_path),
            end_id=END_ID,
            directory=str(self.directory / "infini-gram"),
        )

    def _encode_lines(self, path):
        for lines in batched(path.read_text("utf-8").split("\n")[:-1], 10_000, strict=False):
            yield from (encoding.ids for encoding in self._tokenizer.encode_batch(list(lines)))


def measure_queries(functions, peer, peer_expressions, queries, queries_per_run, rounds):
    """Return the seconds per query of each function and expression. None sees a query twice."""

    def iterate_runs():
        return map(list, batched(queries, queries_per_run, strict=False))

    def time_function(function, runs):
        return time_call(partial(function, next(runs)))

    def time_peer(expression, runs):
        return peer.time_expression(expression, queries=next(runs))

    shared_runs = iterate_runs()  # The functions share one index, and so the processor's caches.
    jobs = {name: partial(time_function, job, shared_runs) for name, job in functions.items()}
    jobs |= {
        name: partial(time_peer, job, iterate_runs()) for name, job in peer_expressions.items()
    }
    measure_interleaved(jobs, 1)  # Loads the kernels, and maps the files' pages.
    costs = measure_interleaved(jobs, rounds)
    return {name: cost.seconds / queries_per_run for name, cost in costs.items()}


def compare_with_fastest(job, seconds, peer_names, scale, min_ratio):
    fastest = min(peer_names, key=seconds.get)
    return BenchmarkRow(
        job, fastest, scale * seconds[job], scale * seconds[fastest], "µs", min_ratio
    )


def benchmark_counts(directory, options):
    workload = Workload(directory, options.tokenizer)
    index = workload.index
    with PeerProcess() as peer:
        workload.start_peers(peer)
        peer.run_statements(f"import tokengrams; in_memory = {_BUILD_TOKENGRAMS}")
        jobs = {
            "tallygram": partial(time_call, workload.build_index),
            "tokengrams": partial(peer.time_expression, _BUILD_TOKENGRAMS),
        }
        seconds = [cost.seconds for cost in measure_interleaved(jobs, options.rounds).values()]
        rows = [BenchmarkRow("Build from ids", "tokengrams", *seconds, "s", 1.5)]
        peer_bytes = sum(path.stat().st_size for path in (directory / "infini-gram").iterdir())
        token_count = index.tokens + index.documents
        sizes = [size / token_count for size in (workload.index_path.stat().st_size, peer_bytes)]
        rows.append(BenchmarkRow("File size per token", "infini-gram", *sizes, "B", 1))
        peer_loops = {
            "tokengrams": "[in_memory.count(query) for query in queries]",
            "fast-gram": "[fast_gram.count(query)['count'] for query in queries]",
        }
        for length in PHRASE_LENGTHS:
            phrases = workload.sample_phrases(length)
            single_job = f"One count per call, {length} tokens"
            batch_job = f"Counts in a batch, one thread, {length} tokens"
            functions = {
                single_job: lambda queries: [index.count(query) for query in queries],
                batch_job: partial(index.count_batch, threads=1),
            }
            seconds = measure_queries(
                functions, peer, peer_loops, phrases, PHRASES_PER_RUN, options.rounds
            )
            rows.append(compare_with_fastest(single_job, seconds, peer_loops, 1e6, 1))
            rows.append(compare_with_fastest(batch_job, seconds, peer_loops, 1e6, 5))
            peer.run_statements("", queries=(sample := phrases[:PHRASES_PER_RUN]))
            for name, loop in peer_loops.items():
                if peer.evaluate_expression(loop) != index.count_batch(sample).tolist():
                    sys.exit(f"The counts of {length}-grams differ from those of {name}.")
    return print_comparison_table("Building and counting", rows)


def benchmark_matches(directory, options):
    workload = Workload(directory, options.tokenizer)
    index, lines = workload.index, workload.test_lines
    peer_loops = {
        "rusty-dawg": "[find_longest_matches(query) for query in queries]",
        "fast-gram": "[fast_gram.creativity(query) for query in queries]",
    }
    functions = {
        "Longest match per token, one line per call": lambda queries: [
            index.find_longest_matches(query) for query in queries
        ],
        "Longest match per token, in a batch, one thread": partial(
            index.find_longest_matches_batch, threads=1
        ),
    }
    with PeerProcess() as peer:
        workload.start_peers(peer)
        peer.run_statements(_BUILD_DAWG)
        seconds = measure_queries(functions, peer, peer_loops, lines, LINES_PER_RUN, options.rounds)
        peer.run_statements("", queries=(sample := lines[:LINES_PER_RUN]))
        if peer.evaluate_expression(peer_loops["rusty-dawg"]) != [
            index.find_longest_matches(line) for line in sample
        ]:
            sys.exit("The longest matches differ from those of rusty-dawg.")
    scale = 1e6 * len(lines) / sum(map(len, lines))
    rows = [compare_with_fastest(job, seconds, peer_loops, scale, 5) for job in functions]
    return print_comparison_table("Longest matches", rows)


def benchmark_scale(directory, options):
    """Index the corpus, and ten times as much text under a memory limit, by command."""
    small_path, output = make_corpus("english", directory).train, directory / "corpus.tgi"
    word_count = len(small_path.read_bytes().split())
    write_enlarged_corpus(small_path, large_path := directory / "large.txt", 10 * word_count)
    (repeated_path := directory / "repeated.txt").write_text(
        "one line of twelve words that is repeated and has no other\n" * 1_000_000
    )
    command = [*TALLYGRAM, "index", "--memory", f"{MEMORY_LIMIT_MEGABYTES}M", "-o", output]
    measure_command([*command, small_path], output=output)  # Compiles the kernels.
    texts = {"English": small_path, "Ten times as much": large_path, "One line": repeated_path}
    rows, base_nanoseconds, passed = [], None, True
    for name, path in texts.items():
        job = partial(measure_command, [*command, path], output=output)
        cost = measure_interleaved({name: job}, 1 if path == large_path else options.rounds)[name]
        index = tg.load_index(output)
        nanoseconds = 1e9 * cost.seconds / index.tokens
        base_nanoseconds = base_nanoseconds or nanoseconds
        is_slow = nanoseconds > 1.5 * base_nanoseconds
        exceeds_limit = cost.megabytes > MEMORY_LIMIT_MEGABYTES
        passed &= not (is_slow or exceeds_limit)
        rows.append(
            [
                name,
                f"{index.tokens:,}",
                str(index.shards),
                f"{cost.seconds:.1f} s",
                f"{nanoseconds:.0f} ns{format_missed_marker(is_slow)}",
                f"{cost.megabytes:.0f} MB{format_missed_marker(exceeds_limit)}",
            ]
        )
    headings = ["Text", "Tokens", "Shards", "Time", "Per token", "Peak memory"]
    print_markdown_table("The index command with --memory 1G", headings, rows)
    return passed


PARTS = {"counts": benchmark_counts, "matches": benchmark_matches, "scale": benchmark_scale}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizer", type=Path, help="GPT-2's tokenizer.json")
    parser.add_argument("--part", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=int, choices=range(1, 6), default=3, help="runs per job")
    options = parser.parse_args()
    passed = True
    for part in options.part:
        with tempfile.TemporaryDirectory() as directory:
            passed &= PARTS[part](Path(directory), options)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
