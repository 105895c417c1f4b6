"""Opening a command's text inputs, and summarizing what was read, as text or JSON."""

import dataclasses
import sys
from argparse import Namespace
from itertools import chain
from os import PathLike
from typing import Any

from tallygram.errors import OptionError, format_quantity
from tallygram.files.escaping import escape_nonprintable
from tallygram.files.reading import validate_readable
from tallygram.files.table import format_names
from tallygram.text.input_formats import InputSummary
from tallygram.text.sources import Source

_FORMAT_NAMES = {
    "text": "plain text",
    "counts": "counts",
    "csv": "CSV",
    "tsv": "TSV",
    "jsonl": "JSON Lines",
    "json": "JSON",
    "parquet": "Parquet",
}


class _LiteralPath(PathLike[str]):
    """A path that is not normalized. `Path` would turn the file `./-` into `-`, which is stdin."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __fspath__(self) -> str:
        return self._path


def open_text_source(options: Namespace, *other_input_paths: str | None) -> Source:
    """Return the TEXT arguments as a source, after checking that each file is readable."""
    if [*options.text, *other_input_paths].count("-") > 1:
        raise OptionError("Stdin (-) can be read only once. Pass the other input as a file.")
    source = Source([_LiteralPath(path) for path in options.text])
    for path in source.paths:
        validate_readable(path)
    return source


def open_optional_source(path: str | None) -> Source | None:
    return None if path is None else Source(path)


def get_input_paths(*sources: Source | None) -> list[str]:
    return [path for source in sources if source for path in source.paths]


def summarize_inputs(*sources: Source | None) -> dict[str, Any]:
    """Return the JSON keys `inputs` and `skipped_files`."""
    return {
        "inputs": [
            dataclasses.asdict(summary)
            for source in sources
            if source
            for summary in source.summaries
        ],
        "skipped_files": [path for source in sources if source for path in source.skipped_paths],
    }


def format_inputs(*sources: Source | None) -> list[str]:
    """Return a blank line, then a sentence per source and format. Plain text is omitted."""
    sentences = []
    for source in filter(None, sources):
        groups: dict[str, list[InputSummary]] = {}
        for summary in source.summaries:
            groups.setdefault(summary.format, []).append(summary)
        if set(groups) - {"text"}:
            sentences += [escape_nonprintable(_format_group(group)) for group in groups.values()]
    return ["", *sentences] if sentences else []


def print_inputs_to_stderr(source: Source) -> None:
    """Print the summary of `source` to stderr, for a command that writes data to stdout."""
    for sentence in format_inputs(source)[1:]:
        print(sentence, file=sys.stderr)


def _format_group(summaries: list[InputSummary]) -> str:
    """Return a sentence that describes inputs of one format."""
    first_summary = summaries[0]
    source_name = (
        first_summary.source if len(summaries) == 1 else format_quantity(len(summaries), "file")
    )
    rows = format_quantity(
        sum(summary.rows for summary in summaries), "row" if first_summary.columns else "line"
    )
    sentence = f"Read {source_name} as {_FORMAT_NAMES[first_summary.format]}: {rows}"
    if columns := list(dict.fromkeys(chain(*(summary.columns for summary in summaries)))):
        sentence += f" of {format_names(columns)}"
    unused_parts = []
    if ignored_columns := list(
        dict.fromkeys(chain(*(summary.ignored_columns for summary in summaries)))
    ):
        unused_parts.append(format_names(ignored_columns))
    if skipped_count := sum(summary.skipped_rows for summary in summaries):
        unused_parts.append(format_quantity(skipped_count, "title or empty row"))
    return f"{sentence}. Not used: {'; '.join(unused_parts)}." if unused_parts else f"{sentence}."
