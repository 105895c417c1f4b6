"""Reading pairwise votes from a table: the two systems, the winner, and each vote's groups."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from tallygram.errors import OptionError, TextError
from tallygram.evaluation.label_variants import compute_variant_key, find_variant_sets
from tallygram.evaluation.readers.annotated_tables import AnnotatedTable
from tallygram.evaluation.readers.column_patterns import match_columns
from tallygram.evaluation.readers.formats import detect_table_format, make_row_options
from tallygram.evaluation.readers.groups import encode_groups
from tallygram.evaluation.readers.item_files import ItemFile
from tallygram.evaluation.readers.items import factorize_values, format_cells
from tallygram.evaluation.readers.numbers import read_numbers
from tallygram.evaluation.readers.request import EvaluationRequest, ItemSource, is_path
from tallygram.evaluation.readers.summaries import EvaluationInputSummary
from tallygram.files.frames import convert_to_table
from tallygram.files.table import format_names, normalize_column_name
from tallygram.kernels.arrays import Array, Int64s
from tallygram.stats.bradley_terry import MAX_SYSTEM_COUNT, Votes

type OutcomeValues = Sequence[object] | Literal["names"]

# The words for a vote's first and second side, in column names and as values of the winner.
_SIDE_WORDS = (("a", "b"), ("left", "right"), ("first", "second"), ("x", "y"), ("1", "2"))
_SIDE_NOUN = "model|system|sys|player|item|candidate|option|team|generator|method|response|output"
_TIE_VALUE = re.compile(r"tied?(_\w+)?|draw|both(_?(bad|good))?|equal|same|neither|no_preference")
_HEADER_NAMES = (
    "winner",
    "preference",
    "preferred",
    "choice",
    "vote",
    "outcome",
    "result",
    "verdict",
)
_WINNER_COLUMN = re.compile("|".join([*_HEADER_NAMES, "label"]))
_INDICATOR_NAMES = ("winner_model_a", "winner_model_b", "winner_tie")  # As in Chatbot Arena.
_COUNT_COLUMN = re.compile(r"counts?|frequency|(n|num)_?votes|vote_count")
_PROMPT_COLUMN = re.compile(r"id|qid|(prompt|question|query|instruction|item)(_?(id|idx|index))?")
_VOTER_COLUMN = re.compile(r"(voter|worker|annotator|rater|judge|user)(_?(id|name))?")
_MIN_SAMPLED_VOTER_COUNT = 5  # By default, fewer voters are a fixed panel and not a sample.
_MAX_VOTE_COUNT = 10**9  # Per row.
_MAX_NAME_LENGTH = 200
_FIRST_WINS, _SECOND_WINS, _TIE = 1.0, 0.0, 0.5


class VoteTable(NamedTuple):
    """The result of `read_votes`."""

    votes: Votes
    system_names: list[str]  # Sorted.
    groupings: dict[str, Int64s]  # Each vote's group index, by column name.
    fixed_voter_columns: list[str]  # The columns with too few voters to be a default grouping.
    summary: EvaluationInputSummary


def load_vote_rows(
    source: ItemSource, request: EvaluationRequest, winner_column: str | None
) -> AnnotatedTable:
    """Read a path or a Python object as a table, and apply the request's row filter."""
    if is_path(source):
        file = ItemFile(os.fspath(source), request.encoding)
        names = [*_HEADER_NAMES, *request.system_columns, *filter(None, [winner_column])]
        table = file.read_table(
            detect_table_format(file, "text", request.header) or "table",
            make_row_options("text", request.header, names),
        )
    elif isinstance(source, Iterable) or hasattr(source, "columns"):
        table = convert_to_table(source, "the votes")
    else:
        raise OptionError(f"votes must be a path or a table, got {type(source).__name__}.")
    if not table.row_count:
        raise TextError(f"{table.source}: there are no votes. At least one is required.")
    if not table.has_header and request.header is None:
        raise TextError(
            f"{table.format_location(0)}: no column has a usual name, such as `winner`. Pass "
            "--header if this row names the columns, or --no-header if it is a vote."
        )
    for condition in request.conditions:
        table.require_column(condition.column)
    return AnnotatedTable(table, request, "label")


