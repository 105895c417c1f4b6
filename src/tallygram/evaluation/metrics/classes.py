"""Mapping of labels and tags to class indices, and checks for malformed labels."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tallygram.errors import OptionError, TextError, emit_warning
from tallygram.evaluation.label_variants import (
    canonicalize_label,
    compute_variant_key,
    find_variant_sets,
)
from tallygram.evaluation.metrics.measurement import MetricOptions
from tallygram.evaluation.metrics.normalization import get_lowercase_function
from tallygram.evaluation.metrics.text_inputs import validate_lowercasing_without_language
from tallygram.evaluation.readers.summaries import EvaluationInputSummary

type LabelLocator = Callable[[str], str]  # Returns the location of a label's first occurrence.

_PADDING_PATTERN = re.compile(r"-100|\[PAD\]|<pad>", re.IGNORECASE)
_PROBABILITY_PATTERN = re.compile(r"0\.\d+|\d(\.\d+)?e-\d+")
# A printed list, set or tuple. One unquoted word in brackets, like [MASK], does not match.
_LIST_PATTERN = re.compile(r"\[([\d.]*|.*[\s,'\"].*)\]|[{(].*[,'\"].*[})]", re.DOTALL)
_LIST_SEPARATOR = re.compile(r"\s*[,;|]\s*")


def record_ignored_labels(
    inputs: list[EvaluationInputSummary], gold_source: str, total_count: int, scored_count: int
) -> None:
    """Move the items or tokens that `ignore_label` skipped to the summaries' `skipped_rows`."""
    for index, summary in enumerate(inputs):
        if summary.rows == total_count:
            row_count, reason = scored_count, "with an ignored label"
        elif summary.source == gold_source:  # Its rows are sentences, so no row is skipped.
            row_count, reason = summary.rows, "tokens with an ignored label"
        else:
            continue
        skipped_rows = {**summary.skipped_rows, reason: total_count - scored_count}
        inputs[index] = replace(summary, rows=row_count, skipped_rows=skipped_rows)


def find_class_index(label: str, names: list[str]) -> int:
    """Return the index in `names` of `label`, the value of --positive, or raise OptionError."""
    if label not in names:
        examples = ", ".join(f"{name!r:.30}" for name in sorted(names)[:20])
        raise OptionError(f"No item has the label {label!r}. --positive must be one of {examples}.")
    return names.index(label)


