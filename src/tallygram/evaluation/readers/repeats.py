"""Repeats: the rows of one system that share an id, such as epochs, trials or samples."""

import numpy as np

from tallygram.evaluation.readers.ids import has_repeated_ids
from tallygram.evaluation.readers.items import Items, factorize_values
from tallygram.evaluation.readers.numbers import read_numbers
from tallygram.kernels.arrays import Array


class RepeatReducer:
    """Reduces the scores of each item's repeats to their mean."""

    min_repeat_count = 1  # An item with fewer repeats has no score.

    def __init__(self) -> None:
        self.binary_system_names: set[str] = set()  # The systems whose every repeat scored 0 or 1.

    def reduce_systems(self, systems: dict[str, Items]) -> dict[str, Items]:
        """Apply `reduce_repeats` to each system, and update `binary_system_names`."""
        reduced_systems = {}
        for name, items in systems.items():
            scores = read_numbers(items)
            if ((scores == 0) | (scores == 1)).all():
                self.binary_system_names.add(name)
            reduced_systems[name] = self.reduce_repeats(items, scores)
        return reduced_systems

    def reduce_repeats(self, items: Items, scores: Array) -> Items:
        """Return one item per id, in order of first appearance. `scores` has each row's score."""
        if not has_repeated_ids(items):  # NaN, for a blank line, is valid only in raw lines.
            return items if np.isnan(scores).any() else items._replace(values=memoryview(scores))
        item_indices = index_items(items)
        order = scores.argsort()  # The rounding of a sum must not depend on the order of the rows.
        means = np.bincount(item_indices[order], scores[order]) / np.bincount(item_indices)
        return replace_repeats(items, item_indices, means)


def index_items(items: Items) -> Array:
    """Return each row's item index, in order of first appearance. Without ids, rows are items."""
    return np.arange(len(items.values)) if items.ids is None else factorize_values(items.ids)[0]


def replace_repeats(items: Items, item_indices: Array, scores: Array) -> Items:
    """Return each item's first row, with its value replaced by the item's element of `scores`."""
    first_rows = np.unique(item_indices, return_index=True)[1]
    return items.take_items(first_rows)._replace(values=memoryview(scores))


def select_last_repeats(items: Items) -> Items:
    """Return the last row of each id."""
    last_rows = {key: index for index, key in enumerate(items.ids or ())}
    return items.take_items(list(last_rows.values())) if has_repeated_ids(items) else items


def select_repeated_items(items: Items, min_repeat_count: int) -> Items:
    """Return the rows of the items that have at least `min_repeat_count` repeats."""
    if min_repeat_count == 1:
        return items
    item_indices = index_items(items)
    is_kept = np.bincount(item_indices)[item_indices] >= min_repeat_count
    return items if is_kept.all() else items.take_items(np.flatnonzero(is_kept))