def read_votes(
    annotated_table: AnnotatedTable,
    winner_column: str | None,
    outcome_values: OutcomeValues | None,
    count_column: str | None,
    group_columns: Sequence[str] | None,
) -> VoteTable:
    """Read a row per vote. `rank` documents the parameters; None selects by column name."""
    system_columns, winner_columns = _select_vote_columns(annotated_table, winner_column)
    names, sides = _encode_systems(annotated_table, system_columns)
    if not winner_columns:
        outcomes = np.full(annotated_table.table.row_count, _FIRST_WINS)
    elif len(winner_columns) > 1:
        outcomes = _read_indicator_outcomes(annotated_table, winner_columns)
    else:
        outcomes = _read_outcomes(annotated_table, winner_columns[0], names, sides, outcome_values)
    counts = _read_counts(annotated_table, count_column)
    is_self_vote = sides[0] == sides[1]
    if not (is_used := ~is_self_vote & (counts > 0)).any():
        raise TextError(f"{annotated_table.table.source}: no vote compares two different systems.")
    used_systems, sides = np.unique(sides[:, is_used], return_inverse=True)
    groupings, fixed_voter_columns = _read_groupings(annotated_table, group_columns, is_used)
    summary = annotated_table.summarize(annotated_table.table.format)
    skipped_rows = {
        "with the same system on both sides": int(is_self_vote.sum()),
        "with a count of 0": int((~is_used & ~is_self_vote).sum()),
    }
    skipped_rows = {reason: count for reason, count in skipped_rows.items() if count}
    return VoteTable(
        Votes(sides[0], sides[1], outcomes[is_used], counts[is_used], len(used_systems)),
        [names[index] for index in used_systems],
        groupings,
        fixed_voter_columns,
        replace(
            summary, rows=int(is_used.sum()), skipped_rows={**summary.skipped_rows, **skipped_rows}
        ),
    )


def _select_vote_columns(
    annotated_table: AnnotatedTable, winner_column: str | None
) -> tuple[list[int], list[int]]:
    """Return the two columns of systems, and the columns that give the winner.

    There are none of the latter if the first system always won, and one per outcome if they are
    0/1 indicators.
    """
    table = annotated_table.table
    system_columns = list(map(table.require_column, annotated_table.request.system_columns))
    keys = list(map(normalize_column_name, table.names))
    if len(system_columns) not in (0, 2) or len(set(system_columns)) == 1:
        raise OptionError(
            "system_columns must be the two columns of the compared systems, got "
            f"{format_names(annotated_table.request.system_columns)}. Pass --system-column twice."
        )
    if winner_column is None and not system_columns and "loser" in keys:
        columns = [table.require_column("winner"), table.require_column("loser")]
        annotated_table.use_columns("systems", columns)
        if "tie" in keys or "draw" in keys:
            raise OptionError(
                f"{table.source}: a table of winners and losers cannot also mark ties. Use two "
                "columns of systems, and a winner column with a system's name or `tie`."
            )
        return columns, []
    if winner_column is not None:
        winner_columns = [table.require_column(winner_column)]
    elif "winner" in keys:
        winner_columns = [table.require_column("winner")]
    elif set(_INDICATOR_NAMES) <= set(keys):
        winner_columns = annotated_table.find_columns(_INDICATOR_NAMES)
        system_columns = list(map(table.require_column, ("model_a", "model_b")))
    elif len(winner_columns := match_columns(annotated_table, _WINNER_COLUMN)) != 1:
        raise OptionError(
            f"{table.source}: it is not clear which of {format_names(table.names)} gives the "
            "winner. Pass it as --winner-column, or name two columns `winner` and `loser`."
        )
    annotated_table.use_columns("winner", winner_columns)
    system_columns = system_columns or _find_system_columns(annotated_table, winner_columns[0])
    return annotated_table.use_columns("systems", system_columns), winner_columns


def _find_system_columns(annotated_table: AnnotatedTable, winner_column: int) -> list[int]:
    """Return the only pair of columns like `model_a` and `model_b`, or the one the winner names."""
    keys = list(map(normalize_column_name, annotated_table.table.names))
    pairs = [
        [column, keys.index(other_key)]
        for column, key in enumerate(keys)
        for words in _SIDE_WORDS
        if _parse_side(key, words) == 0
        for other_key in dict.fromkeys(keys)
        if _parse_side(other_key, words) == 1 and _get_noun(other_key) == _get_noun(key)
    ]
    winners = set(map(normalize_column_name, set(annotated_table.get_cell_strings(winner_column))))
    named_pairs = [pair for pair in pairs if winners & {keys[column] for column in pair}]
    # Columns such as `response_a` and `output_a` usually hold texts, and not systems' names.
    system_pairs = [pair for pair in pairs if not re.search("response|output", keys[pair[0]])]
    if len(pairs := named_pairs or system_pairs) != 1:
        raise OptionError(
            f"{annotated_table.table.source}: it is not clear which of "
            f"{format_names(annotated_table.table.names)} are the two compared systems. Pass "
            "--system-column for each."
        )
    return pairs[0]


def _get_noun(key: str) -> str:
    """Return the noun in a key such as `model_a`, or an empty string for a key such as `left`."""
    return match[0] if (match := re.search(_SIDE_NOUN, key)) else ""


