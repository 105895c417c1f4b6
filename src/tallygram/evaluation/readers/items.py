"""One column of items, with the position and the id of each."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from tallygram.errors import OptionError, TextError
from tallygram.evaluation.label_variants import canonicalize_label
from tallygram.evaluation.sequences import EncodedLines
from tallygram.files.frames import convert_column
from tallygram.kernels.arrays import Array


class Items(NamedTuple):
    """The items of one input, with their locations and ids."""

    source: str  # The input's name in messages.
    values: Sequence[Any]
    line_numbers: Sequence[int] | None = None  # Each item's line or row number. None counts from 1.
    ids: Sequence[str] | None = None
    allows_decimal_commas: bool = False  # Whether a comma in a number may be a decimal separator.
    location_unit: str = "line"  # The word for an element of `lines` in messages.
    has_pandas_index: bool = False  # Whether `ids` are an unnamed pandas index.
    tasks: Sequence[str] | None = None  # Each item's task, if the input names it.

    @classmethod
    def from_object(cls, source: str, values: Any) -> Items:
        """Convert an iterable, an array, a mapping from ids to items, or a pandas Series."""
        if isinstance(values, Mapping):
            return cls(source, list(values.values()), ids=format_cells(list(values)))
        index: Any = getattr(values, "index", None)
        ids = format_cells(index.tolist()) if hasattr(index, "names") else None
        values = convert_column(values)
        if isinstance(values, str | bytes | Set) or not isinstance(values, Iterable):
            raise OptionError(
                f"{source} must be a path or a sequence of items, not {type(values).__name__}."
            )
        return cls(
            source, list(values), ids=ids, has_pandas_index=bool(ids) and not any(index.names)
        )

    @property
    def is_raw_lines(self) -> bool:
        """Whether these are a file's lines unmodified, including blank ones."""
        return isinstance(self.values, EncodedLines)

    def format_location(self, index: int) -> str:
        """Return the source and the line, row or item number of item `index`."""
        if self.line_numbers is None:
            return f"{self.source}, item {index + 1}"
        return f"{self.source}, {self.location_unit} {self.line_numbers[index]}"

    def make_error(self, index: int, problem: str) -> TextError:
        """Return an error that gives the location and value of item `index`, then `problem`."""
        return TextError(f"{self.format_location(index)}: {self.values[index]!r:.60} {problem}")

    def take_items(self, indices: Sequence[int] | Array) -> Items:
        """Return the items at `indices`, each with its original position."""
        array = np.asarray(indices, np.int64)
        return self._replace(
            values=take_cells(self.values, array),
            line_numbers=memoryview(
                array + 1 if self.line_numbers is None else np.asarray(self.line_numbers)[array]
            ),
            ids=None if self.ids is None else take_cells(self.ids, array),
            tasks=None if self.tasks is None else take_cells(self.tasks, array),
            location_unit="item" if self.line_numbers is None else self.location_unit,
        )

    def get_task_items(self) -> Items | None:
        """Return these items with their tasks as the values, or None if they have no tasks."""
        return self._replace(values=self.tasks) if self.tasks else None

    def trim_blank_lines(self, min_count: int) -> Items:
        """Return a file's lines without the blank ones at its end, keeping `min_count` lines."""
        line_count = len(self.values)
        while (
            self.is_raw_lines and line_count > min_count and not self.values[line_count - 1].strip()
        ):
            line_count -= 1
        if line_count == len(self.values):
            return self
        return self._replace(
            values=self.values[:line_count],
            line_numbers=self.line_numbers and self.line_numbers[:line_count],
        )

    def is_text(self) -> bool:
        return self.is_raw_lines or all(
            issubclass(value_type, str) for value_type in set(map(type, self.values))
        )

    def get_texts(self) -> Sequence[str]:
        """Return the values, or raise TextError if one is not a string."""
        if not self.is_text():
            index = next(i for i, value in enumerate(self.values) if not isinstance(value, str))
            raise self.make_error(index, 'is not text. Expected a string; use "" for no text.')
        return self.values


def take_cells(cells: Sequence[Any], indices: Array) -> list[Any]:
    if 8 * len(indices) < len(cells):  # Converting all cells to an array would cost more.
        return list(map(cells.__getitem__, indices.tolist()))
    selected: list[Any] = np.fromiter(cells, object, len(cells))[indices].tolist()
    return selected


def format_cells(cells: Sequence[Any]) -> list[str]:
    """Return ids or other keys as strings, so that 7, 7.0 and " 7" are equal in every format."""
    types = set(map(type, cells))
    if types == {int}:
        return list(map(str, cells))
    if types == {str} and (text := "".join(cells)).isascii() and ".0" not in text:
        return list(map(str.strip, cells))
    texts = ("" if cell is None else str(cell) for cell in cells)
    return ["" if text in ("nan", "<NA>") else canonicalize_label(text) for text in texts]


def factorize_values(values: Sequence[Any]) -> tuple[Array, list[Any]]:
    """Return each value's int32 index into the distinct values, and those values.

    The distinct values are in order of first appearance.
    """
    indices: dict[Any, int] = defaultdict(count().__next__)
    return np.fromiter(map(indices.__getitem__, values), np.int32, len(values)), list(indices)
