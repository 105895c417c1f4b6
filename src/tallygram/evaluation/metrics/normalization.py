"""Normalization of text and labels: case, punctuation, sentence markers and subwords."""

import functools
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from itertools import batched

from tallygram.errors import OptionError
from tallygram.evaluation.metrics.measurement import MetricOptions
from tallygram.evaluation.sequences import EncodedLines

# Sentence markers and padding tokens, such as <s>, <|endoftext|> and [CLS]. There are two
# patterns, because a regex that starts with a single literal character is several times faster.
_MARKER_PATTERNS = (r"<(?:/?s|pad|[bse]os|sos/eos|\|[\w.]{1,30}\|)>", r"\[(?:CLS|SEP|PAD)\]")
MARKER = re.compile("|".join(_MARKER_PATTERNS), re.IGNORECASE | re.ASCII)

# Language subtags whose alphabets pair I with ı and İ with i.
_DOTLESS_I_LANGUAGES = ("tr", "tur", "az", "aze", "azj", "crh", "gag")
_LANGUAGE_TAG = re.compile(r"([a-z]{2,3})(?:[-_][a-z0-9]{2,8})*", re.IGNORECASE | re.ASCII)

# A separator between digits, a leading sign or decimal point, or a percent sign.
_NUMERIC_PUNCTUATION = r"(?<=\d)[^\w\s](?=\d)|(?<![\w.-])[-–]?\.?(?=\d)|(?<=\d)[%‰٪％]"
_PUNCTUATION_CANDIDATE = re.compile(rf"(?=[^\w\s])({_NUMERIC_PUNCTUATION})|[^\w\s]|_")

# GPT-2 writes the bytes that are not printable in Latin-1 as U+0100 and upwards.
_UNPRINTABLE_BYTES = dict(enumerate([*range(33), *range(127, 161), 173], 256))


def get_lowercase_function(options: MetricOptions) -> Callable[[str], str] | None:
    """Return the lowercasing function for `options.language`, or None without `lowercase`."""
    if options.language is None:
        return str.lower if options.lowercase else None
    if not (match := _LANGUAGE_TAG.fullmatch(str(options.language))):
        raise OptionError(
            f"language must be an ISO 639 code such as en or tr, got {options.language!r:.60}."
        )
    if not options.lowercase:
        raise OptionError(
            f"language={options.language!r} only selects the rules of --lowercase. "
            "Pass --lowercase too, or omit --language."
        )
    return _lowercase_turkic if match[1].lower() in _DOTLESS_I_LANGUAGES else str.lower


def _lowercase_turkic(text: str) -> str:
    """Lowercase with I mapped to ı, unless a combining mark follows, and İ mapped to i."""
    text = re.sub("I(?![\u0300-\u036f])", "ı", text.replace("I\u0307", "İ"))
    return text.replace("İ", "i").lower()


def remove_punctuation(text: str) -> str:
    """Delete Unicode punctuation, except where it is part of a number, as in -3.5%."""
    if text.isalnum():
        return text
    text = _PUNCTUATION_CANDIDATE.sub(_replace_punctuation, text)
    return " ".join(filter(None, text.split(" ")))


def _replace_punctuation(match: re.Match[str]) -> str:
    is_kept = match[1] is not None or not unicodedata.category(match[0]).startswith("P")
    return match[0] if is_kept else ""


def contains_pattern(lines: Sequence[str], pattern: str) -> bool:
    """Search all lines for an ASCII pattern, ignoring case, without decoding a file's lines."""
    if isinstance(lines, EncodedLines):
        return re.search(pattern.encode(), lines.data, re.IGNORECASE) is not None
    chunks: Iterator[str] = map("\n".join, batched(lines, 1 << 12, strict=False))
    return any(re.search(pattern, chunk, re.IGNORECASE | re.ASCII) for chunk in chunks)


def contains_markers(lines: Sequence[str]) -> bool:
    return any(contains_pattern(lines, pattern) for pattern in _MARKER_PATTERNS)


def remove_markers(line: str) -> str:
    """Delete sentence markers and padding tokens. The text on either side is joined by a space."""
    parts = MARKER.split(line)
    return " ".join(filter(None, map(str.strip, parts))) if len(parts) > 1 else line


def _merge_byte_level_subwords(line: str) -> str:
    """Decode a line of GPT-2 byte-level BPE pieces, in which Ġ is a space."""
    characters = line.replace(" ", "").translate(_UNPRINTABLE_BYTES)
    try:
        return characters.encode("latin-1").decode(errors="replace").strip()
    except UnicodeEncodeError:  # The pieces are already decoded, apart from Ġ.
        return line.replace(" ", "").replace("Ġ", " ").strip()


# For each subword marker: a pattern that detects it, and a function that merges a line's subwords.
SUBWORD_SCHEMES: dict[str, tuple[re.Pattern[str], Callable[[str], str]]] = {
    "@@": (re.compile(r"[^\s@]@@ \S"), functools.partial(re.compile("@@(?: |$)").sub, "")),
    "▁": (
        re.compile(r"(?<!\S)▁(?![▁-█])"),
        lambda line: line.replace(" ", "").replace("▁", " ").strip(),
    ),
    "##": (re.compile(r"\w ##[^\W_]"), functools.partial(re.compile(r" ##(?=[^\s#])").sub, "")),
    "Ġ": (re.compile(r" Ġ\S"), _merge_byte_level_subwords),
}
