"""Reading the word list of `--ignore-words` and the table of `--replacements`."""

import json
import os
import re
from collections.abc import Iterable, Mapping

from tallygram.errors import OptionError, TextError
from tallygram.evaluation.readers.item_files import ItemFile
from tallygram.evaluation.readers.items import Items
from tallygram.files.rows import ROW_FORMAT_SUFFIXES
from tallygram.files.table import RowOptions, normalize_column_name

# In a table, a row with these names is a header.
_WORD_COLUMN_NAMES = ("word", "words", "token", "tokens", "filler", "fillers")
_SOURCE_COLUMN_NAMES = ("from", "old", "source", "original", "word", "phrase", "find", "before")
_TARGET_COLUMN_NAMES = ("to", "new", "target", "replacement", "replace", "normalized", "after")
# White space, or a delimiter that is not a number's separator as in 1,000.
_WORD_SEPARATOR = re.compile(r"\s|(?<=.)[,;](?=\D)")
_EMPTY_LAST_CELL = re.compile(r"[\t,;]$")
_REPLACEMENT_FORMAT = (
    "Each line must have a word or phrase, a tab, and its replacement, which may be empty."
)


def read_ignored_words(source: str | os.PathLike[str] | Iterable[str], encoding: str) -> list[str]:
    """Return the distinct words of a collection, or of a file with one word per line, sorted."""
    if not isinstance(source, str | os.PathLike):
        items = Items.from_object("ignore_words", _convert_set(source))
    elif (file := ItemFile(os.fspath(source), encoding)).suffix in ROW_FORMAT_SUFFIXES:
        (items, *other_columns) = _read_columns(file, [_WORD_COLUMN_NAMES])
        if other_columns:
            raise TextError(
                f"{file.name} has {1 + len(other_columns)} columns. --ignore-words requires one "
                "word per line, and no other column."
            )
    else:
        items = file.read_items()
    words = [word.strip() for word in items.get_texts()]
    for index, word in enumerate(words):
        if _WORD_SEPARATOR.search(word):
            raise items.make_error(
                index,
                "is more than one word. List each ignored word separately, one per line. To delete "
                "a phrase, replace it by an empty string with --replacements.",
            )
    return sorted(set(words) - {""})


def read_replacements(
    source: str | os.PathLike[str] | Mapping[str, str], encoding: str
) -> dict[str, str]:
    """Return the replacement of each phrase, from a mapping, a JSON object or two columns."""
    if not isinstance(source, str | os.PathLike):
        return _validate_mapping(source, "replacements")
    file = ItemFile(os.fspath(source), encoding)
    if file.suffix == ".json":
        try:
            return _validate_mapping(json.loads(b"".join(file.blocks)), file.name)
        except json.JSONDecodeError, RecursionError:
            raise TextError(
                f'{file.name} is not valid JSON. Expected an object such as {{"ok": "okay"}}.'
            ) from None
    if file.suffix in ROW_FORMAT_SUFFIXES or any("\t" in line for line in file.head):
        columns = _read_columns(file, [_SOURCE_COLUMN_NAMES, _TARGET_COLUMN_NAMES])
    else:
        columns = _split_word_pairs(file.read_items())
    if len(columns) != 2:
        raise TextError(
            f"{file.name}: expected 2 columns, found {len(columns)}. {_REPLACEMENT_FORMAT}"
        )
    replacements: dict[str, str] = {}
    for index, cells in enumerate(zip(*(column.get_texts() for column in columns), strict=True)):
        phrase, replacement = map(str.strip, cells)
        if not phrase:
            raise columns[1].make_error(index, f"replaces nothing. {_REPLACEMENT_FORMAT}")
        if replacements.setdefault(phrase, replacement) != replacement:
            raise columns[0].make_error(index, "has two different replacements. Remove one.")
    return replacements


def _convert_set(words: Iterable[str]) -> Iterable[str]:
    """Return a set as a list, because `Items` rejects unordered collections."""
    return list(words) if isinstance(words, set | frozenset) else words


def _validate_mapping(mapping: object, name: str) -> dict[str, str]:
    if not isinstance(mapping, Mapping):
        raise OptionError(
            f"{name} must map each word or phrase to its replacement, got {mapping!r:.60}."
        )
    for phrase, replacement in mapping.items():
        if not (isinstance(phrase, str) and isinstance(replacement, str) and phrase.strip()):
            raise OptionError(
                f"{name} must map non-empty strings to strings, got {phrase!r:.60}: "
                f"{replacement!r:.60}."
            )
    return dict(mapping)


def _read_columns(file: ItemFile, header_names: list[tuple[str, ...]]) -> list[Items]:
    """Return the column that has a name in each element of `header_names`, below that header.

    If the table has no such header, return all its columns.
    """
    file_format = "jsonl" if file.suffix == ".jsonl" else "table"
    table = file.read_table(file_format, RowOptions(header=False))
    columns = [Items(file.name, cells, table.row_numbers) for cells in table.columns]
    for row_index, row in enumerate(zip(*table.columns, strict=True)):
        names = [normalize_column_name(str(cell)) for cell in row]
        matches = [
            [column for column, name in zip(columns, names, strict=True) if name in known_names]
            for known_names in header_names
        ]
        if all(len(match) == 1 for match in matches):
            body_indices = range(row_index + 1, table.row_count)
            return [column.take_items(body_indices) for (column,) in matches]
        if sum(map(bool, names)) >= len(header_names):  # A complete row is data, not a title.
            break
    lines = filter(str.strip, file.head)
    if len(columns) == 1 < len(header_names) and all(map(_EMPTY_LAST_CELL.search, lines)):
        columns.append(columns[0]._replace(values=[""] * table.row_count))  # All are deletions.
    if len(columns) == len(header_names) == 2:
        _validate_no_title(*columns)
    return columns


def _validate_no_title(phrases: Items, replacements: Items) -> None:
    """Raise if the first row of a table without a header may be either a title or a deletion.

    Such a row has no replacement, and precedes an empty row or is the only capitalized phrase.
    """
    first_phrase, *other_phrases = (str(phrase).strip() for phrase in phrases.values)
    if not other_phrases or str(replacements.values[0]).strip():
        return
    line_numbers = phrases.line_numbers or (1, 2)
    is_only_capitalized = first_phrase[:1].isupper() and not any(
        phrase[:1].isupper() for phrase in other_phrases
    )
    if (
        is_only_capitalized
        or first_phrase.startswith("# ")
        or line_numbers[1] > line_numbers[0] + 1
    ):
        raise phrases.make_error(
            0,
            "may be a title or a phrase to delete. Remove the title, or put a header row with "
            "`from` and `to` directly above the first rule.",
        )


def _split_word_pairs(lines: Items) -> list[Items]:
    """Return the two columns of a file in which each non-blank line is exactly two words."""
    lines = lines.take_items([index for index, line in enumerate(lines.values) if line.strip()])
    rows = [line.split() for line in lines.values]
    for index, words in enumerate(rows):
        if len(words) != 2 or re.search(r"\D[,;]\D", lines.values[index]):
            raise lines.make_error(
                index, f"is not a pair of words. {_REPLACEMENT_FORMAT} CSV needs the suffix .csv."
            )
    return [lines._replace(values=[words[side] for words in rows]) for side in (0, 1)]
