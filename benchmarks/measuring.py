"""Timing of processes and calls, and Markdown tables of the ratios to a peer."""

import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from statistics import median
from typing import NamedTuple

TALLYGRAM = [sys.executable, "-m", "tallygram"]
LMPLZ_MEMORY_LIMITS = ("200M", "1G", "4G")  # For `lmplz -S`. The fastest depends on the corpus.

# On Linux a child inherits its parent's peak memory, so a small launcher starts the command.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as file:
    print(time.perf_counter() - start, usage.ru_maxrss, file=file)
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    """The wall-clock time and the memory of one run."""

    seconds: float
    megabytes: float  # Peak resident memory.


class BenchmarkRow(NamedTuple):
    """One comparison of tallygram with a peer. Lower values are better."""

    job: str
    peer: str
    value: float
    peer_value: float
    unit: str
    min_ratio: float  # The lowest acceptable `ratio`; 0 for no limit.

    @property
    def ratio(self):
        return self.peer_value / self.value if self.value else math.inf


def require_programs(*programs):
    """Exit unless all `programs` are on PATH."""
    if missing := [program for program in programs if not shutil.which(program)]:
        sys.exit(f"These programs are not on PATH: {', '.join(missing)}. See docs/benchmarks.md.")


def measure_command(command, stdin=None, output=None, env=None, cwd=None, pipe_input=None):
    """Run `command` and return its `Cost`. Exit if it fails.

    `output` is deleted first, so that the time excludes freeing the previous run's file. `stdin` is
    a path to redirect from. `pipe_input` is a path whose content is piped to the command instead.
    """
    if output is not None:
        output.unlink(missing_ok=True)
    with tempfile.NamedTemporaryFile("r") as report, open(stdin or os.devnull, "rb") as source:
        process = subprocess.run(
            [sys.executable, "-S", "-c", _LAUNCHER, report.name, *map(str, command)],
            **({"input": pipe_input.read_bytes()} if pipe_input else {"stdin": source}),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=os.environ | (env or {}),
            cwd=cwd,
        )
        if process.returncode:
            sys.exit(f"{command} failed:\n{process.stderr.decode()[-2000:]}")
        seconds, max_rss = map(float, report.read().split())
    bytes_per_rss_unit = 1 if sys.platform == "darwin" else 1024
    return Cost(seconds, max_rss * bytes_per_rss_unit / 1e6)


def time_call(function):
    """Return the `Cost` of calling `function`, excluding the deallocation of its result."""
    start = time.perf_counter()
    result = function()
    seconds = time.perf_counter() - start
    del result
    return Cost(seconds, 0.0)


def measure_interleaved(jobs, rounds):
    """Return each job's median time and peak memory over `rounds` runs.

    `jobs` maps names to functions that return a `Cost`. They alternate, so that a change in the
    machine's speed affects all of them equally.
    """
    costs = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            costs[name].append(job())
    return {
        name: Cost(median(cost.seconds for cost in runs), max(cost.megabytes for cost in runs))
        for name, runs in costs.items()
    }


def print_comparison_table(title, rows):
    """Print a Markdown table, and return whether every row reaches its `min_ratio`."""
    cells = [
        [
            row.job,
            row.peer,
            *(format_value(number, row.unit) for number in (row.value, row.peer_value)),
            f"{row.ratio:.{1 if row.ratio >= 1 else 2}f}x"
            + format_missed_marker(row.ratio < row.min_ratio),
            f"{round(row.min_ratio, 2):g}x" if row.min_ratio else "",
        ]
        for row in rows
    ]
    print_markdown_table(
        title,
        ["Job", "Peer", "tallygram", "Peer's value", "Ratio", "Minimum ratio"],
        cells,
        text_column_count=2,
    )
    return all(row.ratio >= row.min_ratio for row in rows)


def print_markdown_table(title, headings, rows, text_column_count=1):
    """Print a table whose columns after the first `text_column_count` are right-aligned."""
    separator_line = "|---" * text_column_count + "|--:" * (len(headings) - text_column_count) + "|"
    header_line, *body = (f"| {' | '.join(cells)} |" for cells in [headings, *rows])
    print(f"\n### {title}\n", header_line, separator_line, *body, sep="\n", flush=True)


def format_missed_marker(is_missed):
    """Return the suffix that marks a value outside its limit."""
    return " **missed**" if is_missed else ""


def format_value(value, unit):
    """Format `value` with 3 significant digits, or 2 if it is at most 1."""
    return f"{float(f'{value:.3g}' if value > 1 else f'{value:.2g}'):g} {unit}"
