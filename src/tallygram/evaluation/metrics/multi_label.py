"""Multi-label classification: precision, recall, F1 and exact match of sets of labels."""

from collections.abc import Iterator
from itertools import batched, takewhile

import numpy as np

from tallygram.errors import OptionError
from tallygram.evaluation.metrics import averaging
from tallygram.evaluation.metrics.classes import ClassIndex, find_class_index
from tallygram.evaluation.metrics.label_sets import LabelSetEncoder, LabelSets
from tallygram.evaluation.metrics.measurement import (
    Alignment,
    Measurement,
    MetricOptions,
    SystemStatistics,
)
from tallygram.evaluation.readers.aligned_inputs import AlignedInputs
from tallygram.evaluation.readers.items import Items
from tallygram.evaluation.readers.request import EvaluationRequest
from tallygram.evaluation.scores import SettingValue
from tallygram.stats.sufficient_statistics import (
    PROPORTION,
    Formula,
    SufficientStatistics,
    compute_ratio,
)


def measure_multi_label(
    metric: str,
    average: str,
    request: EvaluationRequest,
    sources: AlignedInputs,
    options: MetricOptions,
) -> Measurement:
    """Compute each system's per-item counts. Accuracy is the fraction of exactly equal sets."""
    if metric == "matthews" or options.ignore_label is not None:
        raise OptionError(
            f"{sources.gold.source} has several labels per item, so "
            f"{'matthews' if metric == 'matthews' else 'ignore_label'} does not apply. Use "
            "accuracy, precision, recall or f1, with --positive to score one label."
        )
    classes, gold_inputs = ClassIndex(options), [sources.gold, *sources.read_references()]
    if len(gold_inputs) > 1:
        classes.add_labels(request.gold_columns, sources.gold.source)
    encoder = LabelSetEncoder(gold_inputs, classes, options.label_separator)
    gold = encoder.gold
    gold_names = classes.names
    label_counts = np.bincount(gold.class_indices, minlength=len(gold_names))
    gold_counts = dict(zip(gold_names, label_counts.tolist(), strict=True))
    classes.validate_gold(
        gold_names, lambda name: gold.locate_class(gold_names.index(name)), is_closed_set=True
    )
    outputs = {}
    for name, inputs in _iterate_system_inputs(sources, len(gold_inputs)):
        outputs[name] = encoder.encode_output(inputs)
        _validate_spellings(classes, gold_counts, gold, outputs[name])

    settings: dict[str, SettingValue] = {"format": sources.first_format, "multi_label": True}
    settings |= classes.get_settings() | options.get_settings("label_separator")
    positive = None
    if metric not in averaging.TITLES:
        title = "label set accuracy" if metric == "accuracy" else "label set error rate"
    elif options.positive is not None:
        settings["positive"] = label = classes.normalize(options.positive)
        positive = find_class_index(label, classes.names)
        title = f"{averaging.TITLES[metric]} of {label}"
    else:
        settings["average"] = average
        title = f"{'per-item' if average == 'samples' else average} {averaging.TITLES[metric]}"
    systems = {}
    count_names: tuple[str, ...]
    for name, output in outputs.items():
        class_statistics = _count_classes(gold, output, max(len(classes.names), 1))
        if positive is None and metric in averaging.TITLES and average in ("macro", "weighted"):
            statistics, count_names = class_statistics, averaging.CLASS_COUNT_NAMES
            formula = averaging.make_class_average_formula(
                metric, average, includes_absent_classes=encoder.indicator_count > 0
            )
        else:
            formula, statistics, count_names = _pool_classes(
                metric, average, positive, class_statistics
            )
        sums = class_statistics.compute_sums()
        if positive is not None:
            details = averaging.compute_details(*sums[:, positive])
        else:
            details = averaging.compute_details(*sums.sum(axis=1)) if average == "micro" else {}
            details["classes"] = averaging.compute_class_details(class_statistics, classes.names)
        systems[name] = SystemStatistics(statistics, details)
        if options.keeps_items:
            systems[name] = systems[name]._replace(
                output=_list_labels(output, classes.names),
                alignment=_align_labels(class_statistics, classes.names),
            )
    gold_items = sources.gold
    if options.keeps_items:
        gold_items = gold_items._replace(values=_list_labels(gold, classes.names))
    return Measurement(
        title,
        formula,
        systems,
        sources.read_groups(),
        settings,
        higher_is_better=metric != "error-rate",
        items=gold_items,
        count_names=count_names,
    )


