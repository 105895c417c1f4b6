"""Parsing the header, section headings and entries of an ARPA file in any dialect."""

import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tallygram.errors import ModelError, format_quantity
from tallygram.execution.threads import map_in_order
from tallygram.files.reading import Lines
from tallygram.files.signatures import ARPA_METADATA_PREFIX
from tallygram.kernels.arrays import Float32s, Int32s, Text
from tallygram.kernels.kernel import kernel
from tallygram.kernels.primitives import (
    allocate_on_stack,
    compare_in_range,
    count_trailing_zeros,
    load_vector,
)
from tallygram.lm.formats.excerpts import format_excerpt
from tallygram.lm.formats.metadata import MAX_METADATA_BYTES
from tallygram.lm.model.trie import MAX_NGRAM_COUNT, MAX_ORDER
from tallygram.text.decimals import read_number
from tallygram.text.scanning import ARPA_SEPARATORS, CR, LF, SPACE, TAB, WORD_BATCH_SIZE, find_words

MAX_PREAMBLE_BYTES = 1 << 20

_BACKSLASH = ord("\\")
# One batch of fields, plus those of an unfinished line: its words, two numbers and the line feed.
_FIELD_BUFFER_LENGTH = WORD_BATCH_SIZE + MAX_ORDER + 3
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_NON_SPACE = re.compile(rb"\S")
_COUNT_LINE = re.compile(rb"ngram\s+(\d{1,3})\s*=\s*(\d{1,20})")
_IRSTLM_FORMATS = {b"iarpa": "intermediate (iARPA)", b"qarpa": "quantized (qARPA)"}


class SectionBlock(NamedTuple):
    """The byte range [start, stop) of `lines`: complete lines of one section."""

    lines: Lines
    start: int
    stop: int


class ArpaEntries(NamedTuple):
    """The parsed entries of one block, in file order."""

    log10_probs: Float32s
    log10_backoffs: Float32s  # 0 where a line has none.
    # Column k has the byte offset of each entry's k-th word. One extra column has the offset of the
    # field or line feed after the last word.
    columns: list[Int32s]


