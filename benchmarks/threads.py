"""One thread against two for each long-running command. See docs/benchmarks.md."""

import argparse
import compileall
import sys
import tempfile
from functools import partial
from pathlib import Path

from corpora import make_corpus, write_enlarged_corpus
from measuring import (
    TALLYGRAM,
    format_missed_marker,
    format_value,
    measure_command,
    measure_interleaved,
    print_markdown_table,
)

import tallygram as tg
from tallygram.execution.limits import get_processor_count

ORDER = 5
MIN_SPEEDUP = 1.75
MAX_STARTUP_FRACTION = 0.05  # `MIN_SPEEDUP` applies if start-up is at most this much of the time.
PROJECTED_CORE_COUNT = 16
STARTUP_LINE_COUNT = 200  # Start-up is the time of the same command on this many lines.
# Each command's arguments and output file. The files are those of `write_inputs`.
COMMANDS = {
    "train": (f"text.txt --order {ORDER}", "output.tgm"),
    "convert": ("model.arpa", "output.tgm"),
    "prune": ("model.tgm --threshold 1e-7", "output.tgm"),
    "mix": ("half0.tgm half1.tgm --weights 0.5 0.5", "output.tgm"),
    "filter": ("model.tgm documents.txt", "output.jsonl"),
    "index": ("text.txt", "output.tgi"),
}
DOCUMENT_COPY_COUNT = 3  # `filter` reads the text this many times, since it is the fastest.


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", choices=COMMANDS, default=list(COMMANDS))
    parser.add_argument("--words", type=float, help="enlarge English to this many words")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if get_processor_count() < 2:
        sys.exit("This benchmark needs at least two processors.")
    compileall.compile_dir(Path(tg.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        text_path = make_corpus("english", directory).train
        if options.words:
            write_enlarged_corpus(text_path, text_path, options.words)
        lines = text_path.read_bytes().splitlines(keepends=True)
        write_inputs(directory / "large", lines, options.commands)
        write_inputs(directory / "small", lines[:STARTUP_LINE_COUNT], options.commands)
        rows = [
            format_row(command, **measure_seconds(command, directory, options.rounds))
            for command in options.commands
        ]
    headings = ["Command", "One thread", "Two threads", "Speed-up", "Start-up"]
    headings += ["Serial fraction", f"Projection for {PROJECTED_CORE_COUNT} cores"]
    print_markdown_table("One thread against two", headings, rows)
    print(
        "\nStart-up is a share of the time on one thread. The last two columns exclude it, and "
        "follow from Amdahl's law. The projection is not a measurement."
    )
    return int(any(format_missed_marker(True) in cell for row in rows for cell in row))


def write_inputs(directory, lines, commands):
    """Write the input files of `commands` to a new `directory`."""
    directory.mkdir()
    names = {argument for command in commands for argument in COMMANDS[command][0].split()}
    middle = len(lines) // 2
    lines_by_name = {"text": lines, "half0": lines[:middle], "half1": lines[middle:]}
    lines_by_name["documents"] = lines * DOCUMENT_COPY_COUNT
    for name, file_lines in lines_by_name.items():
        (directory / f"{name}.txt").write_bytes(b"".join(file_lines))
    for name in sorted(name for name in names if name.endswith((".tgm", ".arpa"))):
        text_name = "text.txt" if name.startswith("model") else Path(name).with_suffix(".txt")
        measure_command(
            [*TALLYGRAM, "train", text_name, "--order", ORDER, "-o", name], cwd=directory
        )


def measure_seconds(command, directory, rounds):
    """Return the median seconds of `command`: `startup`, `one_thread` and `two_threads`."""
    arguments, output_name = COMMANDS[command]

    def run_command(size, thread_count):
        output = directory / size / output_name
        argv = [*TALLYGRAM, command, *arguments.split(), "-o", output, "--threads", thread_count]
        return measure_command(argv, output=output, cwd=output.parent)

    run_command("large", 2)  # Compiles the kernels.
    jobs = {
        "startup": partial(run_command, "small", 1),
        "one_thread": partial(run_command, "large", 1),
        "two_threads": partial(run_command, "large", 2),
    }
    return {name: cost.seconds for name, cost in measure_interleaved(jobs, rounds).items()}


def format_row(command, startup, one_thread, two_threads):
    """Return the table cells for a command's times in seconds."""
    speedup, startup_fraction = one_thread / two_threads, startup / one_thread
    # Amdahl's law is T(n) = T(1) (s + (1 - s) / n). Contention for memory also counts toward s.
    serial_fraction = min(max(2 * (two_threads - startup) / (one_thread - startup) - 1, 0), 1)
    projected_speedup = 1 / (serial_fraction + (1 - serial_fraction) / PROJECTED_CORE_COUNT)
    is_missed = speedup < MIN_SPEEDUP and startup_fraction <= MAX_STARTUP_FRACTION
    return [
        f"`{command}`",
        format_value(one_thread, "s"),
        format_value(two_threads, "s"),
        f"{speedup:.2f}x{format_missed_marker(is_missed)}",
        f"{startup_fraction:.0%}",
        f"{serial_fraction:.0%}",
        f"{projected_speedup:.1f}x",
    ]


if __name__ == "__main__":
    sys.exit(main())
