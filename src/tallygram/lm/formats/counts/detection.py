"""Distinguishing count files from text, and converting each layout to `ngram count` lines."""

import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice, pairwise
from typing import NamedTuple

from tallygram.errors import TextError, emit_warning
from tallygram.files.reading import Lines
from tallygram.files.rows import get_suffix, parse_tables
from tallygram.files.table import RowOptions, format_names
from tallygram.text.blocks import Block
from tallygram.text.count_tables import (
    COUNT_PATTERN,
    convert_count_table,
    find_count_columns,
    is_known_column,
    select_count_columns,
)
from tallygram.text.input_formats import GROUPED_INTEGER

TEXT_INPUT_HINT = "If this is text and not counts, pass --no-counts."

_SAMPLE_LINE_COUNT, _SAMPLE_LINE_BYTES = 200, 1000
_MAX_TITLE_LINE_COUNT = 4
_MIN_DISTINCT_FRACTION = 0.9  # A list of counts repeats few n-grams.
_MIN_RANKED_ENTRIES = 10  # Fewer numbers may be in descending order by chance.
_MAX_CLASS_LABEL = 9  # Numbers from 0 to this may be class labels or ratings.
_MAX_MEAN_WORD_BYTES = 16  # Longer words suggest sentences in a script without spaces.
_MIN_PHRASE_LIST_COUNT = 100  # A number this high beside a phrase is unlikely to be a label.
_DELIMITERS = (b"\t", b";", b",", b"|", b" ")
# A number in any locale's notation. The parser accepts only `COUNT_PATTERN`.
_NUMBER = rb"\"?(?P<count>-?\d[\d.,' \xc2\xa0\xe2\x80\xaf]{0,30}?(?:[eE][-+]?\d+)?)\"?"
# Whether the count is first, the delimiter, and the pattern of a line (`@` is the delimiter).
_ENTRY_PATTERNS = [
    (is_count_first, delimiter, pattern.replace(b"@", re.escape(delimiter)))
    for is_count_first, pattern in [
        (False, rb"(?P<ngram>.+)@ *%b[@\s]*" % _NUMBER),
        (True, rb" *%b@(?P<ngram>.+)" % _NUMBER),
    ]
    for delimiter in _DELIMITERS
]
_UNIQ_LINE = re.compile(rb"(?= [ \d]{6} \S) +[1-9]\d* ")  # `uniq -c` pads counts to 7 columns.
# The start of a count file: the count of a special word, then another entry or the end.
_MARKER_ENTRY = re.compile(rb"(?:</?s>|<unk>)\t\d+\r?\n(?:[^\t\n]+\t\d+\r?\n|\Z)")
# A line whose first cell is quoted, and contains a character that matches the pattern `%b`.
_QUOTED_LINE = rb'(?m)^"(?=[^\t\n]*%b[^\t\n]*"\t)(?:[^"\n]|"")++"\t.*'


class _CountFileLayout(NamedTuple):
    """The syntax of a file's first lines, most of which are words and a number."""

    delimiter: bytes
    is_count_first: bool
    first_entry_index: int  # Any earlier line is blank, a comment or a title.
    titles: list[bytes]
    entries: list[re.Match[bytes]]


def detect_count_files(
    blocks: Iterable[Block], counts: bool | None
) -> tuple[bool, Iterator[Block]]:
    """Return whether the files hold counts, and their blocks. `counts=None` auto-detects it."""
    blocks = iter(blocks)
    first_blocks = list(islice(blocks, 1))
    are_counts = any(map(_detect_counts, first_blocks)) if counts is None else counts
    are_counts |= any(block.content == "counts" for block in first_blocks)

    def iterate_blocks() -> Iterator[Block]:
        for index, file_blocks in enumerate(_group_by_file(chain(first_blocks, blocks))):
            block = next(file_blocks)
            if index and counts is None and _detect_counts(block) != are_counts:
                content_types = ["counts", "text"] if are_counts else ["text", "counts"]
                raise TextError(
                    f"{first_blocks[0].lines.source} holds {content_types[0]}, but "
                    f"{block.lines.source} holds {content_types[1]}. Pass files of one type, "
                    "or set --counts or --no-counts to read all files as that type."
                )
            if are_counts and block.content != "counts":
                converted = _convert_file(
                    block.lines, (later_block.lines for later_block in file_blocks)
                )
                yield from (Block(lines, tokenized=True) for lines in converted)
            else:
                yield from chain([block], file_blocks)

    return are_counts, iterate_blocks()


