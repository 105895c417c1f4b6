"""Bringing all systems to one set of items: blank scores, repeats, and missing items."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from tallygram.errors import OptionError, TextError
from tallygram.evaluation.readers import item_sets
from tallygram.evaluation.readers.ids import has_repeated_ids
from tallygram.evaluation.readers.items import Items
from tallygram.evaluation.readers.numbers import read_numbers
from tallygram.evaluation.readers.repeats import (
    RepeatReducer,
    select_last_repeats,
    select_repeated_items,
)
from tallygram.evaluation.readers.request import EvaluationRequest


class MatchedItems(NamedTuple):
    """Systems that all have the ids of `gold`, though not in its order."""

    gold: Items  # Without a gold standard, any one system's value for each item.
    systems: dict[str, Items]
    # The ids that each system lacks. Its values for them are 0 if `missing` is `zero`, and else
    # placeholders from another system.
    absent_ids: Mapping[str, set[str]] = frozendict()


def match_items(
    gold: Items | None,
    systems: dict[str, Items],
    request: EvaluationRequest,
    reducer: RepeatReducer | None,
) -> MatchedItems:
    """Apply `request.missing`. If the items are scores, `reducer` combines their repeats."""
    if reducer:
        systems = _select_scored_rows(systems, request, reducer.min_repeat_count)

    def reduce_systems() -> dict[str, Items]:
        return reducer.reduce_systems(systems) if reducer else dict(systems)

    inputs = [*([gold] if gold else []), *systems.values()]
    if _have_different_ids(inputs, request):
        inputs = item_sets.unify_id_case(inputs)
        gold = gold and inputs[0]
        systems = dict(zip(systems, inputs[-len(systems) :], strict=True))
    if not _have_different_ids(inputs, request):
        systems = reduce_systems()
        return MatchedItems(gold or next(iter(systems.values())), systems)

    id_sets = [set(items.ids or ()) for items in systems.values()]
    common_ids = set.intersection(*id_sets, *([set(gold.ids or ())] if gold else []))
    if request.missing is None:
        all_items = gold or item_sets.unite_items(list(systems.values()))
        raise item_sets.make_missing_items_error(systems, all_items, len(common_ids))
    kept_ids = common_ids if request.missing == "common" else set.union(*id_sets)
    if gold:
        kept_ids = set(gold.ids or ()) & kept_ids
    if not kept_ids:
        raise TextError(
            f"No id is in all of the {len(inputs):,} inputs, so --missing {request.missing} leaves "
            "no item. Pass --missing pairwise, or exclude the systems that lack most items."
            + item_sets.suggest_exclusions(systems, request.inputs)
        )
    select_kept = partial(item_sets.select_ids, ids=kept_ids)
    systems = item_sets.filter_systems(systems, select_kept, request.inputs, "not shared")
    if gold and request.missing != "zero":
        is_separate = not any(items.source.startswith(gold.source) for items in systems.values())
        summaries = request.inputs if is_separate else []
        gold = item_sets.filter_systems({"gold": gold}, select_kept, summaries, "not shared")[
            "gold"
        ]
    systems = reduce_systems()
    placeholders = item_sets.unite_items(list(systems.values()))
    gold = gold or placeholders
    if request.missing == "zero":
        placeholders = gold._replace(values=[0.0] * len(gold.values))
    all_ids = set(gold.ids or ())
    absent_ids = {
        name: ids for name in systems if (ids := all_ids.difference(systems[name].ids or ()))
    }
    for name in absent_ids:
        systems[name] = item_sets.unite_items([systems[name], placeholders])
    return MatchedItems(gold, systems, absent_ids)


def read_runs(
    systems: dict[str, Items], request: EvaluationRequest, reducer: RepeatReducer
) -> dict[str, Items]:
    """Return one score for each independent run of each system, for `unpaired`."""
    systems = _select_scored_rows(systems, request, min_repeat_count=1)
    for items in systems.values():
        if has_repeated_ids(items) and not request.id_columns:
            raise OptionError(
                f"{items.source}: --unpaired takes each row as a run, but ids repeat. Pass --id "
                "with the column that names the run, such as the seed, to average its rows."
            )
    return reducer.reduce_systems(systems)


def number_rows(systems: dict[str, Items]) -> dict[str, Items]:
    """Give the rows of equally long systems the ids 1, 2, 3, ..., so that blanks can be removed."""
    if len(lengths := {len(items.values) for items in systems.values()}) > 1:
        return systems
    ids = list(map(str, range(1, lengths.pop() + 1)))
    return {name: items._replace(ids=ids) for name, items in systems.items()}


def _select_scored_rows(
    systems: dict[str, Items], request: EvaluationRequest, min_repeat_count: int
) -> dict[str, Items]:
    """Remove the rows that the options exclude: blank scores, and superseded or too few repeats."""
    steps = {}
    if request.missing == "zero":
        systems = {
            name: items._replace(
                values=memoryview(np.nan_to_num(read_numbers(items, allows_missing=True)))
            )
            for name, items in systems.items()
        }
    elif request.missing or request.is_unpaired:
        steps["without a score"] = _select_nonblank
    if request.repeats == "last":
        steps["superseded"] = select_last_repeats
    if request.missing:
        reason = f"of an item with fewer than {min_repeat_count} repeats"
        steps[reason] = partial(select_repeated_items, min_repeat_count=min_repeat_count)
    for reason, select in steps.items():
        systems = item_sets.filter_systems(systems, select, request.inputs, reason)
    return systems


def _select_nonblank(items: Items) -> Items:
    is_blank = np.isnan(read_numbers(items, allows_missing=True))
    return items.take_items(np.flatnonzero(~is_blank)) if is_blank.any() else items


def _have_different_ids(inputs: list[Items], request: EvaluationRequest) -> bool:
    """Return whether `inputs` have different sets of ids, which `missing` can reconcile.

    Other differences are left to `ItemAligner`, which reports them.
    """
    first = inputs[0]
    if any(
        items.ids is None or items.has_pandas_index != first.has_pandas_index for items in inputs
    ):
        if request.missing and len({len(items.values) for items in inputs}) > 1:
            raise OptionError(
                f"--missing {request.missing} needs ids in every input, to tell which items a "
                "system lacks. Add ids, or pass --id with the column that holds them."
            )
        return False
    if all(items.ids == first.ids for items in inputs[1:]):
        return False
    first_ids = set(first.ids or ())
    return any(set(items.ids or ()) != first_ids for items in inputs[1:])
