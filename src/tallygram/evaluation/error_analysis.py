"""Error analysis for any metric: scores by group, confusions, and items on which systems differ.

Groups and items need only the per-item statistics. Confusions need the system's `Alignment`, which
a metric provides if its outputs are classes, words or characters.
"""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tallygram.errors import OptionError, validate_integer
from tallygram.evaluation import item_rows
from tallygram.evaluation.analysis_results import Confusion, ConfusionMatrix, ItemDifference
from tallygram.evaluation.design import Partition
from tallygram.evaluation.inference import score_subsets
from tallygram.evaluation.metrics.measurement import Alignment, Measurement
from tallygram.evaluation.scores import SettingValue, SystemScore

_DEFAULT_CONFUSION_COUNT = 20
_DIFFERING_ITEM_COUNT = 10
_MAX_MATRIX_LABEL_COUNT = 25
_MAX_DEFAULT_GROUP_COUNT = 100  # With more groups, scoring each one requires `per_group`.
_MAX_EXCERPT_LENGTH = 400  # Characters of a reference or output in an `ItemDifference`.


class AnalysisOptions(NamedTuple):
    """The error analysis options of `evaluate`, which documents them."""

    per_group: bool = False
    confusions: int | None = None
    items: str | os.PathLike[str] | None = None
    error_analysis: bool = False

    @property
    def is_enabled(self) -> bool:
        return self != AnalysisOptions()

    def validate_values(self, inputs: Iterable[object]) -> None:
        """Raise for an invalid value, or if `items` is the path of one of `inputs`."""
        if self.confusions is not None:
            validate_integer("confusions", self.confusions, 1)
        if self.items is not None:
            item_rows.validate_items_path(self.items, inputs)

    def get_settings(self) -> dict[str, SettingValue]:
        """Return the options that add tables to the printed result."""
        settings = {"per_group": self.per_group, "confusions": self.confusions}
        return {name: value for name, value in settings.items() if value}


def analyze_systems(
    measurement: Measurement,
    scores: Sequence[SystemScore],
    groups: Partition | None,
    confidence: float,
    options: AnalysisOptions,
) -> tuple[SystemScore, ...]:
    """Return `scores` with the requested groups and confusions, and write the `items` file.

    The units of `measurement` must be items. `groups` assigns each item to a group.
    """
    if options.per_group and groups is None:
        raise OptionError(
            "per_group requires each item's group. Pass --groups with a file or a column name."
        )
    is_default_group_count = groups is not None and len(groups.names) <= _MAX_DEFAULT_GROUP_COUNT
    scores_groups = options.per_group or (options.error_analysis and is_default_group_count)
    analyzed_scores = []
    for score in scores:
        name = score.name
        if groups is not None and scores_groups:
            score = replace(score, groups=score_subsets(measurement, name, groups, confidence))
        alignment = measurement.systems[name].alignment
        if alignment is None and options.confusions:
            raise OptionError(
                "confusions requires a metric that compares classes, tags, words or characters, "
                f"not {measurement.title}. Use --items to list each item's score."
            )
        if alignment is not None and (options.confusions or options.error_analysis):
            score = replace(
                score,
                confusions=count_confusions(
                    alignment, options.confusions or _DEFAULT_CONFUSION_COUNT
                ),
                confusion_matrix=build_confusion_matrix(alignment),
            )
        analyzed_scores.append(score)
    if options.items is not None:
        item_rows.write_items(os.fspath(options.items), measurement)
    return tuple(analyzed_scores)


