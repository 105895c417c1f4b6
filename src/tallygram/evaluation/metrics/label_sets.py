"""Parsing of multi-label items: collections of labels, 0/1 indicator rows and delimited text."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from numbers import Real
from typing import NamedTuple

import numpy as np

from tallygram.errors import OptionError, TextError
from tallygram.evaluation.metrics.classes import ClassIndex
from tallygram.evaluation.metrics.measurement import MetricOptions
from tallygram.evaluation.readers.items import Items, factorize_values
from tallygram.evaluation.readers.numbers import read_numbers
from tallygram.kernels.arrays import Array

_COLLECTION_TYPES = (list, tuple, set, frozenset, np.ndarray)
_PRINTED_LIST = re.compile(r"\s*(\[.*\]|\{[^:]*\}|\(.*\)|set\(\))\s*", re.DOTALL)
# A single bare word in brackets, like [MASK] or (A), is one label and not a list.
_BRACKETED_WORD = re.compile(r"\s*.[^\s,'\"]+.\s*")
_QUOTED_LABEL = re.compile(r"""\"([^"]*)"|'([^']*)'""")


class LabelSets(NamedTuple):
    """One input's labels, as parallel arrays with an element for each label of each item."""

    item_indices: Array
    class_indices: Array
    items: Items

    def locate_class(self, class_index: int) -> str:
        """Return the location of the first item that has this class."""
        entry_index = (self.class_indices == class_index).argmax()
        return self.items.format_location(int(self.item_indices[entry_index]))


def is_multi_label(gold: Items, options: MetricOptions, is_per_class: bool) -> bool:
    """Return whether an option, the values' type or every value's syntax shows sets of labels.

    Syntax counts only if the metric `is_per_class`. For accuracy, `[2, 1]` may be a text answer.
    """
    if options.label_separator is not None or isinstance(gold.values[0], _COLLECTION_TYPES):
        return True
    if not is_per_class or options.is_allowed("label-lists"):
        return False
    return all(map(_is_printed_list, gold.values)) and not all(
        map(_BRACKETED_WORD.fullmatch, gold.values)
    )


