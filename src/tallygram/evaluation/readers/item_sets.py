"""Matching the sets of items that the systems have, as the `missing` option directs."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import accumulate, chain, compress
from shlex import quote

import numpy as np

from tallygram.errors import TextError
from tallygram.evaluation.readers.ids import count_distinct, join_id_parts
from tallygram.evaluation.readers.items import Items
from tallygram.evaluation.readers.summaries import EvaluationInputSummary, record_skipped_rows

_MAX_LISTED_SYSTEM_COUNT = 5
_MAX_SUGGESTED_EXCLUSION_COUNT = 30


def has_ids_shared_by_tasks(inputs: Iterable[Items]) -> bool:
    """Return whether one id occurs in two tasks, where it then identifies two items."""
    inputs = [items for items in inputs if items.tasks and items.ids]
    ids = list(chain.from_iterable(items.ids or () for items in inputs))
    tasks = list(chain.from_iterable(items.tasks or () for items in inputs))
    return bool(ids) and count_distinct(ids) < count_distinct(ids, tasks)


def prefix_ids_with_tasks(items: Items) -> Items:
    if not (items.tasks and items.ids):
        return items
    return items._replace(ids=join_id_parts([items.tasks, items.ids]), has_pandas_index=False)


def unify_id_case(inputs: Sequence[Items]) -> list[Items]:
    """Make ids that differ only in letter case equal, unless one input has both forms."""
    id_sets = [set(items.ids or ()) for items in inputs]
    distinct_ids = list(dict.fromkeys(chain.from_iterable(items.ids or () for items in inputs)))
    ids_by_folded_id = {key.casefold(): key for key in reversed(distinct_ids)}
    if len(ids_by_folded_id) == len(distinct_ids) or any(
        len(set(map(str.casefold, ids))) < len(ids) for ids in id_sets
    ):
        return list(inputs)
    return [
        items._replace(ids=[ids_by_folded_id[key.casefold()] for key in items.ids or ()])
        for items in inputs
    ]


def select_ids(items: Items, ids: Collection[str]) -> Items:
    """Return the items whose id is in the set `ids`."""
    item_ids = items.ids or ()
    indices = list(compress(range(len(item_ids)), map(ids.__contains__, item_ids)))
    return (
        items if items.ids is None or len(indices) == len(item_ids) else items.take_items(indices)
    )


def unite_items(inputs: Sequence[Items]) -> Items:
    """Return the first input, followed by the items whose ids only later inputs have."""
    known_ids, parts = set(inputs[0].ids or ()), [inputs[0]]
    for items in inputs[1:]:
        if new_ids := set(items.ids or ()) - known_ids:
            parts.append(select_ids(items, new_ids))
            known_ids |= new_ids
    if len(parts) == 1:
        return parts[0]
    has_tasks = all(items.tasks for items in parts)
    line_numbers = [items.line_numbers or range(1, len(items.values) + 1) for items in parts]
    return parts[0]._replace(
        values=list(chain.from_iterable(items.values for items in parts)),
        line_numbers=list(chain.from_iterable(line_numbers)),
        ids=list(chain.from_iterable(items.ids or () for items in parts)),
        tasks=list(chain.from_iterable(items.tasks or () for items in parts))
        if has_tasks
        else None,
    )


def filter_systems(
    systems: Mapping[str, Items],
    select: Callable[[Items], Items],
    summaries: list[EvaluationInputSummary],
    reason: str,
) -> dict[str, Items]:
    """Apply `select` to each system, and record the rows that no system uses any longer."""
    selected = {name: select(items) for name, items in systems.items()}
    if all(selected[name] is items for name, items in systems.items()):
        return selected
    remaining_counts = _count_rows(selected.values())
    for source, row_count in _count_rows(systems.values()).items():
        record_skipped_rows(summaries, source, reason, row_count - remaining_counts[source])
    for name, items in selected.items():
        if not items.values:
            raise TextError(
                f"{items.source}: no item of {name!r:.60} remains, as every row is {reason}. "
                "Exclude that system, or correct its input."
            )
    return selected


def make_missing_items_error(
    systems: Mapping[str, Items], all_items: Items, common_count: int
) -> TextError:
    """Return an error with the item counts of `systems`, and the options that handle the gaps."""
    all_ids = dict.fromkeys(all_items.ids or ())
    counts = {name: len(all_ids.keys() & (items.ids or ())) for name, items in systems.items()}
    incomplete_names = sorted(
        (name for name in counts if counts[name] < len(all_ids)), key=counts.__getitem__
    )
    examples = [
        f"{name} has {counts[name]:,}" for name in incomplete_names[:_MAX_LISTED_SYSTEM_COUNT]
    ]
    if len(incomplete_names) > len(examples):
        examples.append("...")
    first_ids = set(systems[incomplete_names[0]].ids or ())
    absent_id = next(key for key in all_ids if key not in first_ids)
    options = [
        "--missing pairwise to score each system on its own items and compare each pair on those "
        "it shares",
        "--missing zero to count a missing item as 0",
    ]
    if common_count:
        options.insert(0, f"--missing common to use the {common_count:,} items that all have")
    elif sum(counts.values()) == len(all_ids):  # No two systems share an id.
        options += ["--no-id to pair by position", "--unpaired if the rows are independent runs"]
    return TextError(
        f"{len(incomplete_names):,} of {len(systems):,} systems lack some of the {len(all_ids):,} "
        f"items ({', '.join(examples)}); for example, the id {absent_id!r:.80} is not in "
        f"{incomplete_names[0]}. Pass {'; '.join(options[:-1])}; or {options[-1]}."
    )


def suggest_exclusions(
    systems: Mapping[str, Items], summaries: Sequence[EvaluationInputSummary]
) -> str:
    """Return a sentence that names the systems to exclude so that the others share items.

    The systems with the fewest items are excluded, as many as maximizes the remaining scores. The
    result is empty if that leaves fewer than 2 systems, or the list would be too long.
    """
    id_sets = {name: set(items.ids or ()) for name, items in systems.items()}
    names = sorted(id_sets, key=lambda name: -len(id_sets[name]))
    shared_counts = list(map(len, accumulate(map(id_sets.__getitem__, names), set.intersection)))
    kept_count = max(
        range(1, len(names) + 1), key=lambda count: (count * shared_counts[count - 1], count)
    )
    excluded_names = names[kept_count:]
    if kept_count < 2 or not 0 < len(excluded_names) <= _MAX_SUGGESTED_EXCLUSION_COUNT:
        return ""
    exclusions = f"without {', '.join(excluded_names)}."
    if len(summaries) == 1 and (by_columns := summaries[0].columns.get("by")):
        conditions = (quote(f"{by_columns[0]}!={name}") for name in excluded_names)
        exclusions = f"with --where {' --where '.join(conditions)}"
    return f" {kept_count:,} systems share {shared_counts[kept_count - 1]:,} items {exclusions}"


def _count_rows(inputs: Iterable[Items]) -> dict[str, int]:
    """Count each source's distinct rows. The systems of a wide table share their rows."""
    line_numbers = defaultdict[str, list[Sequence[int]]](list)
    for items in inputs:
        numbers = items.line_numbers
        line_numbers[items.source].append(
            range(1, len(items.values) + 1) if numbers is None else numbers
        )
    return {source: len(np.unique(np.concatenate(parts))) for source, parts in line_numbers.items()}
