"""Word and character error rates: the edit distance divided by the reference length."""

import functools
import sys
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from itertools import filterfalse, pairwise
from threading import Event
from typing import Any, Literal

import numpy as np

from tallygram.errors import TallygramError, TextError
from tallygram.evaluation.metrics import normalization, text_inputs
from tallygram.evaluation.metrics.edit_distance import compute_distances, list_edits
from tallygram.evaluation.metrics.measurement import (
    Alignment,
    Measurement,
    MetricOptions,
    SystemStatistics,
)
from tallygram.evaluation.metrics.text_alignment import align_texts
from tallygram.evaluation.metrics.transcript_normalizer import TranscriptNormalizer
from tallygram.evaluation.readers.aligned_inputs import AlignedInputs
from tallygram.evaluation.readers.items import Items
from tallygram.evaluation.readers.request import EvaluationRequest
from tallygram.evaluation.scores import SettingValue
from tallygram.evaluation.sequences import (
    EncodedLines,
    SymbolSequences,
    count_in_chunks,
    encode_words,
    find_longest_line,
)
from tallygram.kernels.arrays import Array
from tallygram.stats.sufficient_statistics import Formula, SufficientStatistics
lazy from tallygram.evaluation.metrics.alternatives import resolve_alternatives

MAX_LENGTH = 2_000_000  # Characters per item. Alignment time is quadratic in the length.

_UNICODE_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")
_ERROR_TYPES = ("substitutions", "deletions", "insertions")  # In the order of `EDIT_OPERATIONS`.
_ALTERNATIVES_PATTERN = r"\{[^{}\n]{1,200} / [^{}\n]{1,200}\}"
_UNSEGMENTED_REMEDY = (
    "Use the metric cer with --ignore-spaces, or pass --allow unsegmented to split at spaces only."
)

type _Normalizer = Callable[[str], str]


def measure_error_rate(
    metric: str, request: EvaluationRequest, options: MetricOptions
) -> Measurement:
    """Compute each system's edit counts and reference lengths, for `wer` or `cer`."""
    normalizer = TranscriptNormalizer(options, request.encoding)
    sources, systems = AlignedInputs(request, "text"), {}
    unit = "words" if metric == "wer" else "characters"
    preprocessor = text_inputs.TextPreprocessor(options, removes_markers_by_default=True)
    settings: dict[str, SettingValue] = {
        "format": sources.first_format,
        **normalizer.settings,
        **options.get_settings("ignore_spaces", "alternatives"),
    }
    gold = preprocessor.process(_validate_length(sources.gold))
    # Normalizing each distinct word while counting is faster than normalizing each line first.
    defers_normalization = normalizer.is_word_level and metric == "wer" and not options.keeps_items

    def normalize_lines(items: Items) -> Items:
        if defers_normalization or not normalizer.is_enabled:
            return items
        return items._replace(values=list(map(normalizer.normalize_text, items.values)))

    get_normalized_gold = functools.cache(lambda: normalize_lines(gold))
    for name, items in sources.iterate_outputs():
        output, normalize_word = preprocessor.process(_validate_length(items)), None
        if options.lowercase:
            text_inputs.validate_case(gold, output, options)
        if _has_alternatives(gold, output, sources.first_format, options):
            reference, output = resolve_alternatives(gold, output, normalizer.normalize_text)
            settings["alternatives"] = True
        else:
            reference, output = get_normalized_gold(), normalize_lines(output)
            if defers_normalization and normalizer.is_enabled:
                normalize_word = normalizer.normalize_text
        _validate_normalized_texts(metric, reference, output, options)
        counts, alignment = _compare_texts(
            metric, options, normalize_word, [reference.values, output.values]
        )
        if not counts[1].any():
            raise TextError(
                f"{gold.source}: there are no {unit}, so the error rate is undefined. "
                "Pass the reference file first, and check that normalization leaves some text."
            )
        keys = ("errors", unit, *_ERROR_TYPES)
        details = dict(zip(keys, counts.sum(axis=1, dtype=np.int64).tolist(), strict=False))
        systems[name] = SystemStatistics(
            SufficientStatistics.from_columns(counts[:2]),
            details,
            output=items.values if options.keeps_items else None,
            alignment=alignment,
        )
    settings |= preprocessor.settings
    return Measurement(
        metric.upper(),
        ERROR_RATE,
        systems,
        sources.read_groups(),
        settings,
        unit="utterance",
        higher_is_better=False,
        items=sources.gold,
        count_names=("errors", unit),
    )


def _validate_normalized_texts(
    metric: str, reference: Items, output: Items, options: MetricOptions
) -> None:
    """Raise if a difference in case or word segmentation would dominate the error rate."""
    if not options.lowercase:
        text_inputs.validate_case(reference, output, options)
    if metric == "wer" and not options.is_allowed("unsegmented"):
        text_inputs.validate_word_boundaries(reference, output, _UNSEGMENTED_REMEDY)
    if metric == "cer" and options.ignore_spaces is None:
        text_inputs.validate_segmentation(reference, output)


def _validate_length(items: Items) -> Items:
    if len(items.values[index := find_longest_line(items.get_texts())]) > MAX_LENGTH:
        raise items.make_error(
            index, f"is over {MAX_LENGTH:,} characters. Split it into shorter items."
        )
    return items


