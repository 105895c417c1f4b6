"""The record of what an evaluation read from each input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tallygram.errors import format_quantity
from tallygram.files.table import format_names


@dataclass(frozen=True)
class EvaluationInputSummary:
    """The format of one input, and the rows and columns that were used and left out."""

    source: str
    format: str
    rows: int  # The number used.
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # Names, by role.
    unused_columns: Sequence[str] = ()
    skipped_rows: Mapping[str, int] = field(default_factory=dict)  # Counts, by reason.

    def describe(self) -> str:
        """Return the summary as one line of text."""
        parts = [f"format {self.format}, {format_quantity(self.rows, 'row')}"]
        parts += [f"{role}: {format_names(names)}" for role, names in self.columns.items()]
        if self.unused_columns:
            parts.append(f"unused columns: {format_names(self.unused_columns)}")
        if skipped := [f"{count:,} {reason}" for reason, count in self.skipped_rows.items()]:
            parts.append(f"skipped rows: {', '.join(skipped)}")
        return f"Read {self.source}: {'; '.join(parts)}."


def record_skipped_rows(
    summaries: list[EvaluationInputSummary], source: str, reason: str, row_count: int
) -> None:
    """Count `row_count` rows of `source` as skipped. One system of a long table has a suffix."""
    for index, summary in enumerate(summaries):
        is_match = source == summary.source or source.startswith(f"{summary.source} (system ")
        if is_match and (count := min(row_count, summary.rows)):
            skipped_rows = {
                **summary.skipped_rows,
                reason: summary.skipped_rows.get(reason, 0) + count,
            }
            summaries[index] = replace(
                summary, rows=summary.rows - count, skipped_rows=skipped_rows
            )
            return
