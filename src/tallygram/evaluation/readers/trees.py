"""Bracketed trees, and EVALB's parameter files."""

import os
import re
from typing import NamedTuple

from tallygram.errors import TextError
from tallygram.evaluation.readers.item_files import ItemFile
from tallygram.evaluation.readers.items import Items

# A tagged word, an opening bracket with its label, a closing bracket, or any other character.
_TREE_TOKEN = re.compile(r"\(([^\s()]*+)\s++([^\s()]*+)\s*+\)|(\()([^\s()]*)|(\))|\S", re.ASCII)
_INTEGER_SETTING = re.compile(r"\s*\S+\s+(\d{1,18})\s*(#|$)")


class ParseTree(NamedTuple):
    tags: list[str]
    words: list[str]
    brackets: list[tuple[str, int, int]]  # (label, start, stop), in word indices.


class EvalbParameters(NamedTuple):
    """EVALB's settings. The defaults are those of Collins (1997), usual for the Penn Treebank."""

    labeled: bool = True
    deleted_labels: frozenset[str] = frozenset({"TOP", "-NONE-", ",", ":", "``", "''", "."})
    length_ignored_labels: frozenset[str] = frozenset({"-NONE-"})  # Not counted in the length.
    quote_labels: frozenset[str] = frozenset()
    equal_labels: frozenset[tuple[str, str]] = frozenset({("ADVP", "PRT"), ("PRT", "ADVP")})
    equal_words: frozenset[tuple[str, str]] = frozenset()
    cutoff_length: int = 40
    max_errors: int = 10


def parse_tree(items: Items, index: int) -> ParseTree:
    """Parse item `index`. The brackets are in post-order."""
    tree, open_brackets = ParseTree([], [], []), []
    for tag, word, opening, label, closing in _TREE_TOKEN.findall(items.values[index]):
        if word:
            tree.tags.append(tag)
            tree.words.append(word)
        elif opening:
            open_brackets.append((label, len(tree.words)))
        elif closing and open_brackets:
            tree.brackets.append((*open_brackets.pop(), len(tree.words)))
        elif not tag:
            raise items.make_error(
                index,
                "has a ) too many. Remove it."
                if closing
                else "has a word without a tag of its own. Write each like (NN dog).",
            )
    if open_brackets:
        raise items.make_error(index, "has a ( that is never closed. Close it.")
    return tree


def join_tree_lines(lines: Items) -> Items:
    """Return one item per tree, joining the lines of indented trees and skipping blank lines."""
    if not any(line[:1].isspace() and line.count("(") != line.count(")") for line in lines.values):
        return lines
    trees: list[list[str]] = []
    start_lines, nesting_level = [], 0
    for line_number, line in enumerate(lines.values, 1):
        if line.strip():
            if nesting_level <= 0:
                trees.append([])
                start_lines.append(line_number)
                nesting_level = 0
            trees[-1].append(line.strip())
            nesting_level += line.count("(") - line.count(")")
    return Items(lines.source, list(map(" ".join, trees)), start_lines)


def read_parameters(path: str | os.PathLike[str], encoding: str) -> EvalbParameters:
    """Parse an EVALB `.prm` file."""
    lines = ItemFile(os.fspath(path), encoding).read_items()
    numbers = {"DEBUG": 0, "MAX_ERROR": 10, "CUTOFF_LEN": 40, "LABELED": 1}
    labels: dict[str, set[str]] = {
        key: set() for key in ("DELETE_LABEL", "DELETE_LABEL_FOR_LENGTH", "QUOTE_LABEL")
    }
    pairs: dict[str, set[tuple[str, str]]] = {"EQ_LABEL": set(), "EQ_WORD": set()}
    for index, line in enumerate(lines.values):
        key, *values = line.split() or ["#"]
        key = key.upper()
        value_count = 2 if key in pairs else 1
        if "".join(values[value_count:]).startswith("#"):  # A comment. As a value, # is a tag.
            del values[value_count:]
        if key in numbers and (match := _INTEGER_SETTING.match(line)):
            numbers[key] = int(match[1])
        elif key in labels and len(values) == 1:
            labels[key].add(values[0])
        elif key in pairs and len(values) == 2:
            pairs[key] |= {(values[0], values[1]), (values[1], values[0])}
        elif not key.startswith("#"):
            raise TextError(
                f"{lines.format_location(index)}: {line!r:.60} is not an EVALB setting. Expected a "
                f"number after {', '.join(numbers)}; a label after {', '.join(labels)}; two after "
                f"{', '.join(pairs)}."
            )
    deleted_labels, length_ignored_labels, quote_labels = map(frozenset, labels.values())
    equal_labels, equal_words = map(frozenset, pairs.values())
    limits = numbers["CUTOFF_LEN"], numbers["MAX_ERROR"]
    labeled = numbers["LABELED"] != 0
    return EvalbParameters(
        labeled,
        deleted_labels,
        length_ignored_labels,
        quote_labels,
        equal_labels,
        equal_words,
        *limits,
    )