def reject_count_files(blocks: Iterable[Block]) -> Iterator[Block]:
    """Yield `blocks`, raising `TextError` at a count file. For callers that need sentences."""
    for block in blocks:
        is_file_start = block.content is None and block.lines.first_line == 1
        if block.content == "counts" or (is_file_start and _MARKER_ENTRY.match(block.lines.data)):
            raise TextError(
                f"{block.lines.source}: this is a count file, but whole sentences are needed here. "
                "Pass the text that was counted."
            )
        yield block


def _group_by_file(blocks: Iterable[Block]) -> Iterator[Iterator[Block]]:
    file_number = 0

    def get_file_key(block: Block) -> tuple[int, str]:
        nonlocal file_number
        file_number += block.lines.first_line == 1  # The same file may be given twice.
        return file_number, block.lines.source

    return (file_blocks for _, file_blocks in groupby(blocks, get_file_key))


def _detect_counts(block: Block) -> bool:
    """Return whether a file's first block holds counts. Raise `TextError` if it is ambiguous."""
    lines = block.lines
    if block.content:
        return block.content == "counts"
    if lines.data.startswith(b"SRILM_BINARY_"):
        raise TextError(
            f"{lines.source}: SRILM's binary format is not supported. Write it as text with SRILM."
        )
    sample = _read_sample(lines)
    if get_suffix(lines.source) == ".counts" or _has_count_header(sample):
        return True
    if (layout := _find_layout(sample)) is None:
        return False
    if (are_counts := _classify_entries(layout)) is None:
        raise TextError(
            f"{lines.source}: lines such as {layout.entries[0][0].decode(errors='replace')!r:.60} "
            "could be n-grams with their counts, or sentences that contain a number. "
            "Pass --counts to read them as counts, or --no-counts to read them as text."
        )
    return are_counts


