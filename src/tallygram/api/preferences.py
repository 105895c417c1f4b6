"""`rank`: a ranking of systems from pairwise votes, by the Bradley-Terry model."""

import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from tallygram.api.results import FigureFactories, Result
from tallygram.errors import TextError, format_quantity
from tallygram.evaluation.arguments import (
    parse_allowed_checks,
    validate_paths,
    validate_unused_options,
)
from tallygram.evaluation.readers.request import (
    ColumnSelection,
    EvaluationRequest,
    list_columns,
    parse_conditions,
)
from tallygram.evaluation.readers.summaries import EvaluationInputSummary
from tallygram.evaluation.readers.votes import VoteTable, load_vote_rows, read_votes
from tallygram.files.table import format_names
from tallygram.report.layout import (
    ReportLayout,
    ReportTable,
    format_decimals,
    format_interval,
    format_percent,
    format_rank_interval,
)
from tallygram.stats.bradley_terry import estimate_strengths, find_reachable
from tallygram.stats.ratio import validate_confidence
lazy from tallygram.report import figures
lazy from tallygram.text.sources import Records

type VoteCheck = Literal["group-spelling", "label-variants"]

# On Elo's scale, a lead of 400 points means odds of 10 to 1.
_MEAN_RATING, _RATING_PER_STRENGTH = 1000, 400 / math.log(10)
_DECIMAL_COUNT = 3


@dataclass(frozen=True)
class SystemStrength:
    """One system of a `PreferenceRanking`.

    Attributes:
        name: The system's name.
        strength: The natural logarithm of its Bradley-Terry strength, minus the mean of all
            systems'. The difference of two strengths is the log odds of a win.
        interval: The confidence interval of `strength`. It is unbounded if all of the system's
            votes are in one group.
        standard_error: The standard error of `strength`.
        rating: `strength` on Elo's scale, with a mean of 1,000.
        rating_interval: `interval` on Elo's scale.
        rank: 1 for the strongest system. Systems of equal strength share a rank.
        rank_interval: The best and the worst plausible rank, which hold for all systems at once.
        wins: The number of votes won.
        ties: The number of votes tied.
        losses: The number of votes lost.

    Examples:
        >>> leader = rank({"winner": ["a", "a", "b"], "loser": ["b", "b", "a"]}).systems[0]
        >>> leader.name, leader.wins, leader.losses
        ('a', 2, 1)
    """

    name: str
    strength: float
    interval: tuple[float, float]
    standard_error: float
    rating: float
    rating_interval: tuple[float, float]
    rank: int
    rank_interval: tuple[int, int]
    wins: int
    ties: int
    losses: int