def _iterate_system_inputs(
    sources: AlignedInputs, column_count: int
) -> Iterator[tuple[str, list[Items]]]:
    """Yield each system's name and inputs: one, or one for each of the gold's indicator columns."""
    if column_count == 1:
        yield from ((name, [items]) for name, items in sources.iterate_outputs())
        return
    system_names = set()
    for batch in batched(sources.iterate_outputs(), column_count, strict=False):
        column_names, inputs = zip(*batch, strict=True)
        if len(batch) < column_count or len({items.source for items in inputs}) > 1:
            raise OptionError(
                f"{inputs[0].source}: a system needs a column for each of the {column_count} gold "
                "columns. Pass them as --system-column, in the order of --gold-column."
            )
        # The reader names each column `file:column`, or `column` if there is only one table.
        # The system is named after the part that its columns' names share.
        pairs = zip(min(column_names), max(column_names), strict=False)
        prefix = "".join(first for first, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        name = prefix.rpartition(":")[0] or prefix.strip("_-. ") or "system"
        name = name if name not in system_names else column_names[0]
        system_names.add(name)
        yield name, list(inputs)


def _validate_spellings(
    classes: ClassIndex, gold_counts: dict[str, int], gold: LabelSets, output: LabelSets
) -> None:
    """Raise if a label has two spellings, or if no output label is a gold label."""
    names = classes.names
    predicted = [names[index] for index in np.unique(output.class_indices)]
    if gold_counts:
        classes.validate_output(
            gold_counts,
            predicted,
            lambda name: output.locate_class(names.index(name)),
            is_closed_set=True,
        )
    classes.validate_gold_variants(
        gold_counts, predicted, lambda name: gold.locate_class(names.index(name))
    )


def _count_classes(gold: LabelSets, output: LabelSets, class_count: int) -> SufficientStatistics:
    """Return (correct, predicted, gold), each 0 or 1, for each class that an item has on a side."""
    gold_keys, output_keys = (
        labels.item_indices * class_count + labels.class_indices for labels in (gold, output)
    )
    keys, entry_indices = np.unique(np.append(gold_keys, output_keys), return_inverse=True)
    is_gold, is_predicted = (
        np.bincount(indices, minlength=len(keys))
        for indices in np.split(entry_indices, [len(gold_keys)])
    )
    item_indices, class_indices = np.divmod(keys, class_count)
    values = np.array([is_gold * is_predicted, is_predicted, is_gold], np.int32)
    statistics = SufficientStatistics(
        values, item_indices, class_indices, len(gold.items.values), class_count
    )
    # Single-class statistics must have an entry for every item.
    return statistics.merge_entries() if class_count == 1 else statistics


def _pool_classes(
    metric: str, average: str, positive: int | None, statistics: SufficientStatistics
) -> tuple[Formula, SufficientStatistics, tuple[str, ...]]:
    """Sum each item's counts over classes. Return the formula, the statistics and their names."""
    is_selected = True if positive is None else statistics.class_indices == positive
    correct, predicted, gold = (
        np.bincount(statistics.unit_indices, column * is_selected, statistics.unit_count)
        for column in statistics.values
    )
    ones = np.ones(statistics.unit_count)
    if metric not in averaging.TITLES:
        is_counted = (2 * correct == predicted + gold) == (metric == "accuracy")
        count_names = ("correct" if metric == "accuracy" else "errors", "total")
        return PROPORTION, SufficientStatistics.from_columns([is_counted * ones, ones]), count_names
    if positive is None and average == "samples":
        scores = averaging.SCORE_FUNCTIONS[metric](correct, predicted, gold)
        item_statistics = SufficientStatistics.from_columns([scores, ones])
        return Formula(compute_ratio, 0.0, 1.0), item_statistics, (metric, "items")
    formula, pooled_statistics = averaging.pool_counts(metric, correct, predicted, gold)
    return formula, pooled_statistics, averaging.POOLED_COUNT_NAMES[metric]


def _list_labels(labels: LabelSets, names: list[str]) -> list[list[str]]:
    """Return each item's sorted label names."""
    label_lists: list[list[str]] = [[] for _ in labels.items.values]
    for item_index, class_index in zip(labels.item_indices, labels.class_indices, strict=True):
        label_lists[item_index].append(names[class_index])
    return list(map(sorted, label_lists))


def _align_labels(statistics: SufficientStatistics, names: list[str]) -> Alignment:
    """Pair each label with itself, or with a gap if only the gold or only the output has it."""
    is_present = statistics.values.any(axis=0)
    _, is_predicted, is_gold = statistics.values[:, is_present]
    class_indices = statistics.class_indices[is_present]
    return Alignment(
        statistics.unit_indices[is_present],
        np.where(is_gold, class_indices, -1),
        np.where(is_predicted, class_indices, -1),
        names,
    )
