"""Selection of a table's columns by a pattern of their names."""

import re

from tallygram.evaluation.readers.annotated_tables import AnnotatedTable
from tallygram.files.table import normalize_column_name


def match_columns(annotated_table: AnnotatedTable, pattern: re.Pattern[str]) -> list[int]:
    """Return the unused columns whose normalized names match `pattern` entirely."""
    return [
        column
        for column in annotated_table.get_unused_columns(*annotated_table.roles)
        if pattern.fullmatch(normalize_column_name(annotated_table.table.names[column]))
    ]