class ArpaReader:
    """A forward-only reader of the lines of an ARPA file."""

    def __init__(self, blocks: Iterator[Lines], name: str) -> None:
        self.name = name
        self.metadata_text = bytearray()  # The preamble's metadata comments, concatenated.
        self._blocks = blocks
        self._lines, self._offset = Lines(b"", name, 1, 0), 0

    def read_header(self) -> list[int]:
        """Skip the preamble, and return the number of n-grams declared for each order."""
        self._skip_preamble()
        ngram_counts: list[int] = []
        while (line := self._peek_line()) is not None and not line.startswith(b"\\"):
            match = _COUNT_LINE.fullmatch(line.lower())
            if not match or int(match[1]) != len(ngram_counts) + 1:
                raise self.make_error(
                    f"expected `ngram {len(ngram_counts) + 1}=COUNT`, found {format_excerpt(line)}"
                )
            ngram_counts.append(int(match[2]))
            if len(ngram_counts) > MAX_ORDER or ngram_counts[-1] > MAX_NGRAM_COUNT:
                raise self.make_error(
                    f"the limits are order {MAX_ORDER}, and {MAX_NGRAM_COUNT:,} n-grams of each "
                    "order"
                )
            self._skip_line()
        if not ngram_counts:
            raise self.make_error("the header declares no n-grams")
        return ngram_counts

    def map_section[Result](
        self,
        order: int,
        declared_count: int,
        process_block: Callable[[SectionBlock], tuple[int, Result]],
        thread_count: int,
    ) -> Iterator[Result]:
        """Yield a result for each block of the section of `order`, then check its entry count.

        `process_block` returns the number of entries in a block, and the result.
        """
        heading, entry_count = f"\\{order}-grams:", 0
        if self._consume_heading(heading):
            blocks = self._iterate_section_blocks()
            for block_entry_count, result in map_in_order(process_block, blocks, thread_count):
                entry_count += block_entry_count
                yield result
        elif declared_count and not self._is_at_end():
            raise self.make_error(f"expected {heading}, found {self._describe_next_line()}")
        if entry_count != declared_count:
            cause = "the file is truncated: " if self._is_at_end() else ""
            raise self.make_error(
                f"{cause}the header declares {declared_count} entries for the section {heading} "
                f"but it has {entry_count}"
            )

    def _consume_heading(self, heading: str) -> bool:
        """Consume the next line if it is `heading`, and return whether it was."""
        is_match = (self._peek_line() or b"").lower() == heading.encode()
        if is_match:
            self._skip_line()
        return is_match

    def _iterate_section_blocks(self) -> Iterator[SectionBlock]:
        """Yield the lines up to the next heading, omitting a truncated file's partial last line."""
        while self._fill_buffer():
            lines, start = self._lines, self._offset
            self._offset = stop = _find_next_heading(start, lines.data)
            is_at_heading = stop < len(lines.data)
            if not is_at_heading and not self._fill_buffer() and lines.lacked_final_lf:
                stop = max(lines.data.rfind(b"\n", 0, -1) + 1, start)
            yield SectionBlock(lines, start, stop)
            if is_at_heading:
                return

    def read_end_marker(self) -> None:
        """Consume the end marker and all later lines, which verifies any compression checksum."""
        if not self._consume_heading("\\end\\"):
            raise self.make_error(f"expected \\end\\, found {self._describe_next_line()}")
        while (line := self._peek_line()) is not None:
            if line.lower() == b"\\data\\":
                raise self.make_error("a second model follows \\end\\")
            self._skip_line()

    def _describe_next_line(self) -> str:
        line = self._peek_line()
        return "the end of the file" if line is None else format_excerpt(line)

    def _is_at_end(self) -> bool:
        return self._peek_line() is None

    def make_error(self, cause: str) -> ModelError:
        """Return an error that names the current file position and `cause`."""
        location = self._lines.format_location(min(self._offset, len(self._lines.data) - 1))
        return ModelError(f"{location}: {cause}. Repair the file, or get a complete copy.")

    def _skip_preamble(self) -> None:
        skipped_bytes, is_first_line = 0, True
        while skipped_bytes < MAX_PREAMBLE_BYTES and (line := self._peek_line()) is not None:
            if is_first_line and (
                format_name := _IRSTLM_FORMATS.get(b"".join(line.lower().split()[:1]))
            ):
                raise ModelError(
                    f"{self.name}: this is IRSTLM's {format_name} format, not standard ARPA. "
                    "Convert it to ARPA. For iARPA, use `compile-lm --text=yes`."
                )
            self._skip_line()
            if line.lower() == b"\\data\\":
                return
            if line.startswith(ARPA_METADATA_PREFIX) and len(line) > len(ARPA_METADATA_PREFIX):
                self.metadata_text += line.removeprefix(ARPA_METADATA_PREFIX).lstrip()
                if len(self.metadata_text) > MAX_METADATA_BYTES:
                    raise self.make_error("the metadata comments exceed the limit of 128 MiB")
            else:
                skipped_bytes += len(line) + 1
            is_first_line = False
        raise ModelError(
            f"{self.name}: this is not a model: it is not a native or KenLM file, and has no ARPA "
            "\\data\\ line near its start. Check the order of the arguments."
        )

    def _fill_buffer(self) -> bool:
        """Read the next block if the current one is exhausted. Return False at end of file."""
        while self._offset == len(self._lines.data):
            if (lines := next(self._blocks, None)) is None:
                return False
            self._lines, self._offset = lines, 0
        return True

    def _peek_line(self) -> bytes | None:
        """Move to the next line that is not blank, and return it trimmed."""
        while self._fill_buffer():
            data = self._lines.data
            if match := _NON_SPACE.search(data, self._offset):
                self._offset = match.start()
                return data[self._offset : data.index(b"\n", self._offset)].strip()
            self._offset = len(data)
        return None

    def _skip_line(self) -> None:
        self._offset = self._lines.data.index(b"\n", self._offset) + 1


