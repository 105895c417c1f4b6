"""All pairs and ranks of many systems, as whole processes. See docs/benchmarks.md."""

import argparse
import compileall
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from corpora import get_data_directory
from measuring import (
    TALLYGRAM,
    BenchmarkRow,
    measure_command,
    measure_interleaved,
    print_comparison_table,
)

import tallygram as tg

ITEM_COUNT, CLASS_COUNT = 1000, 10
MAX_READING_MULTIPLE = 3  # The leaderboard's time over the time that pandas takes to read it.
MAX_GROWTH = 25  # The time for 100 systems over that for 10, which have 110 times fewer pairs.


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    compileall.compile_dir(Path(tg.__file__).parent, quiet=1)  # Byte-compile, as installation does.
    livebench_path = get_data_directory() / "results/livebench/livebench_13012025.parquet"
    livebench = [*TALLYGRAM, "evaluate", "mean", livebench_path, "--missing", "pairwise"]
    with tempfile.TemporaryDirectory() as temporary_directory:
        commands = {
            "pandas": [
                *(sys.executable, "-c", "import pandas, sys; pandas.read_parquet(sys.argv[1])"),
                livebench_path,
            ],
            "pooled": livebench,
            "tasks": [*livebench, "--tasks", "task"],
            **{
                count: [
                    *TALLYGRAM,
                    "evaluate",
                    "f1",
                    write_labels(Path(temporary_directory), count),
                ]
                for count in (10, 100)
            },
        }
        jobs = {name: partial(measure_command, command) for name, command in commands.items()}
        measure_interleaved(jobs, 1)  # Warms the kernel cache.
        seconds = {
            name: cost.seconds for name, cost in measure_interleaved(jobs, options.rounds).items()
        }
    comparisons = [  # The job's title and key, the baseline's title and key, and the minimum ratio.
        (
            "LiveBench, 93 models, `--missing pairwise`",
            "pooled",
            "`pandas.read_parquet` alone",
            "pandas",
            1 / MAX_READING_MULTIPLE,
        ),
        ("The same, with `--tasks task`", "tasks", "`pandas.read_parquet` alone", "pandas", 0),
        (f"Macro F1, 100 systems, {ITEM_COUNT:,} items", 100, "10 systems", 10, 1 / MAX_GROWTH),
    ]
    rows = [
        BenchmarkRow(title, baseline_title, seconds[key], seconds[baseline_key], "s", min_ratio)
        for title, key, baseline_title, baseline_key, min_ratio in comparisons
    ]
    sys.exit(not print_comparison_table("All pairs and ranks", rows))


def write_labels(directory, system_count):
    """Write a table of gold labels and of systems whose accuracies range from 0.6 to 0.9."""
    rng, shape = np.random.default_rng(0), (system_count, ITEM_COUNT)
    gold = rng.integers(CLASS_COUNT, size=ITEM_COUNT)
    is_copied = rng.random(shape) < np.linspace(0.55, 0.89, system_count)[:, None]
    outputs = np.where(is_copied, gold, rng.integers(CLASS_COUNT, size=shape))
    header = ",".join(["gold", *(f"system{index}" for index in range(system_count))])
    path = directory / f"{system_count}.csv"
    np.savetxt(path, np.vstack([gold, outputs]).T, "%d", ",", header=header, comments="")
    return path


if __name__ == "__main__":
    main()
