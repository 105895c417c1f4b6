"""Classification: accuracy, error rate, precision, recall, F1 and Matthews correlation."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from tallygram.errors import OptionError, format_quantity
from tallygram.evaluation.metrics import averaging
from tallygram.evaluation.metrics.classes import (
    ClassIndex,
    LabelLocator,
    find_class_index,
    record_ignored_labels,
)
from tallygram.evaluation.metrics.label_sets import is_multi_label
from tallygram.evaluation.metrics.measurement import (
    Alignment,
    Measurement,
    MetricOptions,
    SystemStatistics,
)
from tallygram.evaluation.metrics.registry import AVERAGES
from tallygram.evaluation.readers.aligned_inputs import AlignedInputs
from tallygram.evaluation.readers.items import Items, factorize_values
from tallygram.evaluation.readers.request import EvaluationRequest
from tallygram.kernels.arrays import Array
from tallygram.stats.arguments import validate_choice
from tallygram.stats.correlations import MATTHEWS
from tallygram.stats.sufficient_statistics import PROPORTION, Formula, SufficientStatistics
lazy from tallygram.evaluation.metrics.multi_label import measure_multi_label

_SMALL_LABEL_SET_SIZE = 20  # A gold standard with fewer distinct labels is a closed label set.


def measure_classification(
    metric: str, request: EvaluationRequest, options: MetricOptions
) -> Measurement:
    """Compute each system's per-item counts for a classification metric."""
    average = validate_choice("average", options.average or "macro", (*AVERAGES, "samples"))
    has_label_columns = len(request.gold_columns) > 1
    if has_label_columns and not request.system_columns:
        if not request.systems:
            raise OptionError(
                "With a gold column per label, a system needs a column per label too. Pass them "
                "as --system-column in the same order, or pass a file with the same columns."
            )
        request = replace(request, system_columns=request.gold_columns)
    sources, classes = AlignedInputs(request, "label"), ClassIndex(options)
    if has_label_columns or is_multi_label(sources.gold, options, metric in averaging.TITLES):
        return measure_multi_label(metric, average, request, sources, options)
    if average == "samples":
        raise OptionError(
            "average='samples' is for multi-label data, but each item has one label. Pass "
            "--label-separator, or use macro, micro or weighted."
        )
    scored_indices = _find_scored_indices(sources.gold, classes)

    def select_scored(items: Items) -> Items:
        return items if scored_indices is None else items.take_items(scored_indices)

    gold_items = select_scored(sources.gold)
    gold, locate_gold = _encode_labels(gold_items, classes)
    gold_counts = dict(zip(classes.names, np.bincount(gold).tolist(), strict=True))
    is_per_class = metric in averaging.TITLES or metric == "matthews"
    # If most gold labels are unique, they are free-form answers and not classes.
    is_closed_set = is_per_class or 2 * len(gold_counts) <= len(gold)
    classes.validate_gold(
        gold_counts, locate_gold, is_closed_set or len(gold_counts) < _SMALL_LABEL_SET_SIZE
    )
    classes.validate_single_labels(gold_counts, locate_gold, is_per_class)
    outputs, notes = {}, {}
    for name, items in sources.iterate_outputs():
        outputs[name], locate = _encode_labels(select_scored(items), classes)
        names = classes.names
        predicted = dict.fromkeys(names[i] for i in np.flatnonzero(np.bincount(outputs[name])))
        classes.validate_single_labels(predicted, locate, is_strict=False)
        classes.validate_output(gold_counts, predicted, locate, is_closed_set)
        if is_closed_set or len(gold_counts) < _SMALL_LABEL_SET_SIZE:
            classes.validate_gold_variants(gold_counts, predicted, locate_gold)
        unknown_labels = [label for label in predicted if label not in gold_counts]
        is_macro = metric in averaging.TITLES and options.positive is None and average == "macro"
        if unknown_labels and is_macro:
            notes[name] = (
                f"{name} gives {format_quantity(len(unknown_labels), 'label')} that no gold item "
                f"has, such as {unknown_labels[0]!r:.40}. Each is a class with score 0."
            )
    settings: dict[str, Any] = {"format": sources.first_format} | classes.get_settings()
    names, title, positive = classes.names, metric.replace("-", " "), None
    if options.positive is not None:
        settings["positive"] = label = classes.normalize(options.positive)
        positive, title = find_class_index(label, names), f"{averaging.TITLES[metric]} of {label}"
    elif metric == "matthews":
        title = "Matthews correlation"
    elif is_per_class:
        settings["average"], title = average, f"{average} {averaging.TITLES[metric]}"
    systems = {}
    for name, output in outputs.items():
        formula, system = _compute_statistics(metric, average, positive, gold, output, names)
        systems[name] = system._replace(note=notes.get(name) or system.note)
        if options.keeps_items:
            systems[name] = systems[name]._replace(
                output=[names[index] for index in output.tolist()],
                alignment=Alignment(np.arange(len(gold)), gold, output, names),
            )
    if positive is not None:
        count_names: tuple[str, ...] = averaging.POOLED_COUNT_NAMES[metric]
    elif formula is PROPORTION:
        count_names = ("errors" if metric == "error-rate" else "correct", "total")
    else:
        count_names = averaging.CLASS_COUNT_NAMES
    groups = sources.read_groups()
    if scored_indices is not None:
        total_count = len(sources.gold.values)
        record_ignored_labels(request.inputs, sources.gold.source, total_count, len(gold))
    return Measurement(
        title,
        formula,
        systems,
        groups and select_scored(groups),
        settings,
        higher_is_better=metric != "error-rate",
        items=gold_items,
        count_names=count_names,
        has_item_scores=metric != "matthews",
    )