def _classify_entries(layout: _CountFileLayout) -> bool | None:
    """Return True for counts, False for text, and None if both are plausible."""
    delimiter, entries = layout.delimiter, layout.entries
    cells = [entry["ngram"].strip() for entry in entries]
    ngrams = {tuple(cell.strip(b'"').replace(delimiter, b" ").split()) for cell in cells}
    numbers = [entry["count"].decode("latin-1") for entry in entries]
    counts = [float(number) for number in numbers if COUNT_PATTERN.fullmatch(number)]
    has_words = any(not word.isdigit() for ngram in ngrams for word in set(ngram) - {b"<s>"})
    has_two_cells = delimiter != b" " and not any(
        delimiter in cell and not cell.startswith(b'"') for cell in cells
    )
    # In text, either every line has a sentence marker or none has, and none has only a marker.
    marked_count = sum(b"<s>" in ngram or b"</s>" in ngram for ngram in ngrams)
    has_marker_entries = (b"</s>",) in ngrams or (
        (has_words or has_two_cells) and ((b"<s>",) in ngrams or 0 < marked_count < len(ngrams))
    )
    # In a list of n-grams, most longer ones have their prefix or suffix listed too.
    longer_ngrams = [ngram for ngram in ngrams if len(ngram) > 1]
    nested_count = sum(ngram[:-1] in ngrams or ngram[1:] in ngrams for ngram in longer_ngrams)
    is_nested = 2 * nested_count > len(longer_ngrams)
    is_ngram_list = is_nested or (has_words and 3 * len(longer_ngrams) < len(ngrams))
    is_distinct = len(ngrams) >= _MIN_DISTINCT_FRACTION * len(entries)
    is_sorted_by_count = len(set(counts)) > 2 and all(
        count >= next_count for count, next_count in pairwise(counts)
    )

    if layout.is_count_first:
        is_uniq_output = len(entries) > 1 and all(_UNIQ_LINE.match(entry[0]) for entry in entries)
        is_ranked_list = (
            has_words
            and is_sorted_by_count
            and (is_ngram_list or len(entries) >= _MIN_RANKED_ENTRIES)
        )
        return None if is_uniq_output or is_ranked_list or (b"<s>",) in ngrams else False
    if has_marker_entries or any(map(_is_spaced_header, layout.titles)):
        return True
    is_one_order = has_words and len(set(map(len, ngrams))) == 1
    is_prose_comma = delimiter == b"," and (
        b", " in entries[0][0] or bool(longer_ngrams and len(entries) < 3)
    )
    if has_two_cells and (is_ngram_list or is_one_order) and not is_prose_comma:
        # Words with class labels or ratings have this layout too, as has text without spaces.
        is_integer = [
            COUNT_PATTERN.fullmatch(number) or re.fullmatch(GROUPED_INTEGER, entry["count"])
            for number, entry in zip(numbers, entries, strict=True)
        ]
        has_labels = not all(is_integer) or (0 in counts and max(counts) <= _MAX_CLASS_LABEL)
        has_long_words = sum(map(len, chain(*ngrams))) > _MAX_MEAN_WORD_BYTES * sum(
            map(len, ngrams)
        )
        return True if is_distinct and not (has_labels or has_long_words) else None
    is_phrase_list = (
        has_two_cells and not is_prose_comma and max(counts, default=0) >= _MIN_PHRASE_LIST_COUNT
    )
    is_plausible = (
        is_ngram_list
        or is_phrase_list
        or (is_sorted_by_count and len(entries) >= _MIN_RANKED_ENTRIES)
    )
    return None if has_words and is_distinct and is_plausible and len(entries) >= 3 else False


def _read_sample(lines: Lines) -> dict[int, bytes]:
    """Return a mapping from line index to line for the first lines, without blanks or comments."""
    sample = {}
    for index, line in enumerate(islice(io.BytesIO(lines.data), _SAMPLE_LINE_COUNT)):
        if line.strip(b"\t;,| \r\n") and not (line.startswith(b"## ") and b"\t" not in line):
            sample[index] = line[:_SAMPLE_LINE_BYTES].rstrip(b" \r\n")
    return sample


def _has_count_header(sample: dict[int, bytes]) -> bool:
    """Return whether an early line names a count column, and a later line has a number in it."""
    lines = list(sample.values())[: 2 * _MAX_TITLE_LINE_COUNT]
    for delimiter in _DELIMITERS[:-1]:
        rows = [line.decode(errors="replace").split(delimiter.decode()) for line in lines]
        for index, names in enumerate(rows[: _MAX_TITLE_LINE_COUNT + 1]):
            if columns := find_count_columns(names):
                cells = [row[columns[-1]] for row in rows[index + 1 :] if len(row) == len(names)]
                if any(cell.strip('" ')[:1].isdigit() for cell in cells):
                    return True
    return False


def _is_spaced_header(line: bytes) -> bool:
    """Return whether `line` is two known column names separated by white space."""
    names = line.decode(errors="replace").split()
    return len(names) == 2 and all(map(is_known_column, names))


def _find_layout(sample: dict[int, bytes]) -> _CountFileLayout | None:
    """Return the first layout that two thirds of the lines have."""
    indices, lines = list(sample), list(sample.values())
    if not any(re.search(rb"^ *\"?\d|\d\W*$", line) for line in lines[: _MAX_TITLE_LINE_COUNT + 1]):
        return None
    is_uniq_output = all(map(_UNIQ_LINE.match, lines))
    for is_count_first, delimiter, pattern in _ENTRY_PATTERNS[-1 if is_uniq_output else 0 :]:
        matches = list(map(re.compile(pattern).fullmatch, lines))
        entries = [match for match in matches if match]
        title_count = matches.index(entries[0]) if entries else len(lines)
        if entries and title_count <= _MAX_TITLE_LINE_COUNT and 3 * len(entries) >= 2 * len(lines):
            if title_count and _is_damaged_entry(lines[title_count - 1], delimiter):
                title_count -= 1
            titles = lines[:title_count]
            return _CountFileLayout(
                delimiter, is_count_first, indices[title_count], titles, entries
            )
    return None


