"""Writing aligned tables and JSON to stdout, always in UTF-8, and validating output paths."""

import math
import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import IO, Any
lazy import json
lazy import shutil

from tallygram.cli.terminal import Terminal
from tallygram.files import progress, writing
from tallygram.files.escaping import escape_nonprintable
from tallygram.files.writing import (
    get_file_identity,
    is_stdout,
    write_atomically,
)
lazy from tallygram.api.results import Result

# A table of scores that exceeds the line width, in characters, is printed in several parts.
_MIN_LINE_WIDTH, _PIPE_LINE_WIDTH = 100, 200


def print_lines(*lines: str) -> None:
    with write_atomically("-") as stdout:
        stdout.write("\n".join([*lines, ""]).encode(errors="backslashreplace"))


def print_json(value: Any) -> None:
    print_lines(format_json(value))


def format_json(value: Any) -> str:
    return json.dumps(_replace_nonfinite(value), indent=2, allow_nan=False)


def print_result(result: Result, options: Namespace) -> None:
    """Write the --report of a statistical result, and print it in the requested format."""
    if options.report is not None:
        result.write_report(options.report)
        if is_stdout(options.report):
            return
    if options.json:
        print_json(result.to_dict())
    elif options.markdown or options.latex:
        print_lines(result.to_markdown() if options.markdown else result.to_latex())
    else:
        layout = result.layout()
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPE_LINE_WIDTH
        lines = [
            line
            for table in layout.tables
            for part in table.split_columns(max(width, _MIN_LINE_WIDTH))
            for line in [*format_table(part.rows, part.alignment), ""]
        ]
        lines += map(escape_nonprintable, layout.sentences)
        print_lines(*(lines if lines[-1] else lines[:-1]))


def write_json_array(file: IO[bytes], items: Iterable[Any]) -> None:
    """Stream `items` to `file` as a JSON array, one item per line."""
    encode, separator = json.JSONEncoder(allow_nan=False).encode, "["
    for item in items:
        file.write(f"{separator}\n  {encode(_replace_nonfinite(item))}".encode())
        separator = ","
    file.write(b"[]\n" if separator == "[" else b"\n]\n")


def validate_output_path(path: str | None, *input_paths: str | None) -> None:
    """Raise an error if `path` is not writable or is one of `input_paths`. None is skipped."""
    if path is not None:
        writing.validate_output_path(
            path, [get_file_identity(input_path) for input_path in input_paths if input_path]
        )


def disable_progress_on_terminal() -> None:
    """Stop drawing progress bars if stdout is a terminal, where they would overwrite results."""
    if sys.stdout.isatty() and isinstance(progress.display, Terminal):
        progress.display.close()


def format_table(rows: Sequence[Sequence[str]], alignments: str | None = None) -> list[str]:
    """Return the rows as lines of aligned columns.

    `alignments` has a `<` or `>` per column. By default only the first column is left-aligned.
    """
    escaped_rows = [[escape_nonprintable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*escaped_rows, strict=True)]
    alignments = alignments or "<" + ">" * (len(widths) - 1)
    return [
        "  ".join(
            f"{cell:{alignment}{width}}"
            for cell, alignment, width in zip(row, alignments, widths, strict=True)
        ).rstrip()
        for row in escaped_rows
    ]


def format_float(value: float, decimal_count: int = 2) -> str:
    """Format `value` with thousands separators, or in scientific notation from 1e12."""
    if math.isinf(value):
        return "infinite" if value > 0 else "minus infinity"
    return f"{value:,.{decimal_count}f}" if abs(value) < 1e12 else f"{value:.4g}"


def _replace_nonfinite(value: Any) -> Any:
    """Recursively replace infinities and NaN, which JSON cannot represent, by None."""
    if isinstance(value, dict):
        return {key: _replace_nonfinite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_nonfinite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
