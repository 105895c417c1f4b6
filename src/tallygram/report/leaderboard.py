"""The systems of an evaluation in rank order, and the tables of their scores and comparisons."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tallygram.evaluation.scores import Comparison, DetailValue, ShownComparisons, SystemScore
from tallygram.report.layout import (
    ReportTable,
    choose_decimal_count,
    choose_shared_decimal_count,
    format_decimals,
    format_fixed,
    format_interval,
    format_percent,
    format_rank_interval,
)

# The keys of `SystemScore.details` that get a column, in order.
_DETAIL_COLUMNS = (
    *("precision", "recall", "correct", "errors", "words", "characters", "tokens", "oov"),
    *("skipped", "substitutions", "deletions", "insertions", "brevity_penalty"),
    *("judge_score", "human_labels", "effective_human_labels", "correlation", "standard_deviation"),
)
# By default, all pairs are printed for up to 6 systems, the best system's pairs for up to 20, and
# no pairs for more. The rank intervals summarize the others.
_MAX_SYSTEMS_FOR_ALL_PAIRS, _MAX_SYSTEMS_FOR_BEST_PAIRS = 6, 20


class Leaderboard(NamedTuple):
    """The part of an evaluation that is printed."""

    metric: str
    title: str
    confidence: float
    systems: Sequence[SystemScore]  # The best first.
    total_system_count: int  # Including the systems that `top` hides.
    comparisons: Sequence[Comparison]  # All pairs of `systems` that were tested.
    baseline: str | None

    @property
    def interval_heading(self) -> str:
        return f"{format_percent(self.confidence)} interval"

    @property
    def min_decimal_count(self) -> int:
        return 2 if self.metric in ("bleu", "chrf", "perplexity") else 4

    def select_top(self, top: int | None) -> Leaderboard:
        """Return the leaderboard of the `top` best systems and the baseline, or of all for None."""
        systems = [
            system
            for index, system in enumerate(self.systems)
            if top is None or index < top or system.name == self.baseline
        ]
        names = {system.name for system in systems}
        comparisons = [pair for pair in self.comparisons if pair.a in names and pair.b in names]
        return self._replace(systems=systems, comparisons=comparisons)

    def select_comparisons(self, selection: ShownComparisons | None) -> list[Comparison]:
        """Return the pairs to print. None chooses by the number of systems."""
        if selection is None:
            if len(self.systems) <= _MAX_SYSTEMS_FOR_ALL_PAIRS or self.baseline is not None:
                selection = "all"
            else:
                selection = "best" if len(self.systems) <= _MAX_SYSTEMS_FOR_BEST_PAIRS else "none"
        if selection == "none":
            return []
        row_indices = {system.name: index for index, system in enumerate(self.systems)}
        pairs, best_name = list(self.comparisons), self.systems[0].name
        if selection == "best":
            pairs = [pair for pair in pairs if best_name in (pair.a, pair.b)]
            if self.baseline is None:
                pairs = [pair if pair.a == best_name else _swap_systems(pair) for pair in pairs]
        return sorted(pairs, key=lambda pair: sorted((row_indices[pair.a], row_indices[pair.b])))


def build_score_table(leaderboard: Leaderboard) -> ReportTable:
    """Return a row for each system: its rank, score and intervals, details and task scores."""
    systems, decimal_count = leaderboard.systems, _choose_score_decimal_count(leaderboard)
    has_ranks = leaderboard.total_system_count > 1
    task_columns = _format_task_columns(systems)
    score_heading = leaderboard.title
    if task_columns:
        score_heading = "average" if score_heading == "mean" else f"average {score_heading}"
    rank_column = ["rank", *(str(system.rank) for system in systems)]
    columns = [
        *([rank_column] if has_ranks else []),
        ["system", *(system.name for system in systems)],
        [score_heading, *(format_fixed(system.score, decimal_count) for system in systems)],
        [
            leaderboard.interval_heading,
            *(format_interval(system.interval, decimal_count) for system in systems),
        ],
    ]
    if has_ranks:
        columns.append(
            ["rank interval", *(format_rank_interval(system.rank_interval) for system in systems)]
        )
    if len({system.items for system in systems}) > 1:
        columns.append(["items", *(f"{system.items:,}" for system in systems)])
    columns += [
        [key.replace("_", " "), *(_format_detail(system.details[key]) for system in systems)]
        for key in _DETAIL_COLUMNS
        if all(system.details.get(key) is not None for system in systems)
    ]
    columns += task_columns
    key_alignment = "><" if has_ranks else "<"
    return ReportTable(
        list(map(list, zip(*columns, strict=True))),
        key_alignment.ljust(len(columns), ">"),
        key_column_count=len(key_alignment),
    )


def build_comparison_table(leaderboard: Leaderboard, pairs: Sequence[Comparison]) -> ReportTable:
    """Return a row for each pair: the difference, its interval and the p-values."""
    min_decimal_count = _choose_score_decimal_count(leaderboard)
    item_counts = {system.items for system in leaderboard.systems}
    item_counts |= {pair.items for pair in pairs if pair.items is not None}
    shows_items = len(item_counts) > 1 and pairs[0].items is not None
    header = ["a", "b", "a - b", leaderboard.interval_heading, "p", "adjusted p"]
    rows = [[*header, "shared items"] if shows_items else header]
    for pair in pairs:
        decimal_count = choose_decimal_count(pair.interval or [], min_decimal_count)
        rows.append(
            [
                pair.a,
                pair.b,
                format_fixed(pair.difference, decimal_count),
                format_interval(pair.interval, decimal_count),
                f"{pair.p_value:.3g}",
                f"{pair.p_adjusted:.3g}",
                *([f"{pair.items:,}"] if shows_items else []),
            ]
        )
    return ReportTable(rows, "<<".ljust(len(rows[0]), ">"))


def _choose_score_decimal_count(leaderboard: Leaderboard) -> int:
    return max(
        choose_decimal_count(system.interval or [], leaderboard.min_decimal_count)
        for system in leaderboard.systems
    )


def _format_task_columns(systems: Sequence[SystemScore]) -> list[list[str]]:
    """Return each task's name and scores. A system that lacks the task has an empty cell."""
    scores_by_task: dict[str, dict[str, float]] = {}
    for system in systems:
        for task in system.tasks:
            scores_by_task.setdefault(task.name, {})[system.name] = task.score
    return [
        [task_name, *_format_task_scores(scores, systems)]
        for task_name, scores in scores_by_task.items()
    ]


def _format_task_scores(scores: Mapping[str, float], systems: Sequence[SystemScore]) -> list[str]:
    decimal_count = choose_shared_decimal_count(scores.values())
    return [
        format_decimals(scores[system.name], decimal_count) if system.name in scores else ""
        for system in systems
    ]


def _swap_systems(pair: Comparison) -> Comparison:
    interval = pair.interval and (-pair.interval[1], -pair.interval[0])
    return replace(pair, a=pair.b, b=pair.a, difference=-pair.difference, interval=interval)


def _format_detail(value: DetailValue) -> str:
    return format_fixed(value, 4) if isinstance(value, float) else f"{value:,}"