def _has_alternatives(gold: Items, output: Items, format: str, options: MetricOptions) -> bool:
    """Return whether the texts have sclite alternatives, like `{ a / b }`, to be resolved.

    The notation is interpreted by default in trn files, and otherwise requires `alternatives`.
    """
    if options.alternatives or (options.alternatives is None and format == "trn"):
        return any(
            normalization.contains_pattern(items.values, pattern)
            for items in (gold, output)
            for pattern in (r"\{", r"\}", r"@(?<!\S@)(?!\S)")
        )
    if options.alternatives is None and normalization.contains_pattern(
        gold.values, _ALTERNATIVES_PATTERN
    ):
        raise TextError(
            f"{gold.source}: the references contain text like {{ a / b }}. Pass --alternatives to "
            "accept either word, as sclite does, or --no-alternatives to score it as written."
        )
    return False


def _compare_texts(
    metric: str,
    options: MetricOptions,
    normalize_word: _Normalizer | None,
    corpora: list[Sequence[str]],
) -> tuple[Array, Alignment | None]:
    """Return the edit counts of `corpora`, which is [references, hypotheses], and the alignment.

    The counts have a column per item. Their rows are the edit distance, the reference length and,
    with `options.error_types`, the count of each of `_ERROR_TYPES`. The alignment is None unless
    `options.keeps_items` is set.
    """
    cancelled = Event()

    def count_chunk(chunk: list[Sequence[str]]) -> Array:
        chunk = [chunk[0], _match_unicode_form(*chunk)]
        try:
            if metric == "wer":
                gold, output = _encode_as_strings(encode_words(chunk, normalize_word))
            else:
                gold, output = (_strip_spaces(lines, options) for lines in chunk)
            return _count_edits(gold, output, bool(options.error_types), cancelled)
        except KeyboardInterrupt, SystemExit:  # Stop the workers before they are joined.
            cancelled.set()
            raise

    try:
        counts = count_in_chunks(count_chunk, corpora, options.threads)
        return counts, _align_corpora(metric, options, corpora) if options.keeps_items else None
    except ChildProcessError as error:
        raise TallygramError(f"{error} Split the longest items, or free memory.") from error
    finally:
        cancelled.set()


def _count_edits(
    gold: Sequence[Any], output: Sequence[Any], by_error_type: bool, cancelled: Event
) -> Array:
    """Return the counts that `_compare_texts` describes, for sequences of symbols."""
    lengths = np.fromiter(map(len, gold), np.int64, len(gold))
    if not by_error_type:
        return np.array([compute_distances(gold, output, cancelled), lengths])
    edits = np.array(list_edits(gold, output, cancelled), np.int64).reshape(-1, 3)
    item_indices, operations, _ = edits.T
    type_counts = np.zeros((len(_ERROR_TYPES), len(gold)), np.int64)
    np.add.at(type_counts, (operations, item_indices), 1)
    return np.vstack([type_counts.sum(axis=0), lengths, type_counts])


def _align_corpora(metric: str, options: MetricOptions, corpora: list[Sequence[str]]) -> Alignment:
    corpora = [corpora[0], _match_unicode_form(*corpora)]
    if metric == "wer":
        gold_words, output_words = (list(map(str.split, lines)) for lines in corpora)
        return align_texts(gold_words, output_words, separator=" ")
    gold, output = (_strip_spaces(lines, options) for lines in corpora)
    return align_texts(gold, output, separator="")


def _strip_spaces(lines: Sequence[str], options: MetricOptions) -> list[str]:
    """Remove the white space at the ends of each line, or all of it with `ignore_spaces`."""
    if options.ignore_spaces:
        return ["".join(line.split()) for line in lines]
    return list(map(str.strip, lines))


def _match_unicode_form(gold: Sequence[str], output: Sequence[str]) -> Sequence[str]:
    """Convert each output line to its reference's Unicode form, so NFC and NFD compare equal."""

    def convert_line(reference: str, line: str) -> str:
        forms = (form for form in _UNICODE_FORMS if unicodedata.is_normalized(form, reference))
        return unicodedata.normalize(form, line) if (form := next(forms, None)) else line

    non_ascii_text = _extract_non_ascii(output)
    if not non_ascii_text or all(
        unicodedata.is_normalized("NFC", text)
        for text in (non_ascii_text, _extract_non_ascii(gold))
    ):
        return output
    return list(map(convert_line, gold, output, strict=False))


def _extract_non_ascii(lines: Sequence[str]) -> str:
    """Return an excerpt that includes each non-ASCII character and the character before it."""
    if not isinstance(lines, EncodedLines):
        return "\n".join(filterfalse(str.isascii, lines))
    data = np.frombuffer(lines.data, np.uint8)
    mask = data > 127
    mask[:-1] |= data[1:] > 127
    return data[mask].tobytes().decode()


def _encode_as_strings(corpora: list[SymbolSequences]) -> Iterator[list[Any]]:
    """Yield each corpus's lines with one character per word id, RapidFuzz's fastest input.

    If an id exceeds the Unicode range, the lines are lists of ids instead.
    """
    fits_code_points = max(corpus.symbols.max(initial=0) for corpus in corpora) <= sys.maxunicode
    for symbols, starts in corpora:
        encoded: Any = (
            symbols.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")
            if fits_code_points
            else symbols.tolist()
        )
        yield [encoded[start:stop] for start, stop in pairwise(starts.tolist())]


def _compute_error_rate(sums: Array) -> Array:
    rate: Array = sums[0] / np.maximum(sums[1], 1)
    return rate


ERROR_RATE = Formula(_compute_error_rate, 0.0, 1.0, can_exceed_high=True)
