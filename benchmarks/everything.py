"""Every command and public call, on varied inputs. See docs/benchmarks.md."""

import argparse
import compileall
import sys
import tempfile
import warnings
from pathlib import Path

from every_call import benchmark_calls
from every_command import benchmark_commands
from every_input import benchmark_edge_cases, benchmark_options, benchmark_record_formats

import tallygram as tg

PARTS = {
    "options": benchmark_options,
    "records": benchmark_record_formats,
    "edge-cases": benchmark_edge_cases,
    "commands": benchmark_commands,
    "calls": benchmark_calls,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=3, help="runs per job; slow jobs run once")
    parser.add_argument("--only", default="", help="run only jobs whose name matches this regex")
    options = parser.parse_args()
    compileall.compile_dir(Path(tg.__file__).parent, quiet=1)  # Byte-compile, as installation does.
    warnings.simplefilter("ignore", tg.TallygramWarning)
    passed = True
    for part in options.part:
        with tempfile.TemporaryDirectory() as directory:
            passed &= PARTS[part](Path(directory), options.rounds, options.only)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