def make_entry_error(lines: Lines, offset: int, cause: str) -> ModelError:
    """Return an error that quotes the line containing the byte at `offset`."""
    start, stop = lines.data.rfind(b"\n", 0, offset) + 1, lines.data.index(b"\n", offset)
    line = format_excerpt(lines.data[start:stop])
    return ModelError(
        f"{lines.format_location(offset)}: {line} {cause}. Repair or remove the line."
    )


def parse_entries(block: SectionBlock, order: int) -> ArpaEntries:
    """Parse `log10_prob word ... [log10_backoff]` lines, skipping blank ones."""
    # The shortest entry has `order + 1` fields of one byte, each followed by a separator.
    capacity = min(block.lines.count, (block.stop - block.start) // (2 * order + 2)) + 1
    columns = np.empty((order + 1, capacity), np.int32)
    log10_probs, log10_backoffs = np.empty((2, capacity), np.float32)
    entries = ArpaEntries(log10_probs, log10_backoffs, list(columns))
    error_offset = np.array([-1], np.int32)
    text = np.frombuffer(block.lines.data, np.uint8, block.stop)
    entry_count = _parse_lines(block.start, entries, error_offset, text)
    if error_offset[0] >= 0:
        expected_syntax = (
            f"a log10 probability, {format_quantity(order, 'word')} and an optional back-off weight"
        )
        raise make_entry_error(block.lines, int(error_offset[0]), f"is not {expected_syntax}")
    return ArpaEntries(
        entries.log10_probs[:entry_count],
        entries.log10_backoffs[:entry_count],
        list(columns[:, :entry_count]),
    )


@kernel
def _find_next_heading(start: int, text: Text) -> int:
    """Return the offset of the first heading line at or after `start`, or else `len(text)`."""
    for offset in range(start, len(text), 64):
        backslash_mask = compare_in_range(load_vector(text, offset, 64), _BACKSLASH, _BACKSLASH)
        while backslash_mask:
            previous_offset = offset + count_trailing_zeros(backslash_mask) - 1
            while previous_offset >= start and (
                text[previous_offset] == SPACE
                or text[previous_offset] == TAB
                or text[previous_offset] == CR
            ):
                previous_offset -= 1
            if previous_offset < start:
                return start
            if text[previous_offset] == LF:
                return previous_offset + 1
            backslash_mask &= backslash_mask - 1
    return len(text)


@kernel
def _parse_lines(offset: int, entries: ArpaEntries, error_offset: Int32s, text: Text) -> int:
    """Fill `entries` and return their number. At an invalid line, set `error_offset` and stop."""
    field_offsets = allocate_on_stack(_FIELD_BUFFER_LENGTH, np.int32)
    order = len(entries.columns) - 1
    entry_count = carried_count = 0
    while offset < len(text):
        new_count, offset = find_words(text, offset, ARPA_SEPARATORS, field_offsets[carried_count:])
        # `field_offsets` starts with the fields of the previous batch's unfinished line.
        line_start, stop = 0, carried_count + new_count
        for i in range(carried_count, stop):
            field_count = i - line_start
            if text[field_offsets[i]] != LF and field_count < order + 2:
                continue
            if field_count:
                log10_prob, log10_backoff = read_number(text, field_offsets[line_start]), 0.0
                if field_count == order + 2:
                    log10_backoff = read_number(text, field_offsets[i - 1])
                is_complete = field_count > order and text[field_offsets[i]] == LF
                if not (is_complete and log10_prob < math.inf and log10_backoff <= _FLOAT32_MAX):
                    error_offset[0] = field_offsets[line_start]
                    return entry_count
                entries.log10_probs[entry_count] = log10_prob
                entries.log10_backoffs[entry_count] = log10_backoff
                for column in range(order + 1):
                    entries.columns[column][entry_count] = field_offsets[line_start + 1 + column]
                entry_count += 1
            line_start = i + 1
        carried_count = stop - line_start
        for i in range(carried_count):
            field_offsets[i] = field_offsets[line_start + i]
    return entry_count