def _parse_side(key: str, words: tuple[str, str]) -> int | None:
    """Return the index in `words` of the side that a key such as `model_a` or `left` names."""
    for side, word in enumerate(words):
        if re.fullmatch(rf"(({_SIDE_NOUN})_?)?{word}|{word}_({_SIDE_NOUN})", key):
            return side
    return None


def _encode_systems(annotated_table: AnnotatedTable, columns: list[int]) -> tuple[list[str], Array]:
    """Return the sorted system names, and each vote's two indices into them, of shape (2, rows)."""
    table = annotated_table.table
    indices, names = factorize_values(
        [
            *annotated_table.get_cell_strings(columns[0]),
            *annotated_table.get_cell_strings(columns[1]),
        ]
    )

    def locate_system(index: int) -> str:
        return table.format_location(int((indices == index).argmax()) % table.row_count)

    if "" in names:
        raise TextError(f"{locate_system(names.index(''))}: a system's name is empty. Fill it in.")
    if len(names) > MAX_SYSTEM_COUNT or max(map(len, names)) > _MAX_NAME_LENGTH:
        raise TextError(
            f"{table.source}: {format_names([table.names[column] for column in columns])} have "
            f"{len(names):,} distinct values of up to {max(map(len, names)):,} characters. The "
            f"limit is {MAX_SYSTEM_COUNT:,} systems with names of {_MAX_NAME_LENGTH} characters. "
            "Pass the columns of the systems' names as --system-column."
        )
    if "label-variants" not in annotated_table.request.disabled_checks:
        for first, second, *_ in find_variant_sets(names):
            raise TextError(
                f"{locate_system(second)}: {names[second]!r:.60} is written {names[first]!r:.60} "
                "elsewhere. Use one spelling, or pass --allow label-variants for two systems."
            )
    sorted_indices = np.argsort(sorted(range(len(names)), key=names.__getitem__))
    return sorted(names), sorted_indices[indices].reshape(2, -1)


def _read_outcomes(
    annotated_table: AnnotatedTable,
    column: int,
    names: list[str],
    sides: Array,
    outcome_values: OutcomeValues | None,
) -> Array:
    """Return each vote's outcome, from a column that gives the winner by name or by side.

    Each interpretation has NaN for the rows that it cannot explain. One must explain all rows.
    """
    value_indices, values = factorize_values(annotated_table.get_cell_strings(column))
    keys = list(map(normalize_column_name, values))
    tie_outcomes = np.array([_TIE if _TIE_VALUE.fullmatch(key) else np.nan for key in keys])
    interpretations = []
    has_names = isinstance(outcome_values, str) and outcome_values == "names"
    if outcome_values is None or has_names:
        system_indices = {name: index for index, name in enumerate(names)}
        winners = np.array([system_indices.get(value, -1) for value in values])[value_indices]
        interpretations.append(
            np.select(
                list(winners == sides), [_FIRST_WINS, _SECOND_WINS], tie_outcomes[value_indices]
            )
        )
    if not has_names:
        if outcome_values is None:
            outcome_by_value = _map_side_values(annotated_table, values)
        else:
            outcome_by_value = _map_specified_values(outcome_values)
        outcomes = [
            outcome_by_value.get(value.casefold(), tie_outcome)
            for value, tie_outcome in zip(values, tie_outcomes, strict=True)
        ]
        interpretations.append(np.array(outcomes)[value_indices])
    complete = [outcomes for outcomes in interpretations if not np.isnan(outcomes).any()]
    if not complete:
        closest = min(interpretations, key=lambda outcomes: np.isnan(outcomes).sum())
        raise annotated_table.get_items(column).make_error(
            int(np.isnan(closest).argmax()),
            "is not a known outcome. Expected the winner's name or column, a or b, left or right, "
            "or tie. For other values, pass --outcomes FIRST,SECOND,TIE; or skip such rows with "
            "--where.",
        )
    if len(
        conflict_indices := np.flatnonzero((complete[0] != complete[-1]) & (sides[0] != sides[1]))
    ):
        raise annotated_table.get_items(column).make_error(
            int(conflict_indices[0]),
            "may be a system's name or a side. Pass --outcomes names for the former, or "
            "--outcomes FIRST,SECOND with the two sides' values for the latter.",
        )
    return complete[0]


def _map_side_values(annotated_table: AnnotatedTable, values: list[str]) -> dict[str, float]:
    """Return the outcome of each casefolded value that names a side, like `model_a` or `left`."""
    column_keys = [
        normalize_column_name(annotated_table.table.names[column])
        for column in annotated_table.used_columns["systems"]
    ]
    outcome_by_value = {}
    for value in values:
        key = normalize_column_name(value)
        side = column_keys.index(key) if key in column_keys and not key.isdecimal() else None
        for words in _SIDE_WORDS if side is None else ():
            column_sides = [_parse_side(column_key, words) for column_key in column_keys]
            if (word_side := _parse_side(key, words)) is None or value.startswith("-"):
                continue
            if word_side in column_sides:
                side = column_sides.index(word_side)
            elif not key.isdecimal():  # A bare 1 may mean true, so the header must confirm it.
                side = word_side
        if side is not None:
            outcome_by_value[value.casefold()] = (_FIRST_WINS, _SECOND_WINS)[side]
    return outcome_by_value


