"""KenLM's `filter`: keep the n-grams of an ARPA file that a vocabulary allows."""

import io
from typing import IO, Literal

from tallygram.errors import OptionError
from tallygram.execution.threads import resolve_thread_count
from tallygram.files.reading import open_input, read_lines
from tallygram.files.writing import (
    get_file_identity,
    is_replaced_atomically,
    validate_output_path,
    write_atomically,
)
from tallygram.lm.editing.arpa_filter import WordGroups, filter_section
from tallygram.lm.formats.arpa.reader import open_arpa
from tallygram.lm.formats.arpa.syntax import ArpaReader
from tallygram.lm.formats.arpa.writer import END_MARKER, format_header, format_section_heading
from tallygram.lm.formats.metadata import format_arpa_comments, parse_arpa_comments

type FilterMode = Literal["single", "union"]


def filter_arpa(
    mode: FilterMode, model_path: str, vocabulary_path: str, output_path: str, threads: int | None
) -> None:
    """Copy the allowed entries of the ARPA file `model_path` to `output_path`, uncompressed.

    Args:
        mode: `single` allows an n-gram if all its words are in the vocabulary file. `union`
            requires them to be on one of its lines. Words such as `<s>` are always allowed.
    """
    thread_count = resolve_thread_count(threads)
    validate_output_path(output_path, map(get_file_identity, (model_path, vocabulary_path)))
    with open_input(vocabulary_path) as source:
        text = b"".join(lines.data for lines in read_lines(source, "utf-8"))
        if not text.strip():
            raise OptionError(f"{source.name}: the vocabulary is empty. List the words to keep.")
    groups = WordGroups.from_text(text, has_group_per_line=mode == "union")
    with open_input(model_path) as source, write_atomically(output_path, compress=False) as file:
        reader = open_arpa(source, "utf-8")
        if is_replaced_atomically(output_path):
            _write_filtered(reader, groups, file, thread_count)
        else:  # A pipe cannot seek back to the header.
            _write_filtered(reader, groups, buffer := io.BytesIO(), thread_count)
            file.write(buffer.getbuffer())


def _write_filtered(
    reader: ArpaReader, groups: WordGroups, file: IO[bytes], thread_count: int
) -> None:
    """Write the kept entries, then overwrite the header with their counts and blank lines."""
    declared_counts, kept_counts = reader.read_header(), []
    comments = format_arpa_comments(parse_arpa_comments(bytes(reader.metadata_text), reader.name))
    header_size = file.write(comments + b"\n" + format_header(declared_counts, None))
    for order, declared_count in enumerate(declared_counts, 1):
        file.write(format_section_heading(order))
        kept_counts.append(0)
        for line_count, lines in filter_section(
            reader, order, declared_count, groups, thread_count
        ):
            kept_counts[-1] += line_count
            file.write(lines.data)
    reader.read_end_marker()
    file.write(END_MARKER)
    file.seek(0)
    file.write((comments + b"\n" + format_header(kept_counts, None)).ljust(header_size, b"\n"))
