"""The closing sentence of an evaluation, whose length does not grow with the number of systems."""

from collections.abc import Sequence

from tallygram.errors import format_quantity
from tallygram.evaluation.scores import Comparison, SystemScore
from tallygram.report.layout import format_percent

_CAVEAT = "This holds only for text like the test set."
_MAX_SYSTEMS_FOR_LISTED_PAIRS = 4  # With more systems, the significant pairs are only counted.
_MAX_LISTED_NAMES = 3


def format_conclusion(
    systems: Sequence[SystemScore],
    comparisons: Sequence[Comparison],
    higher_is_better: bool | None,
    confidence: float,
    baseline: str | None,
) -> str:
    """Return one sentence about the significant differences, followed by a caveat."""
    if not comparisons:
        if len(systems) == 1:
            return _CAVEAT
        return f"Systems with infinite scores or no shared items cannot be compared. {_CAVEAT}"
    level = f"At the {format_percent(1 - confidence)} level"
    winners_and_losers = [
        (pair.a, pair.b)
        if (pair.difference > 0) == (higher_is_better is not False)
        else (pair.b, pair.a)
        for pair in comparisons
        if pair.significant
    ]
    if not winners_and_losers:
        return (
            f"{level}, the data show no difference, which does not make the systems equal. "
            f"{_CAVEAT}"
        )
    has_direction = higher_is_better is not None
    if len(systems) <= _MAX_SYSTEMS_FOR_LISTED_PAIRS:
        claim = _list_pairs(winners_and_losers, len(comparisons), has_direction)
    elif baseline is not None:
        claim = _count_baseline_pairs(winners_and_losers, len(comparisons), has_direction, baseline)
    else:
        claim = _describe_leaders(systems, len(winners_and_losers), len(comparisons))
    return f"{level}, {claim}. {_CAVEAT}"


def _list_pairs(
    winners_and_losers: Sequence[tuple[str, str]], pair_count: int, has_direction: bool
) -> str:
    losers_by_winner: dict[str, list[str]] = {}
    for winner, loser in winners_and_losers:
        losers_by_winner.setdefault(winner, []).append(loser)
    verb = "is better than" if has_direction else "scores higher than"
    claims = "; ".join(
        f"{winner} {verb} {' and '.join(losers)}" for winner, losers in losers_by_winner.items()
    )
    has_other_pairs = len(winners_and_losers) < pair_count
    return f"the data support that {claims}" + (
        ", and show no other difference" if has_other_pairs else ""
    )


def _count_baseline_pairs(
    winners_and_losers: Sequence[tuple[str, str]],
    pair_count: int,
    has_direction: bool,
    baseline: str,
) -> str:
    better_count = sum(loser == baseline for _, loser in winners_and_losers)
    worse_count = len(winners_and_losers) - better_count
    better, worse = ("better", "worse") if has_direction else ("higher", "lower")
    return (
        f"{better_count:,} of the {pair_count:,} other systems "
        f"{'scores' if better_count == 1 else 'score'} significantly {better} than {baseline}, "
        f"and {worse_count:,} significantly {worse}"
    )


def _describe_leaders(
    systems: Sequence[SystemScore], significant_count: int, pair_count: int
) -> str:
    """Return a clause that counts the significant pairs and names the possible best systems."""
    leaders = [
        system.name
        for system in sorted(systems, key=lambda system: system.rank)
        if system.rank_interval[0] == 1
    ]
    verb = "differs" if significant_count == 1 else "differ"
    pair_summary = f"{significant_count:,} of {format_quantity(pair_count, 'pair')} {verb}"
    if len(leaders) == 1:
        return f"{pair_summary}, and only {leaders[0]} could rank first"
    if len(leaders) > _MAX_LISTED_NAMES:
        return f"{pair_summary}, and {leaders[0]} or {len(leaders) - 1} others could rank first"
    return f"{pair_summary}, and {', '.join(leaders[:-1])} or {leaders[-1]} could rank first"
