"""Attaching the tasks and the missing items, which the readers found, to any metric's result."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tallygram.errors import OptionError
from tallygram.evaluation.metrics.measurement import Measurement, SystemStatistics
from tallygram.evaluation.readers.groups import read_groups
from tallygram.evaluation.readers.ids import ItemAligner
from tallygram.evaluation.readers.items import Items, format_cells
from tallygram.evaluation.readers.request import EvaluationRequest
from tallygram.kernels.arrays import Array


def attach_item_metadata(measurement: Measurement, request: EvaluationRequest) -> Measurement:
    """Return `measurement` with its `tasks`, and with the statistics of missing items set to 0."""
    measurement = _attach_tasks_and_masks(measurement, request)
    if request.task_categories is None:
        return measurement
    return measurement._replace(task_categories=_look_up_categories(measurement.tasks, request))


def _attach_tasks_and_masks(measurement: Measurement, request: EvaluationRequest) -> Measurement:
    absent_ids = {} if measurement.has_missing_items else request.alignment.absent_ids
    if request.missing != "pairwise":
        absent_ids = {}
    needs_tasks = request.tasks is not None and measurement.tasks is None
    if not (needs_tasks or absent_ids):
        return measurement
    items = _get_scored_items(measurement, request)
    if needs_tasks:
        tasks = items.get_task_items() or read_groups(
            replace(request, groups=request.tasks), items, "tasks"
        )
        measurement = measurement._replace(
            tasks=tasks and ItemAligner(items, sorts_by_id=False).align(tasks)
        )
    systems = dict(measurement.systems)
    for name, ids in absent_ids.items():
        systems[name] = _mask_items(
            systems[name], np.array([key not in ids for key in items.ids or ()])
        )
    return measurement._replace(systems=systems)


def _look_up_categories(tasks: Items | None, request: EvaluationRequest) -> Items:
    """Return the category of each item's task."""
    if tasks is None:
        raise OptionError(
            "task_categories groups tasks, but there are none. Set --tasks, or omit it."
        )
    option, pairs = request.task_categories, request.alignment.task_category_pairs
    if isinstance(option, Mapping):
        pairs = set(
            zip(format_cells(list(option)), format_cells(list(option.values())), strict=True)
        )
    elif not pairs:
        raise OptionError(
            "task_categories must be a mapping from tasks to categories, or a column of the table "
            f"or logs that name the tasks, got {option!r:.60}."
        )
    names = format_cells(tasks.values)
    category_counts = Counter(task for task, category in pairs if category)
    for name in dict.fromkeys(names):
        if category_counts[name] != 1:
            raise OptionError(
                f"task_categories must put each task in one category, but {name!r:.60} is in "
                f"{category_counts[name]}."
            )
    categories = {task: category for task, category in pairs if category}
    return tasks._replace(values=list(map(categories.__getitem__, names)))


def _get_scored_items(measurement: Measurement, request: EvaluationRequest) -> Items:
    """Return one item for each unit of the statistics."""
    unit_count = next(iter(measurement.systems.values())).statistics.unit_count
    if (gold := request.alignment.gold) is None:  # The sentences of a CoNLL file have no ids.
        return Items("the gold standard", [None] * unit_count)
    for items in (gold, measurement.items):
        if items and len(items.values) == unit_count and (items.ids or items.tasks):
            return items
    raise OptionError(
        f"--tasks and --missing pairwise need one row for each {measurement.unit}, but "
        f"{gold.source} has {len(gold.values):,} rows for {unit_count:,}. Remove the option."
    )


def _mask_items(system: SystemStatistics, presence_mask: Array) -> SystemStatistics:
    """Remove the contribution of the items for which `presence_mask` is False.

    Those items were scored with placeholder outputs. `details` includes them, so it is cleared.
    """
    statistics, alignment, output = system.statistics, system.alignment, system.output
    values = statistics.values * presence_mask[statistics.unit_indices]
    if alignment:
        is_kept = presence_mask[alignment.item_indices]
        alignment = alignment._replace(
            item_indices=alignment.item_indices[is_kept],
            reference_ids=alignment.reference_ids[is_kept],
            output_ids=alignment.output_ids[is_kept],
        )
    if output:
        output = [
            item if is_present else None
            for item, is_present in zip(output, presence_mask, strict=True)
        ]
    return system._replace(
        statistics=statistics._replace(values=values),
        details={},
        presence_mask=presence_mask,
        output=output,
        alignment=alignment,
    )
