"""The mean of per-item scores."""

import math
from typing import Any

import numpy as np

from tallygram.errors import OptionError, TextError, format_quantity
from tallygram.evaluation.metrics.measurement import Measurement, MetricOptions, SystemStatistics
from tallygram.evaluation.readers.aligned_inputs import AlignedInputs
from tallygram.evaluation.readers.items import Items
from tallygram.evaluation.readers.logs.selection import ResolvedLogs, resolve_logs
from tallygram.evaluation.readers.numbers import read_numbers
from tallygram.evaluation.readers.repeats import RepeatReducer
from tallygram.evaluation.readers.request import EvaluationRequest
from tallygram.kernels.arrays import Array
from tallygram.stats.arguments import validate_choice
from tallygram.stats.sufficient_statistics import (
    PADDED_PROPORTION,
    PROPORTION,
    Formula,
    SufficientStatistics,
    compute_ratio,
)


def measure_mean(metric: str, request: EvaluationRequest, options: MetricOptions) -> Measurement:
    """Read each system's per-item scores from lines, tables or logs, and average any repeats."""
    bounds = validate_bounds(options.bounds)
    logs, reducer = resolve_logs(request, options.threads), RepeatReducer()
    inputs = AlignedInputs(logs.request, "number", repeat_reducer=reducer)
    measurement = describe_logs(build_mean_measurement(inputs, bounds), logs)
    if len(logs.value_names) == 1:
        measurement = measurement._replace(title=logs.value_names[0])
    if options.bounds is not None:
        measurement = measurement._replace(settings={**measurement.settings, "bounds": bounds})
    if not _may_be_binary(bounds):
        return measurement
    # Means of binary repeats are proportions, whatever scores the other systems have.
    fractional_systems = {
        name: system._replace(formula=PADDED_PROPORTION)
        for name, system in measurement.systems.items()
        if system.formula is None and name in reducer.binary_system_names
    }
    if fractional_systems and reducer.binary_system_names.issuperset(measurement.systems):
        return measurement._replace(formula=PADDED_PROPORTION)
    return measurement._replace(systems={**measurement.systems, **fractional_systems})


def build_mean_measurement(inputs: AlignedInputs, bounds: tuple[float, float]) -> Measurement:
    """Return the mean of each system's scores. Lines that are blank in every system are skipped."""
    request, systems = inputs.request, {}
    is_blank: Array | None = None
    for name, items in inputs.iterate_outputs():
        scores = _read_bounded_scores(items, bounds)
        if is_blank is None or request.is_unpaired:
            is_blank = np.isnan(scores)
        if len(differing_indices := np.flatnonzero(is_blank != np.isnan(scores))):
            raise TextError(
                f"{items.format_location(differing_indices[0])}: either this or "
                f"{inputs.gold.format_location(differing_indices[0])} is blank. Every item needs a "
                "score from each system, unless --missing is common or pairwise."
            )
        presence_mask, note = inputs.get_presence_mask(name), None
        if presence_mask is not None and request.missing == "zero":
            absent_items = format_quantity(int((~presence_mask).sum()), "missing item")
            presence_mask, note = None, f"{name} scores 0 on {absent_items}."
        is_scored = ~is_blank if presence_mask is None else presence_mask
        scores[~is_scored] = 0
        is_binary = _may_be_binary(bounds) and bool(((scores == 0) | (scores == 1)).all())
        systems[name] = SystemStatistics(
            SufficientStatistics.from_columns([scores, is_scored]),
            details={},
            note=note,
            formula=PROPORTION if is_binary else None,
            presence_mask=presence_mask,
        )
    settings: dict[str, Any] = {"format": inputs.first_format}
    measurement = Measurement(
        "mean",
        Formula(compute_ratio, *bounds),
        systems,
        groups=None,
        settings=settings,
        higher_is_better=None,
        count_names=("score", "count"),
    )
    if request.is_unpaired:
        return measurement._replace(unit="run", is_paired=False)
    return measurement._replace(
        groups=inputs.read_groups(),
        blank_line_count=0 if is_blank is None else int(is_blank.sum()),
        tasks=inputs.gold.get_task_items(),
        item_ids=inputs.gold.ids,
        items=inputs.gold,
    )


def describe_logs(measurement: Measurement, logs: ResolvedLogs) -> Measurement:
    """Add the format, the metrics' names and their direction, if the inputs were logs."""
    if logs.format is None:
        return measurement
    settings = {**measurement.settings, "format": logs.format, "value": logs.value_names}
    if logs.request.is_unpaired:
        average = logs.request.average or "macro"
        settings["average"] = validate_choice("average", average, ("macro", "micro"))
    return measurement._replace(settings=settings, higher_is_better=logs.higher_is_better)


def validate_bounds(bounds: tuple[float, float] | None) -> tuple[float, float]:
    """Return `bounds` as floats with low < high; None means unbounded."""
    try:
        low, high = (-math.inf, math.inf) if bounds is None else map(float, bounds)
        if low < high:
            return low, high
    except TypeError, ValueError:
        pass
    raise OptionError(f"bounds must be the lowest and the highest possible score, not {bounds!r}.")


def _may_be_binary(bounds: tuple[float, float]) -> bool:
    return bounds in [(-math.inf, math.inf), (0, 1)]


def _read_bounded_scores(items: Items, bounds: tuple[float, float]) -> Array:
    """Return the scores as float64, with NaN for a blank line."""
    scores, (low, high) = read_numbers(items), bounds
    if np.isnan(scores).all():
        raise TextError(f"{items.source}: there are no numbers. Expected one on each line.")
    if len(invalid_indices := np.flatnonzero((scores < low) | (scores > high))):
        raise items.make_error(
            invalid_indices[0], f"is not from {low:g} to {high:g}. Check the bounds."
        )
    return scores
