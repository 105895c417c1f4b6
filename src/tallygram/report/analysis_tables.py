"""The tables of error analysis: scores by group, confusions, and items on which systems differ."""

from collections.abc import Sequence

from tallygram.evaluation.analysis_results import Confusion, ItemDifference
from tallygram.evaluation.scores import SystemScore
from tallygram.report.layout import (
    AlignmentText,
    ReportLayout,
    ReportTable,
    format_fixed,
    format_interval,
)
from tallygram.report.leaderboard import Leaderboard

GROUP_NOTE = "A group's interval takes its items as independent, and holds for that group alone."


def build_group_table(leaderboard: Leaderboard) -> ReportTable:
    """Return a row for each group and system, with the groups in order of first appearance."""
    decimal_count = leaderboard.min_decimal_count
    rows_by_group: dict[str, list[list[str]]] = {}
    for system in leaderboard.systems:
        for group in system.groups:
            score = format_fixed(group.score, decimal_count)
            interval = format_interval(group.interval, decimal_count)
            row = [group.name, system.name, score, interval, f"{group.items:,}"]
            rows_by_group.setdefault(group.name, []).append(row)
    header = ["group", "system", leaderboard.title, leaderboard.interval_heading, "items"]
    return ReportTable([header, *(row for rows in rows_by_group.values() for row in rows)], "<<>>>")


def build_confusion_table(systems: Sequence[SystemScore]) -> ReportTable:
    """Return a row for each confusion of each system."""
    rows = [
        [
            system.name,
            _get_error_type(confusion),
            _format_symbol(confusion.reference),
            _format_symbol(confusion.output),
            f"{confusion.count:,}",
        ]
        for system in systems
        for confusion in system.confusions
    ]
    return ReportTable([["system", "error", "reference", "output", "count"], *rows], "<<<<>")


def build_analysis_sections(
    leaderboard: Leaderboard, differing_items: Sequence[ItemDifference]
) -> list[ReportLayout]:
    """Return a section of the HTML report for each analysis that has a result."""
    sections = []
    if any(system.groups for system in leaderboard.systems):
        sections.append(ReportLayout("Groups", [build_group_table(leaderboard)], [GROUP_NOTE]))
    systems_with_errors = [system for system in leaderboard.systems if system.confusions]
    if systems_with_errors:
        tables = [build_confusion_table([system]) for system in systems_with_errors]
        sections.append(ReportLayout("Most frequent confusions", tables, []))
    if differing_items:
        sections.append(_build_differing_items_section(leaderboard, differing_items))
    return sections


def _build_differing_items_section(
    leaderboard: Leaderboard, items: Sequence[ItemDifference]
) -> ReportLayout:
    has_texts = items[0].reference is not None
    shows_alignments = leaderboard.metric in ("wer", "cer")
    rows = [["item", "system", leaderboard.title, "text"]]
    for item in items:
        item_rows = [["reference", "", item.reference or ""]] if has_texts else []
        for name, score, output in [
            (item.a, item.score_a, item.output_a or ""),
            (item.b, item.score_b, item.output_b or ""),
        ]:
            score_text = "" if score is None else format_fixed(score, leaderboard.min_decimal_count)
            item_rows.append(
                [name, score_text, AlignmentText(output) if shows_alignments else output]
            )
        rows += [[item.id if index == 0 else "", *row] for index, row in enumerate(item_rows)]
    table = ReportTable(rows, "<<><", wraps_last_column=True)
    sentences = [
        "These items change the difference between the two systems most if they are left out."
    ]
    if shows_alignments:
        sentences.append("Each error is marked as [reference→output], after normalization.")
    return ReportLayout(
        "Items on which two systems differ most",
        [table if has_texts else ReportTable([row[:-1] for row in rows], "<<>")],
        sentences,
    )


def _get_error_type(confusion: Confusion) -> str:
    if confusion.reference is None:
        return "insertion"
    return "deletion" if confusion.output is None else "substitution"


def _format_symbol(symbol: str | None) -> str:
    """Return a word, class or character for display. Blank symbols are quoted, to be visible."""
    return "" if symbol is None else symbol if symbol.strip() else repr(symbol)
