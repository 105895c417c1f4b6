"""Files with an item on each line: plain, Kaldi's `id text`, and sclite's `text (id)`."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np

from tallygram.errors import TextError
from tallygram.evaluation.readers.ids import are_ids
from tallygram.evaluation.readers.item_files import HEAD_LINE_COUNT, ItemFile
from tallygram.evaluation.readers.items import Items
from tallygram.evaluation.readers.request import ItemType

_TRN_LINE = re.compile(r"(?P<text>.*)\(\s*(?P<id>[^()\s]+)(?:\s+[-+]?[\d.]+)?\s*\)\s*", re.DOTALL)
_ID_AND_TEXT = re.compile(r"\s*(?P<id>\S+)\s*(?P<text>.*)", re.DOTALL)
_ID_AND_VALUE = re.compile(r"\s*(?P<id>[^\s,;|]+)\s*[,;|]?\s*(?P<text>.*)", re.DOTALL)
_TIME = r"\d+(\.\d+)?"
_TIMED_FORMATS = {
    "ctm": re.compile(rf"\S+\s+\w\s+{_TIME}\s+\d*\.\d+\s+\S+(\s+\S+){{0,3}}\s*"),
    "stm": re.compile(rf"\S+\s+\w\s+\S+\s+{_TIME}\s+\d+\.\d+(\s.*)?"),
}
# Tokens that look like ids but can also start a sentence: mp3, h2o, my_file, 250000.
_WORD_LIKE_ID = re.compile(
    r"(?!utt|seg|sent|spk|id)"
    r"((?P<prefix>[a-z]+-?)(?P<number>[1-9]?\d)([a-z]\d?)?|[a-z]+_[a-z]+|[1-9]\d*000)",
    re.IGNORECASE,
)
# Such tokens are ids if this many share a prefix, or if they number the lines, as u1, u2 do.
_MIN_WORD_LIKE_ID_COUNT = 10
# A shorter run of line numbers is not taken as ids, since `1 star` to `5 stars` are labels.
_MIN_CONSECUTIVE_ID_COUNT = 6
_MIN_ID_FRACTION = 0.8  # The fraction of lines with ids at which a file is ambiguous.


def detect_line_format(file: ItemFile, item_type: ItemType, gold: Items | None) -> str:
    """Return `trn` or `ids` if the suffix or all the first lines match it, else `lines`.

    A format also applies if the ids that it extracts are all ids of `gold`.
    """
    lines = [line for line in file.head if line.strip() and not line.startswith(";;")]
    for name, grammar in _TIMED_FORMATS.items():
        if file.suffix == f".{name}" or (lines and all(map(grammar.fullmatch, lines))):
            raise TextError(
                f"{file.name} is a {name.upper()} file, whose timestamps would be scored as "
                "words. Convert it to `id text` or `text (id)` lines, one for each utterance."
            )
    if file.suffix == ".trn":
        return "trn"
    gold_ids = set(gold.ids or ()) if gold else set()
    for format in ("trn", "ids"):
        matches = list(filter(None, map(_get_grammar(format, item_type).fullmatch, lines)))
        ids = [match["id"] for match in matches]
        if not lines or len(matches) < len(lines):
            continue
        has_text = any(match["text"] for match in matches)
        # A bare label such as 1, or a score such as 0,5, is a value even if it equals an id.
        is_value = item_type != "text" and (not has_text or _are_comma_decimals(lines, item_type))
        if is_value:
            continue
        is_numbered = len(ids) >= HEAD_LINE_COUNT // 2 and all(map(str.isdecimal, ids))
        if len(set(ids)) == len(ids) and (is_numbered or gold_ids.issuperset(ids)):
            return format
        has_spaces = item_type == "text" and not all("\t" in line for line in lines)
        if are_ids(ids, 3 if item_type == "number" else _MIN_CONSECUTIVE_ID_COUNT) and (
            format == "trn"
            or not (
                _have_same_pattern_as_text(ids, matches) or (has_spaces and _are_word_like(ids))
            )
        ):
            return format
    return "lines"


def starts_with_labels(file: ItemFile, separator: str) -> bool:
    """Return whether the first tokens, which look like ids, are labels as in `L1|L2`.

    They are if `separator` is what follows them, and one of them occurs more than once.
    """
    rows = [list(map(str.strip, line.split(separator))) for line in file.head if line.strip()]
    if any(re.search(r"[\s,;|]", row[0]) for row in rows):  # As in `id L1|L2`.
        return False
    label_counts = Counter(chain.from_iterable(rows))
    return any(label_counts[row[0]] > 1 for row in rows)


def split_ids(lines: Items, format: str, item_type: ItemType) -> Items:
    """Split lines into id and text. Blank lines and the `;;` comments of `trn` are not items."""
    ids, texts, parse = [], [], _get_grammar(format, item_type).fullmatch
    is_item = np.zeros(len(lines.values), np.bool_)
    for index, line in enumerate(lines.values):
        if line.startswith(";;"):
            continue
        if match := parse(line):
            ids.append(match["id"])
            texts.append(match["text"])
            is_item[index] = True
        elif line.strip():
            position = "end with an id, like (utt1)" if format == "trn" else "start with an id"
            raise lines.make_error(index, f"does not {position}. Add one, or pass --format lines.")
    return Items(lines.source, texts, memoryview(np.asarray(lines.line_numbers)[is_item]), ids)


def starts_with_ids(file: ItemFile, gold: Items) -> bool:
    """Return whether every line has two words, and some start with an id of `gold`."""
    rows = [row for line in file.head if (row := line.split())]
    has_pairs = file.suffix not in (".csv", ".tsv") and all(len(row) > 1 for row in rows)
    return has_pairs and not {row[0] for row in rows}.isdisjoint(gold.ids or ())


def validate_line_formats(
    gold: Items, gold_format: str, output: Items, output_format: str, item_type: ItemType
) -> None:
    """Raise if a file that was detected as plain lines may have an id on each line."""
    if {gold_format, output_format} in ({"lines", "ids"}, {"lines", "trn"}):
        without_ids, with_ids = (gold, output) if gold_format == "lines" else (output, gold)
        format = output_format if gold_format == "lines" else gold_format
        raise TextError(
            f"{with_ids.source}: the lines seem to have ids, but not all those of "
            f"{without_ids.source} do. Use ids in both or neither, or pass --format {format} or "
            "--format lines."
        )
    for format in ("ids", "trn") if gold_format == output_format == "lines" else ():
        parse = _get_grammar(format, item_type).fullmatch
        lines = [line for line in gold.values[:HEAD_LINE_COUNT] if line.strip()]
        matches = list(filter(None, map(parse, lines)))
        ids = [match["id"] for match in matches]
        are_number_pairs = item_type == "label" and all(
            (match["id"] + match["text"].strip()).isdecimal() for match in matches
        )
        id_count = len(ids) if are_number_pairs else len(set(ids))
        has_texts = 2 * sum(bool(match["text"]) for match in matches) > len(matches)
        id_like_count = sum(bool(re.search(r"\d|\w[-./_]\w", key)) for key in ids)
        are_id_like = id_like_count >= _MIN_ID_FRACTION * len(
            ids
        ) and not _have_same_pattern_as_text(ids, matches)
        min_fraction = 0.5 if format == "trn" and are_id_like else _MIN_ID_FRACTION
        if not has_texts or id_count < min_fraction * len(lines):
            continue
        output_ids = [match["id"] for match in map(parse, output.values) if match]
        if are_id_like and are_ids(ids, _MIN_CONSECUTIVE_ID_COUNT):
            min_count = _MIN_ID_FRACTION * len(set(ids))
        elif format == "trn" or are_id_like:
            min_count = max(2, _MIN_ID_FRACTION * len(set(ids)))
        else:  # Short files often have unique first words, so equal order needs more evidence.
            is_same_order = item_type == "text" and ids == output_ids[: len(ids)]
            min_count = max(20 if is_same_order else 3, len(set(ids)))
        if len(set(ids).intersection(output_ids)) >= min_count:
            raise TextError(
                f"{gold.source}: {ids[0]!r:.60} may be an id or part of the item, as each line "
                f"has a unique such token that {output.source} has too. Pass --format "
                f"{format} to pair the lines by id, or --format lines to score whole lines."
            )


def validate_no_tabs(items: Items) -> None:
    """Raise if most texts contain a tab, which may separate columns."""
    texts = [text for line in items.values[:HEAD_LINE_COUNT] if (text := line.strip())]
    if 2 * sum("\t" in text for text in texts) > len(texts):
        first_column = 1 if items.ids is None else 2
        id_option = "" if items.ids is None else "--id 1 "
        raise TextError(
            f"{items.source}: the lines contain tabs, which may separate columns. For two "
            f"references, pass --no-header {id_option}--gold-column {first_column} --gold-column "
            f"{first_column + 1}; for `id text`, --format ids; for one text, --format lines."
        )


def _get_grammar(format: str, item_type: ItemType) -> re.Pattern[str]:
    return _TRN_LINE if format == "trn" else _ID_AND_TEXT if item_type == "text" else _ID_AND_VALUE


def _are_comma_decimals(lines: Sequence[str], item_type: ItemType) -> bool:
    return item_type == "number" and all(
        re.fullmatch(r"\d+(,\d+)?", line.strip()) for line in lines
    )


def _are_word_like(ids: Sequence[str]) -> bool:
    """Return whether all `ids` look like `mp3`, and do not count the lines as `u1`, `u2` do."""
    numbers: dict[str | None, list[int]] = {}
    for key in set(ids):
        if not (match := _WORD_LIKE_ID.fullmatch(key[:300])):
            return False
        number = int(match["number"] or _MIN_WORD_LIKE_ID_COUNT)
        numbers.setdefault(match["prefix"], []).append(number)
    return any(
        len(suffixes) < min(max(suffixes), _MIN_WORD_LIKE_ID_COUNT) for suffixes in numbers.values()
    )


def _have_same_pattern_as_text(ids: Sequence[str], matches: Sequence[re.Match[str]]) -> bool:
    """Return whether most words of the texts have the same letter-digit pattern as `ids`."""

    def get_pattern(word: str) -> str:
        return re.sub(r"[^\W\d_]+", "a", re.sub(r"\d{1,4}", "0", word))

    patterns = set(map(get_pattern, ids))
    words = [word for match in matches[:50] for word in match["text"][:500].split()]
    is_short = len(words) <= len(matches[:50])  # A label or a score after each id.
    return not is_short and 2 * sum(get_pattern(word) in patterns for word in words) >= len(words)
