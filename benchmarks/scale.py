"""Training under a memory limit against lmplz, and on two workers against one.

See docs/scale.md.
"""

import argparse
import math
import os
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import median

from corpora import make_corpus, write_enlarged_corpus
from measuring import (
    TALLYGRAM,
    BenchmarkRow,
    measure_command,
    measure_interleaved,
    print_comparison_table,
    require_programs,
)
lazy from distributed import get_task_stream

lazy from tallygram.execution.cluster_connection import connect_client

ORDER = 5
LARGE_WORD_COUNT = 130_000_000
CLUSTER_WORD_COUNT = 50_000_000
PARTS = ("english", "large", "cluster")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument(
        "--rounds", type=int, default=3, help="runs per job; the large text runs once"
    )
    options = parser.parse_args()
    passed = True
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        english, test, _ = make_corpus("english", directory)
        if {"english", "large"} & set(options.part):
            require_programs("lmplz")
            run_train(english, directory, "500M")  # Warms the kernel cache.
            english_rows = benchmark_memory_limit(english, directory, 500, options.rounds)
            passed &= print_comparison_table("English", english_rows)
        if "large" in options.part:
            passed &= print_comparison_table(
                "A large text", benchmark_large_text(english, directory, english_rows[0].value)
            )
        if "cluster" in options.part:
            write_enlarged_corpus(
                english, cluster_text := directory / "enlarged.txt", CLUSTER_WORD_COUNT
            )
            passed &= print_comparison_table(
                "Dask", benchmark_cluster(cluster_text, test, directory, options.rounds)
            )
    sys.exit(not passed)


def run_train(text, directory, memory, *options, env=None):
    output = directory / "tallygram.arpa"
    command = [*TALLYGRAM, "train", text, "--order", ORDER, "-o", output, "--memory", memory]
    return measure_command([*command, *options], output=output, env=env)


def benchmark_memory_limit(text, directory, megabytes, rounds):
    memory = f"{megabytes}M" if megabytes < 1000 else f"{megabytes // 1000}G"
    (temporary := directory / "temporary").mkdir(exist_ok=True)
    arpa, disk_samples = directory / "peer.arpa", {"tallygram": [0], "peer": [0]}

    def run_tallygram():
        with monitor_disk_usage(temporary, disk_samples["tallygram"]):
            return run_train(text, directory, memory, "--temp-dir", temporary)

    def run_lmplz():
        options = ["-o", ORDER, "-S", memory, "-T", f"{temporary}/", "--text", text, "--arpa", arpa]
        with monitor_disk_usage(temporary, disk_samples["peer"]):
            return measure_command(["lmplz", *options, "--discount_fallback"], output=arpa)

    cost, peer_cost = measure_interleaved(
        {"tallygram": run_tallygram, "peer": run_lmplz}, rounds
    ).values()
    if read_ngram_counts(arpa) != read_ngram_counts(directory / "tallygram.arpa"):
        sys.exit("The models differ in size, so their times cannot be compared.")
    print(f"\nN-grams: {read_ngram_counts(arpa)}. ARPA: {arpa.stat().st_size / 1e9:.2f} GB.")
    peer_name = f"`lmplz -S {memory}`"
    gigabytes = (max(sizes) / 1e9 for sizes in disk_samples.values())
    return [
        BenchmarkRow(
            f"Text to ARPA, `--memory {memory}`", peer_name, cost.seconds, peer_cost.seconds, "s", 2
        ),
        BenchmarkRow("Peak memory", "the memory limit", cost.megabytes, megabytes, "MB", 1),
        BenchmarkRow("Peak temporary disk", peer_name, *gigabytes, "GB", 1),
    ]