class ClassIndex:
    """Assigns consecutive indices to normalized labels, for the gold standard and all systems."""

    def __init__(self, options: MetricOptions) -> None:
        self._options, self._lowercase = options, get_lowercase_function(options)
        self._is_verbatim = options.lowercase is False
        self._indices: dict[str, int] = {}
        labels = options.ignore_label
        if isinstance(labels, str) or not isinstance(labels, Iterable):
            labels = [] if labels is None else [labels]
        self.ignored_labels = list(dict.fromkeys(map(self.normalize, labels)))

    @property
    def names(self) -> list[str]:
        return list(self._indices)

    def get_settings(self) -> dict[str, Any]:
        ignored = {"ignore_label": self.ignored_labels} if self.ignored_labels else {}
        lowercase = {"lowercase": bool(self._lowercase)}
        return lowercase | ignored | self._options.get_settings("language")

    def normalize(self, label: Any) -> str:
        """Return the normalized text of `label`. Python's 1, 1.0 and True are all `1`."""
        if isinstance(label, float | bool | np.floating | np.bool_) and label % 1 == 0:
            label = int(label)
        text = str(label).strip() if self._is_verbatim else canonicalize_label(str(label))
        return self._lowercase(text) if self._lowercase else text

    def add_labels(self, labels: Sequence[Any], source: str) -> list[int]:
        """Return the class index of each label, adding the classes that are new."""
        if self._lowercase and self._options.language is None:
            validate_lowercasing_without_language(source, " ".join(map(str, labels[:1000])))
        indices = self._indices
        return [indices.setdefault(self.normalize(label), len(indices)) for label in labels]

    def find_scored_labels(self, labels: Sequence[Any], source: str) -> list[bool]:
        """Return, for each distinct gold label, False if it is in `ignore_label`, else True."""
        names = list(map(self.normalize, labels))
        is_scored = [name not in self.ignored_labels for name in names]
        if not any(is_scored):
            raise OptionError(
                f"{source}: ignore_label={self.ignored_labels!r:.200} skips every gold label. "
                "Remove a label from ignore_label."
            )
        for label in self.ignored_labels:
            if label not in names:
                key = compute_variant_key(label)
                if variants := [name for name in names if compute_variant_key(name) == key]:
                    raise OptionError(
                        f"{source}: no gold label is {label!r:.60}, but one is "
                        f"{variants[0]!r:.60}. Pass that spelling to --ignore-label, or omit it."
                    )
                emit_warning(
                    f"{source}: no gold label is {label!r:.60}, so ignoring it has no effect."
                )
        return is_scored

    def validate_gold(
        self, labels: Collection[str], locate: LabelLocator, is_closed_set: bool
    ) -> None:
        """Raise for blank gold labels, and for padding labels if `is_closed_set`.

        `is_closed_set` is True for class labels, and False for free-form answers.
        """
        if "" in labels and not (self._is_verbatim or self._options.is_allowed("blank-labels")):
            raise TextError(
                f"{locate('')}: the gold label is blank. Pass --ignore-label '' to skip such "
                "items, or --allow blank-labels to score the blank as a label."
            )
        if is_closed_set and not self._options.is_allowed("padding"):
            for label in filter(_PADDING_PATTERN.fullmatch, labels):
                raise TextError(
                    f"{locate(label)}: the gold label {label!r} usually marks padding. Pass "
                    f"--ignore-label {label} to skip it, or --allow padding to score it as a label."
                )

    def validate_single_labels(
        self, labels: Collection[str], locate: LabelLocator, is_strict: bool
    ) -> None:
        """Raise if labels look like lists: any label if `is_strict`, else more than half."""
        if self._options.is_allowed("label-lists"):
            return
        list_labels = [
            label
            for label in labels
            if _LIST_PATTERN.fullmatch(label) or (is_strict and self._is_delimited_list(label))
        ]
        if list_labels and (is_strict or 2 * len(list_labels) > len(labels)):
            raise TextError(
                f"{locate(list_labels[0])}: {list_labels[0]!r:.60} seems to be a list of labels, "
                "as in multi-label data. Pass --label-separator to score each cell as a set of "
                "labels, or --allow label-lists to compare each entire cell as one label."
            )

    def _is_delimited_list(self, label: str) -> bool:
        """Return whether `label` is like `a|b`, where a or b also occurs alone."""
        parts = _LIST_SEPARATOR.split(label)
        return len(parts) > 1 and any(part in self._indices for part in filter(None, parts))

    def validate_output(
        self,
        gold: Collection[str],
        output: Collection[str],
        locate: LabelLocator,
        is_closed_set: bool,
    ) -> None:
        """Raise if output labels are variant spellings, probabilities, or disjoint from `gold`."""
        unknown_labels = sorted(set(output) - set(gold))
        gold_by_key = (
            {compute_variant_key(label): label for label in sorted(gold)} if unknown_labels else {}
        )
        variants = {
            label: gold_by_key[key]
            for label in unknown_labels
            if (key := compute_variant_key(label)) in gold_by_key
        }
        if variants:
            label, gold_label = next(iter(variants.items()))
            is_error = is_closed_set or 2 * len(variants) > len(output)
            self._report_variant(locate(label), label, gold_label, is_error)
        elif unknown_labels and not self._options.is_allowed("disjoint-labels"):
            example = unknown_labels[0]
            remedy = "or pass --allow disjoint-labels to count them as errors"
            if all(map(str.isdecimal, gold)) and all(
                map(_PROBABILITY_PATTERN.fullmatch, unknown_labels)
            ):
                raise TextError(
                    f"{locate(example)}: {example!r} looks like a probability. "
                    f"Convert the probabilities to labels, {remedy}."
                )
            if len(unknown_labels) == len(output) and {*gold, *output} != {"0", "1"}:
                raise TextError(
                    f"{locate(example)}: neither {example!r:.60} nor any other output label "
                    f"is a gold label, such as {min(gold)!r:.60}. Use the gold label names, "
                    f"{remedy}."
                )

    def validate_gold_variants(
        self, gold_counts: dict[str, int], output: Collection[str], locate: LabelLocator
    ) -> None:
        """Raise for two spellings of a gold label, unless the system predicts both."""
        labels = list(gold_counts)
        for indices in find_variant_sets(labels):
            variants = [labels[index] for index in indices]
            if unpredicted := [label for label in variants if label not in output]:
                label = min(unpredicted, key=gold_counts.__getitem__)
                variants.remove(label)
                self._report_variant(locate(label), label, variants[0], is_error=True)

    def _report_variant(self, location: str, label: str, other: str, is_error: bool) -> None:
        """Raise or warn because `label` and `other` differ only in spelling, such as case."""
        if self._is_verbatim or self._options.is_allowed("label-variants"):
            return
        quote = repr if label.isascii() == other.isascii() else ascii
        problem = f"{location}: {quote(label):.60} is written {quote(other):.60} elsewhere"
        remedy = "Use one spelling" + (
            ", or pass --lowercase" if label.lower() == other.lower() else ""
        )
        if is_error:
            option = "--allow label-variants" if self._lowercase else "--no-lowercase"
            raise TextError(f"{problem}. {remedy}; or pass {option} if they are two labels.")
        emit_warning(f"{problem}, so it is not an exact match. {remedy}.")
