"""The gold standard, each system's output and the groups, paired item by item."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from tallygram.errors import OptionError, TextError
from tallygram.evaluation.readers import item_sets, table_extraction, transcripts
from tallygram.evaluation.readers.annotated_tables import AnnotatedTable
from tallygram.evaluation.readers.groups import look_up_groups, read_groups
from tallygram.evaluation.readers.ids import ItemAligner, has_repeated_ids
from tallygram.evaluation.readers.inputs import PREPARED_FORMAT, LoadedInput, load_input
from tallygram.evaluation.readers.item_files import ItemFile
from tallygram.evaluation.readers.items import Items, format_cells
from tallygram.evaluation.readers.matching import match_items, number_rows, read_runs
from tallygram.evaluation.readers.repeats import RepeatReducer
from tallygram.evaluation.readers.request import EvaluationRequest, ItemSource, ItemType
from tallygram.kernels.arrays import Array


class AlignedInputs:
    """Reads and aligns one system at a time, so that only its statistics stay in memory.

    For a metric without a gold standard, `gold` has any system's value for each item.
    `first_file` and
    `system_files` are the first source and the systems' files, if the caller already opened them.
    All systems are read at once if the items are scores, whose repeats `repeat_reducer` combines,
    or if `missing` or `tasks` is set, since the set of items then depends on every system.
    """

    def __init__(
        self,
        request: EvaluationRequest,
        item_type: ItemType,
        first_file: ItemFile | None = None,
        system_files: dict[str, ItemFile] | None = None,
        repeat_reducer: RepeatReducer | None = None,
    ) -> None:
        self.request, self._item_type = request, item_type
        self._unmatched_column_names = [*request.system_columns, *request.row_columns]
        systems = dict(request.systems) | (system_files or {})
        if has_gold := request.gold is not None:
            name, source, label = (
                request.gold_file_system_name,
                first_file or request.gold,
                "the gold standard",
            )
            is_table = bool(request.gold_columns) or not systems
        else:
            name = label = next(iter(systems))
            source, is_table = systems.pop(name), bool(request.system_columns)
        loaded = load_input(source, label, request, item_type, is_table=is_table)
        self.first_format, self._row_number_steps = loaded.format, loaded.get_row_number_steps()
        self._first_references: list[Items] = []
        self._first_systems: dict[str, Items] = {}
        self._first_table = loaded.content if isinstance(loaded.content, AnnotatedTable) else None
        if isinstance(loaded.content, AnnotatedTable):
            gold = self._read_first_table(loaded.content, name, is_only_table=not systems)
        else:
            gold = loaded.content
        references = {
            f"reference {number}": reference
            for number, reference in enumerate(request.references, 2)
        }
        self._systems = self._load_inputs(systems, gold, bool(request.system_columns))
        self._references = self._load_inputs(references, gold, is_table=False)
        if not self._first_table:
            gold = self._trim_gold(gold)
            loaded = loaded._replace(content=gold)
            self._first_systems = {} if has_gold else {name: gold}
        if not gold.values:
            raise TextError(f"{gold.source}: there are no items. At least one is required.")
        if not (systems or self._first_systems):
            raise OptionError(
                "There is no system to evaluate. Pass its output after the gold standard."
            )
        self._record_summary(loaded)
        self._prepare_alignment(gold, repeat_reducer or RepeatReducer())

    def _prepare_alignment(self, gold: Items, repeat_reducer: RepeatReducer) -> None:
        """Set `gold` to the final items, reading all systems now if the items depend on them."""
        request, item_type = self.request, self._item_type
        has_gold = request.gold is not None
        self._unsorted_gold = gold  # In the order of the input, with any repeats.
        # Rows that each hold one token must keep their order, so they are not sorted by id.
        self._has_token_rows = item_type == "tags" and all(
            isinstance(value, str) and " " not in value for value in gold.values
        )
        self._absent_ids: Mapping[str, set[str]] = {}
        self._adds_task_to_ids = has_gold and item_sets.has_ids_shared_by_tasks([gold])
        if has_gold:
            self._set_gold(self._resolve_ids(gold))
            if self._first_table and "by" in self._first_table.used_columns:
                self._validate_gold_copies(self._first_table)
        self._outputs = self._read_outputs()
        self._are_outputs_resolved = bool(
            item_type == "number" or request.missing or request.tasks is not None
        )
        if self._are_outputs_resolved:
            reducer = repeat_reducer if item_type == "number" else None
            self._outputs = iter(self._match_outputs(dict(self._outputs), reducer).items())
        elif not has_gold:
            self._set_gold(self._resolve_ids(gold))
        request.alignment.gold, request.alignment.absent_ids = self.gold, self._absent_ids

    def iterate_outputs(self) -> Iterator[tuple[str, Items]]:
        """Yield each system's name and its items, in the order of `gold` unless it is unpaired."""
        for name, items in self._outputs:
            if self.request.is_unpaired:
                yield name, items
            elif items is self._aligner_input:  # The first system serves as `gold`.
                yield name, self.gold
            else:
                items = items if self._are_outputs_resolved else self._resolve_ids(items)
                items = self._aligner.align(items)  # Rebinding frees the unaligned copy.
                yield name, items
            del items  # Frees this system before the next is read.

    def get_presence_mask(self, name: str) -> Array | None:
        """Return whether the system has each item of `gold`, or None if it has all of them."""
        if not (absent_ids := self._absent_ids.get(name)):
            return None
        ids = self.gold.ids or ()
        return ~np.fromiter(map(absent_ids.__contains__, ids), np.bool_, len(ids))

    def _read_outputs(self) -> Iterator[tuple[str, Items]]:
        for name in list(self._first_systems):
            yield name, self._first_systems.pop(name)
        for name, loaded in self._systems:
            systems = self._read_systems(name, loaded)
            del loaded
            for key in list(systems):
                yield key, systems.pop(key)
        if self._unmatched_column_names:
            raise OptionError(
                f"No table has the column {self._unmatched_column_names[0]!r}. "
                "Correct the name, or remove the option."
            )

    def read_references(self) -> list[Items]:
        """Return the references other than `gold`, in the order of `gold`."""
        references = list(self._first_references)
        for _, loaded in self._references:
            if isinstance(loaded.content, AnnotatedTable):
                references += table_extraction.read_gold(loaded.content, is_only_table=False)
                self.request.inputs.append(loaded.summarize())
            else:
                references.append(self._read_items(loaded, loaded.content))
        return list(map(self._align, references))

    def read_groups(self) -> Items | None:
        """Return each item's sampling unit: its group, or else its id if ids repeat.

        None means that the items themselves are independent.
        """
        gold, annotated_table = self.gold, self._first_table
        if annotated_table and "groups" in annotated_table.used_columns:
            column = annotated_table.used_columns["groups"][0]
            copies = map(self._resolve_ids, annotated_table.split_by_system(column).values())
            groups = item_sets.unite_items(list(copies))  # The first system may lack items.
        elif separate_groups := read_groups(self.request, self._unsorted_gold):
            if self._adds_task_to_ids:
                separate_groups = item_sets.prefix_ids_with_tasks(separate_groups)
            groups = self._aligner.resolve_index(self._drop_ids(separate_groups))
        elif has_repeated_ids(gold) and not self._has_token_rows:
            return gold._replace(values=gold.ids or ())
        else:
            return None
        return self._align_labels(groups)

    def _align_labels(self, labels: Items) -> Items:
        """Return groups or tasks in the order of `gold`. Extra or repeated ids are allowed."""
        if labels.ids is None and len(labels.values) == len(self._unsorted_gold.values):
            labels = labels._replace(ids=self._unsorted_gold.ids)
        if self.gold.ids is None or labels.ids is None or self._has_token_rows:
            return self._aligner.align(labels)
        return look_up_groups(labels, self.gold)

    def _set_gold(self, gold: Items) -> None:
        self._aligner_input = gold
        self._aligner = ItemAligner(gold, sorts_by_id=not self._has_token_rows)
        self.gold = self._aligner.gold

    def _match_outputs(
        self, systems: dict[str, Items], reducer: RepeatReducer | None
    ) -> dict[str, Items]:
        """Apply `missing`, `repeats` and `tasks` to all systems, and set `gold` accordingly."""
        request, has_gold = self.request, self.request.gold is not None
        if request.is_unpaired:
            systems = {name: self._resolve_ids(items) for name, items in systems.items()}
            systems = read_runs(systems, request, reducer or RepeatReducer())
            self.gold = next(iter(systems.values()))
            return systems
        if not has_gold:
            self._adds_task_to_ids = item_sets.has_ids_shared_by_tasks(systems.values())
        systems = {name: self._resolve_ids(items) for name, items in systems.items()}
        self._unsorted_gold = self._resolve_ids(self._unsorted_gold)
        if reducer and request.missing and all(items.ids is None for items in systems.values()):
            systems, request.alignment.has_generated_ids = number_rows(systems), True
            self._unsorted_gold = next(iter(systems.values()))
        if not (reducer or request.missing):
            gold = self._unsorted_gold
        else:
            gold, systems, self._absent_ids = match_items(
                self._unsorted_gold if has_gold else None, systems, request, reducer
            )
        self._set_gold(gold)
        if self.gold.tasks is None and (tasks := self._read_tasks(systems.values())):
            self.gold = self.gold._replace(tasks=format_cells(self._align_labels(tasks).values))
        return systems

    def _read_tasks(self, systems: Iterable[Items]) -> Items | None:
        """Return the tasks of the systems that have a task column, or else read `tasks`."""
        if labelled_systems := [tasks for items in systems if (tasks := items.get_task_items())]:
            return item_sets.unite_items(labelled_systems)
        request = replace(self.request, groups=self.request.tasks)
        tasks = read_groups(request, self._unsorted_gold, option="tasks")
        return tasks and self._aligner.resolve_index(self._drop_ids(tasks))

    def _record_summary(self, loaded: LoadedInput) -> None:
        if loaded.format != PREPARED_FORMAT:
            self.request.inputs.append(loaded.summarize())

    def _load_inputs(
        self, sources: Mapping[str, ItemSource], gold: Items, is_table: bool
    ) -> Iterable[tuple[str, LoadedInput]]:
        request, item_type = self.request, self._item_type
        for name, source in sources.items():
            loaded = load_input(source, name, request, item_type, is_table=is_table, gold=gold)
            self._validate_blank_lines(loaded, gold)
            yield name, loaded
            del loaded

    def _validate_blank_lines(self, loaded: LoadedInput, gold: Items) -> None:
        """Raise if two single-column inputs have blank lines at different positions.

        Blank lines are skipped, so the remaining rows would be paired incorrectly.
        """
        if (
            self._row_number_steps is None
            or (row_number_steps := loaded.get_row_number_steps()) is None
        ):
            return
        if not np.array_equal(row_number_steps, self._row_number_steps):
            raise TextError(
                f"{gold.source} and {loaded.summarize().source} have blank lines at different "
                'positions. Write "" for an empty item, and remove the other blank lines.'
            )

    def _trim_gold(self, gold: Items) -> Items:
        """Drop the trailing blank lines of `gold`, unless another input has items there."""
        trimmed = gold.trim_blank_lines(min_count=0)
        if trimmed is gold or self._item_type not in ("text", "label"):
            return trimmed
        self._systems, self._references = list(self._systems), list(self._references)
        item_counts = [
            content.table.row_count
            if isinstance(content, AnnotatedTable)
            else len(content.trim_blank_lines(min_count=0).values)
            for _, (content, _, _) in [*self._systems, *self._references]
        ]
        return trimmed if 0 < len(trimmed.values) >= max(item_counts, default=0) else gold

    def _read_first_table(
        self, annotated_table: AnnotatedTable, name: str, is_only_table: bool
    ) -> Items:
        """Store the table's systems and additional references, and return its gold items."""
        for column_name in self._unmatched_column_names if is_only_table else ():
            annotated_table.table.require_column(column_name)
        self._mark_matched_columns(annotated_table)
        if isinstance(groups := self.request.groups, str):
            annotated_table.use_columns("groups", annotated_table.find_columns([groups]))
        if self.request.gold is None:
            self._first_systems = table_extraction.read_systems(
                annotated_table, name, None, is_only_table
            )
            return next(iter(self._first_systems.values()))
        gold, *self._first_references = table_extraction.read_gold(annotated_table, is_only_table)
        self._first_systems = table_extraction.read_systems(
            annotated_table, name, gold.values, is_only_table
        )
        return gold

    def _read_systems(self, name: str, loaded: LoadedInput) -> dict[str, Items]:
        if isinstance(loaded.content, Items):
            return {name: self._read_items(loaded, loaded.content)}
        request, annotated_table = self.request, loaded.content
        self._mark_matched_columns(annotated_table)
        gold = None if request.gold is None else self.gold.values
        is_only_table = len(request.systems) == 1 and loaded.format == "python"
        systems = table_extraction.read_systems(annotated_table, name, gold, is_only_table)
        if (
            self._first_table
            and self._first_table.table.has_header
            and annotated_table.table.has_header
        ):
            self._validate_gold_copies(annotated_table)
            if request.uses_ids:
                table_extraction.validate_same_order(self._first_table, annotated_table)
        request.inputs.append(loaded.summarize())
        return systems

    def _read_items(self, loaded: LoadedInput, items: Items) -> Items:
        gold, item_type = self._unsorted_gold, self._item_type
        if not gold.is_raw_lines or gold.values[-1].strip():
            items = items.trim_blank_lines(len(gold.values))
        if not self.request.format and item_type in ("text", "label"):
            transcripts.validate_line_formats(
                gold, self.first_format, items, loaded.format, item_type
            )
        self._record_summary(loaded._replace(content=items))
        return items

    def _validate_gold_copies(self, annotated_table: AnnotatedTable) -> None:
        """Raise if `annotated_table` repeats the first table's gold column with other values."""
        first = self._first_table or annotated_table
        names = [first.table.names[column] for column in first.used_columns.get("gold", ())[:1]]
        for column in set(annotated_table.find_columns(names)).difference(
            annotated_table.used_columns.get("systems", ())
        ):
            for copy in annotated_table.split_by_system(column).values():
                table_extraction.validate_same_gold(self.gold, self._align(copy, is_gold_copy=True))

    def _mark_matched_columns(self, annotated_table: AnnotatedTable) -> None:
        self._unmatched_column_names = [
            name
            for name in self._unmatched_column_names
            if not annotated_table.find_columns([name])
        ]

    def _align(self, items: Items, is_gold_copy: bool = False) -> Items:
        """Align a reference or a copy of the gold column, to which `missing` applies too."""
        items = self._resolve_ids(items)
        if self.request.missing and items.ids and self.gold.ids:
            items = item_sets.select_ids(items, set(self.gold.ids))
            items = item_sets.unite_items([items, self.gold]) if is_gold_copy else items
        return self._aligner.align(items)

    def _resolve_ids(self, items: Items) -> Items:
        """Apply `--no-id`, and add the task to each id if several tasks share ids."""
        items = self._drop_ids(items)
        if self._adds_task_to_ids:
            items = item_sets.prefix_ids_with_tasks(items)
        if items.has_pandas_index and has_repeated_ids(items):
            raise TextError(
                f"{items.source}: the unnamed pandas index has repeated values. Name it if such "
                "rows are repeats of one item, or pass --no-id (id=False) to ignore it."
            )
        return items

    def _drop_ids(self, items: Items) -> Items:
        return items if self.request.uses_ids else items._replace(ids=None)