def benchmark_large_text(english, directory, english_seconds):
    half, text = directory / "half.txt", directory / "enlarged.txt"
    lines = english.read_bytes().splitlines(keepends=True)
    half.write_bytes(b"".join(lines[: len(lines) // 2]))
    write_enlarged_corpus(english, text, LARGE_WORD_COUNT)
    word_counts = [count_words(path) for path in (half, english, text)]
    ngram_counts = [read_ngram_counts(directory / "tallygram.arpa")]
    run_train(half, directory, "2G")
    ngram_counts.insert(0, read_ngram_counts(directory / "tallygram.arpa"))
    rows = benchmark_memory_limit(text, directory, 2000, rounds=1)
    ngram_counts.append(read_ngram_counts(directory / "tallygram.arpa"))
    print(f"Words: {word_counts[2]:,}. Exponent k per order, where n-grams ~ words^k:")
    for i, description in enumerate(
        ["from half of English to all", "from English to the large text"]
    ):
        exponents = (
            math.log(b / a, word_counts[i + 1] / word_counts[i])
            for a, b in zip(*ngram_counts[i : i + 2], strict=True)
        )
        print(f"  {description}:", *(f"{power:.2f}" for power in exponents))
    ns_per_word = (1e9 * rows[0].value / word_counts[2], 1e9 * english_seconds / word_counts[1])
    return [
        *rows,
        BenchmarkRow("Time per word", "tallygram on English", *ns_per_word, "ns", 1 / 1.5),
    ]


def benchmark_cluster(text, small_text, directory, rounds):
    """Time training on a running cluster of 2 workers and of 1, excluding its start-up.

    The serial fraction is the time in which the single worker has no task.
    """
    idle_fractions = []

    def run_on_cluster(worker_count):
        with connect_client("local", worker_count) as client:
            options = ["1G", "--scheduler", client.scheduler.address]
            credentials = {  # The local cluster accepts only its own temporary certificate.
                "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": client.security.tls_ca_file,
                "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT": client.security.tls_client_cert,
                "DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY": client.security.tls_client_key,
            }
            # Makes each worker load its kernels.
            run_train(small_text, directory, *options, env=credentials)
            os.sync()  # Flushes the previous run's writes.
            with get_task_stream(client) as stream:
                cost = run_train(text, directory, *options, env=credentials)
        print(f"{worker_count} worker(s): {cost.seconds:.1f} s", flush=True)
        spans = [span for task in stream.data for span in task["startstops"]]
        if worker_count == 1:
            idle_fractions.append(
                1 - sum(span["stop"] - span["start"] for span in spans) / cost.seconds
            )
        return cost

    jobs = {worker_count: partial(run_on_cluster, worker_count) for worker_count in (2, 1)}
    seconds = [cost.seconds for cost in measure_interleaved(jobs, rounds).values()]
    print(
        f"\nSerial fraction: {median(idle_fractions):.0%} of one worker's "
        f"time has no task. Amdahl's law gives {2 * seconds[0] / seconds[1] - 1:.0%} for this "
        "speed-up."
    )
    return [BenchmarkRow("Text to ARPA, two workers", "one worker", *seconds, "s", 1.6)]


@contextmanager
def monitor_disk_usage(directory, sizes):
    """Append the disk usage of `directory` to `sizes`, four times a second."""
    stop_event = threading.Event()

    def poll_disk_usage():
        while not stop_event.wait(0.25):
            sizes.append(measure_disk_usage(directory))

    (thread := threading.Thread(target=poll_disk_usage)).start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def measure_disk_usage(directory):
    """Return the bytes allocated in `directory`. lmplz's unlinked files are found through /proc."""
    paths = [os.path.join(root, name) for root, _, names in os.walk(directory) for name in names]
    for link in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (link / "comm").read_text().strip() == "lmplz":
                paths += [fd for fd in (link / "fd").iterdir() if str(directory) in os.readlink(fd)]
    blocks = {}
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            blocks[status.st_ino] = status.st_blocks
    return 512 * sum(blocks.values())


def read_ngram_counts(arpa):
    with open(arpa, "rb") as file:
        return [int(line.split(b"=")[1]) for line in file.readlines(200) if b"ngram " in line[:6]]


def count_words(path):
    with open(path, "rb") as file:
        return sum(
            len(block.split()) for block in iter(lambda: file.read(1 << 20) + file.readline(), b"")
        )


if __name__ == "__main__":
    main()
