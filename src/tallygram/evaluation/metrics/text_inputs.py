"""Preprocessing and validation of the input of the text metrics."""

from collections.abc import Sequence
from itertools import permutations
from typing import Any

from tallygram.errors import TextError
from tallygram.evaluation.metrics import normalization
from tallygram.evaluation.metrics.measurement import MetricOptions
from tallygram.evaluation.readers.items import Items
from tallygram.text.scripts import UNSPACED_SCRIPTS

# The checks read a sample: the first 300 characters of at most 200 lines.
_SAMPLE_LINE_LENGTH, _SAMPLE_LINE_COUNT = 300, 200

_MAX_WORD_SYLLABLES = 4  # A longer token is probably an unsegmented clause.


class TextPreprocessor:
    """Applies `remove_markers` and `merge_subwords`, and records in `settings` what it applied."""

    def __init__(self, options: MetricOptions, removes_markers_by_default: bool) -> None:
        self._options = options
        self._removes_markers = options.remove_markers
        if self._removes_markers is None and removes_markers_by_default:
            self._removes_markers = True
        self.settings: dict[str, Any] = options.get_settings("remove_markers", "merge_subwords")

    def process(self, items: Items) -> Items:
        """Return the processed items. Raise if they have subwords and `merge_subwords` is None."""
        items = self._process_markers(items)
        if self._options.merge_subwords is False:
            return items
        lines = items.values if self._options.merge_subwords else sample_lines(items.values)
        for marker, (pattern, merge) in normalization.SUBWORD_SCHEMES.items():
            matching_lines = list(filter(pattern.search, lines))
            # Ġ is also a Maltese letter, so treat it as a marker only if it starts many words.
            if not matching_lines or (marker == "Ġ" and not _is_common_word_prefix(marker, lines)):
                continue
            if self._options.merge_subwords:
                return items._replace(values=list(map(merge, items.values)))
            if 50 * len(matching_lines) > len(lines):  # More than 2% of the lines.
                raise TextError(
                    f"{items.source}: {matching_lines[0]!r:.60} seems to be split into subwords "
                    f"marked with {marker}. Pass --merge-subwords to score the merged words, or "
                    "--no-merge-subwords to score the text as written."
                )
        return items

    def _process_markers(self, items: Items) -> Items:
        lines = items.get_texts()
        if self._removes_markers and normalization.contains_markers(lines):
            self.settings["remove_markers"] = True
            return items._replace(values=list(map(normalization.remove_markers, lines)))
        if self._removes_markers is None:
            sample = sample_lines(lines)
            matches = list(filter(None, map(normalization.MARKER.search, sample)))
            if 2 * len(matches) > len(sample):
                raise TextError(
                    f"{items.source}: most lines contain a sentence marker such as "
                    f"{matches[0][0]!r}. Pass --remove-markers to delete the markers, or "
                    "--no-remove-markers to score them as text."
                )
        return items


def _is_common_word_prefix(marker: str, lines: Sequence[str]) -> bool:
    """Return whether more than a quarter of the spaces are followed by `marker`."""
    text = "\n".join(lines)
    return 4 * text.count(f" {marker}") > text.count(" ")


def sample_lines(lines: Sequence[str]) -> list[str]:
    """Return the beginnings of evenly spaced lines, without the blank ones."""
    indices = range(0, len(lines), 1 + len(lines) // _SAMPLE_LINE_COUNT)
    return [line for index in indices if (line := lines[index][:_SAMPLE_LINE_LENGTH].strip())]


def validate_case(gold: Items, output: Items, options: MetricOptions) -> None:
    """Raise if only one of the inputs is upper case, or if lowercasing requires `language`."""
    samples = [(items.source, " ".join(sample_lines(items.values))) for items in (gold, output)]
    if options.lowercase and options.language is None:
        validate_lowercasing_without_language(gold.source, " ".join(text for _, text in samples))
    if options.lowercase is not None:
        return
    for (source, text), (other_source, other_text) in permutations(samples):
        if (
            _compute_uppercase_fraction(text) > 0.8
            and _compute_uppercase_fraction(other_text) < 0.5
        ):
            raise TextError(
                f"{source} is in upper case and {other_source} is not. Pass --lowercase to ignore "
                "case, or --no-lowercase to count the differences as errors."
            )


def validate_lowercasing_without_language(source: str, text: str) -> None:
    """Raise if `text` seems Turkish or Azerbaijani (over 1% ı or İ) and contains I or İ."""
    turkic_count = text.count("ı") + text.count("İ")
    if 100 * turkic_count > len(text) and ("I" in text or "İ" in text):
        raise TextError(
            f"{source}: the text has ı or İ, so the lower case of I depends on the language. Pass "
            "--language tr (or az) to map I to ı and İ to i, or --language en to map I to i."
        )


def _compute_uppercase_fraction(text: str) -> float:
    """Return the fraction of letters in upper case; NaN if too few letters have case."""
    letters = list(filter(str.isalpha, text[:2000]))
    upper_count, lower_count = (sum(map(test, letters)) for test in (str.isupper, str.islower))
    has_case = upper_count + lower_count >= max(3, len(letters) / 2)
    return upper_count / len(letters) if has_case else float("nan")


def count_syllables_per_token(items: Items) -> list[list[float]]:
    """Return each token's syllable count, for sampled lines in a script that uses no spaces.

    Such scripts include Chinese and Thai. The result has one list per line, and is empty if those
    lines are at most a tenth of the sample.
    """
    sample = sample_lines(items.values)
    rows = [
        list(map(_count_syllables, line.split()))
        for line in sample
        if not line.isascii() and _count_syllables(line)
    ]
    # Tokens in other scripts have 0 syllables. Skip the lines in which they dominate.
    rows = [row for row in rows if sum(row) > 2 * row.count(0)]
    return rows if 10 * len(rows) > len(sample) else []


def _count_syllables(text: str) -> float:
    return sum(weight * len(script.findall(text)) for script, weight in UNSPACED_SCRIPTS.items())


def validate_word_boundaries(gold: Items, output: Items, remedy: str) -> None:
    """Raise if the references' script is written without spaces and an input is unsegmented."""
    for items in (gold, output):
        if not (rows := count_syllables_per_token(items)):
            return
        lengths = [length for row in rows for length in row]
        clause_syllable_count = sum(length for length in lengths if length > _MAX_WORD_SYLLABLES)
        if 2 * clause_syllable_count > sum(lengths) or (
            items is gold and not any(" " in line for line in sample_lines(gold.values))
        ):
            raise TextError(
                f"{items.source}: the text has no spaces between words, so entire clauses would "
                f"count as words. {remedy}"
            )


def validate_segmentation(gold: Items, output: Items) -> None:
    """Raise if a script written without spaces is segmented in only one of the inputs."""
    syllables_by_input = [
        (items.source, count_syllables_per_token(items)) for items in (gold, output)
    ]
    if not all(rows for _, rows in syllables_by_input):
        return
    (low_space_rate, unsegmented_source), (high_space_rate, segmented_source) = sorted(
        (sum(len(row) - 1 for row in rows) / sum(map(sum, rows)), source)
        for source, rows in syllables_by_input
    )
    if high_space_rate > max(3 * low_space_rate, 0.15):  # Spaces per syllable.
        raise TextError(
            f"{segmented_source} has spaces between words and {unsegmented_source} does not. Pass "
            "--ignore-spaces to delete all spaces, or --no-ignore-spaces to count them as errors."
        )
