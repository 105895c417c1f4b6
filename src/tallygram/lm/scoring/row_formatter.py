"""Rows of numbers and words as TSV or JSON, formatted by a kernel."""

import json
import math
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from tallygram.kernels.arrays import Array, Bytes, Float64s, Text
from tallygram.kernels.kernel import inlined, kernel
from tallygram.kernels.primitives import load_vector, select, store_8_bytes, store_vector
from tallygram.text import decimals
from tallygram.text.decimals import write_fixed
from tallygram.text.scanning import SPACE, TEXT_SEPARATORS, get_word_length

# A sentinel in `RowFormatter.decimals`: the column holds byte offsets into the text, and the word
# at each offset is printed.
WORD_COLUMN = -1

_NEEDS_QUOTES = re.compile(r'["\t\n\r]')
_QUOTE, _BACKSLASH, _APOSTROPHE, _EQUALS, _PLUS, _MINUS, _AT, _PAREN, _BAR = b"\"\\'=+-@(|"
_DIGIT_ZERO, _LETTER_A = b"0a"
# Short strings as little-endian integers, which `store_8_bytes` writes in one instruction.
_NULL, _NAN, _INF, _EOS_TEXT, _UNICODE_ESCAPE_PREFIX = (
    int.from_bytes(word, "little") for word in (b"null", b"nan", b"inf", b"</s>", b"\\u00")
)


class RowFormatter(NamedTuple):
    """Formats a table incrementally: the header, any number of row blocks, then the footer."""

    decimals: Mapping[str, int]  # Decimal places by column name.
    as_json: bool

    def format_header(self) -> bytes:
        return b"[" if self.as_json else "\t".join(self.decimals).encode() + b"\n"

    def format_rows(self, values: list[Array], text: bytes) -> memoryview:
        """Format one array per column as rows. `text` holds the words that offsets refer to.

        In JSON every row starts with a comma, which the caller must drop from the first row.
        """
        names = list(self.decimals)
        if self.as_json:
            prefixes = [f", {json.dumps(name)}: " for name in names]
            prefixes[0], end = ",\n{" + prefixes[0][2:], "}"
        else:
            prefixes, end = ["", *["\t"] * (len(names) - 1)], "\n"
        columns = [
            _OutputColumn(
                f"{prefix:32}".encode(), len(prefix), column.astype(np.float64), self.decimals[name]
            )
            for prefix, column, name in zip(prefixes, values, names, strict=True)
        ]
        row_bytes = sum(map(len, prefixes)) + decimals.MAX_NUMBER_BYTES * len(names)
        # The longest escape of one byte, as in \u001f, has 6 bytes.
        word_bytes = 6 * len(text) if WORD_COLUMN in self.decimals.values() else 0
        output = np.empty(len(values[0]) * row_bytes + word_bytes + 64, np.uint8)
        return output[: _format_columns(columns, self.as_json, ord(end), output, text)].data

    def format_footer(self) -> bytes:
        return b"\n]\n" if self.as_json else b""


def format_cell(text: str) -> str:
    """Format `text` as one TSV cell, with an apostrophe before a spreadsheet formula."""
    text = f"'{text}" if is_formula(text) else text
    return '"{}"'.format(text.replace('"', '""')) if _NEEDS_QUOTES.search(text) else text


def is_formula(text: str) -> bool:
    """Return whether a spreadsheet would evaluate `text`, so that TSV must escape it."""
    data = text.encode()
    return bool(_bind_formula_test()(data, len(data)))


@cache
def _bind_formula_test() -> Callable[[bytes, int], int]:
    return _is_formula.bind()


class _OutputColumn(NamedTuple):
    prefix: Text  # Written before each value; padded to 32 bytes.
    prefix_length: int
    values: Float64s
    decimals: int


@kernel
def _format_columns(
    columns: list[_OutputColumn], as_json: bool, end: int, output: Bytes, text: Text
) -> int:
    """Write all rows to `output`, each ending with the byte `end`. Return the byte count."""
    offset = 0
    for row_index in range(len(columns[0].values)):
        for column_index in range(len(columns)):
            column = columns[column_index]
            store_vector(output, offset, load_vector(column.prefix, 0, 16))
            store_vector(output, offset + 16, load_vector(column.prefix, 16, 16))
            offset += column.prefix_length
            value = column.values[row_index]
            if column.decimals == WORD_COLUMN:
                offset = _write_word(output, offset, text, int(value), as_json)
            elif abs(value) < math.inf:
                offset = write_fixed(output, offset, value, column.decimals)
            else:
                output[offset] = _MINUS
                offset += (value < 0) & (as_json == 0)
                store_8_bytes(
                    output, offset, select(as_json, _NULL, select(value != value, _NAN, _INF))
                )
                offset += select(as_json, 4, 3)
        output[offset] = end
        offset += 1
    return offset


@kernel
def _write_word(output: Bytes, offset: int, text: Text, start: int, as_json: bool) -> int:
    """Write the escaped word at `text[start:]`, or `</s>` if it is empty. Return the new offset.

    In TSV, a word containing a quotation mark is quoted, and one that a spreadsheet would evaluate
    as a formula is prefixed with an apostrophe.
    """
    length = get_word_length(text, start, TEXT_SEPARATORS)
    is_quoted = as_json != 0
    for i in range(start, start + length):
        is_quoted |= text[i] == _QUOTE
    # To avoid branches, an optional byte is always stored, and `offset` advances only to keep it.
    output[offset] = _QUOTE
    offset += is_quoted
    output[offset] = _APOSTROPHE
    offset += (as_json == 0) & _is_formula(text[start : start + length])
    if length == 0:
        store_8_bytes(output, offset, _EOS_TEXT)
        offset += 4
    for i in range(start, start + length):
        byte = text[i]
        if byte == _QUOTE or (as_json and byte == _BACKSLASH):
            output[offset] = select(as_json, _BACKSLASH, _QUOTE)
            offset += 1
        elif as_json and byte < SPACE:
            store_8_bytes(
                output, offset, _UNICODE_ESCAPE_PREFIX | ((_DIGIT_ZERO + (byte >> 4)) << 32)
            )
            offset += 5
            # The last hexadecimal digit.
            byte = (byte & 15) + select(byte & 15 < 10, _DIGIT_ZERO, _LETTER_A - 10)
        output[offset] = byte
        offset += 1
    output[offset] = _QUOTE
    return offset + is_quoted


@inlined
def _is_formula(text: Text) -> int:
    """Return 1 if `text` matches `'*(=.|[-+@].*[(|])`, else 0.

    Leading apostrophes are skipped, which makes the escaping reversible: a reader removes one
    apostrophe from each cell that matches.
    """
    start = 0
    while start < len(text) and text[start] == _APOSTROPHE:
        start += 1
    if start + 1 >= len(text):
        return 0
    first = text[start]
    if first in (_PLUS, _MINUS, _AT):
        for index in range(start + 1, len(text)):
            if text[index] == _PAREN or text[index] == _BAR:
                return 1
    return select(first == _EQUALS, 1, 0)
