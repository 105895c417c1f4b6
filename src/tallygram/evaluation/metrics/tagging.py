"""Sequence tagging: token accuracy, and F1 over the spans that the tags encode."""

import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tallygram.errors import TextError, emit_warning, format_quantity
from tallygram.evaluation.metrics import averaging
from tallygram.evaluation.metrics.classes import ClassIndex, find_class_index, record_ignored_labels
from tallygram.evaluation.metrics.measurement import Measurement, MetricOptions, SystemStatistics
from tallygram.evaluation.metrics.normalization import MARKER
from tallygram.evaluation.metrics.registry import AVERAGES
from tallygram.evaluation.metrics.tag_alignment import align_spans, align_tags, format_sentences
from tallygram.evaluation.readers.conll import TagReader, remap_tags
from tallygram.evaluation.readers.conll_files import TaggedSentences
from tallygram.evaluation.readers.items import Items
from tallygram.evaluation.readers.request import EvaluationRequest
from tallygram.kernels.arrays import Array
from tallygram.stats.arguments import validate_choice
from tallygram.stats.sufficient_statistics import PROPORTION, SufficientStatistics

_MAX_TAG_SET_SIZE = 200  # More distinct tags suggest an open set, such as lemmas.
# A token's role in a span, and each tag letter's role in the BIO, BIOES, BMES and BILOU schemes.
_OUTSIDE, _BEGIN, _INSIDE, _END, _SINGLE = range(5)
_ROLE_BY_LETTER = {"B": _BEGIN, "I": _INSIDE, "M": _INSIDE, "E": _END, "L": _END}
_ROLE_BY_LETTER |= {"S": _SINGLE, "U": _SINGLE}
_PREFIX_TAG = re.compile(r"O|(?P<role>[BIMELSU])(?:[-_](?P<type>.+))?", re.IGNORECASE | re.ASCII)
_SUFFIX_TAG = re.compile(r"O|(?:(?P<type>.+)[-_])?(?P<role>[BIMELSU])", re.IGNORECASE | re.ASCII)


class _ScoredTags:
    """The gold and output tags, normalized, without the tokens that `ignore_label` skips."""

    def __init__(self, request: EvaluationRequest, options: MetricOptions) -> None:
        self.reader, self.classes = TagReader(request), ClassIndex(options)
        self._inputs, gold = request.inputs, self.reader.gold
        self._keeps_items = options.keeps_items
        self._token_indices: Array | None = None
        if self.classes.ignored_labels:
            is_scored = np.array(self.classes.find_scored_labels(gold.names, gold.source))
            self._token_indices = np.flatnonzero(is_scored[gold.tags])
        self.gold = self._normalize_tags(gold)
        self.classes.validate_gold(self.gold.names, self.gold.locate_tag, is_closed_set=True)

    def iterate_outputs(self) -> Iterator[tuple[str, TaggedSentences]]:
        for name, output in self.reader.iterate_outputs():
            yield name, self._normalize_tags(output)
        if self._token_indices is not None:
            counts = len(self.reader.gold.tags), len(self.gold.tags)
            record_ignored_labels(self._inputs, self.gold.source, *counts)

    def build_gold_items(self) -> Items:
        """Return an item per gold sentence: its text if `keeps_items`, else its index."""
        rows = self.reader.get_sentence_rows() or Items(self.gold.source, ())
        texts = self.format_sentences(self.gold)
        return rows._replace(values=range(len(self.gold.starts) - 1) if texts is None else texts)

    def format_sentences(self, tagged: TaggedSentences) -> list[str] | None:
        """Return the text of each sentence for error analysis, or None unless `keeps_items`."""
        return format_sentences(tagged, self._gold_words) if self._keeps_items else None

    @functools.cached_property
    def _gold_words(self) -> list[str] | None:
        """The word of each scored token, or None if the input has only tags."""
        if (word_ids := self.reader.gold.words) is None:
            return None
        if self._token_indices is not None:
            word_ids = word_ids[self._token_indices]
        return list(map(self.reader.get_vocabulary().__getitem__, word_ids.tolist()))

    def get_settings(self) -> dict[str, Any]:
        return {"format": self.reader.format} | self.classes.get_settings()

    def _normalize_tags(self, tagged: TaggedSentences) -> TaggedSentences:
        if (token_indices := self._token_indices) is not None:
            get_line = tagged.get_line
            tagged = tagged._replace(
                tags=tagged.tags[token_indices],
                starts=token_indices.searchsorted(tagged.starts),
                get_line=get_line and (lambda token: get_line(int(token_indices[token]))),
            )
        is_used = np.bincount(tagged.tags, minlength=len(tagged.names)) > 0
        class_indices = np.array(self.classes.add_labels(tagged.names, tagged.source))
        used_classes, names = np.unique(class_indices[is_used]), self.classes.names
        indices = used_classes.searchsorted(class_indices).astype(tagged.tags.dtype)
        return tagged._replace(tags=indices[tagged.tags], names=[names[i] for i in used_classes])


