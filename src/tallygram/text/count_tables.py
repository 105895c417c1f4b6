"""Tables of n-grams and counts, converted to the lines of a count file."""

import re
from collections.abc import Sequence

from tallygram.errors import TextError
from tallygram.files.reading import Lines
from tallygram.files.table import Table, format_names, normalize_column_name

WORD_COLUMN_NAMES = (
    *("word", "words", "token", "tokens", "term"),
    *("ngram", "ngrams", "n_gram", "unigram", "bigram", "trigram"),
)
_COUNT_COLUMN_NAMES = ("count", "counts", "occurrences", "freq", "frequency")  # By priority.
_CONTEXT_COLUMN_NAMES = ("context", "history")
_NUMBERED_WORD_COLUMN = re.compile(r"(?:w|word|token)_?(\d{1,2})")
# A count: an integer, optionally with a zero fraction or in scientific notation.
# `25.000` is excluded, since its point may be a thousands separator.
COUNT_PATTERN = re.compile(
    r"(?!\d{1,3}\.000$)\d{1,15}(?:\.0*)?|\d(?:\.\d{1,15})?[eE]\+?\d{1,2}", re.ASCII
)


def is_known_column(name: str) -> bool:
    """Return whether `name` is the name of a column of words or counts."""
    name = normalize_column_name(name)
    return name in WORD_COLUMN_NAMES or name in _COUNT_COLUMN_NAMES


def is_count_header(names: Sequence[str]) -> bool:
    """Return whether `names` identify the columns of n-grams and of their counts."""
    return find_count_columns(names) is not None


def find_count_columns(names: Sequence[str]) -> list[int] | None:
    """Return the indices of the columns that hold an n-gram's words, then that of its count."""
    names = list(map(normalize_column_name, names))
    count_name = next((name for name in _COUNT_COLUMN_NAMES if name in names), None)
    if count_name is None or names.count(count_name) > 1:
        return None
    count_index = names.index(count_name)
    other_indices = [index for index in range(len(names)) if index != count_index]
    numbered_columns = sorted(
        (int(match[1]), index)
        for index, name in enumerate(names)
        if (match := _NUMBERED_WORD_COLUMN.fullmatch(name))
    )
    if numbered_columns:
        return [*(index for _, index in numbered_columns), count_index]
    context_indices = [index for index in other_indices if names[index] in _CONTEXT_COLUMN_NAMES]
    word_indices = (
        [index for index in other_indices if names[index] in WORD_COLUMN_NAMES]
        or [index for index in other_indices if names[index]]
        or other_indices  # The unnamed index of pandas' `value_counts()`.
    )
    if len(word_indices) != 1:
        return None
    return list(dict.fromkeys([*context_indices, *word_indices, count_index]))


def select_count_columns(table: Table) -> list[int]:
    """Return the result of `find_count_columns`, or else all data columns, with the count last."""
    if indices := find_count_columns(table.names):
        return indices
    indices = [index for index in range(len(table.names)) if index not in table.index_columns]
    if len(indices) == 2 or (len(indices) > 2 and not table.has_header):
        return indices
    raise TextError(
        f"{table.source}: counts need a column of n-grams and a column of counts, but the columns "
        f"are {format_names(table.names)}. Name them `ngram` and `count` in a header."
    )


def convert_count_table(table: Table) -> Lines:
    """Return a line `ngram TAB count` for each row."""
    columns = [table.columns[index] for index in select_count_columns(table)]
    lines = []
    for row_index, (*cells, count) in enumerate(zip(*columns, strict=True)):
        ngram = b" ".join(b" ".join(map(_encode_words, cells)).split())
        count_text = str(count).strip()
        if not ngram or None in cells or not COUNT_PATTERN.fullmatch(count_text):
            raise TextError(
                f"{table.format_location(row_index)}: expected an n-gram and a non-negative "
                f"integer count of up to 15 digits, got {' '.join(map(str, cells))!r:.60} and "
                f"{count!r:.60}. Repair the row; counts must have no thousands separators."
            )
        lines.append(b"%b\t%b\n" % (ngram, count_text.encode()))
    return Lines(b"".join(lines), table.source, table.row_numbers[0] if lines else 1, len(lines))


def _encode_words(cell: object) -> bytes:
    words = cell if isinstance(cell, list | tuple) else [cell]
    return " ".join(map(str, words)).encode(errors="surrogatepass")
