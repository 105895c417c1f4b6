"""Detection of label variants: labels that differ only in case, Unicode form or number format."""

import re
import unicodedata
from collections.abc import Iterable

# The forms in which pandas and NumPy write integers as floats: 1.0 and 1.000000e+00.
_FLOAT = re.compile(r"-?\d{1,15}(\.0+|(\.\d+)?[eE][-+]\d\d)", re.ASCII)
_ZERO_FRACTION = re.compile(r"(?<=\d)[.,]0+$")
_BOOLEAN_KEYS = frozendict(true="1", false="0")


def canonicalize_label(label: str) -> str:
    """Return `label` stripped and in NFC, with integral floats such as 1.0e+00 written as 1."""
    label = unicodedata.normalize("NFC", label.strip())
    is_integer = _FLOAT.fullmatch(label) and float(label) % 1 == 0 and abs(float(label)) < 1e15
    return str(int(float(label))) if is_integer else label


def find_variant_sets(labels: Iterable[str]) -> list[list[int]]:
    """Return the indices of each set of two or more labels that are variants of one another."""
    keys = list(map(compute_variant_key, labels))
    if len(set(keys)) == len(keys):
        return []
    indices_by_key: dict[str, list[int]] = {}
    for index, key in enumerate(keys):
        indices_by_key.setdefault(key, []).append(index)
    return [indices for indices in indices_by_key.values() if len(indices) > 1]


def compute_variant_key(label: str) -> str:
    """Return a key that variants share.

    It ignores case, Unicode compatibility forms, enclosing quotes, a trailing period and a zero
    fraction (1,0). `true` and `false` have the keys of 1 and 0.
    """
    if label.isascii() and label.replace("_", "").isalnum():  # As most ids are.
        key = label.lower()
    else:
        key = unicodedata.normalize("NFKC", canonicalize_label(label)).casefold()
        key = _ZERO_FRACTION.sub("", key.strip("'\"").removesuffix(".")) or key
    return _BOOLEAN_KEYS.get(key, key)
