"""Reading `human_scores`, and matching them to the judge's systems and items."""

import os
import re
from collections.abc import Sequence

import numpy as np

from tallygram.errors import OptionError, TextError, format_quantity
from tallygram.evaluation.arguments import validate_paths
from tallygram.evaluation.design import SamplingDesign
from tallygram.evaluation.metrics.means import measure_mean
from tallygram.evaluation.metrics.measurement import Measurement, MetricOptions
from tallygram.evaluation.readers.arguments import resolve_sources
from tallygram.evaluation.readers.request import EvaluationRequest, ItemSource
from tallygram.files.table import format_names
from tallygram.kernels.arrays import Array
from tallygram.stats.judge import MIN_HUMAN_LABELS

_HUMAN_COLUMN = re.compile(r"human|people|expert|manual|gold|label|rating", re.IGNORECASE)


def read_human_scores(
    source: ItemSource,
    judge: Measurement,
    design: SamplingDesign,
    judge_request: EvaluationRequest,
    bounds: tuple[float, float] | None,
) -> dict[str, Array]:
    """Return each system's human scores, of shape (items,) in the judge's order, or NaN.

    `source` takes the forms of the systems of `mean`. It is read with the `id`, `by` and `encoding`
    of `judge_request`, to whose `inputs` its summary is appended.
    """
    _validate_design(judge, design)
    _, sources, _ = resolve_sources("human_scores", False, None, source, False)
    validate_paths(sources.values())
    request = EvaluationRequest(
        None,
        sources,
        "",
        missing="pairwise",
        encoding=judge_request.encoding,
        id_columns=judge_request.id_columns,
        by_column=judge_request.by_column,
        disabled_checks=judge_request.disabled_checks,
        inputs=judge_request.inputs,
    )
    first_input_index = len(request.inputs)
    try:
        human = measure_mean("mean", request, MetricOptions(bounds=bounds))
    except OptionError as error:
        problem, _, remedy = str(error).partition(" Pass ")
        if "--value" not in remedy or "--id" in remedy:
            raise
        # The reader's remedy does not apply, because `value` selects only the judge's columns.
        raise OptionError(
            f"{problem} The table of human_scores must have only ids, and a numeric column for "
            "each system."
        ) from None
    item_indices = _match_items(
        _require_ids(human, request, "human"), _require_ids(judge, judge_request, "judge's")
    )
    human_names = _match_systems(list(human.systems), list(judge.systems), len(sources))
    unused_columns = [name for name in human.systems if name not in human_names]
    for summary in request.inputs[first_input_index:]:
        unused_columns += summary.unused_columns
    scores_by_name = {}
    for (name, system), human_name in zip(judge.systems.items(), human_names, strict=True):
        judge_scores = system.get_item_scores()
        scores = scores_by_name[name] = np.full(len(judge_scores), np.nan)
        scores[item_indices] = human.systems[human_name].get_item_scores()
        is_labelled = ~np.isnan(scores)
        if len(unjudged_indices := np.flatnonzero(is_labelled & np.isnan(judge_scores))):
            item_id = (judge.item_ids or ())[unjudged_indices[0]]
            raise TextError(
                f"human_scores: {name!r:.60} has a human score for the id {item_id!r:.60}, but no "
                "judge's score. Have the judge score it, or remove the human score."
            )
        if (label_count := int(is_labelled.sum())) < MIN_HUMAN_LABELS:
            raise TextError(
                f"human_scores: {name!r:.60} has {format_quantity(label_count, 'human score')}, "
                f"but at least {MIN_HUMAN_LABELS} are required, and 20 or more are advisable."
            )
        other_columns = list(filter(_HUMAN_COLUMN.search, unused_columns))
        if other_columns and np.array_equal(scores[is_labelled], judge_scores[is_labelled]):
            raise OptionError(
                f"human_scores: the scores read for {name!r:.60} equal the judge's, and "
                f"{format_names(other_columns)} was not read. Remove the judge's column from the "
                "table of human scores."
            )
    return scores_by_name


def _validate_design(judge: Measurement, design: SamplingDesign) -> None:
    """Raise unless the judge's scores are a plain mean of independent items."""
    conflicts = {
        "unpaired runs. Omit --unpaired": not judge.is_paired,
        "groups. Average the scores within each group, and use the groups as ids": design.groups,
        "a macro average over tasks. Pass --average micro, or select one task with --where": (
            design.is_macro_average
        ),
    }
    for description, is_present in conflicts.items():
        if is_present:
            raise OptionError(f"human_scores cannot be combined with {description}.")


def _require_ids(
    measurement: Measurement, request: EvaluationRequest, scorer_name: str
) -> Sequence[str]:
    """Return the items' ids, or raise if the input had none. Row numbers do not count as ids."""
    if measurement.item_ids is None or request.alignment.has_generated_ids:
        raise TextError(
            f"human_scores are matched by id, but the {scorer_name} scores have no ids. Add an id "
            "column, or name it with --id. In Python, pass a mapping from ids to scores."
        )
    return measurement.item_ids


def _match_items(human_ids: Sequence[str], judge_ids: Sequence[str]) -> Array:
    """Return the index in `judge_ids` of each of `human_ids`."""
    indices_by_id = {item_id: index for index, item_id in enumerate(judge_ids)}
    if unknown_ids := [item_id for item_id in human_ids if item_id not in indices_by_id]:
        raise TextError(
            f"human_scores: the judge has no score for the id {unknown_ids[0]!r:.60} "
            f"({len(unknown_ids):,} of {format_quantity(len(human_ids), 'id')} are unknown). "
            f"The judge's ids are like {judge_ids[0]!r:.60}. Use the same ids, or remove "
            "those rows."
        )
    return np.array([indices_by_id[item_id] for item_id in human_ids], np.int64)


def _match_systems(
    human_names: Sequence[str], judge_names: Sequence[str], source_count: int
) -> Sequence[str]:
    """Return the name in `human_names` for each of the judge's systems.

    Names match with or without a file suffix. If none do, separate inputs match by their order.
    """
    names_by_key = {os.path.splitext(name)[0]: name for name in human_names}
    names_by_key |= {name: name for name in human_names}
    matches = [
        names_by_key.get(name) or names_by_key.get(os.path.splitext(name)[0])
        for name in judge_names
    ]
    matched_names = [name for name in matches if name is not None]
    if len(set(matched_names)) == len(judge_names):
        return matched_names
    if not matched_names and source_count == len(human_names) == len(judge_names):
        return human_names
    raise OptionError(
        f"human_scores has scores for {format_names(human_names)}, but the systems are "
        f"{format_names(judge_names)}. Provide one column or one file per system, with its name. "
        "Several ratings of an item go in separate rows with the same id."
    )