class _Spans(NamedTuple):
    """Parallel arrays with one element per span, in token order."""

    start_indices: Array  # Token indices.
    last_indices: Array  # Inclusive.
    types: Array  # Indices of span types, such as PER.
    first_roles: Array  # The role of the first token, such as `_BEGIN`.
    last_roles: Array

    def select_spans(self, mask: Array) -> _Spans:
        return _Spans._make(field[mask] for field in self)

    def stack_bounds_and_types(self) -> Array:
        return np.array([self.start_indices, self.last_indices, self.types], np.int64)


def measure_tagging_accuracy(
    metric: str, request: EvaluationRequest, options: MetricOptions
) -> Measurement:
    """Compute each system's correct and total token counts per sentence."""
    tag_source, systems = _ScoredTags(request, options), {}
    gold = tag_source.gold
    gold_counts = dict(zip(gold.names, np.bincount(gold.tags).tolist(), strict=True))
    is_closed_set = len(gold.names) <= min(_MAX_TAG_SET_SIZE, len(gold.tags) / 2)
    for name, output in tag_source.iterate_outputs():
        tag_source.classes.validate_output(
            gold.names, output.names, output.locate_tag, is_closed_set
        )
        if is_closed_set:
            tag_source.classes.validate_gold_variants(gold_counts, output.names, gold.locate_tag)
        cumulative_correct = np.zeros(len(gold.tags) + 1, np.int32)
        np.cumsum(remap_tags(output, gold.names) == gold.tags, out=cumulative_correct[1:])
        statistics = SufficientStatistics.from_columns(
            [np.diff(cumulative_correct[gold.starts]), np.diff(gold.starts)]
        )
        systems[name] = SystemStatistics(
            statistics,
            {"correct": int(cumulative_correct[-1]), "tokens": len(gold.tags)},
            output=tag_source.format_sentences(output),
            alignment=align_tags(gold, output) if options.keeps_items else None,
        )
    groups = tag_source.reader.read_groups()
    return Measurement(
        "tagging accuracy",
        PROPORTION,
        systems,
        groups,
        tag_source.get_settings(),
        "sentence",
        items=tag_source.build_gold_items(),
        count_names=("correct", "tokens"),
    )