def _find_scored_indices(gold: Items, classes: ClassIndex) -> list[int] | None:
    """Return the indices of the items not skipped by `ignore_label`, or None if it is unset."""
    if not classes.ignored_labels:
        return None
    label_indices, labels = _factorize_labels(gold)
    is_scored = np.array(classes.find_scored_labels(labels, gold.source))
    return np.flatnonzero(is_scored[label_indices]).tolist()


def _encode_labels(items: Items, classes: ClassIndex) -> tuple[Array, LabelLocator]:
    """Return each item's class index, and a function that locates a class's first item."""
    label_indices, labels = _factorize_labels(items)
    indices = np.array(classes.add_labels(labels, items.source))[label_indices]
    return indices, lambda label: items.format_location(
        int((indices == classes.names.index(label)).argmax())
    )


def _factorize_labels(items: Items) -> tuple[Array, list[Any]]:
    """Return each item's index into the list of distinct labels, and that list."""
    try:
        label_indices, labels = factorize_values(items.values)
        if not any(label is None or label != label for label in labels):  # None or NaN.
            return label_indices, labels
    except TypeError:
        pass
    is_valid = [isinstance(value, str | Real) and value == value for value in items.values]
    raise items.make_error(
        is_valid.index(False),
        "is not a label. Expected one string or number per item; for multi-label data, every "
        "item of the gold standard and of the output must be a list.",
    )


def _compute_statistics(
    metric: str, average: str, positive: int | None, gold: Array, output: Array, names: list[str]
) -> tuple[Formula, SystemStatistics]:
    """Return the formula and one system's statistics. `gold` and `output` are class indices."""
    is_correct = (gold == output).astype(np.int32)
    if positive is not None:
        counts = [is_correct * (gold == positive), 1 * (output == positive), 1 * (gold == positive)]
        formula, statistics = averaging.pool_counts(metric, *counts)
        return formula, SystemStatistics(
            statistics, averaging.compute_details(*(count.sum() for count in counts))
        )
    details: dict[str, Any] = {"correct": int(is_correct.sum()), "total": len(is_correct)}
    accuracy = SufficientStatistics.from_columns(
        [1 - is_correct if metric == "error-rate" else is_correct, np.ones_like(is_correct)]
    )
    if metric in ("accuracy", "error-rate"):
        return PROPORTION, SystemStatistics(accuracy, details)
    # Sparse entries: a correct item has one, and a wrong item has two (gold and predicted class).
    item_indices = np.repeat(np.arange(len(gold), dtype=np.int64), 2 - is_correct)
    is_second_entry = np.append(False, item_indices[1:] == item_indices[:-1])
    min_class, max_class = (
        np.minimum(gold, output)[item_indices],
        np.maximum(gold, output)[item_indices],
    )
    class_indices = np.where(is_second_entry, max_class, min_class).astype(np.int64)
    values = np.array(
        [
            is_correct[item_indices],
            class_indices == output[item_indices],
            class_indices == gold[item_indices],
        ],
        np.int32,
    )
    statistics = SufficientStatistics(values, item_indices, class_indices, len(gold), len(names))
    details["classes"] = averaging.compute_class_details(statistics, names)
    if metric == "matthews":
        note = None
        if not (np.ptp(gold) and np.ptp(output)):
            note = (
                "The gold standard or an output has only one label, so the correlation is set to 0."
            )
        return MATTHEWS, SystemStatistics(statistics, details, note)
    if average == "micro" or (average, metric) == ("weighted", "recall"):  # Both equal accuracy.
        return PROPORTION, SystemStatistics(accuracy, details)
    return averaging.make_class_average_formula(metric, average), SystemStatistics(
        statistics, details
    )
