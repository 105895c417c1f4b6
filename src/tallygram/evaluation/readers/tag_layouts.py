"""Detection of whether a tag file has one token per line, as in CoNLL, or one sentence per line."""

import re
from collections.abc import Iterable, Sequence

from tallygram.errors import TextError
from tallygram.evaluation.readers.item_files import ItemFile

SPAN_TAG = re.compile(r"O|[BIMELSU](?:[-_].+)?|.+[-_][BIMELSU]")

_WORD_AND_TAG = re.compile(r".+[/_|].+")


def detect_tag_layout(gold: ItemFile, outputs: Sequence[ItemFile]) -> str:
    """Return `conll` or `lines`. Raise unless the gold file fits exactly one layout."""
    rows = _split_lines(gold)
    widths = set(map(len, rows))
    tab_counts = {line.strip().count("\t") for line in gold.head if line.strip()}
    if gold.suffix in (".conll", ".iob", ".iob2") or widths <= {1}:
        return "conll"
    line_pattern = "".join("x" if line.strip() else " " for line in gold.head).strip()
    has_blocks = " " in line_pattern and "xx" in line_pattern  # Blank lines separate runs of lines.
    has_columns = len(widths) == 1 or (len(tab_counts) == 1 and 0 not in tab_counts)
    first_cells, last_cells = {row[0] for row in rows}, {row[-1] for row in rows}
    inner_cells = {cell for row in rows for cell in row[:-1]}
    if any(_match_all(tag, inner_cells | last_cells) for tag in (_WORD_AND_TAG, SPAN_TAG)):
        is_conll, is_lines = has_columns and has_blocks, True
    elif _match_all(SPAN_TAG, last_cells):
        is_conll = (has_columns and len(first_cells) > 1) or "O" not in inner_cells
        is_lines = False
    elif has_blocks or (_has_lowercase(first_cells) and not _has_lowercase(last_cells)):
        # Longer rows may be tokens with spaces, if no tag occurs before the last column.
        has_spaced_tokens = min(widths) == 2 and inner_cells.isdisjoint(last_cells)
        is_conll = has_columns or (has_spaced_tokens and len(last_cells) > 1)
        is_lines = False
    else:  # A system changes only the last column of CoNLL, but any cell of a sentence.
        is_conll = False
        is_lines = not has_columns or (
            not _has_lowercase(inner_cells) and _has_inner_errors(rows, outputs)
        )
    if is_conll == is_lines:
        raise TextError(
            f"{gold.name}: it is not clear whether a line like {' '.join(rows[0])!r:.60} is a "
            "token with its tag last, or a sentence's tags. Pass --format conll for a token on "
            "each line, or --format lines for a sentence."
        )
    return "conll" if is_conll else "lines"


def _split_lines(file: ItemFile) -> list[list[str]]:
    return [row for line in file.head if (row := line.split())]


def _match_all(pattern: re.Pattern[str], cells: Iterable[str]) -> bool:
    return all(map(pattern.fullmatch, cells))


def _has_lowercase(cells: Iterable[str]) -> bool:
    """Return whether any letter is lower case, or of a script without case."""
    return any(character.isalpha() and not character.isupper() for character in "".join(cells))


def _has_inner_errors(gold_rows: list[list[str]], outputs: Sequence[ItemFile]) -> bool:
    """Return whether an output differs from the gold in a cell other than the last."""
    return any(
        len(gold_row) == len(row) and gold_row[:-1] != row[:-1]
        for file in outputs
        for gold_row, row in zip(gold_rows, _split_lines(file), strict=False)
    )
