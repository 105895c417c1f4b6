"""Parsers for option values, used as the `type` of an argparse argument."""

import re
from argparse import ArgumentTypeError

_KENLM_SIZE_UNITS = "BKMGTPEZY"


def parse_count(text: str) -> int:
    """Parse 1173766, 1,173,766 or 1e6. Reject 1.000, which is 1 or 1000 depending on the locale."""
    if re.fullmatch(r"-?\d{1,3}(,\d{3})+|-?\d{1,30}", text):
        return int(text.replace(",", ""))
    if re.fullmatch(r"\d(\.\d+)?[eE]\+?\d\d?", text) and float(text) % 1 == 0:
        return int(float(text))
    raise ArgumentTypeError(f"{text!r:.40} is not an integer")


def parse_fraction(text: str) -> float:
    """Parse 0.05, 5% or 1/20."""
    numerator, slash, denominator = text.removesuffix("%").partition("/")
    try:
        return float(numerator) / (
            float(denominator) if slash else 100 if text.endswith("%") else 1
        )
    except ValueError, ZeroDivisionError:
        raise ArgumentTypeError(f"{text!r:.40} is not a number like 0.05, 5% or 1/20") from None


def parse_number_list(text: str) -> float | list[float]:
    """Parse one number, or a comma-separated list of numbers."""
    try:
        return list(map(float, text.split(","))) if "," in text else float(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r:.40} is not a number, or a list like 1,2,1") from None


def parse_kenlm_size(text: str) -> int | str:
    """Return a size in bytes, or a percentage unchanged.

    Units are powers of 1,024, and a number without a unit is in KiB.
    """
    number_pattern = r"(?:\d{1,20}(?:\.\d*)?|\.\d+)(?:E[+-]?\d{1,2})?"
    match = re.fullmatch(rf"({number_pattern})([%{_KENLM_SIZE_UNITS}]?)", text.upper(), re.ASCII)
    if not match:
        raise ArgumentTypeError(f"{text!r} is not a size such as 500M, 4G or 80%")
    number, unit = match.groups()
    if unit == "%":
        return text
    return int(float(number) * 1024 ** _KENLM_SIZE_UNITS.index(unit or "K"))


def parse_kenlm_boolean(text: str) -> bool:
    """Parse any spelling of a Boolean that KenLM accepts."""
    if text.lower() in ("", "1", "true", "yes", "on"):
        return True
    if text.lower() in ("0", "false", "no", "off"):
        return False
    raise ArgumentTypeError(f"{text!r} is neither 0 nor 1")