def _map_specified_values(outcome_values: Sequence[object]) -> dict[str, float]:
    """Return the outcome of each casefolded value of the `outcomes` option."""
    values = outcome_values.split(",") if isinstance(outcome_values, str) else outcome_values
    keys = [key.casefold() for key in format_cells(list(values))]
    if not 2 <= len(set(keys)) == len(keys):
        raise OptionError(
            "outcomes must be `names`, or distinct values for a win of the first system, a win of "
            f"the second, and any ties, such as 1,0,0.5; got {outcome_values!r:.60}."
        )
    return dict.fromkeys(keys, _TIE) | {keys[0]: _FIRST_WINS, keys[1]: _SECOND_WINS}


def _read_indicator_outcomes(annotated_table: AnnotatedTable, columns: list[int]) -> Array:
    """Return each vote's outcome from 0/1 columns for the first system, the second and a tie."""
    indicators = np.array([read_numbers(annotated_table.get_items(column)) for column in columns])
    if not (is_valid := (np.sort(indicators.T) == (0, 0, 1)).all(axis=1)).all():
        raise TextError(
            f"{annotated_table.table.format_location(int(is_valid.argmin()))}: one of "
            f"{format_names([annotated_table.table.names[column] for column in columns])} "
            "must be 1, and the others 0."
        )
    return np.asarray(np.array([_FIRST_WINS, _SECOND_WINS, _TIE]) @ indicators)


def _read_counts(annotated_table: AnnotatedTable, count_column: str | None) -> Array:
    """Return the number of votes that each row represents."""
    if count_column is not None:
        columns = [annotated_table.table.require_column(count_column)]
    elif not (columns := match_columns(annotated_table, _COUNT_COLUMN)[:1]):
        return np.ones(annotated_table.table.row_count)
    items = annotated_table.get_items(annotated_table.use_columns("count", columns)[0])
    counts = read_numbers(items)
    if not (is_valid := (counts >= 0) & (counts <= _MAX_VOTE_COUNT) & (counts % 1 == 0)).all():
        raise items.make_error(
            int(is_valid.argmin()), "is not a number of votes. Expected an integer from 0 to 10^9."
        )
    return counts


def _read_groupings(
    annotated_table: AnnotatedTable, group_columns: Sequence[str] | None, is_used: Array
) -> tuple[dict[str, Int64s], list[str]]:
    """Return the used votes' groups by column name, and the names of fixed voter columns."""
    table = annotated_table.table
    voter_columns = match_columns(annotated_table, _VOTER_COLUMN)
    if group_columns is None:
        columns = sorted(match_columns(annotated_table, _PROMPT_COLUMN) + voter_columns)
    else:
        columns = list(map(table.require_column, group_columns))
    groupings, fixed_voter_columns = {}, []
    for column in columns:
        name = table.names[column]
        items = annotated_table.get_items(column)._replace(
            values=annotated_table.get_cell_strings(column)
        )
        if group_columns is None and not any(items.values):
            continue
        if "" in items.values:
            raise TextError(
                f"{items.format_location(items.values.index(''))}: the group in {name!r:.40} is "
                "empty. Fill it in, pass other columns as --groups, or pass --no-groups."
            )
        allows_variants = "group-spelling" in annotated_table.request.disabled_checks
        if group_columns is None and not allows_variants:
            # Prompts such as `Hi` and `hi.` are one group, which is the conservative choice.
            value_indices, values = factorize_values(items.values)
            indices = factorize_values(list(map(compute_variant_key, values)))[0][value_indices]
        else:
            indices = encode_groups(items, allows_variants)
        distinct_groups, groups = np.unique(indices[is_used], return_inverse=True)
        if group_columns is not None and len(distinct_groups) < 2:
            raise OptionError(
                f"{table.source}: all votes have the same {name!r:.40}, so the variation between "
                "groups is unknown. Pass another column as --groups, or --no-groups."
            )
        if group_columns is None:
            if column in voter_columns and len(distinct_groups) < _MIN_SAMPLED_VOTER_COUNT:
                fixed_voter_columns.append(name)
                continue
            if len(distinct_groups) in (1, len(groups)):
                continue
        groupings[name] = groups
        annotated_table.use_columns("groups", [column])
    return groupings, fixed_voter_columns