def measure_span_f1(metric: str, request: EvaluationRequest, options: MetricOptions) -> Measurement:
    """Compute each system's correct, predicted and gold span counts per sentence."""
    average = validate_choice("average", options.average or "micro", AVERAGES)
    tag_source, types = _ScoredTags(request, options), dict[str, int]()
    all_gold_spans, invalid_tags = _extract_spans(tag_source.gold, types)
    if invalid_tags and not options.is_allowed("invalid-tags"):
        tag = next(iter(invalid_tags))
        raise _make_tag_error(
            tag_source.gold,
            tag,
            alternative_option_hint=f"--ignore-label {tag!r:.60} to skip it, or ",
        )
    gold = (
        _select_well_formed_gold(all_gold_spans, tag_source.gold)
        if options.strict
        else all_gold_spans
    )
    gold_counts = dict(zip(types, np.bincount(all_gold_spans.types).tolist(), strict=True))
    outputs, invalid_counts, output_texts = {}, {}, {}
    for name, output in tag_source.iterate_outputs():
        spans, invalid_counts[name] = _extract_spans(output, types)
        output_texts[name] = tag_source.format_sentences(output)
        type_names = list(types)
        predicted = [type_names[i] for i in np.flatnonzero(np.bincount(spans.types))]
        if not options.is_allowed("invalid-tags"):
            _reject_excess_invalid_tags(output, invalid_counts[name], len(spans.types))
        if gold_counts and _may_be_type_variants(predicted, list(gold_counts)):
            tag_source.classes.validate_output(
                gold_counts, predicted, output.locate_tag, is_closed_set=True
            )
        tag_source.classes.validate_gold_variants(
            gold_counts, predicted, tag_source.gold.locate_tag
        )
        outputs[name] = (
            spans.select_spans(_is_well_formed(spans, all_gold_spans)) if options.strict else spans
        )
    settings = tag_source.get_settings() | {"strict": bool(options.strict)}
    title = "span F1" if average == "micro" else f"{average} span F1"
    names, positive = list(types), None
    if options.positive is None:
        settings["average"] = average
    else:
        settings["positive"] = label = tag_source.classes.normalize(options.positive)
        title, positive = f"span F1 of {label}", find_class_index(label, names)
    systems, sentence_count = {}, len(tag_source.gold.starts) - 1
    for name, spans in outputs.items():
        statistics = _count_span_matches(gold, spans, tag_source.gold.starts, max(len(names), 1))
        selected_values = statistics.values * (
            True if positive is None else statistics.class_indices == positive
        )
        counts = [
            np.bincount(statistics.unit_indices, column, sentence_count)
            for column in selected_values
        ]
        details = averaging.compute_details(*(float(count.sum()) for count in counts))
        details["classes"] = averaging.compute_class_details(statistics, names)
        if average == "micro":
            formula, statistics = averaging.pool_counts("f1", *counts)
        else:
            formula = averaging.make_class_average_formula("f1", average)
        details["invalid_tags"] = invalid_count = sum(invalid_counts[name].values())
        note = invalid_count and (
            f"{name} has {format_quantity(invalid_count, 'invalid tag')}, such as "
            f"{next(iter(invalid_counts[name]))!r:.40}. Each is outside any span."
        )
        alignment = None
        if options.keeps_items:
            span_arrays = gold.stack_bounds_and_types(), spans.stack_bounds_and_types()
            alignment = align_spans(*span_arrays, tag_source.gold.starts, names)
        systems[name] = SystemStatistics(
            statistics, details, note or None, output=output_texts[name], alignment=alignment
        )
    return Measurement(
        title,
        formula,
        systems,
        tag_source.reader.read_groups(),
        settings,
        "sentence",
        items=tag_source.build_gold_items(),
        count_names=averaging.POOLED_COUNT_NAMES["f1"]
        if average == "micro"
        else ("correct", "predicted", "gold"),
    )


def _may_be_type_variants(predicted: list[str], gold: list[str]) -> bool:
    """Return whether the predicted span types might be other names for the gold types.

    A single predicted type that shares no 3-letter prefix with a gold type is an ordinary error.
    """
    return len(predicted) > 1 or any(
        predicted_type[:3].lower() == gold_type[:3].lower()
        for predicted_type in predicted
        for gold_type in gold
    )


def _reject_excess_invalid_tags(
    output: TaggedSentences, counts: dict[str, int], span_count: int
) -> None:
    """Raise if invalid tags other than special tokens exceed `span_count`.

    That suggests that the wrong column was read.
    """
    counts = {tag: count for tag, count in counts.items() if not MARKER.fullmatch(tag)}
    if sum(counts.values()) > max(span_count, 1):
        raise _make_tag_error(output, max(counts, key=counts.__getitem__))


def _make_tag_error(
    tagged: TaggedSentences, tag: str, alternative_option_hint: str = ""
) -> TextError:
    return TextError(
        f"{tagged.locate_tag(tag)}: {tag!r:.60} is not a tag like O, B-PER or I-PER. Check the "
        f"column, or use the metric `tagging`; or pass {alternative_option_hint}"
        "--allow invalid-tags to treat it as O."
    )