@dataclass(frozen=True)
class PreferenceRanking(Result):
    """The result of `rank`.

    Attributes:
        systems: The systems, strongest first.
        votes: The number of votes used.
        ties: The number of those that are ties.
        groups: The number of groups, for each column that the votes were grouped by.
        interval_method: The method that computed the intervals.
        interval_unit: The unit that is assumed independent: `vote` or `group`.
        confidence: The confidence level.
        note: Caveats about the strengths or their intervals.
        inputs: The format, rows and columns that were read.

    Examples:
        >>> rank({"winner": ["a", "a", "b"], "loser": ["b", "b", "a"]}).votes
        3
    """

    systems: tuple[SystemStrength, ...]
    votes: int
    ties: int
    groups: Mapping[str, int]
    interval_method: str
    interval_unit: Literal["vote", "group"]
    confidence: float
    note: str | None
    inputs: tuple[EvaluationInputSummary, ...]

    def layout(self) -> ReportLayout:
        interval_heading = f"{format_percent(self.confidence)} interval"
        rows = [
            ("rank", "system", "strength", interval_heading, "rank interval", "rating", "votes")
        ]
        rows += [
            (
                str(system.rank),
                system.name,
                format_decimals(system.strength, _DECIMAL_COUNT),
                format_interval(system.interval, _DECIMAL_COUNT, format_decimals),
                format_rank_interval(system.rank_interval),
                format_decimals(system.rating, 0),
                f"{system.wins + system.ties + system.losses:,}",
            )
            for system in self.systems
        ]
        groupings = [f"{name} ({count:,} groups)" for name, count in self.groups.items()]
        if len(groupings) > 1:
            method = f"the widest of the jackknives over {', '.join(groupings)}"
        elif groupings:
            method = f"jackknife over {groupings[0]}"
        else:
            method = "each vote is taken as independent. If votes share a prompt or a voter, pass "
            method += "its column as --groups"
        sentences = [
            f"Bradley-Terry fit of {format_quantity(self.votes, 'vote')}, with "
            f"{format_quantity(self.ties, 'tie')} counted as half a win each. A difference of "
            "strengths is the log odds of a win, and ratings are on Elo's scale.",
            f"Intervals: {method}. The rank intervals hold for all systems at once.",
            *filter(None, [self.note]),
            *(summary.describe() for summary in self.inputs),
        ]
        return ReportLayout("Ranking from votes", [ReportTable(rows, "><>>>>>")], sentences)

    def _get_figure_factories(self) -> FigureFactories:
        def make_figure() -> figures.ReportFigure:
            error_bars = [
                figures.ErrorBar(
                    figures.shorten_label(system.name),
                    system.strength,
                    system.interval,
                    is_highlighted=system.rank_interval[0] == 1,
                )
                for system in self.systems
            ]
            caption = (
                f"Strengths with {format_percent(self.confidence)} intervals. A filled point marks "
                "a system that may be the best."
            )
            return figures.make_error_bar_figure(
                "Strengths", caption, error_bars, "strength (log odds)", mark_zero=True
            )

        return {"systems": make_figure}


def rank(
    votes: str | os.PathLike[str] | Records,
    *,
    groups: ColumnSelection | Literal[False] | None = None,
    system_columns: ColumnSelection = (),
    winner_column: str | int | None = None,
    outcomes: Sequence[str | float] | Literal["names"] | None = None,
    count_column: str | int | None = None,
    where: Mapping[str, object] | Sequence[str] | str | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
    allow: VoteCheck | Collection[VoteCheck] | None = None,
    confidence: float = 0.95,
    seed: int = 0,
    threads: int | None = None,
) -> PreferenceRanking:
    """Rank systems by their Bradley-Terry strengths, with intervals of strengths and ranks.

    A tie counts as half a win. The strengths are the maximum likelihood estimates. If those are
    infinite, as for an unbeaten system, one tie is added to each system's votes.

    Args:
        votes: A table with a row per vote: a path, a data frame, a mapping of columns or a list of
            mappings. It has two columns of systems and one that gives the winner, or the columns
            `winner` and `loser`.
        groups: The columns whose values group dependent votes. With several, each interval is the
            widest of theirs. The default is the columns with names such as `prompt`, `question_id`,
            `id`, `voter` and `worker`. False takes all votes as independent.
        system_columns: The two columns of systems. The default is a pair such as `model_a` and
            `model_b`, or `left` and `right`.
        winner_column: The column that gives the winner, by name or by side, or a tie. The default
            has a name such as `winner` or `preference`.
        outcomes: The winner column's values for a win of the first system, a win of the second,
            and any ties, such as `(1, 0, 0.5)`; or `names` if it holds the winner's name.
        count_column: The column with the number of identical votes that each row represents. The
            default has a name such as `count`.
        where: The rows to keep, as in `evaluate`.
        header: Whether the file's first row names its columns. None detects it.
        encoding: The text encoding of the file.
        allow: The names of input checks to disable.
        confidence: The confidence level of the intervals.
        seed: Accepted as in `evaluate`. It has no effect, because nothing is resampled.
        threads: Accepted as in `evaluate`. The computation uses one thread.

    Returns:
        The systems in rank order, and a summary of the votes.

    Raises:
        OptionError: An option is invalid, or is needed to choose between columns.
        TextError: A vote is malformed or ambiguous, there are more than 1,000 systems, or no chain
            of votes connects some two systems.
        FileError: The file cannot be read.

    Examples:
        >>> votes = {"left": ["new"] * 4, "right": ["old"] * 4}
        >>> result = rank(votes | {"winner": ["left", "left", "tie", "tie"]})
        >>> [(system.name, round(system.rating)) for system in result.systems]
        [('new', 1095), ('old', 905)]
    """
    confidence = validate_confidence(confidence)
    validate_unused_options(seed, threads)
    validate_paths([votes])
    request = EvaluationRequest(
        gold=None,
        systems={},
        gold_file_system_name="",
        system_columns=list_columns(system_columns),
        header=header,
        encoding=encoding,
        conditions=parse_conditions(where),
        disabled_checks=parse_allowed_checks(allow, get_args(VoteCheck.__value__)),
    )
    winner_name, count_name = (
        None if column is None else str(column) for column in (winner_column, count_column)
    )
    group_names = None if groups is None else list_columns(groups or None)
    rows = load_vote_rows(votes, request, winner_name)
    table = read_votes(rows, winner_name, outcomes, count_name, group_names)
    _validate_connected(table)

    estimates = estimate_strengths(table.votes, list(table.groupings.values()), confidence)
    outcome_counts = table.votes.count_outcomes()
    systems = []
    for index, name in enumerate(table.system_names):
        strength, (low, high) = (
            float(estimates.strengths[index]),
            estimates.intervals[index].tolist(),
        )
        wins, ties, losses = outcome_counts[index].tolist()
        best_rank, worst_rank = estimates.rank_intervals[index].tolist()
        systems.append(
            SystemStrength(
                name=name,
                strength=strength,
                interval=(low, high),
                standard_error=float(estimates.standard_errors[index]),
                rating=_convert_to_rating(strength),
                rating_interval=(_convert_to_rating(low), _convert_to_rating(high)),
                rank=int(estimates.ranks[index]),
                rank_interval=(best_rank, worst_rank),
                wins=wins,
                ties=ties,
                losses=losses,
            )
        )
    return PreferenceRanking(
        systems=tuple(sorted(systems, key=lambda system: (system.rank, system.name))),
        votes=int(table.votes.counts.sum()),
        ties=sum(system.ties for system in systems) // 2,
        groups={name: int(indices.max()) + 1 for name, indices in table.groupings.items()},
        interval_method="jackknife" if table.groupings else "sandwich",
        interval_unit="group" if table.groupings else "vote",
        confidence=confidence,
        note=_format_notes(table, systems, estimates.is_padded, has_default_groups=groups is None),
        inputs=(table.summary,),
    )