def _is_damaged_entry(line: bytes, delimiter: bytes) -> bool:
    """Return whether a line above the entries is words without a valid count, and not a header."""
    words, is_delimited, cell = line.decode(errors="replace").partition(delimiter.decode())
    if not is_delimited or delimiter == b" ":
        return False
    if not (cell := cell.strip(f'" {is_delimited}')):
        return " " not in words  # A spreadsheet pads a title with delimiters too.
    return not re.fullmatch(r"(?i)(?!(nan?|null|none|inf)$)[^\W\d]([^\W\d]|[ ()])*", cell)


def _convert_file(first_lines: Lines, other_lines: Iterator[Lines]) -> Iterator[Lines]:
    """Yield one file's blocks as `ngram count` lines. SRILM's own layout passes unchanged."""
    sample = _read_sample(first_lines)
    if _has_count_header(sample):
        options = RowOptions(header=True, is_column_name=is_known_column)
        yield from _convert_rows(chain([first_lines], other_lines), first_lines.source, options)
        return
    if (layout := _find_layout(sample)) is None:  # The parser reports the first invalid line.
        yield from chain([first_lines], other_lines)
        return
    source, skipped_count = first_lines.source, layout.first_entry_index
    if layout.titles:
        emit_warning(f"{source}: skipped the lines before line {skipped_count + 1} as a header.")
    data = b"\n" * skipped_count + first_lines.data.split(b"\n", skipped_count)[-1]
    blocks = chain([first_lines._replace(data=data)], other_lines)
    options = RowOptions(header=False)
    if not layout.delimiter.isspace():
        yield from _convert_rows(blocks, source, options, layout.is_count_first)
        return
    is_all_quoted = all(re.fullmatch(rb'".+"', entry["ngram"]) for entry in layout.entries)
    for lines in blocks:
        if layout.is_count_first:
            lines = lines._replace(data=re.sub(rb"(?m)^ *(\S+)[ \t](.*)", rb"\2\t\1", lines.data))
        if lines.data.strip() and (is_all_quoted or _is_minimally_quoted(lines.data)):
            lines = lines._replace(data=re.sub(rb'(?m)" (?=\S+\r?$)', b'"\t', lines.data))
            yield from _convert_rows([lines], source, options)
        else:
            yield lines


def _convert_rows(
    blocks: Iterable[Lines], source: str, options: RowOptions, is_count_first: bool = False
) -> Iterator[Lines]:
    has_warned = False
    for table in parse_tables(blocks, source, "csv", options):
        if is_count_first:
            table = table._replace(columns=[*table.columns[1:], table.columns[0]])
        if not table.row_count:
            continue
        used_indices = [*select_count_columns(table), *table.index_columns]
        unused_names = [name for i, name in enumerate(table.names) if i not in used_indices]
        if unused_names and not has_warned:
            emit_warning(
                f"{source}: read as counts, without the columns {format_names(unused_names)}."
            )
            has_warned = True
        yield convert_count_table(table)


def _is_minimally_quoted(data: bytes) -> bool:
    """Return whether a CSV writer produced all quotation marks, which SRILM writes literally.

    Such a writer quotes the cells that contain a quotation mark. Excel also quotes commas.
    """
    if b'"' not in data:
        return False
    pattern = _QUOTED_LINE % (b'[",]' if b'\n","\t' in data else b'"')
    return not re.search(rb'(?m)^[^"\n]++"', data) and b'"' not in re.sub(pattern, b"", data)
