"""Splitting each line of a count file into its n-gram and its count."""

import re
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from tallygram.errors import TextError
from tallygram.files.reading import Lines
from tallygram.kernels.arrays import Bytes, Int32s, Int64s
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import compare_in_range, count_trailing_zeros, load_vector
from tallygram.lm.formats.counts.detection import TEXT_INPUT_HINT
from tallygram.lm.formats.excerpts import format_excerpt
from tallygram.text.scanning import CR, LF, SPACE, TAB

MAX_COUNT = 10**15 - 1  # Also limits each order's total, so that sums are exact in float64.

_HASH, _POINT, _ZERO = b"#.0"
_SCIENTIFIC_COUNT = re.compile(rb"(?<=[ \t])\d+(?:\.\d+)?[eE]\+?\d{1,2}(?=[ \t\r]*\n)")


class CountEntries(NamedTuple):
    text: Bytes  # The input with each count and comment replaced by spaces.
    counts: Int64s  # One per line.


def parse_entries(lines: Lines, data: bytes) -> CountEntries:
    """Parse `data`, the normalized bytes of `lines`. Blank lines and comments yield no words."""
    text, error_line_index = np.frombuffer(data, np.uint8).copy(), np.array([-1], np.int32)
    counts = np.zeros(lines.count, np.int64)
    _extract_counts(text, counts, error_line_index)
    if error_line_index[0] >= 0:
        expanded_data = _SCIENTIFIC_COUNT.sub(
            lambda match: f"{Decimal(match[0].decode()):f}".encode(), data
        )
        if expanded_data != data:  # R and C's %g write large round counts with an exponent.
            return parse_entries(lines, expanded_data)
        line = data.split(b"\n")[error_line_index[0]]
        raise TextError(
            f"{lines.source}, line {lines.first_line + error_line_index[0]}: "
            f"{format_excerpt(line)} is not an n-gram, a tab or space, and an integer up to "
            f"{MAX_COUNT:,} without thousands separators. Repair the line. {TEXT_INPUT_HINT}"
        )
    return CountEntries(text, counts)


@kernel
def _extract_counts(text: Bytes, counts: Int64s, error_line_index: Int32s) -> None:
    """Parse each line's last field into `counts`, and overwrite it with spaces.

    At an invalid line, set `error_line_index[0]` and stop.
    """
    start = 0
    for line_index in range(len(counts)):
        line_feed_offset = start
        while not compare_in_range(load_vector(text, line_feed_offset, 64), LF, LF):
            line_feed_offset += 64
        line_feed_offset += count_trailing_zeros(
            compare_in_range(load_vector(text, line_feed_offset, 64), LF, LF)
        )
        end = line_feed_offset
        while start < end and _is_space(text[start]):
            start += 1
        while start < end and _is_space(text[end - 1]):
            end -= 1
        point_offset = end - 1
        while start < point_offset and text[point_offset] == _ZERO:
            point_offset -= 1
        # Ignore a fractional part of zeros, as in `3.0`.
        digits_start = digits_stop = (
            point_offset if start < point_offset and text[point_offset] == _POINT else end
        )
        while start < digits_start and _ZERO <= text[digits_start - 1] <= _ZERO + 9:
            digits_start -= 1
        count = 0
        for i in range(digits_start, digits_stop):
            count = min(10 * count + text[i] - _ZERO, MAX_COUNT + 1)
        is_entry = (
            start < digits_start < digits_stop
            and _is_space(text[digits_start - 1])
            and count <= MAX_COUNT
        )
        # Reject `25.000`, in which the point may be a thousands separator.
        if digits_stop + 4 == end and digits_stop - digits_start <= 3:
            is_entry = False
        # In `red TAB 25 000`, the space may be a thousands separator.
        if is_entry and text[digits_start - 1] == SPACE:
            words_end = digits_start - 1
            while _is_space(text[words_end]) and text[words_end] != TAB:
                words_end -= 1
            for i in range(start, words_end):
                is_entry = is_entry and (text[i] != TAB or text[words_end] == TAB)
        is_comment = end - start >= 2 and text[start] == _HASH and text[start + 1] == _HASH
        # A line that starts with ## is an entry if a tab precedes its count: a WordPiece subword.
        if is_comment and not (is_entry and text[digits_start - 1] == TAB):
            digits_start = start
        elif start < end and not is_entry:
            error_line_index[0] = line_index
            return
        else:
            counts[line_index] = count
        for i in range(digits_start, end):
            text[i] = SPACE
        start = line_feed_offset + 1


@inlined
def _is_space(byte: int) -> bool:
    return byte == SPACE or TAB <= byte <= CR
