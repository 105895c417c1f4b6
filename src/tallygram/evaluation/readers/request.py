"""The inputs of an evaluation, and the options for reading them."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

from tallygram.errors import OptionError
from tallygram.evaluation.readers.items import Items
from tallygram.evaluation.readers.summaries import EvaluationInputSummary

type ItemFormat = Literal["lines", "ids", "trn", "table", "jsonl", "parquet", "conll", "conllu"]
FORMATS: tuple[str, ...] = get_args(ItemFormat.__value__)

type MissingPolicy = Literal["common", "pairwise", "zero"]
type RepeatPolicy = Literal["mean", "last"]
type ItemSource = Any  # A path, a table in memory, or the items themselves.
type ColumnSelection = Sequence[str | int] | str | int  # Names, or numbers from 1.
type ItemType = Literal["label", "text", "number", "counts", "log-prob", "tags", "tree"]


class RowCondition(NamedTuple):
    """One `--where`: `column=value`, or `column!=value` if `is_negated`."""

    column: str
    value: Any
    is_negated: bool = False


@dataclass
class AlignmentRecord:
    """What `AlignedInputs` found, for `item_metadata`, which applies it to any metric's result."""

    gold: Items | None = None  # The items in their final order, with their ids and tasks.
    absent_ids: Mapping[str, set[str]] = frozendict()  # The ids that each system lacks.
    has_generated_ids: bool = False  # Whether the ids are only row numbers.
    # The (task, category) pairs of the column that `task_categories` names.
    task_category_pairs: set[tuple[str, str]] = field(default_factory=set)


@dataclass(frozen=True)
class EvaluationRequest:
    """The inputs and their reading options. Each reader appends its summary to `inputs`."""

    gold: ItemSource  # None for a metric that needs none.
    systems: Mapping[str, ItemSource]  # By name.
    gold_file_system_name: str  # The name of a system whose output is in the gold file.
    references: Sequence[ItemSource] = ()
    groups: ItemSource | None = None
    tasks: ItemSource | None = None
    task_categories: Mapping[str, str] | str | None = None  # By task, or a column name.
    missing: MissingPolicy | None = None  # None raises if a system lacks an item.
    repeats: RepeatPolicy | None = None  # How the rows that share an id are combined.
    is_unpaired: bool = False  # Whether each system's rows are independent runs.
    format: str | None = None
    gold_columns: Sequence[str] = ()
    system_columns: Sequence[str] = ()
    header: bool | None = None
    encoding: str = "utf-8"
    id_columns: Sequence[str] = ()
    uses_ids: bool = True  # False pairs rows by position, and treats them as independent.
    by_column: str | None = None
    conditions: Sequence[RowCondition] = ()
    disabled_checks: Sequence[str] = ()
    label_separator: str | None = None  # Between the labels of a multi-label item.
    is_symmetric: bool = False  # Whether swapping gold and output leaves the score unchanged.
    inputs: list[EvaluationInputSummary] = field(default_factory=list)
    alignment: AlignmentRecord = field(default_factory=AlignmentRecord)
    has_system_names: bool = False  # Whether the caller chose the keys of `systems`.
    average: str | None = None  # If set, logs report their task even if there is only one.

    @property
    def gold_column(self) -> str | None:
        return next(iter(self.gold_columns), None)

    @property
    def row_columns(self) -> list[str]:
        """The columns that `id`, `by` and `where` name."""
        by_columns = [] if self.by_column is None else [self.by_column]
        return [*self.id_columns, *by_columns, *(condition.column for condition in self.conditions)]

    def reject_table_options(self, metric: str) -> None:
        """Raise if an option for tables is set, for a `metric` whose files have fixed columns."""
        if names := [*self.gold_columns, *self.system_columns, *self.row_columns]:
            raise OptionError(
                f"{metric} reads files with fixed columns, so no option can name the column "
                f"{names[0]!r:.60}. Omit that option."
            )


def is_path(source: ItemSource) -> bool:
    return isinstance(source, str | os.PathLike)


def list_columns(columns: ColumnSelection | None) -> list[str]:
    return list(map(str, [columns] if isinstance(columns, str | int) else columns or ()))


def parse_conditions(where: Mapping[str, Any] | Iterable[str] | str | None) -> list[RowCondition]:
    """Parse `COLUMN=VALUE` strings, or a mapping from columns to a value or a list of values."""
    if isinstance(where, Mapping):
        return [
            RowCondition(str(column), value)
            for column, values in where.items()
            for value in (values if isinstance(values, list | tuple | set) else [values])
        ]
    conditions = []
    for text in [where] if isinstance(where, str) else where or ():
        if not (match := re.fullmatch(r"(.+?)(!?=)=?(.*)", str(text), re.DOTALL)):
            raise OptionError(f"where must be COLUMN=VALUE or COLUMN!=VALUE, got {text!r:.60}.")
        conditions.append(RowCondition(match[1].strip(), match[3], match[2] == "!="))
    return conditions