def count_confusions(alignment: Alignment, max_count: int) -> tuple[Confusion, ...]:
    """Return the `max_count` most frequent mismatched pairs. Ties are in alphabetical order."""
    is_error = alignment.reference_ids != alignment.output_ids
    names = [None, *alignment.names]  # Indexed by id + 1, so that a gap is None.
    keys = (alignment.reference_ids[is_error].astype(np.int64) + 1) * len(names)
    keys, counts = np.unique(keys + alignment.output_ids[is_error] + 1, return_counts=True)
    if len(counts) > max_count:
        is_candidate = counts >= np.sort(counts)[-max_count]
        keys, counts = keys[is_candidate], counts[is_candidate]
    confusions = [
        Confusion(names[key // len(names)], names[key % len(names)], count)
        for key, count in zip(keys.tolist(), counts.tolist(), strict=True)
    ]
    confusions.sort(key=lambda pair: (-pair.count, pair.reference or "", pair.output or ""))
    return tuple(confusions[:max_count])


def build_confusion_matrix(alignment: Alignment) -> ConfusionMatrix | None:
    """Return the counts of all pairs of classes, or None for text or for too many classes."""
    if alignment.is_text:
        return None
    class_ids = np.union1d(alignment.reference_ids, alignment.output_ids)
    if not 0 < len(class_ids) <= _MAX_MATRIX_LABEL_COUNT:
        return None
    counts = np.zeros((len(class_ids), len(class_ids)), np.int64)
    np.add.at(
        counts,
        tuple(map(class_ids.searchsorted, (alignment.reference_ids, alignment.output_ids))),
        1,
    )
    labels = [None if class_id < 0 else alignment.names[class_id] for class_id in class_ids]
    order = sorted(range(len(labels)), key=lambda index: _make_label_key(labels[index]))
    return ConfusionMatrix(
        tuple(labels[index] for index in order),
        tuple(map(tuple, counts[np.ix_(order, order)].tolist())),
    )


def find_differing_items(
    measurement: Measurement, scores: Sequence[SystemScore], baseline: str | None
) -> tuple[ItemDifference, ...]:
    """Return the items that contribute most to the difference between two systems.

    The systems are the best one and `baseline`, or else the best two. An item's contribution is the
    change in the difference when the item is left out, so a long item outweighs a short one.
    """
    ranked_scores = sorted(scores, key=lambda score: (score.name == baseline, score.rank))
    names = [score.name for score in ranked_scores]
    if len(names) < 2 or not measurement.is_paired:
        return ()
    a, b = names[0], baseline or names[1]
    shared_measurement, shared_mask = measurement.select_shared_items(a, b)
    if not shared_mask.any():
        return ()
    statistics_a, statistics_b = (shared_measurement.systems[name].statistics for name in (a, b))
    formula = measurement.get_formula(a, b)
    with np.errstate(invalid="ignore"):  # Infinite scores give NaN contributions.
        effects_a, effects_b = (
            formula.score_statistics(statistics) - formula.compute_jackknife_scores(statistics)
            for statistics in (statistics_a, statistics_b)
        )
        contributions = np.nan_to_num(effects_a - effects_b, posinf=1e9, neginf=-1e9)
        # An item with equal counts in both systems is not listed, even if it has a contribution.
        is_different = statistics_a.subtract(statistics_b).compute_nonzero_mask()
    order = np.argsort(-np.abs(contributions).round(12), kind="stable")
    indices = np.flatnonzero(shared_mask)[order[is_different[order]][:_DIFFERING_ITEM_COUNT]]
    ids = item_rows.get_item_ids(measurement, len(shared_mask))
    scores_a, scores_b = (item_rows.compute_item_scores(measurement, name) for name in (a, b))
    gold = measurement.items if measurement.systems[a].output is not None else None
    return tuple(
        ItemDifference(
            id=str(ids[index]),
            a=a,
            b=b,
            score_a=None if math.isnan(scores_a[index]) else float(scores_a[index]),
            score_b=None if math.isnan(scores_b[index]) else float(scores_b[index]),
            reference=None if gold is None else _format_excerpt(gold.values[index]),
            output_a=_format_output(measurement, a, index),
            output_b=_format_output(measurement, b, index),
        )
        for index in indices.tolist()
    )


def _make_label_key(label: str | None) -> tuple[bool, int, str]:
    """Return a sort key: integer labels in numeric order, others alphabetical, and a gap last."""
    return label is None, len(label) if label and label.isdecimal() else 0, label or ""


def _format_output(measurement: Measurement, name: str, index: int) -> str | None:
    system = measurement.systems[name]
    if (alignment := system.alignment) is not None and alignment.is_text:
        pairs = item_rows.get_symbol_pairs(alignment, index)
        return _format_excerpt(item_rows.format_alignment(pairs, alignment.separator))
    return None if system.output is None else _format_excerpt(system.output[index])


def _format_excerpt(value: object) -> str:
    text = str(value)
    return text if len(text) <= _MAX_EXCERPT_LENGTH else f"{text[:_MAX_EXCERPT_LENGTH]}…"
