"""Parsing of numbers, including decimal commas, thousands separators and booleans."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tallygram.evaluation.readers.items import Items
from tallygram.kernels.arrays import Array

_MAX_MAGNITUDE = 1e100  # Below this, squares and their sums stay finite.
# A number with a fractional part, which makes its thousands separator unambiguous.
_GROUPED_NUMBER = re.compile(
    r"[-+]?\d{1,3}(?P<separator>[,.' ])\d{3}((?P=separator)\d{3})*(?!(?P=separator))[.,]\d+"
)
_MISSING_VALUES = ("", "-", "na", "n/a", "#n/a", "nan", "none", "null", "<na>")
_INTEGER_WITH_THOUSANDS_COMMA = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_LEADING_NUMBER = re.compile(
    r"\[?[-+−]?[\d.,']++(e[-+]?\d+)?\s?%?([\s,].*)?|true|false", re.IGNORECASE
)


def read_numbers(items: Items, allows_missing: bool = False) -> Array:
    """Return the items as float64, with NaN for a blank line.

    If `allows_missing`, an empty cell, None, NaN or a marker such as `NA` also gives NaN.
    """
    try:
        numbers = np.array(items.values, np.float64)
        is_valid = (
            ~(abs(numbers) >= _MAX_MAGNITUDE) if allows_missing else abs(numbers) < _MAX_MAGNITUDE
        )
        if numbers.ndim == 1 and is_valid.all():
            return numbers
    except TypeError, ValueError, OverflowError:
        pass
    comma_values = [
        value.strip() for value in items.values if isinstance(value, str) and "," in value
    ]
    decimal_commas = items.allows_decimal_commas and not all(
        map(_INTEGER_WITH_THOUSANDS_COMMA.fullmatch, comma_values)
    )
    numbers = np.full(len(items.values), np.nan)
    for index, value in enumerate(items.values):
        if isinstance(value, str) and not value.strip() and items.is_raw_lines:
            continue
        is_missing = str(value).strip().lower() in _MISSING_VALUES
        if is_missing and allows_missing:
            continue
        numbers[index] = parse_number(value, decimal_commas)
        if not abs(numbers[index]) < _MAX_MAGNITUDE:
            remedy = "Every item must be a finite number"
            if is_missing:
                remedy += ", unless --missing is common, pairwise or zero"
            elif isinstance(value, str) and re.search(r"\d[,\s]+[-\d]", value):
                remedy = (
                    "Use the format 1234.5; or pass --format ids if an id precedes it, "
                    "or --value if these are columns"
                )
            raise items.make_error(index, f"is not a number, or is out of range. {remedy}.")
    return numbers


def is_numeric(cells: Sequence[Any]) -> bool:
    """Return whether most cells start with a number. `read_numbers` reports the others."""
    texts = [
        text for cell in cells[:1000] if (text := str(cell).strip()).lower() not in _MISSING_VALUES
    ]
    return 2 * sum(bool(_LEADING_NUMBER.fullmatch(text)) for text in texts) > len(texts)


def is_number(cell: str) -> bool:
    return not np.isnan(parse_number(cell, decimal_commas=True))


def parse_number(value: Any, decimal_commas: bool = False) -> float:
    """Return `value` as a float, or NaN if it is not a number."""
    try:
        return float(value)
    except TypeError, ValueError, OverflowError:
        if not isinstance(value, str):
            return np.nan
    text = unicodedata.normalize("NFKC", value).strip().lower().replace("−", "-")
    if grouped := _GROUPED_NUMBER.fullmatch(text):
        text = text.replace(grouped["separator"], "")
    with suppress(ValueError):
        return float(text.replace(",", ".") if grouped or decimal_commas else text)
    return {"true": 1.0, "false": 0.0}.get(text, np.nan)