class LabelSetEncoder:
    """Encodes the gold standard, and then each system's output, as class indices.

    Attributes:
        gold: The gold standard's labels.
        indicator_count: The length of a row of 0/1 indicators, or 0 if items list their labels.
    """

    def __init__(self, gold: Sequence[Items], classes: ClassIndex, separator: str | None) -> None:
        """Encode `gold`: one input with a set per item, or an input for each indicator column."""
        if separator == "":
            raise OptionError("label_separator must not be empty. Pass a character such as |.")
        self._classes, self._separator = classes, separator
        rows = self._parse_rows(gold)
        indicators = _convert_to_indicators(rows)
        self.indicator_count = 0 if indicators is None else indicators.shape[1]
        if self.indicator_count and not classes.names:
            classes.add_labels(range(self.indicator_count), gold[0].source)
        self.gold = self._encode_rows(gold[0], rows)

    def encode_output(self, output: Sequence[Items]) -> LabelSets:
        """Encode a system's output, which must have the same form as the gold standard."""
        return self._encode_rows(output[0], self._parse_rows(output))

    def _parse_rows(self, inputs: Sequence[Items]) -> Sequence[Sequence[object]] | Array:
        if len(inputs) > 1:
            columns = list(map(read_numbers, inputs))
            for items, column in zip(inputs, columns, strict=True):
                if (is_invalid := (column != 0) & (column != 1)).any():
                    raise items.make_error(
                        int(is_invalid.argmax()), "is not 0 or 1, as a label's column must be."
                    )
            return np.column_stack(columns)
        (items,) = inputs
        if all(isinstance(value, list | tuple) for value in items.values):
            return items.values
        rows, labels_by_text = [], dict[str, list[object] | None]()
        labels: list[object] | None
        for index, value in enumerate(items.values):
            if isinstance(value, _COLLECTION_TYPES):
                labels = value.ravel().tolist() if isinstance(value, np.ndarray) else list(value)
            else:
                if (text := "" if value is None else str(value)) not in labels_by_text:
                    labels_by_text[text] = _split_labels(text, self._separator)
                if (labels := labels_by_text[text]) is None:
                    raise items.make_error(
                        index,
                        "is not a list of labels, although the gold standard has lists. Use a "
                        "list for every item, or pass --label-separator for delimited labels.",
                    )
            rows.append(labels)
        return rows

    def _encode_rows(self, items: Items, rows: Sequence[Sequence[object]] | Array) -> LabelSets:
        if self.indicator_count:
            indicators = _convert_to_indicators(rows)
            if indicators is None or indicators.shape[1] != self.indicator_count:
                raise TextError(
                    f"{items.source}: the gold standard has {self.indicator_count} indicators of 0 "
                    "or 1 per item, but this input does not. Use the same form, and convert any "
                    "probabilities to 0 or 1."
                )
            item_indices, class_indices = np.nonzero(indicators)
            return LabelSets(item_indices, class_indices, items)
        item_indices = np.arange(len(rows)).repeat(list(map(len, rows)))
        labels = list(chain.from_iterable(rows))
        are_strings = all(issubclass(label_type, str) for label_type in set(map(type, labels)))
        if not (are_strings or (is_valid := np.array(list(map(_is_label, labels)))).all()):
            raise items.make_error(
                int(item_indices[is_valid.argmin()]),
                "is not a list of labels. Expected strings or integers, and no probabilities.",
            )
        label_indices, distinct_labels = factorize_values(labels)
        classes = np.array(self._classes.add_labels(distinct_labels, items.source), np.int64)
        class_indices = classes[label_indices]
        class_count = len(self._classes.names)
        keys = np.sort(item_indices * class_count + class_indices)
        if len(repeated_keys := keys[1:][keys[1:] == keys[:-1]]):
            raise items.make_error(
                int(repeated_keys[0] // class_count),
                "has a label twice, so it is not a set of labels. For a tag per token, use the "
                "metric tagging or spans; otherwise remove the duplicate.",
            )
        return LabelSets(item_indices, class_indices, items)


def _is_label(label: object) -> bool:
    return isinstance(label, str) or (isinstance(label, Real) and float(label).is_integer())


def _is_printed_list(value: object) -> bool:
    return isinstance(value, str) and _PRINTED_LIST.fullmatch(value) is not None


def _split_labels(text: str, separator: str | None) -> list[object] | None:
    """Return the labels of delimited text or of a printed list, or None if `text` is neither."""
    text = text.strip()
    is_list = _is_printed_list(text) and not (separator and _BRACKETED_WORD.fullmatch(text))
    if not is_list:
        if separator is None:
            return None
        return [label for part in text.split(separator) if (label := part.strip())]
    with suppress(ValueError, RecursionError):
        if isinstance(labels := json.loads(text), list):
            return labels
    content = "" if text == "set()" else text[1:-1]
    if not _QUOTED_LABEL.sub("", content).strip(", \n"):
        return [double or single for double, single in _QUOTED_LABEL.findall(content)]
    # NumPy prints numbers without commas.
    parts = content.split() if re.fullmatch(r"[\d.\s]+", content) else content.split(",")
    return [label for part in parts if (label := part.strip())]


def _convert_to_indicators(rows: Sequence[Sequence[object]] | Array) -> Array | None:
    """Return a mask of shape (items, labels) if all rows are 0s and 1s of one length above 1."""
    if len(rows[0]) < 2:
        return None
    try:
        values = np.asarray(rows, np.float64)
    except TypeError, ValueError, OverflowError:
        return None
    return values == 1 if values.ndim == 2 and ((values == 0) | (values == 1)).all() else None
