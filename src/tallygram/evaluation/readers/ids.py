"""Ids: recognizing them, and pairing and ordering items by them."""

import re
from collections.abc import Sequence
from itertools import repeat

import numpy as np

from tallygram.errors import TextError, format_quantity
from tallygram.evaluation.readers.items import Items
from tallygram.kernels.arrays import Array

# A letter with a digit or underscore, except quantities such as 3rd and 10km; or a long number.
_ID = re.compile(
    r"(?!\d{1,4}[^\W\d_]{1,3}$)(?=.*[\d_])(?=.*[^\W\d])[\w./][\w./:@#+=-]*(?<=\w)"
    r"|\d{6,}|\d+(_\d+)+|\d+(-\d+){2,}"
)


def are_ids(tokens: Sequence[str], min_consecutive_id_count: int) -> bool:
    """Return whether all `tokens` match a pattern of ids that excludes words and measurements.

    Integers of under six digits qualify only if they are zero-padded, or are a sequence of at
    least `min_consecutive_id_count` consecutive values that starts at 0 or 1.
    """
    if all(token.isdecimal() and len(token) < 6 for token in tokens):
        numbers = sorted(map(int, tokens))
        are_consecutive = numbers in (list(range(len(tokens))), list(range(1, len(tokens) + 1)))
        is_padded = all(len(token) > 2 and token[0] == "0" for token in tokens)
        return bool(tokens) and (
            is_padded or (are_consecutive and len(tokens) >= min_consecutive_id_count)
        )
    return all(_ID.fullmatch(token[:300]) for token in tokens)


def has_repeated_ids(items: Items) -> bool:
    return items.ids is not None and count_distinct(items.ids) < len(items.ids)


def join_id_parts(columns: Sequence[Sequence[str]]) -> list[str]:
    """Return one id per row, from the strings of one or more columns."""
    return list(map(" | ".join, zip(*columns, strict=True)) if len(columns) > 1 else columns[0])


def count_distinct(*columns: Sequence[str]) -> int:
    """Count the distinct rows by their 64-bit hashes, which take a fraction of a set's memory."""
    rows = columns[0] if len(columns) == 1 else zip(*columns, strict=True)
    hashes = np.sort(np.fromiter(map(hash, rows), np.int64, len(columns[0])))
    return len(hashes) - int(np.count_nonzero(hashes[1:] == hashes[:-1]))


class ItemAligner:
    """Puts every input's items in one order: that of the sorted ids, if the gold has ids.

    A seeded resampling then gives the same result for any order of the rows.
    """

    def __init__(self, gold: Items, sorts_by_id: bool) -> None:
        self._unsorted_gold = gold
        self._first_with_ids: Items | None = None
        self._order = _sort_ids(gold.ids) if gold.ids is not None and sorts_by_id else None
        self.gold = gold if self._order is None else gold.take_items(self._order)

    def align(self, items: Items) -> Items:
        """Return `items` in the order of `gold`, by id if both have ids and else by position."""
        gold, items = self._unsorted_gold, self.resolve_index(items)
        if items.ids is not None and gold.ids is not None and items.ids != gold.ids:
            return items.take_items(_match_ids(self.gold, items))
        if items.ids is not None and gold.ids is None:
            self._validate_same_order(items)
        if len(gold.values) != len(items.values):
            shorter, longer = sorted((gold, items), key=lambda side: len(side.values))
            hint = "; a blank line is an item" if longer.is_raw_lines else ""
            raise TextError(
                f"{longer.format_location(len(shorter.values))}: the item has no counterpart, as "
                f"{shorter.source} has {format_quantity(len(shorter.values), 'item')} and this has "
                f"{len(longer.values):,}. Both must have the same items{hint}."
            )
        return items if self._order is None else items.take_items(self._order)

    def resolve_index(self, items: Items) -> Items:
        """Return `items` without ids if only one side has a default pandas index (0, 1, ...)."""
        gold = self._unsorted_gold
        if not (gold.ids and items.ids) or gold.has_pandas_index == items.has_pandas_index:
            return items
        index = gold.ids if gold.has_pandas_index else items.ids
        if gold.ids == items.ids or index != list(map(str, range(len(index)))):
            return items
        if set(gold.ids) == set(items.ids):
            raise TextError(
                f"The ids of {gold.source} and {items.source} differ in order, and one is a "
                "default pandas index. Name that index to pair by id, or pass --no-id (id=False)."
            )
        return items._replace(ids=None)

    def _validate_same_order(self, items: Items) -> None:
        first = self._first_with_ids = self._first_with_ids or items
        if first.ids != items.ids and set(first.ids or ()) == set(items.ids or ()):
            raise TextError(
                f"{items.source} has the ids of {first.source} in another order, and "
                f"{self.gold.source} has no ids. Add ids, or pass --no-id to pair by position."
            )


def _sort_ids(ids: Sequence[str]) -> Array | None:
    """Return the indices that stably sort `ids` by length and then text; None if sorted."""
    lengths = np.fromiter(map(len, ids), np.int32, len(ids))
    order = np.array(ids, object).argsort(kind="stable")
    order = order[lengths[order].argsort(kind="stable")]
    return order if (np.diff(order) < 0).any() else None


def _match_ids(gold: Items, other: Items) -> list[int]:
    """Return the index in `other` of each gold id. Ignore case if ids stay unique."""
    gold_ids, other_ids = gold.ids or (), other.ids or ()
    indices = _index_ids(other, other_ids)
    matches = list(map(indices.pop, gold_ids, repeat(-1)))
    if not indices and -1 not in matches:
        return matches
    _index_ids(gold, gold_ids)
    folded_ids = [[key.casefold() for key in ids] for ids in (gold_ids, other_ids)]
    if all(len(set(ids)) == len(ids) for ids in folded_ids):
        gold_ids, other_ids = folded_ids
    indices = _index_ids(other, other_ids)
    for items, ids, counterpart, known_ids in [
        (gold, gold_ids, other, indices),
        (other, other_ids, gold, set(gold_ids)),
    ]:
        if unmatched := [index for index, key in enumerate(ids) if key not in known_ids]:
            raise TextError(
                f"{items.format_location(unmatched[0])}: the id "
                f"{(items.ids or ids)[unmatched[0]]!r:.60} is not in {counterpart.source} "
                f"({len(unmatched):,} of {format_quantity(len(ids), 'id')} missing). Both must "
                "have the same ids; a line with only an id is an empty output. Or pass --missing "
                "common or pairwise to allow gaps, --id to "
                "pair by another column, --no-id (id=False) to pair by position, or --format lines "
                "if the ids are part of the text."
            )
    return [indices[key] for key in gold_ids]


def _index_ids(items: Items, ids: Sequence[str]) -> dict[str, int]:
    indices = dict(zip(ids, range(len(ids)), strict=True))
    if len(indices) == len(ids):
        return indices
    indices.clear()
    for index, key in enumerate(ids):
        if indices.setdefault(key, index) != index:
            raise TextError(
                f"{items.format_location(index)}: the id {key!r:.60} already occurs at "
                f"{items.format_location(indices[key])}, so the rows cannot be paired. Make the "
                "ids unique, or list the same ids in the same order in every input."
            )
    return indices