def _extract_spans(tagged: TaggedSentences, types: dict[str, int]) -> tuple[_Spans, dict[str, int]]:
    """Return the spans, and the count of each invalid tag, which is outside any span.

    As in conlleval, a tag that cannot continue a span begins one. New types are added to `types`.
    """
    role_by_tag, type_by_tag = (
        np.zeros(len(tagged.names), np.int8),
        np.zeros(len(tagged.names), np.int32),
    )
    patterns = sorted(  # Try first the pattern that matches more tags: E-MAIL-B matches both.
        (_PREFIX_TAG, _SUFFIX_TAG),
        key=lambda pattern: sum(not pattern.fullmatch(tag) for tag in tagged.names),
    )
    invalid_counts, counts = {}, np.bincount(tagged.tags).tolist()
    for index, name in enumerate(tagged.names):
        if not (match := patterns[0].fullmatch(name) or patterns[1].fullmatch(name)):
            invalid_counts[name] = counts[index]
        elif match["role"]:
            role_by_tag[index] = _ROLE_BY_LETTER[match["role"].upper()]
            type_by_tag[index] = types.setdefault(match["type"] or "_", len(types))
    roles, token_types = role_by_tag[tagged.tags], type_by_tag[tagged.tags]
    continues_span = np.zeros(len(roles) + 1, np.bool_)
    continues_span[1:-1] = (
        ((roles[:-1] == _BEGIN) | (roles[:-1] == _INSIDE))
        & ((roles[1:] == _INSIDE) | (roles[1:] == _END))
        & (token_types[1:] == token_types[:-1])
    )
    continues_span[tagged.starts] = False
    start_indices = np.flatnonzero((roles != _OUTSIDE) & ~continues_span[:-1])
    last_indices = np.flatnonzero((roles != _OUTSIDE) & ~continues_span[1:])
    return _Spans(
        start_indices,
        last_indices,
        token_types[start_indices],
        roles[start_indices],
        roles[last_indices],
    ), invalid_counts


def _is_well_formed(spans: _Spans, gold: _Spans) -> Array:
    """Return a mask of the spans that obey the gold scheme: IOB2, IOE2, or IOBES (BILOU)."""
    has_end_tags = np.isin(gold.last_roles, (_END, _SINGLE)).any()
    has_begin_tags = not has_end_tags or np.isin(gold.first_roles, (_BEGIN, _SINGLE)).any()
    has_valid_start = np.isin(spans.first_roles, (_BEGIN, _SINGLE)) | (not has_begin_tags)
    is_valid: Array = has_valid_start & (
        np.isin(spans.last_roles, (_END, _SINGLE)) | (not has_end_tags)
    )
    return is_valid


def _select_well_formed_gold(spans: _Spans, gold: TaggedSentences) -> _Spans:
    """Return the well-formed gold spans. Warn about the others, and raise if the tags are IOB1."""
    is_valid = _is_well_formed(spans, spans)
    if not is_valid.all():
        location = gold.locate_token(int(spans.start_indices[is_valid.argmin()]))
        is_adjacent = np.append(False, spans.start_indices[1:] == spans.last_indices[:-1] + 1)
        if not (is_valid & ~is_adjacent).any():
            raise TextError(
                f"{location}: the gold spans begin with I-, as in IOB1, so --strict would ignore "
                "them. Omit --strict, or convert the tags to IOB2."
            )
        ignored = format_quantity(int((~is_valid).sum()), "ill-formed gold span")
        emit_warning(f"{location}: --strict ignores {ignored}, of which this is the first.")
    return spans.select_spans(is_valid)


def _count_span_matches(
    gold: _Spans, output: _Spans, starts: Array, type_count: int
) -> SufficientStatistics:
    """Return the (correct, predicted, gold) span counts for each sentence and span type."""
    _, gold_indices, output_indices = np.intersect1d(
        gold.start_indices, output.start_indices, assume_unique=True, return_indices=True
    )
    values = np.zeros((3, len(gold.start_indices) + len(output.start_indices)), np.int8)
    values[0, gold_indices] = (
        gold.last_indices[gold_indices] == output.last_indices[output_indices]
    ) & (gold.types[gold_indices] == output.types[output_indices])
    values[1, len(gold.start_indices) :] = values[2, : len(gold.start_indices)] = 1
    sentence_indices = (
        starts.searchsorted(np.concatenate([gold.start_indices, output.start_indices]), "right") - 1
    )
    types = np.concatenate([gold.types, output.types]).astype(np.int64)
    return SufficientStatistics(
        values, sentence_indices, types, len(starts) - 1, type_count
    ).merge_entries()