def _convert_to_rating(strength: float) -> float:
    return _MEAN_RATING + _RATING_PER_STRENGTH * strength


def _validate_connected(table: VoteTable) -> None:
    """Raise unless a chain of votes connects every two systems."""
    wins, names = table.votes.tabulate_wins(), np.array(table.system_names, object)
    if not (is_connected := find_reachable(wins + wins.T > 0, 0)).all():
        raise TextError(
            f"{table.summary.source}: the votes are disconnected. None compares any of "
            f"{format_names(names[is_connected].tolist())} with any of "
            f"{format_names(names[~is_connected].tolist())}, so their strengths have no common "
            "scale. Add votes between the two sets, or rank each separately with --where."
        )


def _format_notes(
    table: VoteTable, systems: Sequence[SystemStrength], is_padded: bool, has_default_groups: bool
) -> str | None:
    notes = []
    if is_padded:
        notes.append(
            "Some systems won every vote against the others, so the maximum likelihood strengths "
            "are infinite. One tie was added to each system's votes to make them finite."
        )
    if unbounded_names := [system.name for system in systems if math.isinf(system.interval[1])]:
        notes.append(
            f"The interval is unbounded for {format_names(unbounded_names)}, whose votes are all "
            "in one group."
        )
    if has_default_groups and table.groupings:
        notes.append(
            "The groups were selected by their column names, so the intervals also hold for other "
            "such groups. For these prompts or voters only, pass other --groups or --no-groups."
        )
    if table.fixed_voter_columns:
        notes.append(
            f"{format_names(table.fixed_voter_columns)} has too few voters to be a sample, so the "
            "intervals hold for these voters only."
        )
    return " ".join(notes) or None
